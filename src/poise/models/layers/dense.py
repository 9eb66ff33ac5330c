"""Dense prediction utilities that the one-stage networks share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from poise.models.layers.blocks import compute_grid_centers
from poise.models.layers.keypoint_channels import Channel, name_channels

_PRIOR_LOGIT = -4.6  # 1%


class DenseOutputs(NamedTuple):
    """Predictions at each of the A cells of B images, in input pixels."""

    scores: Tensor  # (B, A) logits
    boxes: Tensor  # (B, A, 4) corners
    keypoints: Tensor  # (B, A, K, 2)
    visibility: Tensor  # (B, A, K) logits
    centers: Tensor  # (A, 2)
    strides: Tensor  # (A,)
    vectors: Tensor | None = None  # (B, A, D) for RTMO's coordinate classifier
    sides: Tensor | None = None  # (B, A, 4, bins) logits of YOLO's distances to the box's sides


def build_score_layer(inputs: int, outputs: int = 1) -> nn.Conv2d:
    """Return a 1x1 convolution whose initial probability is 1%, since most cells are negatives."""
    layer = nn.Conv2d(inputs, outputs, 1)
    layer.bias = nn.Parameter(torch.full((outputs,), _PRIOR_LOGIT))
    return layer


def flatten_levels(levels: Sequence[Tensor]) -> Tensor:
    """(B, C, H, W) maps -> (B, A, C) floats."""
    return torch.cat([level.float().flatten(2).transpose(1, 2) for level in levels], 1)


def compute_anchors(levels: Sequence[Tensor], strides: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the (A, 2) centers and (A, 1) strides of the cells of (B, C, H, W) maps."""
    grids = [compute_grid_centers(level, stride) for level, stride in zip(levels, strides, strict=True)]
    return torch.cat(grids), torch.cat(
        [grid[:, :1] * 0 + stride for grid, stride in zip(grids, strides, strict=True)]
    )


def decode_keypoints(offsets: Tensor, box_centers: Tensor, half_sizes: Tensor) -> Tensor:
    """Return (B, A, K, 2) keypoints from (B, A, 2 K) offsets and (B, A, 2) box centers and half sizes.

    Offsets are relative to the box size, so people of every size share one range of values.
    """
    return box_centers[:, :, None] + offsets.unflatten(-1, (-1, 2)) * half_sizes.detach()[:, :, None] / 2


def name_pose_channels(names: Sequence[str]) -> list[Channel]:
    """Return the channel names of every keypoint's offset, then of every keypoint's score."""
    return name_channels(names, 2, "offset") + name_channels(names, 1, "score")
