"""FSEM, and the attention modules that its paper compares it with. Each preserves the input shape."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.layers.blocks import Residual, build_conv_block, build_depthwise_block


class SpatialDependency(nn.Module):
    """Eq. 4 to 7: the input, times the row means and the column means of a 7x7 depthwise convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = build_depthwise_block(width, 7, linear=True)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        convolved = self.conv(features)
        return F.relu(self.norm(features * convolved.mean(3, keepdim=True) * convolved.mean(2, keepdim=True)))


class Sharpening(nn.Module):
    """Eq. 8 to 11: the difference from a blurred copy holds the detail, and the product the contours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blur, self.detail, self.contour = (
            nn.Conv2d(width, width, 3, stride, 1, groups=width) for stride in (2, 1, 1)
        )
        self.mix = build_conv_block(2 * width, width, linear=True)

    def forward(self, features: Tensor) -> Tensor:
        blurred = F.interpolate(self.blur(features), features.shape[2:], mode="bilinear")
        return self.mix(torch.cat([self.detail(features - blurred), self.contour(features * blurred)], 1))


class Fsem(nn.Module):
    """Feature saliency enhancement: both branches are added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dependency, self.sharpening = SpatialDependency(width), Sharpening(width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.dependency(features) + self.sharpening(features)


class Psa(nn.Module):
    """YOLOv10's partial self-attention: half of the channels go through a transformer layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half_width = width // 2
        self.heads = max(1, half_width // 64)
        self.split, self.out = build_conv_block(width, width), build_conv_block(width, width)
        self.query_key_value = build_conv_block(half_width, 2 * half_width, linear=True)  # half-width keys
        self.position = build_depthwise_block(half_width, 3, linear=True)
        self.mix = build_conv_block(half_width, half_width, linear=True)
        self.feed_forward = Residual(
            build_conv_block(half_width, width), build_conv_block(width, half_width, linear=True)
        )

    def forward(self, features: Tensor) -> Tensor:
        bypassed, attended = self.split(features).chunk(2, 1)
        query_key, values = self.query_key_value(attended).chunk(2, 1)
        query, key = query_key.flatten(2).unflatten(1, (self.heads, -1)).chunk(2, 2)
        weights = (query.mT @ key * query.shape[2] ** -0.5).softmax(-1)
        weighted_values = (values.flatten(2).unflatten(1, (self.heads, -1)) @ weights.mT).reshape(
            values.shape
        )
        attended = self.feed_forward(attended + self.mix(weighted_values + self.position(values)))
        return self.out(torch.cat([bypassed, attended], 1))


class Cbam(nn.Module):
    """Convolutional block attention: gates for channels, then for cells, each from means and maxima."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channels = nn.Sequential(nn.Linear(width, width // 16), nn.ReLU(), nn.Linear(width // 16, width))
        self.cells = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        gates = self.channels(features.mean((2, 3))) + self.channels(features.amax((2, 3)))
        features = features * gates.sigmoid()[..., None, None]
        return features * self.cells(torch.stack([features.mean(1), features.amax(1)], 1)).sigmoid()


class CoordinateAttention(nn.Module):
    """Gates for rows and for columns, from their means through one shared bottleneck."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(8, width // 32)
        self.shared = nn.Sequential(build_conv_block(width, inner, linear=True), nn.Hardswish())
        self.rows, self.columns = nn.Conv2d(inner, width, 1), nn.Conv2d(inner, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        profiles = torch.cat([features.mean(3), features.mean(2)], 2)[..., None]
        rows, columns = self.shared(profiles).split(list(features.shape[2:]), 2)
        return features * self.rows(rows).sigmoid() * self.columns(columns).sigmoid().mT


class MultiScaleAttention(nn.Module):
    """EMA: in each channel group, a gated path and a 3x3 path weight each other's channels."""

    def __init__(self, width: int, groups: int = 32) -> None:
        super().__init__()
        self.groups, inner = groups, width // groups
        self.profile = nn.Conv2d(inner, inner, 1)
        self.norm = nn.GroupNorm(inner, inner)
        self.local = nn.Conv2d(inner, inner, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        grouped = features.unflatten(1, (self.groups, -1)).flatten(0, 1)
        rows, columns = (self.profile(grouped.mean(axis, keepdim=True)).sigmoid() for axis in (3, 2))
        paths = self.norm(grouped * rows * columns), self.local(grouped)
        first, second = (path.mean((2, 3), keepdim=True).softmax(1) for path in paths)
        gates = (first * paths[1] + second * paths[0]).sum(1, keepdim=True).sigmoid()
        return (grouped * gates).reshape(features.shape)


ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "fsem": Fsem,
    "psa": Psa,
    "cbam": Cbam,
    "ca": CoordinateAttention,
    "ema": MultiScaleAttention,
    "off": nn.Identity,
}
