"""Which peers this machine has, and the environment that gives every contender the same threads."""

import importlib.util
import os
from pathlib import Path

PEERS = ("numpy", "torch", "onednn")
ROOT = Path(__file__).parents[1]


def onednn_library() -> Path | None:
    prefix = os.environ.get("ONEDNN_PREFIX")
    names = ("lib*/libdnnl.so*", "lib/*/libdnnl.so*", "lib/libdnnl*.dylib", "bin/dnnl.dll") if prefix else ()
    return next((path.resolve() for name in names for path in Path(prefix or "").glob(name)), None)


def available() -> list[str]:
    return [name for name in PEERS if (onednn_library() if name == "onednn" else importlib.util.find_spec(name))]


def environment(threads: int, contender: str = "") -> dict[str, str]:
    counts = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL", "STRIDEWISE")}
    folders = {"PYTHONPATH": ROOT}
    if contender == "onednn" and (library := onednn_library()):
        folders["LD_LIBRARY_PATH"] = library.parent  # it may bring a newer C++ runtime than NumPy would load
    paths = {name: os.pathsep.join(filter(None, [str(first), os.environ.get(name)])) for name, first in folders.items()}
    return os.environ | counts | paths
