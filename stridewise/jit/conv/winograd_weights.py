"""Transforms a convolution's weights to Winograd's points, as [point][block of KC channels][panel][channel][NR]."""

from typing import NamedTuple

from ..._symbolic import minimum
from ...primitives.dtypes import FLOAT32
from ..contraction.arithmetic import Arithmetic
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
from .weights import PackedWeights, pack_weights, weights_layout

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
    gains: Expr
    floors: Expr
    """As `guards.Gains` leaves them."""
    arithmetic: Arithmetic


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

        def transform(channels: Block, filters: Block) -> None:
            arguments = kernels.FilterArguments(
                vectors=channels.size * (panel // isa.lanes(FLOAT32)),
                taps=taps.address + filters.start * taps.filter_step + channels.start * (panel * _SIZE),
                tap_step=taps.tap_step,
                points=floats.pick((1, 2)).at([channels, filters]).address,
                point_step=floats.steps[0],
                norms=norms + (filters.start * conv.channels + channels.start * panel) * _SIZE,
            )
            schedule.call(kernels.FilterTransform(isa, m), arguments)

        pack_weights(schedule, conv, taps)
        with schedule.tasks(*cuts) as block:
            transform(*block)
        with schedule.tasks():
            gain_arguments = guards.GainArguments(
                channels=conv.channels, filters=conv.filters, panel=panel, norms=norms, gains=gains, floors=floors
            )
            schedule.call(guards.Gains(isa), gain_arguments)
            if segment:  # a loud channel coarsens the rounding for every filter, so the deaf ones get no check
                no_floors = copy_to(View(floors, (_SIZE,), FLOAT32))
                emit(schedule, [whole(padded_filters)], number_view(0, FLOAT32, 1), no_floors)
        if segment:
            with schedule.tasks(*cuts) as (channels, filters):
                transform(channels, filters)
                with schedule.loop(whole(point_count), 1) as point:
                    arguments = PanelArguments(
                        channels.size, filters.size, source=floats.at([point]).address, source_step=0,
                        gains=gains + channels.start * _SIZE, target=points.at([point, channels, filters]).address,
                    )  # fmt: skip
                    schedule.call(RoundPanels(isa, segment, panel), arguments)
    return TransformedWeights(
        m, taps, points, channel_block=channel_block, gains=gains, floors=floors, arithmetic=arithmetic
    )
