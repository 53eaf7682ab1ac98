"""Primitives that work along one axis: `cumsum`, `take`, `top_k` and `nms`. Only in `take` do threads share a line."""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from . import cumsum, nms, take, top_k

CUMSUM = Algorithm("uni", decline, cumsum.plan)
TAKE = Algorithm("uni", decline, take.plan)
TOP_K = Algorithm("uni", decline, top_k.plan)
NMS = Algorithm("uni", nms.decline, nms.plan)
