"""What the optimiser makes of norms, activations and products."""

import functools
from collections.abc import Sequence
from typing import Any

from ....definitions.conv import CONV
from ....definitions.matmul import MATMUL
from ....definitions.normalization import GROUP_NORM, LAYER_NORM, RMS_NORM
from ....primitives.dtypes import FLOAT32, INT32
from ....primitives.errors import unknown
from ...expressions.calls import add, binary, call, cast, multiply, reduce, unary
from ...expressions.tensors import Tensor, axis_of, known
from ...expressions.views import Span, along, expand, reshape, sliced, swap_last_two, take, transpose
from ...model import GraphError, Node
from ..network import as_weights, beyond_three_dims, conv_arguments, spread_of
from ..registry import LOWERINGS, lowers
from .domain import lowers_own

_ACTIVATIONS = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softplus": (), "Softsign": (), "HardSwish": (), "Elu": ("alpha",),
    "Celu": ("alpha",), "LeakyRelu": ("alpha",), "ThresholdedRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"), "Clip": ("min", "max"), "ScaledTanh": ("alpha", "beta"),
    "ParametricSoftplus": ("alpha", "beta"),
}  # fmt: skip
"""The standard operators that can be fused, with their attributes."""


def _plus(x: Tensor, *others: Tensor | None) -> Tensor:
    return functools.reduce(add, filter(None, others), x)


def to_channels_first(x: Tensor) -> Tensor:
    return transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def to_channels_last(x: Tensor) -> Tensor:
    return transpose(x, (0, *range(2, x.rank), 1))


@lowers_own("Gelu", "BiasGelu")
def _gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return unary("gelu", _plus(x, bias))


@lowers_own("FastGelu")
def _fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return unary("gelu", _plus(x, bias), approximate="tanh")


@lowers_own("QuickGelu")
def _quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return LOWERINGS["Swish"].function(x, alpha=alpha)


@lowers_own("BiasSplitGelu")
def _bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    total, half = add(x, bias), x.shape[-1] // 2
    left, right = (sliced(total, {x.rank - 1: Span(start, half)}) for start in (0, half))
    return multiply(unary("gelu", right), left)


@lowers_own("BiasAdd")
def _bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return _plus(x, bias, skip)


def _statistics(x: Tensor, axis: int, epsilon: float, centred: bool) -> list[Tensor]:
    """The mean, or zeros, and the reciprocal of the deviation from that. Only training needs them."""
    spread = spread_of(cast(x, FLOAT32), range(axis_of(axis, x.rank), x.rank), centred=centred)
    return [spread.mean if centred else expand(known(0, FLOAT32), spread.mean.shape), spread.inverse(epsilon)]


@lowers("SimplifiedLayerNormalization", gives=(1, "float32"))
def _simplified_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, outputs: int
) -> list[Tensor]:
    result = cast(call(RMS_NORM, x, scale, axis=axis, eps=epsilon), scale.dtype)
    return [result] if outputs == 1 else [result, _statistics(x, axis, epsilon, centred=False)[1]]


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    total = _plus(x, bias, skip)
    if total.shape != x.shape:
        raise GraphError(f"skip of shape {skip.shape} and any bias must broadcast to the input's shape {x.shape}")
    return total


def _with_sum(result: Tensor, total: Tensor, *, epsilon: float, centred: bool, wanted: Sequence[str]) -> list[Any]:
    """A skip norm's four outputs: the result, two statistics if they are `wanted`, and the sum before the norm."""
    statistics = _statistics(total, -1, epsilon, centred) if any(wanted[1:3]) else [None, None]
    return [result, *statistics, total]


@lowers_own("SkipLayerNormalization", gives=(0, "float32", "float32", 0))
def _skip_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Any]:
    total = _skipped(x, skip, bias)
    result = call(LAYER_NORM, total, gamma, beta, eps=epsilon)
    return _with_sum(result, total, epsilon=epsilon, centred=True, wanted=node.outputs)


