import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing
from functools import partial

import cv2
import numpy as np
import pytest

import poise
from poise.media.source_options import SourceOptions
from poise.media.sources import VideoSource
from streams import CameraServer
from support import decode_frames, write_clip

FEEDS = [("http", "live"), ("http", "mjpeg"), ("rtsp", "live")]


def make_numbered_frames(count, size=(160, 96)):
    """Flat frames whose brightness is twice their index."""
    return [np.full((size[1], size[0], 3), 2 * index, np.uint8) for index in range(count)]


@pytest.mark.parametrize(("scheme", "path"), FEEDS)
def test_a_slow_reader_gets_the_newest_frame_and_a_count_of_the_rest(scheme, path):
    with (
        CameraServer(make_numbered_frames(120)) as server,
        closing(VideoSource(server.get_url(scheme, path)).iterate_frames()) as frames,
    ):
        first = next(frames)
        time.sleep(1)
        later = next(frames)
    skipped = round((later.image.to_rgb().mean() - first.image.to_rgb().mean()) / 2)
    assert skipped > 15
    assert later.dropped == pytest.approx(skipped - 1, abs=1)
    assert first.time == 0
    assert later.time > 0.6


@pytest.mark.parametrize(("scheme", "path"), FEEDS)
def test_a_lost_feed_is_reopened_with_back_off_and_shows_as_a_gap(scheme, path, caplog):
    received = []
    with CameraServer(make_numbered_frames(25), None, None, make_numbered_frames(60, (128, 80))) as server:
        for frame in VideoSource(server.get_url(scheme, path)).iterate_frames():
            received.append(frame)
            if frame.image.size == (128, 80):
                break
    retry_delays = np.diff(server.attempts[1:])
    assert retry_delays[0] >= 0.5
    assert retry_delays[1] >= 1
    assert [frame.gap > 1.7 for frame in received] == [False] * (len(received) - 1) + [True]
    assert received[-1].time - received[-2].time >= received[-1].gap - 1e-6
    assert "feed lost" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_refused_password_is_an_error_that_does_not_repeat_it(scheme):
    secret = "wrong" + "horse"
    with CameraServer() as server, pytest.raises(poise.PoiseError, match="401") as error:
        VideoSource(server.get_url(scheme, credentials=f"admin:{secret}"))
    assert secret not in "".join(traceback.format_exception(error.value))
    assert error.value.__context__ is None


def test_ctrl_c_on_a_live_feed_leaves_complete_files_without_the_password(image, spawn_cli, tmp_path):
    with CameraServer([image.copy()] * 9000) as server:
        outputs = "-o", "a.jsonl", "-o", "a.csv", "-o", "{name}.mp4"
        # Tests started as a background job ignore Ctrl-C, and their children would inherit that.
        restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = spawn_cli("predict", server.get_url("rtsp"), *outputs, preexec_fn=restore_sigint)
        deadline = time.monotonic() + 300  # compiling the models takes long on a loaded machine
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            if (tmp_path / "a.jsonl").exists() and (tmp_path / "a.jsonl").read_text().count("\n") > 10:
                break
        process.send_signal(signal.SIGINT)
        output = "".join(process.communicate(timeout=120))
    frames = list(poise.read(tmp_path / "a.jsonl"))
    assert process.returncode == 130
    assert len(decode_frames(next(tmp_path.glob("*.mp4")))) == len(frames) > 10
    assert all(len(frame.poses) for frame in frames)
    assert "hunter2" not in output + str(list(tmp_path.iterdir()))
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_camera_index_is_read_through_opencv(video_frames, tmp_path, monkeypatch, model):
    """No camera is attached, so OpenCV is given a clip instead."""
    path, capture = write_clip(tmp_path / "a.mp4", video_frames), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture(str(path) if index == 3 else ""))
    with closing(poise.track(3, model, images=True)) as frames:
        frame = next(frames)
    assert (frame.source, frame.index, frame.time, len(frame.poses) > 0) == ("camera 3", 0, 0, True)
    assert frame.image.mean((0, 1)) == pytest.approx(video_frames[0].mean((0, 1)), abs=6)
    with pytest.raises(poise.PoiseError, match="camera 4: no such camera"):
        poise.track("4", model)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_password_refused_on_reconnecting_is_not_retried(scheme):
    with CameraServer(make_numbered_frames(20)) as server:
        source = VideoSource(server.get_url(scheme))
        server.credentials, server.refusal_count = "admin:changed", 0
        with pytest.raises(poise.PoiseError, match=r"401.*password"):
            list(source.iterate_frames())
    assert server.refusal_count <= 3  # FFmpeg's challenge and response within one attempt


def test_stop_ends_a_source_that_is_reconnecting():
    with CameraServer(make_numbered_frames(20)) as server:
        source = VideoSource(server.get_url("http"))

        def stop_after_reconnect():
            while len(server.attempts) < 2:
                time.sleep(0.02)
            source.stop()

        threading.Thread(target=stop_after_reconnect, daemon=True).start()
        assert 0 < len(list(source.iterate_frames())) <= 20


def test_start_and_end_apply_to_a_live_source():
    with CameraServer(make_numbered_frames(120)) as server:
        source = VideoSource(server.get_url("http"), SourceOptions(start=0.2, end=1.2))
        times = [frame.time for frame in source.iterate_frames()]
    assert 0.2 <= min(times) <= max(times) < 1.2


def test_exiting_with_a_live_source_open_prints_nothing(model):
    program = "import sys, poise; frames = poise.track(sys.argv[1]); next(frames)"
    with CameraServer(make_numbered_frames(100) * 20) as server:
        result = subprocess.run([sys.executable, "-c", program, server.get_url("rtsp")], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_camera_size_and_rate_are_requested(monkeypatch, caplog):
    class StubCapture(dict):
        def set(self, key, value):
            self[key] = min(value, 30) if key == cv2.CAP_PROP_FPS else value

        def isOpened(self):
            return True

    monkeypatch.setattr(cv2, "VideoCapture", lambda index, capture=StubCapture(): capture)  # noqa: B008
    VideoSource(0, SourceOptions(camera_size=(1280, 720), fps=60))
    assert [cv2.VideoCapture(0)[key] for key in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)] == [
        1280,
        720,
    ]
    assert caplog.messages == ["camera 0: fps 60 is not supported; using 30"]
