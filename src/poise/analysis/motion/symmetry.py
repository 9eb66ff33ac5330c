"""Left-right symmetry of the range of motion, given only where one camera can judge it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poise.analysis.motion.angles import SIDES, compute_lateral_axis
from poise.analysis.motion.gait import FootStrike, mark_gait
from poise.analysis.motion.repetitions import Repetition
from poise.core.body import normalize_vectors
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack

PAIRED_ANGLES = ("shoulder_elevation", "elbow_flexion", "hip_flexion", "hip_abduction", "knee_flexion")
MIN_CYCLE_COUNT = 3
MAX_VIEW_ANGLE_DEG = 30  # from the front or the back; beyond it, one side is nearer and hides the other
MIN_RANGE_DEG = 30  # on each side; a smaller range is largely estimation error
_RANGE_DIFFERENCE_ERROR_DEG = 20  # about the 90th percentile on motion capture
_MIN_VISIBLE_FRACTION = 0.8


@dataclass(frozen=True)
class Symmetry:
    """Robinson's index of one pair of angles: left minus right, in percent of their mean."""

    left_range_deg: float  # from the 5th to the 95th percentile, during the cycles if there are enough
    right_range_deg: float
    index_percent: float  # NaN if there is a `reason`
    margin_percent: float  # an index within this of 0 may be estimation error alone
    reason: str  # why there is no index; otherwise empty


def compute_view_angles(joints: Floats) -> Floats:
    """Return (T,) degrees from a front or back view (0) to a side view (90), given joints from the camera."""
    sines = (normalize_vectors(compute_lateral_axis(joints)) * normalize_vectors(joints[:, 0])).sum(1)
    return np.degrees(np.arcsin(np.abs(sines).clip(max=1)))


def mark_cycles(
    track: PersonTrack, repetitions: list[Repetition], strikes: list[FootStrike]
) -> tuple[NDArray[np.bool_], float]:
    """Return the (T,) samples and the count of the repetitions or of the strides, whichever are more."""
    if len(strikes) / 2 > len(repetitions):
        return mark_gait(track, strikes), len(strikes) / 2
    is_repeating = np.zeros(len(track.times), bool)
    for repetition in repetitions:
        start, end = map(track.find_sample_index, (repetition.start_s, repetition.end_s))
        is_repeating[start : end + 1] = True
    return is_repeating, len(repetitions)


def measure_symmetry(
    track: PersonTrack, angles: dict[str, Floats], is_cyclic: NDArray[np.bool_], cycle_count: float
) -> dict[str, Symmetry]:
    """Compare each of `PAIRED_ANGLES` over the (T,) samples that belong to `cycle_count` cycles."""
    samples = is_cyclic | (cycle_count < MIN_CYCLE_COUNT)
    view_angle = np.median(compute_view_angles(track.joints[samples]))
    result = {}
    for name in PAIRED_ANGLES:
        sides = [angles[f"{side}_{name}"][samples] for side in SIDES]
        left, right = map(compute_typical_range, sides)
        checks: Sequence[tuple[object, str]] = (
            (cycle_count < MIN_CYCLE_COUNT, f"under {MIN_CYCLE_COUNT} cycles"),
            (np.isfinite(sides).mean(1).min() < _MIN_VISIBLE_FRACTION, "not visible"),
            (min(left, right) < MIN_RANGE_DEG, "small range"),
            (view_angle > MAX_VIEW_ANGLE_DEG, "needs a front view"),
        )
        reason = next((message for has_failed, message in checks if has_failed), "")
        scale = np.nan if reason else 200 / (left + right)
        result[name] = Symmetry(
            left, right, scale * (left - right), scale * _RANGE_DIFFERENCE_ERROR_DEG, reason
        )
    return result


def compute_typical_range(values: Floats) -> float:
    """Return the range from the 5th to the 95th percentile of the finite `values`, or NaN."""
    finite = values[np.isfinite(values)]
    return float(np.ptp(np.percentile(finite, (5, 95)))) if len(finite) else np.nan
