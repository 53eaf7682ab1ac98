"""Plans `cumsum`, and has its kernel. Each line is summed in order, so sums of positive terms never decrease.

The lanes run across the lines where those lie side by side. Otherwise a few lines take turns, to hide the additions'
latency. Floats are summed in float64. The numbers here are estimates, not tuned for one CPU.
"""

import math
from typing import NamedTuple

from ..._symbolic import maximum
from ...primitives.dtypes import COMPLEX128, FLOAT64, DType
from ...primitives.problem import Problem
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import LINE, NOTHING, WORD, Address, Expr, Plan, Schedule, whole
from ..views import dense_view
from .lines import each_block_of_lines

_INTERLEAVED_LINES = 4, 2, 1
_FEWEST_SIDE_BY_SIDE = 5
"""The sums of fewer lines are better kept in scalar registers than in a vector in memory."""
_BLOCK_ELEMENTS = 1 << 13
"""What is summed before the post-ops run on it, or it is converted to the result's type."""


class RunningSumsArguments(NamedTuple):
    lines: Expr
    length: Expr
    first: Expr
    totals: Address
    """A word for each line, or two if it is complex, which carries its sum from one call to the next."""
    source: Address
    source_line_step: int
    source_step: int
    target: Address
    target_line_step: int
    target_step: int


class RunningSums(NamedTuple):
    isa: Isa
    source: DType
    target: DType
    side_by_side: bool

    @property
    def _dtype(self) -> DType:
        return {"f": FLOAT64, "c": COMPLEX128}.get(self.target.kind, self.target)

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(RunningSumsArguments)
        lanes, lines = self.isa.lanes(self._dtype), args.lines
        with k.when(args.first.differs(0)), k.loop(0, lines, lanes) as line:
            # -0.0 + x is x, even for -0.0.
            k.store(args.totals + line * self._dtype.itemsize, -k.constant(0, self._dtype, lanes))
        if self.side_by_side:
            totals, ragged = args.totals, lines & -lanes
            with k.loop(0, args.length) as index:
                source, target = args.source + index * args.source_step, args.target + index * args.target_step

                def add(line: Value, count: Value | None) -> None:
                    terms = access.load(k, source + line * self.source.itemsize, self.source, lanes, count)
                    total = totals + line * self._dtype.itemsize
                    sums = k.load(total, self._dtype, lanes) + convert(terms, self._dtype)
                    k.store(total, sums)
                    access.store(k, [(target + line * self.target.itemsize, convert(sums, self.target))], count)

                with k.loop(0, ragged, lanes) as line:
                    add(line, None)
                with k.when(ragged < lines):
                    add(ragged, lines - ragged)
        else:
            done: Value | int = 0
            for count in _INTERLEAVED_LINES:
                # Lines that take turns lie far apart, so that short ones make a few long streams for the prefetcher.
                apart = ((lines & -count) - done) // count
                with k.loop(done, apart + done) as line:
                    self._in_turns(k, args, [line + apart * each for each in range(count)])
                done = lines & -count
        return k.finish()

    def _in_turns(self, k: Builder, args: Record, lines: list[Value]) -> None:
        totals = [k.variable(k.load(args.totals + line * self._dtype.itemsize, self._dtype)) for line in lines]
        sources = [args.source + line * args.source_line_step for line in lines]
        targets = [args.target + line * args.target_line_step for line in lines]
        source_step, target_step = args.source_step, args.target_step
        with k.loop(0, args.length) as index:
            terms = [k.load(source + index * source_step, self.source) for source in sources]
            for total, term, target in zip(totals, terms, targets):
                total.value = total.value + convert(term, self._dtype)
                k.store(target + index * target_step, convert(total.value, self.target))
        for total, line in zip(totals, lines):
            k.store(args.totals + line * self._dtype.itemsize, total.value)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    shape, axis, dtype = problem.dst.shape, problem.details.axis, problem.accumulator
    if 0 in shape:
        return NOTHING
    schedule = Schedule(isa, threads, math.prod(shape))
    with each_block_of_lines(schedule, problem, axis) as (lines, x, epilogue):
        totals, dense = schedule.scratch(lines.limit * 2 * WORD + LINE), x.steps[0] == x.dtype.itemsize
        buffered = epilogue.dst.dtype != dtype
        step = maximum(_BLOCK_ELEMENTS // lines.limit, 1) if buffered or epilogue.steps else shape[axis]
        with schedule.loop(whole(shape[axis]), step) as part:
            x, epilogue = x.at([whole(1), part]), epilogue.at([whole(1), part])
            target = epilogue.dst
            if buffered:
                order, limits = [1, 0] if dense else [0, 1], (lines.limit, part.limit)
                buffer = schedule.scratch(math.prod(limits) * dtype.itemsize)
                target = dense_view(buffer, [limits[each] for each in order], dtype).pick(order)
            side_by_side = dense and target.steps[0] == dtype.itemsize and lines.limit >= _FEWEST_SIDE_BY_SIDE
            kernel = RunningSums(isa, x.dtype, dtype, side_by_side=bool(side_by_side))
            arguments = RunningSumsArguments(
                lines=lines.size,
                length=part.size,
                first=part.first,
                totals=totals,
                source=x.address,
                source_line_step=x.steps[0],
                source_step=x.steps[1],
                target=target.address,
                target_line_step=target.steps[0],
                target_step=target.steps[1],
            )
            schedule.call(kernel, arguments)
            if buffered or epilogue.steps:
                emit(schedule, [lines, part], target, epilogue)
    return schedule.plan()
