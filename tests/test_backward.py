"""What every backward primitive gets from its definition, tried on calls from its families, and finite differences."""

import pickle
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


def test_a_user_can_implement_it(call):
    function, tensors, attributes = call
    expected = function(*tensors, **attributes)
    with sw.register(BACKWARD[function].name, "mine:again", function), sw.config(impls="mine", verify=True):
        assert sw.explain(function, *tensors, **attributes).chosen == "mine:again"
        np.testing.assert_allclose(function(*tensors, **attributes), expected, 1e-5, 1e-4)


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
