"""Cuts a grid, such as a convolution's output pixels, into the boxes that tasks take.

A *run* is a box whose positions follow each other in C order. It has the whole of some inner axes, a part of the next,
and one index of each axis further out. In a 3 x 4 x 5 grid, 1 x 2 x 5 is a run and 1 x 2 x 3 is not.
"""

import math
from collections.abc import Sequence
from typing import Any

from .._symbolic import choose, gcd, highest, maximum, minimum, possibly
from ..primitives.memory import Dims
from .schedule import Block, Expr, ceil_div, even_step, round_up

_ROUNDING_SHARE = 32
"""A run may grow by one part in this many, to hold whole tiles."""
_WORTH_BALANCING = 0.96
"""The estimate is rough, so shorter runs must promise to take no more than this share of the time."""


def run_of(totals: Sequence[int], most: int, parts: int = 1, multiple: int = 1, overhead: int = 0) -> list[int]:
    """The sides of a run of at most `most` positions in a grid of `totals`.

    The runs are made as even as they can be, and their number close to a multiple of `parts`, so that this many threads
    finish together. Where there is room, the positions in a run are a multiple of `multiple`.

    Even runs may have no such number: 28 rows in eight runs of 4 are only seven. Given a task's `overhead` in
    positions, shorter runs are tried too, and those win whose last thread ends first.
    """
    sides, inner = [1] * len(totals), 1
    most = minimum(most, ceil_div(math.prod(totals), parts))
    for axis in reversed(range(len(totals))):
        if inner * totals[axis] > most:
            unit = multiple // gcd(multiple, inner)
            unit = choose(most // inner >= 2 * unit, unit, 1)
            count = ceil_div(totals[axis], even_step(totals[axis], maximum(1, most // inner), unit))
            outer = math.prod(totals[:axis])
            count = round_up(count * outer, parts) // outer
            side = ceil_div(totals[axis], count)
            rounded = round_up(side, unit)  # which must not unbalance the threads: 28 as 9 + 9 + 9 + 1
            sides[axis] = minimum(totals[axis], choose(_ROUNDING_SHARE * (rounded - side) <= side, rounded, side))
            if overhead:
                sides[axis] = _balanced(totals[axis], sides[axis], outer=outer, parts=parts, overhead=overhead / inner)
            break
        sides[axis] = totals[axis]
        inner *= totals[axis]
    return sides


def _balanced(total: int, side: int, *, outer: int, parts: int, overhead: float) -> int:
    def time(side: int) -> float:
        return ceil_div(outer * ceil_div(total, side), parts) * (side + overhead)

    best = side
    for shorter in (maximum(1, side - 1), ceil_div(side, 2)):
        best = choose(time(shorter) < _WORTH_BALANCING * time(best), shorter, best)
    return best


def idleness(threads: int, tasks: int) -> int:
    """A factor on a split's estimated time: 2 * threads if every thread has a task, and 1 more for each that has none.

    So of two splits with about the same estimate, the one that leaves no thread idle wins. Without it, some layers had
    work for only 12 of 16 threads with AVX-512's panels.
    """
    return 3 * threads - minimum(tasks, threads)


def share_out(
    threads: int, rows: int, filters: int, panel: int, *, extra_rows: float, extra_filters: float
) -> tuple[int, int]:
    """Splits M `rows` by N `filters` among the threads. Returns the number of parts of M, and a task's share of N.

    That share is whole panels (NR). Every task fetches its weights, which costs as much as `extra_rows` more rows, and
    prepares its inputs, which costs as much as `extra_filters` more filters. N is tried in 1, 2, 4... parts, and the
    split whose largest task is the cheapest wins.
    """

    def cut(filter_parts: int) -> tuple[Any, int, int]:
        some_filters = minimum(filters, round_up(ceil_div(filters, filter_parts), panel))
        row_parts = threads // ceil_div(filters, some_filters)
        some_rows = ceil_div(rows, row_parts)
        tasks = ceil_div(rows, some_rows) * ceil_div(filters, some_filters)
        cost = (some_rows + extra_rows) * (some_filters + extra_filters)
        return cost * idleness(threads, tasks), row_parts, some_filters

    best = cut(1)
    for power in range(1, (highest(threads) - 1).bit_length() + 1):
        other = cut(minimum(2**power, threads))
        best = tuple(choose(other[0] < best[0], *pair) for pair in zip(other, best))
    _, row_parts, some_filters = best
    return row_parts, some_filters


def run_size(box: Sequence[Block]) -> Expr:
    """The positions in a run. Only one of its sides can be a register, so the product is affine."""
    return math.prod([block.size for block in box])


def run_sizes(totals: Sequence[int], sides: Sequence[int]) -> list[int]:
    """The positions in a whole run, and in the last one, which may be shorter."""
    return [math.prod(sides), math.prod([(total - 1) % side + 1 for total, side in zip(totals, sides)])]


def run_step(steps: Dims, sides: Sequence[int]) -> int | None:
    """The bytes from each position of a box to the next in C order, or None if those vary."""
    step, inner = None, 1
    for each, side in zip(steps[: len(sides)][::-1], sides[::-1]):
        if possibly(side > 1):
            step = each if step is None else step
            if each != step * inner:
                return None
            inner *= side
    return step or 0
