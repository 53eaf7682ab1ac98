"""The matrix product's algorithms."""

from functools import partial
from typing import Any

from ..algorithm import Algorithm, rounding
from . import dequant, dequant_rounded, gemm

GEMM = Algorithm("gemm", gemm.decline, gemm.plan, dot_instructions=True, summed_input=0)
GEMM_INT16 = rounding(GEMM, "int16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
GEMM_BFLOAT16 = rounding(GEMM, "bfloat16", decline=gemm.decline_rounded, defer=gemm.defer_rounded)
DEQUANT = Algorithm("dequant", dequant.decline, dequant.plan)


def _dequant_rounded(rounds_to: str, **own: Any) -> Algorithm:
    plan, defer = (
        partial(dequant_rounded.plan, rounds_to=rounds_to),
        partial(dequant_rounded.defer, rounds_to=rounds_to),
    )
    name = f"dequant_{rounds_to}"
    return Algorithm(name, dequant.decline, plan, rival=DEQUANT, defer=defer, rounds_to=rounds_to, **own)


DEQUANT_INT16 = _dequant_rounded("int16", fpmath="fast")
DEQUANT_INT8 = _dequant_rounded(
    "int8",
    fpmath="bf16",
    allowed_by_call=lambda problem: problem.allows_int8,
    listed_on=dequant_rounded.has_own_instruction,
)
