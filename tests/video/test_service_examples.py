"""The examples of docs/services.md, run as they are printed."""

import io
import re
import threading
from wsgiref.simple_server import make_server

import cv2
import numpy as np
import requests
from PIL import Image

import poise
from support import ROOT, compute_mean_difference, write_clip

WEB_SERVICE, CAMERA_LOOP = re.findall(
    r"(?s)```python\n(.*?)```", (ROOT / "docs/services.md").read_text("utf-8")
)


def test_the_web_service_returns_poses_and_errors(model, image, monkeypatch):
    monkeypatch.setattr(poise, "load", lambda threads: model)  # already compiled
    exec(WEB_SERVICE, namespace := {})
    Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
    with make_server("127.0.0.1", 0, namespace["application"]) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        valid, invalid = (requests.post(url, body, timeout=60) for body in (encoded.getvalue(), b"text"))
        server.shutdown()
    poses = poise.Poses.from_dict(valid.json())
    assert len(poses) > 0
    assert np.array_equal(poses.keypoints, model(image).keypoints)
    assert (invalid.status_code, "not an image" in invalid.json()["error"]) == (422, True)


def test_the_camera_loop_tracks_and_draws_in_bgr(model, video_frames, tmp_path, monkeypatch, capsys):
    """No camera is attached, so OpenCV is given a clip instead."""
    path, open_capture = write_clip(tmp_path / "a.mp4", video_frames[:3]), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: open_capture(str(path)))
    monkeypatch.chdir(tmp_path)
    exec(CAMERA_LOOP, {})
    assert len(re.findall(r"people: \[ ?\d", capsys.readouterr().out)) == 3
    assert compute_mean_difference(np.asarray(Image.open("latest.jpg")), video_frames[2]) < 5
