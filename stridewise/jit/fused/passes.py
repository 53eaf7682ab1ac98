"""Cuts a graph of nodes into passes. A pass is one kernel's walk over a block, and keeps its values in registers.

Between passes some values are *held* in memory:

- the result of a reduction, unless just one pass reads it, which then runs as the reduction's epilogue;
- a value that its readers broadcast, since they would compute it again for every element;
- if the passes share a block in the cache, a costly value that several of them need.

Every other value is computed by each pass that needs it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...primitives.problem import Step
from ..elementwise.operands import is_cheap
from ..statistics.reduce import Terms
from ..views import Epilogue, View, number_view
from .nodes import Axes, StepNode, in_order


@dataclass(eq=False)
class Pass:
    results: list[tuple[StepNode, View | None]]
    """Each with where it goes. None is for a node that is held, and so has its own view."""
    axes: Axes
    """Those of the results."""
    reduction: StepNode | None = None
    """The one that it starts with."""
    lane_axis: int | None = None
    """For `write_reduce`."""

    @property
    def walked(self) -> Axes:
        return self.reduction.arguments[0].axes | self.axes if self.reduction else self.axes

    @property
    def held(self) -> StepNode | None:
        node, view = self.results[0]
        return None if view else node


def _axes_of(view: View) -> Axes:
    return Axes([axis for axis, step in enumerate(view.steps) if step])


def passes_for(results: Sequence[tuple[StepNode, View]], shared_along: int | None = None) -> list[Pass]:
    """In an order in which they can run. Costly values that vary along the axis `shared_along` are computed once."""
    by_axes: dict[Axes, Pass] = {}
    users: dict[StepNode, set[Pass]] = defaultdict(set)
    broadcast: set[StepNode] = set()
    for node, view in results:
        axes = _axes_of(view) | node.axes
        by_axes.setdefault(axes, Pass([], axes)).results.append((node, view))
        users[node].add(by_axes[axes])
        broadcast.update([node] * (node.axes != axes))
    # A pass takes the place of its last node, and the results come after all nodes.
    ordered, passes = in_order([node for node, _ in results]), list(by_axes.values())
    for node in reversed(ordered):
        readers = users[node]
        if node.folded is not None:
            only = next(iter(readers))
            if len(readers) > 1 or only.reduction or only.axes != node.axes:
                passes.insert(0, only := Pass([(node, None)], node.axes))
            only.reduction, readers = node, {only}
        elif node.step and node.arguments:
            is_shared = len(readers) > 1 and shared_along in node.axes and not is_cheap([node.step])
            if is_shared or node in broadcast:
                passes.insert(0, Pass([(node, None)], node.axes))
                readers = {passes[0]}
        for each in node.arguments:
            users[each] |= readers
            broadcast.update([each] * (not each.axes >= node.axes))
    return passes


class PassWriter:
    """Spells the passes as steps, once every held node has its view."""

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def _spelled(
        self, results: Sequence[tuple[StepNode, View | None]], given: StepNode | None, own: Collection[StepNode]
    ) -> tuple[list[View], list[Step]]:
        """The steps whose last value is the last result, and which store the others; and the views that they use.

        The first value is `given`, or else the first of the views. Nodes of `own` are computed even if they are held.
        """

        def is_ready(node: StepNode) -> bool:
            return node is given or (node.view is not None and node not in own)

        nodes = in_order([node for node, _ in results], is_ready)
        first = given or next(filter(is_ready, nodes), None)
        views = [] if given else [first.view if first and first.view else number_view(0, nodes[-1].dtype, self._rank)]
        numbers, steps = {first: 0}, list[Step]()

        def add(step: Step, arguments: Sequence[StepNode], view: View | None = None) -> int:
            reads = tuple([len(steps) + 1 - numbers[each] for each in arguments])
            steps.append(step._replace(reads=reads, operand=None if view is None else 0))
            views.extend([view] if view else [])
            return len(steps)

        for node in nodes:
            if node is not first:
                if is_ready(node) or node.step is None:
                    numbers[node] = add(Step("load", node.dtype, operand_dtype=node.dtype), [], node.view)
                else:
                    numbers[node] = add(node.step, node.arguments)
        *others, (last, _) = results
        for node, view in others:
            assert view is not None
            add(Step("store", view.dtype, operand_dtype=view.dtype), [node], view)
        if numbers[last] != len(steps):
            add(Step("convert", last.dtype), [last])
        return views, steps

    def terms(self, reduction: StepNode) -> Terms:
        views, steps = self._spelled([(reduction.arguments[0], None)], given=None, own=())
        return Terms(views, tuple(steps))

    def epilogue(self, each: Pass) -> tuple[View | None, Epilogue]:
        """For a pass without a reduction, also the view that the epilogue starts from."""
        (last, target), given = each.results[-1], each.reduction
        views, steps = self._spelled(each.results, given, own=[each.held] if each.held else [])
        source, dst = None if given else views.pop(0), target or last.view
        assert dst is not None
        return source, Epilogue((given or source or dst).dtype, tuple(steps), [dst, *views])
