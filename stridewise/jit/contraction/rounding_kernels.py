"""The kernels that round float32 factors to scaled int16. `rounding.py` explains the scheme."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...primitives.dtypes import FLOAT32, INT32
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value, folds
from ..isa import Isa
from ..schedule import Address, Expr

INT16 = np.dtype("int16")
LONGEST_SEGMENT = 512
ROW_NORM, COLUMN_NORM, LARGEST = 32750, 65500, 32760
"""The Euclidean norms that a segment is scaled to, and the limit on one element. Rounding 512 elements adds up to 12 to
a norm, and 32,762 x 65,512 is under 2**31. A's norm is under the limit, which spares it the search for a maximum."""
_SHARE_UNIT, _LEAST_GAIN = 2.0**50, 2.0**-112
"""Shares are multiplied by the first before they are squared, so that one of 2**-110 does not vanish."""
_SIZE, _SUBNORMAL = FLOAT32.itemsize, float(np.finfo(FLOAT32).smallest_subnormal)
_ROWS_AT_ONCE = 4
"""They share the loads of the gains, a square root and a division, and hide the latency of each other's sums."""
_USUAL_SQUARES = 2.0**-80, 2.0**100
_LIFT, _DROP, _INFINITE = 2.0**90, 2.0**-80, 2.0**60
"""A row whose sum of squares is not within `_USUAL_SQUARES` is measured again, times `_LIFT` or `_DROP`. An infinity
then counts as `_INFINITE`, which is far more than a finite row's norm can be."""


def _rounded_bits(values: Value, factor: Value) -> Value:
    """The low 16 bits of each lane are the nearest integer to the product. At 1.5 * 2**23 a float has no fraction."""
    return values.times_plus(factor, 1.5 * 2**23).bits_as(INT32)


def _reciprocal(scale: Value) -> Value:
    return (scale > 0).choose(scale.like(1) / scale, 0)


class RowArguments(NamedTuple):
    rows: Expr
    depth: Expr
    source: Address
    source_step: int
    gains: Address
    target: Address
    target_step: int


class RoundRows(NamedTuple):
    """Rounds dense rows of A. A row's bits do not depend on the other rows."""

    isa: Isa
    segment: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, target = k.arguments(RowArguments), k.variable(0)
        with k.loop(0, args.rows, _ROWS_AT_ONCE) as first:
            rows = [(first + index).at_most(args.rows - 1) for index in range(_ROWS_AT_ONCE)]
            sources = [args.source + row * args.source_step for row in rows]
            targets = [args.target + row * args.target_step for row in rows]
            target.value = k.integer(0)
            with k.loop(0, args.depth, self.segment) as start:
                length = (args.depth - start).at_most(self.segment)
                _RowSegments(
                    k, sources=[source + start * _SIZE for source in sources], gains=args.gains + start * _SIZE,
                    targets=[each + target.value for each in targets], length=length,
                ).round()  # fmt: skip
                target.value += self.segment * INT16.itemsize + _SIZE
        return k.finish()


