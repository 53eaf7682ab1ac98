"""Primitives that work along one axis: `cumsum`, `take` and its gradient for a table, `top_k` and `nms`."""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from . import cumsum, embedding, nms, take, top_k

CUMSUM = Algorithm("uni", decline, cumsum.plan)
TAKE = Algorithm("uni", decline, take.plan)
EMBEDDING_BACKWARD = Algorithm("uni", decline, embedding.plan)
TOP_K = Algorithm("uni", decline, top_k.plan)
NMS = Algorithm("uni", nms.decline, nms.plan)
