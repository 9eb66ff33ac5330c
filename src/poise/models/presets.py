"""Settings that the papers' presets share."""

from typing import Any

Preset = dict[str, Any]  # fields of the network's config and of the recipe, and `epochs`

FULL_TRAINING: Preset = {"backbone_rate": 1, "frozen_stride": 0, "decay": 0, "mixed_precision": True}
ONE_STAGE_TRAINING: Preset = FULL_TRAINING | {
    "size": (640, 640),
    "activation": "silu",
    "mosaic": 1,
    "mixup": 1,
}
