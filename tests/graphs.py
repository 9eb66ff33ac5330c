"""Tiny ONNX files with other tools' tensor names and shapes. Each finds a red and a green spot."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from support import FIGURE

KEYPOINTS = 100 * (FIGURE - (0, 0.5))  # around a spot, in input pixels
HALF_BOX = np.array([30, 60])
SCORES = (0.9, 0.8)


def draw_spots(size=(832, 468), red=(300, 200), green=(640, 330), radius=14):
    """RGB: soft spots on the gray that pads a model's input."""
    y, x = np.indices(size[::-1]) + 0.5
    image = np.full((*size[::-1], 3), 114.0)
    for channel, (center_x, center_y) in enumerate([red, green]):
        image[..., channel] += 140 * np.exp(-((x - center_x) ** 2 + (y - center_y) ** 2) / (2 * radius**2))
    return image.round().astype(np.uint8)


def _save_graph(path, text, constants, metadata=None):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {text}')
    for name, value in constants.items():
        value = np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(value.astype(np.float32) if value.dtype.kind == "f" else value, name)
        )
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def _build_detector(path, signature, size, order, pixel_scale, columns, tail, constants, metadata=None):
    """`rows` is (B, 2, columns): a column is a weighted sum of a spot's x, y and score, plus a constant."""
    kernel = np.zeros((2, 3, 1, 1))
    kernel[0, order.index("r")], kernel[1, order.index("g")] = pixel_scale, pixel_scale
    grid = np.indices(size[::-1])[::-1].reshape(2, -1).T + 0.5
    text = f"""spots {signature} {{
        brighter = Conv(input, kernel, bias)
        lit = Relu(brighter)
        flat = Reshape(lit, two_maps)
        mass = ReduceSum(flat, last)
        safe = Add(mass, tiny)
        moments = MatMul(flat, grid)
        middles = Div(moments, safe)
        peaks = ReduceMax<axes=[2]>(flat)
        scores = Mul(peaks, gains)
        facts = Concat<axis=2>(middles, scores)
        mixed = MatMul(facts, mix)
        rows = Add(mixed, shift)
        {tail}
    }}"""
    columns = np.array(columns, float)
    constants |= {"kernel": kernel, "bias": [-124.0, -124], "two_maps": [0, 2, -1], "last": [2], "tiny": 1e-3}
    constants |= {
        "grid": grid,
        "gains": np.array(SCORES)[:, None] / 130,
        "mix": columns[:, :3].T,
        "shift": columns[:, 3],
    }
    return _save_graph(path, text, constants, metadata)


_CORNERS = [(1, 0, 0, -HALF_BOX[0]), (0, 1, 0, -HALF_BOX[1]), (1, 0, 0, HALF_BOX[0]), (0, 1, 0, HALF_BOX[1])]
_CENTERED = [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 2 * HALF_BOX[0]), (0, 0, 0, 2 * HALF_BOX[1])]
_SCORE, _ZERO = [(0, 0, 1, 0)], [(0, 0, 0, 0)]
_KEYPOINTS = [column for x, y in KEYPOINTS for column in ((1, 0, 0, x), (0, 1, 0, y), (0, 0, 0, 0.75))]


def build_rtmo(path):
    signature = "(float[batch,3,640,640] input) => (float[batch,n,5] dets, float[batch,n,17,3] keypoints)"
    tail = "dets, joints = Split<axis=2>(rows, parts) keypoints = Reshape(joints, triples)"
    constants = {"parts": [5, 51], "triples": [0, 0, 17, 3]}
    return _build_detector(
        path, signature, (640, 640), "bgr", 1, _CORNERS + _SCORE + _KEYPOINTS, tail, constants
    )


def build_yolox(path):
    signature = "(float[1,3,416,416] input) => (float[1,n,5] dets, int64[1,n] labels)"
    tail = "dets = Identity(rows) labels = ArgMax<axis=2, keepdims=0>(scores)"
    return _build_detector(path, signature, (416, 416), "bgr", 1, _CORNERS + _SCORE, tail, {})


def build_yolo(path, by_anchor, pose, metadata=None, batch=1, max_detections=300):
    """As (B, 56 or 84, cells), or as (B, 300, 57 or 6)."""
    if by_anchor:
        columns = _CENTERED + _SCORE + (_KEYPOINTS if pose else _ZERO * 79)
        shape, count, last = f"{len(columns)},5040", 5040, "output0 = Transpose<perm=[0,2,1]>(padded)"
    else:
        columns = _CORNERS + _SCORE + _ZERO + _KEYPOINTS * pose
        shape, count, last = f"{max_detections},{len(columns)}", max_detections, "output0 = Identity(padded)"
    signature = f"(float[{batch},3,384,640] input) => (float[{batch},{shape}] output0)"
    constants = {"pads": [0, 0, 0, 0, count - 2, 0]}
    return _build_detector(
        path,
        signature,
        (640, 384),
        "rgb",
        255,
        columns,
        f"padded = Pad(rows, pads) {last}",
        constants,
        metadata,
    )


def build_rtmpose(path, keypoint_count=17):
    """Even keypoints lie on the reddest pixel, odd ones on the greenest. The y peak is the lower."""
    text = """spots (float[batch,3,256,192] input)
        => (float[batch,k,384] simcc_x, float[batch,k,512] simcc_y) {
        maps = Conv(input, kernel)
        columns = ReduceMax<axes=[2], keepdims=0>(maps)
        rows = ReduceMax<axes=[3], keepdims=0>(maps)
        simcc_x = MatMul(columns, across)
        simcc_y = MatMul(rows, down)
    }"""

    def build_smoothing_matrix(pixels):
        weights = np.exp(-((np.arange(pixels)[:, None] - np.arange(2 * pixels) / 2) ** 2) / 8)
        return weights / weights.sum(0)

    kernel = 0.4 * np.eye(3)[np.arange(keypoint_count) % 2, :, None, None]
    return _save_graph(
        path,
        text,
        {"kernel": kernel, "across": build_smoothing_matrix(192), "down": 0.8 * build_smoothing_matrix(256)},
    )
