"""Foot strikes and toe-offs, from each foot's position relative to the pelvis.

Relative motion works on a treadmill and with a moving camera. A foot strikes when it is farthest forward
(Zeni et al. 2008), then moves backward at the travel speed, and leaves the ground as it loses that speed. In
a side view the left and right keypoints are often swapped, so events are timed on the leading and the
trailing foot, and the sides are assigned afterward.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from poise.analysis.motion.angles import (
    SIDES,
    UP,
    compute_body_axes,
    compute_lateral_axis,
    get_bone_vector,
    get_side_indices,
)
from poise.analysis.signals import apply_low_pass, compute_moving_mean, fill_gaps, find_crossing, find_peaks
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack

_CUTOFF_HZ = 6.0
_STRIKE_CUTOFF_HZ = 3.0  # from the front or back, a foot's forward position is mostly lifted depth
_MIN_STEP_LENGTH_M = 0.15
_MIN_STEP_S, _MAX_STEP_S = 0.2, 1.4
_MAX_STRIKE_CLEARANCE_M = 0.15  # above the other foot; a higher foot is kicking
_MIN_STANCE_SPEED_M_S = 0.3
_MIN_LIFT_AGREEMENT = 0.45
_SIDE_VOTE_COUNT = 9  # steps; a missed one changes the order of the sides after it
# Each pair is for running and for walking, which the step time distinguishes.
_RUN_AND_WALK_STEP_S = (0.4, 0.47)
_STRIKE_DELAYS_S = (0.025, 0.0)  # after the foot is farthest forward
_TOE_OFF_SPEEDS = (-0.7, -0.33)  # forward, relative to the pelvis, in units of the stance speed
_ANKLE_TOE_OFF_SPEEDS = (-0.5, 0.3)  # the ankle moves off before the toe


@dataclass(frozen=True)
class FootStrike:
    """One foot's contact with the ground. A value that was not observed is NaN."""

    time_s: float
    side: str  # "left" or "right"
    toe_off_s: float
    contact_time_s: float
    step_time_s: float  # since the other foot's strike; NaN for the first of a bout
    step_length_m: float


@dataclass(frozen=True)
class _Step:
    peak_index: int  # among all peaks of the distance between the feet
    strike_s: float
    other_toe_off_s: float  # of the trailing foot
    side: int  # of the leading foot, according to the keypoints
    length_m: float
    is_traveling: bool


