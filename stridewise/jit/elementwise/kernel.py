"""The kernel for all element-wise work: it loads vectors from the operands, runs the steps on them, and stores them.

    for plane, row:
        a partial vector, up to the destination's next cache line    if the stores are aligned
        several vectors at a time                                    unless an operand is strided
        single vectors
        a partial vector

For rows of a few elements, `_Generator.short_rows` runs vectors across the ends of the rows instead.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ...primitives.dtypes import INT64, DType
from ...primitives.problem import Step
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.narrowing import narrowed
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import LINE, Expr
from .operands import Access, OperandKind, Operands, cycles_of, is_cheap, lanes_for

SHORTEST_ALIGNED_ROW = 2048
"""In bytes. Aligning a row's stores costs one more partial vector, which a short row does not repay. An estimate."""
_CHEAP_UNROLL, _COSTLY_UNROLL = 4, 2
"""Vectors in one turn of the main loop. More hide more latency, but a polynomial needs registers of its own."""
_MOST_CHEAP_CYCLES, _MOST_SHORT_CYCLES = 12, 40
"""Cheap steps that take longer than the first have values enough to fill the registers, and count as costly. Steps that
take longer than the second are *long*: they gain nothing from aligned stores or a loop for single vectors, and each
copy of them takes tens of milliseconds to compile."""
_WOVEN = Access.BROADCAST, Access.PLANAR, Access.SPACED_ROWS
"""The operands of short rows whose vectors are shuffled together anew for each turn."""

_Picker = Callable[[Any], Value]
"""Gives one of an operand's vectors by its number."""


class Stores(Enum):
    """How a row is written. PADDED is for scratch memory whose rows have room to spare; STREAMED is non-temporal."""

    PLAIN = "plain"
    PADDED = "the last vector of a row is stored whole"
    ALIGNED = "vectors start where the destination's cache lines do"
    STREAMED = "aligned, and around the caches"


class Extents(NamedTuple):
    """Followed by the `operand_words`."""

    planes: Expr
    rows: Expr
    columns: Expr


def is_long(steps: Sequence[Step]) -> bool:
    return cycles_of(steps) > _MOST_SHORT_CYCLES


class Elementwise(NamedTuple):
    isa: Isa
    operands: tuple[OperandKind, ...]
    """The destination, the source, then the operand of each step that has one."""
    accumulator: DType
    steps: tuple[Step, ...]
    """With the parameters' values blanked out, since those are arguments."""
    saturate: bool
    stores: Stores = Stores.PLAIN
    short_row: int = 0
    """If not 0, the row length that this kernel is compiled for. The rows of the destination then have no gaps."""

    def generate(self) -> str:
        return _Generator(self).generate()


