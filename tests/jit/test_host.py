"""Living in someone else's process: its signals, its pinned threads, its disk, and its builds of Python and NumPy."""

import collections
import contextlib
import ctypes.util
import os
import signal
import sys

import numpy as np
import pytest
from helpers import run_python

import stridewise as sw
from stridewise._guard import undisturbed
from stridewise.dispatch.execution import plan_caches
from stridewise.jit.runtime import launcher, layouts, store

several_cpus = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two CPUs"
)


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("numba.core.types.scalars", "sw.set_config(impls='jit:numba') or sw.add(np.ones(2), 1)"),
        ("llvmlite.binding.targets", "sw.add(np.ones(2), 1)"),
        ("llvmlite.ir.values", "sw.add(np.ones(2), 1)"),
        ("ml_dtypes._finfo", "sw.reorder(np.ones(2) * 2, dtype='bfloat16').astype(float)"),
        (
            "onnx.helper",
            "(g := sw.Graph()).compile(g.op('CenterCropPad', g.input(0, 'f8', (4,)), [2]))(np.full(4, 2.))",
        ),
    ],
)
def test_a_handler_that_raises_during_a_lazy_import_spoils_no_later_call(tmp_path, module, call):
    code = f"""
        import signal, sys

        def time_out(*_):
            raise TimeoutError

        def midway(event, arguments):
            if event == "import" and arguments[0] == {module!r} and not sent:
                sent.append(1)
                signal.raise_signal(signal.SIGTERM)

        sent = []
        signal.signal(signal.SIGTERM, time_out)
        sys.addaudithook(midway)
        try:
            {call}
        except Exception as error:
            print(TimeoutError in (type(error), type(error.__cause__)), {module!r} in sys.modules)
        print({call}, signal.getsignal(signal.SIGTERM) is time_out)
    """
    assert run_python(code, STRIDEWISE_CACHE_DIR=tmp_path).split() == ["True", "True", "[2.", "2.]", "True"]


def test_every_handler_that_was_put_off_runs_though_one_raises():
    ran, before = [], signal.signal(signal.SIGTERM, lambda *_: ran.append("term"))
    try:
        with pytest.raises(KeyboardInterrupt), undisturbed(), undisturbed():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            ran.append("body")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert ran == ["body", "term"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(sys.platform == "win32", reason="needs faulthandler.register")
def test_a_handler_of_c_code_in_front_of_pythons_stays():
    code = """
        import faulthandler, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: print("Python's handler"))
        faulthandler.register(signal.SIGUSR1, sys.stdout, chain=True)
        sw.add(np.ones(2), 1)
        signal.raise_signal(signal.SIGUSR1)
    """
    printed = run_python(code)
    assert "most recent call first" in printed and "Python's handler" in printed


WORKERS_CPUS = """
        import os, threading, time
        everywhere, x = os.sched_getaffinity(0), np.ones(10**6, np.float32)

        def workers_cpus():
            before = set(os.listdir("/proc/self/task"))
            sw.add(x, x)
            (worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
            while "futex" not in open(f"/proc/self/task/{worker}/wchan").read() and time.time() < deadline:
                time.sleep(0.01)  # until it has started and gone to sleep
            return os.sched_getaffinity(worker)

        deadline = time.time() + 8
"""


@several_cpus
def test_workers_do_not_inherit_the_core_of_a_thread_that_pinned_itself():
    code = """
        def pinned():
            os.sched_setaffinity(0, {min(everywhere)})
            print(workers_cpus() == everywhere)

        threading.Thread(target=pinned).start()
    """
    assert run_python(WORKERS_CPUS + code, STRIDEWISE_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1) == "True\n"


@several_cpus
def test_workers_stay_on_the_cpus_of_a_pinned_process():
    code = """
        os.sched_setaffinity(0, {min(everywhere)})
        print(workers_cpus() == {min(everywhere)})
    """
    assert run_python(WORKERS_CPUS + code, STRIDEWISE_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1) == "True\n"


@several_cpus
def test_the_cpus_that_openmp_took_from_the_main_thread_still_count():
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp")
    code = """
        import ctypes
        from stridewise.dispatch import thread_count
        usual = thread_count.default()
        ctypes.CDLL("libgomp.so.1")
        print(len(os.sched_getaffinity(0)), thread_count.default() == usual)
        sw.set_config(num_threads=2)
        print(workers_cpus() == everywhere)
    """
    variables = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "OPENBLAS_NUM_THREADS": 1}
    assert run_python(WORKERS_CPUS + code, **variables).split() == ["1", "True", "True"]


@several_cpus
def test_a_call_that_was_prepared_before_openmp_pinned_the_main_thread_keeps_its_cpus():
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp")
    code = """
        import ctypes
        sw.set_config(num_threads=2)
        sw.add = sw.prepare(sw.add, x, x)
        ctypes.CDLL("libgomp.so.1")
        print(workers_cpus() == everywhere)
    """
    variables = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "OPENBLAS_NUM_THREADS": 1}
    assert run_python(WORKERS_CPUS + code, **variables) == "True\n"


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize(("owner", "name"), [(os, "replace"), (store, "_seal")])
def test_a_cache_write_that_fails_leaves_no_file(tmp_path, monkeypatch, owner, name, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr(store, "_root", tmp_path)
    monkeypatch.setattr(owner, name, fail)
    with contextlib.suppress(KeyboardInterrupt):
        store.write("some.kernel", b"code")
    assert list((tmp_path / "kernels").iterdir()) == []


def _swapped(a, b):
    return collections.namedtuple("Array", [{a: b, b: a}.get(name, name) for name in layouts.Array._fields])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("OBJECT_BYTES", layouts.OBJECT_BYTES + 8, "objects have another header"),
        ("Array", _swapped("shape", "strides"), "lays its arrays out"),
        ("Array", _swapped("rank", "shape"), "lays its arrays out"),
        ("Array", _swapped("buffer_info", "handler"), "lays its arrays out"),
        ("WRITEABLE", 0x800, "lays its arrays out"),
        ("_ABI_MAJOR", 3, "version 2 of its C interface"),
    ],
)
def test_other_layouts_of_pythons_and_numpys_structures_are_refused(monkeypatch, name, value, words):
    x = np.ones((3, 1, 7, 1, 11), np.float32)
    monkeypatch.setattr(layouts, name, value)
    layouts.check.cache_clear()
    launcher.python_words.cache_clear()
    for cache in plan_caches:
        cache.clear()
    with pytest.raises(sw.Error, match=f"{words}.*STRIDEWISE_IMPLS=ref"):
        sw.add(x, x)
    with sw.config(impls="ref"):
        assert (sw.add(x, x) == 2).all()
