"""`jit:dequant`: a float A by a B of 8-bit or 4-bit weights, which are expanded in registers.

B is packed into panels of four vectors. Each 32-bit lane holds 4 or 8 consecutive weights along K of one column:

    weights                 [panel][K / 8][NR][8 fields of 4 bits]
    scales, zero points     [panel][group][NR], as float32

    for each MC x NC block of C, in parallel
      for each MR rows, for each tile's columns
        for each group of weights along K: sum A times the unscaled weights, then scale that sum and add it

A field becomes a float without a shift or a conversion. It is masked where it lies, under an exponent that makes its
lowest bit worth 1. The float is then a power of two plus the field, and one subtraction leaves the exact weight.

The block sizes were set on Zen 1 (AVX2) by the reasoning given, and no sweep of them is on record.
"""

import functools
from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.dtypes import FLOAT32, INT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen.builder import Builder, Record
from ..codegen.values import Value
from ..contraction.factors import plain_factors
from ..contraction.output import Output, store_sums
from ..contraction.packing import dense_copy, pack
from ..contraction.tile import consecutive
from ..isa import Isa
from ..schedule import LINE, Address, Expr, Plan, Schedule, ceil_div, even_step, round_up, whole
from ..views import View, input_view
from . import gemm
from .product import is_dense, product_of

_SIZE = FLOAT32.itemsize
_PANEL_VECTORS = 4
"""The widest tile, which gives a single row four independent sums."""
_MOST_ROWS = 8
"""The limit on MR. Each row of A takes an integer register."""
_TILES_IN_A_TASK = 12
"""MC, in tiles. It bounds the copy of A, which is not cut along K."""
_UNGROUPED_DEPTH = 256
"""Weights with one scale for all of K are still summed in blocks of this many, which keeps the chains short."""
_AHEAD = 16 * LINE
"""How many bytes ahead to prefetch the weights."""
_PACKED_PANELS, _PACKED_PARAMETER_PANELS = 2, 16
"""For each task that packs weights, or scales. That normally runs once, so these were not tuned."""
_HEADROOM = 16
"""A group's sum may overflow before a small scale brings it into range. So results that are not finite are computed
again from weights that are 2**16 times too small, and scaled back."""
_EXPONENT_BITS, _MANTISSA_WIDTH, _EXPONENT_BIAS = 0x7F800000, 23, 127


class DequantArguments(NamedTuple):
    """Followed by a `Destination`. Every panel is computed whole."""

    rows: Expr
    columns: Expr
    depth: int
    group_size: int
    a: Address
    a_row_step: int
    b: Address
    b_panel_step: int
    scales: Address
    scales_panel_step: int
    scales_group_step: int
    zeros: Address
    zeros_panel_step: int
    zeros_group_step: int


