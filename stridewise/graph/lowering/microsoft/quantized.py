"""The quantizer's operators. Most dequantize, do the standard operator's work, and quantize again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....definitions.matmul import MATMUL
from ....primitives.dtypes import FLOAT32, INT64
from ...expressions.calls import add, binary, cast, divide, multiply, reduce, subtract, unary, where
from ...expressions.tensors import Tensor, axis_of, known, positions
from ...expressions.views import along, concat, reshape, swap_last_two, take
from ...model import GraphError
from ..network import beyond_three_dims, conv_arguments
from ..quantized import factor, real_product, stored
from ..registry import LOWERINGS
from .attention import ONLY_ON_GPUS, self_attention
from .domain import lowers_own
from .fused import embedded, to_channels_first, to_channels_last
from .heads import part

_Part = Tensor | None
"""A zero point, or another input that may be absent."""


def _standard(op: str) -> Callable[..., Any]:
    """Looked up late, as modules are imported in the order of their names."""
    return lambda *inputs, **attributes: LOWERINGS[op].function(*inputs, **attributes)


def _real(x: Tensor, scale: Tensor, zero_point: _Part = None, axis: int = 1) -> Tensor:
    return _standard("DequantizeLinear")(x, scale, zero_point, axis=axis)


def _quantized(real: Tensor, scale: Tensor, zero_point: _Part, like: Tensor) -> Tensor:
    steps = divide(real, reshape(scale, ()))
    return stored(steps, zero_point and reshape(zero_point, ()), zero_point.dtype if zero_point else like.dtype)


@lowers_own("QuantizeLinear", gives=(2,))
def _quantize(x: Tensor, scale: Tensor, zero_point: _Part = None, *, axis: int = 1) -> Tensor:
    return _standard("QuantizeLinear")(x, scale, zero_point, axis=axis)


@lowers_own("DequantizeLinear", gives=(1,))
def _dequantize(x: Tensor, scale: Tensor, zero_point: _Part = None, *, axis: int = 1) -> Tensor:
    return _real(x, scale, zero_point, axis)


def _binary(
    operation: Callable[[Tensor, Tensor], Tensor],
    a: Tensor,
    a_scale: Tensor,
    a_zero: _Part,
    b: Tensor,
    b_scale: Tensor,
    b_zero: _Part,
    scale: Tensor,
    zero_point: _Part = None,
) -> Tensor:
    return _quantized(operation(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero_point, a)


lowers_own("QLinearAdd")(partial(_binary, add))
lowers_own("QLinearMul")(partial(_binary, multiply))


@lowers_own("QLinearWhere", gives=(1,))
def _where(condition: Tensor, *operands: Any) -> Tensor:
    return _binary(partial(where, condition), *operands)


@lowers_own("QLinearConcat", gives=(1,))
def _concat(scale: Tensor, zero_point: Tensor, *operands: Any, axis: int) -> Tensor:
    if not operands or len(operands) % 3:
        raise GraphError("each of its tensors must come with a scale and a zero point")
    parts = [
        _quantized(_real(*operands[at : at + 3]), scale, zero_point, zero_point) for at in range(0, len(operands), 3)
    ]
    return concat(parts, axis_of(axis, parts[0].rank))


def _unary(op: str, work: Callable[..., Tensor]) -> None:
    """Registers an operator on one tensor. `work` takes that in real units, and the attributes."""

    def lower(
        x: Tensor, x_scale: Tensor, x_zero: _Part, scale: Tensor, zero_point: _Part = None, **attributes: Any
    ) -> Tensor:
        return _quantized(work(_real(x, x_scale, x_zero), **attributes), scale, zero_point, x)

    lowers_own(op, passes_on=work)(lower)


def _sigmoid(x: Tensor) -> Tensor:
    return unary("sigmoid", x)


def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return unary("leaky_relu", x, alpha=alpha)


def _mean(x: Tensor, *, axes: list[int], keepdims: int) -> Tensor:
    return _standard("ReduceMean")(x, axes, keepdims=keepdims)


def _global_average(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return reduce("mean", x, range(1, x.rank - 1) if channels_last else range(2, x.rank))


def _average(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    channels_last: int = 0,
) -> Tensor:
    geometry = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "ceil_mode": ceil_mode, "pads": pads}
    pool = partial(_standard("AveragePool"), strides=strides, count_include_pad=count_include_pad, **geometry)
    images = to_channels_first(x) if channels_last else x
    result = pool(images)
    if ceil_mode and count_include_pad and auto_pad == "NOTSET":  # unlike AveragePool, it counts all of a last window
        count = len(kernel_shape)
        before = (pads or [0] * count)[:count]
        dims = zip(result.shape[2:], strides or [1] * count, kernel_shape, images.shape[2:], before)
        after = [max(0, (outputs - 1) * stride + size - inputs - lead) for outputs, stride, size, inputs, lead in dims]
        result = pool(images, ceil_mode=0, pads=[*before, *after])
    return to_channels_last(result) if channels_last else result


_unary("QLinearSigmoid", _sigmoid)
_unary("QLinearLeakyRelu", _leaky_relu)
_unary("QLinearReduceMean", _mean)
_unary("QLinearGlobalAveragePool", _global_average)
_unary("QLinearAveragePool", _average)


@lowers_own("QLinearSoftmax")
def _softmax(
    x: Tensor, x_scale: Tensor, x_zero: _Part, scale: Tensor, zero_point: _Part, *, axis: int = -1, softmax_opset: int
) -> Tensor:
    """`softmax_opset` is that of the Softmax which it replaced. The importer renames it from `opset`."""
    weights = _standard("Softmax")(_real(x, x_scale), axis=axis, opset=softmax_opset)
    return _quantized(weights, scale, zero_point, x)


@lowers_own("QLinearConv", unless=beyond_three_dims, passes_on=conv_arguments, gives=(7,))
def _conv(x: Tensor, *others: Tensor, channels_last: int = 0, **geometry: Any) -> Tensor:
    result = _standard("QLinearConv")(to_channels_first(x) if channels_last else x, *others, **geometry)
    return to_channels_last(result) if channels_last else result


@lowers_own("QGemm", gives=(8,))
def _gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: _Part,
    b: Tensor,
    b_scale: Tensor,
    b_zero: _Part = None,
    c: _Part = None,
    scale: _Part = None,
    zero_point: _Part = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` is added to the sums of integers, so `alpha` scales it too."""
    a_scale = multiply(reshape(a_scale, ()), alpha)
    left = factor(swap_last_two(a) if transA else a, a_scale, a_zero, -2)
    right = factor(swap_last_two(b) if transB else b, b_scale, b_zero, -1)
    real = real_product(MATMUL, left, right, c and multiply(cast(c, FLOAT32), multiply(a_scale, b_scale)))
    return _quantized(real, scale, zero_point, a) if scale else real


