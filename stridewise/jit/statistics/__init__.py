"""Reductions, softmax and the normalisations.

A *line* is the set of elements that one statistic is taken of, such as one row of a softmax. It has nothing to do with
a cache line.
"""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from .groups import plan_group_norm
from .normalize import plan_layer_norm, plan_softmax

SOFTMAX = Algorithm("uni", decline, plan_softmax)
LAYER_NORM = Algorithm("uni", decline, plan_layer_norm)
GROUP_NORM = Algorithm("uni", decline, plan_group_norm)
