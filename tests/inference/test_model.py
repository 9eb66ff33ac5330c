from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import poise
from poise.core.geometry import compute_box_corners, compute_iou, enclose_points
from poise.core.matching import compute_pairwise_oks
from poise.datasets.coco import read_coco
from poise.inference.codecs import CODECS
from poise.inference.one_stage import build_tile_windows
from support import decode_frames


def test_standing_person_has_ordered_keypoints(model, image):
    person = model(image)[0]
    nose, shoulder, hip, knee, ankle = person.keypoints[0, [0, 5, 11, 13, 15], 1]
    assert person.boxes[0, 1] < nose < shoulder < hip < knee < ankle < person.boxes[0, 3]
    assert ((person.keypoint_scores >= 0) & (person.keypoint_scores <= 1)).all()


def test_every_input_type_gives_the_same_poses(model, image, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(path := tmp_path / "sideways.png", exif=exif)
    with Image.open(path) as other_image:
        assert all(
            np.array_equal(model(route).keypoints, model(image).keypoints) for route in (path, other_image)
        )


def test_large_image_gives_the_scaled_nose_and_box(model, image):
    large, expected = model(cv2.resize(image, None, fx=7, fy=7, interpolation=cv2.INTER_CUBIC)), model(image)
    assert large.get_keypoints("nose")[0] / 7 == pytest.approx(expected.get_keypoints("nose")[0], abs=1.5)
    assert compute_iou(large.boxes[:1] / 7, expected.boxes[:1]) > 0.9


@pytest.mark.xfail(reason="the bundled weights give 1.7 px", raises=AssertionError)
def test_large_image_gives_the_scaled_pose(model, image):
    large = model(cv2.resize(image, None, fx=7, fy=7, interpolation=cv2.INTER_CUBIC))
    assert np.median(np.abs(large.keypoints[0] / 7 - model(image).keypoints[0])) < 1.5


@pytest.mark.parametrize("shape", [(480, 640), (1, 1), (3, 5000), (40_000, 200)])
@pytest.mark.parametrize("shade", [0, 114, 255])
def test_blank_image_has_no_people(model, shape, shade):
    assert model(np.full(shape, shade, np.uint8)).keypoints.shape == (0, 17, 2)


def test_images_without_people_rarely_yield_one(model, data):
    empty = [annotation for annotation in read_coco(data / "coco-dev").images if not len(annotation.boxes)]
    assert len(empty) == 30
    assert sum(len(model(annotation.path)) > 0 for annotation in empty) <= 2


@pytest.mark.parametrize(("name", "people"), [("classroom_seated.mp4", 4), ("hall_three_close.mp4", 3)])
def test_everyone_in_a_room_is_detected(model, data, name, people):
    frames = decode_frames(data / "videos" / name)
    assert len(model(frames[len(frames) // 2].to_ndarray(format="rgb24"))) == people


def test_min_score_only_filters(model, image):
    many = model(image, min_score=0.05)
    assert (np.diff(many.scores) <= 0).all()
    for threshold in (0.3, 0.5, 0.7, 1):
        assert model(image, min_score=threshold).scores == pytest.approx(
            many.scores[many.scores >= threshold]
        )
    with pytest.raises(poise.PoiseError, match="between 0 and 1"):
        model(image, min_score=50)


def test_tiles_detect_more_than_a_hundred_people(model, image):
    left, top, right, bottom = model(image).boxes[0].astype(int)
    center, height = (left + right) // 2, bottom - top
    cell = image[
        max(top - height // 6, 0) : bottom + height // 6, center - height // 2 : center + height // 2
    ]
    crowd = poise.load(tiles=4)(np.tile(cell, (7, 16, 1)))
    assert 108 <= len(crowd) <= 116
    assert np.triu(compute_iou(crowd.boxes, crowd.boxes), 1).max() < 0.3


@pytest.mark.parametrize("tiles", [1, 2, 5])
def test_tiles_cover_the_image(tiles):
    finest = build_tile_windows((1000, 600), tiles)[-(tiles**2) :]
    assert (*finest[0, :2], *finest[-1, 2:]) == pytest.approx((0, 0, 1000, 600))


def test_input_size_follows_the_aspect_ratio(model):
    sizes = [(1920, 1080), (1080, 1920), (640, 480), (500, 500)]
    info = model.detector.engine.info
    assert [CODECS[info.family].select_input_size(info, size) for size in sizes] == [
        (512, 288),
        (288, 512),
        (448, 320),
        (384, 384),
    ]


def test_one_stage_model_runs_without_top_down(model, image):
    one_stage = poise.load("finder")
    assert compute_iou(one_stage(image).boxes[:1], model(image).boxes).max() > 0.7
    assert poise.Tracker(one_stage).update(image, 0).ids[0] == 1


def test_unknown_name_lists_the_models():
    with pytest.raises(poise.PoiseError, match="the names are default"):
        poise.load("defualt")


def test_dim_image_gives_a_similar_pose(model, dancer_frames):
    noise = np.random.default_rng(0).normal(0, 1, dancer_frames[0].shape)
    dim, lit = model((0.12 * dancer_frames[0] + noise).clip(0, 255).astype(np.uint8)), model(dancer_frames[0])
    assert len(dim) == len(lit) == 1
    assert compute_pairwise_oks(lit, dim)[0, 0] > 0.85


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_rotated_person_gets_their_upright_pose(model, dancer_frames, quarters):
    upright, (height, width) = model(dancer_frames[0]), dancer_frames[0].shape[:2]
    points = np.concatenate([upright.keypoints, compute_box_corners(upright.boxes)], 1)
    for _ in range(quarters):
        points, width, height = np.stack([points[..., 1], width - points[..., 0]], -1), height, width
    rotated = poise.load(finder=lambda _: enclose_points(points[:, 17:]))(
        np.rot90(dancer_frames[0], quarters)
    )
    assert compute_pairwise_oks(replace(upright, keypoints=points[:, :17]), rotated)[0, 0] > 0.8


def test_feet_are_optional_and_lie_near_their_ankles(model, dancer_frames):
    feet_model, body = poise.load(feet=True), model(dancer_frames[0])
    poses = feet_model(dancer_frames[0])
    assert (body.keypoints.shape, poses.keypoints.shape) == ((1, 17, 2), (1, 23, 2))
    assert np.array_equal(poses.keypoints[:, :17], body.keypoints)
    height = poses.boxes[0, 3] - poses.boxes[0, 1]
    for side in ("left", "right"):
        ankle, *foot = poses.get_keypoints(
            *(f"{side}_{part}" for part in ("ankle", "big_toe", "small_toe", "heel"))
        )[0]
        assert np.linalg.norm(foot - ankle, axis=1).max() < 0.15 * height
        assert foot[0][1] > ankle[1]
    tracker = poise.Tracker(feet_model, lift=True)
    tracked = [tracker.update(frame, index / 30) for index, frame in enumerate(dancer_frames[:6])][-1]
    assert (tracked.keypoints.shape, tracked.keypoints_3d.shape) == ((1, 23, 2), (1, 17, 3))
