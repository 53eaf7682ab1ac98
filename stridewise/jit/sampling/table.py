"""Tables of taps, and the kernels that fill them. They clamp every tap to the image, so readers need check nothing.

A table has a chunk for each vector of points. The spare lanes of the last repeat the last point.

    chunk   the least offset and the distance to the greatest, in a cache line
            for each tap: the offsets as int64, the same less the least as int32, and the weights

The dims of an image are added to a table one at a time. Each multiplies its taps.
"""

import functools
from typing import NamedTuple

from ...definitions.grid_sample import CUBIC_COEFFICIENT, FARTHEST, SamplingDetails
from ...primitives.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ..codegen import access
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..schedule import LINE, WORD, Address, Expr, ceil_div


class TableFormat(NamedTuple):
    lanes: int
    weights: DType | None
    """None if each point is a copy of one input."""

    @classmethod
    def of(cls, isa: Isa, dtype: DType, weighted: bool) -> "TableFormat":
        return cls(isa.lanes(dtype if dtype.itemsize > 4 else FLOAT32), dtype if weighted else None)

    @property
    def picks_at(self) -> int:
        """Where a tap's int32 offsets start, in bytes."""
        return self.lanes * WORD

    @property
    def weights_at(self) -> int:
        return self.picks_at + self.lanes * INT32.itemsize

    @property
    def tap_bytes(self) -> int:
        return self.weights_at + (0 if self.weights is None else self.lanes * self.weights.itemsize)

    @property
    def window_sizes(self) -> tuple[int, ...]:
        """The numbers of vectors from which picking a tap's lanes should be faster than gathering them."""
        return (1, 2, 4) if self.lanes >= 16 else (1, 2)

    def size(self, points: int, taps: int) -> int:
        return ceil_div(points, self.lanes) * (LINE + taps * self.tap_bytes)

    def chunk(self, table: Value, point: Value, taps: Value) -> Value:
        """The address of the one that has this point."""
        return table + (point // self.lanes) * (taps * self.tap_bytes + LINE)

    def tap(self, chunk: Value, index: Value | int) -> Value:
        return chunk + (index * self.tap_bytes + LINE)


class FindTapsArguments(NamedTuple):
    points: Expr
    table: Address
    taps: int
    """Of the finished table."""
    earlier: int
    """The taps that it has so far, or 0 for the first dim."""
    size: int
    pixel_step: int
    """What one pixel along this dim adds to an offset."""
    values: Address = 0
    value_step: int = 0
    """Without values, point i lies at (i * value_step + origin) / divisor."""
    origin: Expr = 0
    divisor: int = 1


class FindTaps(NamedTuple):
    isa: Isa
    format: TableFormat
    details: SamplingDetails
    values: DType | None
    meaning: str
    """Of the values. A "grid" spans the image from -1 to 1, and "places" count pixels."""
    dtype: DType
    """Of the places."""
    spacing: int = 0
    """The elements from one value to the next, if that is known to be few."""
    colours: int = 1
    """Of "places": how many points in a row share one, and take the elements of its pixels in turn."""

    def generate(self) -> str:
        k = Builder(self.isa)
        args, form = k.arguments(FindTapsArguments), self.format
        with k.loop(0, args.points, form.lanes) as point:
            chunk = form.chunk(args.table, point, args.taps)
            pixels, weights = self._taps(self._places(k, args, point), args.size)
            colour = self._points(k, args, point) % self.colours
            offsets = [each * args.pixel_step.splat(form.lanes) + colour for each in pixels]
            with k.either(args.earlier.equals(0)) as (first, later):
                with first:
                    self._store(k, form.tap(chunk, 0), form.tap_bytes, offsets=offsets, weights=weights)
                    if self.meaning != "grid":
                        self._store_picks(k, chunk, offsets)
                with later:
                    if self.meaning == "grid":
                        self._multiply(k, chunk, args.earlier, offsets=offsets, weights=weights)
        return k.finish()

    def _points(self, k: Builder, args: Record, first: Value) -> Value:
        lanes, last = self.format.lanes, args.points - 1
        return (k.constant(list(range(lanes)), INT64, lanes) + first.splat(lanes)).at_most(last.splat(lanes))

    def _places(self, k: Builder, args: Record, point: Value) -> Value:
        lanes = self.format.lanes
        if self.values is None:
            points = self._points(k, args, point) // self.colours
            scaled = convert(points * args.value_step.splat(lanes) + args.origin.splat(lanes), FLOAT64)
            places = scaled / convert(args.divisor, FLOAT64).splat(lanes)
            return (places + 0.5).intrinsic("floor") if self.details.mode == "nearest" else places
        values = convert(self._values(k, args, point), self.dtype)
        if self.meaning != "grid":
            return values
        length = convert(args.size - int(self.details.align_corners), self.dtype).splat(lanes)
        return (values + 1) * length * 0.5 if self.details.align_corners else ((values + 1) * length - 1) * 0.5

    def _values(self, k: Builder, args: Record, point: Value) -> Value:
        assert self.values is not None
        lanes, last, address, step = self.format.lanes, args.points - 1, args.values, args.value_step
        values = k.variable(k.constant(0, self.values, lanes))
        with k.either((point + lanes <= args.points) & bool(self.spacing)) as (whole, other):
            with whole:
                values.value = access.load_spaced(k, address + point * step, self.spacing or 1, self.values, lanes)
            with other:
                for lane in range(lanes):
                    value = k.load(address + (point + lane).at_most(last) // self.colours * step, self.values)
                    values.value = values.value.with_lane(lane, value)
        return values.value

    def _taps(self, places: Value, size: Value) -> tuple[list[Value], list[Value]]:
        """The pixels, each on the image, and their weights."""
        (mode, padding, _), lanes = self.details, self.format.lanes
        places = (places > -FARTHEST).choose(places, -FARTHEST).at_most(FARTHEST)
        whole = places.intrinsic("rint" if mode == "nearest" else "floor")
        weights = self._weights(places - whole)
        first, sizes = whole.cast("fptosi", INT32) - int(mode == "cubic"), size.cast("trunc", INT32).splat(lanes)
        pixels = [first + tap for tap in range(len(weights) or 1)]
        if padding == "reflection":
            pixels = [self._reflected(each, sizes) for each in pixels]
        elif padding == "zeros":
            weights = [each.within(sizes).choose(weight, 0) for each, weight in zip(pixels, weights)]
        return [convert(each.at_least(0).at_most(sizes - 1), INT64) for each in pixels], weights

    def _weights(self, fraction: Value) -> list[Value]:
        """The cubic's are in factors, so that a weight is 0 only at a pixel's very centre."""
        if self.format.weights is None:
            return []
        after, before = convert(fraction, self.format.weights), convert(1 - fraction, self.format.weights)
        if self.details.mode != "cubic":
            return [after.like(1)] if self.details.mode == "nearest" else [before, after]
        a, pairs = CUBIC_COEFFICIENT, ((after, before), (before, after))
        inner = [other * (1 + distance - (a + 2) * distance * distance) for distance, other in pairs]
        outer = [a * distance * other * other for distance, other in pairs]
        return [outer[0], *inner, outer[1]]

    def _reflected(self, pixels: Value, sizes: Value) -> Value:
        """In float64, which is exact here, since vectors have no integer division."""
        at, corners = convert(pixels, FLOAT64), int(self.details.align_corners)
        period = (convert(sizes - corners, FLOAT64) * 2).at_least(1)
        phase = at - (at / period).intrinsic("floor") * period
        return phase.at_most(period - (1 - corners) - phase).cast("fptosi", INT32)

    def _store(self, k: Builder, tap: Value, step: Value | int, *, offsets: list[Value], weights: list[Value]) -> None:
        for index, offset in enumerate(offsets):
            k.store(tap + step * index, offset)
        for index, weight in enumerate(weights):
            k.store(tap + step * index + self.format.weights_at, weight)

    def _store_picks(self, k: Builder, chunk: Value, offsets: list[Value]) -> None:
        least = functools.reduce(Value.at_most, offsets).fold(Value.at_most)
        k.store(chunk, least)
        k.store(chunk + WORD, functools.reduce(Value.at_least, offsets).fold(Value.at_least) - least)
        for index, offset in enumerate(offsets):
            picks = convert(offset - least.splat(offset.lanes), INT32)
            k.store(self.format.tap(chunk, index) + self.format.picks_at, picks)

    def _multiply(
        self, k: Builder, chunk: Value, earlier: Value, *, offsets: list[Value], weights: list[Value]
    ) -> None:
        form = self.format
        with k.loop(0, earlier) as index:
            tap = form.tap(chunk, index)
            offset, weight = k.load(tap, INT64, form.lanes), k.load(tap + form.weights_at, weights[0].dtype, form.lanes)
            offsets, weights = [offset + each for each in offsets], [weight * each for each in weights]
            self._store(k, tap, earlier * form.tap_bytes, offsets=offsets, weights=weights)


class CopyTapsArguments(NamedTuple):
    points: int
    table: Address
    taps: int
    size: int
    listed: Address
    """The float64 pixels, and `weights_step` bytes on, their weights."""
    weights_step: int
    tap_step: int
    point_step: int


class CopyTaps(NamedTuple):
    """Fills a table with taps that are given. It leaves out the int32 offsets, which only padded sources need."""

    isa: Isa
    format: TableFormat

    def generate(self) -> str:
        k = Builder(self.isa)
        args, form = k.arguments(CopyTapsArguments), self.format
        assert form.weights is not None
        with k.loop(0, args.points, form.lanes) as start, k.loop(0, args.taps) as index:
            tap = form.tap(form.chunk(args.table, start, args.taps), index)
            with k.loop(0, form.lanes) as lane:
                given = args.listed + index * args.tap_step + (start + lane).at_most(args.points - 1) * args.point_step
                k.store(tap + lane * WORD, convert(k.load(given, FLOAT64), INT64).at_least(0).at_most(args.size - 1))
                weight = convert(k.load(given + args.weights_step, FLOAT64), form.weights)
                k.store(tap + form.weights_at + lane * form.weights.itemsize, weight)
        return k.finish()


class LookUpArguments(NamedTuple):
    table: Address
    point: Expr
    register: int


class LookUp(NamedTuple):
    """Leaves a point's offset in one of the plan's registers. The table has one tap."""

    isa: Isa
    format: TableFormat

    def generate(self) -> str:
        k, form = Builder(self.isa), self.format
        args = k.arguments(LookUpArguments)
        offsets = form.tap(form.chunk(args.table, args.point, k.integer(1)), 0)
        k.store(k.parameters[1] + args.register * WORD, k.load(offsets + args.point % form.lanes * WORD))
        return k.finish()
