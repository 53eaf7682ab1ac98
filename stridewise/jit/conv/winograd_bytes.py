"""`jit:winograd_bytes`: 3x3 convolutions of bytes as F(2x2, 3x3) in int16, which is exact.

Without VNNI, x86 multiplies int16 about as fast as bytes, so four ninths of the multiplications are a gain. The loops
are those of `winograd.py`, with nothing to screen or repair. The sums are the ones that `direct` makes, of uint8 by
int8, so zero points are corrected in the same way.
"""

import math
import operator

from ..._symbolic import maximum, minimum
from ...primitives.dtypes import INT32
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of, run_size, run_sizes, share_out
from ..contraction import costs
from ..contraction.arithmetic import Arithmetic
from ..contraction.factors import factors_of, sums_bytes
from ..contraction.instructions import INT8
from ..contraction.output import Output
from ..contraction.packing import pack
from ..contraction.rounding import dot_for
from ..contraction.rounding_kernels import INT16
from ..contraction.tiling import (
    NO_PREFETCH,
    Panels,
    multiply,
    outer_tiling,
    panel_tile,
    panel_width,
    prefetch_for,
    tile_height,
)
from ..elementwise.emit import emit
from ..isa import Isa
from ..matmul import gemm
from ..schedule import Expr, Plan, Schedule, ceil_div, even_step, odd_lines, round_up, whole
from ..views import View, copy_to, dense_view
from ..windows.staging import Staging, gathering
from . import choosing
from . import winograd_bytes_kernels as kernels
from .geometry import Conv, conv_of, cycles_of
from .winograd_bytes_kernels import POINTS, M
from .winograd_tiles import count_tiles, pixels_in, transform_arguments, without_groups
from .zero_points import corrected

MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
"""With no more, four times the sum of a window fits an int32."""
_SCALES = 1, M, M
"""The outputs in a tile, along the batch, the height and the width."""
# These were set on Zen 4 with AVX2.
_FILTERS_AT_ONCE = 32
"""NC, unless a panel is wider."""
_FEWEST_TILES, _MOST_TILES = 48, 96
"""In a box. Each box reads all the weights."""
_INPUT_TRANSFORM_FILTERS = 6
"""A tile's input transform takes as long as its products with this many filters."""
_INPUT_COST, _OUTPUT_COST = 2, 6
"""For 32 bits' worth of lanes at each point, in the unit of `contraction/costs.py`."""


def is_listed_on(isa: Isa) -> bool:
    return isa.architecture == "x86_64" and not isa.extends


def decline(problem: Problem, isa: Isa) -> str | None:
    if not sums_bytes(problem):
        return "not a sum of products of bytes"
    if problem.inputs[1].shape[1] > MOST_CHANNELS:
        return f"with over {MOST_CHANNELS} channels the transformed sums could overflow"
    return choosing.unfit_window(problem) or gemm.decline(problem, isa)


def _arithmetic(isa: Isa) -> Arithmetic:
    return Arithmetic(INT32, a=INT16, b=INT16, dot=dot_for("int16", isa))


def defer(problem: Problem, isa: Isa) -> str | None:
    """`direct` is taken at its best, with weights that are small enough for it to multiply as fast as we do here."""
    (images, filters, height, width), channels = problem.dst.shape, problem.inputs[1].shape[1]
    tiles, lanes, arithmetic = images * ceil_div(height, M) * ceil_div(width, M), isa.lanes(INT32), _arithmetic(isa)
    sizes = {"columns": filters, "depth": channels, "constant": problem.constants[1]}
    direct = costs.product_time(arithmetic._replace(b=INT8), isa, rows=images * height * width, count=9, **sizes)
    transforms = ceil_div(channels, lanes) * _INPUT_COST + ceil_div(filters, lanes) * _OUTPUT_COST
    time = costs.product_time(arithmetic, isa, rows=tiles, count=POINTS, **sizes) + tiles * POINTS * transforms
    return None if time < costs.MARGIN * direct else "too few channels or pixels to repay the transforms"


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule = Schedule(isa, threads, cycles_of(problem) / 4)
    conv = corrected(schedule, conv_of(problem, factors_of(schedule, problem, dot_instructions=True)))
    panel = panel_width(isa, INT32, conv.filters)
    _write_boxes(schedule, conv, _transformed_weights(schedule, conv, panel), panel=panel)
    return schedule.plan()


def _transformed_weights(schedule: Schedule, conv: Conv, panel: int) -> View:
    """As [point][panel][channel][NR filters]. It has steps for the points, and for the first filter of each panel."""
    depth, taps = round_up(conv.channels, conv.arithmetic.per_lane), [whole(axis.kernel) for axis in conv.axes]
    filter_step = depth * INT16.itemsize
    point_step = odd_lines(round_up(conv.filters, panel) * filter_step)
    with schedule.deriving(conv.constant_w, ("winograd_bytes", panel), POINTS * point_step) as address:
        packed = dense_view(schedule.scratch(conv.taps * depth * panel), [1, 3, 3, depth, panel], INT8)
        with schedule.tasks((conv.filters, panel)) as (filters,):
            source = conv.w.at([*taps, whole(1), whole(conv.channels), filters]).pick([0, 1, 2, -2, -1])
            pack(
                schedule, source, packed, depth=[*taps, whole(conv.channels)], columns=filters, panel=panel,
                per_lane=conv.arithmetic.per_lane,
            )  # fmt: skip
            arguments = kernels.ByteFilterArguments(
                channels=conv.channels, taps=packed.address, tap_step=packed.steps[2],
                points=address + filters.start * filter_step, point_step=point_step,
            )  # fmt: skip
            schedule.call(kernels.ByteFilterTransform(schedule.isa, panel), arguments)
    return View(address, (point_step, filter_step), INT16)


