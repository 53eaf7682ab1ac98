"""NumPy's everyday functions: their errors against a wider type, and their special values and types against NumPy."""

import itertools
import math

import numpy as np
import pytest
from helpers import BITWISE, INTEGERS, NUMPY_DTYPES, TARGETS, is_vector_kernel

import stridewise as sw

# The most ulps that each may be off by.
APPROXIMATED = {
    "exp": 1.2, "exp2": 1.2, "expm1": 2, "sinh": 2, "cosh": 2, "tanh": 3,
    "log": 1.2, "log2": 1.5, "log10": 1.5, "log1p": 2, "arcsinh": 2.5, "arccosh": 2.5, "arctanh": 2.5,
    "sin": 2, "cos": 2, "tan": 3.5, "arcsin": 2.5, "arccos": 1.5, "arctan": 3, "arctan2": 3,
    "cbrt": 1, "hypot": 1.5, "power": 1.3,
}  # fmt: skip
EXACT = (
    "floor", "ceil", "trunc", "sign", "square", "isnan", "isinf", "isfinite", "signbit", "logical_not", "invert",
    "floor_divide", "remainder", "fmod", "fmax", "fmin", "copysign", "logical_and", "logical_or", "logical_xor",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
)  # fmt: skip
ORACLE_ULPS = 0 if np.finfo(np.longdouble).nmant > 52 else 1
"""In float64, on a system that has nothing wider."""
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def specials(dtype):
    if np.dtype(dtype).kind != "f":
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 2**53 - 1, 2**53 + 1, most // 3, most - 1, most, most + 1]
        return np.array([each for size in sizes for each in (size, -size) if least <= each <= most], dtype)
    info = np.finfo(dtype)
    sizes = [0, np.inf, np.nan, info.max, info.max / 2, info.tiny, info.smallest_subnormal, 3 * info.smallest_subnormal]
    sizes += [1, 1 - info.epsneg, 1 + info.eps, 0.1, 0.5, 2, 2.5, 3, 5, 1e4, 1 / info.eps + 1, np.pi / 2, np.pi]
    sizes += [math.log(info.max) + each for each in (-0.001, 0.001, 0.692, 0.694)]
    return np.array([each for size in sizes for each in (size, -size)], dtype)


