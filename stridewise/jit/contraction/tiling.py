"""Chooses MR and NR, and the kernels that cover a block of C with tiles.

NR is a fixed number of vectors, and MR is as many rows as the registers then allow. For float32:

| ISA | Registers | NR | MR | Sums + B + A |
|---|---|---|---|---|
| AVX2 | 16 | 2 vectors, 16 columns | 6 | 12 + 2 + 1 |
| AVX-512 | 32 | 4 vectors, 64 columns | 6 | 24 + 4 + 1 |
| NEON | 32 | 4 vectors, 16 columns | 5 | 20 + 4 + 5 |
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._symbolic import has_formulas, highest, maximum, pinned, possibly
from ...primitives.dtypes import DType
from ..isa import Isa
from ..schedule import LINE, Address, Expr, Schedule, ceil_div, even_step, round_up
from ..views import View
from .arithmetic import Arithmetic
from .inner_tile import InnerTile
from .tile import UNROLL, Cover, Tile, TileArguments

_MOST_ROWS = 8
"""The limit on MR. Each row of A takes an integer register for its address, and x86 has 16."""
FEW_ROWS = 3
"""A product with up to this many rows gets a tile of exactly that height, which spans several panels. Four rows of two
vectors are the first to have `_ENOUGH_SUMS` within one panel."""
_ENOUGH_SUMS = 8
"""Vectors of sums that keep two multiply-add units busy through a latency of four cycles."""
_LOWEST_TILE = 4
"""The least height of the tiles for leftover rows. A lower one would wait on its sums, and so be no faster."""
_LOW_TILE_RESERVE = 4
"""Registers that a tile of `FEW_ROWS` leaves for A and B."""
_PAIRED_RESERVE = 4
"""Registers that a tile of paired rows leaves for B, and for the halves of A that it joins."""
LEAST_WORK = 1 << 16
"""The multiply-adds of vectors that a task should have. Starting one costs up to a thousand, mostly while the stores of
the one before drain. Measured on Zen 5."""
_TALL_BLOCK = 256
"""Rows. From here on, a B of under one panel repays compiling a full tile in place of the edge tile."""
_COVER = Cover()


def _usual_vectors(isa: Isa) -> int:
    return 4 if isa.registers >= 32 else 2


def usual_panel(isa: Isa, dtype: DType) -> int:
    return _usual_vectors(isa) * isa.lanes(dtype)


def panel_width(isa: Isa, dtype: DType, columns: int) -> int:
    """NR. It does not depend on A, so that packed weights serve every batch size.

    A B of up to three vectors is a single panel. With AVX2 that is a 4 x 24 tile, in place of 6 x 16 and a thin 6 x 8.
    """
    lanes = isa.lanes(dtype)
    if columns > max(usual_panel(isa, dtype), 3 * lanes):
        return usual_panel(isa, dtype)
    return pinned(round_up(columns, lanes))


def _most_rows(isa: Isa, arithmetic: Arithmetic, vectors: int) -> int:
    """The MR that the registers allow for a tile of that many vectors."""
    use = arithmetic.registers
    if arithmetic.pairs_rows:  # two rows share a vector of A, and B passes through a few registers
        return min(_MOST_ROWS, 2 * ((isa.registers - _PAIRED_RESERVE) // (2 * vectors + 1)))
    for_each_row = use.sums * vectors
    if isa.by_lane and not arithmetic.emulated:
        for_each_row += 1  # each row keeps a vector of A. `use.others` then stays free, without which LLVM spills
    return min(_MOST_ROWS, (isa.registers - use.b * vectors - use.others) // for_each_row)


def tile_height(isa: Isa, arithmetic: Arithmetic, *, panel: int, rows: int) -> int:
    """MR, for a block of that many rows."""
    most = _most_rows(isa, arithmetic, panel // isa.lanes(arithmetic.sums))
    return pinned(rows) if rows <= min(FEW_ROWS, most) else most


def panel_tile(isa: Isa, arithmetic: Arithmetic, *, rows: int, panel: int) -> Tile:
    """The full-sized tile for a packed B and a dense A. `outer_tiling` derives all others from it."""
    vectors = panel // isa.lanes(arithmetic.sums)
    return Tile(isa=isa, arithmetic=arithmetic, rows=rows, vectors=vectors, panel_vectors=vectors)


class Tiling(NamedTuple):
    """The kernels for a set of block sizes, as `Cover` takes them. A kernel that no block needs is 0."""

    kernels: list[Any]
    """At 2 * height the wide tile of that height, and after it the narrow one."""
    edge_kernels: list[Any]
    """For the columns after the last whole panel, by the number of vectors that they take."""
    lanes: int
    rows: int
    """MR."""
    wide: int
    narrow: int
    """The columns in a tile that spans several panels, and in a tile of one panel."""


def is_low(arithmetic: Arithmetic, rows: int) -> bool:
    """Whether a tile of that height has too few sums within one panel."""
    return rows * (1 + arithmetic.splits_a) <= FEW_ROWS


def _edge_tile(model: Tile, vectors: int, only_rows: int = 0) -> Tile:
    """A little slower than the model, but quick to compile, and it serves all heights and every layout of B.

    If the plan's blocks are known to have `only_rows`, it has the height that wastes least on those.
    """
    rows = _most_rows(model.isa, model.arithmetic, vectors)
    rows = even_step(only_rows, rows) if only_rows > FEW_ROWS else rows
    general = model._replace(panel_vectors=0, ragged=True, b_packed=False, prefetches=0, spare_rows=True, fixed_steps=0)
    return general._replace(rows=rows, vectors=vectors)


def _lower_tile(model: Tile, rows: int, always: bool) -> Tile:
    """For fewer rows than the model has. There are at most three such heights, so that few kernels are compiled."""
    if not always and (model.vectors != _usual_vectors(model.isa) or is_low(model.arithmetic, model.rows)):
        return _edge_tile(model, model.vectors)
    if model.rows <= FEW_ROWS:
        return model._replace(rows=rows)
    height = min([each for each in (_LOWEST_TILE, model.rows - 2, model.rows - 1) if each >= rows])
    return model._replace(rows=height, spare_rows=True)


def _heights(most: int, row_counts: Sequence[int]) -> set[int]:
    """The heights of the tiles into which `Cover` cuts blocks of those sizes."""
    if has_formulas(row_counts):
        return set(range(1, most + 1))
    return {
        share(count, ceil_div(count, most)) for count in pinned(row_counts) for share in (ceil_div, operator.floordiv)
    }


def _panels_spanned(model: Tile) -> int:
    """By a wide tile. A low tile needs several, to have enough independent sums and enough streams from memory."""
    if not is_low(model.arithmetic, model.rows):
        return 1
    rows = round_up(model.rows, 2) if model.arithmetic.pairs_rows else model.rows + model.isa.by_lane
    vectors = min(_ENOUGH_SUMS, (model.isa.registers - _LOW_TILE_RESERVE) // (rows + 2 * model.arithmetic.splits_a))
    panels = max(1, vectors // model.vectors)
    return ceil_div(panels, 2) if model.arithmetic.emulated else panels


def is_tall_and_ragged(rows: int, columns: int, panel: int) -> bool:
    """Whether the edge tile would have all the work, and that is much. The product makes one guard of a template."""
    return bool((rows >= _TALL_BLOCK) * (columns < panel))


def outer_tiling(model: Tile, row_counts: Sequence[int], columns: int | None, *, lower_tiles: bool = False) -> Tiling:
    """For tiles like `model`, on blocks whose numbers of rows are among `row_counts`.

    `columns` is N, which the blocks cut at whole panels. With None a block may have any number of columns. With
    `lower_tiles`, even a low or unusually wide model gets tiles of its own for fewer rows, not the edge tile.
    """
    model = pinned(model)
    lanes = model.isa.lanes(model.dtype)
    narrow, panels = model.vectors * lanes, _panels_spanned(model)
    if columns is not None and is_tall_and_ragged(maximum(*row_counts), columns, narrow):
        model, narrow, panels = model._replace(ragged=True), columns, 1
    kernels: list[Any] = [0] * (2 * model.rows + 2)
    for rows in _heights(model.rows, row_counts):
        for which, spanned in enumerate((panels, 1)):
            if columns is None or possibly(columns >= spanned * narrow):
                whole = model._replace(vectors=spanned * model.vectors)
                kernels[2 * rows + which] = whole if rows == model.rows else _lower_tile(model, rows, lower_tiles)
    only_rows = 0 if has_formulas(row_counts) else max(pinned(row_counts))
    edges: list[Any] = [0] * (model.vectors + 1)
    for vectors in range(1, model.vectors + 1):
        if columns is None or possibly(ceil_div(columns % narrow, lanes) == vectors):
            edges[vectors] = _edge_tile(model, vectors, only_rows)
    return Tiling(kernels, edges, lanes=lanes, rows=model.rows, wide=panels * narrow, narrow=narrow)


def inner_tile(isa: Isa, dtype: DType, *, rows: int, columns: int) -> InnerTile:
    """The tile by inner products for a C of that size: 1 x 8 for one row, and else up to 3 x 4 with 16 registers."""
    width = _ENOUGH_SUMS if rows == 1 else _ENOUGH_SUMS // 2
    while width > 1 and 2 * columns <= width:
        width //= 2
    # A row takes a register for each sum and one for its vector of A. B takes one. Complex vectors take two.
    vector = 1 + (dtype.kind == "c")
    most = min(_MOST_ROWS, (isa.registers - vector) // (width + vector))
    return InnerTile(isa, dtype, rows=pinned(ceil_div(rows, ceil_div(rows, most))), columns=width)


def inner_tiling(kernel: InnerTile) -> Tiling:
    """That kernel deals with its own edges, so `Cover` is told that it has every height and is one column wide."""
    kernels = [kernel] * (2 * kernel.rows + 2)
    return Tiling(kernels, edge_kernels=[0], lanes=1, rows=kernel.rows, wide=1, narrow=1)


class Prefetch(NamedTuple):
    """For each turn of a tile's inner loop: the cache lines to ask for, and the bytes to move on by."""

    lines: int
    step: int


