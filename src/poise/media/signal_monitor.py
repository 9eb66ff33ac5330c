"""Detection of video that carries no information about the scene: black, covered or frozen."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from poise.media.image_buffer import ImageBuffer

THUMBNAIL_SIZE = (160, 96)
_CHECK_INTERVAL_S, _EMPTY_CHECK_INTERVAL_S = 1.0, 0.25  # with and without people in view
_FROZEN_AFTER_S = 5.0
_MIN_FROZEN_CHECKS = 4
# Encoding one image repeatedly changes under 2% of a thumbnail; sensor noise changes over 6%.
_MAX_CHANGED_FRACTION, _MAX_PIXEL_DIFFERENCE = 0.02, 4
_MAX_REFRESH_S = 2.5  # an encoder refines a repeated image for this long after each keyframe
_MAX_REFRESH_DIFFERENCE = 12  # gray levels, of the mean of a 4x4 block of the thumbnail
_MIN_TEXTURED_FRACTION = 0.2  # of the image; a timestamp overlay covers less


def make_thumbnail(image: ImageBuffer) -> NDArray[np.uint8]:
    """Return a (96, 160) grayscale sample of the whole image."""
    x_scale, y_scale = np.divide(image.size, THUMBNAIL_SIZE)
    transform = np.array([[[x_scale, 0, 0], [0, y_scale, 0]]])
    return np.asarray(cv2.cvtColor(image.warp_crops(transform, THUMBNAIL_SIZE)[0], cv2.COLOR_RGB2GRAY))


def compute_block_means(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the (24, 40) means of a thumbnail's 4x4 blocks, which have a quarter of its noise."""
    return np.asarray(cv2.resize(thumbnail.astype(np.float32), None, None, 0.25, 0.25, cv2.INTER_AREA))


def compute_textured_fraction(thumbnail: NDArray[np.uint8]) -> float:
    """Return the fraction of a thumbnail's 8x6 tiles that hold an edge above the sensor noise."""
    blocks = compute_block_means(thumbnail)
    edges = np.abs(blocks - cv2.blur(blocks, (3, 3), borderType=cv2.BORDER_REPLICATE))[1:-1, 1:-1]
    noise = np.median(cv2.absdiff(thumbnail[:, 1:], thumbnail[:, :-1]))
    is_edge = np.pad(edges > 1.5 + 0.015 * blocks.mean() + 0.75 * noise, 1)
    return float(is_edge.reshape(6, 4, 8, 5).any((1, 3)).mean())


class SignalMonitor:
    """Checks one source's images, one to four times a second."""

    def __init__(self) -> None:
        self._previous: NDArray[np.uint8] | None = None
        self._checked_at = self._changed_at = self._unchanged_at = -math.inf
        self._unchanged_count, self._is_frozen, self._is_blank = 0, False, False

    def update(self, image: ImageBuffer, time: float, has_people: bool) -> bool:
        """Return whether the image at `time` seconds is frozen, or is featureless and shows no person."""
        if time - self._checked_at >= (_CHECK_INTERVAL_S if has_people else _EMPTY_CHECK_INTERVAL_S):
            thumbnail = make_thumbnail(image)
            self._update_frozen(thumbnail, time)
            self._is_blank = compute_textured_fraction(thumbnail) < _MIN_TEXTURED_FRACTION
            self._checked_at = time
        return self._is_frozen or (self._is_blank and not has_people)

    def _update_frozen(self, thumbnail: NDArray[np.uint8], time: float) -> None:
        if self._previous is None:
            self._previous, self._changed_at = thumbnail, time
            return
        difference = np.asarray(cv2.absdiff(thumbnail, self._previous), np.uint8)
        if (difference > 0).mean() <= _MAX_CHANGED_FRACTION and difference.max() <= _MAX_PIXEL_DIFFERENCE:
            self._unchanged_at, self._unchanged_count = time, self._unchanged_count + 1
            self._is_frozen |= (
                time - self._changed_at >= _FROZEN_AFTER_S and self._unchanged_count >= _MIN_FROZEN_CHECKS
            )
        else:
            self._changed_at, self._unchanged_count = time, 0
            self._is_frozen &= time - self._unchanged_at <= _MAX_REFRESH_S and bool(
                compute_block_means(difference).max() <= _MAX_REFRESH_DIFFERENCE
            )
        self._previous = thumbnail
