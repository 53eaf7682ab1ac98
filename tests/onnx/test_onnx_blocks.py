"""Weights that are quantized in blocks: they stay packed, and activations are rounded only where that is allowed."""

import pickle
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from helpers import TARGETS
from onnx import helper, numpy_helper

import stridewise as sw
from stridewise.cli.replay import Replay
from stridewise.onnx import InferenceSession
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of

DEQUANT = [each for each in TARGETS if "dequant" in each.implementation.name and not each.emulated]
needs_kernels = pytest.mark.skipif(not DEQUANT, reason="this CPU has no vector kernels")


def model_of(nodes, weights, fed="float32"):
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(fed)), None)
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info("y")], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def in_pairs(fields):
    fields = np.pad(fields, [(0, 0), (0, fields.shape[1] % 2)])
    return (fields[:, ::2] | fields[:, 1::2] << 4).astype(np.uint8)


def n_bits(depth, columns, block=32, *, zero_points=False, dtype="float32", **attributes):
    """A model with one MatMulNBits, and its real weights."""
    random, count = np.random.default_rng(0), -(-depth // block)
    fields, zeros = random.integers(0, 16, (columns, count * block)), random.integers(0, 16, (columns, count))
    weights = {"b": in_pairs(fields).reshape(columns, count, -1), "s": random.normal(size=zeros.shape).astype(dtype)}
    weights |= {"z": in_pairs(zeros)} if zero_points else {}
    real = (fields - (zeros.repeat(block, 1) if zero_points else 8)) * weights["s"].astype(float).repeat(block, 1)
    sizes = {"K": depth, "N": columns, "block_size": block}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes, **attributes)
    return model_of([node], weights, dtype), real.T[:depth]


