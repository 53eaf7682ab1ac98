"""Kinds of fault that graph runtimes have shipped: in binding, optional inputs, aliasing, rank and partitioning."""

import itertools

import numpy as np
import onnx
import pytest
from helpers import assert_same, f32, integers, reals
from sketches import Sketch, ops_of, run_node

import stridewise as sw
from stridewise.graph.lowering import LOWERINGS
from stridewise.graph.model import NEWEST_OPSET


@pytest.mark.parametrize("alone", [True, False])
def test_a_conv_without_bias_binds_its_inputs_by_the_graphs_index(alone):
    g = sw.Graph()
    x, w = g.input(1, "float32", (1, 1, 3, 3)), g.input(0, "float32", (1, 1, 2, 2))
    y = sw.conv(x, w) if alone else sw.relu(sw.conv(sw.abs(x), w))
    image = np.arange(1, 10, dtype="float32").reshape(1, 1, 3, 3)
    assert_same(g.compile(y)(f32([[[[1, 2], [3, 4]]]]), image), f32([[[[37, 47], [67, 77]]]]))


@pytest.mark.parametrize("opset", [11, 13])
def test_gemms_c_may_be_absent_or_a_scalar(opset):
    a, b = f32([[1, 2]]), f32([[3], [4]])
    for c, expected in (((), 11), ((None,), 11), ((f32(5),), 16)):
        assert_same(run_node("Gemm", a, b, *c, opset=opset), f32([[expected]]))


@pytest.mark.parametrize(("opset", "expected"), [(7, 0.125), (11, 0.125), (12, 0.125), (13, 0.5)])
def test_softmax_means_what_its_opset_says(opset, expected, reference_only):
    assert_same(run_node("Softmax", np.zeros((1, 2, 4), "float32"), axis=1, opset=opset), f32([[[expected] * 4] * 2]))


def test_a_fusion_never_enlarges_its_result():
    m = Sketch()
    y = m.Add(m.MatMul(m.input([[1.0, 2], [3, 4]]), [[1.0], [1]]), [[10.0, 20, 30]])
    assert_same(m.run(y), f32([[13, 23, 33], [17, 27, 37]]))


def test_zeros_that_were_padded_take_part_in_max_pooling():
    m = Sketch()
    y = m.MaxPool(m.Pad(m.input([[[-3.0, -1, -4, -2]]]), [0, 0, 1, 0, 0, 1]), kernel_shape=[2], strides=[2])
    assert_same(m.run(y), f32([[[0, -1, 0]]]))


# Ownership


def assert_owned(session, feeds):
    """Writing to one result changes no other, no input, and no later run."""
    first, originals = session.run(None, feeds), {name: x.copy() for name, x in feeds.items()}
    expected, second = [x.copy() for x in first], session.run(None, feeds)
    for a, b in itertools.combinations([*first, *second, *feeds.values()], 2):
        assert not np.shares_memory(a, b)
    for each in first:
        assert type(each) is np.ndarray
        each[...] = 77
    for pair in [*zip(session.run(None, feeds), expected), *zip(feeds.values(), originals.values())]:
        assert_same(*pair)


def branch(source):
    inner = Sketch(prefix="inner ")
    return inner.graph(inner.Identity(source))


PASSING_ON = {
    "nothing": lambda m, x: x,
    "Identity": lambda m, x: m.Identity(x),
    "Reshape": lambda m, x: m.Reshape(x, [-1]),
    "Squeeze": lambda m, x: m.Squeeze(x),
    "Unsqueeze": lambda m, x: m.Unsqueeze(x, [0]),
    "Flatten": lambda m, x: m.Flatten(x),
    "Transpose": lambda m, x: m.Transpose(x),
    "Expand": lambda m, x: m.Expand(x, [2, 1, 1]),
    "Slice": lambda m, x: m.Slice(x, [1], [99], [1]),
    "Concat": lambda m, x: m.Concat(x, axis=0),
    "Cast": lambda m, x: m.Cast(x, to=1),
    "Dropout": lambda m, x: m.Dropout(x),
    "Shape": lambda m, x: m.Shape(x),
    "Optional": lambda m, x: m.OptionalGetElement(m.Optional(x)),
    "If": lambda m, x: m.If(True, then_branch=branch(x), else_branch=branch(x)),
    "SequenceAt": lambda m, x: m.SequenceAt(m.SequenceConstruct(x), 0),
}


