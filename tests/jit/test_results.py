"""A large result may get the memory of an earlier one, and is an ordinary array all the same."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, needs_vector_isa, reals, run_python

import stridewise as sw
from stridewise.jit.runtime.results import LEAST_KEPT

pytestmark = needs_vector_isa


@pytest.fixture(params=["call", "graph"])
def add_one(request):
    if request.param == "call":
        return lambda x: sw.add(x, 1)
    graph = sw.Graph()
    return graph.compile(graph.input(0, "float32", ("rows", 256)) + 1)


@pytest.fixture
def x():
    return reals((LEAST_KEPT // 512, 256))


def test_freed_memory_is_kept_for_the_next_result(add_one, x):
    address = add_one(x).ctypes.data
    numpys = [np.empty_like(x) for _ in range(3)]
    assert add_one(x).ctypes.data == address and address not in [each.ctypes.data for each in numpys]


def test_memory_in_use_is_not_given_out_again(add_one, x):
    rows = []
    for shift in range(12):
        rows.append(add_one(x + shift)[5])
        del rows[: shift % 4 == 3]
    for shift, row in enumerate(rows, 12 - len(rows)):
        assert_same(row, x[5] + shift + 1)


def test_the_result_owns_its_data(add_one, x):
    add_one(x)
    tracemalloc.start()
    try:
        result = add_one(x)
        assert tracemalloc.get_traced_memory()[0] >= x.nbytes
        assert result.ctypes.data % 64 == 0
        assert result.base is None and result.flags == np.empty_like(x).flags
        result.resize(3 * x.size, refcheck=False)
        assert_same(result[: x.size], x.ravel() + 1)
        del result
        assert tracemalloc.get_traced_memory()[0] < x.nbytes
    finally:
        tracemalloc.stop()


def test_little_is_kept_and_results_outlive_the_library():
    run_python("""
import ctypes, numpy as np, stridewise as sw
from stridewise.jit.runtime import results
kept = ctypes.c_int64.from_address(results.recycler() + 8 * results._Recycler._fields.index("kept_bytes"))
x = np.zeros(1 << 20, "float32")
many = [sw.add(x, 1) for _ in range(10)]
del many
assert kept.value == 10 * x.nbytes
last = [sw.add(x[: 1 << 19], 1) for _ in range(3)]
assert kept.value == 8 * x.nbytes, "with those in use, no more than the most that was in use"
many = [sw.add(x, 1) for _ in range(40)]
del many
assert kept.value == 128 << 20
""")
