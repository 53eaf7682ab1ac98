"""The matrix products of attention and of its gradient, on the contraction tile."""

import math
from collections.abc import Sequence

from ...primitives.dtypes import FLOAT32, DType
from ..contraction.arithmetic import plain
from ..contraction.output import Output
from ..contraction.packing import pack
from ..contraction.rounding import round_panels, round_rows, rounded_arithmetic, step_for_blocks
from ..contraction.tiling import (
    Panels,
    inner_tile,
    inner_tiling,
    multiply,
    outer_tiling,
    panel_tile,
    panel_width,
    tile_height,
    usual_panel,
)
from ..schedule import Block, Expr, Schedule, odd_lines, round_up, single, whole
from ..views import (
    View,
    copy_to,
    dense_view,
)
from .kernels import KeepFinite, KeepFiniteArguments


def pitch(width: int, dtype: DType) -> int:
    """The elements from one row of working memory to the next."""
    return odd_lines(width * dtype.itemsize) // dtype.itemsize


def scratch_matrix(schedule: Schedule, dtype: DType, *, rows: int, width: int) -> View:
    shape = rows, pitch(width, dtype)
    return dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize), shape, dtype)


def matrix_at(view: View, blocks: Sequence[Block]) -> View:
    """Moved to the blocks, and with only its last two axes."""
    return view.at(blocks).pick((-2, -1))


def reads_in_place(view: View, dtype: DType) -> bool:
    return view.dtype == dtype and view.steps[-1] in (0, dtype.itemsize)


class StripProduct:
    """Strips of an A by blocks of a B, into scratch memory."""

    def __init__(
        self, schedule: Schedule, row_counts: Sequence[int], *, b: View, depth: Block, columns: Block, result: View,
        fixed_columns: int | None, few: bool = False, rounded_depth: int = 0, dense_a: bool = True,
    ) -> None:  # fmt: skip
        """Packs all of B, unless there are `few` rows. A strip has one of `row_counts`, of which the first is the most.

        `fixed_columns` is N, or None if each call may have another.
        With `rounded_depth` the factors are rounded to int16, and `multiply` takes whole blocks of that depth.
        """
        isa, dtype, itemsize = schedule.isa, result.dtype, result.dtype.itemsize
        self._schedule, self._b = schedule, b
        self._arithmetic = arithmetic = rounded_arithmetic("int16", isa) if rounded_depth > 0 else plain(dtype)
        self._output = Output(schedule, copy_to(result.pick((None, 0, 1))), shape=[1, 1, 1])
        panel = usual_panel(isa, dtype) if fixed_columns is None else panel_width(isa, dtype, fixed_columns)
        few = few and not arithmetic.segment
        if few and reads_in_place(b.pick((1, 0)), dtype):
            self._panels = Panels(0, panel_step=b.steps[1])
            width = panel if fixed_columns is None else fixed_columns
            self._tiling = inner_tiling(inner_tile(isa, dtype, rows=row_counts[0], columns=width))
            return
        in_place = few and reads_in_place(b, dtype)
        if in_place:
            self._panels = Panels(0, panel_step=panel * itemsize, depth_step=b.steps[0])
        elif arithmetic.segment:
            self._round(depth=depth, depth_block=rounded_depth, columns=columns, panel=panel)
        else:
            column_bytes = (depth.limit | 1) * itemsize  # odd, so that the panels start in different cache sets
            self._packed_bytes = round_up(columns.limit, panel) * column_bytes
            address = schedule.scratch(self._packed_bytes)
            self._b = View(address, (panel * itemsize, column_bytes), dtype)
            self._panels = Panels(0, panel_step=panel * column_bytes, depth_step=panel * itemsize)
            pack(schedule, b, self._b, depth=[depth], columns=columns, panel=panel)
        height = tile_height(isa, arithmetic, panel=panel, rows=row_counts[0])
        model = panel_tile(isa, arithmetic, rows=height, panel=panel)._replace(b_packed=not in_place, a_dense=dense_a)
        self._tiling = outer_tiling(model, row_counts, fixed_columns)

    def _round(self, *, depth: Block, depth_block: int, columns: Block, panel: int) -> None:
        schedule, arithmetic, b = self._schedule, self._arithmetic, self._b
        column_bytes = arithmetic.stored(depth_block) * arithmetic.b.itemsize
        depth_step = step_for_blocks(round_up(columns.limit, panel) * column_bytes, depth_block)
        address = schedule.scratch(round_up(depth.limit, depth_block) * depth_step)
        self._b = View(address, (depth_step, column_bytes), arithmetic.b)
        self._panels = Panels(0, panel_step=panel * column_bytes, depth_step=panel * FLOAT32.itemsize)
        self._gains = dense_view(schedule.scratch(depth.limit * FLOAT32.itemsize), [depth.limit], FLOAT32)
        with schedule.loop(depth, depth_block) as block:
            round_panels(
                schedule, arithmetic, b.at([block]), depth=block, columns=columns, panel=panel,
                target=self._b.at([block]), gains=self._gains.at([block]),
            )  # fmt: skip

    def keep_finite(self) -> None:
        """Puts zeros for all else in the packed B, so that a zero in A adds nothing."""
        kernel = KeepFinite(self._schedule.isa, self._b.dtype)
        self._schedule.call(kernel, KeepFiniteArguments(self._b.address, self._packed_bytes))

    def multiply(
        self, a: View, *, rows: Block, depth: Block, columns: Block, first_row: Expr = 0, afresh: Expr = 1
    ) -> None:
        """Writes the result from `first_row` on, or adds to it if `afresh` is 0."""
        if self._arithmetic.segment:
            gains = self._gains.at([depth]).address
            a = round_rows(self._schedule, self._arithmetic, a, rows=rows, depth=depth, gains=gains)
        b = self._panels._replace(address=self._b.at([depth, columns]).address)
        destination = self._output.words([whole(1), single(first_row)], depth=whole(1)._replace(first=afresh))
        multiply(
            self._schedule, self._tiling, a=a.pick((None, 0, 1)), b=b, destination=destination,
            rows=rows.size, columns=columns.size, depth=depth.size,
        )  # fmt: skip
