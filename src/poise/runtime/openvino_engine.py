"""Inference through OpenVINO."""

import ctypes
import hashlib
import io
import json
import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError
from poise.core.geometry import Floats, Pixels
from poise.runtime.cache import get_cache_directory, read_cache_entry, write_cache_entry
from poise.runtime.file_engine import FileEngine
from poise.runtime.registry import FAMILIES
from poise.runtime.telemetry import import_without_telemetry
from poise.runtime.third_party import Shape, read_model_info

ov = import_without_telemetry("openvino")
# The first view of a tensor initializes a C++ static and releases the GIL meanwhile. A second thread would
# wait for that static while holding the GIL, which deadlocks the process, so it is initialized here.
_ = ov.Tensor(ov.Type.u8, [1]).data

_Key = tuple[tuple[int, ...], int]  # (H, W, 3) of an image, and the stream count


@cache
def _get_core(_process_id: int) -> Any:
    """Return the process's core, which is never destroyed.

    Each core installs an alternate signal stack. Destroying cores out of order leaves a freed one installed,
    and the next signal that Python handles, such as SIGINT, then kills the process with SIGSEGV.
    """
    core = ov.Core()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))
    return core


class _RequestPool:
    """Idle inference requests of one compiled model. Several threads may take from it."""

    def __init__(self, compiled_model: Any) -> None:
        self._compiled_model = compiled_model
        self.idle: deque[tuple[Any, Any]] = deque()

    def acquire(self) -> tuple[Any, Any]:
        """Return a request, and a view of its input tensor."""
        with suppress(IndexError):
            return self.idle.pop()
        request = self._compiled_model.create_infer_request()
        return request, request.get_input_tensor().data


class OpenVinoEngine(FileEngine):
    """Compiles the model for each input size on first use, and caches the result on disk.

    Static shapes run a fifth faster than dynamic ones. Images are spread over parallel streams, which
    scale across cores far better than the layers of one small network do.
    """

    def _start(self) -> None:
        self._core, self._model, self._model_lock = _get_core(os.getpid()), None, threading.Lock()
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME"), capabilities
        self._fingerprint = hashlib.sha256(self._graph).hexdigest(), ov.get_version(), cpu
        self._cache_directory = get_cache_directory("openvino")
        metadata, inputs, outputs = self._load_signature()
        self.info = read_model_info(self._path, metadata, inputs, outputs)
        family = FAMILIES[self.info.family]
        self._normalization = family.normalization
        self._fixed_batch = inputs[0][0] or 1
        self._stream_count = self._hardware.stream_count
        self.batch = 4 * self._stream_count
        self._settings = {
            "INFERENCE_NUM_THREADS": self._hardware.threads,
            "INFERENCE_PRECISION_HINT": "bf16" if family.bfloat16 and "BF16" in capabilities else "f32",
            "ENABLE_CPU_PINNING": False,
        }
        self._pools: dict[_Key, Future[_RequestPool]] = {}
        self._compiler = ThreadPoolExecutor(self._stream_count, "poise-compile")
        if self.info.task == "top-down" and self._stream_count > 1:  # while the detector compiles
            for width, height in self.info.input_sizes[::-1]:
                key = (height, width, 3), self._stream_count
                if not self._get_cache_path(key, self._settings).exists():
                    self._request_pool(key)

    def _read_model(self) -> Any:
        """Parse the graph, which a warm cache makes unnecessary."""
        with self._model_lock:
            if self._model is None:
                try:
                    self._model = self._core.read_model(self._graph)
                except RuntimeError as error:
                    raise PoiseError(f"{self._path}: not an ONNX model, or a damaged one") from error
            return self._model

    def _load_signature(self) -> Any:
        """Return the graph's metadata, its input shapes, and its output shapes by name."""
        cache_path = self._get_cache_path("signature")
        if (data := read_cache_entry(cache_path)) is None:
            model = self._read_model()
            metadata = model.get_rt_info(["framework"]).value if model.has_rt_info(["framework"]) else {}
            outputs = {min(port.names, key=len, default=""): _get_shape(port) for port in model.outputs}
            data = json.dumps([metadata, [*map(_get_shape, model.inputs)], outputs]).encode()
            write_cache_entry(cache_path, data)
        return json.loads(data)

    def _wait_for_background_work(self) -> None:
        wait(list(self._pools.values()))

    def _infer(self, batches: tuple[Pixels, ...], low_latency: bool) -> list[list[Floats]]:
        stream_count = 1 if low_latency else self._stream_count
        futures = [self._request_pool((batch.shape[1:], stream_count)) for batch in batches]
        pools, running = [future.result() for future in futures], []
        for batch, pool in zip(batches, pools, strict=True):
            for image in batch:
                request, tensor = pool.acquire()
                tensor[:] = self._normalization(image[None]) if self._normalization else image
                request.start_async()
                running.append((pool, request, tensor))
        results = []
        for pool, request, tensor in running:
            request.wait()
            results.append([output.data[:1].copy() for output in request.output_tensors])
            pool.idle.append((request, tensor))
        return results

    def _request_pool(self, key: _Key) -> Future[_RequestPool]:
        """Start compiling for `key` unless that has been done. Several sizes compile in parallel."""
        with self._lock:
            if key not in self._pools:
                self._pools[key] = self._compiler.submit(lambda: _RequestPool(self._load_compiled(key)))
            return self._pools[key]

    def _get_cache_path(self, *key: object) -> Path:
        digest = hashlib.sha256(repr((key, self._fingerprint)).encode())
        return self._cache_directory / digest.hexdigest()[:32]

    def _load_compiled(self, key: _Key) -> Any:
        (shape, stream_count), cache_path = key, self._get_cache_path(key, self._settings)
        settings = self._settings | {"NUM_STREAMS": stream_count}
        if data := read_cache_entry(cache_path):
            return self._core.import_model(data, "CPU", settings)
        model = self._read_model().clone()
        try:
            model.reshape([self._fixed_batch, *((3, *shape[:2]) if self._normalization else shape)])
            compiled_model = self._core.compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise PoiseError(f"{self._path}: OpenVINO cannot run it; try the onnxruntime engine") from error
        compiled_model.export_model(stream := io.BytesIO())
        write_cache_entry(cache_path, stream.getvalue())
        return compiled_model


def _get_shape(port: Any) -> Shape:
    shape = port.partial_shape
    return (
        tuple(side.get_length() if side.is_static else None for side in shape) if shape.rank.is_static else ()
    )
