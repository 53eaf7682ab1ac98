"""ONNX Runtime's interface. A test that takes `ort` runs on the real one too, which shows that it expects the truth."""

import gc
import inspect
import json
import logging
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import HOST_ISA, assert_same, f32

import stridewise as sw
import stridewise.onnx as ours
from stridewise.dispatch import settings
from stridewise.graph.running.engine import Engine
from stridewise.onnx import environment, logs, profiling

pytestmark = pytest.mark.usefixtures("reference_only")

LAYER = "g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) <float[2] w = {1, 2}> {y = Add(x, w) z = Neg(y)}"
X, Y = f32([[1, 1], [2, 3]]), f32([[2, 3], [3, 5]])
PATIENCE = 60


@pytest.fixture
def real():
    return pytest.importorskip("onnxruntime", minversion=ours.__version__)


@pytest.fixture(params=["stridewise", "onnxruntime"])
def ort(request):
    return ours if request.param == "stridewise" else request.getfixturevalue("real")


def parsed(graph=LAYER, ir_version=10):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": 17]> {graph}')


def options_of(ort, **fields):
    options = ort.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    return options


def opened(ort, model=LAYER, options=None, **keywords):
    model = parsed(model) if isinstance(model, str) else model
    return ort.InferenceSession(model.SerializeToString(), options, **keywords)


def status(ort, name):
    return getattr(ort.capi.onnxruntime_pybind11_state, name)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


# Names


@pytest.mark.parametrize(
    ("kind", "absent"),
    [
        ("SessionOptions", set()),
        ("RunOptions", set()),
        ("IOBinding", set()),
        ("OrtDevice", set()),
        ("NodeArg", set()),
        ("ModelMetadata", set()),
        ("InferenceSession", {"run_with_ortvaluevector"}),
        ("OrtValue", {"as_sparse_tensor", "ort_value_from_sparse_tensor"}),
    ],
)
def test_classes_have_the_real_members_and_parameters(real, kind, absent):
    theirs, own = getattr(real, kind), getattr(ours, kind)
    assert public(theirs) - public(own) == absent
    for name in public(theirs) - absent:
        if inspect.isfunction(method := getattr(theirs, name)) or inspect.ismethod(method):
            expected, found = [inspect.signature(getattr(each, name)).parameters.values() for each in (theirs, own)]
            assert [(x.name, x.default) for x in found] == [(x.name, x.default) for x in expected], name


def test_defaults_enumerations_and_exceptions_are_the_real_ones(real):
    assert set(ours.__all__) - set(dir(real)) <= {"backend", "install"}
    for kind in ("SessionOptions", "RunOptions"):
        theirs, own = getattr(real, kind)(), getattr(ours, kind)()
        for name in public(theirs):
            if not callable(value := getattr(theirs, name)):
                assert getattr(own, name) == getattr(value, "value", value), name
    for kind in [name for name in ours.__all__ if hasattr(getattr(ours, name), "__members__")]:
        assert {k: int(v) for k, v in getattr(real, kind).__members__.items()} == getattr(ours, kind).__members__
    for name, value in vars(real.capi.onnxruntime_pybind11_state).items():
        if inspect.isclass(value) and issubclass(value, Exception):
            assert status(ours, name).__name__ == name


# Errors


def binding_of(session, x=X):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    return binding


def run_bound(ort, output):
    binding = binding_of(session := opened(ort))
    if output is not None:
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(output))
    session.run_with_iobinding(binding)


def opening(body):
    return lambda ort: opened(ort, f"g (float[2] x, int32[2] k) => (float[2] y) {{{body}}}")


def running(op):
    graph = f"g (float[n] x, int64[1] k) => (float[m] y) {{y = {op}(x, k)}}"
    return lambda ort: opened(ort, graph).run(None, {"x": X[0], "k": np.int64([5])})


def cancelled(ort):
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    opened(ort, options=options)


def without_the_cpu(ort):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    opened(ort, options=options)


