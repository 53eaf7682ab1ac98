"""Other libraries' tensors as arrays, by DLPack."""

import ctypes
from typing import Any

import numpy as np

from . import dtypes

HOST_DEVICES = 1, 3, 11, 13
"""DLPack's numbers for memory that the CPU can read: its own, that pinned for CUDA or ROCm, and CUDA's managed."""
_UNSIGNED, _BFLOAT = 1, 4
_TYPE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where the element type's code and then its bits are, in bytes from the start of each kind of capsule."""

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelling:
    """Exports a tensor as it would itself, but bfloat16, which NumPy refuses, as 16-bit integers."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.relabelled = tensor, False

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(*args, **options)
        if (name := _name_of(capsule)) in _TYPE_AT:
            element = (ctypes.c_uint8 * 2).from_address(_address_in(capsule, name) + _TYPE_AT[name])
            if tuple(element) == (_BFLOAT, 16):
                element[0], self.relabelled = _UNSIGNED, True
        return capsule


def array_of(tensor: Any, argument: str) -> np.ndarray:
    exporter = _Relabelling(tensor)
    array = np.from_dlpack(exporter)
    return array.view(dtypes.bfloat16(argument)) if exporter.relabelled else array
