import json

import pytest
from PIL import ExifTags, Image

from poise import PoiseError
from poise.datasets.coco import CROWDPOSE, read_coco
from poise.datasets.keypoint_reader import check_images, read_keypoint_dataset
from poise.evaluation.keypoint_ap import compute_coco_metrics


def write_annotations(directory, change, image=(), names=("nose",)):
    person = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4], "keypoints": [1, 1, 2]}
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"} | dict(image)],
        "categories": [{"id": 1, "keypoints": names}],
        "annotations": [person | change],
    }
    (directory / "labels.json").write_text(json.dumps(document))
    return directory


def test_splits_partition_the_dataset(data):
    whole = read_coco(data / "coco-train")
    train, validation = (
        {annotation.id for annotation in whole.split(name).images} for name in ("train", "validation")
    )
    assert not train & validation
    assert len(train) + len(validation) == 5275
    assert 150 < len(validation) < 270


def test_partial_dataset_is_recognized(data):
    assert (read_coco(data / "lspet").partial, read_coco(data / "coco-train").partial) == (True, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [1, 2]}, "annotation 7 needs 3 keypoint values"),
        ({"area": None}, "annotation 7 has a value that is not a number"),
        ({"bbox": None, "keypoints": []}, "annotation 7 lacks bbox"),
        ({"bbox": [4, 4, -4, 4]}, "annotation 7 has a negative width"),
        ({"keypoints": [1, 1, 0.9]}, "annotation 7 has a visibility other than"),
        ({"category_id": 2}, "annotation 7 refers to category 2"),
        ({"image_id": 5}, "annotation 7 refers to image 5, which is not listed"),
        ({"bbox": [0, 0, None, 4]}, "not a number"),
    ],
)
def test_invalid_annotation_is_named(tmp_path, change, message):
    with pytest.raises(PoiseError, match=f"labels.json: .*{message}"):
        read_coco(write_annotations(tmp_path, change))


def test_numbers_saved_as_text_keep_their_meaning(tmp_path):
    annotation = read_coco(
        write_annotations(tmp_path, {"iscrowd": "0", "area": "9.5", "image_id": "1"})
    ).images[0]
    assert (annotation.crowds.tolist(), annotation.areas.tolist()) == ([False], [9.5])


@pytest.mark.parametrize(
    ("annotation_path", "image_directory", "argument"),
    [
        ("_annotations.coco.json", "", ""),
        ("annotations/person_keypoints_default.json", "images/default", ""),
        ("annotations/person_keypoints_val2017.json", "val2017", "annotations/person_keypoints_val2017.json"),
        ("json/crowdpose_test.json", "images", "json/crowdpose_test.json"),
    ],
)
def test_images_are_found_in_known_layouts(tmp_path, annotation_path, image_directory, argument):
    for directory in ((tmp_path / annotation_path).parent, tmp_path / image_directory):
        directory.mkdir(parents=True, exist_ok=True)
    (write_annotations(tmp_path, {}) / "labels.json").rename(tmp_path / annotation_path)
    (tmp_path / image_directory / "a.jpg").touch()
    assert read_keypoint_dataset(tmp_path / argument).images[0].path == tmp_path / image_directory / "a.jpg"


@pytest.mark.parametrize("names", [("a.json", "b.json"), ("train.json", "train_2.json")])
def test_directory_with_ambiguous_annotation_files_lists_them(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(PoiseError, match=f"name one: .*{names[0]}, .*{names[1]}"):
        read_keypoint_dataset(tmp_path)


@pytest.mark.parametrize(
    ("annotation_path", "image_directory"),
    [("{}/_annotations.coco.json", "{}"), ("annotations/person_keypoints_{}.json", "images/{}")],
    ids=["Roboflow", "CVAT"],
)
def test_export_root_is_one_dataset_with_its_own_split(tmp_path, annotation_path, image_directory):
    for subset in ("Train", "valid", "test"):
        image_path, path = (
            tmp_path / image_directory.format(subset) / "a.jpg",
            tmp_path / annotation_path.format(subset),
        )
        for parent in (image_path.parent, path.parent):
            parent.mkdir(parents=True, exist_ok=True)
        image_path.touch()
        (write_annotations(tmp_path, {}) / "labels.json").rename(path)
    images = read_keypoint_dataset(tmp_path).images
    assert [(i.id, i.path.parent.name, i.validation) for i in images] == [
        (0, "Train", False),
        (1, "valid", True),
    ]


@pytest.mark.parametrize(
    "entry",
    [{"file_name": "day/1/a.jpg"}, {"path": "/datasets/mine/day/1/a.jpg"}, {"path": "day\\1\\a.jpg"}],
    ids=["PoseTrack", "COCO Annotator", "relative path"],
)
def test_images_are_found_by_root_relative_names_and_paths(tmp_path, entry):
    directory = tmp_path / ("annotations" if "file_name" in entry else "")
    for parent in (directory, tmp_path / "day/1"):
        parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "day/1/a.jpg").touch()
    assert read_coco(write_annotations(directory, {}, entry)).images[0].path == tmp_path / "day/1/a.jpg"


