"""Adds element-wise work on one block, of any rank and in any layouts, to a task that a planner is building.

The axes are put in the destination's memory order, and joined where every operand allows it. One kernel call takes the
innermost three, as planes, rows and columns, with the vector lanes along the columns:

    for each index of the further axes:    loops of the plan
        for plane, row, column:            `kernel.Elementwise`

An operand that is dense along the rows, and not along the columns, is transposed. A plain copy transposes straight into
the destination. Otherwise the block is cut into pieces, and each piece of such an operand goes through scratch memory:

    scratch   [up to 32 rows][columns, padded to an odd number of cache lines]

The numbers here are estimates, not tuned for one CPU.
"""

from collections.abc import Sequence

from ..._symbolic import minimum, pinned, possibly, same, surely
from ...primitives.dtypes import DType
from ..isa import Isa
from ..schedule import LINE, SCRATCH, Affine, Block, Expr, Schedule, even_step, odd_lines, whole
from ..views import Epilogue, View, blank, copy_to, merge_axes, number_view, outermost_first
from .kernel import SHORTEST_ALIGNED_ROW, Elementwise, Extents, Stores, is_long
from .operands import Access, access_to, lanes_for, operand_words
from .transpose import Transpose, TransposeArguments, tile_rows

_ONE = whole(1)
_KERNEL_AXES = 3

_TRANSPOSED_ROWS, _TRANSPOSED_BYTES = 32, 16 << 10
"""The piece of an operand that is transposed at a time. 32 elements use up most of each cache line that they come from,
and 16 KiB are still in a 32 KiB L1 when the kernel reads them back."""
_TRANSPOSED_ROW_MULTIPLE = 8
"""A multiple of every `tile_rows`, so that only the last piece has a ragged tile."""
_FEWEST_ROWS_TO_TRANSPOSE = 4
"""A float32 tile's. A shorter axis is not worth moving inwards."""
_FEW_COLUMNS = 4, 8
"""A block of at most so many columns is transposed with vectors of that many lanes."""
_GATHERED_COLUMNS = 32
"""Of an operand that is gathered with a cache line for each column: so many lines stay in L1 for the next rows."""
_FAR_APART = Access.STRIDED, Access.EVERY_FOURTH
"""The operands that are worth transposing. Closer elements, as a photo's colours are, are shuffled when read."""

_LONGEST_SHORT_ROW, _MOST_PLANES = 16, 4
"""Rows of a few elements, such as RGB pixels, would leave most lanes idle, so a special kernel runs several together.
It can also join rows that have gaps between them, and weave rows from a few planes. For more of those, transposing
takes fewer shuffles."""
_NARROWEST_SPACED = 2
"""Bytes in an element. A vector of single bytes would be joined from too many rows."""
_FEWEST_SHORT_ROWS = 256
"""That kernel is compiled for one row length, which fewer rows would not repay."""


def emit(
    schedule: Schedule, blocks: Sequence[Block], source: View, epilogue: Epilogue, stores: Stores = Stores.PLAIN
) -> None:
    """Runs `source` through `epilogue`. The views start at the block, so only the sizes of `blocks` are read."""
    views = [epilogue.dst, source, *epilogue.views[1:]]
    order = outermost_first(epilogue.dst)
    if stores is Stores.PADDED:  # each row has its own padding, so the last axis joins no other
        merged, found = merge_axes(blocks, views, order[:-1], equal=same)
        merged, found = [*merged, blocks[order[-1]]], [*found, order[-1]]
    else:
        merged, found = merge_axes(blocks, views, order, equal=same)
    missing = max(0, _KERNEL_AXES - len(found))
    axes: list[int | None] = [*[None] * missing, *found]
    merged = [_ONE] * missing + merged
    rows_axis = _axis_to_transpose(merged, axes, views)
    if rows_axis is not None:
        axes.insert(-1, axes.pop(rows_axis))
        merged.insert(-1, merged.pop(rows_axis))
    views = [view.pick(axes) for view in views]
    if len(merged) == _KERNEL_AXES:
        return _emit_planes(schedule, merged, views, epilogue=epilogue, stores=stores)
    with schedule.loops(*[(block, 1) for block in merged[:-_KERNEL_AXES]]) as outer:
        inner = [View(view.at(outer).address, view.steps[-_KERNEL_AXES:], view.dtype) for view in views]
        _emit_planes(schedule, merged[-_KERNEL_AXES:], inner, epilogue=epilogue, stores=stores)


