"""Operators on quantized tensors."""

from collections.abc import Collection, Sequence
from typing import Any

from ...definitions.conv import CONV
from ...definitions.matmul import MATMUL
from ...definitions.reduce import EXTENT, REDUCE
from ...primitives import dtypes
from ...primitives.definition import Definition
from ...primitives.dtypes import FLOAT32, INT32, UINT8, DType
from ...primitives.quantized import Scheme
from ..expressions.calls import (
    add,
    apply,
    binary,
    call,
    cast,
    describe,
    divide,
    multiply,
    reduce,
    saturate,
    subtract,
    unary,
    where,
)
from ..expressions.tensors import Tensor, axis_of, known, positions
from ..expressions.views import Span, along, concat, reshape, sliced, swap_last_two, take, with_rank
from ..model import GraphError
from .arithmetic import ELEMENT_TYPES, element_type
from .network import MOST_CONV_RANK, conv_arguments, convolved
from .registry import LOWERINGS, lowers, unless_among

INTEGER_PRODUCTS = {"MatMulInteger": "sw.MatMulIntegerToFloat", "ConvInteger": "sw.ConvIntegerToFloat"}
"""What each becomes together with a Cast to float32 of its result."""
QUANTIZED_PRODUCTS = {"MatMul": "sw.QuantizedMatMul", "Gemm": "sw.QuantizedGemm", "Conv": "sw.QuantizedConv"}
"""What each becomes together with the DequantizeLinear of its factors. The inputs are then the values, the scale and
the zero point of each factor, and any bias. The attribute `axes` has that of each DequantizeLinear."""

_PLAIN_TYPES = unless_among(output_dtype=[0, *ELEMENT_TYPES], precision=[0, *ELEMENT_TYPES])


def _is_zero(zero_point: Tensor | None) -> bool:
    return zero_point is None or (zero_point.value is not None and not zero_point.value.any())


