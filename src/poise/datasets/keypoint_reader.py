"""Detecting a keypoint dataset's format and layout, and checking its annotations against the images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Size
from poise.datasets.coco import ANNOTATION_FILE, read_coco
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset
from poise.datasets.keypoint_names import find_missing_names
from poise.datasets.subsets import identify_subset
from poise.datasets.yolo_pose import YAML_SUFFIXES, read_yolo
from poise.media.image_size import read_image_size

_MAX_REPORTED_ERRORS = 3
_MAX_KEYPOINT_OVERSHOOT = 1.0  # distance outside the image, as a fraction of its longer side
_MAX_OVERFLOWING_FRACTION = 0.25  # of the boxes may end well outside their images
_FILE_PATTERNS = ("[!.]*", "annotations/[!.]*", "[!.]*/_annotations.coco.json")  # the last is Roboflow's


def read_keypoint_dataset(path: Path) -> KeypointDataset:
    """Read a COCO, CrowdPose or YOLO-pose dataset.

    Args:
        path: Its JSON or YAML file, or its directory. A directory with one training and one validation file
            is one dataset with its own split. Test subsets are not read.

    Returns:
        The dataset. Show its `warnings` to the user.
    """
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo(path)
    if not path.is_dir() or (path / ANNOTATION_FILE).exists():
        return read_coco(path)
    files = sorted({file for pattern in _FILE_PATTERNS for file in path.glob(pattern)})
    yaml_files = [file for file in files if file.suffix.lower() in YAML_SUFFIXES]
    json_files = [file for file in files if file.suffix.lower() == ".json"]
    candidates = yaml_files or [file for file in json_files if "person_keypoints" in file.name] or json_files
    if not yaml_files and len(candidates) < 2 and (path / "labels").is_dir():
        return read_yolo(path)
    if len(candidates) < 2:
        return replace(read_keypoint_dataset(candidates[0]), path=path) if candidates else read_coco(path)
    subsets = [identify_subset(str(file.relative_to(path))) for file in candidates]
    if yaml_files or None in subsets or subsets.count("train") != 1 or subsets.count("validation") > 1:
        raise PoiseError(
            f"{path} holds several annotation files; name one: {', '.join(map(str, candidates[:8]))}"
        )
    dataset = read_coco(candidates[subsets.index("train")])
    if "validation" in subsets:
        dataset = _join_subsets(dataset, read_coco(candidates[subsets.index("validation")]))
    return replace(dataset, path=path)


def _join_subsets(train: KeypointDataset, validation: KeypointDataset) -> KeypointDataset:
    """Return both as one dataset. Training images are renumbered if their IDs collide with the others'."""
    skeletons = train.skeleton, validation.skeleton
    if names := find_missing_names(*skeletons) + find_missing_names(*reversed(skeletons)):
        raise PoiseError(f"{train.path} and {validation.path} differ in the keypoints {', '.join(names)}")
    ids = [image.id for image in train.images]
    if (reserved_ids := {str(image.id) for image in validation.images}) & set(map(str, ids)):
        ids = [index for index in range(len(ids) + len(reserved_ids)) if str(index) not in reserved_ids]
    training_images = zip(train.remap_keypoints(validation.skeleton).images, ids, strict=False)
    images = [replace(image, id=image_id, validation=False) for image, image_id in training_images]
    images += [replace(image, validation=True) for image in validation.images]
    sources, warnings = train.sources + validation.sources, train.warnings + validation.warnings
    return replace(validation, images=images, sources=sources, warnings=warnings)


def check_images(dataset: KeypointDataset) -> None:
    """Raise a `PoiseError` if an image is missing or does not fit its annotations. Reads only headers."""
    errors, overflowing_ids = [], []
    for image in dataset.images:
        try:
            size = read_image_size(image.path)
            _check_annotation(image, size, dataset.skeleton.names)
            overflowing_ids += [image.id] * int((image.boxes[:, 2:] > 1.1 * np.array(size)).any(1).sum())
        except PoiseError as error:
            errors.append(f"image {image.id}: {error}")
    if len(overflowing_ids) > _MAX_OVERFLOWING_FRACTION * sum(len(image.boxes) for image in dataset.images):
        errors.append(
            f"{len(overflowing_ids)} boxes end outside their images, first in image {overflowing_ids[0]}: "
            "expected (x, y, width, height), not two corners"
        )
    if errors:
        source = dataset.sources[0] if len(dataset.sources) == 1 else dataset.path
        suffix = f"; and {len(errors) - _MAX_REPORTED_ERRORS} more" * (len(errors) > _MAX_REPORTED_ERRORS)
        raise PoiseError(f"{source}: {'; '.join(errors[:_MAX_REPORTED_ERRORS])}{suffix}")


def _check_annotation(image: ImageAnnotation, size: Size, names: tuple[str, ...]) -> None:
    if image.size and np.abs(np.subtract(image.size, size)).max() > 1:
        rotation = " after its EXIF rotation" * (image.size == size[::-1])
        raise PoiseError(
            "{} is {}x{}{}, but was annotated at {}x{}".format(image.path, *size, rotation, *image.size)
        )
    if len(image.boxes) and 0 < image.boxes.max() <= 1.5:
        raise PoiseError(f"the boxes of {image.path} are normalized to 0 to 1; expected pixels")
    outside = np.maximum(-image.keypoints, image.keypoints - size).max(2) > _MAX_KEYPOINT_OVERSHOOT * max(
        size
    )
    for person, keypoint in np.argwhere(outside & (image.visibility > 0))[:1]:
        x, y = image.keypoints[person, keypoint]
        raise PoiseError(f"the {names[keypoint]} at ({x:g}, {y:g}) is far outside {image.path}")
