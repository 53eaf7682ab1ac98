"""Special values, accuracy, wrapping and narrowing, on every implementation."""

import numpy as np
import pytest
from helpers import (
    BFLOAT16,
    COMPARISONS,
    OPERATIONS,
    assert_everywhere,
    f32,
    on_reference,
    reals,
    results_everywhere,
)

import stridewise as sw

NAN, INF = np.nan, np.inf
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])
UNARY = [
    sw.post.relu(),
    sw.post.clip(-1, 6),
    sw.post.sigmoid(),
    sw.post.tanh(),
    sw.post.gelu(),
    sw.post.gelu("tanh"),
]


def special(dtype):
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1 + info.eps, 2, 2.5, 3, 100, 2**24, info.max, INF]
    return np.array([NAN, *positive, *np.negative(positive)], dtype)


def assert_close_everywhere(expected, ulps, function, *args, **kwargs):
    """NaN and infinities must match. Results too small to be normal may be flushed."""
    info = np.finfo(expected.dtype)
    for implementation, result in results_everywhere(function, *args, **kwargs):
        assert result.dtype == expected.dtype
        with np.errstate(all="ignore"):
            close = np.abs(result - expected) <= ulps * info.eps * np.abs(expected) + 64 * info.tiny
        wrong = ~np.where(np.isfinite(expected), close, (result == expected) | np.isnan(result) & np.isnan(expected))
        assert not wrong.any(), f"{implementation.name} at {np.argwhere(wrong)[:3]}: {result[wrong]} {expected[wrong]}"


@floats
@pytest.mark.parametrize("op", [op for op in OPERATIONS if op != "power"])
def test_binary_on_every_pair_of_special_values(op, dtype):
    a, b = np.meshgrid(special(dtype), special(dtype))
    with np.errstate(all="ignore"):
        expected = getattr(np, op)(a, b)
    assert_everywhere(expected, sw.binary, op, a, b)


@floats
def test_power_on_every_pair_of_special_values(dtype):
    a, b = np.meshgrid(special(dtype), special(dtype))
    with np.errstate(all="ignore"):
        expected = np.power(a.astype(np.float64), b.astype(np.float64)).astype(dtype)
    assert_close_everywhere(expected, 8, sw.power, a, b)


@floats
def test_a_scalar_exponent_acts_like_an_array_of_it(dtype):
    x = special(dtype)
    for exponent in (0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -0.5):
        assert_close_everywhere(on_reference(sw.power, x, np.full_like(x, exponent)), 8, sw.power, x, exponent)


@floats
def test_power_is_accurate_where_it_magnifies_errors(dtype):
    bases = np.exp(reals((4000,), dtype) * np.repeat([5, 0.001], 2000)).astype(dtype)
    exponents = (np.linspace(-0.95, 0.95, 4000) * np.log(np.finfo(dtype).max) / np.log(bases)).astype(dtype)
    expected = np.power(bases.astype(np.float64), exponents.astype(np.float64)).astype(dtype)
    assert_close_everywhere(expected, 8, sw.power, bases, exponents)


@floats
@pytest.mark.parametrize("post_op", UNARY, ids=repr)
def test_post_ops_over_the_whole_range(post_op, dtype):
    info = np.finfo(dtype)
    magnitudes = np.geomspace(float(info.tiny), float(info.max) / 2, 3000)
    x = np.concatenate([special(dtype), magnitudes, -magnitudes, np.linspace(-120, 120, 9001)]).astype(dtype)
    expected = on_reference(sw.multiply, x, 1, post_ops=[post_op])
    # Far to the left gelu is the exponential of a large number, which magnifies that number's rounding.
    ulps = 8 + 4 * np.clip(x, -40, 0) ** 2 * ("gelu" in repr(post_op))
    assert_close_everywhere(expected, ulps, sw.multiply, x, 1, post_ops=[post_op])


@pytest.mark.parametrize("post_op", UNARY, ids=repr)
def test_post_ops_of_a_product_on_special_values(post_op):
    x, one = special("float32"), np.ones((1, 1), np.float32)
    expected = on_reference(sw.multiply, x, 1, post_ops=[post_op])
    assert np.isnan(expected[0])
    assert_close_everywhere(expected[None], 64, sw.matmul, one, x[None], post_ops=[post_op])


def test_limits_of_the_smooth_post_ops():
    x = f32([-INF, -1e30, 0, 1e30, INF, NAN])
    assert_everywhere([0, 0, 0.5, 1, 1, NAN], sw.multiply, x, 1, post_ops=[sw.post.sigmoid()])
    assert_everywhere([-1, -1, 0, 1, 1, NAN], sw.multiply, x, 1, post_ops=[sw.post.tanh()])
    assert_everywhere([0, 0, 1e30, INF, NAN], sw.multiply, x[1:], 1, post_ops=[sw.post.gelu()])