def _task_size(schedule: Schedule, conv: Conv, panel: int) -> tuple[list[int], int, int]:
    """A task's box of tiles, its filters, and NC. The box's points, in and out, take about half of L2."""
    tiles, at_once = count_tiles(conv, M), maximum(panel, _FILTERS_AT_ONCE)
    tile_bytes = POINTS * (conv.channels * INT16.itemsize + at_once * INT32.itemsize)
    most = minimum(maximum(machine.host_caches().l2 // (2 * tile_bytes), _FEWEST_TILES), _MOST_TILES)
    fetch = costs.fetch_time(POINTS * conv.channels * conv.filters * INT16.itemsize, schedule.isa)
    parts, filters = share_out(
        schedule.threads, math.prod(tiles), conv.filters, panel,
        extra_rows=fetch, extra_filters=_INPUT_TRANSFORM_FILTERS,
    )  # fmt: skip
    rows = tile_height(schedule.isa, _arithmetic(schedule.isa), panel=panel, rows=_MOST_TILES)
    return run_of(tiles, most, parts=parts, multiple=rows), filters, even_step(filters, at_once, panel)


def _write_boxes(schedule: Schedule, conv: Conv, weights: View, *, panel: int) -> None:
    isa, arithmetic, tiles = schedule.isa, _arithmetic(schedule.isa), count_tiles(conv, M)
    sides, filters_in_a_task, filter_block = _task_size(schedule, conv, panel)
    count, pixels = math.prod(sides), list(map(operator.mul, sides, _SCALES))
    # Spare channels hold whatever was in memory, and meet weights of 0.
    channels, width = round_up(conv.channels, isa.lanes(INT16)), round_up(filter_block, isa.lanes(INT32))

    def points(row_bytes: int, itemsize: int) -> tuple[Expr, tuple[int, ...]]:
        point_step = odd_lines(count * row_bytes)
        return schedule.scratch(POINTS * point_step), (point_step, row_bytes, itemsize)

    staging = Staging(
        schedule, conv.axes, list(map(gathering, conv.axes, pixels)),
        sides=pixels, dtype=conv.arithmetic.a, outer=1, inner=channels, filler=conv.x_zero,
    )  # fmt: skip
    staged = View(staging.address, tuple(staging.place_steps), conv.arithmetic.a)
    inputs = View(*points(odd_lines(channels * INT16.itemsize), INT16.itemsize), INT16)
    products = View(*points(width * INT32.itemsize, INT32.itemsize), INT32)
    sums = dense_view(schedule.scratch(math.prod(pixels) * width * INT32.itemsize), [*pixels, width], INT32)

    point_step, row_bytes = weights.steps[0], panel * INT32.itemsize
    rows, far = tile_height(isa, arithmetic, panel=panel, rows=count), POINTS * point_step > machine.host_caches().l2
    prefetch = prefetch_for(row_bytes, ceil_div(count, rows), fewest_passes=1) if far else NO_PREFETCH
    model = panel_tile(isa, arithmetic, rows=rows, panel=panel)._replace(prefetches=prefetch.lines)
    tiling = outer_tiling(model, run_sizes(tiles, sides), conv.filters)
    output = Output(schedule, copy_to(products), shape=[POINTS, count, width])

    with schedule.tasks((conv.filters, filters_in_a_task), *zip(tiles, sides)) as (task_filters, *box):
        starts = [part.start * scale for part, scale in zip(box, _SCALES)]
        staging.fill(without_groups(conv.x), starts, whole(conv.channels))
        to_points = transform_arguments(box, channels=channels, pixels=staged, points=inputs)
        schedule.call(kernels.ByteInputTransform(isa), to_points)
        with schedule.loop(task_filters, filter_block) as filters:
            filters = filters._replace(start=task_filters.start + filters.start)
            first = weights.address + filters.start * weights.steps[1]
            b = Panels(first, panel_step=panel * weights.steps[1], depth_step=row_bytes, batch_step=point_step)
            multiply(
                schedule, tiling, a=inputs, b=b, destination=output.words(()),
                batches=POINTS, rows=run_size(box), columns=filters.size, depth=conv.channels,
                prefetch=first + point_step, prefetch_step=prefetch.step,
            )  # fmt: skip
            to_pixels = transform_arguments(box, channels=filters.size, pixels=sums, points=products)
            schedule.call(kernels.ByteOutputTransform(isa), to_pixels)
            block = [*map(pixels_in, box, _SCALES, conv.axes), filters]
            emit(schedule, block, sums, conv.epilogue.map(without_groups).at(block))
