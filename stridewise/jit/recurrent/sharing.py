"""Chooses how threads share a layer, by estimates of time. All three ways give the same bits.

| Way | A task has | Threads meet | Suits |
|---|---|---|---|
| Apart | A direction and some items, from start to end | Never | Weights that fit in L2, or many items |
| In step | Some units, whose weights stay in its core's cache | After each step | Large weights |
| Ahead | One chunk's steps, or a piece of the next one's projection | After each chunk | One small, long sequence |

Times are in the unit of `contraction/costs.py`: one multiply-add of a vector.
"""

from enum import Enum, auto
from typing import NamedTuple

from ..._symbolic import maximum, minimum
from ...definitions.rnn import CELLS, RecurrenceDetails
from ...primitives.problem import Problem
from .. import isa as machine
from ..contraction import costs
from ..isa import Isa
from ..schedule import LINE, ceil_div, even_step, round_up
from .weights import DEPTH_BLOCK, groups_of

_ROWS_IN_A_CHUNK = 96
"""Steps times items. So many rows hide the time to fetch the input's weights, and to fetch again the others that those
push out of the cache. Their sums take 384 KiB for an LSTM of 256."""
_MOST_ITEMS = 64
"""In one task. More would reuse the weights no better, and take more scratch memory."""
_PIECES_FOR_A_THREAD = 2
"""Of a chunk's projection, when that is made ahead. The thread that runs the steps can then still take a share."""
_FEWEST_ROWS_IN_A_PIECE = 12
"""Two tiles' worth, since each piece fetches all the input's weights."""
# Measured on Zen 5:
_MEETING = 3000
"""A stage that has no work, on two cores."""
_CALLS = 800
"""The calls of one step, and the wait for its last activation."""
_GATE = 16
"""One vector of one gate."""
_FROM_L2, _FROM_ANOTHER_CORE = 4, 12
"""Fetching a vector of weights, and a cache line that another thread has written."""


class Way(Enum):
    APART = auto()
    IN_STEP = auto()
    AHEAD = auto()


class LayerSizes(NamedTuple):
    steps: int
    directions: int
    batch: int
    features: int
    units: int
    unit_bytes: int
    """Of one unit's gates, for one element along K."""
    unit_multiple: int
    """A block of units is whole runs, and whole cache lines of the state."""
    products: int
    """Those with the hidden state in one step, each of which waits for the one before."""

    def chunk(self, items: int) -> int:
        """The steps in one. They are even, so that a step's parity is that of its place in the chunk."""
        return even_step(maximum(self.steps, 1), _ROWS_IN_A_CHUNK // items, 2)

    def piece(self, threads: int) -> int:
        """The steps that a task projects ahead."""
        share = ceil_div(self.chunk(self.batch), _PIECES_FOR_A_THREAD * threads)
        return maximum(share, ceil_div(_FEWEST_ROWS_IN_A_PIECE, self.batch))

    def block(self, units: int) -> int:
        """Cuts that many units into blocks whose weights take at most a quarter of L2, beside the next block's."""
        fitting = machine.host_caches().l2 // (
            4 * self.unit_bytes * maximum(self.units, minimum(self.features, DEPTH_BLOCK))
        )
        return even_step(units, fitting, self.unit_multiple)


