"""Arrays whose memory is a read-only mapping of a file, so that they cost none while nothing reads them.

Only our own files are mapped. If a user's file were, writing to it would change a model while it runs, and truncating
it would kill the process.
"""

import contextlib
import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable
from functools import cache
from typing import IO, Any

import numpy as np

from ._guard import FORK_GUARD

LEAST_SPILLED = 64 << 10
"""In bytes. It is also what the start of a mapping must be a multiple of on Windows, and covers every page size."""
HUGE_PAGE = 2 << 20
_FILE_BYTES = 64 << 20
"""A temporary file takes no more arrays beyond this size, since its space comes back only when all of them are gone."""
_MOST_MAPPINGS = 16_000
"""Linux allows a process 65,530, and then `malloc` fails too."""


@cache
def libc() -> Any:
    """On POSIX systems."""
    c, address, size, number = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    c.mmap.restype, c.mmap.argtypes = ctypes.c_ssize_t, (address, size, number, number, number, ctypes.c_int64)
    c.munmap.argtypes = address, size
    c.madvise.argtypes = c.mprotect.argtypes = address, size, number
    return c


class _Mapping:
    """Python's own `mmap` would keep a descriptor open for each, of which a POSIX process may have as few as 256."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        if sys.platform == "win32":
            self._view = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=start), np.uint8)
            address = self._view.ctypes.data
        else:
            address = libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), start)
            if address == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            weakref.finalize(self, libc().munmap, address, size).atexit = False  # a daemon thread may still read it
        self.address, self.size = address, size
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        _live.add(self)


_live = weakref.WeakSet[_Mapping]()


def mapped(file: IO[bytes], start: int, size: int) -> np.ndarray:
    """Some bytes of a file that will never change. They stay valid when it is closed or deleted."""
    return np.asarray(_Mapping(file, start, size))


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array that this one is a view of, or else itself."""
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:  # `as_strided` puts another object between the two
        array = link if isinstance(link, np.ndarray) else array
    return array


def is_mapped(array: np.ndarray) -> bool:
    return type(owner_of(array).base) is _Mapping


def bytes_of(dense: np.ndarray) -> np.ndarray:
    """In the order of its memory."""
    flat = dense.ravel("K")
    if flat.size and flat.ctypes.data != dense.ctypes.data:
        raise ValueError(f"an array of shape {dense.shape} with strides {dense.strides} is not dense")
    return flat.view(np.uint8)


def drop_pages(array: np.ndarray) -> None:
    """Takes a mapped array out of the process's memory. Reading it again brings it back from the file.

    Its neighbours go too, since the system maps up to a huge page around each byte that is read.
    """
    mapping: Any = owner_of(array).base
    if type(mapping) is not _Mapping:
        return
    low, high = np.lib.array_utils.byte_bounds(array)
    start = mapping.address + (low - mapping.address) // HUGE_PAGE * HUGE_PAGE
    size = min(high - start + (start - high) % HUGE_PAGE, mapping.address + mapping.size - start)
    if sys.platform == "win32":  # unlocking pages that are not locked takes them out of the working set
        ctypes.windll.kernel32.VirtualUnlock(ctypes.c_void_p(start), ctypes.c_size_t(size))
    else:
        libc().madvise(start, size, mmap.MADV_DONTNEED)


class _Scratch:
    """The temporary file that arrays are appended to. It has no name, so no one can change it, and it never stays."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def close(self) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(OSError):
            if file:
                file.close()

    def append(self, pieces: Iterable[Any]) -> np.ndarray:
        # /tmp is often in memory, and /var/tmp is the one that is meant for large files.
        folder = "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else None
        file = self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        stop = _FILE_BYTES
        try:
            start = file.seek(-file.tell() % LEAST_SPILLED, os.SEEK_CUR)
            file.writelines(pieces)
            file.flush()
            array, stop = mapped(file, start, file.tell() - start), file.tell()
            return array
        finally:
            if stop >= _FILE_BYTES:  # or something has failed
                self.close()


_scratch = _Scratch()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_scratch.close)  # or both processes would append at the same place


def spilled_bytes(pieces: Iterable[Any], size: int) -> np.ndarray | None:
    """`size` bytes, moved piece by piece to a temporary file. None if they are too few, or there is no room."""
    if size >= LEAST_SPILLED and len(_live) < _MOST_MAPPINGS:
        with contextlib.suppress(OSError), FORK_GUARD:
            return _scratch.append(pieces)
    return None


def spilled(array: np.ndarray) -> np.ndarray:
    """A read-only copy with the same strides in a temporary file, or else the array itself."""
    owner = owner_of(array)
    if array.nbytes < LEAST_SPILLED or array.dtype.hasobject or is_mapped(owner):
        return array
    if (copy := spilled_bytes([bytes_of(owner)], owner.nbytes)) is None:
        return array
    return np.ndarray(array.shape, array.dtype, copy, array.ctypes.data - owner.ctypes.data, array.strides)
