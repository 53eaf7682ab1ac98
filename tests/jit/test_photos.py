"""Filters on photos: `padding_mode` and `sw.correlate`, against `numpy.pad` and sums over windows."""

import pickle

import numpy as np
import pytest
from battery import finely_cut
from helpers import TARGETS, Fenced, assert_same, channels_last, integers, on_reference, reals, results_everywhere
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw
from stridewise._numba.form import CallForm
from stridewise.cli import main

MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
PHOTO, COLOURS = channels_last(integers((1, 3, 9, 40))), integers((3, 1, 3, 3), seed=1)


def correlated(x, kernel, axes, pairs, mode="zeros"):
    by_axis = dict(zip(axes, pairs))
    padded = np.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)], MODES[mode])
    windows = sliding_window_view(padded, kernel.shape, axes)
    return np.tensordot(windows.astype(object), kernel.astype(object), kernel.ndim)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("impls", ["ref", "jit:planar,ref", "jit:direct,ref"])
def test_padding_is_that_of_numpy_even_if_wider_than_the_image(mode, impls):
    pairs = [(20, 1), (2, 45)]
    for x in (PHOTO, PHOTO[:, :, :1, :2]):
        expected = on_reference(sw.conv, np.pad(x, [(0, 0), (0, 0), *pairs], MODES[mode]), COLOURS, groups=3)
        with sw.config(impls={"conv": impls}):
            assert_same(sw.conv(x, COLOURS, groups=3, padding=pairs, padding_mode=mode), expected)


