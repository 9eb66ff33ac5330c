"""Activity labels and movement rates, derived by rule from ground-truth 3D motion."""

import numpy as np

from poise.analysis.occupancy.activity import FEATURE_SPAN_S, Activity
from poise.analysis.occupancy.movement_features import compute_mean_speeds
from poise.core.body import BODY, DEFAULT_STATURE, JOINT_INDICES, TO_BONES, compute_norms, estimate_statures
from poise.core.posture import compute_posture_margins
from poise.datasets.mocap import MOCAP_FPS

SPAN_FRAMES = round(FEATURE_SPAN_S * MOCAP_FPS)
ARMS, LEGS, WRISTS = BODY.find("elbow", "wrist"), BODY.find("knee", "ankle"), BODY.find("wrist")
TRUNK = BODY.find("hip", "spine", "thorax", "knee")  # their mean approximates the center of mass
# ACSM's stepping equation costs 1.8 x 1.33 mL/kg of oxygen per meter up and down; 1 met is 3.5 a minute.
MET_PER_VERTICAL_SPEED = 1.8 * 1.33 * 60 / 3.5 / 2
# Set so that the training performers' dancing averages ASHRAE 55's 3.4 met.
MET_PER_LIMB_SPEED = 1.95


def derive_label(world_joints: np.ndarray, end: int) -> tuple[Activity, float]:
    """Return the activity and movement rate in met of the 2 s up to frame `end` of (T, 17, 3) z-up joints."""
    world = world_joints[end - SPAN_FRAMES : end + 1 : 3]
    times = np.arange(len(world)) * 3 / MOCAP_FPS

    def compute_speed(points: np.ndarray, lag_s: float = 0.3) -> float:
        return float(compute_mean_speeds(times, points, lag_s).mean())

    joints = world - world[:, :1]
    joints = joints * DEFAULT_STATURE / estimate_statures(compute_norms(TO_BONES @ joints[-1]))
    heights = joints[..., 2]
    travel = compute_speed(world[:, :1, :2], 1.2)
    arms = compute_speed(joints[:, ARMS] - joints[:, JOINT_INDICES["thorax"], None])
    arms *= 1 + 2 * max(heights[:, WRISTS].max(1).mean(), 0)  # raised arms cost more
    legs = compute_speed(joints[:, LEGS])
    head = compute_speed((heights[:, JOINT_INDICES["head"]] - heights.min(1))[:, None, None])
    vertical = compute_speed(world[:, TRUNK, 2].mean(1)[:, None, None], 0.6)
    movement_met = MET_PER_VERTICAL_SPEED * vertical + MET_PER_LIMB_SPEED * (arms + legs) / 2

    lying, sitting = np.median(compute_posture_margins(joints, np.array([0.0, 0, 1])), axis=1)
    # Limbs swing in any walk, so only the speed beyond that counts as exercise.
    if max((arms - 0.4 * travel) / 0.65, (legs - 0.6 * travel) / 0.45, head / 0.3, travel / 2) > 1:
        return Activity.EXERCISING, movement_met
    if lying > 0:
        return Activity.LYING, movement_met
    if travel > 0.3:
        return Activity.WALKING, movement_met
    return Activity.SITTING if sitting > 0 else Activity.STANDING, movement_met
