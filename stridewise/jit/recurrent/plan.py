"""The loops over time. The input's product waits for no state, so it is made for a *chunk* of steps at once:

    for each chunk of steps
      project: the chunk of x times the input's weights           M is steps x items
      for each step
        for each block of units                                   every other step, from the last to the first
          the hidden state times its weights                      M is the items
          `Gates`: the next state, and the output

The sums of at most two chunks exist at a time, so memory does not grow with the sequence. A step starts with the blocks
that the step before ended with, whose weights are still in the cache even if not all fit. `sharing.py` describes the
three ways in which threads share these loops.
"""

from collections.abc import Iterator

from ..._symbolic import minimum, possibly, surely
from ...definitions.rnn import RecurrenceDetails
from ...primitives.problem import Problem
from ..isa import Isa
from ..schedule import Block, Expr, Plan, Schedule, ceil_div, part_of, whole
from .layer import Layer, Part, TimeStep
from .sharing import LayerSizes, Sharing, Way, choose_sharing, cycles_on_one_core, sizes_of
from .weights import GateGroup, Units


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    sizes = sizes_of(problem, isa)
    schedule = Schedule(isa, threads, cycles_on_one_core(sizes, isa))
    sharing = choose_sharing(
        sizes, isa, schedule.threads, whole_batch=problem.details_as(RecurrenceDetails).rounds_hidden
    )
    loops = _Loops(schedule, Layer(schedule, problem), sizes=sizes, sharing=sharing)
    {Way.APART: loops.apart, Way.IN_STEP: loops.in_step, Way.AHEAD: loops.ahead}[sharing.way]()
    return schedule.plan()


class _Loops:
    """Its generators are loops of the plan: the body of a `for` over one is written inside those."""

    def __init__(self, schedule: Schedule, layer: Layer, *, sizes: LayerSizes, sharing: Sharing) -> None:
        self._schedule, self._layer, self._sizes, self._sharing = schedule, layer, sizes, sharing
        self._chunk, self._batch, self._units = sizes.chunk(sharing.items), whole(sizes.batch), whole(sizes.units)

    def _parts(self, direction: Block, items: Block) -> Iterator[Part]:
        """The body is written for each direction, and runs for the one that the block is."""
        for each in range(self._sizes.directions):
            with self._schedule.when(direction.start + 1 - each, each + 1 - direction.start):
                yield Part(each, items)

    def _stage_of_directions(self) -> Iterator[Part]:
        with self._schedule.tasks((self._sizes.directions, 1)) as (direction,):
            yield from self._parts(direction, self._batch)

    def _blocks(self, part: Part, units: Block, backwards: bool = False) -> Iterator[Units]:
        """Those of a task's units. Only the block that ends all the units counts as the last."""
        schedule, step = self._schedule, self._sharing.block
        count = ceil_div(units.limit, step)
        if surely(count == 1):
            yield Units(part.direction, units)
            return
        with schedule.loop(whole(count), 1) as number:
            start = (count - 1 - number.start if backwards else number.start) * step
            with schedule.block_at(self._units, units.start + start, step) as block:
                yield Units(part.direction, block, backwards)

    def _project(self, part: Part, *, steps: Block, place: Expr, units: Block) -> None:
        for x, depth in self._layer.inputs(part, steps):
            for block in self._blocks(part, units):
                self._layer.project(part, x, steps=steps, depth=depth, place=place, units=block)

    def _step(self, part: Part, group: GateGroup, step: TimeStep, *, units: Block) -> None:
        factor, turns_back = self._layer.factor(part, group, step), possibly(self._sharing.block < units.limit)
        for backwards, condition in [(False, 1 - step.parity), (True, step.parity)] if turns_back else [(False, 1)]:
            with self._schedule.when(condition):
                for block in self._blocks(part, units, backwards):
                    self._layer.advance(part, group, factor, step=step, units=block)

    def _steps(self, part: Part, chunk: Block, place: Expr = 0) -> None:
        """All of a chunk whose projection starts at that place."""
        with self._schedule.loop(chunk, 2) as pair, self._schedule.loop(pair, 1) as parity:
            at = pair.start + parity.start
            step = TimeStep(chunk.start + at, parity=parity.start, place=place + at)
            for group in self._layer.groups:
                self._step(part, group, step, units=self._units)

    def apart(self) -> None:
        schedule, layer, sizes = self._schedule, self._layer, self._sizes
        layer.reserve(items=self._sharing.items, steps=minimum(self._chunk, sizes.steps), shared=False)
        with schedule.tasks((sizes.directions, 1), (sizes.batch, self._sharing.items)) as (direction, items):
            for part in self._parts(direction, items):
                layer.start(part)
                if sizes.steps:
                    with schedule.loop(whole(sizes.steps), self._chunk) as chunk:
                        self._project(part, steps=chunk, place=0, units=self._units)
                        self._steps(part, chunk)
                layer.finish(part)

    def in_step(self) -> None:
        schedule, layer, sizes = self._schedule, self._layer, self._sizes
        layer.reserve(items=sizes.batch, steps=minimum(self._chunk, sizes.steps), shared=True)
        for part in self._stage_of_directions():
            layer.start(part)
        with schedule.repeating(sizes.steps):
            for group in layer.groups:
                with (
                    schedule.tasks((sizes.directions, 1), (sizes.units, self._sharing.units)) as (direction, units),
                    schedule.turn_in(sizes.steps, self._chunk) as chunk,
                    schedule.turn_in(self._chunk, 1) as at,
                    schedule.turn_in(2, 1) as parity,
                ):
                    for part in self._parts(direction, self._batch):
                        if group is layer.groups[0]:
                            with schedule.when(at.first):
                                self._project(part, steps=chunk, place=0, units=units)
                        step = TimeStep(chunk.start + at.start, parity=parity.start, place=at.start)
                        self._step(part, group, step, units=units)
        for part in self._stage_of_directions():
            layer.finish(part)

    def ahead(self) -> None:
        """In each turn, a direction's first task runs the steps of the chunk before, and the others project."""
        schedule, layer, sizes, length = self._schedule, self._layer, self._sizes, self._chunk
        chunks, piece = ceil_div(sizes.steps, length), sizes.piece(schedule.threads)
        layer.reserve(items=sizes.batch, steps=2 * length, shared=True)
        with (
            schedule.repeating(chunks),
            schedule.tasks((sizes.directions, 1), (1 + ceil_div(length, piece), 1)) as (direction, task),
            schedule.turn_in(chunks, 1) as turn,
            schedule.turn_in(2, 1) as parity,
        ):
            chunk, start = part_of(turn, sizes.steps, length), (task.start - 1) * piece
            for part in self._parts(direction, self._batch):
                with schedule.when(task.first, chunk.first):
                    layer.start(part)
                with schedule.when(task.first, chunk.start):
                    self._steps(part, whole(length)._replace(start=chunk.start - length), (1 - parity.start) * length)
                with schedule.when(task.start), schedule.block_at(chunk, start, piece) as steps:
                    self._project(part, steps=steps, place=parity.start * length + start, units=self._units)
        done = (chunks - 1) * length
        for part in self._stage_of_directions():
            self._steps(part, whole(sizes.steps - done)._replace(start=done), (chunks - 1) % 2 * length)
            layer.finish(part)
