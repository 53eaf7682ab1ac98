"""What `matmul.order` promises the small kernels about a plan's sums is what the planner does. Nothing is compiled."""

import itertools
from random import Random
from unittest import mock

import numpy as np
import pytest

from stridewise.jit import isa as machine
from stridewise.jit.contraction.arithmetic import plain
from stridewise.jit.contraction.factors import Factors
from stridewise.jit.matmul import order
from stridewise.jit.matmul.blocking import choose_method
from stridewise.jit.matmul.product import product_of
from stridewise.jit.views import View, copy_to

SIZES = 1, 2, 3, 4, 6, 7, 8, 9, 15, 16, 17, 32, 33, 64, 65, 128, 256, 257, 512, 513, 2047, 2048, 4095, 4096


@pytest.fixture(params=itertools.product((machine.AVX512, machine.AVX2, machine.NEON), (16 << 10, 48 << 10)))
def cpu(request):
    isa, l1 = request.param
    with mock.patch.object(machine, "host_caches", lambda: machine.Caches(l1=l1)):
        yield isa, l1


def matrix(shape, dtype, transposed=False, gap=0):
    strides = (1, shape[0] + gap) if transposed else (shape[1] + gap, 1)
    return View(0, tuple(stride * dtype.itemsize * (size > 1) for size, stride in zip(shape, strides)), dtype)


def planned(isa, a, b, sizes):
    """Whether a plan sums by inner products, and whether in one pass."""
    rows, columns, depth = sizes
    factors = Factors(a, b, (False, False), copy_to(matrix((rows, columns), a.dtype)), plain(a.dtype))
    method = choose_method(product_of(factors, isa, shape=(rows, columns), depth=depth), isa)
    return method.reading.by_inner_products, method.depth_parts == 1 and method.depth_block >= depth


def test_a_sum_that_is_surely_one_chain_is_planned_as_one(cpu):
    (isa, l1), random, promised = cpu, Random(0), 0
    for _ in range(3000):
        dtype = np.dtype(random.choice(["float32", "float64"]))
        rows, columns, depth = sizes = random.choices(SIZES, k=3)
        a = matrix((rows, depth), dtype, transposed=random.random() < 0.3)
        b = matrix((depth, columns), dtype, transposed=random.random() < 0.3, gap=random.choice([0, 0, 1000]))
        if order.surely_one_chain(
            rows=rows, columns=columns, depth=depth,
            b_depth_step=b.steps[0], b_strided=depth > 1 and b.steps[0] != dtype.itemsize,
            dtype=dtype, lanes=isa.lanes(dtype), l1_bytes=l1,
        ):  # fmt: skip
            promised += 1
            assert planned(isa, a, b, sizes) == (False, True), (sizes, a, b)
    assert promised > 500


def test_a_sum_that_is_surely_one_inner_product_is_planned_as_one(cpu):
    (isa, l1), promised = cpu, 0
    for dtype, rows, depth in itertools.product(map(np.dtype, ("float32", "float64")), SIZES, SIZES):
        if order.surely_one_inner_product(depth=depth, dtype=dtype, lanes=isa.lanes(dtype), l1_bytes=l1):
            promised += 1
            a, b = matrix((rows, depth), dtype), matrix((depth, 1), dtype)
            assert planned(isa, a, b, (rows, 1, depth)) == (True, True), (rows, depth, dtype)
    assert promised > 500
