"""What every backward primitive gets from its definition, tried on calls from its families, and finite differences."""

import json
import pickle
from functools import partial
from random import Random

import numpy as np
import pytest
from battery import placed, values_for
from cases import plain_case
from command_line import stridewise
from families import FAMILIES, Sizes
from helpers import assert_gradients, assert_same, reals

import stridewise as sw
from stridewise._functions.making import FUNCTIONS
from stridewise.primitives.primitive import PRIMITIVES
from stridewise.verbose.reading.rebuild import signature_of
from stridewise.verbose.reading.records import record_of

pytestmark = pytest.mark.usefixtures("reference_only")
BACKWARD = {function: meaning for function, meaning in FUNCTIONS.items() if meaning.definition.primitive.is_backward}


@pytest.fixture(params=BACKWARD, ids=lambda function: function.__name__)
def call(request):
    """A function, its tensors and its attributes."""
    families = FAMILIES[BACKWARD[request.param].definition.primitive.name]
    cases = (plain_case(Random(n), each, Sizes(5, 6, 4), "float32", n % 2) for n in range(99) for each in families)
    case = next(case for case in cases if case.function is request.param)
    return case.function, placed(case, values_for(case), at_end=True)[0], case.attributes


def test_it_is_public_and_in_the_schema(call):
    function, name = call[0], call[0].__name__
    assert getattr(sw.backward, name) is function is pickle.loads(pickle.dumps(function))
    assert name in sw.backward.__all__
    assert sw.schema()["operators"][f"backward.{name}"]["tensors"][0]["name"] == "grad"


def test_it_can_be_prepared_pickled_and_put_in_a_graph(call):
    function, tensors, attributes = call
    expected, graph = function(*tensors, **attributes), sw.Graph()
    assert_same(pickle.loads(pickle.dumps(sw.prepare(function, *tensors, **attributes)))(*tensors), expected)
    node = function(*[graph.input(slot, x.dtype, x.shape) for slot, x in enumerate(tensors)], **attributes)
    np.testing.assert_allclose(graph.compile(node)(*tensors), expected, 1e-5, 1e-5)


def test_a_run_file_can_dispatch_it(call, tmp_path):
    function, tensors, attributes = call
    name = f"backward.{function.__name__}"
    given = dict(zip([each["name"] for each in sw.schema()["operators"][name]["tensors"]], tensors))
    document = {
        "resources": {key: {"values": x.tolist(), "dtype": x.dtype.name} for key, x in given.items()},
        "operators": {"it": {"op": name, "attributes": attributes}},
        "commands": [
            {"command": "dispatch", "operator": "it", "bindings": {key: key for key in given} | {"out": "result"}},
            {"command": "print", "resource": "result"},
        ],
    }
    (tmp_path / "run.json").write_text(json.dumps(document))
    outcome = stridewise("run", "--json", tmp_path / "run.json")
    assert outcome.status == 0, outcome
    np.testing.assert_allclose(outcome.document["commands"][1]["values"], function(*tensors, **attributes), 1e-5, 1e-5)


def test_a_user_can_implement_it(call):
    function, tensors, attributes = call
    expected = function(*tensors, **attributes)
    with sw.register(BACKWARD[function].name, "mine:again", function), sw.config(impls="mine", verify=True):
        assert sw.explain(function, *tensors, **attributes).chosen == "mine:again"
        np.testing.assert_allclose(function(*tensors, **attributes), expected, 1e-5, 1e-4)


def test_its_bound_catches_a_small_error(call):
    function, tensors, attributes = call
    wrong = function(*tensors, **attributes) * 1.002 + 1e-3
    with sw.register(BACKWARD[function].name, "mine:off", lambda **_: wrong), sw.config(impls="mine", verify=True):
        with pytest.raises(sw.VerificationError):
            function(*tensors, **attributes)


def test_its_log_line_replays_as_itself(call, capsys):
    function, tensors, attributes = call
    with sw.config(verbose=1):
        function(*tensors, **attributes, post_ops=[sw.post.relu()])
    line = capsys.readouterr().out.splitlines()[-1]
    assert f",{BACKWARD[function].definition.primitive.propagation}," in line
    (replayed,) = stridewise("check", "--json", line).document["problems"]
    assert replayed["line"] == line.rpartition(",")[0]


def test_a_logged_name_still_means_the_forward_primitive():
    with sw.config(impls={"softmax": "-ref"}):
        assert "ref:any" in sw.implementations("softmax_backward") == sw.implementations("backward.log_softmax")
    assert PRIMITIVES["softmax_backward"].logged_name == "softmax"


@pytest.mark.parametrize("words", ["softmax --dir=BWD_D --alg=logsoftmax 3x5", "softmax_backward 3x5"])
def test_benchdnn_takes_a_direction(words):
    (problem,) = stridewise("check", "--json", *words.split()).document["problems"]
    assert ",softmax,ref:any,backward_data,diff_dst:f32" in problem["line"]


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_against_finite_differences(name, axis):
    forward, backward = getattr(sw, name), getattr(sw.backward, name)
    x = reals((3, 5), "float64")
    assert_gradients(lambda x: forward(x, axis), lambda grad, x: [backward(grad, forward(x, axis), axis)], x)


