"""Graphs on inputs whose sizes change: few plans, no memory that grows with them, and bits that ignore history."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import onnx.parser
import pytest
from helpers import Fenced, assert_same, integers, needs_vector_isa, on_reference, reals
from sized_calls import counting_plans, retained
from sized_graphs import SizedGraph
from sketches import AS_WRITTEN, Sketch, declared, ops_of, steps_of

import stridewise as sw
from stridewise.graph.running import engine
from stridewise.onnx import InferenceSession


@pytest.fixture
def plans(monkeypatch):
    """A list that grows each time a partition is lowered."""
    made, plan = [], engine.PartitionPlan
    monkeypatch.setattr(engine, "PartitionPlan", lambda *args: made.append(None) or plan(*args))
    return made


def sizes_for(seed, count):
    random = Random(seed)
    lengths = [0, 1, 1, 2, 7, 8, 9, 10, 16, 17, 47, 48, 49, *[random.randint(2, 70) for _ in range(12)]]
    return [(random.choice([0, 1, 1, 1, 2, 2, 3, 5]), random.choice(lengths)) for _ in range(count)]


def fenced(feed):
    arrays = {name: Fenced(sw.MemoryDesc.of(value)).array for name, value in feed.items()}
    for name, array in arrays.items():
        array[...] = feed[name]
    return arrays


def check(graph, session, sizes, seed):
    feed = graph.feed(*sizes)
    results = session.run(None, fenced(feed))
    for got, expected in zip(results, graph.expected(feed), strict=True):
        np.testing.assert_allclose(got, expected, 2e-4, 2e-4, err_msg=f"seed {seed} at {sizes}", strict=True)
    return results


def test_random_graphs_agree_with_numpy_on_random_sizes(reference_only, effort):
    for seed in range(40 * effort):
        graph = SizedGraph(seed)
        session = graph.sketch.session(*graph.outputs, options=AS_WRITTEN if seed % 4 == 0 else None)
        for sizes in sizes_for(seed, 10):
            check(graph, session, sizes, seed)


def test_the_bits_depend_neither_on_earlier_calls_nor_on_threads(effort):
    for seed in range(500, 500 + 12 * effort):
        graph, sizes = SizedGraph(seed), sizes_for(seed, 12)
        session, other = (graph.sketch.session(*graph.outputs) for _ in range(2))
        first = [check(graph, session, each, seed) for each in sizes]
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(session.run, [None] * 36, [graph.feed(*each) for each in sizes * 3]))
        with sw.config(num_threads=3, verify=True):
            backwards = [other.run(None, graph.feed(*each)) for each in reversed(sizes)][::-1]
        for expected, got in zip(first * 4, together + backwards, strict=True):
            for pair in zip(got, expected):
                assert_same(*pair, f"seed {seed}")


def test_random_graphs_are_lowered_a_few_times(reference_only, plans):
    for seed in range(30):
        graph, random = SizedGraph(seed, length=4), Random(seed)
        session = graph.sketch.session(*graph.outputs)
        for turn in range(30):
            if turn == 20:
                plans.clear()
            session.run(None, graph.feed(random.randint(1, 4), random.randint(300, 340) if turn % 9 else 300))
        assert len(plans) <= 1, seed
        assert not any(each.note for each in session.explain(graph.feed(2, 300)).partitions), seed


def test_a_batch_of_one_needs_no_plan_of_its_own(plans):
    g, w = sw.Graph(), integers((8, 8, 3, 3))
    x = g.input(0, "float32", ("batch", 8, "height", "width"))
    run = g.compile(sw.reduce("max", sw.add(sw.conv(x, w, padding=1), x), (2, 3)))
    for shape in [(1, 8, 5, 9), (3, 8, 1, 1), (2, 8, 30, 7)]:
        x = integers(shape)
        assert_same(run(x), (on_reference(sw.conv, x, w, padding=1) + x).max((2, 3)))
    assert len(plans) == 1


def causal_mask():
    m = Sketch()
    x = m.input(np.zeros((1, 4), "float32"), ["length", 4])
    places = m.Range(0, m.Gather(m.Shape(x), 0), 1)
    mask = m.Cast(m.LessOrEqual(places, m.Unsqueeze(places, [1])), to=1)
    return m, x, mask


def test_no_plan_holds_a_mask(plans):
    m, x, mask = causal_mask()
    session = m.session(m.MatMul(mask, x))

    def run(lengths):
        for length in lengths:
            assert_same(session.run(None, {x: np.ones((length, 4), "f")})[0][:, 0], np.arange(1, length + 1, dtype="f"))

    run([1050, 1049])
    assert retained(lambda: run(range(1000, 1040))) < 1 << 20
    assert len(plans) == 1


def test_a_slice_of_a_constant_by_run_time_sizes_reads_it_where_it_lies():
    m, table = Sketch(), integers((3, 2000))
    size = m.Shape(m.input(np.zeros(2), ["n"]))
    square = m.Slice(m.Expand(table[0], [2000, 2000]), [0, 0], m.Concat(size, size, axis=0))
    backwards = m.Slice(m.Transpose(m.Slice(table, [-1], [-9999], [1], [-1])), [0], size)
    session = m.session(m.Neg(square), m.Neg(backwards))

    def run(*sizes):
        for n in sizes:
            results = session.run(None, {"x0": np.zeros(n)})
            assert_same(results[0], -np.tile(table[0, :n], (n, 1)))
            assert_same(results[1], -table[:, ::-1].T[:n])

    m.session(m.Neg(square), m.Neg(backwards)).run(None, {"x0": np.zeros(9)})  # compiles the kernels
    assert retained(lambda: run(9, 12)) < 2 << 20


def test_a_bound_that_fits_no_word_gets_a_plan_for_each_size():
    m = Sketch()
    session = m.session(m.Clip(m.input(np.uint64([1]), ["n"]), np.uint64(2), np.uint64(2**63 + 1)))
    for size in (3, 40, 5):
        x = np.resize(np.uint64([0, 7, 2**64 - 1]), size)
        assert_same(session.run(None, {"x0": x})[0], np.clip(x, np.uint64(2), np.uint64(2**63 + 1)))


def test_a_recurrence_takes_any_length_runs_on_constants_and_checks_its_operands():
    def expected(x):
        states = [np.zeros((2, 4))]
        for each in x:
            states.append(np.tanh(each @ w[0].T + states[-1] @ r[0].T))
        return np.reshape(states[1:], (-1, 1, 2, 4))

    m, w, r = Sketch(), reals((1, 4, 3)), reals((1, 4, 4)) / 4
    x = m.input(reals((5, 2, 3)), ["steps", 2, 3])
    session = m.session(m.RNN(x, w, r, hidden_size=4), m.RNN(m.feeds[x], w, r, hidden_size=4))
    for steps in (5, 1, 0, 40):
        fed, constant = session.run(None, {x: reals((steps, 2, 3))})
        np.testing.assert_allclose(fed, expected(reals((steps, 2, 3))), 0, 1e-5)
        np.testing.assert_allclose(constant, expected(m.feeds[x]), 0, 1e-5)
    with pytest.raises(ValueError, match=r"B must have shape \(1, 8\), not \(1, 5\)"):
        m.run(m.RNN(x, w, r, reals((1, 5)), hidden_size=4))


def test_explain_names_the_operator_that_needs_a_plan_for_each_value_and_those_are_bounded(monkeypatch):
    monkeypatch.setattr(engine, "BYTES_KEPT", 3 << 20)
    m = Sketch()
    x, sized = m.input(np.float32(1)), m.input(np.int8([1]), ["n"])
    session = m.session(m.Mul(m.Range(0.0, m.Round(m.Cast(m.Size(sized), to=1)), 1.0, name="steps"), x))

    def run():
        for length in range(250_000, 250_020):
            assert_same(
                session.run(None, m.feeds | {sized: np.zeros(length, np.int8)})[0], np.arange(length, dtype="f")
            )

    (partition,) = session.explain(m.feeds).partitions
    assert "node 'steps' (Range)" in partition.note and partition.note in str(session.explain(m.feeds))
    assert retained(run) < 5 << 20


def test_a_shape_that_formulas_cannot_follow_is_worked_out_for_each_size():
    m = Sketch()
    x = m.input(reals((9,)), ["n"])
    side = m.Cast(m.Round(m.Pow(m.Cast(m.Shape(x), to=1), 0.5)), to=7)
    session = m.session(m.Reshape(x, m.Concat(side, side, axis=0), name="square"))
    for side in (3, 5, 3):
        assert_same(session.run(None, {x: reals((side**2,))})[0], reals((side**2,)).reshape(side, side))
    assert "node 'square' (Reshape)" in session.explain(m.feeds).partitions[0].note


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fed_floats_that_set_a_shape_share_a_plan(plans, dtype):
    m = Sketch()
    stop, step = m.input(dtype(1)), m.input(dtype(1))
    session = m.session(m.Range(dtype(0), stop, step))
    for numbers in dtype([(3, 0.5), (40.5, 1.25), (7, 2)]):
        assert_same(session.run(None, dict(zip((stop, step), numbers)))[0], np.arange(0, *numbers, dtype=dtype))
    assert len(plans) == 1
    for bad in (np.nan, np.inf):
        with pytest.raises(sw.Error, match="Range"):
            session.run(None, {stop: dtype(bad), step: dtype(1)})


def test_a_scale_made_of_the_longer_side_needs_one_plan(plans):
    m = Sketch()
    x = m.input(reals((4, 2)), ["height", "width"])
    scale = m.Div(np.float32([16]), m.ReduceMax(m.Cast(m.Shape(x), to=1)))
    session = m.session(m.Resize(x, "", m.Concat(scale, scale, axis=0)))
    for shape in (4, 2), (3, 8), (2, 2):
        image, times = reals(shape), 16 // max(shape)
        assert_same(session.run(None, {x: image})[0], image.repeat(times, 0).repeat(times, 1))
    assert len(plans) == 1


def test_fed_steps_of_one_sign_share_a_plan(plans):
    m = Sketch()
    x, start, end, step = m.input(reals((40, 3)), ["n", 3]), *[m.input(np.int64([1])) for _ in range(3)]
    session = m.session(m.Neg(m.Slice(x, start, end, [0], step)))
    for bounds in (2, 30, 3), (1, 38, 1), (5, 9, 7), (30, 2, -4), (37, 20, -1):
        feeds = m.feeds | dict(zip((start, end, step), np.int64(bounds)[:, None]))
        assert_same(session.run(None, feeds)[0], -m.feeds[x][slice(*bounds)])
    assert len(plans) == 2


def test_a_comparison_of_sizes_serves_as_a_count():
    m = Sketch()
    x = m.input(reals((5, 3)), ["n", "m"])
    count = m.Cast(m.Greater(m.Cast(m.Shape(x, end=1), to=1), np.float32([2.5])), to=7)
    session = m.session(m.Neg(m.Slice(x, [0], count)))
    for rows in (5, 2, 9):
        assert_same(session.run(None, {x: reals((rows, 3))})[0], -reals((rows, 3))[: int(rows > 2)])


def test_profile_shows_planning_when_there_is_any():
    m = Sketch()
    session = m.session(m.Relu(m.input(reals((40, 8)), ["rows", 8])))
    first, again = session.profile(m.feeds), session.profile({"x0": reals((41, 8))})
    assert first.partitions[0].planning > 0 and "ms  planning" in str(first)
    assert not again.partitions[0].planning and "planning" not in str(again)
    assert session.explain(m.feeds).partitions[0].planning is None


def test_the_log_shows_the_real_sizes(log):
    m, x, mask = causal_mask()
    session = m.session(m.MatMul(mask, x))
    session.run(None, {x: reals((30, 4))})
    with sw.config(verbose=1):
        session.run(None, {x: reals((31, 4))})
    assert [line.split(",")[-2] for line in log()] == ["31", "1x31:31x31", "31x31:31x4"]


def test_an_error_at_a_later_size_names_its_node():
    m = Sketch()
    a, b = m.input(reals((4, 2)), ["n", 2]), m.input(reals((4, 2)), ["n", 2])
    session = m.session(m.Reshape(m.Add(a, b, name="sum"), [-1, 4], name="pairs"))
    assert session.run(None, m.feeds)[0].shape == (2, 4)
    assert session.run(None, {a: reals((6, 2)), b: reals((1, 2))})[0].shape == (3, 4)
    with pytest.raises(ValueError, match=r"'pairs'.* shape \(5, 2\) cannot be reshaped"):
        session.run(None, {a: reals((5, 2)), b: reals((5, 2))})
    with pytest.raises(ValueError, match=r"'sum'.* shape \(6, 2\) and b of shape \(8, 2\) do not broadcast"):
        session.run(None, {a: reals((6, 2)), b: reals((8, 2))})


@needs_vector_isa
def test_decoding_copies_the_cache_once_and_never_expands_its_heads(plans):
    m, empty = Sketch(), np.zeros((1, 2, 0, 16), "float32")
    q, k, v = (
        m.input(reals((1, heads, 1, 16), seed=i), ["batch", heads, "new", 16]) for i, heads in enumerate((6, 2, 2))
    )
    pasts = [m.input(empty, ["batch", 2, "past", 16]) for _ in "kv"]
    presents = [m.Concat(past, m.Neg(new), axis=2) for past, new in zip(pasts, (k, v))]

    def grouped(x):
        batch, length = m.Shape(x, end=1), m.Shape(x, start=2, end=3)
        wide = m.Expand(m.Unsqueeze(x, [2]), m.Concat(batch, [2, 3], length, [16], axis=0))
        return m.Reshape(wide, m.Concat(batch, [6], length, [16], axis=0))

    scores = m.Mul(m.MatMul(q, m.Transpose(grouped(presents[0]), perm=[0, 1, 3, 2])), 0.25)
    session, feed = m.session(m.MatMul(m.Softmax(scores), grouped(presents[1])), *presents), dict(m.feeds)
    planned_tokens = 0
    for token in range(300):
        with counting_plans() as programs:
            result, *caches = session.run(None, feed)
        planned_tokens += bool(programs)
        if token % 20 == 7:
            np.testing.assert_allclose(result, on_reference(sw.attention, feed[q], *caches), 0, 1e-5)
        feed |= dict(zip(pasts, caches)) | {
            k: reals(feed[k].shape, seed=token),
            v: reals(feed[k].shape, seed=token + 1),
        }
    assert len(plans) == 2 and planned_tokens <= 8
    assert sorted(ops_of(session.explain(feed))) == ["attention", "negative", "negative", "reorder", "reorder"]


@pytest.mark.parametrize("pick", ["Slice(x, start, stop, zero)", "Gather(x, start)"])
def test_a_loop_that_indexes_by_its_counter_is_lowered_a_few_times(pick, plans):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        sums (float[n, 4] x, int64 turns, float[1, 4] first) => (float[1, 4] total, float[t, 1, 4] all) {{
            total, all = Loop(turns, , first) <body = turn (int64 i, bool go, float[1, 4] sum) => (again, next, out) {{
                zero = Constant<value = int64[1] {{0}}>()
                one = Constant<value = int64[1] {{1}}>()
                start = Unsqueeze(i, zero)
                stop = Add(start, one)
                row = {pick}
                next = Add(sum, row)
                out = Neg(next)
                again = Identity(go)
            }}>
        }}""")
    session = InferenceSession(model.SerializeToString())
    for turns in (200, 77):
        x = integers((turns, 4))
        total, every = session.run(None, {"x": x, "turns": np.array(turns), "first": np.zeros((1, 4), "f")})
        assert_same(every[:, 0], -x.cumsum(0))
        assert_same(total[0], x.sum(0))
    assert len(plans) <= 2


