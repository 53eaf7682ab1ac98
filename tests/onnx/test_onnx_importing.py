"""Where a model's meaning is ONNX Runtime's: inference that fails, 16-bit floats, subgraphs and random streams."""

import logging
import pickle

import numpy as np
import onnx
import pytest
from helpers import BFLOAT16, assert_same, f32, reals
from onnx import TensorProto, helper
from sketches import Sketch, declared, run_node

import stridewise as sw
from stridewise.onnx import InferenceSession

pytestmark = pytest.mark.usefixtures("reference_only")


def test_a_failure_of_shape_inference_refuses_nothing():
    m = Sketch(11)
    x = m.input(f32([[1, 2]]), [None, None])
    sizes = m.Concat(m.Slice(m.Shape(x), [0], [1]), [4], axis=0)
    assert_same(m.run(m.Resize(x, f32([]), f32([]), sizes)), f32([[1, 1, 2, 2]]))


def test_shapes_that_really_clash_are_refused_by_the_run():
    m = Sketch()
    session = m.session(m.Add(m.input(f32([1, 2])), f32([1, 2, 3]), name="culprit"))
    with pytest.raises(sw.Error, match=r"'culprit'.*do not broadcast"):
        session.run(None, m.feeds)


def test_float16_does_not_overflow_between_nodes():
    m = Sketch()
    mean = m.Div(m.ReduceSum(m.input(np.full(512, 200, "float16"))), np.float16(512))
    assert_same(m.run(mean), np.float16([200]))

    m = Sketch()
    x = m.input(f32([3000, 1]))
    variance = m.Add(m.Cast(m.ReduceMean(m.Mul(x, x)), to=TensorProto.FLOAT16), np.float16(1e-5))
    np.testing.assert_allclose(m.run(m.Div(x, m.Sqrt(m.Cast(variance, to=TensorProto.FLOAT)))), [1.414, 0.000471], 1e-3)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_16_bit_values_keep_their_digits_through_a_branch_and_a_new_partition(dtype):
    m, branch = Sketch(), Sketch(prefix="branch.")
    x, step = m.input(np.array([1, 0], dtype)), np.array(2.0**-13, dtype)
    kept = m.Gather(m.Add(x, step), m.Reshape(m.NonZero(m.input([True, False])), [-1]))
    graph = branch.graph(declared(branch.Add(kept, step), dtype, None))
    chosen = m.If(m.Greater(m.ReduceMax(x), step), then_branch=graph, else_branch=graph)
    difference = m.Sub(chosen, np.array(1, dtype))
    assert_same(got := m.run(difference), np.array([2.0**-12], dtype))
    if dtype == "float16":  # ONNX has no sequences of the other
        assert_same(m.run(m.SequenceConstruct(difference))[0], got)


def test_a_cast_there_and_back_still_rounds():
    m = Sketch()
    narrow = m.Transpose(m.Cast(m.input(f32([70000, 1.0001])), to=TensorProto.FLOAT16))
    assert_same(m.run(m.Cast(narrow, to=TensorProto.FLOAT)), f32([np.inf, 1]))


@pytest.mark.parametrize(
    "there_and_back",
    [
        lambda m, narrow: m.Cast(m.Reshape(narrow, m.Shape(narrow)), to=TensorProto.FLOAT),
        lambda m, narrow: m.Cast(m.Concat(narrow, np.float16([]), axis=0), to=TensorProto.FLOAT),
        lambda m, narrow: m.Max(*[m.Cast(each, to=TensorProto.FLOAT) for each in (narrow, m.Neg(narrow))]),
    ],
)
def test_a_cast_there_and_back_rounds_beside_other_readers(there_and_back):
    m = Sketch()
    assert_same(
        m.run(there_and_back(m, m.Cast(m.input(f32([70000, 1.0001])), to=TensorProto.FLOAT16))), f32([np.inf, 1])
    )


def test_16_bit_weights_are_not_widened(log):
    m = Sketch()
    y = m.MatMul(m.Relu(m.input(reals((2, 8), "float16"))), m.Transpose(reals((8, 8), "float16")))
    with sw.config(verbose=1):
        m.run(y)
    assert any(",matmul," in line and "src:f32" in line and "wei:f16" in line for line in log())


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_loops_counter_has_the_shape_that_its_body_declares(shape):
    m, body = Sketch(), Sketch(prefix="body.")
    turn, going = body.input(np.zeros(shape, "int64")), body.input(np.array(True))
    loop = m.Loop(m.input(3), None, body=body.graph(body.Identity(going), body.Gather([5, 6, 7], turn)))
    assert_same(m.run(loop), np.array([5, 6, 7]).reshape(3, *shape))


