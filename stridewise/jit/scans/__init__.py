"""Primitives that walk each line of one axis from its start: `cumsum` and `top_k`. Threads never share a line."""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from . import cumsum, top_k

CUMSUM = Algorithm("uni", decline, cumsum.plan)
TOP_K = Algorithm("uni", decline, top_k.plan)
