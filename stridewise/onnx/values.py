"""`OrtValue`: an array, or a sequence or map of them, under ONNX Runtime's method names."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dispatch.executable import check_allocatable
from ..primitives import memory
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.tensors import view_of
from .environment import OrtMemoryInfo, check_device
from .errors import also, raising_also
from .files import dtype_of
from .package import onnx

_PACKED = ("INT4", "INT2", "FLOAT4", "FLOAT6")
"""ONNX Runtime keeps several of these in a byte, where NumPy gives each its own."""


def element_number(dtype: np.dtype[Any]) -> int:
    try:
        return onnx.helper.np_dtype_to_tensor_dtype(dtype)
    except (KeyError, ValueError):
        raise also(ArgumentTypeError(f"ONNX has no element type for {dtype}"), RuntimeError) from None


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type or ONNX's number for one."""
    with raising_also(RuntimeError):
        try:
            given = element_type if isinstance(element_type, int) else np.dtype(element_type)
        except TypeError:
            raise ArgumentTypeError(f"{element_type!r} is neither a NumPy type nor ONNX's number for one") from None
        number = given if isinstance(given, int) else element_number(given)
        dtype, name = dtype_of(number), onnx.TensorProto.DataType.Name(number)
        if dtype.hasobject or name.removeprefix("U").startswith(_PACKED):
            raise ArgumentTypeError(f"an OrtValue cannot be made of the element type {name}")
    return dtype


def _dims(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        dims = tuple(map(operator.index, shape))
    except TypeError:
        raise ArgumentTypeError(f"the shape must have a number for each dim, not be {shape!r}") from None
    if min(dims, default=0) < 0:
        raise also(ArgumentError(f"the shape {dims} has a negative dim"), RuntimeError)
    return dims


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> np.ndarray:
    """A view of memory that the caller owns, and must keep alive."""
    dtype, dims = _dtype(element_type), _dims(shape)
    size = math.prod(dims) * dtype.itemsize
    if not size:
        return np.empty(dims, dtype)
    if not isinstance(address, int | np.integer) or address <= 0:
        raise also(ArgumentError(f"buffer_ptr must be an address, not {address}"), RuntimeError)
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(int(address))), dtype).reshape(dims)


def _described(value: Any) -> str:
    if isinstance(value, list):
        return f"seq({_described(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        return f"map({'string' if isinstance(next(iter(value), ''), str) else 'int64'},tensor(float))"
    return f"tensor({onnx.TensorProto.DataType.Name(element_number(value.dtype)).lower()})"


class OrtValue:
    """Shares its memory with the array that it was made from, if that is in C order, and with `numpy()`."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray | np.generic):
            raise also(ArgumentTypeError(f"an OrtValue takes an array, not {type(numpy_obj).__name__}"), RuntimeError)
        dtype = _dtype(numpy_obj.dtype.newbyteorder("=") if numpy_obj.dtype.kind in "iufc" else numpy_obj.dtype)
        return cls(np.asarray(numpy_obj, dtype, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as another type of the same size, such as bfloat16."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise also(ArgumentTypeError(f"elements of {data.dtype} do not have the size of {dtype}"), RuntimeError)
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        check_device(memory_info.name if memory_info else device_type)
        dtype, dims = _dtype(element_type), _dims(shape)
        with raising_also(RuntimeError):
            check_allocatable(memory.dense(dims, dtype))
        return cls(np.zeros(dims, dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        with raising_also(RuntimeError):
            array = view_of(data, "data")
            if not array.flags.c_contiguous:
                raise ArgumentError("data must be in C order, for an OrtValue to share its memory")
        return cls(array)

    def numpy(self) -> np.ndarray:
        if not self.is_tensor():
            raise also(ArgumentTypeError("this OrtValue holds no tensor"), RuntimeError)
        return self._content

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        own, new = self.numpy(), content_of(data)
        if not isinstance(new, np.ndarray):
            raise ArgumentTypeError(f"data must be an array or an OrtValue, not {type(data).__name__}")
        if (new.dtype, new.size) != (own.dtype, own.size):
            message = f"data must be {own.size} elements of {own.dtype}, not {new.size} of {new.dtype}"
            raise also(ArgumentError(message), RuntimeError)
        own[...] = new.reshape(own.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data if self.numpy().size else 0

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return _described(self._content if isinstance(self._content, list | dict) else self.numpy())

    def element_type(self) -> int:
        return element_number(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(each, np.ndarray) for each in self._content)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def content_of(value: Any) -> Any:
    """What an `OrtValue` holds. Anything else stands for itself."""
    return value._content if isinstance(value, OrtValue) else value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise also(ArgumentError(f"there are {len(src)} sources, but {len(dst)} destinations"), RuntimeError)
    for source, destination in zip(src, dst):
        destination.update_inplace(source)


class OrtDevice:
    """The CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id
