"""Any tool's ONNX file in lower precision, calibrated and checked on images or a video. Needs no PyTorch."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels
from poise.export.agreement import check_agreement, estimate_each
from poise.export.calibration_images import read_calibration_images
from poise.export.quantization import save_graph, to_float16, to_int8
from poise.inference.model import MIN_SCORE
from poise.inference.one_stage import OneStageEstimator, build_tile_windows
from poise.inference.top_down import TopDownEstimator
from poise.media.files import atomic_write
from poise.media.image_buffer import ImageBuffer
from poise.runtime.download import resolve_model_path
from poise.runtime.engine import Engine, open_engine
from poise.runtime.metadata import ModelInfo
from poise.runtime.registry import FAMILIES

_HOLDOUT_STRIDE = 5  # one image in this many checks the result, and the rest calibrate
_MAX_CROPS_PER_IMAGE = 3
_MIN_OPSET = 13  # the first with per-channel scales


def convert_onnx(source: Path, out: Path, precision: str, data: Path, symmetric: bool = False) -> ModelInfo:
    """Write `source` to `out` as "int8" or "float16", given a directory of images or a video as `data`."""
    engine = open_engine(source)
    graph = onnx.load_from_string(source.read_bytes())
    if engine.info.task == "lifter":
        raise PoiseError(f"{source} is a lifter: export its training run instead")
    if engine.info.precision != "float32" or any(
        node.op_type == "QuantizeLinear" for node in graph.graph.node
    ):
        raise PoiseError(f"{source} is not a float32 model")
    images = read_calibration_images(data)
    boxes = [np.zeros((0, 4), np.float32)] * len(images)
    if engine.info.task == "top-down":
        detector = OneStageEstimator(open_engine(resolve_model_path("finder")))
        boxes = [detector(image, MIN_SCORE).boxes for image in images]
    holdout = images[::_HOLDOUT_STRIDE], boxes[::_HOLDOUT_STRIDE]
    reference = estimate_each(source, *holdout)
    check_agreement(reference, reference, precision)

    if next(entry.version for entry in graph.opset_import if not entry.domain) < _MIN_OPSET:
        graph = onnx.version_converter.convert_version(graph, _MIN_OPSET)
    for index, node in enumerate(graph.graph.node):  # nodes are selected by name
        node.name = f"{node.name or node.op_type}/{index}"
    if precision == "int8":
        port, normalize = graph.graph.input[0], FAMILIES[engine.info.family].normalization or np.asarray
        batch_size = port.type.tensor_type.shape.dim[0].dim_value or 1
        indices = [index for index in range(len(images)) if index % _HOLDOUT_STRIDE]
        inputs = list(_iterate_inputs(engine, [(images[index], boxes[index]) for index in indices]))
        if not inputs:
            raise PoiseError(f"{data}: too few people to calibrate a top-down model on")
        feeds = [{port.name: normalize(image[None].repeat(batch_size, 0))} for image in inputs]
        graph = to_int8(graph, feeds, symmetric)
    else:
        graph = to_float16(graph)
    info = replace(engine.info, precision=precision, score={})
    with atomic_write(out) as temporary_path:
        save_graph(graph, info, temporary_path)
        agreement = check_agreement(reference, estimate_each(temporary_path, *holdout), precision)
        info = replace(info, score={"agreement": round(agreement, 3), "data": "float32"})
        save_graph(graph, info, temporary_path)
    return info


def _iterate_inputs(engine: Engine, samples: list[tuple[ImageBuffer, Floats]]) -> Iterator[Pixels]:
    """Yield (H, W, 3) images as the model gets them at inference."""
    if engine.info.task != "top-down":
        for image, _ in samples:
            yield OneStageEstimator(engine).preprocess(image, build_tile_windows(image.size, 1)[0])[1][0]
        return
    estimator = TopDownEstimator(engine)
    for image, all_boxes in samples:
        boxes = all_boxes[:_MAX_CROPS_PER_IMAGE]
        for batch in estimator.preprocess(image, boxes, np.zeros(len(boxes)))[1]:
            yield from batch
