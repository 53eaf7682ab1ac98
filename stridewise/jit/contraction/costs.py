"""Estimates of a product's time, by which an algorithm defers to a faster one.

The unit is one float32 multiply-add of a whole vector, at the CPU's peak rate.
"""

from importlib.util import find_spec

from ..._symbolic import maximum
from ...primitives import dtypes
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..isa import Isa
from ..schedule import ceil_div
from .arithmetic import Arithmetic
from .rounding import rounded_arithmetic

MARGIN = 0.9
"""The estimates are rough, so the more accurate way is preferred unless the other is a tenth faster."""
_ONE_MULTIPLIER = "znver1", "znver2", "bdver", "haswell", "broadwell"
"""They have one unit for `vpmaddwd`, beside two for multiply-adds."""
# Measured on Zen 4:
_SCALING, _ROUNDING_A, _ROW_SEGMENT, _ROUNDING_B = 6, 6, 10, 40
"""For int16: for each vector of a segment's sums, each vector of A, each segment of A, and each vector of B."""
_CONVERTING_A, _CONVERTING_B = 5, 8
"""For bfloat16: for each vector."""
_SETTING_UP = 2000


def fetch_time(size: int, isa: Isa) -> float:
    """Of one vector of weights that take `size` bytes in all. A multiply-add is taken to be half a cycle."""
    caches, bandwidth = machine.host_caches(), machine.host_bandwidth()
    if size <= caches.l2:
        return 1
    return 2 * max(isa.vector_bytes, 32) / (bandwidth.l3 if size <= caches.l3 // 2 else bandwidth.memory)


def speedup(arithmetic: Arithmetic, isa: Isa) -> float:
    """The peak rate of products of 16 bits on this CPU, over that of float32."""
    name, dot = machine.host_name(), arithmetic.dot
    is_amd = name.startswith("znver")
    if dot is None or dot.emulated:
        return 1
    if dot.name == "pmaddwd":  # with its addition. A Xeon has two units for 512 bits, which must do both
        return 1 if name.startswith(_ONE_MULTIPLIER) or (isa.vector_bytes == 64 and not is_amd) else 1.5
    if (
        dtypes.name(arithmetic.a) == "bfloat16"
    ):  # Intel's and Apple's take as long as the multiply-adds that they replace
        return 2 if is_amd or (isa.architecture == "aarch64" and not name.startswith("apple")) else 1
    return 2


def product_time(
    arithmetic: Arithmetic, isa: Isa, *, rows: int, columns: int, depth: int, count: int = 1, constant: bool = True
) -> float:
    """For `count` products, each with a B of its own, but without any rounding of A."""
    vectors = count * ceil_div(columns, isa.lanes(FLOAT32))
    # A vector of B takes a multiply-add for each row, which hide two thirds of the time to fetch it.
    size = arithmetic.b.itemsize / FLOAT32.itemsize
    fetch = size * fetch_time(vectors * depth * isa.lanes(FLOAT32) * arithmetic.b.itemsize, isa)
    time = vectors * depth * maximum(rows / speedup(arithmetic, isa) + fetch / 3, fetch)
    if arithmetic.segment:
        time += vectors * rows * ceil_div(depth, arithmetic.segment) * _SCALING
    if arithmetic.dot and not constant:
        time += vectors * depth * (_ROUNDING_B if arithmetic.segment else _CONVERTING_B)
    return time


def rounding_time(arithmetic: Arithmetic, isa: Isa, *, rows: int, depth: int) -> float:
    """Of A."""
    if arithmetic.dot is None:
        return 0
    vectors = ceil_div(depth, isa.lanes(FLOAT32))
    if arithmetic.segment:
        return rows * (vectors * _ROUNDING_A + ceil_div(depth, arithmetic.segment) * _ROW_SEGMENT) + _SETTING_UP
    return rows * vectors * _CONVERTING_A + _SETTING_UP


def not_faster(time: float, rival: float) -> str | None:
    return None if time < MARGIN * rival else "rounding would save too little on these sizes and this CPU"


def cannot_round(problem: Problem, rounds_to: str, *, depth: int, isa: Isa) -> str | None:
    """Why a product's factors cannot be rounded to that type."""
    a, b = problem.inputs[0].dtype, problem.inputs[1].dtype
    if problem.accumulator != FLOAT32 or a != FLOAT32 or dtypes.kind(b) != "f" or any(problem.quantization):
        return "not a product of float32"
    if rounds_to == "bfloat16" and not find_spec("ml_dtypes"):
        return "bfloat16 needs the package ml_dtypes"
    per_lane = rounded_arithmetic(rounds_to, isa).per_lane if rounds_to == "bfloat16" else 1
    return f"the depth is no multiple of {per_lane}" if depth % per_lane else None
