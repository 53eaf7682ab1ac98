"""Quantized models stay in bytes. tests/differential/qdq.py compares their results with ONNX Runtime's."""

import numpy as np
import pytest
from helpers import assert_same, needs_vector_isa, reals
from sketches import AS_WRITTEN, Sketch, ops_of, steps_of

import stridewise as sw


def rounded(m, x, scale=0.125, zero_point=3):
    grid = scale, np.uint8(zero_point)
    return m.DequantizeLinear(m.QuantizeLinear(x, *grid), *grid)


def weights(m, *shape):
    values = np.random.default_rng(0).integers(-9, 9, shape).astype("int8")
    return m.DequantizeLinear(values, np.full(shape[0], 2.0**-5, "float32"), axis=0)


def test_a_residual_block_has_no_float_tensor(reference_only):
    m = Sketch()
    x = rounded(m, m.input(4 * reals((1, 8, 4, 4))))
    inner = rounded(m, m.Relu(m.Conv(m.Pad(x, [0, 0, 1, 1] * 2), weights(m, 8, 8, 3, 3))), zero_point=0)
    total = rounded(m, m.Relu(m.Add(x, rounded(m, m.Conv(inner, weights(m, 8, 8, 1, 1)), zero_point=129))), 0.25, 0)
    pooled = rounded(m, m.MaxPool(total, kernel_shape=[2, 2], strides=[2, 2]), 0.25, 0)
    y = m.Gemm(m.Flatten(rounded(m, m.GlobalAveragePool(pooled))), weights(m, 5, 8), transB=1)
    ops = [op.split(" + ")[0] for op in ops_of(m.session(y).explain(m.feeds))]
    assert ops == ["reorder", "conv", "conv", "max_pool", "avg_pool", "reorder", "matmul"]
    assert_same(m.run(y), m.run(y, options=AS_WRITTEN))


@pytest.mark.parametrize("pads", [0, 1])
def test_a_pool_that_counts_its_padding_and_a_gate_read_bytes(pads, reference_only):
    m = Sketch()
    x = rounded(m, m.input(4 * reals((1, 8, 4, 4))), zero_point=131)
    pooled = rounded(m, m.AveragePool(x, kernel_shape=[2, 2], pads=[pads] * 4, count_include_pad=1), zero_point=99)
    y = m.QuantizeLinear(m.Mul(pooled, rounded(m, m.Sigmoid(pooled), 2.0**-8, 0)), 0.125, np.uint8(7))
    assert not [op for op in ops_of(m.session(y).explain(m.feeds)) if op.startswith(("subtract", "multiply"))]
    assert_same(m.run(y), m.run(y, options=AS_WRITTEN))


@needs_vector_isa
def test_weights_alone_stay_bytes():
    m = Sketch()
    table = m.DequantizeLinear(np.arange(24, dtype="int8").reshape(3, 8), 0.5)
    y = m.MatMul(m.Neg(m.Gather(table, m.input([2, 0]))), m.Transpose(weights(m, 5, 8)))
    gather, dequantizing, product = steps_of(m.session(y).explain(m.feeds))
    assert (gather.op, dequantizing.op) == ("take", "multiply + negative") and product.impl.startswith("jit:dequant:")
    assert_same(m.run(y), m.run(y, options=AS_WRITTEN))


@pytest.mark.parametrize("spoilt", [1.5, -np.inf, np.nan])
def test_dynamic_quantization_reads_its_input_twice(spoilt):
    m, x = Sketch(), reals((3, 7, 45))
    x[1, 2, 3] = spoilt
    results = m.DynamicQuantizeLinear(m.Slice(m.input(x), [1, 1], [7, 45], [1, 2]), outputs=3)
    ops = ops_of(m.session(*results).explain(m.feeds))
    assert len(ops) == 2 and ops[0] == "reduce + maximum" and ops[1].startswith("fused"), ops
    got = m.run(*results)
    assert_same(got[1], np.asarray(np.ptp(x[:, 1:, 1:]) / np.float32(255)))
    with sw.config(impls="ref"):
        for mine, expected in zip(got, m.run(*results)):
            assert_same(mine, expected)


@pytest.mark.parametrize("shape", [(3, 3), (1, 3), (2, 4), (6,)])
def test_a_scale_needs_one_entry_for_each_block(shape):
    m = Sketch()
    y = m.DequantizeLinear(m.input(reals((8, 3), "int8")), m.input(reals(shape)), axis=0, block_size=4)
    with pytest.raises(sw.Error, match=r"must have shape \(2, 3\)"):
        m.run(y)
