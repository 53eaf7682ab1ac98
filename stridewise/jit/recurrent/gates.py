"""The element-wise part of a step: from the sums of the gates to the next state.

Each lane is a hidden unit. All rows in working memory are padded to whole vectors, so only the output has a tail.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...primitives.dtypes import DType
from ...primitives.memory import Dims
from ...primitives.problem import Step
from ..codegen import access, operations
from ..codegen.builder import Builder, Record
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from ..views import words_of

_Function = Callable[[Value], Value]

_VECTORS_AT_ONCE = 2
"""An activation is one long chain of instructions, so a single vector leaves most units idle. On Zen 5 two save a
quarter of the time of an LSTM of 32 units, and four save no more."""
CARRIED, GATED = 2, 3
"""The planes of the states, after two that hold the hidden state in turn. The first is an LSTM's cell state. A GRU
that resets first keeps its update gate there between its two products, and in the other the reset hidden state."""
INPUT_BIASES, HIDDEN_BIASES, PEEPHOLES = 0, 4, 8
"""The first rows of the parameters, which have a row for each gate."""


class SumsWords(NamedTuple):
    """The steps are as `weights.Weights.sums` has them."""

    address: Address
    row_step: int
    gate_step: int
    unit_step: int


class GatesArguments(NamedTuple):
    """Followed by the `SumsWords` of the input and of the hidden state, and then by the activations' parameters."""

    rows: Expr
    units: Expr
    pitch: int
    """The bytes from row to row of the states and of the parameters."""
    parameters: Address
    hidden: Address
    next_hidden: Address
    carried: Address
    gated: Address
    output: Address
    output_step: int
    lengths: Address
    time: Expr


def parameter_words(functions: Sequence[Sequence[Step]]) -> list[Any]:
    return [words_of(each, step.dtype)[0] for steps in functions for step in steps for each in step.parameters]


