"""The metadata that describes a trained network to the inference code."""

from dataclasses import asdict
from typing import Any

from poise.runtime.metadata import ModelInfo
from poise.training.checkpoint import CheckpointMetadata


def build_model_info(metadata: CheckpointMetadata, model: Any) -> ModelInfo:
    """Return the float32 `ModelInfo` of `model`, as its ONNX file stores it."""
    config, is_lifter = metadata.config, metadata.task == "lifter"
    layout = (
        {"frames": config.frames, "delay": config.delay, "memory": model.memory_size} if is_lifter else {}
    )
    if getattr(config, "classifier", False):  # its scores estimate OKS, which can be low for a real person
        layout["background"] = 0
    return ModelInfo(
        metadata.network,
        metadata.skeleton,
        () if is_lifter else tuple(config.sizes),
        "float32",
        sum(
            weight.numel()
            for name, weight in model.named_parameters()
            if not name.startswith("training_head.")
        ),
        [asdict(stage) for stage in metadata.stages],
        layout=layout,
    )