@pytest.mark.parametrize("source", ["input", "weight", "result"])
@pytest.mark.parametrize("op", PASSING_ON)
def test_an_output_with_no_work_behind_it_is_the_callers_own(op, source):
    m, array = Sketch(), reals((1, 20))
    x = m.weight(array) if source == "weight" else m.input(array)
    x = m.Neg(x) if source == "result" else x
    first, second = PASSING_ON[op](m, x), PASSING_ON[op](m, x)
    assert_owned(m.session(first, second, first, x, fallback=True), m.feeds)


def test_an_output_that_is_asked_for_twice_is_two_arrays(reference_only):
    m = Sketch()
    y = m.Neg(m.input([1.0]))
    assert not np.shares_memory(*m.session(y).run([y, y], m.feeds))


def test_an_input_that_decides_a_shape_may_change_in_place(reference_only):
    m = Sketch()
    shape = m.input([2, 3])
    session = m.session(m.Reshape(m.input(reals((6,))), shape), m.Neg(shape))
    for sizes in ((2, 3), (3, 2), (2, 3)):
        m.feeds[shape][:] = sizes
        reshaped, negated = session.run(None, m.feeds)
        assert reshaped.shape == sizes == tuple(-negated)


# Partitions


def test_a_scalar_stays_a_scalar_across_boundaries():
    m = Sketch()
    x = m.input([[2.0, 0], [0, 3]])
    total = m.ReduceSum(x, keepdims=0)
    chosen = m.If(m.Greater(total, 0.0), then_branch=branch(total), else_branch=branch(total))
    determinant, count = m.Det(m.Mul(x, chosen)), m.Size(m.NonZero(x))
    results = m.run(total, chosen, determinant, m.Neg(determinant), count, m.Add(x, determinant), fallback=True)
    for got, expected in zip(results, [5, 5, 150, -150, 4, [[152, 150], [150, 153]]], strict=True):
        assert type(got) is np.ndarray and got.shape == np.shape(expected)
        np.testing.assert_allclose(got, expected, 1e-6)


DYNAMIC = {
    "NonZero": lambda m, rows, scores: m.Squeeze(m.NonZero(scores), [0]),
    "TopK": lambda m, rows, scores: m.TopK(scores, m.ReduceSum(m.Cast(m.Greater(scores, 0.0), to=7)), outputs=2)[1],
    "NonMaxSuppression": lambda m, rows, scores: m.Gather(
        m.NonMaxSuppression(m.Unsqueeze(rows, [0]), m.Unsqueeze(scores, [0, 1]), [9], [1.0], [0.0]), 2, axis=1
    ),
}


@pytest.mark.parametrize("op", DYNAMIC)
def test_the_parts_before_and_after_a_dynamic_shape_are_each_fused(op):
    m, w = Sketch(), f32([1, 2, 3, 4]).reshape(4, 1, 1, 1)
    x = m.input(f32([[[[3, -1], [2, 1]]]]))
    rows = m.Transpose(m.Reshape(m.Relu(m.Conv(x, w)), [4, 4]))
    picked = m.Gather(rows, DYNAMIC[op](m, rows, m.Gather(rows, 0, axis=1)))
    session = m.session(m.Add(m.MatMul(picked, np.ones((4, 1), "float32")), 1.0))
    for image, expected in (([3, -1, 2, 1], [31, 21, 11]), ([-1] * 4, []), ([0, 5, 0, 0], [51])):
        assert_same(session.run(None, {x: f32(image).reshape(1, 1, 2, 2)})[0], f32(expected).reshape(-1, 1))
    report = session.explain(m.feeds)
    first, *_, last = report.partitions
    assert (first.steps[0].op, last.steps[-1].op) == ("conv + relu", "matmul + add")
    assert [each.reason for each in report.partitions if each.reason] == (
        [] if op == "TopK" else [f"the shapes that {op} gives depend on data"]
    )


def test_shape_arithmetic_is_folded_and_splits_nothing(reference_only):
    m = Sketch()
    x = m.input(reals((2, 3, 4)), ["batch", "length", 4])
    y = m.Relu(x)
    rows = m.Mul(m.Gather(m.Shape(y), [0]), m.Shape(x, start=1, end=2))
    session = m.session(m.Softmax(m.Reshape(y, m.Concat(rows, [-1], axis=0))))
    assert session.run(None, {x: reals((5, 1, 4))})[0].shape == (5, 4)
    report = session.explain(m.feeds)
    assert len(report.partitions) == 1 and ops_of(report) == ["relu", "softmax"]


# Optional inputs


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def bytes_of(*shape):
    return integers(shape, "uint8", seed=len(shape))