def samples(dtype, seed, count=6000):
    """Any bits, and more where the functions are mostly used."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    anything = np.frombuffer(random.bytes(count * dtype.itemsize), "uint8" if dtype.kind == "b" else dtype)
    if dtype.kind != "f":
        return (anything >> random.integers(0, 8 * dtype.itemsize, count).astype(anything.dtype)).astype(dtype)
    scaled = [random.uniform(-size, size, count) for size in (1, 4, 1.1 * math.log(np.finfo(dtype).max))]
    sizes = np.exp2(random.uniform(-14, 15 if dtype.itemsize == 2 else 44, count))
    return np.concatenate([anything, *scaled, sizes, 1 + scaled[0] / 50], dtype=dtype)


def arguments(function, dtype):
    """All combinations of the special values, and then samples."""
    grids = np.meshgrid(*[specials(dtype)] * function.nin)
    with np.errstate(invalid="ignore"):
        drawn = [samples(dtype, seed) for seed in range(function.nin)]
        drawn[1:] = [np.concatenate([each, each[::-1]]) for each in drawn[1:]]
        return [np.concatenate([grid.ravel(), np.resize(x, len(drawn[-1]))]) for grid, x in zip(grids, drawn)]


def results(name, *arrays, portable=False, verify=False):
    """Of each vector kernel that this CPU has, and if `portable` of the other implementations too."""
    function = getattr(sw, name)
    for target in TARGETS:
        runs = not target.emulated and (portable or is_vector_kernel(target.implementation.name))
        if runs and target.primitive == ("eltwise", "binary")[len(arrays) - 1] and target.accepts(function, *arrays):
            with target.forced(verify=verify):
                result = function(*arrays)
            yield target, result


def assert_identical(result, expected, arrays, target, signed_zeros=True):
    assert result.dtype == expected.dtype
    same = result == expected
    if result.dtype.kind == "f":
        same &= (np.signbit(result) == np.signbit(expected)) | (not signed_zeros)
        same |= np.isnan(result) & np.isnan(expected)
    at = np.flatnonzero(~same)[:3]
    assert not len(at), f"{target}: {[each[at] for each in arrays]} give {result[at]}, not {expected[at]}"


def assert_within(ulps, name, arrays):
    dtype = arrays[0].dtype
    with np.errstate(all="ignore"):
        truth = getattr(np, name)(*[each.astype(np.longdouble) for each in arrays])
        rounded = truth.astype(dtype)
    plain = np.isfinite(rounded) & (truth != 0)
    exponent = np.maximum(np.frexp(truth[plain])[1] - 1, np.finfo(dtype).minexp) - np.finfo(dtype).nmant
    for target, result in results(name, *arrays):
        assert_identical(result[~plain], rounded[~plain], [each[~plain] for each in arrays], target)
        errors = np.abs(np.ldexp(result[plain] - truth[plain], -exponent))
        worst = [each[plain][errors.argmax()] for each in arrays]
        assert errors.max() <= ulps + ORACLE_ULPS * (dtype.itemsize == 8), f"{target} at {worst}"


@floats
@pytest.mark.parametrize("name", APPROXIMATED)
def test_errors_and_special_values(name, dtype):
    assert_within(APPROXIMATED[name], name, arguments(getattr(np, name), dtype))


@floats
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_arguments_closest_to_multiples_of_half_pi(name, dtype):
    multiples = np.concatenate([np.arange(1, 5000), np.rint(1.01 ** np.arange(800, 3000))]) * np.arccos(
        np.longdouble(0)
    )
    closest_of_all = 16367173 * 2.0**72 if dtype == "float32" else 6381956970095103 * 2.0**797
    assert_within(APPROXIMATED[name], name, [np.append(multiples, [closest_of_all, -closest_of_all]).astype(dtype)])


@floats
def test_powers_whose_logarithm_is_magnified(dtype):
    random = np.random.default_rng(0)
    bases = random.uniform(0.5, 2, 50_000).astype(dtype)
    exponents = random.uniform(-1, 1, len(bases)) * math.log(np.finfo(dtype).max) / np.log(bases)
    assert_within(APPROXIMATED["power"], "power", [bases, exponents.astype(dtype)])


@floats
def test_results_that_users_expect_to_be_exact(dtype):
    whole, tens = np.arange(1, 200), np.arange(11 if dtype == "float32" else 23)
    pairs = [(a, b) for a in range(2, 200) for b in range(4, 54) if a**b < 2 << np.finfo(dtype).nmant]
    for name, given, expected in [
        ("log10", [[10**each for each in tens.tolist()]], tens),
        ("log2", [2.0 ** (whole - 140)], whole - 140),
        ("exp2", [whole - 140], 2.0 ** (whole - 140)),
        ("cbrt", [whole**3], whole),
        ("power", zip(*pairs), [a**b for a, b in pairs]),
        ("hypot", [3 * whole, 4 * whole], 5 * whole),
        ("sin", [[np.pi / 2, -np.pi / 2]], [1, -1]),
        ("cos", [[0, 1e-9, np.pi]], [1, 1, -1]),
        ("arccos", [[1, 0, -1]], [0, np.pi / 2, np.pi]),
        ("arctan", [[1, np.inf]], [np.pi / 4, np.pi / 2]),
    ]:
        arrays = [np.array(each, dtype) for each in given]
        for target, result in results(name, *arrays):
            assert_identical(result, np.array(expected, dtype), arrays, target)


@floats
@pytest.mark.parametrize("name", [*APPROXIMATED, "remainder"])
def test_a_lane_ignores_its_neighbours(name, dtype):
    arrays = arguments(getattr(np, name), dtype)
    order = np.random.default_rng(0).permutation(len(arrays[0]))
    shuffled = [each[order] for each in arrays]
    for (target, result), (_, again) in zip(results(name, *arrays), results(name, *shuffled)):
        assert_identical(again, result[order], shuffled, target)


@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_have_numpys_bits(name):
    function = getattr(np, name)
    divides = name in ("floor_divide", "remainder")
    for dtype in ("float32", "float64", *(INTEGERS if divides else ("int8", "uint64")), "bool"):
        arrays = arguments(function, dtype)
        if name in ("fmax", "fmin"):  # C libraries differ on a signalling NaN
            arrays = [np.where(each != each, np.nan, each) if each.dtype.kind == "f" else each for each in arrays]
        try:
            with np.errstate(all="ignore"):
                expected = function(*arrays)
        except TypeError:
            continue
        for target, result in results(
            name, *arrays, portable=dtype == ("int8" if name in (*BITWISE, "invert") else "float32")
        ):
            assert_identical(result, expected, arrays, target, signed_zeros=name not in ("fmax", "fmin"))


@floats
@pytest.mark.parametrize("name", ["erf", "gelu", "logaddexp"])
def test_the_others_against_the_reference(name, dtype):
    arrays = arguments(np.logaddexp if name == "logaddexp" else np.exp, dtype)
    assert list(results(name, *arrays, portable=True, verify=True))


@pytest.mark.parametrize("name", [*APPROXIMATED, *EXACT, "logaddexp"])
def test_types_are_numpys(name):
    function = getattr(np, name)
    arrays = [np.ones(2, dtype) for dtype in NUMPY_DTYPES]
    for given in itertools.product(arrays, *[[*arrays[::3], 1, 1.0]] * (function.nin - 1)):
        with sw.config(impls="ref:any"), np.errstate(all="ignore"):
            try:
                expected = function(*given)
            except TypeError:
                with pytest.raises(sw.Error):
                    getattr(sw, name)(*given)
            else:
                np.testing.assert_allclose(getattr(sw, name)(*given), expected, 1e-3, 1e-7, strict=True)
