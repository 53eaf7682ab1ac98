"""`sw.Graph`: building, binding, and the primitives as nodes."""

import inspect
import pickle

import numpy as np
import pytest
from helpers import (
    BFLOAT16,
    FORWARD_FUNCTIONS,
    OPERATIONS,
    RARER_OPERATIONS,
    SIGN_READERS,
    assert_same,
    channels_last,
    f32,
    integers,
    reals,
    run_python,
    usual_dtype,
)
from sketches import ops_of, steps_of

import stridewise as sw
from stridewise._functions.making import FUNCTIONS

pytestmark = pytest.mark.usefixtures("reference_only")


def compiled(function, *arrays):
    g = sw.Graph()
    return g.compile(function(*[g.input(index, x.dtype, x.shape) for index, x in enumerate(arrays)]))


def assert_like_eager(function, *arrays):
    run, expected = compiled(function, *arrays), function(*arrays)
    assert_same(run(*arrays), expected)
    assert_same(pickle.loads(pickle.dumps(run))(*arrays), expected)


IMAGE, FILTER, MATRIX, VECTOR = (2, 4, 5, 5), (4, 2, 3, 3), (4, 4), (4,)
CALLS = [
    *[(getattr(sw, op), [MATRIX, VECTOR], {}) for op in OPERATIONS + RARER_OPERATIONS + SIGN_READERS],
    *[
        (function, [MATRIX], {})
        for function, (definition, _) in FUNCTIONS.items()
        if definition.primitive.name == "eltwise" and function is not sw.prelu
    ],
    (sw.binary, ["subtract", MATRIX, VECTOR], {}),
    (sw.eltwise, ["hardsigmoid", MATRIX, 0.3], {"beta": 0.1}),
    (sw.clip, [MATRIX, -1], {}),
    (sw.gelu, [MATRIX, "tanh"], {}),
    (sw.prelu, [MATRIX, VECTOR], {}),
    (sw.where, [MATRIX, VECTOR, ()], {}),
    (sw.reorder, [IMAGE, "nhwc", "uint8"], {}),
    (sw.matmul, [VECTOR, VECTOR], {}),
    (sw.matmul, [MATRIX, MATRIX, VECTOR], {"out_dtype": "int8", "out_scale": 0.5, "out_zero_point": 3}),
    (sw.gemm, [MATRIX, MATRIX, VECTOR], {"alpha": 2, "beta": -1, "trans_a": True}),
    (sw.conv, [IMAGE, FILTER, VECTOR], {"groups": 2, "padding": [(0, 1), 2], "stride": (1, 2), "dilation": 2}),
    (sw.conv_transpose, [IMAGE, FILTER], {"stride": 2, "output_padding": 1}),
    (sw.max_pool, [IMAGE, 2], {"ceil_mode": True}),
    (sw.avg_pool, [IMAGE, 3], {"padding": "same", "count_include_pad": True}),
    (sw.softmax, [MATRIX, 0], {}),
    (sw.log_softmax, [MATRIX], {}),
    (sw.layer_norm, [MATRIX, None, VECTOR], {"eps": 0.1}),
    (sw.rms_norm, [MATRIX, VECTOR], {"axis": 0}),
    (sw.group_norm, [IMAGE, VECTOR], {"groups": 2}),
    (sw.batch_norm, [IMAGE, VECTOR, VECTOR, None, VECTOR], {"eps": 4.0}),
    (sw.batch_statistics, [IMAGE], {}),
    (sw.reduce, ["l2", IMAGE, (0, -1)], {"keepdims": True}),
    (sw.reduce, ["sum", IMAGE], {}),
    (sw.grid_sample, [IMAGE, (2, 3, 3, 2)], {"padding_mode": "reflection"}),
    (sw.resize, [IMAGE, [3, 8], "cubic"], {}),
    (sw.cumsum, [IMAGE, 1], {}),
    (sw.take, [IMAGE, np.array([[4, -1, 0]]), 2], {}),
    (sw.arg_top_k, [IMAGE, 2], {"largest": False}),
    (sw.recurrence, [(4, 2, 3), (15, 3), (15, 5), (15,)], {"cell": "gru", "clip": 2.0}),
    (sw.attention, [IMAGE, IMAGE, IMAGE, (5, 5)], {"causal": True}),
]


def test_the_calls_below_cover_every_primitive():
    assert {function for function, _, _ in CALLS} >= set(FORWARD_FUNCTIONS)


