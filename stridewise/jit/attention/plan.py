"""`jit:flash`: a task takes one head and some of its queries, and goes through the keys a block at a time.

A lone query, as in decoding, is bound by reading the keys and values. So the heads that share them become the queries
of one task, and tasks share out the keys. A second stage then joins their partial sums.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.attention import AttentionDetails
from ...primitives.dtypes import DType
from ...primitives.problem import Problem
from ..contraction.arithmetic import plain
from ..contraction.dot import Dot
from ..contraction.output import Output
from ..contraction.packing import dense_copy, pack
from ..contraction.tile import Tile
from ..contraction.tiling import (
    Panels,
    dot_shape,
    dot_tiling,
    multiply,
    outer_tiling,
    panel_width,
    tile_height,
    usual_panel,
)
from ..elementwise import plan as elementwise
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, block_sizes, ceil_div, odd_lines, part_of, round_up, whole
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

_KEYS_AT_ONCE = 384
_KEYS_IN_A_TASK = 128
"""For a lone query: some microseconds of reading. Fixed, so that the order of the sum ignores the thread count."""
_STRIP = 48
"""Queries whose scores are in scratch memory at once: eight rows of tiles."""
_QUERIES_IN_A_TASK = 1024
_FEW_QUERIES = 4
"""Up to this many read the keys and values where they lie, since packing would cost more than the products."""


def _pitch(width: int, dtype: DType) -> int:
    """The elements from one row of working memory to the next."""
    return odd_lines(width * dtype.itemsize) // dtype.itemsize


def _rows(schedule: Schedule, rows: int, width: int, dtype: DType) -> View:
    shape = rows, _pitch(width, dtype)
    return dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize), shape, dtype)


def _reads_in_place(view: View, dtype: DType) -> bool:
    return view.dtype == dtype and view.steps[-1] in (0, dtype.itemsize)


class _Sums(NamedTuple):
    """For each query: the average of its values so far, and `kernels.STATISTICS_AT_START` as they now stand."""

    total: View
    statistics: View

    def at(self, blocks: Sequence[Block]) -> "_Sums":
        return _Sums(*[view.at(blocks).pick((-2, -1)) for view in self])


def _sums_in(memory: Callable[[int], Expr], queries: list[int], width: int, dtype: DType) -> _Sums:
    shapes = [[*queries, size] for size in (_pitch(width, dtype), len(kernels.STATISTICS_AT_START))]
    return _Sums(*[dense_view(memory(math.prod(shape) * dtype.itemsize), shape, dtype) for shape in shapes])


class _Strips(NamedTuple):
    """How the queries and the keys are cut."""

    queries: int
    keys: int
    query_counts: list[int]
    few: bool


class _Product:
    """Strips of a left factor by blocks of one head's (depth, columns) right factor, into scratch memory."""

    def __init__(
        self, schedule: Schedule, strips: _Strips, right: View, keys: Block, other: int, result: View, by_keys: bool
    ) -> None:
        """Packs the right factor, unless there are few rows. The keys are its columns if `by_keys`, else its depth."""
        isa, dtype = schedule.isa, result.dtype
        depth, columns = (whole(other), keys) if by_keys else (keys, whole(other))
        self._schedule = schedule
        self._output = Output(schedule, copy_to(result.pick((None, 0, 1))), [1, 1, 1], lambda view: view.steps)
        panel = usual_panel(isa, dtype) if by_keys else panel_width(isa, dtype, other)
        if strips.few and _reads_in_place(right.pick((1, 0)), dtype):
            self._right, self._steps = right, (0, right.steps[1])
            self._tiling = dot_tiling(Dot(isa, dtype, *dot_shape(isa, strips.queries, panel if by_keys else other)))
            return
        in_place = strips.few and _reads_in_place(right, dtype)
        if in_place:
            self._right, self._steps = right, (right.steps[0], panel * dtype.itemsize)
        else:
            column_bytes = (depth.limit | 1) * dtype.itemsize
            address = schedule.scratch(round_up(columns.limit, panel) * column_bytes)
            self._right = View(address, (panel * dtype.itemsize, column_bytes), dtype)
            self._steps = panel * dtype.itemsize, panel * column_bytes
            pack(schedule, [depth], columns, right, self._right, panel)
        height, lanes = tile_height(isa, plain(dtype), panel, strips.queries), isa.lanes(dtype)
        model = Tile(isa, plain(dtype), height, panel // lanes, panel // lanes, False, True, not in_place)
        self._tiling = outer_tiling(model, strips.query_counts, None if by_keys else other)

    def multiply(self, left: View, rows: Block, depth: Block, columns: Block) -> None:
        right = Panels(self._right.at([depth, columns]).address, 0, 0, *self._steps)
        sizes = 1, rows.size, columns.size, depth.size
        multiply(self._schedule, self._tiling, sizes, left.pick((None, 0, 1)), right, self._output.words(()))


class _HeadWriter:
    """Writes the work on one head's strips of queries, given views with steps for the last two axes."""

    def __init__(
        self, schedule: Schedule, problem: Problem, strips: _Strips, views: Sequence[View], keys: Block, causal: bool
    ) -> None:
        """The views start at the first of `keys`."""
        isa, dtype = schedule.isa, problem.accumulator
        self._schedule, self._strips, (self._q, k, self._v, *self._masks) = schedule, strips, views
        self._depth, self._width = problem.inputs[1].shape[-1], problem.dst.shape[-1]
        self._scale = words_of(problem.details_as(AttentionDetails).scale, dtype)[0]
        self._scores = _rows(schedule, strips.queries, round_up(strips.keys, usual_panel(isa, dtype)), dtype)
        self._product = _rows(schedule, strips.queries, self._width, dtype)
        self._by_keys = _Product(schedule, strips, k.pick((1, 0)), keys, self._depth, self._scores, by_keys=True)
        self._by_values = _Product(schedule, strips, self._v, keys, self._width, self._product, by_keys=False)
        mask = self._masks[0] if self._masks else None
        dense_mask = mask is not None and mask.steps[-1] == mask.dtype.itemsize
        self._weigh = kernels.Weigh(isa, dtype, causal, mask and mask.dtype, dense_mask)
        self._merge = kernels.Merge(isa, dtype, self._v.dtype)

    def sum(self, strip: Block, seen: Block, visible: Expr, sums: _Sums) -> None:
        """Over the `seen` keys, of which a causal strip's first query may use `visible`."""
        schedule, scores, (total, statistics), dtype = self._schedule, self._scores, sums, self._scores.dtype
        left, depth, width = self._q.at([strip]), whole(self._depth), self._width
        if not _reads_in_place(left, dtype):
            left = dense_copy(schedule, left, [strip, depth], dtype)
        padded_width = whole(round_up(width, schedule.isa.lanes(dtype)))
        emit(schedule, [strip, padded_width], number_view(0, dtype, 2), copy_to(total))
        fresh = table_view(kernels.STATISTICS_AT_START, dtype).pick((None, 0))
        emit(schedule, [strip, whole(len(kernels.STATISTICS_AT_START))], fresh, copy_to(statistics))
        with schedule.loop(seen, self._strips.keys) as some, schedule.when(some.size):
            block = kernels.BlockArguments(strip.size, some.size, scores.address, scores.steps[0], statistics.address)
            mask = [word for view in self._masks for word in (view.at([strip, some]).address, *view.steps)]
            self._by_keys.multiply(left, strip, depth, some)
            schedule.call(self._weigh, block, kernels.WeighArguments(self._scale, visible - some.start, *mask))
            self._by_values.multiply(scores, strip, some, whole(width))
            rows, values = (width, self._product.address, total.address, total.steps[0]), self._v.at([some])
            schedule.call(self._merge, block, kernels.MergeArguments._make((*rows, values.address, *values.steps)))


def decline(problem: Problem, isa: Isa) -> str | None:
    key_heads, value_heads = problem.inputs[1].shape[-3], problem.inputs[2].shape[-3]
    if key_heads != value_heads and key_heads != 1 and value_heads != 1:
        return "k and v differ in their number of heads"
    return elementwise.decline(problem, isa)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    causal, dtype = problem.details_as(AttentionDetails).causal, problem.accumulator
    (*batch, heads, length, width), (keys, depth) = problem.dst.shape, problem.inputs[1].shape[-2:]
    if keys == 0:
        return elementwise.plan_empty_sum(problem, isa, threads)
    pairs = math.prod([*batch, heads, length + 2, keys])
    schedule = Schedule(isa, threads, pairs * (depth + width + 32) * dtype.itemsize / 64)
    shared_heads = maximum(problem.inputs[1].shape[-3], problem.inputs[2].shape[-3])
    group = heads // shared_heads
    lone = length == 1 and group <= _STRIP

    def by_group(view: View, own_heads: int) -> View:
        """With the heads as (key heads, query heads for each). The latter take the place of a lone query."""
        *outer, step, row_step, column_step = view.steps
        across, within = (step * group, step) if own_heads == heads else (step, 0)
        inner = (row_step or within,) if lone else (within, row_step)
        return view._replace(steps=(*outer, across, *inner, column_step))

    views = [by_group(input_view(problem, slot), problem.inputs[slot].shape[-3]) for slot in range(problem.own_inputs)]
    epilogue = epilogue_of(problem).map(lambda view: by_group(view, heads))
    outer = [*batch, shared_heads] if lone else [*batch, shared_heads, group]
    if lone and keys > _KEYS_IN_A_TASK:
        _write_by_keys(schedule, problem, outer, group, views, epilogue)
        return schedule.plan()

    length, causal = (group, False) if lone else (length, causal)
    few = lone or bool(length <= _FEW_QUERIES)
    strips = _Strips(minimum(length, _STRIP), minimum(keys, _KEYS_AT_ONCE), block_sizes(length, _STRIP), few)
    parts = maximum(ceil_div(length, _QUERIES_IN_A_TASK), ceil_div(2 * schedule.threads - 1, math.prod(outer)))
    sums = _sums_in(schedule.scratch, [strips.queries], width, dtype)
    cuts = [(size, 1) for size in outer] + [(length, round_up(ceil_div(length, parts), _STRIP))]
    with schedule.tasks(*cuts) as (*place, queries):
        head = _HeadWriter(
            schedule, problem, strips, [view.at(place).pick((-2, -1)) for view in views], whole(keys), causal
        )
        with schedule.loop(queries, _STRIP) as strip:
            strip = strip._replace(start=strip.start + queries.start)
            visible: Expr = strip.start + keys - length + 1
            head.sum(strip, Block(0, visible + strip.size - 1 if causal else keys, 1, 1, keys), visible, sums)
            result = epilogue.map(lambda view: view.at([*place, strip]).pick((-2, -1)))
            emit(schedule, [strip, whole(width)], sums.total, result)
    return schedule.plan()


def _write_by_keys(
    schedule: Schedule, problem: Problem, outer: list[int], queries: int, views: list[View], epilogue: Epilogue
) -> None:
    keys, width, dtype = problem.inputs[1].shape[-2], problem.dst.shape[-1], problem.accumulator
    parts, strip, cuts = ceil_div(keys, _KEYS_IN_A_TASK), whole(queries), [(size, 1) for size in outer]
    strips = _Strips(queries, _KEYS_IN_A_TASK, [queries], few=True)
    partial = _sums_in(schedule.shared, [*outer, parts, queries], width, dtype)
    with schedule.tasks(*cuts, (parts, 1)) as (*place, part):
        some = part_of(part, keys, _KEYS_IN_A_TASK)
        q, k, v, *masks = [view.at(place).pick((-2, -1)) for view in views]
        moved = [q, k.at([some]), v.at([some]), *[mask.at([strip, some]) for mask in masks]]
        head = _HeadWriter(schedule, problem, strips, moved, some, causal=False)
        head.sum(strip, some._replace(start=0), 0, partial.at([*place, part]))
    with schedule.tasks(*cuts) as place:
        first = partial.at(place)
        places = [word for view, each in zip(first, partial) for word in (view.address, each.steps[-3])]
        arguments = kernels.JoinArguments._make((queries, parts, width, first.total.steps[0], *places))
        schedule.call(kernels.Join(schedule.isa, dtype), arguments)
        emit(schedule, [strip, whole(width)], first.total, epilogue.map(lambda view: view.at(place).pick((-2, -1))))
