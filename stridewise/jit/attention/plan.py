"""`jit:flash`: attention as two matrix products with a running softmax between them.

    for each (head, block of queries), in parallel
      pack all of the head's K' and V as [panel][depth][NR], unless there are few queries
      for each strip of queries
        for each block of keys that the strip may see
          scores = Q K'             M is the queries, N the keys, and the depth the head's size
          `Weigh`: scores to weights
          product = weights V       M is the queries, N the values' width, and the depth the keys
          `Merge` that into the running average
        run the epilogue

A lone query, as in decoding, is bound by reading K and V. So the heads that share those become the queries of one task,
and tasks share out the keys. A second stage then joins their averages.

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.attention import AttentionDetails
from ...primitives.dtypes import FLOAT32, DType
from ...primitives.problem import Problem
from ..contraction import costs
from ..contraction.arithmetic import Arithmetic, plain
from ..contraction.packing import dense_copy
from ..contraction.rounding import rounded_arithmetic
from ..contraction.rounding_kernels import LONGEST_SEGMENT
from ..contraction.tiling import (
    usual_panel,
)
from ..elementwise import plan as elementwise
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, block_sizes, ceil_div, part_of, round_up, whole
from ..views import (
    Epilogue,
    View,
    copy_to,
    dense_view,
    epilogue_of,
    input_view,
    number_view,
    table_view,
    words_of,
)
from . import kernels
from .products import StripProduct, matrix_at, pitch, reads_in_place, scratch_matrix

_STRIP = 48
"""Queries whose scores are in scratch memory at once: eight tiles of six rows."""
_KEYS_AT_ONCE = 384
"""A strip's float32 scores for this many keys take 72 KiB, and the keys and values of a head of 64 take 192 KiB:
about half of an L2 of 512 KiB in all. It is a multiple of every NR, and it is fixed because it orders the sum."""
_QUERIES_IN_A_TASK = 1024
"""The most. Each task packs K and V anew, which is then a small part of its time."""
_FEW_QUERIES = 4
"""Up to this many read the keys and values where they lie, since packing would cost more than the products."""
_KEYS_IN_A_TASK = 128
"""For a lone query: some microseconds of reading. Fixed, so that the order of the sum ignores the thread count."""


class _Strips(NamedTuple):
    """How a task cuts its queries and keys."""

    queries: int
    keys: int
    """The most at a time."""
    query_counts: list[int]
    """The sizes that a strip can have, starting with `queries`."""
    few: bool
    """Whether there are too few queries to repay packing."""
    rounds_scores: bool = False
    rounds_values: bool = False
    """Whether each of the two products is of int16."""


class _Sums(NamedTuple):
    """For each query: the average of its values so far, and `kernels.STATISTICS_AT_START` as they now stand."""

    total: View
    statistics: View

    def at(self, blocks: Sequence[Block]) -> "_Sums":
        return _Sums(matrix_at(self.total, blocks), matrix_at(self.statistics, blocks))


def _sums_in(allocate: Callable[[int], Expr], queries: list[int], *, width: int, dtype: DType) -> _Sums:
    shapes = [[*queries, size] for size in (pitch(width, dtype), len(kernels.STATISTICS_AT_START))]
    return _Sums(*[dense_view(allocate(math.prod(shape) * dtype.itemsize), shape, dtype) for shape in shapes])


class _Inputs(NamedTuple):
    q: View
    k: View
    v: View
    mask: View | None = None

    def of_head(self, place: Sequence[Block]) -> "_Inputs":
        q, k, v = [matrix_at(view, place) for view in (self.q, self.k, self.v)]
        return _Inputs(q, k, v, mask=self.mask and matrix_at(self.mask, place))

    def from_key(self, keys: Block) -> "_Inputs":
        """For one head."""
        return self._replace(
            k=self.k.at([keys]), v=self.v.at([keys]), mask=self.mask and self.mask.at([whole(1), keys])
        )


class _Heads(NamedTuple):
    """Independent problems. The views have steps for the axes of `shape`, and then for their matrix's two."""

    shape: list[int]
    queries: int
    inputs: _Inputs
    epilogue: Epilogue


