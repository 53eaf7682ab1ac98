"""What `matmul.order` promises the small kernels about a plan's sums is what the planner does. Nothing is compiled."""

import itertools
from random import Random
from unittest import mock

import numpy as np
import pytest

from stridewise.jit import isa as machine
from stridewise.jit.contraction.arithmetic import plain
from stridewise.jit.contraction.factors import Factors
from stridewise.jit.contraction.inner_tile import InnerTile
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


def random_products(isa, l1):
    """What the small kernels ask about each, and the method of its plan."""
    random = Random(0)
    for _ in range(4000):
        dtype = np.dtype(random.choice(["float32", "float64"]))
        rows, columns, depth = [random.choice(SIZES[: random.choice([12, len(SIZES)])]) for _ in range(3)]
        a, b = [
            matrix(shape, dtype, transposed=random.random() < 0.4, gap=random.choice([0, 0, 1000]))
            for shape in ((rows, depth), (depth, columns))
        ]
        if random.random() < 0.1 and rows > 1 and depth > 1:  # overlapping windows
            a = a._replace(steps=(dtype.itemsize,) * 2)
        factors = Factors(a, b, (False, False), copy_to(matrix((rows, columns), dtype)), plain(dtype))
        method = choose_method(product_of(factors, isa, shape=(rows, columns), depth=depth), isa)
        sizes = order.ProductSizes(
            rows=rows, columns=columns, depth=depth, dtype=dtype, lanes=isa.lanes(dtype), l1_bytes=l1
        )
        yield sizes, {"a_steps": a.steps, "b_depth_step": b.steps[0]}, method


def test_sums_are_planned_in_the_order_that_is_promised(cpu):
    chains = inner_products = 0
    for sizes, steps, method in random_products(*cpu):
        dtype, one_pass = sizes.dtype, method.depth_parts == 1 and method.depth_block >= sizes.depth
        if order.is_shallow(sizes) or order.surely_one_chain(sizes, **steps, itemsizes=(dtype.itemsize,) * 2):
            chains += 1
            assert one_pass and not method.reading.by_inner_products, (sizes, steps)
        if order.surely_one_inner_product(sizes, **steps):
            inner_products += 1
            assert one_pass and method.reading.by_inner_products, (sizes, steps)
            width = min(each for each in order.INNER_WIDTHS if each >= order.inner_width(sizes.rows * sizes.columns))
            planned = InnerTile(cpu[0], dtype, rows=method.tile_rows, columns=method.panel)
            assert planned.copies == InnerTile(cpu[0], dtype, rows=1, columns=width).copies, (sizes, steps)
    assert chains > 1000 and inner_products > 100
