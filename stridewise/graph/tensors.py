"""What a partition computes for one set of input shapes: expressions over tensors of known shape and type.

An operation on tensors whose values are known is carried out at once, which folds constants and shape arithmetic.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dispatch.executable import check_allocatable
from ..primitives import dtypes, memory
from ..primitives.dtypes import DType
from ..primitives.memory import Dims
from ..primitives.tensors import Constant
from .model import GraphError, Node

_SMALL = 16
"""Known tensors of up to this many elements are compared by value, and worked out again for each plan."""

_folded: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()
"""What live plans have made of weights. A new plan finds the same tensors here, and so their packed forms."""


class Tensor:
    """The result of `op` on `inputs`. `op` is "known", "input", a view, "concat", "pad", "numpy" or a primitive's."""

    __slots__ = ("__weakref__", "_constant", "dtype", "inputs", "nodes", "note", "op", "params", "shape", "value")

    def __init__(self, op: str, inputs: Sequence[Tensor], params: Any, shape: Dims, dtype: DType) -> None:
        self.op, self.inputs, self.params, self.shape, self.dtype = op, inputs, params, shape, dtype
        self.value: Any = None
        self.nodes: tuple[Node, ...] | None = None if inputs else ()
        """Whose work this is."""
        self.note = ""
        """Why a rewrite left it alone."""
        self._constant: Constant | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scalar(self) -> Any:
        """The number, if this is one known element."""
        return self.value.item() if self.value is not None and self.value.size == 1 else None

    @property
    def identity(self) -> Hashable:
        small = self.value is not None and self.value.size <= _SMALL
        return (self.dtype, self.shape, self.value.tobytes()) if small else self

    @property
    def constant(self) -> Constant:
        """For a known tensor. Shares the value's memory, unless that repeats elements or is not aligned."""
        if self._constant is None:
            constant = object.__new__(Constant)
            constant._array, constant._derived = self.value, {}
            if 0 in self.value.strides or not self.value.flags.aligned:
                check_allocatable(memory.dense(self.shape, self.dtype))
                constant._array = self.value.copy()
            self._constant = constant
        return self._constant


def known(value: Any, dtype: DType | None = None) -> Tensor:
    """Nobody may change `value` from here on."""
    array = np.asarray(value, dtype)
    dtype = dtypes.canonical(array.dtype)
    tensor = Tensor("known", (), None, array.shape, dtype)
    tensor.value = array if array.dtype is dtype else array.view(dtype)
    return tensor


def make(
    op: str, inputs: Sequence[Tensor], params: Hashable, shape: Dims, dtype: DType, fold: Callable[..., Any]
) -> Tensor:
    """`fold` computes the result from the inputs' arrays."""
    for each in inputs:
        if each.value is None:
            return Tensor(op, inputs, params, shape, dtype)
    arrays = [each.value for each in inputs]
    if math.prod(shape) <= _SMALL:
        return known(fold(*arrays), dtype)
    key = op, params, shape, dtype, *[each.identity for each in inputs]
    result = _folded.get(key)
    if result is None:
        desc = memory.dense(shape, dtype)
        if op != "expand":
            check_allocatable(desc)
        result = _folded[key] = known(fold(*arrays), dtype)
    return result


class Routine(NamedTuple):
    """Work that NumPy does: `function(*arrays, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]

    def __call__(self, *arrays: np.ndarray) -> Any:
        return self.function(*arrays, *self.arguments)


def by_numpy(
    function: Callable[..., Any], inputs: Sequence[Tensor], shape: Iterable[int], dtype: DType, *arguments: Hashable
) -> Tensor:
    routine = Routine(function, arguments)
    return make("numpy", inputs, routine, tuple(shape), dtype, routine.__call__)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int] | int, rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in ([axes] if isinstance(axes, int) else axes)]
    if len(set(found)) < len(found):
        raise GraphError(f"axes {axes} name a dim twice")
    return found


def in_order(results: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda _: False) -> list[Tensor]:
    """The computed tensors that `results` depend on, each after its inputs. Those to `stop` at are left out."""
    ordered: list[Tensor] = []
    seen: set[Tensor] = set()
    stack: list[tuple[Tensor | None, Any]] = [(None, iter(results))]
    while stack:
        for each in stack[-1][1]:
            if each.inputs and each not in seen and not stop(each):
                seen.add(each)
                stack.append((each, iter(each.inputs)))
                break
        else:
            if (finished := stack.pop()[0]) is not None:
                ordered.append(finished)
    return ordered


def unattributed(results: Iterable[Tensor]) -> list[Tensor]:
    """Those that a lowering or a rewrite has just made."""
    new = [tensor for tensor in results if tensor.nodes is None]
    return new and in_order(new, lambda tensor: tensor.nodes is not None)
