"""The algorithms for convolution and its transpose."""

from ..algorithm import Algorithm
from ..matmul import gemm
from . import depthwise, direct, planar, pointwise, transposed, winograd

DIRECT = Algorithm("direct", gemm.decline, direct.plan, dot_products=True)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan)
PLANAR = Algorithm("planar", gemm.decline, planar.plan, DIRECT, planar.defer)
POINTWISE = Algorithm("pointwise", pointwise.decline, pointwise.plan, DIRECT, pointwise.defer, dot_products=True)
WINOGRAD = Algorithm(
    "winograd", winograd.decline, winograd.plan, DIRECT, winograd.defer, window_tolerance=winograd.TOLERANCE
)
TRANSPOSED = Algorithm("phases", transposed.decline, transposed.plan)
