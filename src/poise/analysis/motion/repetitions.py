"""Repetitions of any cyclic exercise, at any tempo and with pauses.

Every excursion of every joint angle is a candidate. Nearby candidates whose whole-body movement is similar
form a set. The sets that explain the most movement are counted again on the whole pose, projected onto their
mean displacement, which is far less noisy than one angle. No two repetitions overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from poise.analysis.motion.angles import (
    SIDES,
    UP,
    compute_body_axes,
    compute_joint_angles,
    compute_lateral_axis,
    get_bone_vector,
    get_side_indices,
)
from poise.analysis.signals import (
    apply_low_pass,
    compute_moving_mean,
    compute_nan_mean,
    fill_gaps,
    find_excursions,
)
from poise.core.body import compute_norms, normalize_vectors
from poise.core.geometry import Floats
from poise.core.poses import VISIBLE_SCORE
from poise.formats.person_track import PersonTrack

MAX_REPETITION_S = 12.0
_MIN_REPETITION_S = 0.3
_MAX_REST_S = 8.0  # between two repetitions of one set
_CUTOFF_HZ = 3.0
_MIN_SAMPLE_RATE = 14  # a faster track is decimated
_MIN_RANGE_DEG = 20.0
_RECOUNT_PROMINENCE = 0.3  # relative to the range of the projection
_RECOUNT_SMOOTHING = 0.25  # relative to a repetition's duration; removes brief tracking errors
_RECOUNT_MARGIN_S = 45.0  # searched before and after a set
_MIN_DISPLACEMENT_M = 0.12  # of the joint that moves most
_MIN_PAIR_DISPLACEMENT_M = 0.3  # the same, for a set of only two
_MIN_IMAGE_FRACTION = 2 / 3  # of those, in the image plane; a still person's lifted depth can drift
_MIN_COSINE = 0.7  # between two repetitions' displacements
_MAX_PEAK_DISTANCE = 0.7  # between their extreme poses, relative to the larger displacement
_MIN_SIZE_RATIO, _MIN_DURATION_RATIO = 0.4, 0.3
_INVERTED_WEIGHT = 0.75  # of a reading whose extreme is nearer the neutral pose than its start is
_LOOKBACK_COUNT = 4  # candidates of other movements may lie between two repetitions
_DEGREES_PER_METER = 100  # puts the distance between the wrists on the angles' scale
_COMPONENT_COUNT, _COMPONENT_WEIGHT = 3, 0.25  # principal components find a movement that no angle shows


@dataclass(frozen=True)
class Repetition:
    """One movement from the starting pose to its extreme and back."""

    start_s: float
    end_s: float
    peak_s: float  # the time of the extreme
    set_index: int  # from 0; a set is a run of one exercise
    angle: str  # the one that the values below describe; without a side, the mean of left and right
    peak_deg: float
    range_deg: float
    peak_speed_deg_s: float
    depth_m: float  # how far the pelvis sinks toward the feet; NaN if they are not visible


@dataclass(frozen=True, eq=False)
class _PoseSequence:
    poses: Floats  # (T, 17, 3) relative to the pelvis and the heading
    visible_counts: NDArray[np.int32]  # (T + 1, 17) cumulative, for the visibility of any span
    rate: float


@dataclass(eq=False)
class _CandidateSet:
    spans: NDArray[np.intp]  # (N, 3) sample indices of start, peak and end
    displacement: Floats  # (51,) the mean change of pose from start to peak
    weight: float


def find_repetitions(
    track: PersonTrack, joints: Floats, angles: dict[str, Floats], is_gait: NDArray[np.bool_]
) -> list[Repetition]:
    """Find the repetitions, in sets of at least two. Strides of walking and running are not counted.

    Args:
        track: Gives the times and the visibility.
        joints: (T, 17, 3) filtered joints relative to the pelvis.
        angles: (T,) degrees by name, NaN where not visible.
        is_gait: (T,) the samples of walking or running.
    """
    stride = max(int(track.rate / _MIN_SAMPLE_RATE), 1)
    smoothed, visible = apply_low_pass(joints, track.rate, _CUTOFF_HZ)[::stride], track.visible[::stride]
    rate = track.rate / stride
    axes = compute_body_axes(apply_low_pass(compute_lateral_axis(smoothed), rate, 0.15), UP)
    poses = smoothed @ axes.swapaxes(1, 2).astype(np.float32)
    sequence = _PoseSequence(poses, np.pad(visible.cumsum(0, np.int32), [(1, 0), (0, 0)]), rate)
    smoothed_angles = _add_side_means(compute_joint_angles(smoothed, visible))
    total_flexion = np.nansum([np.abs(values) for values in smoothed_angles.values()], 0)
    candidates = []
    for (signal, weight), sign in product(_iterate_signals(smoothed_angles, poses, visible), (1, -1)):
        for candidate in _find_sets(sign * signal, _MIN_RANGE_DEG, sequence):
            start, peak, end = total_flexion[candidate.spans].mean(0)
            candidate.weight *= weight * (1 if peak > (start + end) / 2 else _INVERTED_WEIGHT)
            candidates.append(candidate)
    sets = [(stride * np.array(s)).tolist() for s in _select_sets(candidates, sequence, is_gait[::stride])]
    sets = [
        spans
        for spans in sets
        if _measure_image_displacement(track, spans)
        >= _MIN_IMAGE_FRACTION * _get_min_displacement(len(spans))
    ]
    angles = _add_side_means(angles)
    ankle_indices = get_side_indices("ankle")
    pelvis_height = np.where(
        track.visible[:, ankle_indices].any(1), -joints[:, ankle_indices, 2].min(1), np.nan
    )
    repetitions = [
        repetition
        for index, spans in enumerate(sorted(sets))
        for repetition in _measure_set(track, index, spans, angles, pelvis_height)
    ]
    return sorted(repetitions, key=lambda repetition: repetition.start_s)


def _select_sets(
    candidates: list[_CandidateSet], sequence: _PoseSequence, is_gait: NDArray[np.bool_]
) -> list[list[list[int]]]:
    """Greedily keep the heaviest sets' spans. Rests may hold only a different movement of similar size."""
    is_taken, frame_set_indices = is_gait.copy(), np.full(len(is_gait), -1)
    sets: list[list[list[int]]] = []
    displacements: list[Floats] = []

    def list_free_spans(candidate: _CandidateSet) -> list[list[int]]:
        size, peaks = compute_norms(candidate.displacement), candidate.spans[:, 1]
        is_free = ~is_taken[peaks]
        for earlier_set_index in set(frame_set_indices[peaks[is_free]].tolist()) - {-1}:
            earlier_size = compute_norms(displacements[earlier_set_index])
            cosine = candidate.displacement @ displacements[earlier_set_index] / (size * earlier_size)
            if size < 0.7 * earlier_size or not -0.5 < cosine < 0.9:
                is_free &= frame_set_indices[peaks] != earlier_set_index
        spans = [s for s in candidate.spans[is_free].tolist() if is_taken[s[0] : s[2]].mean() < 0.3]
        return spans if len(spans) >= 2 + (len(spans) < len(candidate.spans)) else []

    for seed in sorted(candidates, key=lambda candidate: -candidate.weight):
        if list_free_spans(seed) and (spans := list_free_spans(candidate := _recount_set(seed, sequence))):
            frame_set_indices[spans[0][0] : spans[-1][2]] = len(sets)
            sets.append(spans)
            displacements.append(candidate.displacement)
            for start, _, end in spans:
                is_taken[start:end] = True
    return sets


