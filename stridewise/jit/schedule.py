"""Plans: nests of loops around kernel calls, as data.

A planner writes down the loops that a hand-written driver would have, and one driver runs them all. What varies
while a plan runs (tensor addresses, each loop's position) lives in numbered registers, and a kernel's arguments are
affine in those. Any integer in a plan may be a formula of the call's sizes (see `_symbolic`), so that one plan serves
many.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, Protocol

from .._symbolic import Trace, choose, maximum, minimum, pinned, same, surely
from ..primitives.post_ops import MAX_INPUTS
from .isa import Isa

MAX_THREADS = 1024
WORD = 8
LINE = 64
"""The bytes of a cache line."""

PROGRAM, TASK, SCRATCH, SHARED, DST, FIRST_DERIVED = range(6)
"""Registers: the linked plan's address, the task's number, this thread's scratch memory, memory that the threads
share, the result, and what was derived from constants."""
FIRST_INPUT = FIRST_DERIVED + 3
FIRST_LOCAL = FIRST_INPUT + MAX_INPUTS
REGISTERS = 512
MAX_ARGUMENTS = 384
"""Words in one kernel call. The driver works them out in the space after the registers."""
CONDITION_STEP = 2**61
"""A loop with this step turns once if its total is positive, and else not at all."""
_CYCLES_PER_THREAD = 3000
"""Handing a stage to another thread costs about this much on AMD Zen 3, so each thread must get more work than that."""
_FEWEST_SHARES = 4
"""A job of fewer such shares stays on the caller's thread. Its cache has the data already, and the first other thread
costs more than any further one."""
_BRIEF_SHARES = 2
"""A job of fewer shares keeps the GIL, since handing that over would take about as long as the job."""
_BLOCK_REGISTERS = 4
"""A loop's: the `start`, `size`, `first` and `last` of its `Block`."""


class Affine:
    """A constant plus multiples of registers."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int, terms: tuple[tuple[int, int], ...]) -> None:
        self.constant, self.terms = constant, terms

    def __add__(self, other: Expr) -> Affine:
        if isinstance(other, Affine):
            return Affine(self.constant + other.constant, self.terms + other.terms)
        return Affine(self.constant + other, self.terms)

    def __mul__(self, factor: int) -> Expr:
        if type(factor) is int and factor in (0, 1):
            return self if factor else 0
        return Affine(self.constant * factor, tuple([(register, c * factor) for register, c in self.terms]))

    def __sub__(self, other: Expr) -> Affine:
        return self + other * -1

    def __rsub__(self, other: int) -> Expr:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def _parts(self) -> tuple[Any, ...]:
        """The constructor's arguments, by which `_symbolic.pinned` and its kin find the formulas in it."""
        return self.constant, self.terms

    def __repr__(self) -> str:
        return " + ".join([str(self.constant), *[f"{c}*r{register}" for register, c in self.terms]])


Expr = int | Affine


def register(number: int) -> Affine:
    return Affine(0, ((number, 1),))


class Kernel(Protocol):
    """Hashable data that says which code is wanted. Its repr is its name in the disk cache."""

    @property
    def isa(self) -> Isa: ...

    def generate(self) -> str:
        """The LLVM IR."""

    def __hash__(self) -> int: ...


Address = Annotated[Any, "An Expr, a kernel, or a list of words to be stored with the plan; kernels get a pointer."]


class KernelCall(NamedTuple):
    kernel: Kernel
    arguments: tuple[Any, ...]
    """A NamedTuple of words."""
    tail: Sequence[Any] = ()
    """Further words, for kernels that take any number of something."""


class Loop(NamedTuple):
    """Runs `body` on each block of `step` out of `total`, with the block described in four registers."""

    total: Expr
    step: int
    register: int
    task_divisor: int
    """If not 0, the loop is parallel: a task runs only block number `task // task_divisor`, modulo the blocks."""
    body: list[KernelCall | Loop]


class Stage(NamedTuple):
    """Tasks that can run in any order, on any thread. A stage starts when the one before has ended."""

    tasks: int
    body: list[KernelCall | Loop]
    may_refuse: bool = False
    """See `Schedule.refusal`."""
    repeats: int = 0
    turns: int = 1
    """The last stage of a loop has the number of stages that the loop repeats, and how often it runs them. The numbers
    of a stage's tasks go on from turn to turn."""


class Derivation(NamedTuple):
    """How to pack or transform a constant, once."""

    slot: int
    """The constant's place among the inputs."""
    key: str
    """Names the layout, so that plans for other sizes can share it."""
    size: int
    register: int
    stages: list[Stage]


