"""`install`, which makes `import onnxruntime` give this package."""

import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from . import backend, capi, type_helper
from .environment import INTERFACE_VERSION

_NAME = "onnxruntime"
_TOOLS = "datasets", "quantization", "tools", "transformers"
"""The real package's subpackages that are plain Python. They stay its own, and the sessions they open are ours."""


def _real_folders() -> list[str]:
    spec = PathFinder.find_spec(_NAME)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


class _StandInDistribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        summary = "stridewise, under ONNX Runtime's name"
        metadata = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {INTERFACE_VERSION}\nSummary: {summary}\n"
        return {"METADATA": metadata, "top_level.txt": _NAME}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder:
    """Finds the real package's tools, and answers `importlib.metadata`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != _NAME or inner not in _TOOLS:
            return None
        if folders := _real_folders():
            return PathFinder.find_spec(name, folders)
        if inner != "transformers":
            return None
        sys.modules[f"{name}.io_binding_helper"] = type_helper
        return ModuleSpec(name, None, is_package=True)

    def find_distributions(self, context: Any = None) -> list[importlib.metadata.Distribution]:
        return [_StandInDistribution()] if (getattr(context, "name", None) or _NAME).lower() == _NAME else []


def _tool(name: str) -> Any:
    """The package's `__getattr__`. Without it, `from onnxruntime import tools` would look among our own files."""
    if name not in _TOOLS or not _real_folders():
        raise AttributeError(f"stridewise, which stands for {_NAME}, has no {name!r}")
    return importlib.import_module(f"{_NAME}.{name}")


def install() -> None:
    """From here on, `import onnxruntime` gives stridewise, whether or not the real one is installed.

    A module that has imported the real one already keeps it. A second call changes nothing.
    """
    package = sys.modules[__name__.rpartition(".")[0]]
    if sys.modules.get(_NAME) is package:
        return
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    modules = {"backend": backend, "capi": capi}
    modules |= {f"capi.{name}": capi for name in capi.SUBMODULES}
    sys.modules.update({_NAME: package} | {f"{_NAME}.{name}": module for name, module in modules.items()})
    vars(package)["__getattr__"] = _tool
    if not any(isinstance(each, _Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