FAULTS = {
    "no file": (lambda ort: ort.InferenceSession("absent.onnx"), FileNotFoundError),
    "no protobuf": (lambda ort: ort.InferenceSession(b"junkjunk"), ValueError),
    "no graph": (lambda ort: ort.InferenceSession(b""), ValueError),
    "no model": (lambda ort: ort.InferenceSession(3), TypeError),
    "operator": (opening("y = Addd(x, x)"), ValueError),
    "undefined": (opening("y = Add(x, q)"), ValueError),
    "types": (opening("y = Add(x, k)"), ValueError),
    "cycle": (opening("y = Neg(q) q = Neg(y)"), ValueError),
    "cancelled": (cancelled, ValueError),
    "no provider": (without_the_cpu, ValueError),
    "library": (lambda ort: ort.SessionOptions().register_custom_ops_library("absent.so"), ValueError),
    "provider": (lambda ort: ort.SessionOptions().add_provider("CUDAExecutionProvider", {}), ValueError),
    "entry": (lambda ort: ort.SessionOptions().get_session_config_entry("a"), KeyError),
    "run entry": (lambda ort: ort.RunOptions().get_run_config_entry("a"), KeyError),
    "missing": (lambda ort: opened(ort).run(None, {}), ValueError),
    "extra": (lambda ort: opened(ort).run(None, {"x": X, "q": X}), ValueError),
    "dtype": (lambda ort: opened(ort).run(None, {"x": X.astype(float)}), TypeError),
    "rank": (lambda ort: opened(ort).run(None, {"x": X[0]}), ValueError),
    "text": (lambda ort: opened(ort).run(None, {"x": "a"}), TypeError),
    "output": (lambda ort: opened(ort).run(["q"], {"x": X}), ValueError),
    "reshape": (running("Reshape"), ValueError),
    "gather": (running("Gather"), ValueError),
    "nothing bound": (lambda ort: run_bound(ort, None), ValueError),
    "bound shape": (lambda ort: run_bound(ort, f32([[0, 0]])), ValueError),
    "bound dtype": (lambda ort: run_bound(ort, np.zeros((2, 2))), ValueError),
    "bound name": (lambda ort: opened(ort).io_binding().bind_cpu_input("q", X), ValueError),
    "no shape": (lambda ort: opened(ort).io_binding().bind_output("y", buffer_ptr=X.ctypes.data), ValueError),
    "strings": (lambda ort: ort.OrtValue.ortvalue_from_numpy(np.array(["a"])), TypeError),
    "device": (lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), ValueError),
    "update": (lambda ort: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[0]), ValueError),
    "severity": (lambda ort: ort.set_default_logger_severity(7), ValueError),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_is_of_the_real_class_and_of_our_own(real, fault):
    act, own = FAULTS[fault]
    with pytest.raises(Exception) as theirs:
        act(real)
    expected = theirs.type if theirs.type.__module__ == "builtins" else status(ours, theirs.type.__name__)
    with pytest.raises(expected) as caught:
        act(ours)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, own) and (type(copy), str(copy)) == (caught.type, str(caught.value))
    assert isinstance(copy, sw.Error) == (own not in (KeyError, FileNotFoundError))


def test_errors_that_callers_tell_apart_are_apart(ort):
    for fault, other in (("no file", "Fail"), ("no protobuf", "NoSuchFile"), ("rank", "Fail"), ("cycle", "NoSuchFile")):
        with pytest.raises(Exception) as caught:
            FAULTS[fault][0](ort)
        assert not isinstance(caught.value, status(ort, other))


# What a session says of itself


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[n, 2] x) => (a, b, c, d, e) {a = Neg(x) b = Shape(x) c = NonZero(x) d = ReduceSum<keepdims=0>(x) "
        "e = Reshape(x, b)}",
        "g (float[n, 2] x) => (float[p, q] a, float[?, ?] b, float[5, 7] c, float[] d, float[3] e) "
        "{a = Neg(x) b = Neg(x) c = Neg(x) d = Neg(x) e = Neg(x)}",
        "g (float[?, 2] x) => (a, b, w, x) <int64[2] c = {-1, 1}, float[1] w = {1}> "
        "{a = Reshape(x, c) b = SequenceConstruct(x)}",
        "g (float[3, 2] x) => (a) {c = Constant<value = int64[2] {-1, 1}>() a = Reshape(x, c)}",
        f"g (float[n, 2] x) => (a) <float[2, 40] w = {{{', '.join('1' * 80)}}}> {{a = MatMul(x, w)}}",
    ],
    ids=["undeclared", "merged", "passed on", "constant", "large weight"],
)
def test_outputs_are_described_with_what_can_be_inferred(real, graph):
    expected, found = [[(x.name, x.type, x.shape) for x in opened(ort, graph).get_outputs()] for ort in (real, ours)]
    assert found == expected