def test_a_gradient_of_another_shape_is_an_error():
    with pytest.raises(sw.Error, match=r"grad has shape \(2,\) but the forward result has shape \(3,\)"):
        sw.backward.softmax(np.ones(2), np.ones(3))


IMAGE, CHANNELS = reals((3, 4, 2, 3), "float64"), [reals((4,), "float64", seed) for seed in range(1, 4)]


@pytest.mark.parametrize(("axis", "shape"), [(-1, (3,)), (1, (4, 2, 3)), (1, (4, 1, 1)), (2, (3,))])
def test_layer_and_rms_norm_against_finite_differences(axis, shape):
    scale, bias, options = reals(shape, "float64", 1), reals(shape, "float64", 2), {"axis": axis, "eps": 0.1}
    backward = partial(sw.backward.layer_norm, **options)
    assert_gradients(partial(sw.layer_norm, **options), lambda *given: backward(*given[:3]), IMAGE, scale, bias)
    assert_gradients(partial(sw.rms_norm, **options), partial(sw.backward.rms_norm, **options), IMAGE, scale)


def test_group_norm_against_finite_differences():
    backward = partial(sw.backward.group_norm, groups=2)
    assert_gradients(partial(sw.group_norm, groups=2), lambda *given: backward(*given[:3]), IMAGE, *CHANNELS[:2])


def test_batch_norm_against_finite_differences():
    def training(x, scale, bias):
        return sw.batch_norm(x, *sw.batch_statistics(x), scale, bias)

    def evaluating(x, scale, bias):
        return sw.batch_norm(x, **fixed, scale=scale, bias=bias)

    fixed, own = {"mean": CHANNELS[2], "variance": CHANNELS[2] ** 2}, sw.batch_statistics(IMAGE)
    np.testing.assert_allclose(own, [IMAGE.mean((0, 2, 3)), IMAGE.var((0, 2, 3))], 1e-12)
    saved = {"mean": own[0], "variance": own[1], "training": True}
    for forward, options in (training, {}), (training, saved), (evaluating, fixed):
        backward = partial(sw.backward.batch_norm, **options)
        assert_gradients(forward, lambda *given, backward=backward: backward(*given[:3]), IMAGE, *CHANNELS[:2])


def test_embedding_against_finite_differences():
    indices, table = np.array([[4, 0, -1], [2, 2, 0]]), reals((5, 3), "float64")
    assert_gradients(lambda x: sw.take(x, indices, 0), lambda grad, _: [sw.backward.embedding(grad, indices, 5)], table)
    counts = sw.backward.embedding(np.ones((2, 3, 1)), indices, 5, padding_index=-3)
    assert counts.ravel().tolist() == [2, 0, 0, 0, 2]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (sw.backward.embedding, (np.ones((2, 3)), np.array([1, 5]), 5), "index 5 is out of bounds for a table of 5"),
        (sw.backward.layer_norm, (IMAGE, IMAGE, IMAGE), "varies before axis"),
        (sw.backward.batch_norm_data, (IMAGE, IMAGE, *CHANNELS, CHANNELS[0]), "go together"),
        (sw.batch_statistics, (IMAGE[:0],), "no values to take statistics of"),
    ],
)
def test_errors(function, arguments, message):
    with pytest.raises(sw.Error, match=message):
        function(*arguments)


_DATA = "f32::blocked:acdb::f0"


@pytest.mark.parametrize(
    ("fields", "function"),
    [
        (f"batch_normalization,x,forward_training,data:{_DATA},,flags:CH,mb2ic4ih3iw3", "batch_statistics"),
        (f"batch_normalization,x,forward_training,data:{_DATA},,flags:GCH,mb2ic4ih3iw3", "batch_norm"),
        (f"batch_normalization,x,backward,data:{_DATA} diff:{_DATA},,flags:C,mb2ic4ih3iw3", "backward.batch_norm_data"),
        (f"group_normalization,x,backward,src:{_DATA} dst:{_DATA},,flags:C,g2mb2ic4ih3iw3", "backward.group_norm_data"),
        (f"layer_normalization,x,backward_data,src:{_DATA} dst:{_DATA},,flags:M,2x3x4x5", "backward.rms_norm_data"),
        (f"eltwise,x,backward_data,data:{_DATA} diff:{_DATA},,alg:eltwise_relu alpha:0 beta:0,2x3x4x5", "binary"),
        (f"inner_product,x,backward_data,src:{_DATA} wei:{_DATA} dst:f32::blocked:ab::f0,,,mb2ic3ih4iw5oc6", "gemm"),
        (f"inner_product,x,backward_weights,src:{_DATA} wei:{_DATA} dst:f32::blocked:ab::f0,,,mb2ic3ih4iw5oc6", "gemm"),
    ],
)  # fmt: skip
def test_onednns_lines_for_training(fields, function):
    line = f"onednn_verbose,v1,primitive,exec,cpu,{fields},0.5"
    assert signature_of(record_of(line)).definition.name == function
    assert not stridewise("check", "--json", line).document["failed"]
