"""Checks what a session is fed, and takes the liberties with it that ONNX Runtime takes."""

import contextlib
from typing import Any

import numpy as np

from ..graph.feeds import Declared, FedMap
from ..graph.model import GraphError
from ..primitives.errors import ArgumentError, ArgumentTypeError
from . import files
from .types import declared_shape
from .values import content_of


def _from_list(given: Any, dtype: np.dtype[Any]) -> Any:
    """Such as [0, 1] for bools, [2.0] for integers and [None] for floats. What would lose a value stays as it is."""
    with contextlib.suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        array = np.array(given, dtype)
        if dtype.kind == "f" or np.array_equal(array, given):
            return array
    return given


class FedInput:
    """Of any type."""

    def __init__(self, label: str, described: Any) -> None:
        self._label, self._kind = label, described.WhichOneof("value")
        self.optional = self._kind == "optional_type"
        if self._kind is None:
            raise GraphError("no type is declared")
        if self._kind == "tensor_type":
            dtype = files.dtype_of(described.tensor_type.elem_type)
            # Some writers mean an unknown shape by an empty one, and many callers feed [x] for a scalar.
            self._tensor = Declared(label, np.dtype(dtype), declared_shape(described) or None)
        elif self._kind in ("optional_type", "sequence_type"):
            self._inner = FedInput(label, getattr(described, self._kind).elem_type)
        elif self._kind == "map_type":
            elements = described.map_type.key_type, described.map_type.value_type.tensor_type.elem_type
            self._map_types = [np.dtype(files.dtype_of(each)) for each in elements]

    def check(self, given: Any) -> Any:
        if self._kind == "tensor_type" and self._tensor.plainly_admits(given):
            return given
        given = content_of(given)
        if given is None and not self.optional:
            raise ArgumentTypeError(f"{self._label} is not optional, so it cannot be None")
        if self._kind == "tensor_type":
            return self._tensor.check(self._converted(given))
        if self._kind == "map_type":
            return FedMap.of(given, self._label, *self._map_types)
        if self._kind == "sequence_type":
            if not isinstance(given, list | tuple):
                raise ArgumentTypeError(f"{self._label} must be a list, not {type(given).__name__}")
            return [self._inner.check(each) for each in given]
        return self._inner.check(given) if self.optional and given is not None else given

    def _converted(self, given: Any) -> Any:
        dtype = self._tensor.dtype
        if dtype.kind != "O":
            return _from_list(given, dtype) if type(given) is list else given
        if not isinstance(given, np.ndarray):
            given = np.asarray(given, object)
        if given.dtype.kind not in "OS":
            return given
        return np.array([self._text(each) for each in given.flat], object).reshape(given.shape)

    def _text(self, element: Any) -> Any:
        """A table's column of texts has NaN or None in its gaps, which models know as "nan" and "None"."""
        if not isinstance(element, bytes):
            return str(element) if element is None or np.isscalar(element) else element
        try:
            return element.decode()
        except UnicodeDecodeError:
            raise ArgumentError(f"{self._label} holds {element[:40]!r}, which is not UTF-8") from None
