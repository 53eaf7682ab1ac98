"""Each element-wise function against its formula in float64: at special values, and in ulps over all of float32."""

import math

import numpy as np
import pytest
from helpers import TARGETS, f32

import stridewise as sw

INF, TINY, HUGE = np.inf, float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
erf, erfc = np.vectorize(math.erf, [float]), np.vectorize(math.erfc, [float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gated(gate):
    return lambda x: np.where(x == -INF, 0, x * gate(x))


# The parameters, the formula, and the most ulps that it may be off by.
FUNCTIONS = {
    "relu": ((), lambda x: np.maximum(x, 0), 0),
    "leaky_relu": ((0.25,), lambda x: np.where(x < 0, x / 4, x), 0.5),
    "clip": ((-1, 6), lambda x: np.clip(x, -1, 6), 0),
    "abs": ((), np.abs, 0),
    "negative": ((), np.negative, 0),
    "round": ((), np.rint, 0),
    "sqrt": ((), np.sqrt, 0.5),
    "reciprocal": ((), np.reciprocal, 0.5),
    "exp": ((), np.exp, 2),
    "log": ((), np.log, 2),
    "erf": ((), erf, 4),
    "tanh": ((), np.tanh, 4),
    "sigmoid": ((), sigmoid, 4),
    "elu": ((1.0,), lambda x: np.where(x < 0, np.expm1(x), x), 2),
    "softplus": ((), lambda x: np.logaddexp(x, 0), 4),
    "silu": ((), gated(sigmoid), 4),
    "mish": ((), gated(lambda x: np.tanh(np.logaddexp(x, 0))), 6),
    "gelu": (("none",), gated(lambda x: erfc(-x / math.sqrt(2)) / 2), 10),
    "gelu_tanh": (("tanh",), gated(lambda x: sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))), 8),
    "hardsigmoid": ((), lambda x: np.clip(x / 6 + 0.5, 0, 1), 2),
    "hardswish": ((), gated(lambda x: np.clip(x / 6 + 0.5, 0, 1)), 3),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)
ELTWISE = [target for target in TARGETS if target.primitive == "eltwise"]

SWEEP = np.concatenate(
    [np.arange(0, 2**32, 16411).astype(np.uint32).view(np.float32), np.linspace(-110, 110, 100_001, dtype=np.float32)]
)
SWEEP = SWEEP[np.isfinite(SWEEP)]


def results(name, x):
    for target in ELTWISE:
        if x.dtype == np.float16 and target.implementation.name == "jit:numba":  # which lacks the type
            continue
        with target.forced():
            result = sw.eltwise(name.removesuffix("_tanh"), x, *FUNCTIONS[name][0])
        yield target, result


def exact(name, x):
    with np.errstate(all="ignore"):
        return FUNCTIONS[name][1](x.astype(np.float64))


def unit(name, x, expected):
    """One ulp of the result, or more where the formula itself magnifies a rounding or may flush."""
    size = np.clip(np.nan_to_num(np.abs(expected)), TINY, HUGE)
    if name.startswith("hard"):  # x / 6 + 0.5 cancels near -3
        size = np.where(np.abs(x) <= 3.01, np.maximum(size, 0.5 * np.abs(x) ** (name == "hardswish")), size)
    ulp = 2.0 ** (np.floor(np.log2(size)) - 23)
    if name.startswith("gelu"):  # the tail is the exp of a rounded number
        ulp *= np.where(x < -1, 1 + np.abs(np.log(size)) / 2, 1)
    flushes = name in ("sigmoid", "softplus", "silu", "mish", "gelu", "gelu_tanh")
    return np.where(flushes & (x < -1) & (size < 128 * TINY), 128 * TINY, ulp)


@every_function
def test_error_in_ulps(name):
    expected = exact(name, SWEEP)
    with np.errstate(over="ignore"):
        rounded = expected.astype(np.float32)
    finite = np.isfinite(rounded)
    x, expected, ulp = SWEEP[finite], expected[finite], unit(name, SWEEP, expected)[finite]
    for target, result in results(name, SWEEP):
        np.testing.assert_array_equal(result[~finite], rounded[~finite], str(target))
        errors = np.abs(result[finite] - expected) / ulp
        assert errors.max() <= FUNCTIONS[name][2], f"{target} at {x[errors.argmax()]!r}"


@every_function
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_nan_infinities_and_extremes(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, INF, info.max, info.max / 2, info.tiny, info.smallest_subnormal, 1, 0.5, 2.5, 1e4]
    x = np.array([np.nan, *sizes, *[-size for size in sizes]], dtype)
    with np.errstate(over="ignore"):
        expected = exact(name, x).astype(dtype)
    for target, result in results(name, x):
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, 16 * info.eps, info.smallest_subnormal, err_msg=str(target))


def test_exp_overflows_and_underflows_where_the_exact_result_does():
    x = f32([88.72283, 88.72284, -103.9, -104])
    for target, result in results("exp", x):
        assert np.isfinite(result[0]) and result[1:].tolist() == [INF, 2.0**-149, 0], target
