"""Carrying a source's audio track over to an MP4."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from poise.core.errors import PoiseError
from poise.media.containers import open_container
from poise.media.video_reader import VideoReader

_BROWSER_CODECS = ("aac", "mp3")
_PREROLL_S = 0.1  # decoders need the packets just before the first sample


def copy_packets(packets: Iterator[Any], stream: Any) -> Iterator[Any]:
    """Yield `packets` reassigned to the output `stream`, without the final flush packet."""
    for packet in packets:
        if packet.dts is not None:
            packet.stream = stream
            yield packet


def add_audio_stream(
    output: OutputContainer, source: Path, start_s: float, duration_s: float, stack: ExitStack
) -> Iterator[Any]:
    """Add a stream to `output` for the first audio track of `source`, if it has one.

    Args:
        start_s: Seconds after the source's first video frame that become time 0.
        duration_s: How much audio to take.
        stack: Closes the source after the packets have been consumed.

    Returns:
        The packets to mux: copied if browsers play the codec, otherwise encoded as AAC.
    """
    container = stack.enter_context(open_container(source))
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        return iter(())
    audio = container.streams.audio[0]
    with closing(VideoReader(source)) as video:
        next(iter(video))
    origin = video.first_timestamp + start_s
    if start_s > 1:
        with suppress(av.FFmpegError):  # without seeking, the earlier packets are skipped below
            container.seek(int((origin - 1) * av.time_base))

    def iterate_shifted_packets() -> Iterator[Any]:
        last_pts = None
        with suppress(av.FFmpegError, PoiseError):  # a truncated file's audio ends at the damage
            for packet in container.demux(audio):
                if (
                    packet.pts is None
                    or packet.is_corrupt
                    or (last_pts is not None and packet.pts <= last_pts)
                ):
                    continue
                last_pts = packet.pts
                packet.pts = packet.dts = packet.pts - round(origin / packet.time_base)
                if packet.pts * packet.time_base >= duration_s:
                    return
                if (packet.pts + (packet.duration or 0)) * packet.time_base > -_PREROLL_S:
                    yield packet

    if audio.codec_context.codec.canonical_name in _BROWSER_CODECS and video.format.startswith("mov"):
        return copy_packets(iterate_shifted_packets(), output.add_stream_from_template(audio))
    layout = "mono" if audio.codec_context.channels == 1 else "stereo"
    stream = output.add_stream("aac", rate=48_000, layout=layout)

    def iterate_encoded_packets() -> Iterator[Any]:
        for packet in iterate_shifted_packets():
            with suppress(av.InvalidDataError):
                for frame in packet.decode():
                    yield from stream.encode(frame)
        yield from stream.encode(None)

    return iterate_encoded_packets()
