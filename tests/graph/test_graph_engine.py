"""Running graphs: plans, packed weights, threads, long chains, and the settings that apply to whole models."""

import gc
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import numpy as np
import pytest
from helpers import assert_same, f32, integers, needs_vector_isa, on_reference, reals
from sketches import Sketch, steps_of

import stridewise as sw
from stridewise import reference
from stridewise.dispatch.executable import Executable
from stridewise.graph.running import engine
from stridewise.primitives.errors import ArgumentError


def network():
    """Its weights are scaled and transposed before they are packed. NumPy runs a step, and onnx.reference the last."""
    m = Sketch()
    x = m.input(integers((2, 16, 4, 4)), ["batch", 16, 4, 4])
    y = m.Relu(m.Mul(m.Conv(x, integers((16, 16, 1, 1), seed=1)), integers((16, 1, 1), seed=2)))
    y = m.MatMul(m.Reshape(y, [0, 16, 16]), m.Transpose(integers((32, 16), seed=3)))
    y = m.Add(m.ScatterND(m.Gather(y, [3, 1], axis=1), [[0, 0, 0]], [1.0]), 1.0)
    return m, m.session(m.QuantizeLinear(y, 64.0, output_dtype=17), fallback=True)


def batch(size, seed=0):
    return {"x0": integers((size, 16, 4, 4), seed=seed)}


def test_threads_share_a_session_while_it_plans_and_runs():
    _, session = network()
    feeds = [batch(1 + seed % 3, seed) for seed in range(12)]
    expected = [on_reference(network()[1].run, None, each)[0] for each in feeds]

    def work(first):
        for index in range(first, first + 60):
            assert_same(session.run(None, feeds[index % 12])[0], expected[index % 12])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


@needs_vector_isa
def test_compiled_steps_run_without_python_between_them(monkeypatch):
    m, session = network()
    (expected,) = session.run(None, m.feeds)
    monkeypatch.delattr(Executable, "run")
    assert_same(session.run(None, m.feeds)[0], expected)


@needs_vector_isa
def test_a_new_size_neither_folds_nor_packs_weights_again(monkeypatch):
    constants, plan = [], engine.PartitionPlan

    def recorded(trace, inputs, placement):
        operands = [each for step in placement.steps for each in step.operands]
        constants.append([each for each in operands if hasattr(each, "_derived") and each._array.size > 16])
        return plan(trace, inputs, placement)

    monkeypatch.setattr(engine, "PartitionPlan", recorded)
    monkeypatch.setattr(engine, "PLANS_KEPT", 1)
    _, session = network()
    packed = []
    for size, layout in ((2, np.array), (3, np.array), (5, np.asfortranarray), (2, np.array)):
        session.run(None, {"x0": layout(batch(size)["x0"])})
        gc.collect()
        packed.append([id(array) for each in constants[-1] for array in each._derived.values()])
    assert len(constants) == 3 and constants[0] == constants[1] == constants[2]
    assert len(packed[0]) == 2 and packed == [packed[0]] * 4


def test_plans_are_reused_and_their_number_is_bounded(reference_only):
    def plans():
        gc.collect()
        return {id(each) for each in gc.get_objects() if type(each) is engine.PartitionPlan}

    g, others = sw.Graph(), plans()
    run = g.compile(g.op("Range", np.float32(0), g.input(0, "float32", []), np.float32(1)))  # a plan for each value
    for size in range(3 * engine.PLANS_KEPT):
        assert_same(run(f32(size)), f32(range(size)))
    kept = plans() - others
    run(f32(size))
    assert plans() - others == kept and 0 < len(kept) <= engine.PLANS_KEPT
    del run
    assert plans() <= others


def test_intermediates_share_memory_that_the_next_run_uses_again():
    g, x = sw.Graph(), np.ones((64, 1024), "float32")
    y = g.input(0, x.dtype, x.shape)
    for _ in range(30):
        y = sw.negative(y)
    run, peaks = g.compile(y), []
    g.compile(y)(x)  # compiles the kernel
    tracemalloc.start()
    for _ in range(2):
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        run(x)
        peaks.append((tracemalloc.get_traced_memory()[1] - before) / x.nbytes)
    tracemalloc.stop()
    assert peaks[0] < 5 and peaks[1] < 1.5


def test_a_failed_run_leaves_the_session_as_it_was():
    m = Sketch()
    y = m.Neg(m.Gather(m.Neg(m.input([1.0, 2])), m.input([1]), name="lookup"))
    session = m.session(y)
    with pytest.raises(ArgumentError, match=r"node 'lookup' \(Gather\).*: index 2 is out of bounds"):
        session.run(None, m.feeds | {"x1": np.int64([2])})
    assert_same(session.run(None, m.feeds)[0], f32([2]))


# Long graphs


