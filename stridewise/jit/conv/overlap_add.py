"""`jit:overlap_add`: a transposed convolution as one matrix product, whose rows are added up where they overlap.

M is the input pixels, N the taps times the filters, and K the channels. So a row of the product is the *patch* of
outputs that one input adds to. With a stride of 2 and 4 taps:

    x[0] w    p0 p1 p2 p3
    x[1] w          p0 p1 p2 p3
    x[2] w                p0 p1 p2 p3

The taps fill the lanes even if there is only one filter, and no padding is multiplied even on an image of one pixel.

    pack the weights as [group][block of filters][block of channels][panel][channel][NR of (tap, filter)]
    for each (group, block of filters, box of inputs), in parallel
      clear the sums, which are channels-last in scratch memory
      for each strip of the box and of its halo
        multiply, and add the patches to the sums
      run the epilogue on the outputs from the box's first patch up to the next box's

The *halo* is the inputs in front of a box whose patches reach those outputs. Each output adds up its patches in the
order of the inputs, so the boxes do not affect its bits. The numbers were set on Zen 5.
"""

import math
from typing import NamedTuple

from ..._symbolic import gcd, maximum, minimum, pinned, same
from ...primitives.dtypes import INT64, DType
from ...primitives.problem import Problem
from .. import isa as machine
from ..boxes import run_of
from ..codegen import access
from ..codegen.builder import Builder
from ..codegen.values import Value
from ..contraction.output import Output
from ..contraction.packing import dense_copy, pack
from ..contraction.tiling import NO_PREFETCH, Panels, multiply, outer_tiling, panel_tile, prefetch_for, tile_height
from ..elementwise.emit import clear, emit
from ..isa import Isa
from ..matmul import gemm
from ..schedule import LINE, WORD, Address, Block, Expr, Plan, Schedule, ceil_div, even_step, part_of, round_up, whole
from ..views import View, copy_to, dense_view, merge_axes
from ..windows.axis import Axis
from .direct import layout_for, write_grid
from .geometry import Conv, cycles_of, grid_offsets, transposed_conv_of, unless_zero_padded
from .weights import PackedWeights

_LARGEST_PATCH = 1 << 16
"""In pixels, with the gaps that strides and dilations leave. A task's sums hold several, and should stay in a cache."""
_FEWEST_COLUMNS, _FILTER_MULTIPLE = 256, 16
"""Of a task's N, if there are that many. Each task reads the inputs anew, and may transpose them, which then adds under
a twentieth. Sixteen filters fill a cache line."""
_HALOS_IN_A_SIDE = 4
"""A box that is cut along an axis is up to this many halos long, or a multiple of that. It is over half as long."""
_FEWEST_TILES, _TILES_FOR_FAR_WEIGHTS = 2, 16
"""In a strip. Weights from beyond L2 are fetched again for each strip, so more rows must share that cost."""
_CHANNELS_PACKED_AT_ONCE = 16
"""Their weights are reordered in scratch memory, which at `_FEWEST_COLUMNS` is 16 KiB and stays in L1."""


class PatchArguments(NamedTuple):
    """A patch is some *runs*, each of which is `length` consecutive bytes of both the patch and the sums."""

    pixels: Expr
    patches: Address
    patch_step: int
    sums: Address
    pixel_offsets: Address
    """A table of where each patch starts in the sums."""
    runs: int
    run_offsets: Address
    length: int


