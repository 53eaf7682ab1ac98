"""The algorithms that move a window over an image."""

from ..algorithm import Algorithm
from ..elementwise import plan as elementwise
from ..matmul import gemm
from . import depthwise, direct, planar, pointwise, pooling, transposed, winograd

DIRECT = Algorithm("direct", gemm.decline, direct.plan, dot_products=True)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan)
PLANAR = Algorithm("planar", gemm.decline, planar.plan, DIRECT, planar.defer)
POINTWISE = Algorithm("pointwise", pointwise.decline, pointwise.plan, DIRECT, pointwise.defer, dot_products=True)
WINOGRAD = Algorithm(
    "winograd", winograd.decline, winograd.plan, DIRECT, winograd.defer, window_tolerance=winograd.TOLERANCE
)
TRANSPOSED = Algorithm("phases", transposed.decline, transposed.plan)
POOLING = Algorithm("uni", elementwise.decline, pooling.plan)