def recurrent(gates):
    required = [reals((3, 2, 1)), reals((1, 2 * gates, 1), seed=1), reals((1, 2 * gates, 2), seed=2)]
    optional = [zeros(1, 4 * gates), np.int32([3, 3]), zeros(1, 2, 2), zeros(1, 2, 2), zeros(1, 6)]
    return required, optional[: 5 if gates == 4 else 3], {"hidden_size": 2}


IMAGE, FILTER, MATRIX, ONE, ZERO = reals((1, 2, 3, 3)), reals((2, 2, 2, 2)), reals((2, 2)), f32(1), np.uint8(0)
OPTIONAL = {
    "Clip": ([MATRIX], [f32(-np.inf), f32(np.inf)], {}),
    "Conv": ([IMAGE, FILTER], [zeros(2)], {}),
    "ConvTranspose": ([IMAGE, FILTER], [zeros(2)], {}),
    "Gemm": ([MATRIX, MATRIX], [zeros(2)], {}),
    "Dropout": ([MATRIX], [f32(0.5), np.array(False)], {}),
    "LayerNormalization": ([MATRIX, f32([1, 2])], [zeros(2)], {}),
    "Pad": ([MATRIX, np.int64([1, 0, 0, 2])], [f32(0), np.int64([0, 1])], {}),
    "Slice": ([MATRIX, np.int64([1, 0]), np.int64([2, 1])], [np.int64([0, 1]), np.int64([1, 1])], {}),
    "Split": ([MATRIX], [np.int64([1, 1])], {"outputs": 2}),
    "Squeeze": ([IMAGE], [np.int64([0])], {}),
    "Trilu": ([IMAGE], [np.int64(0)], {}),
    "QuantizeLinear": ([MATRIX, f32(0.1)], [ZERO], {}),
    "DequantizeLinear": ([bytes_of(2, 2), f32(0.1)], [ZERO], {}),
    "MatMulInteger": ([bytes_of(2, 2), bytes_of(2, 2)], [ZERO, ZERO], {}),
    "ConvInteger": ([bytes_of(1, 2, 3, 3), bytes_of(2, 2, 2, 2)], [ZERO, ZERO], {}),
    "QLinearConv": (
        [bytes_of(1, 2, 3, 3), ONE, ZERO, bytes_of(2, 2, 2, 2), ONE, ZERO, ONE, ZERO],
        [zeros(2, dtype="int32")],
        {},
    ),
    "DFT": ([reals((2, 4, 1))], [np.int64(4), np.int64(-2)], {}),
    "STFT": ([reals((2, 4, 1)), np.int64(2)], [np.ones(4, "float32"), np.int64(4)], {}),
    "DeformConv": ([IMAGE, FILTER, reals((1, 8, 2, 2))], [zeros(2), np.ones((1, 4, 2, 2), "float32")], {}),
    "MaxUnpool": ([f32([[[1, 2]]]), np.int64([[[0, 2]]])], [np.int64([1, 1, 3])], {"kernel_shape": [2]}),
    "TensorScatter": ([IMAGE, reals((1, 2, 1, 3))], [np.int64([0])], {}),
    "RNN": recurrent(1),
    "GRU": recurrent(3),
    "LSTM": recurrent(4),
    **{op: ([MATRIX * MATRIX], [np.int64([0, 1])], {}) for op in LOWERINGS if op.startswith("Reduce")},
}
"""The required inputs, then values for the optional ones that mean the same as leaving them out."""
DEPENDENT = {"Attention", "NonMaxSuppression", "Resize", "Loop", "Optional", "OptionalHasElement"}
"""Their optional inputs depend on each other, and they have tests of their own."""


def schemas(op):
    opsets = range(7, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1)
    found = [onnx.defs.get_schema(op, opset) for opset in opsets if onnx.defs.has(op, opset)]
    return {max(7, schema.since_version): schema for schema in found}


def optional_count(schema):
    return sum(each.option == each.option.Optional for each in schema.inputs)


def test_every_lowered_operator_with_optional_inputs_is_tested():
    on_tensors = [op for op, lowering in LOWERINGS.items() if not lowering.on_arrays]
    assert {op for op in on_tensors if any(map(optional_count, schemas(op).values()))} <= OPTIONAL.keys() | DEPENDENT


def combinations(optional):
    """With each subset of these named "", and those at the end also left out."""
    for given in itertools.product(*[(each, None) for each in optional]):
        given = list(given)
        yield given[:]
        if given[-1] is None:
            while given and given[-1] is None:
                given.pop()
            yield given


