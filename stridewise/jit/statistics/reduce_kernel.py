"""The kernel that combines planes x rows x columns of terms into a block of results. `reduce.py` plans its calls.

A term is one tensor's element, or what some steps make of several tensors' elements, and is never stored.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ...primitives import dtypes
from ...primitives.dtypes import BOOL, COMPLEX64, FLOAT32, DType
from ...primitives.problem import Step
from ..codegen import access, complex_operations
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, folds
from ..elementwise.operands import Access, OperandKind, Operands, is_cheap, lanes_for
from ..isa import Isa
from ..schedule import Address, Expr
from .line import CHAINS, Line, Spot, fold_for

COMBINED_BY = {"sum": "sum", "mean": "sum", "l1": "sum", "l2": "sum", "prod": "prod", "max": "max", "min": "min"}
COMBINED_BY["first"] = "min"
"""The terms of "first" are their own positions, or else the identity. So a row need only be read up to its first."""
SHORT_ROWS_AT_ONCE = 4
"""Combining the lanes of a vector is much of the work of folding a short row, so four rows share those shuffles."""
_COSTLY_CHAINS = 2
"""A term with a polynomial needs registers of its own."""

_Terms = Callable[[Spot, DType], Value]
"""Those at a spot of one row, in a type."""


class ReduceArguments(NamedTuple):
    """Followed by the `operand_words` of the terms."""

    planes: Expr
    rows: Expr
    columns: Expr
    results: Address
    """They are dense within a plane. The kernel combines its results with what is there already."""
    results_step: int
    """From one plane to the next."""
    rows_at_once: int
    """How many rows are added up before they join the results. All tasks get the same, as it orders the sum."""


class Reduce(NamedTuple):
    isa: Isa
    op: str
    operands: tuple[OperandKind, ...]
    """The tensor that the steps start from, and then the operand of each step that has one."""
    steps: tuple[Step, ...]
    dtype: DType
    along: bool
    """Whether the columns are reduced; otherwise the rows are."""
    short_lanes: int = 0
    """If not 0, it reduces several rows at once, in vectors of at most this many lanes. That shares and shortens the
    work of combining each row's lanes."""

    @property
    def fast_dtype(self) -> DType:
        """What partial sums are tried in first.

        A mean of float32 is summed in float64 only so that it cannot overflow. That would halve the lanes, so partial
        sums are taken in float32, and again in float64 if they do overflow.
        """
        term = self.steps[-1].result if self.steps else self.operands[0][0]
        term = dtypes.widened(term)
        return term if self.op == "mean" and term in (FLOAT32, COMPLEX64) else self.dtype

    @property
    def lanes(self) -> int:
        types = [dtype for dtype, _ in self.operands] + [step.dtype for step in self.steps]
        lanes = lanes_for(self.isa, [*types, self.fast_dtype])
        return min(lanes, self.short_lanes or lanes)

    def generate(self) -> str:
        return _ReduceGenerator(self).generate()


