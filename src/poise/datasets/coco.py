"""COCO keypoint annotations, and CrowdPose's, which have the same layout."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from poise.core.errors import PoiseError, format_error
from poise.core.geometry import BODY_AREA_FRACTION, Floats, compute_box_areas
from poise.core.skeleton import COCO, Skeleton
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset, derive_missing_boxes
from poise.datasets.keypoint_names import build_skeleton

ANNOTATION_FILE = "labels.json"
MODEL_LABELLED_KEY = "model_labelled"  # in `info`
_LAYOUT_PROBE_COUNT = 20

_LIMBS_ONLY = Skeleton.named(COCO.names[5:])
CROWDPOSE = Skeleton(
    (*_LIMBS_ONLY.names, "head", "neck"),
    (*_LIMBS_ONLY.limbs, (13, 12), (0, 13), (1, 13)),
    (*_LIMBS_ONLY.sigmas, 0.079, 0.079),
)


def read_coco(path: Path) -> KeypointDataset:
    """Read a COCO keypoint JSON file, or the `labels.json` in a directory."""
    path = path if path.suffix.lower() == ".json" else path / ANNOTATION_FILE
    try:
        return derive_missing_boxes(_parse_document(path, json.loads(path.read_bytes())))
    except OSError as error:
        raise PoiseError(f"{path}: {format_error(error)}; expected labels.json beside images/") from error
    except KeyError as error:
        raise PoiseError(f"{path}: not COCO keypoint annotations: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise PoiseError(f"{path}: not COCO keypoint annotations: {error}") from error
    except PoiseError as error:
        raise PoiseError(f"{path}: {error}") from error


def _parse_document(path: Path, document: dict[str, Any]) -> KeypointDataset:
    categories = [category for category in document["categories"] if category.get("keypoints")]
    if len(categories) != 1:
        raise ValueError(f"expected exactly 1 category with keypoints, got {len(categories)}")
    skeleton, category_id = _parse_skeleton(categories[0]), categories[0]["id"]
    category_ids = {str(category["id"]) for category in document["categories"]}
    people = defaultdict(list)
    for index, person in enumerate(document["annotations"]):
        name = f"annotation {person['id']}" if "id" in person else f"annotations[{index}]"
        _require_fields(person, name, "category_id", "image_id")
        if str(person["category_id"]) not in category_ids:
            raise PoiseError(f"{name} refers to category {person['category_id']!r}, which is not listed")
        if str(person["category_id"]) == str(category_id):
            people[str(person["image_id"])].append((name, person))
    images = document["images"]
    for index, image in enumerate(images):
        _require_fields(image, f"images[{index}]", "id", "file_name")
    id_counts = Counter(str(image["id"]) for image in images)
    if repeated := [image_id for image_id, count in id_counts.items() if count > 1]:
        raise PoiseError(f"several images have the id {repeated[0]}")
    if unlisted := [image_id for image_id in people if image_id not in id_counts]:
        raise PoiseError(f"{people[unlisted[0]][0][0]} refers to image {unlisted[0]}, which is not listed")
    annotations = [
        _parse_image(image_path, image, people[str(image["id"])], len(skeleton))
        for image_path, image in zip(_locate_images(path, images), images, strict=True)
    ]
    info = document.get("info")
    is_model_labelled = isinstance(info, dict) and info.get(MODEL_LABELLED_KEY)
    warnings = ("its annotations are model-labelled, so AP on it measures agreement with that model",)
    dataset_path = path.parent if path.name == ANNOTATION_FILE else path
    return KeypointDataset(
        dataset_path, skeleton, annotations, category_id, (path,), warnings * bool(is_model_labelled)
    )


def _require_fields(entry: dict[str, Any], name: str, *keys: str) -> None:
    if missing := [key for key in keys if entry.get(key) is None]:
        raise PoiseError(f"{name} lacks {missing[0]}")


def _parse_skeleton(category: dict[str, Any]) -> Skeleton:
    names, limbs = [str(name) for name in category["keypoints"]], category.get("skeleton") or []
    if build_skeleton(names).names == CROWDPOSE.names:
        return CROWDPOSE
    base = 0 if any(0 in limb for limb in limbs) else 1  # COCO counts from 1, but some tools from 0
    return build_skeleton(names, [(int(a) - base, int(b) - base) for a, b in limbs])


def _locate_images(path: Path, images: list[dict[str, Any]]) -> list[Path]:
    """Return each image's path, in the first known layout under which most of the first images exist."""
    directory, root = path.parent, path.absolute().parent.parent
    subset = path.stem.removeprefix("person_keypoints_")  # ..._val2017.json has its images in val2017/
    suffix = subset.rpartition("_")[2]
    # A layout is a base directory, a field of the image entry, and how many leading components to drop.
    bases = directory / "images", directory, root / suffix, root / "images" / subset, root / "images" / suffix
    layouts = [(base, "file_name", 0) for base in (*bases, root / "images", directory / suffix, root)]
    # COCO Annotator's `path` is absolute on its server, and `poise label`'s is relative to the file.
    layouts = [(directory, "path", 0), *layouts, *((directory, "path", depth) for depth in range(1, 8))]

    def resolve_path(image: dict[str, Any], base: Path, field: str, depth: int) -> Path:
        return base.joinpath(*PurePosixPath(str(image.get(field) or "").replace("\\", "/")).parts[depth:])

    def count_files(layout: tuple[Path, str, int]) -> int:
        return sum(resolve_path(image, *layout).is_file() for image in images[:_LAYOUT_PROBE_COUNT])

    layout = max(layouts, key=count_files)
    layout = layout if count_files(layout) else layouts[1]
    return [resolve_path(image, *layout) for image in images]