def _written(epilogue: Epilogue) -> list[bool]:
    """For the destination, the source and each step's operand."""
    return [True, False, *[step.op == "store" for step in epilogue.steps if step.operand is not None]]


def _axis_to_transpose(blocks: list[Block], axes: list[int | None], views: list[View]) -> int | None:
    """For an input that is strided along the columns, the place in `axes` of the axis along which it is dense."""
    last = axes[-1]
    for view in views[1:]:
        if last is not None and access_to(view, last) in _FAR_APART:
            for position, axis in enumerate(axes[:-1]):
                if (
                    axis is not None
                    and view.steps[axis] == view.dtype.itemsize
                    and possibly(blocks[position].limit >= _FEWEST_ROWS_TO_TRANSPOSE)
                ):
                    return position
    return None


def clear(schedule: Schedule, address: Expr, *, size: int, dtype: DType) -> None:
    """Fills `size` bytes with zeros of that type."""
    target = copy_to(View(address, (dtype.itemsize,), dtype))
    emit(schedule, [whole(size // dtype.itemsize)], number_view(0, dtype, 1), target)


def _needs_transposing(view: View, rows: Block) -> bool:
    is_transposed = access_to(view, 2) in _FAR_APART and view.steps[1] == view.dtype.itemsize
    return is_transposed and possibly(rows.limit >= tile_rows(view.dtype))


def _rereads_lines(view: View, blocks: Sequence[Block]) -> bool:
    """Whether each column of a long row is in a cache line of its own, which the next rows need too."""
    if not surely(abs(view.steps[2]) >= LINE) or not surely(blocks[2].limit > _GATHERED_COLUMNS):
        return False
    return surely(blocks[1].limit > 1) and surely(view.steps[1] != 0) and surely(abs(view.steps[1]) < LINE)


def _transpose(schedule: Schedule, blocks: Sequence[Block], *, source: View, target: View, padded: bool) -> None:
    from_scratch = isinstance(source.address, Affine) and source.address.terms[0][0] == SCRATCH
    kernel = Transpose(
        isa=schedule.isa, source=source.dtype, target=target.dtype, follow_source=not from_scratch, padded=padded
    )
    planes, rows, columns = blocks
    if not padded and (narrow := [lanes for lanes in _FEW_COLUMNS if surely(columns.limit <= lanes)]):
        kernel = kernel._replace(most_lanes=narrow[0])
    arguments = TransposeArguments(
        planes=planes.size,
        rows=rows.size,
        columns=columns.size,
        source=source.address,
        source_plane_step=source.steps[0],
        source_column_step=source.steps[2],
        target=target.address,
        target_plane_step=target.steps[0],
        target_row_step=target.steps[1],
    )
    schedule.call(kernel, arguments)


def _emit_planes(
    schedule: Schedule, blocks: list[Block], views: list[View], *, epilogue: Epilogue, stores: Stores
) -> None:
    """`views` are the destination, the source and the steps' operands, each as (planes, rows, columns)."""
    planes, rows, columns = blocks
    written = _written(epilogue)
    if stores is not Stores.PADDED and (short := _short_rows(schedule.isa, blocks, views, written)):
        return _call(schedule, blocks, views, epilogue=epilogue, stores=stores, short=short)
    transposed = [index for index, view in enumerate(views) if not written[index] and _needs_transposing(view, rows)]
    if not transposed and stores is not Stores.PADDED and any(_rereads_lines(view, blocks) for view in views[1:]):
        with schedule.loop(columns, _GATHERED_COLUMNS) as piece:
            views = [view.at([_ONE, _ONE, piece]) for view in views]
            return _call(schedule, [planes, rows, piece], views, epilogue=epilogue, stores=Stores.PLAIN)
    if not transposed:
        return _call(schedule, blocks, views, epilogue=epilogue, stores=stores)
    dst, source = views[:2]
    plain_copy = not epilogue.steps and not epilogue.saturate and epilogue.accumulator in (dst.dtype, source.dtype)
    if plain_copy and dst.steps[2] == dst.dtype.itemsize:
        return _transpose(schedule, blocks, source=source, target=dst, padded=stores is Stores.PADDED)
    piece_rows = even_step(rows.limit, _TRANSPOSED_ROWS, _TRANSPOSED_ROW_MULTIPLE)
    column_bytes = minimum(piece_rows, rows.limit) * dst.dtype.itemsize
    piece_columns = even_step(columns.limit, _TRANSPOSED_BYTES // column_bytes, LINE)
    plane_bytes = minimum(piece_rows, rows.limit) * odd_lines(
        minimum(piece_columns, columns.limit) * dst.dtype.itemsize
    )
    piece_planes = even_step(planes.limit, _TRANSPOSED_BYTES // 2 // plane_bytes)  # several, if they are small
    with schedule.loops((planes, piece_planes), (rows, piece_rows), (columns, piece_columns)) as piece:
        views = [view.at(piece) for view in views]
        for index in transposed:
            dtype = views[index].dtype
            pitch = odd_lines(piece[2].limit * dtype.itemsize)
            steps = pitch * piece[1].limit, pitch, dtype.itemsize
            buffer = View(schedule.scratch(steps[0] * piece[0].limit), steps, dtype)
            _transpose(schedule, piece, source=views[index], target=buffer, padded=True)
            views[index] = buffer
        _call(schedule, piece, views, epilogue=epilogue, stores=stores if stores is Stores.PADDED else Stores.PLAIN)


def _short_row_access(view: View, length: int) -> Access | None:
    """How the kernel for short rows can read an operand, if it can."""
    itemsize, (_, row_step, column_step) = view.dtype.itemsize, view.steps
    if row_step == 0:
        return Access.SAME_ROW if column_step else Access.SCALAR
    if same((row_step, column_step), (length * itemsize, itemsize)):
        return Access.DENSE
    if row_step == itemsize:
        return Access.PLANAR if column_step else Access.BROADCAST
    return Access.SPACED_ROWS if column_step == itemsize and itemsize >= _NARROWEST_SPACED else None


def _short_rows(isa: Isa, blocks: Sequence[Block], views: list[View], written: list[bool]) -> list[Access] | None:
    """How the kernel for short rows reads each view, if that kernel suits the block."""
    _, rows, columns = blocks
    if isinstance(length := columns.size, Affine) or not surely(length > 1):
        return None
    short = [how for view in views if (how := _short_row_access(view, length))]
    if len(short) < len(views) or any([how is not Access.DENSE for how, x in zip(short, written) if x]):
        return None
    longest = _MOST_PLANES if Access.PLANAR in short else _LONGEST_SHORT_ROW
    ragged = length % lanes_for(isa, [view.dtype for view in views])
    # With `and`, each condition on a run-time size would be a guard of the template. Their product is just one.
    return short if (length <= longest) * (rows.limit >= _FEWEST_SHORT_ROWS) * ragged else None


def _call(
    schedule: Schedule, blocks: Sequence[Block], views: list[View], *, epilogue: Epilogue, stores: Stores,
    short: list[Access] | None = None,
) -> None:  # fmt: skip
    """`short` is how to read the views, if the kernel for short rows is to run."""
    columns, accesses, written = blocks[2], [access_to(view, 2) for view in views], _written(epilogue)
    accesses = [Access.STRIDED if x and how is not Access.DENSE else how for how, x in zip(accesses, written)]
    if same(columns.limit, 1):
        accesses = [Access.DENSE] * len(views)
    if stores is not Stores.PADDED and is_long(epilogue.steps):
        stores = Stores.PLAIN
    if accesses[0] is not Access.DENSE or (
        stores is not Stores.PADDED and surely(columns.limit * views[0].dtype.itemsize < SHORTEST_ALIGNED_ROW)
    ):
        stores = Stores.PLAIN
    if short:
        accesses, stores = short, Stores.PLAIN
    operands = tuple([(view.dtype, how) for view, how in zip(views, accesses)])
    kernel = Elementwise(
        isa=schedule.isa,
        operands=operands,
        accumulator=epilogue.accumulator,
        steps=tuple(map(blank, epilogue.steps)),
        saturate=epilogue.saturate,
        stores=stores,
        short_row=pinned(columns.size) if short else 0,
    )
    schedule.call(kernel, Extents(*[block.size for block in blocks]), operand_words(views, epilogue.steps))
