"""Auto gain: amplifying a dark crop before a model sees it."""

import cv2
import numpy as np

from poise.core.geometry import Floats, Pixels, Size, compute_box_corners, invert_transforms, transform_points
from poise.media.image_buffer import ImageBuffer

_TARGET_HIGHLIGHT = 160
_MAX_GAIN = 8.0  # beyond it there is little but noise
_SAMPLE_STRIDE = 4
_HIGHLIGHT_COUNT = 8  # samples: more than a specular spot has, fewer than a lit person on a dark stage


def crop_with_auto_gain(image: ImageBuffer, transforms: Floats, size: Size) -> Pixels:
    """Return `image.warp_crops(transforms, size)` with each dark crop amplified, except its padding."""
    crops, (width, height) = image.warp_crops(transforms, size), image.size
    samples = np.s_[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
    for crop, transform in zip(crops, transforms, strict=True):
        if np.count_nonzero(crop[samples] >= _TARGET_HIGHLIGHT) >= _HIGHLIGHT_COUNT:
            continue
        mask = np.zeros(crop.shape[:2], np.uint8)
        outline = compute_box_corners(np.array([0.5, 0.5, width - 0.5, height - 0.5]))  # no blended padding
        corners = transform_points(invert_transforms(transform), outline)
        cv2.fillConvexPoly(mask, np.rint(corners - 0.5).astype(np.int32), 1)
        mask = np.asarray(cv2.erode(mask, np.ones((3, 3))), np.uint8)  # the corners were rounded
        values = crop[samples][mask[samples] > 0].ravel()
        if len(values) >= _HIGHLIGHT_COUNT:
            highlight = np.partition(values, -_HIGHLIGHT_COUNT)[-_HIGHLIGHT_COUNT]
            gain = _TARGET_HIGHLIGHT / max(highlight, _TARGET_HIGHLIGHT / _MAX_GAIN)
            cv2.copyTo(cv2.convertScaleAbs(crop, alpha=float(gain)), mask, crop)
    return crops