@lowers_own("MatMulIntegerToFloat", gives=(2,))
def _product_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: _Part = None,
    b_zero: _Part = None,
    bias: _Part = None,
) -> Tensor:
    """A vector for the scale of `a` runs along the columns, as the Mul does that this operator replaced."""
    if bias and a_scale.rank > 1:  # which ONNX Runtime applies last of all
        unscaled = _product_to_float(a, b, known(1, FLOAT32), b_scale, a_zero=a_zero, b_zero=b_zero, bias=bias)
        return multiply(unscaled, a_scale)
    by_column = a_scale.rank == 1 and a_scale.size != 1
    left = factor(a, None if by_column else a_scale, a_zero, -2)
    right = factor(b, multiply(a_scale, b_scale) if by_column else b_scale, b_zero, -1)
    return real_product(MATMUL, left, right, bias)


@lowers_own("DynamicQuantizeMatMul")
def dynamic_product(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: _Part = None, bias: _Part = None) -> Tensor:
    values, a_scale, a_zero = _standard("DynamicQuantizeLinear")(a)
    return _product_to_float(values, b, a_scale, b_scale, a_zero=a_zero, b_zero=b_zero, bias=bias)


@lowers_own("QAttention", unless=ONLY_ON_GPUS, passes_on=self_attention, gives=(2,))
def _attention(
    x: Tensor,
    weights: Tensor,
    projection_bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: _Part = None,
    x_zero: _Part = None,
    weight_zero: _Part = None,
    past: _Part = None,
    **attributes: Any,
) -> list[Tensor]:
    projected = _product_to_float(
        x, weights, x_scale, weight_scale, a_zero=x_zero, b_zero=weight_zero, bias=projection_bias
    )
    return self_attention(projected, mask, past, **attributes)


