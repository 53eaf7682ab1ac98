"""`jit:fft` stays honest: small errors, loud and bad values kept to their windows, and a choice by cost."""

import numpy as np
import pytest
from helpers import channels_last, needs_vector_isa, reals
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw
from stridewise import reference
from stridewise.jit.conv import fft

pytestmark = needs_vector_isa

SHAPES = {"signal": ((3000,), (101,)), "image": ((60, 90), (9, 13)), "volume": ((9, 14, 30), (3, 4, 5))}
every_rank = pytest.mark.parametrize(("image", "kernel"), SHAPES.values(), ids=SHAPES)
both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


def by_fft(x, w, **attributes):
    with sw.config(impls={"conv": "jit:fft"}, verify=True):
        return sw.conv(x, w, **attributes)


def exact(x, w):
    axes = list(range(2, x.ndim))
    windows, taps = sliding_window_view(x.astype(float), w.shape[2:], axes), [10 + axis for axis in axes]
    with np.errstate(all="ignore"):
        return np.einsum(windows, [0, 1, *axes, *taps], w.astype(float), [9, 1, *taps], [0, 9, *axes])


def assert_like_a_direct_sum(x, w, epsilons=64):
    """NaN and infinities match, and each other output is right to some roundings of its own terms."""
    got, expected = by_fft(x, w), exact(x, w)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    bound = epsilons * np.finfo(x.dtype).eps * exact(abs(x), abs(w))
    assert (abs(got[finite] - expected[finite]) <= bound[finite]).all()


def even_weights(shape, dtype="float32"):
    weights = reals(shape, dtype, seed=1)
    return weights + np.sign(weights)


@every_rank
@both_types
def test_noise_is_as_accurate_as_by_a_direct_sum(image, kernel, dtype):
    assert_like_a_direct_sum(reals((2, 2, *image), dtype), reals((3, 2, *kernel), dtype, seed=1), epsilons=4)


@every_rank
@both_types
@pytest.mark.parametrize("values", [[np.nan], [np.inf, -np.inf], [1e9], [-3e37, 1e20, 1e6, np.nan, np.inf]], ids=str)
def test_a_bad_value_reaches_only_its_windows(image, kernel, dtype, values):
    x = reals((1, 2, *image), dtype)
    x.flat[np.random.default_rng(0).integers(x.size, size=(4, len(values)))] = values
    assert_like_a_direct_sum(x, even_weights((2, 2, *kernel), dtype))


@every_rank
@pytest.mark.parametrize("quiet", [1e-2, 1e-6, 1e-25, 0])
def test_a_quiet_stretch_beside_a_loud_one(image, kernel, quiet):
    x = reals((1, 1, *image))
    x[..., image[-1] // 3 : -image[-1] // 3] *= quiet
    assert_like_a_direct_sum(x, even_weights((1, 1, *kernel)), epsilons=1024)


@both_types
def test_a_decay_through_the_whole_range(dtype):
    x = (np.exp(np.linspace(0.8, -0.8, 700) * np.log(np.finfo(dtype).max)) * reals((1, 1, 700), dtype)).astype(dtype)
    assert_like_a_direct_sum(x, even_weights((1, 1, 33), dtype), epsilons=1024)


def test_a_loud_channel_without_weights_hides_no_outlier():
    x, w = reals((1, 3, 2000)), even_weights((2, 3, 64))
    x[:, 0], w[:, 0], x[0, 2, 700] = 1e9, 0, 1e9
    assert_like_a_direct_sum(x, w)


def test_an_outlier_under_a_zero_weight_does_no_harm():
    x, disc = reals((1, 1, 60, 60)), np.float32(np.hypot(*np.mgrid[-7:8, -7:8]) <= 7)
    x[0, 0, 30, 30] = 1e9
    assert_like_a_direct_sum(x, disc[None, None])


def test_the_tail_of_an_echo_keeps_its_digits():
    x, echo = np.zeros((1, 1, 3000), np.float32), np.exp(np.linspace(-40, 0, 500, dtype=np.float32))
    x[..., 1000] = 1
    assert_like_a_direct_sum(x, echo[None, None], epsilons=2**14)


@pytest.mark.parametrize("weight", [np.nan, np.inf, 1e37])
def test_a_bad_weight_reaches_only_its_filter(weight):
    x, w = reals((1, 2, 900)), even_weights((3, 2, 40))
    x[..., 300:400], w[1, 0, 7] = 0, weight
    assert_like_a_direct_sum(x, w, epsilons=1024)


def test_sums_that_only_the_transform_overflows():
    assert_like_a_direct_sum(np.full((1, 1, 900), 1e37, np.float32), np.full((1, 1, 40), 1 / 40, np.float32))


def test_verification_rejects_the_rounding_of_a_plain_transform():
    x, w = reals((1, 1, 2048)), reals((1, 1, 64), seed=1)
    x[..., :1000] *= 1e6
    plain = np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(w, 2048).conj())[..., :-63].copy()
    with sw.config(impls="ref"):
        problem = sw.prepare(sw.conv, x, w, out=plain)._executable.problem
    mismatch = reference.compare(problem, [x, w], plain, reference.Liberties(block_tolerance=fft.TOLERANCE))
    assert mismatch and mismatch.position[-1] >= 1000


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_photo_of_bytes(mode):
    photo, kernel = reals((90, 120, 3), "uint8"), reals((21, 21), seed=1)
    photo[20:70, 30:80] = 0
    with sw.config(impls={"conv": "jit:fft"}):
        got = sw.correlate(photo, kernel, padding_mode=mode)
    padded = np.pad(photo, [(10, 10), (10, 10), (0, 0)], mode.replace("zeros", "constant"))
    expected = exact(padded.transpose(2, 0, 1)[:, None], kernel[None, None])[:, 0].transpose(1, 2, 0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6 * abs(expected).max())
    assert not got[30:60, 40:70].any()


def test_a_constant_serves_images_of_any_size():
    w = reals((2, 1, 7, 9), seed=1)
    constant = sw.constant(w)
    for height, width in (40, 50), (41, 90), (200, 33), (40, 51), (7, 9), (120, 300):
        x = channels_last(reals((1, 2, height, width)))
        assert by_fft(x, constant, groups=2).shape == (1, 2, height - 6, width - 8)


@pytest.mark.parametrize(
    ("image", "kernel", "dtype", "chosen"),
    [
        ((1, 1, 10**6), (1, 1, 4001), "float32", True),
        ((1, 1, 1080, 1920), (1, 1, 31, 31), "float64", True),
        ((1, 1, 10**6), (1, 1, 4001), "int32", False),
        ((1, 1, 1080, 1920), (1, 1, 6, 6), "float32", False),
        ((1, 1, 5001), (1, 1, 5000), "float32", False),
        ((1, 64, 56, 56), (64, 64, 7, 7), "float32", False),
    ],
)
def test_it_is_chosen_for_long_kernels_of_floats(image, kernel, dtype, chosen):
    explanation = sw.explain(sw.conv, sw.MemoryDesc(image, dtype), sw.MemoryDesc(kernel, dtype))
    assert explanation.chosen.startswith("jit:fft") == chosen
