"""The micro-kernel for convolutions with too few filters in a group to fill the contraction tile.

A tile is one vector of sums at each of several positions along the sliding axis. The weights of a *run* of taps along
that axis stay in registers, and each input is loaded once for all of them. With 3 taps:

    inputs     x0  x1  x2  x3  x4
    output 0   w0  w1  w2
    output 1       w0  w1  w2
    output 2           w0  w1  w2

The lanes hold channels for `depthwise`, which slides along a row. They hold a piece of a row for `planar`, which slides
down the image.
"""

import contextlib
from typing import NamedTuple

from ...primitives.dtypes import INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record, Variable
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..contraction.finishing import Finishing
from ..contraction.output import Destination, store_sums
from ..isa import Isa
from ..schedule import WORD, Address, Expr, ceil_div

LONGEST_RUN = 7
"""The most taps in a run. With 16 registers, that leaves 7 for sums and 2 for inputs."""
_LONGEST_RUN_IN_32_REGISTERS = 15
"""For `planar`. That leaves 14 for sums and 2 for inputs."""
_MOST_POSITIONS, _MOST_POSITIONS_IN_32_REGISTERS = 10, 14
"""Ten sums hide the latency of the multiply-adds. Set on Zen 1 (AVX2) with no sweep on record; 14 was not tuned."""
_SHORT_TILES = 7, 4
"""For short rows. Seven divides the sides of the usual networks' images: 7, 14 and 28."""
_TILE_COST = 2
"""A guess at what starting and ending a tile costs, in positions."""
_PREFETCH_BYTES = 320
"""Ahead on each row. On Zen 5, anything from 200 to 500 takes a third off the time to filter a photo with AVX-512."""


class SlidingArguments(NamedTuple):
    """Followed by a `Destination`, whose rows are the positions."""

    batches: Expr
    positions: Expr
    columns: Expr
    x: Address
    x_batch_step: int
    x_step: int
    """From one input to the next along the sliding axis."""
    w: Address
    w_batch_step: int
    w_step: int
    """From one tap to the next along the sliding axis."""
    taps: int
    tap_table: Address
    depth: int
    """Input channels to sum over, for each entry of the table."""
    x_depth_step: int
    w_depth_step: int
    # Where the first output's window starts, and the image's size, for a kernel that skips the padding itself:
    origin_z: Expr = 0
    origin_y: Expr = 0
    origin_x: Expr = 0
    batch_stride: int = 0
    """Batches move along y."""
    size_z: int = 0
    size_y: int = 0
    size_x: int = 0
    x_zero: Address = 0
    w_zero: Address = 0
    """The weights' zero point: for each column if the lanes are channels, and else for each batch."""
    w_zero_batch_step: int = 0
    live_taps: Address = 0
    """Room for a `LiveTap` for each tap."""
    period: int = 0
    """The columns after which the weights repeat, if they are `periodic`."""


class Tap(NamedTuple):
    """The first tap of a run: its offsets in bytes, and its place in the window in pixels."""

    x_offset: int
    w_offset: int
    z: int = 0
    y: int = 0
    x: int = 0


class LiveTap(NamedTuple):
    """A run whose row is on the image. These are listed once for each tile, and then used for all its channels."""

    x: Address
    w: Address
    first: int
    """Where its first input lies along the row."""
    inside: int
    """Whether all of the tile's inputs on that row are on the image."""


def longest_run(isa: Isa) -> int:
    """For `planar`."""
    return LONGEST_RUN if isa.registers < 32 else _LONGEST_RUN_IN_32_REGISTERS


def tile_positions(isa: Isa, *, run: int, outputs: int, shuffled: bool = False) -> int:
    """Of a few sizes, the one that wastes least on the last tile. Inputs that are `shuffled` take registers too."""
    limit = _MOST_POSITIONS if isa.registers < 32 or shuffled else _MOST_POSITIONS_IN_32_REGISTERS
    most = min(isa.registers - run - 2, limit)
    if outputs > 4 * most:  # the last tile hardly matters
        return most
    return min((most, *_SHORT_TILES), key=lambda size: ceil_div(outputs, size) * (size + _TILE_COST))


