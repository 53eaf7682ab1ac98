"""What the battery cannot show of pooling's gradients: their meaning, and which element of a window wins."""

import numpy as np
import pytest
from command_line import stridewise
from helpers import assert_gradients, assert_same, reals, vector_targets

import stridewise as sw


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize(
    ("name", "options"), [("max_pool", {}), ("avg_pool", {}), ("avg_pool", {"count_include_pad": True})]
)
@pytest.mark.parametrize(
    ("image", "geometry"),
    [
        ((9,), {"kernel": 3, "stride": 2, "dilation": 2, "padding": [(2, 1)]}),
        ((6, 5), {"kernel": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True}),
        ((3, 2, 5), {"kernel": 2}),
    ],
)
def test_against_finite_differences(name, options, image, geometry):
    forward, backward, keywords = getattr(sw, name), getattr(sw.backward, name), options | geometry
    x = reals((1, 2, *image), "float64")
    assert_gradients(lambda x: forward(x, **keywords), lambda grad, x: [backward(grad, x, **keywords)], x)


@pytest.mark.parametrize("target", vector_targets("pooling_backward"), ids=str)
@pytest.mark.parametrize("channels", [1, 40])
def test_the_last_nan_wins_or_else_the_first_of_the_largest(target, channels):
    nan, inf = np.nan, np.inf
    x = np.float32([-inf, -inf, 1, 2, 2, nan, nan, inf, -0.0, 0, -1, 3, 5, 4])  # the first window starts in the padding
    grad, expected = np.float32([1, 2, 3, 4, inf]), np.float32([1, 0, 0, 2, 0, 0, 3, 0, 4, 0, 0, 0, inf, 0])
    x, grad, expected = (np.tile(each, (1, channels, 1)) for each in (x, grad, expected))
    with target.forced(verify=True):
        assert_same(sw.backward.max_pool(grad, x, 3, padding=1), expected)


@pytest.mark.parametrize(
    "words",
    [
        ["pool", "--dir=BWD_D", "--alg=avg_p", "mb1ic3_ih7kh3sh2ph1"],
        [
            "onednn_verbose,v1,primitive,exec,cpu,pooling,jit:avx512_core,backward_data,src:f32::blocked:acdb::f0 "
            "dst:f32::blocked:acdb::f0 ws:u8::blocked:acdb::f0,,alg:pooling_max,"
            "mb1ic3_ih7oh4kh3sh2dh0ph1_iw7ow4kw3sw2dw0pw1,0.5"
        ],
    ],
)
def test_onednns_problems(words):
    (problem,) = stridewise("check", "--json", *words).document["problems"]
    assert ",backward_data,diff_dst:f32" in problem["line"]
    assert problem["line"].endswith("mb1ic3_ih7oh4kh3sh2dh0ph1_iw7ow4kw3sw2dw0pw1")
