"""Detection of a moving camera, from the displacement of the background."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from poise.core.geometry import Floats
from poise.media.image_buffer import ImageBuffer

_THUMBNAIL_SIDE = 160  # pixels, of the longer side
_CHECK_INTERVAL_S = 0.45
_REFERENCE_INTERVAL_S = 10.0  # the reference is renewed as the lighting changes
_HOLD_S = 2.0  # a movement is reported for this long, so that a slow one is reported without pauses
_MAX_STILL_DISPLACEMENT = 2.5  # thumbnail pixels; about 1 degree with a typical lens
_MAX_STILL_FRACTION = 0.2  # of the corners; a larger still part is the background behind a moving object
_MIN_CORNER_COUNT, _MAX_CORNER_COUNT = 8, 40
_MIN_CONTRAST = 4.0  # gray levels of standard deviation; below it the corners are noise
_BOX_MARGIN = 6  # thumbnail pixels around a person, in which corners move with them


class CameraMotionMonitor:
    """Compares one source's images with a reference image, about twice a second."""

    def __init__(self) -> None:
        self._reference: NDArray[np.uint8] = np.zeros((0, 0), np.uint8)
        self._corners: Floats = np.zeros((0, 2), np.float32)
        self._checked_at = self._reference_time = self._moved_at = -math.inf

    def update(self, image: ImageBuffer, time: float, boxes: Floats) -> bool:
        """Return whether the camera moves at `time` seconds. The people in (N, 4) `boxes` are ignored."""
        if time - self._checked_at >= _CHECK_INTERVAL_S:
            self._checked_at, scale = time, _THUMBNAIL_SIDE / max(image.size)
            thumbnail = _make_normalized_thumbnail(image, scale)
            mask = np.ones(thumbnail.shape, np.uint8)
            for box in boxes * scale + _BOX_MARGIN * np.array([-1, -1, 1, 1]):
                cv2.rectangle(mask, box[:2].astype(int).tolist(), box[2:].astype(int).tolist(), 0, cv2.FILLED)
            is_comparable = thumbnail.shape == self._reference.shape and thumbnail.any()
            if is_comparable and self._detect_movement(thumbnail, mask):
                self._moved_at = time
            is_usable = is_comparable and len(self._corners) >= _MIN_CORNER_COUNT
            if (
                not is_usable
                or self._moved_at == time
                or time - self._reference_time >= _REFERENCE_INTERVAL_S
            ):
                corners = cv2.goodFeaturesToTrack(thumbnail, _MAX_CORNER_COUNT, 0.03, 8, mask=mask)
                self._corners = np.array([] if corners is None else corners, np.float32).reshape(-1, 2)
                self._reference, self._reference_time = thumbnail, time
        return time - self._moved_at < _HOLD_S

    def _detect_movement(self, thumbnail: NDArray[np.uint8], mask: NDArray[np.uint8]) -> bool:
        """Return whether nearly all of the reference's corners that `mask` leaves are displaced or lost."""
        columns, rows = self._corners.astype(int).T
        corners = self._corners[mask[rows, columns] > 0]
        if len(corners) < _MIN_CORNER_COUNT:
            return False
        tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(
            self._reference, thumbnail, corners, corners.copy(), winSize=(11, 11), maxLevel=1
        )
        is_still = (is_found[:, 0] > 0) & (np.hypot(*(tracked - corners).T) <= _MAX_STILL_DISPLACEMENT)
        return bool(is_still.mean() < _MAX_STILL_FRACTION)


def _make_normalized_thumbnail(image: ImageBuffer, scale: float) -> NDArray[np.uint8]:
    """Return a grayscale thumbnail that is invariant to exposure, or zeros for a featureless image."""
    width, height = (max(round(side * scale), 1) for side in image.size)
    (colors,) = image.warp_crops(np.eye(2, 3)[None] / scale, (width, height))
    gray = cv2.blur(cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY), (3, 3))
    mean, deviation = (value.item() for value in cv2.meanStdDev(gray))
    if deviation < _MIN_CONTRAST:
        return np.zeros((height, width), np.uint8)
    return np.asarray(cv2.addWeighted(gray, 40 / deviation, gray, 0, 128 - 40 * mean / deviation), np.uint8)
