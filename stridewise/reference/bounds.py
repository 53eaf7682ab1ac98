"""How far from the reference an honest result can be, element by element.

A sum may be off by a multiple of the magnitudes that went into it. Each later step turns the uncertainty of its input
into that of its output. A bound of 0 asks for equality; an infinite one means that nothing can be said.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..primitives import dtypes
from ..primitives.dtypes import DType
from ..primitives.operations import COMPARISONS, LOGICAL
from ..primitives.problem import Problem, Step
from . import contractions, steps
from .pieces import Box, Estimate, finite_magnitude, magnitude, shape_of, wide

APPROXIMATION_ULPS = 8
"""What a vector approximation or a complex operation may be off by, in units of the result's epsilon."""
FLUSHED_TINIES = 64
"""An approximation may flush to zero a result below this many times the smallest normal number."""
_FLUSHED_TINIES_OF_GATES = 1024
"""silu and mish may flush their gate before x, which is then near -88 in float32 or -709 in float64, multiplies it."""
_NOT_FINITE = complex(math.nan, math.nan), complex(math.inf, math.inf), complex(-math.inf, -math.inf)
"""Which part of a computed complex number is NaN and which infinite depends on the formula. Later steps may tell."""


def epsilon(dtype: DType) -> float:
    return 2.0**-7 if dtypes.name(dtype) == "bfloat16" else float(np.finfo(dtype).eps)


def tiny(dtype: DType) -> float:
    return float(np.finfo(dtypes.widened(dtype)).tiny)


def roundings(terms: int, dtype: DType) -> float:
    """What a sum may be off by, in epsilons of its terms' total magnitude."""
    # In any order, n terms take at most n roundings of half an epsilon. Single-precision kernels must sum in blocks, so
    # long sums get less. In float64 the reference rounds as much as the kernel, so that gets twice as much.
    return (min(terms, 32 * math.sqrt(terms)) / 2 if epsilon(dtype) > 1e-10 else terms) + 2


def roundings_of_mean(count: int) -> float:
    """In a normalisation. Fewer than in other sums, so that a variance taken as mean(x^2) - mean(x)^2 does not pass."""
    return min(count / 2, 4 * math.sqrt(count)) + 4


def of_sum(total: np.ndarray, terms: int, dtype: DType) -> np.ndarray:
    """For a sum in `dtype` whose finite terms have this total magnitude."""
    bound = roundings(terms, dtype) * epsilon(dtype) * (2 if dtype.kind == "c" else 1) * total + terms * tiny(dtype)
    return np.where(total > np.finfo(dtype).max, np.inf, bound)  # a partial sum may overflow


