"""Importing the engines so that they report nothing, without touching the user's settings."""

import importlib
import os
import sys
import threading
from typing import Any

_TELEMETRY_PACKAGE = "openvino_telemetry"
_ORT_VARIABLE = "ORT_DISABLE_TELEMETRY"
_lock = threading.RLock()


def import_without_telemetry(name: str) -> Any:
    """Import `openvino`, `nncf` or `onnxruntime` with usage reporting off.

    OpenVINO and NNCF fall back to a stub of their own when their reporting package cannot be imported, so
    it is hidden while they load. ONNX Runtime reads its setting from this process's environment.
    """
    with _lock:
        os.environ[_ORT_VARIABLE] = "1"
        modules: dict[str, Any] = sys.modules
        telemetry_module = modules.get(_TELEMETRY_PACKAGE)
        modules[_TELEMETRY_PACKAGE] = None
        try:
            return importlib.import_module(name)
        finally:
            del modules[_TELEMETRY_PACKAGE]
            if telemetry_module is not None:
                modules[_TELEMETRY_PACKAGE] = telemetry_module
