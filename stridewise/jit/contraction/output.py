"""How sums leave the registers.

Kernels can add tensors and clamp, under the control of their arguments, so bias, residual and relu cost no further
kernel. Whatever else an epilogue asks for is done by the element-wise kernel while the block is still in the cache.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...primitives.dtypes import DType
from ...primitives.problem import Step
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.kernel import OperandWords
from ..schedule import LINE, Address, Block, Expr, Schedule, round_up, whole
from ..views import Epilogue, View, dense_view, words_of

_ONLY_PASS = whole(1)


class Destination(NamedTuple):
    """Followed by a `OperandWords` for each addend, of which the first is the destination itself."""

    address: Address
    batch_step: int
    row_step: int
    first_addend: Expr
    addends_stop: Expr
    bounds: Expr
    """How many of the next two apply."""
    low: int
    high: int


def prefetch_destination(
    k: Builder, at: Value, batch: Value, row_offsets: Callable[[Value], list[Value]], start: Value, width: int
) -> None:
    """Asks for the lines that `width` bytes of each row will go to, so that they arrive while the sums are made."""
    target = k.record(Destination, at)
    first = target.address + target.batch_step * batch + start
    for offset in row_offsets(target.row_step):
        for end in range(width, 0, -LINE):  # where rows are not aligned, the tile before has asked for the first line
            k.prefetch(first + offset + (end - 1))


def store_sums(
    k: Builder,
    at: Value,
    sums: list[list[Value]],
    batch: Value,
    row_offsets: Callable[[Value], list[Value]],
    column: Value,
    count: Value | None,
    own_offsets: list[Value] | None = None,
) -> None:
    """Stores rows of vectors to the `Destination` at `at`; `count` lanes of each row's last.

    `row_offsets` turns a row step into each row's offset. Rows go last first, so spare ones may repeat the last.
    `own_offsets` are the destination's, if the caller has worked them out in an outer loop.
    """
    target, dtype, lanes = k.record(Destination, at), sums[0][0].dtype, sums[0][0].lanes
    tile = [[k.variable(vector) for vector in row] for row in sums]
    vectors = [(i * lanes * dtype.itemsize, count if i == len(sums[0]) - 1 else None) for i in range(len(sums[0]))]
    with k.loop(target.first_addend, target.addends_stop) as index:
        addend = k.record(OperandWords, target.tail)[index]
        start = addend.address + addend.plane_step * batch + addend.column_step * column
        with k.either(addend.row_step.equals(0) & addend.column_step.differs(0)) as (per_column, otherwise):
            with per_column:  # a bias, which is common enough to be spared the rows' addresses
                terms = [access.load(k, start + shift, dtype, lanes, kept) for shift, kept in vectors]
                for row in tile:
                    for cell, term in zip(row, terms):
                        cell.value += term
            with otherwise:
                offsets = row_offsets(addend.row_step)
                with k.either(addend.column_step.equals(0)) as (per_row, per_element):
                    with per_row:
                        for row, offset in zip(tile, offsets):
                            term = k.load(start + offset, dtype).splat(lanes)
                            for cell in row:
                                cell.value += term
                    with per_element:
                        for row, offset in zip(tile, offsets):
                            for cell, (shift, kept) in zip(row, vectors):
                                cell.value += access.load(k, start + offset + shift, dtype, lanes, kept)
    for number, (name, limit) in enumerate((("low", Value.at_least), ("high", Value.at_most))):
        with k.when(target.bounds > number):
            bound = k.load(target.field(name), dtype).splat(lanes)
            for row in tile:
                for cell in row:
                    cell.value = limit(cell.value, bound)
    start = target.address + target.batch_step * batch + column * dtype.itemsize
    rows = [(start + offset, row) for offset, row in zip(own_offsets or row_offsets(target.row_step), tile)][::-1]
    if whole_vectors := [(at + v[0], c.value) for at, row in rows for c, v in zip(row, vectors) if v[1] is None]:
        access.store(k, whole_vectors)
    if count is not None:
        access.store(k, [(at + vectors[-1][0], row[-1].value) for at, row in rows], count)


def _clamp_bounds(step: Step, dtype: DType) -> tuple[Any, ...] | None:
    if step.dtype != dtype:
        return None
    if step.op == "relu":
        return (0,)
    return step.parameters if step.op == "clip" and all([bound == bound for bound in step.parameters]) else None


class Output:
    """Plans the way from a kernel's sums to the destination, for blocks of at most `shape`.

    Kernels see a block as (batch, row, column), with dense columns. `flatten` gives a view's steps on those three axes,
    or None if it has none. A kernel that `overruns` the block, up to `shape`, is kept away from the tensors.
    """

    def __init__(
        self,
        schedule: Schedule,
        epilogue: Epilogue,
        shape: Sequence[int],
        flatten: Callable[[View], tuple[int, ...] | None],
        overruns: bool = False,
    ) -> None:
        self._schedule, self._flatten = schedule, flatten
        dtype, steps, views = epilogue.accumulator, epilogue.steps, epilogue.views[1:]

        def fits(view: View, column_steps: tuple[int, ...]) -> bool:
            flat = view.dtype == dtype and not overruns and flatten(view)
            return bool(flat and (flat[2] in column_steps or shape[-1] == 1))

        added = 0
        while added < len(steps) and steps[added][:2] == ("add", dtype) and fits(views[added], (0, dtype.itemsize)):
            added += 1
        bounds = _clamp_bounds(steps[added], dtype) if added < len(steps) else None
        self._addends = views[:added]
        self._bounds = [words_of(bound, dtype)[0] for bound in bounds or ()]
        self._rest = Epilogue(dtype, steps[added + bool(bounds) :], [epilogue.dst, *views[added:]], epilogue.saturate)
        self._buffer = None
        if not fits(epilogue.dst, (dtype.itemsize,)):
            padded = [*shape[:-1], round_up(shape[-1], LINE // dtype.itemsize)]
            size = dense_view(0, padded, dtype).steps[0] * padded[0]
            self._buffer = dense_view(schedule.scratch(size), padded, dtype)
        self.has_finish = bool(self._rest.steps or self._buffer)

    def _sums(self, block: Sequence[Block], part: Sequence[Block]) -> View:
        return (self._buffer or self._rest.dst.at(block)).at(part)

    def words(self, block: Sequence[Block], part: Sequence[Block] = (), depth: Block = _ONLY_PASS) -> list[Any]:
        """A kernel's `Destination` for a part of a block. Passes over `depth` add up; only the last finishes."""
        views = [self._sums(block, part), *[view.at(block).at(part) for view in self._addends]]
        places = [(view.address, *(self._flatten(view) or ())) for view in views]
        clamp = (depth.last * len(self._bounds), *self._bounds, 0, 0)[:3]
        words = [*places[0][:3], depth.first, depth.last * len(self._addends) + 1, *clamp]
        for place in places:
            words += place
        return words

    def finish(self, block: Sequence[Block], part: Sequence[Block] = ()) -> None:
        if self.has_finish:
            emit(self._schedule, part or block, self._sums(block, part), self._rest.at(block).at(part))
