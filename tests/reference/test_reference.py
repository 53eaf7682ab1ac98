"""The reference, which judges every other implementation, against oracles that share no code with it."""

import itertools
import math
import tracemalloc
from random import Random

import numpy as np
import pytest
from families import FAMILIES, QUANTIZED, Sizes
from helpers import (
    BFLOAT16,
    COMPARISONS,
    NUMPY_DTYPES,
    OPERATIONS,
    assert_same,
    channels_last,
    f32,
    integers,
    reals,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import stridewise as sw

pytestmark = pytest.mark.usefixtures("reference_only")


def assert_like_numpy(op, a, b):
    """The same result or the same kind of error."""
    context = f"{op}({a!r}, {b!r})"
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(getattr(np, op)(a, b))
    except (TypeError, ValueError, OverflowError) as error:
        builtin = next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))
        with pytest.raises(builtin) as raised:
            sw.binary(op, a, b)
        assert isinstance(raised.value, sw.Error), context
        return
    got = getattr(sw, op)(a, b)
    if expected.dtype.kind == "c" or (op == "power" and expected.dtype.kind == "f"):
        assert got.dtype == expected.dtype, context
        finite = np.isfinite(expected)
        tolerance = np.finfo(got.dtype).eps * (500 if expected.dtype.kind == "c" else 4)
        np.testing.assert_allclose(got[finite], expected[finite], rtol=tolerance, atol=1e-30, err_msg=context)
    else:
        assert_same(got, expected, context)


@pytest.mark.parametrize("op", OPERATIONS)
def test_binary_on_every_pair_of_dtypes(op):
    for first, second in itertools.product(NUMPY_DTYPES, repeat=2):
        assert_like_numpy(op, integers((3, 8), first), integers((8,), second, seed=1))
        assert_like_numpy(op, reals((3, 8), first), np.abs(integers((8,), second, seed=1)).astype(second))


@pytest.mark.parametrize("op", OPERATIONS)
def test_binary_with_scalars(op):
    scalars = [True, 2, -1, 300, 2**40, 2**63, 1.5, 1 + 2j, np.float64(1.5), np.int8(2)]
    for dtype, scalar in itertools.product(NUMPY_DTYPES, scalars):
        if op == "power" and scalar in (300, 2**40, 2**63) and np.dtype(dtype).kind == "c":
            continue  # too ill-conditioned to compare
        if op in COMPARISONS and (dtype, scalar) == ("bool", 2**63):
            continue  # NumPy compares by value except here
        assert_like_numpy(op, integers((6,), dtype), scalar)
        assert_like_numpy(op, scalar, integers((6,), dtype))
    for first, second in itertools.product([True, 3, 1.5, 2j], repeat=2):
        assert_like_numpy(op, first, second)


@pytest.mark.parametrize("op", COMPARISONS)
def test_python_integers_compare_by_value(op):
    for dtype, scalar in itertools.product(["uint8", "int64", "uint64"], [-1, 256, 2**63, 2**64, -(2**70)]):
        assert_like_numpy(op, np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype), scalar)


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4, max_dims=5))
def test_binary_broadcasts_both_sides(shapes):
    a, b = (reals(shape, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    assert_like_numpy("subtract", a, b)


def test_bfloat16_is_computed_in_float32_and_rounded_once():
    a, b = reals((50,), BFLOAT16), reals((50,), BFLOAT16, seed=1)
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    assert_same(sw.multiply(a, b, post_ops=[sw.post.add(a)]), (wide_a * wide_b + wide_a).astype(BFLOAT16))
    assert_same(sw.add(a, 0.5), (wide_a + 0.5).astype(BFLOAT16))
    assert_same(sw.matmul(np.ones(600, BFLOAT16), np.ones(600, BFLOAT16)), np.array(600, BFLOAT16))


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4, max_dims=3))
def test_matmul_has_numpys_shapes(shapes):
    a, b = (integers(shape, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    bias = integers(shapes.result_shape[-1:])
    assert_same(sw.matmul(a, b), np.asarray(a @ b))
    assert_same(sw.matmul(a, b, bias), np.asarray(a @ b + bias))


def test_matmul_on_every_pair_of_dtypes():
    for first, second in itertools.product(NUMPY_DTYPES, repeat=2):
        wrapping = np.result_type(first, second).kind in "iu"
        a, b = (reals if wrapping else integers)((3, 5), first), (reals if wrapping else integers)((5, 4), second, 1)
        if {first, second} <= {"int8", "uint8"}:
            assert_same(sw.matmul(a, b), a.astype(np.int32) @ b.astype(np.int32))
        else:
            assert_same(sw.matmul(a, b), a @ b, f"{first} by {second}")


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 4, 5), (4, 4, 4), (1, 4, 1), (3, 1, 3)])
def test_gemm(trans_a, trans_b, rows, depth, columns):
    a, b, c = integers((2, rows, depth)), integers((depth, columns), seed=1), integers((rows, 1), seed=2)
    given_a, given_b = a.mT.copy() if trans_a else a, b.T.copy() if trans_b else b
    got = sw.gemm(given_a, given_b, c, alpha=0.5, beta=-2, trans_a=trans_a, trans_b=trans_b)
    assert_same(got, 0.5 * (a @ b) - 2 * c)


