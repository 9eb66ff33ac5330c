"""`rtmo_exact` against what MMPose's RTMOHead (commit 759b39c) gives for the same inputs and weights."""

import numpy as np
import pytest
import torch

from poise.core.skeleton import COCO
from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.efficient_rtmo.loss import RtmoLoss
from poise.models.efficient_rtmo.network import EfficientRtmo

# The five losses, then the gradient norm of the head's raw outputs
MMPOSE_VALUES = {
    False: [5.61716, 4.81946, 21.42327, 0.79938, -2.30173, 1.16203],
    True: [5.60059, 4.81946, 8.32858, 0.79938, -11.50866, 4.59753],
}


def build_case():
    """Return a model whose head returns fixed random maps, those maps, and 3 overlapping people per image."""
    rng = np.random.default_rng(0)

    def sample_normal(shape, deviation=1.0):
        return torch.tensor(rng.normal(0, deviation, shape), dtype=torch.float32)

    sizes = {"width": 16, "pose_vector": 8, "classifier_width": 8, "bins": (12, 16)}
    model = EfficientRtmo(
        COCO, EfficientRtmoConfig("test_efficientnet", classifier=True, rtmo_exact=True, **sizes)
    )
    for _, parameter in sorted(model.classifier.named_parameters()):
        parameter.data = sample_normal(parameter.shape, 0.5)
    maps = [sample_normal((2, 5 + 3 * 17 + 8, side, side)).requires_grad_() for side in (12, 6)]
    for head, level in zip(model.heads, maps, strict=True):
        head.register_forward_hook(lambda *_, level=level: level)
    centers = 96 + sample_normal((2, 3, 2), 20)
    batch = {
        "image": torch.zeros(2, 192, 192, 3),
        "boxes": torch.cat([centers - 35, centers + 45], -1),
        "keypoints": centers[:, :, None] + sample_normal((2, 3, 17, 2), 12),
        "labeled": sample_normal((2, 3, 17)) > -0.5,
        "unknown": torch.zeros(2, 3, 17, dtype=torch.bool),
        "areas": torch.full((2, 3), 30000.0),
        "person": torch.ones(2, 3, dtype=torch.bool),
        "ignored": torch.zeros(2, 3, dtype=torch.bool),
    }
    return model, maps, batch


@pytest.mark.parametrize("second_phase", [False, True])
def test_losses_and_gradients_equal_mmpose(second_phase):
    model, maps, batch = build_case()
    losses = RtmoLoss(model, COCO)(model(batch["image"]), batch | {"second_phase": second_phase})
    gradients = torch.autograd.grad(sum(losses.values()), maps)
    actual = [*losses.values(), torch.cat([gradient.flatten() for gradient in gradients]).norm()]
    assert [value.item() for value in actual] == pytest.approx(MMPOSE_VALUES[second_phase], rel=1e-4)


def test_people_without_keypoints_get_no_positive_cells():
    model, _, batch = build_case()
    batch["labeled"][:] = False
    losses = RtmoLoss(model, COCO)(model(batch["image"]), batch | {"second_phase": True})
    assert [name for name, value in losses.items() if value != 0] == ["score"]
