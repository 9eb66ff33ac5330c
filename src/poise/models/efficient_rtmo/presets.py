"""Efficient-RTMO presets: the paper's network and recipe, its baseline, its ablations and the detector."""

from poise.models.presets import ONE_STAGE_TRAINING, Preset

_RTMO_NECK: Preset = {"neck": "rtmo", "star_ffn": False}
_PAPER = ONE_STAGE_TRAINING | {
    **{"backbone": "cspdarknet", "width": 256, "coarse_conv": True, "heads": 8, "feed_forward": 1024},
    **{"fusion_width": 256, "fusion_heads": 8, "fusion_points": 4},
    **{"split_head": True, "score_width": 128, "score_depth": 2},
    **{"pose_width": 144, "pose_depth": 4, "pose_groups": 4},
    **{"classifier": True, "pose_vector": 256, "classifier_width": 128, "bins": (192, 256)},
    "rtmo_exact": True,
    **{"optimizer": "adamw", "rate": 4e-3, "gradient_limit": 0.1, "ema": 0.9998},
    **{"epochs": 600, "batch": 256, "micro_batch": 32, "warmup": 5 / 600, "curve": "cosine"},
    "milestones": tuple(epoch / 600 for epoch in (5, 280, 280, 580)),
    "rate_shares": tuple(rate / 4e-3 for rate in (4e-3, 2e-4, 5e-4, 2e-4)),
}

_BUNDLED: Preset = {
    **{"epochs": 50, "batch": 96, "rate": 2.5e-3, "backbone_rate": 1, "frozen_stride": 0},
    **{"warmup": 0.01, "decay": 0.8, "gradient_limit": 5, "hardship": 0.5, "mixed_precision": True},
}

PRESETS: dict[str, Preset] = {
    "paper": _PAPER,
    "baseline": _PAPER | _RTMO_NECK,
    "two-levels": _PAPER | {"levels": 2},
    "baseline-two-levels": _PAPER | _RTMO_NECK | {"levels": 2},
    "plain-ffn": _PAPER | {"star_ffn": False},
    "small": {"classifier": True},
    "small-baseline": {"classifier": True} | _RTMO_NECK,
    "finder": _BUNDLED,
}
