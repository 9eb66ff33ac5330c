"""YOLO-pose datasets: one label file per image, and usually a YAML file that describes them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from poise.core.errors import PoiseError, format_error
from poise.core.geometry import (
    BODY_AREA_FRACTION,
    Floats,
    compute_box_areas,
    compute_box_sizes,
    enclose_points,
)
from poise.core.skeleton import COCO, Skeleton
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset, derive_missing_boxes
from poise.datasets.keypoint_names import build_skeleton
from poise.datasets.subsets import identify_subset
from poise.media.image_size import read_image_size
from poise.media.images import IMAGE_SUFFIXES

YAML_SUFFIXES = (".yaml", ".yml")
_FACE_KEYPOINT_COUNT = 5
_MAX_KEYPOINT_COUNT = 1000
_MAX_COORDINATE = 2.0  # in image sides; a larger value is in pixels


def read_yolo(path: Path) -> KeypointDataset:
    """Read a YAML file's training and validation images, or a directory without one as COCO's keypoints."""
    has_yaml = path.suffix.lower() in YAML_SUFFIXES
    directory = path.parent if has_yaml else path
    try:
        config = (yaml.safe_load(path.read_bytes()) or {}) if has_yaml else _infer_config(directory)
        keypoint_count, dimensions = map(int, config["kpt_shape"])
        if not 0 < keypoint_count <= _MAX_KEYPOINT_COUNT or dimensions not in (2, 3):
            raise ValueError(
                f"kpt_shape must be [1 to {_MAX_KEYPOINT_COUNT}, 2 or 3], got {config['kpt_shape']}"
            )
        classes, person_class = _parse_classes(config.get("names") or ["person"])
        flip_indices = _parse_flip_indices(config, keypoint_count)
        skeleton = _parse_skeleton(config, flip_indices, person_class, classes[person_class])
        train, validation = (_list_images(directory, config, subset) for subset in ("train", "validation"))
        if not train and not validation:
            raise ValueError(f"no images in a train or val entry; its keys are {', '.join(map(str, config))}")
    except KeyError as error:
        raise PoiseError(f"{path}: not a YOLO-pose dataset: it lacks {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError, PoiseError) as error:
        raise PoiseError(f"{path}: {format_error(error)}") from error

    held_out = set(validation) - set(train)
    image_paths = list(dict.fromkeys(train + validation))
    _check_pairs(path, image_paths)
    images = []
    for image_id, image_path in enumerate(image_paths, 1):
        rows = _read_rows(_get_label_path(image_path), keypoint_count, dimensions, classes)
        image = _build_annotation(image_id, image_path, rows[rows[:, 0] == person_class, 1:], keypoint_count)
        images.append(replace(image, validation=image_path in held_out) if held_out else image)
    skeleton, warnings = (skeleton, ()) if skeleton else _infer_skeleton(flip_indices, images)
    return derive_missing_boxes(KeypointDataset(directory, skeleton, images, 1, (path,) * has_yaml, warnings))


def _infer_config(directory: Path) -> dict[str, Any]:
    """Return the equivalent of a YAML file for a directory that has none."""
    parts = {part: f"images/{part}" for part in ("train", "val") if (directory / "images" / part).is_dir()}
    return {"kpt_shape": [len(COCO), 3]} | (parts or {"train": "images"})


def _parse_classes(names: Any) -> tuple[dict[int, str], int]:
    """Return the class names by index, and the index of the class to train on."""
    classes = {
        int(index): str(name)
        for index, name in (names.items() if isinstance(names, dict) else enumerate(names))
    }
    candidates = [number for number, name in classes.items() if len(classes) == 1 or name.lower() == "person"]
    if len(candidates) != 1:
        raise ValueError(f"a model learns one class: one of the {len(classes)} names must be person")
    return classes, candidates[0]


def _parse_flip_indices(config: dict[str, Any], keypoint_count: int) -> list[int]:
    """Return `flip_idx`, or the identity without one. Tools write the identity when they know no pairs."""
    identity = list(range(keypoint_count))
    indices = [int(index) for index in config.get("flip_idx") or identity]
    if sorted(indices) != identity or [indices[index] for index in indices] != identity:
        raise ValueError(f"flip_idx must pair up the keypoints from 0 to {keypoint_count - 1}, got {indices}")
    return indices


def _parse_skeleton(
    config: dict[str, Any], flip_indices: list[int], class_index: int, class_name: str
) -> Skeleton | None:
    """Return the skeleton of the keypoint names in `config`, or None if it has none."""
    names = config.get("kpt_names") or config.get("keypoint_names")
    if not names:
        return None
    if isinstance(names, dict):
        names_by_class = {str(key).lower(): value for key, value in names.items()}
        names = names_by_class.get(str(class_index)) or names_by_class.get(class_name.lower())
    if not isinstance(names, list) or len(names) != len(flip_indices):
        raise ValueError(
            f"kpt_names must list {len(flip_indices)} names for class {class_index}, got {names}"
        )
    skeleton, identity = build_skeleton([str(name) for name in names]), sorted(flip_indices)
    if flip_indices != identity and skeleton.flip.tolist() not in (identity, flip_indices):
        raise ValueError(f"flip_idx should be {skeleton.flip.tolist()}, according to kpt_names")
    return skeleton


def _infer_skeleton(
    flip_indices: list[int], images: list[ImageAnnotation]
) -> tuple[Skeleton, tuple[str, ...]]:
    """Return a skeleton for unnamed keypoints, and a warning unless `flip_indices` confirm COCO's order."""
    if flip_indices == COCO.flip.tolist() and _fits_coco_order(images):
        return COCO, ()
    if flip_indices == list(range(len(COCO))) and _fits_coco_order(images):
        return COCO, ("its keypoints have no names, so COCO's order is assumed; add kpt_names if it differs",)
    names = [
        f"{'joint' if pair == index else 'left' if index < pair else 'right'}_{min(index, pair)}"
        for index, pair in enumerate(flip_indices)
    ]
    warning = (
        f"its keypoints have no names and are not in COCO's order, so they are called {names[0]} and so on"
    )
    return Skeleton.named(names), (f"{warning}; add kpt_names to match them with a model's",)


