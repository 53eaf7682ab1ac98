"""Plans the passes of a graph of steps, in one of two ways.

*By rows.* Some axes are folded by no reduction, such as the first in `x - x.max(axis=1, keepdims=True)`. Tasks cut
those, and each runs all the passes on its block, which stays in the cache. Held values are in scratch memory:

    a stage for each pass that does not vary along the outermost cut axis, which leaves its value in shared memory
    parallel for each block of rows:
        each other pass, on that block

*By stages.* Otherwise, as for the statistics of columns, each pass is a stage, and held values are in shared memory.
A reduction of a reduction, such as the sum of pairwise distances, would hold all of the inner one's results there. So
it is planned first and by itself, which lets it go by rows.

The choice and the blocks depend on the sizes alone, as they may order a sum. The numbers here are estimates.
"""

import math
from collections.abc import Collection, Sequence

from ..._symbolic import maximum, minimum
from ...primitives.problem import Problem
from ..elementwise.emit import emit
from ..elementwise.kernel import Stores
from ..elementwise.operands import Access, access_to, cycles_of
from ..elementwise.plan import MODEL_VECTOR_BYTES, write_elementwise
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, even_step, whole
from ..statistics.reduce import emit_reduce, write_reduce
from ..statistics.reduce_kernel import COMBINED_BY
from ..views import Epilogue, View, copy_to, dense_view, merge_axes, outermost_first, shared_view
from .nodes import Axes, StepGraph, StepNode, copied, in_order, stepped
from .passes import Pass, PassWriter, passes_for

_BLOCK_BYTES, _BLOCK_CYCLES = 128 << 10, 1 << 15
"""The most that a block of rows may touch, which fits the smallest L2, and the most that it may take."""
_ROW_MULTIPLE = 16
"""Values with one element for each row then fill whole vectors."""
_FEWEST_LONG_ROWS = 16
"""Rows that are too long for a block go one to a task, if that makes this many tasks."""
_FEWEST_CUT_COLUMNS = 256
"""A block that cuts the dense axis reads runs of this many elements at least. Shorter ones defeat the prefetcher."""
_MOST_HELD_ELEMENTS = 1 << 19
"""Of a costly value that several passes need. Beyond this each computes it again, so that memory stays small."""
_LONGEST_CROSSED_ROW, _LONG_AXIS = 64, 32
"""Folding a vector's lanes takes as long as a few vectors do. So up to this length of a reduced row, the lanes cross
the rows instead if they can, along an axis that is long, or at least as long as the row."""
_FEWEST_READINGS, _MOST_TURNED_ELEMENTS = 8, 1 << 20
"""For that, an operand is first copied to another layout if each element is read this often, and it is this small."""


def _rows_first(order: list[int], folded: Axes, inputs: list[Axes]) -> list[int]:
    """Moves each kept axis outside the folded ones that share no input with it, as memory does not order those two."""
    moved: list[int] = []
    for axis in order:
        place, together = len(moved), Axes().union(*[axes for axes in inputs if axis in axes])
        while axis not in folded and place and moved[place - 1] in folded - together:
            place -= 1
        moved.insert(place, axis)
    return moved