@pytest.mark.parametrize("target", [t for t in TARGETS if ":planar:" in str(t)], ids=str)
@pytest.mark.parametrize("padding", [0, [(1, 3), (4, 0)]], ids=str)
@finely_cut()
def test_the_interior_of_a_large_photo_is_read_in_place_and_no_further(target, padding):
    photo, bias = channels_last(integers((2, 3, 44, 66))), integers((3,), seed=2)
    options = {"groups": 3, "padding": padding, "padding_mode": "reflect"}
    for at_end in (True, False):
        x = Fenced(sw.MemoryDesc(photo.shape, photo.dtype, [step // 4 for step in photo.strides]), at_end)
        x.array[...] = photo
        with target.forced(num_threads=3):
            assert "x=src" in sw.explain(sw.conv, x.array, COLOURS, bias, **options).plan
            result = sw.prepare(sw.conv, x.array, COLOURS, bias, **options)(x.array, COLOURS, bias)
        assert_same(result, on_reference(sw.conv, photo, COLOURS, bias, **options))


def test_a_photo_of_any_size_gets_the_bits_of_a_plan_for_that_size():
    w, options = reals((3, 1, 3, 3)), {"groups": 3, "padding": 1, "padding_mode": "replicate"}
    for size in range(40, 48):
        x = channels_last(reals((1, 3, size, 2 * size)))
        assert_same(sw.conv(x, w, **options), sw.prepare(sw.conv, x, w, **options)(x, w))


@pytest.mark.parametrize("impls", ["jit:depthwise", "jit:winograd", "jit:numba"])
def test_those_that_pad_only_with_zeros_say_so(impls):
    groups = 3 if "depthwise" in impls else 1
    with sw.config(impls={"conv": f"{impls},ref"}):
        explanation = sw.explain(
            sw.conv, PHOTO, integers((3, 3 // groups, 3, 3)), groups=groups, padding_mode="reflect"
        )
    assert explanation.chosen == "ref:any" and set(explanation.declined.values()) <= {"padding_mode is reflect"}


def test_the_zero_point_of_weights_meets_the_repeated_pixels():
    x, w = integers((1, 8, 5, 6), "uint8"), sw.Quantized(integers((32, 4, 3, 3), "uint8"), 0.5, 3)
    expected = on_reference(sw.conv, np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), w, groups=2)
    assert_same(sw.conv(x, w, groups=2, padding=1, padding_mode="replicate"), expected)


def test_a_photo_is_not_left_to_a_kernel_with_lanes_for_channels():
    if any("planar" in name for name in sw.implementations("conv")):
        assert "planar" in sw.explain(sw.conv, PHOTO, COLOURS, groups=3).chosen
        assert "planar" in sw.explain(sw.conv, PHOTO.astype("int16"), COLOURS.astype("int16"), groups=3).chosen


def test_the_mode_is_logged_replayed_and_pickled(log):
    options = {"groups": 3, "padding": 1, "padding_mode": "circular"}
    with sw.config(verbose="profile"):
        expected = sw.conv(PHOTO, COLOURS, **options)
    line = next(line for line in log() if ",exec," in line)
    assert "attr-padding-mode:circular" in line
    with sw.config(verbose="profile"):
        assert main(["check", line]) == 0
    assert all("attr-padding-mode:circular" in line for line in log() if ",exec," in line)
    assert_same(pickle.loads(pickle.dumps(sw.prepare(sw.conv, PHOTO, COLOURS, **options)))(PHOTO, COLOURS), expected)


def test_a_graph_does_not_merge_zeros_into_another_padding():
    def padded_twice(x):
        zeros = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return sw.conv(zeros, COLOURS, groups=3, padding=2, padding_mode="reflect")

    graph = sw.Graph()
    assert_same(graph.compile(padded_twice(graph.input(0, PHOTO.dtype, PHOTO.shape)))(PHOTO), padded_twice(PHOTO))


def test_a_call_that_numba_cached_without_a_mode_pads_with_zeros():
    attributes = tuple([("constant", each) for each in (1, 1, 1, 3, None, None, 0)])
    form = CallForm.parse(ascii((1, "conv", (("float32", 4, False),) * 2, attributes, None, False)))
    assert form.call([PHOTO, COLOURS], iter(()), None).attributes == (1, 1, 1, 3, "zeros", None, None, 0)


@pytest.mark.parametrize(
    ("shape", "kernel", "axes"),
    [
        ((9, 20, 3), (3, 4), None),
        ((30,), (5,), None),
        ((6, 70), (3,), (0,)),
        ((2, 7, 3, 8, 2), (2, 3), (3, 1)),
        ((4, 1, 6, 2), (2, 3, 3), None),
        ((0, 5, 3), (3,), (1,)),
    ],
)
def test_correlate_along_any_axes_in_any_layout(shape, kernel, axes):
    x, kernel = integers(shape), integers(kernel, seed=1)
    along, same = axes or tuple(range(kernel.ndim)), [((size - 1) // 2, size // 2) for size in kernel.shape]
    uneven = [(dim + 2, 1) for dim in range(kernel.ndim)]
    with sw.config(impls={"conv": "ref"}):
        for view in (x, np.asfortranarray(x), x[::-1]):
            expected = correlated(view, kernel, along, same).astype("float32")
            assert_same(sw.correlate(view, kernel, axes=axes), expected)
            expected = correlated(view, kernel, along, uneven, "reflect").astype("float32")
            assert_same(sw.correlate(view, kernel, axes=axes, padding=uneven, padding_mode="reflect"), expected)


@pytest.mark.parametrize(
    ("dtype", "value", "kernel", "result"),
    [
        ("uint8", 255, np.int8([64, 64]), "int32"),
        ("uint8", 255, np.int8([64, 65]), "int32"),
        ("int8", -128, np.int8([-128, -128]), "int32"),
        ("int16", -32768, np.int16([-32768, -32768]), "int64"),
        ("bool", True, np.ones(2, bool), "int32"),
        ("uint64", 2**60 + 1, np.array([-1, -2]), "int64"),
    ],
)
def test_correlated_integers_do_not_wrap(dtype, value, kernel, result):
    got = sw.correlate(np.full((40, 3), value, dtype), kernel, padding="valid")
    assert_same(got, np.full((39, 3), value * sum(kernel.tolist()), result))


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 255), ("int16", 32767), ("int32", 2**31 - 1)])
def test_a_long_kernel_of_integers_is_exact_and_takes_the_fft_if_that_can_be(dtype, most):
    random = np.random.default_rng(0)
    x, kernel = random.integers(0, most, 9000, dtype), random.integers(-most // 2, most // 2, 1500)
    x[2000:4000], x[5000:7000] = 0, 1
    expected = np.correlate(x.astype("int64"), kernel, "valid")
    assert_same(sw.correlate(x, kernel, padding="valid"), expected)
    assert (sw.correlate(x, kernel, padding="valid", out_dtype="float64") == expected.astype("float64")).all()
    if any(":fft:" in name for name in sw.implementations("correlate")):
        assert (":fft:" in sw.explain(sw.correlate, x, kernel, padding="valid").chosen) == (dtype != "int32")


def test_correlate_saturates_and_works_in_a_compiled_function():
    photo, kernel = integers((9, 20, 3), "uint8") * np.uint8(50), np.array([[-1, 0, 3]])
    expected = correlated(photo, kernel, (0, 1), [(0, 0), (1, 1)]).clip(0, 255).astype("uint8")
    compiled = sw.compile(lambda x: sw.correlate(x, kernel, out_dtype="uint8") // 2)
    for _ in range(2):
        assert_same(compiled(photo), expected // 2)


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "message"),
    [
        ((5,), (3, 3), {}, "no more than x"),
        ((5,), (0,), {}, "must not be empty"),
        ((5, 5), (3, 3), {"axes": (0, -2)}, "a different dim"),
        ((5, 5), (3,), {"axes": 2}, "out of range"),
        ((5, 5), (3,), {"padding": (1, 1)}, "padding has 2 entries"),
        ((2, 5), (3,), {"padding": "valid"}, "is larger than x"),
        ((5,), (3,), {"padding_mode": "mirror"}, "padding_mode"),
        ((0,), (3,), {"padding": 2, "padding_mode": "circular"}, "no pixels to repeat"),
    ],
)
def test_correlate_names_what_is_wrong(shape, kernel, options, message):
    with pytest.raises(ValueError, match=message):
        sw.correlate(np.ones(shape), np.ones(kernel), **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "complex64"])
@pytest.mark.parametrize("kept", [2, 3, 7])
def test_some_channels_of_each_pixel(dtype, kept):
    pixels = (np.arange(301 * 9) % 50).reshape(301, 9).astype(dtype)
    a, b = pixels[:, :kept], pixels[::-1, 1 : 1 + kept]
    for implementation, result in results_everywhere(sw.subtract, a, b):
        np.testing.assert_array_equal(result, a - b, err_msg=implementation.name)


def test_one_constant_on_images_so_small_that_different_taps_are_idle():
    w = sw.constant(integers((20, 3, 5, 3), "float32"))
    for size, padding in [((1, 1), (2, 1)), ((2, 9), (2, 1)), ((2, 1), [(3, 0), (2, 0)]), ((2, 1), [(0, 3), (0, 2)])]:
        x = integers((2, 3, *size), "float32")
        with sw.config(impls="ref"):
            expected = sw.conv(x, w, padding=padding)
        with sw.config(impls="jit:direct,ref"):
            assert_same(sw.conv(x, w, padding=padding), expected)


@pytest.mark.parametrize(
    ("height", "dtype", "stride", "dilation"),
    [(17, "float32", 1, 1), (37, "int32", 2, 1), (19, "float64", 1, 2), (16, "complex64", 1, 1)],
)
def test_a_kernel_that_is_higher_than_the_registers_hold(height, dtype, stride, dilation):
    x, w = channels_last(integers((1, 3, 70, 21), dtype)), integers((3, 1, height, 2), dtype, seed=1)
    attributes = {"groups": 3, "padding": 3, "stride": (stride, 1), "dilation": (dilation, 1)}
    with sw.config(impls={"conv": "jit:planar"}):
        assert_same(sw.conv(x, w, **attributes), on_reference(sw.conv, x, w, **attributes))
