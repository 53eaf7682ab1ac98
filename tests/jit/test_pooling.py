"""What the battery does not ask of `jit:separable`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw


@pytest.mark.parametrize(("function", "fold"), [(sw.max_pool, np.max), (sw.avg_pool, np.mean)])
@pytest.mark.parametrize(
    ("shape", "kernel"), [((40, 90, 3), (11, 23)), ((1, 9000, 1), (1, 701)), ((9, 30, 70), (5, 9))]
)
def test_a_nan_or_an_outlier_reaches_only_its_own_windows(function, fold, shape, kernel):
    image = np.random.default_rng(0).random(shape, np.float32)
    image[shape[0] // 2, shape[1] // 3, 0], image[0, 1, 0], image[-1, -3, -1] = np.nan, 1e30, np.inf
    expected = fold(sliding_window_view(image.astype(float), kernel, (0, 1)), axis=(-2, -1))
    with sw.config(impls="jit:separable"):
        result = function(image.transpose(2, 0, 1)[None], kernel, stride=1)
    np.testing.assert_allclose(result[0].transpose(1, 2, 0), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "algorithm"),
    [(3, 2, 2, "separable"), (64, 15, 1, "separable"), (128, 2, 2, "uni"), (3, 56, 1, "uni")],
)
def test_few_channels_and_large_windows_are_pooled_axis_by_axis(channels, kernel, stride, algorithm):
    x = np.empty((1, 56, 56, channels), np.float32).transpose(0, 3, 1, 2)
    assert sw.explain(sw.max_pool, x, kernel, stride=stride).chosen.startswith(f"jit:{algorithm}:")


def test_a_window_that_is_nearly_all_padding_takes_no_scratch_memory():
    x = np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3)
    assert (sw.max_pool(x, 2 * 10**8 + 1, stride=1, padding=10**8) == 5).all()
