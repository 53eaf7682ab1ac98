"""Stresses the library with threads, forks, signals, huge tensors and long runs. Needs Linux and the `test` extra.

Each scenario runs in a process of its own, fails on a hang, a crash or a wrong value, and prints its figures.
The full run starts from an empty kernel cache and needs 7 GB of memory.
"""

import argparse
import faulthandler
import gc
import itertools
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
from numpy.random import default_rng  # now, since a child forked during an import hangs in it
from numpy.testing import assert_array_equal

import stridewise as sw

MIB = 2**20
PATIENCE = 1800
"""Seconds after which a process counts as hung."""

STEPS: list[tuple[Any, Callable[[np.ndarray], np.ndarray]]] = [
    (sw.post.relu(), lambda y: np.maximum(y, 0)),
    (sw.post.abs(), np.abs),
    (sw.post.negative(), np.negative),
    (sw.post.add(3), lambda y: y + 3),
    (sw.post.minimum(40), lambda y: np.minimum(y, 40)),
    (sw.post.subtract(5, reverse=True), lambda y: 5 - y),
]
SETTINGS: list[dict[str, Any]] = [{}, {}, {"max_isa": "avx2"}, {"verify": True}, {"impls": "ref"}]


def whole_numbers(rng: random.Random, *shape: int) -> np.ndarray:
    """So small that every implementation but Winograd's is exact."""
    return default_rng(rng.getrandbits(32)).integers(-3, 4, shape).astype(np.float32)


def check_random_call(rng: random.Random, post_ops: int) -> None:
    """Against NumPy. Each chain of post-ops needs kernels of its own, so longer ones mean more compiling."""
    rows, depth, columns = (rng.choice([32, 64, 192]) for _ in range(3))
    a, b = whole_numbers(rng, rows, depth), whole_numbers(rng, depth, columns)
    product = np.einsum("ik,kj", a, b)  # not by OpenBLAS, which can hang if another thread forks
    problems: list[tuple[Any, ...]] = [
        (sw.add, a, a[:1], a + a[:1]),
        (sw.matmul, a, b, product),
        (sw.conv, a.T[None], b.T[..., None], product.T[None]),
    ]
    function, x, w, expected = rng.choice(problems)
    steps, w = rng.choices(STEPS, k=post_ops), sw.constant(w) if rng.random() < 0.5 else w
    for _, step in steps:
        expected = step(expected)
    fused = [post_op for post_op, _ in steps]
    assert_array_equal(function(x, w, post_ops=fused), expected)
    assert_array_equal(sw.prepare(function, x, w, post_ops=fused)(x, w), expected)


def forget_kernels() -> None:
    from stridewise.jit.runtime import compiler

    compiler.load.cache_clear()


def threads(quick: bool) -> str:
    """Eight threads compile, evict each other's plans and kernels, and change settings."""
    from stridewise.dispatch import eager, execution
    from stridewise.jit.runtime import store

    execution._executables.capacity = eager._shortcuts.capacity = 4
    if not quick:  # whose cache folder is its own
        store.MAX_BYTES = MIB
    rounds = 6 if quick else 150

    def work(seed: int) -> None:
        rng = random.Random(seed)
        for _ in range(rounds):
            with sw.config(num_threads=rng.randint(1, 4), **rng.choice(SETTINGS)):
                check_random_call(rng, 0 if quick else rng.randint(0, 2))
            if rng.random() < 0.1:
                forget_kernels()
                sw.set_config(num_threads=rng.randint(1, 4))

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    return f"{8 * rounds} problems right"


def keep_busy(seed: int, post_ops: int, stop: threading.Event) -> None:
    rng = random.Random(seed)
    while not stop.is_set():
        check_random_call(rng, post_ops)


def check_in_child(seed: int, post_ops: int) -> None:
    signal.alarm(PATIENCE // 10)
    check_random_call(random.Random(seed), post_ops)


def forks(quick: bool) -> str:
    """Children are forked while one thread computes and another compiles."""
    count, stop = 3 if quick else 100, threading.Event()
    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy, 0, 0, stop), pool.submit(keep_busy, 1, 8, stop)]
        try:
            for seed in range(count):
                time.sleep(0.02)
                child = multiprocessing.get_context("fork").Process(
                    target=check_in_child, args=(seed, 0 if quick else 4)
                )
                child.start()
                child.join()
                assert child.exitcode == 0, f"child {seed} ended with {child.exitcode}"
        finally:
            stop.set()
    for each in busy:
        each.result()
    return f"{count} children right"


def spawns(quick: bool) -> str:
    """Fresh processes get a prepared primitive and its weights by pickle."""
    rng, count = random.Random(0), 1 if quick else 20
    inputs, w = [whole_numbers(rng, 64, 192) for _ in range(count)], sw.constant(whole_numbers(rng, 192, 64))
    prepared = sw.prepare(sw.matmul, inputs[0], w)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for x, result in zip(inputs, pool.map(prepared, inputs, itertools.repeat(w))):
            assert_array_equal(result, x @ np.asarray(w))
    return f"{count} processes right"


