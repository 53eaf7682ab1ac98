"""The tiles and the stores that only certain sizes get, which random problems seldom have."""

import numpy as np
import pytest
from battery import finely_cut
from helpers import assert_everywhere, assert_same, channels_last, integers, needs_vector_isa, on_reference

import stridewise as sw

pytestmark = needs_vector_isa


@pytest.mark.parametrize(("columns", "dtype"), [(3, "float32"), (20, "float32"), (7, "float64"), (10, "int8")])
def test_a_tall_product_of_under_one_panel(columns, dtype):
    a, b = integers((1031, 12), dtype), integers((12, columns), dtype, seed=1)
    assert_everywhere(on_reference(sw.matmul, a, b), sw.matmul, a, b)


@pytest.mark.parametrize(("channels", "stride"), [(128, 2), (256, 1)])
def test_depthwise_pixels_that_share_cache_sets(channels, stride):
    x, w = channels_last(integers((1, channels, 9, 19))), integers((channels, 1, 3, 3), seed=1)
    options = {"bias": integers((channels,)), "stride": stride, "padding": 1, "groups": channels}
    assert_everywhere(on_reference(sw.conv, x, w, **options), sw.conv, x, w, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1},
        {"stride": (1, 2), "padding": [(0, 3), (4, 0)], "padding_mode": "reflect"},
        {"dilation": 2, "padding": 2, "padding_mode": "circular"},
    ],
    ids=str,
)
def test_a_stem_whose_interior_is_read_in_place(options):
    x, w = channels_last(integers((2, 3, 133, 140))), integers((12, 3, 3, 3), seed=1)
    expected = on_reference(sw.conv, x, w, **options)
    with sw.config(impls={"conv": "jit:direct"}):
        for out in (np.ones_like(expected), np.ones(expected.shape, np.float32)):
            sw.conv(x, w, out=out, post_ops=[sw.post.add(out)], **options)
            assert_same(out, expected + 1)


def test_a_result_beyond_the_caches_is_right_in_place_too():
    a, b = integers((9001,)), integers((9001,), seed=1)
    expected = a + b
    with finely_cut():
        assert_same(sw.add(a, b), expected)
        assert_same(sw.add(a, b, out=b), expected)


def test_a_factor_for_each_channel_leaves_the_planes_whole():
    x, factors = np.empty((8, 64, 56, 56), np.float32), np.empty((64, 1, 1), np.float32)
    with sw.config(num_threads=2):
        assert "columns=3136" in sw.explain(sw.multiply, x, factors).plan
