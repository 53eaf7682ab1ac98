"""What the import system finds under ONNX Runtime's name, once `install` has been called."""

import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from . import type_helper
from .environment import INTERFACE_VERSION

NAME = "onnxruntime"
_TOOLS = "datasets", "quantization", "tools", "transformers"
"""The real package's subpackages that are plain Python. They stay its own, and the sessions they open are ours."""


def _real_folders() -> list[str]:
    spec = PathFinder.find_spec(NAME)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


class _StandInDistribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        summary = "stridewise, under ONNX Runtime's name"
        metadata = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {INTERFACE_VERSION}\nSummary: {summary}\n"
        return {"METADATA": metadata, "top_level.txt": NAME}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class Finder:
    """Finds the real package's tools, and answers `importlib.metadata`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != NAME or inner not in _TOOLS:
            return None
        if folders := _real_folders():
            return PathFinder.find_spec(name, folders)
        if inner != "transformers":
            return None
        sys.modules[f"{name}.io_binding_helper"] = type_helper
        return ModuleSpec(name, None, is_package=True)

    def find_distributions(self, context: Any = None) -> list[importlib.metadata.Distribution]:
        return [_StandInDistribution()] if (getattr(context, "name", None) or NAME).lower() == NAME else []


def tool(name: str) -> Any:
    """The package's `__getattr__`. Without it, `from onnxruntime import tools` would look among our own files."""
    if name not in _TOOLS or not _real_folders():
        raise AttributeError(f"stridewise, which stands for {NAME}, has no {name!r}")
    return importlib.import_module(f"{NAME}.{name}")
