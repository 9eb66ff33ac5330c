"""TSHDC presets: the paper's network and recipe, its baseline and its ablations."""

from poise.models.presets import Preset

_PAPER: Preset = {
    **{"width": 1024, "attention": "joints", "frame_blocks": 0, "dropout": 0.25},
    **{"optimizer": "adam", "rate": 1e-3, "weight_decay": 0, "warmup": 0, "decay": 0, "epoch_decay": 0.95},
    **{"epochs": 60, "batch": 1024},
}

PRESETS: dict[str, Preset] = {
    "paper": _PAPER,
    "baseline": _PAPER | {"attention": "off"},  # THDC
    "fixed-dilation": _PAPER | {"dilations": (2, 2, 2)},
    "frames-9": _PAPER | {"dilations": (1, 3)},
    "frames-81": _PAPER | {"dilations": (1, 3, 9, 27)},
    "frames-243": _PAPER | {"dilations": (1, 3, 9, 27, 81)},
}
