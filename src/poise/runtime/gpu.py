"""ONNX Runtime's CUDA and TensorRT providers, without its silent fallback to the CPU."""

import hashlib
import logging
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError, format_error
from poise.runtime.cache import create_cache_directory, evict_cache_entries, get_cache_directory
from poise.runtime.hardware import Hardware
from poise.runtime.metadata import ModelInfo
from poise.runtime.third_party import Shape

FRAME_BATCH_SIZE = 8
MAX_BATCH_SIZE = 32
_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_TENSORRT_MAJOR = 10  # onnxruntime-gpu links libnvinfer.so.10
_TENSORRT_PACKAGES = f'"tensorrt=={_TENSORRT_MAJOR}.*" onnx'
_log = logging.getLogger("poise")


def load_libraries(ort: Any, hardware: Hardware) -> None:
    """Load the GPU libraries that pip installed. Raises PoiseError if the device's provider is missing."""
    uses_tensorrt = hardware.device.startswith("tensorrt")
    if (_TENSORRT if uses_tensorrt else _CUDA) not in ort.get_available_providers():
        # The two builds share their files, so reinstalling poise overwrites the GPU build.
        packages = '"onnxruntime-gpu[cuda,cudnn]"' + f" {_TENSORRT_PACKAGES}" * uses_tensorrt
        raise PoiseError(
            f"{hardware.device} needs ONNX Runtime's GPU build, also after each reinstall of poise: "
            f"pip uninstall onnxruntime onnxruntime-gpu, then pip install {packages}"
        )
    ort.preload_dlls()
    if uses_tensorrt:
        try:
            import_module("onnx")
            version = import_module("tensorrt").__version__  # importing it loads libnvinfer
        except ImportError as error:
            raise PoiseError(f"cannot import {error.name}: pip install {_TENSORRT_PACKAGES}") from error
        if not version.startswith(f"{_TENSORRT_MAJOR}."):
            raise PoiseError(f"ONNX Runtime cannot use TensorRT {version}: pip install {_TENSORRT_PACKAGES}")


def build_batch_profile(input_name: str, shape: tuple[int, ...], declared_shape: Shape) -> dict[str, str]:
    """Return the batch sizes that TensorRT builds for. Without them it rebuilds at every larger batch."""
    sizes = {"min": 1, "opt": FRAME_BATCH_SIZE, "max": MAX_BATCH_SIZE} if None in declared_shape else {}
    image_shape = "x".join(map(str, shape))
    return {
        f"trt_profile_{name}_shapes": f"{input_name}:{declared_shape[0] or size}x{image_shape}"
        for name, size in sizes.items()
    }


def select_providers(
    hardware: Hardware, info: ModelInfo, path: Path, graph: bytes, profile: dict[str, str]
) -> list[Any]:
    """Return the providers and their options by priority. What TensorRT cannot run goes to CUDA."""
    kind, _, index = hardware.device.partition(":")
    device = {"device_id": int(index or 0)}
    cuda = (_CUDA, device | {"cudnn_conv_algo_search": "HEURISTIC"})
    if kind == "cuda":
        return [cuda]
    is_quantized, is_symmetric = _inspect_quantization(graph)
    if hardware.precision == "int8" and not (is_quantized and is_symmetric):
        raise PoiseError(f"{path} is not quantized for TensorRT: use `poise export --int8 --symmetric`")
    if not is_symmetric:
        _log.warning("%s has asymmetric INT8, which TensorRT cannot run, so it runs on CUDA", path.name)
        return [cuda]
    use_fp16 = hardware.precision in ("fp16", "int8") or info.precision == "float16"
    # TensorRT's own cache key ignores the weights, so each file gets a directory.
    key = hashlib.sha256(graph + repr((profile, use_fp16)).encode()).hexdigest()[:24]
    evict_cache_entries(get_cache_directory("tensorrt"))
    cache = create_cache_directory(f"tensorrt/{key}")
    options = {
        "trt_fp16_enable": use_fp16,
        "trt_int8_enable": is_quantized,
        **({"trt_engine_cache_enable": True, "trt_engine_cache_path": cache} if cache else {}),
    }
    return [(_TENSORRT, device | options | profile), cuda]


def open_session(create_session: Callable[[int, list[Any]], Any], providers: list[Any]) -> Any:
    """Return a session whose first provider is that of `providers`, or raise PoiseError."""
    provider = providers[0][0]
    problem = f"{'tensorrt' if provider == _TENSORRT else 'cuda'} cannot be used"
    requirements = "an NVIDIA driver, CUDA and cuDNN" + ", and TensorRT" * (provider == _TENSORRT)
    try:
        session = create_session(1, providers)
    except Exception as error:  # its exceptions share no narrower base class
        raise PoiseError(f"{problem}; it needs {requirements}: {format_error(error)}") from error
    if session.get_providers()[0] != provider:
        raise PoiseError(f"{problem}; install {requirements} to match onnxruntime-gpu")
    return session


def _inspect_quantization(graph: bytes) -> tuple[bool, bool]:
    """Return whether the graph is quantized, and whether all its zero points are a signed 0."""
    import onnx

    parsed = onnx.load_from_string(graph).graph
    nodes = [node for node in parsed.node if node.op_type == "QuantizeLinear"]
    names = {name for node in nodes for name in node.input[2:]}
    zero_points = [onnx.numpy_helper.to_array(t) for t in parsed.initializer if t.name in names]
    return bool(nodes), all(zero.dtype == "int8" and not zero.any() for zero in zero_points)
