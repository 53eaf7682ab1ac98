"""Plans group normalisation, as a layer normalisation of (images, groups, channels in a group, pixels...).

In a channels-last image a group is a few elements of every pixel, so `normalize.py` would have to copy it. Large images
in float32 or narrower take another way, which reads the image three times but always in memory order:

    1. sum x over the pixels of each channel, and then over the channels of each group    -> mean
    2. the same for x squared                                                             -> mean square
    3. for each channel, its group's mean and 1 / sqrt(mean square - mean^2 + eps)
    4. (x - mean) * factor, and the post-ops

All that is passed between those stages is float64, in shared memory.
"""

import math

from ...definitions.normalization import GroupNormDetails
from ...primitives.dtypes import FLOAT32, FLOAT64
from ...primitives.problem import Problem, Step
from ..elementwise.plan import write_elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule
from ..views import Epilogue, View, copy_to, epilogue_of, input_view, number_view, shared_view, with_operand
from .normalize import plan_lines
from .normalize_kernels import Normalize
from .reduce import write_reduce

_FEWEST_PIXELS = 64
"""For the way by channel sums. A smaller image is cheaper to copy than to take through so many stages. An estimate."""


def plan_group_norm(problem: Problem, isa: Isa, threads: int) -> Plan:
    (groups, eps), (images, channels, *pixels) = problem.details_as(GroupNormDetails), problem.dst.shape
    shape = [images, groups, channels // groups, *pixels]

    def by_group(view: View) -> View:
        """Splits the channel axis into (group, channel within the group)."""
        return view._replace(steps=(view.steps[0], view.steps[1] * shape[2], *view.steps[1:]))

    x, epilogue = by_group(input_view(problem, 0)), epilogue_of(problem).map(by_group)
    channels_last = problem.inputs[0].steps[1] == x.dtype.itemsize and math.prod(pixels) >= _FEWEST_PIXELS
    if channels_last and problem.accumulator == FLOAT32:
        schedule = Schedule(isa, threads, math.prod(shape))
        _write_by_channel(schedule, shape, x=x, epilogue=epilogue, eps=eps)
        return schedule.plan()
    kernel = Normalize(isa, problem.accumulator, along=True, centred=True)
    return plan_lines(kernel, shape, line_axes=range(2, len(shape)), x=x, epilogue=epilogue, threads=threads, eps=eps)


def _write_by_channel(schedule: Schedule, shape: list[int], *, x: View, epilogue: Epilogue, eps: float) -> None:
    """Mean square minus squared mean is safe here because it is done in float64. There the squares of float32 are exact
    and cannot overflow, and the subtraction loses less than float32's own rounding of the mean."""
    rank = len(shape)
    channels, groups = [*shape[:3], *[1] * (rank - 3)], [*shape[:2], *[1] * (rank - 2)]
    averaging, moments = Step("divide_by", FLOAT64, parameters=(math.prod(shape[2:]),)), []
    for op in ("sum", "l2"):
        partial, moment = shared_view(schedule, channels, FLOAT64), shared_view(schedule, groups, FLOAT64)
        write_reduce(schedule, op, shape, axes=range(3, rank), source=x, epilogue=copy_to(partial))
        write_reduce(schedule, "sum", channels, axes=[2], source=partial, epilogue=copy_to(moment).after([averaging]))
        moments.append(moment)
    means, factors = (shared_view(schedule, channels, FLOAT64) for _ in range(2))
    write_elementwise(schedule, channels, moments[0], copy_to(means))
    multiply, subtract, add = (with_operand(op, FLOAT64) for op in ("multiply", "subtract", "add"))
    variance = [multiply, subtract._replace(reverse=True), Step("relu", FLOAT64)]  # rounding may leave it below 0
    steps = *variance, add, Step("sqrt", FLOAT64), Step("reciprocal", FLOAT64)
    operands = [factors, *moments, number_view(eps, FLOAT64, rank)]
    write_elementwise(schedule, channels, moments[0], Epilogue(FLOAT64, steps, operands))
    write_elementwise(schedule, shape, x, epilogue.after([subtract, multiply], [means, factors]))
