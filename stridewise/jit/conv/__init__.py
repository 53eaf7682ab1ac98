"""The algorithms for convolution and its transpose."""

from ..algorithm import Algorithm
from ..matmul import gemm
from . import depthwise, direct, planar, pointwise, transposed, winograd

# fmt: off
DIRECT = Algorithm("direct", gemm.decline, direct.plan, dot_instructions=True, summed_input=1)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan)
PLANAR = Algorithm("planar", gemm.decline, planar.plan, rival=DIRECT, defer=planar.defer, summed_input=1)
POINTWISE = Algorithm(
    "pointwise", pointwise.decline, pointwise.plan,
    rival=DIRECT, defer=pointwise.defer, dot_instructions=True, summed_input=1,
)
WINOGRAD = Algorithm(
    "winograd", winograd.decline, winograd.plan,
    rival=DIRECT, defer=winograd.defer, window_tolerance=winograd.TOLERANCE,
)
TRANSPOSED = Algorithm("phases", transposed.decline, transposed.plan, summed_input=0)
# fmt: on
