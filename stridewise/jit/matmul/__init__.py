"""`jit:gemm`: matrix products on the contraction tile."""

from ...primitives.dtypes import BOOL
from ...primitives.problem import Problem
from ..algorithm import Algorithm
from ..elementwise import plan as elementwise
from ..isa import Isa
from ..schedule import Plan
from ..views import epilogue_of, input_view
from .plan import plan_product
from .product import product_of


def decline(problem: Problem, isa: Isa) -> str | None:
    """Why the contraction kernels cannot take a problem's types."""
    if problem.accumulator == BOOL or problem.accumulator.itemsize < 4:
        return f"no vector multiply-add in {problem.accumulator}"
    return elementwise.decline(problem, isa)


def _plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    depth = problem.inputs[0].shape[-1]
    if depth == 0:
        return elementwise.plan_empty_sum(problem, isa, threads)
    a, b = input_view(problem, 0), input_view(problem, 1)
    product = product_of(problem.dst.shape, depth, a, b, epilogue_of(problem), problem.constants, isa)
    return plan_product(product, isa, threads)


GEMM = Algorithm("gemm", decline, _plan)