class _Planner:
    def __init__(self, results: list[tuple[StepNode, View]], sizes: list[int], saturate: bool = False) -> None:
        self._results, self._sizes, self._saturate = results, sizes, saturate
        self._nodes = in_order([node for node, _ in results])
        self._merge_axes()
        self._writer = PassWriter(len(self._sizes))
        self._lanes_of: dict[StepNode, int] = {}
        """For held nodes, the axis that is to be dense, if not the last."""

    def _merge_axes(self) -> None:
        """Puts the axes in memory order, and joins the neighbours that all tensors and reductions treat alike."""
        inputs = [node.view for node in self._nodes if node.view]
        folds = [node.folded for node in self._nodes if node.folded]
        views = [*inputs, *[view for _, view in self._results]]
        order = outermost_first(*(inputs if folds else views[-1:]))
        order.sort(key=lambda axis: any([view.steps[axis] for view in inputs]) or not folds)
        order = _rows_first(order, Axes().union(*folds), [node.axes for node in self._nodes if node.view])
        blocks, kept = merge_axes(
            list(map(whole, self._sizes)), views, order, kinds=lambda axis: [axis in each for each in folds]
        )
        self._sizes = [block.limit for block in blocks]
        self._results = [(node, view.pick(kept)) for node, view in self._results]
        for node in self._nodes:
            node.axes = Axes([new for new, old in enumerate(kept) if old in node.axes])
            node.folded = node.folded and Axes([new for new, old in enumerate(kept) if old in node.folded])
            node.view = node.view and node.view.pick(kept)

    def _shape(self, axes: Axes, sizes: Sequence[int] | None = None) -> list[int]:
        return [size if axis in axes else 1 for axis, size in enumerate(sizes or self._sizes)]

    def _count(self, axes: Axes) -> int:
        return math.prod(self._shape(axes))

    def plan(self, isa: Isa, threads: int, after: Schedule | None) -> Plan:
        passes = passes_for(self._results)
        schedule = after or Schedule(
            isa, threads, sum([self._count(each.walked) * self._cycles(each, passes) for each in passes])
        )
        if (nested := self._nested_reductions(passes)) and not self._block_of_rows(passes):
            for reduction in nested:
                self._write_apart(schedule, reduction)
            self._nodes = in_order([node for node, _ in self._results])
            passes = passes_for(self._results)
        self._write(schedule, passes)
        return schedule.plan()

    def _nested_reductions(self, passes: list[Pass]) -> list[StepNode]:
        """Those that fold a held reduction which has more axes than any one input, if nothing else reads that."""
        inputs, found = [node.axes for node in self._nodes if node.view], set[Pass]()
        for inner in [each for each in passes if each.held and each.reduction]:
            if not any([inner.axes <= axes for axes in inputs]):
                readers = [each for each in passes if each is not inner and inner.held in self._computed(each, passes)]
                all_fold_it = all([each.reduction and not inner.axes <= each.axes for each in readers])
                if all_fold_it and (len(readers) == 1 or self._count(inner.axes) > _MOST_HELD_ELEMENTS):
                    found.update(readers)
        return [each.reduction for each in passes if each in found and each.reduction]

    def _write_apart(self, schedule: Schedule, reduction: StepNode) -> None:
        """Adds stages that leave it in shared memory, and makes an input of it."""
        assert reduction.step and reduction.folded is not None
        # Tasks need an axis to cut. If it keeps none, its outermost long one is folded last, by a stage of its own.
        long_first = sorted(reduction.folded, key=lambda axis: (bool(self._sizes[axis] < _FEWEST_LONG_ROWS), axis))
        (part,), last = copied(reduction), Axes() if reduction.axes else Axes(long_first[:1])
        part.axes, part.folded = reduction.axes | last, reduction.folded - last
        view = shared_view(schedule, self._shape(part.axes), part.dtype)
        planner = _Planner([(part, view)], self._sizes)
        planner._write(schedule, passes_for(planner._results))
        if last:
            of_rows, view = view, shared_view(schedule, self._shape(Axes()), part.dtype)
            write_reduce(schedule, COMBINED_BY[reduction.step.op], self._shape(last), last, of_rows, copy_to(view))
        schedule.reuse_scratch()
        reduction.step, reduction.arguments, reduction.folded, reduction.view = None, [], None, view

    def _write(self, schedule: Schedule, passes: list[Pass]) -> None:
        sides = self._block_of_rows(passes)
        outermost = min(sides, default=None)
        if sides and self._count(Axes().union(*[each.walked for each in passes]) - Axes(sides)) <= _MOST_HELD_ELEMENTS:
            passes = passes_for(self._results, shared_along=outermost)
        for each in [each for each in passes if each.reduction]:
            passes[passes.index(each) : passes.index(each)] = self._cross_rows(each, passes)
        for each in passes:
            if outermost not in each.axes:
                self._write_stage(schedule, each)
                schedule.reuse_scratch()
        if sides:
            with schedule.tasks(*[(size, sides.get(axis, size)) for axis, size in enumerate(self._sizes)]) as task:
                self._write_rows(schedule, [each for each in passes if outermost in each.axes], task)

    def _computed(self, each: Pass, passes: Sequence[Pass]) -> list[StepNode]:
        """The nodes of a pass, and those in memory that it reads."""
        held = {other.held for other in passes if other is not each}
        return in_order([node for node, _ in each.results], held.__contains__)

    def _cycles(self, each: Pass, passes: Sequence[Pass]) -> float:
        """For one element."""
        nodes, held = self._computed(each, passes), {other.held for other in passes if other is not each}
        steps = [node.step for node in nodes if node.step and node not in held and node.axes == each.walked]
        itemsize = max([node.dtype.itemsize for node in nodes if node.axes == each.walked or not node.step], default=4)
        moves = len([node for node in nodes if node.view or node in held]) + (1 / 3 if each.reduction else 2)
        return max(moves, cycles_of(steps)) * itemsize / MODEL_VECTOR_BYTES

    def _block_of_rows(self, passes: list[Pass]) -> dict[int, int]:
        """The block's side on each axis that tasks cut. Empty if the passes are to be stages."""
        if len(passes) < 2 or 0 in self._sizes:
            return {}
        folded = Axes().union(*[node.folded for node in self._nodes if node.folded])
        outermost = min(Axes().union(*[each.axes for each in passes if not each.held]) - folded, default=None)
        late = [each for each in passes if outermost in each.axes]
        if len(late) < 2:
            return {}
        cut = sorted(Axes.intersection(*[each.axes for each in late]) - folded)
        tensors = [(node.axes, node.dtype) for node in self._nodes if node.view]
        tensors += [(each.axes, node.dtype) for each in late for node, _ in each.results]
        rows = self._count(Axes(cut))
        size = sum([self._count(axes) * dtype.itemsize for axes, dtype in tensors if outermost in axes])
        room = _BLOCK_BYTES * rows // size
        if cut[-1] == len(self._sizes) - 1 and folded:
            if room < minimum(self._sizes[-1] + 1, _FEWEST_CUT_COLUMNS) and size > _BLOCK_BYTES:
                return {}
            least = _FEWEST_CUT_COLUMNS
        elif room < 1 and rows < _FEWEST_LONG_ROWS:
            return {}
        else:
            least = 1
        row_cycles = sum([self._count(each.walked - Axes(cut)) * self._cycles(each, passes) for each in late])
        room, sides = maximum(least, minimum(room, math.floor(_BLOCK_CYCLES / row_cycles))), {}
        for axis in reversed(cut):
            multiple = _ROW_MULTIPLE if axis == cut[-1] and room >= _ROW_MULTIPLE else 1
            sides[axis] = minimum(self._sizes[axis], even_step(self._sizes[axis], room, multiple))
            room = maximum(1, room // sides[axis])
        return sides

    def _cross_rows(self, each: Pass, passes: list[Pass]) -> list[Pass]:
        """Sets the pass's `lane_axis` if its reduced rows are short. Returns the copies that must come before it."""
        assert each.reduction and each.reduction.folded is not None
        folded, (terms,), held = each.reduction.folded, each.reduction.arguments, {x.held for x in passes}
        if not each.axes or max(each.walked) not in folded or 0 in self._sizes:
            return []
        nodes = in_order([terms], held.__contains__)
        operands = [node for node in nodes if node.view or node in held]

        def is_gathered(node: StepNode, axis: int) -> bool:
            if node.view:
                return access_to(node.view, axis) is Access.STRIDED
            return axis in node.axes and axis != self._lanes_of.get(node, max(node.axes))

        def can_turn(node: StepNode) -> bool:
            readings = self._count(each.walked - node.axes)
            return readings >= _FEWEST_READINGS and self._count(node.axes) <= _MOST_TURNED_ELEMENTS

        usable = [x for x in sorted(each.axes)[::-1] if all([not is_gathered(n, x) or can_turn(n) for n in operands])]
        if (
            not usable
            or (length := self._count(Axes([x for x in folded if x > max(each.axes)]))) > _LONGEST_CROSSED_ROW
        ):
            return []
        for shortest in (maximum(_LONG_AXIS, length), length):
            if (axis := next((x for x in usable if self._sizes[x] >= shortest), None)) is not None:
                break
        else:
            return []
        each.lane_axis = axis
        if kept := each.held:
            self._lanes_of[kept] = axis
        # Other passes may share the nodes, so this one gets its own, which read the copies.
        turned = {node: stepped("convert", node.dtype, node) for node in operands if is_gathered(node, axis)}
        self._lanes_of |= dict.fromkeys(turned.values(), axis)
        own = dict(turned)
        for node in [node for node in nodes if node not in operands]:
            own[node] = StepNode(node.step, [own.get(x, x) for x in node.arguments], axes=node.axes, dtype=node.dtype)
        each.reduction.arguments = [own.get(terms, terms)]
        return [Pass([(node, None)], node.axes) for node in turned.values()]

    def _hold(self, node: StepNode, address: Expr, shape: list[int]) -> None:
        order = sorted(range(len(shape)), key=lambda axis: axis == self._lanes_of.get(node))
        dense = dense_view(address, [shape[axis] for axis in order], node.dtype)
        node.view = dense.pick([order.index(axis) if axis in node.axes else None for axis in range(len(shape))])

    def _write_stage(self, schedule: Schedule, each: Pass) -> None:
        if each.held:
            size = self._count(each.axes) * each.held.dtype.itemsize
            self._hold(each.held, schedule.shared(size), self._shape(each.axes))
        source, epilogue = self._epilogue(each)
        if reduction := each.reduction:
            assert reduction.step and reduction.folded is not None
            write_reduce(
                schedule, reduction.step.op, self._shape(each.walked), reduction.folded, self._writer.terms(reduction),
                epilogue, lane_axis=each.lane_axis,
            )  # fmt: skip
        elif source:
            write_elementwise(schedule, self._shape(each.axes), source, epilogue)

    def _epilogue(self, each: Pass) -> tuple[View | None, Epilogue]:
        source, epilogue = self._writer.epilogue(each)
        return source, epilogue._replace(saturate=self._saturate and not each.held)

    def _write_rows(self, schedule: Schedule, passes: list[Pass], task: list[Block]) -> None:
        for node in in_order([node for each in passes for node, _ in each.results]):
            node.view = node.view and node.view.at(task)
        for each in passes:
            if each.held:
                shape = self._shape(each.axes, [block.limit for block in task])
                self._hold(each.held, schedule.scratch(math.prod(shape) * each.held.dtype.itemsize), shape)
            each.results = [(node, view and view.at(task)) for node, view in each.results]
            source, epilogue = self._epilogue(each)
            blocks = [block if axis in each.axes else whole(1) for axis, block in enumerate(task)]
            if reduction := each.reduction:
                assert reduction.step and reduction.folded is not None
                emit_reduce(
                    schedule, reduction.step.op, self._shape(each.walked), reduction.folded,
                    self._writer.terms(reduction), epilogue, blocks=blocks, lane_axis=each.lane_axis,
                )  # fmt: skip
            elif source:
                emit(schedule, blocks, source, epilogue, Stores.PLAIN if each.held else Stores.ALIGNED)


def plan_graph(graph: StepGraph, own_value: StepNode, isa: Isa, threads: int, *, after: Schedule | None = None) -> Plan:
    """For the graph's problem, whose steps start from that value. The stages of `after` come first."""
    graph.add_steps(own_value)
    return _Planner(graph.results, graph.sizes, graph.problem.saturate).plan(isa, threads, after)


def write_nodes(schedule: Schedule, results: list[tuple[StepNode, View]], sizes: list[int]) -> None:
    """Adds stages that store each node. The nodes are changed on the way."""
    _Planner(results, sizes).plan(schedule.isa, schedule.threads, after=schedule)
    schedule.reuse_scratch()


def plan_fused(problem: Problem, isa: Isa, threads: int) -> Plan:
    graph = StepGraph(problem)
    return plan_graph(graph, graph.inputs[0], isa, threads)


def plan_reduction(problem: Problem, *, op: str, axes: Collection[int], isa: Isa, threads: int) -> Plan:
    """For a problem whose own value is that reduction of its first input."""
    graph = StepGraph(problem)
    return plan_graph(graph, graph.reduced(op, graph.inputs[0], axes), isa, threads)
