"""Bad calls raise the library's errors, name what is wrong, and write nothing."""

import re

import numpy as np
import pytest
from helpers import assert_same, view

import stridewise as sw


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


class OnAnotherDevice:
    def __dlpack_device__(self):
        return 2, 0


A, B, X, W = ones(2, 3), ones(3, 4), ones(1, 4, 5, 5), ones(6, 4, 3, 3)
WHOLE, BYTES = ones(2, 2, dtype="int32"), ones(3, 4, dtype="int8")

BAD_CALLS = [
    (sw.add, (A, B), {}, ValueError, ["a of shape (2, 3)", "b of shape (3, 4)"]),
    (sw.add, (A, None), {}, TypeError, ["b ", "None"]),
    (sw.add, (A, "text"), {}, TypeError, ["b:", "dtype"]),
    (sw.add, (np.array([object()]), A), {}, TypeError, ["a:", "object"]),
    (sw.add, (A, [[1], [1, 2]]), {}, ValueError, ["b "]),
    (sw.add, (A, np.ma.masked_array(A)), {}, TypeError, ["b ", "masked"]),
    (sw.add, (A, OnAnotherDevice()), {}, TypeError, ["b ", "CPU"]),
    (sw.add, (A, ones(*[1] * 33)), {}, ValueError, ["b ", "rank 33"]),
    (sw.subtract, (A > 0, A > 0), {}, TypeError, ["subtract", "bool"]),
    (sw.binary, ("ad", A, A), {}, ValueError, ["'ad'", "did you mean 'add'"]),
    (sw.binary, (np.add, A, A), {}, TypeError, ["op"]),
    (sw.add, (A, A), {"post_ops": sw.post.relu()}, TypeError, ["post_ops", "list"]),
    (sw.add, (A, A), {"post_ops": [sw.post.relu]}, TypeError, ["post_ops[0]"]),
    (sw.add, (A, A), {"post_ops": [sw.post.relu()] * 33}, ValueError, ["post_ops", "32"]),
    (sw.add, (A, A), {"post_ops": [sw.post.relu(), sw.post.add(B)]}, ValueError, ["post_ops[1]", "(3, 4)", "(2, 3)"]),
    (sw.add, (A, A), {"post_ops": [sw.post.add(ones(1, 2, 3))]}, ValueError, ["post_ops[0]", "(1, 2, 3)"]),
    (sw.add, (A, 1j), {"post_ops": [sw.post.relu()]}, TypeError, ["relu", "complex64"]),
    (sw.matmul, (A, A), {}, ValueError, ["(2, 3)", "inner dims 3 and 2"]),
    (sw.matmul, (ones(2, 2, 3), ones(3, 3, 4)), {}, ValueError, ["(2, 2, 3)", "(3, 3, 4)", "batch"]),
    (sw.matmul, (A, 2.0), {}, ValueError, ["b of shape ()"]),
    (sw.matmul, (A, B, ones(3)), {}, ValueError, ["bias of shape (3,)", "(2, 4)"]),
    (sw.matmul, (A, ones(3, 1), ones(1, 3)), {}, ValueError, ["bias of shape (1, 3)", "(2, 1)"]),
    (sw.matmul, (WHOLE, WHOLE, ones(2)), {}, TypeError, ["bias", "float32", "int32"]),
    (sw.matmul, (A, B), {"out_dtype": "float33"}, TypeError, ["out_dtype"]),
    (sw.matmul, (A * 1j, B), {"out_dtype": "float32"}, TypeError, ["out_dtype", "complex64"]),
    (sw.gemm, (A, B), {"trans_a": True}, ValueError, ["(2, 3)", "(3, 4)"]),
    (sw.gemm, (A, B, A), {}, ValueError, ["c of shape (2, 3)"]),
    (sw.gemm, (A, B), {"trans_b": "no"}, TypeError, ["trans_b"]),
    (sw.gemm, (A, B), {"alpha": "2"}, TypeError, ["alpha"]),
    (sw.gemm, (A, B), {"alpha": 1j}, TypeError, ["alpha"]),
    (sw.gemm, (WHOLE, WHOLE), {"alpha": 0.5}, TypeError, ["alpha", "int32"]),
    (sw.gemm, (WHOLE, WHOLE, WHOLE), {"beta": np.inf}, TypeError, ["beta", "int32"]),
    (sw.conv, (A, A), {}, ValueError, ["x of shape (2, 3)", "rank 3 to 5"]),
    (sw.conv, (X, ones(6, 4, 3)), {}, ValueError, ["(1, 4, 5, 5)", "(6, 4, 3)"]),
    (sw.conv, (X, ones(6, 3, 3, 3)), {}, ValueError, ["(6, 3, 3, 3)", "channels"]),
    (sw.conv, (X, ones(5, 2, 3, 3)), {"groups": 2}, ValueError, ["groups=2", "5 output channels"]),
    (sw.conv, (X, ones(6, 4, 0, 3)), {}, ValueError, ["kernel is empty"]),
    (sw.conv, (X, W, ones(4)), {}, ValueError, ["bias of shape (4,)"]),
    (sw.conv, (X, W), {"dilation": 3}, ValueError, ["spans (7, 7)"]),
    (sw.conv, (X, W), {"groups": 0}, ValueError, ["groups"]),
    (sw.conv, (X, W), {"stride": 0}, ValueError, ["stride"]),
    (sw.conv, (X, W), {"stride": 1.0}, TypeError, ["stride"]),
    (sw.conv, (X, W), {"stride": (1, 1, 1)}, ValueError, ["stride", "2 spatial dims"]),
    (sw.conv, (X, W), {"dilation": (1, 0)}, ValueError, ["dilation"]),
    (sw.conv, (X, W), {"padding": -1}, ValueError, ["padding"]),
    (sw.conv, (X, W), {"padding": 2**70}, ValueError, ["padding"]),
    (sw.conv, (X, W), {"padding": "full"}, ValueError, ["padding", "valid, same"]),
    (sw.conv, (X, W), {"padding": [(1, 2, 3), 1]}, ValueError, ["padding", "(before, after)"]),
    (sw.conv, (X[..., 0], W[..., 0]), {"padding": (1, 2)}, ValueError, ["[(before, after)]"]),
    (sw.eltwise, ("gleu", A), {}, ValueError, ["'gleu'", "did you mean"]),
    (sw.eltwise, ("relu", A), {"alpha": 2}, TypeError, ["alpha"]),
    (sw.gelu, (A, "fast"), {}, ValueError, ["approximate", "none, tanh"]),
    (sw.leaky_relu, (A, np.nan), {}, ValueError, ["alpha"]),
    (sw.prelu, (A, ones(2)), {}, ValueError, ["slope of shape (2,)"]),
    (sw.where, (A, A, B), {}, ValueError, ["condition of shape (2, 3)", "b of shape (3, 4)"]),
    (sw.reorder, (A, "nhwc"), {}, ValueError, ["'nhwc'", "(2, 3)"]),
    (sw.reorder, (A * 1j,), {"dtype": "float32"}, TypeError, ["complex64"]),
    (sw.softmax, (A, 2), {}, ValueError, ["axis", "(2, 3)"]),
    (sw.softmax, (A * 1j,), {}, TypeError, ["complex64"]),
    (sw.layer_norm, (A, ones(2)), {}, ValueError, ["scale of shape (2,)"]),
    (sw.rms_norm, (A,), {"eps": -1}, ValueError, ["eps"]),
    (sw.group_norm, (X,), {"groups": 3}, ValueError, ["groups=3", "(1, 4, 5, 5)"]),
    (sw.batch_norm, (X, ones(4), ones(5)), {}, ValueError, ["variance of shape (5,)"]),
    (sw.max_pool, (A, 2), {}, ValueError, ["rank 3 to 5"]),
    (sw.max_pool, (X, 6), {}, ValueError, ["spans (6, 6)"]),
    (sw.avg_pool, (X, 0), {}, ValueError, ["kernel"]),
    (sw.reduce, ("median", A), {}, ValueError, ["'median'"]),
    (sw.reduce, ("sum", A, (1, -1)), {}, ValueError, ["twice"]),
    (sw.conv_transpose, (X, W), {}, ValueError, ["(6, 4, 3, 3)", "6 channels"]),
    (sw.conv_transpose, (X, W[:4]), {"output_padding": 1}, ValueError, ["output_padding"]),
    (sw.conv_transpose, (X, W[:4]), {"padding": 4}, ValueError, ["leaves nothing"]),
    (sw.attention, (A, B, B), {}, ValueError, ["(2, 3)", "last dims"]),
    (sw.attention, (A, A, B), {}, ValueError, ["(3, 4)", "lengths"]),
    (sw.attention, (X, X[:, :3], X[:, :3]), {}, ValueError, ["heads"]),
    (sw.attention, (A, A, A, A), {}, ValueError, ["mask of shape (2, 3)"]),
    (sw.attention, (A, A, A, WHOLE), {}, TypeError, ["mask", "int32"]),
    (sw.add, (A, sw.Quantized(BYTES, 1)), {}, TypeError, ["Quantized"]),
    (sw.matmul, (A * 1j, sw.Quantized(BYTES, 1)), {}, TypeError, ["Quantized", "complex64"]),
    (sw.matmul, (A, B), {"out_scale": 0, "out_dtype": "int8"}, ValueError, ["out_scale"]),
    (sw.matmul, (A, B), {"out_scale": 2, "out_dtype": "float16"}, TypeError, ["integer out_dtype"]),
    (sw.matmul, (A, B), {"out_scale": 2, "out_dtype": "int8", "out_zero_point": 128}, ValueError, ["out_zero_point"]),
]