@pytest.mark.parametrize(("ir_version", "overridable"), [(3, []), (4, ["w"])])
def test_weights_are_overridable_from_ir_version_4(ort, ir_version, overridable):
    graph = "g (float[n, 2] x, float[2] w) => (float[n, 2] y) <float[2] w = {1, 2}> {y = Add(x, w)}"
    session = opened(ort, parsed(graph, ir_version))
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_overridable_initializers()] == overridable
    assert_same(session.run(None, {"x": X})[0], Y)


def test_a_session_remembers_its_source_and_options(ort, tmp_path):
    onnx.save(parsed(), path := tmp_path / "m.onnx")
    options = options_of(ort, logid="mine", inter_op_num_threads=2, enable_mem_pattern=False)
    options.add_session_config_entry("key", "value")
    session = ort.InferenceSession(path, options, [("CPUExecutionProvider", {"a": 1})], disabled_optimizers=["X"])
    options.logid = "changed"
    for kept in (session.get_session_options(), session._sess_options):
        assert (kept.logid, kept.inter_op_num_threads, kept.enable_mem_pattern) == ("mine", 2, False)
        assert kept.get_session_config_entry("key") == "value"
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert session.get_provider_options() == session._provider_options == {"CPUExecutionProvider": {}}
    assert (session.get_modelmeta().version, session.end_profiling()) == (2**63 - 1, "")
    assert [each.name for each in session.get_output_memory_infos()] == ["Cpu", "Cpu"]
    assert_same(ort.InferenceSession(opened(ort)._model_bytes).run(["y"], {"x": X})[0], Y)


def identity(ort, declared, value):
    return opened(ort, f"g ({declared} x) => ({declared} y) {{y = Identity(x)}}").run(None, {"x": value})[0]


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("bool[n]", [0, 1], np.array([False, True])),
        ("int64[n]", [1.0, -2.0], np.int64([1, -2])),
        ("float[n]", [1, None], f32([1, np.nan])),
        ("string[n]", np.array(["a", np.nan, None, 3], object), np.array(["a", "nan", "None", "3"], object)),
    ],
)
def test_lists_and_texts_take_the_declared_type(ort, declared, value, expected):
    np.testing.assert_array_equal(identity(ort, declared, value), expected, strict=True)


def test_a_list_loses_no_value_and_bytes_are_utf_8():
    for declared, value in (("int64[n]", [2.5]), ("bool[n]", [2]), ("uint8[n]", [-1])):
        with pytest.raises(sw.Error, match="input 'x'"):
            identity(ours, declared, value)
    assert identity(ours, "string[n]", np.array(["é".encode()])).tolist() == ["é"]
    with pytest.raises(sw.Error, match=r"input 'x' holds .* not UTF-8"):
        identity(ours, "string[n]", [b"\xe9"])


def test_an_input_that_is_declared_a_scalar_takes_any_shape(ort):
    graph = "g (float x, int64 k) => (float y, int64 m) {c = Cast<to = 1>(k) y = Mul(x, c) m = Add(k, k)}"
    session = opened(ort, graph)
    for x, k in ((f32(2), np.array(3)), (X, np.array([3])), (X, np.array([3, 4])), (X, np.array([5, 6]))):
        y, m = session.run(None, {"x": x, "k": k})
        assert (y.tolist(), m.tolist()) == ((x * k).tolist(), (2 * k).tolist())


def test_output_names_may_be_any_iterable(ort):
    assert_same(opened(ort).run((name for name in ["z"]), {"x": X})[0], -Y)


def test_a_subclass_has_the_private_names_to_itself(ort):
    class Model(ort.InferenceSession):
        def __init__(self):
            super().__init__(parsed().SerializeToString())
            self._inputs, self._outputs, self._model, self._options = ["x"], ["y"], "mine", {}

        def _run(self, x):
            return self.run(self._outputs, dict(zip(self._inputs, [x])))

    assert_same(Model()._run(X)[0], Y)


class Labelled(ours.InferenceSession):
    label = ""


