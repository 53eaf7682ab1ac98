"""`stridewise run` on ONNX models, and `stridewise log` on what they log."""

import numpy as np
import onnx.parser
import pytest
from command_line import stridewise
from helpers import assert_same, f32

MODEL = """
<ir_version: 9, opset_import: ["": 18]>
net (float[batch, 2] x, int64[batch, 1] count) => (float[batch, 2] file, float det, int64[batch, 1] twice)
<float[2, 2] w = {1, 2, 3, -4}> {
    [product] y = MatMul(x, w)
    [activation] file = Relu(y)
    [gram] square = Gemm <transA = 1> (file, file)
    [determinant] det = Det(square)
    [double] twice = Add(count, count)
}
"""


@pytest.fixture
def model(tmp_path, monkeypatch, reference_only):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "net.onnx")
    np.save("x.npy", f32([[1, 0], [0, 1], [1, 1]]))
    np.savez("both.npz", x=f32([[1, 1]]), count=np.array([[7]]))
    return "net.onnx"


def test_a_failed_run_names_the_dims_that_were_taken_as_1(model):
    text = '<ir_version: 9, opset_import: ["": 18]> net (float[rows] x) => (float y) <int64 i = {3}> {y = Gather(x, i)}'
    onnx.save(onnx.parser.parse_model(text), model)
    stridewise("run", model).refused("with rows = 1 (see --dim)")
    assert stridewise("run", model, "--dim", "rows=4", "--json").document["outputs"]


def test_outputs_times_and_partitions(model):
    found = stridewise("run", model, "--input", "x=x.npy", "--output", "out.npz", "--json").document
    assert [(each["name"], each["shape"], each["source"]) for each in found["inputs"]] == [
        ("x", [3, 2], "file"),
        ("count", [3, 1], "generated"),
    ]
    assert found["outputs"][0]["first"] == [1, 2, 3, 0, 4, 0]
    with np.load("out.npz") as saved:
        assert_same(saved["file"], f32([[1, 2], [3, 0], [4, 0]]))
        assert saved["det"] == pytest.approx(100) and saved["twice"].tolist() == [[2]] * 3
    steps = {tuple(step["nodes"]): (each["reason"], step) for each in found["partitions"] for step in each["steps"]}
    assert steps["product", "activation"][1]["op"] == "matmul + relu"
    assert ("determinant",) in steps and all(step["milliseconds"] > 0 for _, step in steps.values())
    assert "product activation" in stridewise("run", model).out


def test_inputs_from_an_archive_or_generated(model):
    assert stridewise("run", model, "--input", "both.npz", "--json").document["outputs"][2]["first"] == [14]
    first, again, other = (
        stridewise("run", model, "--dim", "batch=4", "--seed", seed, "--json").document["inputs"][0]
        for seed in (1, 1, 2)
    )
    assert first == again != other and first["shape"] == [4, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--input x.npy", "say which input"),
        ("--input cuont=x.npy", "did you mean 'count'"),
        ("--input count=x.npy", "input 'count'"),
        ("--input x=x.npy --input both.npz", "'x' is given twice"),
        ("--input x=net.onnx", "cannot be read as a .npy"),
        ("--input x=both.npz", "leave out 'x='"),
        ("--dim bacth=2", "did you mean 'batch'"),
        ("--dim batch=2000000000", "the limit is 2 GiB"),
        ("--mode graph", "only for a run file"),
    ],
)
def test_bad_options_write_nothing(options, cause, model, tmp_path):
    stridewise("run", model, "--output", "out.npz", *options.split()).refused(cause)
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    ("arrays", "damage", "cause"),
    [
        ({}, bytes, "holds no arrays"),
        ({"arr_0": f32([[1, 2]])}, bytes, "unknown input 'arr_0'"),
        ({"x": np.array([{}])}, bytes, "pickled objects"),
        ({"x": np.array(["text"])}, bytes, "not a number type"),
        ({"x": np.ones((1, 2))}, bytes, "must have dtype float32"),
        ({"x": f32([[1, 2]])}, lambda content: content[:100], "cannot be read as a .npz"),
        ({"x": f32([[1, 2]])}, lambda content: content.replace(f32([1, 2]).tobytes(), bytes(8)), "Bad CRC"),
    ],
)
def test_a_bad_archive_writes_nothing(arrays, damage, cause, model, tmp_path):
    np.savez(path := tmp_path / "bad.npz", **arrays)
    path.write_bytes(damage(path.read_bytes()))
    stridewise("run", model, "--input", "bad.npz", "--output", "out.npz").refused(cause)
    assert not (tmp_path / "out.npz").exists()


def test_a_damaged_model(model, tmp_path):
    (tmp_path / model).write_bytes((tmp_path / model).read_bytes()[:90])
    stridewise("run", model).refused("net.onnx")
    stridewise("run", "absent.onnx").refused("absent.onnx")


def test_the_log_of_a_model_points_out_nodes_left_to_onnxs_reference(model, environment, tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21]> net (float[2] x) => (float[2] y) <float step = {1}> {
        steps = QuantizeLinear <output_dtype = 22> (x, step)
        y = DequantizeLinear(steps, step)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / model)
    assert any("int4" in each["reason"] for each in stridewise("run", model, "--json").document["partitions"])
    environment(STRIDEWISE_VERBOSE=1, STRIDEWISE_VERBOSE_FILE="net.log")
    assert stridewise("run", model).status == 0
    found = stridewise("log", "net.log", "--json").document
    assert ("onnx_quantizelinear", "onnx:reference") in [
        (row["primitive"], row["implementation"]) for row in found["fallbacks"]
    ]
    assert [row["reason"] for row in found["not_replayable"]] == ["a graph ran this node outside the primitives"]
