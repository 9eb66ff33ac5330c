from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from poise.core.geometry import compute_box_sizes
from poise.core.skeleton import COCO
from poise.draw.heatmaps import rasterize_heatmaps
from poise.media.image_buffer import RgbBuffer
from poise.training.checkpoint import CheckpointMetadata, save_weights
from poise.training.explanation import compute_grad_cam_plus_plus, explain_image
from poise.training.registry import NETWORKS


def find_maximum(heatmaps, image):
    field = rasterize_heatmaps(heatmaps, image.shape[1::-1])
    return np.array(np.unravel_index(field.argmax(), field.shape)[::-1]) + 0.5


def test_grad_cam_plus_plus_on_a_worked_example():
    activations, gradients = torch.tensor([[[1.0, 3]], [[2, 0]]]), torch.tensor([[[0.5, -1]], [[1.0, 1]]])
    # The first channel's weight is 0.5 / (2 + 4 * 0.5), and the second's twice 1 / (2 + 2 * 1).
    assert compute_grad_cam_plus_plus(activations, gradients).tolist() == [[0.125 + 1, 0.375]]


def test_keypoint_maps_peak_at_that_keypoint(image):
    explanation = explain_image(Path("default"), RgbBuffer(image), None, ["left_ankle"], 0.4)
    ankle, height = explanation.poses.keypoints[0, 15], compute_box_sizes(explanation.poses.boxes[0])[1]
    assert np.linalg.norm(find_maximum(explanation.heatmaps[:1], image) - ankle) < 0.02 * height
    assert np.linalg.norm(find_maximum(explanation.attention[:1], image) - ankle) < 0.15 * height


def test_detector_attention_peaks_inside_the_detected_box(image):
    explanation = explain_image(Path("finder"), RgbBuffer(image), None, [""], 0.4)
    position, box = find_maximum(explanation.attention[:1], image), explanation.poses.boxes[0]
    assert ((position > box[:2] - 8) & (position < box[2:] + 8)).all()


@pytest.mark.parametrize(
    ("network", "settings"), [("efficient-rtmo", {"classifier": True}), ("fsem-pose", {})]
)
def test_a_run_gives_three_panels(run_cli, image, network, settings):
    metadata = CheckpointMetadata(
        network, replace(NETWORKS[network].config, size=(64, 64), **settings), COCO, []
    )
    save_weights(Path("run/weights.safetensors"), metadata, metadata.build_model())
    Image.fromarray(image).save("a.png")
    assert run_cli("explain", "a.png", "--model", "run", "--min-score", 0.005, "--out", "why.png")[0] == 0
    assert Image.open("why.png").size == (3 * 806, 483)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "a.png"], "is an input"),
        (["--out", "b.png", "--model", "a.onnx"], "has no gradients"),
        (["--out", "b.png", "--joint", "tail"], "choose from nose"),
    ],
)
def test_invalid_arguments_are_reported(run_cli, image, options, message):
    Image.fromarray(image).save("a.png")
    status, _, err = run_cli("explain", "a.png", *options)
    assert (status, message in err, Path("b.png").exists()) == (1, True, False)
