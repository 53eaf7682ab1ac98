"""Long batches of tiny products and tall lists of short rows, which have a kernel of their own."""

from random import Random

import numpy as np
import pytest
from battery import check, described
from cases import Case, Post, usual_layout
from families import one_in
from helpers import planned_kernels, vector_targets

import stridewise as sw
from stridewise.jit.matmul.tiny import Tiny

GEMMS = [each for each in vector_targets("matmul") if each.implementation.algorithm.name == "gemm"]
every_gemm = pytest.mark.parametrize(
    "target", [each for each in GEMMS if not each.implementation.isa.extends_for], ids=str
)


def product(a, b, result, dtype="float32", turned=False, fused=False, real=False):
    def dense(shape, turned=False):
        return usual_layout(sw.matmul, shape, dtype, turned)

    tensors = (dense(a), dense(b, turned), *[dense(result[-1:])] * fused)
    return Case(sw.matmul, tensors, {}, (Post("add", dense(result)), Post("relu")) * fused, dense(result), real=real)


def is_tiny(target, case):
    args, kwargs = case.arguments(described(case), case.out)
    return any(isinstance(each, Tiny) for each in planned_kernels(target.implementation, sw.matmul, *args, **kwargs))


@every_gemm
@pytest.mark.parametrize(
    ("a", "b", "result"),
    [((3, 3), (3, 3), (3, 3)), ((4, 4), (4, 4), (4, 4)), ((2, 2), (2, 1), (2, 1)), ((3,), (3, 3), (3,))],
    ids=["3x3", "4x4", "matrix_by_vector", "points"],
)
def test_every_tail_of_the_batch(target, a, b, result):
    for items in range(2048, 2066):
        case = product((items, *a), (items, *b) if len(a) == 2 else b, (items, *result), real=items % 2)
        assert is_tiny(target, case)
        check(target, case)


@every_gemm
def test_any_small_sizes(target, effort):
    random, count, reached = Random(str(target)), effort * (9 if target.emulated else 24), 0
    for _ in range(count):
        rows, columns, depth = (random.choice([1, 2, 2, 3, 3, 4, 5, 8]) for _ in range(3))
        items = random.choice([2048, 2048, 30_000]) + random.randrange(40)
        a, b = random.choice(
            [((items, rows), (items,)), ((items, rows), (items,)), ((items, rows), ()), ((items,), ())]
        )
        dtype = random.choice(["float32", "float32", "float64", "int32", "int64"])
        options = [one_in(random, 2) for _ in range(3)]
        case = product((*a, depth), (*b, depth, columns), (*a, columns), dtype, *options)
        reached += is_tiny(target, case)
        check(target, case)
    assert reached >= count // 3


@every_gemm
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_corners_of_larger_matrices(target, dtype):
    poses = np.random.default_rng(0).integers(-4, 5, (2100, 4, 4)).astype(dtype)
    rotations, points, out = poses[:, :3, :3], poses[::-1, :3, 3:], np.zeros((2100, 4, 1), dtype)
    options = {"post_ops": [sw.post.add(points)], "out": out[:, :3]}
    kernels = planned_kernels(target.implementation, sw.matmul, rotations, points, **options)
    assert any(isinstance(each, Tiny) for each in kernels)
    with target.forced():
        sw.matmul(rotations, points, **options)
    np.testing.assert_array_equal(out[:, :3], rotations @ points + points)
    assert not out[:, 3].any()
