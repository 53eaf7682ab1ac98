"""`jit:pointwise`: a 1x1 convolution without padding is a matrix product for each group, in whichever layout it comes.

M is the pixels, N the filters and K the channels. `matmul` does the rest, and transposes the product for planar images.
"""

from ...primitives.problem import Problem
from ..contraction.factors import Factors
from ..isa import Isa
from ..matmul import gemm
from ..matmul.plan import write_product
from ..matmul.product import product_of
from ..schedule import Plan, Schedule
from . import choosing, lane_choice
from .geometry import Conv, conv_of, cycles_of
from .zero_points import corrected


def decline(problem: Problem, isa: Isa) -> str | None:
    assert problem.window is not None
    if max(problem.inputs[1].shape[2:]) > 1:
        return "the kernel is larger than one pixel"
    if any(problem.window.before + problem.window.after):
        return "padding"
    return gemm.decline(problem, isa)


def decline_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    return gemm.decline_rounded(problem, isa, rounds_to) or decline(problem, isa)


def defer_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    return lane_choice.defer_pointwise(problem, isa) or choosing.defer_direct(problem, isa, rounds_to)


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str | None = None) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem))
    factors = gemm.factors_for(schedule, problem, rounds_to)
    write_pointwise(schedule, corrected(schedule, conv_of(problem, factors)), factors)
    return schedule.plan()


def write_pointwise(schedule: Schedule, conv: Conv, factors: Factors) -> None:
    pixel_axes = range(len(conv.axes))
    order = [-2, *pixel_axes, -1]  # (group, pixel axes..., channel); `product_of` merges the pixel axes
    strided = [axis.stride * step for axis, step in zip(conv.axes, conv.x.steps)]
    a = conv.x._replace(steps=(*strided, *conv.x.steps[-2:])).pick(order)
    b = conv.w.pick([-3, *[None for _ in pixel_axes[1:]], -2, -1])
    shape = [conv.groups, *[axis.outputs for axis in conv.axes], conv.filters]
    epilogue = conv.epilogue.map(lambda view: view.pick(order))
    matrices = factors._replace(a=a, b=b, epilogue=epilogue)
    write_product(schedule, product_of(matrices, schedule.isa, shape=shape, depth=conv.channels))