class Gates(NamedTuple):
    isa: Isa
    dtype: DType
    cell: str
    first_gate: int
    """Of those whose sums it gets."""
    run: int
    """How many units of one gate lie together in the sums."""
    functions: tuple[tuple[Step, ...], ...]
    """The activations, with their parameters' values blanked out."""
    gate_places: Dims
    peephole_places: Dims
    """As in `RecurrenceDetails`. The second is empty if there are no peepholes."""
    has_lengths: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(GatesArguments), self.isa.lanes(self.dtype)
        sums = k.record(SumsWords, args.tail)
        functions, args = self._functions(k, sums[2].address_), _read_now(args, GatesArguments)
        sources = [_read_now(sums[side], SumsWords) for side in (0, 1)]
        vectors, row, unit = args.rows * ((args.units + lanes - 1) // lanes), k.variable(0), k.variable(0)
        with k.loop(0, vectors, _VECTORS_AT_ONCE) as first:
            places = []
            for index in range(1, _VECTORS_AT_ONCE + 1):
                places.append((row.value, unit.value))
                following = unit.value + (first + index < vectors).choose(k.integer(lanes), 0)  # the last is repeated
                wraps = following >= args.units
                row.value, unit.value = wraps.choose(row.value + 1, row.value), wraps.choose(0, following)
            units = _Units(k, self, args, sources=sources, places=places)
            hidden = getattr(units, self.cell.removeprefix("coupled_"))(*functions)
            if hidden is not None:
                units.finish(hidden)
        return k.finish()

    def _functions(self, k: Builder, words: Value) -> list[_Function]:
        """The activations, with their parameters read from that address on."""
        lanes, addresses = (
            self.isa.lanes(self.dtype) * _VECTORS_AT_ONCE,
            (words + offset for offset in itertools.count(0, WORD)),
        )

        def bound(step: Step) -> tuple[Step, list[Value]]:
            return step, [k.load(next(addresses), self.dtype).splat(lanes) for _ in step.parameters]

        return [partial(_activated, k, list(map(bound, steps))) for steps in self.functions]


def _activated(k: Builder, steps: list[tuple[Step, list[Value]]], x: Value) -> Value:
    made = [x]
    for step, parameters in steps:
        made.append(operations.apply(k, step, [made[-back] for back in step.reads], parameters))
    return made[-1]


def _read_now(record: Record, layout: Any) -> Any:
    """A record's fields as values. LLVM would otherwise load each again after every store."""
    return layout._make([getattr(record, name) for name in layout._fields])


class _Units:
    """A few vectors of hidden units, joined into one. It has a method for each cell, which gives the next hidden state.

    A vector may be there twice, so nothing is loaded after it has been stored.
    """

    def __init__(
        self, k: Builder, kernel: Gates, args: Any, *, sources: list[Any], places: list[tuple[Value, Value]]
    ) -> None:
        """`places` has each vector's row and its first unit."""
        self._k, self._kernel, self._args, self._sources, self._places = k, kernel, args, sources, places
        self._lanes, self._itemsize = k.isa.lanes(kernel.dtype), kernel.dtype.itemsize
        self._offsets = [row * args.pitch + unit * self._itemsize for row, unit in places]
        self._live = None
        if kernel.has_lengths:
            self._live = joined(
                [(args.time < k.load(args.lengths + row * WORD)).splat(self._lanes) for row, _ in places]
            )

    def _load(self, start: Value, offsets: list[Value]) -> Value:
        return joined([self._k.load(start + offset, self._kernel.dtype, self._lanes) for offset in offsets])

    def _parameter(self, row: int) -> Value:
        start = self._args.parameters + self._args.pitch * row
        return self._load(start, [unit * self._itemsize for _, unit in self._places])

    def _state(self, plane: Value) -> Value:
        return self._load(plane, self._offsets)

    def _store(self, plane: Value, state: Value) -> None:
        for offset, vector in zip(self._offsets, state.split(self._lanes)):
            self._k.store(plane + offset, vector)

    def _advance(self, old: Value, target: Value, new: Value) -> None:
        """An item that has ended keeps its state."""
        self._store(target, new if self._live is None else self._live.choose(new, self._state(old)))

    def _sum(self, side: int, gate: int) -> Value:
        source, place, offsets = self._sources[side], self._kernel.gate_places[gate], []
        for row, unit in self._places:
            within = unit % self._kernel.run if self._kernel.run > self._lanes else 0
            offsets.append(row * source.row_step + (unit - within) * source.unit_step + within * self._itemsize)
        sums = self._load(source.address + source.gate_step * (place - self._kernel.first_gate), offsets)
        return sums + self._parameter((INPUT_BIASES, HIDDEN_BIASES)[side] + place)

    def _both(self, gate: int) -> Value:
        return self._sum(0, gate) + self._sum(1, gate)

    def _blended(self, new: Value, update: Value) -> Value:
        return (self._state(self._args.hidden) - new).times_plus(update, new)

    def rnn(self, function: _Function) -> Value:
        return function(self._both(0))

    def gru(self, gate: _Function, candidate: _Function) -> Value:
        reset, update = gate(self._both(0)), gate(self._both(1))
        return self._blended(candidate(reset.times_plus(self._sum(1, 2), self._sum(0, 2))), update)

    def reset_first_gru(self, gate: _Function, candidate: _Function) -> Value | None:
        args = self._args
        if self._kernel.first_gate:
            return self._blended(candidate(self._both(2)), self._state(args.carried))
        reset, update = gate(self._both(0)), gate(self._both(1))
        self._store(args.gated, reset * self._state(args.hidden))
        self._store(args.carried, update)
        return None

    def lstm(self, gate: _Function, candidate: _Function, squash: _Function) -> Value:
        def peeping(which: int, peephole: int, cell: Value) -> Value:
            total = self._both(which)
            if places := self._kernel.peephole_places:
                total = cell.times_plus(self._parameter(PEEPHOLES + places[peephole]), total)
            return gate(total)

        carried = self._args.carried
        old = self._state(carried)
        admitted = peeping(0, 0, old)
        kept = peeping(1, 1, old) if self._kernel.cell == "lstm" else 1 - admitted
        cell = admitted.times_plus(candidate(self._both(2)), kept * old)
        shown = peeping(3, 2, cell)
        self._advance(carried, carried, cell)
        return shown * squash(cell)

    def finish(self, hidden: Value) -> None:
        args = self._args
        self._advance(args.hidden, args.next_hidden, hidden)
        output = hidden if self._live is None else self._live.choose(hidden, 0)
        for (row, unit), vector in zip(self._places, output.split(self._lanes)):
            address = args.output + row * args.output_step + unit * self._itemsize
            access.store(self._k, [(address, vector)], (args.units - unit).at_most(self._lanes))
