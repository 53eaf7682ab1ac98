"""Decides how a product is computed: which tile, what is copied, and the block sizes.

A strip of A stays in L1 while a block of B streams past it from L2. So A is mostly read where it lies, and each thread
packs only the block of B that it is about to use. Whatever changes the order of a sum ignores the thread count.
"""

import math
from enum import Enum
from typing import NamedTuple

from ..._symbolic import choose, maximum, minimum, square_root
from ...primitives import dtypes
from .. import isa as machine
from ..boxes import idleness
from ..contraction.arithmetic import Arithmetic
from ..contraction.tiling import FEW_ROWS, dot_shape, panel_width, tile_height
from ..isa import Isa
from ..schedule import ceil_div, even_step, round_up
from .product import Product, is_dense

_STREAMS = 16
"""Rows of an unpacked B that the hardware prefetcher can follow at once."""
_DEPTH_PARTS = 8


class Reading(Enum):
    """How the tiles get at B."""

    IN_PLACE = "in place"
    PACKED = "packed a block at a time"
    PREPACKED = "packed once"
    DOTS = "in place, a column at a time"
    COPIED_DOTS = "copied so that columns are dense"


class Method(NamedTuple):
    reading: Reading
    arithmetic: Arithmetic
    copy_a: bool
    tile_rows: int
    panel: int
    depth_step: int
    depth_parts: int
    """Parts of a long sum that threads can work on side by side, and that a last stage adds up."""

    @property
    def dots(self) -> bool:
        return self.reading in (Reading.DOTS, Reading.COPIED_DOTS)


def _reading(product: Product, isa: Isa, tile_rows: int) -> Reading:
    _, rows, columns, depth, a, b, _, arithmetic, constant_b = product
    if arithmetic.per_lane > 1:
        return Reading.PACKED if constant_b is None else Reading.PREPACKED
    dtype = arithmetic.sums
    lanes, same_type = isa.lanes(dtype), b.dtype == dtype
    narrow = 2 * columns <= lanes and depth >= 4 * lanes
    if is_dense(b, -2) and depth >= lanes and (narrow or rows <= (1 if constant_b is not None and same_type else 6)):
        if same_type:
            return Reading.DOTS
        if constant_b is None:
            return Reading.COPIED_DOTS
    if narrow and is_dense(a, -1):
        return Reading.COPIED_DOTS
    in_place = same_type and (is_dense(b, -1) or columns == 1)
    if constant_b is not None and not (in_place and depth * columns < 16 * lanes):
        return Reading.PREPACKED
    fits_l1 = depth * abs(b.steps[-2]) <= machine.host_caches().l1 * 3 // 4
    return Reading.IN_PLACE if in_place and (fits_l1 or rows <= 2 * tile_rows) else Reading.PACKED


