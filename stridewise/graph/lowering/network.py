"""Products, convolutions and normalisations."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._symbolic import has_formulas
from ...definitions.conv import CONV, CONV_TRANSPOSE
from ...definitions.matmul import GEMM, MATMUL
from ...definitions.normalization import BATCH_NORM, GROUP_NORM, LAYER_NORM, RMS_NORM
from ...primitives import dtypes
from ...primitives.memory import Dims
from ...primitives.window import padding_pairs, reach_of
from ..expressions.calls import add, binary, call, cast, divide, multiply, reduce, subtract, unary, widened
from ..expressions.einsum import einsum
from ..expressions.tensors import Tensor, axis_of, by_numpy, known
from ..expressions.views import Span, along, expand, pad, reshape, sliced, take, transpose
from ..model import GraphError, Node
from .arithmetic import element_type
from .registry import lowers, unless_among

Ints = Sequence[int] | None
MOST_CONV_RANK = 5
_STASHED = unless_among(stash_type=[1, 10, 11, 16])
"""A norm computes in float32, or in float64 for such an input, whichever float type is asked for."""


def as_weights(b: Tensor, a: Tensor) -> Tensor:
    """The right factor for `a`. Known 16-bit weights stay so, since a product widens them as it reads them."""
    return b if b.value is not None else cast(b, a.dtype)


@lowers("MatMul", alike=0, narrow=["b"])
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return call(MATMUL, a, as_weights(b, a))


@lowers("Gemm", alike=0, narrow=["b"])
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.rank != 2:
        raise GraphError(f"B of shape {b.shape} must be a matrix")
    if a.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        product = multiply(cast(_gemm(a, b, transA=transA, transB=transB), dtypes.FLOAT64), alpha)
        return cast(product if c is None else add(product, multiply(cast(c, dtypes.FLOAT64), beta)), a.dtype)
    return call(GEMM, a, as_weights(b, a), c, alpha=alpha, beta=beta, trans_a=bool(transA), trans_b=bool(transB))


@lowers("Einsum")
def _einsum(*inputs: Tensor, equation: str) -> Tensor:
    return einsum(equation, inputs)


@lowers("Det")
def _det(x: Tensor) -> Tensor:
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise GraphError(f"shape {x.shape} does not end in square matrices")
    return by_numpy(np.linalg.det, (widened(x),), x.shape[:-2], x.dtype)


def window(
    image: Dims, kernel: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    """ONNX's attributes as the primitives' keywords."""
    count = len(kernel)
    stride, dilation = tuple(strides or [1] * count), tuple(dilations or [1] * count)
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        pairs = padding_pairs("same", image, reach_of(tuple(kernel), dilation), stride)
        padding: Any = [pair[:: 1 if auto_pad == "SAME_UPPER" else -1] for pair in pairs]
        if auto_pad == "SAME_UPPER" and has_formulas(padding):  # which the primitive works out for each size
            padding = "same"
    elif auto_pad in ("NOTSET", "VALID", ""):
        pads = pads if pads and auto_pad != "VALID" else [0] * 2 * count
        padding = list(zip(pads[:count], pads[count:], strict=True))
    else:
        raise GraphError(f"auto_pad={auto_pad!r} means nothing")
    return {"stride": stride, "dilation": dilation, "padding": padding}


def window_counts(sizes: Sequence[int], kernel: Sequence[int], form: dict[str, Any]) -> list[int]:
    """How many whole windows fit along each dim. `form` is from `window`, with explicit padding."""
    dims = zip(sizes, form["padding"], reach_of(tuple(kernel), form["dilation"]), form["stride"], strict=True)
    return [(size + sum(pair) - reach) // stride + 1 for size, pair, reach, stride in dims]


def beyond_three_dims(node: Node) -> object:
    return len(node.attributes.get("kernel_shape", ())) > 3 and "it has more than three spatial dims"


def conv_arguments(
    x: Tensor,
    w: Tensor,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> dict[str, Any]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise GraphError(f"kernel_shape {kernel_shape} does not match weights of shape {w.shape}")
    return window(x.shape, w.shape[2:], auto_pad, pads, strides, dilations) | {"groups": group}


def convolved(x: Tensor, w: Tensor, bias: Tensor | None = None, **arguments: Any) -> Tensor:
    """The primitive takes three spatial dims. A further one joins the batch, once for each of its taps."""
    if x.rank <= MOST_CONV_RANK:
        return call(CONV, x, w, bias, **arguments)
    reach = reach_of(w.shape[2:], arguments["dilation"])
    (before, after), *pairs = padding_pairs(arguments["padding"], x.shape, reach, arguments["stride"])
    (stride, *strides), (dilation, *dilations) = arguments["stride"], arguments["dilation"]
    arguments |= {"stride": strides, "dilation": dilations, "padding": pairs}
    x = pad(x, [(0, 0), (0, 0), (before, after)] + [(0, 0)] * len(pairs), known(0, x.dtype))
    swapped = 0, 2, 1, *range(3, x.rank)
    if x.shape[2] < reach[0]:
        raise GraphError(f"the kernel spans {tuple(reach)}, more than the padded x of shape {x.shape}")
    count, terms = (x.shape[2] - reach[0]) // stride + 1, list[Tensor]()
    for tap in range(w.shape[2]):
        read = transpose(sliced(x, {2: Span(tap * dilation, count, stride)}), swapped)
        images = reshape(read, (x.shape[0] * count, *read.shape[2:]))
        terms.append(convolved(images, take(w, known(tap), 2), None if tap else bias, **arguments))
    return transpose(reshape(functools.reduce(add, terms), (x.shape[0], count, *terms[0].shape[1:])), swapped)


@lowers("Conv", alike=0, narrow=["w"], passes_on=conv_arguments)
def _conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **geometry: Any) -> Tensor:
    return convolved(x, as_weights(w, x), bias, **conv_arguments(x, w, **geometry))


@lowers("ConvTranspose", alike=0, unless=beyond_three_dims, passes_on=conv_arguments)
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **geometry: Any,
) -> Tensor:
    arguments, count, auto_pad = conv_arguments(x, w, **geometry), x.rank - 2, geometry.get("auto_pad", "")
    stride, extra = arguments["stride"], output_padding or [0] * count
    reach = reach_of(w.shape[2:], arguments["dilation"])
    if not output_shape and not auto_pad.startswith("SAME"):
        pairs = [(before, after - more) for (before, after), more in zip(arguments["padding"], extra)]
    else:
        sizes = output_shape[-count:] if output_shape else [size * s for size, s in zip(x.shape[2:], stride)]
        pairs = []
        for size, s, r, more, wanted in zip(x.shape[2:], stride, reach, extra, sizes):
            total = (size - 1) * s + r + more - wanted
            before = max(0, total // 2 if auto_pad == "SAME_UPPER" else total - total // 2)
            pairs.append((before, total - before - more))
    # What is missing at the end is output padding as far as the primitive allows, and beyond that only the bias.
    extra = [min(max(0, -after), s - 1) for (_, after), s in zip(pairs, stride)]
    beyond = [(0, max(0, -after) - more) for (_, after), more in zip(pairs, extra)]
    arguments |= {"padding": [(before, max(0, after)) for before, after in pairs], "output_padding": extra}
    if not any(after for _, after in beyond):
        return call(CONV_TRANSPOSE, x, w, bias, **arguments)
    result = pad(call(CONV_TRANSPOSE, x, w, **arguments), [(0, 0), (0, 0), *beyond], known(0, x.dtype))
    return result if bias is None else add(result, along(bias, 1, x.rank))


@lowers("LRN")
def _lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if not x.size:
        return x
    wide = widened(x)
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad(multiply(wide, wide), [(0, 0), (before, after)] + [(0, 0)] * (x.rank - 2), known(0, wide.dtype))
    shifted = [sliced(squares, {1: Span(start, channels)}) for start in range(before + after + 1)]
    total = multiply(functools.reduce(add, shifted), alpha / size)  # which fuses into one pass, in any layout
    return cast(divide(wide, binary("power", add(total, bias), beta)), x.dtype)


class Spread(NamedTuple):
    mean: Tensor
    deviation: Tensor
    """Of each element from the mean."""
    variance: Tensor

    def inverse(self, epsilon: float) -> Tensor:
        """The factor that normalises the deviations."""
        return unary("reciprocal", unary("sqrt", add(self.variance, epsilon)))


def spread_of(x: Tensor, axes: Sequence[int], *, centred: bool = True) -> Spread:
    """Unless `centred`, deviations are from zero."""
    mean = reduce("mean", x, axes)
    deviation = subtract(x, mean) if centred else x
    return Spread(mean, deviation, reduce("mean", multiply(deviation, deviation), axes))


def _trains(node: Node) -> object:
    return any(node.outputs[1:]) and node.opset < 14 and "training before opset 14 is not lowered"


@lowers("BatchNormalization", unless=_trains)
def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    """Without `spatial`, each element of an image has statistics of its own."""
    channels = reshape(x, (x.shape[0], math.prod(x.shape[1:]))) if x.rank == 1 or not spatial else x
    parts, running = [reshape(each, (each.size,)) for each in (mean, variance, scale, bias)], []
    if training_mode:
        batch = spread_of(widened(channels), [0, *range(2, channels.rank)])
        for slot, seen in enumerate((batch.mean, batch.variance)):
            old, parts[slot] = parts[slot], reshape(seen, (seen.size,))
            running.append(add(multiply(old, momentum), multiply(cast(parts[slot], old.dtype), 1 - momentum)))
    return [reshape(call(BATCH_NORM, channels, *parts, eps=epsilon), x.shape), *running]


@lowers("InstanceNormalization")
def _instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return call(GROUP_NORM, x, scale, bias, groups=x.shape[1] or 1, eps=epsilon)


@lowers("GroupNormalization", unless=_STASHED)
def _group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    if opset < 21:  # which has an entry for each group
        each = num_groups, x.shape[1] // num_groups
        scale, bias = (reshape(expand(along(part, 0, 2), each), x.shape[1:2]) for part in (scale, bias))
    return call(GROUP_NORM, x, scale, bias, groups=num_groups, eps=epsilon)


@lowers("LayerNormalization", unless=_STASHED, gives=(0, "float32"))
def _layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    result = call(LAYER_NORM, x, scale, bias, axis=axis, eps=epsilon)
    if outputs == 1:
        return [result]
    spread = spread_of(cast(x, element_type(stash_type)), range(axis_of(axis, x.rank), x.rank))
    return [result, spread.mean, spread.inverse(epsilon)]


@lowers("RMSNormalization", unless=_STASHED)
def _rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return cast(call(RMS_NORM, x, scale, axis=axis, eps=epsilon), scale.dtype)
