"""The matrix product's algorithms."""

from ..algorithm import Algorithm
from . import dequant, gemm

GEMM = Algorithm("gemm", gemm.decline, gemm.plan, dot_instructions=True, summed_input=0)
DEQUANT = Algorithm("dequant", dequant.decline, dequant.plan)
