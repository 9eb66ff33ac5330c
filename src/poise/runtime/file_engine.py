"""What the engines of ONNX files share: reading the file, pickling, and surviving `fork`."""

import ctypes
import os
import threading
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from poise.core.errors import PoiseError, format_error
from poise.core.geometry import Floats, Pixels
from poise.runtime.hardware import Hardware
from poise.runtime.metadata import ModelInfo

_engines: weakref.WeakSet[FileEngine] = weakref.WeakSet()


class FileEngine(ABC):
    """Base class of `Engine` implementations. A subclass creates all native objects in `_start`."""

    info: ModelInfo
    batch: int

    def __init__(self, path: Path, hardware: Hardware) -> None:
        self._path, self._hardware = path, hardware
        self._absolute_path = path.absolute()
        try:
            self._graph = path.read_bytes()  # the libraries differ in which paths they can open
        except OSError as error:
            raise PoiseError(f"{path}: {format_error(error)}") from error
        self._lock, self._is_forked = threading.Lock(), False
        self._start()
        _engines.add(self)

    def run(self, *batches: Pixels, low_latency: bool = False) -> list[list[Floats]]:
        """See `Engine.run`."""
        if self._is_forked:
            with self._lock:
                if self._is_forked:
                    self._start()
                    self._is_forked = False
        return self._infer(batches, low_latency)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._absolute_path, self._hardware)

    def _wait_for_background_work(self) -> None:  # noqa: B027 (optional)
        """Called before a fork, whose child would inherit the locks of a running thread."""

    @abstractmethod
    def _start(self) -> None:
        """Load `_graph`, and set `info` and `batch`."""

    @abstractmethod
    def _infer(self, batches: tuple[Pixels, ...], low_latency: bool) -> list[list[Floats]]: ...


def _prepare_fork() -> None:
    for engine in list(_engines):
        engine._wait_for_background_work()


def _invalidate_engines() -> None:
    """Leak the inherited native objects: their destructors would join threads that the child lacks."""
    for engine in _engines:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(engine))))
        engine._lock, engine._is_forked = threading.Lock(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_child=_invalidate_engines)
