"""Stages that hold a call's values to its primitive's `limits`, so that a repeated call needs no Python for that.

If one finds a value outside them, the later stages do not run. Python then looks at the values, and raises the error.
"""

from typing import NamedTuple

from .._symbolic import same
from ..primitives import dtypes
from ..primitives.dtypes import BOOL, FLOAT64, INT64, DType
from ..primitives.primitive import PRIMITIVES
from ..primitives.problem import Problem
from .codegen.builder import Builder
from .codegen.conversion import convert
from .codegen.values import Value
from .isa import Isa
from .schedule import Address, Expr, Schedule, whole
from .views import input_view, merge_axes, outermost_first, words_of

_TASK_ELEMENTS = 1 << 15
"""Some microseconds of work. An estimate."""


class CheckLimitArguments(NamedTuple):
    rows: Expr
    columns: Expr
    source: Address
    row_step: int
    column_step: int
    low: int
    high: int
    """Both are the bits of a number in `_wide` form."""
    refused: Address


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtypes.kind(dtype) == "f" else INT64


class CheckLimit(NamedTuple):
    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, wide, itemsize = k.arguments(CheckLimitArguments), _wide(self.dtype), self.dtype.itemsize
        lanes, columns, step = self.isa.lanes(wide), args.columns, args.column_step
        low, high = args.low.bits_as(wide), args.high.bits_as(wide)
        low = low.at_least(0) if self.dtype.kind == "u" else low  # a huge uint64 is negative as an int64
        vectors_fit, rest_fit = k.variable(k.constant(1, BOOL, lanes)), k.variable(k.constant(1, BOOL))
        in_vectors = step.equals(itemsize).choose(columns & -lanes, 0)

        def fits(values: Value, low: Value, high: Value) -> Value:
            values = convert(values, wide)
            return (values >= low) & (values <= high)

        with k.loop(0, args.rows) as row:
            source, ends = args.source + row * args.row_step, (low.splat(lanes), high.splat(lanes))
            with k.loop(0, in_vectors, lanes) as column:
                vectors_fit.value &= fits(k.load(source + column * itemsize, self.dtype, lanes), *ends)
            with k.loop(in_vectors, columns) as column:
                rest_fit.value &= fits(k.load(source + column * step, self.dtype), low, high)
        with k.when((~vectors_fit.value).any() | ~rest_fit.value, likely=False):
            k.store(args.refused, k.integer(1))
        return k.finish()


def check_limits(schedule: Schedule, problem: Problem) -> None:
    """Adds a stage for each limit. They must be the plan's first."""
    for slot, low, high, _ in PRIMITIVES[problem.primitive].limits(problem):
        view, shape = input_view(problem, slot), problem.inputs[slot].shape
        merged, found = merge_axes(list(map(whole, shape)), [view], outermost_first(view), equal=same)
        missing = max(0, 2 - len(found))
        *outer, rows, columns = [1] * missing + [each.limit for each in merged]
        view, wide = view.pick([*[None] * missing, *found]), _wide(view.dtype)
        with schedule.tasks(*[(size, 1) for size in outer], (rows, rows), (columns, _TASK_ELEMENTS)) as task:
            arguments = CheckLimitArguments(
                rows=task[-2].size,
                columns=task[-1].size,
                source=view.at(task).address,
                row_step=view.steps[-2],
                column_step=view.steps[-1],
                low=words_of(low, wide)[0],
                high=words_of(high, wide)[0],
                refused=schedule.refusal(),
            )
            schedule.call(CheckLimit(schedule.isa, view.dtype), arguments)
