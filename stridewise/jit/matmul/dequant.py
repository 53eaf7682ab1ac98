"""`jit:dequant`: float activations by 8-bit or 4-bit weights, which are expanded in registers.

A packed lane holds several steps of one column's depth. A field becomes a float without a conversion: masked in place
under the right exponent, it reads as a power of two plus the field, and one subtraction leaves the exact weight. Each
group's sum is scaled once, at its end.
"""

from typing import NamedTuple

from ..._symbolic import maximum, minimum, pinned
from ...primitives.dtypes import FLOAT32, INT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..codegen.builder import Builder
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

_PANEL_VECTORS = 4
_UNGROUPED_DEPTH = 256
_SIZE = FLOAT32.itemsize
_HEADROOM = 16
"""The fields are read as 2 to this power less than they are, and the results are scaled back. Otherwise a group's sum
could overflow before a small scale brought it into range."""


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
    zeros: Address = 0
    zeros_panel_step: int = 0
    zeros_group_step: int = 0


class DequantTile(NamedTuple):
    isa: Isa
    rows: int
    vectors: int
    bits: int
    bias: int
    """What was added to each weight to make it unsigned."""
    has_zeros: bool

    @property
    def width(self) -> int:
        """A row of the tile is one long vector, which LLVM splits into registers."""
        return self.vectors * self.isa.lanes(FLOAT32)

    def generate(self) -> str:
        k, width, lanes = Builder(self.isa), self.width, self.isa.lanes(FLOAT32)
        args, panel_width = k.arguments(DequantArguments), _PANEL_VECTORS * lanes
        with k.loop(0, args.rows, self.rows) as row, k.loop(0, args.columns, width) as column:
            offsets, panel, within = consecutive(row, self.rows), column // panel_width, column % panel_width * _SIZE
            a_rows = [args.a + offset for offset in offsets(args.a_row_step)]
            totals = [k.variable(k.constant(0, FLOAT32, width)) for _ in a_rows]
            scales = k.variable(args.scales + panel * args.scales_panel_step + within)
            zeros = k.variable(args.zeros + panel * args.zeros_panel_step + within)
            b = args.b + panel * args.b_panel_step + within
            with k.loop(0, args.depth, args.group_size) as first:
                sums = self._group(k, a_rows, b, zeros.value, first, (first + args.group_size).at_most(args.depth))
                scale = k.load(scales.value, FLOAT32, width)
                for total, group_sum in zip(totals, sums):
                    total.value = group_sum.times_plus(scale, total.value)
                scales.value += args.scales_group_step
                zeros.value += args.zeros_group_step
            results = [(total.value * 2**_HEADROOM).split(lanes) for total in totals]
            store_sums(k, args.tail, results, k.integer(0), offsets, column, None)
        return k.finish()

    def _group(self, k: Builder, a_rows: list[Value], b: Value, zeros: Value, first: Value, stop: Value) -> list[Value]:
        width, per_lane = self.width, 32 // self.bits
        sums = [k.variable(k.constant(0, FLOAT32, width)) for _ in a_rows]
        with k.loop(first, stop, per_lane) as step:
            packed = b + step * (_PANEL_VECTORS * self.isa.vector_bytes // per_lane)
            for line in range(0, width * _SIZE, LINE):
                k.prefetch(packed + (16 * LINE + line))
            for half in (0, 16):
                # Loading the upper halves again, two bytes on, takes neither a shift nor a register.
                words = k.load(packed + half // 8, INT32, width) | 0x7F800000
                for position in range(0, 16, self.bits):
                    mask = (150 - _HEADROOM - position) << 23 | ((1 << self.bits) - 1) << position
                    weights = (words & mask).bits_as(FLOAT32) - (2.0 ** (23 - position) + self.bias) / 2**_HEADROOM
                    if self.has_zeros:
                        weights = k.load(zeros, FLOAT32, width).times_plus(-(2.0**-_HEADROOM), weights)
                    at = (step + (half + position) // self.bits) * _SIZE
                    for total, start in zip(sums, a_rows):
                        total.value = k.load(start + at, FLOAT32).splat(width).times_plus(weights, total.value)
        return [total.value for total in sums]


def decline(problem: Problem, isa: Isa) -> str | None:
    (of_a, of_b), b = problem.quantization, problem.inputs[1]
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


def _packed_weights(schedule: Schedule, problem: Problem, b: View, bits: int, bias: int, panel: int) -> View:
    depth, columns = problem.inputs[1].shape[-2:]
    size = round_up(columns, panel) * depth * bits // 8 + LINE  # the last load runs over
    with schedule.deriving(1 if problem.constants[1] else None, ("fields", b.steps, bits, panel), size) as address:
        packed = View(address, (0, depth * bits // 8), INT32)
        with schedule.tasks((columns, 2 * panel)) as (part,):
            block = [whole(depth), part]
            pack(schedule, block[:1], part, b.at(block), packed.at(block), panel, 32 // bits, bias)
    return packed


def _packed_parameters(schedule: Schedule, problem: Problem, slot: int, panel: int) -> View:
    """Scales or zero points as float32 [panel][group][column]."""
    source = input_view(problem, slot).pick((-2, -1))
    groups, columns = problem.inputs[slot].shape[-2], problem.dst.shape[-1]
    layout, size = ("parameters", source.steps, columns, panel), round_up(columns, panel) * groups * _SIZE
    with schedule.deriving(slot if problem.constants[slot] else None, layout, size) as address:
        packed = View(address, (panel * _SIZE, groups * _SIZE), FLOAT32)
        with schedule.tasks((columns, 16 * panel)) as (part,):
            block = [whole(groups), part]
            pack(schedule, block[:1], part, source.at(block), packed.at(block), panel)
    return packed._replace(steps=(panel * _SIZE * (groups > 1), groups * _SIZE))


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, quantization = gemm.schedule_for(problem, isa, threads), problem.quantization[1]
    assert quantization is not None and quantization.scale is not None
    product = product_of(problem.dst.shape, problem.inputs[0].shape[-1], plain_factors(problem), isa, may_turn=False)
    batch, rows, columns, depth = product[:4]
    bits, panel = quantization.bits, _PANEL_VECTORS * isa.lanes(FLOAT32)
    bias = 1 << (bits - 1) if product.b.dtype.kind == "i" else 0
    views = [_packed_weights(schedule, problem, product.b.pick((-2, -1)), bits, bias, panel)]
    views += [
        _packed_parameters(schedule, problem, slot, panel)
        for slot in (quantization.scale, quantization.zero_point)
        if slot
    ]

    # Each row takes a register for each vector and one for its factor, and each vector one for its packed lanes.
    vectors = _PANEL_VECTORS if (rows + 1) * (_PANEL_VECTORS + 1) <= isa.registers else 2
    height = pinned(even_step(rows, min(8, isa.registers // (vectors + 1) - 1)))
    kernel = DequantTile(isa, height, vectors, bits, bias, quantization.zero_point is not None)
    row_block = even_step(rows, 12 * height, height)
    most = minimum(machine.host_caches().l2 * 4 // (depth * bits), ceil_div(columns, 2 * schedule.threads))
    column_block = even_step(columns, most, panel)
    shape = [*[1] * len(batch), row_block, column_block]
    output = Output(schedule, product.epilogue, shape, lambda view: view.steps[-3:], overruns=columns % panel > 0)

    with schedule.tasks(*[(size, 1) for size in batch], (rows, row_block), (columns, column_block)) as block:
        *items, some_rows, some_columns = block
        a = product.a.at(block[:-1]).pick((-2, -1))
        if a.dtype != FLOAT32 or not is_dense(a, -1):
            a = dense_copy(schedule, a, [some_rows, whole(depth)], FLOAT32)
        b, *parameters = [
            (view.at([whole(1), some_columns]).address, view.steps[1] * panel, view.steps[0]) for view in views
        ]
        spare = pinned(rows % height)
        tiled = some_rows.size - some_rows.last * spare
        for tile, start, count in ((kernel, 0, tiled), (kernel._replace(rows=spare), tiled, some_rows.last * spare)):
            if count != 0:
                sizes = count, some_columns.size, depth, quantization.group_size or _UNGROUPED_DEPTH
                arguments = DequantArguments(
                    *sizes, a.address + start * a.steps[0], a.steps[0], *b[:2], *sum(parameters, ())
                )
                part = [*[whole(1) for _ in items], some_rows._replace(start=start), whole(1)]
                schedule.call(tile, arguments, output.words(block, part))
        output.finish(block)
    return schedule.plan()