class _ReduceGenerator:
    def __init__(self, kernel: Reduce) -> None:
        self.kernel, self.k, self.lanes, self.dtype = kernel, Builder(kernel.isa), kernel.lanes, kernel.dtype
        self.args, self.fold = self.k.arguments(ReduceArguments), fold_for(COMBINED_BY[kernel.op], kernel.dtype)
        self.operands = Operands(self.k, self.args.tail, kernel.operands, steps=kernel.steps, lanes=self.lanes)
        self.row_steps = [place.row_step for place in self.operands.places]
        self.chains = CHAINS if is_cheap(kernel.steps) else _COSTLY_CHAINS

    def generate(self) -> str:
        k, args, kernel = self.k, self.args, self.kernel
        with k.loop(0, args.planes) as plane:
            starts = [place.address + place.plane_step * plane for place in self.operands.places]
            loops = self.short_rows if kernel.short_lanes else self.columns if kernel.along else self.rows
            loops(starts, args.results + args.results_step * plane)
        return k.finish()

    def steps(self, starts: list[Value], row: Value) -> Callable[[Spot], list[Value]]:
        """Gives all the values that make the terms at a spot of one row."""
        readers = [self.operands.reader(i, at + step * row) for i, (at, step) in enumerate(zip(starts, self.row_steps))]

        def at(spot: Spot) -> list[Value]:
            first, *others = [read(spot.place, spot.lanes // self.lanes, spot.kept) for read in readers]
            return self.operands.compute(first, others)

        return at

    def terms(self, starts: list[Value], row: Value) -> _Terms:
        steps = self.steps(starts, row)

        def at(spot: Spot, dtype: DType) -> Value:
            term = convert(steps(spot)[-1], dtype)
            return abs(term) if self.kernel.op == "l1" else term * term if self.kernel.op == "l2" else term

        return at

    def partial(self, compute: Callable[[DType], Value]) -> Value:
        """Runs `compute` in `fast_dtype`, and again in `dtype` for the lanes whose result was not finite."""
        found = compute(self.kernel.fast_dtype)
        if found.dtype == self.dtype:
            return found
        result = self.k.variable(convert(found, self.dtype))
        with self.k.when((~_is_finite(found)).fold(operator.or_), likely=False):
            result.value = _is_finite(result.value).choose(result.value, compute(self.dtype))
        return result.value

    def deciding_columns(self, starts: list[Value], row: Value) -> tuple[Value, Value]:
        """The first of a row's columns that its result depends on, and their count.

        A search tests just the condition of its last step, which for narrow terms takes far fewer registers.
        """
        k, steps, columns, wide = self.k, self.kernel.steps, self.args.columns, self.chains * self.lanes
        if self.kernel.op != "first" or not steps or steps[-1].op != "select":
            return k.integer(0), columns
        values, place, stop = self.steps(starts, row), k.variable(0), k.variable(columns - wide)
        with k.repeat(lambda: place.value < stop.value):
            is_found = values(Spot(k, wide, place=place.value, kept=None))[-1 - steps[-1].reads[0]]
            with k.either(convert(is_found, BOOL).any()) as (found, missing):
                with found:
                    stop.value = place.value
                with missing:
                    place.value += wide
        return place.value, (columns - place.value).at_most(wide)

    def columns(self, starts: list[Value], results: Value) -> None:
        """Folds the columns of each row to one result."""
        k, fold = self.k, self.fold
        with k.loop(0, self.args.rows) as row:
            terms, result = self.terms(starts, row), results + row * self.dtype.itemsize
            first, count = self.deciding_columns(starts, row)

            def of_row(dtype: DType) -> Value:
                def at(spot: Spot) -> list[Value]:
                    return [terms(spot._replace(place=first + spot.place), dtype)]

                return Line(k, dtype, self.lanes, count).fold(fold, at, chains=self.chains)[0]

            total = self.partial(of_row)
            k.store(result, fold.combine(k.load(result, self.dtype), total.lane(0)))

    def short_rows(self, starts: list[Value], results: Value) -> None:
        """As `columns`, for several rows at once. Past the end the last row is repeated, and not stored."""
        k, fold, lanes, rows, columns = self.k, self.fold, self.lanes, self.args.rows, self.args.columns
        covered = columns & -lanes
        with k.loop(0, rows, SHORT_ROWS_AT_ONCE) as first:
            each_row = [self.terms(starts, (first + i).at_most(rows - 1)) for i in range(SHORT_ROWS_AT_ONCE)]

            def of_rows(dtype: DType) -> Value:
                identity = k.constant(fold.identity, dtype, lanes)
                totals = [k.variable(identity) for _ in each_row]
                with k.when(covered < columns):
                    tail = Spot(k, lanes, place=covered, kept=columns - covered)
                    kept = access.first_lanes(k, columns - covered, lanes)
                    for total, terms in zip(totals, each_row):
                        total.value = kept.choose(terms(tail, dtype), identity)
                with k.loop(0, covered, lanes) as column:
                    for total, terms in zip(totals, each_row):
                        total.value = fold.combine(total.value, terms(Spot(k, lanes, place=column, kept=None), dtype))
                return folds([total.value for total in totals], fold.combine)

            found = self.partial(of_rows)
            spot = Spot(k, SHORT_ROWS_AT_ONCE, place=first, kept=(rows - first).at_most(SHORT_ROWS_AT_ONCE))
            before = spot.load(results, self.dtype.itemsize, self.dtype)
            spot.store(results, self.dtype.itemsize, fold.combine(before, found))

    def rows(self, starts: list[Value], results: Value) -> None:
        """Combines the rows, for one result in each column."""
        k, fold, args, lanes = self.k, self.fold, self.args, self.lanes

        def add_rows(first: Value, stop: Value, spot: Spot) -> None:
            def of_columns(dtype: DType) -> Value:
                total = k.variable(k.constant(fold.identity, dtype, spot.lanes))
                with k.loop(first, stop) as row:
                    total.value = fold.combine(total.value, self.terms(starts, row)(spot, dtype))
                return total.value

            found = self.partial(of_columns)
            before = spot.load(results, self.dtype.itemsize, self.dtype)
            spot.store(results, self.dtype.itemsize, fold.combine(before, found))

        columns, at_once, wide = args.columns, args.rows_at_once, self.chains * lanes
        covered = columns & -wide
        # Lanes that are shuffled together have no quick partial load, so their whole vectors get a loop of their own.
        whole = covered if _all_load_partly(self.kernel.operands) else columns & -lanes
        with k.loop(0, args.rows, at_once) as first:
            stop = (first + at_once).at_most(args.rows)
            with k.loop(0, covered, wide) as column:
                add_rows(first, stop, Spot(k, wide, place=column, kept=None))
            if whole is not covered:
                with k.loop(covered, whole, lanes) as column:
                    add_rows(first, stop, Spot(k, lanes, place=column, kept=None))
            with k.loop(whole, columns, lanes) as column:
                add_rows(first, stop, Spot(k, lanes, place=column, kept=(columns - column).at_most(lanes)))


def _is_finite(x: Value) -> Value:
    return complex_operations.is_finite(x) if x.dtype.kind == "c" else abs(x) < math.inf


def _all_load_partly(operands: tuple[OperandKind, ...]) -> bool:
    return all([how in (Access.DENSE, Access.BROADCAST, Access.POSITIONS) for _, how in operands])
