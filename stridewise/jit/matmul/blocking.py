"""Decides how a product is computed: which tile, what is copied, and the block sizes KC, MC and NC.

Unlike in BLIS, MR x KC of A stays in L1 while KC x NC of B streams past it from L2. So A is mostly read where it lies,
and each thread packs only the block of B that it is about to use. `choose_method` settles all that affects the bits
(see `order`), and does not know the thread count. `choose_split` then shares out C.

Unless one says otherwise, the numbers were set on Zen 1 (AVX2) by the reasoning given, and no sweep is on record.
"""

import math
from enum import Enum
from typing import Any, NamedTuple

from ..._symbolic import choose, maximum, minimum, square_root
from ...primitives import dtypes
from .. import isa as machine
from ..boxes import idleness
from ..contraction.arithmetic import Arithmetic
from ..contraction.tiling import LEAST_WORK, inner_tile, is_low, is_tall_and_ragged, panel_width, tile_height
from ..isa import Isa
from ..schedule import LINE, ceil_div, even_step, round_up
from . import order
from .product import Product, is_dense

DEPTH_MULTIPLE = 16
"""KC is a multiple of this, so that no block but the last ends inside a vector or inside a dot instruction's lane."""
_TINY_B_VECTORS = 16
"""A constant B under this size is read in place. It is in L1 either way."""
_UNPACKED_PASSES = 2
"""A large B is read in place by up to this many rows of tiles. Packing is itself one pass, and a write."""
_FAR_ROWS = 512
"""Bytes. Rows of B that are this far apart look like separate streams to the prefetcher, and share few cache sets."""
_MOST_COLUMNS = 4096
"""The limit on NC when K is short. It bounds the scratch memory."""
_MOST_ROWS, _MOST_ROWS_IF_PACKING = 512, 2048
"""The limit on MC. Small tasks keep the threads level, but each task fetches its block of B anew, or packs it."""
_MOST_BUFFER_L2S = 4
"""The limit on a task's buffer for C, if it needs one, in multiples of L2."""
_TASKS_FOR_A_THREAD = 4
"""In a batch of small products: enough that a late thread's share can go to the others."""
_PACKING_ROWS, _FETCHING_ROWS, _FETCHING_COLUMNS = 12, 4, 8
"""A task's overheads. Packing or fetching its B is taken to cost as much as this many more rows of C, and fetching its
A as much as this many more columns."""
_WIDE_PANELS = 4
"""The most panels that a tile of `FEW_ROWS` spans. NC is a multiple of it, unless that would idle threads."""
_MANY_THREADS = 8
"""From here on, giving every thread a task matters more than whole tiles. Set on two cores of Zen 3 and of Ice Lake,
with a model of more."""


class Reading(Enum):
    """How the tiles get at B."""

    IN_PLACE = "where it lies"
    PACKED = "packed by each task, a block at a time"
    PREPACKED = "packed beforehand, and only once if it is a constant"
    COLUMNS_IN_PLACE = "by inner products, where it lies"
    COLUMNS_COPIED = "by inner products, from a copy that is dense along K"

    @property
    def by_inner_products(self) -> bool:
        return self in (Reading.COLUMNS_IN_PLACE, Reading.COLUMNS_COPIED)

    @property
    def copies_in_task(self) -> bool:
        return self in (Reading.PACKED, Reading.COLUMNS_COPIED)


class Method(NamedTuple):
    reading: Reading
    arithmetic: Arithmetic
    stored_b: dtypes.DType
    """The type of B's panels. 16-bit weights keep theirs, so that one small packed copy serves every M."""
    copy_a: bool
    tile_rows: int
    """MR."""
    panel: int
    """NR."""
    depth_block: int
    """KC."""
    depth_parts: int
    """Parts of a long sum that threads can work on side by side, and that a last stage adds up."""

    @property
    def widens_b(self) -> bool:
        """Whether a task copies its block of prepacked 16-bit weights to the type that the tiles take."""
        return self.stored_b != self.arithmetic.b


