"""Clips of motion capture for the activity network, with the postures of occupants added."""

from dataclasses import replace

import numpy as np

from benchmarks.activity_labels import SPAN_FRAMES, derive_label
from poise.analysis.occupancy.activity import Activity
from poise.core.body import JOINT_INDICES, compute_norms, normalize_vectors
from poise.core.posture import compute_posture_margins
from poise.datasets.mocap import MOCAP_FPS, Trial
from poise.datasets.resting_poses import make_lying_trial, make_seated_trial

CLIP_RANGE_S = (3, 6)
REAL_SITTING_FRACTION = 0.14  # of the clips
LAP_HEIGHT_M, DESK_RANGE_M, COUNTER_RANGE_M = 0.08, (0.08, 0.32), (-0.1, 0.15)  # above the pelvis
UP = np.array([0.0, 0, 1])
ARM_JOINTS = [
    [JOINT_INDICES[f"{side}_{name}"] for name in ("shoulder", "elbow", "wrist")] for side in ("left", "right")
]


def compute_forward(joints: np.ndarray) -> np.ndarray:
    """Return the (..., 3) level direction that the hips of (..., 17, 3) joints face."""
    left = joints[..., JOINT_INDICES["left_hip"], :] - joints[..., JOINT_INDICES["right_hip"], :]
    return normalize_vectors(np.cross(left, UP))


def rest_forearms(trial: Trial, height_range: tuple[float, float], rng: np.random.Generator) -> Trial:
    """Put both forearms on a surface whose height above the pelvis, in meters, is within `height_range`."""
    joints, height = trial.joints.copy(), rng.uniform(*height_range)
    forward = compute_forward(joints[0])
    for (shoulder, elbow, wrist), outward in zip(ARM_JOINTS, np.cross([UP, -UP], forward), strict=True):
        upper_length, lower_length = compute_norms(joints[0, [elbow, wrist]] - joints[0, [shoulder, elbow]])
        upper_arm = rng.uniform(0, 0.9) * forward + rng.uniform(0, 0.4) * outward - (0, 0, 1)
        joints[:, elbow] = joints[:, shoulder] + upper_length * normalize_vectors(upper_arm)
        rise = np.clip((joints[0, 0, 2] + height - joints[0, elbow, 2]) / lower_length, -0.9, 0.9)
        heading = normalize_vectors(forward - rng.uniform(0, 1.5) * outward)
        joints[:, wrist] = joints[:, elbow] + lower_length * (np.sqrt(1 - rise**2) * heading + (0, 0, rise))
    return replace(trial, joints=joints)


def raise_hands_to_lap(trial: Trial) -> Trial:
    """Rotate each forearm forward whenever it hangs below the thighs of a seated trial."""
    joints, forward = trial.joints.copy(), compute_forward(trial.joints[0])
    for _, elbow, wrist in ARM_JOINTS:
        forearms = joints[:, wrist] - joints[:, elbow]
        lengths = compute_norms(forearms)[:, None]
        rise = np.clip((joints[:, :1, 2] + LAP_HEIGHT_M - joints[:, elbow, 2:]) / lengths, -0.95, 0.95)
        headings = normalize_vectors(forearms * (1, 1, 0) + 0.15 * forward)
        raised = lengths * (np.sqrt(1 - rise**2) * headings + rise * UP)
        joints[:, wrist] = joints[:, elbow] + np.where(forearms[:, 2:] < raised[:, 2:], raised, forearms)
    return replace(trial, joints=joints)


class ClipSampler:
    """Samples clips from `trials`, and sitting more often than it occurs in them."""

    def __init__(self, trials: list[Trial], rng: np.random.Generator) -> None:
        self._trials, self._rng = [trial for trial in trials if len(trial.joints) > SPAN_FRAMES], rng
        self._seconds, self._sitting_seconds = [], []
        for trial in self._trials:
            joints = trial.joints[::MOCAP_FPS]
            _, sitting = compute_posture_margins(joints - joints[:, :1], UP)
            is_still = compute_norms(np.diff(joints[:, 0], axis=0, prepend=np.inf)) < 0.1
            seconds = [(trial, second * MOCAP_FPS) for second in range(len(joints))]
            self._seconds += seconds
            self._sitting_seconds += [seconds[i] for i in np.flatnonzero((sitting > 0) & is_still)]

    def sample_clip(self, legs_hidden: bool) -> tuple[Trial, bool]:
        """Return a clip, and whether it is unmodified. A standing one may be given another posture."""
        rng = self._rng
        seconds = self._sitting_seconds if rng.random() < REAL_SITTING_FRACTION else self._seconds
        trial, frame = seconds[rng.integers(len(seconds))]
        length = rng.integers(*CLIP_RANGE_S) * MOCAP_FPS + 1
        start = max(min(frame - rng.integers(length), len(trial.joints) - length), 0)
        clip = trial.select_frames(slice(start, start + length))
        activity, movement_met = derive_label(clip.joints, len(clip.joints) - 1)
        is_in_place = np.ptp(clip.joints[:, 0], axis=0).max() < 0.5 and np.ptp(clip.joints[:, 0, 2]) < 0.15
        if activity is not Activity.STANDING or not is_in_place or rng.random() < 0.25:
            return clip, True
        variant = rng.random()
        if variant < 0.22 and movement_met < 1.5:
            return make_lying_trial(self._damp_movement(clip, 0.5), rng), False
        if variant < 0.62:
            return self._seat_clip(self._damp_movement(clip, 0.5)), False
        # Performers rarely hold still, unlike occupants. With the legs hidden, stillness suggests sitting.
        clip = self._damp_movement(clip, 0.15 if legs_hidden else 0.6)
        return rest_forearms(clip, COUNTER_RANGE_M, rng) if rng.random() < 0.35 else clip, False

    def _damp_movement(self, clip: Trial, probability: float) -> Trial:
        if self._rng.random() >= probability:
            return clip
        middle = clip.joints[len(clip.joints) // 2]
        return replace(clip, joints=middle + self._rng.uniform(0, 0.3) * (clip.joints - middle))

    def _seat_clip(self, clip: Trial) -> Trial:
        clip = make_seated_trial(clip, self._rng)
        if self._rng.random() < 0.5:
            return rest_forearms(clip, DESK_RANGE_M, self._rng)
        return raise_hands_to_lap(clip) if self._rng.random() < 0.85 else clip
