import csv
import json
import os
import tracemalloc
from dataclasses import replace

import motmetrics
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pose_format.utils.openpose import load_openpose_directory
from pycocotools.coco import COCO

import poise
from poise.core.skeleton import COCO_WITH_FEET
from poise.formats.write import write
from support import ROOT, make_standing_poses, make_tracked_frames


def write_frames(path, frames):
    write(frames, path)
    return path


def assert_same_frames(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert (a.index, a.size, a.source, a.dropped) == (b.index, b.size, b.source, b.dropped)
        assert (a.time, a.gap) == pytest.approx((b.time, b.gap), abs=1e-6)
        assert np.array_equal(a.poses.ids, b.poses.ids)
        assert a.poses.skeleton == b.poses.skeleton
        for column in ("keypoints", "keypoint_scores", "boxes", "scores"):
            assert getattr(a.poses, column) == pytest.approx(getattr(b.poses, column), abs=0.006)


@given(st.integers(0, 999), st.integers(0, 4), st.integers(1, 5), st.booleans(), st.text())
def test_json_lines_read_back(tmp_path_factory, seed, people, keypoint_count, tracked, source):
    values = np.random.default_rng(seed).random((people, keypoint_count, 4), np.float32)
    skeleton = poise.Skeleton(
        tuple("abcde"[:keypoint_count]), ((0, keypoint_count - 1),), (0.1,) * keypoint_count
    )
    ids = np.arange(people) + 5 if tracked else None
    poses = poise.Poses(
        4000 * values[..., :2], values[..., 2], 4000 * values[:, 0], values[:, 0, 3], ids, skeleton
    )
    frames = [poise.Frame(3, 1 / 3, poses, (4000, 3000), source, seed % 3, seed % 2 / 7)]
    assert_same_frames(poise.read(write_frames(tmp_path_factory.mktemp("jsonl") / "a.jsonl", frames)), frames)


def test_a_stored_file_of_format_1_opens():
    assert_same_frames(poise.read(ROOT / "tests" / "formats" / "format_1.jsonl"), make_tracked_frames())


def test_json_lines_as_windows_saves_them(tmp_path):
    path = write_frames(tmp_path / "a.jsonl", make_tracked_frames())
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert_same_frames(poise.read(path), make_tracked_frames())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "line 1: format 2"),
        ('"index":2', '"number":2', "line 3: .* lacks 'index'"),
        ('"score":0.9', '"score":null', "line 1: each person's 'score'"),
        ('"time":0.0,', '"time":NaN,', "line 1: 'time' must be a number"),
        ("[]}", "[", "line 2: not one whole JSON object"),
    ],
)
def test_an_invalid_line_is_named(tmp_path, old, new, message):
    path = write_frames(tmp_path / "a.jsonl", make_tracked_frames())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(poise.PoiseError, match=message):
        list(poise.read(path))


@pytest.mark.parametrize(("suffix", "reader"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_tables_in_pandas(tmp_path, suffix, reader):
    frames = make_tracked_frames('é, "x".mp4')
    table = reader(write_frames(tmp_path / f"a.{suffix}", frames * 100))
    assert table[["frame", "id"]].to_numpy().tolist() == [[0, 1], [0, 2], [2, 2]] * 100
    assert set(table.source) == {'é, "x".mp4'}
    assert table.loc[1, ["left_wrist_x", "left_wrist_y", "left_wrist_score"]].tolist() == pytest.approx(
        [165.25, 70, 0.9]
    )
    empty_table = reader(write_frames(tmp_path / f"b.{suffix}", frames[1:2]))
    assert (len(empty_table), list(empty_table.columns)) == (0, list(table.columns))


def test_a_file_name_is_never_a_formula(tmp_path):
    with write_frames(tmp_path / "a.csv", make_tracked_frames("=1+1.mp4")).open() as lines:
        assert next(csv.DictReader(lines))["source"] == "./=1+1.mp4"


def test_coco_results_in_pycocotools(tmp_path):
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in (0, 1, 2, 139)],
        "categories": [{"id": 1}],
    }
    ground_truth.createIndex()
    results = ground_truth.loadRes(str(write_frames(tmp_path / "a.json", make_tracked_frames())))
    assert [(r["image_id"], r["track_id"]) for r in results.anns.values()] == [(0, 1), (0, 2), (2, 2)]
    assert results.anns[1]["keypoints"][:3] == [50, 17, 0.9]
    image_frame = poise.Frame(0, 0, make_standing_poses([(5, 5)]), (99, 199), "val/000000000139.jpg")
    assert (
        ground_truth.loadRes(str(write_frames(tmp_path / "b.json", [image_frame]))).anns[1]["image_id"] == 139
    )


def test_mot_text_in_motmetrics(tmp_path):
    table = motmetrics.io.loadtxt(write_frames(tmp_path / "a.txt", make_tracked_frames()), fmt="mot15-2D")
    assert table.index.tolist() == [(1, 1), (1, 2), (3, 2)]
    assert table.loc[(1, 1), ["X", "Y", "Width", "Height"]].tolist() == [32, 10, 36, 100]


