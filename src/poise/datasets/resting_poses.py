"""Synthetic seated and lying trials, which are scarce in motion capture and common in rooms."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from poise.core.body import JOINT_INDICES, LIMB_CHAINS, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.datasets.anatomy import FOOT_OFFSETS
from poise.datasets.mocap import Trial

_UP = np.array([0.0, 0, 1])
_SEATED_TOE_OUT = 0.2


def make_seated_trial(trial: Trial, rng: np.random.Generator) -> Trial:
    """Return the trial's upper body at chair height, slightly tilted, with static seated legs."""
    leaning = lean_trial(align_heading(trial), np.radians([rng.uniform(-15, 28)]))
    directions = [
        [
            (1, rng.uniform(-0.15, 0.5), rng.uniform(-0.4, 0.2)),
            (rng.uniform(-0.6, 0.8), rng.normal(0, 0.15), -1),
        ]
        for _ in ("left", "right")
    ]
    seated = pose_legs(leaning, np.array([directions]), _SEATED_TOE_OUT)
    return seated.replace_points(seated.points + rng.uniform(0.45, 0.6) * _UP)


def make_lying_trial(trial: Trial, rng: np.random.Generator) -> Trial:
    """Return the trial rotated onto its back, side or front, at floor or bed height."""
    roll = rng.choice([0, 0, 90, -90, 180]) + rng.normal(0, 15)
    rotated = _rotate_trial(
        align_heading(trial), Rotation.from_euler("zy", (roll, rng.normal(-88, 5)), degrees=True)
    )
    return rotated.replace_points(rotated.points + rng.uniform(0.15, 0.7) * _UP)


def align_heading(trial: Trial) -> Trial:
    """Return the trial with the pelvis at the origin and the hips facing along x in every frame."""
    hip_axes = trial.joints[:, JOINT_INDICES["left_hip"]] - trial.joints[:, JOINT_INDICES["right_hip"]]
    rotations = Rotation.from_rotvec(np.arctan2(hip_axes[:, 0], hip_axes[:, 1])[:, None] * _UP)
    return _rotate_trial(trial.replace_points(trial.points - trial.joints[:, :1]), rotations)


def lean_trial(trial: Trial, angles: Floats) -> Trial:
    """Return a trial from `align_heading`, pitched forward by (T,) or (1,) `angles` in radians."""
    return _rotate_trial(trial, Rotation.from_rotvec(angles[:, None] * (0, 1, 0)))


def pose_legs(trial: Trial, directions: Floats, toe_out: float) -> Trial:
    """Return a trial that faces along x with other legs, and level feet.

    Args:
        directions: (T or 1, 2, 2, 3) left and right, thigh and shank: forward, outward and up, of any length.
        toe_out: Radians by which the feet point outward.
    """
    points = trial.points.copy()
    foot = Rotation.from_rotvec(toe_out * _UP).apply(FOOT_OFFSETS)
    for side, chain in enumerate(LIMB_CHAINS[:2]):
        signs, lengths = (1, 1 - 2 * side, 1), compute_norms(np.diff(trial.joints[0, chain], axis=0))
        bones = normalize_vectors(directions[:, side] * signs) * lengths[:, None]
        points[:, chain[1:]] = points[:, chain[:1]] + bones.cumsum(1)
        if trial.feet is not None:
            points[:, 17 + 3 * side : 20 + 3 * side] = points[:, chain[2:]] + foot * signs * lengths[1]
    return trial.replace_points(points)


def _rotate_trial(trial: Trial, rotations: Rotation) -> Trial:
    rotated = trial.replace_points(trial.points @ rotations.as_matrix().swapaxes(-1, -2))
    return replace(rotated, head=(rotations * Rotation.from_quat(trial.head)).as_quat())
