"""YOLOv10's backbone and neck, with FS-Conv as an optional downsampling layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.layers.backbone import StagedBackbone
from poise.models.layers.blocks import Residual, build_conv_block, build_depthwise_block


def build_fs_conv(inputs: int, outputs: int) -> nn.Sequential:
    """Eq. 2: 2x2 space-to-depth, then a 1x1 convolution. That is a 2x2 one at stride 2, without the copy."""
    return build_conv_block(inputs, outputs, 2, stride=2)


def build_sc_down(inputs: int, outputs: int) -> nn.Sequential:
    """Change the channels with a 1x1 convolution, then halve the map with a depthwise one."""
    return nn.Sequential(
        build_conv_block(inputs, outputs), build_depthwise_block(outputs, 3, stride=2, linear=True)
    )


def _build_compact_block(width: int) -> Residual:
    """YOLOv10's compact inverted block, with its large kernel."""
    return Residual(
        build_depthwise_block(width, 3),
        build_conv_block(width, 2 * width),
        build_depthwise_block(2 * width, 7),
        build_conv_block(2 * width, width),
        build_depthwise_block(width, 3),
    )


class C2f(nn.Module):
    """Half of the channels pass through a chain of blocks; the output mixes all intermediate results."""

    def __init__(
        self, inputs: int, width: int, depth: int = 1, shortcut: bool = True, compact: bool = False
    ) -> None:
        super().__init__()
        half, block_type = width // 2, Residual if shortcut else nn.Sequential
        self.split = build_conv_block(inputs, width)
        self.blocks = nn.ModuleList(
            _build_compact_block(half)
            if compact
            else block_type(build_conv_block(half, half, 3), build_conv_block(half, half, 3))
            for _ in range(depth)
        )
        self.out = build_conv_block((2 + depth) * half, width)

    def forward(self, features: Tensor) -> Tensor:
        outputs = list(self.split(features).chunk(2, 1))
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return self.out(torch.cat(outputs, 1))


def build_yolo_backbone(width: int, use_fs_conv: bool) -> StagedBackbone:
    """Return stages of `width` to 8 times that. `use_fs_conv` replaces the strided 3x3 convolutions."""

    def build_downsampler(inputs: int, outputs: int) -> nn.Module:
        return (
            build_fs_conv(inputs, outputs) if use_fs_conv else build_conv_block(inputs, outputs, 3, stride=2)
        )

    widths, stages = [width * 2**stage for stage in range(4)], [build_downsampler(3, width // 2)]
    for outputs, depth, downsampler in zip(
        widths,
        (1, 2, 2, 1),
        (build_downsampler, build_downsampler, build_sc_down, build_sc_down),
        strict=True,
    ):
        blocks = C2f(outputs, outputs, depth, compact=outputs >= 512)
        stages.append(nn.Sequential(downsampler(outputs // 2, outputs), blocks))
    return StagedBackbone(stages, widths, 3)


class PathAggregation(nn.Module):
    """PAN: top-down from P5 to P3, then bottom-up, giving maps of 2, 4 and 8 times `width`."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        fine, middle, coarse = self.channels = [2 * width, 4 * width, 8 * width]
        self.to_middle = C2f(channels[2] + channels[1], middle, shortcut=False)
        self.to_fine = C2f(middle + channels[0], fine, shortcut=False)
        self.from_fine, self.from_middle = (
            build_conv_block(fine, fine, 3, stride=2),
            build_sc_down(middle, middle),
        )
        self.middle = C2f(fine + middle, middle, shortcut=False)
        self.coarse = C2f(middle + channels[2], coarse, compact=True)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        middle = self.to_middle(torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.to_fine(torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.middle(torch.cat([self.from_fine(fine), middle], 1))
        return [fine, middle, self.coarse(torch.cat([self.from_middle(middle), coarse], 1))]
