"""Runs linked programs one after another, on tensors whose sizes and places follow from the inputs' sizes.

A run has a frame of words to itself. The entry reads the inputs' sizes into the frame, works out all other sizes with a
tape, and allocates the outputs. The runner then takes the items in turn. Each has a list of programs to choose from,
and goes back to Python if none of them fits.
"""

import ctypes
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...primitives.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value
from ..isa import BASELINE, Isa
from ..schedule import FIRST_LOCAL, WORD, Address
from . import pool, tape
from .compiler import Code
from .entry import (
    OUT_OF_MEMORY,
    REFUSED,
    Program,
    array_of,
    decline_if,
    fitter,
    rank_of,
    restart_on_team,
    set_variable,
    stage_runner,
    type_of_object,
)
from .launcher import resident
from .layouts import immortal
from .results import new_array
from .system import nanoseconds

_TICK_BITS = 26
"""The runner pauses whenever the clock passes a multiple of 2**26 ns, which is 67 ms."""
_SIGNED = [np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)]
ALL, ONE, SKIP = range(3)
"""What the runner is asked: to run all that is left, to run one item, or to pass over one that Python has run."""
FINISHED, PAUSED, NO_PROGRAM, NO_MEMORY = range(4)
"""What it answers."""


class FrameHead(NamedTuple):
    """The head of the words. Fields of type `int` that name a word hold its offset in bytes."""

    none: Address
    array_type: Address
    recycler: Address
    tape_start: Address
    tape_stop: Address
    inputs: int
    first_input: int
    outputs: int
    first_output: int
    items: int
    item_table: Address
    """The address of each item."""
    position: int = 0
    """The number of the next item."""
    turn: int = 0
    """How often the items that repeat have run."""


class InputHead(NamedTuple):
    """What an input must be. Followed by room for its shape, its byte strides, and any values that the plan needs."""

    dtype: Address
    rank: int
    flags: int
    """The NumPy flags that it must have."""
    size: int
    """The size that it must have, if its values are read."""
    elements: int
    width: int
    """Its values are read as this many pieces of this many bytes, each into a word."""
    real: int
    """Whether they are read as floats, and not as signed integers."""
    address: int = 0


class OutputHead(NamedTuple):
    """Followed by the shape and the byte strides."""

    dtype: Address
    rank: int
    address: int = 0


class Item(NamedTuple):
    """One call. Followed by a `Binding` for each of its tensors."""

    first_choice: int
    """The word with the address of its first `OfferedProgram`, or 0."""
    variables: int
    variable_table: Address
    """For each of the call's variables, the offset of the word that holds it."""
    repeats_from: int
    """For the last of some items that repeat, the number of the first; else -1."""
    turns: int
    """The word that says how often they run."""
    bindings: int


class Binding(NamedTuple):
    """Gives a register the address base + offset + turn * turn_step. Those three fields are offsets of words."""

    register: int
    base: int
    offset: int
    turn_step: int


class OfferedProgram(NamedTuple):
    """A link in an item's list of programs. Followed by a (register, address) for each packed constant."""

    next: Address
    program: Address
    derivations: int


def _read_input(k: Builder, frame: Record, expected: Record, given: Value) -> None:
    decline, array = partial(decline_if, k, frame.none), array_of(k, given)
    decline(type_of_object(k, given).differs(frame.array_type))
    flags = k.load(array.field("flags"), INT32).cast("zext", INT64)
    decline(rank_of(k, given).differs(expected.rank) | array.dtype.differs(expected.dtype))
    decline((flags & expected.flags).differs(expected.flags))
    expected.address, size = array.data, k.variable(1)
    with k.loop(0, expected.rank * WORD, WORD) as at:
        k.store(expected.tail + at, k.load(array.shape + at))
        k.store(expected.tail + expected.rank * WORD + at, k.load(array.strides + at))
        size.value *= k.load(array.shape + at)
    decline((expected.elements > 0) & size.value.differs(expected.size))
    with k.loop(0, expected.elements) as index:
        word, at = expected.tail + (2 * expected.rank + index) * WORD, array.data + index * expected.width
        for dtype in _SIGNED:
            with k.when(expected.width.equals(dtype.itemsize)):
                k.store(word, k.load(at, dtype).cast("sext", INT64))
        with k.when(expected.real.differs(0) & expected.width.equals(FLOAT32.itemsize)):
            k.store(word, k.load(at, FLOAT32).cast("fpext", FLOAT64))


