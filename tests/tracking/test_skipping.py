from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

import poise
from poise.core.matching import compute_pairwise_oks
from poise.inference.one_stage import OneStageEstimator
from poise.inference.top_down import TopDownEstimator
from poise.tracking.interpolation import AssociatedFrame, interpolate_frames
from support import make_standing_poses, write_clip


@pytest.fixture
def call_counts(monkeypatch):
    """The number of calls of each estimator class."""
    counts = Counter()
    for estimator in (TopDownEstimator, OneStageEstimator):

        def count_call(self, *arguments, preprocess=estimator.preprocess):
            counts[type(self)] += 1
            return preprocess(self, *arguments)

        monkeypatch.setattr(estimator, "preprocess", count_call)
    return counts


def translate_image(image, x):
    return cv2.warpAffine(
        image, np.array([[1, 0, x], [0, 1, 0.0]]), (640, 360), borderMode=cv2.BORDER_REPLICATE
    )


def build_frame(index, x, is_extrapolated, has_swapped=False, is_reset=False):
    poses = make_standing_poses([(x, 0)], ids=[7])
    return AssociatedFrame(index / 30, is_reset, poses, np.array([is_extrapolated]), np.array([has_swapped]))


def get_nose_positions(frames):
    return [frame.poses.keypoints[0, 0, 0] for frame in interpolate_frames(frames)]


@pytest.mark.parametrize(
    ("every_frame", "crop_range", "detections"), [(False, (2, 8), 1), (True, (24, 30), 4)]
)
def test_static_scene_needs_few_passes(
    model, dancer_frames, call_counts, every_frame, crop_range, detections
):
    tracker = poise.Tracker(model, every_frame=every_frame)
    assert [tracker.update(dancer_frames[0], i / 30).ids.tolist() for i in range(24)] == [[1]] * 24
    assert crop_range[0] <= call_counts[TopDownEstimator] <= crop_range[1]
    assert call_counts[OneStageEstimator] == detections


def test_slow_movement_skips_most_passes(model, dancer_frames, call_counts, tmp_path):
    offsets = np.arange(16) - 80
    clip = write_clip(tmp_path / "a.mp4", [translate_image(dancer_frames[0], x) for x in offsets])
    frames = list(poise.track(clip, model, smooth=False))
    assert 4 <= call_counts[TopDownEstimator] <= 11
    reference = model(dancer_frames[0])
    for frame, x in zip(frames, offsets, strict=True):
        expected = replace(
            reference, keypoints=reference.keypoints + np.array([x, 0]), boxes=frame.poses.boxes
        )
        assert compute_pairwise_oks(expected, frame.poses)[0, 0] > 0.85


def test_fast_movement_gives_the_every_frame_result(model, dancer_frames, tmp_path):
    offsets = 40 * np.array([0, 1, 2, 3, 4, 3, 2, 1] * 2) - 80
    clip = write_clip(tmp_path / "a.mp4", [translate_image(dancer_frames[0], x) for x in offsets])
    runs = (poise.track(clip, model, smooth=False, every_frame=flag) for flag in (False, True))
    for actual, expected in zip(*runs, strict=True):
        assert len(expected.poses)
        assert actual.poses.keypoints == pytest.approx(expected.poses.keypoints, abs=0.01)


def start_moving_after_rest(model, image, call_counts):
    """Return the poses before and after a step of 12 pixels, of which `call_counts` counts the second."""
    tracker = poise.Tracker(model, smooth=False)
    for index in range(12):
        before = tracker.update(image, index / 30)
    call_counts.clear()
    return before, tracker.update(translate_image(image, 12), 12 / 30)


def test_movement_after_rest_gets_a_pass_at_once(model, dancer_frames, call_counts):
    before, after = start_moving_after_rest(model, dancer_frames[0], call_counts)
    assert call_counts[TopDownEstimator] >= 1
    assert np.median(after.keypoints[0, :, 0] - before.keypoints[0, :, 0]) == pytest.approx(12, abs=2)


@pytest.mark.xfail(reason="the bundled weights move this silhouette 2.4 px upward", raises=AssertionError)
def test_a_sideways_step_after_rest_keeps_the_height(model, dancer_frames, call_counts):
    before, after = start_moving_after_rest(model, dancer_frames[0], call_counts)
    assert np.median(after.keypoints - before.keypoints, axis=1)[0] == pytest.approx((12, 0), abs=2)


def test_extrapolated_poses_move_onto_the_line_between_passes():
    frames = [
        build_frame(0, 10, False),
        build_frame(1, 0, True),
        build_frame(2, 0, True),
        build_frame(3, 40, False),
    ]
    assert get_nose_positions(frames) == pytest.approx([10, 20, 30, 40])


@pytest.mark.parametrize("flags", [{"has_swapped": True}, {"is_reset": True}])
def test_interpolation_stops_at_a_swap_or_a_cut(flags):
    frames = [build_frame(0, 10, False), build_frame(1, 11, True), build_frame(2, 90, False, **flags)]
    assert get_nose_positions(frames) == pytest.approx([10, 11, 90])


def test_queued_frames_come_before_a_source_error():
    def generate_frames():
        yield from (build_frame(0, 10, False), build_frame(1, 11, True))
        raise poise.PoiseError("truncated")

    frames = interpolate_frames(generate_frames())
    assert [next(frames).time, next(frames).time] == [0, 1 / 30]
    with pytest.raises(poise.PoiseError, match="truncated"):
        next(frames)
