"""RTMO's dynamic coordinate classifier: a keypoint's x and y are each classified into bins across its box."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BIN_SPAN = 1.25  # as a multiple of the box size
_MAX_SIGMA = 0.1
_ENCODING_TEMPERATURE = 300


class ClassifierOutputs(NamedTuple):
    """The keypoints of N people. The lists hold the x axis, then the y axis."""

    keypoints: Tensor  # (N, K, 2) the expected positions, in pixels
    logits: list[Tensor]  # (N, K, bins)
    bins: list[Tensor]  # (N, bins) in pixels
    sigmas: Tensor  # (N, K) the predicted error, as a fraction of the person's size


class ScaleNorm(nn.Module):
    """RMS normalization with one learned scale for all channels."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.scale * tokens * tokens.square().mean(-1, keepdim=True).clamp(min=1e-10).rsqrt()


class _RowBatchNorm(nn.BatchNorm1d):
    """Uses the running statistics for a batch with fewer than two positive cells."""

    def forward(self, rows: Tensor) -> Tensor:
        if self.training and len(rows) < 2:
            return F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(rows)


class GatedAttentionUnit(nn.Module):
    """Gated single-head squared-ReLU attention among keypoints.

    `exact` adds RTMO's ScaleNorm, its query and key offsets and its scaled shortcut.
    """

    def __init__(self, width: int, token_count: int, exact: bool) -> None:
        super().__init__()
        self.sizes = [2 * width, 2 * width, width]
        self.norm = ScaleNorm() if exact else nn.LayerNorm(width)
        self.expand = nn.Linear(width, sum(self.sizes), bias=False)
        self.gains = nn.Parameter(torch.rand(2, width))  # of the query and of the key
        self.position = nn.Parameter(torch.randn(token_count, width) / (1 if exact else 2))
        self.out = nn.Linear(2 * width, width, bias=False)
        self.offsets = nn.Parameter(torch.rand(2, width)) if exact else None
        self.shortcut_scale = nn.Parameter(torch.ones(width)) if exact else None

    def forward(self, tokens: Tensor) -> Tensor:
        gate, value, shared = F.silu(self.expand(self.norm(tokens))).split(self.sizes, -1)
        query, key = (shared * gain + self.position for gain in self.gains.unbind())
        if self.offsets is not None and self.shortcut_scale is not None:
            query, key, tokens = query + self.offsets[0], key + self.offsets[1], tokens * self.shortcut_scale
        weights = F.relu(query @ key.transpose(1, 2) * shared.shape[-1] ** -0.5).square()
        return tokens + self.out(gate * (weights @ value))


class CoordinateClassifier(nn.Module):
    """A bin's logit is the dot product of the keypoint's features and the bin's position encoding."""

    frequencies: Tensor

    def __init__(
        self, keypoint_count: int, inputs: int, width: int, bins: tuple[int, int], exact: bool = False
    ) -> None:
        super().__init__()
        self.keypoint_count, self.bins = keypoint_count, bins
        self.to_joints = nn.Linear(inputs, keypoint_count * width, bias=False)
        self.token_norm = _RowBatchNorm(keypoint_count * width) if exact else nn.Identity()
        self.attention = GatedAttentionUnit(width, keypoint_count, exact)
        self.axes = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in bins)
        self.sigma = nn.Linear(inputs, keypoint_count)
        exponents = torch.linspace(0, 1, width // 2 + exact)[: width // 2]
        self.register_buffer("frequencies", _ENCODING_TEMPERATURE**-exponents, persistent=False)

    def forward(self, vectors: Tensor, boxes: Tensor, centers: Tensor) -> ClassifierOutputs:
        """Classify (N, D) pose vectors, given their (N, 4) boxes and the (N, 2) centers of their cells."""
        features = self.attention(
            self.token_norm(self.to_joints(vectors)).unflatten(1, (self.keypoint_count, -1))
        )
        logits, positions, expected = [], [], []
        for axis, (count, layer) in enumerate(zip(self.bins, self.axes, strict=True)):
            low, high = boxes[:, axis, None], boxes[:, axis + 2, None]
            offsets = torch.linspace(-BIN_SPAN / 2, BIN_SPAN / 2, count, device=boxes.device)
            positions.append((low + high) / 2 + (high - low) * offsets)
            phases = (positions[-1] - centers[:, axis, None])[:, None] * self.frequencies[:, None]
            # RTMO applies this layer to each bin's encoding; applying it to the keypoints is equivalent.
            logits.append(layer(features) @ torch.cat([phases.sin(), phases.cos()], 1))
            expected.append(logits[-1].softmax(-1) @ positions[-1][..., None])
        return ClassifierOutputs(
            torch.cat(expected, -1), logits, positions, _MAX_SIGMA * self.sigma(vectors).sigmoid()
        )