def test_openpose_files_hold_body_25(tmp_path):
    files = sorted(write_frames(tmp_path / "a.openpose", make_tracked_frames()).iterdir())
    assert [file.name for file in files] == [f"clip_00000000000{i}_keypoints.json" for i in range(3)]
    people = [json.loads(file.read_text())["people"] for file in files]
    assert [[person["person_id"] for person in frame] for frame in people] == [[[1], [2]], [], [[2]]]
    body = np.reshape(people[0][0]["pose_keypoints_2d"], (25, 3))
    neck, right_wrist, mid_hip, left_ankle, left_ear = body[[1, 4, 8, 14, 18], :2].tolist()
    assert (neck, right_wrist, mid_hip, left_ankle, left_ear) == (
        [50, 29],
        [35, 60],
        [50, 62],
        [57, 105],
        [54, 16],
    )
    assert not body[19:].any()

    pose = load_openpose_directory(str(tmp_path / "a.openpose")).get_components(["pose_keypoints_2d"])
    wrist = pose.header.components[0].points.index("RWrist")
    assert (len(pose.body.data), pose.body.data[0, 0, wrist].tolist()) == (3, [35, 60])


def test_openpose_files_hold_zeros_for_keypoints_out_of_view(tmp_path):
    poses = make_standing_poses([(50, 10)])
    poses.keypoint_scores[0, 5] = 0.1  # the left shoulder, and so the neck
    (file,) = write_frames(tmp_path / "a.openpose", [poise.Frame(0, 0, poses, (99, 99), "a.jpg")]).iterdir()
    body = np.reshape(json.loads(file.read_text())["people"][0]["pose_keypoints_2d"], (25, 3))
    assert np.flatnonzero(~body.any(1)).tolist() == [
        1,
        5,
        11,
        14,
        *range(19, 25),
    ]  # ankles are below the image


def test_feet_are_in_every_keypoint_format(tmp_path):
    frame = make_tracked_frames()[2]
    feet = np.float32([[(150 + index, 120 + index) for index in range(6)]])
    keypoints, scores = np.hstack([frame.poses.keypoints, feet]), np.full((1, 23), 0.9, np.float32)
    poses = replace(frame.poses, keypoints=keypoints, keypoint_scores=scores, skeleton=COCO_WITH_FEET)
    frames = [replace(frame, index=0, poses=poses)]
    write(frames, *(tmp_path / f"a.{suffix}" for suffix in ("jsonl", "csv", "parquet", "json", "openpose")))
    assert_same_frames(poise.read(tmp_path / "a.jsonl"), frames)
    for table in (pd.read_csv(tmp_path / "a.csv"), pd.read_parquet(tmp_path / "a.parquet")):
        assert table.loc[0, ["left_heel_x", "right_big_toe_y"]].tolist() == [152, 123]
    assert json.loads((tmp_path / "a.json").read_text())[0]["keypoints"][66:] == [155, 125, 0.9]
    pose = load_openpose_directory(str(tmp_path / "a.openpose")).get_components(["pose_keypoints_2d"])
    names = [f"{side}{part}" for side in "LR" for part in ("BigToe", "SmallToe", "Heel")]
    indices = [pose.header.components[0].points.index(name) for name in names]
    assert pose.body.data[0, 0, indices].tolist() == feet[0].tolist()


def test_different_images_never_share_a_coco_image_id(tmp_path):
    sources = ["a/0.jpg", "b/0.jpg", "a/000.jpg", "a/x.jpg", "a/x.png", "x"]
    frames = [poise.Frame(0, 0, make_standing_poses([(5, 5)]), (99, 199), source) for source in sources]
    entries = json.loads(write_frames(tmp_path / "a.json", frames).read_text())
    assert [entry["image_id"] for entry in entries] == [0, "b/0.jpg", "a/000.jpg", "x", "a/x.png", "./x"]


def test_optional_frame_fields_are_stored(tmp_path):
    frame = replace(make_tracked_frames()[0], mirrored=True, slow_motion_factor=8.0, no_signal=True)
    (stored,) = poise.read(write_frames(tmp_path / "a.jsonl", [frame]))
    assert (stored.mirrored, stored.slow_motion_factor, stored.no_signal) == (True, 8, True)


def test_a_gigabyte_line_is_refused_in_bounded_memory(tmp_path):
    path = write_frames(tmp_path / "a.jsonl", make_tracked_frames())
    os.truncate(path, 2**30)  # sparse
    tracemalloc.start()
    try:
        with pytest.raises(poise.PoiseError, match="line 4: longer than the limit"):
            list(poise.read(path))
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["txt", "json", "openpose"])
def test_a_format_without_a_source_column_refuses_a_second_video(tmp_path, suffix):
    with pytest.raises(poise.PoiseError, match="cannot hold both"):
        write_frames(
            tmp_path / f"a.{suffix}", make_tracked_frames("one.mp4") + make_tracked_frames("two.mp4")
        )