class Plan(NamedTuple):
    stages: list[Stage]
    threads: int
    scratch_bytes: int
    shared_bytes: int
    derivations: list[Derivation]
    brief: bool
    """Whether it ends sooner than the GIL could change hands."""


NOTHING = Plan(stages=[], threads=1, scratch_bytes=0, shared_bytes=0, derivations=[], brief=True)


class Variables(NamedTuple):
    """What a template's plan was traced on."""

    trace: Trace
    inputs: Sequence[Any]
    """The shape and byte strides of each tensor that is not a constant, and then the numbers. Each is a variable, what
    a call must have there, or None for a word that means nothing."""
    numbers: int
    describes_out: bool
    """Whether the first of those tensors is the result."""


class Block(NamedTuple):
    """The range that one turn of a loop covers. In a loop of one turn, all of these are plain integers."""

    start: Expr
    size: Expr
    first: Expr
    """1 in the loop's first turn, and else 0. `last` is the same for the last turn."""
    last: Expr
    limit: int
    """The largest that `size` can be."""


def whole(size: int) -> Block:
    return Block(start=0, size=size, first=1, last=1, limit=size)


def single(index: Expr) -> Block:
    return Block(start=index, size=1, first=1, last=1, limit=1)


def scaled(block: Block, factor: int) -> Block:
    return block._replace(start=block.start * factor, size=block.size * factor, limit=block.limit * factor)


