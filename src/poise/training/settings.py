"""Resolving a preset and `--set` values, and rejecting settings that would have no effect."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from poise.core.errors import PoiseError
from poise.models.layers.blocks import check_choice
from poise.training.checkpoint import CheckpointMetadata
from poise.training.recipe import override_settings, select_fields
from poise.training.registry import get_network_spec


def resolve_settings(
    network: str, preset: str | None, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], float | None]:
    """Return the values of `preset` overridden by `settings`, and the preset's epoch count."""
    spec = get_network_spec(network)
    if unknown := settings.keys() - (defaults := asdict(spec.config) | asdict(spec.recipe)):
        raise PoiseError(f"{network} has no setting {min(unknown)!r}: it has {', '.join(defaults)}")
    if preset is None:
        return dict(settings), None
    check_choice("preset", preset, spec.presets)
    resolved = spec.presets[preset] | dict(settings)
    return resolved, resolved.pop("epochs", None)


def check_settings_apply(
    metadata: CheckpointMetadata, preset: str | None, settings: Mapping[str, Any]
) -> None:
    """Raise a `PoiseError` if `settings` change a value that the last stage of `metadata` would ignore."""
    spec, preset_values = (
        get_network_spec(metadata.network),
        resolve_settings(metadata.network, preset, {})[0],
    )
    defaults: dict[str, Any] = {}
    for part in (spec.config, spec.recipe):
        defaults |= asdict(override_settings(part, select_fields(part, preset_values)))
    values = asdict(metadata.config) | asdict(metadata.recipe)
    for names, condition in _find_unused_settings(metadata):
        for name in names.split():
            if name in settings and values[name] != defaults[name]:
                raise PoiseError(f"--set {name}={settings[name]} has no effect {condition}")


def _find_unused_settings(metadata: CheckpointMetadata) -> Iterator[tuple[str, str]]:
    """Yield space-separated setting names, and the condition under which they are unused.

    `pretrained=off` and `mirror=off` are never listed: where they change nothing, they already hold.
    """
    config, recipe, network = metadata.config, metadata.recipe, metadata.network
    if len(recipe.milestones) == 1:
        yield "milestones curve", "with a single milestone"
    if network == "tshdc":
        yield "backbone_rate head_rate layer_decay frozen_stride second_phase cache_gb", "on tshdc"
        yield "mosaic mixup rotation zoom hardship", "on tshdc, which takes no images"
        if config.attention == "off":
            yield "attention_width heads depth", "with attention=off"
        return
    if not recipe.augment:
        yield "mosaic mixup rotation zoom hardship", "with augment=off"
    is_transformer = config.backbone.startswith("vit_")
    if not is_transformer:
        yield "layer_decay drop_path", "without a transformer backbone"
    if not recipe.pretrained or is_transformer or config.backbone in ("cspdarknet", "yolov10"):
        yield "frozen_stride", "without a pretrained convolutional backbone"
    if not getattr(config, "classifier", False):
        yield (
            "second_phase pose_vector classifier_width bins classified",
            "without efficient-rtmo's classifier",
        )
    if network == "cpmri-tpr":
        yield "mosaic mixup", "on a top-down model"
        if not config.matching:
            yield "neck_matching", "with matching=off"
        if not config.tiers:
            yield "tier_width equal_tiers", "with tiers=off"
        if not config.fusion and config.backbone.startswith("hrnet"):
            yield "width", "on HRNet with fusion=off"
    else:
        yield "rotation zoom", "on a one-stage model, whose scale range and 90-degree rotations are fixed"
    if network == "efficient-rtmo" and config.neck == "rtmo":
        yield "coarse_conv fusion_width fusion_heads fusion_points", "with neck=rtmo"
    if network == "fsem-pose" and config.backbone != "yolov10":
        yield "fs_conv", "without backbone=yolov10"
