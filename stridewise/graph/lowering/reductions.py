"""Operators that combine elements along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...definitions.cumsum import CUMSUM
from ...definitions.softmax import LOG_SOFTMAX, SOFTMAX
from ...primitives import dtypes
from ..expressions.calls import add, binary, call, cast, divide, multiply, reduce, subtract, unary, where
from ..expressions.tensors import Tensor, axis_of, by_numpy, known
from ..expressions.views import Span, concat, filled, reshape, sliced
from .indexing import lines_of
from .network import spread_of
from .registry import lowers, only, unless_among
from .shapes import distinct_axes

Reducer = Callable[[Tensor, list[int]], Tensor]


def _in_floats(x: Tensor) -> Tensor:
    return cast(x, dtypes.widened(x.dtype) if dtypes.kind(x.dtype) == "f" else dtypes.FLOAT64)


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    x = _in_floats(x)
    most = float(np.finfo(x.dtype).max)
    peak = unary("clip", reduce("max", x, axes), low=-most, high=most)
    return add(unary("log", reduce("sum", unary("exp", subtract(x, peak)), axes)), peak)


_REDUCERS: dict[str, Reducer] = {
    **{f"Reduce{op.title()}": partial(reduce, op) for op in ("sum", "max", "min", "prod", "l1", "l2")},
    "ReduceMean": lambda x, axes: reduce("mean" if x.size else "sum", x, axes),
    "ReduceSumSquare": lambda x, axes: reduce("sum", multiply(x, x), axes),
    "ReduceLogSum": lambda x, axes: unary("log", reduce("sum", _in_floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(
    reducer: Reducer, x: Tensor, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    dims = distinct_axes(axes, x.rank) or ([] if noop_with_empty_axes else list(range(x.rank)))
    result = cast(reducer(x, dims), x.dtype)
    return result if keepdims else reshape(result, [size for dim, size in enumerate(x.shape) if dim not in dims])


for _op, _reducer in _REDUCERS.items():
    lowers(_op, static=["axes"])(partial(_reduction, _reducer))


@lowers("GlobalAveragePool")
def _global_average_pool(x: Tensor) -> Tensor:
    return reduce("mean", x, range(2, x.rank))


@lowers("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return reduce("max", x, range(2, x.rank))


@lowers("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return binary("power", reduce("sum", binary("power", unary("abs", x), p), range(2, x.rank)), 1 / p)


@lowers("MeanVarianceNormalization")
def _mean_variance_normalization(
    x: Tensor,
    *,
    axes: list[int] | None = None,
    epsilon: float = 1e-9,
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Tensor:
    """The last two attributes are from before opset 9."""
    dims = distinct_axes([0, 2, 3] if axes is None else axes, x.rank)
    dims = dims if dims and not across_channels else list(range(x.rank))
    _, deviation, variance = spread_of(_in_floats(x), dims)
    return cast(divide(deviation, add(unary("sqrt", variance), epsilon)) if normalize_variance else deviation, x.dtype)


@lowers("LpNormalization", unless=unless_among(p=[2, 1]))
def _lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = reduce(f"l{p}", x, [axis_of(axis, x.rank)])
    return divide(x, where(binary("equal", norm, 0), known(1, x.dtype), norm))


def _softmax(definition: Any, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    lines, dim = lines_of(x, axis, opset)
    return reshape(call(definition, lines, axis=dim), x.shape)


lowers("Softmax")(partial(_softmax, SOFTMAX))
lowers("LogSoftmax")(partial(_softmax, LOG_SOFTMAX))


def _accumulated(x: np.ndarray, operation: np.ufunc, axis: int, exclusive: bool, reverse: bool) -> np.ndarray:
    lines = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    totals = operation.accumulate(lines, dtype=dtypes.widened(x.dtype))
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], operation.identity), totals[:-1]])
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


def _cumulative(operation: np.ufunc, x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    dim = axis_of(only(axis), x.rank)
    return by_numpy(_accumulated, (x,), x.shape, x.dtype, operation, dim, bool(exclusive), bool(reverse))


@lowers("CumSum", static=["axis"])
def _cumsum(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    dim = axis_of(only(axis), x.rank)
    size = x.shape[dim]
    if (exclusive or reverse) and not x.size:
        return x
    backwards = {dim: Span(size - 1, size, -1)} if reverse else {}
    sums = cast(call(CUMSUM, sliced(x, backwards), axis=dim), x.dtype)
    if exclusive:
        zeros = filled((*x.shape[:dim], 1, *x.shape[dim + 1 :]), 0, x)
        sums = concat([zeros, sliced(sums, {dim: Span(0, size - 1)})], dim)
    return sliced(sums, backwards)


lowers("CumProd", static=["axis"])(partial(_cumulative, np.multiply))
