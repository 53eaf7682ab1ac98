"""How sums leave the registers.

A tile can add tensors to its sums and clamp them, as its arguments say, so a bias, a residual and relu need no kernel
of their own. The element-wise kernel does the rest of an epilogue, while the block is still in the cache. Sums of bytes
take too little time to hide that pass, so `finishing.py` compiles their epilogue into the tile.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...primitives.dtypes import DType
from ...primitives.problem import Step, chain_length
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.operands import OperandWords
from ..schedule import LINE, Address, Block, Expr, Schedule, round_up, whole
from ..views import Epilogue, View, dense_view, words_of
from .finishing import Finishing, Flatten, RowOffsets, finishing_for, finishing_words

_ONLY_PASS = whole(1)


class Destination(NamedTuple):
    """Followed by an `OperandWords` for each addend. Addend 0 is the destination itself, with the sums so far."""

    address: Address
    batch_step: int
    row_step: int
    first_addend: Expr
    addends_stop: Expr
    """The range of the addends to add."""
    bounds: Expr
    """0 for no clamp, 1 for `low` alone, and 2 for both."""
    low: int
    high: int


class FinishedTile:
    """Rows of vectors of sums, on their way to memory. Only `count` lanes of each row's last vector exist."""

    def __init__(self, k: Builder, sums: list[list[Value]], count: Value | None) -> None:
        self._k, self._count = k, count
        self.dtype, self._lanes = sums[0][0].dtype, sums[0][0].lanes
        self._rows = [[k.variable(vector) for vector in row] for row in sums]
        self._counts = [*[None] * (len(sums[0]) - 1), count]

    def _load(self, row: Value, index: int, dtype: DType) -> Value:
        address = row + index * self._lanes * dtype.itemsize
        return convert(access.load(self._k, address, dtype, self._lanes, self._counts[index]), self.dtype)

    def add_row(self, start: Value) -> None:
        """Adds the same dense row to each of the tile's."""
        terms = [self._load(start, index, self.dtype) for index in range(len(self._counts))]
        for row in self._rows:
            for cell, term in zip(row, terms):
                cell.value += term

    def add_matrix(
        self, start: Value, offsets: list[Value], *, column_step: Value, dtype: DType, factor: Value | None = None
    ) -> None:
        """Adds one whose rows are at `offsets` from `start`. They are dense, or one element if `column_step` is 0."""

        def scaled(term: Value) -> Value:
            return term if factor is None else term * factor.splat(self._lanes)

        with self._k.either(column_step.equals(0)) as (per_row, per_element):
            with per_row:
                for row, offset in zip(self._rows, offsets):
                    term = convert(self._k.load(start + offset, dtype), self.dtype).splat(self._lanes)
                    for cell in row:
                        cell.value += scaled(term)
            with per_element:
                for row, offset in zip(self._rows, offsets):
                    for index, cell in enumerate(row):
                        cell.value += scaled(self._load(start + offset, index, dtype))

    def scale(self, factor: Value) -> None:
        for row in self._rows:
            for cell in row:
                cell.value *= factor.splat(self._lanes)

    def clamp(self, limit: Callable[[Value, Value], Value], bound: Value) -> None:
        bound = bound.splat(self._lanes)
        for row in self._rows:
            for cell in row:
                cell.value = limit(cell.value, bound)

    def store(self, start: Value, offsets: list[Value]) -> None:
        """The last row goes first. So spare rows may have the offset of the last real one, which overwrites them."""
        rows = [(start + offset, row) for offset, row in zip(offsets, self._rows)][::-1]
        size, whole_vectors = self._lanes * self.dtype.itemsize, len(self._counts) - (self._count is not None)
        if whole_vectors:
            access.store(self._k, [(at + i * size, row[i].value) for at, row in rows for i in range(whole_vectors)])
        if self._count is not None:
            access.store(self._k, [(at + whole_vectors * size, row[-1].value) for at, row in rows], self._count)


def store_sums(
    k: Builder,
    destination: Value,
    sums: list[list[Value]],
    *,
    batch: Value,
    row_offsets: RowOffsets,
    column: Value,
    count: Value | None = None,
    own_offsets: list[Value] | None = None,
    finishing: Finishing | None = None,
) -> None:
    """Adds to a tile, clamps it and stores it, as the `Destination` at that address says, or else runs `finishing`.

    `own_offsets` are the destination's row offsets, if the caller has worked them out in an outer loop.
    """
    if finishing:
        return finishing.emit(k, destination, sums, batch=batch, row_offsets=row_offsets, column=column, count=count)
    target, tile = k.record(Destination, destination), FinishedTile(k, sums, count)
    with k.loop(target.first_addend, target.addends_stop) as index:
        addend = k.record(OperandWords, target.tail)[index]
        start = addend.address + addend.plane_step * batch + addend.column_step * column
        with k.either(addend.row_step.equals(0) & addend.column_step.differs(0)) as (is_bias, otherwise):
            with is_bias:  # common enough for a path that works out no row offsets
                tile.add_row(start)
            with otherwise:
                tile.add_matrix(start, row_offsets(addend.row_step), column_step=addend.column_step, dtype=tile.dtype)
    limits = [] if tile.dtype.kind == "c" else [("low", Value.at_least), ("high", Value.at_most)]
    for number, (name, limit) in enumerate(limits):
        with k.when(target.bounds > number):
            tile.clamp(limit, k.load(target.field(name), tile.dtype))
    start = target.address + target.batch_step * batch + column * tile.dtype.itemsize
    tile.store(start, own_offsets or row_offsets(target.row_step))


