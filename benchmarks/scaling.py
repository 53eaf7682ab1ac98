"""A model of the speed-up on more cores than this machine has. It is worked out, not measured.

    python -m benchmarks.scaling resnet50.onnx minilm.onnx   # each with its inputs in an .npz file of the same name
    python -m benchmarks.scaling smollm2.onnx --cached 256   # a decoder's next token after so many

Each model is planned for 4, 16 and 64 threads. One core then runs every task of those plans, and times it. The tasks
are dealt to imagined cores as the pool would deal them. Whatever ran between them counts as serial, and each shared
stage pays what it costs to start and end one here, once for each doubling of the threads.

It knows nothing of memory bandwidth, of data that moves between cores, or of clocks that slow under load, so real
machines do worse. The real speed-up on two threads is printed beside the modelled one, to show by how much.
"""

import argparse
import ctypes
import heapq
import math
import os
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import stridewise as sw
from stridewise.jit.codegen.builder import Builder
from stridewise.jit.codegen.values import ADDRESS
from stridewise.jit.isa import BASELINE, Isa
from stridewise.jit.runtime import launcher, pool, system
from stridewise.jit.runtime.entry import Program
from stridewise.jit.runtime.linker import DRIVER
from stridewise.jit.schedule import PROGRAM, TASK, WORD

from .changing import declared_inputs
from .models import Feed, in_new_process, open_model

THREADS = 2, 4, 16, 64
_RUNS, _MOST_TASKS = 25, 1 << 20


class Record(NamedTuple):
    task: int
    threads: int
    start: int
    stop: int


class Stopwatch(NamedTuple):
    """Stands in for the driver, and times each task. `log` has a count of `Record`s, and then those."""

    driver: int
    log: int
    isa: Isa = BASELINE

    def generate(self) -> str:
        k = Builder(self.isa)
        driver, log = (k.integer(each).cast("inttoptr", ADDRESS) for each in (self.driver, self.log))
        record, registers = k.record(Record, log + WORD)[k.load(log) % _MOST_TASKS], k.parameters[1]
        k.store(log, k.load(log) + 1)
        record.task = k.load(registers + TASK * WORD)
        record.threads = k.record(Program, k.load(registers + PROGRAM * WORD, ADDRESS)).threads
        record.start = system.nanoseconds(k)
        k.call(driver, *k.parameters)
        record.stop = system.nanoseconds(k)
        return k.finish()


