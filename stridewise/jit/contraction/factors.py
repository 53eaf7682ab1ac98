"""The two operands of a contraction, with their quantization dealt with.

A dot instruction multiplies bytes as they are. The epilogue then corrects for the zero points za and zb, by

    sum (a - za)(b - zb) = sum a b - za (sum b - K zb) - zb sum a

The sliding kernel subtracts them as it goes. Any other quantized operand is first expanded, whole, into memory that the
threads share.
"""

import math
from typing import NamedTuple

from ...primitives import memory
from ...primitives.dtypes import FLOAT32, INT32, DType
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
    """The address of A's zero point, in the type of the sums. It is what to pad an image with. Null if it is 0."""
    b_zero: View | None = None
    """That of a convolution's weights, with the result's axes. The planner has to deal with it."""
    b_range: Address = 0
    """As in `TileArguments`."""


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


def factors_of(schedule: Schedule, problem: Problem, *, dot_instructions: bool = False) -> Factors:
    """Adds the stages that prepare them. The flag says whether the algorithm's kernels can use dot instructions."""
    factors = plain_factors(problem)
    arithmetic = dot_arithmetic(problem, schedule.isa) if dot_instructions else None
    if arithmetic and arithmetic.sums.kind == "f":
        # B's padding is zero, but what it meets after the end of a pixel could be NaN. A matrix's rows are padded.
        fits = problem.window is None or problem.inputs[1].shape[1] % arithmetic.per_lane == 0
        return factors._replace(arithmetic=arithmetic) if fits else factors
    if arithmetic:
        factors = _with_range(schedule, problem, factors._replace(arithmetic=arithmetic))
        return _with_corrections(schedule, problem, factors)
    a, b = (_expanded(schedule, problem, side) for side in (0, 1))
    constants = tuple([constant and view is None for constant, view in zip(factors.constants, (a, b))])
    return factors._replace(a=a or factors.a, b=b or factors.b, constants=constants)


def sums_bytes(problem: Problem) -> bool:
    return problem.accumulator == INT32 and problem.inputs[0].dtype.itemsize == problem.inputs[1].dtype.itemsize == 1


def subtracting_factors(schedule: Schedule, problem: Problem) -> Factors:
    """For a convolution's kernel that subtracts `a_zero` and `b_zero` as it goes.

    It sums bytes in float32, whose multiply-add is faster than that of int32, if that is exact and they end as floats.
    """
    if not sums_bytes(problem):
        return factors_of(schedule, problem)
    factors, terms = plain_factors(problem), math.prod(problem.inputs[1].shape[1:])
    in_floats = problem.steps and problem.steps[0].dtype == FLOAT32 and terms * 255**2 <= 2**24
    dtype = FLOAT32 if in_floats else INT32
    a_zero, b_zero = (_shifted_zero_point(schedule, problem, side=side, dtype=dtype) for side in (0, 1))
    return factors._replace(
        epilogue=factors.epilogue._replace(accumulator=dtype),
        arithmetic=plain(dtype),
        a_zero=a_zero.address if a_zero else 0,
        b_zero=b_zero and _by_channel(b_zero),
    )


def _by_channel(of_filters: View) -> View:
    """The weights' axis of filters is the result's axis of channels."""
    return of_filters.pick([None, 0, *range(2, len(of_filters.steps))])


def _with_range(schedule: Schedule, problem: Problem, factors: Factors) -> Factors:
    """Finds the range of a constant B, if a faster instruction may then be used."""
    arithmetic, b = factors.arithmetic, problem.inputs[1]
    faster = arithmetic.dot and arithmetic.dot.if_small
    if not faster or not faster.runs_on(schedule.isa) or not problem.constants[1]:
        return factors
    shift, axes = Step("shift", INT32, parameters=(shift_between(b.dtype, arithmetic.b),)), range(len(b.shape))
    with schedule.deriving(1, ("range", arithmetic.b.char), 2 * INT32.itemsize) as at:
        for index, op in enumerate(("min", "max")):
            extreme = View(at + index * INT32.itemsize, (0,) * len(axes), INT32)
            write_reduce(schedule, op, b.shape, axes, factors.b, Epilogue(b.dtype, (shift,), [extreme]))
    return factors._replace(arithmetic=arithmetic._replace(tries_small=True), b_range=at)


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


