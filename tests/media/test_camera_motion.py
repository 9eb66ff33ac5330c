import numpy as np
import pytest

import poise
from poise.media.camera_motion import CameraMotionMonitor
from poise.media.image_buffer import RgbBuffer
from support import write_clip

NO_BOXES = np.zeros((0, 4))


def detect_motion(images, boxes=NO_BOXES):
    monitor = CameraMotionMonitor()
    return [monitor.update(RgbBuffer(image), index / 4, boxes) for index, image in enumerate(images)]


@pytest.mark.parametrize("step", [6, 30, 120])
def test_a_pan_is_detected_until_the_camera_rests(image, step):
    flags = detect_motion(np.roll(image, step * min(index, 8), 1) for index in range(20))
    assert (flags[0], all(flags[2:9]), any(flags[17:])) == (False, True, False)


def test_shake_exposure_noise_and_darkness_are_not_motion(image):
    rng = np.random.default_rng(0)
    gains = [1, 1, 0.5, 0.5, 0, 0, 1, 1, 0.7, 0.7]
    images = (
        gain * np.roll(image, rng.integers(-3, 4, 2), (0, 1)) + rng.integers(0, 8, image.shape)
        for gain in gains
    )
    assert not any(detect_motion(pixels.clip(0, 255).astype(np.uint8) for pixels in images))


def test_a_person_who_fills_most_of_the_image_is_not_motion(image):
    images = (np.hstack([image[:, :60], np.roll(image[:, 60:], 20 * index, 1)]) for index in range(8))
    assert not any(detect_motion(images, np.array([[60, 0, 640, 360]])))


def test_track_reports_a_pan(model, image, tmp_path):
    path = write_clip(
        tmp_path / "a.mp4", [np.roll(image, 20 * index, 1) for index in range(4)], np.arange(4) / 4
    )
    assert [frame.camera_moving for frame in poise.track(path, model)] == [False, False, True, True]
