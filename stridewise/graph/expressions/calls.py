"""Primitives as operations on a graph's tensors."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._guard import importing
from ..._symbolic import Formula, same
from ...definitions.binary import BINARY
from ...definitions.eltwise import ELTWISE
from ...definitions.reduce import REDUCE
from ...definitions.reorder import REORDER
from ...definitions.where import WHERE
from ...dispatch.executable import allocate
from ...primitives import dtypes, memory
from ...primitives.definition import NO_DIMS, STORAGE, Definition, Operand
from ...primitives.dtypes import DType
from ...primitives.errors import ArgumentError
from ...primitives.formulate import Signature, formulate
from ...primitives.layout import broadcast
from ...primitives.memory import Dims, MemoryDesc
from ...primitives.operations import BINARY_OPERATIONS
from ...primitives.post_ops import PostOpForm
from ...primitives.quantized import Schemes
from .tensors import Tensor, by_numpy, known, make, of_sizes, positions
from .views import expand, reshape, unexpanded, with_rank


class Recipe(NamedTuple):
    """The `params` of a primitive's tensor: a `Signature` without the operands, which are the tensor's `inputs`."""

    definition: Definition
    attributes: tuple[Any, ...]
    present: tuple[bool, ...]
    post_ops: tuple[PostOpForm, ...] = ()
    schemes: Schemes = ()

    def signature(self, operands: Sequence[Operand], out: MemoryDesc | None = None) -> Signature:
        return Signature(
            self.definition,
            self.attributes,
            self.present,
            self.post_ops,
            operands=tuple(operands),
            out=out,
            schemes=self.schemes,
        )

    def get(self, attribute: str) -> Any:
        return self.attributes[[each.name for each in self.definition.attributes].index(attribute)]

    @property
    def name(self) -> str:
        """The public function's name: "add", not "binary"."""
        return self.attributes[0] if self.definition.shorthands else self.definition.name

    @property
    def converts(self) -> bool:
        """Whether its result is stored in a type of the caller's choice."""
        if self.definition is REORDER:
            return self.get("dtype") is not None
        if not self.definition.takes_quantized:
            return False
        out_dtype, out_scale, out_zero_point = self.attributes[-len(STORAGE) :]
        return out_dtype is not None or out_scale is not None or out_zero_point != 0

    def changed(self, **parsed: Any) -> "Recipe":
        """With new values, already parsed, for some attributes."""
        pairs = zip(self.definition.attributes, self.attributes)
        return self._replace(attributes=tuple([parsed.get(each.name, value) for each, value in pairs]))


@lru_cache(maxsize=4096)
def _fixed_result(signature: Signature) -> MemoryDesc:
    return formulate(signature)[1]


def result_of(signature: Signature) -> MemoryDesc:
    """The result's descriptor, cached so that repeated layers share the work.

    A result that depends on formulas is only valid under their trace's guards, so it is cached in that trace.
    """
    sizes = [size for each in signature.operands for size in each.desc.shape + each.desc.strides]
    formula = next((size for size in sizes if isinstance(size, Formula)), None)
    if formula is None:
        return _fixed_result(signature)  # type: ignore[arg-type]
    memo: dict[Any, MemoryDesc] = formula.trace.memo
    return memo.get(signature) or memo.setdefault(signature, formulate(signature)[1])


def _result(recipe: Recipe, *operands: tuple[Dims, DType]) -> MemoryDesc:
    return result_of(recipe.signature([Operand(memory.dense(*each)) for each in operands]))


def asked_layout(tensor: Tensor) -> MemoryDesc | None:
    """The result's descriptor if `tensor` is a reorder with a `layout`, which placement must keep. Otherwise None."""
    recipe = tensor.params
    if type(recipe) is not Recipe or recipe.definition is not REORDER or recipe.get("layout") is None:
        return None
    return _result(recipe, *[(each.shape, each.dtype) for each in tensor.inputs])


def _unexpanded_operands(recipe: Recipe, inputs: Sequence[Tensor], shape: Dims) -> list[Tensor]:
    """Leaves to the primitive the broadcasting that it can do itself, as of a product's batch, so nothing is copied."""
    operands = list(inputs)
    for slot, (x, parameter) in enumerate(zip(inputs, itertools.compress(recipe.definition.tensors, recipe.present))):
        if x.op == "expand" and parameter.broadcast != NO_DIMS and not recipe.schemes:
            core, sizes = with_rank(unexpanded(x), x.rank), list(x.shape)
            sizes[parameter.broadcast] = core.shape[parameter.broadcast]
            tried = [*operands[:slot], expand(core, sizes), *operands[slot + 1 :]]
            with contextlib.suppress(ArgumentError):
                if same(_result(recipe, *[(each.shape, each.dtype) for each in tried]).shape, shape):
                    operands = tried
    return operands