@pytest.mark.parametrize("box", [[0, 0, 0, 0], [], None])
def test_empty_box_is_derived_from_the_keypoints(tmp_path, box):
    change = {"bbox": box, "area": 0, "keypoints": [10, 20, 2, 30, 120, 1, 0, 0, 0]}
    dataset = read_coco(write_annotations(tmp_path, change, names=["a", "b", "c"]))
    assert dataset.images[0].boxes[0] == pytest.approx([2, 12, 38, 128])
    assert dataset.images[0].areas == pytest.approx([0.53 * 36 * 116])
    assert (dataset.person_count, "derived from their keypoints" in dataset.warnings[0]) == (1, True)


def test_single_keypoint_without_a_box_is_ignored_with_a_warning(tmp_path):
    dataset = read_coco(write_annotations(tmp_path, {"bbox": [0, 0, 0, 0]}))
    assert (dataset.images[0].unscored, "are ignored" in dataset.warnings[0]) == ((0,), True)


@pytest.mark.parametrize(
    ("change", "image", "message"),
    [
        ({}, {"file_name": "b.jpg"}, "image 1: .*b.jpg: no such file"),
        ({}, {"file_name": "labels.json"}, "image 1: .*not an image"),
        (
            {},
            {"width": 40, "height": 30},
            "is 30x40 after its EXIF rotation, but was annotated at 40x30",
        ),
        ({"keypoints": [500, 1, 2]}, {}, r"image 1: the nose at \(500, 1\) is far outside"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, {}, "normalized to 0 to 1; expected pixels"),
        ({"bbox": [20, 10, 30, 40]}, {}, "first in image 1: expected .x, y, width, height."),
    ],
)
def test_annotations_that_do_not_fit_their_image_are_named(tmp_path, change, image, message):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 30)).save(tmp_path / "a.jpg", exif=exif)
    check_images(read_keypoint_dataset(write_annotations(tmp_path, {}, {"width": 30, "height": 40})))
    with pytest.raises(PoiseError, match=f"labels.json: .*{message}"):
        check_images(read_keypoint_dataset(write_annotations(tmp_path, change, image)))


def test_crowdpose_is_scored_by_crowd_index_with_its_own_sigmas_and_areas(tmp_path):
    person = {"category_id": 1, "bbox": [0, 0, 100, 100], "keypoints": [0, 0, 0] * 13 + [50, 50, 2]}
    document = {
        "images": [{"id": i, "file_name": "a.jpg", "crowdIndex": c} for i, c in enumerate([0.19, 0.2, 0.8])],
        "categories": [{"id": 1, "keypoints": CROWDPOSE.names, "skeleton": [[16, 14]]}],
        "annotations": [
            *(person | {"image_id": i} for i in range(3)),
            person | {"image_id": 0, "num_keypoints": 0},
        ],
    }
    (tmp_path / "labels.json").write_text(json.dumps(document))
    # 9 pixels off is an OKS of exp(-81 / (8 * 0.079^2 * 5300)) = 0.736, which passes five of ten thresholds.
    results = [
        {"image_id": i, "category_id": 1, "keypoints": [50 + offset, 50, 1] * 14, "score": 1}
        for i, offset in enumerate([0, 9, 40])
    ]
    scores = compute_coco_metrics(read_keypoint_dataset(tmp_path), results)
    assert [scores[f"AP {name}"] for name in ("easy", "medium", "hard")] == pytest.approx([100, 50, 0])
