import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from poise.core.skeleton import COCO


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory, video_frames, model):
    """A small dataset of real frames, model-labelled by the bundled pipeline."""
    directory = tmp_path_factory.mktemp("frames")
    (directory / "images").mkdir()
    images, people = [], []
    for index, image in enumerate(video_frames[::3]):
        Image.fromarray(image).save(directory / "images" / f"{index}.jpg")
        images.append({"id": index, "file_name": f"{index}.jpg"})
        for person in model(image):
            left, top, right, bottom = person.boxes[0].tolist()
            keypoints = np.column_stack([person.keypoints[0], np.full(17, 2)]).ravel().tolist()
            box = [left, top, right - left, bottom - top]
            people.append({"image_id": index, "category_id": 1, "bbox": box, "keypoints": keypoints})
    document = {"images": images, "annotations": people, "categories": [{"id": 1, "keypoints": COCO.names}]}
    (directory / "labels.json").write_text(json.dumps(document))
    return directory


@pytest.fixture
def copy_dataset(dataset_directory, tmp_path):
    """Copies that dataset with other keypoints. `with_validation` adds a validation subset of 3 images."""

    def copy(name, keypoint_names=COCO.names, convert=lambda values: values, limbs=(), with_validation=False):
        directory = shutil.copytree(dataset_directory, tmp_path / name)
        document = json.loads((directory / "labels.json").read_bytes())
        document["categories"] = [{"id": 1, "keypoints": keypoint_names, "skeleton": limbs}]
        for person in document["annotations"]:
            person["keypoints"] = convert(person["keypoints"])
        (directory / "labels.json").unlink()
        for subset, ids in (
            {"train": range(7), "val": range(7, 10)} if with_validation else {"labels": range(10)}
        ).items():
            people = [person for person in document["annotations"] if person["image_id"] in ids]
            entries = {"images": [document["images"][index] for index in ids], "annotations": people}
            (directory / f"{subset}.json").write_text(json.dumps(document | entries))
        return directory

    return copy


@pytest.fixture(scope="session")
def tiny_checkpoint():
    """A barely trained top-down model of 0.1 M parameters, for 64x96 crops."""
    return Path(__file__).with_name("format_2") / "cpmri-tpr"


@pytest.fixture
def with_plots():
    """Requested by the tests that check a run's samples.jpg and curves.png."""


@pytest.fixture(autouse=True)
def skip_plots(request, monkeypatch):
    """Drawing takes longer than most of these runs."""
    if "with_plots" not in request.fixturenames:
        monkeypatch.setattr("poise.training.runs.Run.write_preview", lambda *_: None)
        monkeypatch.setattr("poise.training.metrics_logger.MetricsLogger.plot_curves", lambda _: None)
