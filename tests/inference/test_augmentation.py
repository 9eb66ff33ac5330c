from dataclasses import replace

import numpy as np
import pytest

import poise
from poise.core.matching import compute_pairwise_oks
from poise.core.poses import Poses
from poise.inference.test_time_augmentation import augment_boxes, merge_augmentations
from support import make_standing_poses, write_clip

LEFT_WRIST, RIGHT_WRIST = 9, 10


@pytest.fixture(scope="module")
def accurate(cache_directory):
    return poise.load("accurate")


def test_each_augmented_box_is_centered_on_its_person():
    people = make_standing_poses([(50, 10), (300, 40)])
    boxes, angles, flipped = augment_boxes(people.boxes, np.array([0, 0.5]))
    assert boxes[:2] == pytest.approx(people.boxes)
    assert (boxes[:, :2] + boxes[:, 2:]) / 2 == pytest.approx(np.tile([(50, 60), (300, 90)], (3, 1)))
    assert angles.tolist() == [0, 0.5] * 3
    assert flipped.tolist() == [False] * 2 + [True] * 4


def test_similar_predictions_are_averaged():
    predictions = [make_standing_poses([(50 + shift, 10), (300, 40 + shift)]) for shift in (0.5, -0.5, 0)]
    assert merge_augmentations(Poses.join(predictions)).keypoints == pytest.approx(
        predictions[2].keypoints, abs=0.02
    )


@pytest.mark.parametrize("outlier_index", range(3))
def test_one_outlier_wrist_is_rejected(outlier_index):
    predictions = [make_standing_poses([(50, 10)]) for _ in range(3)]
    predictions[outlier_index].keypoints[0, LEFT_WRIST] = predictions[outlier_index].keypoints[0, RIGHT_WRIST]
    assert merge_augmentations(Poses.join(predictions)).keypoints == pytest.approx(
        make_standing_poses([(50, 10)]).keypoints, abs=0.1
    )


def test_keypoints_with_zero_scores_keep_their_position():
    invisible = replace(make_standing_poses([(50, 10)]), keypoint_scores=np.zeros((1, 17), np.float32))
    assert merge_augmentations(Poses.join([invisible] * 3)).keypoints == pytest.approx(
        invisible.keypoints, abs=1e-3
    )


def test_flipped_crops_keep_left_and_right(model, accurate, dancer_frames):
    plain, augmented = model(dancer_frames[0]), accurate(dancer_frames[0])
    assert augmented.keypoints.dtype == plain.keypoints.dtype
    assert not np.array_equal(augmented.keypoints, plain.keypoints)
    assert compute_pairwise_oks(plain, augmented)[0, 0] > 0.9


def test_many_boxes_keep_their_order(accurate, dancer_frames):
    boxes = np.array([accurate(dancer_frames[0]).boxes[0], (10, 10, 120, 90)])
    pair = accurate(dancer_frames[0], boxes=boxes).keypoints
    many = accurate(dancer_frames[0], boxes=np.tile(boxes, (33, 1))).keypoints
    assert many == pytest.approx(np.tile(pair, (33, 1, 1)), abs=0.01)


def test_tracking_keeps_one_id_and_the_single_image_pose(accurate, dancer_frames, tmp_path):
    frames = list(poise.track(write_clip(tmp_path / "dance.mp4", dancer_frames[:10]), accurate, smooth=False))
    assert [frame.poses.ids.tolist() for frame in frames] == [[1]] * 10
    assert compute_pairwise_oks(frames[-1].poses, accurate(dancer_frames[9]))[0, 0] > 0.85
