"""A frame as Python sees it."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..dispatch.arguments import Call
from ..jit.schedule import LINE, WORD
from ..primitives import memory
from ..primitives.errors import TooLargeError
from ..primitives.memory import MemoryDesc
from .form import CallForm, TensorType
from .frame import ADDRESSES, DESCRIPTION, SCALAR_BYTES, Allocator, CallFrame

_OWNER, _DONE = CallFrame._fields.index("owner"), CallFrame._fields.index("done")
_UNARY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def _view(address: int, dtype: Any, dims: list[int]) -> np.ndarray:
    """Of memory that is the caller's. `dims` are the shape, then the byte strides."""
    shape, strides = tuple(dims[: len(dims) // 2]), tuple(dims[len(dims) // 2 :])
    if 0 in shape:  # the address may be null
        return np.empty(shape, dtype)
    interface = {"version": 3, "data": (address, False), "typestr": np.dtype(dtype).str, "shape": shape}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"strides": strides}))


class OpenFrame:
    """Nothing that it returns may outlive the call."""

    def __init__(self, address: int, description_words: int) -> None:
        self.address = address
        self._words = _view(address, np.int64, [DESCRIPTION + description_words, WORD])
        self.head = CallFrame._make(self._words[:ADDRESSES].tolist())
        self._allocator = Allocator._make(_view(self.head.allocator, np.int64, [len(Allocator._fields), WORD]).tolist())

    @property
    def description(self) -> list[int]:
        return self._words[DESCRIPTION:].tolist()

    def call(self, form: CallForm, result: TensorType) -> Call:
        addresses, words = self._words[ADDRESSES:DESCRIPTION].tolist(), iter(self.description)
        result_dims, *input_dims = [[next(words) for _ in range(2 * each.rank)] for each in (result, *form.inputs)]
        inputs = [
            _view(address + SCALAR_BYTES, each.dtype, []).item() if each.weak else _view(address, each.dtype, dims)
            for address, each, dims in zip(addresses[1:], form.inputs, input_dims)
        ]
        return form.call(inputs, words, form.out and _view(addresses[0], result.dtype, result_dims))

    def new_result(self, desc: MemoryDesc) -> np.ndarray:
        """From Numba's allocator, for a dense descriptor."""
        self.drop_result()
        owner = self._words[_OWNER] = _UNARY(self._allocator.allocate)(memory.nbytes(desc) + LINE - 1)
        if not owner:
            raise TooLargeError(f"a {desc.dtype} result of shape {desc.shape} cannot be allocated")
        address = self._words[ADDRESSES] = (_UNARY(self._allocator.get_data)(owner) + LINE - 1) & -LINE
        dims = [*desc.shape, *[stride * desc.dtype.itemsize for stride in desc.strides]]
        self._words[DESCRIPTION:][: len(dims)] = dims
        return _view(address, desc.dtype, dims)

    def drop_result(self) -> None:
        owner, self._words[[_OWNER, _DONE]] = int(self._words[_OWNER]), 0
        if owner:
            _UNARY(self._allocator.release)(owner)

    def finish(self) -> None:
        self._words[_DONE] = 1
