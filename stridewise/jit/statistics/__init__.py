"""Reductions, softmax and the normalisations.

A *line* is the set of elements that one statistic is taken of, such as one row of a softmax. It has nothing to do with
a cache line.
"""

from ...definitions.reduce import EXTENT
from ...primitives.problem import Problem
from ..algorithm import Algorithm
from ..elementwise.plan import decline
from ..isa import Isa
from ..schedule import Plan
from .extent import plan_extent
from .groups import plan_group_norm
from .normalize import plan_layer_norm, plan_softmax
from .reduce import plan_reduce


def _plan_reduce(problem: Problem, isa: Isa, threads: int) -> Plan:
    return (plan_extent if problem.details.op == EXTENT else plan_reduce)(problem, isa, threads)


REDUCE = Algorithm("uni", decline, _plan_reduce)
SOFTMAX = Algorithm("uni", decline, plan_softmax)
LAYER_NORM = Algorithm("uni", decline, plan_layer_norm)
GROUP_NORM = Algorithm("uni", decline, plan_group_norm)
