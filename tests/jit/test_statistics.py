"""Statistics whose obvious formulas lose digits."""

import numpy as np
import pytest
from helpers import assert_same, channels_last, reals, results_everywhere

import stridewise as sw


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 18), ("float64", 40)])
def test_a_log_probability_near_zero_keeps_its_digits(dtype, gap):
    x = np.array([[0, -gap, -gap], [5, 5, -np.inf]], dtype)
    for implementation, result in results_everywhere(sw.log_softmax, x):
        np.testing.assert_allclose(result[:, 0], [-2 * np.exp(-gap), -np.log(2)], 1e-5, err_msg=implementation.name)


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1, 5e4), (1e30, 0), (1e-30, 0), (1e-41, 0), (0, 3), (0, 1e30)])
@pytest.mark.parametrize("groups", [1, 5, 20])
def test_channels_last_groups_are_normalised_whatever_their_size(factor, offset, groups):
    x, scale = channels_last(reals((2, 20, 9, 11)) * np.float32(factor) + np.float32(offset)), reals((20,))
    x[1, 0, 0, 0], eps = np.nan, 0 if factor else 1e-5
    grouped = x.astype(float).reshape(2, groups, -1)
    normal = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + eps)
    expected = normal.reshape(x.shape) * scale[:, None, None]
    with sw.config(verify=True):
        assert sw.group_norm(x, scale, groups=groups, eps=eps, out=x) is x
    np.testing.assert_allclose(x, expected, 1e-5, 1e-5)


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