def _parse_image(
    path: Path, image: dict[str, Any], people: list[tuple[str, dict[str, Any]]], keypoint_count: int
) -> ImageAnnotation:
    rows = np.array([_parse_person(name, person, keypoint_count) for name, person in people], np.float32)
    boxes, areas, crowds, points = np.split(rows.reshape(-1, 6 + 3 * keypoint_count), [4, 5, 6], 1)
    boxes[:, 2:] += boxes[:, :2]
    triples = points.reshape(-1, keypoint_count, 3)
    try:
        size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
        crowd_index = None if image.get("crowdIndex") is None else float(image["crowdIndex"])
    except ValueError, TypeError:
        raise PoiseError(f"the size or crowdIndex of image {image['id']} is not a number") from None
    fields = triples[..., :2], triples[..., 2].astype(np.uint8), areas[:, 0], crowds[:, 0] > 0
    annotation = ImageAnnotation(image["id"], path, boxes, *fields, size if all(size) else None)
    if crowd_index is None:
        return annotation
    unscored = tuple(row for row, (_, person) in enumerate(people) if person.get("num_keypoints") == 0)
    return replace(
        annotation,
        areas=BODY_AREA_FRACTION * compute_box_areas(boxes),
        crowd_index=crowd_index,
        unscored=unscored,
    )


def _parse_person(name: str, person: dict[str, Any], keypoint_count: int) -> Floats:
    """Return the box, area, crowd flag and keypoints of one annotation as a flat array."""
    if not person.get("keypoints"):
        _require_fields(person, name, "bbox")
    try:
        box, points = (np.array(person.get(key) or [], np.float32).ravel() for key in ("bbox", "keypoints"))
        box = box if len(box) else np.zeros(4, np.float32)
        if len(points) not in (0, 3 * keypoint_count) or len(box) != 4:
            raise PoiseError(
                f"{name} needs {3 * keypoint_count} keypoint values and 4 box values, "
                f"got {len(points)} and {len(box)}"
            )
        attributes = np.array([person.get("area", 0), person.get("iscrowd") or 0], np.float32)
        row = np.concatenate(
            [box, attributes, points if len(points) else np.zeros(3 * keypoint_count, np.float32)]
        )
        if not np.isfinite(row).all():
            raise ValueError
    except ValueError, TypeError:
        raise PoiseError(f"{name} has a value that is not a number") from None
    if row[2:5].min() < 0:
        raise PoiseError(f"{name} has a negative width, height or area")
    if not set(points[2::3].tolist()) <= {0, 1, 2}:
        raise PoiseError(f"{name} has a visibility other than 0 (unlabeled), 1 (occluded) or 2 (visible)")
    row[4] = row[4] or box[2] * box[3] / 2  # annotation tools write an area of 0 without a segmentation
    return row
