"""The matrix product's algorithms."""

from ..algorithm import Algorithm, rounding
from . import dequant, dequant_int8, gemm

GEMM = Algorithm("gemm", gemm.decline, gemm.plan, dot_instructions=True, summed_input=0)
GEMM_INT16 = rounding(GEMM, "int16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
GEMM_BFLOAT16 = rounding(GEMM, "bfloat16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
DEQUANT = Algorithm("dequant", dequant.decline, dequant.plan)
DEQUANT_INT8 = Algorithm(
    "dequant_int8", dequant.decline, dequant_int8.plan, listed_on=dequant_int8.has_own_instruction,
    rounds_to="int8", fpmath="bf16", allowed_by_call=lambda problem: problem.allows_int8,
)  # fmt: skip
