"""The passages that cost a student most, each with a hint."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from poise.analysis.comparison.features import LIMBS, PARTS, SAMPLE_RATE
from poise.analysis.comparison.scoring import Match
from poise.analysis.signals import compute_moving_mean
from poise.core.geometry import Floats
from poise.core.run_length import find_runs

_MAX_DEVIATION_COUNT = 6
# Each limit is beyond what two cameras' estimates of one performance usually differ by.
MIN_ERROR_DEG = 24.0
_MAX_POSE_CREDIT = 0.4
_MIN_LAG_S = 0.3
_MAX_SMALL_RANGE_RATIO, _MIN_LARGE_RANGE_RATIO, _MIN_AMPLITUDE = 0.55, 2.2, 0.18
_MIN_DURATIONS_S = {"stop": 1.0, "range": 1.5, "timing": 0.6, "pose": 0.5}
_MIN_INTERVAL_S = 0.2
_DIRECTION_NAMES = (("far back", "far forward"), ("far right", "far left"), ("low", "high"))


@dataclass(frozen=True)
class Deviation:
    """A passage in which the student departs from the teacher. Left and right are the student's."""

    kind: str  # "pose", "timing", "range" or "stop"
    parts: tuple[str, ...]
    hint: str
    start_s: float  # on the student's clock
    end_s: float
    worst_s: float
    teacher_start_s: float
    teacher_end_s: float
    teacher_worst_s: float
    points_lost: float  # of the overall score, in these parts during this passage

    @property
    def part_label(self) -> str:
        """The parts in words, such as "legs" or "whole body"."""
        if set(LIMBS) <= set(self.parts):
            return "whole body"
        return (
            ", ".join(self.parts)
            .replace("left arm, right arm", "arms")
            .replace("left leg, right leg", "legs")
        )


def find_deviations(match: Match) -> list[Deviation]:
    """Return the costliest passages first. Each part has at most one deviation at a time, timing apart."""
    errors = compute_moving_mean(np.nan_to_num(match.errors_deg), 0.4 * SAMPLE_RATE)
    ratios = match.student_amplitudes / (match.teacher_amplitudes + 1e-6)
    is_moving = match.teacher_amplitudes > _MIN_AMPLITUDE
    is_large = (ratios > _MIN_LARGE_RANGE_RATIO) & (match.student_amplitudes > 2 * _MIN_AMPLITUDE)
    masks = {
        "stop": match.is_stopped[:, None] & match.visible,
        "range": is_moving & (ratios < _MAX_SMALL_RANGE_RATIO) | is_large,
        "pose": (errors > MIN_ERROR_DEG) & (match.pose_credit < _MAX_POSE_CREDIT),
    }
    losses = 100 * match.weights * (1 - match.credit) / match.weights.sum()
    is_free, deviations = match.visible.copy(), []

    def describe_span(kind: str, span: slice, parts: list[int], hint: str, severity: Floats) -> Deviation:
        worst = span.start + int(severity[span].argmax())
        student, teacher = (
            (
                start := float(times[span.start]),
                max(float(times[span.stop - 1]), start + _MIN_INTERVAL_S),
                float(times[worst]),
            )
            for times in (match.student_times, match.teacher_times)
        )
        return Deviation(
            kind, tuple(PARTS[p] for p in parts), hint, *student, *teacher, float(losses[span, parts].sum())
        )

    for kind, mask in masks.items():
        for part in range(len(PARTS)):
            for span in _find_spans(match, mask[:, part] & is_free[:, part], kind):
                is_free[span, part] = False
                if kind == "pose":
                    hint = _describe_direction(part, match.differences[span, part].mean(0))
                elif kind == "range":
                    hint = "too small a movement" if ratios[span, part].mean() < 1 else "too large a movement"
                else:
                    hint = "hardly moves while the teacher does"
                deviations.append(describe_span(kind, span, [part], hint, errors[:, part]))
    is_recognizable = (match.pose_credit * match.weights * match.visible).sum(1) > 0.4 * match.weights.sum(1)
    for sign, word in ((1, "late"), (-1, "early")):
        for span in _find_spans(match, (sign * match.lags > _MIN_LAG_S) & is_recognizable, "timing"):
            hint = f"{word} by up to {np.abs(match.lags[span]).max():.1f} s"
            deviations.append(describe_span("timing", span, list(range(len(PARTS))), hint, sign * match.lags))
    return _merge_parts(deviations)


def _find_spans(match: Match, mask: NDArray[np.bool_], kind: str) -> Iterator[slice]:
    for start, end in find_runs(mask):
        if match.student_times[end - 1] - match.student_times[start] >= _MIN_DURATIONS_S[kind]:
            yield slice(start, end)


def _merge_parts(deviations: list[Deviation]) -> list[Deviation]:
    """Merge simultaneous deviations with the same hint, and keep the costliest."""
    merged: list[Deviation] = []
    for deviation in sorted(deviations, key=lambda deviation: -deviation.points_lost)[:200]:
        for index, other in enumerate(merged):
            if (
                other.hint == deviation.hint
                and other.start_s < deviation.end_s
                and deviation.start_s < other.end_s
            ):
                parts = tuple(part for part in PARTS if part in other.parts + deviation.parts)
                merged[index] = replace(
                    other, parts=parts, points_lost=other.points_lost + deviation.points_lost
                )
                break
        else:
            merged.append(deviation)
    return sorted(merged, key=lambda deviation: -deviation.points_lost)[:_MAX_DEVIATION_COUNT]


def _describe_direction(part: int, differences: Floats) -> str:
    """Name the direction of a part's (2, 3) mean differences, if one dominates."""
    offset = differences.sum(0) if PARTS[part] in LIMBS else differences[0] * (2, 2, 0)
    axis = int(np.abs(offset).argmax())
    if abs(offset[axis]) < 0.4:
        return "a different movement"
    return f"too {_DIRECTION_NAMES[axis][int(offset[axis] > 0)]}"