@lowers_own("QEmbedLayerNormalization", gives=("float32", "int32"))
def _embed_norm(tokens: Tensor, segment_ids: _Part, *rest: Any, epsilon: float = 1e-12) -> list[Tensor]:
    """`rest` has five tensors (the tables of words, positions and segments, gamma and beta), the mask, and then the
    scales and the zero points of the five."""
    if len(rest) != 16:
        raise GraphError(f"it takes 18 inputs, not {len(rest) + 2}")
    (words, places, segments, gamma, beta, mask), scales, zeros = rest[:6], rest[6:11], rest[11:]
    rows = take(words, tokens, 0), part(places, 0, 0, tokens.shape[1]), segment_ids and take(segments, segment_ids, 0)
    *lookups, gamma, beta = (x and _real(x, scale, zero) for x, scale, zero in zip((*rows, gamma, beta), scales, zeros))
    assert gamma and beta
    return embedded(lookups, gamma, beta, mask, epsilon)


@lowers_own("NhwcMaxPool", unless=beyond_three_dims)
def _max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    geometry = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "ceil_mode": ceil_mode, "dilations": dilations}
    (largest,) = _standard("MaxPool")(to_channels_first(x), pads=pads, strides=strides, outputs=1, **geometry)
    return to_channels_last(largest)


def _dynamically_rounded(x: Tensor) -> Tensor:
    return _real(*_standard("DynamicQuantizeLinear")(x))


@lowers_own("DynamicQuantizeLSTM", waits=True)
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *rest: Any,
    hidden_size: int = 0,
    direction: str = "forward",
    input_forget: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> list[Tensor]:
    """`rest` has LSTM's five optional inputs, then the scale and the zero point of `w` and of `r`.

    The weights are (directions, depth, gates). They are expanded, and the other factors rounded to what bytes hold.
    """

    def expanded(weights: Tensor, *parts: Tensor) -> Tensor:
        scale, zero_point = (reshape(each, (each.shape[0], 1, each.size // each.shape[0])) for each in parts)
        return swap_last_two(multiply(subtract(cast(weights, FLOAT32), cast(zero_point, FLOAT32)), scale))

    if len(rest) != 9 or not all(rest[5:]):
        raise GraphError("it takes 12 inputs, of which the last four are needed")
    if lengths := rest[1]:  # steps that no item has are outside the range that is quantized
        longest = reduce("max", cast(lengths, INT64), [0])
        x = where(binary("less", along(positions(x.shape[0]), 0, 3), longest), x, known(0, x.dtype))
    inputs = _dynamically_rounded(x), expanded(w, *rest[5:7]), expanded(r, *rest[7:]), *rest[:5]
    functions = {"activations": activations, "activation_alpha": activation_alpha, "activation_beta": activation_beta}
    cell = {"hidden_size": hidden_size, "input_forget": input_forget, "clip": clip, "rounds_hidden": True}
    return _standard("LSTM")(*inputs, direction=direction, **functions, **cell)
