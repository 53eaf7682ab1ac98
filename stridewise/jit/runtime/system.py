"""What generated code asks of the CPU and of the operating system, on each that we run on."""

import sys

from ...primitives.dtypes import INT32, INT64
from ..codegen.builder import Builder
from ..codegen.values import Value, call_external, ir
from ..isa import host_architecture
from ..schedule import WORD

CPU_SET_WORDS = 16
"""Linux's cpu_set_t, with a bit for each of 1,024 CPUs."""


def nanoseconds(k: Builder) -> Value:
    """By the wall clock, which may be set back."""
    clock = k.stack(2 * WORD)
    k.call("_timespec64_get" if sys.platform == "win32" else "timespec_get", clock, k.constant(1, INT32))
    return k.load(clock) * 10**9 + k.load(clock + WORD, INT32).cast("sext", INT64)


def pause(k: Builder) -> None:
    """For a loop that waits on another thread."""
    if host_architecture() == "x86_64":
        call_external(k.code, "llvm.x86.sse2.pause", ir.VoidType())
    elif host_architecture() == "aarch64":  # Arm's `yield` hint does not wait at all, but an instruction barrier does
        k.call("llvm.aarch64.isb", k.constant(15, INT32))


def yield_core(k: Builder) -> None:
    k.call("SwitchToThread" if sys.platform == "win32" else "sched_yield")


def save_float_mode(k: Builder, address: Value) -> None:
    if host_architecture() == "x86_64":
        k.call("llvm.x86.sse.stmxcsr", address)
    elif host_architecture() == "aarch64":
        k.store(address, k.call("llvm.aarch64.get.fpcr", returns=INT64))


def adopt_float_mode(k: Builder, address: Value) -> None:
    if host_architecture() == "x86_64":
        k.call("llvm.x86.sse.ldmxcsr", address)
    elif host_architecture() == "aarch64":
        k.call("llvm.aarch64.set.fpcr", k.load(address))


def unpin(k: Builder, further_cpus: Value) -> None:
    """Lets this thread run on the main thread's CPUs, and on those in the set at `further_cpus`.

    On Linux a new thread inherits the CPUs of the one that started it, which may be pinned to a single core.
    """
    if sys.platform == "linux":
        size, process = CPU_SET_WORDS * WORD, k.call("getpid", returns=INT32)
        cpus = k.stack(size)
        with k.when(k.call("sched_getaffinity", process, size, cpus, returns=INT32).equals(0)):
            k.store(cpus, k.load(cpus, INT64, CPU_SET_WORDS) | k.load(further_cpus, INT64, CPU_SET_WORDS))
            k.call("sched_setaffinity", k.constant(0, INT32), size, cpus, returns=INT32)