class Stage(NamedTuple):
    threads: int
    seconds: list[float]
    """Of each task."""

    def finish_time(self) -> float:
        """Each thread runs its own share, and then helps with the share that has most left."""
        count = len(self.seconds)
        shares = [range(count * i // self.threads, count * (i + 1) // self.threads) for i in range(self.threads)]
        clocks = [(0.0, thread) for thread in range(self.threads)]
        for _ in range(count):
            now, thread = clocks[0]
            source = thread if shares[thread] else max(range(self.threads), key=lambda each: len(shares[each]))
            heapq.heapreplace(clocks, (now + self.seconds[shares[source][0]], thread))
            shares[source] = shares[source][1:]
        return max(clocks)[0]


class Timeline(NamedTuple):
    stages: list[Stage]
    between: float
    """The seconds outside all tasks."""

    def seconds(self, stage_cost: float) -> float:
        return self.between + sum(each.finish_time() + stage_cost * math.log2(each.threads) for each in self.stages)


def _call(model: Path, cached: int, threads: int) -> Callable[[], Any]:
    feed: Feed = {} if cached else dict(np.load(model.with_suffix(".npz")))
    for name, dims in declared_inputs(model).items() if cached else ():
        is_cache = name.startswith("past")
        shape = (1, dims[1], cached, dims[3]) if is_cache else (1, cached + 1 if name == "attention_mask" else 1)
        feed[name] = np.ones(shape, np.float32 if is_cache else np.int64)
    return partial(open_model("stridewise", model, threads), feed)


def _run(call: Callable[[], Any], log: np.ndarray) -> tuple[np.ndarray, float]:
    """The tasks' records, and the seconds in all."""
    call()  # which plans, compiles and packs, or brings the weights back into the caches
    log[0], start = 0, time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return log[1:].reshape(-1, len(Record._fields))[: log[0]].copy(), seconds


def timelines(model: Path, cached: int) -> list[Timeline]:
    """For one thread and for each of `THREADS`, in turns so that all meet the same noise. Spoils this process."""
    log, resident = np.zeros(1 + _MOST_TASKS * len(Record._fields), np.int64), launcher.resident
    stopwatch = resident(Stopwatch(resident(DRIVER).address, log.ctypes.data))
    hiring = pool.address() + pool._HEAD + pool._Head._fields.index("hiring") * WORD
    ctypes.c_int64.from_address(hiring).value = 1  # so no worker is ever started
    with mock.patch.object(launcher, "resident", lambda kernel: stopwatch if kernel is DRIVER else resident(kernel)):
        calls = [_call(model, cached, threads) for threads in (1, *THREADS)]
        turns = [[_run(call, log) for call in calls] for _ in range(_RUNS)]
    return [_timeline(*zip(*runs)) for runs in zip(*turns)]


def _timeline(records: Sequence[np.ndarray], totals: Sequence[float]) -> Timeline:
    """Each time is the least of all the runs'."""
    tasks, most_threads, starts, stops = np.transpose(records, (2, 0, 1))
    firsts, spent = np.flatnonzero(tasks[0] == 0), (stops - starts) / 1e9
    gaps = (starts[:, 1:] - stops[:, :-1]).min(axis=0) / 1e9
    outside = (np.array(totals) - (stops[:, -1] - starts[:, 0]) / 1e9).min()
    stages = [
        Stage(min(len(seconds), int(most_threads[0, first])), seconds.tolist())
        for first, seconds in zip(firsts, np.split(spent.min(axis=0), firsts[1:]))
    ]
    return Timeline(stages, outside + gaps[firsts[1:] - 1].sum())


def _real_speed_up(model: Path, cached: int) -> float:
    calls = [_call(model, cached, threads) for threads in (1, 2)]
    alone, together = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(_RUNS)], axis=0)
    return alone / together


def _stage_cost() -> float:
    """What two threads take for twice the work, beyond what one takes for its half, in their quicker rounds."""

    def timer(threads: int) -> Callable[[], float]:
        x = np.ones(threads * 30_000, np.float32)
        call = partial(sw.prepare(sw.negative, x), x, out=x)

        def seconds() -> float:
            with sw.config(num_threads=threads):
                return min(timeit.repeat(call, number=50, repeat=2)) / 50

        return seconds

    timers = timer(1), timer(2)
    alone, together = np.quantile([[each() for each in timers] for _ in range(2000)], 0.1, axis=0)
    return max(0, together - alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cached", type=int, default=0, metavar="TOKENS", help="the models are decoders")
    args = parser.parse_args()
    os.environ["STRIDEWISE_MODEL_CACHE"] = "off"  # programs are linked with a stopwatch, which no stored one may have
    cost = in_new_process(_stage_cost)
    print(f"A stage on two threads costs {cost * 1e6:.2f} us.\n")
    print(f"| Model | 1 thread, ms | 2, measured | {' | '.join(f'{each}, modelled' for each in THREADS)} |")
    print("|---" * (3 + len(THREADS)) + "|")
    for model in args.models:
        alone, *others = [each.seconds(cost) for each in in_new_process(timelines, model, args.cached)]
        ratios = [in_new_process(_real_speed_up, model, args.cached), *[alone / each for each in others]]
        print(f"| {model.stem} | {alone * 1e3:.1f} | {' | '.join(f'{each:.1f}' for each in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
