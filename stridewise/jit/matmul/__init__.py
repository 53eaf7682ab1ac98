"""The matrix product's algorithms."""

from ..algorithm import Algorithm, rounding
from . import dequant, gemm

GEMM = Algorithm("gemm", gemm.decline, gemm.plan, dot_instructions=True, summed_input=0)
GEMM_INT16 = rounding(GEMM, "int16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
GEMM_BFLOAT16 = rounding(GEMM, "bfloat16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
DEQUANT = Algorithm("dequant", dequant.decline, dequant.plan)
