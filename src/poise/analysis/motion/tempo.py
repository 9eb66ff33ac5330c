"""The rate at which a movement repeats, from the autocorrelation of the whole pose."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poise.analysis.motion.angles import compute_body_axes, compute_lateral_axis, get_bone_vector
from poise.core.body import BODY, compute_norms
from poise.core.geometry import Floats
from poise.formats.person_track import PersonTrack

_WINDOW_S, _HOP_S = 8.0, 2.0
_MAX_WINDOW_COUNT = 300  # a longer clip has a longer hop
_MIN_PERIOD_S, _MAX_STEP_S = 0.25, 0.9
_MIN_CORRELATION = 0.45  # of a pose with the pose one period later
_MIN_AMPLITUDE_M = 0.02  # RMS, of the joint that moves most
_LEFT_LEG, _RIGHT_LEG = (BODY.find(f"{side}_knee", f"{side}_ankle") for side in ("left", "right"))


@dataclass(frozen=True, eq=False)
class Tempo:
    """Cycles per minute in W windows. A cycle returns to the same pose: two steps, or one jumping jack."""

    times: Floats  # (W,) the center of each window
    cycles_per_minute: Floats  # (W,) NaN where nothing repeats
    alternates: bool  # each half of a cycle mirrors the other, as in walking

    @property
    def median(self) -> float:
        """The median, if at least a fifth of the windows have a tempo; otherwise NaN."""
        finite = self.cycles_per_minute[~np.isnan(self.cycles_per_minute)]
        return float(np.median(finite)) if len(finite) >= len(self.times) / 5 else np.nan


def find_tempo(track: PersonTrack) -> Tempo:
    """Estimate the tempo in windows of 8 s, for periods from 0.25 s to three fifths of a window."""
    joints = track.joints
    axes = compute_body_axes(compute_lateral_axis(joints), get_bone_vector(joints, "pelvis", "thorax"))
    poses = (joints - joints[:, :1]) @ axes.swapaxes(1, 2)
    length = min(len(poses), round(_WINDOW_S * track.rate) + 1)
    hop = max(round(_HOP_S * track.rate), len(poses) // _MAX_WINDOW_COUNT, 1)
    starts = np.arange(0, len(poses) - length + 1, hop)
    cycles_per_minute, alternations = np.full(len(starts), np.nan), []
    for index, start in enumerate(starts.tolist()):
        window = slice(start, start + length)
        visible = track.visible[window].mean(0) > 0.7
        legs_visible = visible[_LEFT_LEG] & visible[_RIGHT_LEG]
        if cycle := _find_cycle(poses[window] * visible[:, None], legs_visible, track.rate):
            cycles_per_minute[index] = 60 * track.rate / cycle[0]
            alternations.append(cycle[1])
    return Tempo(
        track.times[starts + length // 2], cycles_per_minute, 2 * sum(alternations) > len(alternations)
    )


def _find_cycle(poses: Floats, legs_visible: NDArray[np.bool_], rate: float) -> tuple[float, bool] | None:
    """Return the period of (T, 17, 3) poses in samples, and whether its halves mirror each other."""
    centered = poses - poses.mean(0)
    if period := _find_period(centered, rate):
        half = max(round(period / 2), 1)
        flipped = centered[half:, BODY.flip] * (1, -1, 1)
        return period, bool((centered[:-half] * flipped).sum() > 0.3 * (flipped**2).sum())
    # In a side view, left and right legs are often swapped. The distance between them still shows each step.
    distances = compute_norms(poses[:, _LEFT_LEG] - poses[:, _RIGHT_LEG]) * legs_visible
    forward_offsets = poses[:, _LEFT_LEG, 0] - poses[:, _RIGHT_LEG, 0]
    step = _find_period((distances - distances.mean(0))[..., None], rate, _MAX_STEP_S)
    return (2 * step, True) if step and (forward_offsets**2).sum() > 0.3 * (distances**2).sum() else None


def _find_period(window: Floats, rate: float, max_period_s: float = _WINDOW_S) -> float | None:
    """Return the lag of the normalized autocorrelation's first strong peak after it has been negative."""
    if (window**2).sum(2).mean(0).max() < _MIN_AMPLITUDE_M**2:
        return None
    signals = window.reshape(len(window), -1)
    lag_count = round(min(0.6 * len(signals), max_period_s * rate))
    spectrum = np.fft.rfft(signals, 1 << (len(signals) + lag_count).bit_length(), axis=0)
    products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1))[:lag_count]
    energy = (signals**2).sum(1)
    correlation = 2 * products / (energy.cumsum()[::-1] + energy[::-1].cumsum()[::-1] + 1e-12)[:lag_count]
    lags = np.arange(1, lag_count - 1)
    peaks = lags[(correlation[lags] > correlation[lags - 1]) & (correlation[lags] >= correlation[lags + 1])]
    peaks = peaks[(np.minimum.accumulate(correlation)[peaks] < 0) & (peaks >= _MIN_PERIOD_S * rate)]
    if not len(peaks) or correlation[peaks].max() < _MIN_CORRELATION:
        return None
    peak = peaks[(correlation[peaks] >= 0.8 * correlation[peaks].max()).argmax()]
    before, top, after = correlation[peak - 1 : peak + 2]
    return float(peak + 0.5 * (before - after) / (before - 2 * top + after))
