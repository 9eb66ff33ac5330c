import numpy as np
import pytest
import torch
import torch.nn.functional as F

from poise.core.skeleton import COCO
from poise.inference.peak_matching import move_to_peaks
from poise.models.fsem_pose.network import FsemPose, FsemPoseConfig, SharedHead
from poise.models.fsem_pose.saliency import ATTENTIONS, Sharpening, SpatialDependency
from poise.models.fsem_pose.yolo_body import build_fs_conv


def test_fs_conv_is_space_to_depth_then_a_pointwise_convolution():
    conv, features = build_fs_conv(8, 8)[0], torch.randn(1, 8, 6, 4)
    expected = F.conv2d(F.pixel_unshuffle(features, 2), conv.weight.reshape(8, 32, 1, 1))
    assert torch.allclose(conv(features), expected, atol=1e-5)
    assert conv.weight.numel() == 4 * 8**2


def test_spatial_dependency_on_a_worked_example():
    branch = SpatialDependency(1)
    branch.conv = branch.norm = torch.nn.Identity()
    # The rows' means are 2 and 1, and the columns' 0 and 3.
    assert branch(torch.tensor([[[[1.0, 3], [-1, 3]]]]))[0, 0].tolist() == [[0, 18], [0, 9]]


@torch.no_grad()
def test_sharpening_on_a_worked_example():
    branch = Sharpening(1)
    branch.detail = branch.contour = branch.mix = torch.nn.Identity()
    branch.blur.weight[:], branch.blur.bias[:] = 0.25, 0  # the blurred map is the mean, 3
    detail, contour = branch(torch.tensor([[[[1.0, 2], [3, 6]]]]))[0].tolist()
    assert (detail, contour) == ([[-2, -1], [0, 3]], [[3, 6], [9, 18]])


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_preserves_an_odd_shape_and_treats_images_independently(name):
    attention, features = ATTENTIONS[name](128).eval(), torch.randn(2, 128, 3, 5)
    assert attention(features).shape == features.shape
    assert torch.allclose(attention(features)[1:], attention(features[1:]), atol=1e-5)


def test_the_levels_share_weights_but_not_statistics():
    head = SharedHead([8, 8, 8], 2)
    head(torch.randn(2, 8, 4, 4), level=2)[0].square().sum().backward()
    assert all(conv.weight.grad.any() for conv in head.convs)
    assert [bool(norm[0].running_mean.any()) for norm in head.norms] == [False] * 4 + [True] * 2


def test_only_the_one_to_one_head_runs():
    model, images = FsemPose(COCO, FsemPoseConfig(backbone="yolov10")), torch.zeros(2, 64, 96, 3)
    assert model(images).one_to_many.scores.shape == (2, 96 + 24 + 6)
    del model.training_head
    shapes = [output.shape[1:] for output in model.eval().predict(images)]
    assert shapes == [(126, 17, 2), (126, 17), (126, 4), (126,), (17, 96, 2), (17, 96)]


def test_each_nearby_peak_is_matched_to_one_keypoint():
    keypoints = np.array([[[50.0, 50]], [[56, 50]], [[53, 50]], [[90, 90]]])  # the third is a faint duplicate
    peaks, strengths = (
        np.array([[[53.0, 50], [62, 50], [90, 92], [20, 90]]]),
        np.array([[0.9, 0.9, 0.01, 0.9]]),
    )
    boxes, scores = np.tile([0.0, 0, 100, 100], (4, 1)), np.array([0.9, 0.9, 0.1, 0.9])
    moved = move_to_peaks(keypoints, boxes, scores, peaks, strengths)
    assert moved[:, 0].tolist() == [[53, 50], [62, 50], [53, 50], [90, 90]]
    assert np.array_equal(move_to_peaks(keypoints, boxes, scores, peaks, 0 * strengths), keypoints)