def _reading(product: Product, isa: Isa, tile_rows: int) -> Reading:
    rows, columns, depth, b = product.rows, product.columns, product.depth, product.b
    constant = product.constant_b is not None
    if product.expand_b:
        return Reading.PACKED
    if product.arithmetic.dot:  # which needs B interleaved
        return Reading.PREPACKED if constant or product.arithmetic.segment else Reading.PACKED
    lanes, same_type = isa.lanes(product.arithmetic.sums), b.dtype == product.arithmetic.b
    narrow = order.is_narrow(columns, lanes) and depth >= order.FEWEST_INNER_VECTORS * lanes
    few_rows = 0 if constant else order.INNER_ROWS  # a constant is packed once, and that copy serves every M
    if is_dense(b, -2) and depth >= lanes and (narrow or rows <= few_rows):
        if same_type:
            return Reading.COLUMNS_IN_PLACE
        if not constant:
            return Reading.COLUMNS_COPIED
    if narrow and is_dense(product.a, -1):
        return Reading.COLUMNS_COPIED
    readable = same_type and (is_dense(b, -1) or columns == 1)
    if constant and not (readable and depth * columns < _TINY_B_VECTORS * lanes):
        return Reading.PREPACKED
    fits_l1 = depth * abs(b.steps[-2]) <= machine.host_caches().l1 * 3 // 4  # the rest is for A and C
    if fits_l1 and is_tall_and_ragged(rows, columns, panel_width(isa, product.arithmetic.sums, columns)):
        return Reading.PACKED  # which pads it, so that the tiles need no mask
    return Reading.IN_PLACE if readable and (fits_l1 or rows <= _UNPACKED_PASSES * tile_rows) else Reading.PACKED


def _depth_parts(product: Product, reading: Reading) -> int:
    rows, columns, side = product.rows, product.columns, order.SMALL_SIDE
    if product.expand_b:
        return 1
    long = math.prod(product.batch) == 1 and product.depth >= order.LONG_DEPTH * maximum(rows, columns, side)
    return order.DEPTH_PARTS if long and rows * columns <= side * side and reading is not Reading.PREPACKED else 1


def _rows_to_widen_first() -> int:
    """From this M on, a task widens its block of 16-bit weights beforehand, at the cost of `_PACKING_ROWS`.

    With fewer, the tiles widen them in registers, by one or two instructions for each six multiply-adds. Zen 3 and
    later have other ports for those, and Zen 4 was measured to lose under a twentieth. Others lose a seventh or more.
    """
    has_spare_ports = machine.host_name().startswith("znver") and machine.host_name() not in ("znver1", "znver2")
    return _MOST_ROWS if has_spare_ports else 7 * _PACKING_ROWS


def choose_method(product: Product, isa: Isa) -> Method:
    rows, columns, depth = product.rows, product.columns, product.depth
    a, b, arithmetic = product.a, product.b, product.arithmetic
    dtype, l1 = arithmetic.sums, machine.host_caches().l1
    panel = panel_width(isa, dtype, columns)
    tile_rows = tile_height(isa, arithmetic, panel=panel, rows=rows)
    reading = _reading(product, isa, tile_rows)
    widens = not arithmetic.dot and dtypes.widened(b.dtype) == dtype != b.dtype
    stored_b = b.dtype if reading is Reading.PREPACKED and widens else arithmetic.b
    if stored_b != arithmetic.b and rows < _rows_to_widen_first():
        arithmetic = arithmetic._replace(b=stored_b)

    copy_a = a.dtype != arithmetic.a
    if arithmetic.dot:  # which loads whole lanes of A
        copy_a = copy_a or depth % arithmetic.per_lane > 0 or not is_dense(a, -1)
    depth_limit = order.depth_limit(l1, arithmetic.a)
    if reading.by_inner_products:
        tile = inner_tile(isa, dtype, rows=rows, columns=columns)
        tile_rows, panel = tile.rows, tile.columns
        copy_a = copy_a or not is_dense(a, -1)
        depth_limit *= order.INNER_DEPTH_FACTOR
    elif abs(a.steps[-1]) > a.dtype.itemsize and columns > 2 * panel and depth > order.STREAMS:
        copy_a = True  # each step along K would take another cache line, again for each of three or more panels
    if reading is Reading.IN_PLACE and abs(b.steps[-2]) >= _FAR_ROWS and depth * abs(b.steps[-2]) > l1:
        depth_limit = order.STREAMS

    parts = _depth_parts(product, reading)
    return Method(
        reading=reading,
        arithmetic=arithmetic,
        stored_b=stored_b,
        copy_a=copy_a,
        tile_rows=tile_rows,
        panel=panel,
        depth_block=even_step(ceil_div(depth, parts), depth_limit, arithmetic.segment or DEPTH_MULTIPLE),
        depth_parts=parts,
    )


class Split(NamedTuple):
    """The block of C that a task computes: some products of the batch, MC and NC."""

    batches: int
    rows: int
    columns: int


