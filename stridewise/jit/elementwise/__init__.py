"""Element-wise work: several primitives, and the copies and post-ops of every other."""

from ..algorithm import Algorithm
from .plan import decline, plan_batch_norm, plan_steps, plan_where

UNI = Algorithm("uni", decline, plan_steps)
WHERE = Algorithm("uni", decline, plan_where)
BATCH_NORM = Algorithm("uni", decline, plan_batch_norm)
