"""Decoding a video file or a network stream into timestamped frames."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from time import monotonic
from typing import Any

import av

from poise.core.errors import PoiseError
from poise.media.addresses import get_public_name, is_url
from poise.media.containers import is_recording, open_container, select_video_stream
from poise.media.decoded_frame import TIME_TOLERANCE_S, DecodedFrame
from poise.media.deinterlacing import deinterlace_frames
from poise.media.images import check_size
from poise.media.source_options import DEFAULT_SOURCE_OPTIONS, MAX_FPS, SourceOptions
from poise.media.video_frame_buffer import VideoFrameBuffer

_DEFAULT_FPS = 25.0
_RAW_FORMATS = ("h264", "hevc", "m4v")  # elementary streams, which have no timestamps and no index
_DISCONTINUOUS_FORMATS = ("mpegts", "mpeg")  # their timestamps may restart within a file
_CONTINUITY_PROBE_COUNT = 24
_SEEK_MARGINS_S = (0, 1, 4, 16, 64)  # some demuxers land after the requested keyframe
_CAPTURE_FPS_TAG = "com.android.capture.fps"

_logger = logging.getLogger("poise")


class VideoReader:
    """One pass over a source's frames. A damaged file yields its intact frames, then raises `PoiseError`.

    It applies the `start`, `end` and `fps` of `options`. Times are on the playback clock.
    """

    def __init__(
        self, source: str | os.PathLike[str], options: SourceOptions = DEFAULT_SOURCE_OPTIONS
    ) -> None:
        self.name, self._source = get_public_name(source), source
        self._open()
        self.format = self._container.format.name
        self.live = is_url(source) and not is_recording(self._container)
        self.duration = self._read_duration()  # seconds; 0 if unknown
        self.pixel_count = self._stream.codec_context.width * self._stream.codec_context.height
        self.first_timestamp = 0.0  # of the source's first frame, once iteration has begun
        self._start, self._end = (0, math.inf) if self.live else (options.start or 0, options.end or math.inf)
        self._is_damaged = False
        self._packet_times: list[tuple[int, int]] | None = None  # dts and pts, from a seek until `start`
        try:
            self.fps = self._read_fps(options.fps)
            # A declared duration can be slightly short. Iteration reports a `start` just past the end.
            if self.format not in _DISCONTINUOUS_FORMATS and 0 < self.duration < self._start - 1:
                raise PoiseError(
                    f"{self.name}: start must be less than the duration, {self.duration:g} s, "
                    f"got {self._start:g}"
                )
        except PoiseError:
            self.close()
            raise

    def __iter__(self) -> Iterator[DecodedFrame]:
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        for frame, (index, time) in deinterlace_frames(self._iterate_range()):
            yield DecodedFrame(VideoFrameBuffer(frame, pixel_aspect), time, index=index)

    def close(self) -> None:
        """Release the file or connection."""
        self._container.close()

    def read_capture_fps(self) -> float | None:
        """Return the capture rate that a slow-motion or time-lapse file is tagged with."""
        try:
            capture_fps = float(self._container.metadata[_CAPTURE_FPS_TAG])
        except KeyError, ValueError:
            return None
        # Ordinary recordings carry the tag too, and fall below it at a variable rate in low light.
        is_constant_rate = math.isclose(self._stream.average_rate or 0, self.fps, rel_tol=0.01)
        is_retimed = not 2 / 3 < capture_fps / self.fps < 3 / 2 and (is_constant_rate or capture_fps > 60)
        return capture_fps if is_retimed and 0 < capture_fps <= MAX_FPS else None

    def _open(self) -> None:
        self._container = open_container(self._source)
        try:
            if (stream := select_video_stream(self._container)) is None:
                raise PoiseError("has no video that can be decoded")
            check_size((stream.codec_context.width or 1, stream.codec_context.height or 1))
        except PoiseError as error:
            self.close()
            raise PoiseError(f"{self.name}: {error}") from None
        self._stream = stream
        is_live = is_url(self._source) and not is_recording(self._container)
        stream.codec_context.thread_type = "SLICE" if is_live else "AUTO"  # frame threads add latency

    def _read_duration(self) -> float:
        stream = self._stream
        if self.format == "avi" and stream.time_base:  # FFmpeg shortens its estimate to fit a truncated file
            return float(stream.frames * stream.time_base)
        if "ignore_editlist" in self._container.options and stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        if self._container.duration_estimation_method == "bitrate":
            return 0.0
        return (self._container.duration or 0) / av.time_base

    def _read_fps(self, requested_fps: float | None) -> float:
        """Return the nominal frame rate."""
        stream = self._stream
        if self.format in _RAW_FORMATS:  # `average_rate` is the demuxer's default there
            if fps := requested_fps or stream.codec_context.framerate:
                return float(fps)
            _logger.warning("%s: declares no frame rate; assuming %g (set fps)", self.name, _DEFAULT_FPS)
            return _DEFAULT_FPS
        if requested_fps is not None:
            raise PoiseError(
                f"{self.name}: has its own timestamps, so fps={requested_fps:g} does not apply; "
                "capture_fps retimes a recording"
            )
        average_fps = float(stream.average_rate or stream.guessed_rate or _DEFAULT_FPS)
        guessed_fps = float(stream.guessed_rate or 0)  # unaffected by dropped frames, but may be a field rate
        return guessed_fps if 0.99 < guessed_fps / average_fps < 1.9 else average_fps

    def _iterate_range(self) -> Iterator[tuple[av.VideoFrame, tuple[int, float]]]:
        """Yield the frames from `start` to `end`, each with its index in the source and its time."""
        frames, has_seeked = self._seek_to_start()
        skipped_count, index, time = 0, None, 0.0
        for frame, time in self._assign_times(frames, has_seeked):
            if time >= self._end - TIME_TOLERANCE_S:
                break
            if time < self._start - TIME_TOLERANCE_S:
                skipped_count += 1
                continue
            if index is None:
                index = self._find_frame_index(frame, time) if has_seeked else skipped_count
            yield frame, (index, time)
            index += 1
        if self._is_damaged:
            raise PoiseError(f"{self.name}: truncated or damaged; only part of it could be read")
        if index is None:
            end = "" if self._end == math.inf else f" to end={self._end:g}"
            raise PoiseError(
                f"{self.name}: has no frame from start={self._start:g}{end}; the nearest is at {time:g} s"
            )

    def _assign_times(
        self, frames: Iterator[av.VideoFrame], has_seeked: bool
    ) -> Iterator[tuple[av.VideoFrame, float]]:
        """Pair frames with strictly increasing seconds since the source's first frame."""
        time, period = None, 1 / self.fps
        for frame in frames:
            timestamp = self._get_timestamp(frame)
            if time is None:
                self.first_timestamp = origin = self.first_timestamp if has_seeked else timestamp or 0.0
                time = (timestamp or 0.0) - origin
            elif timestamp is not None and timestamp - origin > time:
                time = timestamp - origin
            elif timestamp is None or timestamp - origin < time - period:  # no clock, or it was reset
                time += period
                origin = origin if timestamp is None else timestamp - time
            else:
                time += 1e-3
            yield frame, time
        if time is None:
            raise PoiseError(f"{self.name}: has no frame that can be decoded")

    def _get_timestamp(self, frame: av.VideoFrame) -> float | None:
        """Return the frame's time in seconds on the container's clock."""
        if self.live and "jpeg" in self.format:  # MJPEG has no timestamps: use the arrival time
            return monotonic()
        # AVI has no presentation times, but its frames' decoding times increase in display order.
        ticks = frame.dts if self.format == "avi" else frame.pts
        if ticks is None or not self._stream.time_base or self.format in _RAW_FORMATS:
            return None
        return float(ticks * self._stream.time_base)

    def _seek_to_start(self) -> tuple[Iterator[av.VideoFrame], bool]:
        """Return frames from a keyframe at or before `start` and True, or else all frames and False."""
        # MPEG-PS stamps only some frames, and FFmpeg's estimates for the rest are wrong after a seek.
        if not self._start or not self.duration or not self._stream.time_base or self.format == "mpeg":
            return self._decode_frames(), False
        with suppress(av.FFmpegError, StopIteration):
            timestamp = self._get_timestamp(next(self._decode_frames()))
            if timestamp is not None and self._has_continuous_timestamps():
                self.first_timestamp, target = timestamp, timestamp + self._start
                for margin in (margin for margin in _SEEK_MARGINS_S if margin < self._start):
                    self._container.seek(int((target - margin) / self._stream.time_base), stream=self._stream)
                    self._is_damaged, self._packet_times = False, []
                    frames = self._decode_frames()
                    for first in islice(frames, 1):
                        if (self._get_timestamp(first) or math.inf) <= target + TIME_TOLERANCE_S:
                            return chain([first], frames), True
        self.close()
        self._open()
        self._is_damaged, self._packet_times = False, None
        return self._decode_frames(), False

    def _has_continuous_timestamps(self) -> bool:
        """Return whether timestamps increase through the file. Concatenated recordings restart them."""
        if self.format not in _DISCONTINUOUS_FORMATS:
            return True
        timestamps: list[int] = []
        for probe in range(_CONTINUITY_PROBE_COUNT):
            offset = (self._container.size or 0) * probe // _CONTINUITY_PROBE_COUNT
            self._container.seek(offset, unsupported_byte_offset=True)
            timestamps += islice((p.dts for p in self._container.demux(self._stream) if p.dts is not None), 1)
        return all(earlier <= later for earlier, later in pairwise(timestamps))

    def _find_frame_index(self, frame: av.VideoFrame, time: float) -> int:
        """Return the index in the source of the first frame after a seek.

        It is exact for MP4 and MOV, whose index lists every frame, and otherwise assumes a constant rate.
        """
        packet_times, self._packet_times = self._packet_times, None
        entries = self._stream.index_entries
        if not (self.format.startswith("mov") and packet_times and len(entries) >= self._stream.frames > 0):
            return round(time * self.fps)
        position = entries.search_timestamp(packet_times[0][0], any_frame=True)
        earlier_count = sum(not entry.is_discard for entry in islice(entries, max(position, 0)))
        first_pts = self.first_timestamp / (self._stream.time_base or 1) - 0.5
        return earlier_count + sum(first_pts < pts < (frame.pts or 0) for _, pts in packet_times)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        has_frames = False
        for packet in chain(self._read_packets(), [None]):  # None drains the decoder
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._is_damaged |= has_frames  # a recording may begin between keyframes
                continue
            has_frames |= bool(frames)
            yield from frames
        self._is_damaged &= has_frames or self._packet_times is not None

    def _read_packets(self) -> Iterator[Any]:
        """Yield the video packets. A corrupt one is included, unless the file ends in it."""
        end_time = 0.0
        corrupt_packets: list[Any] = []
        try:
            for packet in self._container.demux():
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_time = max(end_time, float((ticks + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index != self._stream.index or not packet.size:
                    continue
                if self._packet_times is not None:
                    if not self._packet_times and not packet.is_keyframe:
                        continue
                    self._packet_times.append((packet.dts or 0, packet.pts or 0))
                yield from corrupt_packets
                corrupt_packets = [packet] if packet.is_corrupt else []
                if not corrupt_packets:
                    yield packet
        except av.FFmpegError:
            self._is_damaged = True
        self._is_damaged |= bool(corrupt_packets) or end_time < self.duration - 0.1 - 2 / self.fps
