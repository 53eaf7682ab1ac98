"""What can be passed as a tensor, and how it becomes an array."""

from typing import Any

import numpy as np

from . import dlpack, dtypes, pickles, pytorch
from .errors import ArgumentError, ArgumentTypeError

MAX_RANK = 32


def check_rank(argument: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise ArgumentError(f"{argument} has rank {rank}; the limit is {MAX_RANK}")


class StandIn:
    """The base of `MemoryDesc`, which takes a tensor's place where no values are needed."""

    __slots__ = ()


class Constant:
    """An immutable snapshot of a tensor, made by `stridewise.constant`.

    Implementations keep what they derive from it (packed or transformed weights) in `_derived`, so that lives as long
    as the constant does. Compiled code reads both private attributes by name.
    """

    __slots__ = ("__weakref__", "_array", "_derived")

    def __init__(self, tensor: Any) -> None:
        source = view_of(tensor, "constant")
        snapshot = source.astype(dtypes.canonical(source.dtype), order="K")
        snapshot.flags.writeable = False
        self._array: np.ndarray = snapshot
        self._derived: dict[str, np.ndarray] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.DType:
        return self._array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # A view of a read-only owner cannot be made writeable again.
        return np.array(self._array.view(), dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy's pickles keep only C and Fortran order.
        order = np.argsort([-stride for stride in self._array.strides], kind="stable")
        return pickles.reduced("constant", self._array.transpose(order), np.argsort(order).tolist())

    def __repr__(self) -> str:
        return f"constant(shape={self.shape}, dtype={self.dtype})"


def unpickled_constant(stored: np.ndarray, axes: list[int] | None = None) -> Constant:
    return Constant(stored if axes is None else stored.transpose(axes))


def view_of(tensor: Any, argument: str) -> np.ndarray:
    """A plain ndarray of numbers that shares the tensor's memory, if it has any."""
    array = tensor if type(tensor) is np.ndarray else _convert(tensor, argument)
    check_rank(argument, array.ndim)
    try:
        dtype = dtypes.canonical(array.dtype)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{argument}: {error}") from None
    return array if array.dtype is dtype or not array.dtype.isnative else array.view(dtype)


def _convert(tensor: Any, argument: str) -> np.ndarray:
    if type(tensor) is Constant:
        return tensor._array
    if isinstance(tensor, StandIn):
        raise ArgumentTypeError(f"{argument} is a MemoryDesc, which has no values; only prepare and explain take one")
    if pytorch.is_tensor(tensor):
        return pytorch.array_of(tensor, argument)
    array = tensor if isinstance(tensor, np.ndarray) else _read(tensor, argument)
    if hasattr(array, "mask"):
        raise ArgumentTypeError(f"{argument} is a masked array; pass its data or a filled copy")
    return np.asarray(array)


def _read(tensor: Any, argument: str) -> np.ndarray:
    if hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] not in dlpack.HOST_DEVICES:
        raise ArgumentTypeError(f"{argument} is not on the CPU")
    try:
        dlpack_only = hasattr(tensor, "__dlpack__") and not hasattr(tensor, "__array__")
        return dlpack.array_of(tensor, argument) if dlpack_only else np.asanyarray(tensor)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        kind = ArgumentError if isinstance(error, ValueError) else ArgumentTypeError
        raise kind(f"{argument} cannot be read as an array: {error}") from error


def writable_view_of(out: Any) -> np.ndarray:
    """The array behind `out`, which must be memory that the caller will see change."""
    if pytorch.is_tensor(out):
        out = pytorch.writable_array_of(out)
    array = view_of(out, "out")
    if (
        not isinstance(out, np.ndarray | Constant)
        and array.size
        and not np.may_share_memory(array, view_of(out, "out"))
    ):
        raise ArgumentTypeError(f"out must be an array that can be written in place, not {type(out).__name__}")
    if not array.flags.writeable:
        raise ArgumentError(f"out of shape {array.shape} is read-only")
    return array
