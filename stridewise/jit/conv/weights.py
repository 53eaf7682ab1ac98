"""Packs a convolution's weights for the contraction tile."""

from typing import NamedTuple

from ..contraction.packing import pack
from ..schedule import LINE, Block, Expr, Schedule, even_step, round_up, whole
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
        offsets = groups.start * self.group_step, channels.start * self.channel_step, filters.start * self.filter_step
        return sum(offsets, self.address)


def weights_layout(conv: Conv, panel: int, channel_block: int) -> PackedWeights:
    """At address 0."""
    itemsize, channel_block = conv.arithmetic.b.itemsize, round_up(channel_block, conv.arithmetic.per_lane)
    channel_step = round_up(conv.filters, panel) * conv.taps * itemsize
    group_step = round_up(conv.channels, channel_block) * channel_step
    steps = group_step, channel_step, conv.taps * channel_block * itemsize, channel_block * panel * itemsize
    return PackedWeights(0, panel, channel_block, *steps, round_up(conv.groups * group_step, LINE))


def pack_weights(schedule: Schedule, conv: Conv, packed: PackedWeights) -> None:
    dtype, kernel, panel = conv.arithmetic.b, [whole(axis.kernel) for axis in conv.axes], packed.panel
    within_panel = dense_view(0, [*[part.limit for part in kernel], packed.channel_block, panel], dtype).steps[:-1]
    filter_block = even_step(conv.filters, max(panel, 16384 // (conv.taps * packed.channel_block)), panel)
    with schedule.tasks((conv.groups, 1), (conv.channels, packed.channel_block), (conv.filters, filter_block)) as block:
        source = conv.w.at([*kernel, *block]).pick([*range(len(kernel)), -2, -1])
        target = View(packed.at(*block), (*within_panel, packed.filter_step), dtype)
        pack(schedule, [*kernel, block[1]], block[2], source, target, panel, conv.arithmetic.per_lane)
