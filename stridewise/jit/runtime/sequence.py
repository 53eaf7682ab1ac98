"""Runs linked programs one after another, on addresses that are offsets from a few bases."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..codegen.builder import Builder
from ..codegen.values import ADDRESS
from ..isa import BASELINE, Isa
from ..schedule import FIRST_LOCAL, WORD, Address
from .compiler import load
from .entry import stage_runner
from .pool import nanoseconds

_TICK_BITS = 26


class Binding(NamedTuple):
    register: int
    base: int
    offset: int


class _Item(NamedTuple):
    """Followed by its bindings."""

    program: Address
    bindings: int


class _Runner(NamedTuple):
    """run(first item, end of the items, bases) returns where to go on, or null if memory is short.

    It returns early about sixteen times a second, so that Python can see to signals such as Ctrl-C.
    """

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS,) * 3, ADDRESS)
        run_stages, registers = stage_runner(k), k.stack(FIRST_LOCAL * WORD)
        at, end, bases = k.variable(k.parameters[0]), k.parameters[1], k.parameters[2]
        began = nanoseconds(k) >> _TICK_BITS
        with k.repeat(lambda: at.value.differs(end)):
            item = k.record(_Item, at.value)
            with k.loop(0, item.bindings) as index:
                binding = k.record(Binding, item.tail)[index]
                k.store(registers + binding.register * WORD, k.load(bases + binding.base * WORD) + binding.offset)
            with k.when(~k.call(run_stages, item.program, registers), likely=False):
                k.leave(k.constant(0, ADDRESS))
            at.value = k.record(Binding, item.tail)[item.bindings].address_
            with k.when((nanoseconds(k) >> _TICK_BITS).differs(began), likely=False):
                k.leave(at.value)
        return k.finish(end)


@cache
def _runner() -> Any:
    code = load(_Runner())
    function = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 4)(code.address)  # which releases the GIL
    function.code = code  # type: ignore[attr-defined]
    return function


class Programs:
    def __init__(self, items: Sequence[tuple[np.ndarray, Sequence[Binding]]]) -> None:
        """Each item is a launcher's program with the addresses of its tensors, which the caller keeps alive."""
        words: list[int] = []
        for program, bindings in items:
            words += _Item(program.ctypes.data, len(bindings))
            for binding in bindings:
                words += binding
        self._programs = [program for program, _ in items]
        self._words, self._run = np.array(words, np.int64), _runner()
        self._start = self._words.ctypes.data
        self._end = self._start + self._words.nbytes

    def run(self, bases: ctypes.Array[ctypes.c_int64]) -> None:
        at = self._start
        while at != self._end:
            at = self._run(at, self._end, bases)
            if at is None:
                raise MemoryError("a primitive's working memory cannot be allocated")
