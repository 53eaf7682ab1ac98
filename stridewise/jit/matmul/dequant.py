"""`jit:dequant`: float activations by 8-bit or 4-bit weights, which are expanded in registers.

A packed lane holds several steps of one column's depth. A field becomes a float without a conversion: masked in place
under the right exponent, it reads as a power of two plus the field, and one subtraction leaves the exact weight. Each
group's sum is scaled once, at its end.
"""

from typing import NamedTuple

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

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(DequantArguments), self.isa.lanes(FLOAT32)
        width = _PANEL_VECTORS * lanes
        with k.loop(0, args.rows, self.rows) as row, k.loop(0, args.columns, self.vectors * lanes) as column:
            offsets, panel, within = consecutive(row, self.rows), column // width, column % width * _SIZE
            a_rows = [args.a + offset for offset in offsets(args.a_row_step)]
            totals = k.stack(self.rows * self.vectors * self.isa.vector_bytes)  # the registers are for a group's sums
            cells = [
                [totals + (i * self.vectors + j) * self.isa.vector_bytes for j in range(self.vectors)]
                for i in range(self.rows)
            ]
            for cell in sum(cells, []):
                k.store(cell, k.constant(0, FLOAT32, lanes))
            scales = k.variable(args.scales + panel * args.scales_panel_step + within)
            zeros = k.variable(args.zeros + panel * args.zeros_panel_step + within)
            b = args.b + panel * args.b_panel_step + within
            with k.loop(0, args.depth, args.group_size) as first:
                sums = self._group(k, a_rows, b, zeros.value, first, (first + args.group_size).at_most(args.depth))
                for j, scale in enumerate(self._row_at(k, scales.value)):
                    for row_cells, row_sums in zip(cells, sums):
                        k.store(row_cells[j], row_sums[j].times_plus(scale, k.load(row_cells[j], FLOAT32, lanes)))
                scales.value += args.scales_group_step
                zeros.value += args.zeros_group_step
            results = [[k.load(cell, FLOAT32, lanes) for cell in row_cells] for row_cells in cells]
            store_sums(k, args.tail, results, k.integer(0), offsets, column, None)
        return k.finish()

    def _row_at(self, k: Builder, address: Value) -> list[Value]:
        return [
            k.load(address + j * self.isa.vector_bytes, FLOAT32, self.isa.lanes(FLOAT32)) for j in range(self.vectors)
        ]

    def _group(
        self, k: Builder, a_rows: list[Value], b: Value, zeros: Value, first: Value, stop: Value
    ) -> list[list[Value]]:
        lanes, per_lane = self.isa.lanes(FLOAT32), 32 // self.bits
        tile = [[k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(self.vectors)] for _ in a_rows]
        with k.loop(first, stop, per_lane) as step:
            packed = b + step * (_PANEL_VECTORS * self.isa.vector_bytes // per_lane)
            for line in range(0, self.vectors * self.isa.vector_bytes, LINE):
                k.prefetch(packed + (16 * LINE + line))
            for half in (0, 16):
                words = [(vector.bits_as(INT32) >> half) | 0x7F800000 for vector in self._row_at(k, packed)]
                for position in range(0, 16, self.bits):
                    mask = (150 - position) << 23 | ((1 << self.bits) - 1) << position
                    at = (step + (half + position) // self.bits) * _SIZE
                    factors = [k.load(start + at, FLOAT32).splat(lanes) for start in a_rows]
                    for j, word in enumerate(words):
                        weight = (word & mask).bits_as(FLOAT32) - (2.0 ** (23 - position) + self.bias)
                        if self.has_zeros:
                            weight -= k.load(zeros + j * self.isa.vector_bytes, FLOAT32, lanes)
                        for row, factor in zip(tile, factors):
                            row[j].value = factor.times_plus(weight, row[j].value)
        return [[cell.value for cell in row] for row in tile]


def decline(problem: Problem, isa: Isa) -> str | None:
    (of_a, of_b), b = problem.quantization, problem.inputs[1]
    if of_a or not of_b or problem.accumulator != FLOAT32 or b.dtype.itemsize > 1:
        return "not float32 sums of floats by quantized weights"
    if max(b.shape[:-2], default=1) > 1:
        return "a batch of weights"
    along_depth, per_lane = of_b.axis == len(b.shape) - 2, 32 // of_b.bits
    if of_b.group_size and not along_depth:
        return "groups of columns"
    if not b.shape[-2] or b.shape[-2] % per_lane or (along_depth and (of_b.group_size or 1) % per_lane):
        return f"the depth or its groups are no multiple of {per_lane}"
    return gemm.decline(problem, isa)


def _packed_weights(schedule: Schedule, problem: Problem, b: View, bits: int, bias: int, panel: int) -> View:
    depth, columns = problem.inputs[1].shape[-2:]
    size = round_up(columns, panel) * depth * bits // 8
    with schedule.deriving(1 if problem.constants[1] else None, ("fields", b.steps, bits, panel), size) as address:
        packed = View(address, (0, depth * bits // 8), INT32)
        with schedule.tasks((columns, 2 * panel)) as (part,):
            block = [whole(depth), part]
            pack(schedule, block[:1], part, b.at(block), packed.at(block), panel, 32 // bits, bias)
    return packed


def _packed_parameters(schedule: Schedule, problem: Problem, slot: int, panel: int) -> View:
    """Scales or zero points as float32 [panel][group][column]."""
    source, groups, columns = (
        input_view(problem, slot).pick((-2, -1)),
        problem.inputs[slot].shape[-2],
        problem.dst.shape[-1],
    )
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
    height = even_step(rows, min(8, isa.registers // (vectors + 1) - 1))
    kernel = DequantTile(isa, height, vectors, bits, bias, quantization.zero_point is not None)
    row_block = even_step(rows, 12 * height, height)
    most = min(machine.host_caches().l2 * 4 // (depth * bits), ceil_div(columns, 2 * schedule.threads))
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
        spare = rows % height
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
