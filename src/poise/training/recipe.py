"""Training settings: optimizer, schedule and augmentation, and `NAME=VALUE` overrides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from poise.core.errors import PoiseError
from poise.models.layers.blocks import check_choice

_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_FRACTION_SETTINGS = (
    "warmup",
    "decay",
    "epoch_decay",
    "ema",
    "second_phase",
    "mosaic",
    "mixup",
    "layer_decay",
    "distil",
)


@dataclass(frozen=True)
class Recipe:
    """Training settings that are not part of the network itself."""

    batch: int = 48  # summed over all processes
    micro_batch: int = 0  # maximum samples per forward pass, with gradient accumulation; 0 is no limit
    optimizer: str = "muon"  # or "adamw", "adam" or "lion"
    rate: float = 2e-3
    backbone_rate: float = 0.5  # as a fraction of `rate`
    head_rate: float = 1.0  # of the per-keypoint output layers, as a multiple of `rate`
    layer_decay: float = 1.0  # a transformer block's rate, as a fraction of the next block's
    weight_decay: float = 0.05
    gradient_limit: float = 10.0
    warmup: float = 0.03  # fraction of the run over which the rate rises
    decay: float = 0.6  # final fraction of the run over which it falls linearly to zero
    milestones: tuple[float, ...] = (0.0,)  # fractions of the run; a repeated one makes a step
    rate_shares: tuple[float, ...] = (1.0,)  # factors of `rate` at the milestones
    curve: str = "linear"  # between milestones; or "cosine" or "geometric"
    epoch_decay: float = 1.0  # factor applied to the rate after each epoch
    second_phase: float = 280 / 600  # fraction of the run after which RTMO's losses change
    ema: float = 0.0  # decay of the moving average that is saved instead of the weights; 0 is none
    pretrained: bool = True  # the backbone starts from timm's weights
    frozen_stride: int = 4  # backbone stages down to this stride keep their pretrained weights
    frozen_statistics: bool = False  # batch norm keeps its running statistics
    mixed_precision: bool = True
    augment: bool = True
    mirror: bool = True
    mosaic: float = 0.55  # probability that a one-stage sample is a mosaic of four images
    mixup: float = 0.0  # probability that it is blended with another sample
    rotation: float = 60.0  # maximum rotation of a crop, in degrees
    zoom: float = 0.22  # maximum log scale factor of a crop
    hardship: float = 0.0  # scales the probabilities of long blur, low light, occlusion, rotation and shear
    distil: float = 0.0  # the teacher's fraction of the heatmap loss; 0.5 by default with a teacher
    cache_gb: float = 0.5  # memory for decoded images, divided among the workers
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, ("muon", "adamw", "adam", "lion"))
        check_choice("curve", self.curve, ("linear", "cosine", "geometric"))
        if self.batch < 2 or self.micro_batch == 1:
            raise PoiseError(
                f"batch and micro_batch must be at least 2, got {self.batch} and {self.micro_batch}"
            )
        if not min(self.rate, self.gradient_limit) > 0:
            raise PoiseError(
                f"rate and gradient_limit must be above 0, got {self.rate} and {self.gradient_limit}"
            )
        if len(self.milestones) != len(self.rate_shares) or list(self.milestones) != sorted(self.milestones):
            raise PoiseError(
                "milestones must be ascending and as many as rate_shares, "
                f"got {self.milestones} and {self.rate_shares}"
            )
        for name, value in vars(self).items():
            maximum = 1 if name in _FRACTION_SETTINGS or name == "milestones" else math.inf
            if not isinstance(value, str) and not 0 <= np.min(value) <= np.max(value) <= maximum:
                raise PoiseError(
                    f"{name} must be {'from 0 to 1' if maximum == 1 else '0 or more'}, got {value}"
                )

    def get_rate_factor(self, progress: float, epoch: int = 0) -> float:
        """Return the factor of the peak learning rate at `progress`, from 0 to 1, in `epoch`."""
        warmup_factor = 0.02 + progress / self.warmup if self.warmup else 1.0
        decay_factor = (1 - progress) / self.decay if self.decay else 1.0
        return (
            max(0.0, min(1.0, warmup_factor, decay_factor))
            * self._interpolate_milestones(progress)
            * self.epoch_decay**epoch
        )

    def _interpolate_milestones(self, progress: float) -> float:
        index, part = divmod(float(np.interp(progress, self.milestones, range(len(self.milestones)))), 1)
        before, after = self.rate_shares[int(index)], self.rate_shares[math.ceil(index + part)]
        if self.curve == "geometric":
            return float(before ** (1 - part) * after**part)
        return before + (after - before) * (
            (1 - math.cos(math.pi * part)) / 2 if self.curve == "cosine" else part
        )


DEFAULT_RECIPE = Recipe()


def override_settings[Settings](settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Return a copy of the dataclass `settings` with `values`. Text is parsed; an unknown key is an error."""
    current: Any = settings
    if unknown := values.keys() - select_fields(current, values).keys():
        raise PoiseError(f"unknown setting {min(unknown)!r}: expected one of {', '.join(vars(current))}")
    changes = {name: _parse_value(name, value, getattr(current, name)) for name, value in values.items()}
    changed: Settings = replace(current, **changes)
    return changed


def select_fields(settings: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` that are fields of the dataclass `settings`."""
    return {field.name: values[field.name] for field in fields(settings) if field.name in values}


def _parse_value(name: str, value: Any, default: Any) -> Any:
    try:
        if isinstance(default, tuple):
            parts = value.replace("x", ",").split(",") if isinstance(value, str) else value
            return tuple(type(default[0])(part) for part in parts)
        if isinstance(default, bool):
            return _BOOLEANS[str(value).lower()]
        return type(default)(value)
    except KeyError, ValueError:
        raise PoiseError(f"invalid value {value!r} for {name}, whose default is {default}") from None
