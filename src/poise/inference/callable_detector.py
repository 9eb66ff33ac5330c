"""Bounding boxes that come from the caller."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels, compute_box_sizes
from poise.core.poses import Poses
from poise.core.skeleton import COCO
from poise.media.image_buffer import ImageBuffer


def parse_boxes(boxes: ArrayLike) -> tuple[Floats, Floats]:
    """Validate (N, 4) or (N, 5) `boxes`. Returns (N, 4) corners and (N,) scores, which default to 1."""
    problem = "boxes must be (N, 4) finite numbers x1, y1, x2, y2, or (N, 5) with scores"
    try:
        table = np.array(boxes, np.float32, ndmin=2) if np.size(boxes) else np.zeros((0, 4), np.float32)
    except (ValueError, TypeError) as error:
        raise PoiseError(f"{problem}: {error}") from None
    if table.ndim != 2 or table.shape[1] not in (4, 5):
        raise PoiseError(f"{problem}, got shape {table.shape}")
    for index in np.flatnonzero(~(np.isfinite(table).all(1) & (compute_box_sizes(table[:, :4]) > 0).all(1))):
        raise PoiseError(
            f"boxes[{index}] must be corners (x1, y1, x2, y2), finite numbers with x2 > x1 and y2 > y1, "
            f"got {table[index].tolist()}"
        )
    return table[:, :4], table[:, 4].clip(0, 1) if table.shape[1] == 5 else np.ones(len(table), np.float32)


class CallableDetector:
    """A function from an RGB array to boxes, with `OneStageEstimator`'s interface."""

    skeleton, batch = COCO, 1

    def __init__(self, detect: Callable[[Pixels], ArrayLike]) -> None:
        self._detect = detect

    def __call__(self, image: ImageBuffer, min_score: float, low_latency: bool = False) -> Poses:
        """Return the boxes that score at least `min_score`."""
        boxes, scores = parse_boxes(self._detect(image.to_rgb()))
        keypoints = np.zeros((len(boxes), len(COCO), 2), np.float32)
        return Poses(keypoints, keypoints[..., 0], boxes, scores)[scores >= min_score]

    def detect_batch(
        self, images: Sequence[ImageBuffer], min_score: float, low_latency: bool = False
    ) -> list[Poses]:
        """Return the boxes of each image."""
        return [self(image, min_score) for image in images]
