import threading

import cv2
import numpy as np
import pytest

import poise
from poise.core.geometry import compute_iou, transform_points
from poise.inference.one_stage import OneStageEstimator
from support import decode_frames, write_clip


def test_one_person_keeps_one_id_and_their_single_image_pose(model, data):
    tracker = poise.Tracker(model, smooth=False)
    for index, frame in enumerate(decode_frames(data / "videos" / "dancer.avi", 190)[160:]):
        image = frame.to_ndarray(format="rgb24")
        tracked = tracker.update(image, index / 30)
        tracked, single = tracked[tracked.ids == 1], model(image)[0]
        assert compute_iou(tracked.boxes, single.boxes)[0, 0] > 0.6
        assert np.median(np.abs(tracked.keypoints - single.keypoints)) < 3


@pytest.mark.parametrize("fps", [15, 60])
def test_detector_runs_by_time_not_by_frame_count(model, image, monkeypatch, fps):
    calls, preprocess = [], OneStageEstimator.preprocess
    monkeypatch.setattr(
        OneStageEstimator, "preprocess", lambda *arguments: calls.append(1) or preprocess(*arguments)
    )
    tracker = poise.Tracker(model)
    for index in range(fps):
        tracker.update(np.roll(image, round(30 * index / fps), 1), index / fps)
    assert len(calls) in (4, 5)


@pytest.mark.parametrize("arrival", [1, 4])
def test_new_person_is_reported_within_a_quarter_second_and_dropped_on_leaving(model, image, arrival):
    left, top, right, bottom = model(image).boxes[0].astype(int)
    empty = image.copy()
    empty[max(top - 10, 0) : bottom + 10, left - 15 : right + 15] = image.mean((0, 1))
    frames = [empty] * arrival + [image] * 10 + [empty] * 3
    tracker, box = poise.Tracker(model), model(image).boxes[:1]
    is_reported = [
        (compute_iou(tracker.update(other_image, i / 30).boxes, box) > 0.5).any()
        for i, other_image in enumerate(frames)
    ]
    assert 0 <= (is_reported.index(True) - arrival) / 30 <= 0.25
    assert not is_reported[-1]


def test_detector_runs_at_once_after_a_cut(model, image):
    tracker = poise.Tracker(model)
    assert tracker.update(np.zeros_like(image), 0).ids.shape == (0,)
    assert len(tracker.update(image, 0.01)) == len(model(image))


def test_crops_follow_a_body_through_half_a_rotation(model, dancer_frames):
    frame = dancer_frames[0]
    upright, tracker = model(frame)[0], poise.Tracker(model, smooth=False)
    center = upright.boxes[0].reshape(2, 2).mean(0)
    for step in range(37):
        rotation = cv2.getRotationMatrix2D(center.tolist(), 5 * step, 1)
        rotation[:, 2] += (250, 250) - center
        poses = tracker.update(
            cv2.warpAffine(frame, rotation, (500, 500), borderMode=cv2.BORDER_REPLICATE), step / 30
        )
    errors = np.linalg.norm(
        poses[poses.ids == 1].keypoints - transform_points(rotation, upright.keypoints), axis=-1
    )
    assert np.median(errors) < 0.04 * (upright.boxes[0, 3] - upright.boxes[0, 1])


def test_time_must_not_decrease(model, image):
    tracker = poise.Tracker(model)
    tracker.update(image, 5)
    for invalid in (4, float("nan")):
        with pytest.raises(poise.PoiseError, match="time"):
            tracker.update(image, invalid)


def test_changing_a_result_does_not_change_the_next(model, image):
    tracker = poise.Tracker(model)
    first = tracker.update(image, 0)
    first.ids[:], first.boxes[:], first.keypoints[:] = 99, 0, 0
    assert tracker.update(image, 0.03).ids[0] == 1


def test_track_streams_frames_and_stops_its_threads_when_closed(model, video_frames, tmp_path):
    path = write_clip(tmp_path / "a.mp4", video_frames)
    frames = list(poise.track(path, model=model))
    assert [(f.index, round(f.time * 25), f.size, f.image) for f in frames] == [
        (i, i, (640, 360), None) for i in range(30)
    ]
    for frame in poise.track(path, model=model, images=True):
        assert frame.image.shape == (360, 640, 3)
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("poise-decode")]


def test_a_missing_file_fails_at_the_call(model):
    with pytest.raises(poise.PoiseError, match=r"nowhere\.mp4: no such file"):
        poise.track("nowhere.mp4", model)


def test_milliseconds_as_time_give_a_warning_with_the_step(model, image):
    tracker = poise.Tracker(model)
    with pytest.warns(UserWarning, match="advanced by 40 seconds.*milliseconds"):
        for time in (0, 40, 80):
            tracker.update(image, time)
