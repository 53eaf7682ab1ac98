"""Plans `top_k`, and has its kernels. Both order the same ratings, so the choice between them never shows."""

import math
from typing import NamedTuple

from ..._symbolic import maximum
from ...definitions.top_k import TopKDetails
from ...primitives.dtypes import INT64
from ...primitives.problem import Problem
from ..codegen import access
from ..codegen.builder import Builder
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import NOTHING, WORD, Address, Expr, Plan, Schedule, whole
from ..views import dense_view
from .lines import each_block_of_lines
from .ranking import RankedLine, Ranking, rank
from .sorting import better_and_worse, place_of, rating_of, worst_rating

_CYCLES_PER_ELEMENT, _CYCLES_PER_RESULT = 0.25, 20
_BUFFERED_RESULTS = 1 << 12
"""What is found before the post-ops run on it, unless one line has more."""
_HELD_COUNTS = 1, 2, 4, 8, 16
"""The lengths of list that `BestAcrossLines` is compiled for. More would not fit in registers."""
_LONGEST_GATHERED_LINE = 128
"""Gathering costs about a cycle for each element, and `BestAlongLines` a few hundred for each line. Set on Zen 5."""


class BestOfLinesArguments(NamedTuple):
    lines: Expr
    length: int
    wanted: int
    source: Address
    source_line_step: int
    source_step: int
    target: Address
    target_line_step: int
    target_step: int
    buffer: Address = 0
    buffer_pitch: int = 0


class BestAlongLines(NamedTuple):
    """One line at a time."""

    isa: Isa
    ranking: Ranking

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(BestOfLinesArguments)
        ratings, wanted, target_step = (
            self.ranking.ratings(k, args.buffer, args.buffer_pitch),
            args.wanted,
            args.target_step,
        )
        with k.loop(0, args.lines) as line:
            source, target = args.source + line * args.source_line_step, args.target + line * args.target_line_step
            elements = RankedLine(source, args.source_step, args.length)
            rank(ratings, self.ranking, elements, wanted=wanted, bar=self.ranking.lowest_bar(k))
            with k.loop(0, wanted) as position:
                k.store(target + position * target_step, place_of(ratings.load(position)))
        return k.finish()


class BestAcrossLines(NamedTuple):
    """Each lane has a line, and a sorted list of its best in registers, down which every element is passed."""

    isa: Isa
    ranking: Ranking
    held: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, words = k.arguments(BestOfLinesArguments), self.isa.lanes(INT64), self.ranking.words
        lines, line_step, step = args.lines, args.source_line_step, args.source_step
        with k.loop(0, lines, lanes) as line:
            source, target = args.source + line * line_step, args.target + line * args.target_line_step
            best = [list(map(k.variable, worst_rating(k, words))) for _ in range(self.held)]
            with k.loop(0, args.length) as place:
                keys = self.ranking.keys(k, source + place * step, step=line_step, lanes=lanes, left=lines - line)
                passed = rating_of(keys, place.splat(lanes), words)
                for variables in best:
                    better, passed = better_and_worse([each.value for each in variables], passed)
                    for variable, word in zip(variables, better):
                        variable.value = word
            places = k.stack(self.held * lanes * WORD)
            for position, variables in enumerate(best):
                k.store(places + position * lanes * WORD, place_of([each.value for each in variables]))
            target_line_step, filled = args.target_line_step, (lines - line).at_most(lanes)
            with k.loop(0, args.wanted) as index:
                found = k.load(places + index * (lanes * WORD), INT64, lanes)
                access.scatter(k, target + index * args.target_step, target_line_step, found, filled)
        return k.finish()


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    if 0 in problem.dst.shape:
        return NOTHING
    (axis, largest), shape = problem.details_as(TopKDetails), problem.inputs[0].shape
    length, count = shape[axis], problem.dst.shape[axis]
    cycles = math.prod(shape) * _CYCLES_PER_ELEMENT + math.prod(problem.dst.shape) * _CYCLES_PER_RESULT
    schedule, held = Schedule(isa, threads, cycles), next((each for each in _HELD_COUNTS if count <= each), None)
    with each_block_of_lines(schedule, problem, axis) as (lines, x, epilogue):
        buffered, strided = epilogue.dst.dtype != INT64, x.steps[1] != x.dtype.itemsize
        # With `and`, each condition on a run-time size would be a guard of the template. Their product is just one.
        across = held and (lines.limit >= isa.lanes(INT64)) * (1 if strided else length <= _LONGEST_GATHERED_LINE)
        step = x.steps[0 if across else 1]
        ranking = Ranking.of(x.dtype, step=step, length=length, largest=largest, nan_wins=largest)
        with schedule.loop(lines, maximum(_BUFFERED_RESULTS // count, 1)) as some:
            x, epilogue = x.at([some]), epilogue.at([some])
            target = epilogue.dst
            if buffered:
                target = dense_view(schedule.scratch(some.limit * count * WORD), (some.limit, count), INT64)
            arguments = BestOfLinesArguments(
                lines=some.size,
                length=length,
                wanted=count,
                source=x.address,
                source_line_step=x.steps[0],
                source_step=x.steps[1],
                target=target.address,
                target_line_step=target.steps[0],
                target_step=target.steps[1],
            )
            if held and across:
                schedule.call(BestAcrossLines(isa, ranking, held), arguments)
            else:
                buffer, pitch = ranking.buffer(schedule, length=length, wanted=count)
                schedule.call(BestAlongLines(isa, ranking), arguments._replace(buffer=buffer, buffer_pitch=pitch))
            if buffered or epilogue.steps:
                emit(schedule, [some, whole(count)], target, epilogue)
    return schedule.plan()
