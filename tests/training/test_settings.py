"""Every `--set` setting changes the training or the predictions, or is rejected."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from poise import PoiseError
from poise.training import runs
from poise.training.data.image_cache import ImageCache
from poise.training.distributed import DistributedContext
from poise.training.registry import NETWORKS
from poise.training.trainer import Trainer

IMAGE_SETTINGS = {"backbone": "test_efficientnet", "size": "64x64", "batch": 4, "mixed_precision": False}
# Small networks, and changes to them that enable the settings which those reject
BASE_SETTINGS = {
    "cpmri-tpr": IMAGE_SETTINGS | {"size": "96x96", "widths": (8, 8), "width": 8, "tier_width": 8},
    "efficient-rtmo": IMAGE_SETTINGS | {"size": "128x128", "width": 16, "score_width": 8, "pose_width": 8},
    "fsem-pose": IMAGE_SETTINGS | {"width": 4},
    "tshdc": {"width": 8, "frame_blocks": 1, "batch": 4, "mixed_precision": False},
}
ENABLING_SETTINGS = {
    "cpmri-tpr": {"matching": True},
    "efficient-rtmo": {"classifier": True},
    "fsem-pose": {"backbone": "yolov10"},
    "tshdc": {"attention": "joints"},
}
# Other settings go through `change_value`.
ALTERNATIVES = {
    **{"backbone": "test_resnet", "size": "160x160", "activation": "silu", "neck": "rtmo", "levels": 2},
    **{
        "optimizer": "lion",
        "curve": "cosine",
        "milestones": (0.5,),
        "rate_shares": (0.5,),
        "attention": "cbam",
    },
    **{"micro_batch": 2, "gradient_limit": 1e-3, "frozen_stride": 0, "second_phase": 0.1, "classified": 1},
    **{"small_height": 64, "narrow_width": 64, "seed": 1, "hardship": 5, "inner": (0.5,) * 4},
    **dict.fromkeys(("decay", "layer_decay", "epoch_decay", "ema", "distil", "drop_path", "dropout"), 0.5),
    **{"mosaic": 0, "mixup": 1, "rotation": 1, "angle_weight": 0.5},
}


def change_value(value):
    return not value if isinstance(value, bool) else np.multiply(value, 2).tolist()


def compute_fingerprints(run, cache):
    """Yield what a run does, cheapest first: its schedule, samples, parameters, optimizers and one step."""
    yield [run.recipe.get_rate_factor(progress, 1) for progress in (0.005, 0.5, 0.9)]
    batch = run.build_stream(run.recipe, cache)[0]
    yield [values.tobytes() for values in batch.values()], getattr(run.metadata.config, "sizes", None)
    torch.manual_seed(0)
    run.model = run.metadata.build_model()
    yield [parameter.shape for parameter in run.model.parameters()]
    trainer = Trainer(run, DistributedContext(torch.device("cpu")))
    yield [
        (type(o), g["base_rate"], g["weight_decay"], len(g["params"]))
        for o in trainer.optimizers
        for g in o.param_groups
    ]
    batch = default_convert(batch)
    for step_index in range(1 if run.uses_images else 2):  # a lifter's output layer starts at zero
        yield trainer.step(batch, step_index, 0.3, 1)
    yield [tensor.sum().item() for tensor in trainer.final_model.state_dict().values()]
    with torch.no_grad():
        yield run.model.eval().predict(batch["image"])[0].tolist() if run.uses_images else None


@pytest.mark.parametrize("network", NETWORKS)
def test_every_setting_has_an_effect_or_is_rejected(network, request, monkeypatch):
    if network == "tshdc":
        mocap = request.getfixturevalue("mocap")
        datasets = [replace(mocap, trials=mocap.trials[:1])]
    else:
        datasets = runs.read_datasets(network, [request.getfixturevalue("dataset_directory")], False)
    monkeypatch.setattr(runs, "read_datasets", lambda *_, **__: datasets)
    monkeypatch.setattr("poise.training.trainer.get_half_dtype", lambda _: torch.bfloat16)
    cache, alternatives = (
        ImageCache(1e8),
        ALTERNATIVES | ({"attention": "joints"} if network == "tshdc" else {}),
    )

    def prepare(settings):
        return runs.prepare_run(network, [Path()], None, settings=settings)

    # `cache_gb` only bounds memory, and a lifter has no pretrained weights whether or not they are asked for.
    names = {*asdict(NETWORKS[network].config), *asdict(NETWORKS[network].recipe)}
    names -= {"pretrained" if network == "tshdc" else "cache_gb"}
    ignored = []
    for base in (BASE_SETTINGS[network], BASE_SETTINGS[network] | ENABLING_SETTINGS[network]):
        run, rejected = prepare(base), set()
        expected, values = (
            list(compute_fingerprints(run, cache)),
            asdict(run.metadata.config) | asdict(run.recipe),
        )
        for name in sorted(names):
            value = alternatives[name] if name in alternatives else change_value(values[name])
            try:
                actual = compute_fingerprints(prepare(base | {name: value}), cache)
                if all(first == second for first, second in zip(actual, expected, strict=True)):
                    ignored.append(name)
            except PoiseError as error:
                assert name in str(error)
                rejected.add(name)
        names = rejected
    assert ignored == []


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        ("efficient-rtmo", {"rotation": "0"}, "--set rotation=0 has no effect on a one-stage model"),
        ("fsem-pose", {"zoom": "0.5"}, "--set zoom=0.5 has no effect on a one-stage model"),
        ("cpmri-tpr", {"augment": "off", "hardship": "1"}, "--set hardship=1 has no effect with augment=off"),
    ],
)
def test_unused_setting_is_named_with_the_reason(dataset_directory, network, settings, message):
    with pytest.raises(PoiseError, match=message):
        runs.prepare_run(network, [dataset_directory], None, settings=settings)