def _fits_coco_order(images: list[ImageAnnotation]) -> bool:
    """Return whether, read in COCO's order, the nose is nearer to the eyes than any body limb is long."""
    keypoints = np.concatenate([image.keypoints for image in images])
    labeled = np.concatenate([image.visibility for image in images]) > 0
    sizes = compute_box_sizes(enclose_points(keypoints, labeled)).max(1, initial=1)
    median_lengths = {
        (a, b): np.median(np.linalg.norm(keypoints[both, a] - keypoints[both, b], axis=1) / sizes[both])
        for a, b in COCO.limbs
        if (both := labeled[:, a] & labeled[:, b]).any() and COCO.flip[a] != b  # widths vanish in a side view
    }
    eye_distances = [length for (a, _), length in median_lengths.items() if a == 0]
    limb_lengths = [length for (a, _), length in median_lengths.items() if a >= _FACE_KEYPOINT_COUNT]
    return bool(max(eye_distances, default=0) <= min(limb_lengths, default=np.inf))


def _list_images(directory: Path, config: dict[str, Any], subset: str) -> list[Path]:
    """Return the images in the directories or list files that `config` gives for `subset`."""
    paths: list[Path] = []
    for key, entries in config.items():
        # CVAT writes `NAME: NAME.txt` for a subset of any name.
        if (identify_subset(str(key)) or ("train" if entries == f"{key}.txt" else None)) != subset:
            continue
        for entry in entries if isinstance(entries, list) else filter(None, [entries]):
            entry = str(entry).replace("\\", "/")
            # `path` is often from another machine, and Roboflow starts each entry one directory too high.
            candidates = (
                directory / str(config.get("path") or "") / entry,
                directory / entry.removeprefix("../"),
                directory / entry,
            )
            source = next((candidate for candidate in candidates if candidate.exists()), None)
            if source is None:
                raise ValueError(f"{key} names {entry}, which does not exist")
            if source.is_dir():
                paths += find_images(source)
            else:
                paths += _read_image_list(source)
    return paths


def find_images(directory: Path) -> list[Path]:
    """Return the image files in `directory` and its subdirectories, sorted by path."""
    return sorted(path for path in directory.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)


