"""`jit:dequant`: a float A by a B of 8-bit or 4-bit weights, which stay at that width in memory (see `fields`).

The few rows of a decoder's step are one tile high. That tile expands the weights in its registers:

    for each NC columns of C, in parallel
      for each tile's columns
        for each group of weights along K: sum A times the unscaled weights, then scale that sum and add it

More rows would expand each weight again and again. They take the loops of `jit:gemm`, in which each task expands the
KC x NC block that it is about to use, where it would otherwise fetch four or eight times the bytes.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..._symbolic import maximum, pinned
from ...primitives.dtypes import FLOAT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..contraction.factors import plain_factors
from ..contraction.output import Output, store_sums
from ..contraction.packing import dense_copy
from ..contraction.tile import consecutive
from ..elementwise import plan as elementwise
from ..isa import Isa
from ..schedule import Address, Block, Expr, Plan, Schedule, ceil_div, round_up, whole
from ..views import View
from . import gemm
from .fields import Coding, FieldPanels, PanelReader, WeightWords, packed_weights, panel_of
from .plan import write_product
from .product import Product, is_dense, product_of

_SIZE = FLOAT32.itemsize
_MOST_ROWS = 8
"""The limit on MR. Each row of A takes an integer register."""
_FEWEST_SUMS = 4
"""Independent vectors of sums. Each multiply-add comes with two other instructions, so these hide its latency."""
_UNGROUPED_DEPTH = 256
"""Weights with one scale for all of K are still summed in blocks of this many, which keeps the chains short."""
_HEADROOM = 16
"""A group's sum may overflow before a small scale brings it into range. So results that are not finite are computed
again from weights that are 2**16 times too small, and scaled back."""


class DequantArguments(NamedTuple):
    """Followed by `WeightWords` and a `Destination`. Every panel is computed whole."""

    rows: Expr
    columns: Expr
    depth: int
    a: Address
    a_row_step: int


class DequantTile(NamedTuple):
    """Covers a block that has exactly `rows`."""

    isa: Isa
    coding: Coding
    rows: int
    vectors: int

    @property
    def width(self) -> int:
        return self.vectors * self.isa.lanes(FLOAT32)

    def generate(self) -> str:
        k, lanes = Builder(self.isa), self.isa.lanes(FLOAT32)
        args, offsets = k.arguments(DequantArguments), consecutive(k.integer(0), self.rows)
        weights, a_rows = k.record(WeightWords, args.tail), [args.a + offset for offset in offsets(args.a_row_step)]
        with k.loop(0, args.columns, self.width) as column:
            panel = PanelReader(k, self.coding, weights, column=column, width=self.width)
            totals = [k.variable(total) for total in self._totals(k, args, a_rows, panel, headroom=0)]
            zero_if_finite = functools.reduce(Value.__add__, [total.value * 0 for total in totals])
            with k.when(zero_if_finite.differs(0).fold(Value.__or__), likely=False):
                for total, smaller in zip(totals, self._totals(k, args, a_rows, panel, headroom=_HEADROOM)):
                    total.value = (total.value * 0).equals(0).choose(total.value, smaller * 2**_HEADROOM)
            results = [total.value.split(lanes) for total in totals]
            store_sums(k, weights.tail, results, batch=k.integer(0), row_offsets=offsets, column=column)
        return k.finish()

    def _totals(
        self, k: Builder, args: Record, a_rows: list[Value], panel: PanelReader, *, headroom: int
    ) -> list[Value]:
        """One tile's results, over 2**headroom."""
        zero, depth = k.constant(0, FLOAT32, self.width), args.depth
        totals, group_size = [k.variable(zero) for _ in a_rows], self.coding.group_size or _UNGROUPED_DEPTH
        chains = ceil_div(_FEWEST_SUMS, self.rows * self.vectors)
        with k.loop(0, depth, group_size) as first:
            sums, zeros = (
                [[k.variable(zero) for _ in range(chains)] for _ in a_rows],
                panel.float_zeros(first, headroom),
            )
            with k.loop(first, (first + group_size).at_most(depth), self.coding.per_word) as step:
                for index, weights in enumerate(panel.floats(step, zeros, headroom)):
                    for row, start in zip(sums, a_rows):
                        a = k.load(start + (step + index) * _SIZE, FLOAT32).splat(self.width)
                        row[index % chains].value = a.times_plus(weights, row[index % chains].value)
            scales = panel.scales(first)
            for total, row in zip(totals, sums):
                group_sum = functools.reduce(Value.__add__, [chain.value for chain in row])
                total.value = group_sum.times_plus(scales, total.value)
        return [total.value for total in totals]


class ExpandArguments(NamedTuple):
    """Followed by `WeightWords`."""

    first_step: Expr
    depth: Expr
    columns: Expr
    target: Address
    panel_step: int


