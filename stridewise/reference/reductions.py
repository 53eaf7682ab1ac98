"""Reductions over axes, with their bounds."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..definitions.reduce import EXTENT, ReduceDetails
from ..primitives.fusion import fold_types
from ..primitives.memory import Dims
from ..primitives.problem import Problem, Step
from .bounds import APPROXIMATION_ULPS, distance, epsilon, of_sum, roundings, tiny, where_finite
from .pieces import (
    PIECE,
    Box,
    Estimate,
    Piece,
    computes,
    extreme,
    finite_magnitude,
    magnitude,
    part,
    shape_of,
    slabs,
    wide,
)

Term = Callable[[np.ndarray], np.ndarray]
Terms = Callable[[Box], Estimate]
"""Gives what is reduced, on a box."""

_COMBINE: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}
_TERMS: dict[str, Term] = {"l1": np.abs, "l2": np.square}
_ALIASES = {"any": "max", "all": "min"}


@computes("reduce")
def reduce(problem: Problem, inputs: list[np.ndarray]) -> Iterator[Piece]:
    x, (op, axes) = inputs[0], problem.details_as(ReduceDetails)
    if op == EXTENT:
        extent = [-x.min(initial=np.inf), x.max(initial=-np.inf)]
        yield Piece(tuple([slice(0, size) for size in problem.dst.shape]), np.reshape(extent, problem.dst.shape), None)
        return
    step = Step(_ALIASES.get(op, op), fold_types(op, x.dtype)[1], axes=axes)
    yield from reduced(step, x.shape, lambda box: Estimate(part(x, box)))


def reduced(step: Step, shape: Dims, terms: Terms, limit: int = PIECE) -> Iterator[Piece]:
    """For terms of this shape, of which it asks for at most `limit` at a time."""
    for slab, cuts in slabs(shape, step.axes, limit):
        yield Piece(slab, *_REDUCTIONS.get(step.op, _combined)(_Slab(step, shape, terms, slab, cuts)))


class _Slab(NamedTuple):
    """A box of a reduction's results, and the boxes of the terms that it needs."""

    step: Step
    shape: Dims
    terms: Terms
    box: Box
    cuts: list[Box]

    @property
    def length(self) -> int:
        """The number of terms in one result."""
        return math.prod([self.shape[axis] for axis in self.step.axes])

    def fold(self, term: Callable[..., np.ndarray], combine: np.ufunc = np.add, start: Any = 0.0) -> np.ndarray:
        """`term` gets the values in a wide type, their bounds and their box."""
        total = np.full(shape_of(self.box), start)
        for box in self.cuts:
            values, bounds = self.terms(box)
            terms = np.broadcast_to(term(values.astype(wide(self.step.dtype)), bounds, box), shape_of(box))
            total = combine(total, combine.reduce(terms, self.step.axes, keepdims=True))
        return np.asarray(total)

    def extreme(self, term: Callable[..., np.ndarray], highest: bool) -> np.ndarray:
        return self.fold(term, np.maximum if highest else np.minimum, extreme(wide(self.step.dtype), not highest))

    def indices(self, box: Box) -> np.ndarray:
        """Of each term within its result, in C order."""
        grids, axes = np.ogrid[box], self.step.axes
        return np.asarray(sum([grids[axis] * math.prod([self.shape[x] for x in axes if x > axis]) for axis in axes]))


_Reduced = tuple[np.ndarray, Callable[[], np.ndarray]]


