"""Serves benchmark requests with rtmlib: its tracker and RTMPose, on boxes from poise's detector."""

import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import cv2
from protocol import serve_requests

import poise
from poise.inference.model import MIN_SCORE
from poise.media.image_buffer import RgbBuffer
from poise.runtime.telemetry import import_without_telemetry
from poise.tracking.detection_scheduler import DETECTION_INTERVAL_S

import_without_telemetry("openvino")
rtmlib = import_without_telemetry("rtmlib")


class Rtmlib:
    def __init__(self, path: str, backend: str) -> None:
        detector = poise.load().detector
        self.models = SimpleNamespace(
            det_model=lambda image: detector(RgbBuffer(image, "bgr"), MIN_SCORE, low_latency=True).boxes,
            pose_model=rtmlib.RTMPose(path, model_input_size=(192, 256), backend=backend),
        )
        self.models.det_model.det_mode = "human"

    def track_video(self, path: str):
        capture = cv2.VideoCapture(path)
        interval = round(DETECTION_INTERVAL_S * capture.get(cv2.CAP_PROP_FPS) + 0.5)
        tracker = rtmlib.PoseTracker(lambda **_: self.models, det_frequency=interval, tracking=False)
        while (frame := capture.read()[1]) is not None:
            keypoints, _ = tracker(frame)
            yield list(range(len(keypoints))), []


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # rtmlib prints while it loads
        system = Rtmlib(*sys.argv[1:])
    serve_requests(system)
