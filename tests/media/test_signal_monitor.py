import cv2
import numpy as np
import pytest

from poise.media.image_buffer import RgbBuffer
from poise.media.signal_monitor import SignalMonitor
from poise.media.video_reader import VideoReader
from support import write_clip


def add_noise(image, sigma, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, (*image.shape[:2], 1))
    return (image + noise).clip(0, 255).astype(np.uint8)


def has_no_signal(image, has_people=False):
    return SignalMonitor().update(RgbBuffer(image), 0, has_people)


@pytest.mark.parametrize("sigma", [0, 3, 20])
def test_black_and_covered_images_have_no_signal(image, sigma):
    black = cv2.putText(np.zeros_like(image), "2027-01-09 12:00:00", (10, 30), 0, 0.8, (255, 255, 255), 2)
    covered = 0.6 * cv2.GaussianBlur(image, (0, 0), 40)
    assert has_no_signal(add_noise(black, sigma)) and has_no_signal(add_noise(covered, sigma))
    assert not has_no_signal(add_noise(covered, sigma), has_people=True)


def test_a_dim_scene_has_a_signal(image):
    assert not has_no_signal(add_noise(0.3 * image, 2))


@pytest.mark.parametrize("has_people", [False, True])
def test_a_repeated_image_is_frozen_until_the_scene_changes(video_frames, tmp_path, has_people):
    images = [video_frames[0]] * 75 + video_frames[10:20]
    options = {"preset": "veryfast", "crf": "23", "g": "50"}
    path, monitor = (
        write_clip(tmp_path / "frozen.mp4", images, np.arange(85) / 5, options=options),
        SignalMonitor(),
    )
    flags = [monitor.update(frame.image, frame.time, has_people) for frame in VideoReader(path)]
    assert not any(flags[:25]) and all(flags[40:75]) and not any(flags[81:])


def test_a_static_scene_with_sensor_noise_is_not_frozen(image):
    monitor = SignalMonitor()
    assert not any(monitor.update(RgbBuffer(add_noise(image, 1, time)), time, False) for time in range(12))
