"""Checks the arrays that a run is given against what the graph declares."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..dispatch.executable import check_allocatable
from ..primitives import dtypes, memory
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.tensors import view_of
from .model import blaming

Shape = tuple[int | str | None, ...]


@lru_cache(maxsize=256)
def _fits(declared: Shape | None, shape: Shape) -> bool:
    """Cached, since a decoder is fed dozens of caches with one shape."""
    if declared is None:
        return True
    return len(declared) == len(shape) and all(a == b or not isinstance(a, int) for a, b in zip(declared, shape))


class Declared(NamedTuple):
    """An input as the graph declares it."""

    label: str
    """The input's name in error messages."""
    dtype: DType
    shape: Shape | None
    """A name or None stands for any size."""

    def plainly_admits(self, given: Any) -> bool:
        """A quick test for the usual input, which `check` would return as it is."""
        is_typed = type(given) is np.ndarray and given.dtype is self.dtype and self.dtype.kind != "O"
        return is_typed and _fits(self.shape, given.shape) and 0 not in given.strides

    def check(self, given: Any) -> np.ndarray:
        """Lists and Python numbers take the declared type, if they are of its kind. Arrays must have it."""
        if self.plainly_admits(given):
            return given
        if self.dtype.kind == "O":
            array = np.asarray(given, object)
            if not all(isinstance(each, str | bytes) for each in array.flat):
                raise ArgumentTypeError(f"{self.label} must hold strings")
        elif dtypes.name(self.dtype) not in dtypes.NAMES:
            array = np.asarray(given)
        else:
            array = view_of(given, self.label)
            if type(given) in (list, tuple, bool, int, float) and (
                not array.size or dtypes.can_store(array.dtype, dtypes.INT64 if self.dtype.kind == "u" else self.dtype)
            ):
                try:
                    array = np.array(given, self.dtype)
                except OverflowError as error:
                    raise ArgumentError(f"{self.label}: {error}") from None
            array = array if array.dtype.isnative else array.astype(dtypes.canonical(array.dtype))
        if array.dtype != self.dtype:
            raise ArgumentTypeError(f"{self.label} must have dtype {self.dtype}, not {array.dtype}")
        if not _fits(self.shape, array.shape):
            raise ArgumentError(f"{self.label} must have shape {self.shape}, not {array.shape}")
        if 0 in array.strides:  # a broadcast view will be copied, and its copy may not fit in memory
            with blaming(self.label):
                check_allocatable(memory.dense(array.shape, array.dtype))
        return array


class FedMap(dict[Any, Any]):
    """A dict input that has been checked. It keeps its values' dtype, which an empty dict would not show."""

    dtype: DType

    @classmethod
    def of(cls, given: Any, label: str, key_type: DType, value_type: DType) -> "FedMap":
        if not isinstance(given, Mapping):
            raise ArgumentTypeError(f"{label} must be a dict, not {type(given).__name__}")
        keys = Declared(f"the keys of {label}", key_type, (None,)).check(list(given))
        values = Declared(f"the values of {label}", value_type, (None,)).check(list(given.values()))
        checked = cls(zip(keys.tolist(), values.tolist()))
        checked.dtype = value_type
        return checked
