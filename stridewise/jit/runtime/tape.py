"""Formulas as instructions on an array of words, and the generated code that runs them.

A program for a range of sizes is the ordinary program of one size, with a tape that rewrites the words which depend on
the sizes. The tape also checks the guards, so it fails for sizes that the program does not serve.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._symbolic.formulas import OPERATIONS, Formula
from ...primitives.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from ..codegen.builder import Builder
from ..codegen.values import ADDRESS, Value, ir
from ..schedule import WORD

_OPCODES = {name: number for number, name in enumerate([*OPERATIONS, "copy", "require"])}


class Instruction(NamedTuple):
    """The last four are offsets of words. "require" writes nothing, and fails unless `a` equals `b`."""

    opcode: int
    target: int
    a: int
    b: int = 0
    c: int = 0


def word_of(number: float) -> int:
    """A float is held as its bits."""
    return struct.unpack("=q", struct.pack("=d", number))[0] if isinstance(number, float) else int(number)


class Assembler:
    """Appends constants and intermediate results to `words`, and names each by its offset in bytes."""

    def __init__(self, words: list[int]) -> None:
        self._words = words
        self._offsets: dict[Any, int] = {}
        self.instructions: list[int] = []

    def reserve(self, count: int = 1, word: int = 0) -> int:
        self._words += [word] * count
        return (len(self._words) - count) * WORD

    def expect(self, brought: Sequence[tuple[int, Any]]) -> None:
        """Declares the words that the caller fills in before each run, as (offset, what it is).

        The first mention of a variable defines it. Any other number is checked, and None is not.
        """
        for offset, number in brought:
            if isinstance(number, Formula) and number.op == "variable":
                self._offsets.setdefault(number.key, offset)
        for offset, number in brought:
            if number is not None and self.offset_of(number) != offset:
                self._add("require", 0, offset, self.offset_of(number))

    def require(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for a, b in pairs:
            self._add("require", 0, self.offset_of(a), self.offset_of(b))

    def store(self, offset: int, number: Any) -> None:
        self._add("copy", offset, self.offset_of(number))

    def offset_of(self, number: Any) -> int:
        """The word that holds a number or a formula. Adds the instructions that compute it, if it is new."""
        if not isinstance(number, Formula):
            word = word_of(number)
            if word not in self._offsets:
                self._offsets[word] = self.reserve(1, word)
            return self._offsets[word]
        waiting = [number]  # a stack, since a deep model makes long chains
        while waiting:
            formula = waiting[-1]
            if formula.key in self._offsets:
                waiting.pop()
            elif missing := [each for each in _parts(formula) if each.key not in self._offsets]:
                waiting += missing
            else:
                self._offsets[formula.key] = self._compute(formula)
        return self._offsets[number.key]

    def _add(self, op: str, target: int, *operands: int) -> int:
        self.instructions += (_OPCODES[op], target, *operands, 0, 0)[: len(Instruction._fields)]
        return target

    def _compute(self, formula: Any) -> int:
        if formula.op != "polynomial":
            operands = [self.offset_of(each) for each in formula.operands]
            return self._add(formula.op, self.reserve(), *operands)
        terms = dict(formula.operands)
        total = self.offset_of(terms.pop((), 0))
        for monomial, coefficient in terms.items():
            product, *middle, last = map(self.offset_of, [coefficient, *[formula.trace.atoms[n] for n in monomial]])
            for factor in middle:
                product = self._add("multiply_add", self.reserve(), product, factor, self.offset_of(0))
            total = self._add("multiply_add", self.reserve(), product, last, total)
        return total


def _parts(formula: Any) -> list[Formula]:
    if formula.op == "polynomial":
        return [formula.trace.atoms[number] for monomial, _ in formula.operands for number in monomial]
    return [each for each in formula.operands if isinstance(each, Formula)]


def evaluator(beside: Builder) -> Builder:
    """Adds evaluate(words, first instruction, end of the instructions), which returns whether all guards hold.

    It also fails on an overflow, or a divisor that is not positive.
    """
    k = Builder(beside.isa, (ADDRESS,) * 3, BOOL, beside)
    words, at = k.parameters[0], k.variable(k.parameters[1])

    def fail_if(condition: Value) -> None:
        with k.when(condition, likely=False):
            k.leave(k.constant(0, BOOL))

    with k.repeat(lambda: at.value.differs(k.parameters[2])):
        instruction = k.record(Instruction, at.value)
        at.value, target = instruction.tail, words + instruction.target
        a, b, c = (k.load(words + offset) for offset in (instruction.a, instruction.b, instruction.c))
        done = k.function.append_basic_block()
        switch = k.code.switch(instruction.opcode.raw, done)
        for op, opcode in _OPCODES.items():
            k.code.position_at_end(k.function.append_basic_block())
            switch.add_case(ir.IntType(64)(opcode), k.code.block)
            if op == "require":
                fail_if(a.differs(b))
            else:
                result = _result(k, op, a, b, c, fail_if)
                k.store(target, result.cast("zext", INT64) if result.dtype.itemsize < WORD else result)
            k.code.branch(done)
        k.code.position_at_end(done)
    k.leave(k.constant(1, BOOL))
    return k


def _result(k: Builder, op: str, a: Value, b: Value, c: Value, fail_if: Any) -> Value:
    def checked(operation: Any, left: Value, right: Value) -> Value:
        outcome = operation(left.raw, right.raw)
        fail_if(Value(k.code, k.code.extract_value(outcome, 1), BOOL))
        return Value(k.code, k.code.extract_value(outcome, 0), INT64)

    if op.startswith("real_") or op in ("floor", "to_single", "single_bits"):
        op, a, b = op.removeprefix("real_"), a.bits_as(FLOAT64), b.bits_as(FLOAT64)
    if op in ("quotient", "remainder"):
        fail_if(b <= 0)
        quotient = Value(k.code, k.code.sdiv(a.raw, b.raw), INT64)
        quotient = (quotient * b > a).choose(quotient - 1, quotient)
        return quotient if op == "quotient" else a - quotient * b
    if op == "gcd":
        larger, smaller = k.variable(a), k.variable(b)
        with k.repeat(lambda: smaller.value > 0):
            larger.value, smaller.value = smaller.value, larger.value % smaller.value
        return larger.value
    if op == "floor":
        fail_if(~(abs(a) < 2.0**62))
        nearer_zero = a.cast("fptosi", INT64)
        return (nearer_zero.cast("sitofp", FLOAT64) > a).choose(nearer_zero - 1, nearer_zero)
    return {
        "multiply_add": lambda: checked(k.code.sadd_with_overflow, checked(k.code.smul_with_overflow, a, b), c),
        "minimum": lambda: a.at_most(b),
        "maximum": lambda: a.at_least(b),
        "less": lambda: a < b,
        "at_most": lambda: a <= b,
        "equal": lambda: a.equals(b),
        "differs": lambda: a.differs(b),
        "choose": lambda: a.differs(0).choose(b, c),
        "to_real": lambda: a.cast("sitofp", FLOAT64),
        "add": lambda: a + b,
        "subtract": lambda: a - b,
        "multiply": lambda: a * b,
        "divide": lambda: a / b,
        "root": lambda: a.intrinsic("sqrt"),
        "to_single": lambda: a.cast("fptrunc", FLOAT32).cast("fpext", FLOAT64),
        "single_bits": lambda: a.cast("fptrunc", FLOAT32).bits_as(INT32),
        "copy": lambda: a,
    }[op]()
