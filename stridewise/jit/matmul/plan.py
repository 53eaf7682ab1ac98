"""The loops of a matrix product.

    for each MC x NC block of C, in parallel
      for each KC of K
        pack KC x NC of B, unless it is prepacked or read in place      stays in L2
        for each strip of rows
          copy the strip of A, if the tile cannot read it in place
          for each MR rows, for each NR columns: a tile                  MR x KC of A stays in L1
          after the last KC, run what is left of the epilogue

`contraction/packing.py` and `panels.py` show the packed layouts, and `symmetric.py` has the loops for `x.T @ x`.
"""

from functools import partial

from ..._symbolic import minimum, possibly
from ..contraction.finishing import Finishing
from ..contraction.inner_tile import InnerTile
from ..contraction.output import Output
from ..contraction.tiling import Tiling, inner_tiling, multiply, outer_tiling, panel_tile
from ..isa import Isa
from ..schedule import Schedule, block_sizes, ceil_div, even_step, part_of, round_up, whole
from ..statistics.reduce import write_reduce
from ..views import copy_to, shared_view
from .blocking import DEPTH_MULTIPLE, Method, Reading, choose_method, choose_split, rows_outermost
from .panels import PanelSource
from .product import Product, is_dense
from .rows import RowSource
from .symmetric import factors_differ, may_be_symmetric, write_triangle
from .tiny import tiny_kernel_for, write_tiny

# These were set on Zen 1 (AVX2), and no sweep of them is on record.
_TILES_IN_A_STRIP = 8
"""A strip's height in tiles. Its A and C should still be cached when the next kernel needs them: with MR = 6, KC = 512
and float32, its A is 96 KiB. Lower strips would make more calls."""
_LEAST_BLOCK_OF_B = 4096
"""Elements. Under this, strips are taller in proportion, so that each call still has enough work."""
_BATCHES_AT_ONCE = 16
"""`Cover` goes over a batch once for each size of tile. With only so many products at a time, they stay cached."""


def write_product(schedule: Schedule, product: Product) -> None:
    if tiny := tiny_kernel_for(product, schedule.isa):
        return write_tiny(schedule, *tiny)
    method = choose_method(product, schedule.isa)
    if method.depth_parts == 1:
        return _write_loops(schedule, product, method)
    # The parts of a long K become a batch of products, whose results a second stage adds up.
    depth = round_up(ceil_div(product.depth, method.depth_parts), DEPTH_MULTIPLE)
    shape = method.depth_parts, product.rows, product.columns
    a, b, sums = product.a, product.b, shared_view(schedule, shape, product.epilogue.accumulator)
    parts = product._replace(
        batch=[method.depth_parts],
        depth=depth,
        a=a._replace(steps=(depth * a.steps[2], *a.steps[1:])),
        b=b._replace(steps=(depth * b.steps[1], *b.steps[1:])),
        epilogue=copy_to(sums),
    )
    _write_loops(schedule, parts, method._replace(depth_parts=1), whole_depth=product.depth)
    write_reduce(schedule, "sum", shape, [0], sums, product.epilogue)


def _tiling(
    isa: Isa, product: Product, method: Method, *, row_counts: list[int], prefetches: int, finishing: Finishing | None
) -> Tiling:
    if method.reading.by_inner_products:
        sums, a, b = method.arithmetic[:3]
        factors = None if a == b else (a, b)
        return inner_tiling(InnerTile(isa, sums, rows=method.tile_rows, columns=method.panel, factors=factors))
    model = panel_tile(isa, method.arithmetic, rows=method.tile_rows, panel=method.panel)._replace(
        a_dense=method.copy_a or is_dense(product.a, -1) or product.depth == 1,
        b_packed=method.reading is not Reading.IN_PLACE,
        prefetches=prefetches,
        finishing=finishing,
    )
    return outer_tiling(model, row_counts, product.columns)


def _write_loops(schedule: Schedule, product: Product, method: Method, *, whole_depth: int = 0) -> None:
    """With `whole_depth`, the batch is the parts of a sum of that length, and its last may be shorter."""
    batch, rows, columns = product.batch, product.rows, product.columns
    split = choose_split(product, method, schedule.threads)
    split = split._replace(batches=1) if whole_depth else split
    source = PanelSource(schedule, product, method=method, split=split)
    row_source = RowSource(schedule, product, method=method, split=split, gains=source.gains)
    batch_cuts = [(size, 1) for size in batch[:-1]] + [(batch[-1], split.batches)]
    task_rows, task_columns = minimum(rows, split.rows), minimum(columns, split.columns)
    shape = [*[step for _, step in batch_cuts], task_rows, task_columns]
    may_finish = method.arithmetic.a.itemsize == 1 and product.depth <= method.depth_block
    output = Output(schedule, product.epilogue, shape=shape, may_finish=may_finish)

    # Strips are needed only if several kernels go over the same rows: a copy, an edge tile, or the epilogue.
    strip_rows, outer_products = rows, not method.reading.by_inner_products
    has_edge = outer_products and possibly(columns % method.panel > 0) and possibly(columns > method.panel)
    if output.has_finish or method.copy_a or has_edge:
        tiles = _TILES_IN_A_STRIP * ceil_div(_LEAST_BLOCK_OF_B, source.depth_block * task_columns)
        strip_rows = even_step(task_rows, method.tile_rows * tiles, method.tile_rows)
    row_counts = block_sizes(rows, split.rows, strip_rows)
    tiling = _tiling(
        schedule.isa,
        product,
        method,
        row_counts=row_counts,
        prefetches=source.prefetch.lines,
        finishing=output.finishing,
    )

    cuts, direction = [(rows, split.rows), (columns, split.columns)], 1 if rows_outermost(product) else -1
    symmetric = may_be_symmetric(product, method, schedule.threads)
    with (
        schedule.tasks(*batch_cuts, *cuts[::direction]) as task,
        schedule.when(factors_differ(schedule, product) if symmetric else 1),
    ):
        items = task[:-2]
        row_block, column_block = task[-2:][::direction]
        block = [*items, row_block, column_block]
        all_depth = part_of(items[-1], whole_depth, product.depth) if whole_depth else whole(product.depth)
        with schedule.loop(all_depth, method.depth_block) as depth:
            b = source.panels(items, depth, column_block)
            with schedule.loop(row_block, strip_rows) as strip:
                a = row_source.strip(items, strip._replace(start=row_block.start + strip.start), depth)
                part = [*[item._replace(start=0) for item in items], strip, column_block._replace(start=0)]
                multiply(
                    schedule, tiling, a=a, b=b, destination=output.words(block, part, depth),
                    batches=items[-1].size, rows=strip.size, columns=column_block.size, depth=depth.size,
                    prefetch=source.ahead(items, depth, column_block, strip=strip), prefetch_step=source.prefetch.step,
                    batches_at_once=_BATCHES_AT_ONCE, b_range=product.b_range,
                )  # fmt: skip
                if output.has_finish:
                    with schedule.when(depth.last):
                        output.finish(block, part)
    if symmetric:
        tiling_for = partial(_tiling, schedule.isa, product, method, prefetches=0, finishing=None)
        write_triangle(schedule, product, method, tiling_for=tiling_for, whole_depth=whole_depth)
