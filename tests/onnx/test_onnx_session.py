"""`InferenceSession` and `backend`: ONNX Runtime's conventions, functions, control flow, and bad feeds."""

import pickle

import numpy as np
import onnx
import pytest
from helpers import BFLOAT16, assert_same, f32
from onnx import helper
from sketches import AS_WRITTEN, Sketch, declared, ops_of, steps_of

import stridewise as sw
import stridewise.onnx as ort
from stridewise.dispatch import settings
from stridewise.graph.running.engine import Engine
from stridewise.onnx import InferenceSession, backend
from stridewise.primitives.errors import ArgumentError

pytestmark = pytest.mark.usefixtures("reference_only")


def layer():
    m = Sketch()
    total = m.Add(m.input([[1.0, -3]], ["batch", 2], "pixels"), m.weight([1.0, 1], "bias"), outputs=["sum"])
    m.Relu(total, outputs=["positive"])
    return m, m.model(declared("positive", "float32", [None, 2]), declared("sum", "float32", ["batch", 2]))


def test_a_model_is_a_path_bytes_or_a_proto(tmp_path):
    (m, model), path = layer(), tmp_path / "модель 1.ONNX"
    path.write_bytes(stored := model.SerializeToString())
    for source in (path, str(path), stored, bytearray(stored), model):
        assert [each.tolist() for each in InferenceSession(source).run(None, m.feeds)] == [[[2, 0]], [[2, -2]]]
    assert model.SerializeToString() == stored


def test_outputs_come_in_the_order_asked_for():
    m, model = layer()
    session = InferenceSession(model)
    for names, last in ((["sum"], [-2]), (("sum", "positive"), [-2, 0]), ([], [0, -2])):
        assert [each[0, 1] for each in session.run(names, m.feeds, ort.RunOptions())] == last


def test_the_model_describes_itself():
    _, model = layer()
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "a layer"
    helper.set_model_props(model, {"labels": "a,b"})
    session = InferenceSession(model, providers=["CUDAExecutionProvider", ("CPUExecutionProvider", {})])
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("pixels", "tensor(float)", ["batch", 2])]
    assert [(x.name, x.shape) for x in session.get_outputs()] == [("positive", ["batch", 2]), ("sum", ["batch", 2])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.description, meta.version) == ("tests", "sketch", "a layer", 3)
    assert meta.custom_metadata_map == {"labels": "a,b"}
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_options_set_the_threads_and_the_rewriting_and_survive_a_pickle(monkeypatch):
    (m, model), options, seen, run = layer(), ort.SessionOptions(), [], Engine.run
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 3, 1, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    monkeypatch.setattr(Engine, "run", lambda *given: seen.append(settings.current().threads) or run(*given))
    with sw.config(num_threads=1):
        pickle.loads(pickle.dumps(InferenceSession(model, options))).run(None, m.feeds)
        InferenceSession(model).run(None, m.feeds)
    assert seen == [3, 1]
    assert ops_of(m.session("positive").explain(m.feeds)) == ["add + relu"]
    plain = pickle.loads(pickle.dumps(m.session("positive", options=AS_WRITTEN)))
    assert ops_of(plain.explain(m.feeds)) == ["add", "relu"]


def test_an_initializer_that_is_also_an_input_can_be_overridden():
    m, model = layer()
    model.graph.input.append(declared("bias", "float32", [None]))
    session = InferenceSession(model)
    assert [each.name for each in session.get_inputs() + session.get_overridable_initializers()] == ["pixels", "bias"]
    for more, expected in (({}, [2, -2]), ({"bias": f32([5])}, [6, 2]), ({"bias": f32([0, 3])}, [1, 0]), ({}, [2, -2])):
        assert_same(session.run(["sum"], m.feeds | more)[0], f32([expected]))


def test_strings_sequences_and_other_types_pass_through():
    m = Sketch()
    words, halves = m.input(np.array(["a", "bc"], object)), m.input(np.array([1, 2], BFLOAT16))
    m.inputs.append(helper.make_tensor_sequence_value_info("parts", onnx.TensorProto.FLOAT, None))
    joined = m.Neg(m.ConcatFromSequence("parts", axis=0))
    session = m.session(m.Gather(words, [1]), m.Add(halves, halves), joined, "parts", fallback=True)
    parts = [f32([1]), f32([2, 3])]
    text, doubled, negated, same = session.run(None, m.feeds | {words: np.array(["a", "bc"]), "parts": parts})
    assert (text.tolist(), doubled.dtype, negated.tolist()) == (["bc"], BFLOAT16, [-1, -2, -3])
    assert session.get_inputs()[2].type == "seq(tensor(float))" and not np.shares_memory(same[0], parts[0])
    with pytest.raises(TypeError, match="input 'parts' must be a list"):
        session.run(None, m.feeds | {"parts": f32([1])})
    with pytest.raises(TypeError, match="input 'x0' must hold strings"):
        session.run(None, m.feeds | {words: f32([1, 2]), "parts": parts})


