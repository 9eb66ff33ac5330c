"""Runs in the baseline's environment: exports YOLO11n-pose, or serves benchmark requests with it."""

import os
import shutil
import sys
from itertools import batched
from pathlib import Path

from protocol import serve_requests

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from ultralytics import YOLO  # noqa: E402

WEIGHTS = "yolo11n-pose.pt"
EXPORTS = {
    "square": {"imgsz": 640},
    "dynamic": {"imgsz": 640, "dynamic": True},
    "wide": {"imgsz": (384, 640)},
}


def export_variants(calibration_directory: Path) -> None:
    image_directory = Path("calibration/images")
    image_directory.mkdir(parents=True, exist_ok=True)
    for path in sorted(calibration_directory.iterdir())[:100]:
        shutil.copyfile(path, image_directory / path.name)
    listing = f"path: {image_directory.parent.resolve()}\ntrain: images\nval: images\nnames: [person]\n"
    Path("calibration.yaml").write_text(listing + "kpt_shape: [17, 3]\n")
    for variant, options in EXPORTS.items():
        directory = YOLO(WEIGHTS).export(format="openvino", int8=True, data="calibration.yaml", **options)
        shutil.rmtree(f"{variant}_openvino_model", ignore_errors=True)
        Path(directory).rename(f"{variant}_openvino_model")


class Ultralytics:
    """YOLO11n-pose with its default settings, as installed (`pytorch`) or as one of `EXPORTS`."""

    def __init__(self, variant: str) -> None:
        self.model = YOLO(WEIGHTS if variant == "pytorch" else f"{variant}_openvino_model", task="pose")
        self.options = {"verbose": False, "imgsz": EXPORTS.get(variant, {}).get("imgsz", 640)}

    def predict_images(self, paths: list[str], batch_size: int = 1, min_score: float | None = None):
        options = self.options | {"batch": batch_size} | ({} if min_score is None else {"conf": min_score})
        for batch in batched(paths, batch_size, strict=False):
            for result in self.model(list(batch) if batch_size > 1 else batch[0], **options):
                yield result.keypoints.data.numpy()[..., :2], result.boxes.conf.numpy()

    def track_video(self, path: str):
        for result in self.model.track(path, stream=True, tracker="bytetrack.yaml", **self.options):
            boxes = result.boxes.numpy()
            yield (boxes.id, boxes.xyxy) if boxes.is_track else (boxes.conf[:0], boxes.xyxy[:0])


if __name__ == "__main__":
    export_variants(Path(sys.argv[2])) if sys.argv[1] == "export" else serve_requests(
        Ultralytics(sys.argv[1])
    )
