"""Winograd stays honest: small errors, bad values kept to their windows, and a choice that follows the machine."""

import itertools

import numpy as np
import pytest
from helpers import assert_same, channels_last, needs_vector_isa, reals, run_python
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw
from stridewise import reference
from stridewise.dispatch.executable import Executable
from stridewise.jit import isa
from stridewise.jit.conv import choosing, winograd
from stridewise.jit.conv.winograd_guards import RANGE

pytestmark = needs_vector_isa


@pytest.fixture(params=[2, 4], ids="F{}".format)
def tile(request, monkeypatch):
    """The size of the output tile, which `by_winograd` then uses."""
    monkeypatch.setattr(choosing, "winograd_time", lambda problem, isa, m, rounds_to: 1 + (m != request.param))
    return request.param


def by_winograd(x, w, padding=0, threads=2):
    """Plans anew, because the plan cache does not know that the tile size is being forced."""
    with sw.config(impls={"conv": "jit:winograd"}):
        chosen = sw.prepare(sw.conv, x, w, padding=padding)._executable
    return Executable.on(chosen.implementation, chosen.signature, threads).run([x, w], None)


def windows(x, padding):
    return sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2), (3, 3), (2, 3))


def exact(x, w, padding=0):
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwyx,fcyx->nfhw", windows(x.astype(float), padding), w.astype(float), optimize=True)


def error_ratios(x, w, padding=0):
    """Each output's error over the largest input in its window times its filter's 1-norm."""
    largest = windows(np.abs(x).max(axis=1, keepdims=True), padding).max(axis=(4, 5))
    scale = largest * np.abs(w).sum(axis=(1, 2, 3), dtype=float)[:, None, None]
    return np.abs(by_winograd(x, w, padding) - exact(x, w, padding)) / np.maximum(scale, 1e-300)


def mismatch(x, w, result, tolerance=winograd.TOLERANCE):
    """What verification finds wrong with a result."""
    with sw.config(impls="ref"):
        problem = sw.prepare(sw.conv, x, w, out=result)._executable.problem
    return reference.compare(problem, [x, w], result, reference.Liberties(tolerance))


def assert_close(got, expected, where=True):
    """Within 5e-6 of the largest of the outputs that are looked at."""
    where = np.broadcast_to(where, expected.shape)
    assert np.abs(got[where] - expected[where]).max() <= 5e-6 * np.abs(expected[where]).max()


def layer(channels=32, filters=32, size=(22, 23)):
    return channels_last(reals((2, channels, *size))), reals((filters, channels, 3, 3), seed=1)


@pytest.mark.parametrize("channels", [1, 3, 64, 256, 512, 1024, 2048])
def test_error_on_zero_mean_data(tile, channels):
    x, w = layer(channels, size=(14, 15))
    assert_close(by_winograd(x, w, 1), exact(x, w, 1))


@pytest.mark.parametrize("seed", [1, 7, 9])
def test_error_over_the_many_outputs_of_a_wide_layer(tile, seed):
    generator = np.random.default_rng(seed)
    x, w = (generator.standard_normal(shape, np.float32) for shape in [(1, 512, 14, 14), (512, 512, 3, 3)])
    assert_close(by_winograd(x, w, 1), exact(x, w, 1))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e9, -3e37])
@pytest.mark.parametrize("layout", [channels_last, np.ascontiguousarray])
def test_a_bad_value_spoils_only_its_windows(tile, value, layout):
    x, w = layer()
    x, bad = layout(x), np.zeros(x.shape, bool)
    for index, (row, column) in enumerate([(0, 0), (21, 22), (0, 13), (5, 6), (8, 11), (11, 16), (14, 1), (18, 22)]):
        bad[index % 2, index * 31 % 32, row, column] = True
    spoiled = windows(bad.any(axis=1, keepdims=True), 1).any(axis=(4, 5))
    clean = exact(x, w, 1)
    x[bad] = value
    got, expected = by_winograd(x, w, 1), exact(x, w, 1)
    assert_close(got, clean, ~spoiled)
    spoiled = np.broadcast_to(spoiled, got.shape)
    np.testing.assert_allclose(
        got[spoiled], expected[spoiled], rtol=0, atol=5e-6 * abs(np.nan_to_num(value, posinf=0, neginf=0))
    )


