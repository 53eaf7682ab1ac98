"""The references of the inference primitives and of quantized products, against NumPy and plain loops."""

import itertools
from random import Random

import families
import numpy as np
import pytest
from battery import values_for
from cases import plain_case
from families import FAMILIES, QUANTIZED, Sizes
from helpers import INTEGERS, NUMPY_DTYPES, REDUCTIONS, assert_same, f32, integers, reals

import stridewise as sw

pytestmark = pytest.mark.usefixtures("reference_only")


def calls(family, count=60):
    """Small calls with float64 values: the function, its tensors and its attributes."""
    for seed in range(count):
        random = Random(seed)
        function, shapes, _, attributes, dtypes, _ = family(random, Sizes(*(random.randint(1, 5) for _ in range(4))))
        yield function, [reals(shape, dict(dtypes).get(i, "float64"), i) for i, shape in enumerate(shapes)], attributes


def assert_close(got, expected):
    np.testing.assert_allclose(got, np.asarray(expected), 1e-11, 1e-11, strict=True)


def per_channel(tensors, x):
    return [each.reshape(-1, *[1] * (x.ndim - 2)) for each in tensors]


def affine(x, scale=1, bias=0):
    return x * scale + bias


def test_where():
    for _, tensors, _ in calls(families.choices):
        assert_same(sw.where(*tensors), np.where(*tensors))
    for a, b in itertools.product(NUMPY_DTYPES, repeat=2):
        tensors = f32([0, np.nan, -0.0, 2]), integers((4,), a), integers((4,), b, seed=1)
        assert_same(sw.where(*tensors), np.where(*tensors))


def test_prelu():
    for _, (x, slope), _ in calls(families.slopes):
        assert_same(sw.prelu(x, slope), np.where(x < 0, x * slope, x))


@pytest.mark.parametrize(("layout", "order"), [("nhwc", (0, 2, 3, 1)), ("acdb", (0, 2, 3, 1)), ("dbca", (3, 1, 2, 0))])
def test_reorder_changes_only_the_layout(layout, order):
    x = reals((2, 3, 4, 5))
    result = sw.reorder(x, layout)
    assert_same(result, x)
    assert result.transpose(order).flags.c_contiguous


@pytest.mark.parametrize("dtype", INTEGERS)
def test_reorder_rounds_half_to_even_and_saturates(dtype):
    info, x = np.iinfo(dtype), f32([0.5, 1.5, 2.5, np.nan, np.inf, -1e30])
    assert_same(sw.reorder(x, dtype=dtype), np.array([0, 2, 2, 0, info.max, info.min], dtype))


def test_softmax():
    for function, (x,), attributes in calls(families.softmaxes):
        expected = np.exp(x) / np.exp(x).sum(keepdims=True, **attributes)
        assert_close(function(x, **attributes), expected if function is sw.softmax else np.log(expected))


def test_log_softmax_keeps_what_is_tiny_beside_the_largest():
    np.testing.assert_allclose(sw.log_softmax(np.array([0.0, -40])), [-np.exp(-40), -40], rtol=1e-15)


def test_layer_and_rms_norm():
    for function, (x, *rest), attributes in calls(families.layer_norms):
        axes = tuple(range(attributes["axis"] % x.ndim, x.ndim))
        centred = x - x.mean(axes, keepdims=True) * (function is sw.layer_norm)
        expected = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + attributes["eps"])
        assert_close(function(x, *rest, **attributes), affine(expected, *rest))


def test_group_norm():
    for _, (x, *rest), attributes in calls(families.group_norms):
        groups = x.reshape(len(x), attributes["groups"], -1)
        expected = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
        assert_close(sw.group_norm(x, *rest, **attributes), affine(expected.reshape(x.shape), *per_channel(rest, x)))


def test_batch_norm():
    for _, (x, *statistics), attributes in calls(families.batch_norms):
        statistics[1] = np.abs(statistics[1])
        mean, variance, *rest = per_channel(statistics, x)
        expected = affine((x - mean) / np.sqrt(variance + attributes["eps"]), *rest)
        assert_close(sw.batch_norm(x, *statistics, **attributes), expected)


def numpy_reduce(op, x, **attributes):
    if op in ("l1", "l2"):
        power = int(op[1])
        return np.sum(np.abs(x.astype(np.float64)) ** power, **attributes) ** (1 / power)
    if op == "logsumexp":
        return np.log(np.sum(np.exp(x.astype(np.float64)), **attributes))
    if op.startswith("arg") and isinstance(axes := attributes["axis"], tuple):  # NumPy takes one axis, or all
        result = np.sum(x, **attributes)
        lines = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(result.size, -1)
        return getattr(np, op)(lines, 1).reshape(result.shape)
    return getattr(np, op)(x, **attributes)


def test_reduce():
    for _, (x,), attributes in calls(families.reductions, 150):
        assert_close(sw.reduce(x=x, **attributes), numpy_reduce(x=x, **attributes))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_of_integers_have_numpys_types(op):
    for dtype in ("bool", *INTEGERS):
        x = integers((3, 5), dtype)
        assert_close(sw.reduce(op, x, 1), numpy_reduce(op, x, axis=1))


