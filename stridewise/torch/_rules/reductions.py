"""Reductions, softmax and running sums."""

import math
from functools import partial
from typing import Any

from ..._symbolic import maximum
from ...definitions.batch_statistics import BATCH_STATISTICS
from ...definitions.cumsum import CUMSUM
from ...definitions.reduce import REDUCE
from ...definitions.softmax import LOG_SOFTMAX, SOFTMAX
from ...graph.expressions.calls import call, cast, divide, multiply, reduce, unary
from ...graph.expressions.tensors import Tensor
from ...graph.expressions.views import reshape
from ...primitives.definition import Definition
from .registry import Result, as_type, dims_of, require, rows_of, translates


def _reduction(op: str, result: Result, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """With `dtype`, the terms are rounded to that first."""
    return reshape(reduce(op, cast(cast(x, result.dtype), result.wide), dims_of(dim, x)), result.shape)


for _op, _names in {
    "sum": "sum", "mean": "mean", "prod": "prod", "max": "amax max.default", "min": "amin min.default",
    "logsumexp": "logsumexp", "any": "any.default any.dim", "all": "all.default all.dim",
}.items():  # fmt: skip
    translates(_names)(partial(_reduction, _op))


def _position(op: str, result: Result, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return reshape(call(REDUCE, x, op=op, axis=dims_of(dim, x)), result.shape)


def _extreme(op: str, result: Result, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    return [_reduction(op, result, x, dim), _position(f"arg{op}", result, x, dim)]


for _op in "max", "min":
    translates(f"arg{_op}")(partial(_position, f"arg{_op}"))
    translates(f"{_op}.dim")(partial(_extreme, _op))


@translates("var.correction")
def _variance(result: Result, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    correction, count = 1 if correction is None else correction, math.prod([x.shape[each] for each in dims_of(dim, x)])
    require(correction == int(correction), "its correction is a fraction")
    spread, sizes = _reduction("var", result, x, dim), (count, maximum(count - int(correction), 0))
    return multiply(spread, divide(*[as_type(each, result.wide) for each in sizes])) if correction else spread


@translates("std.correction")
def _deviation(result: Result, *arguments: Any, **keywords: Any) -> Tensor:
    return unary("sqrt", _variance(result, *arguments, **keywords))


@translates("var_mean.correction")
def _variance_and_mean(result: Result, x: Tensor, dim: Any = None, **keywords: Any) -> list[Tensor]:
    if x.rank > 1 and keywords.get("correction") == 0 and dims_of(dim, x) == [0, *range(2, x.rank)]:
        return [reshape(each, result.shape) for each in rows_of(call(BATCH_STATISTICS, x))[::-1]]
    return [_variance(result, x, dim, **keywords), _reduction("mean", result, x, dim)]


@translates("linalg_vector_norm")
def _norm(result: Result, x: Tensor, ord: float = 2, *arguments: Any, **keywords: Any) -> Tensor:
    require(ord in (1, 2), f"it is the norm of order {ord}")
    return _reduction(f"l{int(ord)}", result, x, *arguments, **keywords)


def _softmax(definition: Definition, result: Result, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return call(definition, cast(x, result.dtype), axis=dim)


translates("_softmax")(partial(_softmax, SOFTMAX))
translates("_log_softmax")(partial(_softmax, LOG_SOFTMAX))


@translates("cumsum")
def _cumsum(result: Result, x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    return call(CUMSUM, cast(x, result.dtype), axis=dim)
