"""An ONNX graph in INT8 or float16, and onto the disk. Needs no PyTorch."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from poise.core.errors import PoiseError
from poise.core.skeleton import COCO_WITH_FEET
from poise.media.files import atomic_write
from poise.runtime.metadata import METADATA_KEY, ModelInfo
from poise.runtime.telemetry import import_without_telemetry

ROLE_KEY = "poise.role"  # node metadata that tracing sets to one of the next two
ATTENTION_ROLE, TRANSFORMER_ROLE = "attention", "transformer"
_BOX_BINS = [1, 16, 1, 1]  # the weights with which YOLO turns a distribution into a distance


def to_int8(model: onnx.ModelProto, feeds: Sequence[dict[str, Any]], symmetric: bool) -> onnx.ModelProto:
    """Return a copy that is calibrated on `feeds`. Attention and decoding stay in float.

    TensorRT needs `symmetric`: signed activations with no offset, which leaves a ReLU half of its levels.
    """
    import_without_telemetry("openvino")
    import_without_telemetry("onnxruntime")
    nncf = import_without_telemetry("nncf")
    logging.getLogger("nncf").setLevel(logging.ERROR)
    # Seven-bit weights cannot saturate the 16-bit sums that x86 CPUs without VNNI use.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    if symmetric:
        advanced.overflow_fix = nncf.OverflowFix.DISABLE
        parameters = nncf.quantization.advanced_parameters.QuantizationParameters
        advanced.activations_quantization_params = parameters(per_channel=False)
    first_depthwise = [
        n.name for n in model.graph.node if any(a.name == "group" and a.i > 1 for a in n.attribute)
    ]
    # The first depthwise convolution's uneven inputs cause most of a MobileNet's INT8 error.
    float_names = _find_float_nodes(model.graph) + first_depthwise[:1]
    float_names += [
        n.name for n in model.graph.node if n.op_type != "Conv" and get_role(n) == TRANSFORMER_ROLE
    ]
    quantized: onnx.ModelProto = nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        preset=nncf.QuantizationPreset.PERFORMANCE if symmetric else nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(names=float_names, validate=False),
        advanced_parameters=advanced,
    )
    _retype_activations(quantized.graph, symmetric)
    return quantized


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a float16 copy with float32 inputs, outputs and decoding, which pixel coordinates need."""
    import_without_telemetry("onnxruntime")
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    copy = onnx.load_from_string(model.SerializeToString())
    with warnings.catch_warnings(action="ignore"):
        half = OnnxModel(
            convert_float_to_float16(copy, keep_io_types=True, node_block_list=_find_float_nodes(model.graph))
        )
    half.topological_sort()
    converted: onnx.ModelProto = half.model
    return converted


def save_graph(model: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    """Write `model` with `info`, and without the exporter's metadata, which holds local paths."""
    copy = onnx.load_from_string(model.SerializeToString())
    graph = copy.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.helper.set_model_props(
        copy, {entry.key: entry.value for entry in copy.metadata_props} | {METADATA_KEY: info.to_json()}
    )
    path.write_bytes(copy.SerializeToString())


def mark_feet_optional(path: Path, info: ModelInfo) -> None:
    """Rewrite the file at `path`, whose metadata is `info`, so that it gives its feet only on request."""
    if info.family != "cpmri-tpr" or info.skeleton.names != COCO_WITH_FEET.names:
        raise PoiseError(
            f"wrote {path}, but --optional-feet needs a top-down model with COCO's keypoints and feet"
        )
    with atomic_write(path) as temporary_path:
        layout = info.layout | {"optional_feet": True}
        save_graph(onnx.load_from_string(path.read_bytes()), replace(info, layout=layout), temporary_path)


def _retype_activations(graph: onnx.GraphProto, symmetric: bool) -> None:
    """Make the activations' signedness uniform, which NNCF mixes.

    TensorRT takes only signed bytes, and OpenVINO miscomputes signed ones with an offset across a split.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "QuantizeLinear"):
        scale, zero = (tensors[name] for name in node.input[1:])
        offset = to_array(zero)
        if symmetric and offset.dtype == np.uint8:
            scale.CopyFrom(from_array(np.asarray(to_array(scale) * np.float32(255 / 127)), scale.name))
            zero.CopyFrom(from_array(offset.astype(np.int8), zero.name))
        elif offset.dtype == np.int8 and offset.any():
            zero.CopyFrom(from_array(np.asarray(offset.astype(int) + 128, np.uint8), zero.name))
    del graph.value_info[:]


def _find_float_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the nodes after the last convolutions, and those marked as attention."""
    bins = {tensor.name for tensor in graph.initializer if list(tensor.dims) == _BOX_BINS}
    bins |= {
        node.output[0]
        for node in graph.node
        if node.op_type == "Constant" and list(node.attribute[0].t.dims) == _BOX_BINS
    }
    heavy_op = "Conv" if any(node.op_type == "Conv" for node in graph.node) else "Gemm"
    trunk_inputs: set[str] = set()
    names = []
    for node in reversed(graph.node):
        is_trunk = (node.op_type == heavy_op and bins.isdisjoint(node.input)) or not trunk_inputs.isdisjoint(
            node.output
        )
        if is_trunk:
            trunk_inputs.update(node.input)
        if not is_trunk or get_role(node) == ATTENTION_ROLE:
            names.append(node.name)
    return names


def get_role(node: onnx.NodeProto) -> str:
    """Return the node's `ROLE_KEY` metadata, or "" if it has none."""
    return next((entry.value for entry in node.metadata_props if entry.key == ROLE_KEY), "")
