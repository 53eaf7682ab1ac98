"""What this machine can do at most, measured with two tiny generated kernels that run on every thread at once.

The FMA peak comes from independent chains of vector multiply-adds that never leave the registers. The copy bandwidth
counts the bytes read and written by plain vector loads and stores, over as much memory as the case touches.
"""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import stridewise as sw
from stridewise.jit.codegen.builder import Builder
from stridewise.jit.isa import BASELINE, ISAS, Isa
from stridewise.jit.runtime.compiler import load
from stridewise.jit.schedule import Address
from stridewise.primitives.dtypes import FLOAT32

from .cases import Case, Dims
from .problems import empty, work

THREADS = int(os.environ["STRIDEWISE_NUM_THREADS"])
ISA = ISAS.get(sw.implementations("binary")[0].split(":")[-1], BASELINE)
_LANES, _CHAINS, _STEP = ISA.lanes(FLOAT32), ISA.registers * 3 // 4, 256
_peaks: list[float] = []


class Arguments(NamedTuple):
    repeats: int
    size: int
    source: Address
    target: Address


class Probe(NamedTuple):
    isa: Isa
    text: str

    def generate(self) -> str:
        return self.text


def _multiply_adds() -> Probe:
    k = Builder(ISA)
    args = k.arguments(Arguments)
    factor = k.load(args.source, FLOAT32, _LANES)
    chains = [k.variable(k.constant(start, FLOAT32, _LANES)) for start in range(_CHAINS)]
    with k.loop(0, args.repeats):
        for chain in chains:
            chain.value = factor.times_plus(factor, chain.value)
    for index, chain in enumerate(chains):
        k.store(args.target + index * ISA.vector_bytes, chain.value)
    return Probe(ISA, k.finish())


def _copy() -> Probe:
    k = Builder(ISA)
    args = k.arguments(Arguments)
    source, target, size = args.source, args.target, args.size
    with k.loop(0, args.repeats), k.loop(0, size, _STEP) as at:
        for offset in range(0, _STEP, ISA.vector_bytes):
            k.store(target + at + offset, k.load(source + at + offset, FLOAT32, _LANES))
    return Probe(ISA, k.finish())


def _seconds(probe: Probe, repeats: int, size: int, rounds: int) -> float:
    code = load(probe)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.address)
    buffers = [empty((2, size // 4), "float32", None, 0) for _ in range(THREADS)]
    for buffer in buffers:
        buffer.fill(1)
    words = [(ctypes.c_int64 * 4)(repeats, size, *[half.ctypes.data for half in buffer]) for buffer in buffers]
    times = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(rounds):
            start = time.perf_counter()
            list(pool.map(function, words, [None] * THREADS))
            times.append(time.perf_counter() - start)
    return min(times)


def peak() -> float:
    """Multiply-adds per second in float32: the best so far, since noise only ever lowers it."""
    repeats = 5_000_000
    seconds = _seconds(_multiply_adds(), repeats, 4096, rounds=3 if _peaks else 30)
    _peaks.append(repeats * _CHAINS * _LANES * THREADS / seconds)
    return max(_peaks)


@cache
def bandwidth(working_set: int) -> float:
    """Bytes per second."""
    size = max(1, working_set // (2 * THREADS * _STEP)) * _STEP
    repeats = max(1, (256 << 20) // size)
    return 2 * size * repeats * THREADS / _seconds(_copy(), repeats, size, rounds=4)


def limits(case: Case, result: Dims) -> dict[str, float]:
    """The case's work, and the rates that bound it. Types without an FMA of their own are held against float32's."""
    time.sleep(0.15)  # until the threads of NumPy's BLAS stop spinning
    multiply_adds, size = work(case, result)
    rate = peak() / (2 if case.dtype == "float64" else 1)
    return {"multiply_adds": multiply_adds, "peak": rate, "bytes": size, "bandwidth": bandwidth(size)}
