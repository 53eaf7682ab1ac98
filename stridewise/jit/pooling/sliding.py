"""The kernels of `separable.py`. None subtracts, so a value reaches only the windows that hold it.

`Slide` folds windows of whole rows, by the method of van Herk and of Gil and Werman. Windows that overlap are taken in
*groups* that all hold one row. Each is then a suffix of the group's first window and a prefix of what follows that:

    rows       0 1 2 3 | 4 5 6
    window 0   s s s s |            the suffixes are made from the last window up, each from the one below
    window 1     s s s | p          the prefixes are made from the first down, in one running row
    window 2       s s | p p
    window 3         s | p p p      so a row is read twice, whatever the size of the window
"""

from collections.abc import Callable
from typing import NamedTuple

from ...primitives.dtypes import FLOAT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import ADDRESS, Value
from ..isa import Isa
from ..schedule import WORD, Address, Expr
from ..statistics.line import CHAINS, fold_for


class SlideArguments(NamedTuple):
    outputs: Expr
    origin: Expr
    """The row of the first output's first tap. Rows outside `range(inputs)` are padding."""
    inputs: Expr
    kernel: int
    stride: int
    dilation: int
    group: int
    """The windows in a group. 1 folds each by itself, which is the only way with a dilation."""
    first_column: Expr
    columns: Expr
    """Of the target, in elements. Those outside the source's `range(source_columns)` are padding."""
    source_columns: int
    source: Address
    source_step: int
    target: Address
    target_step: int
    running: Address
    """Room for one row."""
    factor: int
    """The bits of a float64 by which each element is multiplied, if the kernel is `scaled`."""


def _taps_before(k: Builder, args: Record, distance: Value) -> Value:
    """How many taps, counting on past the kernel's last, are less than `distance` from the first."""
    taps = k.variable(distance.at_least(0))
    with k.when(args.dilation > 1, likely=False):
        taps.value = (taps.value + args.dilation - 1) // args.dilation
    return taps.value


class Slide(NamedTuple):
    isa: Isa
    op: str
    source: DType
    dtype: DType
    scaled: bool = False

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, size = k.arguments(SlideArguments), self.isa.lanes(self.dtype), self.dtype.itemsize
        fold, kernel, stride, source_step = fold_for(self.op, self.dtype), args.kernel, args.stride, args.source_step
        identity, tap_step = k.constant(fold.identity, self.dtype, lanes), args.dilation * source_step
        factor = convert(args.factor.bits_as(FLOAT64), self.dtype).splat(lanes) if self.scaled else None
        low = (-args.first_column).at_least(0).at_most(args.columns)
        high = (args.source_columns - args.first_column).at_least(low).at_most(args.columns)
        source = args.source + args.first_column * self.source.itemsize

        def across(start: Value, stop: Value, body: Callable[[list[Value], Value | None], None], chains: int) -> None:
            whole = start + ((stop - start) & (-chains * lanes))
            with k.loop(start, whole, chains * lanes) as column:
                body([column + i * lanes for i in range(chains)], None)
            if chains > 1:
                return across(whole, stop, body, 1)
            with k.when(whole < stop):
                body([whole], stop - whole)

        def extend(origin: Value, taps: tuple[Value, Value], *, seed: Value, into: Value, also: Value | None) -> None:
            """Sets the row `into` to `seed`, unless that is null, folded with a range of taps. Folds it into `also`."""
            first = taps[0].at_least(_taps_before(k, args, -origin))
            stop = taps[1].at_most(_taps_before(k, args, args.inputs - origin))
            top = source + origin * source_step

            def some_columns(columns: list[Value], count: Value | None) -> None:
                def load(row: Value, dtype: DType = self.dtype) -> list[Value]:
                    return [access.load(k, row + each * dtype.itemsize, dtype, lanes, count) for each in columns]

                def store(row: Value, vectors: list[Value]) -> None:
                    access.store(k, [(row + each * size, vector) for each, vector in zip(columns, vectors)], count)

                totals = [k.variable(identity) for _ in columns]
                with k.when(seed.differs(0)):
                    for total, vector in zip(totals, load(seed)):
                        total.value = vector
                with k.loop(first, stop) as tap:
                    for total, vector in zip(totals, load(top + tap * tap_step, self.source)):
                        vector = convert(vector, self.dtype)
                        total.value = fold.combine(total.value, vector if factor is None else vector * factor)
                store(into, results := [total.value for total in totals])
                if also is not None:
                    store(also, list(map(fold.combine, load(also), results)))

            across(low, high, some_columns, CHAINS)

        null, target_step = k.constant(0, ADDRESS), args.target_step
        with k.loop(0, args.outputs, args.group) as first:
            last, origin = (args.outputs - first).at_most(args.group) - 1, args.origin + first * stride
            target = args.target + first * target_step
            with k.loop(0, last + 1) as done:
                index, is_last = last - done, done.equals(0)
                row, taps = target + index * target_step, (index * stride, is_last.choose(kernel, (index + 1) * stride))
                extend(origin, taps, seed=is_last.choose(null, row + target_step), into=row, also=None)
                for start, stop in ((k.integer(0), low), (high, args.columns)):
                    with k.loop(start, stop, lanes) as column:
                        access.store(k, [(row + column * size, identity)], (stop - column).at_most(lanes))
            with k.loop(0, last) as index:
                taps, seed = (kernel + index * stride, kernel + (index + 1) * stride), index.equals(0)
                row = target + (index + 1) * target_step
                extend(origin, taps, seed=seed.choose(null, args.running), into=args.running, also=row)
        return k.finish()


