"""Plans the gradients of softmax and of layer and RMS normalisation, over dense rows of float32 or less.

    by data       parallel for each few rows:           their gradients, and then any post-ops
    by weights    parallel for each part of the rows:   add each row's terms to the part's sums
                  add up the parts

`fused/gradients.py` has the other layouts.
"""

import math

from ..._symbolic import maximum, minimum
from ...definitions.softmax import SoftmaxDetails
from ...primitives.dtypes import FLOAT32, FLOAT64
from ...primitives.problem import Problem
from ..boxes import run_of
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Address, Expr, Plan, Schedule, ceil_div, even_step, part_of, whole
from ..views import (
    View,
    copy_to,
    dense_view,
    epilogue_of,
    input_view,
    merge_axes,
    number_view,
    outermost_first,
    shared_view,
    words_of,
)
from .groups import MOST_PARTS
from .normalize import SHORTEST_PARTED_LINE
from .reduce import write_reduce
from .row_gradient_kernels import ROWS_AT_ONCE, NormGradient, RowGradientArguments, SoftmaxGradient

_SHORTEST_ROW = 16
"""Folding the lanes of a shorter one takes longer than reading it."""
_TASK_BYTES, _BUFFER_BYTES = 64 << 10, 16 << 10
"""Of a task's results, and of those that wait in L1 for the post-ops."""
_FEWEST_ROWS_IN_A_PART = 32
"""A part's sums cost about as much as two more rows. Parts order the sums, so they ignore the thread count."""
_BYTES_PER_CYCLE = 4
"""The cost model, which only decides how many threads to use."""


def _inputs(problem: Problem) -> list[View]:
    return [input_view(problem, slot) for slot in range(problem.own_inputs)]


def _is_dense_row(view: View, row: list[int]) -> bool:
    """Whether its last axes, of those sizes, are in C order without gaps."""
    wanted = dense_view(0, row, view.dtype).steps
    return all([step == dense or size == 1 for size, step, dense in zip(row, view.steps[-len(row) :], wanted)])


def has_dense_rows(problem: Problem) -> bool:
    """A few long rows are better cut into parts."""
    axis, shape, views = problem.details.axis, problem.inputs[0].shape, _inputs(problem)
    length, rows = math.prod(shape[axis:]), math.prod(shape[:axis])
    if problem.accumulator != FLOAT32 or (isinstance(problem.details, SoftmaxDetails) and axis < len(shape) - 1):
        return False
    if any([step for scale in views[2:] for step in scale.steps[:axis]]) or length < _SHORTEST_ROW:
        return False
    is_parted = (length >= SHORTEST_PARTED_LINE) * (rows < _FEWEST_ROWS_IN_A_PART)
    return not is_parted and all([_is_dense_row(view, [*shape[axis:]]) for view in views])


class _Rows:
    """The problem with its other axes merged, as far as `views` allow too. There is at least one."""

    def __init__(self, problem: Problem, isa: Isa, threads: int, views: list[View]) -> None:
        self._details, shape = problem.details, problem.inputs[0].shape
        axis, inputs = self._details.axis, _inputs(problem)
        order = [each for each in outermost_first(inputs[1]) if each < axis]
        blocks, found = merge_axes(list(map(whole, shape)), [*inputs, *views], order)
        self.sizes, self.axes = [block.limit for block in blocks] or [1], list[int | None](found) or [None]
        self.row, self.length = [*shape[axis:]], math.prod(shape[axis:])
        self.inputs = [view.pick(self.axes) for view in inputs]
        self.schedule = Schedule(isa, threads, math.prod(shape) * problem.accumulator.itemsize / _BYTES_PER_CYCLE)

    def call(self, inputs: list[View], *, rows: Expr, target: Address, target_step: int, by_weights: bool) -> None:
        (grad, x, *scale), details, isa = inputs, self._details, self.schedule.isa
        types = tuple([view.dtype for view in inputs])
        arguments = RowGradientArguments(
            rows=rows, length=self.length, grad=grad.address, grad_step=grad.steps[-1], source=x.address,
            source_step=x.steps[-1], target=target, target_step=target_step, scale=scale[0].address if scale else 0,
        )  # fmt: skip
        if isinstance(details, SoftmaxDetails):
            return self.schedule.call(SoftmaxGradient(isa, types, details.log), arguments)
        arguments = arguments._replace(eps=words_of(details.eps, FLOAT64)[0])
        self.schedule.call(NormGradient(isa, types, details.centred, by_weights), arguments)


def plan_rows_by_data(problem: Problem, isa: Isa, threads: int) -> Plan:
    dtype, epilogue, rank = problem.accumulator, epilogue_of(problem), len(problem.dst.shape)
    rows = _Rows(problem, isa, threads, epilogue.views)
    schedule, (*outer, lines), row_bytes = rows.schedule, rows.sizes, rows.length * dtype.itemsize
    epilogue = epilogue.map(lambda view: view.pick([*rows.axes, *range(rank - len(rows.row), rank)]))
    is_direct = not epilogue.steps and epilogue.dst.dtype == dtype and _is_dense_row(epilogue.dst, rows.row)
    most = minimum(_TASK_BYTES if is_direct else _BUFFER_BYTES, math.prod(rows.sizes) * row_bytes // schedule.threads)
    some = minimum(lines, even_step(lines, most // row_bytes, ROWS_AT_ONCE))
    with schedule.tasks(*[(size, 1) for size in outer], (lines, some)) as task:
        result = epilogue.at(task)
        target = result.dst
        if not is_direct:
            target = dense_view(schedule.scratch(some * row_bytes), [*[1] * len(outer), some, *rows.row], dtype)
        inputs, step = [view.at(task) for view in rows.inputs], target.steps[len(outer)]
        rows.call(inputs, rows=task[-1].size, target=target.address, target_step=step, by_weights=False)
        if not is_direct:
            emit(schedule, [*task, *map(whole, rows.row)], target, result)
    return schedule.plan()


def plan_rows_by_weights(problem: Problem, isa: Isa, threads: int) -> Plan:
    rows, dtype, shape = _Rows(problem, isa, threads, []), problem.accumulator, problem.dst.shape
    sides = run_of(rows.sizes, maximum(_FEWEST_ROWS_IN_A_PART, ceil_div(math.prod(rows.sizes), MOST_PARTS)))
    schedule, parts = rows.schedule, list(map(ceil_div, rows.sizes, sides))
    sums = shared_view(schedule, [*parts, *shape], dtype)
    with schedule.tasks(*[(count, 1) for count in parts]) as task:
        own = View(sums.at(task).address, (dtype.itemsize,), dtype)
        emit(schedule, [whole(math.prod(shape))], number_view(0, dtype, 1), copy_to(own))
        *outer, lines = block = list(map(part_of, task, rows.sizes, sides))
        with schedule.loops(*[(each, 1) for each in outer]) as position:
            inputs, step = [view.at(block).at(position) for view in rows.inputs], rows.length * dtype.itemsize
            rows.call(inputs, rows=lines.size, target=own.address, target_step=step, by_weights=True)
    epilogue = epilogue_of(problem).map(lambda view: view.pick([*[None] * len(parts), *range(len(shape))]))
    write_reduce(schedule, "sum", [*parts, *shape], range(len(parts)), sums, epilogue)
    return schedule.plan()
