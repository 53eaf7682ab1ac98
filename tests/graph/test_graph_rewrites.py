"""Each rewrite fires on the forms that exporters write, leaves near misses alone, and never changes a value."""

import math

import numpy as np
import pytest
from helpers import f32, reals
from sketches import AS_WRITTEN, Sketch, ops_of, steps_of

import stridewise as sw

pytestmark = pytest.mark.usefixtures("reference_only")

LOWEST = float(np.finfo(np.float32).min)


def rewritten(m, *outputs):
    """The report, once the values are seen to be those of the graph as written."""
    session = m.session(*outputs)
    expected = m.session(*outputs, options=AS_WRITTEN).run(None, m.feeds)
    for pair in zip(session.run(None, m.feeds), expected):
        np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)
    return session.explain(m.feeds)


def ops(m, *outputs):
    return ops_of(rewritten(m, *outputs))


def with_input(shape=(2, 3, 4), dtype="float32"):
    m = Sketch()
    return m, m.input(reals(shape, dtype))


def in_a_graph(function, x):
    g = sw.Graph()
    return g.compile(function(g.input(0, x.dtype, x.shape)))(x)


# Activations


def erf_gate(m, x, root=2**0.5, one=1.0):
    return m.Add(m.Erf(m.Div(x, root)), one)


def tanh_gate(m, x, cube, factor=0.044715):
    return m.Add(1.0, m.Tanh(m.Mul(m.Add(x, m.Mul(cube, factor)), math.sqrt(2 / math.pi))))


ACTIVATIONS = [
    ("gelu", lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), 0.5)),
    ("gelu", lambda m, x: m.Mul(m.Mul(x, 0.5), erf_gate(m, x))),
    ("gelu", lambda m, x: m.Mul(x, m.Mul(0.5, m.Add(1.0, m.Erf(m.Mul(x, 0.5**0.5)))))),
    ("gelu", lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 3.0)))),
    ("gelu", lambda m, x: m.Mul(0.5, m.Mul(x, tanh_gate(m, x, m.Mul(x, m.Mul(x, x)))))),
    ("silu", lambda m, x: m.Mul(m.Sigmoid(x), x)),
    ("hardswish", lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6))),
    ("hardswish", lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), 6.0)),
]
NOT_ACTIVATIONS = [
    lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x, root=1.41)), 0.5),
    lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x, one=1.01)), 0.5),
    lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), [0.5, 0.5, 0.5, 0.25]),
    lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), np.full((1, 1, 1, 1), 0.5, "float32")),
    lambda m, x: m.Mul(m.Mul(m.Neg(x), erf_gate(m, x)), 0.5),
    lambda m, x: m.Div(m.Mul(x, 0.5), erf_gate(m, x)),
    lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 2.0))),
    lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 3.0), 0.0447)),
    lambda m, x: m.Mul(x, m.Sigmoid(m.Mul(x, 1.702))),
    lambda m, x: m.Div(m.Sigmoid(x), x),
    lambda m, x: m.Div(m.Mul(x, m.Sigmoid(m.Div(x, 0.0))), 0.0),
    lambda m, x: m.Mul(x, m.HardSigmoid(x)),
    lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 4.0)), 6.0),
    lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0)), 6.0),
    lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), None, 6.0)), 6.0),
]


@pytest.mark.parametrize(("op", "spelled"), ACTIVATIONS)
def test_a_spelled_out_activation_is_one_step_and_one_post_op(op, spelled):
    m = Sketch()
    x = m.input([[-30, -4, -1, 0], [0.5, 2, np.inf, np.nan]])
    assert ops(m, spelled(m, x)) == [op]
    assert ops(m, spelled(m, m.MatMul(x, reals((4, 3))))) in ([f"matmul + {op}"], [f"matmul + {op}_tanh"])


@pytest.mark.parametrize("spelled", NOT_ACTIVATIONS)
def test_a_near_miss_is_no_activation(spelled):
    m, x = with_input()
    assert not {"gelu", "gelu_tanh", "silu", "hardswish"} & set(" + ".join(ops(m, spelled(m, x))).split(" + "))


