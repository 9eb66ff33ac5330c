from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from poise import PoiseError
from poise.media import video_reader
from poise.media.inputs import find_inputs
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource
from support import write_clip

IMAGES = [np.full((48, 64, 3), 2 * index, np.uint8) for index in range(120)]


def read_frames(source, **options):
    """Return each frame's (index, time, brightness)."""
    frames = VideoSource(source, SourceOptions(**options)).iterate_frames()
    return [(frame.index, round(frame.time, 4), round(frame.image.to_rgb().mean())) for frame in frames]


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *((suffix, "libx264") for suffix in ("mp4", "mkv", "ts", "avi", "flv", "h264")),
        ("mpg", "mpeg2video"),
        ("avi", "mpeg4"),
    ],
)
def test_a_range_equals_the_same_frames_of_the_whole_file(tmp_path, suffix, codec):
    options = {"g": "12", "bf": "2"} | ({"x264-params": "open-gop=1"} if suffix == "mp4" else {})
    path = write_clip(tmp_path / f"a.{suffix}", IMAGES, codec=codec, options=options)
    frames = read_frames(path)
    for start, end in [(0, 0.2), (0.04, 0.1), (0.95, 1.3), (1.92, 2), (2.36, 3), (4.6, 99)]:
        assert read_frames(path, start=start, end=end) == [f for f in frames if start <= f[1] < end]


def test_a_range_of_a_variable_rate_mp4_keeps_frame_indices(tmp_path):
    times = 3 + np.cumsum(np.random.default_rng(0).choice([0.02, 0.04, 0.2], 120))
    path = write_clip(tmp_path / "a.mp4", IMAGES, times, options={"g": "12", "bf": "2"})
    frames = read_frames(path)
    for index in (5, 61, 119):
        assert read_frames(path, start=frames[index][1]) == frames[index:]


def test_a_range_of_concatenated_recordings_is_on_the_continuous_clock(tmp_path):
    parts = [
        write_clip(tmp_path / "part.ts", IMAGES[i : i + 60], options={"g": "12"}).read_bytes()
        for i in (0, 60)
    ]
    (path := tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = read_frames(path)
    for index in (40, 100):
        assert read_frames(path, start=index / 25, end=index / 25 + 0.2) == frames[index : index + 5]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_a_late_range_decodes_few_frames(tmp_path, monkeypatch, suffix):
    path = write_clip(tmp_path / f"a.{suffix}", IMAGES * 5, options={"g": "12"})
    timestamps, get_timestamp = [], video_reader.VideoReader._get_timestamp
    monkeypatch.setattr(
        video_reader.VideoReader, "_get_timestamp", lambda *args: timestamps.append(1) or get_timestamp(*args)
    )
    assert [index for index, _, _ in read_frames(path, start=22, end=22.2)] == list(range(550, 555))
    assert len(timestamps) < 60


@pytest.mark.parametrize(
    ("tag", "options", "expected_fps"),
    [
        ("200.0", {}, 200),
        (None, {"capture_fps": 100}, 100),
        ("200.0", {"capture_fps": 25}, 25),
        ("30.0", {}, 25),
        ("x", {}, 25),
    ],
)
def test_slow_motion_is_retimed(tmp_path, tag, options, expected_fps):
    path = write_clip(
        tmp_path / "a.mp4",
        IMAGES[:20],
        prepare=lambda stream: stream.container.metadata.update(
            {"com.android.capture.fps": tag} if tag else {}
        ),
        container_options={"movflags": "use_metadata_tags"},
    )
    frames = read_frames(path, start=0.4, **options)
    assert [frame[:2] for frame in frames] == [(i, round(i / expected_fps, 4)) for i in range(10, 20)]


@pytest.fixture
def frames_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for index in range(12):
        Image.fromarray(IMAGES[index]).save(f"frames/{index + 1}.png")
    return Path("frames")


@pytest.mark.parametrize("pattern", ["frames", "frames/%d.png", "frames/*.png", None])
def test_numbered_images_are_one_video(frames_directory, pattern):
    patterns = [pattern] if pattern else sorted(map(str, frames_directory.iterdir()))
    (item,) = find_inputs(patterns, sequences=True)
    assert (item.kind, item.name) == ("video", "frames")
    expected = [(index, index / 10, 2 * index) for index in range(12)]
    assert read_frames(item.source, fps=10) == expected
    assert read_frames(item.source, fps=10, start=0.3, end=0.6) == expected[3:6]


def test_missing_and_damaged_images_keep_the_other_timestamps(frames_directory):
    Path("frames/3.png").unlink()
    Path("frames/5.png").write_text("damaged")
    times = []
    with pytest.raises(PoiseError, match=r"5\.png: not an image.*1 of 11"):
        times.extend(frame.time for frame in VideoSource("frames", SourceOptions(fps=1)).iterate_frames())
    assert times == [0, 1, 3, *range(5, 12)]
    with pytest.raises(PoiseError, match="11 images have no frame rate; set fps"):
        VideoSource("frames")


def test_a_frame_filter_skips_frames(frames_directory):
    source = VideoSource("frames", SourceOptions(fps=1), frame_filter=lambda frame: frame.time % 5 == 0)
    assert [frame.index for frame in source.iterate_frames()] == [0, 5, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 3, "end": 2}, "start=3, end=2"),
        ({"start": -1}, "start .* got -1"),
        ({"end": float("nan")}, "end .* got nan"),
        ({"start": "0:40"}, "start .* got '0:40'"),
        ({"start": 7}, "duration, 0.4 s, got 7"),
        ({"start": 0.05, "end": 0.06}, "no frame from start=0.05 to end=0.06"),
        ({"region": (9, 0, 3, 5)}, r"region .* got \(9, 0, 3, 5\)"),
        ({"region": (0.1, 0.1, 0.9, 0.9)}, r"region .* got \(0.1"),
        ({"capture_fps": 0}, "capture_fps .* got 0"),
        ({"fps": 10}, "own timestamps, so fps=10"),
        ({"camera_size": (640, 480)}, "not a camera"),
    ],
)
def test_invalid_options_are_named_with_their_values(tmp_path, options, message):
    with pytest.raises(PoiseError, match=message):
        read_frames(write_clip(tmp_path / "a.mp4", IMAGES[:10]), **options)
