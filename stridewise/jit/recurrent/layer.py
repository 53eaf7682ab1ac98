"""The pieces of work that `plan` puts loops around, and the memory that passes between them.

Steps are counted in the order in which a direction visits them. A backward direction just sees x and the result
through reversed views.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from ..._symbolic import possibly
from ...definitions.rnn import CELLS, RecurrenceDetails, slots_of
from ...primitives.dtypes import INT64
from ...primitives.problem import Problem
from ..elementwise.emit import emit
from ..schedule import Block, Expr, Schedule, odd_lines, round_up, scaled, single, whole
from ..views import Epilogue, View, blank, copy_to, dense_view, epilogue_of, input_view, number_view
from .gates import (
    CARRIED,
    GATED,
    HIDDEN_BIASES,
    INPUT_BIASES,
    PEEPHOLES,
    Gates,
    GatesArguments,
    SumsWords,
    parameter_words,
)
from .rounding import RoundToBytes, RoundToBytesArguments
from .weights import GateGroup, LayerWeights, Units, groups_of


class Part(NamedTuple):
    """What a task works on."""

    direction: int
    items: Block
    """Of the batch."""


class TimeStep(NamedTuple):
    number: Expr
    parity: Expr
    """The number modulo 2."""
    place: Expr
    """Of its projection, among the reserved steps."""


class _Memory(NamedTuple):
    """One direction's, for the items of a part."""

    states: View
    """As (plane, item, unit). `gates.py` names the planes."""
    parameters: View
    """The biases and the peepholes, as (row, unit)."""
    lengths: View
    projected: dict[GateGroup, View]
    """The sums of the input's product, with a row for each step and item."""


