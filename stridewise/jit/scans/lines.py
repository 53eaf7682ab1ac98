"""Shares the lines of a tensor among tasks. The numbers here are estimates, not tuned for one CPU."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..._symbolic import maximum, minimum, same
from ...primitives.problem import Problem
from ..schedule import LINE, Block, Schedule, ceil_div, even_step, whole
from ..views import Epilogue, View, epilogue_of, input_view, merge_axes, outermost_first

_TASK_ELEMENTS = 1 << 14
"""Enough that starting a task costs nothing."""
_MOST_LINES = 2048
"""In one kernel call. Their running sums stay in L1."""


class SomeLines(NamedTuple):
    """Its views have two axes: across the lines, and along them."""

    lines: Block
    source: View
    epilogue: Epilogue


@contextmanager
def each_block_of_lines(schedule: Schedule, problem: Problem, axis: int) -> Iterator[SomeLines]:
    """A stage whose loops cover the first input and the result."""
    x, epilogue, shape = input_view(problem, 0), epilogue_of(problem), problem.inputs[0].shape
    others = [each for each in outermost_first(x) if each != axis]
    merged, found = merge_axes(list(map(whole, shape)), [x, *epilogue.views], others, equal=same)
    missing = max(0, 2 - len(found))
    *outer, rows, lines = [1] * missing + [each.limit for each in merged]
    axes = [*[None] * missing, *found, axis]
    x, epilogue, length = x.pick(axes), epilogue.map(lambda view: view.pick(axes)), shape[axis]
    if x.steps[-2] == x.dtype.itemsize:  # lines that lie side by side are cut only as far as the threads need
        parts = ceil_div(schedule.threads, math.prod(outer) * rows)
        step = even_step(lines, minimum(ceil_div(lines, parts) + LINE, _MOST_LINES), LINE // x.dtype.itemsize)
    else:
        share = minimum(maximum(_TASK_ELEMENTS // length, 4), ceil_div(lines, schedule.threads))
        step = even_step(lines, minimum(share, _MOST_LINES))
    row_step = even_step(rows, _TASK_ELEMENTS // (step * length))
    with schedule.tasks(*[(size, 1) for size in outer], (rows, row_step), (lines, step)) as task:
        with schedule.loop(task[-2], 1) as row:

            def placed(view: View) -> View:
                return view.at(task).pick([-3, -2, -1]).at([row]).pick([1, 2])

            yield SomeLines(task[-1], placed(x), epilogue.map(placed))
