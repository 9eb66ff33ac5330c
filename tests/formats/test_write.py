from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import poise
from poise.formats.write import write
from support import (
    compute_mean_difference,
    decode_frames,
    make_standing_poses,
    make_tracked_frames,
    write_clip,
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_video_format_can_be_written_again_and_leaves_no_other_file(model, video_frames):
    write_clip(Path("clip.mp4"), video_frames[:6])
    frames = list(poise.track("clip.mp4", model, lift=True))
    names = [f"a.{s}" for s in ("bvh", "csv", "json", "jsonl", "mp4", "openpose", "parquet", "trc", "txt")]
    write(frames, *names)
    write(frames[:4], *names)
    assert sorted(path.name for path in Path().iterdir()) == [*names, "clip.mp4"]
    assert len(decode_frames("a.mp4")) == len(list(poise.read("a.jsonl"))) == 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif", "bmp"])
def test_every_image_format_can_be_written_again(suffix):
    Image.new("RGB", (64, 64), "white").save("in.png")
    frame = poise.Frame(0, 0.0, make_standing_poses([(30, 5)], 50), (64, 64), "in.png")
    write(frame, f"a.{suffix}")
    write(frame, f"a.{suffix}", background=False)
    assert np.median(Image.open(f"a.{suffix}")) < 20


@pytest.mark.parametrize("options", [{}, {"start": 0.2, "capture_fps": 100, "mirrored": True}])
def test_a_video_gets_the_same_images_whether_or_not_the_frames_carry_them(model, video_frames, options):
    write_clip(Path("clip.mp4"), video_frames[:10])
    write(poise.track("clip.mp4", model, **options), "decoded.mp4")
    write(poise.track("clip.mp4", model, images=True, **options), "carried.mp4")
    for decoded, carried in zip(decode_frames("decoded.mp4"), decode_frames("carried.mp4"), strict=True):
        assert decoded.time == carried.time
        assert compute_mean_difference(decoded.to_ndarray(), carried.to_ndarray()) == 0


def test_audio_can_be_left_out():
    with av.open("clip.mp4", "w") as container:
        video = container.add_stream("libx264", rate=30, width=320, height=240)
        audio = container.add_stream("aac", rate=48_000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 9600), np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = 48_000, 0
        for _ in range(3):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((240, 320, 3), np.uint8))))
        container.mux([*video.encode(None), *audio.encode(samples), *audio.encode(None)])
    for has_audio in (True, False):
        write(make_tracked_frames(), "a.mp4", audio=has_audio)
        with av.open("a.mp4") as container:
            assert len(container.streams.audio) == has_audio


def test_a_failing_output_does_not_stop_the_others():
    with pytest.raises(poise.PoiseError, match=r"a\.mp4: .*images=True.*; a\.trc: .*lift=True"):
        write(make_tracked_frames("camera 0"), "a.mp4", "a.trc", "a.jsonl")
    assert ([path.name for path in Path().iterdir()], len(list(poise.read("a.jsonl")))) == (["a.jsonl"], 3)


def test_frames_before_an_exception_are_kept_beside_the_earlier_file():
    def iterate_failing_frames():
        yield make_tracked_frames()[0]
        raise ZeroDivisionError

    write(make_tracked_frames(), "a.parquet")
    with pytest.raises(ZeroDivisionError):
        write(iterate_failing_frames(), "a.parquet")
    assert {p.name: len(pd.read_parquet(p)) for p in Path().iterdir()} == {
        "a.parquet": 3,
        "a.partial.parquet": 2,
    }


def test_the_source_is_never_replaced():
    Path("clip.mp4").write_text("original")
    frames = [replace(frame, image=np.zeros((240, 320, 3), np.uint8)) for frame in make_tracked_frames()]
    with pytest.raises(poise.PoiseError, match="is an input"):
        write(frames, "clip.mp4", overwrite=True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"clip.mp4": "original"}


@pytest.mark.parametrize(
    ("frames", "paths", "message"),
    [
        (make_tracked_frames(), [], "at least one"),
        (make_tracked_frames(), ["a.csv", "a.xyz"], r"a\.xyz: end an output with"),
        (make_tracked_frames(), ["a.csv", "./a.csv"], "twice"),
        ([], ["a.csv"], "frames is empty"),
        (make_standing_poses([(5, 5)]), ["a.csv"], "got Poses"),
    ],
)
def test_bad_arguments_write_nothing(frames, paths, message):
    with pytest.raises(poise.PoiseError, match=message):
        write(frames, *paths)
    assert not list(Path().iterdir())
