import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from poise.core.skeleton import COCO, Skeleton
from poise.models.cpmri_tpr.limb_matching import (
    LimbMatching,
    add_neck,
    compute_line_affinities,
    solve_matching,
)
from poise.models.cpmri_tpr.network import CpmriTpr, CpmriTprConfig, FusionStep
from poise.models.efficient_rtmo.coordinate_classifier import CoordinateClassifier
from poise.models.efficient_rtmo.hybrid_encoder import RepConv
from poise.models.efficient_rtmo.network import EfficientRtmo, EfficientRtmoConfig, select_top_cells
from poise.models.layers.attention import DeformableCrossAttention, Scsa, StarFfn
from poise.models.layers.csp_darknet import Sppf
from poise.models.layers.peaks import locate_candidates, locate_peaks


@torch.no_grad()
def test_star_ffn_on_a_worked_example():
    ffn = StarFfn(2, 2)
    ffn.left.weight[:] = torch.tensor([[1.0, 0], [0, 1]])
    ffn.right.weight[:] = torch.tensor([[1.0, 1], [-1, 0]])
    ffn.out.weight[:], ffn.out.bias[:] = torch.tensor([[1.0, 1], [2, 0]]), 0.5
    # (2, 3) * (5, -2) = (10, -6), of which max(0, .) keeps the 10
    assert ffn(torch.tensor([2.0, 3])).tolist() == [10.5, 20.5]


def test_scsa_only_gates():
    features = torch.rand(2, 16, 5, 9) + 0.1
    gates = Scsa(16)(features) / features
    assert ((gates > 0) & (gates < 1)).all()


@torch.no_grad()
def test_deformable_attention_reads_where_its_offsets_point():
    attention = DeformableCrossAttention(1, 1, 1, heads=1, points=1)
    attention.value = attention.out = torch.nn.Identity()
    attention.where.bias[:] = torch.tensor([1.0, 0, 0])
    source = torch.arange(12.0).view(1, 1, 3, 4)
    assert torch.allclose(attention(source, source)[..., :3], source[..., 1:], atol=1e-5)


def test_peak_has_subpixel_position_and_ignores_a_second_peak():
    heatmaps = torch.zeros(1, 1, 48, 32)
    heatmaps[0, 0, 10, 5:7], heatmaps[0, 0, 40, 25] = torch.tensor([0.45, 0.15]), 0.4
    position, mass = locate_peaks(heatmaps)
    assert position[0, 0].tolist() == pytest.approx([5.75, 10.5], abs=0.01)
    assert mass.item() == pytest.approx(0.6, abs=0.01)
    positions, masses = locate_candidates(heatmaps, 2)
    assert [*positions[0, 0, 1].tolist(), masses[0, 0, 1].item()] == pytest.approx(
        [25.5, 40.5, 0.4], abs=0.01
    )


@torch.no_grad()
def test_the_classifier_gives_the_mean_of_bins_that_span_a_quarter_more_than_the_box():
    classifier = CoordinateClassifier(2, 4, width=8, bins=(3, 5))
    classifier.sigma.weight[:] = classifier.sigma.bias[:] = classifier.axes[0].weight[:] = 0
    out = classifier(torch.rand(1, 4), torch.tensor([[10.0, 0, 18, 16]]), torch.zeros(1, 2))
    assert [bins[0].tolist() for bins in out.bins] == [[9, 14, 19], [-2, 3, 8, 13, 18]]
    assert out.keypoints[0, :, 0].tolist() == pytest.approx([14, 14])
    assert torch.allclose(out.keypoints[0, :, 1], out.logits[1][0].softmax(1) @ out.bins[1][0])
    assert out.sigmas[0].tolist() == pytest.approx([0.05, 0.05])


def test_low_score_person_is_selected_before_a_duplicate_cell():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10], [40, 0, 50, 10]]])
    assert select_top_cells(torch.tensor([[2.0, 3, -1, -2]]), boxes, 2).tolist() == [[1, 2]]


@torch.no_grad()
def test_a_rep_conv_folds_into_one_convolution():
    conv, features = RepConv(4), 3 * torch.rand(2, 4, 5, 5)
    conv(features)
    assert torch.allclose(conv.eval()(features), conv.wide(features) + conv.point(features), atol=1e-5)


