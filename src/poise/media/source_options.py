"""Which part of a source to read, and how to interpret it."""

import math
from dataclasses import dataclass
from typing import Any

from poise.core.errors import PoiseError

MAX_FPS = 20_000
_MIN_FPS = 0.001


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Options of `VideoSource`, validated on construction.

    Attributes:
        start: Seconds after the first frame at which to start, on the file's playback clock.
        end: Seconds at which to stop, exclusive, on the same clock.
        region: (x1, y1, x2, y2) in upright source pixels. Only this rectangle is processed.
        mirrored: Whether the source is flipped horizontally, as a front camera saves it.
        capture_fps: The rate at which a slow-motion file was captured. By default, its tag.
        fps: The frame rate of numbered images or of a raw stream, or the rate to request from a camera.
        camera_size: (width, height) to request from a camera.
    """

    start: float | None = None
    end: float | None = None
    region: tuple[int, int, int, int] | None = None
    mirrored: bool = False
    capture_fps: float | None = None
    fps: float | None = None
    camera_size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("start", "end"):
            if (value := getattr(self, name)) is not None and not _is_within(value, 0, 1e9):
                raise PoiseError(f"{name} must be a number of seconds from 0 to 1e9, got {value!r}")
        if self.end is not None and self.end <= (self.start or 0):
            raise PoiseError(f"end must be greater than start, got start={self.start or 0}, end={self.end}")
        for name in ("capture_fps", "fps"):
            if (value := getattr(self, name)) is not None and not _is_within(value, _MIN_FPS, MAX_FPS):
                raise PoiseError(f"{name} must be from {_MIN_FPS} to {MAX_FPS}, got {value!r}")
        if self.region is not None:
            box = _round_pixels(self.region)
            if len(box) != 4 or not (0 <= box[0] < box[2] and 0 <= box[1] < box[3]):
                raise PoiseError(
                    "region must be (x1, y1, x2, y2) in pixels with 0 <= x1 < x2 and 0 <= y1 < y2, "
                    f"got {self.region!r}"
                )
            if min(box[2] - box[0], box[3] - box[1]) < 2:  # catches fractions of the frame size
                raise PoiseError(f"region must be at least 2 pixels wide and high, got {self.region!r}")
            object.__setattr__(self, "region", box)
        if self.camera_size is not None:
            size = _round_pixels(self.camera_size)
            if len(size) != 2 or min(size) < 1:
                raise PoiseError(f"camera_size must be (width, height) in pixels, got {self.camera_size!r}")
            object.__setattr__(self, "camera_size", size)


def _is_within(value: Any, low: float, high: float) -> bool:
    try:
        return bool(low <= value <= high)
    except TypeError, ValueError:
        return False


def _round_pixels(values: Any) -> tuple[int, ...]:
    """Round a sequence of numbers to integers. Anything else gives an empty tuple."""
    try:
        return tuple(math.floor(value + 0.5) for value in values)
    except TypeError, ValueError, OverflowError:
        return ()


DEFAULT_SOURCE_OPTIONS = SourceOptions()
