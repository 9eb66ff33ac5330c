"""RTMO's neck, the baseline: a transformer layer on P5, then top-down and bottom-up paths."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.layers.attention import EncoderLayer
from poise.models.layers.blocks import build_conv_block
from poise.models.layers.csp_darknet import CspLayer


class RepConv(nn.Module):
    """Parallel 3x3 and 1x1 convolutions in training, reparameterized as one 3x3 at inference."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.point = (build_conv_block(width, width, kernel, linear=True) for kernel in (3, 1))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self.wide(features) + self.point(features)
        (wide, wide_bias), (point, point_bias) = (
            _fold_batch_norm(*self.wide[:2]),
            _fold_batch_norm(*self.point[:2]),
        )
        return F.conv2d(features, wide + F.pad(point, (1, 1, 1, 1)), wide_bias + point_bias, padding=1)


def _fold_batch_norm(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


class HybridEncoder(nn.Module):
    """Returns feature maps at strides 16 and 32."""

    def __init__(self, channels: list[int], config: EfficientRtmoConfig) -> None:
        super().__init__()
        width, steps = config.width, range(len(channels) - 1)
        self.channels = [width, width]

        def build_fusion_layers() -> nn.ModuleList:
            return nn.ModuleList(
                CspLayer(2 * width, width, [nn.Sequential(RepConv(width // 2), nn.ReLU())], add=True)
                for _ in steps
            )

        self.inputs = nn.ModuleList(build_conv_block(inputs, width, linear=True) for inputs in channels)
        self.encoder = EncoderLayer(width, config.heads, config.feed_forward, config.star_ffn)
        self.laterals, self.top_down = (
            nn.ModuleList(build_conv_block(width, width) for _ in steps),
            build_fusion_layers(),
        )
        self.downs = nn.ModuleList(build_conv_block(width, width, 3, stride=2) for _ in steps)
        self.bottom_up = build_fusion_layers()
        self.outputs = nn.ModuleList(build_conv_block(width, width, linear=True) for _ in self.channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [layer(level) for layer, level in zip(self.inputs, maps, strict=True)]
        maps[-1] = self.encoder(maps[-1])
        for fine in reversed(range(len(maps) - 1)):
            maps[fine + 1] = self.laterals[fine](maps[fine + 1])
            upsampled = F.interpolate(maps[fine + 1], scale_factor=2.0)
            maps[fine] = self.top_down[fine](torch.cat([upsampled, maps[fine]], 1))
        for fine, (down, fusion) in enumerate(zip(self.downs, self.bottom_up, strict=True)):
            maps[fine + 1] = fusion(torch.cat([down(maps[fine]), maps[fine + 1]], 1))
        return [layer(level) for layer, level in zip(self.outputs, maps[-2:], strict=True)]
