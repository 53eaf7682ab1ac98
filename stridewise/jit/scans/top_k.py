"""Plans `top_k`, and has its kernel.

A heap holds the best k so far, with the worst of them at its root. Whole vectors are compared with that one, so most
elements cost a fraction of a cycle, and none more than log k steps. The numbers here are estimates.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._symbolic import maximum
from ...definitions.top_k import TopKDetails
from ...primitives import dtypes
from ...primitives.dtypes import INT32, INT64, DType
from ...primitives.problem import Problem
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, ir
from ..elementwise.emit import emit
from ..isa import Isa
from ..schedule import NOTHING, WORD, Address, Expr, Plan, Schedule, whole
from ..views import dense_view
from .lines import each_block_of_lines

_CYCLES_PER_ELEMENT, _CYCLES_PER_RESULT = 0.25, 100
_BUFFERED_RESULTS = 1 << 12
"""What is found before the post-ops run on it, unless one line has more."""


class BestOfLinesArguments(NamedTuple):
    lines: Expr
    length: int
    wanted: int
    heap: Address
    source: Address
    source_line_step: int
    source_step: int
    target: Address
    target_line_step: int
    target_step: int


class _Ranked(NamedTuple):
    key: Value
    place: Value

    def is_worse_than(self, other: "_Ranked") -> Value:
        return (self.key < other.key) | (self.key.equals(other.key) & (self.place > other.place))


_ENTRY_BYTES = 2 * WORD


class _Heap:
    def __init__(self, k: Builder, address: Value) -> None:
        self._k, self._address = k, address

    def __getitem__(self, slot: Value | int) -> _Ranked:
        at = self._address + slot * _ENTRY_BYTES
        return _Ranked(self._k.load(at), self._k.load(at + WORD))

    def __setitem__(self, slot: Value, candidate: _Ranked) -> None:
        for word, value in enumerate(candidate):
            self._k.store(self._address + slot * _ENTRY_BYTES + word * WORD, value)

    def sink(self, candidate: _Ranked, slot: Value | int, size: Value) -> None:
        """Puts it in the place of `slot`'s, and moves it down until no child is worse."""
        k = self._k
        hole, end = k.variable(slot), k.variable(size)
        with k.repeat(lambda: hole.value * 2 + 1 < end.value):
            left = hole.value * 2 + 1
            right = (left + 1).at_most(size - 1)
            child = left + (convert(self[right].is_worse_than(self[left]), INT64))
            with k.either(self[child].is_worse_than(candidate)) as (deeper, settled):
                with deeper:
                    self[hole.value] = self[child]
                    hole.value = child
                with settled:
                    end.value = k.integer(0)
        self[hole.value] = candidate


class BestOfLines(NamedTuple):
    isa: Isa
    source: DType
    dense: bool
    largest: bool

    @property
    def _key_dtype(self) -> DType:
        return INT64 if self.source.itemsize > 4 else INT32

    def _key(self, value: Value) -> Value:
        """A signed integer that is greater for a better value. Both zeros have one key, and so do all NaNs."""
        dtype, limits = self._key_dtype, np.iinfo(self._key_dtype)
        if dtypes.kind(self.source) == "f":
            value = convert(value, dtypes.widened(self.source))
            bits = value.bits_as(dtype)
            key = value.differs(value).choose(limits.max, (bits < 0).choose(-(bits & limits.max), bits))
        elif self.source.kind == "u" and self.source.itemsize == dtype.itemsize:
            key = value.bits_as(dtype) ^ limits.min
        else:
            key = convert(value, dtype)
        return key if self.largest else ~key

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(BestOfLinesArguments)
        heap, count, step = _Heap(k, args.heap), args.wanted, args.source_step
        with k.loop(0, args.lines) as line:
            source, target = args.source + line * args.source_line_step, args.target + line * args.target_line_step

            def candidate(place: Value) -> _Ranked:
                return _Ranked(convert(self._key(k.load(source + place * step, self.source)), INT64), place)

            with k.loop(0, count) as done:
                heap.sink(candidate(count - 1 - done), count - 1 - done, count)
            with k.loop(count, args.length, self.isa.lanes(self._key_dtype)) as start:
                keys = self._keys(k, source + start * step, step=step, left=args.length - start)
                hopeful = k.variable(_bits_of(k, keys, above=heap[0].key, left=args.length - start))
                with k.repeat(lambda: hopeful.value.differs(0)):
                    bits = hopeful.value
                    hopeful.value = bits & (bits - 1)
                    new = candidate(start + (~bits & (bits - 1)).intrinsic("ctpop"))
                    with k.when(new.key > heap[0].key):
                        heap.sink(new, 0, count)
            with k.loop(0, count) as done:
                last = count - 1 - done
                k.store(target + last * args.target_step, heap[0].place)
                heap.sink(heap[last], 0, last)
        return k.finish()

    def _keys(self, k: Builder, address: Value, *, step: Value, left: Value) -> Value:
        lanes = self.isa.lanes(self._key_dtype)
        if not self.dense:
            return self._key(access.gather(k, address, step, self.source, lanes, left.at_most(lanes)))
        vector = k.variable(k.constant(0, self.source, lanes))
        with k.either(left >= lanes) as branches:
            for branch, count in zip(branches, (None, left)):
                with branch:
                    vector.value = access.load(k, address, self.source, lanes, count)
        return self._key(vector.value)


def _bits_of(k: Builder, keys: Value, *, above: Value, left: Value) -> Value:
    """A bit for each of the first `left` lanes whose key is above that one."""
    mask = keys > convert(above, keys.dtype).splat(keys.lanes)
    bits = Value(k.code, k.code.zext(k.code.bitcast(mask.raw, ir.IntType(keys.lanes)), ir.IntType(64)), INT64)
    return bits & ((k.integer(1) << left.at_most(keys.lanes)) - 1)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    if 0 in problem.dst.shape:
        return NOTHING
    (axis, largest), shape = problem.details_as(TopKDetails), problem.inputs[0].shape
    count = problem.dst.shape[axis]
    cycles = math.prod(shape) * _CYCLES_PER_ELEMENT + math.prod(problem.dst.shape) * _CYCLES_PER_RESULT
    schedule = Schedule(isa, threads, cycles)
    with each_block_of_lines(schedule, problem, axis) as (lines, x, epilogue):
        buffered = epilogue.dst.dtype != INT64
        with schedule.loop(lines, maximum(_BUFFERED_RESULTS // count, 1)) as some:
            x, epilogue = x.at([some]), epilogue.at([some])
            target = epilogue.dst
            if buffered:
                target = dense_view(schedule.scratch(some.limit * count * WORD), (some.limit, count), INT64)
            arguments = BestOfLinesArguments(
                lines=some.size,
                length=shape[axis],
                wanted=count,
                heap=schedule.scratch(count * _ENTRY_BYTES),
                source=x.address,
                source_line_step=x.steps[0],
                source_step=x.steps[1],
                target=target.address,
                target_line_step=target.steps[0],
                target_step=target.steps[1],
            )
            schedule.call(BestOfLines(isa, x.dtype, x.steps[1] == x.dtype.itemsize, largest), arguments)
            if buffered or epilogue.steps:
                emit(schedule, [some, whole(count)], target, epilogue)
    return schedule.plan()
