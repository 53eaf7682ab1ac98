"""What a partition computes: expressions over tensors whose shapes are formulas of the inputs' sizes.

An operation whose inputs are all known is carried out at once, which folds constants. An operation on a few formulas
gives formulas, which folds shape arithmetic. A tensor whose shape varies is never folded: each run computes it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._mapped import drop_pages, spilled
from ..._symbolic import Formula, has_formulas, pinned, same, settled
from ...dispatch.executable import check_allocatable
from ...primitives import dtypes, memory
from ...primitives.dtypes import DType
from ...primitives.memory import Dims
from ...primitives.tensors import Constant
from ..model import GraphError, Node
from . import sizes

SMALL = 16
"""Known tensors of up to this many elements are compared by value, and worked out again for each plan."""

_REARRANGING = frozenset(["reshape", "transpose", "slice", "expand", "concat", "pad"])

_folded: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()
"""Folded constants that some plan still uses. A new plan gets the same objects, and so shares their packed weights."""


class Tensor:
    """The result of `op` on `inputs`. What `params` holds depends on `op`:

    "input"                          None. An input of the partition
    "known"                          None. A constant, whose array is `value`
    "sizes"                          The elements, as a small array of formulas
    a primitive's name, or "fused"   A `Recipe`; see `calls.py`
    "further"                        Its index among the tensors that its input's steps "store"
    "numpy"                          A `Routine`
    any other                        See `views.py` and `turns.py`
    """

    __slots__ = (
        "__weakref__",
        "_constant",
        "dtype",
        "fold",
        "inputs",
        "nodes",
        "note",
        "op",
        "origin",
        "params",
        "shape",
        "value",
    )

    def __init__(self, op: str, inputs: Sequence[Tensor], params: Any, shape: Dims, dtype: DType) -> None:
        self.op, self.inputs, self.params, self.shape, self.dtype = op, inputs, params, shape, dtype
        self.value: Any = None
        self.fold: Any = None
        """A function that computes its array from the inputs' arrays, for constant folding."""
        self.nodes: tuple[Node, ...] | None = None if inputs else ()
        """The graph's nodes that it computes, for reports and errors. None until they have been assigned."""
        self.note = ""
        """For reports: why it was not fused or recognised."""
        self.origin: Hashable = None
        """For a folded constant, its key in `_folded`."""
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

    def is_like(self, other: Tensor) -> bool:
        """Whether the two have the same type, and the same shape at every size of the inputs."""
        return self.dtype == other.dtype and same(self.shape, other.shape)

    @property
    def identity(self) -> Hashable:
        """A key for finding equal tensors: the elements of a small one, and otherwise the object itself."""
        if self.op == "sizes":
            return self.dtype, self.shape, *self.params.flat
        small = self.value is not None and self.value.size <= SMALL
        return (self.dtype, self.shape, self.value.tobytes()) if small else self

    @property
    def constant(self) -> Constant:
        """A known tensor as a primitive's operand. The value is copied only if it is broadcast or misaligned."""
        if self._constant is None:
            constant = object.__new__(Constant)
            constant._array, constant._derived = self.value, {}
            if 0 in self.value.strides or not self.value.flags.aligned:
                check_allocatable(memory.dense(self.shape, self.dtype))
                constant._array = self.value.copy()
            self._constant = constant
        return self._constant


def known(value: Any, dtype: DType | None = None) -> Tensor:
    """A constant. `value` is not copied, so it must never be changed."""
    array = np.asarray(value, dtype)
    dtype = dtypes.canonical(array.dtype)
    tensor = Tensor("known", inputs=(), params=None, shape=array.shape, dtype=dtype)
    tensor.value = array if array.dtype is dtype else array.view(dtype)
    return tensor


def of_sizes(numbers: Sequence[Any], shape: Dims | None = None, dtype: DType = dtypes.INT64) -> Tensor:
    """A small tensor, by default a vector, of numbers that may be formulas."""
    numbers, shape = list(map(settled, numbers)), (len(numbers),) if shape is None else shape
    if not has_formulas(numbers):
        return known(np.array(numbers, dtype).reshape(shape))
    return Tensor("sizes", inputs=(), params=sizes.objects(numbers, shape), shape=shape, dtype=dtype)


def _evaluated(tensor: Tensor) -> np.ndarray:
    """Computes a tensor that depends only on constants and sizes. The plan then serves only these values of them."""
    values: dict[Tensor, np.ndarray] = {}

    def value(each: Tensor) -> np.ndarray:
        if each.op == "sizes":
            return np.array(pinned(list(each.params.flat)), each.dtype).reshape(each.shape)
        return each.value if each.value is not None else values[each]

    for each in in_order([tensor]):
        check_allocatable(memory.dense(pinned(each.shape), each.dtype))
        values[each] = np.asarray(each.fold(*map(value, each.inputs)), each.dtype)
    return value(tensor)


