"""Keeps the tensors between quantized operators in bytes, with no float tensor and no division between them.

Each rule starts from a quantization by one constant scale, and looks at what is quantized:

| That is | It becomes |
|---|---|
| A product of integers | That product, with the scale folded into its own, and stored as bytes |
| Dequantized bytes, unchanged | Those bytes |
| Element-wise work on one such, or on two | One pass over them, or post-ops of the product that makes them |
| A mean or an average pool of such | The same of the bytes |
| A reshape or a concatenation | The same of quantized parts |

A relu or a clip may come between. Folding a scale moves a value by a rounding of float32, so one that was that near to
half a step may be stored as its neighbour.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._symbolic import has_formulas, same
from ...definitions.pooling import AVG_POOL
from ...definitions.reorder import REORDER
from ...primitives.dtypes import FLOAT32, DType, is_byte
from ...primitives.post_ops import TO_FLOAT32, PostOpForm, form_of
from ..expressions.calls import Recipe, apply, describe, divide, saturate
from ..expressions.tensors import Tensor, known
from ..expressions.views import concat, pad, reshape
from ..lowering.quantized import stored
from .fusion import as_post_op
from .rules import Readers, Rule

_COPY = Recipe(REORDER, (None, None), (True,))
_SCALES = 2.0**-40, 2.0**40
"""Between these, no ratio of scales overflows or underflows."""
_LARGEST_CONSTANT = 2.0**40
_ROUND, _ADD, _MULTIPLY = map(PostOpForm, ("round", "add", "multiply"))
_KEEPING_FINITE = frozenset(["round", "add", "subtract", "multiply", "clip", "relu"])
_MOST_OPERATIONS, _MOST_EARLIER_POST_OPS = 4, 16
"""The most operations between a dequantization and a quantization that are joined, and the most post-ops that a product
may have before it takes those on. Together they stay under `MAX_POST_OPS`."""


class _Grid(NamedTuple):
    """The real numbers `scale * (n - zero)`, for each n of `dtype`."""

    scale: float
    zero: float
    dtype: DType


class _Chain(NamedTuple):
    """A primitive's call, to which post-ops are being added."""

    recipe: Recipe
    inputs: tuple[Tensor, ...]

    def followed_by(self, form: PostOpForm, *tensors: Tensor) -> "_Chain":
        return _Chain(self.recipe._replace(post_ops=(*self.recipe.post_ops, form)), (*self.inputs, *tensors))

    def last_number(self, form: PostOpForm) -> float | None:
        """The operand of the last post-op, if that is `form` with a number."""
        return self.inputs[-1].scalar if self.recipe.post_ops[-1:] == (form,) else None

    def shortened(self) -> "_Chain":
        """Without the last post-op, which has an operand."""
        return _Chain(self.recipe._replace(post_ops=self.recipe.post_ops[:-1]), self.inputs[:-1])

    def plus(self, number: float) -> "_Chain":
        """It cancels the addition of its negative, if that comes just before."""
        if number and self.last_number(_ADD) == -number:
            return self.shortened()
        return self.followed_by(_ADD, known(number, FLOAT32)) if number else self

    def times(self, number: float) -> "_Chain":
        """It joins a multiplication by a number that comes just before."""
        if (earlier := self.last_number(_MULTIPLY)) is not None:
            return self.shortened().times(earlier * number)
        return self if number == 1 else self.followed_by(_MULTIPLY, known(number, FLOAT32))

    def clipped(self, low: float, high: float) -> "_Chain":
        return self.followed_by(form_of("clip", ((float(low), float), (float(high), float))))


def _without(op: str, tensor: Tensor, neutral: float) -> tuple[Tensor, float]:
    """(x, number) if `tensor` is `x op number` in float32. Otherwise (tensor, neutral)."""
    if tensor.op == op and (number := tensor.inputs[1]).dtype == FLOAT32 and number.scalar is not None:
        return (tensor.inputs[0], number.scalar) if tensor.dtype == FLOAT32 and not number.rank else (tensor, neutral)
    return tensor, neutral


def _grid(scale: float, zero: float, dtype: DType) -> _Grid | None:
    limits = np.iinfo(dtype)
    usable = _SCALES[0] < scale < _SCALES[1] and zero in range(limits.min, limits.max + 1)
    return _Grid(scale, zero, dtype) if usable else None


def _dequantized(tensor: Tensor) -> tuple[Tensor, _Grid] | None:
    """The bytes that `tensor` is made from, as DequantizeLinear is lowered."""
    steps, scale = _without("multiply", tensor, math.nan)
    values, zero = _without("subtract", steps, 0)
    grid = _grid(scale, zero, values.dtype) if is_byte(values.dtype) else None
    return (values, grid) if grid else None


