"""Backward primitives that are a few sums with element-wise work between them, spelled as nodes.

The sums of the normalisations are in float64. In the usual layouts `statistics/channel_sums.py` takes them all in one
pass, and the nodes start from those. Dense rows have kernels of their own, in `statistics/row_gradients.py`.
`reference/normalization_backward.py` has the formulas.
"""

import math
from functools import partial

from ...definitions.normalization import GroupNormDetails, NormDetails
from ...definitions.softmax import SoftmaxDetails
from ...primitives.dtypes import FLOAT32, FLOAT64, INT32
from ...primitives.memory import MemoryDesc, describe, placed, with_dim, with_rank
from ...primitives.problem import Problem
from ..isa import Isa
from ..schedule import Plan, Schedule
from ..statistics import row_gradients
from ..statistics.channel_sums import can_sum_channels, write_channel_sums
from ..statistics.group_kernels import GRADIENTS, SUM_AND_SPREAD
from ..views import Positions, input_view, shared_view
from .nodes import Axes, StepGraph, StepNode, converted, copied, stepped
from .plan import plan_graph, write_nodes

_BYTES_PER_CYCLE = 4
"""The cost model, which only decides how many threads to use."""
_STACK, _IMAGE, _GROUP, _CHANNEL = range(4)
"""The first axes of a normalisation of channels. All have `_STACK`, along which a result's two rows lie."""
_times, _minus = partial(stepped, "multiply", FLOAT64), partial(stepped, "subtract", FLOAT64)


def plan_softmax_backward(problem: Problem, isa: Isa, threads: int) -> Plan:
    if row_gradients.has_dense_rows(problem):
        return row_gradients.plan_rows_by_data(problem, isa, threads)
    graph, (axis, log), dtype = StepGraph(problem), problem.details_as(SoftmaxDetails), problem.accumulator
    grad, y = (converted(each, dtype) for each in graph.inputs[:2])
    times, minus = partial(stepped, "multiply", dtype), partial(stepped, "subtract", dtype)
    if log:
        value = minus(grad, times(stepped("exp", dtype, y), graph.reduced("sum", grad, [axis])))
    else:
        value = times(y, minus(grad, graph.reduced("sum", times(grad, y), [axis])))
    return plan_graph(graph, value, isa, threads)


def _on_common_axes(problem: Problem, is_stacked: bool) -> Problem:
    """With `_STACK` in front of the axes of x, and the channels of an image split into groups."""
    details, rank = problem.details, len(problem.inputs[0].shape) + 1

    def of_result(desc: MemoryDesc) -> MemoryDesc:
        if not is_stacked or (isinstance(details, NormDetails) and not details.centred):
            return with_rank(desc, rank)
        return placed(desc, (0, *range(details.axis + 1, rank)) if isinstance(details, NormDetails) else (0, 2), rank)

    def grouped(desc: MemoryDesc) -> MemoryDesc:
        if isinstance(details, NormDetails):
            return desc
        shape, strides = desc.shape, desc.strides
        groups = details.groups if isinstance(details, GroupNormDetails) and shape[2] != 1 else 1
        width = shape[2] // groups
        return describe(
            (*shape[:2], groups, width, *shape[3:]), desc.dtype, (*strides[:2], strides[2] * width, *strides[2:])
        )

    inputs = [with_dim(each, 0) for each in problem.inputs[: problem.own_inputs]]
    inputs += map(of_result, problem.inputs[problem.own_inputs :])
    return problem._replace(inputs=tuple(map(grouped, inputs)), dst=grouped(of_result(problem.dst)))


