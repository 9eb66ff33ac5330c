"""Synthetic squats, straight legs and raised arms, which are scarce in motion capture."""

import numpy as np

from poise.core.body import JOINT_INDICES, LIMB_CHAINS, TO_BONES, compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.datasets.mocap import MOCAP_FPS, Trial
from poise.datasets.resting_poses import align_heading, lean_trial, pose_legs

_ANKLE_HEIGHT_M = 0.075
_SHOULDER_RISE_M = 0.05  # with the arm overhead


def make_squatting_trial(trial: Trial, rng: np.random.Generator, max_depth: float = 1) -> Trial:
    """Return a standing trial's upper body in squats on planted feet; at `max_depth` 0, on straight legs."""
    depths = _sample_cycle(len(trial.joints), rng) * max_depth
    stance, knees_out = rng.uniform(-0.02, 0.25), rng.uniform(0, 0.5)
    thigh_tilts, shank_tilts, leans = np.radians(rng.uniform((50, 15, 5), (120, 42, 50)))[:, None] * depths
    sway = rng.normal(0.02, 0.03)  # of the whole leg, forward from the ankle
    thighs, shanks = (
        np.column_stack([np.sin(tilts - sway), stance + knees_out * np.sin(tilts), -np.cos(tilts)])
        for tilts in (thigh_tilts, -shank_tilts)
    )
    posed = pose_legs(
        lean_trial(align_heading(trial), leans),
        np.stack([thighs, shanks], 1)[:, None].repeat(2, 1),
        toe_out=0.7 * knees_out,
    )
    ankles = posed.joints[:, LIMB_CHAINS[:2, 2]].mean(1, keepdims=True)
    return posed.replace_points(posed.points - ankles + (0, 0, _ANKLE_HEIGHT_M))


def make_raised_arms_trial(trial: Trial, rng: np.random.Generator) -> Trial:
    """Return the trial with one or both arms, mostly straight, rising toward the front or the side."""
    points = trial.points.copy()
    up = normalize_vectors(points[:, JOINT_INDICES["thorax"]] - points[:, 0])
    forward = normalize_vectors(np.cross(points[:, LIMB_CHAINS[2, 0]] - points[:, LIMB_CHAINS[3, 0]], up))
    lengths = compute_norms(TO_BONES @ trial.joints[0])
    highest = np.radians(rng.uniform(150, 185) if rng.random() < 0.65 else rng.uniform(60, 150))
    elevations = highest * (1 - rng.choice([0.05, 0.3, 0.95]) * _sample_cycle(len(points), rng))[:, None]
    azimuth, flexion = rng.uniform(-0.1, 1.7), np.radians(rng.exponential(5 if rng.random() < 0.8 else 35))
    for side in ((0, 1), (0, 1), (0, 1), (0,), (1,))[rng.integers(5)]:
        shoulder, elbow, wrist = LIMB_CHAINS[2 + side]
        outward = np.cos(azimuth) * forward + np.sin(azimuth) * (1 - 2 * side) * np.cross(up, forward)
        rise = _SHOULDER_RISE_M * up * (elevations / np.pi) ** 2
        points[:, shoulder] += rise
        points[:, JOINT_INDICES["thorax"]] += rise / 2
        angles = elevations + rng.normal(0, 0.05)
        for inner, outer, angle in ((shoulder, elbow, angles), (elbow, wrist, angles + min(flexion, 2))):
            direction = np.sin(angle) * outward - np.cos(angle) * up
            points[:, outer] = points[:, inner] + lengths[outer - 1] * direction
    return trial.replace_points(points)


def _sample_cycle(frame_count: int, rng: np.random.Generator) -> Floats:
    """Return (T,) values that oscillate from 0 to 1 with a period of 1.2 to 5 s."""
    phases = np.arange(frame_count) / (MOCAP_FPS * rng.uniform(1.2, 5)) + rng.random()
    return np.sin(np.pi * phases) ** 2
