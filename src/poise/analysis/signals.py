"""Operations on uniformly sampled signals."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from poise.core.geometry import Floats


def apply_low_pass(values: Floats, sample_rate: float, cutoff_hz: float) -> Floats:
    """Filter (T, ...) `values` along time with a second-order Butterworth filter, forward and backward."""
    if len(values) < 3 or cutoff_hz >= sample_rate / 2:
        return values
    sections = signal.butter(2, cutoff_hz, fs=sample_rate, output="sos")
    padding = min(int(2 * sample_rate / cutoff_hz) + 2, len(values) - 1)
    trend = np.linspace(values[0], values[-1], len(values))  # would excite a transient in a short signal
    filtered = signal.sosfiltfilt(sections, values - trend, 0, padlen=padding) + trend
    return np.ascontiguousarray(filtered, values.dtype)


def apply_low_pass_with_gaps(values: Floats, sample_rate: float, cutoff_hz: float) -> Floats:
    """Apply `apply_low_pass` to (T, ...) `values` that hold NaNs, which stay NaN."""
    columns = values.reshape(len(values), -1).T
    filled = np.array([fill_gaps(column) if np.isfinite(column).any() else column for column in columns])
    filtered = apply_low_pass(filled.T.reshape(values.shape), sample_rate, cutoff_hz)
    return np.where(np.isnan(values), np.nan, filtered)


def compute_moving_mean(values: Floats, window: float) -> Floats:
    """Average (T, ...) `values` over a centered window of about `window` samples, reflected at the ends."""
    return np.asarray(ndimage.uniform_filter1d(values, 2 * round(window / 2) + 1, axis=0))


def compute_nan_mean(values: Floats, axis: int = 0) -> Floats:
    """Return `np.nanmean(values, axis)`, without its warning for all-NaN slices."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def fill_gaps(values: Floats) -> Floats:
    """Linearly interpolate the NaNs of (T,) `values`, of which at least one is finite."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known])


def find_peaks(values: Floats, min_prominence: float, window: float) -> NDArray[np.intp]:
    """Return the indices of the peaks of (T,) `values` that have at least `min_prominence`.

    The search for a peak's bases is limited to `window` samples around it.
    """
    window = max(window, 4)  # a plateau that fills it has no base
    peaks, _ = signal.find_peaks(values, prominence=min_prominence, wlen=window, plateau_size=(1, window - 3))
    return np.asarray(peaks)


def find_excursions(values: Floats, min_prominence: float, window: float) -> tuple[NDArray[np.intp], Floats]:
    """Return each peak's (N, 3) indices of start, top and end, and its (N,) prominence.

    An excursion spans the top 90% of the peak, measured from the valleys that separate it from its neighbors.
    """
    peaks = find_peaks(values, min_prominence, window)
    if not len(peaks):
        return np.zeros((0, 3), np.intp), np.zeros(0)
    edges = np.concatenate([[0], peaks, [len(values)]])
    valleys = np.minimum.reduceat(values, edges[:-1])
    prominences = (values[peaks] - np.maximum(valleys[:-1], valleys[1:])).astype(float)
    levels = values[peaks] - 0.9 * prominences
    # Each sample is compared with the level of the next peak, and with that of the previous one.
    starts, ends = (
        np.flatnonzero(values <= np.repeat(padded, np.diff(edges)))
        for padded in (np.append(levels, -np.inf), np.append(-np.inf, levels))
    )
    spans = starts[starts.searchsorted(peaks) - 1], peaks, ends[ends.searchsorted(peaks)]
    return np.column_stack(spans), prominences


def find_crossing(values: Floats, level: float, start: int, step: int) -> float:
    """Return the fractional index at which (T,) `values` first reach `level`, or NaN.

    The search runs from index `start`, forward if `step` is 1 and backward if it is -1.
    """
    section = values[start::step]
    count = int((section >= level).argmax())
    if not section[count] >= level:
        return np.nan
    overshoot = (section[count] - level) / (section[count] - section[count - 1]) if count else 0
    return start + step * (count - float(overshoot))
