"""The thread pool, as generated code: no Python runs on a worker or between a caller's stages.

A caller takes a *slot* for a whole call or model, and posts its stages there one after another. Workers watch all the
slots, so concurrent callers share them. Posting a stage writes one cache line, however many threads there are.

A slot numbers its tasks on from stage to stage, as *tickets*. Each thread has a *share* of a stage's tickets, which
keeps data in the same core's cache from call to call, and a counter of the next one. A counter below its share stands
for the share's start. So nothing is reset between stages, and a worker that comes late finds its old tickets gone.

The caller works too, and waits only for tasks that have begun. An idle worker spins briefly, yielding its core to
whoever wants it, and then sleeps on a lock. Threads and locks come from CPython's C layer, which needs no GIL.

OpenMP's threads spin for milliseconds after each of PyTorch's operators, on the cores that workers would want. So a
caller that works with PyTorch borrows them instead: its call runs in one parallel region, in which the rest of its
*team* serve a slot that no worker sees.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._guard import FORK_GUARD
from ...primitives.dtypes import BOOL, INT32, INT64
from .. import affinity
from ..codegen.atomics import exchange, peek, release, replace
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value
from ..isa import BASELINE
from ..schedule import FIRST_LOCAL, LINE, MAX_ARGUMENTS, MAX_THREADS, REGISTERS, SCRATCH, TASK, WORD, Address, round_up
from . import system
from .driver import LoopArguments
from .layouts import python_function

SLOTS = 16
"""A further caller runs alone. With so many there is no core to spare for it."""
_PATIENCE_NS = 20_000
"""How long a thread spins before it starts to yield between looks."""
_WAKEFULNESS_NS = 400_000
"""How long an idle worker stays awake: enough to bridge the Python between two calls."""
_WAKEFULNESS_IN_A_CALL_NS = 20_000_000
"""The same while a call that has used it is still running, as in a model's steps that have few tasks."""
_AWAKE, _ASLEEP = range(2)
_APART = 128
"""Bytes between words that different threads write; caches fetch lines in pairs."""


class Job(NamedTuple):
    """One stage of one call, on the caller's stack. A worker may read it only while it holds one of its tickets."""

    driver: Address
    registers: Address
    """The caller's, from which each thread copies the tensors' addresses and the number of the first task."""
    body: Address
    calls: int
    tasks: int
    threads: int
    scratch_bytes: int
    float_mode: int
    """The caller's rounding and treatment of denormals, which workers adopt so that it is the same for all tasks."""


class _Head(NamedTuple):
    workers: int
    hiring: int
    slots_used: int
    team_key: Address
    """Of a thread-local word, which is the address of an `OpenMp` in the threads that may borrow a team."""


class OpenMp(NamedTuple):
    """A runtime's functions."""

    GOMP_parallel: Address
    omp_get_max_threads: Address
    omp_get_thread_num: Address
    omp_in_parallel: Address


class _Holder(NamedTuple):
    """Where a caller keeps its slot from stage to stage."""

    slot: Address
    has_team: int


class _Region(NamedTuple):
    """What a team shares. Followed by the arguments of the function that the caller runs meanwhile."""

    openmp: Address
    slot: Address
    answer: int


class _Seat(NamedTuple):
    """A worker's. Every caller has the number 0, and no seat."""

    state: int
    lock: Address
    number: int
    pool: Address


class _Notice(NamedTuple):
    """The start of a slot: its latest stage, with the tickets from `start` to `stop`.

    The caller writes the fields in this order, and workers read them in the reverse. One that meets a notice half
    rewritten sees a `start` that has reached its `stop`, and so no tickets.
    """

    start: int
    threads: int
    job: int
    registers: int
    """The job's, so that a worker can fetch both at once."""
    stop: int


# The pool's memory, in bytes from its start. A forked child clears all from the head on.
SPARE_MEMORY, _FURTHER_CPUS, _HEAD, _SEATS = range(0, 4 * _APART, _APART)
_FIRST_SLOT = _SEATS + round_up(MAX_THREADS * len(_Seat._fields) * WORD, _APART)
# After a slot's notice: the most threads that its holder has asked for, or 0 if it is free; the number of tasks that
# workers have ended; and the counter of each share.
_HELD, _ENDED, _COUNTERS = range(_APART, 4 * _APART, _APART)
_SLOT_BYTES = _COUNTERS + MAX_THREADS * _APART


