"""Peak decoding for heatmaps that each sum to 1."""

import torch
from torch import Tensor

from poise.models.layers.blocks import compute_cell_centers

_PEAK_RADIUS = 0.035  # of the center-of-mass window, as a fraction of the heatmap height


def locate_peaks(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """(B, K, H, W) probabilities -> (B, K, 2) each peak's center of mass, in cells; (B, K) its mass."""
    return _compute_center_of_mass(heatmaps, *_build_peak_windows(heatmaps))


def locate_candidates(heatmaps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the (B, K, count, 2) positions and (B, K, count) masses of the highest peaks, best first."""
    peaks = []
    for _ in range(count):
        y_window, x_window = _build_peak_windows(heatmaps)
        peaks.append(_compute_center_of_mass(heatmaps, y_window, x_window))
        heatmaps = heatmaps * (1 - y_window[..., :1] * x_window[..., None, :, 0])
    positions, masses = zip(*peaks, strict=True)
    return torch.stack(positions, 2), torch.stack(masses, 2)


def _build_peak_windows(heatmaps: Tensor) -> list[Tensor]:
    """Return (B, K, H, 2) and (B, K, W, 2): a soft window at the argmax, and that times the position."""
    windows = []
    for axis, other_axis in ((2, 3), (3, 2)):
        centers = compute_cell_centers(heatmaps.shape[axis], 1, heatmaps)
        peak = heatmaps.amax(other_axis).argmax(-1, keepdim=True).float()
        weights = torch.exp(-(((centers - peak - 0.5) / (2 * _PEAK_RADIUS * heatmaps.shape[2])) ** 4))
        windows.append(torch.stack([weights, weights * centers], -1))
    return windows


def _compute_center_of_mass(heatmaps: Tensor, y_window: Tensor, x_window: Tensor) -> tuple[Tensor, Tensor]:
    mass, *sums = (y_window.transpose(-1, -2) @ heatmaps @ x_window).flatten(2)[..., :3].unbind(-1)
    return torch.stack(sums, -1) / mass[..., None].clamp(min=1e-12), mass
