"""Finds a call's plan in the table and runs it, without the GIL or any lock.

Python may replace a route at any time. So a caller first writes the route's address in a guard of its own, and then
checks that the route is still in the table. Python frees a replaced route only when no guard names it. That is, the
guards are hazard pointers.

A call that has no route yet tries its site's templates. If one fits, the router makes the route itself, and leaves it
in the table if there is a free slot. Only Python replaces routes.
"""

import math
from typing import NamedTuple

from ..jit.codegen.atomics import exchange, peek, release, replace
from ..jit.codegen.builder import Builder, Record
from ..jit.codegen.values import ADDRESS, Value
from ..jit.isa import BASELINE, Isa
from ..jit.runtime import tape
from ..jit.runtime.entry import RAN, Expected, Program, stage_runner
from ..jit.schedule import DST, FIRST_INPUT, FIRST_LOCAL, LINE, WORD, Address
from ..primitives.dtypes import BOOL, FLOAT64, INT64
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
    """A planned problem. Then comes the description of its calls."""

    site: Address
    templates: Address
    """The site's, when it was made."""
    program: Address
    detour: Address = 0
    """The same work into a dense temporary; 0 until a call's `out` has overlapped an input."""
    copy: Address = 0
    """From that temporary to `out`."""
    fleeting: int = 0
    """Whether it has other numbers than its template. Those may be new in each call, so it stays out of the table."""


class TemplateLink(NamedTuple):
    """Followed by an `AttributeWord` for each of the description's. Neither it nor its program ever changes."""

    older: Address
    program: Address