@pytest.mark.parametrize(("function", "arguments", "keywords"), CALLS, ids=[each[0].__name__ for each in CALLS])
def test_a_primitive_as_a_node_gives_what_it_gives_at_once(function, arguments, keywords):
    slots = [slot for slot, each in enumerate(arguments) if type(each) is tuple and -1 not in each]
    arrays = {slot: integers(arguments[slot], usual_dtype(function.__name__), seed=slot) for slot in slots}
    for fed in [slots, *[[slot] for slot in slots if len(slots) > 1]]:  # the others are weights

        def call(*given, fed=fed):
            tensors = arrays | dict(zip(fed, given))
            return function(*[tensors.get(slot, each) for slot, each in enumerate(arguments)], **keywords)

        inputs = [arrays[slot] for slot in fed]
        np.testing.assert_allclose(compiled(call, *inputs)(*inputs), call(*inputs), 1e-6, 1e-6, strict=True)


@pytest.mark.parametrize("name", sw.post.__all__)
def test_each_post_op_works_in_a_node(name):
    post_op = getattr(sw.post, name)
    parameters = inspect.signature(post_op).parameters
    takes_tensor = any(each.default is each.empty for each in parameters.values())
    keywords = {"reverse": True} if "reverse" in parameters else {"high": 2} if name == "clip" else {}
    x, y = integers(MATRIX, usual_dtype(name)), integers(VECTOR, usual_dtype(name), seed=1)
    assert_like_eager(lambda x, y: sw.matmul(x, x, post_ops=[post_op(*[y] * takes_tensor, **keywords)]), x, y)


def test_a_value_that_is_only_a_post_ops_tensor_makes_a_node():
    assert_like_eager(lambda y: sw.add(f32([1, 2]), 1, post_ops=[sw.post.multiply(y), sw.post.add(2)]), f32([3, 4]))


WITH_NUMBERS = [
    lambda x: sw.add(x, 1),
    lambda x: sw.multiply(0.1, x),
    lambda x: sw.add(x, 1j),
    lambda x: sw.add(x, True),
    lambda x: sw.add(x, np.float64(0.1)),
    lambda x: sw.divide(x, 300),
    lambda x: sw.power(x, 2),
    lambda x: sw.less(x, 0.5),
    lambda x: sw.less(x, -1),
    lambda x: sw.greater(2**70, x),
    lambda x: sw.where(x, 1, 2.5),
    lambda x: sw.where(1, x, 0),
    lambda x: sw.prelu(x, 0.25),
    lambda x: sw.clip(x, 0.5, 2),
    lambda x: sw.matmul(x, x, 1),
    lambda x: sw.gemm(x, x, 3, beta=2),
    lambda x: sw.layer_norm(x, 2, 0.5),
    lambda x: sw.add(x, x, post_ops=[sw.post.multiply(0.1), sw.post.clip(0, 1)]),
    lambda x: sw.add(x, x, post_ops=[sw.post.less(1000)]),
    lambda x: sw.add(x, x, post_ops=[sw.post.add(np.ones(2, "float64"))]),
]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", BFLOAT16, "float32"], ids=str)
def test_python_numbers_are_as_weak_as_outside_a_graph(dtype):
    x = integers((2, 2), dtype)
    for index, function in enumerate(WITH_NUMBERS):
        try:
            expected = function(x)
        except sw.Error as error:
            with pytest.raises(type(error)):
                compiled(function, x)(x)
        else:
            assert_same(compiled(function, x)(x), expected, f"case {index}")


def test_a_number_that_the_type_cannot_hold_is_refused():
    x = np.uint8([1])
    with pytest.raises(OverflowError, match=r"node 'binary_0'.*uint8"):
        compiled(lambda x: sw.add(x, 300), x)(x)


@pytest.mark.parametrize(
    "weights",
    [
        sw.Quantized(integers(MATRIX, "int8"), 0.5),
        sw.Quantized(integers(MATRIX, "uint8"), f32([1, 2, 3, 4]), np.uint8([0, 1, 2, 3]), axis=1),
        sw.constant(sw.Quantized(integers(MATRIX, "int8"), f32([[1] * 4, [2] * 4]), axis=0, group_size=2, bits=4)),
    ],
)
def test_quantized_weights_take_a_bias_and_further_nodes(weights):
    def layer(x, y):
        return sw.subtract(y, sw.matmul(x, weights, y, post_ops=[sw.post.multiply(y), sw.post.add(1)]))

    assert_like_eager(layer, integers(MATRIX), integers(VECTOR, seed=1))


