"""Convert the CMU motion capture's BVH files to a motion capture dataset with feet.

python weights/convert_cmu_bvh.py BVH_DIRECTORY TRIALS_TSV OUTPUT_DIRECTORY

BVH_DIRECTORY holds the MotionBuilder-friendly conversion, as in github.com/una-dinosauria/cmu-mocap.
TRIALS_TSV gives each subject's performer, split and frame rate. Subjects that it omits are skipped, since
some repeat another subject's performer.
"""

import argparse
import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from poise.core.body import compute_norms, normalize_vectors
from poise.datasets.anatomy import FOOT_OFFSETS
from poise.datasets.mocap import MOCAP_FPS, TRIALS_FILE

METERS_PER_UNIT = 0.0254 / 0.45
TO_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)
HEAD_AXES = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]], np.float32)  # columns: forward, left and up
MAX_STEP_M = 0.7  # between frames; a trial with a larger step has a tracking failure
# Each joint of `BODY` is the mean of these BVH joints.
JOINT_SOURCES = [
    *("LeftUpLeg RightUpLeg", "RightUpLeg", "RightLeg", "RightFoot", "LeftUpLeg", "LeftLeg", "LeftFoot"),
    *("Spine", "LeftArm RightArm", "Head", "HeadEnd"),
    *("LeftArm", "LeftForeArm", "LeftHand", "RightArm", "RightForeArm", "RightHand"),
]


def read_bvh(path: Path, step: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return each joint's (T, 3) positions and (T, 3, 3) rotations in every `step`th frame, with z up."""
    header, _, motion = path.read_text().partition("MOTION")
    values = np.loadtxt(motion.strip().splitlines()[3::step], np.float32, ndmin=2)  # frame 0 is a T-pose
    angles = np.radians(values[:, 3:]).reshape(len(values), -1, 3)
    (cz, cy, cx), (sz, sy, sx) = np.cos(angles).T, np.sin(angles).T
    entries = [
        *(cz * cy, cz * sy * sx - sz * cx, cz * sy * cx + sz * sx),
        *(sz * cy, sz * sy * sx + cz * cx, sz * sy * cx - cz * sx),
        *(-sy, cy * sx, cy * cx),
    ]
    local_rotations = iter(np.stack(entries, -1).reshape(-1, len(values), 3, 3))
    positions, rotations, stack = {"": values[:, :3] @ TO_Z_UP.T * METERS_PER_UNIT}, {"": TO_Z_UP}, [""]
    for name, offset in re.findall(r"(\w+)\s+\{\s+OFFSET (.*)|\}", header):
        if not name:
            stack.pop()
            continue
        parent, is_end = stack[-1], name == "Site"
        stack.append(name := f"{parent}End" if is_end else name)
        positions[name] = positions[parent] + rotations[parent] @ np.float32(offset.split()) * METERS_PER_UNIT
        if not is_end:
            rotations[name] = rotations[parent] @ next(local_rotations)
    return positions, rotations


def build_joints(positions: dict[str, np.ndarray], rotations: dict[str, np.ndarray]) -> np.ndarray:
    """Return (T, 17, 3) joints. The BVH files lack the thorax bone, which is as long as the one below it."""
    joints = np.stack([np.mean([positions[n] for n in names.split()], 0) for names in JOINT_SOURCES], 1)
    upper_back = (positions["Spine1"][0] - positions["Spine"][0]) @ rotations["Spine"][0]
    joints[:, 8:] += (rotations["Spine1"] @ upper_back)[:, None]
    joints[:, 7] = (positions["Spine"] + positions["Spine1"]) / 2
    return joints


def build_foot(clips: list[tuple[dict, dict]], side: str) -> np.ndarray:
    """Return (T, 3, 3) big toe, small toe and heel of one subject's concatenated `clips`.

    The sole's normal differs between calibrations, so it is measured in the frames of a planted foot.
    """
    knees, ankles, balls = (
        np.concatenate([positions[side + name] for positions, _ in clips])
        for name in ("Leg", "Foot", "ToeBase")
    )
    rotations = np.concatenate([rotations[f"{side}Foot"] for _, rotations in clips])
    speeds = sum(compute_norms(np.gradient(points, axis=0)) for points in (ankles, balls)) * MOCAP_FPS
    costs = speeds + 5 * (1 - normalize_vectors(knees - ankles)[:, 2]) + 5 * (ankles - balls)[:, 2].clip(0.06)
    up = normalize_vectors(np.median(rotations[costs <= np.quantile(costs, 0.2), 2], 0))
    left = normalize_vectors(np.cross(up, (balls[0] - ankles[0]) @ rotations[0]))
    axes = np.stack([np.cross(left, up), left if side == "Left" else -left, up])
    offsets = FOOT_OFFSETS * compute_norms(knees[0] - ankles[0]) @ axes
    foot = ankles[:, None] + offsets @ rotations.swapaxes(1, 2)
    foot[:, :2, 2] = np.maximum(
        foot[:, :2, 2], np.minimum(balls[:, 2:] - 0.02, 0.01)
    )  # toes bend at the floor
    return foot


def convert_subject(paths: list[Path], listed_rows: list[dict[str, str]]) -> Iterator[tuple[dict, tuple]]:
    """Yield each trial's row of `trials.tsv` with its (T, 23, 3) points and (T, 4) head quaternions."""
    listed = {row["trial"]: row for row in listed_rows}
    steps = {
        path: round(int(re.findall(r"Frames: (\d+)", path.read_text())[0]) / int(listed[path.stem]["frames"]))
        for path in paths
        if path.stem in listed
    }
    default_step = round(np.median([*steps.values()])) if steps else 4
    clips = [read_bvh(path, steps.get(path, default_step)) for path in paths]
    ends = np.cumsum([len(positions["Hips"]) for positions, _ in clips])
    feet = np.split(np.hstack([build_foot(clips, side) for side in ("Left", "Right")]), ends[:-1])
    for path, (positions, rotations), foot_points in zip(paths, clips, feet, strict=True):
        points = np.hstack([build_joints(positions, rotations), foot_points])
        if len(points) < MOCAP_FPS // 2 or compute_norms(np.diff(points, axis=0)).max() > MAX_STEP_M:
            continue
        row = listed.get(path.stem, listed_rows[0] | {"description": ""})
        head = Rotation.from_matrix(rotations["Head"] @ HEAD_AXES).as_quat().astype(np.float16)
        yield row | {"trial": path.stem, "frames": len(points), "head_measured": 1}, (points, head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bvh_directory", "trials_tsv", "output_directory"):
        parser.add_argument(name, type=Path)
    options, subjects, trials = parser.parse_args(), defaultdict(list), []
    with options.trials_tsv.open(newline="") as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            subjects[row["trial"].partition("_")[0]].append(row)
    for subject, rows in subjects.items():
        if paths := sorted(options.bvh_directory.rglob(f"{subject}_*.bvh")):
            trials += convert_subject(paths, rows)
    rows, arrays = zip(*trials, strict=True)
    points, heads = map(np.concatenate, zip(*arrays, strict=True))
    steps = np.diff((1000 * points).round().astype(np.int32), axis=0, prepend=0).astype(np.int16)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    np.savez(
        options.output_directory / "cmu.npz",
        joint_steps=steps[:, :17],
        foot_steps=steps[:, 17:],
        head_quat=heads,
        offsets=np.cumsum([0, *(row["frames"] for row in rows)]),
    )
    with (options.output_directory / TRIALS_FILE).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