def test_in_float64_a_miss_by_the_rounding_of_float32_is_no_activation():
    x = np.array([1.0, -2])
    got = in_a_graph(lambda x: sw.multiply(x, sw.sigmoid(sw.multiply(x, 1.0000005))), x)
    np.testing.assert_allclose(got, x / (1 + np.exp(-1.0000005 * x)), 1e-13)


def test_a_part_of_an_activation_can_be_an_output():
    m, x = with_input()
    gate = erf_gate(m, x)
    assert "gelu" in ops(m, m.Mul(m.Mul(x, gate), 0.5), gate)[0]


# Normalisations and softmax


def normalized(m, x, axes=(-1,), variance_axes=None, keepdims=1, eps=1e-3, power=2.0, finish=None, centred=True):
    deviation = m.Sub(x, m.ReduceMean(x, axes, keepdims=keepdims)) if centred else x
    square = m.Pow(deviation, power) if power else m.Mul(deviation, deviation)
    total = m.Add(m.ReduceMean(square, variance_axes or axes, keepdims=keepdims), eps)
    return finish(m, deviation, total) if finish else m.Div(deviation, m.Sqrt(total))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"axes": (2,), "power": None},
        {"axes": (2, 1), "variance_axes": (-2, -1)},
        {"finish": lambda m, x, total: m.Mul(x, m.Reciprocal(m.Sqrt(total)))},
        {"finish": lambda m, x, total: m.Mul(m.Div(1.0, m.Sqrt(total)), x)},
        {"finish": lambda m, x, total: m.Mul(x, m.Pow(total, -0.5))},
        {"finish": lambda m, x, total: m.Div(x, m.Pow(total, 0.5))},
    ],
)
def test_a_spelled_out_norm_is_one_step_with_its_scale_and_bias(form):
    m, x = with_input()
    m.feeds[x][0, 0, 0] = np.nan
    assert ops(m, m.Add(m.Mul(normalized(m, x, **form), reals((4,))), reals((4,), seed=1))) == ["layer_norm"]
    assert ops(m, m.Mul(reals((4,)), normalized(m, x, centred=False, **form))) == ["rms_norm"]


@pytest.mark.parametrize(
    "form",
    [
        {"axes": (1,)},
        {"axes": (0, 2)},
        {"variance_axes": (1,)},
        {"variance_axes": (1, 2)},
        {"keepdims": 0},
        {"eps": [0.1, 0.2, 0.3]},
        {"eps": -1e-3},
        {"eps": np.full((1, 1, 1, 1), 0.1, "float32")},
        {"power": 4.0},
        {"finish": lambda m, x, total: m.Mul(x, m.Sqrt(total))},
        {"finish": lambda m, x, total: m.Div(m.Sqrt(total), x)},
        {"finish": lambda m, x, total: m.Div(x, m.Pow(total, -0.5))},
        {"finish": lambda m, x, total: m.Mul(x, m.Div(2.0, m.Sqrt(total)))},
        {"finish": lambda m, x, total: m.Div(m.Abs(x), m.Sqrt(total))},
    ],
)
def test_a_near_miss_is_no_layer_norm(form):
    m, x = with_input((3, 3, 3))
    assert "layer_norm" not in ops(m, normalized(m, x, **form))


def test_a_norm_over_another_axis_is_one_fused_step():
    m, x = with_input()
    assert ops(m, normalized(m, x, axes=(1,))) == ["fused: mean + subtract + multiply + mean + add + sqrt + divide"]


def test_every_part_of_a_layer_norm_can_be_an_output():
    m, x = with_input()
    y = m.Add(m.Mul(normalized(m, x), reals((4,))), 1.0)
    for node in m.nodes[:-1]:
        assert "layer_norm" in ops(m, y, node.output[0])


@pytest.mark.parametrize("shape", [(), (4,), (3, 1), (2, 1, 4), (2, 3, 4), (5, 1, 1, 1)])
def test_a_norm_takes_a_scale_and_a_bias_of_any_shape_in_either_order(shape):
    m, x = with_input()
    a, b = m.input(reals(shape, seed=1)), reals(shape, seed=2)
    assert "layer_norm" in ops(m, m.Add(m.Mul(normalized(m, x), a), b))
    assert ops(m, m.Mul(m.Add(normalized(m, x), a), b))[-1].endswith("multiply")
    for y, norm, op in [
        (m.Sub(b, normalized(m, x)), "layer_norm", "subtract"),
        (m.Add(normalized(m, x, centred=False), b), "rms_norm", "add"),
    ]:
        assert ops(m, y) == ([norm, op] if len(shape) > 3 else [f"{norm} + {op}"]), "a post-op may not enlarge"


