"""Cutting crops out of images."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import Floats, Pixels, Size

FILL = (114, 114, 114)
_MAX_STEP = 2.5  # source pixels per crop pixel; beyond it, bilinear sampling would skip too many


def warp_crops(image: Pixels, transforms: Floats, size: Size, fill: tuple[int, ...] = FILL) -> Pixels:
    """Return (N, H, W[, 3]) crops of `size`, given (N, 2, 3) affine maps from crop to image coordinates."""
    crops = np.empty((len(transforms), size[1], size[0], *image.shape[2:]), np.uint8)
    for crop, ((a, b, x), (c, d, y)) in zip(crops, transforms.tolist(), strict=True):
        # Only the part under the crop is touched, so the cost does not grow with the image.
        step = min(math.hypot(a, c), math.hypot(b, d))
        reduction = 2 ** max(0, math.ceil(math.log2(step / _MAX_STEP + 1e-9)))
        left, right = _compute_span(x, a * size[0], b * size[1], reduction, image.shape[1])
        top, bottom = _compute_span(y, c * size[0], d * size[1], reduction, image.shape[0])
        if right <= left or bottom <= top:
            crop[:] = fill if image.ndim == 3 else fill[0]
            continue
        region: NDArray[Any] = image[top:bottom, left:right]
        for _ in range(reduction.bit_length() - 1):
            region = cv2.resize(region, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        # OpenCV counts from pixel centers, poise from pixel corners.
        x, y = x - left + (a + b - reduction) / 2, y - top + (c + d - reduction) / 2
        matrix = np.array([[a, b, x], [c, d, y]]) / reduction
        cv2.warpAffine(region, matrix, size, crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderValue=fill)
    return crops


def sample_pixels(image: Pixels, points: Floats) -> Pixels:
    """Return the pixels at (..., 2) points; a point outside takes the nearest edge's."""
    cells = np.minimum(np.maximum(points, 0), (image.shape[1] - 1, image.shape[0] - 1)).astype(np.intp)
    return image[cells[..., 1], cells[..., 0]]


def _compute_span(origin: float, extent_x: float, extent_y: float, cell: int, limit: int) -> tuple[int, int]:
    """Return the range of one image axis that a crop covers, in whole cells, plus one on each side."""
    low = (origin + min(extent_x, 0) + min(extent_y, 0)) // cell - 1
    high = (origin + max(extent_x, 0) + max(extent_y, 0)) // cell + 2
    return max(int(low), 0) * cell, min(int(high), limit // cell) * cell
