"""Finds PyTorch's OpenMP runtime, and knows which threads have worked with PyTorch. `pool.py` borrows their teams."""

import contextlib
import ctypes
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..._guard import Deferred
from .layouts import immortal

pool: Any = Deferred("stridewise.jit.runtime.pool")

_FORKED_WITHOUT_EXEC, _FLAGS_AFTER_NAME = 0x40, 6
"""One of the flags of a Linux process, and their place in /proc/self/stat."""


def _is_forked() -> bool:
    """GNU's runtime hangs in a forked child, waiting for its parent's team. The fork may precede our import."""
    with contextlib.suppress(OSError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[_FLAGS_AFTER_NAME]) & _FORKED_WITHOUT_EXEC)
    return sys.platform == "linux"


@cache
def _runtime() -> int:
    """The address of a `pool.OpenMp`, or 0. LLVM's and Intel's runtimes have GNU's functions too, except on Windows."""
    extension = sys.modules.get("torch._C")
    if not getattr(extension, "has_openmp", False) or _is_forked():
        return 0
    # On Linux a preloaded runtime takes the place of the one that PyTorch was linked with.
    for path in [None] * (sys.platform == "linux") + [getattr(extension, "__file__", "")]:
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(path)
            functions = [ctypes.cast(library[name], ctypes.c_void_p).value for name in pool.OpenMp._fields]
            return immortal(np.array(functions, np.int64)).ctypes.data
    return 0


class _Thread(threading.local):
    has_met_pytorch = False


_thread = _Thread()


def share_threads() -> None:
    """From now on, this thread's calls run on the threads that PyTorch's operators use, where they can."""
    if not _thread.has_met_pytorch:
        _thread.has_met_pytorch = True
        if runtime := _runtime():
            sys.modules["torch._C"].get_num_threads()  # which tells OpenMP of PyTorch's count, in a new thread
            pool.offer_team(runtime)