def choose_method(product: Product, isa: Isa) -> Method:
    batch, rows, columns, depth, a, b, _, arithmetic, _ = product
    dtype, caches = arithmetic.sums, machine.host_caches()
    panel = panel_width(isa, dtype, columns)
    tile_rows = tile_height(isa, arithmetic, panel, rows)
    reading = _reading(product, isa, tile_rows)
    if reading is Reading.PREPACKED and rows <= tile_rows and dtypes.widened(b.dtype) == dtype != b.dtype:
        arithmetic = arithmetic._replace(b=b.dtype)  # 16-bit weights that are each used once stay that small
    copy_a = a.dtype != arithmetic.a or (
        arithmetic.per_lane > 1 and (depth % arithmetic.per_lane > 0 or not is_dense(a, -1))
    )
    depth_limit = min(caches.l1 // 16, 2048) // arithmetic.a.itemsize
    if reading in (Reading.DOTS, Reading.COPIED_DOTS):
        tile_rows, panel = dot_shape(isa, rows, columns)
        copy_a, depth_limit = copy_a or not is_dense(a, -1), depth_limit * 8
    elif abs(a.steps[-1]) > a.dtype.itemsize and columns > 2 * panel and depth > _STREAMS:
        copy_a = True  # each step of the depth would take another cache line
    if reading is Reading.IN_PLACE and abs(b.steps[-2]) >= 512 and depth * abs(b.steps[-2]) > caches.l1:
        depth_limit = _STREAMS
    deep = math.prod(batch) == 1 and depth >= 32 * maximum(rows, columns, 128) and rows * columns <= 128 * 128
    parts = _DEPTH_PARTS if deep and reading is not Reading.PREPACKED else 1
    return Method(
        reading, arithmetic, copy_a, tile_rows, panel, even_step(ceil_div(depth, parts), depth_limit, 16), parts
    )


class Split(NamedTuple):
    """The block of the result that a task computes."""

    batches: int
    rows: int
    columns: int


def choose_split(product: Product, method: Method, threads: int) -> Split:
    batch, rows, columns, depth, _, _, epilogue, _, _ = product
    itemsize, caches, reading = epilogue.accumulator.itemsize, machine.host_caches(), method.reading
    packs = reading in (Reading.PACKED, Reading.COPIED_DOTS)
    # A prepacked block shares L2 with the next, which is on its way in.
    block_bytes = caches.l2 // (3 if reading is Reading.PREPACKED else 2)
    most_columns = minimum(4096, block_bytes // (minimum(depth, method.depth_step) * method.arithmetic.b.itemsize))
    # A low tile spans up to four panels. Narrower ones wait on their multiply-adds, but less than idle threads cost.
    spans = method.tile_rows <= FEW_ROWS and columns >= 8 * maximum(1, threads - 1) * method.panel
    width = method.panel * (4 if spans else 1)
    column_parts = ceil_div(columns, maximum(width, most_columns // width * width))
    most_rows = 2048 if packs else 512
    if epilogue.dst.dtype != epilogue.accumulator or not is_dense(epilogue.dst, -1):  # the sums go to scratch memory
        most_rows = minimum(most_rows, 4 * caches.l2 // (minimum(columns, most_columns) * itemsize))
    row_parts = ceil_div(rows, maximum(most_rows, method.tile_rows))

    problems = math.prod(batch) * method.depth_parts
    if not packs and not method.copy_a and problems >= 4 * threads and row_parts * column_parts == 1:
        each = (rows * depth + depth * columns + rows * columns) * itemsize
        return Split(
            even_step(batch[-1], minimum(caches.l2 // (2 * each), ceil_div(problems, 4 * threads))), rows, columns
        )

    many = bool(threads >= 8)

    def split(row_parts: int, column_parts: int) -> tuple[int, int, int]:
        share = ceil_div(rows, row_parts)
        height = round_up(share, method.tile_rows)
        if many:  # lower tiles are a little slower, but with a few in each task whole ones would leave threads idle
            height = choose(share > 2 * method.tile_rows, share, height)
        across = round_up(ceil_div(columns, column_parts), width)
        tasks = problems * ceil_div(rows, height) * ceil_div(columns, across)
        # Fetching or packing an operand costs about as much as multiplying it by this many more rows or columns.
        each = (minimum(height, rows) + (12 if packs else 4)) * (minimum(across, columns) + 8)
        return ceil_div(tasks, threads) * each * (idleness(threads, tasks) if many else 1), height, across

    best = split(row_parts, column_parts)
    if threads > 1:
        side = math.floor(square_root(threads))
        grids = [(down, threads // down) for down in (1, side, threads, *[2, threads // 2] * many)]
        for down, across in grids + [(1, 2 * threads)] * many:
            other = split(round_up(row_parts, down), round_up(column_parts, across))
            better = other[0] < best[0] + (other[1] < best[1])  # of equals, the one with fewer rows
            best = tuple(choose(better, *pair) for pair in zip(other, best))
    return Split(1, *best[1:])
