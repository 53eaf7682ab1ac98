"""`jit:gemm`: matrix products on the contraction tile."""

import math

from ...primitives import memory
from ...primitives.problem import Problem
from ..contraction.factors import factors_of
from ..elementwise import plan as elementwise
from ..isa import Isa
from ..schedule import Plan, Schedule
from .plan import write_product
from .product import product_of


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the contraction kernels cannot take a problem's types."""
    if problem.accumulator.itemsize < 4:
        return f"no vector multiply-add in {problem.accumulator}"
    return elementwise.decline(problem, isa)


def schedule_for(problem: Problem, isa: Isa, threads: int) -> Schedule:
    (*batch, rows, columns), depth = problem.dst.shape, problem.inputs[0].shape[-1]
    vectors = math.prod(batch) * problem.accumulator.itemsize / 32
    cycles = vectors * ((rows + 2) * (columns + 4) * (depth + 4) / 2 + 20)
    # A model's weights come from memory, at which one core of Zen 3 reads about 8 bytes a cycle.
    return Schedule(isa, threads, cycles + problem.constants[1] * memory.nbytes(problem.inputs[1]) / 8)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    depth = problem.inputs[0].shape[-1]
    if depth == 0:
        return elementwise.plan_empty_sum(problem, isa, threads)
    schedule = schedule_for(problem, isa, threads)
    write_product(schedule, product_of(problem.dst.shape, depth, factors_of(schedule, problem, dot_products=True), isa))
    return schedule.plan()
