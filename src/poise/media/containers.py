"""Opening a media container, and choosing its video stream."""

import os
import re
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from poise.core.errors import PoiseError, format_error
from poise.media.addresses import is_url
from poise.media.edit_list import has_rate_edits
from poise.media.network import open_url

VIDEO_SUFFIXES = tuple(
    f".{name}"
    for names in (
        "mp4 m4v mov 3gp mkv webm avi ts mts m2ts",
        "mpg mpeg vob flv wmv asf ogv mxf dv y4m h264 h265 264 265 hevc",
    )
    for name in names.split()
)
# Playlist formats are excluded: a local file must not make poise open other files or the network.
_FILE_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,yuv4mpegpipe,h264,hevc,m4v,ivf,gif",
}
_PLACEHOLDER_LENGTHS = (2**31 - 1, 2**32 - 1, 2**63 - 1)  # Content-Length values of endless streams


def open_container(source: str | os.PathLike[str]) -> InputContainer:
    """Open a file or URL for reading. A file's edit lists are ignored if they change the playback rate."""
    if is_url(source):
        return open_url(str(source))
    path = Path(source)
    options = _FILE_OPTIONS | ({"ignore_editlist": "1"} if path.is_file() and has_rate_edits(path) else {})
    try:
        return av.open(f"file:{path}", "r", options=options)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise PoiseError(f"{os.fspath(source)}: {format_error(error)}") from None
    except av.FFmpegError:
        raise PoiseError(f"{os.fspath(source)}: not a video, or a damaged one") from None


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the main video stream: the default one, or else the largest. Covers and short previews lose."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & Disposition.attached_pic
    ]
    max_duration = max(map(_get_stream_duration, streams), default=0)
    return max(
        streams,
        key=lambda stream: (
            not 0 < _get_stream_duration(stream) < max_duration / 2,
            bool(stream.disposition & Disposition.default),
            stream.codec_context.width * stream.codec_context.height,
        ),
        default=None,
    )


def is_recording(container: InputContainer) -> bool:
    """Return whether a network container is finite: it declares a duration, or a length in bytes."""
    name = container.format.name
    if name == "rtsp":
        return False
    # The length of a playlist or of a snapshot says nothing about the video.
    has_length = (container.size or 0) > 0 and name not in ("hls", "dash", "sdp") and "jpeg" not in name
    if container.size in _PLACEHOLDER_LENGTHS:
        return False
    return bool(container.duration) or (has_length and not name.endswith("_pipe"))


def _get_stream_duration(stream: av.VideoStream) -> float:
    """Return seconds, or 0 if unknown. Matroska has a track's duration only in a tag."""
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return sum(float(part) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    return float((stream.duration or 0) * (stream.time_base or 0))
