"""The stand-in for a number that may be another in the next call: a size, an argument, or a global."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._symbolic import Size, settled
from ..graph.expressions.tensors import Tensor
from ..graph.numpy_rules import Varying
from ..primitives.dtypes import DType
from .listing import Local, place
from .stages import held

if TYPE_CHECKING:
    from .recording import TracedCall

_ON_FORMULAS = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg


def is_number(thing: Any) -> bool:
    return type(thing) in (int, float, complex) or issubclass(type(thing), np.number)


def _is_operand(thing: Any) -> bool:
    return is_number(thing) or type(thing) in (TracedNumber, bool, np.bool_)


def _operator(function: Any) -> Callable[..., Any]:
    return lambda a, *others: a._combined(function, a, *others)


def _arithmetic(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The operator and its reflection."""
    return _operator(function), lambda b, a: b._combined(function, a, b)


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def compare(self: TracedNumber, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        if formulas := self._formulas(self, other):
            return bool(function(*formulas))
        return self._recording.listing.test("{}(*{})", function, (self._local(), self._operand(other)))

    return compare


def _pinning(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self._pinned(), *args, **kwargs)


class TracedNumber(Varying):
    """Python does its arithmetic again in each call. A comparison leaves a guard, and any other use pins it."""

    __slots__ = ("_formula", "_is_argument", "_recording", "_source", "_tensors", "_value")

    def __init__(self, recording: TracedCall, source: Local | Size, is_argument: bool = False) -> None:
        """`is_argument` says that it comes from an argument, and not only from globals, attributes and sizes."""
        self._recording, self._source, self._is_argument, self._value = recording, source, is_argument, source.value
        self._formula: Any = source if type(source) is Size else None
        self._tensors: dict[DType, Tensor] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type()

    def _type(self) -> type:
        return type(self._value)

    def _is_float_argument(self) -> bool:
        """Such a number is likely to change from call to call."""
        return self._is_argument and isinstance(self._value, float | np.floating)

    def _operand(self, thing: Any) -> Any:
        """For the listing."""
        if type(thing) is not TracedNumber:
            return thing
        return thing._source if type(thing._source) is Local else self._recording.stages.local_of(thing._source)

    def _local(self) -> Any:
        self._recording.check_open()
        return self._operand(self)

    def _as_tensor(self, dtype: DType) -> Tensor:
        if dtype not in self._tensors:
            array = self._recording.listing.assign("{}({}, {})", np.array, self._local(), dtype)
            self._tensors[dtype] = held(array, ())
        return self._tensors[dtype]

    def _as_size(self) -> int:
        if self._formula is None:
            operator.index(self._value)
            self._formula = self._recording.stages.size_of(self._local())
        return settled(self._formula)

    def _pinned(self) -> Any:
        recording, value = self._recording, self._value
        trace = recording.stages.trace
        trace.culprit = place()
        if type(self._source) is Size:
            return self._source.pin()
        trace.pinned_by.append(trace.culprit)
        if isinstance(value, int | np.integer) or abs(value.real) > 0 == value.imag:
            recording.listing.require("{} == {}", self._local(), value)
        else:  # NaN equals nothing, and -0.0 equals 0.0
            recording.listing.require("repr({}) == {}", self._local(), repr(value))
        return value

    @staticmethod
    def _formulas(*operands: Any) -> list[Any] | None:
        """If all are sizes of arrays, or plain integers."""
        sources = [each._source if type(each) is TracedNumber else each for each in operands]
        return sources if all([type(each) in (Size, int) for each in sources]) else None

    def _combined(self, function: Callable[..., Any], *operands: Any) -> Any:
        if not all(map(_is_operand, operands)):
            return NotImplemented
        recording = self._recording
        recording.check_open()
        if function in _ON_FORMULAS and (formulas := self._formulas(*operands)):
            return recording.size(function(*formulas))
        local = recording.listing.assign("{}(*{})", function, tuple(map(self._operand, operands)))
        if function is operator.pow:  # whose type depends on the values
            recording.listing.require("type({}) is {}", local, type(local.value))
        return TracedNumber(recording, local, any([x._is_argument for x in operands if type(x) is TracedNumber]))

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __neg__, __pos__, __invert__ = map(_operator, (operator.neg, operator.pos, operator.invert))
    __abs__, __round__ = map(_operator, (abs, round))
    __floor__, __ceil__, __trunc__ = map(_operator, (math.floor, math.ceil, math.trunc))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))
    __index__, __int__, __float__, __complex__ = map(_pinning, (operator.index, int, float, complex))
    __hash__, __str__, __format__, __array__ = map(_pinning, (hash, str, format, np.array))

    def __repr__(self) -> str:
        return repr(self._pinned() if self._recording.is_open else self._value)

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: np.ufunc, use: str, *args: Any, **kwargs: Any) -> Any:
        return self._recording.call(ufunc if use == "__call__" else getattr(ufunc, use), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dtype", "shape", "ndim", "size"):
            return getattr(self._value, name if not name.startswith("__array") else "")
        getattr(self._value, name)
        return getattr(self._pinned(), name)
