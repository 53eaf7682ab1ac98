"""The thread pool, and the library under concurrent callers."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import C_LIBRARY, accepting, assert_same, channels_last, integers, on_reference, reals, run_python

import stridewise as sw
from stridewise.jit.isa import host_architecture
from stridewise.jit.runtime.pool import SLOTS

DOWNWARDS = {"x86_64": 0x100} if sys.platform == "win32" else {"x86_64": 0x400, "aarch64": 0x800000}
"""C's FE_DOWNWARD."""


def in_four_threads(work):
    barrier = threading.Barrier(4)

    def run(seed):
        barrier.wait(60)
        return work(seed)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(run, range(4)))


@pytest.mark.parametrize(
    ("function", "image", "weights", "attributes"),
    [
        (sw.add, (400, 500), (400, 1), {}),
        (sw.matmul, (130, 150), (150, 170), {}),
        (sw.conv, (1, 24, 20, 20), (24, 24, 3, 3), {"padding": 1}),
        (sw.conv, (1, 24, 40, 40), (24, 1, 3, 3), {"padding": 1, "groups": 24}),
    ],
    ids=["binary", "matmul", "conv", "depthwise"],
)
def test_callers_of_one_prepared_primitive_share_no_scratch_memory(function, image, weights, attributes):
    data = [(channels_last(reals(image, seed=seed)), reals(weights, seed=seed)) for seed in range(4)]
    for target in accepting(function, *data[0], **attributes):
        with target.forced():
            prepared = sw.prepare(function, *data[0], **attributes)
        expected = [{prepared(*tensors).tobytes()} for tensors in data]

        def work(seed, prepared=prepared):
            with sw.config(num_threads=1 + seed):
                return {prepared(*data[seed]).tobytes() for _ in range(15)}

        same = in_four_threads(work) == expected
        assert same, str(target)


@pytest.mark.parametrize("callers", [1, 3, SLOTS + 4])
def test_every_task_runs_once_whatever_the_numbers_of_callers_threads_and_tasks(callers):
    """Work in place shows a task that ran twice, as well as one that never ran. Most workers come late."""

    def count(seed):
        generator, arrays = np.random.default_rng(seed), [np.zeros(size, np.int32) for size in (9000, 70_000, 900_000)]
        for _ in range(300 // callers):
            with sw.config(num_threads=int(generator.choice([2, 3, 7, 33]))):
                for x in arrays:
                    sw.add(x, 1, out=x)
        return {int(each) for x in arrays for each in (x.min(), x.max())}

    with ThreadPoolExecutor(callers) as pool:
        assert list(pool.map(count, range(callers))) == [{300 // callers}] * callers


def test_a_second_caller_gets_workers_while_the_first_holds_a_slot():
    code = """
        import ctypes, time
        from stridewise.jit.runtime import pool
        a = np.ones((600, 600), np.float32)
        sw.matmul(a, a)
        ctypes.c_int64.from_address(pool.address() + pool._FIRST_SLOT + pool._HELD).value = 1
        second = ctypes.c_int64.from_address(pool.address() + pool._FIRST_SLOT + pool._SLOT_BYTES + pool._ENDED)
        deadline = time.time() + 60
        while not second.value and time.time() < deadline:
            assert (sw.matmul(a, a) == 600).all()
        print(second.value > 0)
    """
    assert run_python(code, STRIDEWISE_NUM_THREADS=3) == "True\n"


def test_callers_may_race_to_compile_a_kernel_and_pack_a_constant():
    a, w = integers((50, 60)), sw.constant(integers((60, 70)))
    post_ops = [sw.post.minimum(9), sw.post.relu(), sw.post.subtract(1), sw.post.relu()]  # used nowhere else
    for result in in_four_threads(lambda _: sw.matmul(a, w, post_ops=post_ops)):
        assert_same(result, on_reference(sw.matmul, a, w, post_ops=post_ops))


def test_other_threads_run_during_a_call():
    a, out = np.ones((1200, 1200), np.float32), np.zeros((1200, 1200), np.float32)
    prepared, interval = sw.prepare(sw.matmul, a, a), sys.getswitchinterval()
    running, seen, stop = False, threading.Event(), threading.Event()

    def watch():
        while not stop.wait(0.001):
            if running:
                seen.set()

    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(100)  # the watcher now gets the GIL only if the call gives it up
    try:
        watcher.start()
        prepared(a, a, out=out)
        for _ in range(50):
            running = True
            prepared(a, a, out=out)
            running = False
            if seen.is_set():
                break
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        watcher.join()
    assert seen.is_set()


def test_workers_share_the_work_then_sleep_and_let_the_process_end():
    code = """
        import time
        a = np.ones((600, 600), np.float32)

        def others():
            return time.process_time() - time.thread_time()

        sw.matmul(a, a)
        time.sleep(0.3)
        start = others()
        for _ in range(30):
            sw.matmul(a, a)
        time.sleep(0.3)
        rested = others()
        time.sleep(0.5)
        print(rested - start, others() - rested)
    """
    busy, idle = map(float, run_python(code, STRIDEWISE_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1).split())
    assert idle < 0.005 < busy


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_in_the_middle_of_a_call_can_compute():
    code = """
        import os, signal, threading
        a, stop = np.ones((300, 300), np.float32), threading.Event()

        def right():
            return bool((sw.matmul(a, a) == 300).all())

        def keep_busy():
            while not stop.is_set():
                sw.matmul(a, a)

        right()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        for _ in range(4):
            if not (child := os.fork()):
                signal.alarm(120)
                os._exit(0 if right() and right() and (sw.add(a, a) == 2).all() else 1)
            print(os.waitpid(child, 0)[1])
        stop.set()
        busy.join()
        print(right())
    """
    assert run_python(code, STRIDEWISE_NUM_THREADS=3).split() == ["0", "0", "0", "0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("delay", [0.005, 0.05])
def test_a_child_forked_during_the_first_call_can_compute(delay):
    code = f"""
        import os, signal, threading, time
        a = np.ones(8, np.float32)
        threading.Thread(target=sw.add, args=(a, a)).start()
        time.sleep({delay})
        if not (child := os.fork()):
            signal.alarm(120)
            os._exit(0 if (sw.add(a, a) == 2).all() else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code).split() == ["0"]


@pytest.mark.skipif(host_architecture() not in DOWNWARDS, reason="names a rounding mode")
def test_workers_round_as_the_caller_does():
    ones, set_rounding = np.ones(10**6, np.float32), C_LIBRARY.fesetround

    def thirds():
        with sw.config(num_threads=3):
            return set(np.unique(sw.divide(ones, np.float32(3))))

    (nearest,) = thirds()  # which starts the workers, so that they cannot inherit the mode
    assert set_rounding(DOWNWARDS[host_architecture()]) == 0
    try:
        lower = set().union(*[thirds() for _ in range(20)])
    finally:
        set_rounding(0)
    assert lower == {np.nextafter(nearest, np.float32(0))}
    assert thirds() == {nearest}


def test_the_order_of_a_sum_over_rows_does_not_depend_on_how_threads_share_the_columns():
    x = reals((500, 200))
    for target in accepting(sw.reduce, "sum", x, 0):
        with target.forced(num_threads=1):
            alone = sw.reduce("sum", x, 0)
        with target.forced(num_threads=2):
            assert_same(sw.reduce("sum", x, 0), alone)
