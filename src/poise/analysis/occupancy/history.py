"""A run's means and peaks in constant memory, for the report and the summary line."""

import numpy as np

from poise.analysis.occupancy.activity import ACTIVITIES
from poise.analysis.occupancy.heat import WATTS_PER_MET
from poise.analysis.occupancy.meter import Window
from poise.analysis.occupancy.room import Room
from poise.core.geometry import Floats

_FIELDS = ("people", "total_w", "sensible_w", "latent_w", "co2_l_s", "outdoor_air_l_s", "pmv", "ppd")
_COLUMNS = (*_FIELDS, *ACTIVITIES)
PEAK_FIELDS = _FIELDS[:2]
_MAX_BINS = 800


class History:
    """Consecutive windows, in up to 800 bins. When all bins are used, adjacent pairs are merged."""

    def __init__(self, room: Room) -> None:
        self.room, region_count = room, len(room.regions)
        # Each bin's sums of value x seconds, and of seconds.
        self._sums = np.zeros((_MAX_BINS, 2, region_count, len(_COLUMNS)))
        self._maxima = np.full((_MAX_BINS, region_count, len(_FIELDS)), np.nan)
        self._starts = np.zeros(_MAX_BINS)
        self._window_count, self.windows_per_bin = 0, 1
        self.duration = self.observed_s = 0.0
        self.peaks = np.full((region_count, len(PEAK_FIELDS)), np.nan)
        self.peak_times = self.peaks.copy()  # the start of the first window with each peak

    def add_window(self, window: Window) -> None:
        """Add the next window."""
        if self._window_count == _MAX_BINS * self.windows_per_bin:
            self._merge_bins()
        index, offset = divmod(self._window_count, self.windows_per_bin)
        if not offset:
            self._starts[index] = window.time
        values = np.array([[*(getattr(load, f) for f in _FIELDS), *load.activities] for load in window.loads])
        is_known = ~np.isnan(values)
        self._sums[index] += window.observed_s * np.array([np.where(is_known, values, 0), is_known])
        self._maxima[index] = np.fmax(self._maxima[index], values[:, : len(_FIELDS)])
        candidates = values[:, : len(PEAK_FIELDS)]
        is_peak = ~np.isnan(candidates) & ~(candidates <= self.peaks + 1e-6)
        self.peaks[is_peak], self.peak_times[is_peak] = candidates[is_peak], window.time
        self._window_count += 1
        self.duration += window.duration
        self.observed_s += window.observed_s

    def compute_means(self) -> dict[str, Floats]:
        """Return each quantity's (R,) means over the run, for the room and each zone."""
        return _divide_sums(self._sums.sum(0))

    def compute_steps(self) -> tuple[Floats, dict[str, Floats], dict[str, Floats]]:
        """Return the (2B,) start and end of each bin, and each quantity's (R, 2B) means and maxima."""
        bin_count = -(-self._window_count // self.windows_per_bin)
        edges = np.append(self._starts[:bin_count], self._starts[0] + self.duration)
        means = _divide_sums(self._sums[:bin_count].repeat(2, 0).swapaxes(0, 1))
        maxima = dict(zip(_FIELDS, self._maxima[:bin_count].repeat(2, 0).T, strict=True))
        return edges.repeat(2)[1:-1], means, maxima

    def _merge_bins(self) -> None:
        half = _MAX_BINS // 2
        self._sums[:half], self._sums[half:] = self._sums[::2] + self._sums[1::2], 0
        self._maxima[:half], self._maxima[half:] = np.fmax(self._maxima[::2], self._maxima[1::2]), np.nan
        self._starts[:half] = self._starts[::2]
        self.windows_per_bin *= 2


def _divide_sums(sums: Floats) -> dict[str, Floats]:
    with np.errstate(invalid="ignore", divide="ignore"):
        means = dict(zip(_COLUMNS, (sums[0] / sums[1]).T, strict=True))
        return means | {"met": means["total_w"] / WATTS_PER_MET / means["people"]}
