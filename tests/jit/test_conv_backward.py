"""The gradients of convolutions: against finite differences, on outliers, and from oneDNN's lines."""

from functools import partial

import numpy as np
import pytest
from battery import finely_cut
from command_line import stridewise
from helpers import assert_gradients, channels_last, on_reference, reals, vector_targets

import stridewise as sw

WINOGRAD = [each for each in vector_targets("conv_weights") if "winograd" in str(each) and not each.emulated]


@pytest.mark.parametrize(
    ("name", "x", "w", "options"),
    [
        ("conv", (2, 4, 7), (6, 2, 3), {"stride": 2, "padding": [(2, 0)], "groups": 2}),
        ("conv", (1, 2, 5, 4), (2, 2, 2, 3), {"dilation": (2, 1), "padding": "same"}),
        ("conv", (1, 1, 3, 2, 4), (2, 1, 2, 1, 2), {"stride": (1, 2, 3)}),
        *[("conv", (1, 2, 3, 4), (1, 2, 3, 2), {"padding": 2, "stride": (1, 2), "padding_mode": mode})
          for mode in ("reflect", "replicate", "circular")],
        ("conv_transpose", (2, 4, 3), (4, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
        ("conv_transpose", (1, 2, 3, 2), (2, 1, 2, 2), {"dilation": 3, "output_padding": (2, 0)}),
        ("conv_transpose", (1, 2, 3, 2), (2, 1, 1, 2), {"stride": 3, "padding": "same"}),
    ],
)  # fmt: skip
def test_against_finite_differences(name, x, w, options, reference_only):
    forward, backward = partial(getattr(sw, name), **options), getattr(sw.backward, name)
    x, w = reals(x, "float64"), reals(w, "float64", seed=1)
    bias = reals(forward(x, w).shape[1:2], "float64")
    assert_gradients(forward, lambda grad, x, w, bias: backward(grad, x, w, **options), x, w, bias)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda y, x, w: sw.backward.conv_data(y, w, 9), r"grad has shape \(1, 4, 3\) but the forward result"),
        (lambda y, x, w: sw.backward.conv_data(y, w, (5, 5)), "size has 2 entries but grad of shape"),
        (lambda y, x, w: sw.backward.conv_weights(y, x, 2), r"the forward result has shape \(1, 4, 4\)"),
        (lambda y, x, w: sw.backward.conv_weights(y, x, 3, groups=3), "groups=3 does not divide"),
        (lambda y, x, w: sw.backward.conv(y, x[:, :1], w), r"w has shape \(4, 2, 3\), but x and grad go with"),
    ],
)
def test_tensors_that_do_not_go_together(call, cause, reference_only):
    with pytest.raises(sw.Error, match=cause):
        call(reals((1, 4, 3)), reals((1, 2, 5)), reals((4, 2, 3)))


def test_an_empty_batch_gives_zeros():
    gradients = sw.backward.conv(reals((0, 4, 3)), reals((0, 2, 5)), reals((4, 2, 3)))
    assert [each.shape for each in gradients] == [(0, 2, 5), (4, 2, 3), (4,)]
    assert not any(each.any() for each in gradients)


def _masked_no_data(grad, x):
    x[:, :, 5, 6], grad[:, :, 4:7, 5:8] = 1e9, 0


def _outlier_in_a_corner(grad, x):
    """Five of the nine taps never meet it."""
    x[0, 3, -1, -1] = 1e12


def _not_finite(grad, x):
    x[0, 1, 0, 0], x[1, 2, -1, -1], x[1, 4, 5, 5], grad[0, 3, 4, 4] = np.nan, np.inf, -np.inf, np.inf


def _overflow_in_the_transforms(grad, x):
    x[0, 1, 3:5, 3:5] = 3e38
    grad *= 1e-30


def _never_meeting(grad, x):
    x[:, :, ::4] = x[:, :, 1::4] = x[:, :, 2::4] = grad[:, :, ::4] = grad[:, :, 2::4] = grad[:, :, 3::4] = 0