class Sliding(NamedTuple):
    isa: Isa
    dtype: DType
    source: DType
    positions: int
    run: int = 1
    stride: int = 1
    dilation: int = 1
    """These three are along the sliding axis."""
    group: int = 0
    """Channels in a group, of which a vector holds a whole number; 0 if the lanes are pixels and share each weight."""
    ragged: bool = False
    """Whether the last vector may be partly outside the block."""
    zero_points: tuple[bool, bool] = False, False
    """Whether to subtract the number at `x_zero` from the inputs, and that at `w_zero` from the weights."""
    finishing: Finishing | None = None
    periodic: bool = False
    """Whether a row's pixels have several channels. A tap's weights are then those of one pixel, again and again."""
    vectors: int = 1
    """Of channels, side by side at each position. More than one only for groups of one channel, and whole vectors."""
    height: int = 0
    """The taps along the sliding axis, if those are more than one run. Each entry of the table then stands for all."""
    prefetches: tuple[bool, bool] = False, False
    """Whether the inputs, and whether the destination, are rows of an image that is too large for L2."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, lanes = k.arguments(SlidingArguments), self.vectors * self.isa.lanes(self.dtype)
        with k.loop(0, args.batches) as batch, k.loop(0, args.positions, self.positions) as position:
            x = args.x + args.x_batch_step * batch + args.x_step * position * self.stride
            rows = [(position + i).at_most(args.positions - 1) for i in range(self.positions)]
            w, row_step = args.w + args.w_batch_step * batch, k.record(Destination, args.tail).row_step
            offsets = [row * row_step for row in rows]
            live_taps = self._live_taps(k, args, batch=batch, position=position, x=x, w=w) if self.group else None
            with k.loop(0, args.columns, lanes) as column:
                count = (args.columns - column).at_most(lanes) if self.ragged else None
                sums = [k.variable(k.constant(0, self.dtype, lanes)) for _ in rows]
                if live_taps is None:
                    self._prefetch(k, args, x=x, own_offsets=offsets, column=column)
                    weights = w + column % args.period * self.dtype.itemsize if self.periodic else w
                    with k.loop(0, args.taps) as index:
                        tap = k.record(Tap, args.tap_table)[index]
                        inputs = x + column * self.source.itemsize + tap.x_offset
                        self._add_planar(k, args, sums, x=inputs, w=weights + tap.w_offset, batch=batch)
                else:
                    with k.loop(0, live_taps, len(LiveTap._fields) * WORD) as at:
                        tap = k.record(LiveTap, args.live_taps + at)
                        self._add_depthwise(k, args, sums, tap=tap, column=column, count=count)
                vectors = [[total.value] for total in sums]
                store_sums(
                    k, args.tail, vectors, batch=batch, column=column, count=count,
                    row_offsets=lambda step: [row * step for row in rows], own_offsets=offsets,
                    finishing=self.finishing,
                )  # fmt: skip
        return k.finish()

    def _prefetch(self, k: Builder, args: Record, *, x: Value, own_offsets: list[Value], column: Value) -> None:
        """A tile walks along some 30 rows at once, which is more than the CPU's own prefetcher follows."""
        at, (inputs, outputs) = column * self.dtype.itemsize, self.prefetches
        for row in self._uses(self.height or self.run) if inputs else ():
            k.prefetch(x + args.x_step * row + at + _PREFETCH_BYTES)
        for offset in own_offsets if outputs else ():
            k.prefetch(k.record(Destination, args.tail).address + offset + at + _PREFETCH_BYTES)

    def _uses(self, run: int) -> dict[int, list[tuple[int, int]]]:
        """For each input of a tile, the (output, tap) pairs that it takes part in."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(self.positions):
            for tap in range(run):
                uses.setdefault(output * self.stride + tap * self.dilation, []).append((output, tap))
        return dict(sorted(uses.items()))

    def _add_planar(self, k: Builder, args: Record, sums: list[Variable], *, x: Value, w: Value, batch: Value) -> None:
        """Adds a column of taps for each channel. Reads a staged image, which has room for whole tiles."""
        lanes, x_step, w_step = sums[0].value.lanes, args.x_step, args.w_step
        zero = k.load(args.w_zero + args.w_zero_batch_step * batch, self.dtype) if self.zero_points[1] else None
        # With more than one run, LLVM puts off the multiply-adds, which halves their speed in AVX2's few registers.
        would_spill = self.height and self.isa.architecture == "x86_64" and self.isa.registers < 32

        def add_run(channel: Value, start: Value | int, run: int) -> None:
            address, previous = x + channel * args.x_depth_step + x_step * start * self.dilation, 0
            first = w + channel * args.w_depth_step + w_step * start
            weights = [k.load(first + w_step * tap, self.dtype, lanes * self.periodic) for tap in range(run)]
            if not self.periodic:
                weights = [(each if zero is None else each - zero).splat(lanes) for each in weights]
            for offset, uses in self._uses(run).items():
                address, previous = address + x_step * (offset - previous), offset
                vector = k.load(address, self.dtype, lanes)
                for output, tap in uses:
                    total = vector.times_plus(weights[tap], sums[output].value)
                    sums[output].value = k.settled(total) if would_spill else total

        runs, rest = divmod(self.height or self.run, self.run)
        with k.loop(0, args.depth) as channel:
            with k.loop(0, runs * self.run, self.run) if runs > 1 else contextlib.nullcontext(0) as start:
                add_run(channel, start, self.run)
            if rest:
                add_run(channel, runs * self.run, rest)

    def _live_taps(self, k: Builder, args: Record, *, batch: Value, position: Value, x: Value, w: Value) -> Value:
        """Writes the tile's list of `LiveTap`s, and returns the list's size in bytes."""
        size = k.variable(0)
        with k.loop(0, args.taps) as index:
            tap = k.record(Tap, args.tap_table)[index]
            on_image = (args.origin_z + tap.z).within(args.size_z)
            with k.when(on_image & (args.origin_y + batch * args.batch_stride + tap.y).within(args.size_y)):
                live = k.record(LiveTap, args.live_taps + size.value)
                first = args.origin_x + position * self.stride + tap.x
                live.x, live.w, live.first = x + tap.x_offset, w + tap.w_offset, first
                live.inside = ((first >= 0) & (first + max(self._uses(self.run)) < args.size_x)).cast("zext", INT64)
                size.value += len(LiveTap._fields) * WORD
        return size.value

    def _add_depthwise(
        self, k: Builder, args: Record, sums: list[Variable], *, tap: Record, column: Value, count: Value | None
    ) -> None:
        """Adds one run. Reads the image where it lies, and skips what is off it."""
        x, w = tap.x + column * self.source.itemsize, tap.w + column * self.dtype.itemsize
        lanes = sums[0].value.lanes
        w_zero = k.load(args.w_zero + column * self.dtype.itemsize, self.dtype, lanes) if self.zero_points[1] else None
        with k.either(tap.inside.differs(0)) as (inside, at_edge):
            with inside:
                self._slide(k, args, sums, x=x, w=w, w_zero=w_zero, count=count)
            with at_edge:
                self._slide(k, args, sums, x=x, w=w, w_zero=w_zero, count=count, edge=(tap.first, args.size_x))

    def _slide(
        self, k: Builder, args: Record, sums: list[Variable], *, x: Value, w: Value, w_zero: Value | None,
        count: Value | None, edge: tuple[Value, Value] | None = None,
    ) -> None:  # fmt: skip
        """With `edge`, which is the first input's place and the row's length, each input is checked."""
        dtype, lanes, x_step, w_step = self.dtype, sums[0].value.lanes, args.x_step, args.w_step
        zero = k.load(args.x_zero, dtype).splat(lanes) if self.zero_points[0] else None

        def add_channel(channel: Value | int) -> None:
            """Adds the terms of one input channel of each group, which is broadcast to that group's lanes."""
            weights = [k.load(w + args.w_depth_step * channel + w_step * tap, dtype, lanes) for tap in range(self.run)]
            weights = weights if w_zero is None else [each - w_zero for each in weights]
            address, previous = x, 0
            for offset, uses in self._uses(self.run).items():
                address, previous = address + x_step * (offset - previous), offset
                with k.when((edge[0] + offset).within(edge[1]), likely=True) if edge else contextlib.nullcontext():
                    if isinstance(channel, Value):
                        element = k.load(address + channel * self.source.itemsize, self.source)
                        vector = convert(element, dtype).splat(lanes)
                    else:
                        picks = [lane - lane % self.group + channel for lane in range(lanes)]
                        vector = convert(access.load(k, address, self.source, lanes, count), dtype).shuffle(picks)
                    vector = vector if zero is None else vector - zero
                    for output, tap in uses:
                        sums[output].value = vector.times_plus(weights[tap], sums[output].value)

        if self.group == lanes:
            with k.loop(0, lanes) as channel:
                add_channel(channel)
        else:
            for index in range(self.group):
                add_channel(index)
