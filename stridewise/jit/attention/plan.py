"""`jit:flash`: a task takes one head and some of its queries, and goes through the keys a block at a time."""

import math

from ...primitives.dtypes import DType
from ...primitives.problem import Attention, Problem
from ..contraction.arithmetic import plain
from ..contraction.dot import Dot
from ..contraction.output import Output
from ..contraction.packing import dense_copy, pack
from ..contraction.tile import Tile
from ..contraction.tiling import Panels, dot_shape, dot_tiling, multiply, outer_tiling, panel_width, tile_height
from ..elementwise import plan as elementwise
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, block_sizes, ceil_div, odd_lines, round_up, whole
from ..views import View, copy_to, epilogue_of, input_view, number_view, table_view, with_operand, words_of
from . import kernels

_KEYS_AT_ONCE = 384
_STRIPS_AT_ONCE = 8
_QUERIES_IN_A_TASK = 1024
_FEW_QUERIES = 4
"""Up to this many read the keys and values where they lie, since packing would cost more than the products."""


def _rows(schedule: Schedule, rows: int, width: int, dtype: DType) -> View:
    pitch = odd_lines(width * dtype.itemsize)
    return View(schedule.scratch(rows * pitch), (pitch, dtype.itemsize), dtype)


def _reads_in_place(view: View, dtype: DType) -> bool:
    return view.dtype == dtype and view.steps[-1] in (0, dtype.itemsize)