@pytest.mark.parametrize("target", WINOGRAD, ids=str)
@pytest.mark.parametrize(
    "spoil", [_masked_no_data, _outlier_in_a_corner, _not_finite, _overflow_in_the_transforms, _never_meeting]
)
def test_winograd_keeps_outliers_out_of_other_weights(target, spoil):
    random = np.random.default_rng(0)
    grad, x = [channels_last(random.standard_normal((2, channels, 13, 14), "float32")) for channels in (20, 7)]
    spoil(grad, x)
    with target.forced(verify=True):
        got = sw.backward.conv_weights(grad, x, 3, padding=1)
    expected = on_reference(sw.backward.conv_weights, grad, x, 3, padding=1)
    terms = on_reference(sw.backward.conv_weights, abs(grad), abs(x), 3, padding=1)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert (abs(got[finite] - expected[finite]) <= 1e-5 * terms[finite]).all()


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("conv --dir=BWD_D g2ic4oc6ih7kh3sh2ph1", "convolution,ref:any,backward_data,diff_dst:f32"),
        ("conv --dir=BWD_WB g2ic4oc6ih7kh3sh2ph1", "convolution,ref:any,backward_weights,diff_dst:f32"),
        ("deconv --dir=BWD_D ic4oc6ih7kh3sh2ph1", "deconvolution,ref:any,backward_data,"),
        ("deconv --dir=BWD_W ic4oc6ih7kh3sh2ph1", "deconvolution,ref:any,backward_weights,"),
        (
            "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx512_core,backward_weights,"
            "src:f32:a:blocked:aBcd16b::f0 wei:f32:a:blocked:ABcd16b16a::f0 bia:f32:a:blocked:a::f0 "
            "dst:f32:a:blocked:aBcd16b::f0,attr-scratchpad:user,alg:convolution_direct,"
            "mb2_ic16oc16_ih6oh3kh3sh2dh0ph1_iw6ow3kw3sw2dw0pw1,0.05",
            "diff_wei:f32",
        ),
    ],
)
def test_onednns_problems_replay(words, wanted, reference_only):
    (problem,) = stridewise("check", "--json", *([words] if "," in words else words.split())).document["problems"]
    assert wanted in problem["line"]


@pytest.mark.parametrize("function", [sw.conv, partial(sw.backward.conv_data, size=(7, 9))], ids=["forward", "by data"])
@finely_cut()
def test_weights_that_are_transformed_by_blocks_keep_the_guards(function):
    """With the small caches, these weights count as large."""
    x, w = channels_last(reals((2, 140, 7, 9))), reals((140, 140, 3, 3), seed=1)
    x[0, 3, 2, 2], x[1, 139, 6, 8] = 1e9, np.nan
    with sw.config(impls="jit:winograd*", num_threads=3):
        got = function(x, w, padding=1)
    np.testing.assert_allclose(got, on_reference(function, x, w, padding=1), 2e-3, 1e-5 * abs(got[1, :, :4]).max())


def test_a_compiled_function_can_call_it():
    def gradients(grad, x, w):
        return *sw.backward.conv(grad, x, w), *sw.backward.conv_transpose(x, grad, w)

    function, w = sw.compile(gradients), reals((4, 3, 3, 3))
    for size in 6, 9:
        tensors = reals((2, 4, size - 2, 5)), reals((2, 3, size, 7)), w
        for got, expected in zip(function(*tensors), gradients(*tensors), strict=True):
            np.testing.assert_allclose(got, expected, 1e-4, 1e-4, strict=True)
    assert "NumPy" not in str(function.explain(*tensors))


def test_a_graph_is_told_to_use_the_primitives():
    graph = sw.Graph()
    with pytest.raises(ValueError, match=r"use backward\.conv_data and backward\.conv_weights"):
        sw.backward.conv(*[graph.input(slot, "float32", (1, 1, 1, 1)) for slot in range(3)])
