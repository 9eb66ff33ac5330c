import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from poise.datasets.keypoint_reader import check_images, read_keypoint_dataset


@pytest.fixture
def image_directory(tmp_path, image):
    """An upright image, the same stored sideways with an EXIF tag, and an empty one."""
    (tmp_path / "images in/day 2").mkdir(parents=True)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(image).save(tmp_path / "images in/a.png")
    Image.fromarray(np.rot90(image)).save(tmp_path / "images in/day 2/é.png", exif=exif)
    Image.new("RGB", (64, 64)).save(tmp_path / "images in/empty.jpg")
    return tmp_path / "images in"


def test_predictions_become_a_marked_dataset_that_training_reads(run_cli, image_directory, image, model):
    assert run_cli("label", image_directory, "--out", "out/labels.json")[0] == 0
    dataset, expected = read_keypoint_dataset(Path("out")), model(image)
    check_images(dataset)
    assert "model-labelled" in dataset.warnings[0]
    assert [len(entry.boxes) for entry in dataset.images] == [len(expected), len(expected), 0]
    for entry in dataset.images[:2]:
        assert entry.keypoints[0] == pytest.approx(expected.keypoints[0], abs=0.2)
        assert entry.boxes[0] == pytest.approx(expected.boxes[0], abs=0.2)
    coco = COCO("out/labels.json")
    assert [entry["file_name"] for entry in coco.imgs.values()] == ["a.png", "day 2/é.png", "empty.jpg"]
    assert (coco.cats[1]["name"], np.min(coco.cats[1]["skeleton"])) == ("person", 1)


def test_existing_annotations_are_replaced_only_with_overwrite(run_cli, image_directory):
    (image_directory / "broken.jpg").write_text("not an image")
    Path("a.json").write_text("corrected")
    assert "--overwrite" in run_cli("label", image_directory, "--out", "a.json")[2]
    assert Path("a.json").read_text() == "corrected"
    status, _, err = run_cli("label", image_directory, "--out", "a.json", "--overwrite")
    assert (status, "broken.jpg" in err, len(json.loads(Path("a.json").read_bytes())["images"])) == (
        1,
        True,
        3,
    )
