"""A stand-in for ONNX Runtime's `InferenceSession`, and for what its callers touch on their way to it."""

from oarlock.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from oarlock.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from oarlock.compat.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg

__version__ = "1.32.0"  # Whose behaviour the stand-in follows. Clients parse it, so it takes no suffix.

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