class Reopening(ours.InferenceSession):
    """As clients make the real sessions pickle."""

    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_a_subclass_pickles_as_itself(tmp_path):
    onnx.save(parsed(), path := tmp_path / "model.onnx")
    labelled = Labelled(path)
    labelled.label = "mine"
    labelled, reopening = pickle.loads(pickle.dumps([labelled, Reopening(path)]))
    assert (type(labelled), labelled.label, type(reopening)) == (Labelled, "mine", Reopening)
    for each in (labelled, reopening):
        assert_same(each.run(None, {"x": X})[0], Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enable_profiling", "no"),
        ("intra_op_num_threads", 2.0),
        ("log_severity_level", "3"),
        ("graph_optimization_level", "all"),
        ("graph_optimization_level", 7),
        ("optimized_model_filepath", 3),
    ],
)
def test_a_wrong_value_is_refused_where_it_is_set(ort, name, value):
    with pytest.raises(TypeError, match=name if ort is ours else None):
        options_of(ort, **{name: value})


def test_a_negative_thread_count_and_an_override_without_a_name_change_nothing(ort):
    options = options_of(ort, intra_op_num_threads=-1)
    options.add_free_dimension_override_by_name("", 3)
    assert_same(opened(ort, options=options).run(None, {"x": X})[0], Y)


def test_an_absent_provider_gives_a_warning_and_the_cpu(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = opened(ort, providers=["CUDAExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert_same(session.run(["y"], {"x": X})[0], Y)


# Options


@pytest.mark.parametrize(("method", "key"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_a_free_dim_can_be_fixed(ort, method, key):
    model, options = parsed(), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "data_batch"
    getattr(options, f"add_free_dimension_override_by_{method}")(key, 2)
    session = opened(ort, model, options)
    assert [each.shape for each in (*session.get_inputs(), *session.get_outputs())] == [[2, 2]] * 3
    assert_same(session.run(["y"], {"x": X})[0], Y)
    with pytest.raises(status(ort, "InvalidArgument")):
        session.run(None, {"x": X[:1]})


def test_a_fixed_dim_cannot_be_overridden(ort):
    model, options = parsed(), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options.add_free_dimension_override_by_denotation("DATA_FEATURE", 3)
    with pytest.raises(status(ort, "InvalidArgument"), match="overrid"):
        opened(ort, model, options)


@pytest.mark.parametrize("way", ["initializer", "external", "file in memory", "folder"])
def test_options_can_supply_weights(ort, way, tmp_path):
    model, options, content = parsed(), ort.SessionOptions(), f32([0, 10, 20]).tobytes()
    value, (w,) = ort.OrtValue.ortvalue_from_numpy(f32([10, 20])), model.graph.initializer
    if way == "initializer":
        options.add_initializer("w", value)
        options.add_initializer("of another model", value)
    else:
        w.ClearField("float_data")
        w.data_location = onnx.TensorProto.EXTERNAL
        for key, text in {"location": "w.bin", "offset": "4", "length": "8"}.items():
            w.external_data.add(key=key, value=text)
    if way == "external":
        options.add_external_initializers(["w"], [value])
    if way == "file in memory":
        options.add_external_initializers_from_files_in_memory(["w.bin"], [content], [len(content)])
    if way == "folder":
        (tmp_path / "w.bin").write_bytes(content)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert_same(opened(ort, model, options).run(["y"], {"x": X})[0], X + f32([10, 20]))


def test_a_supplied_weight_must_fit():
    options = ours.SessionOptions()
    options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(np.ones(2)))
    with pytest.raises(sw.Error, match=r"'w': it is float32 of shape \(2,\), but the options give float64"):
        opened(ours, options=options)


@pytest.mark.parametrize("external", [False, True])
def test_the_optimized_model_is_written_and_the_real_runtime_runs_it(ort, real, external, tmp_path):
    options = options_of(ort, optimized_model_filepath=str(tmp_path / "m.onnx"))
    options.add_free_dimension_override_by_name("n", 2)
    if external:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "m.data")
        options.add_session_config_entry("session.optimized_model_external_initializers_min_size_in_bytes", "8")
    opened(ort, options=options)
    assert {each.name for each in tmp_path.iterdir()} == {"m.onnx", *["m.data"] * external}
    onnx.checker.check_model(tmp_path / "m.onnx")
    session = real.InferenceSession(tmp_path / "m.onnx")
    assert session.get_inputs()[0].shape == [2, 2]
    assert_same(session.run(["y"], {"x": X})[0], Y)


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("m.ort", {}, "own format"),
        ("m.onnx", {"session.save_model_format": "ORT"}, "own format"),
        ("m.onnx", {"session.optimized_model_external_initializers_file_name": "../w"}, "model's folder"),
        ("m.onnx", {"session.optimized_model_external_initializers_file_name": "m.onnx"}, "another file"),
        ("m.onnx", {"ep.context_enable": "1"}, "ep.context_enable"),
    ],
)
def test_a_file_that_cannot_be_written_is_refused(name, entries, message, tmp_path):
    (folder := tmp_path / "models").mkdir()
    options = ours.SessionOptions(optimized_model_filepath=str(folder / name))
    for entry in entries.items():
        options.add_session_config_entry(*entry)
    with pytest.raises(sw.Error, match=message):
        opened(ours, options=options)
    assert list(tmp_path.rglob("*")) == [folder]


def test_saving_spares_the_data_of_the_model_that_was_opened(tmp_path):
    model, source = parsed(), tmp_path / "model.onnx"
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(f32([1, 2]), "w"))
    onnx.save(model, source, save_as_external_data=True, location="w.bin", size_threshold=0)
    options = options_of(ours, optimized_model_filepath=tmp_path / "other.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "w.bin")
    with pytest.raises(sw.Error, match=r"w\.bin' would destroy"):
        ours.InferenceSession(source, options)
    options.optimized_model_filepath = source
    for each in (options, None):
        assert_same(ours.InferenceSession(source, each).run(None, {"x": X})[0], Y)


def test_options_survive_a_pickle_which_writes_no_model_again(tmp_path):
    options = ours.SessionOptions(logid="mine", optimized_model_filepath=str(path := tmp_path / "m.onnx"))
    options.execution_order = ours.ExecutionOrder.PRIORITY_BASED
    options.add_free_dimension_override_by_name("n", 2)
    options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(f32([0, 0])))
    stored = pickle.dumps(opened(ours, options=pickle.loads(pickle.dumps(options))))
    path.unlink()
    session = pickle.loads(stored)
    kept = session.get_session_options()
    assert (kept.logid, kept.execution_order.name, path.exists()) == ("mine", "PRIORITY_BASED", False)
    assert session.get_inputs()[0].shape == [2, 2]
    assert_same(session.run(["y"], {"x": X})[0], X)


