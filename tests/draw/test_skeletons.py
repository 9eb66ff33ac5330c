from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from poise import Frame, PoiseError, Poses
from poise.core.skeleton import COCO_WITH_FEET
from poise.draw.figures_3d import render_frame
from support import make_standing_poses


def test_left_is_orange_right_is_blue_and_the_original_is_untouched():
    black, poses = np.zeros((400, 300, 3), np.uint8), make_standing_poses([(150, 30)], 340)
    drawn = poses.draw(black)
    left, right = (
        drawn[tuple(poses.keypoints[0, limb].mean(0).astype(int)[::-1])] for limb in ([13, 15], [14, 16])
    )
    assert left[0] > 200 > left[2]
    assert right[2] > 200 > right[0]
    assert not black.any()


def test_low_confidence_keypoints_are_not_drawn():
    black, poses = np.zeros((400, 300, 3), np.uint8), make_standing_poses([(150, 30)], 340)
    poses.keypoint_scores[0, 13:] = 0.1
    assert not poses.draw(black)[230:].any()


def test_paths_and_pil_images_give_pil_images(image, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")
    for source in (tmp_path / "a.png", Image.fromarray(image)):
        assert isinstance(drawn := Poses.empty().draw(source), Image.Image)
        assert np.array_equal(drawn, image)


BLACK = np.zeros((400, 300, 3), np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, BLACK.shape, np.uint8)
PERSON = make_standing_poses([(150, 40)], 340, ids=[3])


def test_boxes_ids_thickness_and_color():
    assert (PERSON.draw(BLACK)[:38].any(), PERSON.draw(BLACK, ids=False)[:38].any()) == (True, False)
    assert (PERSON.draw(BLACK)[300, :95].any(), PERSON.draw(BLACK, boxes=True)[300, :95].any()) == (
        False,
        True,
    )
    thin, thick = (PERSON.draw(BLACK, ids=False, thickness=value, color=(255, 0, 0)) for value in (1, 8))
    assert thick.sum() > 3 * thin.sum()
    assert not thick[..., 1:].any()


def test_the_background_can_be_replaced():
    assert np.array_equal(PERSON.draw(NOISE, background=False), PERSON.draw(BLACK))
    assert np.array_equal(PERSON.draw(NOISE, background=(255, 255, 255)), PERSON.draw(BLACK + 255))


def test_a_bgr_image_gives_a_bgr_result():
    assert np.array_equal(PERSON.draw(NOISE[..., ::-1], color_order="bgr")[..., ::-1], PERSON.draw(NOISE))


@pytest.mark.parametrize("face_score", [0.9, 0])
def test_faces_are_blurred_at_any_confidence(face_score):
    poses = make_standing_poses([(150, 40), (0, -20), (-900, 0)], 340)
    poses.keypoint_scores[:, :5] = face_score
    drawn = poses.draw(NOISE, min_score=1, blur_faces=True)
    assert max(drawn[40:85, 130:170].std(), drawn[:20, :20].std()) < 12
    assert np.array_equal(drawn[110:], NOISE[110:])


def test_feet_are_drawn_in_their_side_color():
    feet = np.array([[[230, 390], [240, 380], [170, 390], [70, 390], [60, 380], [130, 390]]], np.float32)
    keypoints = np.hstack([PERSON.keypoints, feet])
    poses = replace(PERSON, keypoints=keypoints, keypoint_scores=np.ones((1, 23)), skeleton=COCO_WITH_FEET)
    drawn = poses.draw(BLACK)
    left, right = (
        drawn[tuple(keypoints[0, limb].mean(0).astype(int)[::-1])] for limb in ([15, 17], [16, 20])
    )
    assert (left[0] > 200 > left[2], right[2] > 200 > right[0]) == (True, True)


def test_a_lifted_frame_is_rendered_beside_its_3d_panel():
    canvas = render_frame(Frame(0, 0, PERSON, (300, 400), image=NOISE, up=np.array([0, -1, 0.0])))
    assert canvas.shape == (400, 600, 3)
    assert np.array_equal(canvas[:, :300], PERSON.draw(NOISE))


@pytest.mark.parametrize("options", [{"thickness": 0}, {"color": "red"}, {"background": (0, 0, 300)}])
def test_invalid_options_are_named(options):
    with pytest.raises(PoiseError, match=f"{next(iter(options))} must be .* got"):
        PERSON.draw(BLACK, **options)