class AttributeWord(NamedTuple):
    given: int
    """In the call that the template came from."""
    variable: int
    """Its offset in the program, if it is a number that may vary, and else 0."""
    is_real: int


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
    """publish(address, word): an exchange, which other threads see after earlier stores and before later loads."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS, INT64), INT64)
        old = exchange(k, k.parameters[0], k.parameters[1])
        k.code.fence("seq_cst")
        return k.finish(old)


def _guarded(k: Builder, table: Value, route: Value) -> Value:
    """Takes a free guard for `route`. Threads start at different ones, since their stacks lie apart."""
    number = k.variable((k.parameters[0].cast("ptrtoint", INT64) * _MIXER) >> 48)

    def guard() -> Value:
        return table + (number.value & (GUARDS - 1)) * GUARD_BYTES

    with k.repeat(lambda: ~replace(k, guard(), 0, route)):
        number.value += 1
    return guard()


def _result_of(k: Builder, program: Value) -> Record:
    return k.record(Expected, program + k.record(Program, program).expected_offset)


def _follower(beside: Builder) -> Builder:
    """follow(frame, route), which returns false, with nothing written, if the route does not serve the call."""
    run_stages = stage_runner(beside)
    k = Builder(BASELINE, returns=BOOL, beside=beside)
    frame, route, no = k.arguments(CallFrame), k.record(Route, k.parameters[1]), k.constant(0, BOOL)
    site, given, planned = k.record(Site, frame.site), frame.address_ + DESCRIPTION * WORD, route.tail
    differences = k.variable(route.site.differs(frame.site) | route.templates.differs(site.templates))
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
        return k.call(run_stages, program, registers, k.constant(0, ADDRESS)).equals(RAN)

    result = _result_of(k, route.program)
    with k.when(site.allocates.differs(0)):
        with k.when(~allocate_result(k, frame, result.high)):
            k.leave(no)
        strides, dims_bytes = route.program + k.record(Program, route.program).new_strides_offset, result.rank * WORD
        with k.loop(0, dims_bytes, WORD) as at:
            k.store(given + at, k.load(result.tail + at))
            k.store(given + dims_bytes + at, k.load(strides + at))
        k.leave(run(route.program, k.load(addresses)))

    out, overlap, last = k.load(addresses), k.variable(no), k.variable(result.address_)
    with k.loop(1, site.inputs + 1) as place:
        before, distance = k.record(Expected, last.value), k.load(addresses + place * WORD) - out
        last.value = before.tail + before.rank * (2 * WORD)
        span = k.record(Expected, last.value)
        meet = (distance + span.low).at_least(result.low) < (distance + span.high).at_most(result.high)
        overlap.value |= meet & (distance.differs(0) | span.in_place.equals(0))
    with k.when(~overlap.value):
        k.leave(run(route.program, out))

    with k.when(route.detour.equals(0)):
        k.leave(no)
    space = k.call("PyMem_RawMalloc", _result_of(k, route.detour).high + LINE, returns=ADDRESS)
    temporary, done = (space.cast("ptrtoint", INT64) + (LINE - 1)) & -LINE, k.variable(no)
    with k.when(space.differs(0)), k.when(run(route.detour, temporary)):
        k.store(registers + FIRST_INPUT * WORD, temporary)
        done.value = run(route.copy, out)
    k.call("PyMem_RawFree", space)
    k.leave(done.value)
    return k


def _route_maker(beside: Builder) -> Builder:
    """make_route(frame, templates, link), which gives null unless that template fits the call.

    The route is one block of CPython's raw memory, with its program at the end.
    """
    evaluate = tape.evaluator(beside)
    k = Builder(BASELINE, (ADDRESS,) * 3, ADDRESS, beside)
    frame, link, null = k.arguments(CallFrame), k.record(TemplateLink, k.parameters[2]), k.constant(0, ADDRESS)
    site, template = k.record(Site, frame.site), k.record(Program, link.program)
    given, head_bytes = frame.address_ + DESCRIPTION * WORD, len(Route._fields) * WORD + site.key_stop
    block = k.call("PyMem_RawMalloc", head_bytes + template.tape_start, returns=ADDRESS)
    with k.when(block.equals(0)):
        k.leave(null)

    def require(condition: Value) -> None:
        with k.when(~condition):
            k.call("PyMem_RawFree", block)
            k.leave(null)

    program, route = block + head_bytes, k.record(Route, block)
    route.site, route.templates, route.detour, route.fleeting = frame.site, k.parameters[1], 0, 0
    k.call("memcpy", route.tail, given, site.key_stop)
    k.call("memcpy", program, template.address_, template.tape_start)
    k.call(
        "memcpy", program + template.variables_offset, given + site.key_start, site.attributes_start - site.key_start
    )
    with k.loop(0, (site.key_stop - site.attributes_start) // WORD) as index:
        word, known = k.load(given + site.attributes_start + index * WORD), k.record(AttributeWord, link.tail)[index]
        with k.when(word.differs(known.given)):
            real, is_real = word.bits_as(FLOAT64) + 0.0, known.is_real.differs(0)  # as parsed: a zero is positive
            require(known.variable.differs(0) & (~is_real | (abs(real) < math.inf)))
            k.store(program + known.variable, is_real.choose(real.bits_as(INT64), word))
            route.fleeting = 1
    require(k.call(evaluate, program, template.address_ + template.tape_start, template.address_ + template.tape_stop))
    shrunk = k.call("PyMem_RawRealloc", block, head_bytes + template.size, returns=ADDRESS)
    require(shrunk.differs(0))
    k.record(Route, shrunk).program = shrunk + head_bytes
    k.leave(shrunk)
    return k


class Router(NamedTuple):
    """route(frame), which leaves to Python what no route serves."""

    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa, (ADDRESS,))
        follow, make_route, frame = _follower(k), _route_maker(k), k.arguments(CallFrame)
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

        templates, link = site.templates, k.variable(k.constant(0, ADDRESS))
        with k.when(templates.differs(0) & frame.owner.equals(0)):
            link.value = peek(k, templates).cast("inttoptr", ADDRESS)
        with k.repeat(lambda: link.value.differs(0)):
            route = k.call(make_route, frame.address_, templates, link.value)
            link.value = route.equals(0).choose(k.record(TemplateLink, link.value).older, k.constant(0, ADDRESS))
            with k.when(route.differs(0)):
                frame.done = k.call(follow, frame.address_, route).cast("zext", INT64)
                with k.when(frame.done.differs(0) & k.record(Route, route).fleeting.equals(0)):
                    with k.loop(first, first + WAYS) as index:
                        with k.when(replace(k, slots[index].field("route"), 0, route.cast("ptrtoint", INT64))):
                            slots[index].hash = hash_
                            k.leave()
                k.call("PyMem_RawFree", route)
        with k.when(frame.done.equals(0)):
            k.call(site.python, frame.address_)
        return k.finish()
