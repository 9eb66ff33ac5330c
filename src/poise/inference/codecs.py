"""The input size and output decoding of each one-stage family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from poise.core.geometry import Floats, Size
from poise.inference.peak_matching import move_to_peaks
from poise.runtime.metadata import ModelInfo

SIDE_MULTIPLE = 32
_BACKGROUND_SCORE = 0.2  # the varifocal loss leaves empty cells at up to about this score

# (N, 4) corners, (N,) scores and (N, K, 3) keypoints with their scores, or None; all in input pixels
Detections = tuple[Floats, Floats, Floats | None]


@dataclass(frozen=True)
class Codec:
    """`decode` takes the model's metadata, one image's outputs and the minimum score."""

    decode: Callable[[ModelInfo, Sequence[Floats], float], Detections]
    nms_iou_threshold: float  # 1 disables NMS
    any_size: bool = False
    centered: bool = False  # otherwise the image is at the top left of the input

    def select_input_size(self, info: ModelInfo, image_size: Size) -> Size:
        """Return the input size that shows an image largest, out of a few, as each must be compiled."""
        width, height = info.input_sizes[0]
        if self.any_size:
            cells = np.sqrt(width * height) / SIDE_MULTIPLE
            shapes = [(cells * aspect, cells / aspect) for aspect in (1, 1.17, 0.855, 1.33, 0.75)]
        elif info.layout.get("free"):
            long_side = max(width, height) / SIDE_MULTIPLE
            shapes = [
                shape
                for s in (0.6, 0.7, 0.75, 1)
                for shape in ((long_side, long_side * s), (long_side * s, long_side))
            ]
        else:
            return width, height
        grids = [(round(columns), round(rows)) for columns, rows in shapes]
        columns, rows = max(grids, key=lambda grid: min(grid[0] / image_size[0], grid[1] / image_size[1]))
        return columns * SIDE_MULTIPLE, rows * SIDE_MULTIPLE


def _decode_fsem_pose(_info: ModelInfo, outputs: Sequence[Floats], min_score: float) -> Detections:
    kept = np.flatnonzero(outputs[3] >= min_score)
    keypoints, visibility, boxes, scores = (output[kept] for output in outputs[:4])
    if len(outputs) > 4:
        keypoints = move_to_peaks(keypoints, boxes, scores, *outputs[4:])
    return boxes, scores, np.dstack([keypoints, visibility])


def _decode_efficient_rtmo(info: ModelInfo, outputs: Sequence[Floats], min_score: float) -> Detections:
    floor = info.layout.get("background", _BACKGROUND_SCORE)
    return _decode_fsem_pose(info, [*outputs[:3], (outputs[3] - floor) / (1 - floor)], min_score)


def _decode_rtmo(_info: ModelInfo, outputs: Sequence[Floats], min_score: float) -> Detections:
    detections, points = outputs
    kept = detections[:, 4] >= min_score
    return detections[kept, :4], detections[kept, 4], points[kept]


def _decode_yolox(_info: ModelInfo, outputs: Sequence[Floats], min_score: float) -> Detections:
    detections, *labels = outputs
    kept = (detections[:, 4] >= min_score) & (labels[0] == 0 if labels else True)
    return detections[kept, :4], detections[kept, 4], None


def _decode_yolo(info: ModelInfo, outputs: Sequence[Floats], min_score: float) -> Detections:
    table, person_class, point_width = outputs[0], info.layout["person"], info.layout["joint_values"]
    if info.layout["by_cell"]:
        rows = table[:, table[4 + person_class] >= min_score].T.astype(np.float32)
        centers, half_sizes = rows[:, :2], rows[:, 2:4] / 2
        boxes, scores = np.hstack([centers - half_sizes, centers + half_sizes]), rows[:, 4 + person_class]
    else:
        rows = table[(table[:, 4] >= min_score) & (table[:, 5] == person_class)].astype(np.float32)
        boxes, scores = rows[:, :4], rows[:, 4]
    if not point_width:
        return boxes, scores, None
    points = np.ones((len(rows), len(info.skeleton), 3), np.float32)
    points[..., :point_width] = rows[:, -point_width * len(info.skeleton) :].reshape(
        -1, len(info.skeleton), point_width
    )
    return boxes, scores, points


CODECS = {
    "efficient-rtmo": Codec(_decode_efficient_rtmo, 0.6, any_size=True),
    "fsem-pose": Codec(_decode_fsem_pose, 1.0, any_size=True),
    "rtmo": Codec(_decode_rtmo, 0.65),
    "yolox": Codec(_decode_yolox, 0.65),
    **dict.fromkeys(("yolo", "yolo-pose"), Codec(_decode_yolo, 0.7, centered=True)),
}
