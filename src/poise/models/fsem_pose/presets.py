"""FSEM-Pose presets: the paper's network and recipe, its baseline and its ablations."""

from poise.models.presets import ONE_STAGE_TRAINING, Preset

_YOLOV10: Preset = {"fs_conv": False, "attention": "psa", "shared_head": False, "heatmaps": False}
_PAPER = ONE_STAGE_TRAINING | {
    **{"backbone": "yolov10", "mixup": 0.15, "ema": 0.9998},
    **{"optimizer": "lion", "rate": 4e-4, "epochs": 240, "batch": 20, "warmup": 3 / 240},
    "milestones": tuple(epoch / 240 for epoch in (120, 120, 180, 180)),
    "rate_shares": tuple(rate / 4e-4 for rate in (4e-4, 4e-5, 4e-5, 2e-5)),
}

PRESETS: dict[str, Preset] = {
    "paper": _PAPER,
    "baseline": _PAPER | _YOLOV10,
    "paper-s": _PAPER | {"width": 64},
    "baseline-s": _PAPER | _YOLOV10 | {"width": 64},
    "no-fs-conv": _PAPER | {"fs_conv": False},
    "no-shared-head": _PAPER | {"shared_head": False},
    **{name: _PAPER | {"attention": name} for name in ("psa", "cbam", "ca", "ema")},
    "small": {},
    "small-baseline": _YOLOV10,
}