def test_a_scan_runs_backwards_along_any_axis_with_its_opsets_meaning():
    m, body = Sketch(11), Sketch(11, "body.")
    graph = body.graph(body.Softmax(body.input(np.zeros((1, 2, 5), "float32"))))  # over the last two dims in opset 11
    x = np.log(np.arange(1, 31, dtype="float32")).reshape(1, 3, 2, 5)
    ways = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    weights = np.exp(x) / np.exp(x).sum((2, 3), keepdims=True)
    got = m.run(m.Scan(m.input(x), body=graph, num_scan_inputs=1, **ways))
    np.testing.assert_allclose(got, np.moveaxis(weights[:, ::-1], 1, -1), 1e-5, strict=True)


@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"])
@pytest.mark.parametrize("fed", [True, False])
def test_a_seeded_stream_goes_on_between_runs_and_starts_again_with_a_session(op, fed):
    m, x = Sketch(), np.full((40, 8), 0.5, "float32")
    drawn = m.node(op, m.input(x) if fed else x, seed=3.0)
    (a, b), (c, d) = (
        [session.run(None, m.feeds)[0] for _ in range(2)] for session in (m.session(drawn), m.session(drawn))
    )
    assert not np.array_equal(a, b)
    assert np.array_equal(a, c) and np.array_equal(b, d)


def test_two_nodes_without_a_seed_draw_apart():
    m = Sketch()
    assert not np.array_equal(*m.run(m.RandomNormal(shape=[9]), m.RandomNormal(shape=[9])))


def test_onnx_runtimes_norms_in_the_default_domain():
    x, scale = f32([[3, -3]]), f32([1, 2])
    for op in ("SimplifiedLayerNormalization", "LayerNormalization"):
        np.testing.assert_allclose(run_node(op, x, scale, opset=12), [[1, -2]], 1e-5)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_which_onnx_runtime_has_only_on_gpus(channels_last):
    x, gamma, beta, skip, bias = (
        reals((2, 4, 3, 3)),
        reals((4,), seed=1),
        reals((4,), seed=2),
        reals((2, 4)),
        f32([1, 2, 3, 4]),
    )
    total, order = x + (skip + bias)[..., None, None], (0, 2, 3, 1) if channels_last else range(4)
    options = {"groups": 2, "channels_last": channels_last}

    def expected(x):
        groups = x.reshape(2, 2, -1)
        normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
        return (normal.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]).transpose(order)

    y = run_node("com.microsoft.GroupNorm", x.transpose(order), gamma, beta, activation=1, **options)
    np.testing.assert_allclose(y, expected(x) / (1 + np.exp(-expected(x))), 1e-4, 1e-6)
    y, added = run_node(
        "com.microsoft.SkipGroupNorm", x.transpose(order), gamma, beta, skip, bias, activation=0, outputs=2, **options
    )
    np.testing.assert_allclose([y, added], [expected(total), total.transpose(order)], 1e-4, 1e-5)


def test_other_operators_that_onnx_runtime_has_only_on_gpus():
    x, bias = f32([[[1, 2, 0, 30]]]), f32([1, 1, 0, 10])
    assert_same(run_node("com.microsoft.BiasSplitGelu", x, bias), f32([[[0, 120]]]))
    assert_same(run_node("com.microsoft.BiasAdd", x, bias, x), 2 * x + bias)
    assert_same(run_node("com.microsoft.NhwcConv", x[None], bias[None, None, None]), f32([[[[303]]]]))
    packed = reals((1, 3, 2, 3, 4))
    q, k, v = (packed[:, :, :, index].reshape(1, 3, 8) for index in range(3))
    attend = [
        run_node("com.microsoft.MultiHeadAttention", *each, num_heads=2)
        for each in ([q, k, v], [packed], [q, packed[:, :, :, 1:]])
    ]
    np.testing.assert_allclose(attend[1:], [attend[0]] * 2, 1e-5)


def test_a_refusal_lists_every_missing_operator():
    m = Sketch()
    x = m.input(f32([1]))
    unknown = [m.node(op, x) for op in ("com.microsoft.MoE", "Nonsense", "com.microsoft.MoE")]
    y = m.node("com.microsoft.Attention", m.Add(*unknown[:2]), x, num_heads=1, do_rotary=1)
    with pytest.raises(sw.Error) as caught:
        m.session(y, fallback=True)
    assert [str(caught.value).count(each) for each in ("'MoE'", "'Nonsense'", "do_rotary=1")] == [1, 1, 1]


