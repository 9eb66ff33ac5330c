"""Decodes a source again, for frames that are drawn on but were produced without their images."""

from collections.abc import Generator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from poise.core.errors import PoiseError
from poise.core.frame import Frame
from poise.core.geometry import Pixels
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_sequence import list_sequence_files
from poise.media.images import read_image
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource

_TIME_TOLERANCE_S = 1e-4  # saved times are rounded to 1e-6, before any slow-motion factor


class SourceImageReader:
    """Follows the frames of one video, in order of time."""

    def __init__(self) -> None:
        self._decoded_frames: Generator[DecodedFrame] | None = None
        self._current: DecodedFrame | None = None

    def attach_image(self, frame: Frame) -> Frame:
        """Return `frame` with its `image`."""
        if frame.image is not None:
            return frame
        image = read_image(frame.source) if frame.poses.ids is None else self._decode_image(frame)
        if image.shape[1::-1] != frame.size:
            raise PoiseError(f"{frame.source} is now {image.shape[1::-1]} pixels, not {frame.size}")
        return replace(frame, image=image)

    def close(self) -> None:
        """Close the video."""
        if self._decoded_frames is not None:
            self._decoded_frames.close()

    def _decode_image(self, frame: Frame) -> Pixels:
        if self._decoded_frames is None:
            if not frame.source or not (Path(frame.source).is_file() or list_sequence_files(frame.source)):
                raise PoiseError(f"{frame.source!r} is not a video file; pass images=True to poise.track")
            self._video = VideoSource(Path(frame.source), frame.source_options or SourceOptions())
            self._decoded_frames = self._video.iterate_frames()
        # Saved results do not record `capture_fps`, so times are compared on the file's playback clock.
        time = frame.playback_time / self._video.slow_motion_factor
        for decoded in chain([self._current] if self._current else [], self._decoded_frames):
            self._current = decoded
            if abs(decoded.time - time) <= _TIME_TOLERANCE_S:
                return decoded.image.to_rgb()
            if decoded.time > time:
                break
        raise PoiseError(f"{frame.source} has no frame at {frame.time:g} s; pass images=True to poise.track")