@pytest.mark.parametrize(
    ("peak", "total", "found"), [([1], [1], True), ([-1], [2], True), ([1], [2], False), ([1, 2], [1, 2], False)]
)
def test_a_spelled_out_softmax_needs_one_axis_throughout(peak, total, found):
    m, x = with_input((3, 3, 3))
    m.feeds[x][0], m.feeds[x][1, 0, 0], m.feeds[x][2, 0, 0] = -np.inf, -np.inf, np.nan
    shifted = m.Sub(x, m.ReduceMax(x, peak))
    terms = m.Exp(shifted)
    assert (ops(m, m.Div(terms, m.ReduceSum(terms, total))) == ["softmax"]) == found
    assert (ops(m, m.Sub(shifted, m.Log(m.ReduceSum(terms, total)))) == ["log_softmax"]) == found


def test_integers_that_wrap_make_no_norm_and_no_softmax():
    def rms(x):
        return sw.divide(x, sw.sqrt(sw.add(sw.reduce("mean", sw.multiply(x, x), keepdims=True), 4)))

    def log_softmax(x):
        shifted = sw.subtract(x, sw.reduce("max", x, keepdims=True))
        return sw.subtract(shifted, sw.log(sw.reduce("sum", sw.exp(shifted), keepdims=True)))

    assert in_a_graph(rms, np.array([2**16, 0], np.int32)).tolist() == [2**15, 0]
    assert in_a_graph(log_softmax, np.array([0, 1], np.uint32)).tolist() == [-np.inf] * 2


def test_a_norm_whose_squares_overflow_gets_its_true_value():
    m = Sketch()
    np.testing.assert_allclose(m.run(normalized(m, m.input([1e30, -1e30]), centred=False)), [1, -1], 1e-6)


# Attention

KEPT = np.array([[1, 1, 1, 0], [0, 0, 0, 0]], bool).reshape(2, 1, 1, 4)
"""A padded sequence, and one that is all padding."""


def attended(m, between=None, after=None, axis=-1, shapes=((2, 2, 4, 3),) * 3):
    q, k, v = (m.input(reals(shape, seed=seed)) for seed, shape in enumerate(shapes))
    rank = len(shapes[1])
    scores = m.MatMul(q, m.Transpose(k, perm=[*range(rank - 2), rank - 1, rank - 2]))
    weights = m.Softmax(between(m, scores) if between else scores, axis=axis)
    return m.MatMul(after(m, weights) if after else weights, v)


def added(m, masked):
    return m.input(np.where(KEPT, 0, masked).astype(np.float32))


def guarded(m, weights):
    return m.Where(m.IsNaN(weights), 0.0, weights)


MASKINGS = [
    None,
    lambda m, s: m.Div(s, 3.0),
    lambda m, s: m.Mul(-0.5, m.Mul(s, 3.0)),
    lambda m, s: m.Add(m.Div(s, 3.0), added(m, -10.0)),
    lambda m, s: m.Add(added(m, LOWEST), s),
    lambda m, s: m.Add(s, added(m, -np.inf)),
    lambda m, s: m.Add(s, m.Expand(added(m, -np.inf), [2, 2, 4, 4])),
    lambda m, s: m.Add(s, np.zeros(4, "float32")),
    lambda m, s: m.Add(s, m.input(-np.inf)),
    lambda m, s: m.Add(s, m.input([[0], [-np.inf], [1], [0]])),
    lambda m, s: m.Where(m.input(KEPT), s, -np.inf),
    lambda m, s: m.Where(m.input(~KEPT), LOWEST, s),
    lambda m, s: m.Add(m.Where(np.tri(4, dtype=bool), m.Div(s, 3.0), LOWEST), added(m, LOWEST)),
    lambda m, s: m.Add(m.Add(s, reals((2, 4, 4))), added(m, -np.inf)),
]


