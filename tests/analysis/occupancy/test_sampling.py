import numpy as np
import pytest

from poise import Poses
from poise.analysis.occupancy.sampling import DetectionGate, MotionSampler
from poise.media.decoded_frame import DecodedFrame
from poise.media.image_buffer import RgbBuffer
from poise.tracking.detection_scheduler import ScheduledFrame


def select_times(images, fps=10):
    sampler = MotionSampler()
    return [i / fps for i, image in enumerate(images) if sampler(DecodedFrame(RgbBuffer(image), i / fps))]


def test_a_static_noisy_scene_is_sampled_once_a_second(image):
    noises = np.random.default_rng(0).integers(-8, 9, (3, *image.shape[:2], 1))
    images = list((image + noises).clip(0, 255).astype(np.uint8))
    assert select_times(10 * images) == [0, 1, 2]


def test_a_small_moving_object_is_sampled_five_times_a_second(image):
    images = [image.copy() for _ in range(20)]
    for index, moved in enumerate(images[10:]):
        moved[200:240, 300 + 3 * index : 315 + 3 * index] = 255
    assert select_times(images) == [0, 1, 1.2, 1.4, 1.6, 1.8]


class StubScheduler:
    """Detects `list_boxes(time)` on every call, and resets as after a long gap."""

    def __init__(self, list_boxes):
        self.list_boxes = list_boxes

    def __call__(self, images, times):
        boxes = np.array(self.list_boxes(times[0]), np.float32)
        scores = np.ones((len(boxes), 17), np.float32)
        detections = Poses(np.zeros((len(boxes), 17, 2), np.float32), scores, boxes, scores[:, 0])
        return [ScheduledFrame(images[0], times[0], True, detections)]


def schedule_frames(list_boxes, list_patches, seconds=3, fps=25):
    """Return the selected frames of a black image with white rectangles."""
    sampler, frames = MotionSampler(), []
    gate = DetectionGate(StubScheduler(list_boxes), sampler)
    for time in np.arange(seconds * fps) / fps:
        pixels = np.zeros((240, 400, 3), np.uint8)
        for x1, y1, x2, y2 in np.array(list_patches(time), int).reshape(-1, 4):
            pixels[y1:y2, x1:x2] = 255
        if sampler(DecodedFrame(image := RgbBuffer(pixels), time)):
            frames += gate([image], [time])
    return frames


def list_detection_times(frames):
    return [frame.time for frame in frames if frame.detections is not None]


PERSON = (100, 40, 160, 200)


def test_a_typing_person_is_sampled_once_a_second_without_resets():
    frames = schedule_frames(lambda _: [PERSON], lambda time: [(120, 120, 128, 121 + 9 * (time * 5 % 2))])
    assert [(frame.time, frame.is_reset) for frame in frames] == [(0, True), (1, False), (2, False)]


def test_exercise_in_place_is_sampled_five_times_a_second_and_detected_every_two():
    frames = schedule_frames(lambda _: [PERSON], lambda time: [(100, 80 + 40 * np.sin(6 * time), 160, 200)])
    assert len(frames) >= 14 and list_detection_times(frames) == [0, 2]


def test_a_change_away_from_known_people_is_detected_at_once():
    frames = schedule_frames(lambda _: [PERSON], lambda time: [(300, 100, 310, 130)] * int(time > 0.5))
    assert list_detection_times(frames)[:2] == [0, 0.6]


@pytest.mark.parametrize(("others", "rate"), [([], 5), ([PERSON], 12.5)])
def test_the_rate_rises_while_a_walker_passes_another_person(others, rate):
    def list_boxes(time):
        return [(20 + 100 * time, 40, 80 + 100 * time, 200), *others]

    times = [frame.time for frame in schedule_frames(list_boxes, list_boxes, seconds=2) if frame.time > 0.8]
    assert 1 / np.median(np.diff(times)) == pytest.approx(rate)