def _quantized(tensor: Tensor) -> tuple[Tensor, _Grid] | None:
    """The floats that the conversion `tensor` is made from, as QuantizeLinear is lowered."""
    steps, zero = _without("add", tensor.inputs[0], 0)
    if not is_byte(tensor.dtype) or tensor.params.get("layout") or (zero and steps.op != "round"):
        return None
    real, scale = _without("divide", steps.inputs[0] if zero else steps, math.nan)
    grid = _grid(scale, zero, tensor.dtype) if real.dtype == FLOAT32 else None
    return (real, grid) if grid else None


def _unclipped(real: Tensor, grid: _Grid) -> tuple[Tensor, tuple[float, float]]:
    """`real` before a relu or a clip, and their bounds in steps of the grid: infinite where it saturates anyway."""
    if real.op not in ("relu", "clip") or real.inputs[0].dtype != FLOAT32:
        return real, (-math.inf, math.inf)
    given = [each for each, _ in real.params.attributes] if real.op == "clip" else [0, None]
    bounds = [open_ if each is None else each for each, open_ in zip(given, (-math.inf, math.inf))]
    low, high = np.rint(np.array(bounds, FLOAT32) / np.float32(grid.scale)).tolist()
    if not low <= high:
        return real, (-math.inf, math.inf)
    limits = np.iinfo(grid.dtype)
    return real.inputs[0], (
        low if low + grid.zero > limits.min else -math.inf,
        high if high + grid.zero < limits.max else math.inf,
    )


def _is_finite_product(tensor: Tensor) -> bool:
    """Whether it is a product of quantized operands that cannot be NaN, as all its floats are moderate constants."""
    recipe = tensor.params
    if type(recipe) is not Recipe or not recipe.schemes or not all(recipe.schemes):
        return False
    if not _KEEPING_FINITE.issuperset([form.op for form in recipe.post_ops]):
        return False
    floats = [each.value for each in tensor.inputs if not is_byte(each.dtype)]
    return all([each is not None and (abs(each) < _LARGEST_CONSTANT).all() for each in floats])


def _product_in_steps(product: Tensor, grid: _Grid) -> _Chain:
    """The product over the grid's scale, which goes into the bias and the first operand's scale."""
    inputs, recipe = list(product.inputs), product.params
    for slot in range(2, sum(recipe.present) + 1):
        inputs[slot] = divide(inputs[slot], grid.scale)
    return _Chain(recipe, tuple(inputs))


def _bytes_in_floats(real: Tensor, values: Tensor, readers: Readers) -> _Chain:
    """A chain that gives, as float32, the bytes `values` from which `real` is dequantized.

    If a product makes them for `real` alone, the chain is that product, which rounds and clips in place of storing.
    """
    alone = readers[real] == readers[real.inputs[0]] == readers[values] == 1
    if not alone or not _is_finite_product(values) or len(values.params.post_ops) > _MOST_EARLIER_POST_OPS:
        return _Chain(_COPY, (values,)).followed_by(TO_FLOAT32)
    chain, limits = _Chain(values.params.changed(out_dtype=None), tuple(values.inputs)), np.iinfo(values.dtype)
    zero = chain.last_number(_ADD)
    if chain.recipe.post_ops[-2:-1] != (_ROUND,) or zero is None or zero not in range(limits.min, limits.max + 1):
        return chain.followed_by(_ROUND).clipped(limits.min, limits.max)
    # The zero point is added last, where dequantizing cancels it.
    return chain.shortened().clipped(limits.min - zero, limits.max - zero).plus(zero)


def _best(chains: Iterable[_Chain]) -> _Chain | None:
    """Prefers a chain that starts with a product, since that saves a pass over memory."""
    return max(chains, key=lambda chain: chain.recipe.definition is not REORDER, default=None)


def _from_bytes(real: Tensor, readers: Readers, operations: int = _MOST_OPERATIONS) -> _Chain | None:
    """`real` as post-ops, if it is made from dequantized bytes by at most so many element-wise operations."""
    if found := _dequantized(real):
        values, grid = found
        return _bytes_in_floats(real, values, readers).plus(-grid.zero).times(grid.scale)
    if not operations or readers[real] > 1 or real.op == "fused" or any(x.dtype != FLOAT32 for x in real.inputs):
        return None
    return _best(
        chain.followed_by(form, *real.inputs[:side], *real.inputs[side + 1 :])
        for side, running in enumerate(real.inputs)
        if (form := as_post_op(real, side)) and (chain := _from_bytes(running, readers, operations - 1))
    )


