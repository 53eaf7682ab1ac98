"""Short Fourier transforms in registers. Real and imaginary parts have vectors of their own, so nothing is shuffled."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...primitives.dtypes import DType
from ..codegen.builder import Builder
from ..codegen.values import Value


class Point(NamedTuple):
    """A complex number in each lane. In memory, the vector of imaginary parts follows that of the real ones."""

    real: Value
    imag: Value

    def plus(self, other: Point) -> Point:
        return Point(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Point) -> Point:
        return Point(self.real - other.real, self.imag - other.imag)

    def times(self, other: Point) -> Point:
        (a, b), (c, d) = self, other
        return Point(a.times_plus(c, -(b * d)), a.times_plus(d, b * c))

    def scaled_plus(self, factor: Value | float, addend: Point) -> Point:
        return Point(self.real.times_plus(factor, addend.real), self.imag.times_plus(factor, addend.imag))

    def scaled(self, factor: Value | float) -> Point:
        return Point(self.real * factor, self.imag * factor)

    def swapped(self) -> Point:
        """That is i times the conjugate. Swapping before and after a linear map conjugates its coefficients."""
        return Point(self.imag, self.real)

    def turned(self, share: int, whole: int) -> Point:
        """Times exp(-2 pi i share / whole)."""
        if 4 * share >= whole:
            return Point(self.imag, -self.real).turned(4 * share - whole, 4 * whole)
        root = cmath.exp(-2j * math.pi * share / whole)
        return self.times(Point(self.real.like(root.real), self.real.like(root.imag))) if share else self


def load_point(k: Builder, address: Value, dtype: DType) -> Point:
    return Point(*[k.load(address + at, dtype, k.isa.lanes(dtype)) for at in (0, k.isa.vector_bytes)])


def store_point(k: Builder, address: Value, point: Point) -> None:
    k.store(address, point.real)
    k.store(address + k.isa.vector_bytes, point.imag)


def transformed(points: Sequence[Point]) -> list[Point]:
    """The discrete Fourier transform, from and to the natural order."""
    size = len(points)
    if size == 2:
        return [points[0].plus(points[1]), points[0].minus(points[1])]
    if size % 2:
        return _of_odd_size(points)
    radix = 4 if size > 4 and size % 4 == 0 else 2
    parts = [transformed(points[first::radix]) for first in range(radix)]
    columns = [
        transformed([part[index].turned(first * index, size) for first, part in enumerate(parts)])
        for index in range(size // radix)
    ]
    return [column[index] for index in range(radix) for column in columns]


def _of_odd_size(points: Sequence[Point]) -> list[Point]:
    """By the definition. Inputs j and -j share their cosines, and so do outputs j and -j."""
    size, others = len(points), range(1, (len(points) + 1) // 2)
    sums, differences = [[combine(points[j], points[-j]) for j in others] for combine in (Point.plus, Point.minus)]
    results = [functools.reduce(Point.plus, sums, points[0])] * size
    for index in others:
        angles = [2 * math.pi * (index * j % size) / size for j in others]
        even, odd = points[0], differences[0].scaled(math.sin(angles[0]))
        for angle, term in zip(angles, sums):
            even = term.scaled_plus(math.cos(angle), even)
        for angle, term in zip(angles[1:], differences[1:]):
            odd = term.scaled_plus(math.sin(angle), odd)
        results[index], results[-index] = even.plus(odd.turned(1, 4)), even.minus(odd.turned(1, 4))
    return results


def transposed(vectors: Sequence[Value], width: int) -> list[Value]:
    """Transposes squares whose elements are `width` lanes, and whose side is the number of vectors.

    Each round swaps one bit of the vector's number with one of the lane's.
    """
    rows, lanes = list(vectors), vectors[0].lanes
    for bit in [1 << power for power in range(len(rows).bit_length() - 1)]:
        lower = [lanes + lane - bit * width if lane & bit * width else lane for lane in range(lanes)]
        upper = [lane + bit * width for lane in lower]
        for row in [row for row in range(len(rows)) if not row & bit]:
            a, b = rows[row], rows[row + bit]
            rows[row], rows[row + bit] = a.shuffle(lower, b), a.shuffle(upper, b)
    return rows