class _Normalization:
    """The nodes that the gradients share. They are in float64, but for `inputs`."""

    def __init__(self, problem: Problem, isa: Isa, threads: int, is_stacked: bool) -> None:
        self._problem, self._isa, self._threads, details = problem, isa, threads, problem.details
        self._graph = graph = StepGraph(_on_common_axes(problem, is_stacked))
        self._schedule: Schedule | None = None
        roles, rank = problem.roles[: problem.own_inputs], len(graph.sizes)
        self.inputs = {role: converted(node, problem.accumulator) for role, node in zip(roles, graph.inputs)}
        self.centred = getattr(details, "centred", True)
        self.others = self._line = Axes([_IMAGE, *range(_CHANNEL + 1, rank)])
        """The axes that share a scale, and those that share statistics."""
        if isinstance(details, NormDetails):
            self.others, self._line = Axes(range(1, details.axis + 1)), Axes(range(details.axis + 1, rank))
        elif isinstance(details, GroupNormDetails):
            self._line = Axes(range(_CHANNEL, rank))
        self._count = math.prod([graph.sizes[axis] for axis in self._line])

    def wide(self, role: str) -> StepNode:
        return converted(self.inputs[role], FLOAT64)

    def sum(self, terms: StepNode, axes: Axes) -> StepNode:
        return self._graph.reduced("sum", terms, axes) if terms.axes & axes else terms

    def share(self, total: StepNode) -> StepNode:
        return stepped("divide_by", FLOAT64, total, parameters=(self._count,))

    def mean_of(self, terms: StepNode) -> StepNode:
        return self.share(self.sum(terms, self._line))

    def inverse(self, variance: StepNode) -> StepNode:
        spread = stepped("shift", FLOAT64, variance, parameters=(self._problem.details.eps,))
        return stepped("reciprocal", FLOAT64, stepped("sqrt", FLOAT64, spread))

    def _channel_sums(self) -> list[StepNode]:
        """`SUM_AND_SPREAD` unless the statistics of x are given, and `GRADIENTS` if there is a gradient."""
        problem, by_image = self._problem, isinstance(self._problem.details, GroupNormDetails)
        shape, sizes = problem.inputs[0].shape, self._graph.sizes
        views = [input_view(problem, problem.roles.index(role)) for role in ("src", "diff_dst") if role in self.inputs]
        if isinstance(problem.details, NormDetails) or problem.accumulator != FLOAT32:
            return []  # the squares of float64 would not be exact
        if not can_sum_channels(shape, views, by_image):
            return []
        products = SUM_AND_SPREAD * ("mean" not in self.inputs) + GRADIENTS * ("diff_dst" in self.inputs)
        self._schedule = Schedule(self._isa, self._threads, math.prod(shape) * FLOAT32.itemsize / _BYTES_PER_CYCLE)
        axes, nodes = self.inputs["src"].axes & {_GROUP, _CHANNEL, *[_IMAGE] * by_image}, []
        for view in write_channel_sums(self._schedule, shape, views, products=products, by_image=by_image):
            steps = {_IMAGE: view.steps[0], _GROUP: view.steps[1] * sizes[_CHANNEL], _CHANNEL: view.steps[1]}
            view = view._replace(steps=tuple([steps[axis] if axis in axes else 0 for axis in range(len(sizes))]))
            nodes.append(StepNode(None, [], axes=axes, dtype=FLOAT64, view=view))
        return nodes

    def _statistics(self, total: StepNode, spread: StepNode) -> list[StepNode]:
        """The mean and the variance, from each channel's sums of x and of (x - its first element)^2.

        Squares of x itself would round the variance away where the data lie far from 0.
        """
        x, axes = self._graph.inputs[self._problem.roles.index("src")], total.axes
        assert x.view is not None
        view = x.view._replace(steps=tuple([step if axis in axes else 0 for axis, step in enumerate(x.view.steps)]))
        first = converted(StepNode(None, [], axes=axes, dtype=x.dtype, view=view), FLOAT64)
        pixels = math.prod([self._graph.sizes[axis] for axis in self._line - axes])
        mean, count = self.mean_of(total), stepped("number", FLOAT64, parameters=(pixels,))
        about_first, about_mean = [_minus(total, _times(count, each)) for each in (first, mean)]
        excess = _times(_minus(mean, first), stepped("add", FLOAT64, about_first, about_mean))
        return [mean, stepped("clip", FLOAT64, self.mean_of(_minus(spread, excess)), parameters=(0, math.inf))]

    def moments(self) -> list[StepNode]:
        """The mean and the variance. With a gradient, also that and `grad * (x - mean)`, perhaps summed by channel."""
        given = [self.wide(role) for role in ("mean", "variance") if role in self.inputs]
        if sums := self._channel_sums():
            given = given or self._statistics(*sums[:2])
            if "diff_dst" not in self.inputs:
                return given
            return [*given, sums[-2], _minus(sums[-1], _times(given[0], sums[-2]))]
        x = self.wide("src")
        mean = given[0] if given else self.mean_of(x) if self.centred else stepped("number", FLOAT64, parameters=(0,))
        deviation = _minus(x, mean) if self.centred else x
        found = given or [mean, self.mean_of(_times(deviation, deviation))]
        if "diff_dst" not in self.inputs:
            return found
        return [*found, grad := self.wide("diff_dst"), _times(grad, deviation)]

    def stacked(self, first: StepNode, second: StepNode) -> StepNode:
        steps = tuple([int(axis == _STACK) for axis in range(len(self._graph.sizes))])
        row = StepNode(None, [], axes=Axes([_STACK]), dtype=INT32, view=Positions(0, steps, INT32))
        is_first = stepped("equal", INT32, row, stepped("number", INT32, parameters=(0,)))
        return stepped("select", FLOAT64, is_first, first, second)

    def narrow(self, node: StepNode) -> StepNode:
        return converted(node, self._problem.accumulator)

    def plan(self, value: StepNode) -> Plan:
        return plan_graph(self._graph, self.narrow(value), self._isa, self._threads, after=self._schedule)

    def plan_data(self, coefficients: dict[str, StepNode]) -> Plan:
        """`(grad * scale - level - (x - origin) * slope) * inverse`."""
        dtype, nodes = self._problem.accumulator, {name: self.narrow(each) for name, each in coefficients.items()}
        if self._schedule:
            nodes = self._by_channel(self._schedule, nodes)
        times, minus = partial(stepped, "multiply", dtype), partial(stepped, "subtract", dtype)
        value, deviation = self.inputs["diff_dst"], self.inputs["src"]
        value = times(value, self.inputs["scale"]) if "scale" in self.inputs else value
        if self.centred:
            value, deviation = minus(value, nodes["level"]), minus(deviation, nodes["origin"])
        return self.plan(times(minus(value, times(deviation, nodes["slope"])), nodes["inverse"]))

    def _by_channel(self, schedule: Schedule, nodes: dict[str, StepNode]) -> dict[str, StepNode]:
        """Stores each group's values for all its channels, so that a pixel's channels can be one row."""
        axes, sizes = self.inputs["src"].axes & {_IMAGE, _GROUP, _CHANNEL}, self._graph.sizes
        shape = [size if axis in axes else 1 for axis, size in enumerate(sizes)]
        views = {name: shared_view(schedule, shape, node.dtype) for name, node in nodes.items()}
        write_nodes(schedule, list(zip(copied(*nodes.values()), views.values())), sizes)
        return {name: StepNode(None, [], axes=axes, dtype=view.dtype, view=view) for name, view in views.items()}


