"""Verification must catch a wrong result, say what to do about it, and never blame a right one."""

import numpy as np
import pytest
from helpers import accepting, assert_same, f32, integers, needs_vector_isa, on_reference, reals

import stridewise as sw
from stridewise.dispatch.executable import Executable

NAN, INF = np.nan, np.inf


@pytest.fixture
def corrupt(monkeypatch):
    """A function that makes each later run end with one element changed. Verification is on."""
    run = Executable.run

    def install(position, change):
        def faulty(self, operands, out):
            result = run(self, operands, out)
            result[position] = change(result[position])
            return result

        monkeypatch.setattr(Executable, "run", faulty)

    with sw.config(verify=True):
        yield install


def test_the_message_has_the_line_the_element_and_the_way_out(corrupt, environment):
    a, b = np.ones((3, 4), np.float32), np.ones((4, 5), np.float32)
    name = sw.explain(sw.matmul, a, b).chosen
    corrupt((2, 1), lambda value: value + 1)
    with pytest.raises(sw.VerificationError) as raised:
        sw.matmul(a, b)
    message = str(raised.value)
    assert f"stridewise_verbose,v1,primitive,exec,cpu,matmul,{name},undef," in message
    assert ",3x4:4x5," in message
    assert "worst element (2, 1): got 5.0, expected 4.0" in message
    variable, value = message.split()[-1].split("=")
    environment(**{variable: value})
    assert name not in sw.implementations("matmul")


@pytest.mark.parametrize(
    "change",
    [lambda value: value * 1.001, lambda value: NAN, lambda value: INF, lambda value: 0],
    ids=["slightly", "nan", "inf", "zero"],
)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [(sw.add, [(9, 20), (20,)]), (sw.matmul, [(9, 64), (64, 20)]), (sw.conv, [(1, 8, 9), (4, 8, 3)])],
)
def test_one_wrong_element_is_caught(corrupt, function, shapes, change):
    operands = [np.abs(reals(shape)) for shape in shapes]
    corrupt((-1,) * len(shapes[0]), change)
    with pytest.raises(sw.VerificationError, match="on 1 element"):
        function(*operands, post_ops=[sw.post.relu()])


def test_each_element_has_its_own_bound(corrupt):
    a, b = np.abs(reals((4, 16))), np.abs(reals((16, 5)))
    a[0] *= 1e12
    a[1] *= 1e-12
    corrupt((1, 3), lambda value: value * 1.001)
    with pytest.raises(sw.VerificationError, match=r"\(1, 3\)"):
        sw.matmul(a, b)


def test_exact_operations_get_no_slack(corrupt):
    corrupt(0, lambda value: np.nextafter(value, np.float32(INF)))
    with pytest.raises(sw.VerificationError):
        sw.add(reals((5,)), reals((5,)))
    corrupt(0, lambda value: value ^ 1)
    with pytest.raises(sw.VerificationError):
        sw.matmul(reals((5, 3), "int64"), reals((3,), "int64"))


def test_a_dropped_nan_is_caught(corrupt):
    corrupt(0, lambda value: 0)
    with pytest.raises(sw.VerificationError, match="expected nan"):
        sw.matmul(f32([[NAN, 1], [1, 1]]), f32([1, 1]), post_ops=[sw.post.relu()])


def test_the_position_is_in_the_callers_shape_and_beyond_the_first_piece(corrupt):
    corrupt((599, 3), lambda value: value + 1)
    with pytest.raises(sw.VerificationError, match=r"\(599, 3\)"):
        sw.matmul(integers((2,)), integers((600, 2, 600)))


@pytest.mark.parametrize("in_place", [False, True])
def test_out_is_left_as_it_was(corrupt, in_place):
    a = reals((5, 7))
    out = a if in_place else np.full_like(a, 7)
    before = out.copy()
    corrupt((1, 1), lambda value: value + 1)
    with pytest.raises(sw.VerificationError):
        sw.add(a, 1, out=out)
    assert_same(out, before)


def test_a_prepared_primitive_verifies_when_the_call_asks(corrupt):
    a = reals((5, 7))
    with sw.config(verify=False):
        prepared = sw.prepare(sw.add, a, a)
        prepared(a, a), prepared(a, a)
    corrupt((1, 1), lambda value: value + 1)
    with pytest.raises(sw.VerificationError):
        prepared(a, a)


def test_verified_work_in_place_happens_once():
    a = integers((5, 7))
    expected = a + 1
    with sw.config(verify=True):
        sw.add(a, 1, out=a)
    assert_same(a, expected)


def cancelling():
    a = reals((9, 40)) * 1e4
    return np.hstack([a, -a[:, ::-1]]), np.ones((80, 21), np.float32)


def non_finite():
    a, b = reals((9, 40)), reals((40, 21), seed=1)
    a[0, 3], a[1, 5], a[2, :2], b[7, 20] = NAN, INF, (INF, -INF), -INF
    return a, b


def overflowing_midway():
    return np.tile(f32([3e38, 3e38, -3e38, -3e38]), (9, 10)), np.ones((40, 21), np.float32)


def underflowing():
    return reals((9, 40)) * 1e-22, reals((40, 21), seed=1) * 1e-22


def near_a_tie():
    return np.full((9, 50), 0.01, np.float32), np.tile(np.arange(21, dtype=np.float32), (50, 1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"post_ops": [sw.post.greater(0.5)]},
        {"post_ops": [sw.post.equal(0), sw.post.multiply(3.0)]},
        {"post_ops": [sw.post.divide(1, reverse=True)]},
        {"post_ops": [sw.post.gelu(), sw.post.power(2)]},
        {"out_dtype": "int8"},
        {"out_dtype": "float16"},
    ],
    ids=str,
)
def test_no_false_alarms(options):
    for make in (cancelling, non_finite, overflowing_midway, underflowing, near_a_tie):
        a, b = make()
        expected = on_reference(sw.matmul, a, b, **options)
        for target in accepting(sw.matmul, a, b, **options):
            with target.forced(verify=True):
                result = sw.matmul(a, b, **options)
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)


def test_an_infinite_weight_over_padding_is_left_open():
    x, w = np.ones((1, 1, 5), np.float32), f32([[[INF, 1, 1]]])
    for target in accepting(sw.conv, x, w, padding=1):
        with target.forced(verify=True):
            assert (sw.conv(x, w, padding=1)[..., 1:] == INF).all()


@needs_vector_isa
@pytest.mark.parametrize("out_dtype", [None, "uint16"])
def test_rounding_may_decide_whether_a_negative_base_has_a_whole_exponent(out_dtype):
    # Whatever the order of the sum, some row rounds the fraction away.
    a, b = f32([np.roll([1e4, 4.0002, -1e4], shift) for shift in range(3)]), np.ones((3, 1), np.float32)
    with sw.config(impls="jit:gemm", verify=True):
        result = sw.matmul(a, b, post_ops=[sw.post.power(np.float32([-2]), reverse=True)], out_dtype=out_dtype)
    assert 16 in result
