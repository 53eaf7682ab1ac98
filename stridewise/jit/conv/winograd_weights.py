"""Transforms a convolution's weights to Winograd's points, as [point][block of KC channels][panel][channel][NR]."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._symbolic import minimum
from ...primitives.dtypes import FLOAT32
from ..contraction.arithmetic import Arithmetic, plain
from ..contraction.rounding import step_for_blocks
from ..contraction.rounding_kernels import PanelArguments, RoundPanels
from ..contraction.tiling import (
    panel_width,
)
from ..elementwise.emit import emit
from ..schedule import (
    LINE,
    Block,
    Expr,
    Schedule,
    even_step,
    odd_lines,
    round_up,
    whole,
)
from ..views import View, copy_to, number_view
from . import winograd_guards as guards
from . import winograd_kernels as kernels
from .geometry import Conv
from .weights import PackedWeights, pack_block, pack_weights, weights_layout

_SIZE = FLOAT32.itemsize
_DEPTH = {2: 512, 4: 128}
"""KC for each m, set by accuracy: F(4x4)'s output transform magnifies a chain's error, and 512 would reach 7e-6."""
_ROUNDED_DEPTH = 256
"""KC for int16. It is a multiple of each of `choosing.SEGMENTS`, which set the accuracy."""


class TransformedWeights(NamedTuple):
    m: int
    taps: PackedWeights
    """Not transformed, for repairs."""
    points: View
    """It has steps for (point, channel, filter). The last two hold only for the starts of blocks and of panels."""
    channel_block: int
    """KC."""
    norms: Expr
    gains: Expr
    floors: Expr
    """As `guards.Gains` takes and leaves them."""
    arithmetic: Arithmetic
    by_blocks: bool = False
    """Whether `points` has room for only one row of the points of one block."""


def transform_weights(schedule: Schedule, conv: Conv, m: int, arithmetic: Arithmetic) -> TransformedWeights:
    isa, segment, point_count = schedule.isa, arithmetic.segment, (m + 2) ** 2
    panel = panel_width(isa, FLOAT32, conv.filters)
    channel_block = minimum(conv.channels, _ROUNDED_DEPTH) if segment else even_step(conv.channels, _DEPTH[m])
    taps, padded_filters = weights_layout(conv, panel, conv.channels), round_up(conv.filters, panel)
    filter_step = arithmetic.stored(channel_block) * arithmetic.b.itemsize
    channel_step = step_for_blocks(padded_filters * filter_step, channel_block)
    point_step = odd_lines(round_up(conv.channels, channel_block) * channel_step)
    gains_at = taps.size + point_count * point_step
    floors_at = gains_at + round_up(conv.channels * _SIZE, LINE)
    layout = "winograd", m, panel, segment, conv.w.steps  # a transposed convolution reads the same constant mirrored
    with schedule.deriving(conv.constant_w, layout, floors_at + padded_filters * _SIZE) as address:
        taps, gains, floors = taps._replace(address=address), address + gains_at, address + floors_at
        points = View(address + taps.size, (point_step, channel_step, filter_step), arithmetic.b)
        norms = schedule.shared(padded_filters * conv.channels * _SIZE)
        # Points that are to be rounded pass through scratch memory. They are made twice, since the gains come first.
        float_step = odd_lines(channel_block * panel * _SIZE)
        floats = View(schedule.scratch(point_count * float_step), (float_step, 0, 0), FLOAT32) if segment else points
        cuts = (conv.channels, channel_block), (conv.filters, panel)

        weights = TransformedWeights(
            m, taps, points, channel_block=channel_block, norms=norms, gains=gains, floors=floors, arithmetic=arithmetic
        )
        pack_weights(schedule, conv, taps)
        with schedule.tasks(*cuts) as block:
            _transform(schedule, weights, block, points=floats)
        with schedule.tasks():
            write_gains(schedule, conv, weights)
            if segment:  # a loud channel coarsens the rounding for every filter, so the deaf ones get no check
                no_floors = copy_to(View(floors, (_SIZE,), FLOAT32))
                emit(schedule, [whole(padded_filters)], number_view(0, FLOAT32, 1), no_floors)
        if segment:
            with schedule.tasks(*cuts) as (channels, filters):
                _transform(schedule, weights, (channels, filters), points=floats)
                with schedule.loop(whole(point_count), 1) as point:
                    arguments = PanelArguments(
                        channels.size, filters.size, source=floats.at([point]).address, source_step=0,
                        gains=gains + channels.start * _SIZE, target=points.at([point, channels, filters]).address,
                    )  # fmt: skip
                    schedule.call(RoundPanels(isa, segment, panel), arguments)
    return weights


def room_for_a_block(schedule: Schedule, conv: Conv, m: int) -> TransformedWeights:
    """For weights that `rows_of_points` transforms just before their products, so that their points never leave L2."""
    panel, channel_block = (
        panel_width(schedule.isa, FLOAT32, conv.filters),
        even_step(conv.channels, _DEPTH[4], LINE // _SIZE),
    )
    taps, padded_filters = weights_layout(conv, panel, conv.channels), round_up(conv.filters, panel)
    point_step = odd_lines(channel_block * panel * _SIZE)
    return TransformedWeights(
        m,
        taps._replace(address=schedule.shared(taps.size)),
        View(schedule.scratch((m + 2) * point_step), (point_step, 0, 0), FLOAT32),
        channel_block=channel_block,
        norms=schedule.shared(padded_filters * conv.channels * _SIZE),
        gains=schedule.shared(conv.channels * _SIZE),
        floors=schedule.shared(padded_filters * _SIZE),
        arithmetic=plain(FLOAT32),
        by_blocks=True,
    )


def rows_of_points(
    schedule: Schedule, conv: Conv, weights: TransformedWeights, block: Sequence[Block]
) -> Iterator[Block]:
    """For KC channels and a panel of filters: puts each row of their points in `weights.points`, and yields it."""
    pack_block(schedule, conv, weights.taps, block=[whole(1), *block], address=_taps_of(weights, block))
    side = weights.m + 2
    for row in range(side):
        _transform(schedule, weights, block, points=weights.points, row=row)
        yield whole(side)._replace(start=row * side)


def write_gains(schedule: Schedule, conv: Conv, weights: TransformedWeights) -> None:
    """Once all the weights have been transformed."""
    arguments = guards.GainArguments(
        channels=conv.channels, filters=conv.filters, panel=weights.taps.panel,
        norms=weights.norms, gains=weights.gains, floors=weights.floors,
    )  # fmt: skip
    schedule.call(guards.Gains(schedule.isa), arguments)


def _taps_of(weights: TransformedWeights, block: Sequence[Block]) -> Expr:
    (channels, filters), taps = block, weights.taps
    return taps.address + filters.start * taps.filter_step + channels.start * (taps.panel * _SIZE)


def _transform(
    schedule: Schedule, weights: TransformedWeights, block: Sequence[Block], *, points: View, row: int | None = None
) -> None:
    (channels, filters), taps = block, weights.taps
    arguments = kernels.FilterArguments(
        vectors=channels.size * (taps.panel // schedule.isa.lanes(FLOAT32)),
        taps=_taps_of(weights, block),
        tap_step=taps.tap_step,
        points=points.pick((1, 2)).at(block).address,
        point_step=points.steps[0],
        norms=weights.norms + (filters.start * taps.channel_block + channels.start * taps.panel) * _SIZE,
    )
    schedule.call(kernels.FilterTransform(schedule.isa, weights.m, row), arguments)
