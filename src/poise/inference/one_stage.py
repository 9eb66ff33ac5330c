"""One-stage models and detectors: whole images in, every person out."""

from collections.abc import Sequence
from itertools import batched, chain

import cv2
import numpy as np

from poise.core.geometry import Floats, Pixels, Size, clip_boxes, compute_box_areas, compute_box_sizes
from poise.core.poses import Poses
from poise.inference.auto_gain import crop_with_auto_gain
from poise.inference.codecs import CODECS
from poise.media.image_buffer import ImageBuffer
from poise.runtime.engine import Engine

_TILE_NMS_IOU_THRESHOLD = 0.6
_TILE_OVERLAP = 0.4  # a person too large for this fraction is large enough for the next coarser grid
_TILE_MARGIN = 0.015  # of a tile's side: a box this near an inner edge may be truncated by it


def build_tile_windows(size: Size, tiles: int) -> Floats:
    """Return (T, 4) windows: the whole image, then overlapping grids of up to `tiles` by `tiles`."""
    extent = np.array(size) / (tiles - (tiles - 1) * _TILE_OVERLAP)
    corners = np.indices((tiles, tiles)).reshape(2, -1).T * extent * (1 - _TILE_OVERLAP)
    windows = np.hstack([corners, corners + extent]).astype(np.float32)
    return windows if tiles == 1 else np.vstack([build_tile_windows(size, (tiles + 1) // 2), windows])


class OneStageEstimator:
    """Estimates bounding boxes and keypoints. A model without keypoints leaves their scores at 0."""

    def __init__(self, engine: Engine, tiles: int = 1) -> None:
        self.engine, self.tiles, self.batch = engine, tiles, engine.batch
        self.skeleton, self._codec = engine.info.skeleton, CODECS[engine.info.family]

    def __call__(self, image: ImageBuffer, min_score: float, low_latency: bool = False) -> Poses:
        """Return the people whose box scores at least `min_score`, by descending score."""
        return self.detect_batch([image], min_score, low_latency)[0]

    def detect_batch(
        self, images: Sequence[ImageBuffer], min_score: float, low_latency: bool = False
    ) -> list[Poses]:
        """Return the people of each image. For `low_latency`, see `Engine.run`."""
        regions = [
            (image, window) for image in images for window in build_tile_windows(image.size, self.tiles)
        ]
        detections = []
        for chunk in batched(regions, self.batch, strict=False):
            transforms, inputs = zip(*(self.preprocess(*region) for region in chunk), strict=True)
            batches = [np.concatenate(inputs)] if len({item.shape for item in inputs}) == 1 else inputs
            results = self.engine.run(*batches, low_latency=low_latency and len(regions) == 1)
            outputs = chain(*(zip(*result, strict=True) for result in results))
            detections += [
                self._postprocess(output, transform, window, image.size, min_score)
                for output, transform, (image, window) in zip(outputs, transforms, chunk, strict=True)
            ]
        if self.tiles == 1 or not images:
            return detections
        per_image = batched(detections, len(detections) // len(images), strict=True)
        return [_apply_box_nms(Poses.join(tiles), _TILE_NMS_IOU_THRESHOLD) for tiles in per_image]

    def preprocess(self, image: ImageBuffer, window: Floats) -> tuple[Floats, Pixels]:
        """Return the (2, 3) map from input to image, and the (1, H, W, 3) input that shows `window`."""
        size, extent = self._codec.select_input_size(self.engine.info, image.size), compute_box_sizes(window)
        scale = float((extent / size).max())
        margins = np.round((size - extent / scale) / 2 - 0.1) * scale * self._codec.centered
        transform = np.column_stack([scale * np.eye(2), window[:2] - margins])
        return transform, crop_with_auto_gain(image, transform[None], size)

    def _postprocess(
        self, outputs: Sequence[Floats], transform: Floats, window: Floats, size: Size, min_score: float
    ) -> Poses:
        boxes, scores, points = self._codec.decode(self.engine.info, outputs, min_score)
        if points is None:
            points = np.zeros((len(scores), len(self.skeleton), 3), np.float32)
        scale, origin = transform[0, 0], transform[:, 2]
        boxes = clip_boxes(boxes * scale + np.tile(origin, 2), size)
        poses = Poses(points[..., :2] * scale + origin, points[..., 2], boxes, scores, skeleton=self.skeleton)
        is_inner_edge = np.abs(window - (0, 0, *size)) > 0.5
        margins = _TILE_MARGIN * np.tile(compute_box_sizes(window), 2)
        truncated = (is_inner_edge & ((boxes - window) * (1, 1, -1, -1) < margins)).any(1)
        return _apply_box_nms(
            poses[~truncated & (compute_box_areas(boxes) >= 4)], self._codec.nms_iou_threshold
        )


def _apply_box_nms(poses: Poses, iou_threshold: float) -> Poses:
    rectangles = np.hstack([poses.boxes[:, :2], compute_box_sizes(poses.boxes)])
    indices = cv2.dnn.NMSBoxes(rectangles.tolist(), poses.scores.tolist(), 0, iou_threshold)
    return poses[np.array(indices, np.intp)]
