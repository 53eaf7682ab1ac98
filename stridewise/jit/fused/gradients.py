"""Backward primitives that are a few sums along rows with element-wise work between them, spelled as nodes."""

from functools import partial

from ...definitions.softmax import SoftmaxDetails
from ...primitives.problem import Problem
from ..isa import Isa
from ..schedule import Plan
from .nodes import StepGraph, converted, stepped
from .plan import plan_graph


def plan_softmax_backward(problem: Problem, isa: Isa, threads: int) -> Plan:
    graph, (axis, log), dtype = StepGraph(problem), problem.details_as(SoftmaxDetails), problem.accumulator
    grad, y = (converted(each, dtype) for each in graph.inputs[:2])
    times, minus = partial(stepped, "multiply", dtype), partial(stepped, "subtract", dtype)
    if log:
        value = minus(grad, times(stepped("exp", dtype, y), graph.reduced("sum", grad, [axis])))
    else:
        value = times(y, minus(grad, graph.reduced("sum", times(grad, y), [axis])))
    return plan_graph(graph, value, isa, threads)
