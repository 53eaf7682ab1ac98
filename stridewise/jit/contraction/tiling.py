"""Chooses tile shapes, and schedules the product of two blocks."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._symbolic import has_formulas, highest, maximum, pinned, possibly
from ...primitives.dtypes import DType
from ..isa import Isa
from ..schedule import LINE, Expr, Schedule, ceil_div, even_step, round_up
from ..views import View
from .arithmetic import Arithmetic
from .dot import Dot
from .tile import UNROLL, Cover, Tile, TileArguments

_MOST_ROWS = 8
"""Each takes an integer register for its address."""
FEW_ROWS = 3
"""Up to this many get a tile of just that height."""
_COVER = Cover()


def _usual_vectors(isa: Isa) -> int:
    return 4 if isa.registers >= 32 else 2


def usual_panel(isa: Isa, dtype: DType) -> int:
    return _usual_vectors(isa) * isa.lanes(dtype)


def panel_width(isa: Isa, dtype: DType, columns: int) -> int:
    """The columns in a panel of B. It does not depend on A, so that packed weights serve every batch size."""
    lanes = isa.lanes(dtype)
    if columns > max(usual_panel(isa, dtype), 3 * lanes):
        return usual_panel(isa, dtype)
    return pinned(round_up(columns, lanes))


def _most_rows(isa: Isa, arithmetic: Arithmetic, vectors: int) -> int:
    """As many as leave registers for a row of B, and for A."""
    if arithmetic.sums_pairs(isa):  # the sums and B take two for each vector, and products wait in a few more
        most = (isa.registers - 2 * vectors - 6) // (2 * vectors)
    elif isa.by_lane and arithmetic.is_native(isa):  # each row of A has one, and with none to spare LLVM spills
        most = (isa.registers - vectors - 1) // (vectors + 1)
    else:
        most = (isa.registers - (vectors + 1 if arithmetic.is_native(isa) else 2 * vectors + 3)) // vectors
    return min(_MOST_ROWS, most)


def tile_height(isa: Isa, arithmetic: Arithmetic, panel: int, rows: int) -> int:
    most = _most_rows(isa, arithmetic, panel // isa.lanes(arithmetic.sums))
    return pinned(rows) if rows <= min(FEW_ROWS, most) else most


class Tiling(NamedTuple):
    """The kernels for a set of block sizes, as `Cover` takes them."""

    kernels: list[Any]
    edge_kernels: list[Any]
    lanes: int
    rows: int
    wide: int
    narrow: int


def _edge_tile(model: Tile, vectors: int, only_rows: int = 0) -> Tile:
    """A little slower than the model, but quick to compile, and it serves all heights and every layout of B.

    In a plan for `only_rows`, it has the height that wastes least on those.
    """
    rows = _most_rows(model.isa, model.arithmetic, vectors)
    rows = even_step(only_rows, rows) if only_rows > FEW_ROWS else rows
    general = model._replace(panel_vectors=0, ragged=True, b_packed=False, prefetches=0, spare_rows=True)
    return general._replace(rows=rows, vectors=vectors)


def _lower_tile(model: Tile, rows: int) -> Tile:
    """For fewer rows than the model has. Below four the sums' latency sets the time, so spare rows cost nothing."""
    if model.vectors != _usual_vectors(model.isa) or model.rows <= FEW_ROWS:
        return _edge_tile(model, model.vectors)
    height = min([each for each in (4, model.rows - 2, model.rows - 1) if each >= rows])
    return model._replace(rows=height, spare_rows=True)


def _heights(most: int, row_counts: Sequence[int]) -> set[int]:
    """Those into which `Cover` cuts the counts."""
    if has_formulas(row_counts):
        return set(range(1, most + 1))
    return {
        share(count, ceil_div(count, most)) for count in pinned(row_counts) for share in (ceil_div, operator.floordiv)
    }


def outer_tiling(model: Tile, row_counts: Sequence[int], columns: int | None) -> Tiling:
    """For tiles like `model`, on blocks with the given numbers of rows.

    The blocks cut `columns` at whole panels. With None they may have any number.
    """
    model = pinned(model)
    lanes = model.isa.lanes(model.dtype)
    narrow, panels = model.vectors * lanes, 1
    if model.rows <= FEW_ROWS:  # such a tile spans several panels, to have enough sums and streams from memory
        panels = max(1, min(8, (model.isa.registers - 4) // (model.rows + model.isa.by_lane)) // model.vectors)
        panels = panels if model.arithmetic.is_native(model.isa) else ceil_div(panels, 2)
    kernels: list[Any] = [0] * (2 * model.rows + 2)
    for rows in _heights(model.rows, row_counts):
        for which, spanned in enumerate((panels, 1)):
            if columns is None or possibly(columns >= spanned * narrow):
                whole = model._replace(vectors=spanned * model.vectors)
                kernels[2 * rows + which] = whole if rows == model.rows else _lower_tile(model, rows)
    only_rows = 0 if has_formulas(row_counts) else max(pinned(row_counts))
    edges = [
        _edge_tile(model, vectors, only_rows)
        if columns is None or possibly(ceil_div(columns % narrow, lanes) == vectors)
        else 0
        for vectors in range(1, model.vectors + 1)
    ]
    return Tiling(kernels, [0, *edges], lanes, model.rows, panels * narrow, narrow)


def dot_shape(isa: Isa, rows: int, columns: int) -> tuple[int, int]:
    width = 8 if rows == 1 else 4
    while width > 1 and 2 * columns <= width:
        width //= 2
    most = min(_MOST_ROWS, (isa.registers - 1) // (width + 1))
    return pinned(ceil_div(rows, ceil_div(rows, most))), width


def dot_tiling(kernel: Dot) -> Tiling:
    return Tiling([kernel] * (2 * kernel.rows + 2), [0], 1, kernel.rows, 1, 1)


class Prefetch(NamedTuple):
    lines: int
    step: int


NO_PREFETCH = Prefetch(0, 0)


def prefetch_for(panel_bytes: int, strips: int, fewest_strips: int = 4) -> Prefetch:
    """Fetches one block of B in the time that `strips` rows of tiles take over another.

    With fewer than `fewest_strips` only part of it is fetched, as more requests would crowd out the tiles' own loads.
    On Zen 3 that part still saves a sixth of the time of a product of 8 to 26 rows.
    """
    step = ceil_div(UNROLL * panel_bytes, maximum(strips, fewest_strips))
    return Prefetch(ceil_div(highest(step), LINE), step)


class Panels(NamedTuple):
    """B as a tile reads it."""

    address: Expr
    batch_step: int
    tap_step: int
    depth_step: int
    panel_step: int


def multiply(
    schedule: Schedule,
    tiling: Tiling,
    sizes: Sequence[Expr],
    a: View,
    b: Panels,
    destination: list[Any],
    *,
    tap_offsets: list[int] | None = None,
    row_offsets: Expr = 0,
    prefetch: tuple[Expr, int] = (0, 0),
    batches_at_once: int = 1,
) -> None:
    """`sizes` are the batches, rows, columns and depth, and `a` has steps for (batch, row, depth)."""
    taps = (len(tap_offsets), tap_offsets) if tap_offsets else (0, 0)
    words: tuple[Any, ...] = *sizes, *taps, a.address, *a.steps, row_offsets, *b, *prefetch, *tiling
    schedule.call(_COVER, TileArguments(*words, batches_at_once), destination)  # type: ignore[call-arg]
