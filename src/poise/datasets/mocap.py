"""Motion capture datasets: a directory with `trials.tsv` and one `.npz` of joints at 30 fps."""

import csv
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from poise.core.errors import PoiseError, format_error
from poise.core.geometry import Floats
from poise.core.skeleton import COCO, COCO_WITH_FEET, FOOT_NAMES, Skeleton

TRIALS_FILE = "trials.tsv"
MOCAP_FPS = 30
_VALIDATION_MODULUS = 12


@dataclass(frozen=True)
class Trial:
    """One performer's recording, in world axes with z up."""

    name: str
    performer: str
    test: bool
    joints: Floats  # (T, 17, 3) meters, in `BODY`'s order
    head: Floats  # (T, 4) xyzw quaternions, from forward, left and up
    head_measured: bool  # otherwise the head orientation follows the shoulders
    description: str
    feet: Floats | None = None  # (T, 6, 3) in the order of `FOOT_NAMES`

    @property
    def points(self) -> Floats:
        """(T, 17, 3) joints, or (T, 23, 3) with the feet."""
        return self.joints if self.feet is None else np.hstack([self.joints, self.feet])

    def replace_points(self, points: Floats) -> Trial:
        """Return the trial with other `points`."""
        joints, feet = np.split(points.astype(np.float32), [17], 1)
        return replace(self, joints=joints, feet=feet if feet.shape[1] else None)

    def select_frames(self, frames: slice | np.ndarray) -> Trial:
        """Return a part of the trial."""
        feet = None if self.feet is None else self.feet[frames]
        return replace(self, joints=self.joints[frames], head=self.head[frames], feet=feet)


@dataclass(frozen=True)
class MotionCapture:
    """Trials for synthetic projection to the 2D keypoints of `skeleton`."""

    path: Path
    trials: list[Trial]
    skeleton: Skeleton = COCO

    def __len__(self) -> int:
        return len(self.trials)

    def split(self, name: str) -> MotionCapture:
        """Return a split: `test`, or `all` other performers, one in 12 `validation` and the rest `train`."""

        def get_splits(trial: Trial) -> tuple[str, ...]:
            held_out = zlib.crc32(trial.performer.encode()) % _VALIDATION_MODULUS == 0
            return ("test",) if trial.test else ("all", "validation" if held_out else "train")

        return replace(self, trials=[trial for trial in self.trials if name in get_splits(trial)])


def read_mocap(directory: Path) -> MotionCapture:
    """Read the dataset in `directory`."""
    archives, path = sorted(directory.glob("*.npz")), directory / TRIALS_FILE
    if len(archives) != 1:
        raise PoiseError(f"{directory}: expected one .npz file beside {TRIALS_FILE}, found {len(archives)}")
    try:
        with path.open(encoding="utf-8-sig", newline="") as lines:
            table = csv.DictReader(filter(str.strip, lines), delimiter="\t", restval="")
            table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
            rows = list(table)
        path = archives[0]
        with np.load(path) as arrays:
            joints = _decode_steps(arrays["joint_steps"])
            feet = _decode_steps(arrays["foot_steps"]) if "foot_steps" in arrays else None
            heads, offsets = arrays["head_quat"].astype(np.float32), arrays["offsets"]
        path = directory / TRIALS_FILE
        if joints.shape[1:] != (17, 3) or len(rows) != len(offsets) - 1:
            raise ValueError(
                f"it lists {len(rows)} trials; {archives[0].name} must hold as many, of 17 joints"
            )
        if feet is not None and feet.shape != (expected_shape := (len(joints), len(FOOT_NAMES), 3)):
            raise ValueError(f"foot_steps must have shape {expected_shape}, got {feet.shape}")
        return MotionCapture(
            directory,
            [
                _parse_trial(
                    row, joints[start:end], heads[start:end], None if feet is None else feet[start:end]
                )
                for row, start, end in zip(rows, offsets, offsets[1:], strict=False)
            ],
            COCO if feet is None else COCO_WITH_FEET,
        )
    except KeyError as error:
        raise PoiseError(f"{path}: missing column or array {error}; columns must be tab-separated") from error
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise PoiseError(f"{path}: {format_error(error)}") from error


def _decode_steps(steps: np.ndarray) -> Floats:
    """Return positions in meters from frame-to-frame differences in millimeters."""
    return steps.cumsum(0, np.int32).astype(np.float32) / 1000


def _parse_trial(row: dict[str, str], joints: Floats, head: Floats, feet: Floats | None) -> Trial:
    name, performer, split, frames, measured = (
        row[column].strip().lower() for column in ("trial", "performer", "split", "frames", "head_measured")
    )
    if split not in ("train", "test"):
        raise ValueError(f"the split of trial {name} is {split!r}, not train or test")
    if float(frames) != len(joints):
        raise ValueError(f"trial {name} has {len(joints)} frames, not {frames}; check the row order")
    return Trial(
        name, performer, split == "test", joints, head, float(measured) > 0, row.get("description", ""), feet
    )
