"""CPMRI + TPR presets: the paper's network and recipe, its baseline and ablations, and the bundled model."""

from poise.models.presets import FULL_TRAINING, Preset

_BASELINE: Preset = {"fusion": False, "tiers": False, "matching": False, "neck_matching": False}
_PAPER = FULL_TRAINING | {
    **{"backbone": "hrnet_w32.ms_in1k", "size": (192, 256), "narrow_width": 192, "inner": (1, 1, 1, 1)},
    **{"widths": (128, 64, 32), "width": 64, "equal_tiers": True, "matching": True, "neck_matching": True},
    **{"optimizer": "adam", "rate": 1e-3, "weight_decay": 0, "warmup": 0, "rotation": 45, "zoom": 0.35},
    **{"epochs": 210, "batch": 128, "micro_batch": 32, "curve": "geometric"},
    **{"milestones": (100 / 210, 130 / 210), "rate_shares": (1, 0.01)},
}

_DINOV2: Preset = {
    **{"backbone": "vit_small_patch14_dinov2.lvd142m", "size": (192, 256), "widths": (128,), "width": 96},
    **{"drop_path": 0.1, "backbone_rate": 0.2, "layer_decay": 0.8, "rate": 1.5e-3, "hardship": 1},
}

_BUNDLED: Preset = {
    **{"small_height": 128, "narrow_width": 64, "inner": (0.5, 0.75, 1, 0.5)},
    **{"epochs": 120, "batch": 384, "rate": 3e-3, "backbone_rate": 1, "frozen_stride": 0},
    **{"warmup": 0.01, "decay": 0.8, "gradient_limit": 5, "hardship": 1},
}

PRESETS: dict[str, Preset] = {
    "paper": _PAPER,
    "baseline": _PAPER | _BASELINE,
    "cpmri-only": _PAPER | _BASELINE | {"fusion": True},
    "tpr-only": _PAPER | {"fusion": False},
    "small": {"matching": True},
    "small-baseline": _BASELINE,
    "dinov2": _DINOV2,
    "default": _BUNDLED,
}