def assert_refused(builtin, words, function, *args, **kwargs):
    with pytest.raises(builtin) as raised:
        function(*args, **kwargs)
    assert isinstance(raised.value, sw.Error)
    assert [word for word in words if word not in str(raised.value)] == [], str(raised.value)


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "builtin", "words"),
    BAD_CALLS,
    ids=[f"{call[0].__name__}-" + re.sub(r"\W+", "_", call[-1][-1]) for call in BAD_CALLS],
)
def test_bad_calls(function, args, kwargs, builtin, words):
    out = np.full((2, 3), 7, np.float32)
    assert_refused(builtin, words, function, *args, **kwargs)
    assert_refused(builtin, words, function, *args, **kwargs, out=out)
    assert_refused(builtin, words, sw.explain, function, *args, **kwargs)
    assert_refused(builtin, words, sw.prepare, function, *args, **kwargs)
    assert (out == 7).all()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("out", "builtin", "words"),
    [
        (read_only(ones(2, 3)), ValueError, ["out", "read-only"]),
        (sw.constant(A), ValueError, ["out", "read-only"]),
        (ones(3, 2), ValueError, ["out", "(3, 2)", "(2, 3)"]),
        (ones(1, 2, 3), ValueError, ["out", "(1, 2, 3)"]),
        (ones(2, 3, dtype="int32"), TypeError, ["out", "int32", "float32"]),
        (view(ones(6), (2, 3), (0, 1)), ValueError, ["out", "overlaps itself"]),
        (view(ones(6), (2, 3), (2, 1)), ValueError, ["out", "overlaps itself"]),
        (np.ndarray((2, 3), np.float32, ones(9), 0, (12, 2)), ValueError, ["out", "overlaps itself"]),
        ([[1.0] * 3] * 2, TypeError, ["out", "list"]),
    ],
)
def test_bad_outs(out, builtin, words):
    before = np.array(out)
    for function, args in [(sw.add, (A, A)), (sw.matmul, (A, ones(3, 3)))]:
        function(*args, out=ones(2, 3))  # a good call with the same inputs is now in every cache
        assert_refused(builtin, words, function, *args, out=out)
        assert_same(np.array(out), before)


