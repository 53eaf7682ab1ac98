"""The loops of a matrix product."""

from ..._symbolic import minimum, possibly
from ..contraction.dot import Dot
from ..contraction.output import Output
from ..contraction.packing import dense_copy
from ..contraction.tile import Tile
from ..contraction.tiling import Tiling, dot_tiling, multiply, outer_tiling
from ..isa import Isa
from ..schedule import Schedule, block_sizes, ceil_div, even_step, part_of, round_up, whole
from ..statistics.reduce import write_reduce
from ..views import View, copy_to, shared_view
from .blocking import Method, Reading, choose_method, choose_split
from .panels import PanelSource
from .product import Product, is_dense
from .tiny import tiny_kernel_for, write_tiny

_STRIPS_AT_ONCE = 8
"""Rows of tiles between a copy of A, their product, and the finishing of their sums."""


def write_product(schedule: Schedule, product: Product) -> None:
    if tiny := tiny_kernel_for(product, schedule.isa):
        return write_tiny(schedule, *tiny)
    method = choose_method(product, schedule.isa)
    if method.depth_parts == 1:
        return _write_loops(schedule, product, method)
    # The parts of a long sum become a batch of products.
    depth, (a, b) = round_up(ceil_div(product.depth, method.depth_parts), 16), product[4:6]
    a, b = a._replace(steps=(depth * a.steps[2], *a.steps[1:])), b._replace(steps=(depth * b.steps[1], *b.steps[1:]))
    shape = method.depth_parts, product.rows, product.columns
    partial = shared_view(schedule, shape, product.epilogue.accumulator)
    parts = product._replace(batch=[method.depth_parts], depth=depth, a=a, b=b, epilogue=copy_to(partial))
    _write_loops(schedule, parts, method._replace(depth_parts=1), product.depth)
    write_reduce(schedule, "sum", shape, [0], partial, product.epilogue)


def _tiling(isa: Isa, product: Product, method: Method, row_counts: list[int], prefetches: int) -> Tiling:
    dtype = method.arithmetic.sums
    if method.dots:
        return dot_tiling(Dot(isa, dtype, method.tile_rows, method.panel))
    vectors, packed = method.panel // isa.lanes(dtype), method.reading is not Reading.IN_PLACE
    a_dense = method.copy_a or is_dense(product.a, -1) or product.depth == 1
    model = Tile(isa, method.arithmetic, method.tile_rows, vectors, vectors, False, a_dense, packed, prefetches)
    return outer_tiling(model, row_counts, product.columns)


def _write_loops(schedule: Schedule, product: Product, method: Method, whole_depth: int = 0) -> None:
    """With `whole_depth`, the batch is the parts of a sum of that length, and its last may be shorter."""
    batch, rows, columns, depth = product[:4]
    split = choose_split(product, method, schedule.threads)
    split = split._replace(batches=1) if whole_depth else split
    source = PanelSource(schedule, product, method, split)
    outer = [(size, 1) for size in batch[:-1]] + [(batch[-1], split.batches)]
    limits = [step for _, step in outer] + [minimum(rows, split.rows), minimum(columns, split.columns)]
    output = Output(schedule, product.epilogue, limits, lambda view: view.steps[-3:])
    strip_rows = rows
    last_panel_apart = not method.dots and possibly(columns % method.panel > 0) and possibly(columns > method.panel)
    if output.has_finish or method.copy_a or last_panel_apart:
        most = method.tile_rows * _STRIPS_AT_ONCE * ceil_div(4096, source.depth_step * limits[-1])
        strip_rows = even_step(limits[-2], most, method.tile_rows)
    tiling = _tiling(schedule.isa, product, method, block_sizes(rows, split.rows, strip_rows), source.prefetch.lines)

    # A thread takes consecutive tasks, and so keeps to its part of the larger operand.
    cuts, order = [(rows, split.rows), (columns, split.columns)], 1 if rows > columns else -1
    with schedule.tasks(*outer, *cuts[::order]) as task:
        items, (row_block, column_block) = task[:-2], task[-2:][::order]
        block = [*items, row_block, column_block]
        with schedule.loop(
            part_of(items[-1], whole_depth, depth) if whole_depth else whole(depth), method.depth_step
        ) as slab:
            b = source.panels([*items, slab, column_block])
            with schedule.loop(row_block, strip_rows) as strip:
                a = product.a.at([*items, row_block, slab])
                a = View(a.address + strip.start * a.steps[-2], a.steps[-3:], a.dtype)
                if method.copy_a:
                    a = dense_copy(schedule, a.pick((1, 2)), [strip, slab], method.arithmetic.a).pick((None, 0, 1))
                part = [*[item._replace(start=0) for item in items], strip, column_block._replace(start=0)]
                sizes, ahead = (items[-1].size, strip.size, column_block.size, slab.size), source.ahead(b, slab, strip)
                destination = output.words(block, part, slab)
                multiply(schedule, tiling, sizes, a, b, destination, prefetch=ahead, batches_at_once=16)
                if output.has_finish:
                    with schedule.when(slab.last):
                        output.finish(block, part)
