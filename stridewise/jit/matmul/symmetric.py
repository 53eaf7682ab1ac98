"""Half the work for a matrix times its own transpose, as in `x.T @ x` and `x @ x.T`.

Descriptors show only that B is laid out as A's transpose. So the plan has two stages, and the addresses of each call
decide which of them works: the usual one, or this one, which computes the lower triangle and mirrors it.

    for each block of NC columns, together with the block as far from the other end, in parallel
      for each KC of K
        pack KC x NC of B
        for each NR rows that cross the diagonal: the tiles up to it
        for each strip of the rows below those: all its tiles
      copy what is below the diagonal to above it

Each sum has the terms and the order that it has in the usual stage, so the bits are the same.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._symbolic import choose, has_formulas, maximum, minimum, same
from ...primitives.dtypes import INT64
from ..codegen.builder import Builder
from ..contraction.output import Output
from ..contraction.tiling import Tiling, multiply
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import WORD, Block, Expr, Schedule, ceil_div, part_of, register, round_up, whole
from ..views import copy_to
from .blocking import Method, Reading, Split, largest_block
from .panels import PanelSource
from .product import Product, is_dense
from .rows import RowSource

_FEWEST_COLUMNS, _LEAST_DEPTH = 128, 64
"""With fewer columns the tiles on the diagonal are most of the triangle, and with less depth mirroring an element costs
about as much as computing it. Set on Zen 4."""
_TILES_IN_A_STRIP = 8
"""As in the usual stage."""


class DifferArguments(NamedTuple):
    first: Expr
    second: Expr
    register: int


class Differ(NamedTuple):
    """Sets a register to 1 if two words differ, and else to 0."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(DifferArguments)
        k.store(k.parameters[1] + args.register * WORD, args.first.differs(args.second).cast("zext", INT64))
        return k.finish()


def factors_differ(schedule: Schedule, product: Product) -> Expr:
    """Within a task: 1, or 0 if A and B start at one address."""
    flag = schedule.locals(1)
    schedule.call(Differ(schedule.isa), DifferArguments(product.a.address, product.b.address, flag))
    return register(flag)


def may_be_symmetric(product: Product, method: Method, threads: int) -> bool:
    """Whether C is symmetric if A and B start at one address, and the triangle would then be faster."""
    a, b, epilogue = product.a, product.b, product.epilogue
    transposed = b.pick([*range(len(product.batch)), -1, -2])
    if a.dtype != b.dtype or not same((product.rows, *a.steps), (product.columns, *transposed.steps)):
        return False
    plain = method.reading in (Reading.PACKED, Reading.IN_PLACE) and not product.arithmetic.dot and not product.expand_b
    unbuffered = epilogue.dst.dtype == epilogue.accumulator and is_dense(epilogue.dst, -1)
    if not plain or not unbuffered or len(epilogue.views) > 1:  # a step's tensor need not be symmetric
        return False
    most_tasks = math.prod(product.batch) * ceil_div(product.columns, 2 * method.panel)
    # With `and`, each condition on a run-time size would be a guard of the template. Their product is just one.
    return bool((product.columns >= _FEWEST_COLUMNS) * (product.depth >= _LEAST_DEPTH) * (most_tasks >= threads))


def _block_width(product: Product, method: Method, threads: int) -> int:
    """NC. The pairs of blocks cost about the same, so their number should be a multiple of the threads'."""
    widest = maximum(largest_block(product, method)[1] // method.panel, 1) * method.panel
    blocks = ceil_div(product.columns, widest)
    blocks = choose(math.prod(product.batch) < threads, round_up(blocks, 2 * threads), blocks)
    return round_up(ceil_div(product.columns, blocks), method.panel)


def _mirror(schedule: Schedule, product: Product, items: list[Block], *, rows: Block, columns: Block) -> None:
    dst = product.epilogue.dst
    below, above = dst.at([*items, rows, columns]), dst.at([*items, columns, rows])
    with schedule.when(rows.size, columns.size):
        emit(schedule, [columns, rows], below.pick((-1, -2)), copy_to(above.pick((-2, -1))))


def write_triangle(
    schedule: Schedule, product: Product, method: Method, *, tiling_for: Callable[..., Tiling], whole_depth: int
) -> None:
    """`tiling_for` takes the `row_counts` that strips can have. `whole_depth` is as for the usual stage."""
    size, panel, strip_rows = product.columns, method.panel, method.tile_rows * _TILES_IN_A_STRIP
    width = _block_width(product, method, schedule.threads)
    blocks, split = ceil_div(size, width), Split(batches=1, rows=size, columns=width)
    source = PanelSource(schedule, product, method=method, split=split)
    row_source = RowSource(schedule, product, method=method, split=split, gains=None)
    output = Output(schedule, product.epilogue, shape=[*[1] * len(product.batch), size, minimum(size, width)])
    ends = [width] if has_formulas([size, width]) else range(width, size, width)
    last_strips = [(size - end - 1) % strip_rows + 1 for end in ends]
    tiling = tiling_for(row_counts=[panel, (size - 1) % panel + 1, strip_rows, *last_strips])

    def write_block(items: list[Block], columns: Block) -> None:
        def left_of(rows: Block, more: Expr) -> Block:
            """The block's columns up to the diagonal at the first of some of its rows, and some more."""
            return columns._replace(size=rows.start + more)

        end = columns.start + columns.size
        lower = Block(start=end, size=size - end, first=1, last=1, limit=size)
        all_depth = part_of(items[-1], whole_depth, product.depth) if whole_depth else whole(product.depth)
        with schedule.loop(all_depth, method.depth_block) as depth:
            b = source.panels(items, depth, columns)
            for rows, step in ((columns, panel), (lower, strip_rows)):
                with schedule.when(rows.size), schedule.loop(rows, step) as part:
                    strip = part._replace(start=rows.start + part.start)
                    block = [*items, strip, columns if rows is lower else left_of(part, part.size)]
                    multiply(
                        schedule, tiling, a=row_source.strip(items, strip, depth), b=b, rows=strip.size,
                        columns=block[-1].size, depth=depth.size, destination=output.words(block, (), depth),
                    )  # fmt: skip
                    with schedule.when(depth.last):
                        output.finish(block)
                        mirrored = columns if rows is lower else left_of(part, 0)
                        _mirror(schedule, product, items, rows=strip, columns=mirrored)

    with schedule.tasks(*[(count, 1) for count in product.batch], (ceil_div(blocks, 2), 1)) as (*items, pair):
        with schedule.when(1 - factors_differ(schedule, product)):
            far = pair._replace(start=blocks - 1 - pair.start, last=pair.first)
            schedule.reuse_scratch()
            write_block(items, part_of(far, size, width))
            with schedule.when(far.start - pair.start):
                schedule.reuse_scratch()
                write_block(items, part_of(pair._replace(last=0), size, width))
