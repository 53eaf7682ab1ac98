"""Prepared primitives: fixed descriptors and implementation, any values."""

import numpy as np
import pytest
from helpers import assert_same, f32, integers, on_reference

import stridewise as sw

pytestmark = pytest.mark.parametrize("impls", ["", "ref"], ids=["default", "ref"])


@pytest.fixture(autouse=True)
def configured(impls):
    with sw.config(impls=impls):
        yield


def test_other_values_are_honoured():
    x, w, bias, out = integers((1, 4, 9)), integers((6, 4, 3)), integers((6,)), np.empty((1, 6, 9), np.float32)
    prepared = sw.prepare(sw.conv, x, w, bias, padding=1, out=out)
    assert prepared.impl == sw.explain(sw.conv, x, w, bias, padding=1, out=out).chosen
    for shift in range(3):
        tensors = x + shift, w - shift, bias * shift
        expected = on_reference(sw.conv, *tensors, padding=1)
        assert prepared(*tensors, out=out) is out
        assert_same(out, expected)
        assert_same(prepared(*tensors), expected)


def test_preparing_writes_nothing():
    x, out = integers((3, 3)), np.full((3, 3), 7, np.float32)
    sw.prepare(sw.add, x, x, out=out)
    assert (out == 7).all()


def test_descriptors_stand_in_for_tensors():
    a, b = integers((5, 7)), integers((9, 7)).T
    of = sw.MemoryDesc.of
    prepared = sw.prepare(
        sw.matmul, of(a), of(b), out=sw.MemoryDesc((5, 9), "float32"), post_ops=[sw.post.add(of(b[0]))]
    )
    assert_same(prepared(a, b, b[1]), a @ b + b[1])
    with pytest.raises(TypeError, match=r"post_ops\[0\] is a MemoryDesc"):
        prepared(a, b)


def test_without_out_it_allocates_even_if_prepared_with_gaps():
    x, out = integers((5, 7)), np.zeros((5, 20), np.float32)[::-1, :14:2]
    prepared = sw.prepare(sw.add, x, x, out=out)
    for _ in range(3):
        assert_same(prepared(x, x, out=out), 2 * x)
        result = prepared(x, x)
        assert_same(result, 2 * x)
        assert not np.shares_memory(result, out)


@pytest.mark.parametrize("prepared_with", [sw.constant, np.array])
def test_constants_and_arrays_can_replace_each_other(prepared_with):
    a, w = integers((20, 30)), integers((30, 40))
    prepared = sw.prepare(sw.matmul, a, prepared_with(w))
    for shift, kind in enumerate([sw.constant, sw.constant, np.array, np.array, sw.constant]):
        assert_same(prepared(a, kind(w + shift)), a @ (w + shift))


def test_post_op_tensors_follow_and_default_to_the_prepared_ones_by_reference():
    a, first, second = integers((4, 4)), integers((4,), seed=1), integers((4, 1), seed=2)
    prepared = sw.prepare(
        sw.matmul, a, a, None, post_ops=[sw.post.add(first), sw.post.relu(), sw.post.multiply(second)]
    )
    for _ in range(2):
        first += 1
        assert_same(prepared(a, a), np.maximum(a @ a + first, 0) * second)
        assert_same(prepared(a, a, -first), np.maximum(a @ a - first, 0) * second)
        assert_same(prepared(a, a, first, -second), np.maximum(a @ a + first, 0) * -second)


def test_python_scalars_are_values_too():
    x = f32([1, 2])
    prepared = sw.prepare(sw.binary, "multiply", x, 2.0)
    for scalar in (2.0, 3.0, 4, np.inf):
        assert_same(prepared(x, scalar), x * scalar)
    with pytest.raises(ValueError, match="Python complex"):
        prepared(x, 1j)


def test_other_descriptors_are_refused():
    x, out = integers((4, 4)), np.full((4, 4), 7, np.float32)
    prepared = sw.prepare(sw.add, x, x)
    prepared(x, x), prepared(x, x)
    for other in (x.T, x[:3], x[0], x[None], x.view(np.int32), np.broadcast_to(x[0], (4, 4)), 1.0):
        with pytest.raises(sw.Error, match=r"^b is .* prepared for MemoryDesc\(\(4, 4\)"):
            prepared(x, other, out=out)
    with pytest.raises(sw.Error, match=r"^out is"):
        prepared(x, x, out=out.T)
    for tensors in [(), (x,), (x, x, x)]:
        with pytest.raises(TypeError, match="takes a, b"):
            prepared(*tensors, out=out)
    assert (out == 7).all()


def test_overlap_is_judged_on_each_call():
    a = integers((20, 20))
    prepared, expected = sw.prepare(sw.matmul, a, a), a @ a
    prepared(a, a, out=np.empty_like(a))
    assert_same(prepared(a, a, out=a), expected)


def test_it_keeps_its_implementation_and_follows_the_other_settings(log):
    a = integers((90, 90))
    prepared = sw.prepare(sw.matmul, a, a)
    name = prepared.impl
    prepared(a, a), prepared(a, a)
    with sw.config(impls="jit:numba", verbose=1, num_threads=5):
        assert_same(prepared(a, a), a @ a)
    prepared(a, a)
    (line,) = log()
    assert f",exec,cpu,matmul,{name}," in line
    assert prepared.impl == name


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64"])
def test_python_integers_compare_by_value(dtype):
    x = np.array([0, 1, np.iinfo(dtype).max], dtype)
    right, left = sw.prepare(sw.less, x, 2**70), sw.prepare(sw.equal, 1, x)
    fused = sw.prepare(sw.maximum, x, x, post_ops=[sw.post.greater(-(2**70), reverse=True)])
    for number in (1, 256, -1, 1, 2**63, 2**64, -(10**400)):
        assert right(x, number).tolist() == [each < number for each in x.tolist()]
        assert left(number, x).tolist() == [number == each for each in x.tolist()]
        assert fused(x, x, number).tolist() == [number > each for each in x.tolist()]
    assert fused(x, x).tolist() == [False] * 3
    assert sw.prepare(sw.less, 1, 2)(2**70, 2**71)
    with pytest.raises(OverflowError, match=dtype):
        sw.prepare(sw.add, x, 1, post_ops=[sw.post.less(2**70)])(x, 2**70)