def _recount_set(seed: _CandidateSet, sequence: _PoseSequence) -> _CandidateSet:
    """Return the set that the projection onto `seed`'s displacement shows, or `seed` if it shows none.

    The opposite reading, with start and extreme exchanged, is taken if it has more repetitions.
    """
    first, last = seed.spans[0, 0], seed.spans[-1, 2]
    margin = round(_RECOUNT_MARGIN_S * sequence.rate)
    offset = max(first - margin, 0)
    window = _PoseSequence(
        sequence.poses[offset : last + margin], sequence.visible_counts[offset:], sequence.rate
    )
    projection: Floats = window.poses.reshape(len(window.poses), -1) @ normalize_vectors(seed.displacement)
    duration = np.median(seed.spans[:, 2] - seed.spans[:, 0])
    projection = compute_moving_mean(projection, _RECOUNT_SMOOTHING * duration)
    prominence = _RECOUNT_PROMINENCE * float(np.ptp(projection[first - offset : last - offset + 1]))
    readings = [
        replace(reading, spans=reading.spans + offset)
        for sign in (1, -1)
        for reading in _find_sets(sign * projection, prominence, window)
        if reading.spans[0, 0] + offset < last and reading.spans[-1, 2] + offset > first
    ]
    return max(readings, key=lambda reading: len(reading.spans), default=seed)


