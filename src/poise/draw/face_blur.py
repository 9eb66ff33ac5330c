"""Blurring faces, located from keypoints."""

import cv2
import numpy as np

from poise.core.geometry import Floats, Pixels, compute_box_sizes
from poise.core.skeleton import Skeleton

_CELL_COUNT = 4  # across the blurred square; the detail inside a cell is discarded


def blur_face(canvas: Pixels, skeleton: Skeleton, keypoints: Floats, scores: Floats, box: Floats) -> None:
    """Blur one person's head on an (H, W, 3) `canvas` in place.

    Low-confidence keypoints count too, so an uncertain face is blurred rather than left visible. A skeleton
    without face keypoints gets its whole bounding box blurred.

    Args:
        keypoints: (K, 2) pixels.
        scores: (K,) keypoint scores.
        box: (4,) the person's bounding box.
    """
    if face := [i for i, name in enumerate(skeleton.names) if name.endswith(("nose", "eye", "ear"))]:
        weights = scores[face] + 1e-3
        center = weights @ keypoints[face] / weights.sum()
        spread = np.linalg.norm(keypoints[face] - center, axis=1).max()
        radius = max(1.6 * spread, 0.1 * compute_box_sizes(box).max(), _CELL_COUNT)
        box = np.concatenate([center - radius, center + radius])
    x1, y1, x2, y2 = np.maximum(box, 0).round().astype(int)
    if (patch := canvas[y1:y2, x1:x2]).size:
        cells = cv2.resize(patch, (_CELL_COUNT, _CELL_COUNT), interpolation=cv2.INTER_AREA)
        patch[:] = cv2.resize(cells, patch.shape[1::-1], interpolation=cv2.INTER_LINEAR)
