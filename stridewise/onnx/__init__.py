"""Runs ONNX models, with ONNX Runtime's calling conventions. Needs the `onnx` package.

The names below are the public interface, with the module `backend`.
"""

from ..graph.fallback import onnx_package as _onnx_package

_onnx_package()  # which says how to install it

from . import backend  # noqa: E402
from .options import (  # noqa: E402
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from .session import InferenceSession  # noqa: E402

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "backend",
    "get_available_providers",
    "get_device",
]
