"""When each foot is planted, for a camera that does not move."""

import numpy as np
from numpy.typing import NDArray

from poise.core.body import compute_norms
from poise.core.geometry import Floats
from poise.core.run_length import find_runs
from poise.lifting.track_fit import ANKLES, LIMB_JOINTS, TrackSamples

ANKLE_KEYPOINTS = [LIMB_JOINTS.index(joint) for joint in ANKLES]
MAX_CONTACT_STEP_S = 0.13  # at a lower frame rate a stance phase has too few frames
_VELOCITY_SPAN_S, _DEPTH_SPAN_S = 0.07, 0.3  # half of the central differences' intervals
# Each cue is certain contact up to its first value, and none from its second.
_IMAGE_SPEED_RANGE = (0.2, 0.5)  # m/s
_DEPTH_SPEED_RANGE = (0.5, 1.1)
_LIFT_RANGE_M = (0.1, 0.2)  # above the other ankle
_SWING_SPEED_FRACTION = 0.05  # of the other foot's speed, which is tolerated since one foot supports a step
_FREE_FALL_ACCELERATION = -5.0  # m/s^2
# A foot that is where it was has stayed there, if the interval is too short for a step or shows none.
_MAX_OUTLIER_S, _MAX_DROPOUT_S = 0.35, 1.0
_MAX_JITTER_M, _MIN_STEP_M = 0.07, 0.3
_SLIDE_SPAN_S, _MIN_SLIDE_SPEED, _SLIDE_WEIGHT = 0.4, 0.1, 0.2  # a slow slide or heel raise
_FOOT_TIME_CONSTANT_S = 0.15  # of a planted foot's orientation
_MAX_ROOT_SPEED = 0.7  # m/s of depth change that the lifter's error can explain, in a squat


def score_contacts(
    image_velocities: Floats,
    depth_velocities: Floats,
    root_velocities: Floats,
    heights: Floats,
    scores: Floats,
) -> Floats:
    """Return (N, 2) contact weights from 0 to 1 for the left and right ankle.

    Args:
        image_velocities: (N, 2, 2) of the keypoints, in m/s at the ankle's depth.
        depth_velocities: (N, 2) of the ankles relative to the pelvis.
        root_velocities: (N,) of the pelvis's depth, which is too noisy to add to them as it is.
        heights: (N, 2) of the ankles, along up.
        scores: (N, 2) of the keypoints, 0 where they are not visible.
    """
    image_speeds = compute_norms(image_velocities)
    is_still = np.interp(
        image_speeds - _SWING_SPEED_FRACTION * image_speeds[:, ::-1], _IMAGE_SPEED_RANGE, (1, 0)
    )
    speeds = np.abs(depth_velocities + root_velocities[:, None])
    # The slower foot is the reference for the other, since their difference is free of the root's error.
    relative_speeds = np.abs(depth_velocities - depth_velocities[:, ::-1]) * (speeds > speeds[:, ::-1])
    speeds = np.maximum(np.minimum(speeds, relative_speeds), speeds - _MAX_ROOT_SPEED)
    return (
        is_still
        * np.interp(speeds, _DEPTH_SPEED_RANGE, (1, 0))
        * np.interp(heights - heights[:, ::-1], _LIFT_RANGE_M, (1, 0))
        * (scores > 0)
    )


def detect_contacts(samples: TrackSamples, up: Floats) -> Floats:
    """Return the (T, 2) `score_contacts` of a track from central differences, with short dropouts filled."""
    times, ankles = samples.times, samples.joints[:, ANKLES]
    observations, depths = samples.observations[:, ANKLE_KEYPOINTS], samples.roots[:, 2]
    velocities = _differentiate(observations[..., :2], times, _VELOCITY_SPAN_S) * depths[:, None, None]
    contacts = score_contacts(
        velocities,
        _differentiate(ankles[..., 2], times, _VELOCITY_SPAN_S),
        _differentiate(depths, times, _DEPTH_SPAN_S),
        ankles @ up,
        observations[..., 2],
    )
    # At the apex of a jump the feet are still, but in free fall.
    contacts *= _differentiate(velocities @ up[:2], times, _VELOCITY_SPAN_S) > _FREE_FALL_ACCELERATION
    strides = ankles[:, 0, 2] - ankles[:, 1, 2]
    for side in (0, 1):
        for start, end in find_runs(contacts[:, side] < 1):
            if start and end < len(times) and (duration_s := times[end] - times[start]) <= _MAX_DROPOUT_S:
                gap = slice(start - 1, end + 1)
                # Distances of both keypoints from this foot's position, since their labels may be swapped.
                distances = depths[start] * compute_norms(
                    observations[gap, :, :2] - observations[start - 1, side, :2]
                )
                has_left = distances.min(1).max() > _MAX_JITTER_M or np.ptp(strides[gap]) > _MIN_STEP_M
                if distances[-1, side] <= _MAX_JITTER_M and (duration_s <= _MAX_OUTLIER_S or not has_left):
                    contacts[gap, side] = 1
        for start, end in find_runs(contacts[:, side] > _SLIDE_WEIGHT):
            if times[end - 1] - times[start] > 2 * _SLIDE_SPAN_S:
                run = contacts[start:end, side]
                run[_find_slides(times[start:end], observations[start:end, side, :2] * depths[start])] = (
                    _SLIDE_WEIGHT
                )
    return contacts * (np.gradient(times) <= MAX_CONTACT_STEP_S)[:, None]


def _find_slides(times: Floats, positions: Floats) -> NDArray[np.bool_]:
    """Return where the (T, 2) `positions` of one contact, in meters, move slowly but steadily."""
    slides = compute_norms(_differentiate(positions, times, _SLIDE_SPAN_S)) > _MIN_SLIDE_SPEED
    return slides & (times - times[0] > _SLIDE_SPAN_S / 2) & (times[-1] - times > _SLIDE_SPAN_S / 2)


def smooth_planted_feet(times: Floats, offsets: Floats, contacts: Floats, previous: Floats) -> Floats:
    """Low-pass filter the (T, 6, 3) `offsets` of foot points from their ankles, during (T, 2) `contacts`.

    The result continues the (P, 6, 3) `previous` results for the first P frames.
    """
    from scipy.linalg import solveh_banded

    weights = np.ones(len(times))
    weights[: len(previous)] = 1e9
    targets = np.concatenate([previous, offsets[len(previous) :]]).reshape(-1, 2, 9) * weights[:, None, None]
    for side in (0, 1):
        planted = np.minimum(contacts[:-1, side], contacts[1:, side])
        links = np.append(planted**4 * (_FOOT_TIME_CONSTANT_S / np.diff(times)) ** 2, 0)
        targets[:, side] = solveh_banded(
            [weights + links + np.roll(links, 1), -links], targets[:, side], lower=True
        )
    return targets.reshape(-1, 6, 3)


def _differentiate(values: Floats, times: Floats, span_s: float) -> Floats:
    """Return the slope of (T, ...) `values` from about `span_s` before each of `times` to as long after."""
    radius = max(1, round(span_s / np.median(np.diff(times))))
    before, after = (
        np.clip(np.arange(len(times)) + offset, 0, len(times) - 1) for offset in (-radius, radius)
    )
    return ((values[after] - values[before]).T / (times[after] - times[before])).T
