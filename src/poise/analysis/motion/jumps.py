"""Jumps, with their height from the flight time: h = g t² / 8."""

from dataclasses import dataclass

import numpy as np

from poise.analysis.motion.angles import SIDES, get_side_indices
from poise.analysis.signals import apply_low_pass, find_crossing, find_peaks
from poise.core.body import compute_norms
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack

GRAVITY_M_S2 = 9.81
ANKLE_CLEARANCE_M = 0.09  # how far plantar flexion lifts the ankle before the toes leave the ground
_FLIGHT_RANGE_S = (0.2, 1.2)
_CUTOFF_HZ = 10.0
_GROUND_SEARCH_S, _GROUND_PERCENTILE = 0.3, 25  # before take-off and after landing
_DISTANCE_CUTOFF_HZ = 0.3  # distance is far noisier than the direction of a keypoint
_LEVEL_TOLERANCE_M = 0.1  # two ankles this close in height are averaged, which halves their noise variance
_BALLISTIC_RATIO_RANGE = (0.4, 2.5)  # of the trunk's rise to the height that the flight time gives


@dataclass(frozen=True)
class Jump:
    """One flight, from take-off to landing."""

    start_s: float
    end_s: float
    flight_time_s: float
    height_m: float


def find_jumps(track: PersonTrack) -> list[Jump]:
    """Find the flights in which both feet clear the ground and the trunk follows a ballistic arc.

    A height is a keypoint's slope from the camera times its horizontal distance. Unlike the depth along a
    tilted camera's axis, that distance does not change as the person rises.
    """
    ankle_indices = get_side_indices("ankle")
    distances = compute_norms(track.joints[:, [0, *ankle_indices], :2])
    pelvis_distance = apply_low_pass(distances[:, 0], track.rate, _DISTANCE_CUTOFF_HZ)
    ankle_offsets = apply_low_pass(distances[:, 1:] - distances[:, :1], track.rate, _DISTANCE_CUTOFF_HZ)
    ankle_distances = pelvis_distance[:, None] + ankle_offsets
    ankle_slopes = _compute_slopes(track, "ankle")
    trunk_height = _compute_slopes(track, "hip", "shoulder").mean(1) * pelvis_distance
    radius, search_count = (max(round(s * track.rate), 1) for s in (_FLIGHT_RANGE_S[1], _GROUND_SEARCH_S))
    jumps: list[Jump] = []
    lowest_ankle = _combine_ankles(ankle_slopes * ankle_distances)
    for peak in find_peaks(lowest_ankle, ANKLE_CLEARANCE_M, 1.6 * track.rate).tolist():
        window = slice(max(peak - radius, 0), peak + radius)
        height = _combine_ankles(ankle_slopes[window] * ankle_distances[peak])
        ends = _time_flight(lowest_ankle[window], height, peak - window.start, search_count) + window.start
        flight_time = float(ends[1] - ends[0]) / track.rate
        if not _FLIGHT_RANGE_S[0] <= flight_time <= _FLIGHT_RANGE_S[1]:
            continue
        flight = slice(round(ends[0]), round(ends[1]) + 1)
        before, after = (
            slice(max(flight.start - search_count, 0), flight.start + 1),
            slice(flight.stop - 1, flight.stop + search_count),
        )
        jump_height = GRAVITY_M_S2 * flight_time**2 / 8
        arc = trunk_height[flight]
        ratio = (arc - np.linspace(arc[0], arc[-1], len(arc))).max() / jump_height
        start_s = float(track.times[flight.start] + (ends[0] - flight.start) / track.rate)
        if (
            _BALLISTIC_RATIO_RANGE[0] < ratio < _BALLISTIC_RATIO_RANGE[1]
            and track.visible[flight][:, ankle_indices].mean(0).min() > 0.5
            and all(track.visible[span][:, ankle_indices].mean() > 0.6 for span in (before, after))
            and (not jumps or start_s > jumps[-1].end_s)
        ):
            jumps.append(Jump(start_s, start_s + flight_time, flight_time, jump_height))
    return jumps


def _compute_slopes(track: PersonTrack, *names: str) -> Floats:
    """Return (T, 2 n) each left and right keypoint's height relative to the camera, per horizontal meter."""
    rays = track.rays[:, track.find_keypoints(*(f"{side}_{name}" for name in names for side in SIDES))]
    return apply_low_pass(
        rays[..., 2] / np.maximum(compute_norms(rays[..., :2]), 0.1), track.rate, _CUTOFF_HZ
    )


def _combine_ankles(heights: Floats) -> Floats:
    """Return the (T,) height of the lower of (T, 2) ankles, or their mean where they are about level."""
    return np.minimum(heights.mean(1), heights.min(1) + _LEVEL_TOLERANCE_M / 2)


def _time_flight(coarse_height: Floats, height: Floats, apex: int, search_count: int) -> Floats:
    """Return the fractional indices of take-off and landing around `apex`, or NaN.

    Args:
        coarse_height: (T,) the ankles' height at their estimated distance, for the first estimate.
        height: (T,) their height at a fixed distance. It is more precise, but travel shifts the ground's
            level in it, so that level is interpolated from take-off to landing.
        apex: The index of the highest sample.
        search_count: The number of samples on each side that give the ground's level.
    """
    base = max(coarse_height[: apex + 1].min(), coarse_height[apex:].min())
    half_height = min(coarse_height[apex] - base, 1) / 2
    ends = np.array(
        [find_crossing(coarse_height[apex] - coarse_height, half_height, apex, s) for s in (-1, 1)]
    )
    if not ends[0] < ends[1]:
        return ends
    levels = [
        np.percentile(height[round(end) :: step][: search_count + 1], _GROUND_PERCENTILE)
        for end, step in zip(ends.tolist(), (-1, 1), strict=True)
    ]
    clearance = height - np.interp(np.arange(len(height)), ends, levels)
    return np.array([find_crossing(-clearance, -ANKLE_CLEARANCE_M, apex, step) for step in (-1, 1)])
