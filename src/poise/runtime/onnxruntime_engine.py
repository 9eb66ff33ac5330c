"""Inference through ONNX Runtime, on the CPU or an NVIDIA GPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels
from poise.runtime import gpu
from poise.runtime.file_engine import FileEngine
from poise.runtime.registry import FAMILIES
from poise.runtime.telemetry import import_without_telemetry
from poise.runtime.third_party import Shape, read_model_info

ort = import_without_telemetry("onnxruntime")
ort.disable_telemetry_events()

_CPU_PROVIDERS = ["CPUExecutionProvider"]


class OnnxRuntimeEngine(FileEngine):
    """On a CPU, images run in parallel on one thread each. On a GPU they run as batches."""

    def _start(self) -> None:
        hardware = self._hardware
        if hardware.gpu:
            gpu.load_libraries(ort, hardware)
        try:
            session = self.session = self._create_session(hardware.core_count, _CPU_PROVIDERS)
        except Exception as error:  # its exceptions share no narrower base class
            raise PoiseError(f"{self._path}: not an ONNX model, or a damaged one") from error
        inputs, metadata = session.get_inputs(), session.get_modelmeta().custom_metadata_map
        outputs = {port.name: _get_shape(port) for port in session.get_outputs()}
        self.info = read_model_info(self._path, metadata, [*map(_get_shape, inputs)], outputs)
        self._normalization, self._input = FAMILIES[self.info.family].normalization, inputs[0]
        self._fixed_batch = _get_shape(self._input)[0]
        self.batch = gpu.FRAME_BATCH_SIZE if hardware.gpu else 4 * hardware.stream_count
        self._executor = ThreadPoolExecutor(hardware.stream_count, "poise-infer")
        self._sessions: dict[Any, Any] = {}
        if hardware.gpu and self.info.task != "lifter" and not self._is_forked:  # fail now, not at first use
            self.run(np.zeros((1, *self.info.input_sizes[-1][::-1], 3), np.uint8))

    def _infer(self, batches: tuple[Pixels, ...], low_latency: bool) -> list[list[Floats]]:
        size = self._fixed_batch or (gpu.MAX_BATCH_SIZE if self._hardware.gpu else 1)
        chunks = [batch[start : start + size] for batch in batches for start in range(0, len(batch), size)]
        if self._hardware.gpu or len(chunks) == 1 or self._hardware.stream_count == 1:
            return [self._infer_chunk(images, all_cores=True) for images in chunks]
        return list(self._executor.map(lambda images: self._infer_chunk(images, all_cores=False), chunks))

    def _infer_chunk(self, images: Pixels, all_cores: bool) -> list[Floats]:
        count = len(images)
        if self._fixed_batch and count < self._fixed_batch:
            images = np.resize(images, (self._fixed_batch, *images.shape[1:]))
        dtype = np.float16 if self._input.type == "tensor(float16)" else np.float32
        tensor = self._normalization(images).astype(dtype, copy=False) if self._normalization else images
        outputs = self._get_session(tensor.shape[1:], all_cores).run(None, {self._input.name: tensor})
        return [output[:count] for output in outputs]

    def _get_session(self, shape: tuple[int, ...], all_cores: bool) -> Any:
        hardware = self._hardware
        if all_cores and not hardware.gpu:
            return self.session
        key = shape if hardware.device.startswith("tensorrt") else None  # it builds an engine for each shape
        with self._lock:
            if key not in self._sessions and hardware.gpu:
                profile = gpu.build_batch_profile(self._input.name, shape, _get_shape(self._input))
                providers = gpu.select_providers(hardware, self.info, self._path, self._graph, profile)
                self._sessions[key] = gpu.open_session(self._create_session, providers)
            elif key not in self._sessions:
                thread_count = hardware.core_count // hardware.stream_count
                self._sessions[key] = self._create_session(thread_count, _CPU_PROVIDERS)
            return self._sessions[key]

    def _create_session(self, thread_count: int, providers: list[Any]) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, thread_count
        # Two models and a decoder share the cores, so idle threads must not spin.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return ort.InferenceSession(self._graph, options, providers=providers, enable_fallback=0)


def _get_shape(port: Any) -> Shape:
    return tuple(side if isinstance(side, int) and side > 0 else None for side in port.shape)
