"""The algorithms for convolution and its transpose."""

from dataclasses import replace

from ..algorithm import Algorithm, rounding
from ..matmul import gemm
from . import (
    choosing,
    depthwise,
    direct,
    fft,
    fft_blocks,
    lane_choice,
    overlap_add,
    planar,
    pointwise,
    transposed,
    transposed_costs,
    winograd,
    winograd_bytes,
    winograd_math,
)

# fmt: off
DIRECT = Algorithm("direct", gemm.decline, direct.plan, dot_instructions=True, summed_input=1)
PLANAR = Algorithm(
    "planar", planar.decline, planar.plan, rival=DIRECT, defer=lane_choice.defer_planar, summed_input=1
)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan, rival=PLANAR, defer=depthwise.defer)
FFT = Algorithm(
    "fft", fft.decline, fft.plan, rival=DIRECT, defer=fft_blocks.defer, summed_input=1, block_tolerance=fft.TOLERANCE
)
POINTWISE = Algorithm(
    "pointwise", pointwise.decline, pointwise.plan,
    rival=DIRECT, defer=lane_choice.defer_pointwise, dot_instructions=True, summed_input=1,
)
WINOGRAD = Algorithm(
    "winograd", winograd.decline, winograd.plan,
    rival=DIRECT, defer=choosing.defer_winograd, window_tolerance=winograd.TOLERANCE,
)
WINOGRAD_BYTES = Algorithm(
    "winograd_bytes", winograd_bytes.decline, winograd_bytes.plan,
    rival=DIRECT, defer=winograd_bytes.defer, listed_on=winograd_bytes.is_listed_on,
)
TRANSPOSED = Algorithm("phases", transposed.decline, transposed.plan, summed_input=0)
OVERLAP_ADD = Algorithm(
    "overlap_add", overlap_add.decline, overlap_add.plan,
    rival=TRANSPOSED, defer=transposed_costs.defer_overlap_add, summed_input=0,
)
TRANSPOSED_WINOGRAD = replace(
    WINOGRAD, decline=transposed.decline_winograd, plan=transposed.plan_winograd,
    rival=TRANSPOSED, defer=transposed_costs.defer_winograd,
)

POINTWISE_INT16, POINTWISE_BFLOAT16 = [
    rounding(POINTWISE, each, decline=pointwise.decline_rounded, defer=pointwise.defer_rounded)
    for each in ("int16", "bfloat16")
]
DIRECT_INT16, DIRECT_BFLOAT16 = [
    rounding(DIRECT, each, decline=gemm.decline_rounded, defer=choosing.defer_direct) for each in ("int16", "bfloat16")
]
WINOGRAD_INT16 = replace(
    rounding(WINOGRAD, "int16", decline=winograd.decline_rounded, defer=choosing.defer_winograd),
    rounded_tiles=tuple([(segment, winograd_math.transforms(m)) for m, segment in choosing.SEGMENTS.items()]),
)
ROUNDING = POINTWISE_INT16, WINOGRAD_INT16, DIRECT_INT16, POINTWISE_BFLOAT16, DIRECT_BFLOAT16
"""The more accurate first."""
# fmt: on