class Expand(NamedTuple):
    """Writes a block of the real weights as the panels of `contraction/packing.py`, with `panel` columns in each."""

    isa: Isa
    coding: Coding
    panel: int

    def generate(self) -> str:
        k = Builder(self.isa)
        args, width = k.arguments(ExpandArguments), min(self.panel & -self.panel, panel_of(self.isa))
        weights, start, group_size = k.record(WeightWords, args.tail), args.first_step, self.coding.group_size or 2**62
        stop = start + args.depth
        with k.loop(0, args.columns, width) as column:
            source = PanelReader(k, self.coding, weights, column=column, width=width)
            target = args.target + column // self.panel * args.panel_step + column % self.panel * _SIZE
            with k.loop(start - start % group_size, stop, group_size) as first:
                scales, zeros = source.scales(first), source.float_zeros(first)
                with k.loop(first.at_least(start), (first + group_size).at_most(stop), self.coding.per_word) as step:
                    row = target + (step - start) * (self.panel * _SIZE)
                    for index, unscaled in enumerate(source.floats(step, zeros)):
                        k.store(row + index * self.panel * _SIZE, unscaled * scales)
        return k.finish()


def _expand(
    weights: FieldPanels, schedule: Schedule, target: View, *, depth: Block, columns: Block, panel: int
) -> None:
    arguments = ExpandArguments(
        first_step=depth.start, depth=depth.size, columns=columns.size,
        target=target.address, panel_step=target.steps[-1] * panel,
    )  # fmt: skip
    schedule.call(Expand(schedule.isa, weights.coding, panel), arguments, weights.at(columns.start))


def decline(problem: Problem, isa: Isa) -> str | None:
    of_a, of_b = problem.quantization
    b, depth = problem.inputs[1], problem.inputs[0].shape[-1]
    if of_a or not of_b or problem.accumulator != FLOAT32 or b.dtype.itemsize > 1:
        return "not float32 sums of floats by quantized weights"
    if maximum(1, *b.shape[:-2]) > 1:
        return "a batch of weights"
    along_depth, per_word = of_b.axis == len(b.shape) - 2, 32 // of_b.bits
    if of_b.group_size and not along_depth:
        return "groups of columns"
    if not depth or depth % per_word or (along_depth and (of_b.group_size or 1) % per_word):
        return f"the depth or its groups are no multiple of {per_word}"
    return elementwise.decline(problem, isa)


def product_by_weights(problem: Problem, isa: Isa) -> Product:
    depth = problem.inputs[0].shape[-1]
    return product_of(plain_factors(problem), isa, shape=problem.dst.shape, depth=depth, may_transpose=False)


def float_rows(schedule: Schedule, product: Product, block: list[Block]) -> View:
    """The rows of A that `block` has after its batch axes. They are copied, unless they are dense and float32."""
    a = product.a.at(block).pick((-2, -1))
    if a.dtype == FLOAT32 and is_dense(a, -1):
        return a
    return dense_copy(schedule, a, rows=block[-1], depth=whole(product.depth), dtype=FLOAT32)


@contextmanager
def blocks_of(schedule: Schedule, product: Product, coding: Coding, rows: int) -> Iterator[tuple[list[Block], Output]]:
    """The stage that computes C, with a task for each block of `rows` and of some panels. K is not cut."""
    # K x NC of B takes up to half of L2: with 512 KiB, 4 bits and a K of 4,096, NC is 128.
    half_of_l2_in_bits, panel = machine.host_caches().l2 * 4, panel_of(schedule.isa)
    parts = ceil_div(product.columns, maximum(panel, half_of_l2_in_bits // (product.depth * coding.bits)))
    # Tasks are as few as that allows. Each begins a new stream from memory, which on Zen 4 loses over a microsecond.
    columns = round_up(ceil_div(product.columns, round_up(parts, schedule.threads)), panel)
    shape = [*[1] * len(product.batch), rows, columns]
    output = Output(schedule, product.epilogue, shape=shape, overruns=product.columns % panel > 0)
    cuts = [*[(size, 1) for size in product.batch], (product.rows, rows), (product.columns, columns)]
    with schedule.tasks(*cuts) as block:
        yield block, output
        output.finish(block)


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, product = gemm.schedule_for(problem, isa, threads), product_by_weights(problem, isa)
    weights = packed_weights(schedule, problem)
    # A row takes a register for each vector and one for its element of A, and B takes about as many as a row. With 16
    # registers that is 2 x 4 vectors for up to two rows, and else 4 x 2.
    if product.rows > min(_MOST_ROWS, isa.registers // 3 - 1):
        write_product(schedule, product._replace(constant_b=None, expand_b=functools.partial(_expand, weights)))
        return schedule.plan()
    rows, widest = pinned(product.rows), panel_of(isa) // isa.lanes(FLOAT32)
    vectors = widest if (rows + 1) * (widest + 1) <= isa.registers else 2
    with blocks_of(schedule, product, weights.coding, rows) as (block, output):
        a, columns = float_rows(schedule, product, block[:-1]), block[-1]
        arguments = DequantArguments(
            rows=rows, columns=columns.size, depth=product.depth, a=a.address, a_row_step=a.steps[0]
        )
        tile = DequantTile(isa, weights.coding, rows=rows, vectors=vectors)
        schedule.call(tile, arguments, [*weights.at(columns.start), *output.words(block)])
    return schedule.plan()