@pytest.mark.parametrize(("op", "domain"), [("sw.relu", ""), ("relu", "sw"), ("microsoft.Gelu", "com")])
def test_a_file_cannot_name_our_own_operators(op, domain):
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], ["y"], domain=domain)],
        "g",
        [declared("x", "float32", [])],
        [declared("y", "float32", [])],
    )
    with pytest.raises(sw.Error, match="unknown operator"):
        InferenceSession(helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, 1)]))


def test_one_warning_names_what_onnx_reference_will_run(caplog):
    if not onnx.defs.has("LogCumSumExp"):
        pytest.skip("this release of onnx is too old")
    m = Sketch(29)
    x = m.input([[1.0, 2.0]])
    steps = [m.QuantizeLinear(m.LogCumSumExp(x, axis=axis), 1.0, output_dtype=22) for axis in (0, 1)]
    with caplog.at_level(logging.WARNING, "stridewise.onnx"):
        run_node("Relu", 1.0)
        assert not caplog.records
        session = m.session(*steps, fallback=True)
        session.run(None, m.feeds), session.run(None, m.feeds)
    assert [each.getMessage().rpartition("run ")[2] for each in caplog.records] == ["LogCumSumExp, QuantizeLinear"]


def decoder(dtype, outputs=lambda m, y, k, v: (y, k, v)):
    m = Sketch()
    x = m.input(np.zeros((1, 1, 64), dtype), ["batch", "length", 64], "x")
    past = [m.input(np.zeros((1, 1, 0, 16), dtype), ["batch", 1, "room", 16], name) for name in ("k", "v")]
    last, total = m.input(np.int32([0]), ["batch"], "last"), m.input(np.int32(1), name="total")
    tables = reals((40, 8), dtype), reals((40, 8), dtype, seed=1)
    heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": ["y", "new_k", "new_v"]}
    results = m.node("com.microsoft.GroupQueryAttention", x, None, None, *past, last, total, *tables, **heads)
    return m.session(*outputs(m, *results))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("prompts", [[4], [4, 4], [4, 2]])
def test_a_bound_cache_is_updated_where_it_lies(dtype, prompts):
    session, batch = pickle.loads(pickle.dumps(decoder(dtype))), len(prompts)
    bound = {name: np.full((batch, 1, 30, 16), 7, dtype) for name in "kv"}
    growing, into = {name: each[:, :, :0] for name, each in bound.items()}, {f"new_{n}": x for n, x in bound.items()}
    with sw.config(impls=""):
        for step in range(6):
            feeds = {"x": reals((batch, 1 if step else 4, 64), dtype, step), "last": np.int32(prompts) + step - 1}
            feeds["total"] = np.array(4 + step, "int32")
            expected, growing["k"], growing["v"] = session.run(None, feeds | growing)
            partitions = []
            y, k, v = session._sess._engine.run(feeds | bound, partitions, into=into)
            assert k is bound["k"] and v is bound["v"]
            np.testing.assert_allclose(y[0], expected[0], 2e-3, 1e-5)
    for name, cache in bound.items():
        for item, length in enumerate(np.add(prompts, 5)):
            assert_same(cache[item, :, :length], growing[name][item, :, :length])
        assert (cache[:, :, 9:] == 7).all(), "the unused end should not be written"
    if len(set(prompts)) == 1:
        assert not [step for step in partitions[-1].steps if step.impl == "numpy" or "concat" in step.note]
        assert not any(each.note for each in partitions), "one plan should serve every length"


@pytest.mark.parametrize(
    "outputs",
    [
        lambda m, y, k, v: (k, v),
        lambda m, y, k, v: (m.Shape(m.Relu(y)), k, v),
        lambda m, y, k, v: (m.Shape(k), y, k, v),
    ],
    ids=["only the cache", "only the result's shape", "the cache's shape"],
)
@pytest.mark.parametrize("last", [[3, 3], [3, 1]])
def test_binding_a_cache_changes_no_output(outputs, last):
    session, bound = decoder("float32", outputs), {name: np.zeros((2, 1, 9, 16), "float32") for name in "kv"}
    feeds = {"x": reals((2, 1, 64)), "last": np.int32(last), "total": np.array(4, "int32")} | bound
    expected = session.run(None, feeds)
    results = session._sess._engine.run(feeds, into={f"new_{name}": each for name, each in bound.items()})
    assert expected[-1].any()
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


def test_a_bound_cache_without_room_is_refused_untouched():
    session, bound = decoder("float32"), {name: np.full((1, 1, 3, 16), 7, "float32") for name in "kv"}
    feeds = {"x": reals((1, 1, 64)), "last": np.int32([3]), "total": np.array(4, "int32")}
    with pytest.raises(sw.Error, match="4 positions"):
        session._sess._engine.run(feeds | bound, into={f"new_{name}": each for name, each in bound.items()})
    assert all((each == 7).all() for each in bound.values())