class _Product:
    """Strips of a left factor by blocks of one head's (depth, columns) right factor, into scratch memory."""

    def __init__(
        self,
        schedule: Schedule,
        right: View,
        shape: tuple[int, int],
        row_counts: list[int],
        result: View,
        result_columns: int,
        any_columns: bool = False,
    ) -> None:
        """Packs the right factor, whose `shape` that is, unless there are few rows.

        Blocks have `result_columns`, or with `any_columns` any number up to that.
        """
        isa, dtype, (depth, columns) = schedule.isa, result.dtype, shape
        self._schedule = schedule
        self._output = Output(schedule, copy_to(result.pick((None, 0, 1))), [1, 1, 1], lambda view: view.steps)
        few, panel = max(row_counts) <= _FEW_QUERIES, panel_width(isa, dtype, columns)
        if few and _reads_in_place(right.pick((1, 0)), dtype):
            self._right, self._steps = right, (0, right.steps[1])
            self._tiling = dot_tiling(Dot(isa, dtype, *dot_shape(isa, max(row_counts), columns)), row_counts)
            return
        in_place = few and _reads_in_place(right, dtype) and not any_columns
        if in_place:
            self._right, self._steps = right, (right.steps[0], panel * dtype.itemsize)
        else:
            column_bytes = (depth | 1) * dtype.itemsize
            address = schedule.scratch(round_up(columns, panel) * column_bytes)
            self._right = View(address, (panel * dtype.itemsize, column_bytes), dtype)
            self._steps = panel * dtype.itemsize, panel * column_bytes
            pack(schedule, [whole(depth)], whole(columns), right, self._right, panel)
        height, lanes = tile_height(isa, plain(dtype), panel, max(row_counts)), isa.lanes(dtype)
        model = Tile(isa, plain(dtype), height, panel // lanes, panel // lanes, False, True, not in_place)
        counts = block_sizes(columns, result_columns)
        if any_columns:  # one kernel must serve whatever is left over, so it takes a whole panel
            counts = [start + panel - 1 for start in range(0, result_columns + 1, panel)]
        self._tiling = outer_tiling(model, row_counts, counts)

    def multiply(self, left: View, rows: Block, depth: Block, columns: Block) -> None:
        right = Panels(self._right.at([depth, columns]).address, 0, 0, *self._steps)
        sizes = 1, rows.size, columns.size, depth.size
        multiply(self._schedule, self._tiling, sizes, left.pick((None, 0, 1)), right, self._output.words(()))


def decline(problem: Problem, isa: Isa) -> str | None:
    if len({problem.inputs[1].shape[-3], problem.inputs[2].shape[-3]} - {1}) > 1:
        return "k and v differ in their number of heads"
    return elementwise.decline(problem, isa)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (scale, causal), dtype = problem.details_as(Attention), problem.accumulator
    (*batch, heads, length, width), (keys, depth) = problem.dst.shape, problem.inputs[1].shape[-2:]
    if keys == 0:
        return elementwise.plan_empty_sum(problem, isa, threads)
    pairs = math.prod([*batch, heads, length + 2, keys])
    schedule = Schedule(isa, threads, pairs * (depth + width + 32) * dtype.itemsize / 64)
    shared_heads = max(problem.inputs[1].shape[-3], problem.inputs[2].shape[-3])

    def by_group(view: View, own_heads: int) -> View:
        """With the heads as (key heads, query heads for each)."""
        step = view.steps[-3]
        split = (step * (heads // shared_heads), step) if own_heads == heads else (step, 0)
        return view._replace(steps=(*view.steps[:-3], *split, *view.steps[-2:]))

    views = [by_group(input_view(problem, slot), desc.shape[-3]) for slot, desc in enumerate(problem.inputs)]
    epilogue = epilogue_of(problem).map(lambda view: by_group(view, heads))
    outer = [*batch, shared_heads, heads // shared_heads]
    strip_rows = min(length, 6 * _STRIPS_AT_ONCE)
    parts = max(ceil_div(length, _QUERIES_IN_A_TASK), ceil_div(2 * schedule.threads - 1, math.prod(outer)))
    task_rows = round_up(ceil_div(length, parts), strip_rows)
    row_counts, key_block = block_sizes(length, strip_rows), min(keys, _KEYS_AT_ONCE)
    scores_width = round_up(key_block, panel_width(isa, dtype, keys))
    scores, product, total = [_rows(schedule, strip_rows, size, dtype) for size in (scores_width, width, width)]
    statistics = View(schedule.scratch(strip_rows * 4 * dtype.itemsize), (4 * dtype.itemsize, dtype.itemsize), dtype)
    mask_type = views[3].dtype if len(views) > 3 else None
    dense_mask = mask_type is not None and views[3].steps[-1] == mask_type.itemsize
    weigh = kernels.Weigh(isa, dtype, causal, mask_type, dense_mask)
    fresh = table_view(kernels.STATISTICS_AT_START, dtype).pick((None, 0))
    merge = kernels.Merge(isa, dtype, views[2].dtype if causal or mask_type is not None else None)

    with schedule.tasks(*[(size, 1) for size in outer], (length, task_rows)) as (*head, queries):
        q, k, v, *masks = [view.at(head).pick((-2, -1)) for view in views]
        by_keys = _Product(schedule, k.pick((1, 0)), (depth, keys), row_counts, scores, key_block, causal)
        by_values = _Product(schedule, v, (keys, width), row_counts, product, width)
        with schedule.loop(queries, strip_rows) as strip:
            strip = strip._replace(start=strip.start + queries.start)
            left = q.at([strip])
            if not _reads_in_place(q, dtype):
                left = dense_copy(schedule, left, [strip, whole(depth)], dtype)
            emit(schedule, [strip, whole(round_up(width, isa.lanes(dtype)))], number_view(0, dtype, 2), copy_to(total))
            emit(schedule, [strip, whole(4)], fresh, copy_to(statistics))
            visible: Expr = strip.start + keys - length + 1
            seen = Block(0, visible + strip.size - 1 if causal else keys, 1, 1, keys)
            with schedule.loop(seen, key_block) as some, schedule.when(some.size):
                block = kernels.BlockArguments(
                    strip.size, some.size, scores.address, scores.steps[0], statistics.address
                )
                mask = [word for view in masks for word in (view.at([strip, some]).address, *view.steps)]
                by_keys.multiply(left, strip, whole(depth), some)
                schedule.call(
                    weigh, block, kernels.WeighArguments(words_of(scale, dtype)[0], visible - some.start, *mask)
                )
                by_values.multiply(scores, strip, some, whole(width))
                sums = width, product.address, total.address, total.steps[0]
                schedule.call(merge, block, kernels.MergeArguments._make((*sums, v.at([some]).address, *v.steps)))
            divisor = View(statistics.address + kernels.DIVISOR * dtype.itemsize, (statistics.steps[0], 0), dtype)
            result = epilogue.map(lambda view: view.at([*head, strip]).pick((-2, -1)))
            emit(schedule, [strip, whole(width)], total, result.after([with_operand("divide", dtype)], [divisor]))
    return schedule.plan()