def test_an_optional_input_need_not_be_fed():
    m = Sketch()
    m.inputs.append(helper.make_value_info("x", helper.make_optional_type_proto(helper.make_tensor_type_proto(1, []))))
    session = m.session(m.OptionalHasElement("x"), m.OptionalHasElement(), m.OptionalHasElement(None))
    for feeds, present in (({}, False), ({"x": None}, False), ({"x": f32(1)}, True)):
        assert session.run(None, feeds) == [present, False, False]


def test_fallback_false_refuses_the_long_tail_even_in_a_branch():
    inner, m = Sketch(prefix="inner "), Sketch()
    branch = inner.graph(inner.QuantizeLinear(m.input([[1.0]]), 1.0, output_dtype=22))
    with pytest.raises(ArgumentError, match=r"'inner quantizelinear0' \(Quan.*fallback=False.*not lowered"):
        m.session(m.If(True, then_branch=branch, else_branch=branch))


def test_random_operators_are_not_folded():
    m = Sketch()
    session = m.session(m.Neg(m.RandomUniform(shape=[8])), fallback=True)
    assert (session.run(None, {})[0] != session.run(None, {})[0]).any()


@pytest.mark.parametrize(
    ("names", "feeds", "kind", "message"),
    [
        (None, {}, ValueError, "input 'pixels' is missing"),
        (None, {"pixel": f32([[1, 2]])}, ValueError, "unknown input 'pixel'.*did you mean 'pixels'"),
        (None, {"pixels": f32([[1, 2]]), "bias": f32([1, 2])}, ValueError, "unknown input 'bias'"),
        (None, {0: f32([[1, 2]])}, ValueError, "unknown input 0"),
        (None, {"pixels": f32([1, 2])}, ValueError, r"input 'pixels' must have shape \('batch', 2\), not \(2,\)"),
        (None, {"pixels": f32([[1]])}, ValueError, r"input 'pixels' must have shape .* not \(1, 1\)"),
        (None, {"pixels": np.ones((1, 2))}, TypeError, "input 'pixels' must have dtype float32, not float64"),
        (None, {"pixels": [[1, 2], [3]]}, ValueError, "input 'pixels'"),
        (None, {"pixels": "text"}, TypeError, "input 'pixels'"),
        (None, {"pixels": None}, TypeError, "input 'pixels' is not optional"),
        (None, {"pixels": np.broadcast_to(f32(1), (2**45, 2))}, MemoryError, "'pixels'.*too large"),
        (None, [f32([[1, 2]])], TypeError, "input_feed"),
        (3, {"pixels": f32([[1, 2]])}, TypeError, "output_names"),
        ([ort.NodeArg("sum", "", [])], {"pixels": f32([[1, 2]])}, TypeError, "output 'sum' .* by its `.name`"),
        (None, {ort.NodeArg("pixels", "", []): f32([[1, 2]])}, ValueError, "input 'pixels' .* by its `.name`"),
        ("sum", {"pixels": f32([[1, 2]])}, TypeError, "output_names"),
        (["total"], {"pixels": f32([[1, 2]])}, ValueError, "unknown output 'total'.*positive, sum"),
    ],
)
def test_a_bad_feed_is_named(names, feeds, kind, message):
    with pytest.raises(kind, match=message) as caught:
        InferenceSession(layer()[1]).run(names, feeds)
    assert isinstance(caught.value, sw.Error)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"providers": [3]}, "providers must be names"),
        ({"providers": ["CPUExecutionProvider"], "provider_options": [{}, {}]}, "2 provider_options"),
        ({"sess_options": ["CPUExecutionProvider"]}, "sess_options"),
        ({"sess_options": ort.SessionOptions(intra_op_num_threads=5000)}, "threads"),
    ],
)
def test_a_bad_option_is_named(keywords, message):
    with pytest.raises(sw.Error, match=message):
        InferenceSession(layer()[1], **keywords)


# Functions


def function(name, nodes, opset=21, **keywords):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, imports, **keywords)


def calling(name, functions, **attributes):
    m = Sketch()
    m.other_opsets["local"] = 1
    model = m.model(m.node(f"local.{name}", m.input([-4.0, 2]), **attributes))
    model.functions.extend(functions)
    return model


def twice(name, inner):
    return function(name, [helper.make_node(inner, [a], [b], domain="local") for a, b in ("at", "tb")])


def leaky(**keywords):
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.add(name="alpha", type=onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    return function("Leaky", [node], attribute_protos=[helper.make_attribute("slope", 0.5)], **keywords)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (calling("Leaky", [leaky()], slope=0.25), -1),
        (calling("Leaky", [leaky()]), -2),
        (calling("Twice", [twice("Twice", "Leaky"), leaky()]), -1),
        (calling("Leaky", [leaky(opset=16)], slope=0.25), -1),
    ],
)
def test_a_models_functions_are_inlined(model, expected):
    assert_same(InferenceSession(model, fallback=False).run(None, {"x0": f32([-4, 2])})[0], f32([expected, 2]))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([twice("F0", "F1"), twice("F1", "F0")], "calls itself"),
        ([twice(f"F{depth}", f"F{depth + 1}") for depth in range(40)], "more than 1,000,000 nodes"),
        ([function("F0", [helper.make_node("Softmax", ["a"], ["b"])], 11)], "Softmax in 'F0' is of opset 11"),
        ([twice("F0", "Absent")], "unknown operator 'Absent' in domain 'local'"),
    ],
)
def test_functions_that_cannot_be_inlined_are_refused(functions, message):
    with pytest.raises(ArgumentError, match=message):
        InferenceSession(calling("F0", functions))


