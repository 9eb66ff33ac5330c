"""Top-down samples: an augmented crop of one person, or occasionally a negative crop.

Targets and rendering parameters are sampled for a whole batch at once, by the same code for every device.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import (
    Floats,
    Size,
    build_crop_transforms,
    compute_box_areas,
    compute_box_corners,
    compute_box_sizes,
    compute_intersections,
    enclose_points,
    invert_transforms,
    transform_points,
)
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset
from poise.training.data.augmentation import (
    is_flip_enabled,
    sample_color_matrices,
    sample_degradations,
    sample_rectangles,
)
from poise.training.data.crop_rendering import ImageSource, render_crops
from poise.training.data.image_cache import ImageCache
from poise.training.recipe import DEFAULT_RECIPE, Recipe

_NEGATIVE_PROBABILITY = 0.04
_TRUNCATION_PROBABILITY = 0.12
_MIN_OVERSAMPLING = 1.25  # a large image is cached downscaled, to at least this many pixels per crop pixel
_MAX_WIDTH_RATIO = 1.9  # a box is scaled to fit at least the crop height divided by this
_MIN_DISTILLED_SIDE = 64  # pixels; a teacher's keypoints are unreliable for smaller people
_MAX_NEGATIVE_IMAGE_COUNT = 2000  # each one occupies memory on a GPU
_NEGATIVE_IMAGE_SIDE = 512


class TopDownDataset:
    """One sample per person with keypoints and, when distilling, per person with only a box.

    `sources` lists every image that it crops. If they are in an `ImageBank`, from index `bank_offset` on,
    batches are left for the bank to render.
    """

    def __init__(
        self, dataset: KeypointDataset, config: Any, cache: ImageCache, recipe: Recipe = DEFAULT_RECIPE
    ) -> None:
        self._dataset, self._sizes, self._cache, self._recipe = dataset, config.sizes, cache, recipe
        self._flip_enabled = is_flip_enabled(dataset.skeleton, recipe)
        self._legs = np.isin(range(len(dataset.skeleton)), dataset.skeleton.find("knee", "ankle"))
        tables = [self._build_table(index, annotation) for index, annotation in enumerate(dataset.images)]
        self._people = {name: np.concatenate([t[name] for t in tables]) for name in (tables or [{}])[0]}
        image_indices = self._people.pop("image_index", np.zeros(0, int)).tolist()

        source_indices: dict[tuple[int, int], int] = {}  # by image index and downscale

        def add_source(image_index: int, downscale: float) -> int:
            return source_indices.setdefault((image_index, max(1, int(downscale))), len(source_indices))

        sides = compute_box_sizes(self._people.get("box", np.zeros((0, 4)))).max(1) / _MIN_OVERSAMPLING
        self._person_sources = np.array(  # (sizes, people)
            [list(map(add_source, image_indices, sides / max(size), strict=True)) for size in self._sizes]
        )
        negative_count = 0 if dataset.partial or not recipe.augment else _MAX_NEGATIVE_IMAGE_COUNT
        self._negative_sources = [
            add_source(index, max(ImageSource(dataset.images[index], 1).read_size()) / _NEGATIVE_IMAGE_SIDE)
            for index in np.random.default_rng(recipe.seed).permutation(len(tables))[:negative_count].tolist()
        ]
        self.sources = [ImageSource(dataset.images[index], downscale) for index, downscale in source_indices]
        self._downscales = np.array([source.downscale for source in self.sources], np.float32)
        self.bank_offset: int | None = None

    def __len__(self) -> int:
        return self._person_sources.shape[1]

    def build_batch(
        self, indices: NDArray[np.intp], batch_index: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return augmented crops of the B people at `indices`. Successive batches cycle through the sizes.

        Returns:
            `image` (B, H, W, 3), `keypoints` (B, K, 2), `box` (B, 4), `area` (B,), the (B,) flags `person`
            and `box_known`, the (B, K) masks `labeled` and `unknown`, and the parameters of `render_crops`.
            A keypoint that is in neither mask is out of view. With a `bank_offset`, `image` has no channels.
        """
        size_index, count = batch_index % len(self._sizes), len(indices)
        size, batch = self._sizes[size_index], {name: rows[indices] for name, rows in self._people.items()}
        batch["source"], batch["person"] = self._person_sources[size_index, indices], np.ones(count, bool)
        batch["row_count"] = np.full(count, 2**31 - 1)
        downscales = self._downscales[batch["source"]]
        batch["box"] /= downscales[:, None]
        batch["keypoints"] /= downscales[:, None, None]
        batch["area"] /= downscales**2
        if self._recipe.augment:
            self._insert_negatives(batch, rng)
            self._truncate_legs(batch, rng)
            batch["transform"] = self._sample_transforms(batch["box"], size, rng)
            self._flip_samples(batch, size, rng)
            batch |= self._sample_pixel_augmentations(count, size, rng)
        else:
            batch["transform"] = build_crop_transforms(batch["box"], size)

        to_crop = invert_transforms(batch["transform"])
        batch["keypoints"] = transform_points(to_crop, batch["keypoints"])
        batch["labeled"] &= ((batch["keypoints"] >= 0) & (batch["keypoints"] <= size)).all(-1)
        batch["box"] = enclose_points(transform_points(to_crop, compute_box_corners(batch["box"])))
        batch["area"] *= np.abs(np.linalg.det(to_crop[..., :2]))
        batch["box_known"] = (
            batch["person"] & (batch["transform"][:, 0, 1] == 0) & (not self._dataset.partial)
        )
        if self.bank_offset is None:
            # A child generator leaves `rng` in the same state as on a device that renders later.
            return batch | {"image": render_crops(batch, size, self.sources, self._cache, rng.spawn(1)[0])}
        batch["source"] += self.bank_offset
        return batch | {"image": np.empty((count, size[1], size[0], 0), np.uint8)}

    def _build_table(self, image_index: int, annotation: ImageAnnotation) -> dict[str, Any]:
        """Return the targets of the image's usable people, in its own pixels."""
        usable = annotation.has_keypoints
        if self._recipe.distil:
            is_large = compute_box_sizes(annotation.boxes).max(1, initial=0) >= _MIN_DISTILLED_SIDE
            usable = usable | (annotation.has_box & is_large)
        return {
            "image_index": np.full(usable.sum(), image_index),
            "box": self._dataset.get_body_boxes(annotation)[usable].astype(np.float32),
            "keypoints": annotation.keypoints[usable].astype(np.float32),
            "area": annotation.areas[usable].astype(np.float32),
            "labeled": annotation.visibility[usable] > 0,
            "unknown": self._dataset.find_unknown_keypoints(annotation)[usable],
        }

    def _insert_negatives(self, batch: dict[str, Any], rng: np.random.Generator) -> None:
        """Replace a few samples by boxes that contain no person, if 8 attempts find one."""
        probability = _NEGATIVE_PROBABILITY if self._negative_sources else 0
        for index in np.flatnonzero(rng.random(len(batch["box"])) < probability):
            for source_index in rng.integers(len(self._negative_sources), size=8):
                source = self.sources[self._negative_sources[source_index]]
                extent, boxes = np.array(source.read_size()), source.annotation.boxes
                sides = extent.min() * rng.uniform(0.15, 0.9) * np.array([rng.uniform(0.4, 1), 1])
                corner = rng.uniform(0, extent - sides)
                box = np.concatenate([corner, corner + sides])
                min_areas = np.minimum(compute_box_areas(boxes), compute_box_areas(box))
                if (compute_intersections(box[None], boxes) <= 0.1 * min_areas).all():
                    batch["source"][index] = self._negative_sources[source_index]
                    batch["box"][index] = box / source.downscale
                    batch["labeled"][index] = batch["person"][index] = False
                    break

    def _truncate_legs(self, batch: dict[str, Any], rng: np.random.Generator) -> None:
        """End some images partway down the body, as a close camera does."""
        boxes, labeled = batch["box"], batch["labeled"]
        widths, heights = compute_box_sizes(boxes).T
        bottoms = (boxes[:, 1] + rng.uniform(0.4, 0.75, len(boxes)) * heights).astype(int)
        kept = labeled & (batch["keypoints"][..., 1] < bottoms[:, None])
        is_full_body = np.where(
            labeled.any(1), labeled[:, self._legs].any(1) & (kept.sum(1) >= 4), heights > 2 * widths
        )
        rows = (rng.random(len(boxes)) < _TRUNCATION_PROBABILITY) & batch["person"] & is_full_body
        rows &= bottoms >= 8
        batch["row_count"][rows] = boxes[rows, 3] = bottoms[rows]
        labeled[rows] = kept[rows]

    def _sample_transforms(self, boxes: Floats, size: Size, rng: np.random.Generator) -> Floats:
        """Return random (B, 2, 3) transforms from crop to image coordinates."""
        recipe, count, extents = self._recipe, len(boxes), compute_box_sizes(boxes)
        degrees = rng.normal(0, max(22, recipe.rotation / 3), count).clip(-recipe.rotation, recipe.rotation)
        degrees *= rng.random(count) < 0.5
        degrees = np.where(rng.random(count) < 0.05 * recipe.hardship, rng.uniform(-180, 180, count), degrees)
        shifted = boxes + np.tile(rng.normal(0, 0.04, (count, 2)) * extents, 2)
        # A narrow crop would shrink a wide person far more than at inference, so it truncates them instead.
        max_scales = np.maximum(extents[:, 1], _MAX_WIDTH_RATIO * extents[:, 0]) / size[1]
        zooms = np.minimum(1, max_scales / (extents / size).max(1))
        zooms *= np.exp(rng.uniform(-recipe.zoom, recipe.zoom, count))
        transforms = build_crop_transforms(shifted, size, np.radians(degrees), zooms)

        # An oblique camera foreshortens and shears people.
        is_sheared, shears = rng.random(count) < 0.2 * recipe.hardship, np.tile(np.eye(2), (count, 1, 1))
        shears[:, 0, 0] = np.exp(is_sheared * rng.normal(-0.1, 0.15, count))
        shears[:, 0, 1] = is_sheared * rng.normal(0, 0.12, count)
        sheared = transforms[..., :2] @ shears
        transforms[..., 2] += (transforms[..., :2] - sheared) @ size / 2
        transforms[..., :2] = sheared
        return transforms

    def _flip_samples(self, batch: dict[str, Any], size: Size, rng: np.random.Generator) -> None:
        """Flip half of the crops horizontally, and swap their flip pairs."""
        if self._flip_enabled:
            rows, transforms = rng.random(len(batch["box"])) < 0.5, batch["transform"]
            transforms[rows, :, 2] += transforms[rows, :, 0] * size[0]
            transforms[rows, :, 0] *= -1
            for name in ("keypoints", "labeled", "unknown"):
                batch[name][rows] = batch[name][rows][:, self._dataset.skeleton.flip]

    def _sample_pixel_augmentations(self, count: int, size: Size, rng: np.random.Generator) -> dict[str, Any]:
        clutter = sample_rectangles(count, size, 0.3 * self._recipe.hardship, rng)
        clutter[0] = 0  # the first crop has no previous one
        return sample_degradations(count, size[1], 0.06, self._recipe.hardship, rng) | {
            "clutter": clutter,
            "color": sample_color_matrices(count, rng),
            "occluder": sample_rectangles(count, size, 0.3, rng),
            "occluder_color": rng.integers(0, 256, (count, 3), np.uint8),
        }
