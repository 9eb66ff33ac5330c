"""Each source option gives the result of the same input prepared by hand."""

import numpy as np
import pytest
from PIL import Image

import poise
from support import compute_mean_difference, write_clip

FRAME_COUNT = 10


@pytest.fixture
def images(dancer_frames):
    return dancer_frames[:FRAME_COUNT]


@pytest.fixture
def track_images(model, tmp_path):
    """Encode images losslessly, and track the clip."""

    def track(images, times=None, /, **options):
        path = write_clip(tmp_path / "a.mkv", images, times, "ffv1", "bgr0")
        return list(poise.track(path, model, **options))

    return track


def save_images(directory, images):
    directory.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index + 1}.bmp")
    return directory / "%d.bmp"


def join_poses(frames):
    poses = poise.Poses.join([frame.poses for frame in frames])
    assert len(poses) >= len(frames)
    return poses


def test_a_range_equals_a_trimmed_clip(images, track_images):
    frames = track_images(images, start=0.12, end=0.32)
    assert [(frame.index, round(frame.time, 6)) for frame in frames] == [(i, i / 25) for i in range(3, 8)]
    assert join_poses(frames).keypoints == pytest.approx(
        join_poses(track_images(images[3:8])).keypoints, abs=0.01
    )


@pytest.mark.parametrize(
    ("region", "mirrored"), [((151, 7, 500, 330), False), (None, True), ((151, 7, 500, 330), True)]
)
def test_a_region_and_mirroring_equal_cropped_and_flipped_frames(images, model, tmp_path, region, mirrored):
    source = save_images(tmp_path / "source", images)
    frames = list(
        poise.track(source, model, fps=25, region=region, mirrored=mirrored, lift=True, images=True)
    )
    assert frames[0].size == (640, 360)
    assert compute_mean_difference(frames[0].image, images[0]) < 1
    (x1, y1, x2, y2), step = region or (0, 0, 640, 360), -1 if mirrored else 1
    pattern = save_images(tmp_path, [frame.image[y1:y2, x1:x2][:, ::step] for frame in frames])
    actual, expected = join_poses(frames), join_poses(list(poise.track(pattern, model, fps=25, lift=True)))
    origin = x2 if mirrored else x1, y1
    assert actual.keypoints == pytest.approx(expected.keypoints * (step, 1) + origin, abs=0.01)
    expected_boxes = np.sort(expected.boxes.reshape(-1, 2, 2) * (step, 1) + origin, axis=1)
    assert actual.boxes == pytest.approx(expected_boxes.reshape(-1, 4), abs=0.01)
    if region is None:  # cropping by hand changes the assumed camera
        assert actual.keypoints_3d == pytest.approx(expected.keypoints_3d, abs=1e-4)


def test_capture_fps_equals_a_retimed_clip(images, track_images):
    frames, expected = (
        track_images(images, capture_fps=125),
        track_images(images, np.arange(FRAME_COUNT) / 125),
    )
    assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in expected])
    assert [frame.playback_time for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 25)
    assert join_poses(frames).keypoints == pytest.approx(join_poses(expected).keypoints, abs=0.01)


def test_numbered_images_equal_a_tracker_at_the_same_rate(images, model, tmp_path):
    frames = list(poise.track(save_images(tmp_path, images), model, fps=20, every_frame=True))
    tracker = poise.Tracker(model, every_frame=True)
    expected = poise.Poses.join([tracker.update(image, index / 20) for index, image in enumerate(images)])
    assert [frame.time for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 20)
    assert join_poses(frames).keypoints == pytest.approx(expected.keypoints, abs=0.01)


def test_a_region_outside_the_frame_is_named(images, track_images):
    with pytest.raises(poise.PoiseError, match=r"region \(0, 0, 700, 300\) .* 640x360"):
        track_images(images[:1], region=(0, 0, 700, 300))


def test_black_frames_have_no_signal(images, track_images):
    frames = track_images([np.zeros_like(images[0]), images[0]], [0, 1])
    assert [frame.no_signal for frame in frames] == [True, False]
