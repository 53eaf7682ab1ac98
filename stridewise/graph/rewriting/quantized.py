"""Keeps the tensors between quantized operators in bytes, with no float tensor and no division between them.

Each rule starts from a quantization by one constant scale, and looks at what is quantized:

| That is | It becomes |
|---|---|
| A product of integers | That product, with the scale folded into its own, and stored as bytes |
| Dequantized bytes | Those bytes if nothing changes, and else one pass over them |
| A sum of two such | One pass, or post-ops of the product that makes one of them |
| A mean or an average pool of such | The same of the bytes |
| A reshape or a concatenation | The same of quantized parts |

A relu or a clip may come between. Folding a scale moves a value by a rounding of float32, so one that was that near to
half a step may be stored as its neighbour.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._symbolic import same
from ...definitions.pooling import AVG_POOL
from ...definitions.reorder import REORDER
from ...primitives.dtypes import FLOAT32, DType
from ...primitives.post_ops import PostOpForm, form_of
from ..expressions.calls import Recipe, apply, call, divide, saturate
from ..expressions.tensors import Tensor, known
from ..expressions.views import concat, reshape
from ..lowering.quantized import stored
from .rules import Readers, Rule

_COPY = Recipe(REORDER, (None, None), (True,))
_SCALES = 2.0**-40, 2.0**40
"""Between these, no ratio of scales overflows or underflows."""
_LARGEST_BIAS = 2.0**80


class _Grid(NamedTuple):
    """The real numbers `scale * (n - zero)`, for each n of `dtype`."""

    scale: float
    zero: float
    dtype: DType


class _Chain(NamedTuple):
    """A primitive's call, to which post-ops are being added."""

    recipe: Recipe
    inputs: tuple[Tensor, ...]

    def then(self, op: str, operand: Tensor | float | None = None) -> "_Chain":
        """An operation with a number is left out if it would change nothing."""
        if operand == (1 if op == "multiply" else 0):
            return self
        tensors = [] if operand is None else [operand if isinstance(operand, Tensor) else known(operand, FLOAT32)]
        return self._with(PostOpForm(op), *tensors)

    def clipped(self, low: float, high: float) -> "_Chain":
        return self._with(form_of("clip", ((float(low), float), (float(high), float))))

    def _with(self, form: PostOpForm, *tensors: Tensor) -> "_Chain":
        return _Chain(self.recipe._replace(post_ops=(*self.recipe.post_ops, form)), (*self.inputs, *tensors))


