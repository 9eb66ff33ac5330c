"""Writing a table's 3D columns relative to each clip's ground plane, which is known only at its end."""

import logging
import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from poise.core.frame import Frame
from poise.formats.tables import CsvWriter, ParquetWriter
from poise.lifting.ground_plane import ClipGround, GroundPlane
from poise.media.files import atomic_write

_logger = logging.getLogger("poise")


class GroundAlignedWriter:
    """Streams rows with a provisional plane, and on `close` rewrites them with the final one.

    Frames without 3D pass straight through.
    """

    def __init__(self, open_table: Callable[[Path], CsvWriter | ParquetWriter], path: Path) -> None:
        self._open_table, self._path, self._table = open_table, path, open_table(path)
        self._spool: IO[bytes] | None = None
        self._clips: list[_Clip] = []
        self._clip_indices: dict[str, int] = {}  # by source, since live sources are interleaved
        self._frame_count = 0

    def write(self, frame: Frame) -> None:
        """Add a frame's rows."""
        if frame.up is None:
            self._table.write(frame)
            return
        index = self._clip_indices.get(frame.source)
        if index is None or frame.time < self._clips[index].time:
            index = self._clip_indices[frame.source] = len(self._clips)
            self._clips.append(_Clip())
        self._table.write(_align_frame(frame, self._clips[index].add_frame(frame)))
        self._spool = self._spool or TemporaryFile(dir=self._path.parent)  # noqa: SIM115
        pickle.dump((index, replace(frame, image=None)), self._spool)
        self._frame_count += 1

    def close(self) -> None:
        """Finish the table. If the rewrite fails, the provisional rows remain."""
        self._table.close()
        if self._spool is None:
            return
        planes = [clip.ground.estimate_plane() for clip in self._clips]
        for source, index in self._clip_indices.items():
            if self._clips[index].ground.has_camera_moved:
                _logger.warning("%s: the camera moves, so the table's x and y are not travel", source)
        with self._spool, atomic_write(self._path) as path, closing(self._open_table(path)) as table:
            self._spool.seek(0)
            for _ in range(self._frame_count):
                index, frame = pickle.load(self._spool)
                table.write(_align_frame(frame, self._clips[index].select_plane(frame, planes[index])))


class _Clip:
    def __init__(self) -> None:
        self.ground, self.time = ClipGround(), 0.0
        self._plane, self._occupied_count = self.ground.estimate_plane(), 0

    def add_frame(self, frame: Frame) -> GroundPlane:
        """Return the provisional plane, updated when the count of frames with people is a power of two."""
        self.ground.add(frame)
        self.time = frame.time
        self._occupied_count += len(frame.poses) > 0
        if len(frame.poses) and self._occupied_count.bit_count() == 1:
            self._plane = self.ground.estimate_plane()
        return self.select_plane(frame, self._plane)

    def select_plane(self, frame: Frame, clip_plane: GroundPlane) -> GroundPlane:
        """Return `clip_plane`, or the frame's own plane if the camera has moved."""
        return (GroundPlane.from_frame(frame) if self.ground.has_camera_moved else None) or clip_plane


def _align_frame(frame: Frame, plane: GroundPlane) -> Frame:
    """Return `frame` with the plane's normal as `up`, and roots relative to the ground below the camera."""
    assert frame.poses.root is not None
    root = frame.poses.root + plane.camera_height * plane.up
    return replace(frame, poses=replace(frame.poses, root=root), up=plane.up)
