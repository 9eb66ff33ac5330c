"""Keypoints that are annotated for only some people, or in only some datasets."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from poise import PoiseError
from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.training.data.image_cache import ImageCache
from poise.training.registry import NETWORKS
from poise.training.runs import prepare_run

TINY = {"backbone": "test_efficientnet", "size": "128x128", "batch": 4}


@pytest.fixture
def foot_dataset(copy_dataset):
    """Only left heels are annotated, at the left ankle."""
    return copy_dataset("feet", COCO_WITH_FEET.names, lambda v: v + [0] * 6 + v[45:48] + [0] * 9)


def test_mixed_datasets_share_a_skeleton_and_masks_follow_flips(copy_dataset, foot_dataset):
    names = [name.replace("_", " ").title() for name in COCO.names[::-1]]
    body_dataset = copy_dataset("body", names, lambda v: np.reshape(v, (-1, 3))[::-1].ravel().tolist())
    run = prepare_run("cpmri-tpr", [body_dataset, foot_dataset], None, settings=TINY | {"batch": 64})
    body, feet = (dataset.images[0] for dataset in run.datasets)
    assert run.metadata.skeleton == COCO_WITH_FEET
    assert np.array_equal(body.keypoints[:, :17], feet.keypoints[:, :17])
    batch = run.build_stream(run.recipe, ImageCache(1e8))[0]
    assert not (batch["labeled"] & batch["unknown"]).any()
    assert set(batch["unknown"].sum(1)) == {0, 6}
    assert np.flatnonzero(batch["labeled"][:, 17:].any(0)).tolist() == [2, 5]  # either heel


@pytest.mark.parametrize(
    ("network", "layers"),
    [
        ("cpmri-tpr", ["tpr.first.bias", "judge.identity"]),
        ("efficient-rtmo", ["heads.0.pose.bias"]),
        ("fsem-pose", ["head.outputs.2.bias"]),
    ],
)
def test_unknown_keypoints_get_no_gradient_and_absent_ones_do(copy_dataset, network, layers):
    dataset = copy_dataset("a", COCO_WITH_FEET.names, lambda values: values + [0] * 18)
    settings = TINY | {"augment": "off"} | ({"tiers": "off"} if network == "cpmri-tpr" else {})
    run = prepare_run(network, [dataset], None, settings=settings)
    batch = default_convert(run.build_stream(run.recipe, ImageCache(0))[0])
    model = run.metadata.build_model()

    def has_foot_gradient():
        losses = NETWORKS[network].build_loss(model, COCO_WITH_FEET)(model(batch["image"]), batch)
        gradients = torch.autograd.grad(sum(losses.values()), [model.get_parameter(name) for name in layers])
        channels = [model.get_keypoint_axes()[name.removesuffix(".bias")][1] for name in layers]
        return any(
            g[[name.endswith("heel") for _, name, _ in c]].any()
            for g, c in zip(gradients, channels, strict=True)
        )

    assert not has_foot_gradient()
    batch["unknown"][:] = False
    assert has_foot_gradient()


def test_datasets_without_a_shared_keypoint_are_rejected(dataset_directory, copy_dataset):
    with pytest.raises(PoiseError, match=r"has the keypoints tail, but .* has nose"):
        prepare_run("cpmri-tpr", [dataset_directory, copy_dataset("a", ["tail"], lambda v: v[:3])], None)
