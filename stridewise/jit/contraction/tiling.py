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


def panel_width(isa: Isa, dtype: DType, columns: int) -> int:
    """The columns in a panel of B. It does not depend on A, so that packed weights serve every batch size."""
    lanes, usual = isa.lanes(dtype), 4 if isa.registers >= 32 else 2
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
def _tiles(
    model: Tile,
    heights: frozenset[int],
    spare_columns: frozenset[int],
    panels: int,
    any_wide: bool,
    whole_vectors: bool,
) -> list[Any]:
    lanes = model.isa.lanes(model.dtype)
    table: list[Any] = [0] * (3 * model.rows + 3)
    for rows in heights:
        narrow = model._replace(rows=rows, prefetches=model.prefetches if rows == model.rows else 0)
        if any_wide:
            table[3 * rows] = narrow._replace(vectors=panels * model.vectors)
        for spare in spare_columns:
            if spare >= model.vectors * lanes:
                table[3 * rows + 1] = narrow
            if rest := spare % (model.vectors * lanes):
                table[3 * rows + 2] = narrow._replace(
                    vectors=ceil_div(rest, lanes), ragged=rest % lanes > 0 and not whole_vectors
                )
    return table


def _heights(height: int, row_counts: Sequence[int]) -> frozenset[int]:
    return frozenset([height] * (max(row_counts) >= height) + [count % height for count in row_counts]) - {0}


def outer_tiling(
    model: Tile, row_counts: Sequence[int], column_counts: Sequence[int], whole_vectors: bool = False
) -> Tiling:
    """For tiles like `model` on blocks of the given sizes, of which at most one may end in part of a panel.

    With `whole_vectors` the spare lanes of a row's last vector are stored too.
    """
    lanes = model.isa.lanes(model.dtype)
    narrow = model.vectors * lanes
    # A tile of very few rows spans several panels, to have enough independent sums and streams from memory.
    panels = max(1, min(8, (model.isa.registers - 4) // model.rows) // model.vectors) if model.rows <= 3 else 1
    panels = panels if model.arithmetic.is_native(model.isa) else ceil_div(panels, 2)
    wide = panels * narrow
    # Only the number of vectors left over matters, and whether the last is whole.
    spare = frozenset([count % wide - (count % lanes > 1) * (count % lanes - 1) for count in column_counts])
    kernels = _tiles(model, _heights(model.rows, row_counts), spare, panels, max(column_counts) >= wide, whole_vectors)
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
