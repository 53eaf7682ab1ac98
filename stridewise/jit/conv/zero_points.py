"""The term that corrects a convolution of bytes for the weights' zero point: minus that, times each window's sum.

`contraction/factors.py` has the formula. The channels of each pixel and group are added up first, so the windows are
summed over an image of one channel.
"""

from ..._symbolic import maximum
from ...primitives.dtypes import INT32
from ...primitives.problem import Step
from ..contraction.arithmetic import shift_between
from ..contraction.factors import with_term
from ..elementwise.plan import write_elementwise
from ..schedule import Schedule
from ..statistics.reduce import write_reduce
from ..views import View, copy_to, number_view, shared_view
from .geometry import Conv


def corrected(schedule: Schedule, conv: Conv) -> Conv:
    """Adds the stages that work the term out, and puts it in front of the epilogue."""
    if conv.w_zero is None:
        return conv
    axes, count = conv.axes, len(conv.axes)
    padded = [conv.groups, *[maximum(x.before + x.inputs, (x.outputs - 1) * x.stride + x.reach) for x in axes]]
    pixels = shared_view(schedule, padded, INT32)
    if any([axis.padded for axis in axes]):
        zero = View(conv.x_zero, (0,) * len(padded), INT32) if conv.x_zero else number_view(0, INT32, len(padded))
        write_elementwise(schedule, padded, zero, copy_to(pixels).after([_scale(conv.channels)]))
    corner = pixels.address + sum([axis.before * step for axis, step in zip(axes, pixels.steps[1:])])
    shift = Step("shift", INT32, parameters=(conv.channels * shift_between(conv.x.dtype, conv.arithmetic.a),))
    write_reduce(
        schedule, "sum", [conv.groups, *[axis.inputs for axis in axes], conv.channels], axes=[count + 1],
        source=conv.x.pick([-2, *range(count), -1]),
        epilogue=copy_to(View(corner, (*pixels.steps, 0), INT32)).after([shift]),
    )  # fmt: skip

    shape = [conv.groups, *[axis.outputs for axis in axes]]
    sums, moves = shared_view(schedule, shape, INT32), list(zip(axes, pixels.steps[1:]))
    steps = *[x.dilation * step for x, step in moves], pixels.steps[0], *[x.stride * step for x, step in moves]
    write_reduce(
        schedule, "sum", [*[axis.kernel for axis in axes], *shape], axes=range(count),
        source=View(pixels.address, steps, INT32),
        epilogue=copy_to(sums.pick([*[None] * count, *range(len(shape))])).after([_scale(-1)]),
    )  # fmt: skip
    by_pixel = sums.pick([*range(1, len(shape)), 0, None])
    return conv._replace(epilogue=with_term(conv.epilogue, conv.w_zero, by_pixel), w_zero=None)


def _scale(factor: int) -> Step:
    return Step("scale", INT32, parameters=(factor,))
