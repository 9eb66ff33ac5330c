"""Repairs the passages of a track in which the 2D model confused the person's front and back.

Left and right keypoints are then exchanged, which the lifter reads as a spin. The tracker's causal filter
undoes only a brief, clean exchange. Offline, one is recognized by its speed: the offsets between left and
right keypoints reverse faster than a body can turn.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from poise.analysis.signals import compute_moving_mean
from poise.core.body import TO_BONES, compute_norms
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.core.run_length import find_runs
from poise.core.skeleton import COCO
from poise.core.visibility import find_visible_joints
from poise.formats.person_track import PersonTrack, interpolate_rows
from poise.lifting.codec import DEFAULT_FOCAL_RATIO
from poise.lifting.sequence import lift

# For each pair of keypoints: the speed in m/s that its offset rarely exceeds, and its weight.
_PAIRS = {
    "shoulder": (5, 2),
    "hip": (3, 2),
    "elbow": (8, 1),
    "wrist": (11, 1),
    "knee": (6, 1),
    "ankle": (10, 1),
}
_MAX_SPEEDS, _PAIR_WEIGHTS = np.array(list(_PAIRS.values()), np.float32).T
_NOISE_M = 0.05
# A change of the offsets at `_MAX_SPEEDS` costs 1. A spin of two turns a second costs about 0.5.
_MAX_CHANGE_COST, _EXCHANGED_COST_PER_SECOND = 4.0, 0.7
_EXCHANGE_COST, _EXCHANGE_COST_AT_ERROR = 0.6, 0.2
_COLLAPSE_RATIO, _COLLAPSE_RADIUS_S = 0.65, 0.15  # of the offsets' size to its maximum before and after
_STEP_S, _MIN_ABRUPT_COST = 1 / 30, 1.0  # a change of this cost within this time is a tracking error
_MIN_STABLE_S, _MAX_INTERPOLATED_S = 0.1, 0.3  # between two errors
_MARGIN_S = 0.5  # around a repair, over which the lifter's output was affected


def repair_facing(track: PersonTrack) -> PersonTrack:
    """Return `track` with exchanged sides restored, their transitions interpolated, and both lifted again.

    The 3D feet are NaN in those passages.
    """
    is_exchanged, is_corrupt = find_exchanges(track)
    if not (is_exchanged | is_corrupt).any():
        return track
    points = np.dstack([track.keypoints, track.rays @ track.camera_axes[:, :2]])
    points[is_exchanged] = points[is_exchanged][:, track.skeleton.flip_pairs]
    known = np.flatnonzero(~is_corrupt)
    positions = np.interp(np.flatnonzero(is_corrupt), known, np.arange(len(known)))
    points[is_corrupt] = interpolate_rows(points[known], positions)
    joints = _lift_passages(track, points[..., 3:], points[..., 2], is_exchanged | is_corrupt)
    is_changed = (joints != track.joints).any((1, 2), keepdims=True)
    return replace(
        track,
        joints=joints,
        feet=None if track.feet is None else np.where(is_changed, np.nan, track.feet),
        visible=find_visible_joints(points[..., 2], track.skeleton),
        keypoints=points[..., :3].copy(),
    )


def find_exchanges(track: PersonTrack) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return (T,) where the sides are exchanged, and (T,) where they abruptly collapse onto each other."""
    left, right = (track.find_keypoints(*(f"{side}_{name}" for name in _PAIRS)) for side in ("left", "right"))
    offsets = (track.rays[:, left] - track.rays[:, right]) * track.depths[:, :1, None]
    scores = np.minimum(track.keypoints[:, left, 2], track.keypoints[:, right, 2])
    weights = _PAIR_WEIGHTS * (scores >= VISIBLE_SCORE)

    def compute_costs(before: NDArray[np.intp], after: NDArray[np.intp]) -> Floats:
        """Return (2, N) the costs of moving between these samples, without and with an exchange."""
        limits = _MAX_SPEEDS * (after - before)[:, None] / track.rate + _NOISE_M
        changes = np.array([compute_norms(offsets[after] + sign * offsets[before]) for sign in (-1, 1)])
        costs = np.minimum((changes / limits) ** 2, _MAX_CHANGE_COST)
        return (costs * np.minimum(weights[before], weights[after])).sum(2) / _PAIR_WEIGHTS.sum()

    # Smoothing and the model's indecision spread an exchange over several samples, which are skipped.
    indices, lag = np.arange(len(offsets)), max(round(_STEP_S * track.rate), 1)
    is_abrupt = compute_costs((indices - lag).clip(0), indices)[0] > _MIN_ABRUPT_COST
    is_skipped = _find_collapses(compute_norms(offsets) @ (_PAIR_WEIGHTS / _MAX_SPEEDS), track.rate)
    for previous, following in pairwise(np.flatnonzero(is_abrupt | is_skipped).tolist()):
        if following - previous <= _MIN_STABLE_S * track.rate:
            is_skipped[previous:following] = True
    intact = np.flatnonzero(~is_skipped)
    kept, exchanged = compute_costs(intact[:-1], intact[1:])
    has_error = (np.diff(intact) > 1) & (np.diff(is_abrupt.cumsum()[intact]) > 0)
    priors = np.where(has_error, _EXCHANGE_COST_AT_ERROR, _EXCHANGE_COST)
    states = _decode_states(exchanged - kept + priors, _EXCHANGED_COST_PER_SECOND / track.rate)
    is_exchanged, is_corrupt = np.zeros((2, len(offsets)), bool)
    is_exchanged[intact] = states
    for start, end in find_runs(is_skipped):
        is_exchanged[start:end] = is_exchanged[start - 1]
        if end - start <= _MAX_INTERPOLATED_S * track.rate:
            is_corrupt[start:end] = (
                is_exchanged[start] != is_exchanged[end] or is_abrupt[start : end + 1].any()
            )
    return is_exchanged, is_corrupt


