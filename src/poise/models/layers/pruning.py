"""Structured pruning of the inner channels of a ResNet's basic blocks."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.models.resnet import BasicBlock
from torch import nn


def prune_blocks(backbone: nn.Module, fractions: Sequence[float]) -> None:
    """Prune each stage's basic blocks, in place, to its entry of `fractions` times the full width."""
    if all(fraction == 1 for fraction in fractions):
        return
    blocks = [block for block in backbone.modules() if isinstance(block, BasicBlock)]
    widths = sorted({block.conv2.out_channels for block in blocks})
    if len(widths) != len(fractions) or not all(0 < fraction <= 1 for fraction in fractions):
        raise ValueError(
            f"inner must be a fraction in (0, 1] for each stage of a ResNet-18 or -34, got {fractions}"
        )
    for block in blocks:
        width = block.conv2.out_channels
        _prune_block(block, max(1, round(width * fractions[widths.index(width)])))


@torch.no_grad()
def _prune_block(block: Any, count: int) -> None:
    """Keep the `count` channels with the largest deviation after ReLU times outgoing weight norm."""
    scale, shift, next_weight = block.bn1.weight.abs(), block.bn1.bias, block.conv2.weight
    quantiles = torch.special.ndtri(torch.linspace(0.01, 0.99, 50))
    deviations = (scale[:, None] * quantiles + shift[:, None]).relu().std(1)
    kept_indices = (
        (deviations * next_weight.square().sum((0, 2, 3)).sqrt())
        .argsort(descending=True)[:count]
        .sort()
        .values
    )
    block.conv1.weight = nn.Parameter(block.conv1.weight[kept_indices])
    block.conv2.weight = nn.Parameter(next_weight[:, kept_indices])
    block.conv1.out_channels = block.conv2.in_channels = len(kept_indices)
    norm = nn.BatchNorm2d(len(kept_indices))
    norm.load_state_dict(
        {name: v[kept_indices] if v.ndim else v for name, v in block.bn1.state_dict().items()}
    )
    block.bn1 = norm
