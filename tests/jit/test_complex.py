"""Complex numbers on the vector kernels, beside NumPy. The battery has their layouts, tails and post-ops."""

import numpy as np
import pytest
from helpers import HOST_ISA, TARGETS, assert_same, integers, needs_vector_isa, reals

import stridewise as sw

pytestmark = needs_vector_isa
COMPLEX = "complex64", "complex128"
UNARY = (
    *("abs", "sign", "sqrt", "reciprocal", "square", "round", "isnan", "isinf", "isfinite", "exp", "exp2", "expm1"),
    *("log", "log1p", "log10", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arccosh", "conjugate", "imag"),
)
"""The other hyperbolic functions are these with the parts swapped."""
BINARY = "multiply", "divide", "maximum", "fmin", "less", "greater_equal", "not_equal", "logical_and"


def awkward(dtype):
    """Each pair of parts that lie on a branch cut or near a pole, an overflow or an underflow, or are not finite."""
    info = np.finfo(dtype)
    parts = [0, 5 * info.smallest_subnormal, 1e-20, 1e-5, 0.5, 1 - info.eps, 1, 2, 30, np.log(info.max) + 0.2]
    parts = np.array([*parts, 1e10, 2 * np.sqrt(info.max), info.max, np.inf, np.nan], info.dtype)
    return np.stack(np.meshgrid(*[np.append(parts, -parts)] * 2), axis=-1).view(dtype).ravel()


def kinds(values):
    """Of each part: 0 if it is finite, and else itself."""
    return [np.where(np.isfinite(part), 0, part) for part in (values.real, values.imag)]


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_awkward_numbers(name, dtype):
    z = np.append(awkward(dtype), np.exp(1j * reals((99,))).astype(dtype))
    arguments = (z,) if name in UNARY else (np.tile(z, 20), np.random.default_rng(0).choice(z, 20 * z.size))
    assert sw.explain(getattr(sw, name), *arguments).chosen == f"jit:uni:{HOST_ISA.name}"
    with sw.config(verify=True):
        got = getattr(sw, name)(*arguments)
    with sw.config(impls="ref"):
        expected = getattr(sw, name)(*arguments)
    if name not in ("multiply", "square"):  # whose overflows depend on whether NumPy has multiply-adds
        np.testing.assert_array_equal(kinds(got), kinds(expected))


def test_division_does_not_overflow_before_its_result():
    z = np.array([2.0**100 + 2.0**100 * 1j, 2.0**-100 * (3 + 4j)], "complex64")
    assert_same(sw.divide(z * 2, z), np.array([2, 2], "complex64"))


def test_log1p_of_a_small_number():
    assert sw.log1p(np.array(1e-20 + 1e-30j)) == 1e-20 + 1e-30j


@pytest.mark.parametrize("step", ["abs", "imag", "isnan", "exp"])
def test_a_step_after_an_infinite_sum_verifies(step):
    a, b = reals((4, 5), "complex64"), reals((5, 9), "complex64", seed=1)
    a[1, 2] = np.inf
    with sw.config(verify=True):
        assert not np.isfinite(sw.matmul(a, b)[1]).any()
        assert np.isfinite(sw.matmul(a, b, post_ops=[getattr(sw.post, step)()])[[0, 2, 3]]).all()


def test_a_mean_does_not_overflow_with_its_sum():
    z = np.full(64, 2.0**126 * (1 - 1j), "complex64")
    assert sw.reduce("mean", z) == z[0]


@pytest.mark.parametrize("target", [x for x in TARGETS if ":gemm:" in str(x) and "_" not in str(x)], ids=str)
@pytest.mark.parametrize("types", [("complex64",) * 2, ("float32", "complex64"), ("complex128", "int16")], ids=str)
def test_products_with_either_factor_real(target, types):
    """By packed panels, by inner products, and transposed."""
    for rows, depth, columns, order in (20, 300, 37, "F"), (2, 70, 9, "F"), (40, 70, 1, "C"):
        a, b = integers((rows, depth), types[0]), np.asarray(integers((depth, columns), types[1], seed=1), order=order)
        with target.forced():
            assert_same(sw.matmul(a, b), a @ b)


@pytest.mark.parametrize("types", [("complex64",) * 2, ("float32", "complex64"), ("complex64", "float64")], ids=str)
def test_a_long_filter_goes_by_transforms_and_keeps_a_nan_to_its_windows(types):
    x, taps = reals((2, 20_000), types[0]), reals((300,), types[1], seed=1)
    x[1, 777] = np.nan
    assert ":fft:" in sw.explain(sw.conv, x[:, None], taps[None, None]).chosen
    got, expected = sw.conv(x[:, None], taps[None, None])[:, 0], [np.convolve(x, taps[::-1], "valid") for x in x]
    np.testing.assert_allclose(got, expected, atol=2e-4)
