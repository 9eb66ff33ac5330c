import json
from dataclasses import replace

import numpy as np
import pytest

from poise import Frame, PoiseError, Poses, Skeleton
from poise.core.skeleton import COCO, COCO_WITH_FEET
from support import make_standing_poses


def test_slicing_keeps_every_column_together():
    poses = make_standing_poses([(0, 0), (100, 0), (200, 0)], ids=[7, 8, 9])
    for index, ids in [(1, [8]), (-1, [9]), (slice(1, None), [8, 9]), (poses.ids != 8, [7, 9]), ([], [])]:
        assert poses[index].ids.tolist() == ids
        assert poses[index].keypoints[:, 0, 0].tolist() == [100 * (i - 7) for i in ids]
    assert [len(person) for person in poses] == [1, 1, 1]


def test_empty_poses_have_the_same_shapes():
    poses = Poses.empty()
    assert (poses.keypoints.shape, poses.boxes.shape, len(poses), bool(poses)) == (
        (0, 17, 2),
        (0, 4),
        0,
        False,
    )


def test_inconsistent_shapes_are_rejected():
    with pytest.raises(ValueError, match="boxes"):
        replace(make_standing_poses([(0, 0)]), boxes=np.zeros((2, 4)))


def test_the_flip_table_comes_from_the_names():
    assert COCO.flip.tolist() == [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    with pytest.raises(PoiseError, match="left_paw"):
        _ = Skeleton(("nose", "left_paw"), (), (0.1, 0.1)).flip


def make_lifted_poses(count):
    joints = np.random.default_rng(0).normal(size=(count, 17, 3)).astype(np.float32)
    poses = make_standing_poses([(100.1 * i, 0) for i in range(count)], ids=range(7, 7 + count))
    return replace(poses, keypoints_3d=joints, root=joints[:, 1])


@pytest.mark.parametrize("count", [0, 3])
def test_keypoints_are_selected_by_name(count):
    poses = make_lifted_poses(count)
    assert np.array_equal(poses.get_keypoints("left_wrist"), poses.keypoints[:, 9])
    assert np.array_equal(poses.get_keypoints("left_wrist", "nose"), poses.keypoints[:, [9, 0]])
    assert np.array_equal(poses.get_keypoints(["nose"]), poses.keypoints[:, :1])
    with pytest.raises(PoiseError, match=r"'left_heel'; expected one of nose, .*feet=True"):
        poses.get_keypoints("nose", "left_heel")


@pytest.mark.parametrize(
    "poses",
    [make_lifted_poses(2), make_lifted_poses(0), make_standing_poses([(1, 2)]), Poses.empty(COCO_WITH_FEET)],
)
def test_a_dict_round_trips_through_json(poses):
    restored = Poses.from_dict(json.loads(json.dumps(poses.to_dict())))
    for name, expected in vars(poses).items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(getattr(restored, name), expected, strict=True)
        else:
            assert getattr(restored, name) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"boxes": None}, "must contain boxes"),
        ({"boxes": [[1, 2, 3]]}, r"boxes must have shape \(1, 4\), got \(1, 3\)"),
        ({"scores": ["high"]}, "invalid scores"),
        ({"scores": [None]}, "invalid scores"),
        ({"skeleton": {"names": []}}, "invalid skeleton"),
    ],
)
def test_an_invalid_dict_is_rejected(overrides, message):
    with pytest.raises(PoiseError, match=message):
        Poses.from_dict(make_lifted_poses(1).to_dict() | overrides)


def test_a_table_has_one_row_per_person():
    poses = make_lifted_poses(2)
    table = Frame(4, 0.5, poses, (320, 240), "a.mp4").to_pandas()
    assert table.iloc[1, :4].tolist() == ["a.mp4", 4, 0.5, 8]
    assert np.array_equal(table[["left_wrist_x", "left_wrist_y"]], poses.keypoints[:, 9])
    assert np.array_equal(table["right_knee_z_3d"], poses.keypoints_3d[:, 2, 2])
    assert list(poses[:0].to_pandas()) == list(table)[3:]
    assert make_standing_poses([(0, 0)]).to_pandas()["id"].isna().all()


@pytest.mark.parametrize("count", [0, 2])
def test_supervision_draws_the_converted_results(count):
    supervision = pytest.importorskip("supervision")
    poses = make_lifted_poses(count)
    keypoints, detections = poses.to_supervision_keypoints(), poses.to_supervision_detections()
    assert np.array_equal(keypoints.xy, poses.keypoints)
    assert np.array_equal(detections.tracker_id, poses.ids)
    for annotator, result in (
        (supervision.EdgeAnnotator(), keypoints),
        (supervision.BoxAnnotator(), detections),
    ):
        assert annotator.annotate(np.zeros((120, 160, 3), np.uint8), result).any() == bool(count)
