"""Packs a convolution's weights for the contraction tile."""

from typing import NamedTuple

from ..contraction.packing import pack
from ..schedule import Block, Expr, Schedule, even_step, round_up, whole
from ..views import View, dense_view
from .geometry import Conv


class PackedWeights(NamedTuple):
    """[group][block of channels][panel][tap][channel][filter]. The steps hold for the starts of blocks and panels."""

    address: Expr
    panel: int
    channel_block: int
    group_step: int
    channel_step: int
    filter_step: int
    tap_step: int
    size: int

    def at(self, groups: Block, channels: Block, filters: Block) -> Expr:
        return (
            self.address
            + groups.start * self.group_step
            + channels.start * self.channel_step
            + filters.start * self.filter_step
        )


def pack_weights(schedule: Schedule, conv: Conv, address: Expr, panel: int, channel_block: int) -> PackedWeights:
    dtype = conv.epilogue.accumulator
    channel_step = round_up(conv.filters, panel) * conv.taps * dtype.itemsize
    group_step = round_up(conv.channels, channel_block) * channel_step
    steps = group_step, channel_step, conv.taps * channel_block * dtype.itemsize, channel_block * panel * dtype.itemsize
    packed = PackedWeights(address, panel, channel_block, *steps, conv.groups * group_step)
    kernel = [axis.kernel for axis in conv.axes]
    within_panel = dense_view(0, [*kernel, channel_block, panel], dtype).steps[:-1]
    filter_block = even_step(conv.filters, max(panel, 16384 // (conv.taps * channel_block)), panel)
    with schedule.tasks((conv.groups, 1), (conv.channels, channel_block), (conv.filters, filter_block)) as block:
        source = conv.w.at([*map(whole, kernel), *block]).pick([*range(len(kernel)), -2, -1])
        target = View(packed.at(*block), (*within_panel, packed.filter_step), dtype)
        pack(schedule, [*map(whole, kernel), block[1]], block[2], source, target, panel)
    return packed
