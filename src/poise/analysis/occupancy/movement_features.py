"""Posture and movement features of one person over a few seconds: the activity network's input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poise.core.array_table import ArrayTable
from poise.core.body import BODY, DEFAULT_STATURE, JOINT_INDICES, TO_BONES, compute_norms, estimate_statures
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.core.posture import compute_posture_margins

# Left, then right, of shoulders, elbows, wrists, hips, knees and ankles.
LIMB_NAMES = [
    f"{side}_{joint}"
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]
_LIMB_JOINTS = np.array([JOINT_INDICES[name] for name in LIMB_NAMES])
_LEG_JOINTS = np.array(BODY.find("knee", "ankle"))
_THORAX, _HEAD = JOINT_INDICES["thorax"], JOINT_INDICES["head"]
_UP = np.array([0, 0, 1], np.float32)
_LIMB_LAG_S, _TRAVEL_LAG_S = 0.4, 1.2  # long enough that keypoint jitter and depth noise add little
_CONFIDENT_LIMB_SCORE = 0.45  # keypoints under a desk often score slightly above VISIBLE_SCORE
_MIN_STRIDE_SPEED, _TYPICAL_WALKING_SPEED = 0.5, 1.3  # m/s
_MAX_DEPTH_RATIO = 3.0  # of a 3D speed to the 2D speed; more is the lifter's noise


@dataclass
class Observations(ArrayTable):
    """T observations of lifted people. The 12 keypoints are those of `LIMB_NAMES`."""

    times: Floats  # (T,) seconds
    joints: Floats  # (T, 17, 3) meters from the pelvis, z up
    roots: Floats  # (T, 3) the pelvis in meters from the camera, z up
    keypoints: Floats  # (T, 12, 2) pixels
    scores: Floats  # (T, 12)


@dataclass(frozen=True)
class MovementFeatures:
    """One person's features. Speeds are in m/s."""

    vector: Floats  # (F,) the network's input
    travel_speed: float  # of the pelvis over the floor
    image_speed: float  # mean of the visible keypoints, in the image plane
    is_visible: NDArray[np.bool_]  # (6, 2) each pair of `LIMB_NAMES`, in at least half of the observations


def compute_mean_speeds(
    times: Floats, points: Floats, lag_s: float, visible: NDArray[np.bool_] | None = None
) -> Floats:
    """Return the (K,) speeds of (T, K, D) points, from their displacements over about `lag_s` seconds.

    A displacement counts as 0 unless (T, K) `visible` holds at both of its ends.
    """
    step_count = len(times) - 1
    lag = min(max(round(lag_s * step_count / (times[-1] - times[0])), 1), step_count)
    distances = compute_norms(points[lag:] - points[:-lag])
    if visible is not None:
        distances *= visible[lag:] & visible[:-lag]
    return distances.sum(0) / (times[lag:] - times[:-lag]).sum()


