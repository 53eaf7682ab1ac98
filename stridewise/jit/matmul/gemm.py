"""`jit:gemm`: matrix products on the contraction tile.

`product` brings the problem to a batch of M x K by K x N, `blocking` chooses the tile and the blocks, and `plan` writes
the loops.
"""

import math

from ..._symbolic import maximum
from ...primitives import memory
from ...primitives.problem import Problem
from ..contraction import costs
from ..contraction.arithmetic import Arithmetic, plain, sparing
from ..contraction.factors import Factors, factors_of, plain_factors
from ..contraction.rounding import rounded_for
from ..elementwise import plan as elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule
from . import order
from .plan import write_product
from .product import product_of

_WEIGHT_BYTES_IN_A_CYCLE = 8
"""A model's weights come from memory, which one core of Zen 3 reads at about this rate."""


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the contraction kernels cannot take a problem's types."""
    if problem.accumulator.itemsize < 4:
        return f"no vector multiply-add in {problem.accumulator}"
    if any([each and each.packed is not None for each in problem.quantization]):
        return "two values in a byte"
    return elementwise.decline(problem, isa)


def schedule_for(problem: Problem, isa: Isa, threads: int) -> Schedule:
    """With a rough count of cycles, which decides only how many threads are worth waking.

    It assumes two multiply-adds of 32 bytes in a cycle. The small additions are guesses at edges and set-up.
    """
    *batch, rows, columns = problem.dst.shape
    depth = problem.inputs[0].shape[-1]
    vectors = math.prod(batch) * problem.accumulator.itemsize * (1 + (problem.accumulator.kind == "c")) / 32
    cycles = vectors * ((rows + 2) * (columns + 4) * (depth + 4) / 2 + 20)
    weight_bytes = problem.constants[1] * memory.nbytes(problem.inputs[1])
    return Schedule(isa, threads, cycles + weight_bytes / _WEIGHT_BYTES_IN_A_CYCLE)


def decline_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    depth = problem.inputs[0].shape[-1] if problem.window is None else problem.inputs[1].shape[1]
    return costs.cannot_round(problem, rounds_to, depth=depth, isa=isa) or decline(problem, isa)


def defer_rounded(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    (*_, depth, columns), count = problem.inputs[1].shape, math.prod(problem.inputs[1].shape[:-2])
    rows = math.prod(problem.dst.shape[:-1]) // maximum(count, 1)

    def time(arithmetic: Arithmetic) -> float:
        return costs.rounding_time(arithmetic, isa, rows=count * rows, depth=depth) + costs.product_time(
            arithmetic, isa, rows=rows, columns=columns, depth=depth, count=count, constant=problem.constants[1]
        )

    if order.is_narrow(columns, isa.lanes(problem.accumulator)):
        return "too few columns to fill a vector"
    return costs.not_faster(time(rounded_for(problem, rounds_to, isa)), time(plain(problem.accumulator)))


def factors_for(schedule: Schedule, problem: Problem, rounds_to: str | None) -> Factors:
    if rounds_to is None:
        factors = factors_of(schedule, problem, dot_instructions=True)
        return factors._replace(arithmetic=sparing(factors.arithmetic, factors.a.dtype, factors.b.dtype))
    return plain_factors(problem)._replace(arithmetic=rounded_for(problem, rounds_to, schedule.isa))


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str | None = None) -> Plan:
    schedule = schedule_for(problem, isa, threads)
    factors = factors_for(schedule, problem, rounds_to)
    write_product(schedule, product_of(factors, isa, shape=problem.dst.shape, depth=problem.inputs[0].shape[-1]))
    return schedule.plan()
