"""What ONNX Runtime's quantizer writes, in each of its forms, runs on integers and gives that runtime's results."""

import re

import numpy as np
import pytest
from helpers import needs_vector_isa
from sketches import Sketch

import stridewise as sw
from stridewise.onnx import InferenceSession

ort = pytest.importorskip("onnxruntime")
q = pytest.importorskip("onnxruntime.quantization")

UNSIGNED, SIGNED = q.QuantType.QUInt8, q.QuantType.QInt8
# ONNX Runtime's sums of uint8 by int8 saturate without VNNI, unless the range is reduced or it computes in floats.
FORMS = {
    "QDQ, int8": {"activation_type": SIGNED, "weight_type": SIGNED},
    "QDQ, weights with zero points": {"activation_type": UNSIGNED, "weight_type": UNSIGNED, "per_channel": True},
    "QOperator": {
        "activation_type": UNSIGNED, "weight_type": SIGNED, "per_channel": True, "reduce_range": True,
        "quant_format": q.QuantFormat.QOperator,
    },
    "dynamic": None,
}  # fmt: skip


def network():
    m, numbers = Sketch(17), np.random.default_rng(0)

    def weights(*shape):
        return numbers.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("float32")

    x = m.input(numbers.normal(0, 1, (1, 16, 6, 6)).astype("float32"))
    x = m.Relu(m.Conv(x, weights(16, 16, 3, 3), weights(16), pads=[1] * 4))
    x = m.Add(x, m.Conv(x, weights(16, 1, 3, 3), pads=[1] * 4, group=16))
    pooled = m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    x = m.Concat(m.Mul(x, m.Sigmoid(x)), pooled, axis=1)
    rows = m.Reshape(m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), [32, 9])
    return m.model(m.MatMul(rows, weights(9, 16))), m.feeds


class Reader(q.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = iter([feeds])

    def get_next(self):
        return next(self.left, None)


@needs_vector_isa
@pytest.mark.parametrize("form", FORMS)
def test_each_form(form, tmp_path, capsys):
    (model, feeds), path = network(), str(tmp_path / "quantized.onnx")
    if FORMS[form]:
        q.quantize_static(model, path, Reader(feeds), **FORMS[form])
    else:
        q.quantize_dynamic(model, path, weight_type=UNSIGNED)
    as_written = ort.SessionOptions()
    as_written.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = ort.InferenceSession(path, as_written).run(None, feeds)

    session = InferenceSession(path)
    with sw.config(verify=True):
        (got,) = session.run(None, feeds)
    assert np.abs(got - expected).max() <= 2.5 * np.ptp(expected) / 255  # a value near a tie may go either way
    capsys.readouterr()
    with sw.config(verbose="profile"):
        session.run(None, feeds)
    products = re.findall(r"exec,cpu,(?:convolution|matmul),jit:.*", capsys.readouterr().out)
    assert len(products) == 3 and all(re.search(r"src:[us]8:.* wei:[us]8:", line) for line in products)
