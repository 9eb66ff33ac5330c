"""Lying, sitting or upright, from one frame of a 3D skeleton."""

import numpy as np

from poise.core.body import JOINT_INDICES, TO_BONES, compute_norms, estimate_statures, normalize_vectors
from poise.core.geometry import Floats

_HIPS, _KNEES = (
    [JOINT_INDICES[f"{side}_{joint}"] for side in ("left", "right")] for joint in ("hip", "knee")
)


def compute_posture_margins(joints: Floats, up: Floats) -> tuple[Floats, Floats]:
    """How far (..., 17, 3) joints are into lying and into sitting, given (..., 3) unit vectors up.

    Both are positive inside the posture, and in units of about 60 degrees. Someone lies when their trunk is
    within 30 degrees of level and no joint is two fifths of their height above another. They sit, or squat,
    when they do not lie and their thighs are on average over 50 degrees from hanging down.
    """
    heights = (joints @ up[..., None])[..., 0]
    trunk = (normalize_vectors(joints[..., JOINT_INDICES["thorax"], :] - joints[..., 0, :]) * up).sum(-1)
    flatness = 0.4 - np.ptp(heights, axis=-1) / estimate_statures(compute_norms(TO_BONES @ joints))
    lying = np.minimum(0.5 - np.abs(trunk), 2 * flatness)
    thighs = (normalize_vectors(joints[..., _HIPS, :] - joints[..., _KNEES, :]) @ up[..., None]).mean(
        (-2, -1)
    )
    return lying, np.minimum(np.minimum(np.cos(np.radians(50)) - thighs, trunk), -lying)
