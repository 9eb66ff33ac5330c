from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from poise.core.skeleton import COCO, COCO_WITH_FEET, Skeleton
from poise.media.image_buffer import RgbBuffer
from poise.models.cpmri_tpr.network import CpmriTprConfig
from poise.training import loop
from poise.training.checkpoint import CheckpointMetadata, load_checkpoint
from poise.training.registry import NETWORKS
from poise.training.runs import prepare_run
from poise.training.transfer import transfer_weights

LIMB_SKELETON = Skeleton.named(["tail", *reversed(COCO.names[5:])])


def load_source(network):
    if network != "fsem-pose":
        return load_checkpoint(Path("default" if network == "cpmri-tpr" else "finder"))
    metadata = CheckpointMetadata(network, replace(NETWORKS[network].config, shared_head=False), COCO, [])
    return metadata, metadata.build_model().state_dict()


@pytest.mark.parametrize("network", ["efficient-rtmo", "fsem-pose", "cpmri-tpr"])
def test_keypoint_weights_transfer_by_name(network, image, model):
    source, tensors = load_source(network)
    transferred, messages = transfer_weights(
        replace(source, skeleton=LIMB_SKELETON), source, tensors, Path("old")
    )
    crop = torch.tensor(
        model.top_down.preprocess(RgbBuffer(image), model(image).boxes[:1], np.zeros(1))[1][0]
    )
    with torch.no_grad():
        expected, actual = (m.eval().predict(crop)[0] for m in (source.build_model(tensors), transferred))
    # A top-down model's later tiers no longer see the face, so its keypoints move a little.
    tolerance = 1 if network == "cpmri-tpr" else 1e-3
    assert (expected[..., 5:17, :].flip(-2) - actual[..., 1:, :]).abs().median() < tolerance
    assert messages == ["12 of 13 keypoints are initialized by name from old"]


def test_checkpoint_with_feet_initializes_a_model_without():
    source = CheckpointMetadata("cpmri-tpr", CpmriTprConfig("test_efficientnet"), COCO_WITH_FEET, [])
    tensors = source.build_model().state_dict()
    transferred, messages = transfer_weights(replace(source, skeleton=COCO), source, tensors, Path("old"))
    assert torch.equal(transferred.tpr.first.weight, tensors["tpr.first.weight"][: 17 * 4])
    assert messages == []


def test_resnet_is_pruned_when_inner_changes():
    source = CheckpointMetadata("cpmri-tpr", CpmriTprConfig("resnet18"), COCO, [])
    tensors, config = source.build_model().state_dict(), replace(source.config, inner=(0.25, 0.5, 0.75, 0.25))
    block = transfer_weights(replace(source, config=config), source, tensors, Path("old"))[
        0
    ].backbone.body.layer1[0]
    filters = tensors["backbone.body.layer1.0.conv1.weight"]
    assert len(block.conv1.weight) == 16
    assert all(any(torch.equal(kept, old) for old in filters) for kept in block.conv1.weight)


@pytest.mark.parametrize(
    ("names", "limbs"), [(["tip"], []), (["a", "b"], []), (["a", "b", "c"], [[1, 2], [2, 3]])]
)
def test_non_human_skeleton_trains(copy_dataset, tiny_checkpoint, tmp_path, names, limbs):
    dataset = copy_dataset("a", names, lambda values: values[: 3 * len(names)], limbs)
    settings = {"batch": "2", "neck_matching": "on"}
    run = prepare_run(
        "cpmri-tpr", [dataset], tmp_path / "run", epochs=9, init=tiny_checkpoint, settings=settings
    )
    assert next(loop.train(run)).losses["heatmaps"] > 0
    assert run.model.eval().predict(torch.zeros(1, 96, 64, 3))[0].shape == (1, len(names), 2)
