"""Calls from a thread that works with PyTorch run on its OpenMP team."""

import sys

import pytest
import torch
from comparing import compiled, randn
from helpers import run_python

import stridewise as sw
from stridewise.dispatch import settings
from stridewise.graph.running.plan import PartitionPlan

SCENARIO = """
    import ctypes, os, signal, torch
    from concurrent.futures import ThreadPoolExecutor
    from stridewise.jit.runtime import openmp, pool

    def workers():
        return ctypes.c_int64.from_address(pool.address() + pool._HEAD).value

    def product():
        return sw.matmul(x, x).tobytes()

    torch.set_num_threads(3)
    x = torch.randn(300, 300)
    with sw.config(num_threads=1):
        expected = product()
    assert {product() for _ in range(20)} == {expected}
    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(lambda _: product(), range(30))) == {expected}
    graph = sw.compile(lambda a: np.tanh(a @ a) @ a)
    with sw.config(num_threads=1):
        alone = graph(x.numpy()).tobytes()
    assert {graph(x.numpy()).tobytes() for _ in range(5)} == {alone}
    print("on the team", workers())

    tiny = torch.full((10**6,), 1e-39)
    torch.set_flush_denormal(True)
    assert not any(sw.multiply(tiny, 2.0).any() for _ in range(20))
    torch.set_flush_denormal(False)
    assert (tiny * 2).view(torch.int32).all(), "the team has kept the caller's float mode"

    for has_seen_the_fork in (True, False):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            if not has_seen_the_fork:
                openmp._runtime.cache_clear(), pool._team_key.cache_clear(), vars(openmp._thread).clear()
            os._exit(product() != expected or workers() != 2)
        print("forked", os.waitpid(child, 0)[1])

    results = []
    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def member(_):
        results.append(product())
    ctypes.CDLL(None).GOMP_parallel(member, None, 0, 0)
    assert results == [expected] * 3
    print("nested", workers())

    with sw.config(num_threads=5):
        assert product() == expected
    print("more than the team", workers())
"""


@pytest.mark.skipif(sys.platform != "linux" or not torch.backends.openmp.is_available(), reason="needs GOMP_parallel")
def test_workers_are_started_only_where_the_team_cannot_serve():
    lines = run_python(SCENARIO, STRIDEWISE_NUM_THREADS=3).splitlines()
    assert lines == ["on the team 0", "forked 0", "forked 0", "nested 2", "more than the team 4"]


def test_the_backend_follows_pytorchs_count_unless_ours_is_set(monkeypatch):
    ours, counts, run = settings.current().threads, [], PartitionPlan.run

    def counting(plan, inputs, arenas, chosen, record):
        counts.append(chosen.threads)
        return run(plan, inputs, arenas, chosen, record)

    monkeypatch.setattr(PartitionPlan, "run", counting)
    monkeypatch.setattr(settings, "_default_threads", ours)
    function, x, before = compiled(lambda x: (x @ x).relu()), randn(200, 200), torch.get_num_threads()
    try:
        torch.set_num_threads(ours + 1)
        results = [function(x)]
        with sw.config(num_threads=ours):
            results.append(function(x))
        sw.set_config(num_threads=ours)
        results.append(function(x))
    finally:
        torch.set_num_threads(before)
    assert counts == [ours + 1, ours, ours]
    assert all(torch.equal(each, results[0]) for each in results)