def dequantizing(kind, shape, axis, readers, fed="float32"):
    """A model whose `readers` get "w" from a DequantizeLinear in blocks of 16, and those real weights."""
    random, dtype = np.random.default_rng(1), helper.tensor_dtype_to_np_dtype(kind)
    blocks, least = (
        [-(-size // 16) if dim == axis else size for dim, size in enumerate(shape)],
        -8 * ("u" not in dtype.name),
    )
    values, zeros = (random.integers(least, least + 16, each) for each in (shape, blocks))
    weights = {"q": values.astype(dtype), "s": random.normal(size=blocks).astype("f"), "z": zeros.astype(dtype)}
    spread = np.arange(shape[axis]) // 16
    node = helper.make_node("DequantizeLinear", list(weights), ["w"], axis=axis, block_size=16)
    return model_of([node, *readers], weights, fed), (values - zeros.take(spread, axis)) * weights["s"].take(
        spread, axis
    )


def implementations(session, x):
    return [step.impl for partition in session.explain({"x": x}).partitions for step in partition.steps]


def assert_close(result, expected, tolerance):
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("target", DEQUANT, ids=str)
def test_each_kernel_reads_pairs_with_packed_zero_points_and_narrow_scales(target):
    model, real = n_bits(136, 45, 16, zero_points=True, dtype="float16")
    session = InferenceSession(model)
    for rows in (1, 13):
        x = np.random.default_rng(rows).normal(size=(rows, 136)).astype("float16")
        with target.forced(verify=True):
            assert_close(
                session.run(None, {"x": x})[0], x @ real, 0.02 if target.implementation.fpmath == "bf16" else 1e-3
            )


@needs_kernels
@pytest.mark.parametrize(
    ("level", "fpmath", "rounds"), [(0, "strict", False), (3, "strict", False), (4, "strict", True), (0, "bf16", True)]
)
def test_activations_are_rounded_only_where_allowed(level, fpmath, rounds):
    (model, real), x = n_bits(64, 40, accuracy_level=level), np.random.default_rng(0).normal(size=(1, 64)).astype("f")
    with sw.config(fpmath=fpmath):
        session = InferenceSession(model)
        assert [name.split(":")[1] for name in implementations(session, x)] == ["dequant_int8" if rounds else "dequant"]
        assert_close(session.run(None, {"x": x})[0], x @ real, 0.02 if rounds else 1e-5)


@pytest.mark.parametrize("target", [each for each in DEQUANT if each.implementation.liberties.rounds_to], ids=str)
def test_rounded_groups_keep_their_digits_at_any_magnitude(target):
    random = np.random.default_rng(0)
    values, plain = random.integers(-8, 8, (64, 40), np.int8), random.normal(size=(5, 64))
    for size, scale in ((1e37, 1e-30), (1e-37, 1e30), (1e-40, 1e30)):
        x = (plain * size).astype("f")
        weights = sw.Quantized(values, np.full((2, 40), scale, "f"), axis=0, group_size=32, bits=4)
        with target.forced(verify=True):
            tolerance = 0.02 if target.implementation.fpmath == "bf16" else 1e-4
            assert_close(sw.matmul(x, weights), x.astype(float) @ values * scale, tolerance)


@needs_kernels
def test_rounding_confines_an_outlier_to_its_group_and_a_nan_to_its_row():
    values = np.random.default_rng(0).integers(-8, 8, (64, 40), np.int8)
    values[:32, :20] = 0
    weights = sw.Quantized(values, np.ones((2, 40), "f"), axis=0, group_size=32, bits=4)
    plain = np.random.default_rng(1).normal(size=(5, 64)).astype("f")
    spoilt = plain.copy()
    spoilt[0, 3], spoilt[1, 40], spoilt[2, 7], spoilt[3] = 1e30, np.nan, -np.inf, 0
    with sw.config(fpmath="bf16", verify=True):
        assert "dequant_int8" in sw.explain(sw.matmul, plain, weights).chosen
        before, after = sw.matmul(plain, weights), sw.matmul(spoilt, weights)
    assert np.array_equal(after[0, :20], before[0, :20]) and np.array_equal(after[4], before[4])
    assert np.isnan(after[1:3]).all() and not after[3].any()


@needs_kernels
@pytest.mark.parametrize(
    ("kind", "axis", "readers"),
    [
        (onnx.TensorProto.INT4, 0, [helper.make_node("MatMul", ["x", "w"], ["y"])]),
        (onnx.TensorProto.UINT4, 1, [helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)]),
        (
            onnx.TensorProto.INT4,
            1,
            [helper.make_node("Transpose", ["w"], ["t"]), helper.make_node("MatMul", ["x", "t"], ["y"])],
        ),
    ],
)
def test_a_dequantized_matrix_reaches_the_kernel_in_pairs(kind, axis, readers):
    model, real = dequantizing(kind, (38, 40) if axis else (40, 38), axis, readers)
    session, x = InferenceSession(model), np.random.default_rng(0).normal(size=(1, 40)).astype("f")
    assert [name.split(":")[1] for name in implementations(session, x)] == ["dequant"]
    for each in (session, pickle.loads(pickle.dumps(session))):
        with sw.config(verify=True):
            assert_close(each.run(None, {"x": x})[0], x @ (real.T if axis else real), 1e-5)


@pytest.mark.parametrize(("axis", "picked"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_gather_reads_pairs(axis, picked):
    gather = helper.make_node("Gather", ["w", "x"], ["y"], axis=picked)
    model, real = dequantizing(onnx.TensorProto.INT4, (35, 38), axis, [gather], "int64")
    session, x = InferenceSession(model), np.array([[0, 34], [-1, 17]])
    assert_close(session.run(None, {"x": x})[0], real.take(x, picked), 1e-6)
    with pytest.raises(sw.Error, match="index 38 is out of bounds"):
        session.run(None, {"x": np.array([[0, 1], [2, 38]])})


def test_another_reader_gets_the_values():
    model, real = dequantizing(onnx.TensorProto.INT4, (32, 6), 0, [helper.make_node("Add", ["w", "x"], ["y"])])
    assert_close(InferenceSession(model).run(None, {"x": np.ones(6, "f")})[0], real + 1, 1e-6)


@needs_kernels
@pytest.mark.parametrize("form", ["MatMulNBits", "DequantizeLinear"])
def test_a_weight_never_takes_a_byte_for_each_value(form):
    matmul, size = helper.make_node("MatMul", ["x", "w"], ["y"]), 2048
    model, _ = (
        n_bits(size, size) if form == "MatMulNBits" else dequantizing(onnx.TensorProto.INT4, (size, size), 0, [matmul])
    )
    feed = {"x": np.ones((1, size), "f")}
    InferenceSession(model).run(None, feed)  # which compiles, and imports
    tracemalloc.start()
    try:
        InferenceSession(model).run(None, feed)
        assert tracemalloc.get_traced_memory()[1] < size * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("last", "logged"), [(0.5, "f16"), (0.1, "f32"), (2.0**-30, "f32")])
def test_scales_are_narrowed_only_if_none_changes(last, logged, capfd):
    scales, sizes = np.float32([*[0.25] * 79, last]), {"K": 32, "N": 80, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", "b", "s"], ["y"], domain="com.microsoft", **sizes)
    session = InferenceSession(model_of([node], {"b": np.full((80, 1, 16), 0x99, "uint8"), "s": scales}))
    with sw.config(verbose=1):
        assert np.array_equal(session.run(None, {"x": np.ones((1, 32), "f")})[0], [32 * scales])
    assert re.search(rf"attr-scales:wei:\d:{logged}", "".join(capfd.readouterr()))


@needs_kernels
@pytest.mark.parametrize("depth", [64, 96])
def test_a_line_of_the_log_replays_on_the_same_implementation(depth, capfd):
    session = InferenceSession(n_bits(depth, 40, zero_points=True, accuracy_level=4)[0])
    with sw.config(verbose=1):
        session.run(None, {"x": np.ones((1, depth), "f")})
    (line,) = [each for each in "".join(capfd.readouterr()).splitlines() if ",exec," in each]
    record = record_of(line)
    assert "jit:dequant_int8" in line
    replayed = Replay(signature_of(record), 0, record.fpmath).line
    assert replayed.partition("attr-quantization-strides")[0] in line  # a replay's constants are dense
