"""Detecting MP4 edit lists that change the playback rate. FFmpeg ignores the rate and repeats frames."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_EDIT_LIST_PATH = (b"moov", b"trak", b"edts", b"elst")
_ENTRY_FORMATS = (">Iii", ">Qqi")  # duration, media time and 16.16 rate, by box version
_UNIT_RATE = 1 << 16
_MAX_BOX_COUNT = 10_000  # per level; the `moov` of a fragmented file precedes its fragments
_MAX_EDIT_LIST_BYTES = 1 << 20


def has_rate_edits(path: Path) -> bool:
    """Return whether an MP4 or MOV file has an edit that plays at a rate other than 1."""
    with suppress(OSError, struct.error, IndexError), path.open("rb") as file:
        for start, end in _find_boxes(file, 0, path.stat().st_size, _EDIT_LIST_PATH):
            file.seek(start)
            box = file.read(min(end - start, _MAX_EDIT_LIST_BYTES))
            for _, media_time, rate in struct.iter_unpack(_ENTRY_FORMATS[box[0]], box[8:]):
                if media_time >= 0 and rate not in (0, _UNIT_RATE):
                    return True
    return False


def _find_boxes(file: BinaryIO, start: int, end: int, types: tuple[bytes, ...]) -> Iterator[tuple[int, int]]:
    """Yield the byte range of the content of each box that is nested as in `types`."""
    for _ in range(_MAX_BOX_COUNT):
        if start + 8 > end:
            return
        file.seek(start)
        size, box_type = struct.unpack(">I4s", file.read(8))
        if size == 1:
            (size,) = struct.unpack(">Q", file.read(8))
        if size < 8:
            return
        if box_type == types[0]:
            content = file.tell(), min(start + size, end)
            yield from _find_boxes(file, *content, types[1:]) if types[1:] else [content]
        start += size
