"""Scores of pose, timing and range of movement for each part, along the alignment of two performances.

Every moment and part has a weight that depends on the teacher alone, and earns credit from 0 to 1. What the
student's camera did not see earns none, so hiding a mistake cannot raise a score.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poise.analysis.comparison.alignment import CoarseAlignment, WarpPath, refine_alignment
from poise.analysis.comparison.features import (
    PART_WEIGHTS,
    SAMPLE_RATE,
    Performance,
    attenuate_depth,
)
from poise.analysis.signals import compute_moving_mean
from poise.core.body import compute_norms
from poise.core.geometry import Floats
from poise.core.run_length import find_runs

# Lengths are those of differences between unit vectors, so about radians.
_STILL_AMPLITUDE = 0.06  # the apparent movement of a still part
_FULL_WEIGHT_AMPLITUDE = 0.25
_MIN_WEIGHT = 0.1  # of a still part, relative to a moving one
_HOLD_AMPLITUDE, _HOLD_POWER = 0.12, 0.02
_MAX_GAIN = 2.0
_POSTURE_TOLERANCE, _POSTURE_HALF_CREDIT = 0.2, 0.35  # of the mean difference; cameras explain the first
_SIMILARITY_RANGE = (0.25, 0.68)  # from no credit, the level of chance, to full credit
_POSE_WINDOW_S, _RANGE_WINDOW_S, _LAG_WINDOW_S = 2.0, 4.0, 0.6
_LAG_TOLERANCE_S, _LAG_HALF_CREDIT_S = 0.08, 0.25
_LAG_GAIN_RANGE = (0.03, 0.15)  # in descriptor similarity, from no evidence of a lag to full
_MAX_STOPPED_SPEED_RATIO, _MAX_STOPPED_CORRELATION, _MIN_TEACHER_SPEED = 0.6, 0.3, 0.4  # the last per second
_STOP_WINDOW_S, _MIN_STOP_S = 1.0, 1.0
_RANGE_TOLERANCE, _RANGE_HALF_CREDIT = 0.3, 0.45  # in log2 of the ratio of amplitudes
_TEMPO_HALF_CREDIT = 1.0  # in log2 of the tempo ratio
_TIMING_INFLUENCE, _RANGE_INFLUENCE = 0.6, 0.4  # the largest fractions of pose credit that they can remove


@dataclass(frozen=True, eq=False)
class Match:
    """L aligned pairs of samples. Arrays of shape (L, 5) have a column for each part."""

    path: WarpPath
    student_times: Floats  # (L,)
    teacher_times: Floats  # (L,)
    tempo_ratio: float  # the student's tempo over the teacher's
    lags: Floats  # (L,) seconds by which the student is behind that steady tempo
    differences: Floats  # (L, 5, 2, 3) student minus teacher, attenuated in depth
    student_amplitudes: Floats  # (L, 5) RMS movement about the mean pose
    teacher_amplitudes: Floats  # (L, 5)
    is_stopped: NDArray[np.bool_]  # (L,) the student is still while the teacher moves
    visible: NDArray[np.bool_]  # (L, 5) to both cameras
    weights: Floats  # (L, 5)
    pose_credit: Floats  # (L, 5)
    timing_credit: Floats  # (L, 5)
    range_credit: Floats  # (L, 5)
    matched_fraction: float  # of the teacher's weight

    @property
    def credit(self) -> Floats:
        """(L, 5) the three credits combined. Timing and range earn nothing for the wrong movement."""
        timing_factor = 1 - _TIMING_INFLUENCE * (1 - self.timing_credit)
        return self.pose_credit * timing_factor * (1 - _RANGE_INFLUENCE * (1 - self.range_credit))

    @property
    def errors_deg(self) -> Floats:
        """(L, 5) the RMS angle between each part's bones; NaN where it is not visible."""
        chords = np.sqrt((self.differences**2).sum(3).mean(2))
        return np.where(self.visible, np.degrees(2 * np.arcsin((chords / 2).clip(max=1))), np.nan)

    def compute_score(self, credit: Floats | float, axis: int | None = None) -> Floats:
        """Return the weighted mean of (L, 5) `credit` from 0 to 100, with none for what is not visible."""
        with np.errstate(invalid="ignore"):
            score: Floats = 100 * (self.weights * self.visible * credit).sum(axis) / self.weights.sum(axis)
        return score