@pytest.mark.parametrize("value", [1e9, -9999, np.nan, 0])
def test_a_no_data_region_leaves_its_surroundings_alone(tile, value):
    x, w = layer()
    region = np.add.outer(np.arange(22), np.arange(23)) < 17  # its edge crosses tiles at every offset
    x[:, :, region] = value
    covered, got = windows(region[None, None], 0), by_winograd(x, w)
    assert_close(got, exact(np.nan_to_num(x), w), ~covered.any(axis=(4, 5)))
    if value == 0:
        assert not got[:, :, covered.all(axis=(4, 5))[0, 0]].any()
    elif np.isnan(value):
        assert np.isnan(got[:, :, covered.any(axis=(4, 5))[0, 0]]).all()
    else:
        assert error_ratios(x, w).max() <= 1e-4


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_weight_spoils_only_its_filter(tile, value):
    x, w = layer()
    clean = exact(x, w)
    w[5, 7, 0, 2] = value
    got = by_winograd(x, w)
    np.testing.assert_array_equal(got[:, 5], x[:, 7, :-2, 2:] * np.float32(value))
    assert_close(got, clean, (np.arange(32) != 5)[:, None, None])


def hardest_tiles(m, channels, count, alike, seed=0):
    """Single tiles that just pass the screen: one window of size 1, and all around it `RANGE` times as large.

    Channels that are `alike` make the rounding errors of a sum add up, where otherwise they partly cancel.
    """
    generator, distinct = np.random.default_rng(seed), 1 if alike else channels
    sizes = np.full((m * m, 1, m + 2, m + 2), RANGE * 0.97)
    for each, (row, column) in zip(sizes, itertools.product(range(m), repeat=2)):
        each[:, row : row + 3, column : column + 3] = 1
    shape = (count, m * m, distinct, m + 2, m + 2)
    x = (sizes * generator.uniform(0.98, 1, shape) * generator.choice([-1, 1], shape)).reshape(-1, *shape[2:])
    w = np.zeros((32, distinct, 9))
    w[:18] = np.tile(np.eye(9), (2, 1))[:, None]  # one tap
    w[18:] = generator.choice([-1, 1], (14, distinct, 9))
    w = (w * generator.uniform(0.5, 1, (32, distinct, 1))).reshape(32, distinct, 3, 3)
    return [np.repeat(each.astype(np.float32), channels // distinct, axis=1) for each in (x, w)]


@pytest.mark.parametrize(("channels", "alike"), [(1, False), (4, False), (512, False), (4, True), (512, True)])
def test_tiles_that_just_pass_the_screen_stay_within_the_declared_tolerance(tile, channels, alike):
    x, w = hardest_tiles(tile, channels, max(4, 256 // channels), alike)
    assert error_ratios(x, w).max() <= winograd.TOLERANCE * (20 + min(channels, 512)) * RANGE / 2
    assert mismatch(x, w, by_winograd(x, w)) is None


@pytest.mark.parametrize("channels", [4, 600])
@pytest.mark.parametrize(
    ("column", "value", "counted"),
    [(9, 5, 5), (12, 5, 5), (13, 5, 1), (4, 5, 5), (3, 5, 1), (12, 1e9, RANGE), (12, np.inf, 1)],
)
def test_verification_allows_only_for_the_inputs_that_a_tile_can_mix_in(channels, column, value, counted):
    x, w = np.ones((1, channels, 3, 20), np.float32), np.zeros((1, channels, 3, 3), np.float32)
    x[0, 0, 1, column], x[0, 1], w[0, 0, 0, 0] = value, 1e9, 2  # no filter hears the loud channel
    allowed, result = winograd.TOLERANCE * (20 + min(channels, 512)) * 2 * counted, exact(x, w).astype(np.float32)
    result[0, 0, 0, 7] += 1  # its window is columns 7 to 9
    of_sum = mismatch(x, w, result, tolerance=0).bound
    assert mismatch(x, w, result).bound - of_sum == pytest.approx(allowed, rel=0.02)


def _unheard(x, w):
    x[:, 0], w[:, 0] = 1e9, 0


def _heard_faintly(x, w):
    x[:, 0], w[:, 0] = x[:, 0] * 1e9, w[:, 0] * 1e-9


def _beside_a_quiet_channel_with_large_weights(x, w):
    x[:, 5], w[:, 5] = x[:, 5] * 1e-9, w[:, 5] * 1e9
    return 1


def _unheard_by_all_filters_but_one(x, w):
    x[:, 0], w[:-1, 0] = 1e9, 0


def _unheard_by_one_filter(x, w):
    x[:, 0], w[0, 0] = 1e9, 0


def _in_two_groups_of_which_one_is_loud(x, w):
    x[:, 32:], w[:20, 32:], w[20:, :32] = x[:, 32:] * 1e9, 0, 0


def _beside_a_channel_of_zeros(x, w):
    x[:, 0], x[:, 5], w[:-1, 0] = 1e9, 0, 0


def _heard_only_by_a_loud_filter(x, w):
    x[:, 0], w[:-1, 0], w[-1] = 1e9, 0, w[-1] * 1e6


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    "loud_channel",
    [
        _unheard,
        _heard_faintly,
        _beside_a_quiet_channel_with_large_weights,
        _unheard_by_all_filters_but_one,
        _unheard_by_one_filter,
        _in_two_groups_of_which_one_is_loud,
        _beside_a_channel_of_zeros,
        _heard_only_by_a_loud_filter,
    ],
)
def test_a_loud_channel_hides_no_outlier(tile, loud_channel, constant):
    x, w = layer(64, 37, (18, 19))
    outlier = loud_channel(x, w) or 1e9
    x[:, 5, 8, 9] = outlier
    expected, spared = exact(x, w, 1), np.ones((18, 19), bool)
    spared[7:10, 8:11] = False
    got = by_winograd(x, sw.constant(w) if constant else w, 1)
    for each in range(len(w)):  # against the filter's own outputs, however loud others' are
        error, size = np.abs(got - expected)[:, each, spared].max(), np.abs(expected[:, each, spared]).max()
        assert error <= 1e-5 * size, each
    assert_same(by_winograd(x, w, 1, threads=5), got)

    got = by_winograd(x, w)
    assert mismatch(x, w, got) is None
    got[:, 0, 4:6, 6:10] += 34  # what the outlier would leak beside its windows
    assert mismatch(x, w, got)


@pytest.mark.parametrize(("channels", "loud"), [(256, 1e5), (512, 1e5), (256, 1e9)])
def test_a_loud_channel_hides_no_pixel_that_is_an_outlier_in_all_the_others(tile, channels, loud):
    x, w = map(np.abs, layer(channels, 32, (12, 12)))
    x[:, 0], w[:-1, 0], x[:, 1:, 5, 6] = loud, 0, loud
    spared = np.ones((12, 12), bool)
    spared[4:7, 5:8] = False
    np.testing.assert_allclose(by_winograd(x, w, 1)[:, :-1, spared], exact(x, w, 1)[:, :-1, spared], rtol=1e-5)


@pytest.mark.parametrize(("channels", "filters", "size"), [(32, 32, (22, 23)), (256, 256, (6, 6))])
def test_same_bits_for_any_thread_count(tile, channels, filters, size):
    x, w = layer(channels, filters, size)
    x[0, 1, 2, 3], x[1, 0, 5, 5], w[3, 2, 1, 1] = 1e9, np.nan, np.inf
    alone = by_winograd(x, w, 1, threads=1)
    for threads in (2, 3, 8):
        assert_same(by_winograd(x, w, 1, threads), alone)


def test_images_of_one_pixel_whose_batch_is_innermost(tile):
    x, w = reals((32, 12)).T[:5, :, None, None], reals((11, 32, 3, 3), seed=1)
    assert_close(by_winograd(x, w, 1), exact(x, w, 1))


def chooses_winograd(channels, side, constant):
    x = channels_last(np.zeros((1, channels, side, side), np.float32))
    w = np.zeros((channels, channels, 3, 3), np.float32)
    return "winograd" in sw.explain(sw.conv, x, sw.constant(w) if constant else w, padding=1).chosen


def test_weights_that_are_transformed_on_each_call_need_more_pixels(monkeypatch):
    monkeypatch.setattr(isa, "host_caches", isa.Caches)
    constant, plain = ({side for side in range(2, 30) if chooses_winograd(128, side, each)} for each in (True, False))
    assert set() < plain < constant


def test_small_caches_need_more_pixels(monkeypatch):
    chosen = []
    for caches in (isa.Caches(l2=128 << 10, l3=1 << 20), isa.Caches(l2=64 << 20, l3=256 << 20)):
        monkeypatch.setattr(isa, "host_caches", lambda caches=caches: caches)
        chosen.append({side for side in range(2, 30) if chooses_winograd(128, side, constant=True)})
    assert set() < chosen[0] < chosen[1]


def test_it_can_be_turned_off():
    assert chooses_winograd(64, 56, constant=True)
    with sw.config(impls={"conv": "-jit:winograd*"}):
        assert not chooses_winograd(64, 56, constant=True)
    names = run_python("print(sw.implementations('conv'))", STRIDEWISE_IMPLS="-jit:winograd*")
    assert "jit:direct" in names and "winograd" not in names