@cache
def _memory() -> np.ndarray:
    """It is never freed, since workers outlive the interpreter. Only the pages in use are ever touched."""
    space = np.zeros(_FIRST_SLOT + SLOTS * _SLOT_BYTES + _APART, np.uint8)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(space))
    memory = space[-space.ctypes.data % _APART :]

    def forget_threads() -> None:
        head = _Head._make(memory[_HEAD:_SEATS].view(np.int64)[: len(_Head._fields)])
        for slot in range(min(head.slots_used + 1, SLOTS)):  # one may be held and not yet counted
            memory[_FIRST_SLOT + slot * _SLOT_BYTES :][: _COUNTERS + (head.workers + 1) * _APART] = 0
        memory[_HEAD:_SEATS] = 0

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget_threads)
    return memory


def address() -> int:
    """Of the process's pool, which is told of the CPUs that workers may use although the main thread may not."""
    with FORK_GUARD:
        memory = _memory()
    cpus = sum(1 << cpu for cpu in affinity.before_openmp() if cpu < 64 * system.CPU_SET_WORDS)
    memory.data[_FURTHER_CPUS:_HEAD] = cpus.to_bytes(_HEAD - _FURTHER_CPUS, "little")
    return memory.ctypes.data


@cache
def _team_key() -> int:
    """0 if the system has none to spare. A forked child's pool forgets it, and so borrows no team."""
    key = python_function("PyThread_tss_alloc", ctypes.c_void_p)()
    if not key or python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(key):
        return 0
    _memory()[_HEAD:_SEATS].view(np.int64)[_Head._fields.index("team_key")] = key
    return key


