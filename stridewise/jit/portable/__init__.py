"""`jit:numba`: plain Numba loops, for any CPU, any non-zero strides and any dtype that Numba has."""

from ..algorithm import Algorithm
from .plan import decline, plan_binary, plan_conv, plan_matmul

BINARY = Algorithm("numba", decline, plan_binary)
MATMUL = Algorithm("numba", decline, plan_matmul)
CONV = Algorithm("numba", decline, plan_conv)
