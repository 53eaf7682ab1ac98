"""What programs take from `onnxruntime.capi`. Its submodules have overlapping names, so this stands for them all."""

import sys
from typing import Any

from . import errors

SUBMODULES = "_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"
_THIS, _PACKAGE = sys.modules[__name__], sys.modules[__name__.rpartition(".")[0]]
_ERRORS = {kind.__name__: kind for kind in vars(errors).values() if getattr(kind, "__base__", None) is errors.Status}

__path__: list[str] = []
globals().update(_ERRORS | dict.fromkeys(SUBMODULES, _THIS))
sys.modules.update({f"{__name__}.{name}": _THIS for name in SUBMODULES})


def __getattr__(name: str) -> Any:
    """The rest is the package's own."""
    if name not in getattr(_PACKAGE, "__all__", ()):
        raise AttributeError(f"stridewise has no {name!r} of onnxruntime.capi")
    return getattr(_PACKAGE, name)
