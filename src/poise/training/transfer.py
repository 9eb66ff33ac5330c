"""Initializing a network from a checkpoint, which may have another skeleton or lack some layers."""

from pathlib import Path
from typing import Any

from torch import Tensor

from poise.core.errors import PoiseError
from poise.datasets.keypoint_names import match_keypoints
from poise.models.layers.keypoint_channels import remap_keypoint_weights
from poise.models.layers.pruning import prune_blocks
from poise.training.checkpoint import CheckpointMetadata


def transfer_weights(
    target: CheckpointMetadata, source: CheckpointMetadata, tensors: dict[str, Tensor], path: Path
) -> tuple[Any, list[str]]:
    """Build the network of `target` with the weights of a checkpoint.

    Args:
        target: The network to build.
        source: The checkpoint's metadata.
        tensors: The checkpoint's tensors.
        path: The checkpoint's name, for messages.

    Returns:
        The model, and messages about the parts that are newly initialized.
    """
    source_model, model, messages = source.build_model(tensors), target.build_model(), []
    mismatch = PoiseError(f"the settings change the network's shape, so {path} no longer fits")
    if target.task == "lifter" and target.skeleton.names[: len(source.skeleton)] != source.skeleton.names:
        raise PoiseError(
            f"{path} takes the keypoints {source.skeleton.names}, but the dataset has {target.skeleton.names}"
        )
    try:
        if getattr(target.config, "inner", None) != getattr(source.config, "inner", None):
            prune_blocks(source_model, target.config.inner)
        weights = model.expand_weights(source_model) if target.task == "lifter" else source_model.state_dict()
        if (
            target.task != "lifter"
            and (axes := model.get_keypoint_axes()) != source_model.get_keypoint_axes()
        ):
            weights = remap_keypoint_weights(
                weights, source_model.get_keypoint_axes(), model.state_dict(), axes
            )
        missing_names = model.load_state_dict(weights, strict=False).missing_keys
    except (RuntimeError, ValueError, IndexError) as error:
        raise mismatch from error
    new_parts = sorted({name.partition(".")[0] for name in missing_names})
    if "backbone" in new_parts:
        raise mismatch
    if (shared_count := len(match_keypoints(target.skeleton, source.skeleton)[0])) < len(target.skeleton):
        messages.append(
            f"{shared_count} of {len(target.skeleton)} keypoints are initialized by name from {path}"
        )
    if new_parts:
        messages.append(f"layers that {path} lacks are initialized randomly, in: {', '.join(new_parts)}")
    return model, messages
