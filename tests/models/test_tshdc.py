import pytest
import torch

from poise.core.skeleton import COCO, COCO_WITH_FEET
from poise.models.tshdc.loss import LiftLoss
from poise.models.tshdc.network import TemporalLayer, Tshdc, TshdcConfig

VARIANTS = {
    "bundled": ({}, 27),
    "causal": ({"causal": True}, 27),
    "joints": ({"attention": "joints"}, 27),
    "frames": ({"attention": "frames"}, 27),
    "9 frames": ({"dilations": (1, 3)}, 9),
    "81 frames": ({"dilations": (1, 3, 9, 27)}, 81),
    "243 frames": ({"dilations": (1, 3, 9, 27, 81)}, 243),
    "fixed dilation": ({"dilations": (2, 2, 2)}, 13),
}


@torch.no_grad()
def test_a_dilated_convolution_on_a_worked_example():
    layer = TemporalLayer(1, 2, TshdcConfig(width=1), residual=False).eval()
    layer.conv[0].weight[:] = torch.tensor([10.0, 1, 100])  # the middle frame, the earlier, the later
    assert layer(torch.arange(1.0, 7).view(1, 6, 1)).flatten().tolist() == pytest.approx([531, 642], rel=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_strided_dilated_and_streamed_runs_agree(variant):
    torch.manual_seed(0)
    settings, frames = VARIANTS[variant]
    model = Tshdc(COCO, TshdcConfig(width=16, frame_blocks=1, **settings)).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    track = torch.randn(2, frames + 4, model.features)
    strided = torch.cat([model(track[:, start : start + frames]) for start in range(5)], 1)
    assert (model.config.frames, strided.shape) == (frames, (2, 5, 17, 3))
    assert torch.allclose(model(track), strided, atol=1e-5)

    _, memory = model.stream(track[:, :-5], torch.zeros(2, model.memory_size // 2))
    for step in range(5):
        prediction, memory = model.stream(track[:, frames - 1 + step, None], memory)
        assert torch.allclose(prediction[:, 0], strided[:, step], atol=1e-5)


def test_paper_config_has_the_published_layer_shapes():
    model = Tshdc(COCO, TshdcConfig(width=1024, attention="joints", frame_blocks=0))
    shapes = [
        tuple(w.shape) for name, w in model.named_parameters() if w.ndim == 2 and "attention" not in name
    ]
    assert shapes == [(1024, 3 * 60), *[(1024, 3072), (1024, 1024)] * 2, (51, 1024)]


@torch.no_grad()
def test_weights_expanded_with_feet_give_the_same_joints():
    torch.manual_seed(0)
    config = TshdcConfig(width=16, frame_blocks=1)
    source, model = Tshdc(COCO, config).eval(), Tshdc(COCO_WITH_FEET, config).eval()
    source.shrink.weight.normal_()
    model.load_state_dict(model.expand_weights(source))
    features = torch.randn(2, 27, model.features)
    vectors = model(features)
    shared_features = features[..., [*range(17), *range(23, 40), *range(46, 63), *range(69, 78)]]
    assert torch.allclose(vectors[:, :, :17], source(shared_features), atol=1e-5)
    assert vectors.shape == (2, 1, 23, 3) and not vectors[:, :, 17:].any()


def test_angle_loss_is_the_mean_flexion_error_with_finite_gradients():
    loss = LiftLoss(Tshdc(COCO, TshdcConfig(width=4, angle_weight=2)), COCO)
    straight = torch.arange(17.0)[None, None, :, None] * torch.tensor([0, 1.0, 0])
    bent = straight.clone()
    bent[0, 0, 6] = bent[0, 0, 5] + torch.tensor([0, 0, 1])  # one of four limbs, by a right angle
    value = loss(straight.requires_grad_(), {"vectors": bent})["angles"]
    value.backward()
    assert value.item() == pytest.approx(2 * torch.pi / 2 / 4)
    assert straight.grad.isfinite().all()
