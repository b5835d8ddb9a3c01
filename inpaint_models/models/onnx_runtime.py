"""The only import of ONNX Runtime, whose telemetry is on by default."""

import os
from types import ModuleType


def import_onnxruntime() -> ModuleType:
    """Return the module, with its telemetry off. Call this before importing a library that imports it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, at import
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that has imported it already
    return onnxruntime
