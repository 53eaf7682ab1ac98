"""`jit:numba`: plain Numba loops, for any CPU, any non-zero strides and any dtype that Numba has."""

from ..algorithm import Algorithm
from .plan import decline, plan_elementwise
from .products import plan_conv, plan_matmul

ELEMENTWISE = Algorithm("numba", decline, plan_elementwise)
MATMUL = Algorithm("numba", decline, plan_matmul)
CONV = Algorithm("numba", decline, plan_conv)