def _shifted_zero_point(
    schedule: Schedule, problem: Problem, *, side: int, shift: int = 0, dtype: DType = INT32
) -> View | None:
    """An operand's zero point, once `shift` has been added to its values. None if that is 0."""
    given, quantization = _zero_point(problem, side), problem.quantization[side]
    if given is None or quantization is None or quantization.zero_point is None:
        return number_view(shift, dtype, len(problem.dst.shape)) if shift else None
    shape = problem.inputs[quantization.zero_point].shape
    shifted = shared_view(schedule, shape, dtype)
    write_elementwise(schedule, shape, given, copy_to(shifted).after([Step("shift", dtype, parameters=(shift,))]))
    return shifted


def with_term(epilogue: Epilogue, first: View, second: View) -> Epilogue:
    """The epilogue that starts by adding the product of two int32 tensors."""
    steps = with_operand("load", INT32, reads=()), with_operand("add_product", INT32, reads=(2, 1))
    return epilogue.after(steps, [first, second])


def _with_corrections(schedule: Schedule, problem: Problem, factors: Factors) -> Factors:
    """Puts the terms for za and zb, from the formula at the top, in front of the epilogue.

    A convolution's term for zb needs the sum of each window, so that is left to its planner.
    """
    a, b, rank = problem.inputs[0], problem.inputs[1], len(problem.dst.shape)
    a_shift, b_shift = shift_between(a.dtype, factors.arithmetic.a), shift_between(b.dtype, factors.arithmetic.b)
    zero_a = _shifted_zero_point(schedule, problem, side=0, shift=a_shift)
    zero_b = _shifted_zero_point(schedule, problem, side=1, shift=b_shift)
    summed = range(1, rank) if problem.window else [rank - 2]  # the axes of B that make up K
    depth = math.prod([b.shape[axis] for axis in summed])
    epilogue, negative = factors.epilogue, Step("negative", INT32)

    def corrected(sums: View, *, shape: list[int], steps: list[Step], operands: list[View], zero: View) -> Epilogue:
        """The epilogue that first adds `zero` times what `steps` make of `sums`."""
        term = shared_view(schedule, shape, INT32)
        single = not any(zero.steps)
        if single:  # with one zero point the term is just a bias, which the tile adds itself
            steps, operands = [*steps, with_operand("multiply", INT32)], [*operands, zero]
        write_elementwise(schedule, shape, sums, copy_to(term).after(steps, operands))
        term = _by_channel(term) if problem.window else term
        return epilogue.after([with_operand("add", INT32)], [term]) if single else with_term(epilogue, zero, term)

    if zero_a:  # za (K zb - sum b), in which B's shift cancels
        shape = [1 if axis in summed else size for axis, size in enumerate(b.shape)]
        layout = "negated sums", b.shape, b.steps, list(summed)
        with schedule.deriving(1 if problem.constants[1] else None, layout, math.prod(shape) * INT32.itemsize) as at:
            sums = broadcast_view(at, shape, INT32)
            write_reduce(schedule, "sum", b.shape, summed, factors.b, copy_to(sums).after([negative]))
        given = _zero_point(problem, 1)
        steps = [Step("add_scaled", INT32, operand=0, operand_dtype=INT32, parameters=(depth,))] if given else []
        epilogue = corrected(sums, shape=shape, steps=steps, operands=[given] if given else [], zero=zero_a)
    if zero_b and problem.window:
        factors = factors._replace(b_zero=_by_channel(zero_b))
    elif zero_b:  # zb (-sum a), over the shifted A
        shape = [*a.shape[:-1], 1]
        sums = shared_view(schedule, shape, INT32)
        write_reduce(schedule, "sum", a.shape, [rank - 1], factors.a, copy_to(sums))
        steps = [Step("shift", INT32, parameters=(depth * a_shift,)), negative]
        epilogue = corrected(sums, shape=shape, steps=steps, operands=[], zero=zero_b)
    return factors._replace(epilogue=epilogue, a_zero=zero_a.address if zero_a else 0)
