"""A locally attached camera. OpenCV opens it, since it indexes cameras alike on every platform."""

import logging
import time
from collections.abc import Iterator

import cv2

from poise.core.errors import PoiseError
from poise.media.addresses import get_public_name
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_buffer import RgbBuffer
from poise.media.source_options import SourceOptions

_logger = logging.getLogger("poise")


class Camera:
    """Yields frames, timestamped by the monotonic clock, until a read fails."""

    live, duration, pixel_count = True, 0.0, 0

    def __init__(self, index: int, options: SourceOptions) -> None:
        self._name = get_public_name(index)
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(index)
        cv2.utils.logging.setLogLevel(log_level)
        if not self._capture.isOpened():
            raise PoiseError(f"{self._name}: no such camera, or it is in use or not permitted")
        if options.camera_size:
            self._request(
                "camera_size", (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), options.camera_size
            )
        if options.fps:
            self._request("fps", (cv2.CAP_PROP_FPS,), (options.fps,))

    def __iter__(self) -> Iterator[DecodedFrame]:
        while (frame := self._capture.read()[1]) is not None:
            yield DecodedFrame(RgbBuffer(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)), time.monotonic())

    def close(self) -> None:
        """Release the camera."""
        self._capture.release()

    def _request(self, option: str, properties: tuple[int, ...], values: tuple[float, ...]) -> None:
        """Set capture properties, and warn if the driver chooses other values."""
        for key, value in zip(properties, values, strict=True):
            self._capture.set(key, value)
        actual_values = [self._capture.get(key) for key in properties]
        if any(abs(actual - value) > 0.5 for actual, value in zip(actual_values, values, strict=True)):
            requested, granted = ("x".join(f"{v:g}" for v in group) for group in (values, actual_values))
            _logger.warning("%s: %s %s is not supported; using %s", self._name, option, requested, granted)
