"""Writing H.264 MP4 files that play in a browser and keep their source's timestamps and audio."""

import heapq
import struct
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from poise.core.geometry import Pixels
from poise.media.audio import add_audio_stream, copy_packets
from poise.media.containers import open_container
from poise.media.files import atomic_write
from poise.media.images import SOFTWARE_NAME
from poise.media.warp import warp_crops

_TIME_BASE = Fraction(1, 24_000)
_MAX_FRAME_TICKS = round(24 * 3600 / _TIME_BASE)  # MP4 stores a frame's duration in 31 bits
_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "23"}  # half the time of the next preset, for about 1 dB
_MAX_FRAME_THREADED_PIXELS = 10_000_000  # each frame thread holds its own copies of a frame
# Each fragment is self-contained, so a file that was cut short still plays.
_FRAGMENT_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "250000",
    "flush_packets": "1",
}
_PROVENANCE = {"encoding_tool": SOFTWARE_NAME}  # read back as "encoder"
_BT601, _BT709, _LIMITED_RANGE = 6, 1, 1


class VideoWriter:
    """An MP4 whose size is the first frame's, rounded up to even. Frames of other sizes are letterboxed.

    Args:
        path: The file to write.
        audio_source: A video whose audio is added on `close`, or None for no audio.
    """

    def __init__(self, path: Path, audio_source: Path | None = None) -> None:
        self._path, self._audio_source = path, audio_source
        self._container = av.open(f"file:{path}", "w", format="mp4", options=_FRAGMENT_OPTIONS)
        self._container.metadata.update(_PROVENANCE)
        self._stream: Any = None
        self._start_time = 0.0
        self._last_pts, self._frame_ticks = -1, round(1 / (30 * _TIME_BASE))

    def write(self, image: Pixels, time: float) -> None:
        """Add an (H, W, 3) RGB frame.

        Args:
            time: Seconds on the source's playback clock. The file starts at the first frame's. A gap of more
                than 24 hours is shortened to that.
        """
        if self._stream is None:
            self._start_time = time
            self._add_video_stream(image)
        planes: Any = cv2.cvtColor(self._fit_image(image), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        pts = max(round((time - self._start_time) / _TIME_BASE), self._last_pts + 1)
        if (excess_ticks := pts - self._last_pts - _MAX_FRAME_TICKS) > 0:
            pts -= excess_ticks
            self._start_time += float(excess_ticks * _TIME_BASE)
            self._audio_source = None  # it would be out of sync
        if self._last_pts >= 0:
            self._frame_ticks = min(pts - self._last_pts, round(1 / _TIME_BASE))
        self._last_pts = frame.pts = pts
        frame.time_base = _TIME_BASE
        self._encode_frame(frame)

    def close(self) -> None:
        """Finish the file: remux it with one index at the front, and with the audio."""
        try:
            with self._container:
                if self._stream is None:
                    return
                self._encode_frame(None)
        finally:
            _truncate_partial_fragment(self._path)
        with atomic_write(self._path) as temporary_path, ExitStack() as stack:
            fragmented = stack.enter_context(open_container(self._path))
            output = stack.enter_context(
                av.open(f"file:{temporary_path}", "w", format="mp4", options={"movflags": "faststart"})
            )
            output.metadata.update(_PROVENANCE)
            video = output.add_stream_from_template(fragmented.streams.video[0])
            tracks = [copy_packets(fragmented.demux(video=0), video)]
            if self._audio_source is not None:
                duration_s = float((self._last_pts + self._frame_ticks) * _TIME_BASE)
                tracks.append(
                    add_audio_stream(output, self._audio_source, self._start_time, duration_s, stack)
                )
            for packet in heapq.merge(*tracks, key=lambda packet: packet.dts * packet.time_base):
                output.mux(packet)

    def _add_video_stream(self, image: Pixels) -> None:
        self._stream = self._container.add_stream("libx264", rate=30, options=_ENCODER_OPTIONS)
        codec = self._stream.codec_context
        height, width = (side + side % 2 for side in image.shape[:2])
        codec.width, codec.height = self._size = width, height
        codec.pix_fmt, codec.time_base = "yuv420p", _TIME_BASE
        codec.thread_type = "FRAME" if width * height <= _MAX_FRAME_THREADED_PIXELS else "SLICE"
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE  # as in OpenCV's conversion
        codec.color_primaries = codec.color_trc = _BT709

    def _fit_image(self, image: Pixels) -> Pixels:
        size, image_size = np.array(self._size), np.array(image.shape[1::-1])
        if (size == image_size).all():
            return image
        if (size == image_size + image_size % 2).all():
            return np.pad(image, [(0, image_size[1] % 2), (0, image_size[0] % 2), (0, 0)], "edge")
        scale = (image_size / size).max()
        transform = np.column_stack([scale * np.eye(2), (image_size - scale * size) / 2])
        return warp_crops(image, transform[None], self._size, (0, 0, 0))[0]

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_ticks  # the muxer keeps this for the last frame only
            self._container.mux(packet)


def _truncate_partial_fragment(path: Path) -> None:
    """Truncate a fragmented MP4 after its last complete fragment. A full disk may have cut one short."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        file_size, offset, complete_size = path.stat().st_size, 0, 0
        while offset + 8 <= file_size:
            file.seek(offset)
            box_size, box_type = struct.unpack(">I4s", file.read(8))
            offset += max(box_size, 8)
            if offset <= file_size and box_type != b"moof":  # a fragment header needs the data after it
                complete_size = offset
        file.truncate(complete_size)
