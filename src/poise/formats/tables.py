"""CSV and Parquet: one row for each person in each frame."""

import io
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from poise.core.body import BODY
from poise.core.frame import Frame
from poise.core.geometry import Floats
from poise.core.skeleton import FOOT_NAMES
from poise.formats.csv_text import format_csv_rows
from poise.formats.rounding import compute_upright_joints, list_track_ids, pack_keypoints, round_values
from poise.formats.text_file import TextFile

_KEY_COLUMNS = ["source", "frame", "time", "id"]
_MAX_ROW_GROUP_SIZE = 2048
_FOOTER_BYTES_PER_CHUNK = 400  # an upper bound, for each column of each row group


def list_value_columns(frame: Frame) -> list[str]:
    """Return the names of the columns after the keys."""
    keypoints = [f"{name}_{part}" for name in frame.poses.skeleton.names for part in ("x", "y", "score")]
    joint_names = BODY.names + (FOOT_NAMES if frame.poses.skeleton.has_feet else ())
    columns_3d = [f"{name}_{axis}_m" for name in joint_names for axis in "xyz"]
    columns_3d += ["camera_moving", "up_x", "up_y", "up_z"]
    return ["score", "left", "top", "right", "bottom", *keypoints, *(() if frame.up is None else columns_3d)]


def build_rows(frame: Frame) -> tuple[list[list[Any]], Floats]:
    """Return each person's keys, and the (N, V) values."""
    poses = frame.poses
    keys = [[frame.source, frame.index, round(frame.time, 6), track_id] for track_id in list_track_ids(poses)]
    keypoints = pack_keypoints(poses).reshape(len(poses), 3 * len(poses.skeleton))
    values = [round_values(poses.scores, 4), round_values(poses.boxes, 2), keypoints]
    if frame.up is not None:
        joints = compute_upright_joints(frame)
        values += [
            joints.reshape(len(poses), 3 * joints.shape[1]),
            np.full(len(poses), float(frame.camera_moving)),
            np.tile(round_values(frame.up, 5), (len(poses), 1)),
        ]
    return keys, np.column_stack(values)


class CsvWriter(TextFile):
    """Comma-separated UTF-8 with a header."""

    _has_header = False

    def write(self, frame: Frame) -> None:
        """Add a frame's rows."""
        keys, values = build_rows(frame)
        rows = [] if self._has_header else [[*_KEY_COLUMNS, *list_value_columns(frame)]]
        rows += [key + row for key, row in zip(keys, values.tolist(), strict=True)]
        self.append(format_csv_rows(rows, text_prefix="./", newline="\r\n"))  # ./ keeps a source a valid path
        self._has_header = True


class ParquetWriter:
    """Space for the footer is reserved before each row group, so a full disk leaves a valid file."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=0)
        self._writer: Any = None
        self._keys: list[list[Any]] = []
        self._values: list[Floats] = []
        self._row_group_count = 0

    def write(self, frame: Frame) -> None:
        """Add a frame's rows."""
        if self._writer is None:
            self._open_writer(list_value_columns(frame))
        keys, values = build_rows(frame)
        if keys:
            self._keys += keys
            self._values.append(values)
        # Early row groups are small, so that even a short run that fails keeps most of its rows.
        if len(self._keys) >= min(_MAX_ROW_GROUP_SIZE, 64 * 2**self._row_group_count):
            self._write_row_group()

    def close(self) -> None:
        """Write the last rows and the footer."""
        with self._file:
            if self._writer is not None:
                try:
                    with closing(self._writer):
                        self._write_row_group()
                finally:
                    self._file.truncate()

    def _open_writer(self, value_columns: list[str]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        keys = zip(_KEY_COLUMNS, (pa.string(), pa.int64(), pa.float64(), pa.int64()), strict=True)
        schema = pa.schema([*keys, *((name, pa.float32()) for name in value_columns)])
        self._writer = pq.ParquetWriter(
            self._file, schema, use_dictionary=["source"], write_statistics=_KEY_COLUMNS
        )

    def _write_row_group(self) -> None:
        import pyarrow as pa

        if not self._keys:
            return
        (sources, *keys), values = zip(*self._keys, strict=True), np.concatenate(self._values)
        self._keys, self._values = [], []
        self._row_group_count += 1
        names = [source.encode(errors="backslashreplace").decode() for source in sources]
        rows = pa.table([names, *keys, *values.T.astype(np.float32)], schema=self._writer.schema)
        footer_size = (self._row_group_count + 1) * rows.num_columns * _FOOTER_BYTES_PER_CHUNK
        self._reserve_space(int(1.1 * rows.nbytes) + footer_size)
        self._writer.write_table(rows)

    def _reserve_space(self, size: int) -> None:
        """Extend the file to `size` bytes past the write position."""
        position = self._file.tell()
        try:
            while (missing := position + size - self._file.seek(0, io.SEEK_END)) > 0:
                self._file.write(bytes(missing))
        finally:
            self._file.seek(position)