NO_PREFETCH = Prefetch(0, 0)


def prefetch_for(row_bytes: int, passes: int, fewest_passes: int = 4) -> Prefetch:
    """The rate that fetches the next block of B while `passes` rows of tiles each read this one.

    A turn of the inner loop reads `UNROLL` rows of a panel, of `row_bytes` each. With AVX2 that is 256 bytes, so with
    16 passes each turn must fetch 16. With under `fewest_passes` only part of the block is fetched, since more requests
    would crowd out the tiles' own loads. On Zen 3 that part still saves a sixth of the time for 8 to 26 rows.
    """
    step = ceil_div(UNROLL * row_bytes, maximum(passes, fewest_passes))
    return Prefetch(ceil_div(highest(step), LINE), step)


class Panels(NamedTuple):
    """B as a tile reads it. Steps are in bytes."""

    address: Expr
    panel_step: int
    depth_step: int = 0
    batch_step: int = 0
    tap_step: int = 0


def multiply(
    schedule: Schedule,
    tiling: Tiling,
    *,
    a: View,
    b: Panels,
    destination: list[Any],
    batches: Expr = 1,
    rows: Expr,
    columns: Expr,
    depth: Expr,
    taps: Expr = 0,
    tap_offsets: Address = 0,
    row_offsets: Expr = 0,
    prefetch: Expr = 0,
    prefetch_step: int = 0,
    batches_at_once: int = 1,
    b_range: Expr = 0,
) -> None:
    """Schedules the product of two blocks. `a` has steps for (batch, row, depth); the rest is as in `TileArguments`."""
    a_batch_step, a_row_step, a_depth_step = a.steps
    arguments = TileArguments(
        batches=batches, rows=rows, columns=columns, depth=depth,
        taps=taps, tap_offsets=tap_offsets, row_offsets=row_offsets,
        a=a.address, a_batch_step=a_batch_step, a_row_step=a_row_step, a_depth_step=a_depth_step,
        b=b.address, b_batch_step=b.batch_step, b_tap_step=b.tap_step, b_depth_step=b.depth_step,
        b_panel_step=b.panel_step, b_range=b_range, prefetch=prefetch, prefetch_step=prefetch_step,
        kernels=tiling.kernels, edge_kernels=tiling.edge_kernels, lanes=tiling.lanes, tile_rows=tiling.rows,
        wide=tiling.wide, narrow=tiling.narrow, batches_at_once=batches_at_once,
    )  # fmt: skip
    schedule.call(_COVER, arguments, destination)
