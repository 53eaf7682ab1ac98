"""The two operands of a contraction, with their quantization dealt with.

Bytes are multiplied as they are, and the zero points are made up for afterwards, by

    sum (a - za)(b - zb) = sum a b - za (sum b - K zb) - zb sum a

Any other quantized operand is first expanded, whole, into memory that the threads share.
"""

import math
from typing import NamedTuple

from ...primitives import memory
from ...primitives.dtypes import INT32
from ...primitives.layout import memory_order
from ...primitives.problem import Problem, Step
from ..elementwise.plan import write_elementwise
from ..schedule import Address, Schedule
from ..statistics.reduce import write_reduce
from ..views import (
    Epilogue,
    View,
    broadcast_view,
    copy_to,
    epilogue_of,
    input_view,
    number_view,
    shared_view,
    with_operand,
)
from .arithmetic import Arithmetic, dot_product_for, plain, shift_between


class Factors(NamedTuple):
    a: View
    b: View
    constants: tuple[bool, ...]
    epilogue: Epilogue
    arithmetic: Arithmetic
    a_zero: Address = 0
    """Of the int32 that stands for a real zero in A, if that is not 0."""


def plain_factors(problem: Problem) -> Factors:
    """For a problem without quantization."""
    views = input_view(problem, 0), input_view(problem, 1)
    return Factors(*views, problem.constants[:2], epilogue_of(problem), plain(problem.accumulator))


def _zero_point(problem: Problem, side: int) -> View | None:
    quantization = problem.quantization[side]
    return input_view(problem, quantization.zero_point) if quantization and quantization.zero_point else None


def factors_of(schedule: Schedule, problem: Problem, dot_products: bool = False, centres: bool = False) -> Factors:
    """Adds the stages that prepare them.

    `dot_products` says that the algorithm can use such arithmetic, and `centres` that it can subtract `a_zero` itself.
    """
    factors = plain_factors(problem)
    a, b = factors[:2]
    arithmetic = dot_product_for(schedule.isa, a.dtype, b.dtype, problem.accumulator) if dot_products else None
    if arithmetic and arithmetic.per_lane == 2:  # a spare lane could hold NaN, so there must be none
        depth = problem.inputs[0].shape[-1] if problem.window is None else problem.inputs[1].shape[1]
        return factors._replace(arithmetic=arithmetic) if depth % 2 == 0 else factors
    # A convolution's sums of A would be a convolution themselves.
    if arithmetic and (problem.window is None or (b.dtype == arithmetic.b and not _zero_point(problem, 1))):
        return _with_corrections(schedule, problem, factors._replace(arithmetic=arithmetic))
    if not any(problem.quantization):
        return factors
    zero = _shifted_zero_point(schedule, problem, 0, 0) if centres and problem.accumulator == INT32 else None
    views = [None if zero else _expanded(schedule, problem, 0), _expanded(schedule, problem, 1)]
    constants = tuple([constant and view is None for constant, view in zip(factors.constants, views)])
    return factors._replace(a=views[0] or a, b=views[1] or b, constants=constants, a_zero=zero.address if zero else 0)


def _expanded(schedule: Schedule, problem: Problem, side: int) -> View | None:
    """(values - zero point) * scale, leaving out what the operand lacks. None if it lacks both."""
    quantization, desc, dtype = problem.quantization[side], problem.inputs[side], problem.accumulator
    if not quantization or not (quantization.scale or quantization.zero_point):
        return None
    order = memory_order(desc)
    if problem.window and desc.steps[1] == desc.dtype.itemsize:  # algorithms were chosen for channels-last
        order = (0, *range(2, len(order)), 1)
    real = View(
        schedule.shared(math.prod(desc.shape) * dtype.itemsize), memory.dense(desc.shape, dtype, order).steps, dtype
    )
    slots = {"subtract": quantization.zero_point, "multiply": quantization.scale}
    steps = [with_operand(op, dtype) for op, slot in slots.items() if slot]
    parameters = [input_view(problem, slot) for slot in slots.values() if slot]
    values, axis, size = input_view(problem, side), quantization.axis, quantization.group_size
    if axis is None or size is None:
        write_elementwise(schedule, desc.shape, values, copy_to(real).after(steps, parameters))
        return real
    whole_groups, spare = divmod(desc.shape[axis], size)
    for first, groups, length in ((0, whole_groups, size), (whole_groups, 1, spare)):

        def by_group(view: View, step: int, within: int, first: int = first) -> View:
            """With the axis counting groups, and a new last one within them."""
            steps = (*view.steps[:axis], step, *view.steps[axis + 1 :], within)
            return View(view.address + first * step, steps, view.dtype)

        source, target = [by_group(view, size * view.steps[axis], view.steps[axis]) for view in (values, real)]
        epilogue = copy_to(target).after(steps, [by_group(view, view.steps[axis], 0) for view in parameters])
        write_elementwise(schedule, (*desc.shape[:axis], groups, *desc.shape[axis + 1 :], length), source, epilogue)
    return real