def listed(tensor: Tensor, flat: bool = False) -> Any:
    """As `tolist`, for a tensor that depends only on constants and sizes. The elements may be formulas."""
    array = tensor.params if tensor.op == "sizes" else tensor.value if tensor.value is not None else _evaluated(tensor)
    return (array.ravel() if flat else array).tolist()


def _folded_sizes(tensor: Tensor) -> Tensor:
    """`tensor` as formulas, if its inputs are formulas or small constants and a rule applies. Otherwise unchanged."""
    inputs, params = tensor.inputs, tensor.params
    if not all(each.op == "sizes" or (each.value is not None and each.value.size <= SMALL) for each in inputs):
        return tensor
    arrays = [each.params if each.op == "sizes" else each.value.astype(object) for each in inputs]
    operation = params.function if tensor.op == "numpy" else tensor.op
    numbers: list[Any] | None
    if operation in _REARRANGING and operation != "pad":
        numbers = list(np.asarray(tensor.fold(*arrays), object).flat)
    elif operation is take_along and inputs[1].value is not None:
        numbers = list(np.asarray(tensor.fold(arrays[0], inputs[1].value), object).flat)
    elif (numbers := sizes.computed(operation, params, arrays, tensor.dtype)) is None:
        return tensor
    return of_sizes(numbers, tensor.shape, tensor.dtype)


def set_aside(result: np.ndarray, sources: Sequence[np.ndarray]) -> np.ndarray:
    """For a constant that was folded from `sources`. Neither takes memory until it is read, if it is large."""
    is_view = any(np.may_share_memory(result, each) for each in sources)
    for each in sources:
        drop_pages(each)
    return result if is_view else spilled(result)


def folded_from(origin: Hashable, tensor: Tensor) -> Tensor:
    """Makes a known tensor the result of that operation for later plans."""
    tensor.origin, _folded[origin] = origin, tensor
    return tensor


def make(
    op: str, inputs: Sequence[Tensor], *, params: Hashable, shape: Dims, dtype: DType, fold: Callable[..., Any]
) -> Tensor:
    """The result of an operation, folded if it can be. `fold` computes it from the inputs' arrays."""
    shape = tuple(map(settled, shape))
    varies = has_formulas(shape) or (op in _REARRANGING and has_formulas(params))
    if varies or any([each.value is None for each in inputs]):
        tensor = Tensor(op, inputs, params=params, shape=shape, dtype=dtype)
        tensor.fold = fold
        return tensor if varies or math.prod(shape) > SMALL else _folded_sizes(tensor)
    arrays = [each.value for each in inputs]
    if math.prod(shape) <= SMALL:
        return known(fold(*arrays), dtype)
    key = op, params, shape, dtype, *[each.identity for each in inputs]
    result = _folded.get(key)
    if result is None:
        desc = memory.dense(shape, dtype)
        if op != "expand":
            check_allocatable(desc)
        result = folded_from(key, known(set_aside(np.asarray(fold(*arrays), dtype), arrays)))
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
    """The result of `function(*arrays, *arguments)`, where the arrays are those of `inputs`.

    A formula among the `arguments` ties the plan to its present value. To avoid that, pass it as an input: `of_sizes`.
    """
    routine = Routine(function, pinned(arguments))
    return make("numpy", inputs, params=routine, shape=tuple(shape), dtype=dtype, fold=routine.__call__)


def take_along(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """`numpy.take`, without its copy of an `x` that is not in C order."""
    if indices.ndim != 1 or x.flags.c_contiguous:
        return np.take(x, indices, axis)
    order = sorted(range(x.ndim), key=lambda dim: -abs(x.strides[dim]))
    return np.take(x.transpose(order), indices, order.index(axis)).transpose(np.argsort(order))


def positions(count: int) -> Tensor:
    """As `numpy.arange(count)`, where `count` may be a formula."""
    return by_numpy(np.arange, (of_sizes([count], ()),), (count,), dtypes.INT64)


def axis_of(axis: int, rank: int) -> int:
    axis = pinned(axis)
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int] | int, rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in ([axes] if isinstance(axes, int | Formula) else axes)]
    if len(set(found)) < len(found):
        raise GraphError(f"axes {axes} name a dim twice")
    return found


def in_order(results: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda _: False) -> list[Tensor]:
    """The results and all that they are computed from, each after its inputs.

    Tensors without inputs are left out. So is one for which `stop` is true, and the search does not go past it.
    """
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
    """The tensors behind `results` that have no `nodes` yet, because a lowering or a rewrite has just made them."""
    new = [tensor for tensor in results if tensor.nodes is None]
    return new and in_order(new, lambda tensor: tensor.nodes is not None)
