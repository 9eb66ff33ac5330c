"""Other tools' ONNX files: their family and layout, from their tensors and metadata."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError
from poise.core.geometry import Size
from poise.core.skeleton import COCO, Skeleton
from poise.runtime.metadata import METADATA_KEY, ModelInfo

Shape = tuple[int | None, ...]  # None where a dimension is dynamic


def read_model_info(
    path: Path, metadata: Mapping[str, str], inputs: list[Shape], outputs: dict[str, Shape]
) -> ModelInfo:
    """Identify the file at `path` from its metadata and the shapes of its tensors."""
    if METADATA_KEY in metadata:
        return ModelInfo.from_json(metadata[METADATA_KEY], path)
    try:
        ((_, channels, height, width),), first = inputs, next(iter(outputs.values()))
        if channels != 3 or len(first) != 3:
            raise ValueError
        if list(outputs) == ["simcc_x", "simcc_y"]:
            return _read_open_mmlab(path, "rtmpose", (width or 192, height or 256), first[1])
        if list(outputs) == ["dets", "keypoints"]:
            return _read_open_mmlab(path, "rtmo", (width or 640, height or 640), outputs["keypoints"][2])
        if list(outputs)[1:] == ["labels"] or (first[2] == 5 and "task" not in metadata):
            return _read_open_mmlab(path, "yolox", (width or 416, height or 416), None)
        if len(outputs) == 1 and metadata.get("task", "pose") in ("pose", "detect"):
            return _read_yolo(metadata, width, height, first)
        raise ValueError
    except ValueError, SyntaxError, TypeError, IndexError, AttributeError:
        supported = "from `poise export`, RTMO, RTMPose, YOLOX, or a YOLO pose or detection export"
        raise PoiseError(f"{path}: not a kind of model that poise runs: {supported}") from None


def _read_open_mmlab(path: Path, family: str, size: Size, keypoint_count: int | None) -> ModelInfo:
    """An RTMPose file often leaves `keypoint_count` dynamic, so its codec checks that."""
    if family != "rtmpose" and keypoint_count not in (None, len(COCO)):
        raise PoiseError(f"{path}: has {keypoint_count} unnamed keypoints; {family} must have COCO's 17")
    return ModelInfo(family, COCO, (size,), "float32", 0)


def _read_yolo(
    metadata: Mapping[str, str], width: int | None, height: int | None, output: Shape
) -> ModelInfo:
    def get_value(name: str, default: Any) -> Any:
        return ast.literal_eval(metadata[name]) if name in metadata else default

    is_detector = metadata["task"] == "detect" if "task" in metadata else output[1] == 84 or output[2] == 6
    keypoint_count, keypoint_width = (0, 3) if is_detector else get_value("kpt_shape", (17, 3))
    class_names = list(get_value("names", dict.fromkeys(range(80 if is_detector else 1))).values())
    person_class = class_names.index("person") if "person" in class_names else 0

    # Either a column for each anchor, or a row for each of `max_det` detections: corners, score, class.
    column_height, row_width = (
        4 + count + keypoint_count * keypoint_width for count in (len(class_names), 2)
    )
    has_rows = get_value("end2end", False) or get_value("args", {}).get("nms") or output[2] == row_width
    by_anchor = not has_rows and output[1] == column_height
    if not by_anchor and output[2] not in (None, row_width):
        raise ValueError
    layout = {
        "by_cell": by_anchor,
        "person": person_class,
        "joint_values": 0 if is_detector else keypoint_width,
        "free": not (width and height),
    }
    height, width = (height, width) if height and width else get_value("imgsz", (640, 640))
    names = (get_value("kpt_names", None) or {}).get(person_class, [])
    skeleton = COCO if is_detector else _build_yolo_skeleton([str(name) for name in names], keypoint_count)
    return ModelInfo(
        "yolo" if is_detector else "yolo-pose", skeleton, ((width, height),), "float32", 0, layout=layout
    )


def _build_yolo_skeleton(names: list[str], keypoint_count: int) -> Skeleton:
    """Ultralytics numbers the keypoints of a dataset that does not name them."""
    if len(set(names)) == keypoint_count and not all(name.isdigit() for name in names):
        return Skeleton.named(names)
    return COCO if keypoint_count == 17 else Skeleton.named([f"joint_{i}" for i in range(keypoint_count)])
