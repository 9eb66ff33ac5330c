"""The optimizers that a recipe can name."""

from typing import Any
from unittest.mock import patch

import torch
from timm.optim import Lion, Muon
from torch import Tensor, nn

from poise.models.layers.keypoint_channels import get_tensor_names
from poise.models.layers.vit_backbone import VitBackbone
from poise.training.distributed import get_half_dtype
from poise.training.recipe import Recipe

_MUON_MAX_SIDE = 256  # orthogonalizing a matrix with more rows and columns than this is not worth its time


def orthogonalize_matrix(
    matrix: Tensor, steps: int, coefficients: list[tuple[float, float, float]], eps: float, **_: Any
) -> Tensor:
    """Return Muon's Newton-Schulz iteration of `matrix`, computed on its Gram matrix in float32.

    That multiplies along the longer side twice, instead of twice per step.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = (matrix.T if is_tall else matrix) / matrix.norm().clamp(min=eps)
    gram = wide @ wide.T
    product: Any = None
    for step in range(steps):
        a, b, c = coefficients[min(step, len(coefficients) - 1)]
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if step < steps - 1:
            gram = factor @ gram @ factor
    return (product @ wide).T if is_tall else product @ wide


class _Float32Muon(Muon):
    """timm orthogonalizes in bfloat16, which takes seconds per step where it is emulated."""

    def step(self, closure: Any = None) -> Any:
        with patch("timm.optim.muon.zeropower_via_newtonschulz", orthogonalize_matrix):  # it has no hook
            return super().step(closure)


def build_optimizers(model: Any, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return the optimizers of `recipe`. Muon takes the hidden matrices and AdamW the rest.

    Each parameter group has its peak learning rate as `base_rate`. Checkpoints store optimizer state by
    parameter index, so the order of the groups is part of the format.
    """
    backbone = getattr(model, "backbone", None)
    depths = backbone.get_parameter_depths() if isinstance(backbone, VitBackbone) else {}
    head_layers = model.get_keypoint_axes() if recipe.head_rate != 1 else {}
    head_names = {
        name for layer, (axis, _) in head_layers.items() if axis == 0 for name in get_tensor_names(layer)
    }
    groups: dict[tuple[bool, bool, bool, int, bool], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            muon = recipe.optimizer == "muon" and _is_muon_layer(model.get_submodule(name.rpartition(".")[0]))
            key = (
                muon,
                name.startswith("backbone."),
                weight.ndim > 1,
                depths.get(weight, 0),
                name in head_names,
            )
            groups.setdefault(key, []).append(weight)
    parameter_groups: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    for (muon, in_backbone, decayed, depth, in_head), weights in groups.items():
        rate = (
            recipe.rate
            * recipe.backbone_rate**in_backbone
            * recipe.layer_decay**depth
            * recipe.head_rate**in_head
        )
        parameter_groups[muon].append(
            {"params": weights, "base_rate": rate, "weight_decay": recipe.weight_decay * decayed}
        )
    if recipe.optimizer == "lion":
        return [Lion(parameter_groups[False])]
    if recipe.optimizer == "adam":
        return [torch.optim.Adam(parameter_groups[False], fused=True)]
    adamw = torch.optim.AdamW(parameter_groups[False], betas=(0.9, 0.99), fused=True)
    muon_type = Muon if get_half_dtype(next(model.parameters()).device) == torch.bfloat16 else _Float32Muon
    return (
        [adamw, muon_type(parameter_groups[True], momentum=0.9, nesterov=True)]
        if parameter_groups[True]
        else [adamw]
    )


def _is_muon_layer(layer: nn.Module) -> bool:
    """Return whether `layer` is a dense hidden layer. Those have no bias, since a norm follows them."""
    if not isinstance(layer, nn.Conv2d | nn.Linear) or layer.bias is not None or layer.weight.shape[1] == 1:
        return False
    return min(len(layer.weight), layer.weight[0].numel()) <= _MUON_MAX_SIDE