def leave_work_in_flight(seed: int) -> None:
    """Even seeds end the process while a daemon thread computes, and odd ones while another compiles too."""
    rng, a, begun = random.Random(seed), np.ones((768, 768), np.float32), threading.Event()

    def compute() -> None:
        while True:
            sw.matmul(a, a)
            begun.set()

    threading.Thread(target=compute, daemon=True).start()
    begun.wait()
    if seed % 2:
        threading.Thread(target=keep_busy, args=(seed, 8, threading.Event()), daemon=True).start()
    time.sleep(rng.uniform(0.05, 0.3))


def exits(quick: bool) -> str:
    """The interpreter ends with work in flight."""
    seeds = [1] if quick else range(40)
    for seed in seeds:
        code = f"import soak; soak.leave_work_in_flight({seed})"
        ended = subprocess.run([sys.executable, "-c", code], cwd=sys.path[0], capture_output=True, timeout=PATIENCE)
        assert (ended.returncode, ended.stderr) == (0, b""), (seed, ended)
    return f"{len(seeds)} clean exits"


def rolling_session(width: int, layers: int) -> Any:
    """A model of matmul and ReLU layers, each of which rolls the columns of a matrix by one."""
    from onnx import TensorProto, helper, numpy_helper

    from stridewise.onnx import InferenceSession

    nodes = []
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"x{layer}", "w"], [f"product{layer}"]))
        nodes.append(helper.make_node("Relu", [f"product{layer}"], [f"x{layer + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, ["rows", width]) for at in (0, layers))
    w = numpy_helper.from_array(np.roll(np.eye(width, dtype=np.float32), 1, axis=1), "w")
    graph = helper.make_graph(nodes, "rolling", [x], [y], [w])
    return InferenceSession(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def check_session(session: Any, x: np.ndarray, layers: int) -> None:
    assert_array_equal(session.run(None, {"x0": x})[0], np.roll(np.maximum(x, 0), layers, axis=1))


def interrupted(work: Callable[[], object], delay: float) -> float:
    """Repeats `work` until a Ctrl-C that comes after `delay`. Returns how long that took to arrive."""
    sent = []

    def press() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    try:
        threading.Timer(delay, press).start()
        while not sent or time.perf_counter() - sent[0] < PATIENCE / 10:
            work()
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("Ctrl-C was lost")


def interrupts(quick: bool) -> str:
    """Ctrl-C comes during long runs of a model, and during compiling."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell turns it off for background jobs
    rng, count, layers = random.Random(0), 2 if quick else 20, 20 if quick else 100
    session, x = rolling_session(512, layers), whole_numbers(rng, 256 if quick else 1024, 512)
    check_session(session, x, layers)
    began = time.perf_counter()
    check_session(session, x, layers)
    whole, waits = time.perf_counter() - began, []
    for _ in range(count):
        waits.append(interrupted(lambda: session.run(None, {"x0": x}), rng.uniform(0.01, 0.01 + whole / 2)))
        check_session(session, x, layers)
        interrupted(lambda: check_random_call(rng, 8), rng.uniform(0.01, 0.2))
        check_random_call(rng, 0)
    assert quick or np.median(waits) < whole / 4, "Ctrl-C waits for the run to end"
    return f"{2 * count} interrupts; a run of {whole:.2f} s stopped within {max(waits) * 1e3:.0f} ms"


def huge(quick: bool) -> str:
    """Tensors of more than 2**31 elements. The quick form only reads, so its pages of zeros take no memory."""
    rows, columns = 2**16 + 3, 2**15
    x = np.zeros((rows, columns), np.uint8)
    x[0, 0], x[2**16, 1], x[-1, -1] = 1, 2, 4
    with sw.config(impls="jit"):
        assert sw.reduce("sum", x.reshape(-1)) == 7
        if quick:
            return f"{x.size:,} elements summed"
        assert sw.add(x.reshape(-1), 1, out=x.reshape(-1)).min() == 1
        sums = x.sum(axis=1, dtype=np.int32)
        assert sums.sum(dtype=np.int64) == x.size + 7
        assert_array_equal(sw.reduce("sum", x, axis=1), sums)
        assert_array_equal(sw.reduce("max", x, axis=0), x.max(axis=0))
        assert_array_equal(sw.matmul(x, np.ones((columns, 2), np.int8)), np.stack([sums, sums], axis=1))
        assert_array_equal(sw.matmul(np.ones(rows, np.int8), x), x.sum(axis=0, dtype=np.int32))

        def check(result: np.ndarray, total: int, last: int) -> None:
            assert (result.sum(dtype=np.int64), result[(-1,) * result.ndim]) == (total, last)

        check(sw.reorder(x, "ba"), x.size + 7, 5)
        check(sw.matmul(x[:, -1:], np.ones((1, columns), np.int8), out_dtype="uint8"), (rows + 4) * columns, 5)
        check(sw.max_pool(x[None, None], (1, 2)), x.size // 2 + 7, 5)
        image, taps = x[None, None], np.ones((1, 1, 1, 2), np.int8)
        check(sw.conv(image, taps, out_dtype="uint8"), 2 * rows * (columns - 1) + 9, 6)
        logits = np.zeros(x.shape, np.float16)
        logits[-1, -1] = 99
        sw.softmax(logits, out=logits)
        assert (logits[-1, -1], logits[-1, 0], logits[-2, -1], logits[0, 0]) == (1, 0, 1 / columns, 1 / columns)
    return f"10 operations right on {x.size:,} elements"


def exhaustion(quick: bool) -> str:
    """As the address space allowed grows, each call goes from raising MemoryError to being right."""
    a, out = np.ones((2, 3072, 3072), np.float32)  # too large for malloc to keep at hand
    needs: dict[str, tuple[Callable[[], np.ndarray], int]] = {
        "a result": (lambda: sw.add(a, a), 2),
        "packed weights": (lambda: sw.matmul(a[:16], sw.constant(a)), 3072),
        "a temporary": (lambda: sw.minimum(out.T, 1, out=out), 1),
    }
    with sw.config(num_threads=1):  # so that the pool, too, must start its workers within the limit
        held = [call() for call, _ in needs.values()]
        held.append(sw.add(a, a))  # which takes the memory that was kept of the temporary
    if not quick:
        x, w = np.ones((1, 1024, 8, 8), np.float32), a.reshape(1024, 1024, 3, 3)
        with sw.config(impls="jit:direct"):
            conv = sw.prepare(sw.conv, x, w)
        needs = {"working memory": (lambda: conv(x, w), 9216)} | needs
    unlimited, refusals = resource.getrlimit(resource.RLIMIT_AS), 0
    for need, (call, value) in needs.items():
        for room in itertools.count(4 * MIB, (24 if quick else 1) * MIB):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, unlimited[1]))
            try:
                result = call()
                break
            except MemoryError:
                refusals += 1
            finally:
                resource.setrlimit(resource.RLIMIT_AS, unlimited)
        assert room > 4 * MIB, f"there was always room for {need}"
        assert result.min() == result.max() == value, need
        held.append(result)
    return f"{refusals} MemoryErrors, and right results after them"


def growth(step: Callable[[int], object], count: int, allowed: int) -> str:
    """Of resident memory over `count` steps, after a tenth as many have filled the caches."""

    def resident_after(steps: range) -> int:
        for index in steps:
            step(index)
        gc.collect()
        return psutil.Process().memory_info().rss

    before, after = resident_after(range(-count // 10, 0)), resident_after(range(count))
    figures = f"{before / MIB:.1f} MiB before and {after / MIB:.1f} after"
    assert after - before < allowed, figures
    return figures


def calls(quick: bool) -> str:
    """Repeated calls, with new constants and more shapes than the plan cache holds among them."""
    x, line = np.ones((16, 16), np.float32), np.ones(4000, np.float32)
    w, out, fused = sw.constant(x), np.empty_like(x), [sw.post.add(x), sw.post.relu()]
    prepared, rounds = sw.prepare(sw.matmul, x, w), 2000 if quick else 200_000

    def step(index: int) -> None:
        sw.add(x, x)
        sw.multiply(x, float(index), out=out)
        sw.matmul(x, w, post_ops=fused)
        prepared(x, w if index % 10 else sw.constant(x))
        sw.relu(line if quick or index % 10 else line[: 1000 + index // 10 % 3000])

    return f"{5 * rounds:,} calls: {growth(step, rounds, MIB if quick else 4 * MIB)}"


def sessions(quick: bool) -> str:
    """Sessions are made, run and dropped. Each has a mebibyte of weights."""
    count, x = 30 if quick else 1000, whole_numbers(random.Random(0), 8, 512)
    return f"{count} sessions: {growth(lambda _: check_session(rolling_session(512, 2), x, 2), count, 16 * MIB)}"


SCENARIOS = {
    each.__name__: each for each in (threads, forks, spawns, exits, interrupts, huge, exhaustion, calls, sessions)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="the short forms that the tests run")
    parser.add_argument("--here", action="store_true", help="in this process, with its kernel cache")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    failed = False
    with tempfile.TemporaryDirectory() as cache:
        for name in arguments.scenarios or SCENARIOS:
            if arguments.here:
                faulthandler.enable()
                signal.alarm(PATIENCE)
                sw.set_config(num_threads=3)
                began, figures = time.perf_counter(), SCENARIOS[name](arguments.quick)
                print(f"{name}: {figures} ({time.perf_counter() - began:.0f} s)", flush=True)
            else:
                command = [sys.executable, __file__, "--here", name, *["--quick"] * arguments.quick]
                if status := subprocess.call(command, env=os.environ | {"STRIDEWISE_CACHE_DIR": cache}):
                    print(f"{name}: FAILED with status {status}", flush=True)
                    failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
