"""`Poses.feet_3d` and the scene fields of `Frame` through indexing, dictionaries and files."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import poise
from poise.core.skeleton import COCO, COCO_WITH_FEET


def make_frame(skeleton=COCO, person_count=2, **fields):
    rng = np.random.default_rng(0)
    shapes = (len(skeleton), 2), (len(skeleton),), (4,), (), (17, 3), (3,), (6, 3)
    columns = [rng.random((person_count, *shape), np.float32) for shape in shapes]
    poses = poise.Poses(*columns[:4], np.arange(person_count), skeleton, *columns[4:])
    return poise.Frame(0, 0.0, poses, (640, 480), "a.mp4", up=np.float32([0, -1, 0]), **fields)


def test_feet_follow_indexing_joining_and_dictionaries():
    poses = make_frame().poses
    np.testing.assert_array_equal(poise.Poses.join([poses[1], poses[0]]).feet_3d, poses.feet_3d[::-1])
    restored = poise.Poses.from_dict(json.loads(json.dumps(poses.to_dict())))
    np.testing.assert_array_equal(restored.feet_3d, poses.feet_3d)
    with pytest.raises(ValueError, match=r"feet_3d must have shape \(2, 6, 3\)"):
        replace(poses, feet_3d=poses.keypoints_3d)


@pytest.mark.parametrize("person_count", [0, 2])
def test_json_lines_keep_feet_and_scene_fields(tmp_path, person_count):
    frame = make_frame(person_count=person_count, camera_moving=True, camera_height=1.25, stature=1.8)
    poise.write([frame], tmp_path / "a.jsonl")
    (restored,) = poise.read(tmp_path / "a.jsonl")
    assert restored.poses.feet_3d.shape == (person_count, 6, 3)
    np.testing.assert_allclose(restored.poses.feet_3d, frame.poses.feet_3d, atol=1e-4)
    assert (restored.camera_moving, restored.camera_height, restored.stature) == (True, 1.25, 1.8)


@pytest.mark.parametrize(("skeleton", "point_count"), [(COCO, 17), (COCO_WITH_FEET, 23)])
def test_tables_have_3d_feet_only_with_foot_keypoints(tmp_path, skeleton, point_count):
    frame = make_frame(skeleton)
    poise.write([frame], tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.filter(regex="_m$").shape[1] == frame.to_pandas().filter(regex="_3d$").shape[1]
    assert table.filter(regex="_m$").shape[1] == 3 * point_count
    assert table.camera_moving.tolist() == [0, 0]
    if skeleton.has_feet:
        offsets = (table.right_heel_x_m - table.pelvis_x_m) + frame.poses.keypoints_3d[:, 0, 0]
        np.testing.assert_allclose(offsets, frame.poses.feet_3d[:, 5, 0], atol=0.02)
