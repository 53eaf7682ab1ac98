"""The C structures of CPython and NumPy that generated code reads, and the check that they are laid out so."""

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...primitives.errors import Error
from ..schedule import WORD, Address

OBJECT_BYTES = object.__basicsize__
"""Of the header that every object starts with. Its last word is the type."""
C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400
"""An array's flags."""
_ABI_MAJOR = 2
_GET_ABI_VERSION, _NEW_FROM_DESCR, _GET_HANDLER, _DEFAULT_HANDLER = 0, 94, 305, 306
"""Places in NumPy's C API table."""


class Array(NamedTuple):
    """NumPy's PyArrayObject after the object header. `rank` and `flags` are 32 bits wide."""

    data: Address
    rank: int
    shape: Address
    strides: Address
    base: Address
    dtype: Address
    flags: int
    weak_references: Address
    buffer_info: Address
    handler: Address
    """The capsule of the functions that free its data."""


def immortal(thing: Any) -> Any:
    """Keeps it from ever being freed. Workers and daemon threads may still run our code while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def python_function(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def _numpy_api() -> Any:
    open_capsule = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_void_p
    )
    return open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]


def new_array_function() -> int:
    """The address of PyArray_NewFromDescr."""
    return _numpy_api()[_NEW_FROM_DESCR]


def current_handler_function() -> int:
    """The address of PyDataMem_GetHandler."""
    return _numpy_api()[_GET_HANDLER]


def default_handler() -> int:
    """The address of its capsule."""
    return _words(_numpy_api()[_DEFAULT_HANDLER], 1)[0]


def _words(address: int, count: int) -> tuple[int, ...]:
    return tuple((ctypes.c_int64 * count).from_address(address))


def _difference() -> str | None:
    """What is not as expected, if anything. It follows no pointer until the fields around it are found right."""
    if sys.implementation.name != "cpython" or sys.maxsize != 2**63 - 1 or sys.byteorder != "little":
        return "this is not a 64-bit, little-endian CPython"
    probe = np.zeros((3, 5), np.int16)[:, ::2]
    if _words(id(probe) + OBJECT_BYTES - WORD, 1) != (id(np.ndarray),):
        return "this Python's objects have another header"
    if (abi := ctypes.PYFUNCTYPE(ctypes.c_uint)(_numpy_api()[_GET_ABI_VERSION])() >> 24) != _ABI_MAJOR:
        return f"NumPy {np.__version__} has version {abi} of its C interface, not {_ABI_MAJOR}"
    found = Array(*_words(id(probe) + OBJECT_BYTES, len(Array._fields)))
    flags = found.flags & (C_CONTIGUOUS | ALIGNED | WRITEABLE)
    fields = found.data, found.rank & 0xFFFFFFFF, found.base, found.dtype, flags
    in_place = fields == (probe.ctypes.data, 2, id(probe.base), id(probe.dtype), ALIGNED | WRITEABLE)
    owner = Array(*_words(id(probe.base) + OBJECT_BYTES, len(Array._fields)))
    in_place &= owner.handler == id(ctypes.PYFUNCTYPE(ctypes.py_object)(current_handler_function())())
    if not in_place or (_words(found.shape, 2), _words(found.strides, 2)) != (probe.shape, probe.strides):
        return f"NumPy {np.__version__} lays its arrays out in another way"
    return None


@cache
def check() -> None:
    if difference := _difference():
        raise Error(f"the jit: implementations cannot run: {difference}. STRIDEWISE_IMPLS=ref needs none of them")