def sizes_of(problem: Problem, isa: Isa) -> LayerSizes:
    (steps, batch, features), (_, directions, _, units) = problem.inputs[0].shape, problem.dst.shape
    groups, itemsize = groups_of(problem, isa), problem.accumulator.itemsize
    return LayerSizes(
        steps=steps, directions=directions, batch=batch, features=features, units=units,
        unit_bytes=CELLS[problem.details_as(RecurrenceDetails).cell].gates * itemsize,
        unit_multiple=max([LINE // itemsize, *[group.run for group in groups]]), products=len(groups),
    )  # fmt: skip


class Sharing(NamedTuple):
    way: Way
    items: int
    units: int
    """The most that a task has."""
    block: int
    """The units in one product. A task that has not all of them has whole blocks."""


def _product_time(sizes: LayerSizes, isa: Isa, *, rows: int, units: int, depth: int) -> int:
    size = units * sizes.unit_bytes * depth
    fetch = max(_FROM_L2, round(costs.fetch_time(size, isa)))
    return size // isa.vector_bytes * maximum(rows + fetch // 3, fetch)


def _times(sizes: LayerSizes, isa: Isa, *, items: int, units: int) -> tuple[int, int]:
    """Of a task's projections, and of its steps."""
    chunk = minimum(sizes.chunk(items), maximum(sizes.steps, 1))
    projection = _product_time(sizes, isa, rows=chunk * items, units=units, depth=sizes.features)
    gates = items * ceil_div(units * sizes.unit_bytes, isa.vector_bytes) * _GATE
    step = _product_time(sizes, isa, rows=items, units=units, depth=sizes.units) + gates + _CALLS * sizes.products
    return projection * sizes.steps // chunk, step * sizes.steps


def cycles_on_one_core(sizes: LayerSizes, isa: Isa) -> float:
    """A rough count, which takes each weight to cost a cycle for the fetch and half a cycle for each item."""
    vectors = (
        sizes.directions * sizes.units * sizes.unit_bytes * (sizes.features + sizes.units + _GATE) / isa.vector_bytes
    )
    return vectors * maximum(sizes.steps, 1) * (sizes.batch + 2) / 2


def _fastest(sizes: LayerSizes, isa: Isa, threads: int, *, items: int, units: int) -> Way:
    """`items` are those of a task that works apart, and `units` those of one that works in step."""
    steps, directions, batch = sizes[:3]
    rounds = ceil_div(directions * ceil_div(batch, items), threads)
    apart = rounds * sum(_times(sizes, isa, items=items, units=sizes.units))

    meeting = _MEETING + batch * ceil_div(sizes.units, sizes.unit_multiple) * _FROM_ANOTHER_CORE
    rounds = ceil_div(directions * ceil_div(sizes.units, units), threads)
    in_step = rounds * sum(_times(sizes, isa, items=batch, units=units)) + (steps * sizes.products + 1) * meeting

    # The first chunk's projection and the last chunk's steps overlap with nothing.
    projecting, stepping = _times(sizes, isa, items=batch, units=sizes.units)
    stepping += steps * batch * sizes.units * sizes.unit_bytes // LINE * _FROM_ANOTHER_CORE
    chunks = ceil_div(steps, sizes.chunk(batch))
    overlapped = maximum(stepping, directions * (projecting + stepping) // threads)
    first = directions * projecting // minimum(threads, directions * ceil_div(sizes.chunk(batch), sizes.piece(threads)))
    ahead = (first + overlapped * (chunks - 1) + stepping) // chunks + (chunks + 1) * _MEETING

    # A meeting waits for the slowest thread, which the estimates leave out. So working apart wins a close race.
    if apart * costs.MARGIN <= minimum(in_step, ahead):
        return Way.APART
    return Way.IN_STEP if in_step <= ahead else Way.AHEAD


def choose_sharing(sizes: LayerSizes, isa: Isa, threads: int, *, whole_batch: bool) -> Sharing:
    """With `whole_batch`, the items depend on each other."""
    batch, for_a_direction = sizes.batch, ceil_div(threads, sizes.directions)
    items = batch if whole_batch else even_step(batch, minimum(ceil_div(batch, for_a_direction), _MOST_ITEMS))
    # More threads take longer to meet, so a step is cut only into parts that each take as long as two meetings.
    worthwhile = _product_time(sizes, isa, rows=batch, units=sizes.units, depth=sizes.units) // (2 * _MEETING)
    share = ceil_div(sizes.units, minimum(for_a_direction, maximum(worthwhile, 2)))
    block = sizes.block(share)
    units = round_up(share, block)
    way = Way.APART if threads == 1 or not sizes.steps else _fastest(sizes, isa, threads, items=items, units=units)
    if way is Way.IN_STEP:
        return Sharing(way, batch, units=units, block=block)
    return Sharing(way, items if way is Way.APART else batch, units=sizes.units, block=sizes.block(sizes.units))