def test_slice_bounds_that_are_fed_are_run_time_values(plans):
    m, x, random = Sketch(), integers((50, 3)), Random(0)
    start, stop = m.input(np.int32([1])), m.input(np.int32([2]))
    session = m.session(m.Neg(m.Slice(x, start, stop)))
    for _ in range(400):
        bounds = random.randint(-60, 60), random.randint(-60, 60)
        assert_same(session.run(None, {start: np.int32(bounds[:1]), stop: np.int32(bounds[1:])})[0], -x[slice(*bounds)])
    assert len(plans) < 30


def test_an_if_on_a_fed_integer_is_part_of_the_partition(plans):
    m, good, bad = Sketch(), Sketch(prefix="good"), Sketch(prefix="bad")
    x, rate = m.input(reals((3, 4)), ["rows", 4]), m.input(16000)
    result = declared(good.Relu(good.MatMul(x, reals((4, 5)))), "float32", None)
    branches = {"then_branch": good.graph(result), "else_branch": bad.graph(bad.Reshape(x, [7, -1], name="never"))}
    session = m.session(m.If(m.Equal(rate, 16000), name="choice", **branches))
    for rows in (3, 9):
        feed = m.feeds | {x: reals((rows, 4))}
        np.testing.assert_allclose(session.run(None, feed)[0], np.maximum(feed[x] @ reals((4, 5)), 0), 0, 1e-5)
    assert [step.op for step in steps_of(session.explain(m.feeds))] == ["matmul + relu"] and len(plans) == 1
    with pytest.raises(ValueError, match=r"'choice'.*'never'"):
        session.run(None, m.feeds | {rate: np.array(8000)})
