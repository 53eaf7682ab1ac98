"""Statistics whose obvious formulas lose digits."""

import numpy as np
import pytest
from helpers import assert_everywhere, assert_same, channels_last, reals, results_everywhere

import stridewise as sw


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 18), ("float64", 40)])
def test_a_log_probability_near_zero_keeps_its_digits(dtype, gap):
    x = np.array([[0, -gap, -gap], [5, 5, -np.inf]], dtype)
    for implementation, result in results_everywhere(sw.log_softmax, x):
        np.testing.assert_allclose(result[:, 0], [-2 * np.exp(-gap), -np.log(2)], 1e-5, err_msg=implementation.name)


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1, 5e4), (1e30, 0), (1e-30, 0), (1e-41, 0), (0, 3), (0, 1e30)])
@pytest.mark.parametrize(("channels", "groups"), [(20, 1), (20, 5), (20, 20), (3, 3)])
def test_channels_last_groups_are_normalised_whatever_their_size(factor, offset, channels, groups):
    x, scale = channels_last(reals((2, channels, 9, 11)) * np.float32(factor) + np.float32(offset)), reals((channels,))
    x[1, 0, 0, 0], eps = np.nan, 0 if factor else 1e-5
    grouped = x.astype(float).reshape(2, groups, -1)
    normal = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + eps)
    expected = normal.reshape(x.shape) * scale[:, None, None]
    with sw.config(verify=True):
        assert sw.group_norm(x, scale, groups=groups, eps=eps, out=x) is x
    np.testing.assert_allclose(x, expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("offset", "first"), [(1e6, 1e6), (0, 1e6)], ids=["far_from_zero", "first_is_an_outlier"])
def test_a_large_channels_last_group_keeps_its_variance(offset, first):
    x = channels_last(reals((1, 8, 300, 300)) * np.float32(0.3) + np.float32(offset))
    x[0, :, 0, 0] = first
    grouped = x.astype(float).reshape(2, -1)
    expected = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(sw.group_norm(x, groups=2), expected.reshape(x.shape), 2e-6, 2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_channels_last_groups_have_the_same_bits_by_images_and_by_parts(dtype):
    """Three threads take an image each, and two share them all. The crop keeps the rows from being joined."""
    x, scale = channels_last(reals((3, 21, 40, 37), dtype))[..., 2:], reals((21,), dtype)
    results = []
    for threads, out in ((3, None), (2, None), (2, np.empty(x.shape, dtype))):
        with sw.config(num_threads=threads, verify=True):
            results.append(sw.group_norm(x, scale, scale, groups=3, post_ops=[sw.post.relu()], out=out))
    for result in results[1:]:
        assert_same(result, results[0])


@pytest.mark.parametrize("function", [sw.softmax, sw.log_softmax, sw.layer_norm, sw.rms_norm])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_many_short_lines_keep_apart(function, dtype):
    """They are copied to lie side by side. One line has NaN, and one is huge."""
    x = reals((3, 1201, 7), dtype)[..., :5]
    x[0, 3, 1], x[1, 1200] = np.nan, x[1, 1200] / 8 * np.finfo(dtype).max
    affine = [reals((5,), dtype)] * (function in (sw.layer_norm, sw.rms_norm))
    with sw.config(verify=True):
        for implementation, result in results_everywhere(function, x, *affine):
            assert np.isnan(result).sum() == 5, implementation.name


@pytest.mark.parametrize("shape", [(2, 21, 32, 32), (901, 7, 3)], ids=["aliasing_planes", "few_side_by_side"])
def test_a_softmax_over_channels_that_are_copied(shape):
    x = reals(shape)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    for implementation, result in results_everywhere(sw.softmax, x, axis=1):
        np.testing.assert_allclose(result, expected, 1e-5, err_msg=implementation.name)


@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmin", "l2"])
@pytest.mark.parametrize("axis", [None, (0, 2)])
def test_many_short_rows_in_one_result(op, axis):
    x = np.random.default_rng(0).integers(-99, 99, (2500, 6, 7)).astype("float32")[..., :5]
    with sw.config(impls="ref"):
        expected = sw.reduce(op, x, axis)
    for implementation, result in results_everywhere(sw.reduce, op, x, axis):
        np.testing.assert_allclose(result, expected, 1e-6, err_msg=implementation.name)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_a_search_finds_the_first_extreme_wherever_it_lies(dtype):
    """Row i has its first at column i, and more after it. With NaN, that comes first whatever the others are."""
    x = np.triu(np.ones((300, 300), dtype))
    assert_everywhere(np.arange(300), sw.reduce, "argmax", x, axis=1)
    assert_everywhere(np.arange(300), sw.reduce, "argmin", 1 - x, axis=1)
    if dtype == "float32":
        assert_everywhere(np.arange(300), sw.reduce, "argmax", np.where(x, np.nan, x + np.inf), axis=1)
