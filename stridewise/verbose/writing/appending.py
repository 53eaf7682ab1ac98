"""Adds text to a file that other threads and processes are adding to."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

if sys.platform == "win32":
    import msvcrt

    _KERNEL32, _EXCLUSIVE = ctypes.WinDLL("kernel32"), 2

    @contextlib.contextmanager
    def _turn(descriptor: int) -> Iterator[None]:
        """The C library there appends by seeking and then writing, so writers would overwrite each other."""
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        place = (ctypes.c_uint64 * 4)(0, 0, 2**62)  # an OVERLAPPED, far past the end so that readers are not locked out
        _KERNEL32.LockFileEx(handle, _EXCLUSIVE, 0, 1, 0, place)  # what cannot be locked is written all the same
        try:
            yield
        finally:
            _KERNEL32.UnlockFileEx(handle, 0, 1, 0, place)
else:
    _turn = contextlib.nullcontext


def append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as stream, _turn(stream.fileno()):
        stream.write(text)
        stream.flush()
