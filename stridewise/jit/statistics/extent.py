"""Plans the reduction "extent", which finds -min and max of a whole tensor in one pass, and has its kernel.

parallel for each part of the outermost axis:
    for each index of the other outer axes: `Extent` combines rows x columns into the part's two results
reduce over the parts, and run the post-ops
"""

import math
from typing import NamedTuple

from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from ..codegen import access, operations
from ..codegen.builder import Builder
from ..codegen.values import Value, joined
from ..elementwise.emit import emit
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..schedule import LINE, Address, Expr, Plan, Schedule, ceil_div, part_of, whole
from ..views import View, copy_to, epilogue_of, input_view, merge_axes, number_view, outermost_first
from .line import CHAINS
from .reduce import BYTES_PER_CYCLE, write_reduce

_SIZE = FLOAT32.itemsize


class ExtentArguments(NamedTuple):
    rows: Expr
    columns: Expr
    source: Address
    row_step: int
    column_step: int
    results: Address
    """The kernel combines its two with what is there already."""


class Extent(NamedTuple):
    isa: Isa
    dense: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(ExtentArguments), self.isa.lanes(FLOAT32)
        columns, before = args.columns, [k.load(args.results + at, FLOAT32) for at in (0, _SIZE)]
        low, high = (k.variable(each.splat(CHAINS * lanes)) for each in (-before[0], before[1]))

        def take(vector: Value) -> None:
            """Only the maximum keeps a NaN, which saves two instructions."""
            low.value, high.value = low.value.at_most(vector), operations.maximum(high.value, vector)

        with k.loop(0, args.rows) as row:
            start = args.source + args.row_step * row
            covered = columns & (-CHAINS * lanes) if self.dense else k.integer(0)
            with k.loop(0, covered, CHAINS * lanes) as column:
                take(k.load(start + column * _SIZE, FLOAT32, CHAINS * lanes))
            with k.loop(covered, columns, lanes) as column:
                count, first = (columns - column).at_most(lanes), start + column * args.column_step
                if self.dense:
                    vector = access.load(k, first, FLOAT32, lanes, count)
                else:
                    vector = access.gather(k, first, args.column_step, FLOAT32, lanes, count)
                take(joined([access.first_lanes(k, count, lanes).choose(vector, vector.lane(0).splat(lanes))] * CHAINS))
        greatest = high.value.fold(operations.maximum)
        k.store(args.results, greatest.differs(greatest).choose(greatest, -low.value.fold(Value.at_most)))
        k.store(args.results + _SIZE, greatest)
        return k.finish()


def plan_extent(problem: Problem, isa: Isa, threads: int) -> Plan:
    shape, x, epilogue = problem.inputs[0].shape, input_view(problem, 0), epilogue_of(problem)
    schedule = Schedule(isa, threads, math.prod(shape) * _SIZE / BYTES_PER_CYCLE)
    if 0 in shape:
        write_elementwise(schedule, problem.dst.shape, number_view(-math.inf, FLOAT32, len(shape)), epilogue)
        return schedule.plan()
    blocks, axes = merge_axes(list(map(whole, shape)), [x], outermost_first(x))
    blocks, x = blocks or [whole(1)], x.pick(axes or [None])
    step = ceil_div(blocks[0].limit, schedule.threads)
    parts = ceil_div(blocks[0].limit, step)
    found = View(schedule.shared(parts * LINE), (LINE, _SIZE), FLOAT32)  # a cache line for each thread
    with schedule.tasks((parts, 1)) as (part,):
        results = found.at([part]).pick([1])
        emit(schedule, [whole(2)], number_view(-math.inf, FLOAT32, 1), copy_to(results))
        blocks[0] = part_of(part, blocks[0].limit, step)
        *outer, rows, columns = [whole(1), *blocks]
        source = x.at(blocks[:1]).pick([None, *range(len(blocks))])
        with schedule.loops(*[(block, 1) for block in outer]) as indices:
            arguments = ExtentArguments(
                rows=rows.size, columns=columns.size, source=source.at(indices).address,
                row_step=source.steps[-2], column_step=source.steps[-1], results=results.address,
            )  # fmt: skip
            schedule.call(Extent(isa, dense=source.steps[-1] == _SIZE), arguments)
    write_reduce(schedule, "max", [parts, 2], [0], found, epilogue.map(lambda view: view.pick([None, 0])))
    return schedule.plan()
