"""Cuts a grid, such as a convolution's output pixels, into the boxes that tasks take."""

import math
from collections.abc import Sequence
from typing import Any

from .._symbolic import choose, gcd, highest, maximum, minimum, possibly
from ..primitives.memory import Dims
from .schedule import Block, Expr, ceil_div, even_step, round_up


def run_of(totals: Sequence[int], most: int, parts: int = 1, multiple: int = 1) -> list[int]:
    """The sides of a box of at most `most` positions that follow each other in C order: whole inner axes, part of one
    more, and 1 on the rest. The boxes are as small as they can be without giving `parts` threads more rounds."""
    sides, inner = [1] * len(totals), 1
    most = minimum(most, ceil_div(math.prod(totals), parts))
    for axis in reversed(range(len(totals))):
        if inner * totals[axis] > most:
            unit = multiple // gcd(multiple, inner)
            unit = choose(most // inner >= 2 * unit, unit, 1)
            count = ceil_div(totals[axis], even_step(totals[axis], maximum(1, most // inner), unit))
            outer = math.prod(totals[:axis])
            count = round_up(count * outer, parts) // outer
            sides[axis] = minimum(totals[axis], round_up(ceil_div(totals[axis], count), unit))
            break
        sides[axis] = totals[axis]
        inner *= totals[axis]
    return sides


def idleness(threads: int, tasks: int) -> int:
    """A factor on a split's estimated time. Of two that are about level, it favours the one with work for all."""
    return 3 * threads - minimum(tasks, threads)


def share_out(
    threads: int, rows: int, filters: int, panel: int, *, extra_rows: float, extra_filters: float
) -> tuple[int, int]:
    """How many parts to cut the rows (pixels, or tiles of them) into, and the filters in a task, to end soonest.

    Threads that share out the rows each fetch the same weights, which costs as much as `extra_rows` more. Those that
    share out the filters each prepare the same inputs, which costs as much as `extra_filters` more.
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
    return best[1:]


def run_size(box: Sequence[Block]) -> Expr:
    """The positions in a box from `run_of`, of which only one side varies."""
    return math.prod([block.size for block in box])


def run_sizes(totals: Sequence[int], sides: Sequence[int]) -> list[int]:
    """Of a whole box and of the last."""
    return [math.prod(sides), math.prod([(total - 1) % side + 1 for total, side in zip(totals, sides)])]


def run_step(steps: Dims, sides: Sequence[int]) -> int | None:
    """The one step that leads through a box in C order, if there is one."""
    step, inner = None, 1
    for each, side in zip(steps[: len(sides)][::-1], sides[::-1]):
        if possibly(side > 1):
            step = each if step is None else step
            if each != step * inner:
                return None
            inner *= side
    return step or 0
