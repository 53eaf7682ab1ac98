"""Packs a convolution's weights for the contraction tile."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._symbolic import surely
from ...primitives.dtypes import UINT8
from ..contraction.packing import pack
from ..contraction.rounding import step_for_blocks, write_rounded_panels
from ..schedule import LINE, Block, Expr, Schedule, even_step, round_up, whole
from ..views import View, dense_view
from .geometry import Conv

_WEIGHTS_IN_A_TASK = 16384
"""For packing them, which normally happens once. Not tuned."""


class PackedWeights(NamedTuple):
    """Laid out as [group][block of channels][panel][tap][channel in the block][NR filters].

    `channel_step` holds only for the first channel of a block, and `filter_step` for the first filter of a panel.
    """

    address: Expr
    panel: int
    channel_block: int
    group_step: int
    channel_step: int
    filter_step: int
    tap_step: int
    size: int

    @property
    def gains(self) -> Expr:
        """For scaled integers, they follow the weights as [group][channel]."""
        return self.address + self.size

    def at(self, groups: Block, channels: Block, filters: Block) -> Expr:
        offsets = groups.start * self.group_step, channels.start * self.channel_step, filters.start * self.filter_step
        return sum(offsets, self.address)


def weights_layout(conv: Conv, panel: int, channel_block: int) -> PackedWeights:
    """At address 0."""
    channel_block = round_up(channel_block, conv.arithmetic.per_lane)
    column_bytes = conv.arithmetic.stored(channel_block) * conv.arithmetic.b.itemsize
    channel_step = step_for_blocks(round_up(conv.filters, panel) * conv.taps * column_bytes, channel_block)
    group_step = round_up(conv.channels, channel_block) * channel_step
    return PackedWeights(
        address=0,
        panel=panel,
        channel_block=channel_block,
        group_step=group_step,
        channel_step=channel_step,
        filter_step=conv.taps * column_bytes,
        tap_step=panel * column_bytes,
        size=round_up(conv.groups * group_step, LINE),
    )


def round_weights(schedule: Schedule, conv: Conv, packed: PackedWeights) -> None:
    """As `pack_weights`, for scaled integers."""
    taps = [axis.kernel for axis in conv.axes]
    tap_steps = [step * packed.tap_step for step in dense_view(0, taps, UINT8).steps]
    steps = packed.group_step, *tap_steps, packed.channel_step, packed.filter_step
    write_rounded_panels(
        schedule, conv.arithmetic, conv.w.pick([-3, *range(len(taps)), -2, -1]), batch=[conv.groups], taps=taps,
        depth=conv.channels, depth_block=packed.channel_block, columns=conv.filters, panel=packed.panel,
        target=View(packed.address, steps, conv.arithmetic.b), gains=packed.gains,
    )  # fmt: skip


def pack_weights(schedule: Schedule, conv: Conv, packed: PackedWeights) -> None:
    most_filters = max(packed.panel, _WEIGHTS_IN_A_TASK // (conv.taps * packed.channel_block))
    filter_block = even_step(conv.filters, most_filters, packed.panel)
    with schedule.tasks((conv.groups, 1), (conv.channels, packed.channel_block), (conv.filters, filter_block)) as block:
        pack_block(schedule, conv, packed, block=block, address=packed.at(*block))


def pack_block(schedule: Schedule, conv: Conv, packed: PackedWeights, *, block: Sequence[Block], address: Expr) -> None:
    """`block` is a group, some channels within one of the layout's blocks, and whole panels of filters."""
    dtype, panel, kernel = conv.arithmetic.b, packed.panel, [axis.kernel for axis in conv.axes]
    taps, within_panel = list(map(whole, kernel)), dense_view(0, [*kernel, packed.channel_block, panel], dtype).steps
    source = conv.w.at([*taps, *block]).pick([*range(len(taps)), -2, -1])
    target = View(address, (*within_panel[:-1], packed.filter_step), dtype)
    for axis, length in enumerate(kernel):
        if surely(source.steps[axis] < 0):  # mirrored taps can be transposed only if they are read forwards
            source, target = _reversed(source, axis, length), _reversed(target, axis, length)
    pack(
        schedule, source, target,
        depth=[*taps, block[1]], columns=block[2], panel=panel, per_lane=conv.arithmetic.per_lane,
    )  # fmt: skip


def _reversed(view: View, axis: int, length: int) -> View:
    steps = tuple([-step if index == axis else step for index, step in enumerate(view.steps)])
    return View(view.address + (length - 1) * view.steps[axis], steps, view.dtype)
