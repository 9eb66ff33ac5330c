"""Deinterlacing with FFmpeg's filter. Progressive frames pass through untouched."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction

import av
from av.filter import Graph

from poise.core.errors import PoiseError


def deinterlace_frames[Tag](
    frames: Iterable[tuple[av.VideoFrame, Tag]],
) -> Iterator[tuple[av.VideoFrame, Tag]]:
    """Yield each frame as a progressive one, with its tag. The frame count does not change."""
    graph: _FilterGraph[Tag] | None = None
    graph_key = None
    try:
        for frame, tag in frames:
            if graph is None and not frame.interlaced_frame:
                yield frame, tag
                continue
            key = frame.width, frame.height, frame.format.name
            if graph is None or key != graph_key:
                yield from graph.push(None) if graph else ()
                graph, graph_key = _FilterGraph(frame), key
            yield from graph.push((frame, tag))
    except PoiseError:
        yield from graph.push(None) if graph else ()  # the last frame before the damage
        raise
    yield from graph.push(None) if graph else ()


class _FilterGraph[Tag]:
    """The deinterlacer, which gives one frame for each frame, possibly later."""

    def __init__(self, template: av.VideoFrame) -> None:
        self._graph = Graph()
        self._tags: deque[Tag] = deque()
        self._frame_count = 0
        source = self._graph.add(
            "buffer",
            video_size=f"{template.width}x{template.height}",
            pix_fmt=template.format.name,
            time_base="1/25",
            colorspace=str(template.colorspace),
            range=str(template.color_range),
        )
        deinterlacer = self._graph.add("bwdif", "mode=send_frame:deint=interlaced")
        self._graph.link_nodes(source, deinterlacer, self._graph.add("buffersink")).configure()

    def push(self, item: tuple[av.VideoFrame, Tag] | None) -> Iterator[tuple[av.VideoFrame, Tag]]:
        """Add a frame, or None to flush, and yield the frames that are ready."""
        if item is not None:
            frame, tag = item
            frame.pts, frame.time_base = self._frame_count, Fraction(1, 25)  # a raw stream has no timestamps
            self._frame_count += 1
            self._tags.append(tag)
        self._graph.vpush(None if item is None else item[0])
        with suppress(BlockingIOError, EOFError):
            while self._tags:
                yield self._graph.vpull(), self._tags.popleft()
