"""Moves a real block of `jit:fft` into and out of the layout of a transform.

The block's first half becomes the real parts, and its second half the imaginary ones. Both kernels see every element,
so they also look out for trouble. They compare *sizes*: a float's bits without the sign, as an integer. Those are in
the order of the magnitudes, with NaN above infinity.
"""

import math
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import INT64, DType
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr


def size_type(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def size_of(value: Value) -> Value:
    return abs(value).bits_as(size_type(value.dtype))


def infinite_size(dtype: DType) -> int:
    return int(np.array(math.inf, dtype).view(size_type(dtype)))


class ToPointsArguments(NamedTuple):
    source: Address
    elements: Expr
    """Zeros make up the rest of the block."""
    points: Address
    size: int
    """In bytes."""
    level: Address
    """A size. Without `limited`, the largest one is stored here."""


class ToPoints(NamedTuple):
    isa: Isa
    dtype: DType
    limited: bool = False
    """Whether what is larger than the level becomes zero."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, step = k.arguments(ToPointsArguments), self.dtype, self.isa.vector_bytes
        lanes, sizes, half = self.isa.lanes(dtype), size_type(dtype), args.size >> 1
        level = k.variable(k.load(args.level, sizes).splat(lanes) if self.limited else k.constant(0, sizes, lanes))

        def put(address: Value, vector: Value) -> None:
            if self.limited:
                vector = (size_of(vector) > level.value).choose(0, vector)
            else:
                level.value = level.value.at_least(size_of(vector))
            k.store(address, vector)

        source, points, count = args.source, args.points, args.elements
        full = ((count * dtype.itemsize - half) & -step).at_least(0)
        with k.loop(0, full, step) as at:
            put(points + at * 2, k.load(source + at, dtype, lanes))
            put(points + at * 2 + step, k.load(source + half + at, dtype, lanes))
        with k.loop(full, half, step) as at:
            for part, start in enumerate((at, half + at)):
                left = (count - start // dtype.itemsize).at_least(0).at_most(lanes)
                put(points + at * 2 + part * step, access.load(k, source + start, dtype, lanes, left))
        if not self.limited:
            k.store(args.level, level.value.fold(Value.at_least))
        return k.finish()


class FromPointsArguments(NamedTuple):
    points: Address
    size: int
    """In bytes."""
    target: Address
    register: int


class FromPoints(NamedTuple):
    """Leaves 1 in a register of the plan if any element is NaN or infinite, and else 0."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, dtype, step = k.arguments(FromPointsArguments), self.dtype, self.isa.vector_bytes
        lanes, points, target, half = self.isa.lanes(dtype), args.points, args.target, args.size >> 1
        largest = k.variable(k.constant(0, size_type(dtype), lanes))
        with k.loop(0, half, step) as at:
            real, imag = [k.load(points + at * 2 + offset, dtype, lanes) for offset in (0, step)]
            largest.value = largest.value.at_least(size_of(real).at_least(size_of(imag)))
            k.store(target + at, real)
            k.store(target + half + at, imag)
        spoilt = (largest.value >= infinite_size(dtype)).any()
        k.store(k.parameters[1] + args.register * WORD, spoilt.cast("zext", INT64))
        return k.finish()