def naive_conv(x, w, bias, stride, dilation, padding, groups, padding_mode="zeros"):
    mode = {"zeros": "constant", "replicate": "edge", "circular": "wrap"}.get(padding_mode, padding_mode)
    padded = np.pad(x, [(0, 0), (0, 0), *padding], mode)
    pixels = [
        (size - (k - 1) * d - 1) // s + 1 for size, k, s, d in zip(padded.shape[2:], w.shape[2:], stride, dilation)
    ]
    result = np.zeros((len(x), len(w), *pixels), x.dtype)
    for image, channel, *pixel in np.ndindex(result.shape):
        first = channel // (len(w) // groups) * w.shape[1]
        window = [slice(p * s, p * s + k * d, d) for p, s, k, d in zip(pixel, stride, w.shape[2:], dilation)]
        patch = padded[image, first : first + w.shape[1], *window]
        result[image, channel, *pixel] = (patch * w[channel]).sum() + bias[channel]
    return result


PLAIN_CONVS = [family for family in FAMILIES["conv"] if family not in QUANTIZED]


@given(st.sampled_from(PLAIN_CONVS), st.integers(0, 2**32), st.sampled_from(["float32", "int64", "complex128"]))
def test_conv_against_loops(family, seed, dtype):
    random = Random(seed)
    _, shapes, _, attributes, *_ = family(random, Sizes(*(random.randint(1, 4) for _ in range(4))))
    x, w, bias = (integers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    assert_same(sw.conv(x, w, bias, **attributes), naive_conv(x, w, bias, **attributes))


@pytest.mark.parametrize(
    ("padding", "stride", "pairs"),
    [
        ("valid", 1, [(0, 0), (0, 0)]),
        (2, 1, [(2, 2), (2, 2)]),
        ((1, 2), 1, [(1, 1), (2, 2)]),
        ([(0, 3), 1], 1, [(0, 3), (1, 1)]),
        ("same", 1, [(1, 1), (1, 2)]),
        (" SAME ", 2, [(0, 1), (1, 2)]),
        ("same", 7, [(0, 0), (0, 0)]),
    ],
)
def test_forms_of_padding(padding, stride, pairs):
    x, w, bias = integers((1, 2, 6, 7)), integers((3, 2, 3, 4), seed=1), integers((3,))
    expected = naive_conv(x, w, bias, (stride, stride), (1, 1), pairs, 1)
    assert_same(sw.conv(x, w, bias, padding=padding, stride=stride), expected)


def test_results_of_many_pieces_have_no_seams():
    a, b = integers((700, 1500)), integers((1500, 600), seed=1)
    assert_same(sw.matmul(a, b, b[0]), a @ b + b[0])
    assert_same(sw.subtract(a, a[:, :1]), a - a[:, :1])
    x, w = integers((1, 6, 70, 80)), integers((150, 2, 3, 3), seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    expected = np.einsum("gchwij,gocij->gohw", windows.reshape(3, 2, 70, 80, 3, 3), w.reshape(3, 50, 2, 3, 3))
    assert_same(sw.conv(x, w, padding=1, groups=3), expected.reshape(1, 150, 70, 80))


def test_temporaries_do_not_grow_with_the_problem():
    out = np.empty((4000, 4000), np.float32)
    tracemalloc.start()
    try:
        sw.matmul(integers((4000, 2)), integers((2, 4000)), out=out, post_ops=[sw.post.relu()])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < out.nbytes / 4


@pytest.mark.parametrize(
    ("post_op", "formula"),
    [
        (sw.post.relu(), lambda x: max(x, 0)),
        (sw.post.clip(-1, 2.5), lambda x: min(max(x, -1), 2.5)),
        (sw.post.clip(high=1), lambda x: min(x, 1)),
        (sw.post.clip(2, 1), lambda x: 1),
        (sw.post.sigmoid(), lambda x: 1 / (1 + math.exp(-x))),
        (sw.post.tanh(), math.tanh),
        (sw.post.gelu(), lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        (sw.post.gelu("tanh"), lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
        (sw.post.subtract(3), lambda x: x - 3),
        (sw.post.subtract(3, reverse=True), lambda x: 3 - x),
        (sw.post.power(2, reverse=True), lambda x: 2**x),
    ],
    ids=lambda value: "" if callable(value) else repr(value),
)
def test_post_ops_against_their_formulas(post_op, formula):
    x = np.linspace(-6, 6, 97)
    np.testing.assert_allclose(sw.multiply(x, 1, post_ops=[post_op]), [*map(formula, x)], rtol=1e-13, atol=1e-15)


def test_post_ops_run_in_order_after_the_bias():
    a, b, bias, residual = integers((4, 3)), integers((3, 5), seed=1), integers((5,)), integers((4, 5), seed=2)
    got = sw.matmul(a, b, bias, post_ops=[sw.post.relu(), sw.post.subtract(residual), sw.post.multiply(2)])
    assert_same(got, (np.maximum(a @ b + bias, 0) - residual) * 2)


@pytest.mark.parametrize(
    ("dtype", "bias", "post_ops", "expected"),
    [
        ("float32", "float64", [], "float32"),
        ("float16", "float32", [sw.post.add(np.ones(2))], "float16"),
        ("int8", "int64", [sw.post.relu(), sw.post.clip(0, 6)], "int32"),
        ("int8", "int8", [sw.post.clip(0, 6.0)], "float64"),
        ("int32", "int32", [sw.post.multiply(f32(0.5))], "float64"),
        ("int32", "int32", [sw.post.divide(2)], "float64"),
        ("float32", "int32", [sw.post.less(0)], "bool"),
        ("float32", "float32", [sw.post.add(1j)], "complex64"),
    ],
)
def test_only_the_main_operands_decide_the_precision(dtype, bias, post_ops, expected):
    a = np.ones((2, 2), dtype)
    assert sw.matmul(a, a, np.ones(2, bias), post_ops=post_ops).dtype == expected


def test_results_are_laid_out_like_the_first_full_input():
    c_order, f_order = np.zeros((3, 4), np.float32), np.zeros((3, 4), np.float32, order="F")
    assert sw.add(c_order, f_order).strides == c_order.strides
    assert sw.add(f_order, c_order).strides == f_order.strides
    assert sw.add(c_order[0], f_order).strides == f_order.strides
    assert sw.add(f_order[::-1], 1).strides == f_order.strides
    assert sw.add(f_order[:, :1], f_order[:1]).flags.c_contiguous
    assert sw.matmul(f_order, c_order.T).flags.c_contiguous
    x, w = np.zeros((2, 3, 4, 5), np.float32), np.zeros((6, 3, 2, 2), np.float32)
    assert sw.conv(x, channels_last(w)).flags.c_contiguous
    assert sw.conv(channels_last(x), w).transpose(0, 2, 3, 1).flags.c_contiguous
