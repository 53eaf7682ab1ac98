"""A whole epilogue on a tile's registers: for sums of integers, which are scaled and often stored as bytes.

Unlike the additions and the clamp of `output.py`, these steps are compiled into the tile. Each goes over several rows
before the next starts, so they share the loads of its operand.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from ..._symbolic import same
from ...primitives.dtypes import DType
from ...primitives.problem import Step
from ..codegen import access, operations
from ..codegen.builder import Builder, Record
from ..codegen.narrowing import PACKED_AT_ONCE, narrowed
from ..codegen.values import Value, joined
from ..elementwise.operands import OperandWords, is_cheap, operand_words
from ..schedule import LINE, WORD
from ..views import Epilogue, View, blank

_VECTORS_AT_ONCE = 12
"""Enough to hide each step's latency. With all of a tile's, LLVM spills. On Zen 4 that costs 6% where K is 64."""

RowOffsets = Callable[[Value], list[Value]]
"""Takes a tensor's row step, and gives the offset of each row of a tile."""
Flatten = Callable[[View], tuple[int, ...] | None]
"""Gives a view's steps for (batch, row, column), or None if it cannot be seen that way."""


class Variation(Enum):
    """What a step's operand varies with, as (rows, columns)."""

    SCALAR = False, False
    BY_COLUMN = False, True
    BY_ROW = True, False
    BY_ELEMENT = True, True


def prefetch_rows(k: Builder, words: Value, *, batch: Value, row_offsets: RowOffsets, start: Value, width: int) -> None:
    """Prefetches `width` bytes of each row from byte `start` on, so that they arrive during the loop over K.

    `words` is the address of a tensor's `OperandWords`, or of a `Destination`, which starts alike.
    """
    place = k.record(OperandWords, words)
    first = place.address + place.plane_step * batch + start
    for offset in row_offsets(place.row_step):
        for end in range(width, 0, -LINE):  # where rows are not aligned, the tile before has asked for the first line
            k.prefetch(first + offset + (end - 1))


class Finishing(NamedTuple):
    """Its arguments are an `OperandWords` for the destination and each operand, and then the steps' parameters."""

    steps: tuple[Step, ...]
    """With the parameters' values blanked out."""
    operands: tuple[tuple[DType, Variation], ...]
    stored: DType
    saturate: bool

    def prefetch(
        self, k: Builder, arguments: Value, *, batch: Value, row_offsets: RowOffsets, column: Value, columns: int
    ) -> None:
        """Asks for a tile's part of the destination and of each operand that is as large, such as a residual."""
        places = k.record(OperandWords, arguments)
        for slot, (dtype, variation) in enumerate([(self.stored, Variation.BY_ELEMENT), *self.operands]):
            if variation is Variation.BY_ELEMENT:
                prefetch_rows(
                    k, places[slot].address_, batch=batch, row_offsets=row_offsets,
                    start=column * dtype.itemsize, width=columns * dtype.itemsize,
                )  # fmt: skip

    def emit(
        self, k: Builder, arguments: Value, sums: list[list[Value]], *, batch: Value, row_offsets: RowOffsets,
        column: Value, count: Value | None,
    ) -> None:  # fmt: skip
        """Runs the steps on a tile and stores it. Only `count` lanes of each row's last vector exist.

        The last rows go first, as spare rows have the offset of the last real one.
        """
        height = max(1, _VECTORS_AT_ONCE // len(sums[0]))
        for first in reversed(range(0, len(sums), height)):
            some = slice(first, first + height)

            def some_offsets(step: Value, some: slice = some) -> list[Value]:
                return row_offsets(step)[some]

            self._emit_rows(k, arguments, sums[some], batch=batch, row_offsets=some_offsets, column=column, count=count)

    def _emit_rows(
        self, k: Builder, arguments: Value, sums: list[list[Value]], *, batch: Value, row_offsets: RowOffsets,
        column: Value, count: Value | None,
    ) -> None:  # fmt: skip
        places, lanes = k.record(OperandWords, arguments), sums[0][0].lanes
        counts = [*[None] * (len(sums[0]) - 1), count]

        def rows_of(place: Record, dtype: DType, variation: Variation) -> list[Value]:
            by_row, by_column = variation.value
            start = place.address + place.plane_step * batch + (column * dtype.itemsize if by_column else 0)
            return [start + offset for offset in row_offsets(place.row_step)] if by_row else [start]

        def reader(slot: int) -> Callable[[int], list[Value]]:
            """From a row's number to the operand's vectors there."""
            dtype, variation = self.operands[slot]
            starts = rows_of(places[1 + slot], dtype, variation)

            def read(row: int) -> list[Value]:
                if not variation.value[1]:
                    return [k.load(starts[row], dtype).splat(lanes)] * len(counts)
                size = lanes * dtype.itemsize
                return [access.load(k, starts[row] + i * size, dtype, lanes, kept) for i, kept in enumerate(counts)]

            if variation.value[0]:
                return read
            shared = read(0)
            return lambda row: shared

        readers, parameter = map(reader, range(len(self.operands))), places[1 + len(self.operands)].address_
        made = [sums]
        for step in self.steps:
            given = [k.load(parameter + i * WORD, step.dtype).splat(lanes) for i in range(len(step.parameters))]
            parameter += len(given) * WORD
            read, results = None if step.operand is None else next(readers), []
            for number in range(len(sums)):
                inputs = [made[-back][number] for back in step.reads] + ([read(number)] if read else [])
                results.append([operations.apply(k, step, [x[i] for x in inputs], given) for i in range(len(counts))])
            made.append(results)
        self._store(k, rows_of(places[0], self.stored, Variation.BY_ELEMENT), made[-1], count)

    def _store(self, k: Builder, starts: list[Value], rows: list[list[Value]], count: Value | None) -> None:
        whole_vectors, done = len(rows[0]) - (count is not None), 0
        while done < len(rows[0]):
            left = whole_vectors - done
            group = min(PACKED_AT_ONCE, 1 << left.bit_length() - 1) if left > 0 else 1
            offset = done * rows[0][0].lanes * self.stored.itemsize
            stores = [
                (start + offset, narrowed(k.isa, joined(row[done : done + group]), self.stored, self.saturate))
                for start, row in zip(starts, rows)
            ]
            access.store(k, stores[::-1], None if left > 0 else count)
            done += group


def finishing_for(epilogue: Epilogue, flatten: Flatten) -> Finishing | None:
    """None if a step would take too many registers, or a tile cannot address some tensor."""
    if not is_cheap(tuple([step for step in epilogue.steps if step.op not in ("divide", "divide_by")])):
        return None
    if any([step.dtype.kind == "c" for step in epilogue.steps]):
        return None
    variations: list[tuple[DType, Variation]] = []
    for view in epilogue.views:
        steps = flatten(view)
        if steps is None or not (steps[2] == view.dtype.itemsize or (variations and steps[2] == 0)):
            return None
        variations.append((view.dtype, Variation((not same(steps[1], 0), not same(steps[2], 0)))))
    return Finishing(tuple(map(blank, epilogue.steps)), tuple(variations[1:]), epilogue.dst.dtype, epilogue.saturate)


def finishing_words(epilogue: Epilogue, flatten: Flatten) -> list[Any]:
    flat = [view._replace(steps=flatten(view) or ()) for view in epilogue.views]
    return operand_words(flat, epilogue.steps)