def test_options_that_were_pickled_with_fewer_fields_get_the_defaults():
    options = object.__new__(ours.SessionOptions)
    options.__setstate__((None, {"intra_op_num_threads": 3, "_entries": {}}))
    assert options == ours.SessionOptions(3)


def test_the_real_runtimes_options_are_read(real):
    options = options_of(real, graph_optimization_level=real.GraphOptimizationLevel.ORT_DISABLE_ALL, logid="mine")
    kept = pickle.loads(pickle.dumps(opened(ours, options=options))).get_session_options()
    assert (kept.graph_optimization_level, kept.logid) == (ours.GraphOptimizationLevel.ORT_DISABLE_ALL, "mine")


def test_sessions_can_share_one_thread_count(monkeypatch):
    seen, run = [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda *given: seen.append(settings.current().threads) or run(*given))
    monkeypatch.setattr(environment, "shared_threads", 0)
    ours.set_global_thread_pool_sizes(3, 1)
    opened(ours, options=ours.SessionOptions(2, use_per_session_threads=False)).run(None, {"x": X})
    assert seen == [3]


def test_a_seed_makes_later_sessions_repeat_their_draws(monkeypatch):
    def draws(seed):
        ours.set_seed(seed)
        graph = "g (float[n, 2] x) => (a, b) {a = RandomUniformLike(x) b = RandomUniformLike(x)}"
        return [each.tolist() for each in opened(ours, graph).run(None, {"x": X})]

    monkeypatch.setattr(environment, "_seed", None)
    first = draws(1)
    assert first == draws(1) != draws(2) and first[0] != first[1]