def find_foot_strikes(track: PersonTrack, joints: Floats, foot_offsets: Floats | None) -> list[FootStrike]:
    """Find the steps of walking and running, in bouts of at least two alternating strikes.

    Args:
        track: Gives the times and the visibility.
        joints: (T, 17, 3) filtered joints relative to the pelvis.
        foot_offsets: (T, 2, 2, 3) heels and toes relative to their ankle, NaN where unknown; or None.
    """
    ankle_indices = get_side_indices("ankle")
    is_visible = track.visible[:, ankle_indices].all(1)
    direction, is_stepping, is_traveling = _find_travel_direction(track, joints)
    # The lifter blurs swapped legs together, so the keypoints are placed at its depths instead.
    keypoint_indices = track.find_keypoints("left_ankle", "right_ankle", "left_hip", "right_hip")
    points = track.rays[:, keypoint_indices] * track.depths[:, ankle_indices + get_side_indices("hip"), None]
    ankles = points[:, :2] - points[:, 2:].mean(1, keepdims=True)
    positions = np.einsum("tsc,tc->ts", ankles, direction)
    offsets = np.full((len(joints), 2, 2), np.nan)
    if foot_offsets is not None:
        offsets = np.einsum("tspc,tc->tsp", foot_offsets, direction)
    leading_sides = positions.argmax(1)
    order = np.arange(len(joints))[:, None], np.column_stack([leading_sides, 1 - leading_sides])
    positions, offsets = positions[order], offsets[order]
    reach = positions[:, 0] + _fill_offsets(offsets[:, 0, 0])
    heel_velocity = np.gradient(apply_low_pass(reach, track.rate, _STRIKE_CUTOFF_HZ))
    positions = apply_low_pass(positions, track.rate, _CUTOFF_HZ)
    ankle_velocities = np.gradient(positions, axis=0) * track.rate
    toe_velocity = np.gradient(positions[:, 1] + offsets[:, 1, 1]) * track.rate
    separation = positions[:, 0] - positions[:, 1]
    padded = np.pad(apply_low_pass(separation, track.rate, 4), 1)  # lets a peak near either end count
    peaks = find_peaks(padded, 0.8 * _MIN_STEP_LENGTH_M, 2 * _MAX_STEP_S * track.rate) - 1

    if len(peaks) < 2:
        return []

    steps = []
    radius = max(round(_MAX_STEP_S * track.rate / 2), 1)
    for index, peak in enumerate(peaks.tolist()):
        start = max(peak - radius, (peaks[index - 1] + peak) // 2 if index else 0)
        end = min(
            peak + radius, (peaks[index + 1] + peak) // 2 if index + 1 < len(peaks) else len(joints) - 1
        )
        window = slice(start, end + 1)
        if not (is_visible[window].mean() > 0.7 and is_visible[peak] and is_stepping[peak]):
            continue
        step_s = float(np.median(np.diff(peaks[max(index - 2, 0) : index + 3]))) / track.rate
        swing = int(heel_velocity[start : peak + 1].argmax())
        strike = find_crossing(-heel_velocity[window], 0, swing, 1)
        if not strike > 0:
            continue
        strike += float(np.interp(step_s, _RUN_AND_WALK_STEP_S, _STRIKE_DELAYS_S)) * track.rate
        toe_off = _time_toe_off(ankle_velocities[window], toe_velocity[window], step_s)
        sample = min(start + round(strike), end)
        side = int(leading_sides[sample])
        clearance = joints[sample, ankle_indices[side], 2] - joints[sample, ankle_indices[1 - side], 2]
        if separation[sample] > _MIN_STEP_LENGTH_M and clearance < _MAX_STRIKE_CLEARANCE_M:
            strike_s, toe_off_s = (float(track.times[start]) + n / track.rate for n in (strike, toe_off))
            steps.append(
                _Step(index, strike_s, toe_off_s, side, float(separation[sample]), is_traveling[peak])
            )
    return [strike for bout in _split_bouts(steps) for strike in _describe_bout(bout)]


def compute_cadence(strikes: list[FootStrike]) -> float:
    """Return steps per minute, from the median stride; NaN without steps."""
    step_times = np.array([strike.step_time_s for strike in strikes])
    for times in ((step_times[1:] + step_times[:-1]) / 2, step_times):
        if np.isfinite(times).any():
            return 60 / float(np.nanmedian(times))
    return np.nan


def mark_gait(track: PersonTrack, strikes: list[FootStrike]) -> NDArray[np.bool_]:
    """Return (T,) whether each sample is within a step of walking or running."""
    is_gait = np.zeros(len(track.times), bool)
    for strike in strikes:
        if np.isfinite(step := strike.step_time_s):
            start, end = (track.find_sample_index(strike.time_s + n * step) for n in (-2, 1))
            is_gait[start : end + 1] = True
    return is_gait


def _find_travel_direction(
    track: PersonTrack, joints: Floats
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the (T, 3) direction of travel, and (T,) whether there is gait and whether it covers ground."""
    heading = compute_body_axes(apply_low_pass(compute_lateral_axis(joints), track.rate, 0.7), UP)[:, 0]
    # In forward gait the higher foot moves forward, even on a treadmill. In a lunge it moves both ways.
    separation = get_bone_vector(joints, "right_ankle", "left_ankle")
    lift = separation[:, 2] * np.gradient((separation * heading).sum(1))
    speed = (np.gradient(track.joints[:, 0], axis=0) * heading).sum(1) * track.rate
    signals = np.stack([lift, np.abs(lift), speed], 1)
    lift, lift_magnitude, speed = compute_moving_mean(signals, 2.5 * track.rate).T
    is_forward = lift > _MIN_LIFT_AGREEMENT * lift_magnitude
    is_traveling = np.abs(speed) > _MIN_STANCE_SPEED_M_S
    is_backward = ~is_forward & is_traveling & (speed < 0)
    return np.where(is_backward[:, None], -heading, heading), is_forward | is_traveling, is_traveling


def _fill_offsets(offsets: Floats) -> Floats:
    """Interpolate the gaps of (T,) offsets from the ankle; without any, use the ankle itself."""
    return fill_gaps(offsets) if np.isfinite(offsets).any() else np.zeros(len(offsets))


def _time_toe_off(ankle_velocities: Floats, toe_velocity: Floats, step_s: float) -> float:
    """Return the fractional index of the trailing foot's toe-off, or NaN.

    Takes the (T, 2) forward velocities of the leading and trailing ankle, and (T,) that of the trailing toe,
    from one crossing of the legs to the next.
    """
    middle = len(toe_velocity) // 2
    stance_velocities = np.append(ankle_velocities[:middle, 1], ankle_velocities[middle:, 0])
    stance_speed = -float(np.percentile(stance_velocities, 35))
    has_toe = np.isfinite(toe_velocity).all()
    velocity = toe_velocity if has_toe else ankle_velocities[:, 1]
    speeds = _TOE_OFF_SPEEDS if has_toe else _ANKLE_TOE_OFF_SPEEDS
    threshold = stance_speed * float(np.interp(step_s, _RUN_AND_WALK_STEP_S, speeds))
    # The search starts in swing, where the speed is far from the threshold, and so ignores noise in stance.
    swing = middle + int(velocity[middle:].argmax())
    if stance_speed < _MIN_STANCE_SPEED_M_S or velocity[swing] <= threshold:
        return np.nan
    return find_crossing(-velocity, -threshold, swing, -1)


def _split_bouts(steps: list[_Step]) -> list[list[_Step]]:
    """Return the runs of at least two consecutive steps."""
    bouts = [steps[:1]]
    for previous, step in pairwise(steps):
        if (
            step.peak_index == previous.peak_index + 1
            and _MIN_STEP_S < step.strike_s - previous.strike_s < _MAX_STEP_S
        ):
            bouts[-1].append(step)
        else:
            bouts.append([step])
    # Lunges with one leg neither change the leading side nor cover ground.
    return [
        bout
        for bout in bouts
        if len({step.side for step in bout}) == 2 or sum(step.is_traveling for step in bout) >= 3
    ]


def _describe_bout(bout: list[_Step]) -> Iterator[FootStrike]:
    """Alternate the sides in the order that most nearby steps agree with."""
    first_sides = np.array([(step.side + index) % 2 for index, step in enumerate(bout)], float)
    first_sides = compute_moving_mean(first_sides, _SIDE_VOTE_COUNT - 1) > 0.5
    for index, (step, first_side) in enumerate(zip(bout, first_sides.tolist(), strict=True)):
        toe_off_s = bout[index + 1].other_toe_off_s if index + 1 < len(bout) else np.nan
        yield FootStrike(
            time_s=step.strike_s,
            side=SIDES[(first_side + index) % 2],
            toe_off_s=toe_off_s,
            contact_time_s=toe_off_s - step.strike_s,
            step_time_s=step.strike_s - bout[index - 1].strike_s if index else np.nan,
            step_length_m=step.length_m,
        )