def test_pooling_in_series_equals_pooling_over_5_9_and_13():
    pooling, features = Sppf(2, 2), torch.randn(1, 2, 16, 16)
    pooling.reduce = pooling.out = torch.nn.Identity()
    wide = [torch.nn.functional.max_pool2d(features, side, 1, side // 2) for side in (1, 5, 9, 13)]
    assert torch.equal(pooling(features), torch.cat(wide, 1))


@torch.no_grad()
def test_a_fusion_step_adds_interpolation_and_deconvolution_then_joins_the_finer_map():
    step = FusionStep(1, 1)
    step.conv = step.deconv[1] = torch.nn.Identity()
    step.deconv[0].weight[:] = torch.tensor([[1.0, 0], [-2, 3]])
    fused = step(torch.full((1, 1, 1, 1), 2.0), torch.full((1, 1, 2, 2), 7.0))
    assert fused[0].tolist() == [[[4, 2], [0, 8]], [[7, 7], [7, 7]]]


def test_line_affinity_is_the_mean_field_component_along_the_line():
    fields = torch.tensor([1.0, 0]).view(1, 2, 1, 1).expand(1, 2, 10, 10)
    ends = torch.tensor([[[9.0, 5], [5, 9], [8, 9], [1, 5]]])
    affinities = compute_line_affinities(fields, torch.tensor([[[5.0, 5]]]), ends, torch.tensor([10, 10]))
    assert affinities[0, 0].tolist() == pytest.approx([1, 0, 0.6, -1], abs=1e-5)


@given(st.integers(0, 1000))
def test_matching_equals_the_hungarian_algorithm(seed):
    scores = torch.rand(3, 3, generator=torch.Generator().manual_seed(seed))
    assert solve_matching(scores).tolist() == linear_sum_assignment(scores, maximize=True)[1].tolist()


@pytest.mark.parametrize("limb", [(0, 1), (1, 0)])
def test_an_elbow_takes_the_weaker_peak_that_the_field_leads_to(limb):
    heatmaps, fields = torch.zeros(1, 2, 48, 32), torch.zeros(1, 2, 48, 32)
    heatmaps[0, 0, 10, 5], heatmaps[0, 1, 10, 25], heatmaps[0, 1, 40, 5] = 1, 0.4, 0.6
    matching = LimbMatching(Skeleton.named(["shoulder", "elbow"], [limb]), [0])
    assert matching(heatmaps, fields)[0, 1].tolist() == pytest.approx([5.5, 40.5])
    fields[0, 0, 9:12, 5:26] = limb[1] - limb[0]
    assert matching(heatmaps, fields)[0].flatten().tolist() == pytest.approx([5.5, 10.5, 25.5, 10.5])


def test_the_tiers_are_a_cascade():
    model = CpmriTpr(COCO, CpmriTprConfig())
    tiers = model(torch.randint(256, (2, 96, 64, 3), dtype=torch.uint8)).tiers
    assert [tuple(tier.shape[1:]) for tier in tiers] == [(17, 24, 16), (5, 24, 16), (13, 24, 16)]
    tiers[2].square().sum().backward()
    assert model.tpr.second.out.weight.grad.any()


@pytest.mark.parametrize(
    ("network", "config", "people"),
    [
        (CpmriTpr, CpmriTprConfig(tiers=False), (2,)),
        (CpmriTpr, CpmriTprConfig(fusion=False, matching=True), (2,)),
        (EfficientRtmo, EfficientRtmoConfig(neck="rtmo", classifier=True), (2, 30)),
        (CpmriTpr, CpmriTprConfig(widths=(32, 32, 16), width=16), (2,)),
        (EfficientRtmo, EfficientRtmoConfig(levels=2, star_ffn=False), (2, 30)),
        (EfficientRtmo, EfficientRtmoConfig(backbone="resnet18", width=32), (2, 30)),
    ],
)
def test_variants_have_finite_outputs_of_the_right_shape(network, config, people):
    outputs = network(COCO, config).predict(torch.randint(256, (2, 96, 64, 3), dtype=torch.uint8))
    assert [output.shape for output in outputs] == [(*people, 17, 2), (*people, 17), (*people, 4), people]
    assert all(output.isfinite().all() for output in outputs)


def test_neck_matching_selects_the_nose_peak_that_the_neck_field_leads_to():
    skeleton = add_neck(Skeleton.named(["nose"]))
    heatmaps, fields = torch.zeros(1, 2, 48, 32), torch.zeros(1, 2, 48, 32)
    heatmaps[0, 1, 20, 5], heatmaps[0, 0, 5, 5], heatmaps[0, 0, 20, 25] = 1, 0.4, 0.6
    fields[0, 1, 5:21, 4:7] = -1
    assert LimbMatching(skeleton, [1])(heatmaps, fields)[0, 0].tolist() == pytest.approx([5.5, 5.5])
    matching = CpmriTpr(COCO, CpmriTprConfig("test_efficientnet", matching=True, neck_matching=True)).matching
    assert {child for *_, child in matching.steps} == set(range(17)) - set(COCO.find("shoulder", "hip"))
