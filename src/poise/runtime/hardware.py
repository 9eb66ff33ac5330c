"""The engine, device, precision and thread count that a model runs with."""

import os
import re
from dataclasses import dataclass

from poise.core.errors import PoiseError

MAX_STREAMS = 4


@dataclass(frozen=True)
class Hardware:
    """The fields are arguments of `poise.load`."""

    engine: str = "auto"
    device: str = "cpu"
    precision: str = "auto"
    threads: int = 0

    def __post_init__(self) -> None:
        if self.engine not in ("auto", "openvino", "onnxruntime"):
            raise PoiseError(f"unknown engine {self.engine!r}: choose auto, openvino or onnxruntime")
        if not re.fullmatch(r"cpu|(cuda|tensorrt)(:\d+)?", self.device):
            raise PoiseError(f"unknown device {self.device!r}: choose cpu, cuda, tensorrt, or e.g. cuda:1")
        if self.gpu and self.engine == "openvino":
            raise PoiseError(f"device {self.device} needs engine onnxruntime, got openvino")
        if self.precision not in ("auto", "fp32", "fp16", "int8"):
            raise PoiseError(f"unknown precision {self.precision!r}: choose auto, fp32, fp16 or int8")
        if self.precision != "auto" and not self.device.startswith("tensorrt"):
            raise PoiseError(
                f"only tensorrt takes a precision; for {self.device}, `poise export` sets the file's"
            )
        if self.threads < 0:
            raise PoiseError(f"threads must be positive, or 0 for all cores, got {self.threads}")

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""
        return self.device != "cpu"

    @property
    def core_count(self) -> int:
        """`threads`, or the number of cores in this process's CPU affinity."""
        return self.threads or os.process_cpu_count() or 1

    @property
    def stream_count(self) -> int:
        """How many images run in parallel on a CPU."""
        return min(self.core_count, MAX_STREAMS)
