"""Motion-capture trials with known repetitions, foot strikes and jumps, and edited copies of trials."""

import re
from dataclasses import replace

import numpy as np

from benchmarks.projected_frames import lift_view
from poise.analysis.facing_repair import repair_facing
from poise.analysis.motion.angles import (
    UP,
    compute_body_axes,
    compute_lateral_axis,
    get_bone_vector,
    get_side_indices,
)
from poise.analysis.motion.jumps import ANKLE_CLEARANCE_M, GRAVITY_M_S2
from poise.analysis.signals import apply_low_pass, find_crossing
from poise.core.body import BODY, TO_BONES, TO_JOINTS, compute_norms, normalize_vectors
from poise.core.run_length import find_runs
from poise.core.skeleton import COCO
from poise.datasets.mocap import MOCAP_FPS, Trial
from poise.evaluation.mpjpe import project_trial
from poise.formats.person_track import PersonTrack, TrackCollector, interpolate_rows

ANKLES = get_side_indices("ankle")
STRIKE_SPEED_RATIO = 0.75  # of the ankle's speed over the floor to the pelvis's


def select_trials(
    trials: list[Trial], pattern: str, max_count: int, min_duration_s: float = 2
) -> list[Trial]:
    """Return up to `max_count` evenly spaced trials whose description matches `pattern`."""
    matches = [
        trial
        for trial in trials
        if re.search(pattern, trial.description.lower()) and len(trial.joints) >= min_duration_s * MOCAP_FPS
    ]
    return matches[:: -(-len(matches) // max_count) or 1]


def project_track(
    trial: Trial, seed: int, condition: str = "video error", exchanged_fraction: float = 0
) -> PersonTrack:
    """Project a trial through a random camera with simulated keypoint error, and lift it.

    Left and right are exchanged for `exchanged_fraction` of the time, in passages of about half a second.
    """
    rng = np.random.default_rng(seed)
    view = project_trial(trial, condition, rng, rng)
    passage_indices = (rng.random(len(view.scores)) < 2 / MOCAP_FPS).cumsum()
    is_exchanged = (rng.random(passage_indices[-1] + 1) < exchanged_fraction)[passage_indices]
    for values in (view.keypoints, view.scores):
        values[is_exchanged] = values[is_exchanged][:, COCO.flip]
    return repair_facing(TrackCollector(lift_view(view)).build_track())


def resample_trial(trial: Trial, frame_positions: np.ndarray) -> Trial:
    """Return the trial at (T,) fractional frame indices."""
    positions = np.clip(frame_positions, 0, len(trial.joints) - 1)
    return replace(
        trial, joints=interpolate_rows(trial.joints, positions), head=trial.head[positions.astype(int)]
    )


def build_cyclic_trial(trial: Trial, rng: np.random.Generator) -> tuple[Trial, int] | None:
    """Repeat the trial's largest one-second movement on the spot, out and back; return it with its count.

    Each repetition has its own duration, amplitude and pause. The typical duration is from 1.2 to 9 s.
    """
    poses = trial.joints - trial.joints[:, :1]
    displacements = compute_norms(poses[MOCAP_FPS:] - poses[:-MOCAP_FPS]).max(1)
    path_lengths = np.convolve(compute_norms(np.diff(poses, axis=0)).max(1), np.ones(MOCAP_FPS), "valid")
    foot_travel = compute_norms(trial.joints[MOCAP_FPS:, ANKLES] - trial.joints[:-MOCAP_FPS, ANKLES]).min(1)
    hip_axes = np.diff(trial.joints[:, get_side_indices("hip")], axis=1)[:, 0]
    rotation = compute_norms(hip_axes[MOCAP_FPS:] - hip_axes[:-MOCAP_FPS]) / compute_norms(
        hip_axes[MOCAP_FPS:]
    )
    displacements *= (foot_travel < 0.1) & (rotation < 0.5) & (path_lengths < 1.6 * displacements)
    if displacements.max() < 0.35:
        return None
    count, duration = int(rng.integers(3, 9)), np.exp(rng.uniform(np.log(1.2), np.log(9)))
    phases = [np.zeros(MOCAP_FPS // 2)]
    for _ in range(count):
        angles = np.linspace(0, np.pi, round(duration * rng.uniform(0.85, 1.1) * MOCAP_FPS))
        phases += [rng.uniform(0.8, 1) * np.sin(angles) ** 2, np.zeros(int(rng.exponential(0.4) * MOCAP_FPS))]
    return resample_trial(trial, displacements.argmax() + MOCAP_FPS * np.concatenate(phases)), count


def find_still_segment(trial: Trial, duration_s: int = 6) -> Trial | None:
    """Return the first segment in which no joint is over 10 cm from its mean position."""
    length = duration_s * MOCAP_FPS
    for start in range(0, len(trial.joints) - length, MOCAP_FPS):
        joints = trial.joints[start : start + length]
        if compute_norms(joints - joints.mean(0)).max() < 0.1:
            return resample_trial(trial, start + np.arange(length))
    return None


def find_reference_strikes(trial: Trial) -> list[tuple[float, str]]:
    """Return the time and side where a swinging ankle slows to `STRIKE_SPEED_RATIO` of travel speed."""
    velocities = np.gradient(trial.joints[..., :2], axis=0) * MOCAP_FPS
    travel_speed = compute_norms(apply_low_pass(velocities[:, 0], MOCAP_FPS, 0.7))
    strikes = []
    for side, ankle in zip(("left", "right"), ANKLES, strict=True):
        excess = compute_norms(velocities[:, ankle]) - STRIKE_SPEED_RATIO * travel_speed
        for start, end in find_runs(excess > 0):
            if end < len(excess) and excess[start:end].max() > 0.5 and travel_speed[end] > 0.4:
                strikes.append((find_crossing(-excess, 0, end - 1, 1) / MOCAP_FPS, side))
    return sorted(strikes)


def find_reference_jumps(trial: Trial) -> list[tuple[float, float]]:
    """Return the middle time and the height of each flight from level ground, by the ankles' clearance."""
    lowest = trial.joints[:, ANKLES, 2].min(1)
    clearance = lowest - np.percentile(lowest, 20) - ANKLE_CLEARANCE_M
    jumps = []
    for start, end in find_runs(clearance > 0):
        takeoff, landing = (
            find_crossing(-clearance, 0, *search) / MOCAP_FPS for search in ((start, -1), (end - 1, 1))
        )
        height = GRAVITY_M_S2 * (landing - takeoff) ** 2 / 8
        pelvis = trial.joints[start:end, 0, 2]
        if (
            0.08 < height < 1
            and (pelvis - np.linspace(pelvis[0], pelvis[-1], len(pelvis))).max() > 0.4 * height
        ):
            jumps.append(((takeoff + landing) / 2, height))
    return jumps


def mirror_trial(trial: Trial) -> Trial:
    joints = trial.joints[:, BODY.flip] * np.float32([1, -1, 1])
    return replace(trial, joints=joints, head=trial.head * (-1, 1, -1, 1))


def graft_arms(trial: Trial, donor: Trial) -> Trial:
    """Return `trial` with the arm movement of `donor`, relative to the trunk."""
    joints, donor_joints = trial.joints.copy(), np.resize(donor.joints, trial.joints.shape)
    axes, donor_axes = (
        compute_body_axes(compute_lateral_axis(j), get_bone_vector(j, "pelvis", "thorax"))
        for j in (joints, donor_joints)
    )
    for shoulder in get_side_indices("shoulder"):
        arm = donor_joints[:, shoulder + 1 : shoulder + 3] - donor_joints[:, shoulder, None]
        joints[:, shoulder + 1 : shoulder + 3] = (
            joints[:, shoulder, None] + arm @ donor_axes.swapaxes(1, 2) @ axes
        )
    return replace(trial, joints=joints)


def scale_movement(trial: Trial, factor: float) -> Trial:
    """Scale each bone's movement about its mean direction, relative to the heading."""
    axes = compute_body_axes(compute_lateral_axis(trial.joints), UP)
    bones = TO_BONES @ trial.joints @ axes.swapaxes(1, 2)
    scaled = (
        normalize_vectors(bones.mean(0) + factor * (bones - bones.mean(0))) * compute_norms(bones)[..., None]
    )
    return replace(trial, joints=(trial.joints[:, :1] + TO_JOINTS @ scaled @ axes).astype(np.float32))


def hide_joints(track: PersonTrack, *names: str) -> PersonTrack:
    """Mark the joints whose name contains any of `names` as not visible."""
    return replace(track, visible=track.visible & ~np.isin(range(len(BODY)), BODY.find(*names)))


def cut_trial(trial: Trial, duration_s: float) -> Trial:
    """Return at most the first `duration_s` seconds."""
    return resample_trial(trial, np.arange(min(len(trial.joints), duration_s * MOCAP_FPS)))
