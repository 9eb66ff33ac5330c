"""Top-down models: a bounding box around each person in, their keypoints out."""

import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import (
    CROP_PADDING,
    Floats,
    Pixels,
    build_crop_transforms,
    clip_boxes,
    compute_box_corners,
    compute_box_sizes,
    enclose_points,
    transform_points,
)
from poise.core.poses import VISIBLE_SCORE, Poses
from poise.core.skeleton import COCO, COCO_WITH_FEET, Skeleton
from poise.inference.auto_gain import crop_with_auto_gain
from poise.inference.simcc import SIMCC_CROP_PADDING, decode_simcc, detect_simcc_skeleton
from poise.inference.test_time_augmentation import augment_boxes, merge_augmentations
from poise.media.image_buffer import ImageBuffer
from poise.runtime.engine import Engine

_MAX_BATCH_SIZE = 64  # crops in memory at once
_MAX_RESOLUTION_LOSS = 1.1  # of a smaller crop size, relative to the largest
_SMALL_CROP_MAX_SCALE = 0.7  # image pixels per crop pixel up to which the small crop is used
_KEYPOINT_MARGIN = 0.05  # of a box's longer side


class TopDownEstimator:
    """Estimates one pose in each box, with CPMRI + TPR or RTMPose.

    A model whose feet are optional gives COCO's 17 keypoints, or with `feet` 23. Any other gives its own.
    """

    def __init__(self, engine: Engine, feet: bool = False, test_time_augmentation: bool = False) -> None:
        self.engine, self._test_time_augmentation = engine, test_time_augmentation
        self._is_simcc, self._sizes = engine.info.family == "rtmpose", np.array(engine.info.input_sizes)
        is_small = self._sizes[:, 1] < self._sizes[-1, 1]
        self._small_crop_scales = is_small * _SMALL_CROP_MAX_SCALE / CROP_PADDING
        skeleton = detect_simcc_skeleton(engine) if self._is_simcc else engine.info.skeleton
        self.skeleton: Skeleton = skeleton
        if (self._is_simcc and skeleton != COCO) or engine.info.layout.get("optional_feet"):
            self.skeleton = COCO_WITH_FEET if feet else COCO
        self._keypoint_indices = self.skeleton.match(skeleton)[1]

    def enable_feet(self) -> TopDownEstimator:
        """Return an estimator on the same engine that also gives the feet, if they are optional."""
        return TopDownEstimator(self.engine, True, self._test_time_augmentation)

    def __call__(self, image: ImageBuffer, boxes: Floats, angles: Floats | None = None) -> Poses:
        """Return one pose for each of (N, 4) boxes, rotated clockwise by (N,) `angles` in radians."""
        if not len(boxes):
            return Poses.empty(self.skeleton)
        angles = np.zeros(len(boxes)) if angles is None else angles
        if len(boxes) > _MAX_BATCH_SIZE:
            chunks = (
                slice(start, start + _MAX_BATCH_SIZE) for start in range(0, len(boxes), _MAX_BATCH_SIZE)
            )
            return Poses.join([self(image, boxes[chunk], angles[chunk]) for chunk in chunks])
        if self._test_time_augmentation:
            return merge_augmentations(self._estimate(image, *augment_boxes(boxes, angles)))
        return self._estimate(image, boxes, angles)

    def preprocess(
        self, image: ImageBuffer, boxes: Floats, angles: Floats, flipped: NDArray[np.bool_] | None = None
    ) -> tuple[Floats, list[Pixels], NDArray[np.intp]]:
        """Cut a crop around each box, at the smallest input size that loses little resolution.

        Returns:
            (N, 2, 3) maps from crop to image, a batch of crops for each size used, and (N,) the index of
            each box's crop in the concatenated batches.
        """
        scales = (compute_box_sizes(boxes)[:, None] / self._sizes).max(2)
        max_scales = np.maximum(_MAX_RESOLUTION_LOSS * scales[:, -1:], self._small_crop_scales)
        size_indices = (scales <= max_scales).argmax(1)
        zoom = SIMCC_CROP_PADDING / CROP_PADDING if self._is_simcc else 1.0
        transforms = build_crop_transforms(boxes, self._sizes[size_indices], angles, zoom)
        if flipped is not None:
            transforms[flipped, :, 2] += transforms[flipped, :, 0] * self._sizes[size_indices[flipped], :1]
            transforms[flipped, :, 0] *= -1
        batches = [
            crop_with_auto_gain(image, transforms[size_indices == index], self.engine.info.input_sizes[index])
            for index in sorted(set(size_indices.tolist()))
        ]
        return transforms, batches, size_indices.argsort(kind="stable").argsort()

    def _estimate(
        self, image: ImageBuffer, boxes: Floats, angles: Floats, flipped: NDArray[np.bool_] | None = None
    ) -> Poses:
        transforms, batches, order = self.preprocess(image, boxes, angles, flipped)
        outputs = [np.concatenate(parts)[order] for parts in zip(*self.engine.run(*batches), strict=True)]
        outputs[:2] = [output[:, self._keypoint_indices] for output in outputs[:2]]
        if self._is_simcc:
            outputs = decode_simcc(outputs[0], outputs[1], self.engine.info.input_sizes[0][0])
        keypoints, keypoint_scores, boxes, scores = outputs
        keypoints = transform_points(transforms, keypoints)
        if flipped is not None:
            for values in (keypoints, keypoint_scores):
                values[flipped] = values[flipped][:, self.skeleton.flip]
        if self._is_simcc:
            keypoints -= 0.5  # its annotations count from pixel centers
        boxes = enclose_points(transform_points(transforms, compute_box_corners(boxes)))
        # The predicted box can miss an outstretched arm.
        margins = _KEYPOINT_MARGIN * compute_box_sizes(boxes).max(1, keepdims=True)
        extents = enclose_points(keypoints, keypoint_scores >= VISIBLE_SCORE)
        np.minimum(boxes[:, :2], extents[:, :2] - margins, out=boxes[:, :2])
        np.maximum(boxes[:, 2:], extents[:, 2:] + margins, out=boxes[:, 2:])
        return Poses(
            keypoints, keypoint_scores, clip_boxes(boxes, image.size), scores, skeleton=self.skeleton
        )