def extract_features(person: Observations) -> MovementFeatures:
    """Compute the features of one person's observations, which must span a positive time."""
    times, scores, visible = person.times, person.scores, person.scores >= VISIBLE_SCORE
    points = person.keypoints * _estimate_meters_per_pixel(person)
    stature = float(estimate_statures(compute_norms(TO_BONES @ person.joints[-1]))) + 1e-6
    joints = person.joints * (DEFAULT_STATURE / stature)
    leg_visibility = (np.minimum(scores[:, 8:10], scores[:, 10:]).max(1) >= _CONFIDENT_LIMB_SCORE).mean()
    visible[:, 8:] &= leg_visibility >= 0.5

    # A lifter can oscillate between two depth solutions of a static pose, so 2D speeds bound the 3D ones.
    image_speeds = compute_mean_speeds(times, points, _LIMB_LAG_S, visible)
    image_speed = float(image_speeds.sum() / max(visible.mean(0).sum(), 1))
    max_speed = _MAX_DEPTH_RATIO * image_speed
    shoulder_speed = float(compute_mean_speeds(times, points[:, :2], _TRAVEL_LAG_S).mean())
    root_speed = float(compute_mean_speeds(times, person.roots[:, None, :2], _TRAVEL_LAG_S)[0])
    joint_speeds = np.minimum(compute_mean_speeds(times, joints, _LIMB_LAG_S), max_speed)
    travel_speed = root_speed
    if leg_visibility < 0.5 or joint_speeds[_LEG_JOINTS].mean() < _MIN_STRIDE_SPEED:
        travel_speed = min(root_speed, 2 * shoulder_speed, max(shoulder_speed, _TYPICAL_WALKING_SPEED))

    offsets = points - points[:, :2].mean(1, keepdims=True)
    from_thorax = joints[:, _LIMB_JOINTS] - joints[:, _THORAX, None]
    heights = joints[..., 2]
    head_heights = heights[:, _HEAD] - heights.min(1)
    limb_speeds = [
        image_speeds,
        compute_mean_speeds(times, points[..., 1:], _LIMB_LAG_S, visible),
        compute_mean_speeds(times, offsets, 0, visible),
        compute_mean_speeds(times, offsets, _TRAVEL_LAG_S, visible),
        joint_speeds[_LIMB_JOINTS],
        np.minimum(compute_mean_speeds(times, from_thorax, 0), 2 * max_speed),
    ]
    left = joints[:, _LIMB_JOINTS[0], :2] - joints[:, _LIMB_JOINTS[1], :2]
    forward = left[:, ::-1] * (1, -1) / (compute_norms(left)[:, None] + 1e-6)
    limb_postures = [
        visible.mean(0),
        heights[:, _LIMB_JOINTS].mean(0),
        (joints[:, _LIMB_JOINTS, :2] * forward[:, None]).sum(2).mean(0),
        (offsets[..., 1] * visible).mean(0),
        (np.abs(offsets[..., 0]) * visible).mean(0),
    ]
    vertical_motion = np.stack([head_heights, person.roots[:, 2], points[:, :2, 1].mean(1)], 1)
    body_speeds = [
        *(image_speed, shoulder_speed, min(root_speed, max_speed), travel_speed),
        *np.minimum(compute_mean_speeds(times, vertical_motion[..., None], _LIMB_LAG_S), max_speed),
        *np.minimum(np.ptp(vertical_motion, axis=0), 2 * max_speed),
    ]
    margins = np.sort(compute_posture_margins(joints, _UP))[:, [0, len(times) // 2, -1]]
    elevation = person.roots[-1, 2] / (compute_norms(person.roots[-1]) + 1e-6)
    context = [leg_visibility, elevation, head_heights.mean(), np.diff(times).mean()]
    # Sorting each left-right pair makes the features invariant to a mirror image.
    limbs = np.concatenate([np.sqrt(limb_speeds), limb_postures]).reshape(-1, 2)
    vector = np.concatenate([np.sort(limbs).ravel(), np.sqrt(body_speeds), margins.ravel(), context])
    is_visible = visible.mean(0).reshape(6, 2) >= 0.5
    is_visible[2] &= np.median(scores[:, 4:6], 0) >= _CONFIDENT_LIMB_SCORE  # the wrists
    return MovementFeatures(vector.astype(np.float32), travel_speed, image_speed, is_visible)


def _estimate_meters_per_pixel(person: Observations) -> float:
    """Return the scale at the person, from the spread of the same points in 3D and in the image."""
    weights = person.scores[:, None] ** 2 + 1e-6
    weights /= weights.sum(-1, keepdims=True)
    joints = person.joints[:, _LIMB_JOINTS]
    joints = joints - weights @ joints
    rays = person.roots[:, None] / (compute_norms(person.roots)[:, None, None] + 1e-6)
    lateral = joints - rays * (joints * rays).sum(2, keepdims=True)
    meters, pixels = (
        (weights[:, 0] * compute_norms(points)).sum()
        for points in (lateral, person.keypoints - weights @ person.keypoints)
    )
    return float(meters / (pixels + 1e-6))
