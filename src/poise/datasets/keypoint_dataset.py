"""Images with keypoint annotations, independent of the format that they were read from."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import (
    BODY_AREA_FRACTION,
    Floats,
    Size,
    compute_box_areas,
    compute_box_sizes,
    enclose_points,
)
from poise.core.skeleton import FOOT_NAMES, Skeleton
from poise.datasets.keypoint_names import match_keypoints

Split = Literal["all", "train", "validation"]

_VALIDATION_MODULUS = 25
_BOX_PADDING = 0.08  # of the longer side: the head and hands extend this far beyond the keypoints


@dataclass(frozen=True, slots=True)
class ImageAnnotation:
    """One image's annotations: N people with K keypoints."""

    id: int
    path: Path
    boxes: Floats  # (N, 4) corners
    keypoints: Floats  # (N, K, 2)
    visibility: NDArray[np.uint8]  # (N, K) 0 unlabeled, 1 occluded, 2 visible
    areas: Floats  # (N,)
    crowds: NDArray[np.bool_]  # (N,) true where the box is a crowd region, not a person
    size: Size | None = None  # as the annotation file gives it
    validation: bool | None = None  # None unless the dataset has its own split
    crowd_index: float | None = None  # CrowdPose's measure of how much people overlap
    unscored: tuple[int, ...] = ()  # indices of the people that evaluation ignores

    @property
    def has_box(self) -> NDArray[np.bool_]:
        """(N,) the people who have a box to crop."""
        return ~self.crowds & (compute_box_sizes(self.boxes).max(1, initial=0) > 0)

    @property
    def has_keypoints(self) -> NDArray[np.bool_]:
        """(N,) the people who have a box and labeled keypoints."""
        return self.has_box & self.visibility.any(1)

    def downscale(self, factor: int) -> ImageAnnotation:
        """Return the annotations of the image at 1 / `factor` of its size."""
        if factor == 1:
            return self
        boxes, keypoints = self.boxes / factor, self.keypoints / factor
        return replace(self, boxes=boxes, keypoints=keypoints, areas=self.areas / factor**2)


