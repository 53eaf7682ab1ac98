"""NumPy's operators, methods and protocols, for values that have no elements yet."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dispatch.arguments import Symbol

Function = Callable[..., Any]


def mapped(thing: Any, leaf: Callable[[Any], Any]) -> Any:
    """A copy of nested tuples, lists, dicts and slices, with `leaf` applied to everything else."""
    kind = type(thing)
    if kind is tuple or kind is list or is_named_tuple(kind):
        return getattr(kind, "_make", kind)([mapped(each, leaf) for each in thing])
    if kind is dict:
        return dict(mapped(list(thing.items()), leaf))
    return slice(*mapped((thing.start, thing.stop, thing.step), leaf)) if kind is slice else leaf(thing)


def leaves(thing: Any) -> list[Any]:
    found: list[Any] = []
    mapped(thing, found.append)
    return found


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


def _operator(function: Function) -> Function:
    return lambda self, *others: self._apply(function, (self, *others), {})


def _operators(function: Function) -> tuple[Function, Function, Function]:
    """The plain, the reflected and the in-place one."""
    return (
        _operator(function),
        lambda self, other: self._apply(function, (other, self), {}),
        lambda self, other: self._update(function, other),
    )


def method(name: str) -> Function:
    function = getattr(np.ndarray, name)
    return lambda self, *args, **kwargs: self._apply(function, (self, *args), kwargs)


class NumpyLike(Symbol):
    """Turns each use into a call of `_apply` with the NumPy function that does the same to an array."""

    __slots__ = ()

    def _apply(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _update(self, function: Function, other: Any) -> Any:
        """For `+=` and its kin. By default they make a new value, as they do for a Python number."""
        return self._apply(function, (self, other), {})

    def __array_ufunc__(self, ufunc: np.ufunc, use: str, *args: Any, **kwargs: Any) -> Any:
        return self._apply(ufunc if use == "__call__" else getattr(ufunc, use), args, kwargs)

    def __array_function__(self, function: Function, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._apply(function, args, kwargs)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_operator, (np.equal, np.not_equal))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, (np.negative, np.positive, np.absolute, np.invert))
    __getitem__ = _operator(operator.getitem)

    sum, mean, prod, max, min, var, std = map(method, ("sum", "mean", "prod", "max", "min", "var", "std"))
    any, all, argmax, argmin = map(method, ("any", "all", "argmax", "argmin"))
    astype, copy, clip, round, conj, dot = map(method, ("astype", "copy", "clip", "round", "conj", "dot"))
    reshape, ravel, flatten, squeeze = map(method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, repeat, take, cumsum = map(method, ("transpose", "swapaxes", "repeat", "take", "cumsum"))
    T, mT = property(_operator(np.transpose)), property(_operator(np.matrix_transpose))
    real, imag = property(_operator(np.real)), property(_operator(np.imag))