def where_finite(value: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """`bound`, made infinite where it is NaN, and 0 where `value` is NaN or infinite, which must be matched."""
    return np.where(np.isfinite(value), np.where(np.isnan(bound), np.inf, bound), 0)


def of_product(problem: Problem, a: np.ndarray, b: np.ndarray, box: Box) -> np.ndarray:
    """For a sum of products."""
    dtype = problem.accumulator
    terms = a.shape[1] // problem.window.groups * math.prod(b.shape[2:]) if problem.window else a.shape[-1]
    total = contractions.product(problem, a, b, box, lambda values: finite_magnitude(values.astype(dtype)))
    bound = of_sum(total, terms, dtype)
    if problem.window is None:
        return bound
    if not problem.window.transposed:
        return np.where(_infinity_meets_padding(problem, a, b, box), np.inf, bound)
    # A transposed convolution may be run over padding too, so a channel with an infinite weight has no bound.
    groups, finite = problem.window.groups, np.isfinite(b).all(axis=tuple(range(2, b.ndim)))
    finite = np.reshape(finite, (groups, len(b) // groups, b.shape[1])).all(axis=1)
    return np.where(finite.reshape(-1, *[1] * (b.ndim - 2))[box[1]], bound, np.inf)


def of_16_bits(problem: Problem, value: np.ndarray) -> np.ndarray | float:
    """For rounding `value` to the coarsest 16-bit float among the problem's own inputs, if it has any."""
    own = [desc.dtype for desc in problem.inputs[: problem.own_inputs]]
    types = [each for each in own if dtypes.widened(each) != each]
    if problem.accumulator == dtypes.FLOAT32 and all(each.itemsize == 1 for each in own):
        types = [dtypes.FLOAT16]  # as in NumPy, that is what a function of bytes gives
    if not types or dtypes.kind(value.dtype) != "f":
        return 0.0
    dtype, size = max(types, key=epsilon), finite_magnitude(value)
    if dtype != dtypes.FLOAT16:
        return epsilon(dtype) * size + tiny(dtype)
    limits = np.finfo(np.float16)
    return np.where(size > limits.max, np.inf, epsilon(dtype) * size + float(limits.smallest_subnormal))


def of_flushing(problem: Problem, a: np.ndarray, b: np.ndarray, box: Box) -> np.ndarray:
    """For a kernel that reads subnormals as zero: the total size of the terms that it loses. It may be infinite."""
    dtype = problem.accumulator

    def read(values: np.ndarray) -> np.ndarray:
        """Magnitudes, times i for subnormals. The terms with one subnormal factor are then the imaginary part."""
        size = np.nan_to_num(magnitude(values), nan=0, posinf=1e150)
        return np.where(size < tiny(dtype), size * 1j, size)

    lost = contractions.product(problem, a, b, box, read).imag
    return np.where(lost > np.finfo(dtype).max, np.inf, lost * (1 + epsilon(dtype)))


def _infinity_meets_padding(problem: Problem, x: np.ndarray, w: np.ndarray, box: Box) -> np.ndarray:
    """The outputs whose window puts a weight that is not finite over padding. Those may or may not be NaN."""
    assert problem.window is not None
    filters, pixels = w[box[1]], shape_of(box[2:])
    per_channel = (-1,) + (1,) * len(pixels)
    non_finite = (~np.isfinite(magnitude(filters))).sum(axis=1)
    in_each_filter = non_finite.reshape(len(filters), -1).sum(axis=1).reshape(per_channel)
    over_padding = np.zeros((len(filters), *pixels), int) + in_each_filter
    for tap, outputs, _ in contractions.taps(problem.window, x.shape[2:], w.shape[2:], box[2:]):
        over_padding[(..., *outputs)] -= non_finite[(..., *tap)].reshape(per_channel)
    return over_padding > 0


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|first - second|, where NaN equals NaN and is infinitely far from all else. Never 0 for unequal values."""
    if first.dtype.kind in "biu":
        high, low = np.maximum(first, second).astype(np.uint64), np.minimum(first, second).astype(np.uint64)
        return np.asarray(high - low, np.float64)
    common = wide(dtypes.widened(first.dtype))
    first, second = first.astype(common), second.astype(common)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    if common.kind == "c":  # which part of an overflowed product is NaN and which infinite depends on the formula
        same |= ~np.isfinite(first) & ~np.isfinite(second)
    return np.where(same, 0, np.nan_to_num(np.abs(first - second).astype(np.float64), nan=np.inf, posinf=np.inf))


def _neighbours(value: np.ndarray, bound: np.ndarray) -> list[np.ndarray]:
    """The ends of the interval that `value` is known to lie in."""
    if not bound.any():
        return [value]
    if value.dtype.kind == "b":
        return [value, np.asarray(value ^ (bound > 0))]
    if value.dtype.kind in "iu":
        limits, bits = np.iinfo(value.dtype), value.astype(np.uint64)  # in which differences are exact
        reach = np.minimum(np.ceil(bound), np.nextafter(2.0**64, 0)).astype(np.uint64)
        above, below = np.uint64(limits.max) - bits, bits + np.uint64(-limits.min)
        ends = bits + np.minimum(reach, above), bits - np.minimum(reach, below)
        return [np.asarray(end).astype(value.dtype) for end in ends]
    exact = value.astype(wide(dtypes.widened(value.dtype)))
    directions = (1, -1, 1j, -1j) if value.dtype.kind == "c" else (1, -1)
    reach = np.where(bound > 0, bound + epsilon(value.dtype) * finite_magnitude(value), 0)
    near = [np.where(bound > 0, exact + direction * reach, exact).astype(value.dtype) for direction in directions]
    if value.dtype.kind == "c" and (overflowed := (bound > 0) & ~np.isfinite(value)).any():
        near += [np.where(overflowed, form, value) for form in _NOT_FINITE]
    return near


def _between_ends(step: Step, values: list[np.ndarray], bounds: list[np.ndarray]) -> np.ndarray | float:
    """What trying only the ends of the arguments' intervals may miss: a jump, a pole or a turning point within them."""

    def reaches(argument: int, point: np.ndarray | float) -> np.ndarray:
        return (bounds[argument] > 0) & (magnitude(np.asarray(values[argument] - point)) <= bounds[argument])

    if step.op in COMPARISONS and step.dtype.kind != "b":
        reach = bounds[0] + bounds[1]
        return (reach > 0) & (distance(*[each.astype(step.dtype) for each in values]) <= reach)
    if step.op in ("reciprocal", "divide", "floor_divide"):
        return np.where(reaches(-1, 0), np.inf, 0)
    if step.op in LOGICAL and step.dtype.kind != "b":
        return reaches(0, 0) | reaches(-1, 0)
    if step.op in ("arcsin", "arccos", "arctanh"):  # both ends may be outside the domain
        return np.where(reaches(0, 1) | reaches(0, -1), np.inf, 0)
    if step.op == "arctan2":  # it jumps by 2 pi across the negative x axis
        return np.where(reaches(0, 0) & (values[1] <= bounds[1]), 7, 0)
    if step.op in ("copysign", "signbit"):  # the sign of a computed NaN is open
        return np.where((bounds[-1] > 0) & np.isnan(values[-1]), np.inf, 0)
    if step.op in ("sin", "cos", "tan", "remainder", "fmod") and step.dtype.kind == "f":
        sizes = [bound + (bound > 0) * epsilon(step.dtype) * finite_magnitude(x) for x, bound in zip(values, bounds)]
        return _within_a_period(step.op, [each.astype(np.float64) for each in values], sizes)
    if step.op == "power":  # a negative base gives NaN at both ends, but not for a whole exponent between them
        negative = step.dtype.kind == "f" and (values[0] < 0) & reaches(1, np.rint(values[1]))
        return np.where(reaches(0, 0) | reaches(1, 0) | negative, np.inf, 0)
    return 0.0


def _within_a_period(op: str, values: list[np.ndarray], reaches: list[np.ndarray]) -> np.ndarray:
    """`_between_ends` for the periodic operations. Each argument may be off by its reach."""
    x, reach = values[0], reaches[0]
    if op == "tan":
        return np.where(np.abs(np.cos(x)) <= reach, np.inf, 0)
    if op in ("sin", "cos"):  # near a turning point the slope is at most the reach, and the curvature is at most 1
        slope = np.abs(np.cos(x) if op == "sin" else np.sin(x))
        return np.where(slope <= reach, np.minimum(1.5 * reach**2, 2), 0)
    period, rest = np.abs(values[1]), np.abs(np.fmod(*values))
    drift = reach + np.where(reaches[1] > 0, (np.abs(x) / period + 1) * reaches[1], 0)
    jumps = (drift > 0) & (np.minimum(rest, period - rest) <= drift)
    return np.where((reaches[1] > 0) & (period <= reaches[1]), np.inf, np.where(jumps, 2 * (period + reaches[1]), 0))


def _moved(step: Step, given: Sequence[Estimate], result: np.ndarray) -> np.ndarray:
    """How far `result` moves as the arguments move within their bounds."""
    bounds, moved = [each.bound for each in given], np.zeros(result.shape)
    if step.op == "select":
        (condition, doubt), a, b = _as_type(given[0], dtypes.BOOL), *[_as_type(each, step.dtype) for each in given[1:]]
        return np.where(
            doubt > 0, distance(a.value, b.value) + a.bound + b.bound, np.where(condition, a.bound, b.bound)
        )
    if step.dtype.kind in "iu" and step.op not in (*COMPARISONS, "cast", "saturate", "store"):  # it may wrap anywhere
        return np.where(sum(bounds) > 0, np.inf, moved)
    if step.op == "cast" and step.dtype.kind in "iu":
        moved = moved + _of_wrapping(given[0], step.dtype)
    if step.dtype.kind == "b":
        given = [_as_type(each, step.dtype) for each in given]
    for corner in itertools.product(*[_neighbours(*each) for each in given]):
        moved = np.maximum(moved, distance(steps.apply(step, corner), result))
    values = steps.arguments_of(step, [each.value for each in given])
    moved = np.maximum(moved, _between_ends(step, values, bounds[:: -1 if step.reverse else 1]))
    return np.where(np.isinf(sum(bounds)), np.inf, moved * (2 if step.dtype.kind == "c" else 1))


def _of_wrapping(estimate: Estimate, dtype: DType) -> np.ndarray:
    """For a cast to an integer type: its whole range, where the interval may hold a point at which the result wraps."""
    value, bound = estimate.value.astype(np.float64), estimate.bound
    lowest, period = float(np.iinfo(dtype).min), 2.0 ** (8 * dtype.itemsize)
    first, last = [np.floor((np.trunc(end) - lowest) / period) for end in (value - bound, value + bound)]
    return np.where(first < last, period, 0)


def _as_type(estimate: Estimate, dtype: DType) -> Estimate:
    result = steps.stored(estimate.value, dtype, saturate=False)
    return Estimate(result, after_store(*estimate, result=result, saturate=False))


def after_step(step: Step, given: Sequence[Estimate], result: np.ndarray) -> np.ndarray:
    """The bound of a step's `result`: how far its arguments' errors can move it, plus the step's own error."""
    uncertain = np.asarray(sum([each.bound for each in given]) > 0)
    moved = _moved(step, given, result) if uncertain.any() else np.zeros(())
    if dtypes.kind(result.dtype) not in "fc" or step.op in ("select", "load", "number", "store"):
        return moved
    rounding = epsilon(result.dtype) * finite_magnitude(result)
    if step.op in steps.APPROXIMATED or step.op == "power" or (step.dtype.kind == "c" and step.op != "convert"):
        slack = APPROXIMATION_ULPS * _conditioning(step, given[0].value, result) * rounding
        if step.op == "logaddexp":
            slack = slack + _of_softening(step, *steps.arguments_of(step, [each.value for each in given]))
        return moved + slack + _absolute_slack(step, given[0].value)
    # Even a result of 0 stays uncertain, since its sign is.
    return np.where(uncertain, moved + rounding + epsilon(result.dtype) * tiny(result.dtype), 0)


def _of_softening(step: Step, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For the term log(1 + exp(-|a - b|)) of logaddexp, which the larger argument may cancel."""
    gap = np.nan_to_num(np.abs(a.astype(np.float64) - b), posinf=1e4)
    return epsilon(step.dtype) * np.exp(-gap) * (APPROXIMATION_ULPS + gap)


def _absolute_slack(step: Step, value: np.ndarray) -> np.ndarray | float:
    """What an approximation may be off by however small its result is."""
    flushed = (_FLUSHED_TINIES_OF_GATES if step.op in ("silu", "mish") else FLUSHED_TINIES) * tiny(step.dtype)
    if step.op not in ("hardsigmoid", "hardswish"):
        return flushed
    alpha, beta = step.parameters or (1 / 6, 0.5)
    x = value.astype(np.float64)
    cancelled = 2 * epsilon(step.dtype) * abs(beta)  # in alpha * x + beta, unless that is clipped anyway
    slack = cancelled * (np.abs(x) if step.op == "hardswish" else 1)
    return flushed + np.where(np.abs(alpha * x + beta - 0.5) <= 0.5 + cancelled, slack, 0)


def _conditioning(step: Step, value: np.ndarray, result: np.ndarray) -> np.ndarray | float:
    """How many times the operation magnifies a rounding of its own intermediate values."""
    if step.op in ("gelu", "gelu_tanh") or (step.op == "power" and step.dtype.kind == "c"):
        return 1 + np.abs(np.log(np.clip(finite_magnitude(result), 1e-300, 1e300))) / 2  # both are an exp of something
    if step.op == "add_scaled":
        return 1 + finite_magnitude(value) / np.maximum(finite_magnitude(result), 1e-300)
    return 1.0


def after_store(value: np.ndarray, bound: np.ndarray, result: np.ndarray, saturate: bool) -> np.ndarray:
    """As `after_step`, for the conversion to the result's dtype."""
    moved = np.zeros(np.broadcast_shapes(bound.shape, result.shape))
    if bound.any():
        for neighbour in _neighbours(value, bound):
            moved = np.maximum(moved, distance(steps.stored(neighbour, result.dtype, saturate), result))
        if result.dtype.kind == "b":
            moved = np.maximum(moved, (bound > 0) & (magnitude(value) <= bound))
        elif result.dtype.kind == "c":
            moved *= 2
    return np.where(np.isinf(bound), np.inf, moved)