class _Generator:
    def __init__(self, kernel: Elementwise) -> None:
        self.kernel, self.k = kernel, Builder(kernel.isa)
        k, self.dtypes = self.k, [dtype for dtype, _ in kernel.operands]
        self.lanes = lanes_for(kernel.isa, [*self.dtypes, kernel.accumulator, *[step.dtype for step in kernel.steps]])
        self.extents = k.arguments(Extents)
        self.operands = Operands(k, self.extents.tail, kernel.operands, steps=kernel.steps, lanes=self.lanes)
        self.places = self.operands.places
        numbers = [number for number, step in enumerate(kernel.steps, 1) if step.operand is not None]
        self.stored = {
            index: number for index, number in enumerate(numbers, 2) if kernel.steps[number - 1].op == "store"
        }
        """The operands that steps write, each with the number of its value."""
        self.read = [index for index in range(1, len(kernel.operands)) if index not in self.stored]

    def generate(self) -> str:
        k, rows, columns = self.k, self.extents.rows, self.extents.columns
        row_steps = [place.row_step for place in self.places]
        with k.loop(0, self.extents.planes) as plane:
            starts = [place.address + place.plane_step * plane for place in self.places]
            done = self.short_rows(starts, rows) if self.kernel.short_row else 0
            with k.loop(done, rows) as row:
                self.row([start + step * row for start, step in zip(starts, row_steps)], columns)
        if self.kernel.stores is Stores.STREAMED:
            k.code.fence("seq_cst")
        return k.finish()

    def compute(self, inputs: list[Value]) -> dict[int, Value]:
        """From the operands that are read, to those that are written, by index."""
        values = self.operands.compute(convert(inputs[0], self.kernel.accumulator), inputs[1:])
        result = narrowed(self.kernel.isa, values[-1], self.dtypes[0], self.kernel.saturate)
        return {0: result} | {index: values[number] for index, number in self.stored.items()}

    def row(self, starts: list[Value], columns: Value) -> None:
        k, kernel, lanes, itemsize = self.k, self.kernel, self.lanes, self.dtypes[0].itemsize
        readers = [self.operands.reader(index, starts[index]) for index in self.read]

        def vectors(column: Value, unroll: int = 1, count: Value | None = None, streamed: bool = False) -> None:
            # Loads come before stores, which LLVM must assume could change what they read.
            offsets = [column + i * lanes for i in range(unroll)]
            # Join them into one long vector. LLVM splits that into registers and interleaves their instructions, which
            # hides the latency of a long polynomial.
            inputs = [read(column, unroll, count) for read in readers]
            for index, joint in self.compute(inputs).items():
                size, start = joint.dtype.itemsize, starts[index]
                is_strided = kernel.operands[index][1] is Access.STRIDED
                results = [joint] if joint.lanes * size <= kernel.isa.vector_bytes else joint.split(lanes)
                for offset, result in zip(offsets, results):
                    if is_strided:
                        step = self.places[index].column_step
                        access.scatter(k, start + offset * step, step, result, count)
                    elif streamed and not index:
                        access.stream(k, start + offset * size, result)
                    else:
                        stored = None if kernel.stores is Stores.PADDED else count
                        access.store(k, [(start + offset * size, result)], stored)

        def partial(start: Value, stop: Value) -> None:
            with k.loop(start, stop, lanes) as column:
                vectors(column, count=(stop - column).at_most(lanes))

        if kernel.short_row:
            return partial(k.integer(0), columns)
        done, stop = k.integer(0), columns
        if kernel.stores in (Stores.ALIGNED, Stores.STREAMED):
            to_line = -starts[0].cast("ptrtoint", INT64) & (LINE - 1)
            if kernel.stores is Stores.ALIGNED:
                to_line = (columns * itemsize < SHORTEST_ALIGNED_ROW).choose(0, to_line)
            done = (to_line // itemsize).at_most(columns)
            partial(k.integer(0), done)
            stop = (to_line % itemsize).equals(0).choose(columns, done)  # a misaligned array never reaches a line
        if kernel.stores is Stores.STREAMED:
            # In place, the lines are cached already, and plain stores are twice as fast.
            for index in self.read:
                stop = starts[index].equals(starts[0]).choose(done, stop)
        if all(how is not Access.STRIDED for _, how in kernel.operands):
            cheap = is_cheap(kernel.steps) and cycles_of(kernel.steps) <= _MOST_CHEAP_CYCLES
            # Each instruction of `power` waits for the one before. Twice the vectors gain a quarter on Zen 4.
            waits = kernel.isa.registers > 16 and [step.op for step in kernel.steps] == ["power"]
            on_parts = any([step.dtype.kind == "c" for step in kernel.steps])  # each of which fills half a vector
            unroll = _CHEAP_UNROLL if cheap or waits or on_parts else _COSTLY_UNROLL
            end = done + ((stop - done) & (-unroll * lanes))
            with k.loop(done, end, unroll * lanes) as column:
                vectors(column, unroll, streamed=kernel.stores is Stores.STREAMED)
            done = end
            if is_long(kernel.steps):
                return partial(done, columns)
        end = done + ((columns - done) & -lanes)
        with k.loop(done, end, lanes) as column:
            vectors(column)
        with k.when(end < columns):
            vectors(end, count=columns - end)

    def short_rows(self, starts: list[Value], rows: Value) -> Value:
        """Runs `lanes` rows at a time, which are exactly `short_row` vectors. Returns how many rows were done.

        With 4 lanes and rows of 3, the rows a, b, c and d make the vectors aaab, bbcc and cddd.
        """
        k, lanes, length = self.k, self.lanes, self.kernel.short_row
        kinds = {index: self.kernel.operands[index] for index in self.read}
        # Many copies of the steps would take long to compile. So one copy loops over vectors that wait on the stack.
        loops = length * cycles_of(self.kernel.steps) > _MOST_SHORT_CYCLES

        def woven(index: int, first_row: Value | int) -> list[Value]:
            (dtype, how), step = kinds[index], self.places[index].column_step
            start, elements = starts[index] + first_row * dtype.itemsize, range(length * lanes)
            if how is Access.SAME_ROW:
                source, picks = k.constant(0, dtype, length), [each % length for each in elements]
                for column in range(length):
                    source = source.with_lane(column, k.load(start + step * column, dtype))
            elif how is Access.SPACED_ROWS:
                row_step = self.places[index].row_step
                first = starts[index] + row_step * first_row
                source = joined([k.load(first + row_step * row, dtype, length) for row in range(lanes)])
                picks = list(elements)
            elif how is Access.BROADCAST:
                source, picks = k.load(start, dtype, lanes), [each // length for each in elements]
            else:
                planes = [k.load(start + step * column, dtype, lanes) for column in range(length)]
                source = joined(planes + planes[-1:] * (length == 3))
                picks = [each % length * lanes + each // length for each in elements]
            return [source.shuffle(picks[first : first + lanes]) for first in elements[::lanes]]

        def picker(vectors: list[Value]) -> _Picker:
            if not loops:
                return vectors.__getitem__
            dtype, size = vectors[0].dtype, lanes * vectors[0].dtype.itemsize
            waiting = k.stack(length * size)
            for number, vector in enumerate(vectors):
                k.store(waiting + number * size, vector)
            return lambda number: k.load(waiting + number * size, dtype, lanes)

        same_rows = {index: picker(woven(index, 0)) for index, (_, how) in kinds.items() if how is Access.SAME_ROW}
        scalars = {
            i: k.load(starts[i], dtype).splat(lanes) for i, (dtype, how) in kinds.items() if how is Access.SCALAR
        }
        covered = rows & -lanes
        with k.loop(0, covered, lanes) as first_row:
            changing = [index for index, (_, how) in kinds.items() if how in _WOVEN]
            pickers = same_rows | {index: picker(woven(index, first_row)) for index in changing}

            def run(number: Value | int) -> None:
                first, inputs = first_row * length + number * lanes, []
                for index, (dtype, how) in kinds.items():
                    if how is Access.DENSE:
                        inputs.append(k.load(starts[index] + first * dtype.itemsize, dtype, lanes))
                    else:
                        inputs.append(scalars[index] if how is Access.SCALAR else pickers[index](number))
                for index, result in self.compute(inputs).items():
                    k.store(starts[index] + first * result.dtype.itemsize, result)

            if loops:
                with k.loop(0, length) as turn:
                    run(turn)
            else:
                for number in range(length):
                    run(number)
        return covered
