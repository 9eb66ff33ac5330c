"""Building blocks that the papers' networks share."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from poise.core.errors import PoiseError

_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


def build_conv_block(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
    linear: bool = False,
) -> nn.Sequential:
    """Return a convolution that divides the size by `stride`, batch norm and, unless `linear`, ReLU."""
    padding = dilation * ((kernel - 1) // 2)
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.Identity() if linear else nn.ReLU(inplace=True))


def build_depthwise_block(width: int, kernel: int, *, stride: int = 1, linear: bool = False) -> nn.Sequential:
    """Return a convolution block with one filter per channel."""
    return build_conv_block(width, width, kernel, stride=stride, groups=width, linear=linear)


def build_separable_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    """Return a depthwise convolution block followed by a pointwise one."""
    return nn.Sequential(
        build_depthwise_block(inputs, kernel, linear=True), build_conv_block(inputs, outputs)
    )


class Residual(nn.Sequential):
    """Adds its layers' output to their input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def set_activation(model: nn.Module, name: str) -> None:
    """Set the activation of every convolution block in `model` to `name`, "relu" or "silu"."""
    check_choice("activation", name, _ACTIVATIONS)
    for block in model.modules():
        if isinstance(block, nn.Sequential) and len(block) and isinstance(block[-1], nn.ReLU):
            block[-1] = _ACTIVATIONS[name](inplace=True)


def check_choice(setting: str, value: object, choices: Collection[object]) -> None:
    """Raise a `PoiseError` that names `setting` unless `value` is one of `choices`."""
    if value not in choices:
        raise PoiseError(f"unknown {setting} {value!r}: choose from {', '.join(map(str, choices))}")


def compute_cell_centers(count: int, stride: float, like: Tensor) -> Tensor:
    """Return the (count,) centers of a row of cells `stride` wide, on the device of `like`."""
    return (torch.arange(count, device=like.device, dtype=torch.float32) + 0.5) * stride


def compute_grid_centers(features: Tensor, stride: float = 1) -> Tensor:
    """Return the (H * W, 2) x and y of the cell centers of a (..., H, W) map, in row-major order."""
    rows, columns = (compute_cell_centers(count, stride, features) for count in features.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
