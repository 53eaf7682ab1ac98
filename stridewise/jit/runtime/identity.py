"""Digests of the software and the CPU, for the keys of what is kept on disk. They import neither LLVM nor Numba."""

import contextlib
import ctypes
import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from ..._mapped import libc
from ..isa import ISAS, host_caches, host_name, host_runs
from . import store

_CPU_FACTS = b"vendor_id", b"cpu family", b"model", b"flags", b"Features", b"CPU "
_CAPABILITIES = 16, 26
"""AT_HWCAP and AT_HWCAP2."""


def sources(folder: Path) -> Iterator[bytes]:
    """Those of the folder's modules, in a fixed order. An application may have been frozen with bytecode alone.

    If the library has been upgraded or edited since its import, this process may be running the older code. What it
    stores then gets keys that no other process has.
    """
    for inner, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".pyc"))):
            with open(os.path.join(inner, name), "rb", buffering=0) as file:
                yield file.read()
                status = os.fstat(file.fileno())
            if any(store.IMPORTED < changed <= time.time() for changed in (status.st_mtime, status.st_ctime)):
                yield repr(store.IMPORTED).encode()


def compilers() -> Iterator[bytes]:
    """The files that hold their versions. Importing Numba to ask would take longer than a whole warm start."""
    for library in map(importlib.util.find_spec, ("numba", "llvmlite")):
        for path in Path(library.origin).parent.glob("_version.py") if library and library.origin else []:
            yield path.read_bytes()


def _cpu() -> object:
    """An emulator shows the real CPU in /proc, so the features that the process itself is told of count too."""
    with contextlib.suppress(OSError, AttributeError), open("/proc/cpuinfo", "rb") as file:
        first = file.read(8192).partition(b"\n\n")[0].splitlines()
        told = [ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc()))(each) for each in _CAPABILITIES]
        if facts := [line for line in first if line.startswith(_CPU_FACTS)]:
            return facts, told, np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return host_name(), [name for name, isa in ISAS.items() if host_runs(isa)]


@cache
def of_planning() -> str:
    """A digest of all that a model's plan depends on, besides the model and the settings."""
    digest = hashlib.sha256(f"{sys.version} {sys.platform} {np.__version__} {_cpu()} {host_caches()}".encode())
    for content in (*compilers(), *sources(Path(__file__).parents[2])):
        digest.update(content)
    return digest.hexdigest()
