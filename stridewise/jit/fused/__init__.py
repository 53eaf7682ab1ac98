"""The primitives "fused" and "reduce": graphs of element-wise steps and reductions, as few passes over memory.

| File | Holds |
|---|---|
| `nodes.py` | A problem's steps as a graph, with each reduction spelled in those that the kernel has |
| `passes.py` | Which values are held in memory, and the pass that computes each |
| `plan.py` | The passes as stages, or all in one task while its rows are in the cache |
| `gradients.py` | Backward primitives that are such graphs |
"""

from ...definitions.reduce import EXTENT, ReduceDetails
from ...primitives.problem import Problem
from ..algorithm import Algorithm
from ..elementwise.plan import decline
from ..isa import Isa
from ..schedule import Plan
from ..statistics.extent import plan_extent
from .gradients import plan_batch_statistics, plan_norm_by_data, plan_norm_by_weights, plan_softmax_backward
from .plan import plan_fused, plan_reduction


def _plan_reduce(problem: Problem, isa: Isa, threads: int) -> Plan:
    op, axes = problem.details_as(ReduceDetails)
    if op == EXTENT:
        return plan_extent(problem, isa, threads)
    return plan_reduction(problem, op=op, axes=axes, isa=isa, threads=threads)


FUSED = Algorithm("uni", decline, plan_fused)
REDUCE = Algorithm("uni", decline, _plan_reduce)
SOFTMAX_BACKWARD = Algorithm("uni", decline, plan_softmax_backward)
BATCH_STATISTICS = Algorithm("uni", decline, plan_batch_statistics)
NORM_BY_DATA = Algorithm("uni", decline, plan_norm_by_data, summed_input=0)
NORM_BY_WEIGHTS = Algorithm("uni", decline, plan_norm_by_weights, summed_input=0)