class Enter(NamedTuple):
    """A METH_FASTCALL function whose `self` is a frame. It takes the inputs, and returns a list of new outputs.

    It returns None for inputs that the frame does not serve.
    """

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, ADDRESS, INT64), ADDRESS)
        evaluate, frame = tape.evaluator(k), k.record(FrameHead, array_of(k, k.parameters[0]).data)
        decline_if(k, frame.none, k.parameters[2].differs(frame.inputs))
        following = k.variable(frame.address_ + frame.first_input)
        with k.loop(0, frame.inputs) as index:
            expected = k.record(InputHead, following.value)
            following.value = expected.tail + (2 * expected.rank + expected.elements) * WORD
            _read_input(k, frame, expected, k.load(k.parameters[1] + index * WORD, ADDRESS))
        decline_if(k, frame.none, ~k.call(evaluate, frame.address_, frame.tape_start, frame.tape_stop))
        frame.position = frame.turn = 0

        outputs = k.call("PyList_New", frame.outputs, returns=ADDRESS)
        with k.when(outputs.equals(0), likely=False):
            k.leave(outputs)
        following.value = frame.address_ + frame.first_output
        with k.loop(0, frame.outputs) as index:
            output = k.record(OutputHead, following.value)
            following.value = output.tail + output.rank * (2 * WORD)
            array = new_array(k, frame, output, output.tail + output.rank * WORD)
            with k.when(array.equals(0), likely=False):
                k.call("Py_DecRef", outputs)
                k.leave(array)
            output.address = array_of(k, array).data
            k.call("PyList_SetItem", outputs, index, array, returns=INT32)
        return k.finish(outputs)


def _chooser(beside: Builder) -> Builder:
    """Adds choose(frame, item), which gives the first of the item's choices that fits, or null."""
    fits = fitter(tape.evaluator(beside))
    k = Builder(BASELINE, returns=ADDRESS, beside=beside)
    words, item = k.parameters[0], k.record(Item, k.parameters[1])
    choice = k.variable(k.load(words + item.first_choice, ADDRESS))
    with k.repeat(lambda: choice.value.differs(0)):
        program = k.record(Program, k.record(OfferedProgram, choice.value).program)
        with k.when(program.variables_offset.differs(0)), k.loop(0, item.variables * WORD, WORD) as at:
            set_variable(k, program, at, k.load(words + k.load(item.variable_table + at)))
        with k.when(k.call(fits, program.address_)):
            k.leave(choice.value)
        choice.value = k.record(OfferedProgram, choice.value).next
    k.leave(choice.value)
    return k


def _item_runner(beside: Builder) -> Builder:
    """Adds run_items(frame, request, holder), which goes on from the frame's position."""
    k = Builder(BASELINE, (ADDRESS, INT64, ADDRESS), INT64, beside)
    run_stages, choose, registers = stage_runner(k), _chooser(k), k.stack(FIRST_LOCAL * WORD)
    frame, (_, request, holder), began = k.arguments(FrameHead), k.parameters, nanoseconds(k) >> _TICK_BITS

    def leave_if(condition: Value, answer: int) -> None:
        with k.when(condition, likely=False):
            k.leave(answer)

    def word(offset: Value) -> Value:
        return k.load(frame.address_ + offset)

    def run(item: Record) -> None:
        choice = k.record(OfferedProgram, k.call(choose, frame.address_, item.address_))
        leave_if(choice.address_.equals(0), NO_PROGRAM)
        restart_on_team(k, k.record(Program, choice.program), holder)
        with k.loop(0, choice.derivations * (2 * WORD), 2 * WORD) as at:
            k.store(registers + k.load(choice.tail + at) * WORD, k.load(choice.tail + at + WORD))
        with k.loop(0, item.bindings) as index:
            binding = k.record(Binding, item.tail)[index]
            address = word(binding.base) + word(binding.offset) + frame.turn * word(binding.turn_step)
            k.store(registers + binding.register * WORD, address)
        answer = k.call(run_stages, choice.program, registers, holder)
        leave_if(answer.equals(REFUSED), NO_PROGRAM)  # Python then runs the item, and says what is wrong
        leave_if(answer.equals(OUT_OF_MEMORY), NO_MEMORY)

    going = k.variable(k.constant(1, BOOL))
    with k.repeat(lambda: going.value & (frame.position < frame.items)):
        item = k.record(Item, k.load(frame.item_table + frame.position * WORD, ADDRESS))
        with k.when(request.differs(SKIP)):
            run(item)
        frame.position += 1
        with k.when(item.repeats_from >= 0):
            again = frame.turn + 1 < word(item.turns)
            frame.position, frame.turn = (
                again.choose(item.repeats_from, frame.position),
                again.choose(frame.turn + 1, 0),
            )
        going.value = request.equals(ALL) & (nanoseconds(k) >> _TICK_BITS).equals(began)
    k.leave((frame.position < frame.items).choose(k.integer(PAUSED), FINISHED))
    return k


class _Runner(NamedTuple):
    """run(frame, request). It pauses about sixteen times a second, so that Python can see to signals such as Ctrl-C."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, INT64), INT64)
        holder = pool.new_holder(k)
        answer = k.call(_item_runner(k), *k.parameters, holder)
        pool.give_back(k, holder)
        return k.finish(answer)


def kernels() -> tuple[Code, Code]:
    """The entry and the runner."""
    return resident(Enter()), resident(_Runner())


@cache
def runner(code: Code) -> Any:
    """It releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(immortal(code).address)
