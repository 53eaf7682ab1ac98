"""The gradient of a convolution's weights: for each tap, channel and filter, a sum over all the pixels.

| Module | Holds |
|---|---|
| `gradient` | The problem's sizes and tensors |
| `sums` | The loops that all the algorithms share, and the way from their sums to the result |
| `direct` | A product whose depth is the pixels |
| `depthwise` | For groups of very few channels, with the lanes along the groups |
| `planar` | For few filters, with the lanes along a row of pixels |
| `winograd`, `winograd_kernels` | For 3x3 kernels, in a quarter of the multiplications |
"""

from ...algorithm import Algorithm
from ...matmul import gemm
from ..winograd import TOLERANCE
from . import depthwise, direct, planar, winograd

# fmt: off
DIRECT = Algorithm("direct", gemm.decline, direct.plan, summed_input=0)
DEPTHWISE = Algorithm("depthwise", depthwise.decline, depthwise.plan, summed_input=0)
PLANAR = Algorithm("planar", gemm.decline, planar.plan, rival=DIRECT, defer=planar.defer, summed_input=0)
WINOGRAD = Algorithm(
    "winograd", winograd.decline, winograd.plan,
    rival=DIRECT, defer=winograd.defer, summed_input=0, window_tolerance=TOLERANCE,
)
# fmt: on