def apply(recipe: Recipe, inputs: Sequence[Tensor]) -> Tensor:
    """A primitive's result. Its `op` is the function's name, or "fused" if it has post-ops or quantized operands."""
    plain = not recipe.post_ops and not recipe.schemes
    op = recipe.name if plain else "fused"

    def fold(*arrays: np.ndarray) -> Any:
        if op in BINARY_OPERATIONS and (op != "power" or result.dtype.kind == "f"):
            return BINARY_OPERATIONS[op].typed_like(*arrays)
        problem, desc = formulate(recipe.signature([Operand(memory.of_expressible(each)) for each in arrays]))
        for limit in recipe.definition.primitive.limits(problem):
            limit.check(arrays[limit.slot])
        out = allocate(desc)
        with importing("stridewise.reference"):
            from ... import reference
        reference.run(problem, list(arrays), out)
        return out

    result = _result(recipe, *[(each.shape, each.dtype) for each in inputs])
    inputs = _unexpanded_operands(recipe, inputs, result.shape)
    return make(op, inputs, params=recipe, shape=result.shape, dtype=result.dtype, fold=fold)


def describe(definition: Definition, tensors: Sequence[Any], attributes: dict[str, Any]) -> Recipe:
    """The recipe of a call. Attributes that are not given take their defaults."""
    parsed = [each.parse(attributes.get(each.name, each.default), each.name) for each in definition.attributes]
    present = [each is not None for each in tensors] + [False] * (len(definition.tensors) - len(tensors))
    return Recipe(definition, tuple(parsed), tuple(present))


def call(definition: Definition, *tensors: Tensor | None, **attributes: Any) -> Tensor:
    """Calls a primitive on a graph's tensors, with the arguments of its public function."""
    return apply(describe(definition, tensors, attributes), [each for each in tensors if each is not None])


def element_wise(recipe: Recipe, inputs: Sequence[Tensor]) -> Tensor:
    """As `apply`, but moves broadcasting after the operation: f(expand(x)) becomes expand(f(x))."""
    cores = [unexpanded(each) for each in inputs]
    if cores == list(inputs):
        return apply(recipe, inputs)
    shape = _result(recipe, *[(each.shape, each.dtype) for each in inputs]).shape
    return expand(apply(recipe, cores), shape)


_BINARY = {op: Recipe(BINARY, (op,), (True, True)) for op in BINARY_OPERATIONS}


def binary(op: str, a: Tensor | float, b: Tensor | float) -> Tensor:
    """A number takes the other operand's type."""
    dtype = a.dtype if isinstance(a, Tensor) else b.dtype  # type: ignore[union-attr]
    return element_wise(_BINARY[op], [each if isinstance(each, Tensor) else known(each, dtype) for each in (a, b)])


def add(a: Tensor | float, b: Tensor | float) -> Tensor:
    return binary("add", a, b)


def subtract(a: Tensor | float, b: Tensor | float) -> Tensor:
    return binary("subtract", a, b)


def multiply(a: Tensor | float, b: Tensor | float) -> Tensor:
    return binary("multiply", a, b)


def divide(a: Tensor | float, b: Tensor | float) -> Tensor:
    return binary("divide", a, b)


def unary(op: str, x: Tensor, **attributes: Any) -> Tensor:
    return element_wise(describe(ELTWISE[op], (x,), attributes), (x,))


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    result = element_wise(Recipe(WHERE, (), (True,) * 3), (condition, a, b))
    if condition.value is not None and result.value is None and a.dtype == b.dtype:
        choices = unexpanded(condition).value
        if choices.all() or not choices.any():
            return expand(a if choices.all() else b, result.shape)
    return result


def reduce(op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The result has the rank and the type of `x`."""
    return cast(call(REDUCE, x, op=op, axis=sorted(axes), keepdims=True), x.dtype)


def saturate(x: Tensor, dtype: DType) -> Tensor:
    """Converts as `reorder` does: to an integer type, it rounds half to even and clamps to the range."""
    return x if x.dtype == dtype else element_wise(Recipe(REORDER, (None, dtype), (True,)), (x,))


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Converts as C does: to an integer type, it truncates and wraps."""
    if x.dtype == dtype:
        return x
    if dtype == dtypes.BOOL:
        return binary("not_equal", x, 0)
    if x.value is None and (dtypes.kind(dtype) in "fc" or np.can_cast(x.dtype, dtype)):
        return saturate(x, dtype)
    core = unexpanded(x)
    return expand(by_numpy(np.ndarray.astype, (core,), core.shape, dtype, dtype), x.shape)


def widened(x: Tensor) -> Tensor:
    """Converts 16-bit floats to float32, and leaves other types alone."""
    return cast(x, dtypes.widened(x.dtype))


def triangle(rows: int, columns: int, diagonal: int) -> Tensor:
    """As `numpy.tri`: true on that diagonal and below it."""
    last_columns = add(reshape(positions(rows), (rows, 1)), of_sizes([diagonal], ()))
    return binary("less_equal", positions(columns), last_columns)


def ufunc(function: Any, *inputs: Tensor, dtype: DType | None = None) -> Tensor:
    """An element-wise function that no primitive has, left to NumPy."""
    shape = inputs[0].shape if len(inputs) == 1 else broadcast(inputs[0].shape, inputs[1].shape)
    if shape is None:
        raise ValueError(f"shapes {inputs[0].shape} and {inputs[1].shape} do not broadcast")
    return by_numpy(function, inputs, shape, dtype or inputs[0].dtype)