def test_clip_with_open_crossed_and_nan_bounds():
    x = special("float32")
    for low, high in [(None, 1), (0, None), (None, None), (3, 2), (NAN, 1), (0, NAN), (-1e300, 1e300)]:
        with np.errstate(over="ignore"):
            expected = np.minimum(np.maximum(x, -INF if low is None else low), INF if high is None else high)
        assert_everywhere(expected, sw.multiply, x, 1, post_ops=[sw.post.clip(low, high)])


def test_zero_times_infinity_is_nan_in_a_sum():
    assert_everywhere([[NAN, INF]], sw.matmul, f32([[INF, 1]]), f32([[0, 1], [1, 1]]))
    assert_everywhere([[[NAN, INF]]], sw.conv, f32([[[INF, 1, INF]]]), f32([[[0, 1]]]))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("add", "int8"), ("subtract", "uint16"), ("multiply", "int64"), ("maximum", "uint64"), ("power", "uint32")],
)
def test_integers_wrap_as_numpys_do(op, dtype):
    a, b = reals((75,), dtype), reals((75,), dtype, seed=1)
    assert_everywhere(getattr(np, op)(a, b), sw.binary, op, a, b)


def test_each_integer_step_wraps_before_the_next():
    x = np.int8([100, -100, 1])
    assert_everywhere(np.int8([0, 56, 2]), sw.add, x, x, post_ops=[sw.post.relu()])


def test_integer_division_by_zero_gives_floats():
    assert_everywhere(np.array([INF, NAN, -INF, 3.5]), sw.divide, np.int32([1, 0, -1, 7]), np.int32([0, 0, 0, 2]))


@pytest.mark.parametrize("op", COMPARISONS[::2])
def test_int64_and_uint64_compare_exactly(op):
    a, b = np.int64([-1, 2**63 - 1, 2**53 + 1, 5]), np.uint64([2**64 - 1, 2**63, 2**53, 5])
    assert_everywhere(getattr(np, op)(a, b), sw.binary, op, a, b)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_narrowing_rounds_half_to_even_and_saturates(dtype):
    x = f32([0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, 255.5, -129, 2**31, -(2**31), 2**63, 2**64, 1e30, -1e30])
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    expected = np.array([*[min(max(round(float(value)), least), most) for value in x], most, least, 0], dtype)
    x = np.append(x, f32([INF, -INF, NAN]))
    assert_everywhere(expected, sw.matmul, f32([1]), x[None], out_dtype=dtype)


def test_out_dtype_saturates_integers_where_out_alone_wraps():
    a, b = np.int32([1]), np.int32([[300, -300, 7]])
    assert_everywhere(np.int8([127, -128, 7]), sw.matmul, a, b, out_dtype="int8")
    assert_everywhere(np.int8([44, -44, 7]), sw.matmul, a, b, out=np.empty(3, np.int8))


def test_out_dtype_does_not_widen_the_accumulator():
    a = f32([1 + 2**-12])
    assert_everywhere(np.array(a[0] * a[0], np.float64), sw.matmul, a, a, out_dtype="float64")


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_every_16_bit_float_is_read_and_rounded_correctly(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * np.float32(1.5)).astype(dtype)
        assert_everywhere(expected, sw.multiply, x, 1.5)


@pytest.mark.parametrize("dtype", ["float64", "int32", "uint32", "int64", "uint64"])
def test_wide_values_are_rounded_to_bfloat16_once(dtype):
    """Just beside a tie, where float32 or float64 would round onto it."""
    half = 2 ** {"float64": 40, "int32": 22, "uint32": 23, "int64": 54, "uint64": 55}[dtype]
    ties = {257 * half: (256, 256, 258), 259 * half: (258, 260, 260)}
    pairs = [(tie + offset, near[offset + 1] * half) for tie, near in ties.items() for offset in (-1, 0, 1)]
    pairs += [(0, 0), (3, 3)] + [(-value, -rounded) for value, rounded in pairs if dtype[0] != "u"]
    values, expected = zip(*pairs)
    assert_everywhere(np.array(expected, float).astype(BFLOAT16), sw.reorder, np.array(values, dtype), dtype=BFLOAT16)


def test_post_ops_round_once():
    x = np.float16([2048, 60000])
    assert_everywhere(np.float16([1, 1]), sw.add, x, 1, post_ops=[sw.post.subtract(x)])


def test_a_long_sum_stays_accurate():
    a = np.full(1 << 20, 0.1, np.float32)
    for implementation, result in results_everywhere(sw.matmul, a, np.ones_like(a)):
        assert result == pytest.approx(a.sum(dtype=np.float64), rel=1e-4), implementation.name
