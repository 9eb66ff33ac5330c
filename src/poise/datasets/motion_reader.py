"""Detecting the format of a 3D dataset."""

from pathlib import Path

from poise.core.errors import PoiseError
from poise.datasets.human36m import POSES_FILE, RecordedViews, read_human36m
from poise.datasets.mocap import TRIALS_FILE, MotionCapture, read_mocap

MotionData = MotionCapture | RecordedViews


def is_motion_data(path: Path) -> bool:
    """Return whether `path` is motion capture or Human3.6M rather than a keypoint dataset."""
    is_archive_directory = any(path.glob("data_2d_h36m_*.npz"))
    return (
        path.suffix.lower() == ".npz"
        or is_archive_directory
        or any((path / name).exists() for name in (TRIALS_FILE, POSES_FILE))
    )


def read_motion_data(path: Path) -> MotionData:
    """Read the motion capture directory, or the Human3.6M directory or 2D file, at `path`."""
    if not is_motion_data(path):
        raise PoiseError(f"{path}: a lifter needs 3D data: a directory with {TRIALS_FILE} or {POSES_FILE}")
    directory = path.parent if path.is_file() and not (path.parent / POSES_FILE).exists() else path
    return read_mocap(directory) if (directory / TRIALS_FILE).exists() else read_human36m(path)