def plan_batch_statistics(problem: Problem, isa: Isa, threads: int) -> Plan:
    norm = _Normalization(problem, isa, threads, is_stacked=True)
    return norm.plan(norm.stacked(*norm.moments()))


def plan_norm_by_weights(problem: Problem, isa: Isa, threads: int) -> Plan:
    if isinstance(problem.details, NormDetails) and row_gradients.has_dense_rows(problem):
        return row_gradients.plan_rows_by_weights(problem, isa, threads)
    norm = _Normalization(problem, isa, threads, is_stacked=True)
    _, variance, grad, with_deviation = norm.moments()
    of_scale = norm.sum(_times(with_deviation, norm.inverse(variance)), norm.others)
    return norm.plan(norm.stacked(of_scale, norm.sum(grad, norm.others)) if norm.centred else of_scale)


def plan_norm_by_data(problem: Problem, isa: Isa, threads: int) -> Plan:
    if isinstance(problem.details, NormDetails) and row_gradients.has_dense_rows(problem):
        return row_gradients.plan_rows_by_data(problem, isa, threads)
    norm = _Normalization(problem, isa, threads, is_stacked=False)

    def scaled(node: StepNode) -> StepNode:
        return _times(node, norm.inputs["scale"]) if "scale" in norm.inputs else node

    if "mean" in norm.inputs:
        mean, inverse = norm.wide("mean"), norm.inverse(norm.wide("variance"))
        if "diff_scale" not in norm.inputs:
            return norm.plan(
                stepped("multiply", problem.accumulator, norm.inputs["diff_dst"], norm.narrow(scaled(inverse)))
            )
        level, slope = (scaled(norm.share(norm.wide(role))) for role in ("diff_shift", "diff_scale"))
    else:
        mean, variance, grad, with_deviation = norm.moments()
        inverse = norm.inverse(variance)
        level, slope = norm.mean_of(scaled(grad)), _times(norm.mean_of(scaled(with_deviation)), inverse)
    origin, slope = norm.narrow(mean), _times(slope, inverse)
    level = _minus(level, _times(_minus(mean, origin), slope))  # with what rounding took from the mean
    return norm.plan_data(
        {"origin": origin, "slope": slope, "inverse": inverse} | ({"level": level} if norm.centred else {})
    )
