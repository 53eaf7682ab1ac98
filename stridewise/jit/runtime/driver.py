"""The driver, which runs the loops of every plan. `linker` lays out the words that it reads."""

from typing import NamedTuple

from ...primitives.dtypes import INT64
from ..codegen.builder import Builder
from ..codegen.values import ADDRESS, Value
from ..isa import BASELINE, Isa
from ..schedule import REGISTERS, TASK, WORD, Address, Expr


class LoopArguments(NamedTuple):
    total: Expr
    step: int
    register: int
    """The first of four, which get each block's start, its size, and whether it is the first and the last."""
    task_divisor: int
    """If not 0, the loop has only one turn: the block that the task's number, divided by this, stands for."""
    body: Address
    calls: int


class CallHead(NamedTuple):
    """Followed by the constant of each argument, and then by each `CallTerm`."""

    kernel: Address
    arguments: int
    terms: int


class CallTerm(NamedTuple):
    """Adds a register times a factor to an argument."""

    argument: int
    register: int
    factor: int


def _make_calls(k: Builder, first: Value, count: Value, registers: Value) -> None:
    arguments, following = registers + REGISTERS * WORD, k.variable(first)
    with k.loop(0, count):
        call = k.record(CallHead, following.value)
        kernel, size, term_bytes = call.kernel, call.arguments * WORD, call.terms * (len(CallTerm._fields) * WORD)
        with k.loop(0, size, WORD) as at:
            k.store(arguments + at, k.load(call.tail + at))
        with k.loop(0, term_bytes, len(CallTerm._fields) * WORD) as at:
            term = k.record(CallTerm, call.tail + size + at)
            argument = arguments + term.argument * WORD
            k.store(argument, k.load(argument) + k.load(registers + term.register * WORD) * term.factor)
        following.value = call.tail + size + term_bytes
        k.call(kernel, arguments, registers)


class Driver(NamedTuple):
    """Runs one `LoopArguments`. It has a kernel's signature, so that an inner loop is just another call."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, ADDRESS))
        loop, registers = k.arguments(LoopArguments), k.parameters[1]
        # All are read now, since the calls in the body put their own arguments in the same place.
        total, step, body, calls, block = loop.total, loop.step, loop.body, loop.calls, registers + loop.register * WORD
        first, stop = k.variable(0), k.variable(total)
        with k.when(loop.task_divisor.differs(0)):
            first.value = k.load(registers + TASK * WORD) // loop.task_divisor % ((total + step - 1) // step) * step
            stop.value = first.value + 1
        with k.loop(first.value, stop.value, step) as start:
            left = total - start
            is_first, is_last = start.equals(0).cast("zext", INT64), (left <= step).cast("zext", INT64)
            for index, word in enumerate((start, left.at_most(step), is_first, is_last)):
                k.store(block + index * WORD, word)
            _make_calls(k, body, calls, registers)
        return k.finish()


DRIVER = Driver()
