"""The interface of every inference library, and the choice between them."""

import platform
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels
from poise.runtime.hardware import Hardware
from poise.runtime.metadata import ModelInfo
from poise.runtime.registry import WEIGHTS_DIRECTORY


class Engine(Protocol):
    """A loaded model. Thread-safe."""

    info: ModelInfo
    batch: int  # how many whole images per call keep the device busy

    def run(self, *batches: Pixels, low_latency: bool = False) -> list[list[Floats]]:
        """Run the model.

        Args:
            batches: (N, H, W, 3) RGB images, one array for each input size.
            low_latency: Give one image all cores, in place of one stream's.

        Returns:
            The output tensors of each sub-batch, in order. They are not concatenated, because the
            number of detections may differ between them.
        """
        ...


def get_default_engine() -> str:
    """Return OpenVINO on x86, where its INT8 kernels are the fastest, and ONNX Runtime elsewhere."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return "openvino" if is_x86 and find_spec("openvino") else "onnxruntime"


def open_engine(path: Path, hardware: Hardware | None = None) -> Engine:
    """Load the ONNX file at `path`. A bundled model on a CPU is loaded once in a process, and shared."""
    hardware = hardware or Hardware()
    is_shared = path.parent == WEIGHTS_DIRECTORY and not hardware.gpu
    return (_get_shared_engine if is_shared else _create_engine)(path, hardware)


def _create_engine(path: Path, hardware: Hardware) -> Engine:
    name = "onnxruntime" if hardware.gpu else hardware.engine
    name = get_default_engine() if name == "auto" else name
    if not find_spec(name):
        raise PoiseError(f"{name} is not installed: pip install {name}")
    if name == "openvino":
        from poise.runtime.openvino_engine import OpenVinoEngine

        return OpenVinoEngine(path, hardware)
    from poise.runtime.onnxruntime_engine import OnnxRuntimeEngine

    return OnnxRuntimeEngine(path, hardware)


_get_shared_engine = lru_cache(6)(_create_engine)