@pytest.mark.parametrize("after", [None, guarded])
@pytest.mark.parametrize("between", MASKINGS)
def test_spelled_out_attention_keeps_its_padded_and_fully_masked_rows(between, after):
    m = Sketch()
    found = ops(m, attended(m, between, after))
    assert found[-1] == "attention" and "softmax" not in found


@pytest.mark.parametrize("spoiled", ["x0", "x1", "x2"])
@pytest.mark.parametrize("between", [None, MASKINGS[4]])
def test_a_nan_spreads_through_attention_as_it_would_without_the_rewrite(between, spoiled):
    m = Sketch()
    y = attended(m, between)
    m.feeds[spoiled][0, 0, 3, 0] = np.nan
    assert ops(m, y)[-1] == "attention"


@pytest.mark.parametrize("masked", [-np.inf, LOWEST])
def test_a_key_whose_score_is_replaced_may_hold_anything(masked):
    m = Sketch()
    y = attended(m, lambda m, s: m.Where(m.input(KEPT), s, masked))
    m.feeds["x1"][0, :, 3, 0] = np.nan, np.inf
    assert ops(m, y)[-1] == "attention"
    assert np.isfinite(m.run(y)[0]).all()


@pytest.mark.parametrize(
    "form",
    [
        {"axis": -2},
        {"between": lambda m, s: m.Mul(m.Add(s, added(m, -10.0)), 0.5)},
        {"between": lambda m, s: m.Mul(s, [1.0, 2, 3, 4])},
        {"between": lambda m, s: m.Mul(s, 0.0)},
        {"between": lambda m, s: m.Div(2.0, s)},
        {"between": lambda m, s: m.Sub(added(m, -10.0), s)},
        {"between": lambda m, s: m.Add(s, s)},
        {"between": lambda m, s: m.Tanh(s)},
        {"between": lambda m, s: m.Add(s, reals((3, 1, 1, 4, 4)))},
        {"between": lambda m, s: m.Where(m.input(KEPT), s, -1e4)},
        {"between": lambda m, s: m.Where(m.input(KEPT), m.Add(s, added(m, -np.inf)), LOWEST)},
        {"between": lambda m, s: m.Transpose(s, perm=[0, 1, 3, 2])},
        {"after": lambda m, w: m.Mul(w, reals((2, 1, 1)))},
        {"after": lambda m, w: m.Where(m.IsNaN(w), 1.0, w)},
        {"shapes": [(2, 2, 4, 3), (2, 1, 4, 3), (2, 1, 4, 3)]},
        {"shapes": [(4, 3), (4, 3), (2, 4, 3)]},
        {"shapes": [(3,), (4, 3), (4, 3)]},
        {"shapes": [(4, 3), (4, 3), (4,)]},
        {"shapes": [(4, 3), (0, 3), (0, 3)]},
    ],
)
def test_a_near_miss_is_no_attention(form):
    m = Sketch()
    assert "attention" not in ops(m, attended(m, **form))


@pytest.mark.parametrize("wanted", ["MatMul", "Add", "Softmax"])
def test_attention_whose_scores_or_weights_are_wanted_is_left_alone(wanted):
    m = Sketch()
    y = attended(m, MASKINGS[3])
    report = rewritten(m, y, next(node.output[0] for node in m.nodes if node.op_type == wanted))
    assert "attention" not in ops_of(report) and "not attention, as" in str(report)


def test_attention_is_found_with_heads_folded_into_the_batch():
    m = Sketch()
    y = attended(
        m,
        lambda m, s: m.Reshape(m.Add(m.Reshape(s, [2, 2, 4, 4]), added(m, LOWEST)), [4, 4, 4]),
        shapes=[(4, 4, 3)] * 3,
    )
    assert ops(m, y)[-1] == "attention"