def _sum_in_steps(total: Tensor, grid: _Grid, readers: Readers) -> _Chain | None:
    """A sum of two dequantized tensors. One is brought to the scale of the other, whose bytes are added as they are."""
    terms = [(real, *found) for real in total.inputs if (found := _dequantized(real))]
    if len(terms) < 2:
        return None
    return _best(
        _bytes_in_floats(real, a, readers).plus(-a_grid.zero).times(a_grid.scale / b_grid.scale)
        .followed_by(_ADD, b).plus(-b_grid.zero).times(b_grid.scale / grid.scale)
        for (real, a, a_grid), (_, b, b_grid) in (terms, terms[::-1])
        if same(a.shape, total.shape)
    )  # fmt: skip


def _gated_in_steps(product: Tensor, grid: _Grid, readers: Readers) -> _Chain | None:
    """Bytes whose zero point is 0, as a sigmoid's is, multiply the other factor as they are."""
    return _best(
        chain.followed_by(_MULTIPLY, gate[0]).times(gate[1].scale / grid.scale)
        for real, other in (product.inputs, product.inputs[::-1])
        if (gate := _dequantized(other)) and not gate[1].zero and same(real.shape, product.shape)
        if (chain := _from_bytes(real, readers, operations=0))
    )


def _mean_in_steps(mean: Tensor, grid: _Grid) -> _Chain | None:
    """A pool adds bytes up in float32, which is exact for windows of up to 65,793."""
    if (found := _dequantized(mean.inputs[0])) is None:
        return None
    (values, source), recipe = found, mean.params
    if mean.op == "reduce":
        image = values.shape[2:]
        is_global = recipe.get("op") == "mean" and recipe.get("axis") == tuple(range(2, values.rank))
        if not is_global or mean.rank != values.rank or not 0 < len(image) <= 3 or has_formulas(image) or 0 in image:
            return None
        recipe = describe(AVG_POOL, [values], {"kernel": image})
    elif source.zero and recipe.get("count_include_pad"):  # the padding has to hold the zero point
        pairs = recipe.get("padding")
        if not isinstance(pairs, tuple) or has_formulas(pairs) or (recipe.get("ceil_mode") and any(map(any, pairs))):
            return None
        values = pad(values, [(0, 0), (0, 0), *pairs], known(source.zero, source.dtype))
        recipe = recipe.changed(padding=((0, 0),) * len(pairs))
    return _Chain(recipe, (values,)).followed_by(TO_FLOAT32).plus(-source.zero).times(source.scale / grid.scale)


def _in_steps(real: Tensor, grid: _Grid, readers: Readers) -> _Chain | None:
    """`real` over the grid's scale, computed from bytes."""
    if readers[real] <= 1:
        if _is_finite_product(real) and not real.params.post_ops and not real.params.converts:
            return _product_in_steps(real, grid)
        if real.op in ("reduce", "avg_pool"):
            return _mean_in_steps(real, grid)
        if real.op == "add" and (total := _sum_in_steps(real, grid, readers)):
            return total
        if real.op == "multiply" and (gated := _gated_in_steps(real, grid, readers)):
            return gated
    chain = _from_bytes(real, readers)
    return chain and chain.times(1 / grid.scale)


def _requantized(real: Tensor, grid: _Grid, readers: Readers) -> Tensor | None:
    """`real` as bytes on the grid, if there is a better way than the plain one."""
    alone = readers[real] == 1
    if real.op == "reshape" and alone:
        before = _requantized(real.inputs[0], grid, readers)
        return before and reshape(before, real.shape)
    if real.op == "concat" and alone:
        parts = [_requantized(part, grid, readers) for part in real.inputs]
        plain = [stored(divide(part, grid.scale), known(grid.zero, grid.dtype), grid.dtype) for part in real.inputs]
        return concat([new or old for new, old in zip(parts, plain)], real.params) if any(parts) else None
    inner, (low, high) = _unclipped(real, grid) if alone else (real, (-math.inf, math.inf))
    clips = low > -math.inf or high < math.inf
    if not clips and (found := _dequantized(inner)) and found[1] == grid:
        return found[0]
    if (chain := _in_steps(inner, grid, readers)) is None:
        return None
    chain = chain.clipped(low, high) if clips else chain
    chain = chain.followed_by(_ROUND).plus(grid.zero) if grid.zero else chain  # the store rounds too
    if chain.recipe.definition is REORDER:
        return apply(chain.recipe.changed(dtype=grid.dtype), chain.inputs)
    if chain.recipe.definition.takes_quantized:
        return apply(chain.recipe.changed(out_dtype=grid.dtype), chain.inputs)
    return saturate(apply(*chain), grid.dtype)


def _conversion(tensor: Tensor, readers: Readers) -> Tensor | None:
    found = _quantized(tensor)
    return _requantized(*found, readers) if found else None


RULES: dict[str, Rule] = {"reorder": _conversion}
