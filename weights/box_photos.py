"""Write person boxes for a directory of images, model-labelled by DETR.

python weights/box_photos.py DIRECTORY

Reads DIRECTORY/images and writes DIRECTORY/labels.json. `poise train` takes DIRECTORY as `--data`, for a one-
stage model or with `--teacher`. Needs the `train` extra and `transformers`, and is slow without a GPU.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import cv2
import torch
from rich.progress import track
from torch.utils.data import DataLoader
from transformers import DetrForObjectDetection

from poise.core.skeleton import COCO
from poise.media.image_size import read_image_size
from poise.media.images import read_image
from poise.models.layers.backbone import Normalize

CONFIDENT_SCORE, MIN_SCORE = 0.9, 0.5  # a box between the two is marked as a crowd, which training ignores
PERSON_CLASS = 1
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
INPUT_SIZES = (672, 480), (448, 672)  # for landscape and portrait images
BATCH_SIZE = 32


def load_batch(images: list[dict], directory: Path, size: tuple[int, int]) -> tuple[list[dict], torch.Tensor]:
    arrays = [cv2.resize(read_image(directory / image["file_name"]), size) for image in images]
    return images, torch.stack([torch.from_numpy(array) for array in arrays])


@torch.no_grad()
def detect_people(images: list[dict], directory: Path) -> list[dict]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval().to(device)
    normalize, people = Normalize(IMAGENET).to(device), []
    for wide, size in zip((True, False), INPUT_SIZES, strict=True):
        same_orientation = [image for image in images if (image["width"] > image["height"]) == wide]
        batches = DataLoader(
            same_orientation,
            BATCH_SIZE,
            num_workers=4,
            collate_fn=partial(load_batch, directory=directory, size=size),
        )
        for batch_images, arrays in track(batches):
            with torch.autocast(device, torch.float16, enabled=device == "cuda"):
                out = detr(pixel_values=normalize(arrays.to(device)))
            scores, boxes = (
                out.logits.float().softmax(-1)[..., PERSON_CLASS].cpu(),
                out.pred_boxes.float().cpu(),
            )
            for row, query in (scores > MIN_SCORE).nonzero().tolist():
                image, is_uncertain = batch_images[row], int(scores[row, query] < CONFIDENT_SCORE)
                x, y, w, h = (boxes[row, query].numpy() * ([image["width"], image["height"]] * 2)).tolist()
                box = [round(value, 1) for value in (x - w / 2, y - h / 2, w, h)]
                people.append(
                    {
                        "image_id": image["id"],
                        "category_id": PERSON_CLASS,
                        "bbox": box,
                        "iscrowd": is_uncertain,
                    }
                )
    return people


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    if (directory / "labels.json").exists():
        parser.error(f"{directory} already has labels.json")
    images = [
        {"id": index, "file_name": path.name}
        | dict(zip(("width", "height"), read_image_size(path), strict=True))
        for index, path in enumerate(sorted((directory / "images").iterdir()))
    ]
    people = detect_people(images, directory / "images")
    # Every image is assumed to show a person, so one without a confident box is a miss, not a negative.
    detected_ids = {person["image_id"] for person in people if not person["iscrowd"]}
    document = {
        "images": [image for image in images if image["id"] in detected_ids],
        "annotations": [person for person in people if person["image_id"] in detected_ids],
        "categories": [{"id": PERSON_CLASS, "name": "person", "keypoints": COCO.names}],
    }
    (directory / "labels.json").write_text(json.dumps(document))
    person_count = sum(not person["iscrowd"] for person in people)
    print(f"{person_count:,} people in {len(detected_ids):,} of {len(images):,} images")


if __name__ == "__main__":
    main()
