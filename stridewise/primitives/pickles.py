"""The stored form of all that pickles: a version, a name and plain arguments.

Pickles refer to `restore` by this module's path, so neither may move.
"""

import importlib.util
from typing import Any

from .._guard import importing
from .errors import ArgumentError

FORMAT_VERSION = 1
_MAKERS = {
    "descriptor": (".memory", "MemoryDesc"),
    "constant": (".tensors", "unpickled_constant"),
    "quantized tensor": (".quantized", "reassembled"),
    "post-op": (".post_ops", "unpickled"),
    "prepared primitive": ("..dispatch.prepared", "unpickled"),
    "compiled graph": ("..graph.compiled", "unpickled"),
    "compiled function": (".._tracing.compiled", "compile"),
    "session": ("..onnx.session", "unpickled"),
    "session's runner": ("..onnx.runner", "unpickled"),
}


def reduced(name: str, *arguments: Any) -> tuple[Any, ...]:
    """For `__reduce__`."""
    return restore, (FORMAT_VERSION, name, arguments)


def restore(version: int, name: str, arguments: tuple[Any, ...]) -> Any:
    if version != FORMAT_VERSION:
        raise ArgumentError(f"this {name} was pickled in format {version}; this release reads {FORMAT_VERSION}")
    if name not in _MAKERS:
        raise ArgumentError(f"this {name} was pickled by a later release")
    module, maker = _MAKERS[name]
    with importing(importlib.util.resolve_name(module, __package__)):
        make = getattr(importlib.import_module(module, __package__), maker)
    return make(*arguments)
