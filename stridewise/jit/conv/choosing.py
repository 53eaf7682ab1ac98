"""Estimates the time of a convolution by each of the general algorithms, so that the slower ones defer.

Times are in the unit of `contraction/costs.py`. Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the
reasoning given, and no sweep is on record.
"""

import math

from ..._symbolic import minimum
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction import costs
from ..contraction.arithmetic import Arithmetic, plain
from ..contraction.rounding import rounded_arithmetic, rounded_for
from ..isa import Isa
from ..schedule import ceil_div
from .geometry import unless_zero_padded

SEGMENTS = {2: 256, 4: 64}
"""Of int16 products, for each m of Winograd's F(m x m, 3 x 3). The transforms magnify the rounding 1.8 and 5 times, and
with these lengths the error is that of a direct convolution of float16."""
_TRANSFORM_COST = {2: 5, 4: 7}
"""For each vector at each point."""
_STORE_COST = 6
"""Storing a product and loading it again is taken to cost as much as this many more channels."""
_FILTER_TRANSFORM_COST = 3
"""For each vector of weights that are not constant."""
_MOST_TILES_BY_BLOCKS = 160
"""More tiles hide the weights' trip through memory, and their own points would make one instead. Set on Zen 5."""
_TRANSPOSING_COST = 12
"""For each vector of a planar image, which the strict `jit:pointwise` need not transpose. Measured on Zen 4."""


def unfit_window(problem: Problem) -> str | None:
    """For either form of Winograd."""
    window, w = problem.window, problem.inputs[1]
    assert window is not None
    if w.shape[2:] != (3, 3):
        return "the kernel is not 3x3"
    if window.stride != (1, 1) or window.dilation != (1, 1) or window.groups != 1:
        return "stride or dilation or groups is not 1"
    return unless_zero_padded(problem) if w.shape[1] else "no input channels"


def unfit_for_winograd(problem: Problem) -> str | None:
    return unfit_window(problem) or (None if problem.accumulator == FLOAT32 else "the accumulator is not float32")


def winograd_arithmetic(m: int, isa: Isa, rounds_to: str | None) -> Arithmetic:
    return rounded_arithmetic(rounds_to, isa, SEGMENTS[m]) if rounds_to else plain(FLOAT32)


def _products_time(problem: Problem, isa: Isa, arithmetic: Arithmetic, *, rows: int, count: int, filters: int) -> float:
    """For `count` products over the channels, with the packing of weights that are not constant."""
    channels, constant = problem.inputs[1].shape[1], problem.constants[1]
    time = costs.product_time(
        arithmetic, isa, rows=rows, columns=filters, depth=channels, count=count, constant=constant
    )
    if constant:
        return time
    vectors = count * channels * ceil_div(filters, isa.lanes(FLOAT32))
    return time + vectors * (costs.fetch_time(vectors * isa.vector_bytes, isa) + _FILTER_TRANSFORM_COST)


def transforms_by_blocks(m: int, tiles: int, kernels: int) -> bool:
    """For so many 3x3 `kernels` that are not constant: whether their points had better never leave the cache."""
    size = (m + 2) ** 2 * kernels * FLOAT32.itemsize
    return bool((tiles <= _MOST_TILES_BY_BLOCKS) * (size > machine.host_caches().l3 // 4))


def winograd_time(problem: Problem, isa: Isa, m: int, rounds_to: str | None) -> float:
    images, filters, height, width = problem.dst.shape
    channels, lanes, arithmetic = problem.inputs[1].shape[1], isa.lanes(FLOAT32), winograd_arithmetic(m, isa, rounds_to)
    points, tiles = (m + 2) ** 2, images * ceil_div(height, m) * ceil_div(width, m)
    input_vectors, output_vectors = ceil_div(channels, lanes), ceil_div(filters, lanes)
    products = _products_time(problem, isa, arithmetic, rows=tiles, count=points, filters=filters)
    if not (problem.constants[1] or rounds_to) and transforms_by_blocks(m, tiles, channels * filters):
        vectors = channels * output_vectors
        packing = costs.fetch_time(9 * vectors * isa.vector_bytes, isa) + _TRANSPOSING_COST
        products = vectors * (points * (tiles + _FILTER_TRANSFORM_COST) + 9 * packing)
    return (
        products
        + costs.rounding_time(arithmetic, isa, rows=tiles * points, depth=channels)
        + tiles * points * ((input_vectors + output_vectors) * _TRANSFORM_COST[m] + output_vectors * _STORE_COST)
    )


def _direct_time(problem: Problem, isa: Isa, rounds_to: str | None) -> float:
    assert problem.window is not None
    x, (filters, channels, *kernel), groups = problem.inputs[0], problem.inputs[1].shape, problem.window.groups
    arithmetic = rounded_for(problem, rounds_to, isa) if rounds_to else plain(FLOAT32)
    pixels, taps = math.prod([problem.dst.shape[0], *problem.dst.shape[2:]]), math.prod(kernel)
    inputs = groups * pixels * math.prod(map(minimum, kernel, problem.window.stride))
    time = _products_time(problem, isa, arithmetic, rows=pixels, count=groups * taps, filters=filters // groups)
    if rounds_to and taps == 1 and x.steps[1] != x.dtype.itemsize:
        time += pixels * ceil_div(groups * channels + filters, isa.lanes(FLOAT32)) * _TRANSPOSING_COST
    return time + costs.rounding_time(arithmetic, isa, rows=inputs, depth=channels)


def _best_winograd_time(problem: Problem, isa: Isa, rounds_to: str | None) -> float:
    return minimum(*[winograd_time(problem, isa, m, rounds_to) for m in SEGMENTS])


def defer_winograd(problem: Problem, isa: Isa, rounds_to: str | None = None) -> str | None:
    time = _best_winograd_time(problem, isa, rounds_to)
    if time >= costs.MARGIN * _direct_time(problem, isa, rounds_to):
        return "too few channels or pixels to repay the transforms"
    return costs.not_faster(time, _strict_time(problem, isa)) if rounds_to else None


def _strict_time(problem: Problem, isa: Isa) -> float:
    direct = _direct_time(problem, isa, None)
    return direct if unfit_for_winograd(problem) else minimum(direct, _best_winograd_time(problem, isa, None))


def winograd_gain(problem: Problem, isa: Isa) -> float:
    """How many times faster than `direct` the better of the two is."""
    return 1 if unfit_for_winograd(problem) else _direct_time(problem, isa, None) / _strict_time(problem, isa)


def defer_direct(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    return costs.not_faster(_direct_time(problem, isa, rounds_to), _strict_time(problem, isa))