def _clamp_bounds(step: Step, dtype: DType) -> tuple[Any, ...] | None:
    """The bounds of a step that a tile can do as a clamp. It cannot if one is NaN."""
    if step.dtype != dtype:
        return None
    if step.op == "relu":
        return (0,)
    return step.parameters if step.op == "clip" and all([bound == bound for bound in step.parameters]) else None


class Output:
    """Plans the way from a kernel's sums to the destination, for blocks of at most `shape`.

    Kernels see a block as (batch, row, column), with dense columns. `flatten` gives a view's steps on those three axes,
    or None if it cannot be seen that way. The sums go straight to the destination if they can, and else to a buffer in
    scratch memory. A kernel that `overruns`, by writing all of `shape` even for a smaller block, gets the buffer.

    With `may_finish`, each call sums over all of K, and the planner compiles `finishing` into its kernels. With
    `joined_columns`, the columns span the last two axes of `shape`, so the buffer has no gaps between those.
    """

    def __init__(
        self,
        schedule: Schedule,
        epilogue: Epilogue,
        *,
        shape: Sequence[int],
        flatten: Flatten = lambda view: view.steps[-3:],
        overruns: bool = False,
        may_finish: bool = False,
        joined_columns: bool = False,
    ) -> None:
        self._schedule, self._flatten, self._epilogue = schedule, flatten, epilogue
        dtype, steps, views = epilogue.accumulator, epilogue.steps, epilogue.views[1:]

        def fits(view: View, column_steps: tuple[int, ...]) -> bool:
            flat = view.dtype == dtype and not overruns and flatten(view)
            return bool(flat and (flat[2] in column_steps or shape[-1] == 1))

        # The kernel takes the leading additions, and a clamp that follows them.
        added, chained = 0, chain_length(steps)
        for step, view in zip(steps[:chained], views):
            if step.op != "add" or step.dtype != dtype or not fits(view, (0, dtype.itemsize)):
                break
            added += 1
        bounds = _clamp_bounds(steps[added], dtype) if added < chained else None
        self._addends = views[:added]
        self._bounds = [words_of(bound, dtype)[0] for bound in bounds or ()]
        self._rest = epilogue._replace(steps=steps[added + bool(bounds) :], views=[epilogue.dst, *views[added:]])
        self._buffer, self.finishing, buffered = None, None, not fits(epilogue.dst, (dtype.itemsize,))
        if may_finish and not overruns and (buffered or self._rest.steps):
            self.finishing = finishing_for(epilogue, flatten)
        if buffered and not self.finishing:
            padded = shape if joined_columns else [*shape[:-1], round_up(shape[-1], LINE // dtype.itemsize)]
            size = dense_view(0, padded, dtype).steps[0] * padded[0]
            self._buffer = dense_view(schedule.scratch(size), padded, dtype)
        self.has_finish = bool(self._rest.steps or self._buffer) and not self.finishing

    def _sums(self, block: Sequence[Block], part: Sequence[Block]) -> View:
        return (self._buffer or self._rest.dst.at(block)).at(part)

    def words(self, block: Sequence[Block], part: Sequence[Block] = (), depth: Block = _ONLY_PASS) -> list[Any]:
        """A kernel's `Destination` and addends, for a part of a block and one block of K.

        Each block of K but the first adds the sums so far. Only the last adds the other tensors, and clamps.
        """
        if self.finishing:
            moved = self._epilogue.at(block).at(part)
            return finishing_words(moved, self._flatten)
        views = [self._sums(block, part), *[view.at(block).at(part) for view in self._addends]]
        addends = [OperandWords(view.address, *(self._flatten(view) or ())) for view in views]
        low, high = [*self._bounds, 0, 0][:2]
        destination = Destination(
            address=addends[0].address,
            batch_step=addends[0].plane_step,
            row_step=addends[0].row_step,
            first_addend=depth.first,
            addends_stop=depth.last * len(self._addends) + 1,
            bounds=depth.last * len(self._bounds),
            low=low,
            high=high,
        )
        return [*destination, *[word for addend in addends for word in addend]]

    def finish(self, block: Sequence[Block], part: Sequence[Block] = ()) -> None:
        """Runs the steps that the kernel left, and empties the buffer."""
        if self.has_finish:
            emit(self._schedule, part or block, self._sums(block, part), self._rest.at(block).at(part))
