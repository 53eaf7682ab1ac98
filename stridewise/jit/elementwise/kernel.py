"""The kernel for all element-wise work: it loads vectors from the operands, runs the steps on them, and stores them.

    for plane, row:
        a partial vector, up to the destination's next cache line    if the stores are aligned
        several vectors at a time                                    unless an operand is strided
        single vectors
        a partial vector

For rows of a few elements, `_Generator.short_rows` runs vectors across the ends of the rows instead.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from ...primitives.dtypes import INT64, DType
from ...primitives.operations import OPERATIONS
from ...primitives.problem import Step
from ..codegen import access, operations
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.narrowing import narrowed
from ..codegen.values import Value, joined
from ..isa import Isa
from ..schedule import LINE, WORD, Address, Expr

_CHEAP = {name for name, operation in OPERATIONS.items() if operation.cheap}
_CHEAP |= {"scale", "shift", "add_scaled", "convert", "hold", "select", "add_product"}  # the planners' own steps
SHORTEST_ALIGNED_ROW = 2048
"""In bytes. Aligning a row's stores costs one more partial vector, which a short row does not repay. An estimate."""
_CHEAP_UNROLL, _COSTLY_UNROLL = 4, 2
"""Vectors in one turn of the main loop. More hide more latency, but a polynomial needs registers of its own."""


class Access(Enum):
    """How an operand is read along a row. The last two are only for kernels with `short_row`."""

    DENSE = "dense"
    BROADCAST = "one element for the row"
    STRIDED = "any step"
    SAME_ROW = "short rows that are all the same"
    SCALAR = "one element for all the short rows"


class Stores(Enum):
    """How a row is written. PADDED is for scratch memory whose rows have room to spare; STREAMED is non-temporal."""

    PLAIN = "plain"
    PADDED = "the last vector of a row is stored whole"
    ALIGNED = "vectors start where the destination's cache lines do"
    STREAMED = "aligned, and around the caches"


class Extents(NamedTuple):
    """Followed by an `OperandWords` for each operand, and then a word for each parameter of the steps."""

    planes: Expr
    rows: Expr
    columns: Expr


class OperandWords(NamedTuple):
    address: Address
    plane_step: int
    row_step: int
    column_step: int


def is_cheap(steps: tuple[Step, ...]) -> bool:
    return all([step.op in _CHEAP for step in steps])


def lanes_for(isa: Isa, dtypes: list[DType]) -> int:
    """As many as fill one register with the widest of the types."""
    return isa.vector_bytes // max([dtype.itemsize for dtype in dtypes])


class Elementwise(NamedTuple):
    isa: Isa
    operands: tuple[tuple[DType, Access], ...]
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
        places = k.record(OperandWords, self.extents.tail)
        self.places = [places[index] for index in range(len(kernel.operands))]
        self.parameters, at = [], places[len(kernel.operands)].address_
        for step in kernel.steps:
            self.parameters.append(
                [k.load(at + i * WORD, step.dtype).splat(self.lanes) for i in range(len(step.parameters))]
            )
            at += len(step.parameters) * WORD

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

    def compute(self, inputs: list[Value]) -> Value:
        value, operands = convert(inputs[0], self.kernel.accumulator), iter(inputs[1:])
        held: list[Value] = []
        for step, parameters in zip(self.kernel.steps, self.parameters):
            operand = None if step.operand is None else next(operands)
            if step.op == "hold" and operand is not None:  # a further operand for the next step
                held = [convert(operand, step.dtype)]
            else:
                value, held = operations.apply(self.k, step, value, operand, [*map(value.like, parameters), *held]), []
        return narrowed(self.kernel.isa, value, self.dtypes[0], self.kernel.saturate)

    def reader(self, index: int, start: Value) -> Callable[[Value, Value | None], Value]:
        """Returns `read(column, count)` for the row at `start`. A `count` of None loads a whole vector."""
        k, lanes, (dtype, how), place = self.k, self.lanes, self.kernel.operands[index], self.places[index]
        if how is Access.DENSE:
            return lambda column, count: access.load(k, start + column * dtype.itemsize, dtype, lanes, count)
        if how in (Access.BROADCAST, Access.SCALAR):
            vector = k.load(start, dtype).splat(lanes)
            return lambda column, count: vector
        step = place.column_step
        return lambda column, count: access.gather(k, start + column * step, step, dtype, lanes, count)

    def row(self, starts: list[Value], columns: Value) -> None:
        k, kernel, lanes, itemsize = self.k, self.kernel, self.lanes, self.dtypes[0].itemsize
        readers = [self.reader(index, starts[index]) for index in range(1, len(starts))]

        def vectors(column: Value, unroll: int = 1, count: Value | None = None, streamed: bool = False) -> None:
            # Loads come before stores, which LLVM must assume could change what they read.
            offsets = [column + i * lanes for i in range(unroll)]
            # Join them into one long vector. LLVM splits that into registers and interleaves their instructions, which
            # hides the latency of a long polynomial.
            inputs = [joined([read(offset, count) for offset in offsets]) for read in readers]
            joint = self.compute(inputs)
            results = [joint] if joint.lanes * itemsize <= kernel.isa.vector_bytes else joint.split(lanes)
            for offset, result in zip(offsets, results):
                if kernel.operands[0][1] is Access.STRIDED:
                    step = self.places[0].column_step
                    access.scatter(k, starts[0] + offset * step, step, result, count)
                elif streamed:
                    access.stream(k, starts[0] + offset * itemsize, result)
                else:
                    stored = None if kernel.stores is Stores.PADDED else count
                    access.store(k, [(starts[0] + offset * itemsize, result)], stored)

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
        if all(how is not Access.STRIDED for _, how in kernel.operands):
            unroll = _CHEAP_UNROLL if is_cheap(kernel.steps) else _COSTLY_UNROLL
            end = done + ((stop - done) & (-unroll * lanes))
            with k.loop(done, end, unroll * lanes) as column:
                vectors(column, unroll, streamed=kernel.stores is Stores.STREAMED)
            done = end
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
        elements = [range(vector * lanes, (vector + 1) * lanes) for vector in range(length)]
        fixed: dict[int, list[Value]] = {}
        for index, (dtype, how) in enumerate(self.kernel.operands):
            if how is Access.SCALAR:
                fixed[index] = [k.load(starts[index], dtype).splat(lanes)] * length
            elif how is Access.SAME_ROW:
                row = k.constant(0, dtype, length)
                for column in range(length):
                    row = row.with_lane(column, k.load(starts[index] + self.places[index].column_step * column, dtype))
                fixed[index] = [row.shuffle([element % length for element in span]) for span in elements]

        def read(index: int, first_row: Value, vector: int) -> Value:
            dtype, how = self.kernel.operands[index]
            if how is Access.DENSE:
                return k.load(starts[index] + (first_row * length + vector * lanes) * dtype.itemsize, dtype, lanes)
            if how is Access.BROADCAST:
                per_row = k.load(starts[index] + first_row * dtype.itemsize, dtype, lanes)
                return per_row.shuffle([element // length for element in elements[vector]])
            return fixed[index][vector]

        covered = rows & -lanes
        with k.loop(0, covered, lanes) as first_row:
            for vector in range(length):
                result = self.compute([read(index, first_row, vector) for index in range(1, len(starts))])
                k.store(starts[0] + (first_row * length + vector * lanes) * self.dtypes[0].itemsize, result)
        return covered