def part_of(number: Block, total: int, step: int) -> Block:
    """Turns a loop over block numbers 0, 1, 2... into the blocks of `step` out of `total` that they stand for."""
    return number._replace(start=number.start * step, size=step - number.last * (-total % step), limit=step)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return -(-a // b) * b


def odd_lines(size: int) -> int:
    """Bytes rounded up to an odd number of cache lines. Rows that far apart spread over all the cache's sets."""
    return round_up(size, LINE) | LINE


def even_step(total: int, limit: int, multiple: int = 1) -> int:
    """The step that cuts `total` into as few blocks as `limit` allows, of nearly equal size.

    For 100 with a limit of 64 that is 50, not 64. The step is a multiple of `multiple`, even if that passes the limit.
    """
    return round_up(ceil_div(total, ceil_div(total, maximum(multiple, limit // multiple * multiple))), multiple)


def block_sizes(total: int, *steps: int) -> list[int]:
    """The sizes that blocks can have when `total` is cut by each of `steps` in turn."""
    sizes = [total]
    for step in steps:
        sizes = [part for size in sizes for part in (minimum(step, size), (size - 1) % step + 1)]
    return sizes


class _Nest:
    """Ends the loops that were opened for a `with` block, and frees their registers."""

    __slots__ = ("body", "free", "schedule", "value")

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.body, self.free = schedule, schedule._body, schedule._free
        self.value: Any = None

    def __enter__(self) -> Any:
        return self.value

    def __exit__(self, *_: object) -> None:
        self.schedule._body, self.schedule._free = self.body, self.free


class Schedule:
    """Builds a plan. As in kernel generators, `with` is a loop."""

    def __init__(self, isa: Isa, threads: int, cycles: float) -> None:
        """`cycles` is a rough count for the whole job on one core."""
        self.isa, self.threads, self._brief = isa, threads, cycles < _BRIEF_SHARES * _CYCLES_PER_THREAD
        if threads > 1 and cycles < max(threads, _FEWEST_SHARES) * _CYCLES_PER_THREAD:
            shares = math.floor(cycles / _CYCLES_PER_THREAD)
            self.threads = (
                1 if threads <= _FEWEST_SHARES else choose(shares < _FEWEST_SHARES, 1, minimum(shares, threads - 1))
            )
        self._stages: list[Stage] = []
        self._body: list[KernelCall | Loop] = []
        self._free = FIRST_LOCAL
        self._scratch_used = self._scratch_bytes = self._shared_bytes = 0
        self._derivations: list[Derivation] = []

    def plan(self) -> Plan:
        return Plan(
            stages=self._stages,
            threads=self.threads,
            scratch_bytes=self._scratch_bytes,
            shared_bytes=self._shared_bytes,
            derivations=self._derivations,
            brief=self._brief,
        )

    def scratch(self, size: int) -> Affine:
        """Memory of the thread that runs the task."""
        offset, self._scratch_used = self._scratch_used, self._scratch_used + round_up(size, LINE)
        self._scratch_bytes = maximum(self._scratch_bytes, self._scratch_used)
        return Affine(offset, ((SCRATCH, 1),))

    def reuse_scratch(self) -> None:
        """Lets later stages have the scratch memory of those so far."""
        self._scratch_used = 0

    def shared(self, size: int) -> Affine:
        """Memory in which a stage can leave something for the next."""
        offset, self._shared_bytes = self._shared_bytes, self._shared_bytes + round_up(size, LINE)
        return Affine(offset, ((SHARED, 1),))

    def refusal(self) -> Affine:
        """A word that the present stage can set to end the call, which then counts as declined.

        It is the first of the shared memory, so only stages that come before any other use of that can have it.
        """
        self._stages[-1] = self._stages[-1]._replace(may_refuse=True)
        self._shared_bytes = LINE
        return register(SHARED)

    @contextmanager
    def deriving(self, slot: int | None, layout: tuple[Any, ...], size: int) -> Iterator[Affine]:
        """Yields `size` bytes for the stages inside to fill from one input.

        If that is the constant in `slot`, they run once for all plans with the same `layout`. With None, on each call.
        """
        if slot is None:
            yield self.shared(size)
            return
        at, outer, self._stages = FIRST_DERIVED + len(self._derivations), self._stages, []
        assert at < FIRST_INPUT
        self._derivations.append(
            Derivation(slot=slot, key=repr(pinned(layout)), size=pinned(size), register=at, stages=self._stages)
        )
        yield register(at)
        self._stages = outer

    def locals(self, count: int) -> int:
        """The first of `count` registers for kernels to write, free again when the enclosing loop ends."""
        self._free += count
        assert self._free <= REGISTERS - _BLOCK_REGISTERS  # the last are for the loop that the pool wraps a task in
        return self._free - count

    def call(self, kernel: Kernel, arguments: tuple[Any, ...], tail: Sequence[Any] = ()) -> None:
        self._body.append(KernelCall(kernel, arguments, tail))

    def tasks(self, *cuts: tuple[int, int]) -> _Nest:
        """A new stage with a task for each combination of (total, step) blocks. The last varies fastest."""
        nest, counts = _Nest(self), [ceil_div(total, step) for total, step in cuts]
        self._body = []
        self._stages.append(Stage(math.prod(counts), self._body))
        nest.value = [
            self._open(total, total, step, task_divisor=math.prod(counts[index + 1 :]))
            for index, (total, step) in enumerate(cuts)
        ]
        return nest

    @contextmanager
    def repeating(self, turns: int) -> Iterator[None]:
        """The stages inside run in order, that many times over, and at least once. `turn_in` tells them the turn."""
        first = len(self._stages)
        yield
        self._stages[-1] = self._stages[-1]._replace(repeats=len(self._stages) - first, turns=turns)

    def turn_in(self, total: int, step: int) -> _Nest:
        """In a task of a repeated stage: the block of `step` out of `total` that holds the number of the turn.

        After the last block, the first comes again.
        """
        nest = _Nest(self)
        nest.value = self._open(total, total, step, task_divisor=self._stages[-1].tasks * step)
        return nest

    def loops(self, *cuts: tuple[Block, int]) -> _Nest:
        """Nested loops that cut each block into smaller ones, whose starts count from the block's."""
        nest = _Nest(self)
        nest.value = [self._open(block.size, block.limit, step) for block, step in cuts]
        return nest

    def loop(self, block: Block, step: int) -> _Nest:
        nest = self.loops((block, step))
        nest.value = nest.value[0]
        return nest

    def block_at(self, block: Block, start: Expr, step: int) -> _Nest:
        """Runs the body once, on up to `step` of the block from `start` on, unless the block ends before that."""
        nest = self.when(block.size - start)
        found = self._open(block.size - start, block.limit, step, task_divisor=CONDITION_STEP)
        nest.value = found._replace(start=block.start + start)
        return nest

    def when(self, *conditions: Expr) -> _Nest:
        """Runs the body only if all of `conditions` are positive."""
        nest = _Nest(self)
        for condition in conditions:
            if type(condition) is not int:
                self._open(condition, 2 * CONDITION_STEP, CONDITION_STEP)
            elif condition <= 0:
                self._body = []
        return nest

    def _open(self, total: Expr, limit: int, step: int, task_divisor: int = 0) -> Block:
        # A loop of at most one turn is left out. But one that counts by 1 up to a register stays, since that register
        # may be 0, and its body, which takes the size to be 1, must then be skipped.
        if surely(limit <= step) and (surely(step > 1) or not isinstance(total, Affine)):
            return Block(start=0, size=total, first=1, last=1, limit=limit)
        at = self.locals(_BLOCK_REGISTERS)
        loop = Loop(total=total, step=step, register=at, task_divisor=task_divisor, body=[])
        self._body.append(loop)
        self._body = loop.body
        even = same(step, 1) or (not isinstance(total, Affine) and same(total % step, 0))
        size = step if even else register(at + 1)
        return Block(
            start=register(at), size=size, first=register(at + 2), last=register(at + 3), limit=minimum(limit, step)
        )
