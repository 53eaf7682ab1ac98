"""`jit:gemm`: matrix products on the contraction tile.

`product` brings the problem to a batch of M x K by K x N, `blocking` chooses the tile and the blocks, and `plan` writes
the loops.
"""

import math

from ...primitives import memory
from ...primitives.problem import Problem
from ..contraction.factors import factors_of
from ..elementwise import plan as elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule
from .plan import write_product
from .product import product_of

_WEIGHT_BYTES_IN_A_CYCLE = 8
"""A model's weights come from memory, which one core of Zen 3 reads at about this rate."""


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the contraction kernels cannot take a problem's types."""
    if problem.accumulator.itemsize < 4:
        return f"no vector multiply-add in {problem.accumulator}"
    return elementwise.decline(problem, isa)


def schedule_for(problem: Problem, isa: Isa, threads: int) -> Schedule:
    """With a rough count of cycles, which decides only how many threads are worth waking.

    It assumes two multiply-adds of 32 bytes in a cycle. The small additions are guesses at edges and set-up.
    """
    *batch, rows, columns = problem.dst.shape
    depth = problem.inputs[0].shape[-1]
    vectors = math.prod(batch) * problem.accumulator.itemsize / 32
    cycles = vectors * ((rows + 2) * (columns + 4) * (depth + 4) / 2 + 20)
    weight_bytes = problem.constants[1] * memory.nbytes(problem.inputs[1])
    return Schedule(isa, threads, cycles + weight_bytes / _WEIGHT_BYTES_IN_A_CYCLE)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = schedule_for(problem, isa, threads)
    factors = factors_of(schedule, problem, dot_instructions=True)
    write_product(schedule, product_of(factors, isa, shape=problem.dst.shape, depth=problem.inputs[0].shape[-1]))
    return schedule.plan()