@dataclass(frozen=True)
class KeypointDataset:
    """A dataset's images and skeleton."""

    path: Path  # its directory, or its annotation file where a directory holds several datasets
    skeleton: Skeleton
    images: list[ImageAnnotation]
    category: int
    sources: tuple[Path, ...] = ()  # the annotation files that it was read from
    warnings: tuple[str, ...] = ()  # what the reader assumed or derived, to show to the user
    missing_keypoints: tuple[int, ...] = ()  # indices in `skeleton` that this dataset does not annotate

    @cached_property
    def partial(self) -> bool:
        """Whether the boxes merely enclose the keypoints: most of their sides touch one.

        In such a dataset, an unlabeled keypoint or person is unknown rather than absent.
        """
        touching_count = side_count = 0
        for image in self.images:
            gaps = np.abs(enclose_points(image.keypoints, image.visibility > 0) - image.boxes)
            touching_count, side_count = touching_count + int((gaps < 0.5).sum()), side_count + gaps.size
        return touching_count > side_count / 2

    @property
    def has_own_split(self) -> bool:
        """Whether the dataset itself marks images for validation."""
        return any(image.validation for image in self.images)

    @property
    def person_count(self) -> int:
        """The number of people with a box and labeled keypoints."""
        return sum(int(image.has_keypoints.sum()) for image in self.images)

    def get_body_boxes(self, image: ImageAnnotation) -> Floats:
        """Return (N, 4) boxes around the whole of each person in `image`, as a detector would."""
        return _pad_boxes(image.boxes) if self.partial else image.boxes

    def find_unknown_keypoints(self, image: ImageAnnotation) -> NDArray[np.bool_]:
        """Return an (N, K) mask of the keypoints that are unlabeled but may be in view.

        Foot annotations usually cover only some people. So a person with no labeled foot keypoint has an
        unknown foot, unless that side's ankle is absent.
        """
        labeled = image.visibility > 0
        if self.partial:
            return ~labeled
        unknown = np.zeros_like(labeled)
        unknown[:, self.missing_keypoints] = unknown[~labeled.any(1)] = True
        feet, ankles = self._foot_and_ankle_indices
        unknown[:, feet] |= ~labeled[:, feet].any(1, keepdims=True)
        unknown[:, feet] &= labeled[:, ankles] | unknown[:, ankles]
        return unknown

    def split(self, name: Split) -> KeypointDataset:
        """Return a split. Without its own, one image in 25, chosen by file name, is `validation`."""
        if name == "all":
            return self
        images = [image for image in self.images if _is_validation(image) == (name == "validation")]
        return replace(self, images=images)

    def remap_keypoints(self, skeleton: Skeleton) -> KeypointDataset:
        """Return the dataset with the keypoints of `skeleton`, matched by name. Others become unknown."""
        if skeleton == self.skeleton:
            return self
        targets, sources = match_keypoints(skeleton, self.skeleton)

        def remap_array(values: NDArray[Any]) -> NDArray[Any]:
            remapped = np.zeros((len(values), len(skeleton), *values.shape[2:]), values.dtype)
            remapped[:, targets] = values[:, sources]
            return remapped

        images = [
            replace(image, keypoints=remap_array(image.keypoints), visibility=remap_array(image.visibility))
            for image in self.images
        ]
        annotated = {t for t, s in zip(targets, sources, strict=True) if s not in self.missing_keypoints}
        missing = tuple(index for index in range(len(skeleton)) if index not in annotated)
        return replace(self, skeleton=skeleton, images=images, missing_keypoints=missing)

    @cached_property
    def _foot_and_ankle_indices(self) -> tuple[list[int], list[int]]:
        names = self.skeleton.names
        pairs = [(foot, f"{foot.partition('_')[0]}_ankle") for foot in FOOT_NAMES]
        pairs = [pair for pair in pairs if {*pair} <= {*names}]
        return [names.index(foot) for foot, _ in pairs], [names.index(ankle) for _, ankle in pairs]


def derive_missing_boxes(dataset: KeypointDataset) -> KeypointDataset:
    """Return `dataset` with a box around the keypoints of each person whose box is empty, and a warning."""
    images, derived_ids, skipped_ids = [], [], []
    for image in dataset.images:
        if (empty := ~image.has_box & ~image.crowds & image.visibility.any(1)).any():
            boxes = _pad_boxes(enclose_points(image.keypoints, image.visibility > 0))
            skipped = empty & (compute_box_areas(boxes) == 0)
            areas = np.where(
                empty & (image.areas == 0), BODY_AREA_FRACTION * compute_box_areas(boxes), image.areas
            )
            unscored = (*image.unscored, *np.flatnonzero(skipped).tolist())
            image = replace(
                image, boxes=np.where(empty[:, None], boxes, image.boxes), areas=areas, unscored=unscored
            )
            derived_ids += [image.id] * int((empty & ~skipped).sum())
            skipped_ids += [image.id] * int(skipped.sum())
        images.append(image)
    outcomes = {
        "their boxes are derived from their keypoints": derived_ids,
        "they have one keypoint, and are ignored": skipped_ids,
    }
    warnings = [
        f"{len(ids)} annotations have an empty box, first in image {ids[0]}: {outcome}"
        for outcome, ids in outcomes.items()
        if ids
    ]
    return replace(dataset, images=images, warnings=(*dataset.warnings, *warnings))


def _pad_boxes(boxes: Floats) -> Floats:
    margins = _BOX_PADDING * compute_box_sizes(boxes).max(1, keepdims=True, initial=0)
    return boxes + np.array([-1, -1, 1, 1], np.float32) * margins


def _is_validation(image: ImageAnnotation) -> bool:
    if image.validation is not None:
        return image.validation
    return zlib.crc32(image.path.name.encode(errors="replace")) % _VALIDATION_MODULUS == 0
