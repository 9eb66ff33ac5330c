"""Retargeting motion capture to anatomical joint centers.

CMU's skeletons are calibrated for animation: forearms are a quarter too short, and straight knees and
elbows read as flexed by an angle that differs between performers.
"""

from itertools import groupby

import numpy as np

from poise.core.body import FOOT_PARENTS, LIMB_CHAINS, TO_BONES, TO_JOINTS, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.datasets.mocap import Trial

# Meters between joint centers at the default stature, in the order of `TO_BONES`. They are rounded from
# de Leva (1996) and the OpenSim model of Rajagopal et al. (2016).
BONE_LENGTHS = np.array(
    [*(0.085, 0.41, 0.41) * 2, 0.275, 0.248, 0.12, 0.094, *(0.175, 0.285, 0.255) * 2], np.float32
)
# Big toe, small toe and heel from the ankle: forward, outward and up, in shank lengths.
FOOT_OFFSETS = np.array([(0.40, -0.04, -0.14), (0.33, 0.11, -0.14), (-0.11, 0, -0.13)], np.float32)
# For knees and elbows: a quantile of a performer's flexion, its anatomical value, and the largest correction.
_FLEXION_PRIORS = ((0.1, np.radians(4), np.radians(20)), (0.02, np.radians(8), np.radians(15)))
_MAX_FLEXION = np.radians(160)  # the correction falls linearly to 0 here


def compute_flexion(joints: Floats) -> Floats:
    """(..., 17, 3) -> (..., 4) radians at the middle joint of each of `LIMB_CHAINS`. 0 is straight."""
    bones = normalize_vectors(np.diff(joints[..., LIMB_CHAINS, :], axis=-2))
    return np.arccos(bones.prod(-2).sum(-1).clip(-1, 1))


def retarget_trials(trials: list[Trial]) -> list[Trial]:
    """Return `trials` with `BONE_LENGTHS`, less each performer's bias in knee and elbow flexion."""
    biases = {}
    for performer, group in groupby(sorted(trials, key=lambda t: t.performer), lambda t: t.performer):
        flexion = np.concatenate([compute_flexion(trial.joints[::3]) for trial in group]).reshape(-1, 2, 2)
        biases[performer] = np.concatenate(
            [
                (np.quantile(flexion[:, index], quantile, 0) - expected).clip(0, limit)
                for index, (quantile, expected, limit) in enumerate(_FLEXION_PRIORS)
            ]
        )
    return [_retarget_trial(trial, biases[trial.performer]) for trial in trials]


def _retarget_trial(trial: Trial, biases: Floats) -> Trial:
    """Each limb keeps its plane, and the midpoint of the ankles its position."""
    directions, flexion = normalize_vectors(TO_BONES @ trial.joints), compute_flexion(trial.joints)
    half_angles = (flexion - biases * (1 - flexion / _MAX_FLEXION).clip(0)).clip(0)[..., None] / 2
    inner_bones, outer_bones = LIMB_CHAINS[:, 1:].T - 1
    axes = normalize_vectors(directions[:, inner_bones] + directions[:, outer_bones]) * np.cos(half_angles)
    bends = normalize_vectors(directions[:, inner_bones] - directions[:, outer_bones]) * np.sin(half_angles)
    directions[:, inner_bones], directions[:, outer_bones] = axes + bends, axes - bends
    joints = TO_JOINTS @ (directions * BONE_LENGTHS[:, None])
    joints += (trial.joints - joints)[:, LIMB_CHAINS[:2, 2]].mean(1, keepdims=True)
    if trial.feet is None:
        return trial.replace_points(joints)
    shanks = np.array(FOOT_PARENTS) - 1
    scales = BONE_LENGTHS[shanks] / compute_norms(TO_BONES @ trial.joints[0])[shanks]
    feet = joints[:, FOOT_PARENTS] + scales[:, None] * (trial.feet - trial.joints[:, FOOT_PARENTS])
    return trial.replace_points(np.hstack([joints, feet]))
