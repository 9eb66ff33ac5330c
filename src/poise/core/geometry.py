"""Boxes, crops and keypoint similarity, shared by training and inference.

Coordinates are continuous: pixel (0, 0) covers the square from 0 to 1, so resizing only scales them.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width, height

CROP_PADDING = 1.2
BODY_AREA_FRACTION = (
    0.53  # of its box that a person fills in COCO: the area that CrowdPose and YOLO-pose score with
)
BOX_PADDING = 0.12  # how far a body extends beyond its keypoints, as a fraction of their longer extent
_CORNER_INDICES = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def compute_box_sizes(boxes: Floats) -> Floats:
    """(..., 4) corners -> (..., 2) width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_centers(boxes: Floats) -> Floats:
    """(..., 4) corners -> (..., 2)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_box_areas(boxes: Floats) -> Floats:
    """(..., 4) corners -> (...,)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_box_corners(boxes: Floats) -> Floats:
    """(..., 4) corners -> (..., 4, 2) all four corners, clockwise."""
    return boxes[..., _CORNER_INDICES]


def clip_boxes(boxes: Floats, size: Size) -> Floats:
    """(..., 4) boxes clipped to an image of `size`."""
    return np.minimum(np.maximum(boxes, 0), np.array(size * 2, boxes.dtype))


def enclose_points(points: Floats, mask: NDArray[np.bool_] | None = None) -> Floats:
    """(..., K, 2) points -> (..., 4) box around those marked in `mask` (..., K)."""
    where = True if mask is None else mask[..., None]
    low, high = points.min(-2, where=where, initial=np.inf), points.max(-2, where=where, initial=-np.inf)
    return np.concatenate([low, high], -1)


def compute_body_boxes(keypoints: Floats, scores: Floats) -> Floats:
    """Return (N, 4) padded boxes around (N, K, 2) keypoints, ignoring those with very low scores."""
    extents = enclose_points(keypoints, scores >= np.minimum(0.15, scores.max(1, keepdims=True) / 2))
    return extents + np.array([-1, -1, 1, 1], np.float32) * BOX_PADDING * compute_box_sizes(extents).max(
        1, keepdims=True
    )


def compute_intersections(a: Floats, b: Floats) -> Floats:
    """(N, 4) and (M, 4) boxes -> (N, M) intersection areas."""
    sides = np.maximum(np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]), 0)
    return sides[..., 0] * sides[..., 1]


def compute_iou(a: Floats, b: Floats) -> Floats:
    """(N, 4) and (M, 4) boxes -> (N, M) intersection over union."""
    intersections = compute_intersections(a, b)
    return intersections / np.maximum(
        compute_box_areas(a)[:, None] + compute_box_areas(b) - intersections, 1e-6
    )


def build_crop_transforms(
    boxes: Floats, size: ArrayLike, angles: ArrayLike = 0.0, zoom: ArrayLike = 1.0
) -> Floats:
    """(N, 2, 3) affine maps from crop to image coordinates for crops around (N, 4) boxes.

    A crop of `size`, (2,) or (N, 2), holds its whole padded box unstretched. `angles` rotate it clockwise, in
    radians, about the box's center; `zoom` above 1 takes in more of the image.
    """
    size = np.asarray(size)
    scale = (compute_box_sizes(boxes) / size).max(-1) * CROP_PADDING * np.asarray(zoom)
    cos, sin = scale * np.cos(angles), scale * np.sin(angles)
    transforms = np.empty((len(boxes), 2, 3), np.float32)
    transforms[:, 0, 0] = transforms[:, 1, 1] = cos
    transforms[:, 0, 1], transforms[:, 1, 0] = -sin, sin
    transforms[:, :, 2] = compute_box_centers(boxes) - (transforms[:, :, :2] @ size[..., None])[..., 0] / 2
    return transforms


def transform_points(transforms: Floats, points: Floats) -> Floats:
    """(..., 2, 3) affine maps applied to (..., K, 2) points."""
    return points @ transforms[..., :2].swapaxes(-1, -2) + transforms[..., None, :, 2]


def invert_transforms(transforms: Floats) -> Floats:
    """The inverses of (..., 2, 3) affine maps."""
    linear = np.linalg.inv(transforms[..., :2])
    return np.concatenate([linear, -linear @ transforms[..., 2:]], -1)


def compute_oks_exponents(a: Any, b: Any, areas: Any, sigmas: Any) -> Any:
    """(..., K) minus the logarithm of COCO's keypoint similarity. Takes NumPy arrays or tensors.

    `a` and `b` are (..., K, 2) points, `areas` (...,) the people's areas and `sigmas` (K,).
    """
    return ((a - b) ** 2).sum(-1) / (8 * sigmas**2 * (areas[..., None] + 1e-6))
