"""The thread pool, as generated code: no Python runs on a worker or between a caller's stages.

The caller works too, and never waits for a worker that has not started. Each thread begins with its own share of the
tasks, which keeps data in the same core's cache from call to call, and then helps with the others'. A caller that finds
the pool busy runs alone. An idle worker spins briefly, yielding its core to whoever wants it, and then sleeps on a
lock. Threads and locks come from CPython's portable C layer, which needs no GIL.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ...primitives.dtypes import BOOL, INT32, INT64
from ..codegen.builder import Builder, Record
from ..codegen.values import ADDRESS, Value, call_external
from ..isa import BASELINE, host_architecture
from ..schedule import FIRST_LOCAL, MAX_ARGUMENTS, MAX_THREADS, REGISTERS, SCRATCH, TASK, WORD, Address
from .linker import LoopArguments

_PATIENCE_NS = 20_000
"""How long a thread spins before it starts to yield between looks."""
_WAKEFULNESS_NS = 400_000
"""How long an idle worker stays awake: enough to bridge the Python between two calls."""
_IDLE, _POSTED, _RUNNING, _ASLEEP = range(4)
_APART = 128
"""Bytes between words that different threads write; caches fetch lines in pairs."""


class Job(NamedTuple):
    """One stage of one call."""

    driver: Address
    registers: Address
    """The caller's, from which each thread copies the tensors' addresses."""
    body: Address
    calls: int
    tasks: int
    threads: int
    scratch_bytes: int
    float_mode: int
    """The caller's rounding and treatment of denormals, which workers adopt so that it is the same for all tasks."""


class Pool(NamedTuple):
    busy: int
    workers: int
    spare_memory: Address


class Seat(NamedTuple):
    """A thread's place in the pool. The caller has seat 0."""

    state: int
    job: Address
    lock: Address
    number: int


class Share(NamedTuple):
    next: int
    stop: int


