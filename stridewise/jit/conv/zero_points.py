"""The term that corrects a convolution of bytes for the weights' zero point: minus that, times each window's sum.

`contraction/factors.py` has the formula. The channels of each pixel and group are added up first, so the windows are
summed over an image of one channel.
"""

from ..._symbolic import maximum
from ...primitives.dtypes import INT32
from ...primitives.problem import Step
from ..contraction.arithmetic import plain, shift_between
from ..contraction.factors import with_term
from ..elementwise.plan import write_elementwise
from ..schedule import Schedule
from ..statistics.reduce import write_reduce
from ..views import View, copy_to, number_view, shared_view
from .geometry import Conv
from .planar import write_planar


def corrected(schedule: Schedule, conv: Conv) -> Conv:
    """Adds the stages that work the term out, and puts it in front of the epilogue."""
    if conv.w_zero is None:
        return conv
    shape = [conv.groups, *[axis.outputs for axis in conv.axes]]
    sums = shared_view(schedule, shape, INT32)
    by_pixel = sums.pick([*range(1, len(shape)), 0, None])
    if conv.axes[-1].padding_mode == "zeros":
        _sum_over_zeros(schedule, conv, sums)
    else:
        _sum_over_borders(schedule, conv, by_pixel)
    return conv._replace(epilogue=with_term(conv.epilogue, conv.w_zero, by_pixel), w_zero=None)


def _sum_channels(schedule: Schedule, conv: Conv, pixels: View) -> None:
    """`pixels` has steps for the group and the pixel axes."""
    count = len(conv.axes)
    shift = Step("shift", INT32, parameters=(conv.channels * shift_between(conv.x.dtype, conv.arithmetic.a),))
    write_reduce(
        schedule, "sum", [conv.groups, *[axis.inputs for axis in conv.axes], conv.channels], axes=[count + 1],
        source=conv.x.pick([-2, *range(count), -1]),
        epilogue=copy_to(pixels.pick([*range(count + 1), None])).after([shift]),
    )  # fmt: skip


def _sum_over_borders(schedule: Schedule, conv: Conv, by_pixel: View) -> None:
    """As a convolution whose weights are all -1."""
    count = len(conv.axes)
    pixels = shared_view(schedule, [conv.groups, *[axis.inputs for axis in conv.axes]], INT32)
    _sum_channels(schedule, conv, pixels)
    weight = shared_view(schedule, [1], INT32)
    write_elementwise(schedule, [1], number_view(-1, INT32, 1), copy_to(weight))
    summing = Conv(
        conv.axes, groups=conv.groups, channels=1, filters=1,
        x=pixels.pick([*range(1, count + 1), 0, 0]), w=weight.pick([None] * (count + 3)),
        epilogue=copy_to(by_pixel), constant_w=None, arithmetic=plain(INT32), x_zero=0,
    )  # fmt: skip
    write_planar(schedule, summing)


def _sum_over_zeros(schedule: Schedule, conv: Conv, sums: View) -> None:
    axes, count = conv.axes, len(conv.axes)
    padded = [conv.groups, *[maximum(axis.before + axis.inputs, axis.span) for axis in axes]]
    pixels = shared_view(schedule, padded, INT32)
    if any([axis.padded for axis in axes]):
        zero = View(conv.x_zero, (0,) * len(padded), INT32) if conv.x_zero else number_view(0, INT32, len(padded))
        write_elementwise(schedule, padded, zero, copy_to(pixels).after([_scale(conv.channels)]))
    corner = pixels.address + sum([axis.before * step for axis, step in zip(axes, pixels.steps[1:])])
    _sum_channels(schedule, conv, pixels._replace(address=corner))

    shape, moves = [conv.groups, *[axis.outputs for axis in axes]], list(zip(axes, pixels.steps[1:]))
    steps = *[x.dilation * step for x, step in moves], pixels.steps[0], *[x.stride * step for x, step in moves]
    write_reduce(
        schedule, "sum", [*[axis.kernel for axis in axes], *shape], axes=range(count),
        source=View(pixels.address, steps, INT32),
        epilogue=copy_to(sums.pick([*[None] * count, *range(len(shape))])).after([_scale(-1)]),
    )  # fmt: skip


def _scale(factor: int) -> Step:
    return Step("scale", INT32, parameters=(factor,))
