"""A pretrained vision transformer, such as DINOv2, as a backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.models.layers.backbone import Normalize, create_timm_model

_PATCH_SIZE = 16  # timm resamples other patch sizes, so that the strides equal a convolutional network's
_POSITION_GRID_SIZE = 16  # of the stored position embedding, which is resized to each input
_FINE_WIDTH = 32


class VitBackbone(nn.Module):
    """Returns two maps, like `Backbone`: an early block's, unfolded to stride 8, and the last block's."""

    parallel = False

    def __init__(self, name: str, levels: int, pretrained: bool, drop_path: float) -> None:
        super().__init__()
        if levels != 2:
            raise ValueError(f"widths must have 1 entry with a transformer backbone, got {levels - 1}")
        sizes = {"patch_size": _PATCH_SIZE, "img_size": _PATCH_SIZE * _POSITION_GRID_SIZE, "num_classes": 0}
        self.body: Any = create_timm_model(name, pretrained, drop_path_rate=drop_path, **sizes)
        if self.body.num_prefix_tokens != 1 or self.body.no_embed_class:
            raise ValueError(f"backbone {name} must have only patch tokens and one class token")
        width = self.body.embed_dim
        self.normalize = Normalize(self.body.pretrained_cfg)
        self.unfold = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * _FINE_WIDTH))
        self.channels, self.strides = [_FINE_WIDTH, width], [_PATCH_SIZE // 2, _PATCH_SIZE]

    def get_early_layers(self, _stride: int) -> list[nn.Module]:
        """Return no layers: `layer_decay` protects a transformer's early layers instead."""
        return []

    def get_parameter_depths(self) -> dict[nn.Parameter, int]:
        """Return the number of blocks above each pretrained parameter."""
        blocks = self.body.blocks
        depths = dict.fromkeys(self.body.parameters(), len(blocks))
        for depth, layer in [(0, self.body.norm), *enumerate(reversed(blocks))]:
            depths |= dict.fromkeys(layer.parameters(), depth)
        return depths

    def replace_linear_layers(self) -> None:
        """Replace the linear layers by equivalent convolutions, whose INT8 kernels are fast without VNNI."""
        for path, layer in list(self.named_modules()):
            if isinstance(layer, nn.Linear):
                self.set_submodule(path, _TokenConv(layer))

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, H, W, 3) RGB bytes -> maps from fine to coarse."""
        body = self.body
        patches = body.patch_embed.proj(self.normalize(images))
        grid = patches.shape[2:]
        positions = F.interpolate(
            _to_feature_map(body.pos_embed, (_POSITION_GRID_SIZE, _POSITION_GRID_SIZE)), grid, mode="bilinear"
        )
        class_token = (body.cls_token + body.pos_embed[:, :1]).expand(images.shape[0], -1, -1)
        tokens = body.norm_pre(torch.cat([class_token, (patches + positions).flatten(2).mT], 1))
        early = body.blocks[: len(body.blocks) // 3](tokens)
        late = body.norm(body.blocks[len(body.blocks) // 3 :](early))
        return [F.pixel_shuffle(_to_feature_map(self.unfold(early), grid), 2), _to_feature_map(late, grid)]


class _TokenConv(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(linear.weight[..., None, None]), linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, C) -> (B, N, C')."""
        return F.conv2d(tokens[:, None].permute(0, 3, 1, 2), self.weight, self.bias).permute(0, 2, 3, 1)[:, 0]


def _to_feature_map(tokens: Tensor, grid: Any) -> Tensor:
    """(B, 1 + H * W, C) -> (B, C, H, W), without the class token."""
    return tokens[:, 1:].unflatten(1, tuple(grid)).permute(0, 3, 1, 2)
