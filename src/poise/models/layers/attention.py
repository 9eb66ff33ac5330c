"""The attention blocks of Efficient-RTMO's neck."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.layers.blocks import build_conv_block, compute_grid_centers


class Scsa(nn.Module):
    """Spatial and channel synergistic attention: gates for rows and columns, then for channels."""

    def __init__(self, width: int, kernels: tuple[int, ...] = (3, 5, 7, 9), pool: int = 7) -> None:
        super().__init__()
        group = width // len(kernels)
        self.scans = nn.ModuleList(nn.Conv1d(group, group, k, padding=k // 2, groups=group) for k in kernels)
        self.row_norm = nn.GroupNorm(len(kernels), width)
        self.column_norm = nn.GroupNorm(len(kernels), width)
        self.pool = nn.AvgPool2d(pool, padding=pool // 2, count_include_pad=False)
        self.channel_norm = nn.GroupNorm(1, width)
        self.query_key_value = nn.Parameter(torch.ones(3, width, 1))  # depthwise 1x1 projections

    def forward(self, features: Tensor) -> Tensor:
        rows = self._compute_gate(features.mean(3), self.row_norm)
        columns = self._compute_gate(features.mean(2), self.column_norm)
        features = features * rows[..., None] * columns[:, :, None]
        tokens = self.channel_norm(self.pool(features).flatten(2))
        query, key, value = (tokens * weights for weights in self.query_key_value.unbind())
        # Dividing by the token count, not its root, keeps the scale the same at every input size.
        affinity = (query @ key.transpose(1, 2) / tokens.shape[-1]).softmax(-1)
        return features * (affinity @ value.mean(-1, keepdim=True)).sigmoid()[..., None]

    def _compute_gate(self, profile: Tensor, norm: nn.Module) -> Tensor:
        groups = profile.split(profile.shape[1] // len(self.scans), 1)
        return norm(torch.cat([scan(g) for scan, g in zip(self.scans, groups, strict=True)], 1)).sigmoid()


class StarFfn(nn.Module):
    """Eq. 2: max(0, x W1 * x W2) W3 + b3."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.left = nn.Linear(width, hidden, bias=False)
        self.right = nn.Linear(width, hidden, bias=False)
        self.out = nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out(F.relu(self.left(tokens) * self.right(tokens)))


class EncoderLayer(nn.Module):
    """One transformer layer over a feature map's cells, with sinusoidal position encoding."""

    frequencies: Tensor

    def __init__(self, width: int, heads: int, hidden: int, star: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.mix = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        mlp_layers = [nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)]
        self.feed_forward = StarFfn(width, hidden) if star else nn.Sequential(*mlp_layers)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.register_buffer("frequencies", 100 ** -torch.linspace(0, 1, width // 4), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(2).transpose(1, 2)
        phases = (compute_grid_centers(features)[..., None] * self.frequencies).flatten(1)
        query, key = self.query_key(tokens + torch.cat([phases.sin(), phases.cos()], 1)).chunk(2, -1)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (query, key, self.value(tokens))
        )
        weights = (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).softmax(-1)
        tokens = self.attention_norm(tokens + self.mix((weights @ value).transpose(1, 2).flatten(2)))
        tokens = self.feed_forward_norm(tokens + self.feed_forward(tokens))
        return tokens.transpose(1, 2).reshape(features.shape)


class DeformableCrossAttention(nn.Module):
    """Each cell samples a few learned offsets in a feature map of another resolution."""

    def __init__(self, width: int, source_width: int, inner: int, heads: int, points: int) -> None:
        super().__init__()
        self.heads, self.points = heads, points
        self.value = build_conv_block(source_width, inner, linear=True)
        self.where = nn.Conv2d(width, heads * points * 3, 1)  # x, y and weight of each sampling point
        self.out = build_conv_block(inner, width, linear=True)
        # Sampling points start on a ring of half a cell, and the output starts at half strength.
        angles = 2 * torch.pi * torch.arange(heads * points).view(points, heads).T / (heads * points)
        ring = 0.5 * torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)], 1)
        self.where.bias = nn.Parameter(ring.flatten())
        nn.init.zeros_(self.where.weight)
        nn.init.constant_(self.out.get_parameter("1.weight"), 0.5)

    def forward(self, features: Tensor, source: Tensor) -> Tensor:
        """Return the residual to add to (B, C, H, W) `features`."""
        batch, _, height, width = features.shape
        values = self.value(source).reshape(batch * self.heads, -1, *source.shape[2:])
        sampling = self.where(features).float().reshape(batch * self.heads, 3, self.points, height * width)
        centers = compute_grid_centers(features)
        positions = sampling[:, :2].permute(0, 2, 3, 1) + centers
        grid = positions * (2 / (centers[-1] + 0.5)) - 1
        samples = F.grid_sample(values.float(), grid, align_corners=False)
        return self.out((samples * sampling[:, 2:].softmax(2)).sum(2).reshape(batch, -1, height, width))
