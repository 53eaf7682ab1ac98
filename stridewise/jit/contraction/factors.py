"""The two operands of a contraction, with their quantization dealt with.

A dot instruction multiplies bytes as they are. The epilogue then corrects for the zero points za and zb, by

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
from .arithmetic import Arithmetic, dot_arithmetic, plain, shift_between


class Factors(NamedTuple):
    a: View
    b: View
    constants: tuple[bool, ...]
    """Whether A and B are constants, which can be packed once."""
    epilogue: Epilogue
    arithmetic: Arithmetic
    a_zero: Address = 0
    """The address of A's zero point as an int32, which is what to pad an image with. Null if it is 0."""


def plain_factors(problem: Problem) -> Factors:
    """For a problem without quantization."""
    return Factors(
        a=input_view(problem, 0),
        b=input_view(problem, 1),
        constants=problem.constants[:2],
        epilogue=epilogue_of(problem),
        arithmetic=plain(problem.accumulator),
    )


def _zero_point(problem: Problem, side: int) -> View | None:
    quantization = problem.quantization[side]
    return input_view(problem, quantization.zero_point) if quantization and quantization.zero_point else None


def factors_of(
    schedule: Schedule, problem: Problem, *, dot_instructions: bool = False, subtracts_zero: bool = False
) -> Factors:
    """Adds the stages that prepare them.

    The flags say what the algorithm's kernels can do: use dot instructions, and subtract `a_zero` from A as they go.
    """
    factors = plain_factors(problem)
    arithmetic = dot_arithmetic(problem, schedule.isa) if dot_instructions else None
    if arithmetic and arithmetic.sums.kind == "f":
        # K must fill whole lanes. B's padding is zero, but what it meets after the end of A's row could be NaN.
        depth = problem.inputs[0].shape[-1] if problem.window is None else problem.inputs[1].shape[1]
        return factors._replace(arithmetic=arithmetic) if depth % arithmetic.per_lane == 0 else factors
    # Correcting for B's zero point takes the sums of A along K. For a convolution those are another convolution.
    if arithmetic and (problem.window is None or (factors.b.dtype == arithmetic.b and not _zero_point(problem, 1))):
        return _with_corrections(schedule, problem, factors._replace(arithmetic=arithmetic))
    if not any(problem.quantization):
        return factors
    zero = _shifted_zero_point(schedule, problem, side=0) if subtracts_zero and problem.accumulator == INT32 else None
    a = None if zero else _expanded(schedule, problem, side=0)
    b = _expanded(schedule, problem, side=1)
    constants = tuple([constant and view is None for constant, view in zip(factors.constants, (a, b))])
    return factors._replace(a=a or factors.a, b=b or factors.b, constants=constants, a_zero=zero.address if zero else 0)


def _expanded(schedule: Schedule, problem: Problem, side: int) -> View | None:
    """Writes (values - zero point) * scale to shared memory. None if the operand has no zero point and no scale."""
    quantization, desc, dtype = problem.quantization[side], problem.inputs[side], problem.accumulator
    if not quantization or not (quantization.scale or quantization.zero_point):
        return None
    order = memory_order(desc)
    if problem.window and desc.steps[1] == desc.dtype.itemsize:  # stay channels-last, as `decline` saw it
        order = (0, *range(2, len(order)), 1)
    address = schedule.shared(math.prod(desc.shape) * dtype.itemsize)
    real = View(address, memory.dense(desc.shape, dtype, order).steps, dtype)
    slots = {"subtract": quantization.zero_point, "multiply": quantization.scale}
    steps = [with_operand(op, dtype) for op, slot in slots.items() if slot]
    parameters = [input_view(problem, slot) for slot in slots.values() if slot]
    values, axis, size = input_view(problem, side), quantization.axis, quantization.group_size
    if axis is None or size is None:
        write_elementwise(schedule, desc.shape, values, copy_to(real).after(steps, parameters))
        return real
    # One pass for the whole groups, and one for a shorter last group.
    whole_groups, spare = divmod(desc.shape[axis], size)
    for first, groups, length in ((0, whole_groups, size), (whole_groups, 1, spare)):

        def by_group(view: View, step: int, within: int, first: int = first) -> View:
            """Splits `axis` into (group, index within the group). The index becomes the last axis."""
            steps = (*view.steps[:axis], step, *view.steps[axis + 1 :], within)
            return View(view.address + first * step, steps, view.dtype)

        source, target = [by_group(view, size * view.steps[axis], view.steps[axis]) for view in (values, real)]
        epilogue = copy_to(target).after(steps, [by_group(view, view.steps[axis], 0) for view in parameters])
        write_elementwise(schedule, (*desc.shape[:axis], groups, *desc.shape[axis + 1 :], length), source, epilogue)
    return real


