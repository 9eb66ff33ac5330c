"""Efficient-RTMO's neck, a parameter-inverted pyramid: the coarser the map, the heavier its branch."""

from torch import Tensor, nn

from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.layers.attention import DeformableCrossAttention, EncoderLayer, Scsa
from poise.models.layers.blocks import build_conv_block, build_depthwise_block, build_separable_block


class InvertedResidual(nn.Module):
    """MobileNetV2's block: expand, depthwise convolution, linear projection, shortcut."""

    def __init__(self, width: int, expansion: int = 2) -> None:
        super().__init__()
        inner = width * expansion
        self.layers = nn.Sequential(
            build_conv_block(width, inner),
            build_depthwise_block(inner, 3),
            build_conv_block(inner, width, linear=True),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class MultiKernelBlock(nn.Module):
    """The P4 branch: 3x3, 5x5 and 7x7 convolutions in series, the larger two separable and residual."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = build_conv_block(width, width, 3)
        self.wider = nn.ModuleList(build_separable_block(width, width, kernel) for kernel in (5, 7))

    def forward(self, features: Tensor) -> Tensor:
        features = self.first(features)
        for layer in self.wider:
            features = features + layer(features)
        return features


class InvertedPyramid(nn.Module):
    """One branch per level, each ending in SCSA. P4 and P5 then attend to their adjacent levels."""

    def __init__(self, channels: list[int], config: EfficientRtmoConfig) -> None:
        super().__init__()
        width = config.width
        widths = [width // 2, width, 2 * width][-config.levels :]
        self.channels = widths[-2:]
        encoder = EncoderLayer(width, config.heads, config.feed_forward, config.star_ffn)
        coarse_layers = [build_conv_block(channels[-1], channels[-1], 3)] if config.coarse_conv else []
        branches = [
            [build_conv_block(channels[0], width // 2), InvertedResidual(width // 2)],
            [build_conv_block(channels[-2], width), MultiKernelBlock(width)],
            [
                *coarse_layers,
                build_conv_block(channels[-1], width),
                encoder,
                build_separable_block(width, 2 * width, 7),
            ],
        ][-config.levels :]
        self.branches = nn.ModuleList(
            nn.Sequential(*layers, Scsa(out), nn.BatchNorm2d(out))
            for layers, out in zip(branches, widths, strict=True)
        )
        self.links = [(-2, -1), (-1, -2), (-2, -3)][: config.levels]  # (target, source) levels
        sizes = config.fusion_width, config.fusion_heads, config.fusion_points
        self.fusions = nn.ModuleList(
            DeformableCrossAttention(widths[target], widths[source], *sizes) for target, source in self.links
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [branch(level) for branch, level in zip(self.branches, maps, strict=True)]
        fused = maps[-2:]
        for (target, source), fusion in zip(self.links, self.fusions, strict=True):
            fused[target] = fused[target] + fusion(maps[target], maps[source])
        return fused