@pytest.mark.parametrize(("spaced", "copies"), [([1, 2, 1, 4, 3], False), ([1, 1, 2, 4, 3], True)])
def test_only_keys_repeated_in_groups_are_read_without_their_repeats(spaced, copies):
    m, q = with_input((1, 4, 4, 3))
    k, v = (m.Reshape(m.Expand(m.input(reals(spaced, seed=x)), [1, 2, 2, 4, 3]), [1, 4, 4, 3]) for x in (1, 2))
    found = ops(m, m.MatMul(m.Softmax(m.MatMul(m.Mul(q, 0.5), m.Mul(m.Transpose(k, perm=[0, 1, 3, 2]), 0.3))), v))
    assert found[-1] == "attention" and (len(found) > 1) == copies


# Fusion


def convolved(m, x, bias=True, **attributes):
    return m.Conv(x, reals((3, 3, 3, 3), seed=1), reals((3,), seed=2) if bias else None, **attributes)


def batch_normalized(m, x, fed=False):
    mean = reals((3,), seed=3)
    return m.BatchNormalization(
        x, [1.0, -2, 0], [1.0, 2, 3], m.input(mean) if fed else mean, [1.0, 0.5, 4], epsilon=0.1
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (batch_normalized, ["conv"]),
        (lambda m, y: batch_normalized(m, y, fed=True), ["conv", "batch_norm"]),
        (lambda m, y: m.Relu(m.Add("x0", batch_normalized(m, y))), ["conv + add + relu"]),
        (lambda m, y: batch_normalized(m, m.Relu(y)), ["conv + relu + subtract + multiply + add"]),
        (lambda m, y: m.Sub(m.Mul(2.0, y), 3.0), ["conv"]),
        (lambda m, y: m.Add(y, 3.0), ["conv"]),
        (lambda m, y: m.Add(y, reals((3, 1, 1))), ["conv"]),
        (lambda m, y: m.Add(y, reals((3,))), ["conv + add"]),
        (lambda m, y: m.Mul(y, reals((3, 1, 1, 1))), ["conv + multiply"]),
        (lambda m, y: m.Mul(y, np.inf), ["conv + multiply"]),
        (lambda m, y: m.Sub(reals((3, 1, 1)), y), ["conv + subtract"]),
        (lambda m, y: m.Div(2.0, y), ["conv + divide"]),
        (lambda m, y: m.PRelu(y, reals((3, 1, 1))), ["conv + prelu"]),
        (lambda m, y: m.PRelu("x0", y), ["conv + prelu"]),
        (lambda m, y: m.Clip(y, None, 0.5), ["conv + clip"]),
        (lambda m, y: m.Max(y, m.Relu(y)), ["conv + relu + maximum"]),
        (lambda m, y: m.Less(y, 0.0), ["conv + less"]),
    ],
)
def test_what_follows_a_conv_goes_into_its_weights_or_its_post_ops(after, expected, bias):
    m, x = with_input((3, 3, 3, 3))
    assert ops(m, after(m, convolved(m, x, bias, pads=[1] * 4))) == expected


def test_weights_that_two_convs_share_are_scaled_for_each():
    m, x = with_input((1, 3, 4, 4))
    w = m.weight(reals((3, 3, 1, 1)))
    assert ops(m, m.Mul(m.Conv(m.Mul(m.Conv(x, w), 2.0), w), 3.0), w)[:2] == ["conv", "conv"]


@pytest.mark.parametrize(
    ("pad", "conv", "folded"),
    [
        ({}, {}, True),
        ({}, {"pads": [1, 0, 2, 1], "strides": [2, 1]}, True),
        ({}, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}, True),
        ({"pads": [0, 0, -1, 2, 0, 0, 1, 0]}, {}, True),
        ({"pads": [1, 0, 1, 1, 0, 0, 1, 1]}, {}, False),
        ({"fill": 1.0}, {}, False),
        ({"mode": "edge"}, {}, False),
    ],
)
def test_only_zeros_around_the_image_become_a_convs_padding(pad, conv, folded):
    m, x = with_input((1, 3, 4, 4))
    padded = m.Pad(x, pad.get("pads", [0, 0, 1, 2, 0, 0, 0, 1]), pad.get("fill"), mode=pad.get("mode"))
    assert (ops(m, convolved(m, padded, **conv)) == ["conv"]) == folded


