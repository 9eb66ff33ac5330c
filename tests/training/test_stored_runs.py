"""Files that released versions wrote.

`format_1` is a tiny top-down model's run from poise 0.1.0, stopped after 160 samples, with its export.
`format_2` holds a tiny checkpoint of each network from commit 9b61198, with that commit's outputs.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

import poise
from poise.runtime.engine import open_engine
from poise.runtime.hardware import Hardware
from poise.training.checkpoint import STATE_FILE, WEIGHTS_FILE, load_checkpoint, read_header
from poise.training.distributed import DistributedContext
from poise.training.registry import NETWORKS
from poise.training.runs import prepare_run
from poise.training.trainer import Trainer

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(name) for name in ("format_1", "format_2"))
# What commit 9b61198 gives for format_1/model.onnx on the `image` fixture
RELEASED_KEYPOINTS = [
    *([239.3, 98.2], [210.2, 112.0], [219.9, 140.8], [215.4, 145.7], [239.3, 95.3], [244.0, 155.2]),
    *([225.1, 131.3], [265.5, 198.0], [198.8, 169.6], [262.8, 98.1], [244.0, 164.8], [224.7, 116.8]),
    *([248.6, 193.5], [220.0, 141.0], [215.4, 140.8], [220.0, 140.8], [229.7, 135.9]),
]


def test_format_1_weights_give_the_outputs_of_their_export(video_frames):
    crops = np.stack([frame[100:196, 200:264] for frame in video_frames[::10]])
    metadata, tensors = load_checkpoint(FORMAT_1)
    with torch.no_grad():
        actual_outputs = metadata.build_model(tensors).eval().predict(torch.tensor(crops))
    exported = zip(*open_engine(FORMAT_1 / "model.onnx", Hardware("onnxruntime")).run(crops), strict=True)
    for expected, actual in zip(map(np.concatenate, exported), actual_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_format_1_model_gives_the_released_keypoints(image):
    poses = poise.load(FORMAT_1 / "model.onnx", engine="onnxruntime")(image, boxes=[[200, 100, 264, 196]])
    # Its heatmaps are nearly flat, so another platform's rounding may move a few peaks.
    assert (np.abs(poses.keypoints[0] - RELEASED_KEYPOINTS).max(1) < 0.3).sum() >= 14


def test_format_1_run_resumes_with_its_command(run_cli, dataset_directory):
    shutil.copytree(FORMAT_1, "run")
    shutil.copytree(dataset_directory, "frames")
    settings = "backbone=test_efficientnet size=64x96 batch=4 widths=8,8 width=8 tier_width=8"
    options = ["--data", "frames", "--epochs", 20, *(f"--set={setting}" for setting in settings.split())]
    status, out, _ = run_cli("train", "cpmri-tpr", *options, "--out", "run")
    assert (status, "resuming run after 160 samples" in out) == (0, True)
    assert load_checkpoint(Path("run"))[0].stages[-1].samples > 160


@pytest.mark.parametrize("network", NETWORKS)
def test_format_2_weights_keep_their_metadata_and_outputs(network):
    metadata, tensors = load_checkpoint(FORMAT_2 / network)
    header, loaded = read_header(FORMAT_2 / network / WEIGHTS_FILE), json.loads(json.dumps(asdict(metadata)))
    assert header["config"].items() <= loaded["config"].items()
    assert header == loaded | {"format": 2, "config": header["config"]}

    model, rng = metadata.build_model(tensors).eval(), np.random.default_rng(0)
    if network == "tshdc":
        inputs = [
            torch.tensor(rng.random((2, 3, model.features), np.float32)),
            torch.zeros(2, model.memory_size),
        ]
    else:
        inputs = [torch.tensor(rng.integers(0, 256, (2, 64, 64, 3), np.uint8))]
    with torch.no_grad(), np.load(FORMAT_2 / network / "outputs.npz") as expected_outputs:
        for actual, expected in zip(model.predict(*inputs), expected_outputs.values(), strict=True):
            # Rounding may select another of two nearly equal peaks.
            assert np.isclose(actual, expected, rtol=1e-3, atol=1e-3).mean() > 0.95


def test_format_2_run_resumes_with_its_optimizer_state_average_and_teacher(dataset_directory, tmp_path):
    directory, dataset = shutil.copytree(FORMAT_2 / "cpmri-tpr", tmp_path / "run"), tmp_path / "frames"
    shutil.copytree(dataset_directory, dataset)
    settings = (
        "backbone=test_efficientnet pretrained=off batch=4 size=64x96 matching=on ema=0.9 optimizer=lion"
    )
    options = {"teacher": Path("default"), "settings": dict(pair.split("=") for pair in settings.split())}
    run = prepare_run("cpmri-tpr", [dataset], directory, epochs=20, **options)
    trainer = Trainer(run, DistributedContext(torch.device("cpu")))
    restored = run.model.state_dict() | trainer.final_model.state_dict(prefix="average/")
    for index, state in trainer.optimizers[0].state_dict()["state"].items():
        restored |= {f"optimizer/0/{index}/{name}": value for name, value in state.items()}
    stored = load_checkpoint(directory / STATE_FILE)[1]
    assert (run.metadata.stages[-1].samples, restored.keys()) == (12, stored.keys())
    assert all(torch.equal(restored[name], stored[name]) for name in stored)
