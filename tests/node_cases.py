"""The node cases of the installed onnx package, run and judged as its own test runner would."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from stridewise.onnx import InferenceSession


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)  # of every operator. Older releases' loader gives only the paths of files


def draws(name):
    """Whether the case expects particular numbers from a random stream that ONNX does not define."""
    return name.startswith("test_bernoulli")


def is_disputed(name):
    """Whether the specification's text is silent, and ONNX Runtime, which we follow, fails the case too."""
    return name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def expects_noise(name):
    """Whether the case expects the rounding errors of NumPy's float32 transform, where the exact result is 0."""
    return name in ("test_dft_inverse", "test_dft_inverse_opset19")


def may_fail(name):
    return draws(name) or is_disputed(name) or expects_noise(name)


def value_of(given):
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    return [value_of(each) for each in given] if isinstance(given, list) else given


def check(got, expected, case):
    if isinstance(expected, list) or expected is None:
        assert type(got) is type(expected) and len(got or ()) == len(expected or ())
        for pair in zip(got or (), expected or ()):
            check(*pair, case)
        return
    expected = np.asarray(expected)
    assert isinstance(got, np.ndarray) and got.shape == expected.shape, f"shape {np.shape(got)}, not {expected.shape}"
    if expected.dtype.kind in "OU":
        return np.testing.assert_array_equal(got, expected)
    assert got.dtype == expected.dtype, f"dtype {got.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, expected)
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    wide = complex if expected.dtype.kind == "c" else float
    np.testing.assert_allclose(got.astype(wide), expected.astype(wide), rtol, case.atol)


def outcome(case):
    """Whether the case needs no fallback, and what went wrong, if anything."""
    lowered = True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                session = InferenceSession(case.model, fallback=False)
            except ValueError as error:
                lowered = "fallback=False" not in str(error)
                session = InferenceSession(case.model)
            names = [each.name for each in case.model.graph.input]
            for inputs, expected in case.data_sets:
                check(session.run(None, dict(zip(names, map(value_of, inputs)))), value_of(list(expected)), case)
    except Exception as error:
        return lowered, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return lowered, None
