from pathlib import Path

import numpy as np
import pytest

from poise import PoiseError
from poise.core.skeleton import COCO, COCO_WITH_FEET, Skeleton
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset
from poise.datasets.keypoint_names import build_skeleton, merge_skeletons


def make_dataset(skeleton, visibility):
    count = len(visibility)
    boxes, keypoints = np.tile([0.0, 0, 9, 9], (count, 1)), np.full((count, len(skeleton), 2), 5.0)
    image = ImageAnnotation(
        1, Path("a.jpg"), boxes, keypoints, np.array(visibility), np.ones(count), np.zeros(count, bool)
    )
    return KeypointDataset(Path(), skeleton, [image], 1)


@pytest.mark.parametrize(
    "name", ["Left Eye", "left-eye", "leftEye", "LEFT_EYE", "l_eye", "LEye", "eye.L", "eye_left"]
)
def test_respelled_keypoint_gets_its_standard_name_and_sigma(name):
    skeleton = build_skeleton([name, "Lip"])
    assert (skeleton.names, skeleton.sigmas) == (("left_eye", "Lip"), (0.025, 0.07))


def test_names_that_differ_only_in_spelling_are_rejected():
    with pytest.raises(PoiseError, match="'l_paw' and 'Left Paw' are duplicates"):
        build_skeleton(["l_paw", "Left Paw"])


def test_merged_skeleton_has_all_keypoints_and_their_limbs():
    merged = merge_skeletons([Skeleton.named(["crown", "nose"], [(1, 0)]), COCO])
    assert (merged.names, merged.limbs) == ((*COCO.names, "crown"), (*COCO.limbs, (0, 17)))


def test_feet_are_unknown_without_foot_annotations_unless_the_ankle_is_absent():
    dataset = make_dataset(
        COCO_WITH_FEET,
        [
            [2] * 17 + [2, 0, 0, 0, 0, 0],  # annotated, with five keypoints out of view
            [2] * 17 + [0] * 6,
            [2] * 16 + [0] * 7,  # no right ankle
            [0] * 23,  # only a box
        ],
    )
    unknown = dataset.find_unknown_keypoints(dataset.images[0])
    assert [np.flatnonzero(row).tolist() for row in unknown] == [
        [],
        [*range(17, 23)],
        [17, 18, 19],
        [*range(23)],
    ]


def test_keypoints_that_a_dataset_lacks_are_unknown_after_remapping():
    dataset = make_dataset(Skeleton.named(["tail", "nose"]), [[1, 0]])
    remapped = dataset.remap_keypoints(Skeleton.named(["nose", "horn", "tail"]))
    assert remapped.images[0].visibility.tolist() == [[0, 0, 1]]
    assert remapped.find_unknown_keypoints(remapped.images[0]).tolist() == [[False, True, False]]
