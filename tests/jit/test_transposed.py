"""The algorithms for transposed convolutions, at sizes where they cut the work into many boxes."""

import numpy as np
import pytest
from battery import finely_cut
from helpers import assert_same, channels_last, integers, needs_vector_isa, on_reference, reals

import stridewise as sw

pytestmark = needs_vector_isa

CUT = {
    "halos on both axes": ((2, 5, 21, 38), (5, 3, 7, 4), {"stride": 2, "padding": (3, 1), "output_padding": 1}),
    "a hop in the hundreds": ((1, 18, 40), (18, 1, 600), {"stride": 150, "padding": 300}),
    "gaps between patches": ((1, 6, 9, 30), (6, 4, 2, 1), {"stride": 3, "output_padding": 2, "groups": 2}),
    "dilated, with inputs cut off": ((1, 4, 90), (4, 5, 3), {"dilation": 3, "padding": [(5, 40)]}),
    "spare filters in a block": ((3, 20, 1, 1), (20, 35, 4, 4), {}),
}


@pytest.mark.parametrize("name", CUT)
def test_overlap_add_is_exact_and_its_boxes_do_not_change_the_bits(name):
    x_shape, w_shape, options = CUT[name]
    whole_numbers, fractions = [(make(x_shape), make(w_shape)) for make in (integers, reals)]
    with sw.config(impls={"conv_transpose": "jit:overlap_add"}, num_threads=1):
        alone = sw.conv_transpose(*fractions, **options)
    with finely_cut(), sw.config(impls={"conv_transpose": "jit:overlap_add"}, num_threads=5):
        assert_same(sw.conv_transpose(*fractions, **options), alone)
        exact = sw.conv_transpose(*whole_numbers, **options)
    assert_same(exact, on_reference(sw.conv_transpose, *whole_numbers, **options))


@pytest.mark.parametrize("algorithm", ["winograd", "overlap_add", "phases"])
@pytest.mark.parametrize("outlier", [np.nan, 1e12])
def test_an_outlier_reaches_only_its_patch(algorithm, outlier):
    x, w = channels_last(reals((1, 16, 13, 14))), reals((16, 5, 3, 3), seed=1)
    with sw.config(impls={"conv_transpose": f"jit:{algorithm}"}, verify=True):
        before = sw.conv_transpose(x, w, padding=1)
        x[0, 3, 6, 8] = outlier
        changed = ~np.isclose(sw.conv_transpose(x, w, padding=1), before, rtol=0, atol=1e-3)
    assert changed[..., 5:8, 7:10].all()
    assert changed.sum() == w[0].size


def test_one_constant_serves_a_convolution_and_its_transpose():
    x, w = reals((1, 16, 12, 12)), reals((16, 16, 3, 3), seed=1)
    constant = sw.constant(w)
    for function in (sw.conv, sw.conv_transpose):
        with sw.config(impls={function.__name__: "jit:winograd"}):
            result = function(x, constant)
        np.testing.assert_allclose(result, on_reference(function, x, w), atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "x_shape", "w_shape", "options"),
    [
        ("winograd", (1, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
        ("overlap_add", (64, 100, 1, 1), (100, 512, 4, 4), {}),
        ("overlap_add", (1, 1026, 200), (1026, 1, 1024), {"stride": 256}),
        ("overlap_add", (1, 8, 4, 4), (8, 1, 80, 80), {"stride": 80}),
        ("phases", (1, 64, 64, 64), (64, 1, 4, 4), {"stride": 2, "groups": 64}),
    ],
)
def test_the_choice_follows_the_shape(algorithm, x_shape, w_shape, options):
    x, w = channels_last(reals(x_shape)), sw.constant(reals(w_shape))
    assert sw.explain(sw.conv_transpose, x, w, **options).chosen.startswith(f"jit:{algorithm}:")
