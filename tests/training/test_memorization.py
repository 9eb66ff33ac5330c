"""Each 2D network can memorize eight images."""

import json

import pytest

from poise.inference.top_down import TopDownEstimator
from poise.media.image_buffer import RgbBuffer
from poise.training import loop
from poise.training.checkpoint import load_checkpoint
from poise.training.model_info import build_model_info
from poise.training.runs import prepare_run
from poise.training.torch_engine import TorchEngine
from poise.training.validation import compute_ap

BASE_SETTINGS = ["augment=off", "batch=8", "weight_decay=0"]
ONE_STAGE_SETTINGS = [*BASE_SETTINGS, "size=224x160", "rate=4e-3", "frozen_stride=8"]
RUNS = {
    "efficient-rtmo": (250, ONE_STAGE_SETTINGS, []),
    "fsem-pose": (250, ONE_STAGE_SETTINGS, []),
    "cpmri-tpr": (80, [*BASE_SETTINGS, "narrow_width=128"], ["--true-boxes"]),
}


@pytest.fixture(scope="module")
def eight_images(data, tmp_path_factory):
    """The first eight landscape images whose people all have keypoints and a third of the image height."""
    document, directory = (
        json.loads((data / "coco-train/labels.json").read_bytes()),
        tmp_path_factory.mktemp("eight"),
    )
    images, people = [], []
    for image in document["images"]:
        annotations = [person for person in document["annotations"] if person["image_id"] == image["id"]]
        is_complete = all(
            p["num_keypoints"] >= 10 and p["bbox"][3] > image["height"] / 3 for p in annotations
        )
        if annotations and is_complete and 1.3 < image["width"] / image["height"] < 1.55:
            images.append(image | {"file_name": str(data / "coco-train/images" / image["file_name"])})
            people += annotations
        if len(images) == 8:
            break
    assert len(people) > 8
    (directory / "labels.json").write_text(json.dumps(document | {"images": images, "annotations": people}))
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("network", RUNS)
def test_network_memorizes_eight_images(run_cli, eight_images, network, record_property):
    epochs, settings, evaluation_options = RUNS[network]
    options = ["--preset", "small", "--epochs", epochs, *(f"--set={setting}" for setting in settings)]
    assert run_cli("train", network, "--data", eight_images, "--out", "run", *options)[0] == 0
    assert run_cli("export", "run", "--out", "a.onnx")[0] == 0
    scores = json.loads(run_cli("eval", eight_images, "--model", "a.onnx", "--json", *evaluation_options)[1])
    record_property("AP", scores["AP"])
    assert scores["AP"] >= 80


def test_tiny_top_down_model_memorizes_eight_images(eight_images, tmp_path):
    settings = {"backbone": "test_efficientnet", "pretrained": "off", "size": "64x96", "augment": "off"}
    settings |= {
        "batch": 8,
        "widths": "24,16",
        "width": 32,
        "tier_width": 16,
        "rate": 2e-2,
        "mixed_precision": "off",
    }
    run = prepare_run("cpmri-tpr", [eight_images], tmp_path, epochs=60, settings=settings)
    list(loop.train(run))
    metadata, tensors = load_checkpoint(tmp_path)
    model, (dataset,) = metadata.build_model(tensors), run.datasets
    estimator = TopDownEstimator(TorchEngine(model, build_model_info(metadata, model)))
    assert (
        compute_ap(dataset, [estimator(RgbBuffer(image.path), image.boxes) for image in dataset.images]) >= 80
    )
