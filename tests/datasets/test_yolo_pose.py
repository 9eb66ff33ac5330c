import numpy as np
import pytest
from PIL import Image

from poise import PoiseError
from poise.core.skeleton import COCO
from poise.datasets.keypoint_reader import read_keypoint_dataset
from support import FIGURE

ROW = "0 0.5 0.5 0.4 0.8 0.5 0.2 2 0.4 0.6 1 0 0 0"
CONFIG = "path: /elsewhere\ntrain: images/train\nval: images/val\nkpt_shape: [3, 3]\nnames: {0: dog}\n"


def write_dataset(directory, row=ROW, config=CONFIG + "flip_idx: [0, 2, 1]"):
    """Two annotated images and an empty one."""
    for part, name in (("train", "a"), ("train", "empty"), ("val", "b")):
        for kind in ("images", "labels"):
            (directory / kind / part).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100)).save(directory / "images" / part / f"{name}.jpg")
        if name != "empty":
            (directory / "labels" / part / f"{name}.txt").write_bytes(row.encode())
    if config:
        (directory / "data.yaml").write_text(config)
    return directory


@pytest.mark.parametrize(
    "row", [ROW, f"\ufeff{ROW} \r\n\r\n", ROW.replace(" ", "\t").replace("\t2", "\t2.000")]
)
def test_coordinates_become_pixels_and_the_own_split_holds(tmp_path, row):
    dataset = read_keypoint_dataset(write_dataset(tmp_path, row))
    (image,) = dataset.split("validation").images
    assert [len(image.boxes) for image in dataset.split("train").images] == [1, 0]
    assert np.allclose(image.boxes, [[60, 10, 140, 90]])
    assert np.allclose(image.keypoints[0, :2], [[100, 20], [80, 60]])
    assert (image.path.name, image.visibility.tolist()) == ("b.jpg", [[2, 1, 0]])
    assert dataset.skeleton.flip.tolist() == [0, 2, 1]


def test_directory_without_yaml_has_coco_keypoints(tmp_path):
    dataset = read_keypoint_dataset(
        write_dataset(tmp_path, "0 0.5 0.5 0.4 0.8" + " 0.5 0.5 2" * 17, config=None)
    )
    assert (dataset.skeleton, dataset.has_own_split) == (COCO, True)


def test_named_keypoints_without_visibility_among_other_classes(tmp_path):
    config = "train: ../images/train\nkpt_shape: [2, 2]\nnames: [ball, person]\nkpt_names: {1: [head, toe]}"
    dataset = read_keypoint_dataset(
        write_dataset(tmp_path, "0 0.1 0.1 0.1 0.1\n1 0.5 0.5 0.4 0.8 0.5 0.2 0 0", config) / "data.yaml"
    )
    assert (dataset.skeleton.names, dataset.images[0].visibility.tolist()) == (("head", "toe"), [[2, 0]])


@pytest.mark.parametrize(
    ("row", "config", "message"),
    [
        (f"{ROW}\n{ROW} 1", CONFIG, r"a.txt, line 2: 15 values, but kpt_shape \[3, 3\] needs 14"),
        (ROW.replace("0.8", "80"), CONFIG, "a.txt, line 1: positions and sizes must be normalized"),
        (ROW.replace("0.8", "nan"), CONFIG, "a.txt, line 1: positions and sizes must be normalized"),
        (ROW.replace("0.8", "0,8"), CONFIG, "a.txt, line 1: .*0,8"),
        ("3" + ROW[1:], CONFIG, "a.txt, line 1: class 3 is not among"),
        (ROW, CONFIG + "flip_idx: [1, 2, 0]", "data.yaml: flip_idx must pair up"),
        (
            ROW,
            CONFIG + "flip_idx: [1, 0, 2]\nkpt_names: [nose, left_paw, right_paw]",
            r"should be \[0, 2, 1\]",
        ),
        (ROW, CONFIG.replace("images/val", "valid"), "data.yaml: val names valid, which does not exist"),
        (ROW, "train: images/train", "data.yaml: .* lacks 'kpt_shape'"),
    ],
)
def test_invalid_annotation_is_named(tmp_path, row, config, message):
    with pytest.raises(PoiseError, match=message):
        read_keypoint_dataset(write_dataset(tmp_path, row, config))


def test_misnamed_label_file_is_rejected(tmp_path):
    label_directory = write_dataset(tmp_path) / "labels/train"
    (label_directory / "a.txt").rename(label_directory / "a.jpg.txt")
    with pytest.raises(PoiseError, match=r"a.jpg.txt: no image"):
        read_keypoint_dataset(tmp_path)


@pytest.mark.parametrize("subset", ["train", "Train", "default"])
def test_cvat_export_is_read(tmp_path, subset):
    write_dataset(
        tmp_path, config=f"{subset}: {subset}.txt\nValidation: Validation.txt\nkpt_shape: [3, 3]\npath: ."
    )
    (tmp_path / f"{subset}.txt").write_text("data/images/train/a.jpg\n")
    (tmp_path / "Validation.txt").write_text("data/images/val/b.jpg\n")
    images = read_keypoint_dataset(tmp_path).images
    assert [(image.path.name, image.validation, len(image.boxes)) for image in images] == [
        ("a.jpg", False, 1),
        ("b.jpg", True, 1),
    ]


@pytest.mark.parametrize("flip_line", ["", f"flip_idx: {list(range(17))}"])
@pytest.mark.parametrize(
    ("order", "first_name", "warning"),
    [
        (range(17), "nose", "COCO's order is assumed"),
        ([0, 5, 7, 9, 6, 8, 10, 11, 13, 15, 12, 14, 16, 1, 2, 3, 4], "joint_0", "not in COCO's order"),
        (range(16, -1, -1), "joint_0", "not in COCO's order"),
    ],
)
def test_unnamed_keypoints_are_coco_only_if_their_geometry_fits(
    tmp_path, flip_line, order, first_name, warning
):
    row = "0 0.5 0.5 0.4 1" + "".join(f" {0.5 + x / 2} {y} 2" for x, y in FIGURE[list(order)])
    dataset = read_keypoint_dataset(
        write_dataset(tmp_path, row, CONFIG.replace("[3, 3]", "[17, 3]") + flip_line)
    )
    assert (dataset.skeleton.names[0], warning in dataset.warnings[0]) == (first_name, True)


@pytest.mark.parametrize("key", ["0", "'0'", "Dog"])
def test_keypoint_names_are_found_by_class_index_or_name(tmp_path, key):
    dataset = read_keypoint_dataset(
        write_dataset(tmp_path, config=f"{CONFIG}kpt_names: {{{key}: [Nose, Left Eye, Right Eye]}}")
    )
    assert dataset.skeleton.names == COCO.names[:3]