def _is_bytes(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1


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
    grid = _grid(scale, zero, values.dtype) if _is_bytes(values) else None
    return (values, grid) if grid else None


def _quantized(tensor: Tensor) -> tuple[Tensor, _Grid] | None:
    """The floats that the conversion `tensor` is made from, as QuantizeLinear is lowered."""
    steps, zero = _without("add", tensor.inputs[0], 0)
    if not _is_bytes(tensor) or tensor.params.get("layout") or (zero and steps.op != "round"):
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


def _sums_integers(tensor: Tensor) -> bool:
    """Whether it is a product of two quantized operands, whose scales and bias are constants of a moderate size."""
    recipe = tensor.params
    if type(recipe) is not Recipe or not recipe.schemes or not all(recipe.schemes):
        return False
    parts = tensor.inputs[2 : sum(recipe.present) + 2 + sum([each.has_zero_point for each in recipe.schemes if each])]
    if any(each.value is None for each in parts):
        return False
    return all([(abs(each.value) < _LARGEST_BIAS).all() for each in parts if each.dtype == FLOAT32])


def _product_in_steps(product: Tensor, grid: _Grid) -> _Chain:
    """The product over the grid's scale, which goes into the first operand's scale and the bias."""
    inputs, recipe = list(product.inputs), product.params
    for slot in range(2, sum(recipe.present) + 1):
        inputs[slot] = divide(inputs[slot], grid.scale)
    return _Chain(recipe, tuple(inputs))


def _bytes_in_floats(values: Tensor, readers: Readers) -> _Chain:
    """If a product stores them for this one reader, it goes on from its registers instead."""
    if _is_stored_product(values, readers):
        limits = np.iinfo(values.dtype)
        chain = _Chain(values.params.changed(out_dtype=None), tuple(values.inputs))
        rounded = any(form.op == "round" for form in chain.recipe.post_ops)
        return (chain if rounded else chain.then("round")).clipped(limits.min, limits.max)
    return _Chain(_COPY, (values,))


def _is_stored_product(values: Tensor, readers: Readers) -> bool:
    """Whether `_requantized` has made it from a product, with nothing added. It is then never NaN."""
    if readers[values] != 1 or not _sums_integers(values):
        return False
    return [form.op for form in values.params.post_ops if form.op != "clip"] in ([], ["round", "add"])


def _sum_in_steps(total: Tensor, grid: _Grid, readers: Readers) -> _Chain | None:
    """As (a * (a's scale / b's) + b) * (b's scale / the grid's) + a constant, which reads b as it is."""
    terms = [found for each in total.inputs if (found := _dequantized(each))]
    whole = [term for term in terms if same(term[0].shape, total.shape)]
    if len(terms) < 2 or not whole:
        return None
    only_here = {term[0] for term, real in zip(terms, total.inputs) if readers[real] == 1}
    fusing = Readers({each: readers[each] for each in only_here})
    first = max(whole, key=lambda term: _is_stored_product(term[0], fusing))
    (a, a_grid), (b, b_grid) = terms if first is terms[0] else terms[::-1]
    chain = _bytes_in_floats(a, fusing)._with(PostOpForm("multiply"), known(a_grid.scale / b_grid.scale, FLOAT32))
    offset = -(a_grid.zero * a_grid.scale + b_grid.zero * b_grid.scale) / grid.scale
    return chain.then("add", b).then("multiply", b_grid.scale / grid.scale).then("add", offset)


def _rescaled(chain: _Chain, source: _Grid, target: _Grid) -> _Chain:
    """The multiplication is always there, since it makes the result float32."""
    return chain.then("subtract", source.zero)._with(
        PostOpForm("multiply"), known(source.scale / target.scale, FLOAT32)
    )


def _mean_in_steps(mean: Tensor, grid: _Grid) -> _Chain | None:
    """A pool adds bytes up in float32, which is exact for windows of up to 65,793."""
    if (found := _dequantized(mean.inputs[0])) is None:
        return None
    (values, source), recipe = found, mean.params
    if mean.op == "reduce":
        spatial = tuple(range(2, values.rank))
        is_global = recipe.get("op") == "mean" and recipe.get("axis") == spatial and mean.rank == values.rank
        if (
            not is_global
            or not 0 < len(spatial) <= 3
            or not all(type(size) is int and size for size in values.shape[2:])
        ):
            return None
        recipe = call(AVG_POOL, values, kernel=values.shape[2:]).params
    elif source.zero and recipe.get("count_include_pad"):  # the padding would have to hold the zero point
        return None
    return _rescaled(_Chain(recipe, (values,)), source, grid)


def _in_steps(real: Tensor, grid: _Grid, readers: Readers) -> _Chain | None:
    """`real` over the grid's scale, computed from bytes."""
    if found := _dequantized(real):
        return _rescaled(_Chain(_COPY, found[:1]), found[1], grid)
    if readers[real] > 1:
        return None
    if _sums_integers(real) and not real.params.post_ops and not real.params.converts:
        return _product_in_steps(real, grid)
    if real.op == "add":
        return _sum_in_steps(real, grid, readers)
    return _mean_in_steps(real, grid) if real.op in ("reduce", "avg_pool") else None


def _requantized(real: Tensor, grid: _Grid, readers: Readers) -> Tensor | None:
    """`real` as bytes on the grid, if there is a better way than the plain one."""
    if real.op == "reshape" and readers[real] == 1:
        before = _requantized(real.inputs[0], grid, readers)
        return before and reshape(before, real.shape)
    if real.op == "concat" and readers[real] == 1:
        parts = [_requantized(part, grid, readers) for part in real.inputs]
        plain = [stored(divide(part, grid.scale), known(grid.zero, grid.dtype), grid.dtype) for part in real.inputs]
        return concat([new or old for new, old in zip(parts, plain)], real.params) if any(parts) else None
    inner, (low, high) = _unclipped(real, grid) if readers[real] == 1 else (real, (-math.inf, math.inf))
    clips = low > -math.inf or high < math.inf
    if not clips and (found := _dequantized(inner)) and found[1] == grid:
        return found[0]
    if (chain := _in_steps(inner, grid, readers)) is None:
        return None
    chain = chain.clipped(low, high) if clips else chain
    chain = chain.then("round").then("add", grid.zero) if grid.zero else chain  # the store rounds too
    if chain.recipe.definition is REORDER:
        return apply(chain.recipe.changed(dtype=grid.dtype), chain.inputs)
    if chain.recipe.definition.takes_quantized:
        return apply(chain.recipe.changed(out_dtype=grid.dtype), chain.inputs)
    return saturate(apply(*chain), grid.dtype)


def _conversion(tensor: Tensor, readers: Readers) -> Tensor | None:
    found = _quantized(tensor)
    return _requantized(*found, readers) if found else None


RULES: dict[str, Rule] = {"reorder": _conversion}
