from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import poise
from poise.batch.options import InputOptions
from poise.formats.write import write
from support import make_tracked_frames, write_clip

pytestmark = pytest.mark.usefixtures("reuse_model")


def predict_frames(run_cli, *arguments):
    status, _, stderr = run_cli("predict", *arguments, "--out", "out.jsonl")
    assert (status, stderr) == (0, "")
    return list(poise.read("out.jsonl"))


def test_values_are_parsed_as_people_type_them():
    options = InputOptions(start="1:05.5", end="1:00:00", region="(10, 20, 300, 400)", camera_size="1280X720")
    parsed = options.to_source_options()
    assert (parsed.start, parsed.end) == (65.5, 3600)
    assert (parsed.region, parsed.camera_size) == ((10, 20, 300, 400), (1280, 720))


def test_an_image_gives_the_result_of_one_cropped_and_flipped_beforehand(run_cli, model, image):
    Image.fromarray(image[:, ::-1]).save("selfie.png")
    (frame,) = predict_frames(run_cli, "selfie.png", "--region", "240,0,540,300", "--mirrored")
    expected = model(np.ascontiguousarray(image[:300, 100:400]))
    assert (frame.size, frame.mirrored, len(expected) > 0) == ((640, 360), True, True)
    assert frame.poses.keypoints == pytest.approx(expected.keypoints * (-1, 1) + (540, 0), abs=0.01)


def test_a_video_gives_the_result_of_track_with_the_same_options(run_cli, model, video_frames):
    write_clip(Path("clip.mp4"), video_frames[:12])
    arguments = "--start 0.2 --end 0:00.4 --region 100,0,400,300 --mirrored --capture-fps 100 --every-frame"
    options = {"start": 0.2, "end": 0.4, "region": (100, 0, 400, 300), "mirrored": True, "capture_fps": 100}
    frames = predict_frames(run_cli, "clip.mp4", *arguments.split())
    assert [frame.playback_time for frame in frames] == pytest.approx([0.2, 0.24, 0.28, 0.32, 0.36])
    for frame, expected in zip(
        frames, poise.track("clip.mp4", model, every_frame=True, **options), strict=True
    ):
        assert (frame.time, frame.mirrored) == (pytest.approx(expected.time), True)
        assert frame.poses.keypoints == pytest.approx(expected.poses.keypoints, abs=0.01)


def test_numbered_images_are_a_video_with_fps(run_cli, video_frames):
    Path("frames").mkdir()
    for index in (1, 2, 10):
        Image.fromarray(video_frames[index]).save(f"frames/{index}.jpg")
    assert "--fps" in run_cli("predict", "frames", "--out", "a.txt")[2]
    assert "--fps" in run_cli("predict", "frames", "--start", "1")[2]
    assert [frame.time for frame in predict_frames(run_cli, "frames", "--fps", 10)] == [0, 0.1, 0.2]


def test_saved_results_are_trimmed_filtered_and_relabeled(run_cli):
    write(frames := make_tracked_frames(), "in.jsonl")
    assert [f.index for f in predict_frames(run_cli, "in.jsonl", "--start", 1 / 30, "--end", 2 / 30)] == [1]
    first = predict_frames(run_cli, "in.jsonl", "--region", 100, 0, 320, 240, "--mirrored")[0]
    assert first.poses.ids.tolist() == [2]
    assert first.poses.get_keypoints("left_wrist") == pytest.approx(
        frames[0].poses[1].get_keypoints("right_wrist")
    )


def test_interleaved_sources_are_lifted_as_if_saved_separately(run_cli):
    first = make_tracked_frames()[0]
    moving = [
        replace(
            first, index=i, time=i / 10, poses=replace(first.poses, keypoints=first.poses.keypoints + i % 3)
        )
        for i in range(6)
    ]
    write(moving, "single.jsonl")
    write([replace(frame, source=source) for frame in moving for source in "ab"], "both.jsonl")
    single, both = (predict_frames(run_cli, name, "--3d") for name in ("single.jsonl", "both.jsonl"))
    for frame, expected in zip(both, single * 2, strict=True):
        assert np.array_equal(frame.poses.keypoints_3d, expected.poses.keypoints_3d)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ("--start 5 --end 3", "end=3"),
        ("--start 9", "start=9"),
        ("--start soon", "'soon'"),
        ("--region 1,2,3", "'1,2,3'"),
        ("--region 0,0,900,100", "(0, 0, 900, 100)"),
        ("--camera-size big", "'big'"),
        ("--capture-fps 240", "240"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_written(run_cli, arguments, value):
    write(make_tracked_frames(), "in.jsonl")
    status, _, stderr = run_cli("predict", "in.jsonl", *arguments.split(), "--out", "a.csv")
    assert (status, value in stderr, stderr.count("\n"), Path("a.csv").exists()) == (1, True, 1, False)