def _find_collapses(sizes: Floats, rate: float) -> NDArray[np.bool_]:
    """Return where (T,) `sizes` are far below their maxima just before and just after."""
    radius = max(round(_COLLAPSE_RADIUS_S * rate), 1)
    maxima = sliding_window_view(np.pad(sizes, radius), radius).max(1)
    return sizes < _COLLAPSE_RATIO * np.minimum(maxima[: len(sizes)], maxima[radius + 1 :])


def _decode_states(switch_costs: Floats, sample_cost: float) -> list[bool]:
    """Return the cheapest N + 1 binary states, by Viterbi's algorithm.

    A change of state costs (N,) `switch_costs`, which may be negative, and each True costs `sample_cost`.
    """
    costs, margins = switch_costs.tolist(), [sample_cost]  # the cost of ending in True, minus that of False
    for cost in costs:
        margins.append(min(margins[-1], cost) - min(0, margins[-1] + cost) + sample_cost)
    states = [margins.pop() < 0]
    for cost, margin in zip(reversed(costs), reversed(margins), strict=True):
        states.append(margin < (cost if states[-1] else -cost))
    return states[::-1]


def _lift_passages(
    track: PersonTrack, rays: Floats, scores: Floats, is_repaired: NDArray[np.bool_]
) -> Floats:
    """Return `track.joints` with the bundled lifter's pose around the (T,) repaired samples.

    `rays` are the (T, K, 2) repaired keypoints at depth 1, and `scores` (T, K). The pelvis and the body's
    size are kept. The passages are lifted as one sequence, and each fades in and out over `_MARGIN_S`.
    """
    window = 2 * _MARGIN_S * track.rate
    is_affected = compute_moving_mean(is_repaired.astype(float), window) > 1e-6
    weights = (2 * compute_moving_mean(is_affected.astype(np.float32), window) - 1).clip(0)[is_affected]
    coco_indices, indices = COCO.match(track.skeleton)
    observations = np.zeros((len(weights), len(COCO), 3), np.float32)
    pixels = rays[is_affected] * DEFAULT_FOCAL_RATIO * max(track.size) + np.divide(track.size, 2)
    observations[:, coco_indices] = np.dstack([pixels, scores[is_affected]])[:, indices]
    lifted = lift(observations[..., :2], observations[..., 2], track.size, track.rate) @ track.camera_axes.T
    joints = track.joints.copy()
    poses = joints[is_affected] - joints[is_affected, :1]
    lifted *= compute_norms(TO_BONES @ poses).sum() / compute_norms(TO_BONES @ lifted).sum()
    joints[is_affected] += weights[:, None, None] * (lifted - poses)
    return joints