@cache
def address() -> int:
    """Of the process's pool. Its memory is never freed, since workers outlive the interpreter."""
    memory = np.zeros((2 * MAX_THREADS + 2) * _APART // WORD, np.int64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    start = -memory.ctypes.data % _APART // WORD
    if hasattr(os, "register_at_fork"):  # a child has none of the threads
        os.register_at_fork(after_in_child=lambda: memory[start : start + 2].fill(0))
    return memory[start:].ctypes.data


def _seat(k: Builder, pool: Value, number: Value) -> Record:
    return k.record(Seat, pool + (2 * number + 1) * _APART)


def _share(k: Builder, pool: Value, number: Value) -> Record:
    return k.record(Share, pool + (2 * number + 2) * _APART)


def exchange(k: Builder, address: Value, value: Value | int, operation: str = "xchg") -> Value:
    value = k.integer(value)
    return Value(k.code, k.code.atomic_rmw(operation, address.raw, value.raw, "acq_rel"), value.dtype)


def _replace(k: Builder, address: Value, old: int, new: int) -> Value:
    """Atomically, if it holds `old`; returns whether it did."""
    typed = k.code.inttoptr(address.cast("ptrtoint", INT64).raw, ir.IntType(64).as_pointer())
    outcome = k.code.cmpxchg(typed, k.integer(old).raw, k.integer(new).raw, "acq_rel", "acquire")
    return Value(k.code, k.code.extract_value(outcome, 1), BOOL)


def _peek(k: Builder, address: Value) -> Value:
    return Value(k.code, k.code.load_atomic(address.raw, "acquire", WORD, typ=ir.IntType(64)), INT64)


def _save_float_mode(k: Builder, address: Value) -> None:
    if host_architecture() == "x86_64":
        k.call("llvm.x86.sse.stmxcsr", address)
    elif host_architecture() == "aarch64":
        k.store(address, k.call("llvm.aarch64.get.fpcr", returns=INT64))


def _adopt_float_mode(k: Builder, address: Value) -> None:
    if host_architecture() == "x86_64":
        k.call("llvm.x86.sse.ldmxcsr", address)
    elif host_architecture() == "aarch64":
        k.call("llvm.aarch64.set.fpcr", k.load(address))


def nanoseconds(k: Builder) -> Value:
    """By the wall clock, which may be set back."""
    clock = k.stack(2 * WORD)
    k.call("_timespec64_get" if sys.platform == "win32" else "timespec_get", clock, k.constant(1, INT32))
    return k.load(clock) * 10**9 + k.load(clock + WORD, INT32).cast("sext", INT64)


def _spin(k: Builder, waiting: Callable[[], Value], when_tired: Callable[[], Any] | None = None) -> None:
    """Waits until `waiting` is false, calling `when_tired` if that takes long."""
    began, looks = k.variable(0), k.variable(0)
    with k.repeat(waiting):
        if host_architecture() == "x86_64":
            call_external(k.code, "llvm.x86.sse2.pause", ir.VoidType())
        looks.value += 1
        with k.when((looks.value & 63).equals(0)):
            now = nanoseconds(k)
            began.value = began.value.equals(0).choose(now, began.value)
            waited = now - began.value
            with k.when(~waited.within(k.integer(_PATIENCE_NS))):  # also if the clock was set back
                k.call("SwitchToThread" if sys.platform == "win32" else "sched_yield")
            if when_tired:
                with k.when(~waited.within(k.integer(_WAKEFULNESS_NS))):
                    when_tired()
                    began.value = k.integer(0)


def _task_runner(k: Builder, job: Record, number: Value | int) -> Callable[[Value], None]:
    """Sets up this thread's registers, and returns what emits the running of one task."""
    registers, root = k.stack((REGISTERS + MAX_ARGUMENTS) * WORD), k.stack(len(LoopArguments._fields) * WORD)
    k.store(registers, k.load(job.registers, INT64, FIRST_LOCAL))
    k.store(registers + SCRATCH * WORD, k.load(job.registers + SCRATCH * WORD) + job.scratch_bytes * number)
    loop = k.record(LoopArguments, root)  # of one turn
    loop.total, loop.step, loop.register, loop.task_divisor = 1, 1, REGISTERS - 4, 0
    loop.body, loop.calls = job.body, job.calls
    driver = job.driver

    def run(task: Value) -> None:
        k.store(registers + TASK * WORD, task)
        k.call(driver, root, registers)

    return run


def _work(beside: Builder) -> Builder:
    """work(pool, job, seat number)"""
    k = Builder(BASELINE, (ADDRESS, ADDRESS, INT64), beside=beside)
    pool, job, number = k.parameters[0], k.record(Job, k.parameters[1]), k.parameters[2]
    run, threads, task = _task_runner(k, job, number), job.threads, k.variable(0)
    with k.loop(number, number + threads) as turn:
        share = _share(k, pool, (turn < threads).choose(turn, turn - threads))

        def claim() -> Value:
            task.value = exchange(k, share.field("next"), 1, "add")
            return task.value < share.stop

        with k.repeat(claim):
            run(task.value)
    k.leave()
    return k


def _worker(work: Builder) -> Builder:
    """worker(seat), which never returns."""
    k = Builder(BASELINE, (ADDRESS,), beside=work)
    seat = k.record(Seat, k.parameters[0])
    state, number = seat.field("state"), seat.number
    pool = k.parameters[0] + (2 * number + 1) * -_APART

    def sleep() -> None:
        with k.when(_replace(k, state, _IDLE, _ASLEEP)):
            k.call("PyThread_acquire_lock", seat.lock, k.constant(1, INT32))

    with k.repeat(lambda: k.constant(1, BOOL)):
        _spin(k, lambda: _peek(k, state).differs(_POSTED), sleep)
        with k.when(_replace(k, state, _POSTED, _RUNNING)):
            _adopt_float_mode(k, k.record(Job, seat.job).field("float_mode"))
            k.call(work, pool, seat.job, number)
            exchange(k, state, _IDLE)
    k.leave()
    return k


def _hire(k: Builder, pool: Record, wanted: Value, worker: Builder) -> None:
    """Starts workers until there are `wanted`, or the system refuses."""
    refused = k.variable(k.constant(0, BOOL))
    with k.repeat(lambda: (pool.workers < wanted) & ~refused.value):
        seat = _seat(k, pool.address_, pool.workers + 1)
        seat.state, seat.number = _IDLE, pool.workers + 1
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
                    pool.workers += 1


def run_job(beside: Builder) -> Builder:
    """Adds run_job(pool, job) to a module. It returns when every task has ended."""
    work = _work(beside)
    worker = _worker(work)
    k = Builder(BASELINE, beside=beside)
    pool, job = k.record(Pool, k.parameters[0]), k.record(Job, k.parameters[1])
    with k.when(job.threads > 1), k.when(_replace(k, pool.field("busy"), 0, 1)):
        _hire(k, pool, job.threads - 1, worker)
        _save_float_mode(k, job.field("float_mode"))
        job.threads = threads = job.threads.at_most(pool.workers + 1)
        with k.loop(0, threads) as number:
            share = _share(k, pool.address_, number)
            share.next, share.stop = job.tasks * number // threads, job.tasks * (number + 1) // threads
        with k.loop(1, threads) as number:
            seat = _seat(k, pool.address_, number)
            seat.job = job.address_
            with k.when(exchange(k, seat.field("state"), _POSTED).equals(_ASLEEP)):
                k.call("PyThread_release_lock", seat.lock)
        k.call(work, pool.address_, job.address_, 0)
        with k.loop(1, threads) as number:
            state = _seat(k, pool.address_, number).field("state")
            with k.when(~_replace(k, state, _POSTED, _IDLE)):  # too late to take the job back
                _spin(k, lambda: _peek(k, state).equals(_RUNNING))
        exchange(k, pool.field("busy"), 0)
        k.leave()
    run = _task_runner(k, job, 0)
    with k.loop(0, job.tasks) as task:
        run(task)
    k.leave()
    return k