def _read_image_list(path: Path) -> list[Path]:
    """Return the images that a text file lists. CVAT prefixes them with a `data/` that its archive lacks."""
    paths = []
    for line in filter(None, map(str.strip, path.read_text("utf-8-sig").replace("\\", "/").splitlines())):
        candidates = path.parent / line, path.parent / line.removeprefix("data/")
        if not (image_path := next((candidate for candidate in candidates if candidate.is_file()), None)):
            raise ValueError(f"{path} lists {line}, which does not exist")
        paths.append(image_path)
    return paths


def _get_label_path(image_path: Path) -> Path:
    """Replace the last `images` in the path by `labels`; without one, the file is beside the image."""
    parts = list(image_path.parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    lowercase, uppercase = (Path(*parts).with_suffix(suffix) for suffix in (".txt", ".TXT"))
    return uppercase if not lowercase.exists() and uppercase.exists() else lowercase


def _check_pairs(dataset_path: Path, image_paths: list[Path]) -> None:
    """Reject misplaced and misnamed label files, whose images would silently become negatives."""
    expected = {_get_label_path(image_path) for image_path in image_paths}
    if not any(path.exists() for path in expected):
        raise PoiseError(
            f"{dataset_path}: none of its {len(image_paths)} images has a label file, such as {min(expected)}"
        )
    image_directories = {_get_label_path(image_path).parent: image_path.parent for image_path in image_paths}
    for label_directory, image_directory in image_directories.items():
        stems = {path.stem for path in image_directory.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES} | {
            "classes"
        }
        if label_directory != image_directory and (
            orphans := [
                label_path
                for label_path in sorted(label_directory.glob("[!.]*.txt"))
                if label_path.stem not in stems
            ]
        ):
            raise PoiseError(f"{orphans[0]}: no image in {image_directory} has this name")


def _read_rows(path: Path, keypoint_count: int, dimensions: int, classes: dict[int, str]) -> Floats:
    """Return (N, 5 + 3 K) rows of class, box center, box size and keypoints."""
    try:
        lines = path.read_text("utf-8-sig").splitlines() if path.exists() else []
    except UnicodeError:
        raise PoiseError(f"{path}: not UTF-8 text") from None
    rows = []
    for number, line in enumerate(lines, 1):
        if words := line.split():
            try:
                rows.append(_parse_row(np.array(words, np.float32), keypoint_count, dimensions, classes))
            except ValueError as error:
                raise PoiseError(f"{path}, line {number}: {format_error(error)}") from None
    return np.array(rows, np.float32).reshape(-1, 5 + 3 * keypoint_count)


def _parse_row(row: Floats, keypoint_count: int, dimensions: int, classes: dict[int, str]) -> Floats:
    if len(row) not in (5, 5 + keypoint_count * dimensions):
        raise ValueError(
            f"{len(row)} values, but kpt_shape [{keypoint_count}, {dimensions}] "
            f"needs {5 + keypoint_count * dimensions}"
        )
    if float(row[0]) not in classes:
        raise ValueError(f"class {row[0]:g} is not among the dataset's names")
    points = np.zeros((keypoint_count, 3), np.float32)
    if len(row) > 5:
        points[:, :dimensions] = row[5:].reshape(keypoint_count, dimensions)
    if dimensions == 2:
        points[:, 2] = 2 * (points[:, :2].any(1) & (points[:, :2] >= 0).all(1))
    if not set(points[:, 2].tolist()) <= {0, 1, 2}:
        raise ValueError("a visibility is not 0 (unlabeled), 1 (occluded) or 2 (visible)")
    points[points[:, 2] == 0] = 0
    if not (np.abs([*row[1:5], *points[:, :2].ravel()]).max() <= _MAX_COORDINATE and row[3:5].min() >= 0):
        raise ValueError("positions and sizes must be normalized to 0 to 1")
    return np.concatenate([row[:5], points.ravel()])


def _build_annotation(image_id: int, path: Path, rows: Floats, keypoint_count: int) -> ImageAnnotation:
    size = read_image_size(path)
    scale, points = np.array(size, np.float32), rows[:, 4:].reshape(-1, keypoint_count, 3)
    centers, half_sizes = rows[:, :2] * scale, rows[:, 2:4] * scale / 2
    boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    fields = (
        points[..., :2] * scale,
        points[..., 2].astype(np.uint8),
        BODY_AREA_FRACTION * compute_box_areas(boxes),
    )
    return ImageAnnotation(image_id, path, boxes, *fields, np.zeros(len(rows), bool), size)
