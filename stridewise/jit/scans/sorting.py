"""Sorts ranked elements, best first, with a bitonic network on vectors. No branch depends on the data.

Every comparison of this form of the network moves the better rating to the lower position. So it can stop at any count,
as if the worst of all ratings followed.

A *unit* is a few vectors of ratings. The stages within a unit run in registers, and the others pass over memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT64
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import ADDRESS, Value
from ..isa import Isa
from ..schedule import WORD

_UNIT_VECTORS = 4
"""Enough independent work to hide a shuffle's latency, and few enough for AVX2's registers."""
_LOW_HALF, _WORST = 2**32 - 1, int(np.iinfo(INT64).min)

Rating = Sequence[Value]
"""A key and a place as one or two int64, or as vectors of those. The greater is the better, and no two are equal."""


def rating_of(key: Value, place: Value, words: int) -> Rating:
    """Of equal keys, the one at the lower place is the better. In one word, each has 32 bits."""
    key = convert(key, INT64)
    return [key << 32 | (place ^ _LOW_HALF)] if words == 1 else [key, ~place]


def key_of(rating: Rating) -> Value:
    return rating[0] >> 32 if len(rating) == 1 else rating[0]


def place_of(rating: Rating) -> Value:
    return ~rating[0] & _LOW_HALF if len(rating) == 1 else ~rating[1]


def worst_rating(k: Builder, words: int) -> Rating:
    return [k.constant(_WORST, INT64, k.isa.lanes(INT64))] * words


def better_and_worse(a: Rating, b: Rating) -> tuple[Rating, Rating]:
    if len(a) == 1:
        return [a[0].intrinsic("smax", b[0])], [a[0].intrinsic("smin", b[0])]
    wins = (a[0] > b[0]) | (a[0].equals(b[0]) & (a[1] > b[1]))
    return list(map(wins.choose, a, b)), list(map(wins.choose, b, a))


def unit_of(isa: Isa) -> int:
    """Its ratings."""
    return _UNIT_VECTORS * isa.lanes(INT64)


class Ratings(NamedTuple):
    """In memory, with an array for each word."""

    k: Builder
    arrays: Sequence[Value]

    def load(self, position: Value, lanes: int = 0) -> Rating:
        return [self.k.load(each + position * WORD, INT64, lanes) for each in self.arrays]

    def store(self, position: Value, rating: Rating) -> None:
        for array, word in zip(self.arrays, rating):
            self.k.store(array + position * WORD, word)

    def load_unit(self, position: Value) -> list[Rating]:
        lanes = self.k.isa.lanes(INT64)
        return [self.load(position + index * lanes, lanes) for index in range(_UNIT_VECTORS)]

    def store_unit(self, position: Value, unit: Sequence[Rating]) -> None:
        for index, rating in enumerate(unit):
            self.store(position + index * self.k.isa.lanes(INT64), rating)

    def sort(self, count: Value, in_order: Value) -> None:
        """Sorts the first `count`, and overwrites a unit after them.

        The first `in_order` are sorted already. That is 0, or a unit times a power of two.
        """
        k, words = self.k, len(self.arrays)
        self.store_unit(count, [worst_rating(k, words)] * _UNIT_VECTORS)
        k.call(k.helper("sort", (INT64, INT64, *[ADDRESS] * words), _write_sort), count, in_order, *self.arrays)


def _stage(vectors: Sequence[Rating], pattern: int) -> list[Rating]:
    """Compares the ratings at each two positions whose exclusive or is `pattern`."""
    lanes, result = vectors[0][0].lanes, list(vectors)
    across, within = divmod(pattern, lanes)

    def partners(rating: Rating) -> Rating:
        return [word.shuffle([lane ^ within for lane in range(lanes)]) for word in rating] if within else rating

    for index, rating in enumerate(vectors):
        if index <= index ^ across:
            better, worse = better_and_worse(rating, partners(vectors[index ^ across]))
            if across:
                result[index], result[index ^ across] = better, partners(worse)
            else:
                picks = [lane + lanes * (lane > lane ^ within) for lane in range(lanes)]
                result[index] = [first.shuffle(picks, second) for first, second in zip(better, worse)]
    return result


def _stages_from(vectors: list[Rating], distance: int) -> list[Rating]:
    """Those at that distance, at half of it, and so on."""
    return _stages_from(_stage(vectors, distance), distance // 2) if distance else vectors


def _write_sort(k: Builder) -> None:
    count, in_order, *arrays = k.parameters
    ratings, unit = Ratings(k, arrays), unit_of(k.isa)

    def pass_over_memory(start: Value, distance: Value, *, mirrored: bool) -> None:
        """A mirrored stage compares each run of that length with the next one reversed."""
        upper = k.variable(start | distance)
        with k.repeat(lambda: upper.value < count):
            lower = upper.value ^ (2 * distance - unit if mirrored else distance)
            both = _stage(ratings.load_unit(lower) + ratings.load_unit(upper.value), 2 * unit - 1 if mirrored else unit)
            ratings.store_unit(lower, both[:_UNIT_VECTORS])
            ratings.store_unit(upper.value, both[_UNIT_VECTORS:])
            upper.value = (upper.value + unit) | distance

    with k.loop(in_order, count, unit) as position:
        vectors = ratings.load_unit(position)
        for length in [2**power for power in range(unit.bit_length() - 1)]:
            vectors = _stages_from(_stage(vectors, 2 * length - 1), length // 2)
        ratings.store_unit(position, vectors)
    run = k.variable(unit)  # the length of the sorted runs, which each turn merges in pairs
    with k.repeat(lambda: run.value < count):
        start, distance = (run.value < in_order).choose(in_order, 0), k.variable(run.value >> 1)
        pass_over_memory(start, run.value, mirrored=True)
        with k.repeat(lambda: distance.value >= unit):
            pass_over_memory(start, distance.value, mirrored=False)
            distance.value >>= 1
        with k.loop(start, count, unit) as position:
            ratings.store_unit(position, _stages_from(ratings.load_unit(position), unit // 2))
        run.value *= 2