def _combined(slab: _Slab) -> _Reduced:
    op, dtype, count, term = slab.step.op, slab.step.dtype, slab.length, _TERMS.get(slab.step.op, np.asarray)
    identity = extreme(wide(dtype), op == "min") if op in ("max", "min") else np.array(op == "prod", wide(dtype))
    total = slab.fold(lambda x, *_: term(x), _COMBINE.get(op, np.add), identity)
    value = np.asarray(total / count if op == "mean" else np.sqrt(total) if op == "l2" else total)

    def bound() -> np.ndarray:
        inherited = slab.fold(lambda _, bounds, __: bounds, np.maximum if op in ("max", "min") else np.add)
        if op in ("max", "min") or dtype.kind not in "fc":
            return np.where(inherited > 0, np.inf, 0) if op == "prod" else inherited
        rounding = 2 * epsilon(dtype) * finite_magnitude(value)
        if op == "prod":  # in some order, the large factors may overflow or the small ones underflow
            up = slab.fold(lambda x, *_: np.maximum(_log_magnitude(x), 0))
            down = slab.fold(lambda x, *_: np.minimum(_log_magnitude(x), 0))
            in_range = (up < math.log(np.finfo(dtype).max)) & (down > math.log(tiny(dtype)))
            growth = np.expm1(slab.fold(lambda x, bounds, _: np.where(bounds > 0, bounds / magnitude(x), 0)))
            in_range &= np.isfinite(growth)
            return np.where(in_range, count * rounding * (1 + growth) + growth * finite_magnitude(value), np.inf)
        total = slab.fold(lambda x, *_: finite_magnitude(term(x))) + inherited
        if op == "mean":  # divided first, since a mean must be right even where its sum would overflow
            return of_sum(total / max(1, count), count, dtype) + rounding + inherited / max(1, count)
        error = of_sum(total, count, dtype) + inherited
        return _of_root(error, value) + rounding if op == "l2" else error

    return value, bound


def _of_root(error: np.ndarray, root: np.ndarray) -> np.ndarray:
    return np.fmin(error / root, np.sqrt(error))


def _spread(slab: _Slab) -> _Reduced:
    """The variance, or its root. A mean that is off by d adds d ** 2 to it."""
    dtype, count = slab.step.dtype, slab.length
    mean = slab.fold(lambda x, *_: x) / count
    variance = slab.fold(lambda x, *_: np.square(x - mean)) / count
    value = np.asarray(np.sqrt(variance) if slab.step.op == "std" else variance)

    def bound() -> np.ndarray:
        drift = of_sum(slab.fold(lambda x, *_: finite_magnitude(x)) / max(1, count), count, dtype) ** 2
        error = drift + of_sum(variance + drift, count + 4, np.dtype(np.float64))
        error = _of_root(error, value) if slab.step.op == "std" else error
        return where_finite(value, error + 2 * epsilon(dtype) * finite_magnitude(value) + tiny(dtype))

    return value, bound


def _log_sum_exp(slab: _Slab) -> _Reduced:
    dtype, count = slab.step.dtype, slab.length
    peak = np.nan_to_num(slab.extreme(lambda x, *_: x, highest=True), nan=0, posinf=0, neginf=0)
    value = np.asarray(np.log(slab.fold(lambda x, *_: np.exp(x - peak))) + peak)
    # The sum's relative error becomes an absolute one. Its logarithm, and a typical exponent, are below log(count).
    ulps = roundings(count, dtype) + APPROXIMATION_ULPS * (1 + 2 * math.log1p(count))
    return value, lambda: where_finite(value, epsilon(dtype) * (ulps + finite_magnitude(value)))


def _position(slab: _Slab) -> _Reduced:
    """Of the first extreme, or of the first NaN. Any term whose interval meets the extreme's may take its place."""
    best, last = slab.extreme(lambda x, *_: x, highest=slab.step.op == "argmax"), slab.length - 1
    value = slab.fold(lambda x, _, box: np.where((x == best) | (x != x), slab.indices(box), last), np.minimum, last)

    def bound() -> np.ndarray:
        own = slab.fold(lambda _, bounds, box: np.where(slab.indices(box) == value, bounds, 0), np.maximum)

        def away(x: np.ndarray, bounds: np.ndarray, box: Box) -> np.ndarray:
            is_rival = (bounds + own > 0) & (distance(x, best) <= bounds + own)
            return np.where(is_rival, np.abs(slab.indices(box) - value), 0)

        return slab.fold(away, np.maximum)

    return value, bound


_REDUCTIONS = {"var": _spread, "std": _spread, "logsumexp": _log_sum_exp, "argmax": _position, "argmin": _position}


def _log_magnitude(values: np.ndarray) -> np.ndarray:
    """0 for zeros, infinities and NaN."""
    return np.nan_to_num(np.log(np.abs(values)), nan=0, posinf=0, neginf=0)