def _shifted_zero_point(schedule: Schedule, problem: Problem, *, side: int, shift: int = 0) -> View | None:
    """An operand's zero point as int32, once `shift` has been added to its values. None if that is 0."""
    given, quantization = _zero_point(problem, side), problem.quantization[side]
    if given is None or quantization is None or quantization.zero_point is None:
        return number_view(shift, INT32, len(problem.dst.shape)) if shift else None
    shape = problem.inputs[quantization.zero_point].shape
    shifted = shared_view(schedule, shape, INT32)
    write_elementwise(schedule, shape, given, copy_to(shifted).after([Step("shift", INT32, parameters=(shift,))]))
    return shifted


def _with_corrections(schedule: Schedule, problem: Problem, factors: Factors) -> Factors:
    """Puts the terms for za and zb, from the formula at the top, in front of the epilogue."""
    a, b, rank = problem.inputs[0], problem.inputs[1], len(problem.dst.shape)
    a_shift, b_shift = shift_between(a.dtype, factors.arithmetic.a), shift_between(b.dtype, factors.arithmetic.b)
    zero_a = _shifted_zero_point(schedule, problem, side=0, shift=a_shift)
    zero_b = _shifted_zero_point(schedule, problem, side=1, shift=b_shift)
    summed = range(1, rank) if problem.window else [rank - 2]  # the axes of B that make up K
    depth = math.prod([b.shape[axis] for axis in summed])
    epilogue, negative = factors.epilogue, Step("negative", INT32)

    def with_term(sums: View, *, shape: list[int], steps: list[Step], operands: list[View], zero: View) -> Epilogue:
        """The epilogue that first adds `zero` times what `steps` make of `sums`."""
        term = shared_view(schedule, shape, INT32)
        single = not any(zero.steps)
        if single:  # with one zero point the term is just a bias, which the tile adds itself
            steps, operands = [*steps, with_operand("multiply", INT32)], [*operands, zero]
        write_elementwise(schedule, shape, sums, copy_to(term).after(steps, operands))
        if problem.window:  # the weights' axis of filters is the result's axis of channels
            term = term.pick([None, 0, *range(2, rank)])
        if single:
            return epilogue.after([with_operand("add", INT32)], [term])
        return epilogue.after([with_operand("hold", INT32), with_operand("add_product", INT32)], [zero, term])

    if zero_a:  # za (K zb - sum b), in which B's shift cancels
        shape = [1 if axis in summed else size for axis, size in enumerate(b.shape)]
        layout = "negated sums", b.shape, b.steps, list(summed)
        with schedule.deriving(1 if problem.constants[1] else None, layout, math.prod(shape) * INT32.itemsize) as at:
            sums = broadcast_view(at, shape, INT32)
            write_reduce(schedule, "sum", b.shape, summed, factors.b, copy_to(sums).after([negative]))
        given = _zero_point(problem, 1)
        steps = [Step("add_scaled", INT32, operand=0, operand_dtype=INT32, parameters=(depth,))] if given else []
        epilogue = with_term(sums, shape=shape, steps=steps, operands=[given] if given else [], zero=zero_a)
    if zero_b:  # zb (-sum a), over the shifted A
        shape = [*a.shape[:-1], 1]
        sums = shared_view(schedule, shape, INT32)
        write_reduce(schedule, "sum", a.shape, [rank - 1], factors.a, copy_to(sums))
        steps = [Step("shift", INT32, parameters=(depth * a_shift,)), negative]
        epilogue = with_term(sums, shape=shape, steps=steps, operands=[], zero=zero_b)
    return factors._replace(epilogue=epilogue, a_zero=zero_a.address if zero_a else 0)