def results_with(op, inputs, opset, inside, outputs=1, **attributes):
    """Alone, with each input fed; or inside a graph, with all but the first as weights."""
    m = Sketch(opset)
    if inside:
        names = [m.Identity(m.Transpose(m.input(inputs[0].T))), *inputs[1:]]
    else:
        names = [x if x is None else m.input(x) for x in inputs]
        m.inputs.reverse()
    y = m.node(op, *names, outputs=outputs, **attributes)
    y = y if outputs == 1 else y[-1]
    return m.run(
        m.Gather(m.Concat(y, y, axis=0), range(1)) if inside and op != "Dropout" else y, fallback=op == "Dropout"
    )


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("op", OPTIONAL)
def test_leaving_out_optional_inputs_is_giving_their_defaults(op, inside, reference_only):
    required, optional, attributes = OPTIONAL[op]
    versions = [(opset, optional_count(schema)) for opset, schema in schemas(op).items() if optional_count(schema)]
    for opset, count in versions[-1:] if inside and op == "LSTM" else versions:  # which has 32 combinations
        own = optional[:count]
        expected = results_with(op, required + own, opset, inside, **attributes)
        for given in combinations(own):
            counted = {"num_outputs": 2} if op == "Split" and opset >= 18 and all(x is None for x in given) else {}
            got = results_with(op, required + given, opset, inside, **attributes, **counted)
            assert_same(got, expected, f"opset {opset} with {given}")


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("opset", [11, 12, 13])
def test_each_of_clips_bounds_works_without_the_other(opset, inside, reference_only):
    x = f32([[-2, 0, 2, np.nan]])
    for given in combinations([f32(-1), f32(1)]):
        low, high = [*given, None, None][:2]
        assert_same(results_with("Clip", [x, *given], opset, inside), np.clip(x, low, high))


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("opset", [11, 13, 18, 19])
def test_resize_takes_scales_or_sizes_with_the_others_absent_or_empty(opset, inside, reference_only):
    for roi, unused in itertools.product([f32([])] + [None] * (opset > 11), repeat=2):
        for rest in ([f32([1, 2])], [f32([1, 2]), None], [unused, np.int64([1, 4])]):
            assert_same(results_with("Resize", [f32([[1, 2]]), roi, *rest], opset, inside), f32([[1, 1, 2, 2]]))


@pytest.mark.parametrize("inside", [False, True])
def test_each_of_non_max_suppressions_limits_works_without_the_others(inside, reference_only):
    boxes, scores = f32([[[0, 0, 1, 1], [0, 0, 1, 4], [5, 5, 6, 6]]]), f32([[[3, 2, -1]]])
    for given in combinations([np.int64([9]), f32([0.5]), f32([0])]):
        most, overlap, score = (each is not None for each in [*given, None, None, None][:3])
        m = Sketch(11)
        y = m.NonMaxSuppression(m.Abs(m.input(boxes)) if inside else m.input(boxes), scores, *given)
        assert m.run(y)[:, 2].tolist() == [box for box, kept in enumerate([1, overlap, not score]) if kept and most]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("opset", [23, 24])
def test_attentions_mask_and_past_work_without_each_other(opset, inside, reference_only):
    q, k, v, past_k, past_v = reals((5, 1, 2, 3, 4))
    for masked, past, trailing in itertools.product([False, True], repeat=3):
        mask = reals((3, 3 + 3 * past)) if masked else None
        given = [mask, past_k, past_v] if past else [mask, *[None] * 2 * trailing]
        keys = (np.concatenate(pair[not past :], 2) for pair in ((past_k, k), (past_v, v)))
        got = results_with("Attention", [q, k, v, *given], opset, inside)
        assert_same(got, sw.attention(q, *keys, mask))


@pytest.mark.parametrize("wanted", [each for each in itertools.product([False, True], repeat=3) if any(each)])
@pytest.mark.parametrize("op", ["LSTM", "LayerNormalization"])
def test_an_output_that_nobody_wants_may_be_unnamed(op, wanted, reference_only):
    required, _, attributes = OPTIONAL[op]
    wanted = (wanted[0] or op != "LSTM", *wanted[1:])
    m, expected = Sketch(), run_node(op, *required, outputs=3, **attributes)
    names = m.node(op, *map(m.input, required), outputs=[name * on for name, on in zip("abc", wanted)], **attributes)
    for pair in zip(m.session(*filter(None, names)).run(None, m.feeds), itertools.compress(expected, wanted)):
        assert_same(*pair)