class _HeadWriter:
    """Writes the work on one head's strips of queries."""

    def __init__(
        self, schedule: Schedule, problem: Problem, head: _Inputs, *, strips: _Strips, keys: Block, causal: bool
    ) -> None:
        """The head's views start at the first of `keys`."""
        isa, dtype, mask = schedule.isa, problem.accumulator, head.mask
        self._schedule, self._strips, self._head = schedule, strips, head
        self._depth, self._width = whole(problem.inputs[1].shape[-1]), problem.dst.shape[-1]
        self._scale = words_of(problem.details_as(AttentionDetails).scale, dtype)[0]
        padded_keys = round_up(strips.keys, usual_panel(isa, dtype))
        self._scores = scratch_matrix(schedule, dtype, rows=strips.queries, width=padded_keys)
        self._product = scratch_matrix(schedule, dtype, rows=strips.queries, width=self._width)
        self._by_keys = StripProduct(
            schedule, strips.query_counts, b=head.k.pick((1, 0)), depth=self._depth, columns=keys, few=strips.few,
            result=self._scores, fixed_columns=None, rounded_depth=self._depth.limit * strips.rounds_scores,
        )  # fmt: skip
        self._by_values = StripProduct(
            schedule, strips.query_counts, b=head.v, depth=keys, columns=whole(self._width), few=strips.few,
            result=self._product, fixed_columns=self._width, rounded_depth=strips.keys * strips.rounds_values,
        )  # fmt: skip
        dense_mask = mask is not None and mask.steps[-1] == mask.dtype.itemsize
        self._weigh = kernels.Weigh(isa, dtype, causal=causal, mask=mask and mask.dtype, dense_mask=dense_mask)
        self._merge = kernels.Merge(isa, dtype, head.v.dtype)

    def _clear(self, strip: Block, sums: _Sums) -> None:
        schedule, dtype = self._schedule, self._scores.dtype
        padded_width = whole(round_up(self._width, schedule.isa.lanes(dtype)))
        emit(schedule, [strip, padded_width], number_view(0, dtype, 2), copy_to(sums.total))
        fresh = table_view(kernels.STATISTICS_AT_START, dtype).pick((None, 0))
        emit(schedule, [strip, whole(len(kernels.STATISTICS_AT_START))], fresh, copy_to(sums.statistics))

    def attend(self, strip: Block, sums: _Sums, *, seen: Block, visible: Expr = 0) -> None:
        """Averages the values of the `seen` keys into `sums`. A causal strip's first query sees `visible` of them."""
        schedule, head, scores = self._schedule, self._head, self._scores
        q = head.q.at([strip])
        if not reads_in_place(q, scores.dtype):
            q = dense_copy(schedule, q, rows=strip, depth=self._depth, dtype=scores.dtype)
        self._clear(strip, sums)
        with schedule.loop(seen, self._strips.keys) as keys, schedule.when(keys.size):
            block = kernels.BlockArguments(
                queries=strip.size, keys=keys.size, scores=scores.address, scores_step=scores.steps[0],
                statistics=sums.statistics.address,
            )  # fmt: skip
            weigh = kernels.WeighArguments(self._scale, visible - keys.start)
            if head.mask:
                mask = head.mask.at([strip, keys])
                weigh = weigh._replace(mask=mask.address, mask_row_step=mask.steps[0], mask_key_step=mask.steps[1])
            values = head.v.at([keys])
            merge = kernels.MergeArguments(
                width=self._width, product=self._product.address, total=sums.total.address,
                row_step=sums.total.steps[0],
                values=values.address, values_key_step=values.steps[0], values_step=values.steps[1],
            )  # fmt: skip
            self._by_keys.multiply(q, rows=strip, depth=self._depth, columns=keys)
            schedule.call(self._weigh, block, weigh)
            self._by_values.multiply(scores, rows=strip, depth=keys, columns=whole(self._width))
            schedule.call(self._merge, block, merge)


def decline(problem: Problem, isa: Isa) -> str | None:
    key_heads, value_heads = problem.inputs[1].shape[-3], problem.inputs[2].shape[-3]
    if key_heads != value_heads and key_heads != 1 and value_heads != 1:
        return "k and v differ in their number of heads"
    return elementwise.decline(problem, isa)


def decline_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    if problem.inputs[0].shape[-2] <= _FEW_QUERIES or not problem.inputs[0].shape[-1]:
        return "too few queries or too small a head to round"
    return costs.cannot_round(problem, rounds_to, depth=problem.inputs[0].shape[-1], isa=isa) or decline(problem, isa)


def _sees_all_keys(problem: Problem) -> bool:
    """Only then are the values rounded. A column of them shares one scale, which a masked outlier would coarsen."""
    return problem.own_inputs == 3 and not problem.details_as(AttentionDetails).causal


def defer_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    (queries, width), (keys, depth) = problem.dst.shape[-2:], problem.inputs[1].shape[-2:]
    rows = minimum(queries, _QUERIES_IN_A_TASK) // (1 + problem.details_as(AttentionDetails).causal)

    def time(arithmetic: Arithmetic) -> float:
        """Of a task's products that can be rounded."""
        return sum([
            costs.product_time(arithmetic, isa, rows=rows, columns=columns, depth=length, constant=False)
            + costs.rounding_time(arithmetic, isa, rows=rows, depth=length)
            for columns, length in [(keys, depth), (width, keys)][: 1 + _sees_all_keys(problem)]
        ])  # fmt: skip

    return costs.not_faster(time(rounded_arithmetic(rounds_to, isa)), time(plain(FLOAT32)))