@pytest.mark.parametrize(
    ("args", "kwargs", "builtin", "words"),
    [
        ((B, 1), {}, TypeError, ["values", "float32"]),
        ((BYTES, 1), {"bits": 2}, ValueError, ["bits"]),
        ((BYTES * 8, 1), {"bits": 4}, ValueError, ["values", "-8 to 7"]),
        ((BYTES, 1, 128), {}, ValueError, ["zero_point", "-128 to 127"]),
        ((BYTES, 1, 0.5), {}, TypeError, ["zero_point"]),
        ((BYTES, ones(4)), {}, ValueError, ["scale of shape (4,)", "axis"]),
        ((BYTES, ones(4)), {"axis": 0}, ValueError, ["scale of shape (4,)", "(3,)"]),
        ((BYTES, ones(3, 4)), {"axis": 0, "group_size": 2}, ValueError, ["scale", "(2, 4)"]),
        ((BYTES, 1), {"group_size": 2}, ValueError, ["group_size", "axis"]),
    ],
)
def test_bad_quantized_tensors(args, kwargs, builtin, words):
    assert_refused(builtin, words, sw.Quantized, *args, **kwargs)


def test_out_must_agree_with_out_dtype():
    assert_refused(TypeError, ["out_dtype", "int8"], sw.matmul, A, B, out=ones(2, 4), out_dtype="int8")