def _shifted_zero_point(schedule: Schedule, problem: Problem, side: int, shift: int) -> View | None:
    """The zero point of the bytes that the tile sees, as int32; None if it is 0."""
    given, quantization = _zero_point(problem, side), problem.quantization[side]
    if given is None or quantization is None or quantization.zero_point is None:
        return number_view(shift, INT32, len(problem.dst.shape)) if shift else None
    shape = problem.inputs[quantization.zero_point].shape
    shifted = shared_view(schedule, shape, INT32)
    write_elementwise(schedule, shape, given, copy_to(shifted).after([Step("shift", INT32, parameters=(shift,))]))
    return shifted


def _with_corrections(schedule: Schedule, problem: Problem, factors: Factors) -> Factors:
    (a, b), rank, epilogue = problem.inputs[:2], len(problem.dst.shape), factors.epilogue
    shifts = shift_between(a.dtype, factors.arithmetic.a), shift_between(b.dtype, factors.arithmetic.b)
    zero_a, zero_b = [_shifted_zero_point(schedule, problem, side, shift) for side, shift in enumerate(shifts)]
    summed = range(1, rank) if problem.window else [rank - 2]
    depth, negative = math.prod([b.shape[axis] for axis in summed]), Step("negative", INT32)

    def add_term(shape: list[int], sums: View, steps: list[Step], operands: list[View], zero: View) -> Epilogue:
        """Adds `zero` times what `steps` make of `sums`. If `zero` is one number, the tile can add that itself."""
        term, single = shared_view(schedule, shape, INT32), not any(zero.steps)
        steps, operands = steps + [with_operand("multiply", INT32)] * single, operands + [zero] * single
        write_elementwise(schedule, shape, sums, copy_to(term).after(steps, operands))
        term = term.pick([None, 0, *range(2, rank)]) if problem.window else term
        if single:
            return epilogue.after([with_operand("add", INT32)], [term])
        return epilogue.after([with_operand("hold", INT32), with_operand("add_product", INT32)], [zero, term])

    if zero_a:
        shape = [1 if axis in summed else size for axis, size in enumerate(b.shape)]
        layout = "negated sums", b.shape, b.steps, list(summed)
        with schedule.deriving(1 if problem.constants[1] else None, layout, math.prod(shape) * INT32.itemsize) as at:
            sums = broadcast_view(at, shape, INT32)
            write_reduce(schedule, "sum", b.shape, summed, factors.b, copy_to(sums).after([negative]))
        given = [view for view in [_zero_point(problem, 1)] if view]
        epilogue = add_term(
            shape, sums, [Step("add_scaled", INT32, 0, INT32, parameters=(depth,)) for _ in given], given, zero_a
        )
    if zero_b:
        shape = [*a.shape[:-1], 1]
        sums = shared_view(schedule, shape, INT32)
        write_reduce(schedule, "sum", a.shape, [rank - 1], factors.a, copy_to(sums))
        epilogue = add_term(shape, sums, [Step("shift", INT32, parameters=(depth * shifts[0],)), negative], [], zero_b)
    return factors._replace(epilogue=epilogue, a_zero=zero_a.address if zero_a else 0)
