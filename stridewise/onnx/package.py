"""The `onnx` package, imported when something first needs it. A model that comes from the model cache does not."""

import importlib.util
import os
from functools import cache
from typing import Any

from .._guard import Deferred
from ..graph.fallback import onnx_package

onnx: Any = Deferred("onnx")


@cache
def identity() -> tuple[str, int, int]:
    """Tells one installation from another. Raises an ImportError that says how to install it, if there is none."""
    spec = importlib.util.find_spec("onnx")
    origin = (spec and spec.origin) or onnx_package().__file__
    status = os.stat(origin)
    return origin, status.st_size, status.st_mtime_ns