def test_a_descriptor_has_no_values_to_run_on():
    assert_refused(TypeError, ["b is a MemoryDesc"], sw.add, A, sw.MemoryDesc.of(A))


def test_a_python_integer_must_fit_the_dtype():
    x = np.uint8([1, 2])
    sw.add(x, 3, out=x)
    for number in (256, -1, 10**400):
        assert_refused(OverflowError, ["uint8"], sw.add, x, number, out=x)
    assert x.tolist() == [4, 5]


@pytest.mark.parametrize("impls", ["", "ref"])
def test_a_negative_integer_exponent_is_found_before_anything_is_written(impls):
    bases, exponents, out = np.full(400_000, 2), np.full(400_000, 2), np.full(400_000, 7)
    with sw.config(impls=impls):
        sw.power(bases, exponents, out=out.copy())
        exponents[-1] = -1
        assert_refused(ValueError, ["negative"], sw.power, bases, exponents, out=out)
        assert_refused(
            ValueError, ["negative"], sw.add, exponents, 0, out=out, post_ops=[sw.post.power(2, reverse=True)]
        )
    assert (out == 7).all()


def test_rank_32_is_the_limit():
    x = ones(*[1] * 30, 2, 2)
    assert_same(sw.add(x, x), 2 * x)
    assert_same(sw.matmul(x, x), 2 * x)


@pytest.mark.parametrize("size", [2**22, 2**40])
def test_results_too_large_to_allocate_are_refused(size):
    column = np.broadcast_to(np.float32(1), (size, 1))
    assert_refused(MemoryError, ["too large"], sw.add, column, column.T)
    assert_refused(ValueError, ["too large"], sw.matmul, column, column.T)
    assert_refused(ValueError, ["too large"], sw.matmul, ones(size, 0), ones(0, size))
    assert_refused(ValueError, ["too large"], sw.conv, X, W, padding=min(size, 2**30))


def test_bad_post_ops_are_refused_when_they_are_made():
    assert_refused(TypeError, ["None"], sw.post.add, None)
    assert_refused(TypeError, ["reverse"], sw.post.add, A, reverse="yes")
    assert_refused(TypeError, ["low"], sw.post.clip, A, 1)
    assert_refused(TypeError, ["real"], sw.post.clip, 0, 1j)
    assert_refused(ValueError, ["approximate", "none, tanh"], sw.post.gelu, "fast")


@pytest.mark.parametrize("entry", [sw.prepare, sw.explain])
def test_prepare_and_explain_take_only_whole_calls_of_primitives(entry):
    assert_refused(TypeError, ["primitives"], entry, np.add, A, A)
    assert_refused(TypeError, ["add", "'b'"], entry, sw.add, A)
    assert_refused(TypeError, ["conv", "strides"], entry, sw.conv, X, W, strides=2)