def match_performances(
    student: Performance, teacher: Performance, alignment: CoarseAlignment, synchronized: bool
) -> Match:
    """Score along `alignment`. If `synchronized`, the clips share a clock, so a constant delay is a lag."""
    student_descriptors, teacher_descriptors, path = alignment.a, alignment.b, refine_alignment(alignment)
    i, j = path.T
    visible = student.visible[i] & teacher.visible[j]
    durations = np.diff(path, axis=0, prepend=path[:1] - 1).mean(1)[:, None]  # in samples
    teacher_weights = _compute_weights(teacher)
    weights = teacher_weights[j] * durations

    student_times, teacher_times = student.times[i], teacher.times[j]
    tempo_ratio, lags = _fit_tempo(student_times, teacher_times, weights.sum(1), synchronized)
    # In a slow passage many alignments fit equally, so a lag counts only if it fits better than no lag.
    on_time = np.searchsorted(teacher.times, teacher_times + lags * tempo_ratio - 0.5 / SAMPLE_RATE)
    descriptor_changes = (
        teacher_descriptors[j] - teacher_descriptors[on_time.clip(max=len(teacher.times) - 1)]
    )
    gains = compute_moving_mean(
        (student_descriptors[i] * descriptor_changes).sum(1), _POSE_WINDOW_S * SAMPLE_RATE
    )
    lags = compute_moving_mean(lags * np.interp(gains, _LAG_GAIN_RANGE, (0, 1)), _LAG_WINDOW_S * SAMPLE_RATE)

    sight_lines = student.sight_lines[i], teacher.sight_lines[j]
    differences = attenuate_depth(student.directions[i] - teacher.directions[j], *sight_lines)
    student_movement, teacher_movement = (
        attenuate_depth(directions - _compute_visible_mean(directions, visible), *sight_lines)
        for directions in (student.directions[i], teacher.directions[j])
    )

    def compute_local_power(a: Floats, b: Floats, window_s: float) -> Floats:
        return compute_moving_mean((a * b).sum(3).mean(2) * visible, window_s * SAMPLE_RATE) / np.maximum(
            compute_moving_mean(visible.astype(np.float32), window_s * SAMPLE_RATE), 1e-3
        )

    student_amplitudes, teacher_amplitudes = (
        np.sqrt(compute_local_power(movement, movement, _RANGE_WINDOW_S).clip(0))
        for movement in (student_movement, teacher_movement)
    )
    range_ratios = np.hypot(student_amplitudes, _STILL_AMPLITUDE) / np.hypot(
        teacher_amplitudes, _STILL_AMPLITUDE
    )
    # Lin's concordance of the two movements: 1 for a copy, 0 for an unrelated movement or for none.
    # Range has its own score, so the student's movement is first scaled toward the teacher's.
    scaled_movement = student_movement / range_ratios.clip(1 / _MAX_GAIN, _MAX_GAIN)[..., None, None]
    covariance = compute_local_power(scaled_movement, teacher_movement, _POSE_WINDOW_S)
    power = sum(compute_local_power(m, m, _POSE_WINDOW_S) for m in (scaled_movement, teacher_movement))
    # Where the teacher holds a pose there is no movement to correlate, and being as still is a match.
    hold_power = _HOLD_POWER * np.exp(-((teacher_amplitudes / _HOLD_AMPLITUDE) ** 2))
    similarity = (2 * covariance + hold_power) / (power + hold_power + 1e-9)
    posture_offsets = np.sqrt((compute_norms(_compute_visible_mean(differences, visible)) ** 2).mean(1))
    # A smaller movement from the same starting pose also shifts the mean pose.
    posture_offsets = (posture_offsets - 1.5 * np.abs(student_amplitudes - teacher_amplitudes).mean(0)).clip(
        0
    )
    posture_credit = _compute_credit(posture_offsets, _POSTURE_TOLERANCE, _POSTURE_HALF_CREDIT)

    student_velocity, teacher_velocity = (
        attenuate_depth(np.gradient(performance.directions, axis=0)[indices], *sight_lines)
        * SAMPLE_RATE
        / tempo
        for performance, indices, tempo in ((student, i, tempo_ratio), (teacher, j, 1))
    )
    is_stopped = _find_stops(student_velocity, teacher_velocity, teacher_weights[j] * visible)
    timing_credit = _compute_credit(lags, _LAG_TOLERANCE_S, _LAG_HALF_CREDIT_S)
    timing_credit *= _compute_credit(np.log2(tempo_ratio), 0, _TEMPO_HALF_CREDIT)
    return Match(
        path=path,
        student_times=student_times,
        teacher_times=teacher_times,
        tempo_ratio=tempo_ratio,
        lags=lags,
        differences=differences,
        student_amplitudes=student_amplitudes,
        teacher_amplitudes=teacher_amplitudes,
        is_stopped=is_stopped,
        visible=visible,
        weights=weights,
        pose_credit=np.interp(similarity, _SIMILARITY_RANGE, (0, 1)) * posture_credit * ~is_stopped[:, None],
        timing_credit=np.broadcast_to(timing_credit[:, None], visible.shape),
        range_credit=_compute_credit(np.log2(range_ratios), _RANGE_TOLERANCE, _RANGE_HALF_CREDIT),
        matched_fraction=float(teacher_weights[j[0] : j[-1] + 1].sum() / (teacher_weights.sum() + 1e-9)),
    )