@lowers_own("SkipSimplifiedLayerNormalization", gives=(0, "float32", "float32", 0))
def _skip_simplified_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12, node: Node
) -> list[Any]:
    total = _skipped(x, skip, bias)
    result = call(RMS_NORM, total, gamma, eps=epsilon)
    return _with_sum(result, total, epsilon=epsilon, centred=False, wanted=node.outputs)


def embedded(
    lookups: Sequence[Tensor | None], gamma: Tensor, beta: Tensor, mask: Tensor | None, epsilon: float
) -> list[Tensor]:
    """The norm of the sum of what was looked up, how many tokens each text has that are not masked, and the sum."""
    total = _plus(*lookups)  # type: ignore[arg-type]
    counts = reduce("sum", cast(binary("equal", mask, 1), INT32), [1]) if mask else known(0, INT32)
    lengths = expand(reshape(counts, counts.shape[:1]), total.shape[:1])
    return [call(LAYER_NORM, total, gamma, beta, eps=epsilon), lengths, total]


@lowers_own("EmbedLayerNormalization", narrow=["words", "places", "segments"], gives=(2, "int32", 2))
def _embed_norm(
    tokens: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Tensor]:
    length = tokens.shape[1]
    if not position_ids and length > places.shape[0]:
        raise GraphError(f"it has {places.shape[0]} positions, but the input has {length}")
    at = take(places, position_ids, 0) if position_ids else sliced(places, {0: Span(0, length)})
    lookups = [take(words, tokens, 0), at, segment_ids and segments and take(segments, segment_ids, 0)]
    return embedded([each and cast(each, gamma.dtype) for each in lookups], gamma, beta, mask, epsilon)


@lowers_own("GroupNorm", "SkipGroupNorm")
def _skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Tensor]:
    """`activation` is 1 for SiLU. A `skip` of rank 2 has an entry for each item and channel."""
    images = to_channels_first(x) if channels_last else x
    if skip:
        spread = reshape(skip, skip.shape + (1,) * (x.rank - 2)) if skip.rank == 2 else None
        images = add(images, spread or (to_channels_first(skip) if channels_last else skip))
    images = _plus(images, bias and along(bias, 1, x.rank))
    result = cast(call(GROUP_NORM, images, gamma, beta, groups=groups, eps=epsilon), x.dtype)
    results = [unary("silu", result) if activation else result, images]
    return list(map(to_channels_last, results)) if channels_last else results


def _activated(x: Tensor, activation: str, parameters: dict[str, float]) -> Tensor:
    if not activation:
        return x
    if activation not in _ACTIVATIONS or activation not in LOWERINGS:
        raise GraphError(unknown("activation", activation, _ACTIVATIONS))
    given = {name: value for name, value in parameters.items() if name in _ACTIVATIONS[activation]}
    return LOWERINGS[activation].function(x, **given)


@lowers_own("FusedConv", unless=beyond_three_dims, passes_on=conv_arguments)
def _fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    result = _plus(call(CONV, x, w, bias, **conv_arguments(x, w, **geometry)), addend)
    return _activated(result, activation, dict(zip(_ACTIVATIONS.get(activation, ()), activation_params)))


@lowers_own("NhwcConv", unless=beyond_three_dims, passes_on=conv_arguments)
def _nhwc_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **geometry: Any) -> Tensor:
    return to_channels_last(_fused_conv(to_channels_first(x), to_channels_first(w), bias, **geometry))


@lowers_own("FusedGemm", narrow=["b"], passes_on=LOWERINGS["Gemm"].function)
def _fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **gemm: Any,
) -> Tensor:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in parameters.items() if value is not None}
    return _activated(LOWERINGS["Gemm"].function(a, b, c, **gemm), activation, given)


@lowers_own("FusedMatMul", "TransposeMatMul", narrow=["b"])
def _fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """With `transBatch`, the first dim is that of the rows, and those up to the last are the batch."""

    def arranged(x: Tensor, rows_first: int, swapped: int) -> Tensor:
        x = transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1)) if rows_first else x
        return swap_last_two(x) if swapped and x.rank > 1 else x

    product = call(MATMUL, arranged(a, transBatchA, transA), arranged(as_weights(b, a), transBatchB, transB))
    return product if alpha == 1 else multiply(product, alpha)  # in this form it can be recognised as attention