class AddPatches(NamedTuple):
    """A run's last vector is read and stored whole, with zeros added to its spare lanes. Both buffers need the room."""

    isa: Isa
    dtype: DType

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes, size = k.arguments(PatchArguments), self.isa.lanes(self.dtype), self.isa.vector_bytes
        patches, patch_step, sums, length = args.patches, args.patch_step, args.sums, args.length
        pixel_offsets, run_offsets, runs = args.pixel_offsets, args.run_offsets, args.runs
        last = (length - 1) & -size
        in_last = access.first_lanes(k, (length - last) // self.dtype.itemsize, lanes)

        def add(address: Value, vector: Value) -> None:
            k.store(address, k.load(address, self.dtype, lanes) + vector)

        with k.loop(0, args.pixels) as pixel:
            corner, patch = sums + k.load(pixel_offsets + pixel * WORD), patches + pixel * patch_step
            with k.loop(0, runs) as run:
                target, source = corner + k.load(run_offsets + run * WORD), patch + run * length
                with k.loop(0, last, size) as at:
                    add(target + at, k.load(source + at, self.dtype, lanes))
                add(target + last, in_last.choose(k.load(source + last, self.dtype, lanes), 0))
        return k.finish()


def decline(problem: Problem, isa: Isa) -> str | None:
    axes = transposed_conv_of(problem).axes
    if math.prod([max(axis.reach, axis.stride) for axis in axes]) > _LARGEST_PATCH:
        return f"an input's patch of outputs spans more than {_LARGEST_PATCH} pixels"
    if any([axis.before >= axis.reach for axis in axes]):
        return "the padding cuts off whole patches"
    return unless_zero_padded(problem) or gemm.decline(problem, isa)


def filter_block(conv: Conv) -> int:
    """The filters of a task. The thread count has no say, since the weights are packed for it."""
    fewest = round_up(ceil_div(_FEWEST_COLUMNS, conv.taps), _FILTER_MULTIPLE)
    fewest = minimum(fewest, ceil_div(_LARGEST_PATCH, conv.taps * _FILTER_MULTIPLE))
    return ceil_div(conv.filters, maximum(1, conv.filters // fewest))


def halo(axis: Axis) -> int:
    return (axis.reach - 1) // axis.stride


def taps_in_a_run(conv: Conv) -> int:
    return conv.axes[-1].kernel if conv.axes[-1].dilation == 1 else 1


def _as_product(conv: Conv) -> Conv:
    """As much of it as a layout of weights depends on: one tap, and a group for each block of filters."""
    filters = filter_block(conv)
    return conv._replace(axes=[], groups=conv.groups * ceil_div(conv.filters, filters), filters=conv.taps * filters)


def _pack(schedule: Schedule, conv: Conv) -> PackedWeights:
    filters, dtype, taps = filter_block(conv), conv.arithmetic.b, [axis.kernel for axis in conv.axes]
    weights, blocks = layout_for(_as_product(conv), schedule.isa), ceil_div(conv.filters, filters)
    panel, columns = weights.panel, conv.taps * filters
    layout = "overlap_add", conv.groups, panel, weights.channel_block, dtype.char
    with schedule.deriving(conv.constant_w, layout, weights.size) as address:
        weights, shape = weights._replace(address=address), [_CHANNELS_PACKED_AT_ONCE, *taps, filters]
        rows = dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize), shape, dtype)
        with (
            schedule.tasks((conv.groups, 1), (blocks, 1), (conv.channels, weights.channel_block)) as task,
            schedule.loop(task[2], _CHANNELS_PACKED_AT_ONCE) as few,
        ):
            (group, block, channels), window = task, list(map(whole, taps))
            if conv.filters % filters:  # the last block has spare filters
                clear(schedule, rows.address, size=math.prod(shape) * dtype.itemsize, dtype=dtype)
            some = part_of(block, conv.filters, filters)
            source = conv.w.at([*window, group, few._replace(start=channels.start + few.start), some])
            emit(schedule, [few, *window, some], source.pick([-2, *range(len(taps)), -1]), copy_to(rows))
            first = weights.at(block._replace(start=group.start * blocks + block.start), channels, whole(columns))
            target = View(first, (panel * dtype.itemsize, weights.filter_step), dtype).at([few])
            pack(schedule, rows.pick([0, -1]), target, depth=[few], columns=whole(columns), panel=panel)
    schedule.reuse_scratch()
    return weights


def _task_sides(conv: Conv, threads: int, *, fewest_pixels: int) -> list[int]:
    """Without the halo. The sums take a quarter of L2, or L1 if there is no halo to repay."""
    caches, filters, axes = machine.host_caches(), filter_block(conv), conv.axes
    room = caches.l2 // 4 if any(map(halo, axes)) else caches.l1
    pixel_bytes = math.prod([axis.stride for axis in axes]) * filters * conv.arithmetic.sums.itemsize
    units = [even_step(axis.inputs, max(1, _HALOS_IN_A_SIDE * halo(axis))) if halo(axis) else 1 for axis in axes]
    most = maximum(1, maximum(room // pixel_bytes, fewest_pixels) // math.prod(units))
    parts = threads // gcd(threads, _as_product(conv).groups)
    grid = [ceil_div(axis.inputs, unit) for axis, unit in zip(axes, units)]
    boxes = map(ceil_div, grid, run_of(grid, most, parts=parts))
    return [ceil_div(axis.inputs, count) for axis, count in zip(axes, boxes)]


class _BoxExtent(NamedTuple):
    """A box along one axis."""

    inputs: Block
    """With the halo."""
    outputs: Block
    skipped: Block
    """It starts at the first of those outputs' place in the sums, which start with the first input's patch."""
    places: int
    """In the sums."""


def _extent(axis: Axis, own: Block) -> _BoxExtent:
    stride, before, in_front = axis.stride, axis.before, (1 - own.first) * halo(axis)
    limit = minimum(axis.inputs, own.limit + halo(axis))
    inputs = own._replace(start=own.start - in_front, size=own.size + in_front, limit=limit)
    beyond = before + axis.outputs - axis.inputs * stride  # what the last box has more than a stride for each input
    outputs = own._replace(
        start=own.start * stride - (1 - own.first) * before,
        size=own.size * stride - own.first * before + own.last * beyond,
        limit=minimum(axis.outputs, own.limit * stride + maximum(beyond, 0)),
    )
    places = limit * stride + maximum(0, axis.reach - stride, beyond)
    return _BoxExtent(
        inputs, outputs, skipped=own._replace(start=in_front * stride + own.first * before), places=places
    )


def _strip_limits(weights: PackedWeights, *, tile_rows: int, patch_step: int) -> tuple[int, int]:
    """The fewest rows that make good use of the weights, and the most rows, whose patches may take half of L1."""
    caches = machine.host_caches()
    tiles = _TILES_FOR_FAR_WEIGHTS if weights.group_step > caches.l2 // 2 else _FEWEST_TILES
    fewest = minimum(tiles * tile_rows, ceil_div(caches.l2, patch_step))
    return fewest, maximum(fewest, caches.l1 // (2 * patch_step))


def _write_patches(
    schedule: Schedule, conv: Conv, weights: PackedWeights, *, x: View, strip: Block, block: Block, patches: View
) -> None:
    """Multiplies. `x` has steps for (pixel, channel), and `block` counts the blocks of filters of all the groups."""
    isa, arithmetic, panel, columns = schedule.isa, conv.arithmetic, weights.panel, _as_product(conv).filters
    rows, row_bytes = tile_height(isa, arithmetic, panel=panel, rows=strip.limit), panel * arithmetic.b.itemsize
    beyond_l2 = weights.size > machine.host_caches().l2 // 2
    prefetch = prefetch_for(row_bytes, strip.limit // rows) if beyond_l2 else NO_PREFETCH
    model = panel_tile(isa, arithmetic, rows=rows, panel=panel)._replace(prefetches=prefetch.lines)
    tiling = outer_tiling(model, range(1, rows + 1), columns)
    # KC x NC of the weights takes a third of L2, as in matmul.
    column_block = even_step(columns, machine.host_caches().l2 // (3 * weights.filter_step), panel)
    output = Output(schedule, copy_to(patches.pick([None, 0, 1])), shape=[1, strip.limit, columns])
    with schedule.loop(whole(conv.channels), weights.channel_block) as channels:
        a = x.at([whole(1), channels])
        if a.dtype != arithmetic.a or a.steps[1] != a.dtype.itemsize:
            a = dense_copy(schedule, a, rows=strip, depth=channels, dtype=arithmetic.a)
        with schedule.loop(whole(columns), column_block) as some:
            b = Panels(weights.at(block, channels, some), panel_step=weights.filter_step * panel, depth_step=row_bytes)
            multiply(
                schedule, tiling, a=a.pick([None, 0, 1]), b=b,
                destination=output.words([whole(1), whole(1), some], depth=channels),
                rows=strip.size, columns=some.size, depth=channels.size,
                prefetch=b.address + some.size * weights.filter_step, prefetch_step=prefetch.step,
            )  # fmt: skip


def _used(axis: Axis) -> Axis:
    """Without the inputs whose patches start after the last output."""
    before = pinned(axis.before)
    return axis._replace(before=before, inputs=minimum(axis.inputs, ceil_div(before + axis.outputs, axis.stride)))


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    schedule, conv = Schedule(isa, threads, cycles_of(problem)), transposed_conv_of(problem)
    conv = conv._replace(axes=list(map(_used, conv.axes)))
    axes, dtype, filters, weights = conv.axes, conv.arithmetic.sums, filter_block(conv), _pack(schedule, conv)
    blocks, patch_step = ceil_div(conv.filters, filters), round_up(conv.taps * filters * dtype.itemsize, LINE)

    tile_rows = tile_height(isa, conv.arithmetic, panel=weights.panel, rows=math.prod([axis.inputs for axis in axes]))
    fewest_rows, most_rows = _strip_limits(weights, tile_rows=tile_rows, patch_step=patch_step)
    sides = _task_sides(conv, schedule.threads, fewest_pixels=fewest_rows)
    largest = [_extent(axis, whole(side)) for axis, side in zip(axes, sides)]
    shape, limits = [*[each.places for each in largest], filters], [each.inputs.limit for each in largest]
    sums = dense_view(schedule.scratch(math.prod(shape) * dtype.itemsize + isa.vector_bytes), shape, dtype)
    table = write_grid(schedule, limits, [axis.stride * step for axis, step in zip(axes, sums.steps)])
    entries, run = dense_view(table, limits, INT64), taps_in_a_run(conv)
    taps = [[tap * axis.dilation * step for tap in range(axis.kernel)] for axis, step in zip(axes, sums.steps)]
    run_offsets = grid_offsets([*taps[:-1], taps[-1][::run]])

    with schedule.tasks((conv.groups, 1), (blocks, 1), *[(a.inputs, side) for a, side in zip(axes, sides)]) as task:
        group, block, *box = task
        extents = list(map(_extent, axes, box))
        clear(schedule, sums.address, size=math.prod(shape) * dtype.itemsize, dtype=dtype)
        inputs = [each.inputs for each in extents]
        x = conv.x.at([*inputs, group])
        merged, found = merge_axes(inputs, [x, entries], range(len(axes)), equal=same)
        *outer, line = merged or [whole(1)]
        order: list[int | None] = [*found] or [None]
        strip_rows = even_step(line.limit, most_rows, tile_rows)
        patches = View(schedule.scratch(strip_rows * patch_step + LINE), (patch_step, dtype.itemsize), dtype)
        with schedule.loops(*[(each, 1) for each in outer], (line, strip_rows)) as strip:
            _write_patches(
                schedule, conv, weights, x=x.pick([*order, -1]).at(strip).pick([-2, -1]), strip=strip[-1],
                block=block._replace(start=group.start * blocks + block.start), patches=patches,
            )  # fmt: skip
            arguments = PatchArguments(
                pixels=strip[-1].size, patches=patches.address, patch_step=patch_step,
                sums=sums.address, pixel_offsets=entries.pick(order).at(strip).address,
                runs=len(run_offsets), run_offsets=run_offsets, length=run * filters * dtype.itemsize,
            )  # fmt: skip
            schedule.call(AddPatches(isa, dtype), arguments)
        outputs = [*[each.outputs for each in extents], group, part_of(block, conv.filters, filters)]
        finished = sums.at([each.skipped for each in extents]).pick([*range(len(axes)), None, -1])
        emit(schedule, outputs, finished, conv.epilogue.at(outputs))
    return schedule.plan()
