"""The kernels of the normalisations' gradients on values that small integers and unit normals do not reach."""

import numpy as np
import pytest
from helpers import accepting, channels_last, reals

import stridewise as sw

_VALUES = {
    "far from zero": (1e-2, 300, 1),
    "huge": (1e25, 0, 1e10),
    "tiny": (1e-20, 0, 1e-18),
    "constant": (0, 7.3, 1),
    "not finite": (1, 0, 1),
}
"""The deviation and the mean of x, and the size of its gradient."""


@pytest.mark.parametrize("kind", _VALUES)
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_they_stay_within_their_bounds(kind, layout):
    (deviation, mean, size), shape = _VALUES[kind], (3, 12, 5, 37)
    x, grad, scale = layout(reals(shape) * deviation + mean), layout(reals(shape, seed=1) * size), reals((12,))
    if kind == "not finite":
        x[0, 0, 0, 0], grad[1, 5, 2, 3], grad[2, 11, 0, 1] = np.nan, np.inf, np.nan
    statistics, eps = sw.batch_statistics(x), {"eps": 0.0 if kind == "tiny" else 1e-5}
    calls = [
        (sw.batch_statistics, (x,), {}),
        (sw.backward.batch_norm_weights, (grad, x, *statistics), eps),
        (sw.backward.batch_norm_data, (grad, x, *statistics, scale, scale, scale), eps),
        (sw.backward.group_norm_weights, (grad, x), eps | {"groups": 4}),
        (sw.backward.group_norm_data, (grad, x, scale), eps | {"groups": 4}),
        (sw.backward.layer_norm_weights, (grad, x), eps),
        (sw.backward.layer_norm_data, (grad, x, reals((37,))), eps),
        (sw.backward.rms_norm_data, (grad, x), eps),
    ]
    for function, tensors, options in calls:
        with accepting(function, *tensors, **options)[0].forced(verify=True):
            result = function(*tensors, **options)
        assert np.isfinite(result).all() == (kind != "not finite") or kind in ("huge", "tiny")


@pytest.mark.parametrize(("offset", "first"), [(1e6, 1e6), (0, 1e6)], ids=["far_from_zero", "first_is_an_outlier"])
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_a_variance_survives_a_large_mean(layout, offset, first):
    x = layout(reals((2, 4, 101, 103)) * np.float32(0.3) + np.float32(offset))
    x[:, :, 0, 0], grad = first, layout(reals(x.shape, seed=1))
    np.testing.assert_allclose(sw.batch_statistics(x)[1], x.astype(float).var((0, 2, 3)), 1e-6)
    for function, options in (sw.backward.group_norm, {"groups": 2}), (sw.backward.layer_norm, {"axis": 2}):
        with sw.config(impls="ref"):
            expected = function(grad, x, **options)
        for got, wanted in zip(function(grad, x, **options), expected):
            np.testing.assert_allclose(got, wanted, 0, 2e-6 * abs(wanted).max())


def test_verification_catches_a_variance_that_was_rounded_away():
    def by_squares(x):
        mean, mean_square = [each.cumsum(0)[-1] / len(x) for each in (x.astype(float), x.astype(float) ** 2)]
        return np.array([mean, mean_square - mean**2], x.dtype)

    with sw.register("batch_statistics", "mine:squares", by_squares), sw.config(verify=True):
        sw.batch_statistics(x := reals((20000, 2)))
        with pytest.raises(sw.VerificationError):
            sw.batch_statistics(x + np.float32(1e6))


@pytest.mark.parametrize("shape", [(0, 20), (4, 0)])
def test_empty_tensors(shape):
    of_x, of_scale, of_bias = sw.backward.layer_norm(x := reals(shape), x)
    assert of_x.shape == shape and of_scale.tolist() == of_bias.tolist() == [0] * shape[1]
    table = sw.backward.embedding(x, np.zeros(shape[0], int), 3)
    assert table.shape == (3, shape[1]) and not table.any()


def test_a_repeated_call_still_checks_its_indices():
    grad, indices, out = reals((4, 20)), np.arange(4), np.ones((5, 20), "f")
    for _ in range(3):
        expected = sw.backward.embedding(grad, indices, 5, out=out).copy()
    indices[2] = 5
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        sw.backward.embedding(grad * 2, indices, 5, out=out)
    np.testing.assert_array_equal(out, expected)


def test_element_wise_work_joins_a_gradient_in_a_compiled_function():
    def gradients(grad, x):
        of_x, of_scale, _ = sw.backward.layer_norm(grad, x, x[0, :1])
        return of_x * np.tanh(x) + grad * x, of_scale, *sw.backward.batch_norm(grad, x)

    tensors, compiled = (reals((9, 40)), reals((9, 40), seed=1)), sw.compile(gradients)
    for got, expected in zip(compiled(*tensors), gradients(*tensors), strict=True):
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True)
    assert "backward.layer_norm_data + " in str(compiled.explain(*tensors))
