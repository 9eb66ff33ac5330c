"""One-stage samples: a single image or a mosaic of four, optionally blended with another (MixUp)."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from poise.core.errors import PoiseError
from poise.core.geometry import (
    Floats,
    Pixels,
    Size,
    clip_boxes,
    compute_box_areas,
    compute_box_centers,
    compute_box_corners,
    compute_box_sizes,
    enclose_points,
    invert_transforms,
    transform_points,
)
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset
from poise.media.warp import warp_crops
from poise.training.data.augmentation import (
    degrade_image,
    is_flip_enabled,
    sample_color_matrices,
    sample_degradations,
    transform_colors,
)
from poise.training.data.batch_stream import concatenate_batches
from poise.training.data.image_cache import ImageCache
from poise.training.recipe import DEFAULT_RECIPE, Recipe

_MAX_ZOOM = 1.75  # an image with more pixels than this zoom needs is cached downscaled
_MIXUP_BETA = 32  # blend factors stay near 0.5, since the people in both scenes are full targets
_ROTATION_PROBABILITY = (
    0.05  # multiples of 90 degrees keep boxes exact, and simulate lying and inverted people
)


class OneStageDataset:
    """One sample per image of a dataset."""

    def __init__(
        self, dataset: KeypointDataset, config: Any, cache: ImageCache, recipe: Recipe = DEFAULT_RECIPE
    ) -> None:
        if dataset.partial:
            raise PoiseError(
                f"{dataset.path}: its boxes only enclose the keypoints, so it can train only top-down models"
            )
        self._dataset, self._size, self._cache, self._recipe = dataset, config.size, cache, recipe
        self._flip_enabled = is_flip_enabled(dataset.skeleton, recipe)

    def __len__(self) -> int:
        return len(self._dataset.images)

    def build_batch(
        self, indices: NDArray[np.intp], batch_index: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the stacked results of `build_sample`."""
        samples = [self.build_sample(index, self._size, rng) for index in indices]
        return concatenate_batches([{name: value[None] for name, value in s.items()} for s in samples])

    def build_sample(self, index: int, size: Size, rng: np.random.Generator) -> dict[str, Any]:
        """Return a random scene that includes image `index`.

        Returns:
            `image` (H, W, 3) and, for M people, `boxes` (M, 4), `keypoints` (M, K, 2), the (M, K) masks
            `labeled` and `unknown`, `areas` (M,), and the (M,) flags `person` and `ignored` (a crowd, or a
            mostly truncated person).
        """
        image, tiles = self._build_scene(index, size, rng)
        if self._recipe.augment:
            if self._recipe.mixup and rng.random() < self._recipe.mixup:
                other, other_tiles = self._build_scene(int(rng.integers(len(self))), size, rng)
                blend = rng.beta(_MIXUP_BETA, _MIXUP_BETA)
                image, tiles = (
                    np.asarray(cv2.addWeighted(image, blend, other, 1 - blend, 0), np.uint8),
                    tiles + other_tiles,
                )
            degradations = sample_degradations(1, size[1], 0.04, self._recipe.hardship, rng)
            image = degrade_image(image, rng, **{name: values[0] for name, values in degradations.items()})
        sample = {"image": image}
        for name, first in tiles[0].items():
            padding = np.zeros((1, *first.shape[1:]), first.dtype)  # so that M is never 0
            sample[name] = np.concatenate([*(tile[name] for tile in tiles), padding])
        return sample

    def _build_scene(
        self, index: int, size: Size, rng: np.random.Generator
    ) -> tuple[Pixels, list[dict[str, Any]]]:
        """Return a single image or a mosaic, and the targets of each tile."""
        width, height = size
        image, annotations = np.empty((height, width, 3), np.uint8), self._dataset.images
        if not (self._recipe.augment and rng.random() < self._recipe.mosaic):
            return image, [
                self._paste_tile(image, (0, 0, width, height), annotations[index], (0.95, _MAX_ZOOM), rng)
            ]
        x, y = (rng.uniform(0.3, 0.7, 2) * size).astype(int)
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        indices = rng.permutation([index, *rng.integers(len(annotations), size=3)])
        return image, [
            self._paste_tile(image, window, annotations[i], (0.6, 1.4), rng)
            for window, i in zip(windows, indices, strict=True)
        ]

    def _paste_tile(
        self,
        canvas: Pixels,
        window: tuple[int, int, int, int],
        annotation: ImageAnnotation,
        zoom_range: tuple[float, float],
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """Fill `window` of `canvas` from the annotated image, and return the targets inside it."""
        left, top, right, bottom = window
        size = (right - left, bottom - top)
        downscale = max(1, int(max(annotation.size or (0,)) / (_MAX_ZOOM * max(canvas.shape))))
        source, annotation = self._cache.read(annotation.path, downscale), annotation.downscale(downscale)
        extent = np.array(source.shape[1::-1])
        if self._recipe.augment:
            scale = extent.max() / max(canvas.shape) / np.exp(rng.uniform(*np.log(zoom_range)))
            transform = self._sample_transform(annotation, extent, size, scale, rng)
        else:  # the whole image at the top left, as at inference
            scale = (extent / size).max()
            transform = scale * np.eye(2, 3)
        transform, flipped = transform.astype(np.float32), np.linalg.det(transform[:, :2]) < 0
        tile = warp_crops(source, transform[None], size)[0]
        if self._recipe.augment:
            tile = transform_colors(tile, sample_color_matrices(1, rng)[0])
        canvas[top:bottom, left:right] = tile

        to_window = invert_transforms(transform)
        order = self._dataset.skeleton.flip if flipped else slice(None)
        keypoints = transform_points(to_window, annotation.keypoints[:, order])
        full_boxes = enclose_points(transform_points(to_window, compute_box_corners(annotation.boxes)))
        boxes = clip_boxes(full_boxes, size)
        visible_fractions = compute_box_areas(boxes) / np.maximum(compute_box_areas(full_boxes), 1e-6)
        person = (
            ~annotation.crowds
            & (visible_fractions > 0.25)
            & (compute_box_sizes(boxes).min(1) > 3)
            & (compute_box_areas(boxes) > 100)
        )
        targets = {
            "boxes": boxes + np.array([left, top] * 2, np.float32),
            "keypoints": keypoints + np.array([left, top], np.float32),
            "labeled": (annotation.visibility[:, order] > 0)
            & ((keypoints >= 0) & (keypoints <= size)).all(-1),
            "unknown": self._dataset.find_unknown_keypoints(annotation)[:, order],
            "areas": (annotation.areas * visible_fractions / scale**2).astype(np.float32),
            "person": person,
            "ignored": ~person,
        }
        return {name: values[visible_fractions > 0] for name, values in targets.items()}

    def _sample_transform(
        self, annotation: ImageAnnotation, extent: Floats, size: Size, scale: float, rng: np.random.Generator
    ) -> Floats:
        """Return a random (2, 3) transform from a window of `size` to an image of `extent`."""
        probability = _ROTATION_PROBABILITY * (1 + self._recipe.hardship)
        rotation = np.linalg.matrix_power(
            [[0, -1], [1, 0]], rng.integers(1, 4) * (rng.random() < probability)
        )
        linear = scale * rotation * [-1 if self._flip_enabled and rng.random() < 0.5 else 1, 1]
        if rng.random() < 0.3 * self._recipe.hardship:  # a high camera foreshortens people
            linear = linear * np.exp(rng.normal(0.05, 0.08) * np.array([[-1], [1]]))
        radius = np.abs(linear) @ size / 2
        focus = rng.uniform(0, extent)
        if len(annotation.boxes) and rng.random() < 0.7:
            focus = rng.choice(compute_box_centers(annotation.boxes)) + rng.uniform(-0.5, 0.5, 2) * radius
        focus = np.clip(focus, np.minimum(radius, extent - radius), np.maximum(radius, extent - radius))
        return np.column_stack([linear, focus - linear @ size / 2])
