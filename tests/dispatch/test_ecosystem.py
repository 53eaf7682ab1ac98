"""threadpoolctl, profilers, and other libraries' arrays and variables."""

import itertools
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from helpers import run_python

import stridewise as sw
from stridewise.dispatch.settings import current

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def threads_seen():
    (ours,) = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "stridewise"]
    assert ours["num_threads"] == current().threads
    return ours["num_threads"]


def test_threadpoolctl_limits_every_thread_until_its_block_ends(environment):
    environment(STRIDEWISE_NUM_THREADS=3)
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(1) as other:
        assert threads_seen() == other.submit(threads_seen).result() == 2
        for limit, api, expected in [
            (1, "blas", 2),
            (1, "stridewise", 1),
            (0, "stridewise", 1),
            (9999, "stridewise", 1024),
        ]:
            with threadpoolctl.threadpool_limits(limit, api):
                assert threads_seen() == expected
        assert threads_seen() == 2
    assert threads_seen() == 3


def test_the_innermost_of_threadpoolctl_and_config_wins_and_neither_leaks(environment):
    environment(STRIDEWISE_NUM_THREADS=3)
    with sw.config(num_threads=5):
        with threadpoolctl.threadpool_limits(1):
            assert threads_seen() == 1
            with sw.config(num_threads=4):
                assert threads_seen() == 4
        assert threads_seen() == 5
    assert threads_seen() == 3


def test_threadpoolctls_count_pickles_as_a_plain_number():
    assert type(pickle.loads(pickle.dumps(threads_seen()))) is int


def test_a_limit_on_another_library_does_not_undo_set_config(environment):
    environment(STRIDEWISE_NUM_THREADS=3)
    with threadpoolctl.threadpool_limits(1, "blas"):
        sw.set_config(num_threads=5)
        with threadpoolctl.threadpool_limits(2):
            assert threads_seen() == 2
    assert threads_seen() == 5


@pytest.mark.parametrize("api", ["blas", None])
def test_a_limit_loads_nothing_and_reads_no_other_setting(api):
    code = f"""
        import sys, threadpoolctl
        with threadpoolctl.threadpool_limits(1, {api!r}):
            pass
        print([name for name in sys.modules if name.startswith(("llvmlite", "numba"))])
    """
    assert run_python(code, STRIDEWISE_IMPLS="nonsense", STRIDEWISE_NUM_THREADS="many") == "[]\n"


def run_bare(code, **variables):
    """Like `run_python`, but `code` does all its own importing."""
    environ = os.environ | {"PYTHONPATH": str(Path(sw.__file__).parents[1])} | variables
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], env=environ, text=True, timeout=300)


@linux_only
@pytest.mark.parametrize("imports", ["threadpoolctl, stridewise", "stridewise, threadpoolctl"])
def test_a_limit_holds_for_the_first_call_whatever_the_order_of_imports(imports):
    code = f"""
        import os, numpy, {imports}

        def workers_started(x=numpy.ones(10**6, "float32")):
            before = len(os.listdir("/proc/self/task"))
            stridewise.add(x, x)
            return len(os.listdir("/proc/self/task")) - before

        with threadpoolctl.threadpool_limits(1):
            print(workers_started())
        print(workers_started())
    """
    assert run_bare(code, STRIDEWISE_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1").split() == ["0", "2"]


def test_only_numpy_and_numba_are_needed():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["threadpoolctl", "ml_dtypes", "torch", "onnx"]))
        import stridewise
        print(stridewise.add([1.0], [2.0]))
    """
    assert run_bare(code) == "[3.]\n"


def test_a_mask_is_not_lost_on_the_way_through_another_object():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ma.array([1.0, 2.0], mask=[False, True])

    with pytest.raises(sw.Error, match=r"^a is a masked array"):
        sw.add(Variable(), 1)


def test_numbas_own_variables_do_not_stop_a_cold_start(tmp_path):
    code = """
        import os
        with sw.config(impls="jit:numba"):
            print(sw.add(np.ones(2), np.ones(2)), os.environ["NUMBA_NUM_THREADS"])
    """
    assert run_python(code, STRIDEWISE_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=0) == "[2. 2.] 0\n"


@linux_only
def test_the_perf_map_names_each_kernel_in_a_process_and_in_its_forks():
    code = """
        import os, pathlib
        from stridewise.jit.runtime.compiler import load
        from stridewise.jit.runtime.entry import EntryFunction
        from stridewise.jit.runtime.driver import DRIVER

        def taken(pid):
            path = pathlib.Path(f"/tmp/perf-{pid}.map")
            text = path.read_text()
            path.unlink()
            return text

        sw.add(np.ones(99, np.float32), np.ones(99, np.float32))
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        print(load(EntryFunction()).address, load(DRIVER).address, load.cache_info().misses)
        print(text := taken(os.getpid()), end="")
        assert taken(child) == text
    """
    head, *lines = run_python(code, STRIDEWISE_PERF_MAP=1).splitlines()
    entry, driver, kernels = map(int, head.split())
    rows = sorted((int(start, 16), int(size, 16), name) for start, size, name in map(str.split, lines))
    names = {start: name for start, _, name in rows}
    assert names[entry].startswith("stridewise:EntryFunction-")
    assert names[driver].startswith("stridewise:Driver-")
    assert len(set(names.values())) == kernels
    assert all(start < start + size <= following for (start, size, _), (following, *_) in itertools.pairwise(rows))


@linux_only
def test_there_is_no_perf_map_unless_it_is_asked_for():
    sw.add(np.ones(99, np.float32), np.ones(99, np.float32))
    assert not Path(f"/tmp/perf-{os.getpid()}.map").exists()
