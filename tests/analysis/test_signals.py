import numpy as np
import pytest

from poise.analysis.signals import apply_low_pass, compute_moving_mean, find_excursions, find_peaks


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_filter_keeps_slow_movement_without_lag_and_removes_fast(dtype):
    times = np.arange(200) / 30
    slow = np.sin(2 * np.pi * times) + 3 * times
    filtered = apply_low_pass((slow + 0.3 * np.sin(24 * np.pi * times))[:, None].astype(dtype), 30, 6)
    assert filtered.dtype == dtype
    assert filtered[5:-5, 0] == pytest.approx(slow[5:-5], abs=0.01)


def test_the_moving_mean_is_centered():
    assert compute_moving_mean(np.array([0.0, 0, 3, 0, 0]), 2).tolist() == [0, 1, 1, 1, 0]


def test_a_slow_rise_is_no_peak_within_the_window():
    times = np.arange(400)
    values = np.sin(times * np.pi / 400) + 0.01 * np.sin(times)
    assert (len(find_peaks(values, 0.5, 400)), len(find_peaks(values, 0.5, 100))) == (1, 0)


def test_an_excursion_spans_the_top_of_its_peak():
    spans, prominences = find_excursions(np.array([0.0, 0, 5, 10, 5, 2, 2, 6, 12, 6, 0]), 3, 100)
    assert spans.tolist() == [[1, 3, 5], [6, 8, 10]] and prominences.tolist() == [8, 10]