def _cycles(problem: Problem) -> float:
    """A rough count, which decides only how many threads are worth waking. It guesses that the softmax costs as much as
    32 more multiply-adds for each score, and reading K and V as much as two more queries."""
    *heads, queries, width = problem.dst.shape
    keys, depth = problem.inputs[1].shape[-2:]
    return math.prod([*heads, queries + 2, keys]) * (depth + width + 32) * problem.accumulator.itemsize / 64


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str | None = None) -> Plan:
    schedule = Schedule(isa, threads, _cycles(problem))
    *batch, heads, queries, _ = problem.dst.shape
    key_heads = maximum(problem.inputs[1].shape[-3], problem.inputs[2].shape[-3])
    group = heads // key_heads
    lone = queries == 1 and group <= _STRIP

    def by_group(view: View, own_heads: int) -> View:
        """Splits the heads into (key head, query head within its group). For a lone query, the latter are the rows."""
        *outer, head_step, row_step, column_step = view.steps
        across, within = (head_step * group, head_step) if own_heads == heads else (head_step, 0)
        inner = (row_step or within,) if lone else (within, row_step)
        return view._replace(steps=(*outer, across, *inner, column_step))

    slots = range(problem.own_inputs)
    inputs = _Inputs(*[by_group(input_view(problem, slot), problem.inputs[slot].shape[-3]) for slot in slots])
    work = _Heads(
        shape=[*batch, key_heads] if lone else [*batch, key_heads, group],
        queries=group if lone else queries,
        inputs=inputs,
        epilogue=epilogue_of(problem).map(lambda view: by_group(view, heads)),
    )
    if lone and problem.inputs[1].shape[-2] > _KEYS_IN_A_TASK:
        _write_by_keys(schedule, problem, work)
    else:
        _write_by_queries(schedule, problem, work, lone=lone, rounds=rounds_to is not None)
    return schedule.plan()


def _write_by_queries(schedule: Schedule, problem: Problem, heads: _Heads, *, lone: bool, rounds: bool) -> None:
    queries, keys, width = heads.queries, problem.inputs[1].shape[-2], problem.dst.shape[-1]
    causal = not lone and problem.details_as(AttentionDetails).causal  # a lone query is the last, and sees every key
    few, rounds_values = lone or bool(queries <= _FEW_QUERIES), rounds and _sees_all_keys(problem)
    strips = _Strips(
        queries=minimum(queries, _STRIP),
        keys=minimum(keys, LONGEST_SEGMENT if rounds_values else _KEYS_AT_ONCE),
        query_counts=block_sizes(queries, _STRIP),
        few=few,
        rounds_scores=rounds,
        rounds_values=rounds_values,
    )
    # Several threads get about two tasks each, since those of a causal head differ in length.
    for_threads = ceil_div(2 * schedule.threads - 1, math.prod(heads.shape))
    parts = maximum(ceil_div(queries, _QUERIES_IN_A_TASK), for_threads)
    sums = _sums_in(schedule.scratch, [strips.queries], width=width, dtype=problem.accumulator)
    cuts = [(size, 1) for size in heads.shape] + [(queries, round_up(ceil_div(queries, parts), _STRIP))]
    with schedule.tasks(*cuts) as (*place, task_queries):
        head = heads.inputs.of_head(place)
        writer = _HeadWriter(schedule, problem, head, strips=strips, keys=whole(keys), causal=causal)
        with schedule.loop(task_queries, _STRIP) as strip:
            strip = strip._replace(start=strip.start + task_queries.start)
            visible: Expr = strip.start + keys - queries + 1
            seen = whole(keys)._replace(size=visible + strip.size - 1) if causal else whole(keys)
            writer.attend(strip, sums, seen=seen, visible=visible)
            result = heads.epilogue.map(lambda view: matrix_at(view, [*place, strip]))
            emit(schedule, [strip, whole(width)], sums.total, result)


def _write_by_keys(schedule: Schedule, problem: Problem, heads: _Heads) -> None:
    queries, keys, width = heads.queries, problem.inputs[1].shape[-2], problem.dst.shape[-1]
    parts, cuts = ceil_div(keys, _KEYS_IN_A_TASK), [(size, 1) for size in heads.shape]
    strips = _Strips(queries=queries, keys=_KEYS_IN_A_TASK, query_counts=[queries], few=True)
    partial = _sums_in(schedule.shared, [*heads.shape, parts, queries], width=width, dtype=problem.accumulator)
    with schedule.tasks(*cuts, (parts, 1)) as (*place, part):
        task_keys = part_of(part, keys, _KEYS_IN_A_TASK)
        head = heads.inputs.of_head(place).from_key(task_keys)
        writer = _HeadWriter(schedule, problem, head, strips=strips, keys=task_keys, causal=False)
        writer.attend(whole(queries), partial.at([*place, part]), seen=task_keys._replace(start=0))
    with schedule.tasks(*cuts) as place:
        first = partial.at(place)
        arguments = kernels.JoinArguments(
            queries=queries, parts=parts, width=width, row_step=first.total.steps[0],
            totals=first.total.address, totals_part_step=partial.total.steps[-3],
            statistics=first.statistics.address, statistics_part_step=partial.statistics.steps[-3],
        )  # fmt: skip
        schedule.call(kernels.Join(schedule.isa, problem.accumulator), arguments)
        result = heads.epilogue.map(lambda view: matrix_at(view, place))
        emit(schedule, [whole(queries), whole(width)], first.total, result)