def test_severities_and_the_callback_govern_the_log(monkeypatch, caplog):
    def warnings(**fields):
        caplog.clear()
        text = '<ir_version: 10, opset_import: ["": 21]> g (float x, int4 z) => (y) {y = QuantizeLinear(x, x, z)}'
        opened(ours, onnx.parser.parse_model(text), ours.SessionOptions(**fields))
        return [each.levelno for each in caplog.records]

    monkeypatch.setattr(logs, "_severity", 0)
    monkeypatch.setattr(logs, "_callback", None)
    assert (warnings(), warnings(log_severity_level=3)) == ([logging.WARNING], [])
    ours.set_default_logger_severity(3)
    assert (warnings(), warnings(log_severity_level=2)) == ([], [logging.WARNING])
    calls = []
    ours.set_default_logger_callback(lambda *given: calls.append(given))
    assert warnings(logid="mine") == []
    ((severity, _, logid, _, message),) = calls
    assert (severity, logid) == (2, "mine") and "QuantizeLinear" in message


# Profiling


def test_a_profile_is_a_chrome_trace(ort, tmp_path):
    session = opened(ort, options=options_of(ort, enable_profiling=True, profile_file_prefix=str(tmp_path / "p")))
    for _ in range(2):
        assert_same(session.run(["y", "z"], {"x": X})[0], Y)
    name = session.end_profiling()
    session.run(None, {"x": X})
    assert name.startswith(str(tmp_path / "p_")) and session.end_profiling() == ""
    events = json.loads(Path(name).read_text())
    assert all(each["ph"] == "X" and {"pid", "tid", "ts", "dur", "args"} <= set(each) for each in events)
    runs, nodes = [x for x in events if x["name"] == "model_run"], [x for x in events if x["cat"] == "Node"]
    steps = ["Add_0_kernel_time"] if ort is ours and HOST_ISA else ["Add_0_kernel_time", "Neg_1_kernel_time"]
    assert len(runs) == 2 and [each["name"] for each in nodes] == steps * 2
    assert all(each["args"]["op_name"] and each["args"]["provider"] == "CPUExecutionProvider" for each in nodes)
    assert runs[1]["ts"] <= nodes[len(steps)]["ts"] <= nodes[-1]["ts"] <= runs[1]["ts"] + runs[1]["dur"] + 1
    assert session.get_profiling_start_time_ns() > 0


def test_a_forked_child_leaves_its_parents_profile_alone(tmp_path, monkeypatch):
    options = options_of(ours, enable_profiling=True, profile_file_prefix=tmp_path / "trace")
    dropped, ended = opened(ours, options=options), opened(ours, options=options)
    parents = list(tmp_path.iterdir())
    monkeypatch.setattr(profiling.os, "getpid", lambda: 1)
    del dropped
    gc.collect()
    assert json.loads(Path(ended.end_profiling()).read_text())
    assert [each.read_text() for each in parents] == ["", ""]


def test_a_profile_that_is_never_ended_is_written_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "MOST_EVENTS", 10)
    options = ours.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    sessions = [opened(ours, options=options) for _ in range(3)]
    for _ in range(20):
        sessions[0].run(None, {"x": X})
    del sessions
    gc.collect()
    counts = sorted(len(json.loads(each.read_text())) for each in tmp_path.iterdir())
    assert counts[:2] == [1, 1] and 10 <= counts[2] < 14
    options.profile_file_prefix = str(tmp_path / "absent" / "p")
    with pytest.raises(FileNotFoundError, match="absent"):
        opened(ours, options=options)


# Values and bindings


def test_a_value_shares_its_arrays_memory(ort):
    value = ort.OrtValue.ortvalue_from_numpy(x := X.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", x.ctypes.data, 16)
    assert value.is_tensor() and value.has_value() and not (value.is_tensor_sequence() or value.is_sparse_tensor())
    value.update_inplace(Y.T)
    for view in (x, value.numpy(), np.asarray(value), ort.OrtValue.from_dlpack(x).numpy()):
        assert_same(view, np.ascontiguousarray(Y.T))
    assert ort.OrtValue.from_dlpack(value).data_ptr() == x.ctypes.data
    assert_same(ort.OrtValue.ortvalue_from_numpy(X.T).numpy(), np.ascontiguousarray(X.T))
    halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(3, np.uint16), onnx.TensorProto.BFLOAT16)
    assert (halves.data_type(), halves.shape()) == ("tensor(bfloat16)", [3])
    for element in (np.int64, onnx.TensorProto.INT64):
        assert ort.OrtValue.ortvalue_from_shape_and_type([0, 3], element).data_type() == "tensor(int64)"