@pytest.mark.parametrize("padding", [1, (1, 2), [(0, 1), (2, 0)], "valid", "same"])
def test_a_pad_joins_each_form_of_convs_padding(padding):
    g, x, w = sw.Graph(), reals((1, 2, 4, 4)), reals((2, 2, 3, 3))
    padded = g.op("Pad", g.input(0, x.dtype, x.shape), [0, 0, 1, 0, 0, 0, 2, 1])
    expected = sw.conv(np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)]), w, padding=padding, stride=2)
    np.testing.assert_allclose(g.compile(sw.conv(padded, w, padding=padding, stride=2))(x), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("shape", "other", "fused"),
    [
        ([2, 3, 4], (4,), True),
        ([2, 3, 4], (2, 3, 4), True),
        ([4, 6], (), True),
        ([4, 6], (6,), False),
        ([2, 3, 4], (3, 1), False),
        ([6, 2, 2], (2, 2), False),
    ],
)
def test_a_post_op_passes_a_reshape_only_if_its_operand_can(shape, other, fused):
    m, x = with_input((6, 5))
    y = m.Add(m.Reshape(m.MatMul(x, reals((5, 4))), shape), m.input(reals(other)))
    assert ops(m, y) == (["matmul + add"] if fused else ["matmul", "add"])


@pytest.mark.parametrize(("dtype", "expected"), [("float16", [0, 1]), ("int32", [1, 1])])
def test_types_that_round_or_wrap_between_nodes_do_so_when_fused(dtype, expected):
    """In a `Graph`. A session keeps 16-bit floats in float32 between nodes."""
    graph, values = sw.Graph(), np.array([2048, 1], dtype)
    x = graph.input(0, dtype, (2,))
    run = graph.compile(sw.subtract(sw.add(x, np.ones(1, dtype)), x))
    assert run(values).tolist() == expected
    assert len(steps_of(run.explain(values))) == 1


@pytest.mark.parametrize(("dtype", "after", "expected"), [("float32", 2.0**-40, 1 - 2.0**-40), ("uint32", 3.0, -2)])
def test_what_follows_a_product_stored_as_float64_is_done_in_float64(dtype, after, expected):
    ones = np.ones((1, 1), dtype)
    assert in_a_graph(lambda x: sw.subtract(sw.matmul(x, ones, out_dtype="float64"), after), ones).item() == expected
    assert in_a_graph(lambda x: sw.negative(sw.matmul(x, ones, out_dtype="float64")), ones).item() == -1


@pytest.mark.parametrize(("fed", "length", "steps"), [(False, 90, 1), (False, 300, 4), (True, 29, 1), (True, 100, 4)])
def test_a_long_chain_is_cut_where_a_kernels_arguments_would_run_out(fed, length, steps):
    m, y = with_input()
    for turn in range(length):
        y = m.Add(y, m.input(reals((4,), seed=turn)) if fed else float(turn))
    assert len(steps_of(rewritten(m, y))) == steps


def test_equal_expressions_are_computed_once_and_unequal_ones_twice():
    m = Sketch()
    x = m.input([-1.0, 2])
    joined = m.Concat(m.Elu(x, alpha=2.0), m.Elu(x, alpha=2.0), m.Elu(x, alpha=3.0), axis=0)
    assert str(ops(m, joined)).count("elu") == 2
    rewritten(m, m.Div(x, 0.0), m.Div(x, -0.0), m.Cast(x, to=6), m.Cast(x, to=7), m.Slice(x, [0], [1]))


def test_an_expansion_is_left_to_broadcasting_and_a_transpose_to_strides():
    m, x = with_input((3, 1))
    y = m.Add(m.Relu(m.Expand(x, [3, 4])), m.Transpose(m.input(reals((4, 3)))))
    assert ops(m, y) == ["fused: relu + add"]


def test_an_integer_product_that_is_only_cast_is_one_step():
    m = Sketch()
    product = m.MatMulInteger(m.input(reals((2, 5), "uint8")), reals((5, 3), "int8"), m.input(np.uint8(7)))
    y = m.Add(m.Mul(m.Cast(product, to=1), f32([0.5, 1, 2])), 1.0)
    assert ops(m, y) == ["matmul + multiply + add"]
    assert ops(m, y, product) != ["matmul + multiply + add"]
