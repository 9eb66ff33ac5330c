"""Choosing the clips of motion capture that are reposed into scarce postures."""

from functools import partial

import numpy as np

from poise.core.posture import compute_posture_margins
from poise.datasets.exercise_poses import make_raised_arms_trial, make_squatting_trial
from poise.datasets.mocap import Trial
from poise.datasets.resting_poses import make_lying_trial, make_seated_trial

_CLIP_FRAMES = 60
_UP = np.array([0, 0, 1], np.float32)
# Each edit of a standing clip, its probability, and the probability that the arms are raised first.
_EDITS = (
    (make_seated_trial, 0.3, 0.05),
    (make_lying_trial, 0.1, 0.1),
    (make_squatting_trial, 0.17, 0.3),
    (partial(make_squatting_trial, max_depth=0), 0.1, 0.5),
    (lambda clip, _: clip, 0.05, 1.0),
)


def synthesize_trials(trials: list[Trial], references: list[Trial] | None = None) -> list[Trial]:
    """Return reposed copies of the two-second clips in which the performer stands still.

    Args:
        references: The same motions on another skeleton. They decide which clips stand still, so that both
            versions give corresponding copies.
    """
    rng, copies = np.random.default_rng(0), []
    for trial, reference in zip(trials, references or trials, strict=True):
        for start in range(0, len(trial.joints) - _CLIP_FRAMES + 1, _CLIP_FRAMES):
            frames = slice(start, start + _CLIP_FRAMES)
            if not _is_standing_still(reference.joints[frames]):
                continue
            clip = trial.select_frames(frames)
            copies += [
                repose(make_raised_arms_trial(clip, rng) if rng.random() < arm_probability else clip, rng)
                for repose, probability, arm_probability in _EDITS
                if rng.random() < probability
            ]
    return copies


def _is_standing_still(joints: np.ndarray) -> bool:
    travel = np.ptp(joints[:, [0, 8]], axis=0).max()
    return bool(travel < 0.25 and max(map(np.max, compute_posture_margins(joints, _UP))) < -0.2)
