"""From a PyTorch network to an ONNX graph."""

import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from poise.export.quantization import ATTENTION_ROLE, ROLE_KEY, TRANSFORMER_ROLE
from poise.inference.codecs import SIDE_MULTIPLE
from poise.models.layers.attention import Scsa
from poise.models.layers.vit_backbone import VitBackbone
from poise.runtime.metadata import ModelInfo

_OPSET = 20
_ACTIVATIONS = {F.relu: "Relu", F.hardswish: "HardSwish"}
_CLASS_HIERARCHY_KEY = "pkg.torch.onnx.class_hierarchy"


class _WithoutDecomposition(TorchFunctionMode):
    """Emits batch norm and activations as single nodes.

    PyTorch would trace them as several operators each, which is slow with symbolic shapes.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm and not kwargs["training"] and kwargs["weight"] is not None:
            features, mean, variance = args
            inputs = [features, kwargs["weight"], kwargs["bias"], mean, variance]
            return _emit_node("BatchNormalization", inputs, epsilon=kwargs["eps"])
        if func in _ACTIVATIONS:
            return _emit_node(_ACTIVATIONS[func], args[:1])
        return func(*args, **kwargs | {"inplace": False} if "inplace" in kwargs else kwargs)


def _emit_node(op_type: str, inputs: list[Tensor], **attributes: Any) -> Tensor:
    """Return the output of an ONNX operator that keeps the shape and type of its first input."""
    return torch.onnx.ops.symbolic(op_type, inputs, attributes, dtype=inputs[0].dtype, shape=inputs[0].shape)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Predictor(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        if isinstance(getattr(model, "backbone", None), VitBackbone):
            model = deepcopy(model)
            model.backbone.replace_linear_layers()
        self.model = model

    def forward(self, *inputs: Tensor) -> Any:
        with _WithoutDecomposition():
            return self.model.predict(*inputs)


def trace_model(model: Any, info: ModelInfo) -> onnx.ModelProto:
    """Return the graph of `model.predict`: for any batch size and any image size or frame count."""
    batch = torch.export.Dim("batch", min=2)
    height, width = (SIDE_MULTIPLE * torch.export.Dim(name, min=2) for name in "hw")
    if info.task == "lifter":
        inputs = {"features": torch.zeros(2, 5, model.features), "memory": torch.zeros(2, model.memory_size)}
        dynamic_shapes: tuple[Any, ...] = {0: batch, 1: torch.export.Dim.DYNAMIC}, {0: batch}
    elif info.task == "top-down":
        inputs = {"images": torch.zeros((2, info.input_sizes[0][1], 128, 3), dtype=torch.uint8)}
        dynamic_shapes = ({0: batch, 1: height, 2: width},)
    else:
        inputs = {"images": torch.zeros((2, 320, 448, 3), dtype=torch.uint8)}
        dynamic_shapes = ({0: batch, 1: height, 2: width},)
    for logger_name in ("torch.onnx", "torch.utils.cpp_extension"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), _pause_garbage_collection():
        program = torch.onnx.export(
            _Predictor(model).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=model.output_names,
            dynamic_shapes=(dynamic_shapes,),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    for node in graph.graph.node:
        _set_role(node)
    return graph


def _set_role(node: onnx.NodeProto) -> None:
    """Mark attention outside its convolution blocks, and transformer backbones, for quantization."""
    classes = next((entry.value for entry in node.metadata_props if entry.key == _CLASS_HIERARCHY_KEY), "")
    _, in_attention, inner_classes = classes.partition(f"{Scsa.__module__}.")
    if in_attention and nn.Sequential.__name__ not in inner_classes:
        node.metadata_props.add(key=ROLE_KEY, value=ATTENTION_ROLE)
    elif f"{VitBackbone.__module__}." in classes:
        node.metadata_props.add(key=ROLE_KEY, value=TRANSFORMER_ROLE)