class FoldRunsArguments(NamedTuple):
    """Followed by the address of each run."""

    runs: int
    length: Expr
    target: Address


class FoldRuns(NamedTuple):
    """Folds a few runs of scratch memory, element by element. It goes on to a multiple of `CHAINS` vectors."""

    isa: Isa
    op: str
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, vector_bytes = k.arguments(FoldRunsArguments), self.isa.lanes(self.dtype), self.isa.vector_bytes
        combine, target, table_bytes = fold_for(self.op, self.dtype).combine, args.target, args.runs * WORD
        with k.loop(0, args.length * self.dtype.itemsize, CHAINS * vector_bytes) as at:

            def load(entry: Value | int) -> list[Value]:
                start = k.load(args.tail + entry, ADDRESS) + at
                return [k.load(start + i * vector_bytes, self.dtype, lanes) for i in range(CHAINS)]

            totals = list(map(k.variable, load(0)))
            with k.loop(WORD, table_bytes, WORD) as entry:
                for total, vector in zip(totals, load(entry)):
                    total.value = combine(total.value, vector)
            for i, total in enumerate(totals):
                k.store(target + at + i * vector_bytes, total.value)
        return k.finish()


class CountTapsArguments(NamedTuple):
    outputs: Expr
    origin: Expr
    """Of the first output's first tap. The taps in `range(counted)` count."""
    counted: int
    kernel: int
    stride: int
    dilation: int
    target: Address


class CountTaps(NamedTuple):
    """One axis's factor of each average's divisor."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(CountTapsArguments), self.isa.lanes(self.dtype)
        kernel, stride, counted, target = args.kernel, args.stride, args.counted, args.target
        with k.loop(0, args.outputs, lanes) as first:
            start = args.origin + first * stride
            end = start + stride * (lanes - 1) + (kernel - 1) * args.dilation
            k.store(target + first * self.dtype.itemsize, convert(kernel, self.dtype).splat(lanes))
            with k.when((start < 0) | (end >= counted)), k.loop(first, first + lanes) as output:
                origin = args.origin + output * stride
                skipped, stop = (_taps_before(k, args, edge - origin).at_most(kernel) for edge in (0, counted))
                k.store(target + output * self.dtype.itemsize, convert(stop - skipped, self.dtype))
        return k.finish()
