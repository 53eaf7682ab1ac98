"""Finds a call's plan in the table and runs it, without the GIL or any lock.

Python may replace a route at any time. So a caller first writes the route's address in a guard of its own, and then
checks that the route is still in the table. Python frees a replaced route only when no guard names it. That is, the
guards are hazard pointers.
"""

from typing import NamedTuple

from ..jit.codegen.atomics import exchange, peek, release, replace
from ..jit.codegen.builder import Builder, Record
from ..jit.codegen.values import ADDRESS, Value
from ..jit.isa import BASELINE, Isa
from ..jit.runtime.entry import stage_runner
from ..jit.schedule import DST, FIRST_INPUT, FIRST_LOCAL, LINE, WORD, Address
from ..primitives.dtypes import BOOL, INT64
from .frame import ADDRESSES, DESCRIPTION, MAX_INPUTS, Allocator, CallFrame, Site

SETS, WAYS = 1024, 8
"""The table is set-associative, like a cache. These bound its memory, and were not tuned."""
GUARDS, GUARD_BYTES = 1024, 128
"""The table is the guards, each on cache lines of its own, and then the slots."""
_MIXER = 0x61C8864680B583EB
"""2**64 over the golden ratio, negated. The high bits of a product with it depend on all of the other factor's."""


class Slot(NamedTuple):
    hash: int
    route: Address


class Route(NamedTuple):
    """A planned problem. Then come a `ByteSpan` for the result and `MAX_INPUTS` inputs, and the description."""

    site: Address
    settings: int
    program: Address
    result_bytes: int
    detour: Address
    """The same work into a dense temporary; 0 until a call's `out` has overlapped an input."""
    copy: Address
    """From that temporary to `out`."""


class ByteSpan(NamedTuple):
    low: int
    high: int
    in_place: int


def set_of(hash_: int) -> int:
    return (hash_ >> 48) & (SETS - 1)


def allocate_result(k: Builder, frame: Record, size: Value) -> Value:
    """Gives the frame a result of `size` bytes from Numba's allocator, and returns whether there was the memory."""
    allocator = k.record(Allocator, frame.allocator)
    frame.owner = owner = k.call(allocator.allocate, size + (LINE - 1), returns=ADDRESS)
    with k.when(owner.differs(0), likely=True):
        k.store(frame.tail, (k.call(allocator.get_data, owner, returns=INT64) + (LINE - 1)) & -LINE)
    return owner.differs(0)


class Publish(NamedTuple):
    """publish(address, word): a store that other threads see after all earlier ones, and before any later load."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, INT64))
        exchange(k, k.parameters[0], k.parameters[1])
        k.code.fence("seq_cst")
        return k.finish()


def _guarded(k: Builder, table: Value, route: Value) -> Value:
    """Takes a free guard for `route`. Threads start at different ones, since their stacks lie apart."""
    number = k.variable((k.parameters[0].cast("ptrtoint", INT64) * _MIXER) >> 48)

    def guard() -> Value:
        return table + (number.value & (GUARDS - 1)) * GUARD_BYTES

    with k.repeat(lambda: ~replace(k, guard(), 0, route)):
        number.value += 1
    return guard()


def _follower(beside: Builder) -> Builder:
    """follow(frame, route), which returns false, with nothing written, if the route does not serve the call."""
    run_stages = stage_runner(beside)
    k = Builder(BASELINE, returns=BOOL, beside=beside)
    frame, route, no = k.arguments(CallFrame), k.record(Route, k.parameters[1]), k.constant(0, BOOL)
    site, spans = k.record(Site, frame.site), k.record(ByteSpan, route.tail)
    given, planned = frame.address_ + DESCRIPTION * WORD, spans[1 + MAX_INPUTS].address_
    differences = k.variable(route.site.differs(frame.site) | route.settings.differs(site.settings))
    with k.when(differences.value):
        k.leave(no)
    with k.loop(site.key_start, site.key_stop, WORD) as at:
        differences.value |= k.load(given + at).differs(k.load(planned + at))
    with k.when(differences.value):
        k.leave(no)

    addresses, registers = frame.address_ + ADDRESSES * WORD, k.stack(FIRST_LOCAL * WORD)
    k.store(registers + FIRST_INPUT * WORD, k.load(addresses + WORD, INT64, MAX_INPUTS))

    def run(program: Value, result: Value) -> Value:
        k.store(registers + DST * WORD, result)
        return k.call(run_stages, program, registers, k.constant(0, ADDRESS))

    with k.when(site.allocates.differs(0)):
        with k.when(~allocate_result(k, frame, route.result_bytes)):
            k.leave(no)
        with k.loop(0, site.key_start, WORD) as at:
            k.store(given + at, k.load(planned + at))
        k.leave(run(route.program, k.load(addresses)))

    out, overlap = k.load(addresses), k.variable(no)
    with k.loop(1, site.inputs + 1) as place:
        span, distance = spans[place], k.load(addresses + place * WORD) - out
        meet = (distance + span.low).at_least(spans.low) < (distance + span.high).at_most(spans.high)
        overlap.value |= meet & (distance.differs(0) | span.in_place.equals(0))
    with k.when(~overlap.value):
        k.leave(run(route.program, out))

    with k.when(route.detour.equals(0)):
        k.leave(no)
    space = k.call("PyMem_RawMalloc", route.result_bytes + LINE, returns=ADDRESS)
    temporary, done = (space.cast("ptrtoint", INT64) + (LINE - 1)) & -LINE, k.variable(no)
    with k.when(space.differs(0)), k.when(run(route.detour, temporary)):
        k.store(registers + FIRST_INPUT * WORD, temporary)
        done.value = run(route.copy, out)
    k.call("PyMem_RawFree", space)
    k.leave(done.value)
    return k


class Router(NamedTuple):
    """route(frame), which leaves to Python what no route serves."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS,))
        follow, frame = _follower(k), k.arguments(CallFrame)
        site, mixed = k.record(Site, frame.site), k.variable(frame.site.cast("ptrtoint", INT64) * _MIXER)
        with k.loop(site.key_start, site.key_stop, WORD) as at:
            mixed.value = (mixed.value + k.load(frame.address_ + DESCRIPTION * WORD + at)) * _MIXER
        frame.hash = hash_ = mixed.value
        slots, first = k.record(Slot, site.table + GUARDS * GUARD_BYTES), set_of(hash_) * WAYS  # type: ignore[arg-type]
        with k.loop(first, first + WAYS) as index:
            slot = slots[index]
            route = peek(k, slot.field("route"))
            with k.when(slot.hash.equals(hash_) & route.differs(0) & frame.owner.equals(0)):
                guard = _guarded(k, site.table, route)
                with k.when(peek(k, slot.field("route")).equals(route)):
                    frame.done = k.call(follow, frame.address_, route.cast("inttoptr", ADDRESS)).cast("zext", INT64)
                release(k, guard, 0)
                with k.when(frame.done.differs(0)):
                    k.leave()
        k.call(site.python, frame.address_)
        return k.finish()
