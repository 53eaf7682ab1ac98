"""Finds the best few elements of a line, for `top_k` and for suppression.

Vectors of keys are compared with a *bar*, and those that reach it join a buffer. When that is full it is sorted and its
worse half dropped, which raises the bar. So most elements of a long line cost a fraction of a cycle.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._symbolic import minimum
from ...primitives import dtypes
from ...primitives.dtypes import INT32, INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Variable
from ..codegen.conversion import convert
from ..codegen.values import Value, call_external, ir
from ..isa import Isa
from ..schedule import WORD, Address, Schedule
from .sorting import Ratings, key_of, rating_of, unit_of

_VECTORS_AT_ONCE = 4
"""Share one branch on whether any key reaches the bar."""


def _words(dtype: DType, length: int) -> int:
    return 2 if dtype.itemsize > 4 or length >= 2**32 else 1


class Ranking(NamedTuple):
    """The part of a kernel's description that says how it reads and orders elements."""

    dtype: DType
    dense: bool
    """Whether the elements of a vector are next to each other."""
    words: int
    """Of a `Rating`."""
    largest: bool
    nan_wins: bool

    @classmethod
    def of(cls, dtype: DType, *, step: int, length: int, largest: bool, nan_wins: bool) -> "Ranking":
        return cls(dtype, bool(step == dtype.itemsize), _words(dtype, length), largest=largest, nan_wins=nan_wins)

    @property
    def key_dtype(self) -> DType:
        return INT64 if self.dtype.itemsize > 4 else INT32

    def key(self, value: Value) -> Value:
        """A signed integer that is greater for a better value. Both zeros have one key, and so do all NaNs."""
        dtype, limits = self.key_dtype, np.iinfo(self.key_dtype)
        if dtypes.kind(self.dtype) == "f":
            value = convert(value, dtypes.widened(self.dtype))
            bits = value.bits_as(dtype)
            key = (bits < 0).choose(limits.min - bits, bits)
            return value.differs(value).choose(limits.max if self.nan_wins else limits.min, self._signed(key))
        if self.dtype.kind == "u" and self.dtype.itemsize == dtype.itemsize:
            return self._signed(value.bits_as(dtype) ^ limits.min)
        return self._signed(convert(value, dtype))

    def _signed(self, key: Value) -> Value:
        return key if self.largest else ~key

    def keys(self, k: Builder, address: Value, *, step: Value, lanes: int, left: Value | None = None) -> Value:
        """Of a vector of elements, or of the `left` that there are if those are fewer."""

        def read(count: Value | None) -> Value:
            if self.dense:
                return access.load(k, address, self.dtype, lanes, count)
            return access.gather(k, address, step, self.dtype, lanes, count)

        if left is None:
            return self.key(read(None))
        vector = k.variable(k.constant(0, self.dtype, lanes))
        with k.either(left >= lanes) as branches:
            for branch, count in zip(branches, (None, left)):
                with branch:
                    vector.value = read(count)
        return self.key(vector.value)

    def above(self, key: Value) -> Value:
        """The bar that only better keys reach. For the best key there is none, and that itself must do."""
        return key.at_most(np.iinfo(self.key_dtype).max - 1) + 1

    def lowest_bar(self, k: Builder) -> Value:
        return k.constant(np.iinfo(self.key_dtype).min, self.key_dtype)

    def buffer(self, schedule: Schedule, *, length: int, wanted: int) -> tuple[Address, int]:
        """Scratch memory for `rank`, and the bytes between the arrays of its words."""
        pitch = (minimum(4 * wanted, length) + 3 * unit_of(schedule.isa)) // 8 * 8 * WORD
        return schedule.scratch(self.words * pitch), pitch

    def ratings(self, k: Builder, buffer: Value, pitch: Value) -> Ratings:
        return Ratings(k, [buffer + pitch * word for word in range(self.words)])


class RankedLine(NamedTuple):
    address: Value
    step: Value
    length: Value


def _compresses(isa: Isa) -> bool:
    """Whether one instruction moves the chosen lanes of a vector to its start."""
    return isa.vector_bytes == 64 and "avx512f" in isa.features


def _bits_of(mask: Value) -> Value:
    code = mask.code
    return Value(code, code.zext(code.bitcast(mask.raw, ir.IntType(mask.lanes)), ir.IntType(64)), INT64)


