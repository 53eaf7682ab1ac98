"""Plans the gradient of a table, and has its kernels.

    check the indices, and copy them to shared memory
    link the places that picked each row into a list, in their order
    parallel for each few rows and some columns:    follow each row's list, and sum in float64

So the time is linear, each result is written once, and no sum depends on the threads. The numbers here are estimates.
"""

import math
from typing import NamedTuple

from ..._symbolic import choose, minimum, same
from ...definitions.embedding import EmbeddingDetails
from ...primitives.dtypes import FLOAT64, INT64, DType
from ...primitives.problem import Problem
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..elementwise.emit import emit
from ..elementwise.plan import MODEL_VECTOR_BYTES, write_elementwise
from ..isa import Isa
from ..limits import check_limits
from ..schedule import LINE, WORD, Address, Expr, Plan, Schedule, even_step, whole
from ..statistics.line import Line, Spot
from ..views import copy_to, dense_view, epilogue_of, input_view, merge_axes, number_view, shared_view

_END = -1
"""Of a list."""
_TASK_BYTES = 32 << 10
"""Of the result."""
_MOST_COLUMNS, _FEW_ROWS, _COLUMNS_OF_FEW_ROWS = 2048, 64, 256
"""In a task, whose sums should stay in L1. Threads share a table of few rows by its columns."""
_CYCLES_PER_VECTOR = 3


class LinkPlacesArguments(NamedTuple):
    places: int
    rows: int
    padding_row: int
    links: Address
    """For each place its index, which is replaced by the next place with that index."""
    heads: Address
    """For each row its first place."""


class LinkPlaces(NamedTuple):
    """The indices have been checked. It still skips a bad one, since another thread may have changed it since."""

    isa: Isa

    def generate(self) -> str:
        k = Builder(self.isa)
        args = k.arguments(LinkPlacesArguments).loaded()
        with k.loop(0, args.places) as done:
            place = args.places - 1 - done
            index = k.load(args.links + place * WORD)
            row = index + (args.rows & (index >> 63))
            with k.when(row.within(args.rows) & row.differs(args.padding_row)):
                k.store(args.links + place * WORD, k.load(args.heads + row * WORD))
                k.store(args.heads + row * WORD, place)
        return k.finish()


class SumListsArguments(NamedTuple):
    rows: Expr
    columns: Expr
    links: Address
    heads: Address
    grad: Address
    grad_step: int
    sums: Address
    target: Address
    target_step: int


class SumLists(NamedTuple):
    isa: Isa
    source: DType
    dtype: DType

    def generate(self) -> str:
        k, source, dtype = Builder(self.isa), self.source, self.dtype
        args = k.arguments(SumListsArguments).loaded()
        line = Line(k, FLOAT64, self.isa.lanes(FLOAT64), args.columns)
        with k.loop(0, args.rows) as row:
            place, target = k.variable(k.load(args.heads + row * WORD)), args.target + row * args.target_step

            def fill(start: Value, dtype: DType) -> None:
                line.each(lambda spot: spot.store(start, dtype.itemsize, k.constant(0, dtype, spot.lanes)))

            def add(spot: Spot) -> None:
                term = convert(spot.load(terms, source.itemsize, source, dtype), FLOAT64)
                spot.store(args.sums, WORD, spot.load(args.sums, WORD, FLOAT64) + term)

            with k.either(place.value.equals(_END)) as (unpicked, picked):
                with unpicked:
                    fill(target, dtype)
                with picked:
                    fill(args.sums, FLOAT64)
                    with k.repeat(lambda: place.value.differs(_END)):
                        terms = args.grad + place.value * args.grad_step
                        line.each(add)
                        place.value = k.load(args.links + place.value * WORD)
                    line.each(
                        lambda spot: spot.store(target, dtype.itemsize, spot.load(args.sums, WORD, FLOAT64, dtype))
                    )
        return k.finish()


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (rows, width), shape, dtype = problem.dst.shape, problem.inputs[1].shape, problem.accumulator
    grad, places, padding = input_view(problem, 0), math.prod(shape), problem.details_as(EmbeddingDetails).padding_row
    vectors = (rows + places) * width * dtype.itemsize / MODEL_VECTOR_BYTES
    schedule = Schedule(isa, threads, vectors * _CYCLES_PER_VECTOR)
    check_limits(schedule, problem)
    links, heads = shared_view(schedule, shape, INT64), dense_view(schedule.shared(rows * WORD), [rows], INT64)
    write_elementwise(schedule, shape, input_view(problem, 1), copy_to(links))
    with schedule.tasks((1, 1)):
        emit(schedule, [whole(rows)], number_view(_END, INT64, 1), copy_to(heads))
        arguments = LinkPlacesArguments(
            places, rows, _END if padding is None else padding, links.address, heads.address
        )
        schedule.call(LinkPlaces(isa), arguments)

    _, found = merge_axes(list(map(whole, shape)), [grad], range(len(shape)), equal=same)
    grad_step = grad.steps[found[0]] if found else 0
    if len(found) > 1 or not same(grad.steps[-1], grad.dtype.itemsize):
        copy = shared_view(schedule, [*shape, width], dtype)
        write_elementwise(schedule, [*shape, width], grad, copy_to(copy))
        grad, grad_step = copy, width * dtype.itemsize

    epilogue = epilogue_of(problem)
    is_direct = not epilogue.steps and epilogue.dst.dtype == dtype and same(epilogue.dst.steps[1], dtype.itemsize)
    columns = minimum(width, even_step(width, choose(rows < _FEW_ROWS, _COLUMNS_OF_FEW_ROWS, _MOST_COLUMNS), LINE))
    some = even_step(rows, minimum(_TASK_BYTES // (columns * dtype.itemsize), rows // schedule.threads))
    with schedule.tasks((rows, some), (width, columns)) as task:
        result = epilogue.at(task)
        target = result.dst
        if not is_direct:
            target = dense_view(schedule.scratch(some * columns * dtype.itemsize), [some, columns], dtype)
        summing = SumListsArguments(
            rows=task[0].size, columns=task[1].size, links=links.address, heads=heads.at(task).address,
            grad=grad.address + task[1].start * grad.dtype.itemsize, grad_step=grad_step,
            sums=schedule.scratch(columns * WORD), target=target.address, target_step=target.steps[0],
        )  # fmt: skip
        schedule.call(SumLists(isa, grad.dtype, dtype), summing)
        if not is_direct:
            emit(schedule, task, target, result)
    return schedule.plan()
