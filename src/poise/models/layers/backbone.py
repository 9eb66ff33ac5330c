"""Image backbones: pretrained ones from timm, and the papers' own."""

import logging
from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models.hrnet import HighResolutionNet
from torch import Tensor, nn

from poise.core.errors import PoiseError, format_error

_HRNET_STEM = [("bn1", 2), ("layer1", 4)]


class Normalize(nn.Module):
    """A timm model's input normalization, inside the network so that ONNX files need no such setting."""

    mean: Tensor
    gain: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / 255 / torch.tensor(config["std"]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(B, H, W, 3) RGB bytes -> (B, 3, H, W)."""
        return (images.permute(0, 3, 1, 2).float() - self.mean) * self.gain


class Backbone(nn.Module):
    """A timm model's coarsest `levels` feature maps, from raw pixels."""

    def __init__(self, name: str, levels: int, pretrained: bool) -> None:
        super().__init__()
        options: dict[str, Any] = {"features_only": True, "out_indices": tuple(range(-levels, 0))}
        if name.startswith("hrnet"):  # the raw branches, without the classification head's widening
            options |= {"feature_location": "", "out_indices": tuple(range(5 - levels, 5))}
        body = create_timm_model(name, pretrained, **options)
        self.parallel = isinstance(body, HighResolutionNet)  # its finest map is as deep as its coarsest
        self.channels: list[int] = body.feature_info.channels()
        self.strides: list[int] = body.feature_info.reduction()
        self.body, self.normalize = body, Normalize(body.pretrained_cfg)

    def get_early_layers(self, stride: int) -> list[nn.Module]:
        """Return the layers up to and including the last stage whose stride is at most `stride`."""
        stage_ends = [(stage["module"], stage["reduction"]) for stage in self.body.feature_info.info]
        stages = [
            name
            for name, stage_stride in (_HRNET_STEM if self.parallel else stage_ends)
            if stage_stride <= stride
        ]
        if not stages:
            return []
        layers = list(self.body.modules())
        last_layer = list(self.body.get_submodule(stages[-1]).modules())[-1]
        return [
            layer for layer in layers[: layers.index(last_layer) + 1] if list(layer.parameters(recurse=False))
        ]

    def keep_finest_level(self) -> None:
        """Make an HRNet return only its finest map, and delete the layers that only the other maps need."""
        del self.body.stage4[-1].fuse_layers[1:]
        del self.channels[1:], self.strides[1:]

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, H, W, 3) RGB bytes -> maps from fine to coarse."""
        return list(self.body(self.normalize(images)))


class StagedBackbone(nn.Module):
    """Stages that each halve the map, with `Backbone`'s interface. They start from random weights."""

    def __init__(self, stages: Sequence[nn.Module], channels: Sequence[int], levels: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.channels = list(channels[-levels:])
        self.strides = [2**index for index in range(1, len(stages) + 1)][-levels:]

    def get_early_layers(self, _stride: int) -> list[nn.Module]:
        """Return no layers: this backbone has no pretrained weights to freeze."""
        return []

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, H, W, 3) RGB bytes -> maps from fine to coarse."""
        maps = [(images.permute(0, 3, 1, 2).float() - 114) / 64]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(self.channels) :]


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Return timm's model `name`, with its published weights if `pretrained`."""
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns about the unused classifier weights
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's errors have no narrower base class
        if not pretrained or not timm.is_model(name):
            raise
        raise PoiseError(
            f"cannot download the pretrained weights of {name}; use --init or "
            f"--set pretrained=off: {format_error(error)}"
        ) from error
