"""Cuts a large interleaved image into an interior, which `jit:planar` reads in place, and a frame, which it stages.

Staging waits for memory with the multipliers idle. Without it, the loads and the sums overlap. That gains up to a fifth
on Zen 4, but nothing on planar images, whose staged boxes stay in L1.
"""

from ..._symbolic import has_formulas
from .. import isa as machine
from ..schedule import whole
from .geometry import Conv
from .sliding import Sliding

_ALIASING_PITCH = 2048
"""Rows that are a multiple of this apart fall into two sets of L1, which cannot hold all that a tile reads."""


def _interior(conv: Conv, kernel: Sliding) -> tuple[range, range] | None:
    """The rows and columns of whole tiles that read no padding, if they are too many for L2."""
    *outer, down, along = conv.axes
    x, itemsize, lanes = conv.x, kernel.dtype.itemsize, kernel.isa.lanes(kernel.dtype)
    if not kernel.periodic or x.dtype != kernel.dtype or conv.x_zero or has_formulas((conv.axes, x.steps)):
        return None
    *_, pitch, pixel_step, group_step, _ = x.steps
    is_dense = (pixel_step, group_step) == (conv.groups * itemsize, itemsize)
    if not is_dense or not pitch % _ALIASING_PITCH or any([axis.padded for axis in outer]):
        return None
    if (down.stride, along.stride) != (1, 1) or min(down.before, along.before) < 0:
        return None
    height = min(down.outputs - down.before, down.inputs - down.reach + 1) // kernel.positions * kernel.positions
    width = min(along.outputs - along.before, along.inputs - along.reach + 1) // lanes * lanes
    if height <= 0 or height * width * pixel_step < machine.host_caches().l2:
        return None
    return range(down.before, down.before + height), range(along.before, along.before + width)


def _part(conv: Conv, rows: range, columns: range) -> Conv:
    """The convolution that makes only these outputs."""
    outer, spans = conv.axes[:-2], zip(conv.axes[-2:], (rows, columns))
    axes = [axis._replace(outputs=len(span), before=axis.before - span.start) for axis, span in spans]
    corner = [whole(1)._replace(start=start) for start in (*[0] * len(outer), rows.start, columns.start)]
    return conv._replace(axes=[*outer, *axes], epilogue=conv.epilogue.at(corner))


def regions(conv: Conv, kernel: Sliding) -> list[tuple[Conv, bool]]:
    """The parts of a convolution, and whether each is read in place."""
    if not (interior := _interior(conv, kernel)):
        return [(conv, False)]
    (rows, columns), height, width = interior, conv.axes[-2].outputs, conv.axes[-1].outputs
    frame = [(each, range(width)) for each in (range(rows.start), range(rows.stop, height))]
    frame += [(rows, each) for each in (range(columns.start), range(columns.stop, width))]
    return [(_part(conv, rows, columns), True), *[(_part(conv, *strip), False) for strip in frame if all(strip)]]