class DequantTile(NamedTuple):
    isa: Isa
    rows: int
    vectors: int
    bits: int
    offset: int
    """What was added to each weight to make it unsigned."""
    has_zeros: bool

    @property
    def width(self) -> int:
        """A row of the tile is one long vector, which LLVM splits into registers."""
        return self.vectors * self.isa.lanes(FLOAT32)

    def generate(self) -> str:
        k, lanes = Builder(self.isa), self.isa.lanes(FLOAT32)
        args = k.arguments(DequantArguments)
        with k.loop(0, args.rows, self.rows) as row, k.loop(0, args.columns, self.width) as column:
            offsets = consecutive(row, self.rows)
            a_rows = [args.a + offset for offset in offsets(args.a_row_step)]
            totals = [k.variable(total) for total in self._totals(k, args, a_rows, column, headroom=0)]
            zero_if_finite = functools.reduce(Value.__add__, [total.value * 0 for total in totals])
            with k.when(zero_if_finite.differs(0).fold(Value.__or__), likely=False):
                for total, smaller in zip(totals, self._totals(k, args, a_rows, column, headroom=_HEADROOM)):
                    total.value = (total.value * 0).equals(0).choose(total.value, smaller * 2**_HEADROOM)
            results = [total.value.split(lanes) for total in totals]
            store_sums(k, args.tail, results, batch=k.integer(0), row_offsets=offsets, column=column)
        return k.finish()

    def _totals(self, k: Builder, args: Record, a_rows: list[Value], column: Value, *, headroom: int) -> list[Value]:
        """One tile's results, over 2**headroom."""
        panel_width = _PANEL_VECTORS * self.isa.lanes(FLOAT32)
        panel, within = column // panel_width, column % panel_width * _SIZE
        totals = [k.variable(k.constant(0, FLOAT32, self.width)) for _ in a_rows]
        scales = k.variable(args.scales + panel * args.scales_panel_step + within)
        zeros = k.variable(args.zeros + panel * args.zeros_panel_step + within)
        b = args.b + panel * args.b_panel_step + within
        with k.loop(0, args.depth, args.group_size) as first:
            stop = (first + args.group_size).at_most(args.depth)
            sums = self._group(k, a_rows, b=b, zeros=zeros.value, first=first, stop=stop, headroom=headroom)
            scale = k.load(scales.value, FLOAT32, self.width)
            for total, group_sum in zip(totals, sums):
                total.value = group_sum.times_plus(scale, total.value)
            scales.value += args.scales_group_step
            zeros.value += args.zeros_group_step
        return [total.value for total in totals]

    def _group(
        self, k: Builder, a_rows: list[Value], *, b: Value, zeros: Value, first: Value, stop: Value, headroom: int
    ) -> list[Value]:
        """The unscaled sums over one group of weights."""
        width, per_lane = self.width, 32 // self.bits
        sums = [k.variable(k.constant(0, FLOAT32, width)) for _ in a_rows]
        with k.loop(first, stop, per_lane) as step:
            packed = b + step * (_PANEL_VECTORS * self.isa.vector_bytes // per_lane)
            for line in range(0, width * _SIZE, LINE):
                k.prefetch(packed + (_AHEAD + line))
            for half in (0, 16):
                # A field must lie within the mantissa. Loading again from two bytes on brings the upper 16 bits there
                # without a shift. With all the exponent's bits set, one mask picks both the field and its exponent.
                words = k.load(packed + half // 8, INT32, width) | _EXPONENT_BITS
                for position in range(0, 16, self.bits):
                    power = _MANTISSA_WIDTH - position
                    exponent = (_EXPONENT_BIAS + power - headroom) << _MANTISSA_WIDTH
                    mask = exponent | ((1 << self.bits) - 1) << position
                    weights = (words & mask).bits_as(FLOAT32) - (2.0**power + self.offset) / 2**headroom
                    if self.has_zeros:
                        weights = k.load(zeros, FLOAT32, width).times_plus(-(2.0**-headroom), weights)
                    at = (step + (half + position) // self.bits) * _SIZE
                    for total, start in zip(sums, a_rows):
                        total.value = k.load(start + at, FLOAT32).splat(width).times_plus(weights, total.value)
        return [total.value for total in sums]


def decline(problem: Problem, isa: Isa) -> str | None:
    of_a, of_b = problem.quantization
    b = problem.inputs[1]
    if of_a or not of_b or problem.accumulator != FLOAT32 or b.dtype.itemsize > 1:
        return "not float32 sums of floats by quantized weights"
    if maximum(1, *b.shape[:-2]) > 1:
        return "a batch of weights"
    along_depth, per_lane = of_b.axis == len(b.shape) - 2, 32 // of_b.bits
    if of_b.group_size and not along_depth:
        return "groups of columns"
    if not b.shape[-2] or b.shape[-2] % per_lane or (along_depth and (of_b.group_size or 1) % per_lane):
        return f"the depth or its groups are no multiple of {per_lane}"
    return gemm.decline(problem, isa)


def _packed_weights(schedule: Schedule, problem: Problem, b: View, *, bits: int, offset: int, panel: int) -> View:
    depth, columns = problem.inputs[1].shape[-2:]
    size = round_up(columns, panel) * depth * bits // 8 + LINE  # the last load runs over
    with schedule.deriving(1 if problem.constants[1] else None, ("fields", b.steps, bits, panel), size) as address:
        packed = View(address, (0, depth * bits // 8), INT32)
        with schedule.tasks((columns, _PACKED_PANELS * panel)) as (part,):
            block = [whole(depth), part]
            pack(
                schedule, b.at(block), packed.at(block), depth=[whole(depth)], columns=part, panel=panel,
                per_lane=32 // bits, shift=offset,
            )  # fmt: skip
    return packed


def _packed_parameters(schedule: Schedule, problem: Problem, *, slot: int, panel: int) -> View:
    """Scales or zero points as float32 [panel][group][column]."""
    source = input_view(problem, slot).pick((-2, -1))
    groups, columns = problem.inputs[slot].shape[-2], problem.dst.shape[-1]
    layout = "parameters", source.steps, columns, panel
    size = round_up(columns, panel) * groups * _SIZE
    with schedule.deriving(slot if problem.constants[slot] else None, layout, size) as address:
        packed = View(address, (panel * _SIZE, groups * _SIZE), FLOAT32)
        with schedule.tasks((columns, _PACKED_PARAMETER_PANELS * panel)) as (part,):
            block = [whole(groups), part]
            pack(schedule, source.at(block), packed.at(block), depth=[whole(groups)], columns=part, panel=panel)
    return packed._replace(steps=(panel * _SIZE * (groups > 1), groups * _SIZE))


def _tile_shape(isa: Isa, rows: int) -> tuple[int, int]:
    """MR, and the tile's width in vectors. A row takes a register for each vector and one for its element of A, and B
    takes about as many as a row. With 16 registers that is 2 x 4 vectors for up to two rows, and else 4 x 2."""
    vectors = _PANEL_VECTORS if (rows + 1) * (_PANEL_VECTORS + 1) <= isa.registers else 2
    return pinned(even_step(rows, min(_MOST_ROWS, isa.registers // (vectors + 1) - 1))), vectors


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, quantization = gemm.schedule_for(problem, isa, threads), problem.quantization[1]
    assert quantization is not None and quantization.scale is not None
    depth = problem.inputs[0].shape[-1]
    product = product_of(plain_factors(problem), isa, shape=problem.dst.shape, depth=depth, may_transpose=False)
    batch, rows, columns = product.batch, product.rows, product.columns
    bits, panel = quantization.bits, _PANEL_VECTORS * isa.lanes(FLOAT32)
    offset = 1 << (bits - 1) if product.b.dtype.kind == "i" else 0
    weights = _packed_weights(schedule, problem, product.b.pick((-2, -1)), bits=bits, offset=offset, panel=panel)
    scales = _packed_parameters(schedule, problem, slot=quantization.scale, panel=panel)
    zeros = View(0, (0, 0), FLOAT32)
    if quantization.zero_point:
        zeros = _packed_parameters(schedule, problem, slot=quantization.zero_point, panel=panel)

    height, vectors = _tile_shape(isa, rows)
    has_zeros = quantization.zero_point is not None
    kernel = DequantTile(isa, rows=height, vectors=vectors, bits=bits, offset=offset, has_zeros=has_zeros)
    row_block = even_step(rows, _TILES_IN_A_TASK * height, height)
    # K x NC of B takes up to half of L2: with 512 KiB, 4 bits and a K of 4,096, NC is 128. A thread gets two tasks.
    half_of_l2_in_bits = machine.host_caches().l2 * 4
    most_columns = minimum(half_of_l2_in_bits // (depth * bits), ceil_div(columns, 2 * schedule.threads))
    column_block = even_step(columns, most_columns, panel)
    shape = [*[1] * len(batch), row_block, column_block]
    output = Output(schedule, product.epilogue, shape=shape, overruns=columns % panel > 0)

    with schedule.tasks(*[(size, 1) for size in batch], (rows, row_block), (columns, column_block)) as block:
        *items, some_rows, some_columns = block
        a = product.a.at([*items, some_rows]).pick((-2, -1))
        if a.dtype != FLOAT32 or not is_dense(a, -1):
            a = dense_copy(schedule, a, rows=some_rows, depth=whole(depth), dtype=FLOAT32)
        corner = [whole(1), some_columns]
        # The last block's leftover rows get a lower tile.
        spare = pinned(rows % height)
        tiled = some_rows.size - some_rows.last * spare
        for tile, start, count in ((kernel, 0, tiled), (kernel._replace(rows=spare), tiled, some_rows.last * spare)):
            if count != 0:
                arguments = DequantArguments(
                    rows=count, columns=some_columns.size, depth=depth,
                    group_size=quantization.group_size or _UNGROUPED_DEPTH,
                    a=a.address + start * a.steps[0], a_row_step=a.steps[0],
                    b=weights.at(corner).address, b_panel_step=weights.steps[1] * panel,
                    scales=scales.at(corner).address, scales_panel_step=scales.steps[1] * panel,
                    scales_group_step=scales.steps[0],
                    zeros=zeros.at(corner).address, zeros_panel_step=zeros.steps[1] * panel,
                    zeros_group_step=zeros.steps[0],
                )  # fmt: skip
                part = [*[whole(1) for _ in items], some_rows._replace(start=start), whole(1)]
                schedule.call(tile, arguments, output.words(block, part))
        output.finish(block)
    return schedule.plan()