def test_values_go_into_a_run_and_come_out(ort):
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    assert_same(opened(ort).run(["y"], feeds)[0], Y)
    assert_same(opened(ort).run_with_ort_values(["z"], feeds)[0].numpy(), -Y)
    (pair,) = opened(ort, "g (float[n, 2] x) => (s) {s = SequenceConstruct(x, x)}").run_with_ort_values(None, feeds)
    assert pair.is_tensor_sequence() and pair.data_type() == "seq(tensor(float))"
    counting = opened(ort, "g (seq(float[n, 2]) s) => (k) {k = SequenceLength(s)}")
    assert counting.run_with_ort_values(None, {"s": pair})[0].numpy() == 2


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session, x, z = opened(ort), X.copy(), np.zeros((2, 2), np.float32)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    assert [each.has_value() for each in binding.get_outputs()] == [True, False]
    for step in range(2):
        session.run_with_iobinding(binding)
        assert_same(z, -Y - step)
        x += 1
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data
    copies = binding.copy_outputs_to_cpu()
    assert_same(copies[1], Y + 1)
    assert not np.shares_memory(copies[0], z)
    binding.clear_binding_outputs()
    binding.clear_binding_inputs()
    binding.bind_output("y")
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_an_output_can_be_bound_to_its_input(ort):
    session, state = opened(ort), ort.OrtValue.ortvalue_from_numpy(x := X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same(x, X + f32([3, 6]))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [1, 2], 0), "must be an address"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [-1, 2], X.ctypes.data), "negative dim"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [1, 2], None), "must be an address"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, ["n", 2], X.ctypes.data), "a number for each dim"),
        (lambda b: b.bind_input("x", "cpu", 0, "tensor(float)", [1, 2], X.ctypes.data), "neither a NumPy type"),
        (lambda b: b.bind_input("x", "cpu", 0, object, [1, 2], X.ctypes.data), "STRING"),
        (lambda b: b.bind_input("x", "cpu", 0, onnx.TensorProto.UINT4, [1, 2], X.ctypes.data), "UINT4"),
        (lambda b: b.bind_ortvalue_output("y", X), "must be an OrtValue"),
        (lambda b: opened(ours).run_with_iobinding(b), "another session"),
        (lambda b: run_bound(ours, np.frombuffer(bytes(16), np.float32).reshape(2, 2)), "'y'.*read-only"),
        (lambda b: ours.OrtValue.ortvalue_from_shape_and_type([2**45], np.float32), "too large"),
    ],
)
def test_a_bad_binding_is_named(act, message):
    with pytest.raises(sw.Error, match=message):
        act(opened(ours).io_binding())


# Other threads


def test_run_async_calls_back_with_results_or_an_error(ort):
    session, calls = opened(ort, options=options_of(ort, intra_op_num_threads=2)), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *given: calls.put((threading.current_thread(), *given)), "mine")
    thread, (y,), data, error = calls.get(timeout=PATIENCE)
    assert (thread is threading.current_thread(), y.tolist(), data, error) == (False, Y.tolist(), "mine", "")
    session.run_async(None, {"x": X[0]}, lambda *given: calls.put(given), None)
    results, _, error = calls.get(timeout=PATIENCE)
    assert results == [] and "x" in error
    with pytest.raises(ValueError, match="missing"):
        session.run_async(None, {}, print, None)


def test_terminate_stops_a_loop_from_another_thread(ort):
    session = opened(
        ort,
        """g (int64 turns, float x) => (float y) {y = Loop(turns, "", x) <body =
            b (int64 i, bool go, float a) => (bool on, float c) {on = Identity(go) c = Sin(a)}>}""",
    )
    options, feeds = ort.RunOptions(), {"turns": np.array(1), "x": np.array(0, np.float32)}
    assert session.run(None, feeds, options) == [0]
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for turns in (2**62, 1):
        with pytest.raises(status(ort, "Fail")):
            session.run(None, feeds | {"turns": np.array(turns)}, options)
    options.terminate = False
    assert session.run(None, feeds, options) == session.run(None, feeds) == [0]
