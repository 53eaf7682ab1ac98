"""Cuts a large image of a few interleaved channels into an interior, which is read in place, and a staged frame.

Staging waits for memory with the multipliers idle. Without it, the loads and the sums overlap. That gains `jit:planar`
up to a fifth on Zen 4, but nothing on planar images, whose staged boxes stay in L1. A stem in `jit:direct` gains a
tenth or more on Zen 5.
"""

from ..._symbolic import has_formulas
from .. import isa as machine
from ..isa import Isa
from ..schedule import ceil_div, whole
from .geometry import Conv
from .sliding import Sliding

_ALIASING_PITCH = 2048
"""Rows that are a multiple of this apart fall into two sets of L1, which cannot hold all that a tile reads."""


_STEM_PIXEL_BYTES, _STEM_MULTIPLY_ADDS = 16, 256
"""At most four float32 channels, and that many multiply-adds of vectors for an output. With more, staging is cheap."""
_LEAST_STEM_SIDE = 64
"""Of the outputs. On a smaller image the frame's stages would cost more than they save."""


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


def _stem_interior(conv: Conv, isa: Isa) -> tuple[range, range] | None:
    """The rows and columns that read no padding, if there is some, and the pixels are dense and take little work."""
    x, arithmetic, axes = conv.x, conv.arithmetic, conv.axes[1:]
    if len(axes) != 2 or arithmetic.dot or x.dtype != arithmetic.a or has_formulas((conv.axes, conv.filters, x.steps)):
        return None
    pixel_bytes = conv.channels * x.dtype.itemsize
    if conv.groups > 1 or x.steps[2] != pixel_bytes or x.steps[-1] not in (0, x.dtype.itemsize):
        return None
    multiply_adds = conv.taps * conv.channels * ceil_div(conv.filters, isa.lanes(arithmetic.sums))
    if pixel_bytes > _STEM_PIXEL_BYTES or multiply_adds > _STEM_MULTIPLY_ADDS or not any([a.padded for a in axes]):
        return None
    rows, columns = [
        range(max(0, ceil_div(a.before, a.stride)), min(a.outputs, (a.inputs + a.before - a.reach) // a.stride + 1))
        for a in axes
    ]
    return (rows, columns) if min(len(rows), len(columns)) >= _LEAST_STEM_SIDE else None


def _part(conv: Conv, rows: range, columns: range) -> Conv:
    """The convolution that makes only these outputs."""
    outer, spans = conv.axes[:-2], zip(conv.axes[-2:], (rows, columns))
    axes = [axis._replace(outputs=len(span), before=axis.before - span.start * axis.stride) for axis, span in spans]
    corner = [whole(1)._replace(start=start) for start in (*[0] * len(outer), rows.start, columns.start)]
    return conv._replace(axes=[*outer, *axes], epilogue=conv.epilogue.at(corner))


def regions(conv: Conv, kernel: Sliding) -> list[tuple[Conv, bool]]:
    """The parts of a convolution, and whether each is read in place."""
    return _around(conv, _interior(conv, kernel))


def stem_regions(conv: Conv, isa: Isa) -> list[tuple[Conv, bool]]:
    """As `regions`, for `jit:direct`."""
    return _around(conv, _stem_interior(conv, isa))


def _around(conv: Conv, interior: tuple[range, range] | None) -> list[tuple[Conv, bool]]:
    if not interior:
        return [(conv, False)]
    (rows, columns), height, width = interior, conv.axes[-2].outputs, conv.axes[-1].outputs
    frame = [(each, range(width)) for each in (range(rows.start), range(rows.stop, height))]
    frame += [(rows, each) for each in (range(columns.start), range(columns.stop, width))]
    return [(_part(conv, rows, columns), True), *[(_part(conv, *strip), False) for strip in frame if all(strip)]]
