"""`jit:dequant_int8` and `jit:dequant_int16`: as `jit:dequant`, but A is rounded in groups, for a dot instruction.

Each group of up to 32 elements of a row gets its own scale, so an outlier costs digits only in its group. A group of A
lies within one group of weights, and with their zero point z it adds to C

    scale of A * scale of B * (sum a b - z sum a)

The sums are exact in int32. A rounded row is a sequence of records:

    [the group's integers, in the order in which a tile meets its fields][scale][-sum a, times z if there is only one]
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._symbolic import pinned, possibly
from ...primitives.dtypes import FLOAT32, INT32, DType
from ...primitives.problem import Problem
from ...primitives.quantization import ROUNDED_GROUP
from ..codegen.builder import Builder
from ..codegen.conversion import convert
from ..codegen.values import Value, folds, joined
from ..contraction import costs
from ..contraction.instructions import (
    DOT_INSTRUCTIONS,
    INT8,
    DotInstruction,
    DotShape,
    RegisterUse,
    added_halves,
    byte_pairs,
)
from ..contraction.output import store_sums
from ..contraction.rounding import rounded_arithmetic
from ..contraction.tile import consecutive
from ..isa import Isa
from ..schedule import Address, Block, Expr, Plan, Schedule, even_step, odd_lines, whole
from ..views import View, dense_view
from . import gemm
from .dequant import DequantArguments, blocks_of, float_rows, product_by_weights
from .fields import WORD_BYTES, Coding, PanelReader, WeightWords, only_zero, packed_weights, panel_of
from .product import Product

_INT16 = np.dtype("int16")
_RECORD_END = 2 * FLOAT32.itemsize
_ENOUGH_SUMS = 8
"""Vectors of sums that keep two units busy through a latency of four cycles."""
_LIFT, _SUBNORMAL = 2.0**64, 2.0**-149
"""A group whose peak is under 1 / `_LIFT` is multiplied by that first, since its scale may have no finite inverse."""
_MOST_ROWS = 6
"""The limit on MR. With 32 registers, 6 x 2 vectors of integer sums and as many of float totals all stay in them."""
_LEFTOVER_ROWS = 2
"""The height of the tile for the rows after the last whole MR."""
_TILES_IN_A_TASK = 16
"""MC, in tiles. For that many, fetching a task's weights takes little of its time."""
_ROUNDED_ROWS = 8
"""For each task that rounds A."""


def _in_short_sums(fields: Value, a: Value, sums: Value) -> Value:
    return (sums.recast(_INT16) + byte_pairs(fields, a)).recast(INT32)


_SHORT_SUMS = DotInstruction(
    name="vpmaddubsw_of_nibbles", shape=DotShape(m=1, n=4, k=4), a="uint8", b="int8", sums="int32",
    needs=("avx2",), emit=_in_short_sums, finish=lambda sums: added_halves(sums, 1), emulated=True,
    registers=RegisterUse(others=2),
)  # fmt: skip
"""Keeps two 16-bit sums in a lane. That is exact here, as each gets half a group: at most 16 * 15 * 127 = 30,480."""


def _instruction(isa: Isa, rounds_to: str, bits: int) -> DotInstruction:
    """The best that takes one row of A."""
    best = next(dot for dot in DOT_INSTRUCTIONS if dot.b == rounds_to and dot.shape.m == 1 and dot.runs_on(isa))
    return _SHORT_SUMS if best.emulated and bits == 4 and _SHORT_SUMS.runs_on(isa) else best


def has_own_instruction(isa: Isa) -> bool:
    """For bytes."""
    return not isa.extends or ("int8" in isa.extends_for and not _instruction(isa, "int8", 8).emulated)


def defer(problem: Problem, isa: Isa, rounds_to: str) -> str | None:
    """With many rows, `jit:dequant` runs at the float32 peak, which `vpmaddwd` does not pass on every CPU."""
    quantization, is_x86 = problem.quantization[1], isa.architecture == "x86_64"
    assert quantization is not None
    if rounds_to == "int8" and (quantization.bits == 4 or isa.extends or not is_x86):
        return None
    is_tall = math.prod(problem.dst.shape[:-1]) > _MOST_ROWS
    return costs.not_faster(1, costs.speedup(rounded_arithmetic("int16", isa), isa)) if is_tall else None


