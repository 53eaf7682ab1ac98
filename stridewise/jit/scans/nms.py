"""Plans `nms`, and has its kernel. A task is one class of one image.

Few candidates are looked at before enough are kept, so they are ranked in rounds of growing size. Each is compared with
whole vectors of the kept boxes, until one overlaps it. The numbers here are estimates, not tuned for one CPU.
"""

from typing import NamedTuple

from ...primitives.dtypes import BOOL, INT32
from ...primitives.problem import Problem
from ..codegen.builder import Builder, Record
from ..codegen.conversion import convert
from ..codegen.values import Value
from ..isa import Isa
from ..limits import check_limits
from ..schedule import Address, Plan, Schedule, odd_lines
from ..views import epilogue_of, input_view
from .ranking import RankedLine, Ranking, rank
from .sorting import place_of

_FIRST_ROUND, _GROWTH = 4, 8
"""The first round ranks this many times the boxes that may be kept, and each further one that many times more."""
_CYCLES_PER_SCORE, _CYCLES_PER_KEPT_BOX = 0.5, 100


class SuppressArguments(NamedTuple):
    length: int
    room: int
    boxes: Address
    box_step: int
    coordinate_step: int
    scores: Address
    score_step: int
    most: Address
    overlap: Address
    floor: Address
    buffer: Address
    buffer_pitch: int
    kept: Address
    """An array for each field of `_Box`."""
    kept_pitch: int
    target: Address
    target_step: int


class _Box(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value

    def intersection_over_union(self, other: "_Box") -> Value:
        """NaN if either has a NaN, since its area then is."""
        height = (self.bottom.at_most(other.bottom) - self.top.at_least(other.top)).at_least(0)
        width = (self.right.at_most(other.right) - self.left.at_least(other.left)).at_least(0)
        shared = height * width
        return shared / (self.area + other.area - shared)


class Suppress(NamedTuple):
    isa: Isa
    ranking: Ranking
    centred: bool
    has_floor: bool

    def generate(self) -> str:
        k = Builder(self.isa)
        args, ranking = k.arguments(SuppressArguments), self.ranking
        scores, ratings = (
            RankedLine(args.scores, args.score_step, args.length),
            ranking.ratings(k, args.buffer, args.buffer_pitch),
        )
        target, target_step = args.target, args.target_step
        most, bar = k.load(args.most).at_least(0).at_most(args.room), ranking.lowest_bar(k)
        if self.has_floor:
            floor = k.load(args.floor, ranking.dtype)
            bar = floor.differs(floor).choose(~bar, ranking.above(ranking.key(floor)))  # no score is above NaN
        kept, seen, wanted = k.variable(0), k.variable(0), k.variable(most * _FIRST_ROUND)
        with k.repeat(lambda: (kept.value < most) & (seen.value < wanted.value)):
            asked = wanted.value.at_most(args.length)
            found = rank(ratings, ranking, scores, wanted=asked, bar=bar)
            with k.repeat(lambda: (kept.value < most) & (seen.value < found)):
                index = place_of(ratings.load(seen.value))
                box = self._box(k, args, index)
                with k.when(self._is_clear(k, args, box, kept.value)):
                    for field, vector in enumerate(box):  # its copies in the lanes after it do no harm
                        k.store(args.kept + args.kept_pitch * field + kept.value * ranking.dtype.itemsize, vector)
                    kept.value += 1
                    k.store(target + kept.value * target_step, convert(index, INT32))
                seen.value += 1
            wanted.value = (found.equals(asked) & (asked < args.length)).choose(asked * _GROWTH, 0)
        k.store(target, convert(kept.value, INT32))
        self._pad(k, target + (kept.value + 1) * target_step, target_step, count=args.room - kept.value)
        return k.finish()

    def _box(self, k: Builder, args: Record, index: Value) -> _Box:
        """In every lane."""
        dtype, address = self.ranking.dtype, args.boxes + index * args.box_step
        given = [k.load(address + args.coordinate_step * each, dtype) for each in range(4)]
        pairs = list(zip(given[:2], given[2:]))
        if self.centred:
            ends = [(centre - side * 0.5, centre + side * 0.5) for centre, side in pairs]
        else:
            ends = [((a >= b).choose(b, a), (a >= b).choose(a, b)) for a, b in pairs]
        (top, bottom), (left, right) = ends
        fields = top, left, bottom, right, (bottom - top) * (right - left)
        return _Box(*[each.splat(self.isa.lanes(dtype)) for each in fields])

    def _is_clear(self, k: Builder, args: Record, box: _Box, kept: Value) -> Value:
        dtype, lanes, pitch = self.ranking.dtype, box.area.lanes, args.kept_pitch
        overlap, first = k.load(args.overlap, dtype).splat(lanes), args.kept
        clear, compared = k.variable(k.constant(1, BOOL)), k.variable(0)
        with k.repeat(lambda: clear.value & (compared.value < kept)):
            address = first + compared.value * dtype.itemsize
            others = _Box(*[k.load(address + pitch * field, dtype, lanes) for field in range(len(box))])
            clear.value = ~(box.intersection_over_union(others) > overlap).any()
            compared.value += lanes
        return clear.value

    def _pad(self, k: Builder, address: Value, step: Value, *, count: Value) -> None:
        lanes = self.isa.lanes(INT32)
        in_vectors = step.equals(INT32.itemsize).choose(count & -lanes, 0)
        with k.loop(0, in_vectors, lanes) as position:
            k.store(address + position * step, k.constant(-1, INT32, lanes))
        with k.loop(in_vectors, count) as position:
            k.store(address + position * step, k.constant(-1, INT32))


def decline(problem: Problem, isa: Isa) -> str | None:
    return "it takes no post-ops, and stores only int32" if problem.steps or problem.dst.dtype != INT32 else None


def plan(problem: Problem, isa: Isa, threads: int) -> Plan:
    (batch, classes, length), room = problem.inputs[1].shape, problem.dst.shape[2] - 1
    boxes, scores, most, overlap, *floor = [input_view(problem, slot) for slot in range(problem.own_inputs)]
    schedule = Schedule(isa, threads, batch * classes * (length * _CYCLES_PER_SCORE + room * _CYCLES_PER_KEPT_BOX))
    check_limits(schedule, problem)
    ranking = Ranking.of(scores.dtype, step=scores.steps[2], length=length, largest=True, nan_wins=False)
    dst, kept_pitch = epilogue_of(problem).dst, odd_lines(room * boxes.dtype.itemsize + isa.vector_bytes)
    with schedule.tasks((batch, 1), (classes, 1)) as task:
        buffer, buffer_pitch = ranking.buffer(schedule, length=length, wanted=length)
        arguments = SuppressArguments(
            length=length,
            room=room,
            boxes=boxes.at(task[:1]).address,
            box_step=boxes.steps[1],
            coordinate_step=boxes.steps[2],
            scores=scores.at(task).address,
            score_step=scores.steps[2],
            most=most.address,
            overlap=overlap.address,
            floor=floor[0].address if floor else 0,
            buffer=buffer,
            buffer_pitch=buffer_pitch,
            kept=schedule.scratch(len(_Box._fields) * kept_pitch),
            kept_pitch=kept_pitch,
            target=dst.at(task).address,
            target_step=dst.steps[2],
        )
        schedule.call(Suppress(isa, ranking, problem.details.centred, has_floor=bool(floor)), arguments)
    return schedule.plan()
