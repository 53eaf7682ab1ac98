"""The convolution algorithms."""

from .. import matmul
from ..algorithm import Algorithm
from . import depthwise, direct, planar, pointwise, winograd

DIRECT = Algorithm("direct", matmul.decline, direct.plan)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan)
PLANAR = Algorithm("planar", matmul.decline, planar.plan, DIRECT, planar.defer)
POINTWISE = Algorithm("pointwise", pointwise.decline, pointwise.plan, DIRECT, pointwise.defer)
WINOGRAD = Algorithm("winograd", winograd.decline, winograd.plan, DIRECT, winograd.defer, winograd.TOLERANCE)
