"""CSPDarknet at RTMO-s's size, and the cross-stage block that RTMO's neck shares with it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.layers.backbone import StagedBackbone
from poise.models.layers.blocks import Residual, build_conv_block

_WIDTHS = (32, 64, 128, 256, 512)
_DEPTHS = (1, 3, 3, 1)


class CspLayer(nn.Module):
    """Cross-stage partial layer: half of the channels pass through `blocks` and half bypass them."""

    def __init__(self, inputs: int, width: int, blocks: list[nn.Module], add: bool = False) -> None:
        super().__init__()
        self.add = add
        self.through = nn.Sequential(build_conv_block(inputs, width // 2), *blocks)
        self.around = build_conv_block(inputs, width // 2)
        self.out = build_conv_block(width // 2 if add else width, width)

    def forward(self, features: Tensor) -> Tensor:
        main, shortcut = self.through(features), self.around(features)
        return self.out(main + shortcut if self.add else torch.cat([main, shortcut], 1))


class Sppf(nn.Module):
    """Concatenates the input with max pooling over 5, 9 and 13 cells, computed in series (SPPF)."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.reduce = build_conv_block(inputs, width // 2)
        self.out = build_conv_block(2 * width, width)

    def forward(self, features: Tensor) -> Tensor:
        maps = [self.reduce(features)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
        return self.out(torch.cat(maps, 1))


def build_csp_darknet(levels: int) -> StagedBackbone:
    """Return the backbone. Its 6x6 stem equals a 3x3 convolution after 2x2 space-to-depth."""
    stages: list[nn.Module] = [build_conv_block(3, _WIDTHS[0], 6, stride=2)]
    for width, depth in zip(_WIDTHS[1:], _DEPTHS, strict=True):
        half, is_last = width // 2, width == _WIDTHS[-1]
        block_type = nn.Sequential if is_last else Residual
        blocks: list[nn.Module] = [
            block_type(build_conv_block(half, half), build_conv_block(half, half, 3)) for _ in range(depth)
        ]
        pooling = [Sppf(width, width)] if is_last else []
        downsampler = build_conv_block(half, width, 3, stride=2)
        stages.append(nn.Sequential(downsampler, *pooling, CspLayer(width, width, blocks)))
    return StagedBackbone(stages, _WIDTHS, levels)
