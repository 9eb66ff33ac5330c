"""Fine-tuning the bundled model on 300 images with two added keypoints, validated on other images.

The added keypoints are the middles of the forearms, computed from the elbow and wrist annotations.
Further arguments go to `poise train`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import create_parser
from poise.core.skeleton import COCO
from poise.datasets.coco import read_coco

TRAINING_IMAGE_COUNT = 300
NEW_NAMES = ["left_forearm", "right_forearm"]


def write_dataset(source: Path, path: Path) -> None:
    """Write the first training images and all validation images of `source`, with the added keypoints."""
    dataset, document = read_coco(source), json.loads((source / "labels.json").read_bytes())
    training_images = [image for image in dataset.split("train").images if image.has_keypoints.any()]
    images = training_images[:TRAINING_IMAGE_COUNT] + dataset.split("validation").images
    image_ids = {image.id for image in images}
    people = [person for person in document["annotations"] if person["image_id"] in image_ids]
    for person in people:
        keypoints = np.reshape(person["keypoints"], (-1, 3))
        elbows, wrists = keypoints[COCO.find("elbow")], keypoints[COCO.find("wrist")]
        visibility = np.minimum(elbows[:, 2:], wrists[:, 2:])
        person["keypoints"] += np.hstack([(elbows + wrists)[:, :2] / 2, visibility]).ravel().tolist()
    entries = [{"id": image.id, "file_name": str(image.path)} for image in images]
    categories = [{"id": dataset.category, "keypoints": [*COCO.names, *NEW_NAMES]}]
    path.write_text(json.dumps({"images": entries, "annotations": people, "categories": categories}))


def main() -> None:
    options, arguments = create_parser(__doc__).parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        write_dataset(options.data / "coco-train", path := Path(directory, "forearms.json"))
        command = ["train", "cpmri-tpr", "--init", "default", "--data", path, "--out", Path(directory, "run")]
        subprocess.run([sys.executable, "-m", "poise", *command, *(arguments or ["--minutes=5"])], check=True)