def _get_min_displacement(repetition_count: int) -> float:
    return _MIN_DISPLACEMENT_M if repetition_count > 2 else _MIN_PAIR_DISPLACEMENT_M


def _measure_image_displacement(track: PersonTrack, spans: list[list[int]]) -> float:
    """Return the largest mean displacement of a keypoint from the start, in meters at the person.

    It is invariant to left-right swaps. Limbs that really trade places are displaced halfway to the peak.
    """
    starts, peaks, ends = np.transpose(spans)
    indices, flip = np.array([starts, (starts + peaks) // 2, peaks, ends]), track.skeleton.flip
    is_visible = (track.keypoints[indices, :, 2] >= VISIBLE_SCORE).all(0)
    rays = track.rays[indices]
    partners = np.where(is_visible[:, flip, None], rays[:, :, flip], rays)
    pairs = np.stack([np.minimum(rays, partners), np.maximum(rays, partners)], 1)
    weights = track.depths[peaks, :1] * is_visible / np.maximum(is_visible.sum(0), len(spans) / 2)
    displacements = (pairs[1:3] - (pairs[0] + pairs[3]) / 2) * weights[..., None]
    return float(compute_norms(displacements.sum(2)).max())


def _add_side_means(angles: dict[str, Floats]) -> dict[str, Floats]:
    """Return the angles that are magnitudes, with the mean of each pair under its name without a side."""
    angles = {name: values for name, values in angles.items() if "plane" not in name}
    names = [name.removeprefix("left_") for name in angles if name.startswith("left_")]
    return {
        name: compute_nan_mean(np.array([angles[f"{s}_{name}"] for s in SIDES])) for name in names
    } | angles


def _iterate_signals(
    angles: dict[str, Floats], poses: Floats, visible: NDArray[np.bool_]
) -> Iterator[tuple[Floats, float]]:
    """Yield (T,) signals on a scale of degrees, interpolated where not visible, and their weights."""
    wrist_distance = _DEGREES_PER_METER * compute_norms(get_bone_vector(poses, "left_wrist", "right_wrist"))
    wrist_distance[~visible[:, get_side_indices("wrist")].all(1)] = np.nan
    for signal in (*angles.values(), wrist_distance):
        if np.isfinite(signal).any():
            yield fill_gaps(signal), 1
    centered = ((poses - poses.mean(0)) * visible.mean(0, np.float32)[:, None]).reshape(len(poses), -1)
    for component in np.linalg.eigh(centered.T @ centered).eigenvectors.T[-_COMPONENT_COUNT:]:
        yield _DEGREES_PER_METER * centered @ component, _COMPONENT_WEIGHT


def _find_sets(signal: Floats, min_range: float, sequence: _PoseSequence) -> Iterator[_CandidateSet]:
    """Group the excursions of (T,) `signal` by the similarity of their poses."""
    poses, visible_counts, rate = sequence.poses, sequence.visible_counts, sequence.rate
    spans, ranges = find_excursions(signal, min_range, 2 * MAX_REPETITION_S * rate)
    if len(spans) < 2:
        return
    starts, peaks, ends = spans.T
    is_visible = (visible_counts[ends + 1] - visible_counts[starts]) > 0.5 * (ends + 1 - starts)[:, None]
    displacements = (poses[peaks] - (poses[starts] + poses[ends]) / 2) * is_visible[..., None]
    durations, max_displacements = (ends - starts) / rate, compute_norms(displacements).max(1)
    is_valid = (durations >= _MIN_REPETITION_S) & (durations <= MAX_REPETITION_S)
    is_valid &= max_displacements >= _MIN_DISPLACEMENT_M
    spans, ranges, is_visible, displacements, durations, max_displacements = (
        values[is_valid]
        for values in (spans, ranges, is_visible, displacements, durations, max_displacements)
    )
    peak_poses, labels = poses[spans[:, 1]], np.arange(len(spans))
    predecessors, similarities = labels.copy(), np.zeros(len(spans))
    for lag in range(min(_LOOKBACK_COUNT, len(spans) - 1), 0, -1):  # the nearest match is assigned last
        a, b = slice(None, -lag), slice(lag, None)
        mask = (is_visible[a] & is_visible[b])[..., None]
        first, second, offset = (
            (values * mask).reshape(len(mask), -1)
            for values in (displacements[a], displacements[b], peak_poses[a] - peak_poses[b])
        )
        sizes = np.array([compute_norms(first), compute_norms(second)]) + 1e-9
        cosines = (first * second).sum(1) / sizes.prod(0)
        rests = (spans[b, 0] - spans[a, 2]) / rate
        shorter, longer = np.sort([durations[a], durations[b]], 0)
        is_match = (cosines > _MIN_COSINE) & (compute_norms(offset) < _MAX_PEAK_DISTANCE * sizes.max(0))
        is_match &= (sizes.min(0) > _MIN_SIZE_RATIO * sizes.max(0)) & (shorter > _MIN_DURATION_RATIO * longer)
        is_match &= (rests > -0.3 * shorter) & (rests < np.minimum(_MAX_REST_S, 4 * longer))
        predecessors[b][is_match] = labels[a][is_match]
        similarities[b][is_match] = cosines[is_match]
    groups: dict[int, list[int]] = {}
    for index, predecessor in enumerate(predecessors.tolist()):
        labels[index] = labels[predecessor]
        groups.setdefault(int(labels[index]), []).append(index)
    weights = compute_norms(displacements.reshape(len(spans), 51)) * np.sqrt(ranges)
    for members in groups.values():
        if len(members) >= 2 and max_displacements[members].min() >= _get_min_displacement(len(members)):
            weight = weights[members].sum() * similarities[members[1:]].mean() ** 2
            yield _CandidateSet(spans[members], displacements[members].mean(0).ravel(), weight)


def _measure_set(
    track: PersonTrack,
    set_index: int,
    spans: list[list[int]],
    angles: dict[str, Floats],
    pelvis_height: Floats,
) -> Iterator[Repetition]:
    """Describe each repetition by the angle that moves most in the set, favoring knees and pairs."""

    def compute_range(values: Floats) -> float:
        return float(np.fmax.reduce(values) - np.fmin.reduce(values))

    def compute_salience(name: str) -> float:
        ranges = [compute_range(angles[name][start : end + 1]) for start, _, end in spans[:20]]
        preference = (1.6 if "knee" in name else 1) * (1 if name.startswith(SIDES) else 1.3)
        return preference * float(np.nan_to_num(ranges).mean())

    name = max(angles, key=compute_salience)
    changes = [angles[name][peak] - angles[name][[start, end]].mean() for start, peak, end in spans]
    sign = -1 if np.nansum(changes) < 0 else 1
    for start, peak, end in spans:
        values = angles[name][start : end + 1]
        if np.isfinite(values).any():
            peak = start + int(np.nanargmax(sign * values))
        heights = pelvis_height[start : end + 1]
        yield Repetition(
            start_s=float(track.times[start]),
            end_s=float(track.times[end]),
            peak_s=float(track.times[peak]),
            set_index=set_index,
            angle=name,
            peak_deg=float(angles[name][peak]),
            range_deg=compute_range(values),
            peak_speed_deg_s=float(np.fmax.reduce(np.abs(np.diff(values)))) * track.rate,
            depth_m=float(np.fmax(heights[0], heights[-1]) - np.fmin.reduce(heights)),
        )