def test_reductions_and_statistics_of_many_pieces_have_no_seams():
    x = reals((2, 300_001), "float64")
    assert_close(sw.reduce("mean", x, 1), x.mean(1))
    assert_close(sw.reduce("max", x, 0), x.max(0))
    assert_close(sw.softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert_close(sw.layer_norm(x, eps=0), (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))


def naive_pool(x, pixels, average, kernel, stride, dilation, padding, ceil_mode, count_include_pad=False):
    result, (before, after) = np.empty((*x.shape[:2], *pixels)), np.transpose(padding)
    for pixel in np.ndindex(*pixels):
        places = [np.multiply(pixel, stride) + np.multiply(tap, dilation) - before for tap in np.ndindex(*kernel)]
        seen = [x[(..., *at)] for at in places if (at >= 0).all() and (at < x.shape[2:]).all()]
        count = sum((at < x.shape[2:] + after).all() for at in places) if count_include_pad else len(seen)
        if average:
            result[(..., *pixel)] = sum(seen) / count if count else np.nan
        else:
            result[(..., *pixel)] = np.max(seen, axis=0) if seen else -np.inf
    return result


def test_pooling():
    for seed in range(100):
        random = Random(seed)
        function, (shape,), result, attributes, *_ = families.pools(random, Sizes(random.randint(1, 5), 2, 1, 2))
        x = reals(shape, "float64")
        assert_close(function(x, **attributes), naive_pool(x, result[2:], function is sw.avg_pool, **attributes))


def test_taps_that_lie_wholly_in_the_padding_cost_nothing():
    assert_same(sw.max_pool(f32([[[7]]]), 2**31 - 1, padding=2**30 - 1), f32([[[7]]]))


@pytest.mark.parametrize("family", FAMILIES["conv_transpose"])
def test_conv_transpose(family):
    for _, (x, w, bias), attributes in calls(family, 30):
        stride, dilation, padding, extra, groups = attributes.values()
        sizes = np.subtract(x.shape[2:], 1) * stride + np.subtract(w.shape[2:], 1) * dilation + 1 + extra
        full, (inputs, outputs) = np.zeros((len(x), len(bias), *sizes)), (len(w) // groups, w.shape[1])
        for channel, pixel, tap in itertools.product(range(len(w)), np.ndindex(x.shape[2:]), np.ndindex(w.shape[2:])):
            at, first = np.multiply(pixel, stride) + np.multiply(tap, dilation), channel // inputs * outputs
            full[(slice(None), slice(first, first + outputs), *at)] += np.outer(
                x[(slice(None), channel, *pixel)], w[(channel, slice(None), *tap)]
            )
        cut = [slice(before, size - after) for size, (before, after) in zip(sizes, padding)]
        assert_close(sw.conv_transpose(x, w, bias, **attributes), full[(..., *cut)] + per_channel([bias], x)[0])


def naive_attention(q, k, v, mask=None, *, scale, causal):
    if q.ndim > 2:
        k, v = (each.repeat(q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    weights = np.exp(q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5))
    if mask is not None:
        weights *= mask if mask.dtype == bool else np.exp(mask.astype(np.float64))
    if causal:
        weights = np.tril(weights, k.shape[-2] - q.shape[-2])
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("family", FAMILIES["attention"])
def test_attention(family):
    for _, tensors, attributes in calls(family):
        assert_close(sw.attention(*tensors, **attributes), naive_attention(*tensors, **attributes))


def dequantized(tensor):
    if not isinstance(tensor, sw.Quantized):
        return tensor.astype(np.float64)

    def spread(part):
        if tensor.group_size is None or np.size(part) == 1:
            return part
        return part.take(np.arange(tensor.shape[tensor.axis]) // tensor.group_size, tensor.axis)

    return (tensor.values.astype(np.float64) - spread(tensor.zero_point)) * spread(tensor.scale)


@pytest.mark.parametrize("family", QUANTIZED)
def test_quantized_products_are_those_of_the_real_values(family):
    """Padding too is then a real zero. The values are such that float32 holds each sum exactly."""
    for seed in range(60):
        random = Random(seed)
        case = plain_case(random, family, Sizes(*(random.randint(1, n) for n in (5, 9, 40, 3))), "float32", False)
        args, kwargs = case.arguments(values_for(case), None)
        result = case.function(*args, **kwargs)
        dtype, scale, zero_point = (kwargs.pop(f"out_{name}", None) for name in ("dtype", "scale", "zero_point"))
        expected = case.function(*map(dequantized, args), **kwargs)
        if dtype:
            expected = np.clip(np.rint(expected / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
        assert_same(result, expected.astype(dtype or "float32"), str(case))


def test_a_quantized_sum_too_long_for_int32_does_not_wrap():
    values = sw.Quantized(np.full(40_000, 255, np.uint8), 0.5)
    assert sw.matmul(values, values) == pytest.approx(40_000 * 127.5**2)