class GroupRounding(NamedTuple):
    """What the kernel that rounds A and the tiles agree on."""

    coding: Coding
    dot: DotInstruction
    group: int

    @property
    def dtype(self) -> DType:
        return np.dtype(self.dot.b)

    @property
    def scale_offset(self) -> int:
        return self.group * self.dtype.itemsize

    @property
    def record_bytes(self) -> int:
        return self.scale_offset + _RECORD_END

    @property
    def shifts(self) -> range:
        """Each brings other fields of a word to the bottom of its elements: 0 and 4 for nibbles in bytes."""
        return range(0, 8 * self.dtype.itemsize, self.coding.bits)

    @property
    def field_shift(self) -> int:
        """What a tile subtracts from each field, for an instruction that takes only signed bytes."""
        return 128 if self.coding.bits == 8 and self.dot.a == "int8" else 0


class RoundGroupsArguments(NamedTuple):
    rows: Expr
    depth: int
    source: Address
    source_step: int
    target: Address
    target_step: int
    zero: Address


class RoundGroups(NamedTuple):
    """A NaN or an infinity makes its group's scale NaN, and so the results of its row."""

    isa: Isa
    rounding: GroupRounding
    at_once: int
    """How many groups share the instructions that find their peaks and sums. A row has at least so many."""

    def generate(self) -> str:
        k, (coding, _, group) = Builder(self.isa), self.rounding
        args = k.arguments(RoundGroupsArguments)
        factor: Value | float = -1.0
        if not coding.zero_table:
            factor = (self.rounding.field_shift - only_zero(k, coding, args.zero)).splat(self.at_once)
        groups = args.depth // group
        with k.loop(0, args.rows) as row, k.loop(0, groups, self.at_once) as first:
            first = first.at_most(groups - self.at_once)  # the last turn may repeat some
            source = args.source + row * args.source_step + first * (group * FLOAT32.itemsize)
            self._round(k, source, args.target + row * args.target_step + first * self.rounding.record_bytes, factor)
        return k.finish()

    def _round(self, k: Builder, source: Value, target: Value, factor: Value | float) -> None:
        (coding, _, group), lanes, size = self.rounding, self.isa.lanes(FLOAT32), FLOAT32.itemsize
        records = [target + index * self.rounding.record_bytes for index in range(self.at_once)]
        dtype, largest = self.rounding.dtype, np.iinfo(self.rounding.dtype).max
        order = sorted(range(group), key=lambda index: (index // coding.per_word, index % len(self.rounding.shifts)))

        def values(index: int) -> Value:
            return k.load(source + index * group * size, FLOAT32, group)

        # As integers, magnitudes keep their order, and a NaN is the largest.
        magnitudes = [abs(values(index)).bits_as(INT32).halved(Value.at_least, lanes) for index in range(self.at_once)]
        bits = folds(magnitudes, Value.at_least)
        peaks = (bits > 0).choose(bits.bits_as(FLOAT32), 1)  # any scale serves zeros
        # The first term makes NaN of an infinity. The last rounds a subnormal scale up, so that the integers fit.
        scales = peaks * 0 + peaks * (1 / largest) + _SUBNORMAL
        lifts = (peaks < 1 / _LIFT).choose(peaks.like(_LIFT), 1)
        inverses, sums = peaks.like(1) / (scales * lifts), []
        for index, record in enumerate(records):
            lifted = values(index) * lifts.shuffle([index] * group)
            # Adding 1.5 * 2**23 rounds to an integer, and leaves that in the lowest bits.
            steps = lifted.times_plus(inverses.shuffle([index] * group), 1.5 * 2**23).bits_as(INT32) - 0x4B400000
            k.store(record, steps.cast("trunc", dtype).shuffle(order))
            sums.append(steps.halved(Value.__add__, lanes))
        terms = convert(folds(sums, Value.__add__), FLOAT32) * factor
        for index, record in enumerate(records):
            k.store(record + self.rounding.scale_offset, scales.shuffle([index, self.at_once + index], terms))


class GroupTile(NamedTuple):
    """Each result is one chain over the groups, so the shape of a tile never changes its bits."""

    isa: Isa
    rounding: GroupRounding
    rows: int
    vectors: int
    spare_rows: bool = False
    """Whether the last rows may be outside the block. They then repeat its last row."""

    def generate(self) -> str:
        k, lanes, (coding, _, group) = Builder(self.isa), self.isa.lanes(FLOAT32), self.rounding
        args, width = k.arguments(DequantArguments), self.vectors * lanes
        weights = k.record(WeightWords, args.tail)
        with k.loop(0, args.rows, self.rows) as row, k.loop(0, args.columns, width) as column:
            offsets = consecutive(row, self.rows, stop=args.rows if self.spare_rows else None)
            a_rows = [args.a + offset for offset in offsets(args.a_row_step)]
            panel = PanelReader(k, coding, weights, column=column, width=width)
            totals, record = [k.variable(k.constant(0, FLOAT32, width)) for _ in a_rows], k.variable(0)
            with k.loop(0, args.depth, group) as step:
                records = [start + record.value for start in a_rows]
                sums = self._sums(k, records, panel, step)
                scales, zeros = panel.scales(step), panel.zeros(step) - self.rounding.field_shift
                for total, exact, start in zip(totals, sums, records):
                    start += self.rounding.scale_offset
                    scale, term = (k.load(start + at, FLOAT32).splat(width) for at in (0, FLOAT32.itemsize))
                    real = convert(exact, FLOAT32)
                    real = zeros.times_plus(term, real) if coding.zero_table else real + term
                    total.value = real.times_plus(scales * scale, total.value)
                record.value += self.rounding.record_bytes
            results = [total.value.split(lanes) for total in totals]
            store_sums(k, weights.tail, results, batch=k.integer(0), row_offsets=offsets, column=column)
        return k.finish()

    def _sums(self, k: Builder, records: list[Value], panel: PanelReader, step: Value) -> list[Value]:
        """For each row, the integer sums over one group."""
        (coding, dot, group), lanes = self.rounding, self.isa.lanes(INT32)
        # A tile of few sums would wait on them. It sums every second shift apart, and 16 times too large, which also
        # saves the instruction for that shift.
        apart = coding.bits == 4 and dot.a != "int8" and not dot.emulated and self.rows * self.vectors < _ENOUGH_SUMS
        zero = k.constant(0, INT32, lanes * dot.registers.sums)
        chains, at = [[[zero] * self.vectors for _ in records] for _ in range(1 + apart)], 0
        a_lanes = lanes if self.isa.by_lane and self.rounding.scale_offset % self.isa.vector_bytes == 0 else 1
        for address in panel.words(step, group // coding.per_word):
            for turn, fields in enumerate(self._elements(k.load(address, INT32, self.vectors * lanes), apart)):
                b = [dot.split(vector, np.dtype(dot.a)) for vector in fields.split(lanes)]
                if at % a_lanes == 0:
                    a_words = [k.load(start + at * WORD_BYTES, INT32, a_lanes) for start in records]
                for row, words in zip(chains[turn % len(chains)], a_words):
                    a = dot.split(words.shuffle([at % a_lanes] * lanes), self.rounding.dtype)
                    for index, parts in enumerate(b):
                        for pair in zip(parts, a):  # the fields take the unsigned side, if there is one
                            row[index] = dot.emit(*(pair if dot.a == "uint8" else pair[::-1]), row[index])
                        # LLVM would otherwise load all of a group first, and spill it.
                        row[index] = joined(list(map(k.settled, row[index].split(lanes))))
                at += 1
        sums = [[joined(list(map(dot.finish, row))) for row in chain] for chain in chains]
        return [lower + (upper >> 4) for lower, upper in zip(*sums)] if apart else sums[0]

    def _elements(self, words: Value, apart: bool) -> Iterator[Value]:
        """For each shift, the fields that it picks, as elements of the instruction."""
        shifts = self.rounding.shifts
        if len(shifts) == 1:
            yield (words.recast(INT8) + -128).recast(INT32) if self.rounding.field_shift else words
            return
        mask = sum([(1 << shifts.step) - 1 << start for start in range(0, 32, shifts.stop)])
        for shift in shifts:
            left = shift % 8 if apart else 0
            yield (words >> shift - left if shift > left else words) & (words.like(mask) << left)


def _round_rows(
    schedule: Schedule, product: Product, kernel: RoundGroups, *, block: list[Block], target: View, zero: Address
) -> None:
    a = float_rows(schedule, product, block)
    arguments = RoundGroupsArguments(
        rows=block[-1].size, depth=product.depth, source=a.address, source_step=a.steps[0],
        target=target.address, target_step=target.steps[-1], zero=zero,
    )  # fmt: skip
    schedule.call(kernel, arguments)


def _tiles(isa: Isa, rounding: GroupRounding, rows: int) -> list[GroupTile]:
    """One tile for all the rows, or the tallest and a low one for what that leaves over."""
    use, widest = rounding.dot.registers, panel_of(isa) // isa.lanes(FLOAT32)

    def tallest(vectors: int) -> int:
        """Beside B there are its words and a mask. The totals are used once for a group, so they may spill."""
        return min(_MOST_ROWS, (isa.registers - (use.b + 1) * vectors - use.others - 1) // (use.sums * vectors))

    if rows > tallest(2):
        tall = GroupTile(isa, rounding, rows=tallest(2), vectors=2)
        return [tall, tall._replace(rows=_LEFTOVER_ROWS, spare_rows=True)]
    return [GroupTile(isa, rounding, rows=pinned(rows), vectors=widest if rows <= tallest(widest) else 2)]


def plan(problem: Problem, isa: Isa, threads: int, rounds_to: str) -> Plan:
    schedule, product = gemm.schedule_for(problem, isa, threads), product_by_weights(problem, isa)
    weights, rows, depth = packed_weights(schedule, problem), product.rows, product.depth
    coding, zero = weights.coding, weights.words.zeros
    group = math.gcd(ROUNDED_GROUP, coding.group_size, pinned(depth % ROUNDED_GROUP))
    rounding = GroupRounding(coding, _instruction(isa, rounds_to, coding.bits), group)
    tile, *leftover = _tiles(isa, rounding, rows)
    at_once = isa.lanes(FLOAT32) // 2
    rounder = RoundGroups(isa, rounding, at_once=at_once if depth >= at_once * group else 1)
    row_bytes = odd_lines(depth // group * rounding.record_bytes)
    if leftover:  # many rows are rounded once, in a stage of their own
        steps = dense_view(0, [*product.batch, rows, row_bytes], INT8).steps[:-1]
        rounded = View(schedule.shared(math.prod(product.batch) * rows * row_bytes), steps, INT8)
        with schedule.tasks(*[(size, 1) for size in product.batch], (rows, _ROUNDED_ROWS)) as block:
            _round_rows(schedule, product, rounder, block=block, target=rounded.at(block), zero=zero)
    row_block = even_step(rows, _TILES_IN_A_TASK * tile.rows, tile.rows) if leftover else tile.rows
    with blocks_of(schedule, product, coding, row_block) as (block, output):
        *items, some_rows, columns = block
        if leftover:
            a = rounded.at(block)
        else:  # and a few by each task, which takes less time than handing out a stage
            a = View(schedule.scratch(row_block * row_bytes), (row_bytes,), INT8)
            _round_rows(schedule, product, rounder, block=block[:-1], target=a, zero=zero)
        spare = some_rows.last * (rows % tile.rows) if leftover and possibly(rows % tile.rows > 0) else 0
        tiled = some_rows.size - spare
        for kernel, start, count in zip([tile, *leftover], (0, tiled), (tiled, spare)):
            if type(count) is not int or count:
                arguments = DequantArguments(
                    rows=count, columns=columns.size, depth=depth, a=a.address + start * row_bytes, a_row_step=row_bytes
                )
                part = [*[whole(1) for _ in items], some_rows._replace(start=start), whole(1)]
                schedule.call(kernel, arguments, [*weights.at(columns.start), *output.words(block, part)])
    return schedule.plan()