def offer_team(openmp: int) -> None:
    """Lets this thread borrow its team from the `OpenMp` at that address."""
    with FORK_GUARD:
        if key := _team_key():
            python_function("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(key, openmp)


def _seat(k: Builder, pool: Value, number: Value) -> Record:
    return k.record(_Seat, pool + _SEATS)[number]


def _slot(pool: Value, index: Value) -> Value:
    return pool + _FIRST_SLOT + index * _SLOT_BYTES


def _spin(k: Builder, waiting: Callable[[], Value], when_idle: Callable[[Value], Value] | None = None) -> None:
    """Waits until `waiting` is false. Once that takes long, it calls `when_idle` now and then with the time so far,
    and counts that from 0 again if it gets true."""
    began, looks = k.variable(0), k.variable(0)
    with k.repeat(waiting):
        system.pause(k)
        looks.value += 1
        with k.when((looks.value & 63).equals(0)):
            now = system.nanoseconds(k)
            began.value = began.value.equals(0).choose(now, began.value)
            with k.when(~(now - began.value).within(k.integer(_PATIENCE_NS))):  # also if the clock was set back
                system.yield_core(k)
                if when_idle:
                    began.value = when_idle(now - began.value).choose(0, began.value)


class _TaskRunner:
    """A thread's registers, and the call of the driver."""

    def __init__(self, k: Builder) -> None:
        self._k, self._registers = k, k.stack((REGISTERS + MAX_ARGUMENTS) * WORD)
        self._loop = k.record(LoopArguments, k.stack(len(LoopArguments._fields) * WORD))  # of one turn
        self._driver, self._first_task = k.variable(k.constant(0, ADDRESS)), k.variable(0)

    def take_up(self, job: Record, number: Value | int) -> None:
        k, registers, loop = self._k, self._registers, self._loop
        k.store(registers, k.load(job.registers, INT64, FIRST_LOCAL))
        k.store(registers + SCRATCH * WORD, k.load(job.registers + SCRATCH * WORD) + job.scratch_bytes * number)
        loop.total, loop.step, loop.register, loop.task_divisor = 1, 1, REGISTERS - 4, 0
        loop.body, loop.calls, self._driver.value = job.body, job.calls, job.driver
        self._first_task.value = k.load(job.registers + TASK * WORD)

    def run(self, task: Value) -> None:
        self._k.store(self._registers + TASK * WORD, self._first_task.value + task)
        self._k.call(self._driver.value, self._loop.address_, self._registers)


def _work(beside: Builder) -> Builder:
    """work(slot, the stage's stop, the thread's number), which returns how many tasks it ran. A worker counts them
    in the slot, before it looks for more.

    After its own share it looks 1, 2, 4... shares further on, and starts that again from any that had tickets left. So
    it reads only a few counters, and yet none is missed: whoever takes a share's last ticket goes on to the next share.
    """
    k = Builder(BASELINE, (ADDRESS, INT64, INT64), INT64, beside)
    (slot, stop, number), notice, runner = k.parameters, k.arguments(_Notice), _TaskRunner(k)
    registers, job, threads, start = [peek(k, notice.field(name)) for name in _Notice._fields[-2::-1]]
    with k.when((start >= stop) | (number >= threads)):
        k.leave(0)
    for line in [job, *[registers + at for at in range(0, FIRST_LOCAL * WORD, LINE)]]:
        k.prefetch(line.cast("inttoptr", ADDRESS))
    ran, origin, distance = k.variable(0), k.variable(number), k.variable(0)
    with k.repeat(lambda: distance.value < threads):
        share, before = (origin.value + distance.value) % threads, ran.value
        first, end = [start + (stop - start) * edge // threads for edge in (share, share + 1)]
        counter, seen = slot + _COUNTERS + share * _APART, k.variable(0)

        def tickets_left() -> Value:
            seen.value = peek(k, counter)
            return seen.value < end

        with k.repeat(tickets_left):
            ticket = seen.value.at_least(first)
            with k.when(replace(k, counter, seen.value, ticket + 1)):
                with k.when(ran.value.equals(0)):
                    held = k.record(Job, job.cast("inttoptr", ADDRESS))
                    runner.take_up(held, number)
                    with k.when(number > 0):
                        system.adopt_float_mode(k, held.field("float_mode"))
                runner.run(ticket - start)
                ran.value += 1
        found = ran.value > before
        with k.when(found & (number > 0)):
            exchange(k, slot + _ENDED, ran.value - before, "add")
        origin.value = found.choose(share, origin.value)
        distance.value = found.choose(1, (2 * distance.value).at_least(1))
    k.leave(ran.value)
    return k


def _worker(work: Builder) -> Builder:
    """worker(seat), which never returns."""
    k = Builder(BASELINE, (ADDRESS,), beside=work)
    seat, served = k.arguments(_Seat), k.stack(SLOTS * WORD)  # the stop of each slot's last stage that it has seen to
    state, number, pool, index = seat.field("state"), seat.number, seat.pool, k.variable(0)
    slots_used = k.record(_Head, pool + _HEAD).field("slots_used")
    k.store(served, k.constant(0, INT64, SLOTS))
    system.unpin(k, pool + _FURTHER_CPUS)

    def no_news() -> Value:
        """Otherwise `index` is that of a slot with a stage for this worker. Slots take turns."""
        used = peek(k, slots_used)
        left, quiet = k.variable(used), k.variable(k.constant(1, BOOL))
        with k.repeat(lambda: quiet.value & (left.value > 0)):
            index.value, left.value = (index.value + 1 < used).choose(index.value + 1, 0), left.value - 1
            notice = k.record(_Notice, _slot(pool, index.value))
            old = peek(k, notice.field("stop")).equals(k.load(served + index.value * WORD))
            quiet.value = old | (peek(k, notice.field("threads")) <= number)
        return quiet.value

    def sleep_if_unwanted(waited: Value) -> Value:
        wakefulness = k.variable(_WAKEFULNESS_NS)
        with k.loop(0, peek(k, slots_used)) as each, k.when(peek(k, _slot(pool, each) + _HELD) > number):
            wakefulness.value = k.integer(_WAKEFULNESS_IN_A_CALL_NS)
        tired = ~waited.within(wakefulness.value)
        with k.when(tired):
            exchange(k, state, _ASLEEP)
            # A caller that has just posted may have seen it awake. One that sees it asleep releases the lock.
            sleeps = k.variable(no_news())
            with k.when(~sleeps.value):
                sleeps.value = ~replace(k, state, _ASLEEP, _AWAKE)
            with k.when(sleeps.value):
                k.call("PyThread_acquire_lock", seat.lock, k.constant(1, INT32))
        return tired

    with k.repeat(lambda: k.constant(1, BOOL)):
        _spin(k, no_news, sleep_if_unwanted)
        slot = _slot(pool, index.value)
        stop = peek(k, k.record(_Notice, slot).field("stop"))
        k.store(served + index.value * WORD, stop)
        k.call(work, slot, stop, number)
    k.leave()
    return k


def _hire(k: Builder, pool: Value, wanted: Value, worker: Builder) -> None:
    """Starts workers until there are `wanted`, unless the system refuses or another caller is at it."""
    head, refused = k.record(_Head, pool + _HEAD), k.variable(k.constant(0, BOOL))
    with k.when(peek(k, head.field("workers")) < wanted, likely=False), k.when(replace(k, head.field("hiring"), 0, 1)):
        with k.repeat(lambda: (head.workers < wanted) & ~refused.value):
            seat = _seat(k, pool, head.workers + 1)
            seat.state, seat.number, seat.pool = _AWAKE, head.workers + 1, pool
            seat.lock = k.call("PyThread_allocate_lock", returns=ADDRESS)
            refused.value = seat.lock.equals(0)
            with k.when(~refused.value):
                k.call("PyThread_acquire_lock", seat.lock, k.constant(1, INT32))
                start = Value(k.code, worker.function, ADDRESS)
                refused.value = k.call("PyThread_start_new_thread", start, seat.address_, returns=INT32).equals(-1)
                with k.either(refused.value) as (failed, started):
                    with failed:
                        k.call("PyThread_free_lock", seat.lock)
                    with started:
                        release(k, head.field("workers"), seat.number)
        release(k, head.field("hiring"), 0)


def _take_slot(k: Builder, pool: Value, holder: Value) -> None:
    """Leaves the first free one in the word at `holder`, unless that has one or there is none."""
    index, slots_used = k.variable(0), k.record(_Head, pool + _HEAD).field("slots_used")
    with k.repeat(lambda: k.load(holder).equals(0) & (index.value < SLOTS)):
        slot, index.value = _slot(pool, index.value), index.value + 1
        with k.when(peek(k, slot + _HELD).equals(0)), k.when(replace(k, slot + _HELD, 0, 1)):
            k.store(holder, slot)
            with k.when(peek(k, slots_used) < index.value, likely=False):
                exchange(k, slots_used, index.value, "max")


def _write_serve(k: Builder) -> None:
    """serve(slot, the thread's number), for a member of a team. It returns when the slot is given back."""
    (slot, number), work, served, own_float_mode = k.parameters, _work(k), k.variable(0), k.stack(WORD)
    latest = k.record(_Notice, slot).field("stop")

    def held() -> Value:
        return peek(k, slot + _HELD).differs(0)

    system.save_float_mode(k, own_float_mode)
    with k.repeat(held):
        _spin(k, lambda: peek(k, latest).equals(served.value) & held())
        served.value = peek(k, latest)
        k.call(work, slot, served.value, number)
    system.adopt_float_mode(k, own_float_mode)


def _member(function: Builder) -> Builder:
    """member(region), which each thread of a team runs. The caller's thread calls `function`, and the others serve."""
    k = Builder(BASELINE, (ADDRESS,), beside=function)
    region, holder = k.arguments(_Region), k.record(_Holder, new_holder(k))
    number = k.call(k.record(OpenMp, region.openmp).omp_get_thread_num, returns=INT32).cast("sext", INT64)
    with k.either(number.equals(0)) as (calling, serving):
        with calling:
            holder.slot, holder.has_team = region.slot, 1
            arguments = [k.load(region.tail + i * WORD, x.dtype) for i, x in enumerate(function.parameters[:-1])]
            region.answer = k.call(function, *arguments, holder.address_)
            give_back(k, holder.address_)
        with serving:
            k.call(k.helper("serve", (ADDRESS, INT64), _write_serve), region.slot, number)
    k.leave()
    return k


def _openmp_with_team(k: Builder, pool: Value, size: Value) -> Value:
    """The address of the `OpenMp` that has a team of at least that size for this thread, or null."""
    key, null = k.record(_Head, pool + _HEAD).team_key, k.constant(0, ADDRESS)
    found = k.variable(null)
    with k.when(key.differs(0)):
        openmp = k.record(OpenMp, k.call("PyThread_tss_get", key, returns=ADDRESS))
        with k.when(openmp.address_.differs(0)), k.when(k.call(openmp.omp_in_parallel, returns=INT32).equals(0)):
            members = k.call(openmp.omp_get_max_threads, returns=INT32).cast("sext", INT64)
            found.value = (members >= size).choose(openmp.address_, null)
    return found.value


def restart_on_team(k: Builder, pool: Value, *, holder: Value, threads: Value, thread_setting: Value) -> None:
    """If `threads` are wanted and the caller's team can be them, calls the function that `k` writes once more, in a
    parallel region, and leaves with its answer. That function's last parameter is a holder.

    A team that is smaller than the setting will not do. A larger one comes whole, since GNU's runtime would end the
    threads that a region leaves out, and PyTorch would have to start them again.
    """
    with k.when((threads > 1) & k.record(_Holder, holder).slot.equals(0)):
        openmp, memory = _openmp_with_team(k, pool, thread_setting), k.variable(k.constant(0, ADDRESS))
        with k.when(openmp.differs(0)):
            memory.value = k.call("PyMem_RawCalloc", 1, _COUNTERS + (thread_setting + 1) * _APART, returns=ADDRESS)
        with k.when(memory.value.differs(0)):
            region = k.record(_Region, k.stack((len(_Region._fields) + len(k.parameters)) * WORD))
            region.openmp, region.slot = openmp, (memory.value.cast("ptrtoint", INT64) + _APART) & -_APART
            k.store(region.slot + _HELD, k.integer(1))
            for index, argument in enumerate(k.parameters[:-1]):
                k.store(region.tail + index * WORD, argument)
            member, default = Value(k.code, _member(k).function, ADDRESS), k.constant(0, INT32)
            k.call(k.record(OpenMp, openmp).GOMP_parallel, member, region.address_, default, default)
            k.call("PyMem_RawFree", memory.value)
            k.leave(region.answer)


def new_holder(k: Builder) -> Value:
    """The address of a place for `run_job` to keep a slot in, until `give_back`."""
    holder = k.record(_Holder, k.stack(len(_Holder._fields) * WORD))
    holder.slot = holder.has_team = 0
    return holder.address_


def give_back(k: Builder, holder: Value) -> None:
    with k.when(k.load(holder).differs(0)):
        release(k, k.load(holder, ADDRESS) + _HELD, 0)


def run_job(beside: Builder) -> Builder:
    """Adds run_job(pool, job, holder) to a module. It returns when every task has ended."""
    work = _work(beside)
    worker = _worker(work)
    k = Builder(BASELINE, (ADDRESS,) * 3, beside=beside)
    pool, job, holder = k.parameters[0], k.record(Job, k.parameters[1]), k.parameters[2]
    with k.when(job.threads > 1):
        needs_workers, available = k.record(_Holder, holder).has_team.equals(0), k.variable(job.threads)
        with k.when(needs_workers):
            _hire(k, pool, job.threads - 1, worker)
            _take_slot(k, pool, holder)
            available.value = peek(k, k.record(_Head, pool + _HEAD).field("workers")) + 1
        slot, threads = k.load(holder, ADDRESS), job.threads.at_most(available.value)
        with k.when(slot.differs(0) & (threads > 1)):
            system.save_float_mode(k, job.field("float_mode"))
            with k.when(needs_workers):
                release(k, slot + _HELD, peek(k, slot + _HELD).at_least(threads))
            notice, ended = k.record(_Notice, slot), peek(k, slot + _ENDED)
            start, stop = notice.stop, notice.stop + job.tasks
            addresses = [each.cast("ptrtoint", INT64) for each in (job.address_, job.registers)]
            for name, word in zip(_Notice._fields, (start, threads, *addresses)):
                release(k, notice.field(name), word)
            exchange(k, notice.field("stop"), stop)
            with k.when(needs_workers), k.loop(1, threads) as number:
                seat = _seat(k, pool, number)
                with k.when(peek(k, seat.field("state")).equals(_ASLEEP), likely=False):
                    with k.when(replace(k, seat.field("state"), _ASLEEP, _AWAKE)):
                        k.call("PyThread_release_lock", seat.lock)
            ended += job.tasks - k.call(work, slot, stop, 0)
            _spin(k, lambda: peek(k, slot + _ENDED).differs(ended))
            k.leave()
    runner = _TaskRunner(k)
    runner.take_up(job, 0)
    with k.loop(0, job.tasks) as task:
        runner.run(task)
    k.leave()
    return k
