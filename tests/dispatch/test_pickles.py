"""Pickles hold descriptions and plain weights, and are dispatched afresh where they arrive."""

import pickle

import numpy as np
import pytest
from helpers import FORWARD_FUNCTIONS, assert_same, channels_last, f32, integers, usual_dtype

import stridewise as sw
from stridewise._functions.making import FUNCTIONS
from stridewise.primitives import pickles


def copied(value):
    return pickle.loads(pickle.dumps(value))


X, VECTOR, MATRIX = channels_last(integers((2, 4, 5, 5))), f32([1, 2, 3, 4]), integers((5, 5), seed=1)
BYTES = sw.Quantized(integers((5, 5), "int8"), f32([1, 2, 4, 8, 16]), 1, axis=1)
FUSED = [sw.post.subtract(2, reverse=True), sw.post.clip(-9, 9.5), sw.post.gelu("tanh"), sw.post.add(MATRIX)]
CALLS = {
    sw.binary: (("power", X, 2), {}),
    sw.matmul: ((X, sw.constant(BYTES)), {"post_ops": FUSED, "out_dtype": "uint8", "out_scale": 0.5}),
    sw.gemm: ((X, MATRIX, MATRIX), {"alpha": 2, "beta": -1.5, "trans_b": True}),
    sw.conv: ((X, sw.constant(integers((6, 2, 3, 3)))), {"padding": [(0, 1), 2], "stride": (1, 2), "groups": 2}),
    sw.conv_transpose: ((X, integers((4, 3, 2, 2))), {"stride": 2, "padding": "same"}),
    sw.clip: ((integers((9,), "int8"),), {"high": 1}),
    sw.leaky_relu: ((X,), {"alpha": 0.5}),
    sw.gelu: ((X,), {"approximate": "tanh"}),
    sw.where: ((X > 0, X, 7.0), {}),
    sw.reorder: ((X,), {"layout": "nchw", "dtype": "bfloat16"}),
    sw.softmax: ((X,), {"axis": 1}),
    sw.layer_norm: ((X, None, MATRIX), {"axis": 2, "eps": 0.5}),
    sw.group_norm: ((X, VECTOR), {"groups": 2}),
    sw.batch_norm: ((X, VECTOR, VECTOR), {}),
    sw.max_pool: ((X,), {"kernel": (2, 3), "ceil_mode": True}),
    sw.avg_pool: ((X,), {"kernel": 3, "padding": 1, "count_include_pad": True}),
    sw.reduce: (("l1", X), {"axis": (0, 2), "keepdims": True}),
    sw.grid_sample: ((X, integers((2, 3, 3, 2)) / 4), {"mode": "bicubic", "padding_mode": "border"}),
    sw.resize: ((X,), {"size": (3, 8), "align_corners": True}),
    sw.cumsum: ((X,), {"axis": 1}),
    sw.take: ((X, integers((6,), "int32") % 5), {"axis": 2}),
    sw.arg_top_k: ((X,), {"k": 2, "largest": False}),
    sw.recurrence: ((X[0], X[0, 0, :2], X[0, 0, :2, :2]), {"cell": "rnn", "activations": "elu:0.5"}),
    sw.attention: ((X, X, X), {"scale": 0.25, "causal": True}),
}


@pytest.mark.parametrize("function", FORWARD_FUNCTIONS, ids=lambda function: function.__name__)
def test_every_primitive(function, reference_only):
    required = [each for each in FUNCTIONS[function][0].tensors if not each.optional]
    usual = [each.astype(usual_dtype(function.__name__)) for each in (X, MATRIX)]
    args, kwargs = CALLS.get(function, (usual[: len(required)], {}))
    tensors = [each for each in args if each is not None and type(each) is not str]
    result, expected = copied(sw.prepare(function, *args, **kwargs))(*tensors), function(*args, **kwargs)
    assert_same(result, expected)
    assert result.strides == expected.strides


def test_the_implementation_is_chosen_on_arrival():
    prepared = sw.prepare(sw.matmul, MATRIX, MATRIX)
    stored = pickle.dumps(prepared)
    assert prepared.impl.startswith("jit:")
    assert b"jit" not in stored
    with sw.config(impls="ref"):
        arrived = pickle.loads(stored)
    assert arrived.impl == "ref:any"
    assert copied(arrived).impl == prepared.impl


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("layout", [channels_last, np.asfortranarray, lambda x: x[:, ::-1, :, ::2], lambda x: x[:0]])
def test_constants_and_held_tensors_keep_the_layout_that_was_prepared_for(layout, protocol, reference_only):
    tensor = layout(integers((2, 3, 4, 5)))
    constant, out = sw.constant(tensor), np.empty((*tensor.shape, 2), np.float32)[..., 0]
    prepared = sw.prepare(sw.add, constant, 1, out=out, post_ops=[sw.post.multiply(tensor), sw.post.add(constant)])
    prepared, constant = pickle.loads(pickle.dumps((prepared, constant), protocol))
    assert prepared(constant, 1, out=out) is out
    assert_same(out, (tensor + 1) * tensor + tensor)
    assert_same(prepared(constant, 1, tensor), out)


def test_packed_weights_stay_behind():
    weights = sw.constant(integers((64, 96)))
    before = pickle.dumps(weights)
    sw.matmul(integers((40, 64)), weights)
    assert pickle.dumps(weights) == before


def test_a_kind_from_a_later_release_is_refused():
    with pytest.raises(sw.Error, match="later release"):
        pickles.restore(pickles.FORMAT_VERSION, "novelty", ())