def chain(length):
    m = Sketch()
    y, one = m.input(np.float32([[0, 1]])), m.weight(1.0)
    for _ in range(length // 4):
        y = m.Identity(m.Transpose(m.Abs(m.Add(y, one))))
    return m, y


def fan(length):
    m = Sketch()
    x = m.input(np.float32([[0, 1]]))
    return m, m.Concat(*[m.Add(x, float(index)) for index in range(length)], axis=0)


def boundaries(length):
    m = Sketch()
    y, kept = m.input(np.float32([[0, 1]])), m.weight([True])
    for _ in range(length // 2):
        y = m.Neg(m.Compress(y, kept, axis=0))
    return m, y


def views(length):
    m = Sketch()
    y, shape = m.input(np.float32([[0, 1]])), m.weight([1, 2])
    for _ in range(length // 4):
        y = m.Concat(m.Reshape(m.Transpose(m.Relu(y)), shape), axis=0)
    return m, m.Reshape(y, shape)


def test_ten_thousand_nodes_in_a_row(reference_only):
    m, y = chain(10_000)
    m.nodes.reverse()
    assert_same(m.run(y), f32([[2500, 2501]]))


@pytest.mark.parametrize("shaped", [chain, fan, boundaries, views])
def test_work_grows_in_step_with_the_number_of_nodes(shaped, reference_only):
    def calls(length):
        m, y = shaped(length)
        counted = 0

        def count(*_):
            nonlocal counted
            counted += 1

        sys.setprofile(count)
        try:
            m.run(y)
        finally:
            sys.setprofile(None)
        return counted

    calls(8)
    assert calls(200) < 4.2 * calls(50)


# Settings


def test_the_log_has_a_line_for_each_step_that_explain_shows(log):
    m, session = network()
    steps = steps_of(session.explain(m.feeds))
    with sw.config(verbose=1):
        session.run(None, m.feeds)
    rows = [line.split(",") for line in log()]
    assert [row[6] for row in rows] == [step.impl for step in steps]
    assert {len(row) for row in rows} == {13}
    assert {"convolution", "matmul", "take", "onnx_ScatterND", "onnx_QuantizeLinear"} <= {row[5] for row in rows}
    assert "attr-post-ops:eltwise_relu" in rows[0][9] and rows[-1][6] == "onnx:reference"
    assert "tensor(float8e4m3fn) is not lowered" in session.explain(m.feeds).partitions[-1].reason
    session.run(None, m.feeds)
    assert not log()


def test_implementation_lists_apply_to_a_model_that_has_run_already():
    m, session = network()

    def products():
        return [step.impl[:3] for step in steps_of(session.explain(m.feeds)) if step.op[:4] in ("conv", "matm")]

    assert products() == ["jit", "jit"]
    with sw.config(impls={"matmul": "ref"}):
        assert products() == ["jit", "ref"]
    with sw.config(impls={"conv": "jit:depthwise"}):
        with pytest.raises(sw.NoImplementationError, match=r"node 'conv0'"):
            session.run(None, m.feeds)
    assert products() == ["jit", "jit"]


def test_verification_checks_each_kernel_and_names_the_node(monkeypatch):
    m, session = network()
    compare, checked = reference.compare, []

    def spoiling(problem, inputs, got, *rest):
        checked.append(problem.primitive)
        return compare(problem, inputs, got + (problem.primitive == "matmul"), *rest)

    (expected,) = session.run(None, m.feeds)
    with sw.config(verify=True):
        assert_same(session.run(None, m.feeds)[0], expected)
        monkeypatch.setattr(reference, "compare", spoiling)
        with pytest.raises(sw.VerificationError, match=r"\(MatMul\).*disagrees with the reference"):
            session.run(None, m.feeds)
    assert checked[0] == "conv"


HOSTILE = ["a,b\nstridewise_verbose,v1,forged", "{0} %s {x", "'\"); import os #", "../../\x1b[2J\u202e\0", "名前 "]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(name, log):
    m = Sketch(prefix=name)
    x = m.input(reals((2, 2)), [name, 2])
    y = m.Det(m.Gather(m.Relu(x), np.array([1, 0]), axis=1))
    session = pickle.loads(pickle.dumps(m.session(y, fallback=True)))
    assert (session.get_inputs()[0].name, session.get_outputs()[0].name) == (x, y)
    with sw.config(verbose=1):
        session.run([y], m.feeds)
    rows = [line.split(",") for line in log()]
    assert [len(row) for row in rows] == [13] * 3 and unquote(rows[2][10]) == f"node:{name}det2"
    lines = str(session.explain(m.feeds)).split("\n")
    assert len(lines) == 4 and all(map(str.isprintable, lines))
    with pytest.raises(ArgumentError) as caught:
        session.run(None, {x: reals((3, 2))})
    assert repr(f"{name}det2") in str(caught.value)
    with pytest.raises(ArgumentError) as caught:
        session.run(None, {name: reals((3, 2))})
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("kind", ["graph", "session"])
def test_a_pickle_holds_its_own_weights(kind, reference_only):
    w, m, g = reals((20,)), Sketch(), sw.Graph()
    original = m.session(m.Add(m.input(w), w)) if kind == "session" else g.compile([sw.add(g.input(0, "f4", [20]), w)])
    buffers = []
    stored = pickle.dumps(original, 5, buffer_callback=buffers.append)
    received = [np.frombuffer(each, np.uint8).copy() for each in buffers]
    restored = pickle.loads(stored, buffers=received)
    assert received
    for each in received:
        each[:] = 0
    assert_same((restored.run(None, m.feeds) if kind == "session" else restored(w))[0], 2 * w)