class _RowSegments:
    """One segment of a few rows. What is worked out for each row is in one lane of a short vector."""

    def __init__(self, k: Builder, *, sources: list[Value], gains: Value, targets: list[Value], length: Value) -> None:
        self._k, self._sources, self._gains, self._targets, self._length = k, sources, gains, targets, length
        self._lanes = k.isa.lanes(FLOAT32)

    def round(self) -> None:
        squares, (least, most) = self._squares(), _USUAL_SQUARES
        with self._k.either((~(squares > least) | (squares > most)).fold(Value.__or__)) as (unusual, usual):
            with usual:
                scales = squares.intrinsic("sqrt") * (1 / ROW_NORM)
                self._store(scales, factors=scales.like(1) / scales)
            with unusual:
                shifts = (squares > most).choose(_DROP, (squares > least).choose(squares.like(1), _LIFT))
                squares = self._squares(shifts)
                scales = squares.intrinsic("sqrt") * (1 / ROW_NORM) / shifts
                scales += (squares > 0).choose(scales.like(_SUBNORMAL), 0)  # a subnormal scale must be rounded up
                # One infinity gives its sign to the products. With several, those could be NaN, and all are made so.
                infinite = (squares < 2 * _INFINITE**2).choose(scales.like(math.inf), math.nan)
                stored = (squares >= _INFINITE**2).choose(infinite, scales)
                self._store(stored, factors=_reciprocal(scales * shifts), shifts=shifts)

    def _each_vector(self, visit: Callable[[Value, list[Value], Value | None], None], shifts: Value | None) -> None:
        """Gives `visit` a place along K, each row's vector there times the gains, and the lanes that exist."""
        k, lanes, length = self._k, self._lanes, self._length

        def step(place: Value, count: Value | None) -> None:
            gains = access.load(k, self._gains + place * _SIZE, FLOAT32, lanes, count)
            rows = [access.load(k, row + place * _SIZE, FLOAT32, lanes, count) * gains for row in self._sources]
            if shifts is not None:
                rows = [row * shifts.shuffle([index] * lanes) for index, row in enumerate(rows)]
                rows = [row.at_most(_INFINITE).at_least(-_INFINITE) for row in rows]
            visit(place, rows, count)

        whole = length & -lanes
        with k.loop(0, whole, lanes) as place:
            step(place, None)
        with k.when(whole < length):
            step(whole, length - whole)

    def _squares(self, shifts: Value | None = None) -> Value:
        sums = [self._k.variable(self._k.constant(0, FLOAT32, self._lanes)) for _ in self._sources]

        def add(place: Value, rows: list[Value], count: Value | None) -> None:
            for total, row in zip(sums, rows):
                total.value = row.times_plus(row, total.value)

        self._each_vector(add, shifts)
        return folds([total.value.halved(Value.__add__, _ROWS_AT_ONCE) for total in sums], Value.__add__)

    def _store(self, scales: Value, *, factors: Value, shifts: Value | None = None) -> None:
        k, spread = self._k, [factors.shuffle([index] * self._lanes) for index in range(len(self._targets))]

        def store(place: Value, rows: list[Value], count: Value | None) -> None:
            for target, row, factor in zip(self._targets, rows, spread):
                k.store(target + place * INT16.itemsize, _rounded_bits(row, factor).cast("trunc", INT16))

        self._each_vector(store, shifts)
        for index, target in enumerate(self._targets):
            k.store(target + (self._length + 1) // 2 * _SIZE, scales.lane(index))


class PanelArguments(NamedTuple):
    depth: Expr
    columns: Expr
    source: Address
    """Float32 panels, as `packing.pack` leaves them."""
    source_step: int
    gains: Address
    """For each place along K: what `SquareShares` writes, and what `RoundPanels` reads."""
    target: Address = 0
    target_step: int = 0


class _ColumnSegments:
    """One segment of a vector of columns. Each column is read times a power of two that brings its largest near 1."""

    def __init__(self, k: Builder, args: Record, *, panel: int, start: Value, length: Value, column: Value) -> None:
        self._k, self._lanes, self._row_bytes = k, k.isa.lanes(FLOAT32), panel * _SIZE
        self._source = args.source + column // panel * args.source_step + (start * panel + column % panel) * _SIZE
        bits = k.variable(k.constant(0, INT32, self._lanes))
        with k.loop(0, length) as place:  # as integers, NaN is above infinity and that is above every number
            bits.value = bits.value.at_least(abs(self._raw(place)).bits_as(INT32))
        self.finite = (bits.value < 0x7F800000) & access.first_lanes(k, args.columns - column, self._lanes)
        exponent = (bits.value & 0x7F800000).at_most(253 << 23).at_least(1 << 23)
        self.shift = ((254 << 23) - exponent).bits_as(FLOAT32)
        self.largest = bits.value.bits_as(FLOAT32) * self.shift

    def _raw(self, place: Value) -> Value:
        return self._k.load(self._source + place * self._row_bytes, FLOAT32, self._lanes)

    def at(self, place: Value) -> Value:
        """Zero in the columns that are not finite, or do not exist."""
        return self.finite.choose(self._raw(place) * self.shift, 0)


class SquareShares(NamedTuple):
    """For each place along K, sums over the columns the square of its share, in `_SHARE_UNIT`s."""

    isa: Isa
    segment: int
    panel: int

    def generate(self) -> str:
        k, lanes, size = Builder(self.isa), self.isa.lanes(FLOAT32), self.isa.vector_bytes
        args, sums = k.arguments(PanelArguments), k.stack(self.segment * size)
        with k.loop(0, args.depth, self.segment) as start:
            length = (args.depth - start).at_most(self.segment)
            with k.loop(0, length) as place:
                k.store(sums + place * size, k.constant(0, FLOAT32, lanes))
            with k.loop(0, args.columns, lanes) as column:
                columns = _ColumnSegments(k, args, panel=self.panel, start=start, length=length, column=column)
                unit = _reciprocal(columns.largest) * _SHARE_UNIT
                with k.loop(0, length) as place:
                    share = columns.at(place) * unit
                    k.store(sums + place * size, share.times_plus(share, k.load(sums + place * size, FLOAT32, lanes)))
            with k.loop(0, length) as place:
                total = k.load(sums + place * size, FLOAT32, lanes).fold(Value.__add__)
                k.store(args.gains + (start + place) * _SIZE, total)
        return k.finish()


class ShareArguments(NamedTuple):
    sums: Address
    places: Expr
    columns: Expr
    """That each sum is over."""


class SharesToGains(NamedTuple):
    """Turns the sums of `SquareShares` into gains, in place. With s the root mean square of a row's shares:

    under 1/4     s / 4     a quiet row is raised
    up to 1/2     1 / 16    ordinary rows are all left alike. Evening them out doubled ResNet's error in places
    above         s ** 4    a row that is the largest in most columns may be far louder than shares of 1 can show
    """

    isa: Isa

    def generate(self) -> str:
        k, lanes = Builder(self.isa), self.isa.lanes(FLOAT32)
        args = k.arguments(ShareArguments)
        columns = convert(args.columns, FLOAT32).splat(lanes)
        with k.loop(0, args.places, lanes) as place:
            address, count = args.sums + place * _SIZE, (args.places - place).at_most(lanes)
            share = (access.load(k, address, FLOAT32, lanes, count) / columns).intrinsic("sqrt") * (1 / _SHARE_UNIT)
            square = share * share
            gains = (share * 0.25).at_most(1 / 16).at_least(square * square).at_least(_LEAST_GAIN)
            access.store(k, [(address, gains)], count)
        return k.finish()


class RoundPanels(NamedTuple):
    """Rounds panels of B. A column with an infinity or NaN gets a scale of NaN."""

    isa: Isa
    segment: int
    panel: int

    def generate(self) -> str:
        k, lanes, row_bytes = Builder(self.isa), self.isa.lanes(FLOAT32), self.panel * _SIZE
        args, inverses = k.arguments(PanelArguments), k.stack(self.segment * _SIZE)
        with k.loop(0, args.depth, self.segment) as start:
            length = (args.depth - start).at_most(self.segment)
            pairs, first_row = (length + 1) // 2, start // self.segment * (self.segment // 2 + 1)
            with k.loop(0, length, lanes) as place:
                gains = access.load(
                    k, args.gains + (start + place) * _SIZE, FLOAT32, lanes, (length - place).at_most(lanes)
                )
                k.store(inverses + place * _SIZE, _reciprocal(gains))
            with k.loop(0, args.columns, lanes) as column:
                columns = _ColumnSegments(k, args, panel=self.panel, start=start, length=length, column=column)

                def weighed(place: Value) -> Value:
                    return columns.at(place) * k.load(inverses + place * _SIZE, FLOAT32).splat(lanes)

                squares, largest = [k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(2)]
                with k.loop(0, length) as place:
                    values = weighed(place)
                    squares.value = values.times_plus(values, squares.value)
                    largest.value = largest.value.at_least(abs(values))
                step = (squares.value.intrinsic("sqrt") * (1 / COLUMN_NORM)).at_least(largest.value * (1 / LARGEST))
                scales = step / columns.shift + (step > 0).choose(step.like(_SUBNORMAL), 0)  # rounded up, as for A
                factors = _reciprocal(scales * columns.shift)
                target = args.target + column // self.panel * args.target_step + column % self.panel * _SIZE
                target += first_row * row_bytes
                with k.loop(0, pairs) as pair:
                    odd = (2 * pair + 1).at_most(length - 1)
                    low, high = _rounded_bits(weighed(2 * pair), factors), _rounded_bits(weighed(odd), factors)
                    k.store(target + pair * row_bytes, (low & 0xFFFF) | (odd > 2 * pair).choose(high << 16, 0))
                k.store(target + pairs * row_bytes, columns.finite.choose(scales, math.nan))
        return k.finish()
