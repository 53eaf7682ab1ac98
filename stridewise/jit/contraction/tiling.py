"""Chooses tile shapes, and schedules the product of two blocks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...primitives.dtypes import DType
from ..isa import Isa
from ..schedule import LINE, Expr, Schedule, ceil_div
from ..views import View
from .arithmetic import Arithmetic
from .dot import Dot
from .tile import UNROLL, Cover, Tile, TileArguments

_MOST_ROWS = 8
"""Each takes an integer register for its address."""
_COVER = Cover()


def _usual_vectors(isa: Isa) -> int:
    return 4 if isa.registers >= 32 else 2


def panel_width(isa: Isa, dtype: DType, columns: int) -> int:
    """The columns in a panel of B. It does not depend on A, so that packed weights serve every batch size."""
    lanes, usual = isa.lanes(dtype), _usual_vectors(isa)
    vectors = ceil_div(columns, lanes)
    return lanes * (vectors if vectors <= max(usual, 3) else usual)


def tile_height(isa: Isa, arithmetic: Arithmetic, panel: int, rows: int) -> int:
    """As many rows as leave registers for a row of B and an element of A.

    Few rows are shared out evenly, since a tile of one or two waits on its multiply-adds.
    """
    vectors = panel // isa.lanes(arithmetic.sums)
    factors = vectors + 1 if arithmetic.is_native(isa) else 2 * vectors + 3
    most = min(_MOST_ROWS, (isa.registers - factors) // vectors)
    return ceil_div(rows, ceil_div(rows, most)) if rows < 4 * most else most


class Tiling(NamedTuple):
    """The kernels for a set of block sizes, as `Cover` takes them."""

    kernels: list[Any]
    rows: int
    wide: int
    narrow: int


@lru_cache(maxsize=1024)
def _tiles(model: Tile, heights: frozenset[int], leftovers: frozenset[tuple[int, bool]], wide_panels: int) -> list[Any]:
    """`leftovers` are the columns that wide tiles leave: whole vectors, and whether there is part of another."""
    table: list[Any] = [0] * (3 * model.rows + 3)
    for rows in heights:
        narrow = model._replace(rows=rows, prefetches=model.prefetches * (rows == model.rows))
        if rows < model.rows and model.vectors != _usual_vectors(model.isa):
            narrow = model.for_edges(rows, model.vectors)
        if wide_panels:
            table[3 * rows] = (
                model._replace(rows=rows, vectors=wide_panels * model.vectors) if wide_panels > 1 else narrow
            )
        for vectors, partial in leftovers:
            if vectors >= model.vectors:
                table[3 * rows + 1] = narrow
            if rest := vectors % model.vectors + partial:
                nearly_whole = (rows, rest) == (model.rows, model.vectors)
                table[3 * rows + 2] = model._replace(ragged=True) if nearly_whole else model.for_edges(rows, rest)
    return table


def _heights(height: int, row_counts: Sequence[int]) -> frozenset[int]:
    return frozenset([height] * (max(row_counts) >= height) + [count % height for count in row_counts]) - {0}


def outer_tiling(model: Tile, row_counts: Sequence[int], column_counts: Sequence[int]) -> Tiling:
    """For tiles like `model` on blocks of the given sizes, of which at most one may end in part of a panel."""
    lanes = model.isa.lanes(model.dtype)
    narrow = model.vectors * lanes
    # A tile of very few rows spans several panels, to have enough independent sums and streams from memory.
    panels = max(1, min(8, (model.isa.registers - 4) // model.rows) // model.vectors) if model.rows <= 3 else 1
    panels = panels if model.arithmetic.is_native(model.isa) else ceil_div(panels, 2)
    wide = panels * narrow
    leftovers = frozenset([(count % wide // lanes, count % lanes > 0) for count in column_counts])
    kernels = _tiles(model, _heights(model.rows, row_counts), leftovers, panels * (max(column_counts) >= wide))
    return Tiling(kernels, model.rows, wide, narrow)


def dot_shape(isa: Isa, rows: int, columns: int) -> tuple[int, int]:
    width = min(1 << (columns - 1).bit_length(), 8 if rows == 1 else 4)
    most = min(_MOST_ROWS, (isa.registers - 1) // (width + 1))
    return ceil_div(rows, ceil_div(rows, most)), width


def dot_tiling(model: Dot, row_counts: Sequence[int]) -> Tiling:
    kernels: list[Any] = [0] * (3 * model.rows + 3)
    for rows in _heights(model.rows, row_counts):
        kernels[3 * rows] = model._replace(rows=rows)
    return Tiling(kernels, model.rows, 1, 1)


class Prefetch(NamedTuple):
    lines: int
    step: int


NO_PREFETCH = Prefetch(0, 0)


def prefetch_for(panel_bytes: int, strips: int) -> Prefetch:
    """Fetches one block of B in the time that `strips` rows of tiles take over another."""
    if strips < 8:  # the requests would crowd out the tiles' own loads, and the hardware follows such a stream anyway
        return NO_PREFETCH
    step = ceil_div(UNROLL * panel_bytes, strips)
    return Prefetch(ceil_div(step, LINE), step)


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
    row_offsets: list[int] | None = None,
    prefetch: tuple[Expr, int] = (0, 0),
    batches_at_once: int = 1,
) -> None:
    """`sizes` are the batches, rows, columns and depth, and `a` has steps for (batch, row, depth)."""
    taps = (len(tap_offsets), tap_offsets) if tap_offsets else (0, 0)
    words: tuple[Any, ...] = *sizes, *taps, a.address, *a.steps, row_offsets or 0, *b, *prefetch, *tiling
    schedule.call(_COVER, TileArguments(*words, batches_at_once), destination)  # type: ignore[call-arg]