def test_an_operator_that_onnx_defines_by_others_needs_no_fallback():
    m = Sketch()
    x = m.input([[[[1.0, 3]]]])
    first = m.MeanVarianceNormalization(x, name="same")
    y = m.MeanVarianceNormalization(m.Neg(first), name="same", outputs=["y"])
    np.testing.assert_allclose(m.run(y), [[[[1, -1]]]], 1e-6)
    assert ("same",) in [step.nodes[:1] for step in steps_of(m.session(y).explain(m.feeds))]


# Control flow


def test_only_the_branch_that_is_taken_runs_and_it_reads_outer_values():
    m, yes, no, deep = Sketch(), Sketch(prefix="yes "), Sketch(prefix="no "), Sketch(prefix="deep ")
    x, flag, w = m.Neg(m.input([1.0, 2])), m.input(True), m.weight([10.0, 20])
    nested = deep.graph(deep.Add(x, w))
    then = yes.graph(yes.If(flag, then_branch=nested, else_branch=nested), w)
    otherwise = no.graph(no.Gather([1.0], [5], name="beyond"), x)
    session = m.session(*m.If(flag, then_branch=then, else_branch=otherwise, outputs=2))
    assert [each.tolist() for each in session.run(None, m.feeds)] == [[9, 18], [10, 20]]
    with pytest.raises(ArgumentError, match=r"\(If\).*'beyond' \(Gather\)"):
        session.run(None, m.feeds | {flag: np.array(False)})


@pytest.mark.parametrize(
    ("trips", "condition", "turns"),
    [
        (2, None, 2),
        (2, True, 2),
        (9, True, 3),
        (None, True, 3),
        (9, False, 0),
        (0, None, 0),
        (9, None, 3),
        (None, None, 3),
    ],
)
def test_a_loop_ends_by_its_count_or_its_condition(trips, condition, turns):
    m, body = Sketch(), Sketch(prefix="body ")
    step = m.input([2.0])
    turn, _, grown = body.input(0), body.input(True), body.input([0.0], [None])
    longer, scanned = body.Concat(grown, step, axis=0), body.Mul(body.Cast(turn, to=1), step)
    graph = body.graph(body.Less(turn, 2), longer, declared(scanned, "float32", [1]))
    final, stacked = m.run(*m.Loop(trips, condition, [1.0], body=graph, outputs=2))
    assert_same(final, f32([1] + [2] * turns))
    assert_same(stacked, f32([[0], [2], [4]])[:turns])


def test_scan_runs_on_onnx_reference_and_reads_outer_values():
    m, body = Sketch(), Sketch(prefix="body ")
    total = body.Add(body.input(0.0), body.Mul(body.input(0.0), m.Neg(m.input(2.0))))
    graph = body.graph(total, body.Identity(total))
    _, sums = m.Scan(0.0, m.input([1.0, 2, 3]), body=graph, num_scan_inputs=1, outputs=2)
    assert_same(m.run(sums, fallback=True), f32([-2, -6, -12]))


# onnx.backend


def test_the_backend_takes_inputs_in_order_or_by_name():
    m, model = layer()
    prepared, x = backend.prepare(model, "CPU", rtol=1e-3), m.feeds["pixels"]
    for results in (prepared.run([x]), prepared.run(x), prepared.run(m.feeds), backend.run_model(model, [x])):
        assert results[1] is results["sum"] and results[1].tolist() == [[2, -2]]
    with pytest.raises(ArgumentError, match="takes the inputs"):
        prepared.run([x, x])
    assert backend.supports_device("CPU") and not backend.is_compatible(model, "CUDA:0")
    with pytest.raises(ArgumentError, match="device"):
        backend.prepare(model, "CUDA")


def test_the_backend_runs_one_node():
    clip, softmax = helper.make_node("Clip", ["x", "", "high"], ["y:0"]), helper.make_node("Softmax", ["x"], ["y"])
    assert_same(backend.run_node(clip, [f32([1, 3]), f32(2)])["y:0"], f32([1, 2]))
    assert backend.run_node(softmax, [np.zeros((1, 2, 4))], opset_version=11)[0].max() == 0.125
    scaler = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")
    assert_same(backend.run_node(scaler, [f32([-1, 3])])[0], f32([0, 1]))
    with pytest.raises(ArgumentError, match="takes the inputs"):
        backend.run_node(softmax, [f32([1]), f32([2])])