def _append(ratings: Ratings, count: Variable, *, keys: Value, chosen: Value, start: Value) -> None:
    """Adds the chosen lanes' ratings. It may overwrite a vector after them."""
    k, words, lanes = ratings.k, len(ratings.arrays), ratings.k.isa.lanes(INT64)
    if _compresses(k.isa):
        for index, (part, mask) in enumerate(zip(keys.split(lanes), chosen.split(lanes))):
            places = start.splat(lanes) + k.constant([index * lanes + lane for lane in range(lanes)], INT64, lanes)
            name, zeros = "llvm.x86.avx512.mask.compress.v8i64", places.like(0).raw
            moved = [
                call_external(k.code, name, zeros.type, x.raw, zeros, mask.raw) for x in rating_of(part, places, words)
            ]
            ratings.store(count.value, [Value(k.code, each, INT64) for each in moved])
            count.value += _bits_of(mask).intrinsic("ctpop")
        return
    left, held = k.variable(_bits_of(chosen)), k.stack(k.isa.vector_bytes)
    k.store(held, keys)
    with k.repeat(lambda: left.value.differs(0)):
        lane = (~left.value & (left.value - 1)).intrinsic("ctpop")
        ratings.store(
            count.value, rating_of(k.load(held + lane * keys.dtype.itemsize, keys.dtype), start + lane, words)
        )
        count.value += 1
        left.value &= left.value - 1


def _worst_of_last(k: Builder, ranking: Ranking, line: RankedLine, count: Value) -> Value:
    """A bar that at least `count` keys reach. Without it, all the keys of a rising line would join the buffer."""
    lanes = k.isa.lanes(ranking.key_dtype)
    worst = k.variable(~ranking.lowest_bar(k).splat(lanes))
    with k.loop(line.length - ((count + (lanes - 1)) & -lanes), line.length, lanes) as start:
        worst.value = worst.value.at_most(
            ranking.keys(k, line.address + start * line.step, step=line.step, lanes=lanes)
        )
    return worst.value.fold(Value.at_most)


def rank(ratings: Ratings, ranking: Ranking, line: RankedLine, *, wanted: Value, bar: Value) -> Value:
    """Leaves the best of the elements whose keys reach `bar` in `ratings`, sorted. Returns how many, up to `wanted`."""
    k, (address, step, length) = ratings.k, line
    lanes, unit = k.isa.lanes(ranking.key_dtype), unit_of(k.isa)
    count, in_order, kept, raised = k.variable(0), k.variable(0), k.variable(unit), k.variable(bar)
    with k.repeat(lambda: kept.value < wanted):
        kept.value *= 2
    with k.when(length > 2 * kept.value):
        raised.value = bar.at_least(_worst_of_last(k, ranking, line, wanted))
    keys_at: Callable[..., Value] = functools.partial(ranking.keys, k, step=step, lanes=lanes)
    with k.loop(0, length, _VECTORS_AT_ONCE * lanes) as group:
        end = group + _VECTORS_AT_ONCE * lanes
        stop = k.variable(end.at_most(length))
        with k.when(end <= length):
            step_or_size = ranking.dtype.itemsize if ranking.dense else step
            vectors = [keys_at(address + (group + each * lanes) * step_or_size) for each in range(_VECTORS_AT_ONCE)]
            hopeful = (functools.reduce(Value.at_least, vectors) >= raised.value.splat(lanes)).any()
            stop.value = hopeful.choose(end, group)
        with k.loop(group, stop.value, lanes) as start:
            keys = keys_at(address + start * step, left=length - start)
            chosen = (keys >= raised.value.splat(lanes)) & access.first_lanes(k, (length - start).at_most(lanes), lanes)
            _append(ratings, count, keys=keys, chosen=chosen, start=start)
            with k.when(count.value > 2 * kept.value - lanes, likely=False):
                ratings.sort(count.value, in_order.value)
                count.value = in_order.value = kept.value
                raised.value = ranking.above(convert(key_of(ratings.load(wanted - 1)), ranking.key_dtype))
    with k.when(count.value > in_order.value):
        ratings.sort(count.value, in_order.value)
    return count.value.at_most(wanted)