class Layer:
    def __init__(self, schedule: Schedule, problem: Problem) -> None:
        """Adds the stages that pack the weights."""
        self._schedule, self._problem, self._dtype = schedule, problem, problem.accumulator
        self._details, self._slots = problem.details_as(RecurrenceDetails), slots_of(problem)
        self._kind, self._steps, self._size = (
            CELLS[self._details.cell],
            problem.inputs[0].shape[0],
            problem.dst.shape[-1],
        )
        self.groups = groups_of(problem, schedule.isa)
        steps, batch, _ = problem.inputs[0].shape
        self._of_input = LayerWeights(schedule, problem, 1, groups=self.groups, rows=steps * batch)
        self._of_hidden = LayerWeights(schedule, problem, 2, groups=self.groups, rows=batch)
        self._memory: list[_Memory] = []
        self._scratches: dict[Hashable, Expr] = {}

    def _scratch(self, purpose: Hashable, size: int) -> Expr:
        """A plan may have the same work in several branches, which need only one piece of memory."""
        if purpose not in self._scratches:
            self._scratches[purpose] = self._schedule.scratch(size)
        return self._scratches[purpose]

    def reserve(self, *, items: int, steps: int, shared: bool) -> None:
        """Sets memory aside for parts of that many items, with the input's product for that many steps."""
        schedule, directions = self._schedule, len(self._details.backwards)
        if shared:
            self._memory = [self._new_memory(schedule.shared, items=items, steps=steps) for _ in range(directions)]
        else:
            self._memory = [self._new_memory(schedule.scratch, items=items, steps=steps)] * directions

    def _new_memory(self, allocate: Callable[[int], Expr], *, items: int, steps: int) -> _Memory:
        dtype, size, weights = self._dtype, self._size, self._of_input
        pitch = odd_lines(size * dtype.itemsize) // dtype.itemsize
        shapes = [(GATED + 1, items, pitch), (PEEPHOLES + 3, pitch)]
        states, parameters = [dense_view(allocate(math.prod(x) * dtype.itemsize), x, dtype) for x in shapes]
        projected = {
            group: weights.sums(group, allocate(steps * items * weights.row_bytes(group, size)), size)
            for group in self.groups
        }
        return _Memory(states, parameters, dense_view(allocate(items * INT64.itemsize), [items], INT64), projected)

    def _given(self, name: str, part: Part) -> View | None:
        """The part's direction of an input."""
        if name not in self._slots:
            return None
        view = input_view(self._problem, self._slots[name])
        return view.at([single(part.direction)]).pick(range(1, len(view.steps)))

    def _time(self, part: Part, step: Expr) -> Expr:
        return self._steps - 1 - step if self._details.backwards[part.direction] else step

    def _result(self, part: Part, time: Expr, units: Block) -> Epilogue:
        """As (item, unit)."""
        place = [single(time), single(part.direction), part.items, units]
        return epilogue_of(self._problem).at(place).map(lambda view: view.pick((2, 3)))

    def start(self, part: Part) -> None:
        """Copies the first states and the small inputs to working memory. What is absent, or padding, is zero."""
        schedule, memory, size = self._schedule, self._memory[part.direction], self._size
        units, zero = whole(size), number_view(0, self._dtype, 2)
        padded = whole(round_up(size, schedule.isa.lanes(self._dtype)))

        def fill(target: View, rows: Block, source: View | None) -> None:
            if source is None or possibly(padded.size > size):
                emit(schedule, [rows, padded], zero, copy_to(target))
            if source:
                emit(schedule, [rows, units], source, Epilogue(self._dtype, (), [target]))

        for name, plane in [("h0", 0), ("c0", CARRIED)][: self._kind.states]:
            given = self._given(name, part)
            fill(_plane(memory, plane), part.items, given and given.at([part.items]))
        rows = [("b_ih", INPUT_BIASES, self._kind.gates), ("b_hh", HIDDEN_BIASES, self._kind.gates)]
        for name, first, count in rows + [("peepholes", PEEPHOLES, 3)] * ("peepholes" in self._slots):
            given = self._given(name, part)
            by_gate = given and given._replace(steps=(given.steps[0] * size, given.steps[0]))
            fill(memory.parameters.at([single(first)]), whole(count), by_gate)
        if "lengths" in self._slots:
            lengths = input_view(self._problem, self._slots["lengths"]).at([part.items])
            emit(schedule, [part.items], lengths, copy_to(memory.lengths))

    def inputs(self, part: Part, steps: Block) -> Iterator[tuple[View, Block]]:
        """A loop over blocks of the features. Yields each, after a copy of it with a row for each step and item."""
        schedule, weights, dtype, items = self._schedule, self._of_input, self._dtype, part.items
        x = input_view(self._problem, 0).at([single(self._time(part, steps.start)), items])
        x = x._replace(steps=(-x.steps[0], *x.steps[1:])) if self._details.backwards[part.direction] else x
        pitch = odd_lines(weights.depth_block * dtype.itemsize)
        step_bytes = items.limit * pitch
        copy = View(self._scratch("x", steps.limit * step_bytes), (step_bytes, pitch, dtype.itemsize), dtype)
        spare = whole(items.limit)._replace(start=items.size, size=items.limit - items.size)
        with schedule.loop(whole(weights.depth), weights.depth_block) as depth:
            if weights.depth:
                emit(schedule, [steps, items, depth], x.at([single(0), single(0), depth]), Epilogue(dtype, (), [copy]))
                with schedule.when(spare.size):  # the last part may have fewer items
                    emit(
                        schedule, [steps, spare, depth], number_view(0, dtype, 3), copy_to(copy.at([single(0), spare]))
                    )
            yield copy.pick((1, 2)), depth

    def project(self, part: Part, x: View, *, steps: Block, depth: Block, place: Expr, units: Units) -> None:
        """Multiplies a block of `inputs` by its weights. The sums are kept from that place among the reserved steps."""
        rows = scaled(steps, part.items.limit)
        for group in self.groups:
            sums = self._projected(part, group, place=place, units=units.block)
            self._of_input.multiply(group, x, rows=rows, depth=depth, units=units, sums=sums)

    def _projected(self, part: Part, group: GateGroup, *, place: Expr, units: Block) -> View:
        return self._memory[part.direction].projected[group].at([single(place * part.items.limit), single(0), units])

    def factor(self, part: Part, group: GateGroup, step: TimeStep) -> View:
        """What a step multiplies by the group's weights, as (item, unit)."""
        state = _plane(self._memory[part.direction], GATED if group.first else step.parity)
        if not self._details.rounds_hidden:
            return state
        rounded = self._scratch("rounded", part.items.limit * state.steps[0])
        arguments = RoundToBytesArguments(
            rows=part.items.size, units=self._size, pitch=state.steps[0], source=state.address, target=rounded
        )
        self._schedule.call(RoundToBytes(self._schedule.isa, self._dtype), arguments)
        return state._replace(address=rounded)

    def advance(self, part: Part, group: GateGroup, factor: View, *, step: TimeStep, units: Units) -> None:
        """One step of some units."""
        schedule, weights, items, memory = self._schedule, self._of_hidden, part.items, self._memory[part.direction]
        block, itemsize, time = units.block, self._dtype.itemsize, self._time(part, step.number)
        address = self._scratch(group, items.limit * weights.row_bytes(group, block.limit))
        sums = weights.sums(group, address, block.limit)
        with schedule.loop(whole(weights.depth), weights.depth_block) as depth:
            weights.multiply(group, factor.at([single(0), depth]), rows=items, depth=depth, units=units, sums=sums)
        result = self._result(part, time, block)
        output = result.dst
        direct = not result.steps and output.dtype == self._dtype and output.steps[1] == itemsize
        if not direct:
            shape = items.limit, block.limit
            output = dense_view(self._scratch("output", math.prod(shape) * itemsize), shape, self._dtype)
        planes = step.parity, 1 - step.parity, CARRIED, GATED
        hidden, following, carried, gated = [_plane(memory, each).at([single(0), block]).address for each in planes]
        arguments = GatesArguments(
            rows=items.size, units=block.size, pitch=memory.parameters.steps[0],
            parameters=memory.parameters.at([single(0), block]).address,
            hidden=hidden, next_hidden=following, carried=carried, gated=gated,
            output=output.address, output_step=output.steps[0], lengths=memory.lengths.address, time=time,
        )  # fmt: skip
        self._call_gates(group, arguments, [self._projected(part, group, place=step.place, units=block), sums])
        if not direct and group is self.groups[-1]:
            emit(schedule, [items, block], output, result)

    def _call_gates(self, group: GateGroup, arguments: GatesArguments, sums: Sequence[View]) -> None:
        functions = self._details.functions(self._dtype)
        kernel = Gates(
            self._schedule.isa,
            self._dtype,
            self._details.cell,
            first_gate=group.first,
            run=group.run,
            functions=tuple([tuple(map(blank, steps)) for steps in functions]),
            gate_places=self._details.gate_places,
            peephole_places=self._details.peephole_places if "peepholes" in self._slots else (),
            has_lengths="lengths" in self._slots,
        )
        words = [word for view in sums for word in SumsWords(view.address, *view.steps)]
        self._schedule.call(kernel, arguments, [*words, *parameter_words(functions)])

    def finish(self, part: Part) -> None:
        """Stores the final states."""
        units, memory = whole(self._size), self._memory[part.direction]
        for index, plane in enumerate([self._steps % 2, CARRIED][: self._kind.states]):
            result = self._result(part, self._steps + index, units)
            emit(self._schedule, [part.items, units], _plane(memory, plane), result)


def _plane(memory: _Memory, plane: Expr) -> View:
    return memory.states.at([single(plane)]).pick((1, 2))