def _spread(part: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point, shaped to broadcast to `x`."""
    if part.size == 1:
        return reshape(part, ())
    axis = axis_of(axis, x.rank)
    if block_size:
        blocks = *x.shape[:axis], -(-x.shape[axis] // block_size), *x.shape[axis + 1 :]
        if part.shape != blocks:
            raise GraphError(
                f"a scale or zero point for blocks of {block_size} must have shape {blocks}, not {part.shape}"
            )
        return take(part, binary("floor_divide", positions(x.shape[axis]), block_size), axis)
    if part.shape != x.shape[axis : axis + 1]:
        raise GraphError(f"a scale or zero point of shape {part.shape} does not fit axis {axis} of shape {x.shape}")
    return along(part, axis, x.rank)


def stored(steps: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """Rounding comes before the zero point, as an odd one would turn ties the other way."""
    if zero_point is not None and not _is_zero(zero_point):
        steps = add(unary("round", cast(steps, dtypes.widened(steps.dtype))), cast(zero_point, FLOAT32))
    return saturate(steps, dtype)


@lowers("QuantizeLinear", unless=_PLAIN_TYPES)
def _quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero_point.dtype if zero_point else element_type(output_dtype) if output_dtype else UINT8
    real = element_type(precision) if precision else scale.dtype if dtypes.kind(scale.dtype) == "f" else dtypes.FLOAT64
    steps = divide(cast(x, real), cast(_spread(scale, x, axis, block_size), real))
    return stored(steps, zero_point and _spread(zero_point, x, axis, block_size), dtype)


@lowers("DequantizeLinear", unless=_PLAIN_TYPES)
def _dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x if x.dtype.itemsize <= 2 else cast(x, FLOAT32)  # narrow integers promote to float32 by themselves
    if zero_point is not None and not _is_zero(zero_point):
        steps = subtract(steps, cast(_spread(zero_point, x, axis, block_size), FLOAT32))
    real = multiply(steps, cast(_spread(scale, x, axis, block_size), FLOAT32))
    return cast(real, element_type(output_dtype) if output_dtype else scale.dtype)


def _extent(x: Tensor) -> Tensor:
    """-min and max, along the first dim."""
    if x.dtype == FLOAT32:
        return call(REDUCE, x, op=EXTENT, keepdims=True)
    return concat([unary("negative", reduce("min", x, range(x.rank))), reduce("max", x, range(x.rank))], 0)


@lowers("DynamicQuantizeLinear")
def _dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    extent = binary("maximum", _extent(x if x.rank else reshape(x, (1,))), 0)
    below, above = (reshape(sliced(extent, {0: Span(index, 1)}), ()) for index in (0, 1))
    span = add(above, below)
    scale = where(binary("equal", span, 0), known(1, x.dtype), divide(span, 255))
    zero = unary("round", binary("minimum", divide(below, scale), 255))
    return [stored(divide(x, scale), zero, UINT8), scale, saturate(zero, UINT8)]


Factor = tuple[Tensor, Tensor | None, Tensor | None]
"""Values, scale and zero point; the last two broadcast to the first."""


def real_product(definition: Definition, a: Factor, b: Factor, bias: Tensor | None, **arguments: Any) -> Tensor:
    """On the quantized primitive, which sums integers and gives float32. `a` may instead be floats without a scale."""
    if definition is CONV and a[0].rank > MOST_CONV_RANK:
        return convolved(_real(*a), _real(*b), bias, **arguments)
    schemes, parts = list[Scheme | None](), []
    for values, scale, zero_point in (a, b):
        if values.dtype == FLOAT32 and scale is None:
            schemes.append(None)
            continue
        own = [cast(scale or known(1), FLOAT32)] + ([] if zero_point is None or _is_zero(zero_point) else [zero_point])
        own = [with_rank(part, values.rank) for part in own]
        varying = {dim for part in own for dim, size in enumerate(part.shape) if size != 1}
        if any(part.shape[dim] not in (1, values.shape[dim]) for part in own for dim in varying):
            raise GraphError(f"a scale or zero point does not fit values of shape {values.shape}")
        if len(varying) > 1:
            return call(definition, _real(*a), _real(*b), bias, **arguments)
        schemes.append(Scheme(min(varying, default=None), None, 8, len(own) > 1))
        parts += own
    tensors = [a[0], b[0], *([bias] if bias else [])]
    return apply(describe(definition, tensors, arguments)._replace(schemes=tuple(schemes)), tensors + parts)


def _real(values: Tensor, scale: Tensor | None, zero_point: Tensor | None, dtype: DType = FLOAT32) -> Tensor:
    steps = cast(values, dtype) if zero_point is None else subtract(cast(values, dtype), cast(zero_point, dtype))
    return steps if scale is None else multiply(steps, cast(scale, dtype))


def _exact_product(definition: Definition, a: Factor, b: Factor, **arguments: Any) -> Tensor:
    if definition is CONV and a[0].rank > MOST_CONV_RANK:
        return convolved(_real(*a, INT32), _real(*b, INT32), **arguments)
    plain = _is_zero(a[2]) and _is_zero(b[2])
    return call(definition, *[each[0] if plain else _real(*each, INT32) for each in (a, b)], **arguments)


def factor(values: Tensor, scale: Tensor | None, zero_point: Tensor | None, axis: int) -> Factor:
    """A vector runs along `axis`."""
    scale, zero_point = (
        _spread(part, values, axis, 0) if part and (part.rank == 1 or part.size == 1) else part
        for part in (scale, zero_point)
    )
    return values, scale, zero_point


@lowers("MatMulInteger")
def _matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _exact_product(MATMUL, factor(a, None, a_zero, -2), factor(b, None, b_zero, -1))


@lowers(INTEGER_PRODUCTS["MatMulInteger"])
def _matmul_to_float(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return real_product(MATMUL, factor(a, None, a_zero, -2), factor(b, None, b_zero, -1), None)


@lowers("ConvInteger", passes_on=conv_arguments)
def _conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    factors = factor(x, None, x_zero, 1), factor(w, None, w_zero, 0)
    return _exact_product(CONV, *factors, **conv_arguments(x, w, **geometry))


@lowers(INTEGER_PRODUCTS["ConvInteger"], passes_on=conv_arguments)
def _conv_to_float(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    factors = factor(x, None, x_zero, 1), factor(w, None, w_zero, 0)
    return real_product(CONV, *factors, None, **conv_arguments(x, w, **geometry))


def _requantized(real: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if scale.size == zero_point.size == 1:
        scale, zero_point = reshape(scale, ()), reshape(zero_point, ())
    return stored(divide(real, cast(scale, FLOAT32)), zero_point, zero_point.dtype)


@lowers("QLinearMatMul")
def _qlinear_matmul(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    real = real_product(MATMUL, factor(a, a_scale, a_zero, -2), factor(b, b_scale, b_zero, -1), None)
    return _requantized(real, scale, zero_point)


@lowers("QLinearConv", passes_on=conv_arguments)
def _qlinear_conv(*inputs: Tensor, **geometry: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, *biases = inputs
    bias = multiply(cast(biases[0], FLOAT32), multiply(x_scale, w_scale)) if biases else None
    factors = factor(x, x_scale, x_zero, 1), factor(w, w_scale, w_zero, 0)
    return _requantized(real_product(CONV, *factors, bias, **conv_arguments(x, w, **geometry)), scale, zero_point)


def _joined_factors(inputs: Sequence[Tensor | None], axes: Sequence[int]) -> tuple[Factor, Factor, Tensor | None]:
    """The two factors and the bias of one of `QUANTIZED_PRODUCTS`."""
    padded: list[Any] = [*inputs, None, None]
    a, b = (
        (values, scale and _spread(scale, values, axis, 0), zero_point and _spread(zero_point, values, axis, 0))
        for (values, scale, zero_point), axis in zip((padded[:3], padded[3:6]), axes)
    )
    return a, b, padded[6]


def _is_summable(factor: Factor, summed: Collection[int]) -> bool:
    """Whether it is bytes, with a scale and a zero point that stay the same along the dims `summed`."""
    values, scale, zero_point = factor
    if not dtypes.is_byte(values.dtype) or scale is None or (zero_point and zero_point.dtype != values.dtype):
        return False
    return all([part.shape[dim] == 1 for part in (scale, zero_point) if part and part.rank for dim in summed])


def _multiplies_bytes(a: Factor, b: Factor) -> bool:
    """Whether kernels take two matrices as they are. `jit:dequant` takes floats by bytes, four at a time."""
    is_weight = b[0].value is not None and b[0].rank == 2
    by_floats = a[1] is None and a[0].dtype == FLOAT32 and is_weight and b[0].shape[0] % 4 == 0
    return (by_floats or _is_summable(a, [-1])) and _is_summable(b, [-min(b[0].rank, 2)])


def _in_floats(op: str, a: Factor, b: Factor, *bias: Tensor | None, **attributes: Any) -> Tensor:
    left = a[0] if a[1] is None else _real(*a)
    if left.dtype != FLOAT32:
        raise GraphError(f"its operands must have one type, not float32 and {left.dtype}")
    return LOWERINGS[op].function(left, _real(*b), *bias, **attributes)


@lowers(QUANTIZED_PRODUCTS["MatMul"])
def _quantized_matmul(*inputs: Tensor | None, axes: list[int]) -> Tensor:
    a, b, _ = _joined_factors(inputs, axes)
    if not _multiplies_bytes(a, b):
        return _in_floats("MatMul", a, b)
    return real_product(MATMUL, a, b, None)


def _transposed(factor: Factor) -> Factor:
    values, *parts = factor
    scale, zero_point = (part and swap_last_two(with_rank(part, 2)) for part in parts)
    return swap_last_two(values), scale, zero_point


@lowers(QUANTIZED_PRODUCTS["Gemm"])
def _quantized_gemm(
    *inputs: Tensor | None, axes: list[int], alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b, c = _joined_factors(inputs, axes)
    if a[0].rank == b[0].rank == 2 and (c is None or c.dtype == FLOAT32):
        left, right = (_transposed(each) if transposes else each for each, transposes in ((a, transA), (b, transB)))
        if _multiplies_bytes(left, right):
            values, scale, zero_point = right
            bias = None if c is None or not beta else c if beta == 1 else multiply(c, beta)
            return real_product(MATMUL, left, (values, scale and multiply(scale, alpha), zero_point), bias)
    return _in_floats("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@lowers(QUANTIZED_PRODUCTS["Conv"], passes_on=conv_arguments)
def _quantized_conv(*inputs: Tensor | None, axes: list[int], **geometry: Any) -> Tensor:
    x, w, bias = _joined_factors(inputs, axes)
    if not _is_summable(x, range(x[0].rank)) or not _is_summable(w, range(1, w[0].rank)):
        return _in_floats("Conv", x, w, bias, **geometry)
    return real_product(CONV, x, w, bias, **conv_arguments(x[0], w[0], **geometry))