def _compute_weights(teacher: Performance) -> Floats:
    """Return (T, 5) weights that grow with the teacher's movement, so that stillness counts for little."""
    window = _RANGE_WINDOW_S * SAMPLE_RATE
    movement = teacher.directions - compute_moving_mean(teacher.directions, window)
    amplitudes = np.sqrt(compute_moving_mean((movement**2).sum(3).mean(2), window / 2).clip(0))
    activity = np.interp(amplitudes, (_STILL_AMPLITUDE, _FULL_WEIGHT_AMPLITUDE), (_MIN_WEIGHT, 1))
    return PART_WEIGHTS * activity * teacher.visible


def _find_stops(student_velocity: Floats, teacher_velocity: Floats, weights: Floats) -> NDArray[np.bool_]:
    """Return (L,) where the student is much slower than a moving teacher, and what is left is unrelated."""
    pairs = (student_velocity,) * 2, (teacher_velocity,) * 2, (student_velocity, teacher_velocity)
    products = np.column_stack([np.average((a * b).sum(3).mean(2), 1, weights + 1e-9) for a, b in pairs])
    signals = np.column_stack([products, products[:, 1] > _MIN_TEACHER_SPEED**2])
    window = _STOP_WINDOW_S * SAMPLE_RATE
    student_power, teacher_power, covariance, moving_fraction = compute_moving_mean(signals, window).T
    is_slower = student_power < _MAX_STOPPED_SPEED_RATIO**2 * teacher_power
    is_unrelated = (
        covariance < _MAX_STOPPED_CORRELATION * np.sqrt(np.abs(student_power * teacher_power)) + 1e-6
    )
    is_stopped: NDArray[np.bool_] = is_slower & is_unrelated & (moving_fraction > 0.5)
    for start, end in find_runs(is_stopped):
        # A shorter stop is usually a tracking error in the teacher's video.
        is_stopped[start:end] = end - start > _MIN_STOP_S * SAMPLE_RATE
    return is_stopped


def _compute_visible_mean(vectors: Floats, visible: NDArray[np.bool_]) -> Floats:
    """Return the (5, 2, 3) mean of (L, 5, 2, 3) vectors over the samples at which each part is visible."""
    mask = visible[..., None, None]
    return np.asarray((vectors * mask).sum(0) / np.maximum(mask.sum(0), 1), vectors.dtype)


def _compute_credit(errors: Floats, tolerance: float, half_credit: float) -> Floats:
    """Return 1 within `tolerance`, and a Gaussian that is 0.5 at `half_credit` beyond it."""
    return 0.5 ** (((np.abs(errors) - tolerance).clip(0) / half_credit) ** 2)


def _fit_tempo(
    student_times: Floats, teacher_times: Floats, weights: Floats, synchronized: bool
) -> tuple[float, Floats]:
    """Fit a line to the alignment by least absolute deviations; return its tempo ratio and the (L,) lags."""
    slope, residuals = 1.0, student_times - teacher_times
    if not synchronized:
        x, y = teacher_times - teacher_times.mean(), student_times - student_times.mean()
        robust_weights = weights + 1e-9
        for _ in range(20):
            dx, dy = (values - np.average(values, weights=robust_weights) for values in (x, y))
            slope = float(np.clip((robust_weights @ (dx * dy)) / (robust_weights @ dx**2 + 1e-12), 0.2, 5))
            residuals = dy - slope * dx
            robust_weights = (weights + 1e-9) / np.maximum(np.abs(residuals), _LAG_TOLERANCE_S)
    return 1 / slope, residuals
