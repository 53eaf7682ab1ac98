"""Writes a fast Fourier transform into a task, in place, as passes over an array of `Point`s.

Take the array as a polynomial in t, and a *piece* of it as the remainder modulo t^n - c. A pass of radix r splits each
piece into r shorter ones, modulo t^(n / r) - u for each r-th root u of c:

    modulo t^8 - 1      a0 a1 a2 a3   a4 a5 a6 a7
    after a pass of 2   modulo t^4 - 1 | modulo t^4 + 1

A piece of length 1 is the polynomial's value at u. All the butterflies of a piece share their twiddles, the powers of
one root. The values end in digit-reversed order, which does not matter to a convolution. The passes go depth first, so
that a piece is finished while it is in L1.

The lanes hold either separate transforms, or consecutive elements of one. Then a last pass splits each point's lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import DType
from .. import isa as machine
from ..isa import Isa
from ..runtime.words import Pointer, to_data
from ..schedule import LINE, Expr, Schedule, whole
from ..views import words_of
from .kernels import LanePass, RadixPass, RadixPassArguments, SpectralProduct, SpectralProductArguments, lane_radices

_ODD_RADICES = 3, 5, 7, 11, 13


def radices_of(points: int, isa: Isa) -> tuple[int, ...] | None:
    """None if `points` has too large a prime factor. A butterfly's points take at most half of the registers."""
    radices = []
    for radix in (*_ODD_RADICES, *[each for each in (8, 4, 2) if 4 * each <= isa.registers]):
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    if radices[-2:] == [8, 2]:
        radices[-2:] = 4, 4
    return tuple(radices) if points == 1 else None


class Transform(NamedTuple):
    isa: Isa
    dtype: DType
    radices: tuple[int, ...]
    """Of the passes across points."""
    within_points: bool = False
    """Whether the lanes are consecutive elements. There must be as many points as lanes, or a multiple."""
    phase: float = 0
    """The whole is taken modulo t^n - exp(-2 pi i phase)."""

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.radices) * 2 * self.isa.vector_bytes

    @property
    def length(self) -> int:
        return math.prod(self.radices) * (self.isa.lanes(self.dtype) if self.within_points else 1)


def of_one_line(isa: Isa, dtype: DType, length: int, phase: float = 0) -> Transform:
    """With consecutive elements in the lanes. `length` is a power of two, and at least the square of the lanes."""
    radices = radices_of(length // isa.lanes(dtype), isa)
    assert radices
    return Transform(isa, dtype, radices, within_points=True, phase=phase)


def table_of(numbers: np.ndarray, dtype: DType) -> Pointer:
    """The address of a copy that starts on a cache line, and lives as long as the programs that use it."""
    size = numbers.size * dtype.itemsize
    memory = np.zeros(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    memory[start : start + size].view(dtype)[:] = numbers.ravel()
    return to_data(memory, start)


def _powers(phases: np.ndarray, radix: int) -> tuple[np.ndarray, np.ndarray]:
    """For pieces with these phases: their twiddles, and the phases of their parts along a further axis."""
    roots = phases[..., None] / radix
    angles = 2 * np.pi * roots * np.arange(1, radix)
    return np.stack([np.cos(angles), -np.sin(angles)], axis=-1), roots + np.arange(radix) / radix


@lru_cache(maxsize=2)
def _twiddles(transform: Transform) -> tuple[Pointer, list[int]]:
    """All the passes' tables, and the offset in bytes at which each starts and the last ends."""
    lanes, phases, tables = transform.isa.lanes(transform.dtype), np.array(transform.phase), []
    for radix in transform.radices:
        table, phases = _powers(phases, radix)
        tables.append(table)
    if transform.within_points:
        radices = lane_radices(lanes)
        phases, rows = phases.reshape(-1, radices[0]), []
        for radix in radices:  # to [points at a time][twiddle][real or imaginary][lane]
            table, phases = _powers(phases, radix)
            pieces = table.reshape(len(table), -1, 2 * (radix - 1)).swapaxes(1, 2)
            rows.append(pieces.repeat(lanes // pieces.shape[-1], axis=-1))
        tables.append(np.concatenate(rows, axis=1))
    starts = np.cumsum([0, *[table.size * transform.dtype.itemsize for table in tables]]).tolist()
    return table_of(np.concatenate([[], *map(np.ravel, tables)]), transform.dtype), starts


class Spectra(NamedTuple):
    """Those of some channels, of a signal and of a filter."""

    signals: Expr
    filters: Expr
    channels: int = 1
    channel_step: int = 1


class Transformer:
    def __init__(self, schedule: Schedule, transform: Transform) -> None:
        self._schedule, self._transform, (self._table, self._starts) = schedule, transform, _twiddles(transform)

    def forward(self, points: Expr) -> None:
        self._write(points, inverse=False)

    def correlate(self, spectra: Spectra, target: Expr) -> None:
        """Writes the cyclic cross-correlation, summed over the channels. `target` may be the one signal."""
        isa, dtype = self._transform[:2]
        (scale,) = words_of(1 / self._transform.length, dtype)

        def multiply(offset: Expr, size: int) -> None:
            arguments = SpectralProductArguments(
                target=target + offset, size=size, channels=spectra.channels, channel_step=spectra.channel_step,
                signals=spectra.signals + offset, filters=spectra.filters + offset, scale=scale,
            )  # fmt: skip
            self._schedule.call(SpectralProduct(isa, dtype), arguments)

        self._write(target, inverse=True, prepare=multiply)

    def _write(self, points: Expr, *, inverse: bool, prepare: Callable[[Expr, int], None] | None = None) -> None:
        """`prepare` takes the offset and the size of each piece that fits L1, before any pass over it."""
        schedule, transform, (isa, dtype, radices) = self._schedule, self._transform, self._transform[:3]
        point_bytes = 2 * isa.vector_bytes
        smallest = point_bytes * (isa.lanes(dtype) if transform.within_points else 1)

        def run_pass(level: int, piece: Expr, size: int) -> None:
            """Over the `piece`-th `size` bytes."""
            start, stop = self._starts[level : level + 2]
            offset = start + piece * ((stop - start) * size // transform.size)
            arguments = RadixPassArguments(points=points + piece * size, size=size, table=self._table, offset=offset)
            if level == len(radices):
                return schedule.call(LanePass(isa, dtype, inverse), arguments)
            part_bytes = math.prod(radices[level + 1 :]) * point_bytes
            schedule.call(RadixPass(isa, dtype, radices[level], inverse), arguments._replace(part_bytes=part_bytes))

        def descend(level: int, piece: Expr, size: int) -> None:
            if 2 * size <= machine.host_caches().l1 or level == len(radices) or size // radices[level] % smallest:
                if prepare:
                    prepare(piece * size, size)
                for each in sorted(range(level, len(radices) + transform.within_points), reverse=inverse):
                    run_pass(each, piece, size)
                return
            if not inverse:
                run_pass(level, piece, size)
            with schedule.loop(whole(radices[level]), 1) as part:
                descend(level + 1, piece * radices[level] + part.start, size // radices[level])
            if inverse:
                run_pass(level, piece, size)

        descend(0, 0, transform.size)
