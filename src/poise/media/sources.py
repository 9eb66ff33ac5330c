"""Any video source as one stream of timestamped frames."""

import math
import os
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from poise.core.errors import PoiseError
from poise.media.addresses import Source, get_public_name, is_url, parse_camera_index
from poise.media.camera import Camera
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_sequence import ImageSequenceReader, list_sequence_files
from poise.media.live import LiveFeed
from poise.media.source_options import DEFAULT_SOURCE_OPTIONS, SourceOptions
from poise.media.video_reader import VideoReader


class VideoSource:
    """A video file, numbered images, a camera index or a URL. It is opened at once, so bad input fails here.

    Args:
        source: What to open.
        options: The time range, rates and camera size apply here. `track_source` applies the rest.
        frame_filter: Frames for which it returns False are skipped; their `gap` and `dropped` carry over.

    Attributes:
        name: The source's name, without secrets.
        live: Whether it is a camera or an endless stream.
        start_time: Where the selected range starts, on the clock of the frames' `time`.
        duration: The length of that range on the same clock, or 0 if unknown.
        slow_motion_factor: Seconds of playback per second of the frames' `time`.
        pixel_count: Of one frame, or 0 if unknown.
        is_played: Whether a recording's results are shown as they arrive, so that they must not be delayed.
    """

    is_played = False

    def __init__(
        self,
        source: Source,
        options: SourceOptions = DEFAULT_SOURCE_OPTIONS,
        frame_filter: Callable[[DecodedFrame], bool] | None = None,
    ) -> None:
        self.name, self.options = get_public_name(source), options
        self._source, self.frame_filter = source, frame_filter
        self._stopped, self._is_started = threading.Event(), False
        self._reader = reader = self._open()
        self.live, self.pixel_count, self.slow_motion_factor = reader.live, reader.pixel_count, 1.0
        if isinstance(reader, Camera) or reader.live:
            if options.capture_fps is not None:
                reader.close()
                raise PoiseError(
                    f"{self.name}: is live, so capture_fps={options.capture_fps:g} does not apply"
                )
        else:
            tagged_fps = reader.read_capture_fps() if isinstance(reader, VideoReader) else None
            self.slow_motion_factor = (options.capture_fps or tagged_fps or reader.fps) / reader.fps
        start, end = options.start or 0, min(reader.duration, options.end or math.inf)
        self.start_time = start / self.slow_motion_factor
        self.duration = max(end - start, 0) / self.slow_motion_factor

    def iterate_frames(self) -> Generator[DecodedFrame]:
        """Yield every selected frame of a recording, or the newest frames of a live source. Call it once."""
        self._is_started = True
        dropped, gap = 0, 0.0
        with closing(self._iterate_live() if self.live else self._iterate_recording()) as frames:
            for frame in frames:
                if dropped or gap:
                    frame = replace(frame, dropped=frame.dropped + dropped, gap=frame.gap + gap)
                if self.frame_filter is None or self.frame_filter(frame):
                    dropped, gap = 0, 0.0
                    yield frame
                else:
                    dropped, gap = frame.dropped, frame.gap

    def reopen(self) -> VideoSource | None:
        """Open a recording on disk again. Returns None for a camera, a URL or a pipe."""
        is_file = not self.live and not is_url(self._source) and os.path.isfile(self._source)  # noqa: PTH113
        is_on_disk = is_file or isinstance(self._reader, ImageSequenceReader)
        return VideoSource(self._source, self.options) if is_on_disk else None

    def stop(self) -> None:
        """Make `iterate_frames` return, even while a live source is stalled. Safe to call from any thread."""
        self._stopped.set()

    def close(self) -> None:
        """Release a source that was never iterated, or stop one that is being iterated."""
        self.stop()
        if not self._is_started:
            self._reader.close()

    def _iterate_recording(self) -> Generator[DecodedFrame]:
        with closing(self._reader):
            for frame in () if self._stopped.is_set() else self._reader:
                yield replace(frame, time=frame.time / self.slow_motion_factor)
                if self._stopped.is_set():
                    return

    def _iterate_live(self) -> Generator[DecodedFrame]:
        if self._stopped.is_set():
            self._reader.close()
            return
        with closing(LiveFeed(self.name, self._reader, self._open, self._stopped).iterate_frames()) as frames:
            for frame in frames:
                if frame.time >= (self.options.end or math.inf):
                    return
                if frame.time >= self.start_time:
                    yield frame

    def _open(self) -> Camera | VideoReader | ImageSequenceReader:
        if (camera_index := parse_camera_index(self._source)) is not None:
            return Camera(camera_index, self.options)
        assert not isinstance(self._source, int)
        if (size := self.options.camera_size) is not None:
            raise PoiseError(f"{self.name}: is not a camera index, so camera_size={size} does not apply")
        if not is_url(self._source) and (files := list_sequence_files(self._source)):
            return ImageSequenceReader(self.name, files, self.options)
        return VideoReader(self._source, self.options)
