"""Schedules element-wise work on one block of any rank, in any layouts."""

from collections.abc import Sequence

from ..._symbolic import minimum, pinned, possibly, same, surely
from ..schedule import LINE, SCRATCH, Affine, Block, Schedule, even_step, odd_lines, whole
from ..views import Epilogue, View, blank, merge_axes, outermost_first, words_of
from .kernel import SHORTEST_ALIGNED_ROW, Access, Elementwise, Extents, Stores, is_cheap, lanes_for
from .transpose import Transpose, TransposeArguments, tile_rows

_ONE = whole(1)
_LONGEST_SHORT_ROW = 16
_TURNED_ROWS, _TURNED_BYTES = 32, 16 << 10
"""The piece of an operand that is transposed at a time: enough rows to use whole lines, and small enough for L1."""


def emit(
    schedule: Schedule, blocks: Sequence[Block], source: View, epilogue: Epilogue, stores: Stores = Stores.PLAIN
) -> None:
    """Runs `source` through `epilogue`. The views start at the block's first element; only the blocks' sizes count."""
    views = [epilogue.dst, source, *epilogue.views[1:]]
    order = outermost_first(epilogue.dst)
    if stores is Stores.PADDED:  # each row has its own padding, so the last axis joins no other
        merged, found = merge_axes(blocks, views, order[:-1], same)
        merged, found = [*merged, blocks[order[-1]]], [*found, order[-1]]
    else:
        merged, found = merge_axes(blocks, views, order, same)
    missing = max(0, 3 - len(found))
    axes: list[int | None] = [*[None] * missing, *found]
    merged = [_ONE] * missing + merged
    across = _axis_across(merged, axes, views)
    if across is not None:
        axes.insert(-1, axes.pop(across))
        merged.insert(-1, merged.pop(across))
    views = [view.pick(axes) for view in views]
    if len(merged) == 3:
        return _emit_planes(schedule, merged, views, epilogue, stores)
    with schedule.loops(*[(block, 1) for block in merged[:-3]]) as outer:
        inner = [View(view.at(outer).address, view.steps[-3:], view.dtype) for view in views]
        _emit_planes(schedule, merged[-3:], inner, epilogue, stores)


def _axis_across(blocks: list[Block], axes: list[int | None], views: list[View]) -> int | None:
    """The position of an axis along which an operand is dense while it is strided along the last."""
    last = axes[-1]
    for view in views[1:]:
        if last is not None and view.steps[last] not in (0, view.dtype.itemsize):
            for position, axis in enumerate(axes[:-1]):
                if (
                    axis is not None
                    and view.steps[axis] == view.dtype.itemsize
                    and possibly(blocks[position].limit >= 4)
                ):
                    return position
    return None


def _is_turned(view: View, rows: Block) -> bool:
    itemsize = view.dtype.itemsize
    across = view.steps[2] not in (0, itemsize) and view.steps[1] == itemsize
    return across and possibly(rows.limit >= tile_rows(view.dtype))


def _transpose(schedule: Schedule, blocks: Sequence[Block], source: View, target: View, padded: bool) -> None:
    from_scratch = isinstance(source.address, Affine) and source.address.terms[0][0] == SCRATCH
    kernel = Transpose(schedule.isa, source.dtype, target.dtype, not from_scratch, padded)
    places = source.address, source.steps[0], source.steps[2], target.address, target.steps[0], target.steps[1]
    schedule.call(kernel, TransposeArguments._make((*[block.size for block in blocks], *places)))


def _emit_planes(
    schedule: Schedule, blocks: list[Block], views: list[View], epilogue: Epilogue, stores: Stores
) -> None:
    planes, rows, columns = blocks
    turned = [index for index in range(1, len(views)) if _is_turned(views[index], rows)]
    if not turned:
        return _call(schedule, blocks, views, epilogue, stores)
    dst, source = views[:2]
    plain_copy = not epilogue.steps and not epilogue.saturate and epilogue.accumulator in (dst.dtype, source.dtype)
    if plain_copy and dst.steps[2] == dst.dtype.itemsize:
        return _transpose(schedule, blocks, source, dst, stores is Stores.PADDED)
    row_step = even_step(rows.limit, _TURNED_ROWS, 8)
    column_step = even_step(columns.limit, _TURNED_BYTES // (minimum(row_step, rows.limit) * dst.dtype.itemsize), LINE)
    with schedule.loops((planes, 1), (rows, row_step), (columns, column_step)) as piece:
        views = [view.at(piece) for view in views]
        for index in turned:
            dtype = views[index].dtype
            pitch = odd_lines(piece[2].limit * dtype.itemsize)
            buffer = View(schedule.scratch(pitch * piece[1].limit), (0, pitch, dtype.itemsize), dtype)
            _transpose(schedule, piece, views[index], buffer, padded=True)
            views[index] = buffer
        _call(schedule, piece, views, epilogue, stores if stores is Stores.PADDED else Stores.PLAIN)


def _access(view: View) -> Access:
    step = view.steps[2]
    return Access.DENSE if step == view.dtype.itemsize else Access.STRIDED if step else Access.BROADCAST


def _short_row_access(view: View, length: int) -> Access | None:
    itemsize, (_, row_step, column_step) = view.dtype.itemsize, view.steps
    if row_step == 0:
        return Access.SAME_ROW if column_step else Access.SCALAR
    if same((row_step, column_step), (length * itemsize, itemsize)):
        return Access.DENSE
    return Access.BROADCAST if (row_step, column_step) == (itemsize, 0) else None


def _call(schedule: Schedule, blocks: Sequence[Block], views: list[View], epilogue: Epilogue, stores: Stores) -> None:
    _, rows, columns = blocks
    accesses, short_row = list(map(_access, views)), 0
    if same(columns.limit, 1):
        accesses = [Access.DENSE] * len(views)
    if accesses[0] is not Access.DENSE or (
        stores is not Stores.PADDED and surely(columns.limit * views[0].dtype.itemsize < SHORTEST_ALIGNED_ROW)
    ):
        stores = Stores.PLAIN
    length = columns.size
    if stores is not Stores.PADDED and not isinstance(length, Affine) and surely(length > 1):
        short = [how for view in views if (how := _short_row_access(view, length))]
        lanes = lanes_for(schedule.isa, [view.dtype for view in views])
        longest = _LONGEST_SHORT_ROW if is_cheap(epilogue.steps) else 4
        # As a product, the three conditions leave one guard.
        many_short = len(short) == len(views) and (length <= longest) * (rows.limit >= 256) * (length % lanes)
        if many_short:
            accesses, short_row, stores = short, pinned(length), Stores.PLAIN
    tail = [word for view in views for word in (view.address, *view.steps)]
    steps = []
    for step in epilogue.steps:
        for parameter in step.parameters:
            tail += words_of(parameter, step.dtype)
        steps.append(blank(step))
    operands = tuple([(view.dtype, how) for view, how in zip(views, accesses)])
    kernel = Elementwise(
        schedule.isa, operands, epilogue.accumulator, tuple(steps), epilogue.saturate, stores, short_row
    )
    schedule.call(kernel, Extents(*[block.size for block in blocks]), tail)
