"""Runs ONNX models, with ONNX Runtime's interface. Needs the `onnx` package.

The names below are the public interface. docs/onnxruntime.md describes it.
"""

from .package import identity as _onnx_identity

_onnx_identity()  # which says how to install it, if it is missing

# ruff: noqa: E402
from . import backend, capi
from .binding import IOBinding
from .environment import INTERFACE_VERSION as __version__
from .environment import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_global_thread_pool_sizes,
    set_seed,
)
from .installing import install
from .logs import set_default_logger_callback, set_default_logger_severity, set_default_logger_verbosity
from .metadata import ModelMetadata, NodeArg
from .options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    RunOptions,
    SessionOptions,
)
from .session import InferenceSession
from .values import OrtDevice, OrtValue, copy_tensors

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession", "ModelMetadata",
    "NodeArg", "OrtAllocatorType", "OrtArenaCfg", "OrtDevice", "OrtExecutionProviderDevicePolicy", "OrtMemType",
    "OrtMemoryInfo", "OrtValue", "RunOptions", "SessionOptions", "__version__", "backend", "capi", "copy_tensors",
    "create_and_register_allocator", "create_and_register_allocator_v2", "disable_telemetry_events",
    "enable_telemetry_events", "get_all_providers", "get_available_providers", "get_build_info", "get_device",
    "get_version_string", "has_collective_ops", "install", "preload_dlls", "print_debug_info",
    "set_default_logger_callback", "set_default_logger_severity", "set_default_logger_verbosity",
    "set_global_thread_pool_sizes", "set_seed",
]  # fmt: skip