@pytest.mark.parametrize(
    "stored",
    [
        channels_last,
        np.asfortranarray,
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: x[:, ::-1],
        lambda x: np.repeat(x, 2, -1)[..., ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        sw.constant,
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("impls", ["ref", "jit,ref"])
def test_an_input_may_lie_in_memory_in_any_way(stored, impls):
    def network(x):
        return sw.relu(sw.conv(x, integers(FILTER), groups=2))

    x = integers(IMAGE)
    run, expected = compiled(network, x), network(np.asarray(stored(x), "float32"))
    with sw.config(impls=impls):
        run(x)
        assert_same(run(stored(x)), expected)


def test_outputs_are_in_c_order_unless_reorder_says_otherwise():
    x = channels_last(integers(IMAGE))
    plain, asked, after = compiled(lambda x: [sw.relu(x), y := sw.reorder(x, "nhwc"), sw.abs(y)], x)(x)
    assert plain.flags.c_contiguous and after.flags.c_contiguous and asked.strides == x.strides
    assert compiled(lambda x: sw.abs(sw.reorder(x, "nhwc")), x)(x).flags.c_contiguous, "even as the only reader"


def test_weights_are_copied_when_they_are_used():
    g, w, shape = sw.Graph(), f32([1, 2]), [2, 1]
    y = g.op("Reshape", sw.add(g.input(0, "float32", (2,)), w), shape)
    w[:], shape[:] = 0, [1, 2]
    assert_same(g.compile(y)([1, 1]), f32([[2], [3]]))


def test_a_graph_can_grow_and_be_compiled_again():
    g = sw.Graph()
    y = sw.negative(g.input(0, "int32", ()))
    first = g.compile([y])
    second = g.compile([sw.add(y, g.input(1, "int32", ())), y])
    assert (first(1), second(1, 5), g.compile([])(1, 5)) == ([-1], [4, -1], [])


def test_an_input_that_nothing_reads_keeps_its_index():
    g = sw.Graph()
    c, _, a = (g.input(index, "float32", ()) for index in (2, 1, 0))
    assert g.compile(sw.subtract(a, c))(10, 100, 1) == 9


def test_onnx_operators_take_attributes_absent_inputs_and_several_outputs():
    g = sw.Graph()
    x = g.input(0, "float32", ("n", 4))
    left, right = g.op("Split", x, np.array([1, 3]), axis=np.int64(1), outputs=2)
    values, indices = g.op("TopK", right, [1])
    filled = g.op("ConstantOfShape", g.op("Shape", left), value=np.int32([7]))
    results = g.compile([g.op("Clip", left, None, 0.5), values, indices, filled])([[1, 2, 4, 3]])
    for got, expected in zip(results, [f32([[0.5]]), f32([[4]]), np.int64([[1]]), np.int32([[7]])], strict=True):
        assert_same(got, expected)


def test_an_operator_of_the_long_tail_runs_on_onnx_reference():
    g = sw.Graph()
    x = g.input(0, "float64", (2, 2))
    run = g.compile(sw.negative(g.op("CenterCropPad", g.op("CenterCropPad", x, [1, 2]), [1, 4])))
    assert pickle.loads(pickle.dumps(run))([[2, 3], [0, 4]]).tolist() == [[0, -2, -3, 0]]
    assert [step.impl for step in steps_of(run.explain(np.eye(2)))] == ["onnx:reference"] * 2 + ["ref:any"]


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Mul", lambda x: (x, 2.0)),
        ("Sub", lambda x: (1, x)),
        ("Div", lambda x: (x, 2)),
        ("Max", lambda x: (x, 0, 1.5)),
        ("Less", lambda x: (x, 0.1)),
        ("Mod", lambda x: (x, 2)),
        ("Where", lambda x: ([True, False], x, 0)),
    ],
)
def test_a_python_number_takes_the_type_of_an_operators_other_operands(op, operands):
    g = sw.Graph()
    x = g.input(0, "float32", (2,))
    typed = [np.float32(each) if type(each) in (int, float) else each for each in operands(x)]
    assert_same(*g.compile([g.op(op, *operands(x)), g.op(op, *typed)])([0.1, 3]))


def test_a_graph_of_lowered_operators_needs_no_onnx_package():
    code = """
        import sys
        sys.modules["onnx"] = None
        g = sw.Graph()
        x = g.input(0, "float32", (2, 2))
        with sw.config(impls="ref"):
            print(g.compile(g.op("Flatten", sw.relu(x), axis=0))([[1, -2], [3, 4]]))
        for needs_it in (lambda: g.op("CenterCropPad", x, [1, 1]), lambda: __import__("stridewise.onnx")):
            try:
                needs_it()
            except Exception as error:
                print(error)
    """
    result, *errors = run_python(code).splitlines()
    assert result == "[[1. 0. 3. 4.]]"
    assert len(errors) == 2 and all("pip install onnx" in each for each in errors)
    assert "CenterCropPad is not lowered" in errors[0]


def test_explain_names_what_was_fused():
    arrays = reals(IMAGE), reals((2, 4, 3, 3))
    run = compiled(lambda x, y: sw.relu(sw.add(y, sw.conv(x, reals(FILTER), groups=2))), *arrays)
    report = run.explain(*arrays)
    (step,) = steps_of(report)
    assert (step.nodes, step.op, step.seconds) == (("conv_0", "binary_1", "relu_2"), "conv + add + relu", None)
    assert str(report).splitlines() == [
        "partition 0: compiled",
        "  conv + add + relu  ref:any  conv_0, binary_1, relu_2",
    ]
    timed = run.profile(*arrays)
    assert ops_of(timed) == [step.op] and steps_of(timed)[0].seconds > 0 and " ms " in str(timed)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda g, x: g.input(0, "float32", ()), ValueError, "input 0 has been declared"),
        (lambda g, x: g.input(-1, "float32", ()), ValueError, "index"),
        (lambda g, x: g.input("1", "float32", ()), ValueError, "index"),
        (lambda g, x: g.input(1, "text", ()), TypeError, "dtype"),
        (lambda g, x: g.input(1, "float32", 3), TypeError, "shape"),
        (lambda g, x: g.input(1, "float32", "batch"), TypeError, "shape"),
        (lambda g, x: g.input(1, "float32", (-1, 2)), ValueError, "negative"),
        (lambda g, x: g.compile(g.input(2, "float32", ())), ValueError, "input 1 is not declared"),
        (lambda g, x: g.compile([f32(1)]), TypeError, "outputs"),
        (lambda g, x: sw.Graph().compile(x), ValueError, "another graph"),
        (lambda g, x: sw.add(x, sw.Graph().input(0, "float32", ())), ValueError, "another graph"),
        (lambda g, x: sw.relu(x, out=f32([0, 0])), TypeError, "no out"),
        (lambda g, x: sw.relu(f32([0, 0]), out=x), TypeError, "no out"),
        (lambda g, x: sw.softmax(x, axis="last"), TypeError, "axis"),
        (lambda g, x: sw.constant(x), TypeError, "has no elements"),
        (lambda g, x: sw.Quantized(x, 1.0), TypeError, "has no elements"),
        (lambda g, x: sw.prepare(sw.relu, x), TypeError, "has no elements"),
        (lambda g, x: g.op("Concat", [x, x], axis=0), TypeError, "has no elements"),
        (lambda g, x: g.op("Rellu", x), ValueError, "unknown operator 'Rellu'"),
        (lambda g, x: g.op("sw.relu", x), TypeError, "ONNX operator"),
        (lambda g, x: g.op("Relu", x, alpha=1), ValueError, "alpha"),
        (lambda g, x: g.op("Relu", x, outputs=0), ValueError, "outputs"),
        (lambda g, x: g.op("Relu", x, opset=1000), ValueError, "opset"),
        (lambda g, x: g.op("Cast", x), ValueError, "missing.*'to'"),
        (lambda g, x: g.compile(g.op("Sin", x, x))([1]), ValueError, "too many"),
        (lambda g, x: g.op("If", x), ValueError, "subgraphs"),
        (lambda g, x: g.op("Relu", x, x), ValueError, r"'Relu_0'.*too many"),
        (lambda g, x: g.op("Add", x), ValueError, r"'Add_0'.*missing"),
        (lambda g, x: g.op("MatMul", None, x), ValueError, r"'MatMul_0'.*input 0 is absent"),
        (lambda g, x: g.compile(g.op("Relu", x, outputs=2))([1, 2]), ValueError, "2 outputs"),
        (lambda g, x: g.compile(g.op("Add", x, np.ones(2)))([1, 2]), ValueError, "float32 and float64"),
        (lambda g, x: g.compile(g.op("Mul", g.op("Shape", x), 0.5))([1, 2]), ValueError, "0.5.*int64"),
        (lambda g, x: g.compile(sw.matmul(x, f32([1, 2, 3])))([1, 2]), ValueError, r"'matmul_0'.*\(2,\).*\(3,\)"),
        (lambda g, x: g.compile(x)(), TypeError, "takes 1 inputs, but got 0"),
        (lambda g, x: g.compile(x)(np.ones(2)), TypeError, "input 0 must have dtype float32, not float64"),
        (lambda g, x: g.compile(x)([[1, 2]]), ValueError, r"input 0 must have shape \('n',\), not \(1, 2\)"),
        (lambda g, x: g.compile(x)(None), TypeError, "input 0"),
        (lambda g, x: g.compile(g.input(1, "int8", ()))([1], 0.5), TypeError, "input 1 must have dtype int8"),
        (lambda g, x: g.compile(g.input(1, "uint8", ()))([1], -1), ValueError, "input 1.*out of bounds"),
        (lambda g, x: g.compile(g.input(1, "int8", ["n"]))([1], [1, 2]), ValueError, "'n' is 1 in input 0 but 2"),
    ],
)
def test_a_mistake_is_named(mistake, kind, message):
    g = sw.Graph()
    with pytest.raises(kind, match=message) as caught:
        mistake(g, g.input(0, "float32", ("n",)))
    assert isinstance(caught.value, sw.Error)