def largest_block(product: Product, method: Method) -> tuple[int, int]:
    """The limits on MC and NC.

    KC x NC of B takes half of L2, and leaves the rest to A and C as they pass through. With 512 KiB, float32 and a KC
    of 512, NC is 256 KiB / 2 KiB = 128. A prepacked block gets a third, since the next is being prefetched beside it.
    """
    l2, epilogue = machine.host_caches().l2, product.epilogue
    b_bytes = l2 // (3 if method.reading is Reading.PREPACKED else 2)
    column_bytes = minimum(product.depth, method.depth_block) * method.arithmetic.b.itemsize
    columns = minimum(_MOST_COLUMNS, b_bytes // column_bytes)
    rows = _MOST_ROWS_IF_PACKING if method.reading.copies_in_task else _MOST_ROWS
    vectors = ceil_div(minimum(product.columns, columns) * method.arithmetic.sums.itemsize, LINE)
    rows = maximum(rows, LEAST_WORK // (vectors * product.depth))
    if epilogue.dst.dtype != epilogue.accumulator or not is_dense(epilogue.dst, -1):  # the sums go to a buffer
        row_bytes = minimum(product.columns, columns) * epilogue.accumulator.itemsize
        rows = minimum(rows, _MOST_BUFFER_L2S * l2 // row_bytes)
    return rows, columns


def rows_outermost(product: Product) -> bool:
    """A thread takes consecutive tasks. With C's longer side outermost, it keeps to its part of the larger operand."""
    return bool(product.rows >= product.columns)


class _Candidate(NamedTuple):
    cost: Any
    rows: int
    columns: int


def choose_split(product: Product, method: Method, threads: int) -> Split:
    """Cuts C as the caches require. Then tries a few finer grids, and takes the one whose last thread ends soonest."""
    rows, columns, depth = product.rows, product.columns, product.depth
    most_rows, most_columns = largest_block(product, method)
    # A low tile of one panel waits on its multiply-adds, but that costs less than idle threads.
    wide = (
        is_low(method.arithmetic, method.tile_rows)
        and columns >= 2 * _WIDE_PANELS * maximum(1, threads - 1) * method.panel
    )
    unit = method.panel * (_WIDE_PANELS if wide else 1)
    column_parts = ceil_div(columns, maximum(unit, most_columns // unit * unit))
    row_parts = ceil_div(rows, maximum(most_rows, method.tile_rows))

    products, packs = math.prod(product.batch) * method.depth_parts, method.reading.copies_in_task or method.widens_b
    enough_tasks = _TASKS_FOR_A_THREAD * threads
    if not packs and not method.copy_a and products >= enough_tasks and row_parts * column_parts == 1:
        # A task takes several whole products, up to half of L2.
        each = (rows * depth + depth * columns + rows * columns) * product.epilogue.accumulator.itemsize
        most = minimum(machine.host_caches().l2 // (2 * each), ceil_div(products, enough_tasks))
        return Split(even_step(product.batch[-1], most), rows, columns)

    many = bool(threads >= _MANY_THREADS)

    def candidate(row_parts: int, column_parts: int) -> _Candidate:
        share = ceil_div(rows, row_parts)
        height = round_up(share, method.tile_rows)
        if many:  # lower tiles are a little slower, but rounding small tasks up to whole ones would leave threads idle
            height = choose(share > 2 * method.tile_rows, share, height)
        width = round_up(ceil_div(columns, column_parts), unit)
        tasks = products * ceil_div(rows, height) * ceil_div(columns, width)
        costed_rows = minimum(height, rows) + (_PACKING_ROWS if packs else _FETCHING_ROWS)
        costed_columns, turns = minimum(width, columns), ceil_div(tasks, threads)
        if rows_outermost(product):  # a thread that crosses all of C also gets its narrower last block
            across = ceil_div(columns, width)
            costed_columns = choose(turns % across > 0, costed_columns, ceil_div(columns, across))
        cost = turns * costed_rows * (costed_columns + _FETCHING_COLUMNS) * (idleness(threads, tasks) if many else 1)
        return _Candidate(cost, height, width)

    best = candidate(row_parts, column_parts)
    if threads > 1:
        # All the threads across, a square, and all of them down.
        downs = [1, math.floor(square_root(threads)), threads] + ([2, threads // 2] if many else [])
        grids = [(down, threads // down) for down in downs] + ([(1, 2 * threads)] if many else [])
        if many:  # the columns as the caches have cut them, and the rows so that each thread has at most one task
            grids.append((maximum(1, threads // column_parts), 1))
        for down, across in grids:
            other = candidate(round_up(row_parts, down), round_up(column_parts, across))
            better = other.cost < best.cost + (other.rows < best.rows)  # of equals, the one with fewer rows
            best = _Candidate(*[choose(better, new, old) for new, old in zip(other, best)])
    return Split(1, best.rows, best.columns)
