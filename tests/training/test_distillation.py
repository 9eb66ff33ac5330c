from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from poise.core.errors import PoiseError
from poise.core.skeleton import COCO, Skeleton
from poise.models.cpmri_tpr.distillation import DistillationLoss, fill_unknown_keypoints
from poise.models.cpmri_tpr.network import CpmriTpr, CpmriTprConfig, TopDownOutputs
from poise.training import loop
from poise.training.checkpoint import load_checkpoint
from poise.training.data.image_cache import ImageCache
from poise.training.optimizers import build_optimizers
from poise.training.recipe import Recipe
from poise.training.runs import prepare_run

DEFAULT = Path("default")
SETTINGS = {"augment": "off", "batch": 8, "narrow_width": 64, "small_height": 0, "size": "64x128"}


@pytest.fixture(scope="module")
def batch(dataset_directory):
    run = prepare_run("cpmri-tpr", [dataset_directory], None, settings=SETTINGS)
    return default_convert(run.build_stream(run.recipe, ImageCache(0))[0])


@pytest.fixture
def box_dataset(copy_dataset):
    return copy_dataset("boxes", convert=lambda _: [])


def test_teacher_fills_in_only_unknown_keypoints_that_it_has():
    batch = {  # a complete annotation, a partial one, and a negative crop
        "keypoints": torch.zeros(3, 3, 2),
        "labeled": torch.tensor([[1, 0, 0], [1, 0, 0], [0, 0, 0]]).bool(),
        "unknown": torch.tensor([[0, 0, 0], [0, 1, 1], [1, 1, 1]]).bool(),
        "person": torch.tensor([True, True, False]),
    }
    logits = torch.zeros(3, 3)
    targets = TopDownOutputs([], None, None, torch.ones(3, 3, 2), None, logits, logits, None)
    filled = fill_unknown_keypoints(batch, targets, torch.tensor([True, True, False]))
    assert filled["labeled"].tolist() == [[1, 0, 0], [1, 0.5, 0], [0, 0, 0]]
    assert filled["keypoints"][..., 0].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert filled["confidence"].tolist() == [[1, 1, 1], [1, 0.5, 1], [1, 1, 1]]
    assert filled["unknown"][1].tolist() == [False, False, True]


def test_teacher_outputs_are_in_the_student_pixels_and_keypoint_order(batch):
    metadata, tensors = load_checkpoint(DEFAULT)
    loss = DistillationLoss(None, metadata.build_model(tensors), Skeleton.named(COCO.names[::-1]), 0.5, None)
    targets = loss.run_teacher(batch["image"], (32, 16))
    assert (targets.keypoints.flip(1) - batch["keypoints"]).norm(dim=-1)[batch["labeled"]].median() < 2
    peaks = targets.heatmaps.flatten(2).argmax(-1)
    cells = 4 * torch.stack([peaks % 16, peaks // 16], -1) + 2
    assert (cells - targets.keypoints).abs().median() <= 2
    assert torch.allclose(targets.heatmaps.sum((2, 3)), torch.ones(1))


def test_student_learns_keypoints_from_boxes_alone(batch, box_dataset, tmp_path):
    settings = SETTINGS | {"batch": 4, "rate": 1e-2, "frozen_stride": 32}  # only head layers are reset
    run = prepare_run(
        "cpmri-tpr", [box_dataset], tmp_path, epochs=8, init=DEFAULT, teacher=DEFAULT, settings=settings
    )
    for layer in (run.model.tpr.first, run.model.tpr.second.out, run.model.tpr.third.out):
        torch.nn.init.zeros_(layer.weight)

    @torch.no_grad()
    def compute_error():
        predictions = run.model.eval()(batch["image"]).keypoints
        return (predictions - batch["keypoints"]).norm(dim=-1)[batch["labeled"]].median()

    initial_error, teacher_weights = compute_error(), [w.clone() for w in run.teacher.state_dict().values()]
    list(loop.train(run))
    assert compute_error() < initial_error / 3
    assert all(map(torch.equal, teacher_weights, run.teacher.state_dict().values(), strict=True))
    assert load_checkpoint(tmp_path)[0].stages[-1].teacher == "default"


def test_one_stage_model_accepts_boxes_only_beside_keypoints(dataset_directory, box_dataset):
    run = prepare_run("efficient-rtmo", [dataset_directory, box_dataset], None, settings={"hardship": 5})
    assert run.build_stream(run.recipe, ImageCache(0)).epoch_length == 2 * len(run.datasets[0].images)
    with pytest.raises(PoiseError, match="no labeled person"):
        prepare_run("efficient-rtmo", [box_dataset], None)


@pytest.mark.parametrize(
    ("network", "teacher", "settings", "message"),
    [
        ("cpmri-tpr", "finder", {}, "needs two top-down models"),
        ("efficient-rtmo", "default", {}, "needs two top-down models"),
        ("cpmri-tpr", None, {"distil": 0.5}, "0 without one"),
        ("cpmri-tpr", "missing", {}, "no such file"),
        ("cpmri-tpr", "rtmpose-m", {}, "has no PyTorch checkpoint"),
    ],
)
def test_invalid_teacher_is_rejected(dataset_directory, network, teacher, settings, message):
    with pytest.raises(PoiseError, match=message):
        prepare_run(network, [dataset_directory], None, teacher=teacher and Path(teacher), settings=settings)


def test_layer_decay_lowers_the_rate_of_early_transformer_blocks():
    model = CpmriTpr(COCO, CpmriTprConfig("vit_tiny_patch16_224", widths=(32,)))
    optimizers = build_optimizers(model, Recipe(rate=1, backbone_rate=0.1, layer_decay=0.5))
    rates = {w: group["base_rate"] for o in optimizers for group in o.param_groups for w in group["params"]}
    body = model.backbone.body
    weights = model.corners.weight, body.norm.weight, body.blocks[-2].mlp.fc1.weight, body.pos_embed
    assert np.allclose([rates[weight] for weight in weights], [1, 0.1, 0.05, 0.1 / 2**12])
