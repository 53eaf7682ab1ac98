"""What becomes one step. Values are compared with those of the graph as written."""

from random import Random

import numpy as np
import pytest
from helpers import HOST_ISA, assert_same, integers, needs_vector_isa, reals
from sketches import AS_WRITTEN, Sketch, ops_of

import stridewise as sw
from stridewise._symbolic import traced_values
from stridewise.graph.placement import steps
from stridewise.jit.schedule import Schedule

pytestmark = needs_vector_isa


def part(m, x, *spans):
    return m.Slice(x, [each[0] for each in spans], [each[1] for each in spans])


def shared_value(m, a, b):
    shared = m.Exp(m.Mul(a, b))
    return m.Add(shared, a), m.Sub(shared, b), shared


def stencil_of_a_product(m, a, b):
    u = m.Mul(a, b)
    return [m.Sub(m.Add(part(m, u, (2, 99), (1, -1)), part(m, u, (0, -2), (1, -1))), part(m, u, (1, -1), (2, 99)))]


def transposes_and_types(m, a, b):
    mask = m.Transpose(m.Greater(a, b))
    return [m.Where(mask, m.Cast(m.Mul(m.Transpose(a), 9.0), to=6), m.Cast(mask, to=6))]


def distances(m, a, b):
    difference = m.Sub(m.Unsqueeze(a, [1]), b)
    squares = m.ReduceSum(m.Mul(difference, difference), [2], keepdims=0)
    return [m.Sqrt(m.ReduceMin(squares, [1], keepdims=0))]


def rows_and_their_sums(m, a, b):
    terms = m.Exp(m.Add(a, b))
    total = m.ReduceSum(terms, [1])
    return m.Div(terms, m.Add(total, 1.0)), total


def flattened(m, a, b):
    return [m.ReduceMax(m.Reshape(m.Abs(m.Sub(a, b)), [-1]))]


def gated_product(m, a, b):
    product = m.MatMul(a, m.Transpose(b))
    return [
        m.Add(
            m.Mul(product, m.Tanh(product)),
            m.Sub(part(m, a, (0, 99), (0, 1)), m.Transpose(part(m, b, (0, 99), (0, 1)))),
        )
    ]


@pytest.mark.parametrize(
    "build",
    [
        shared_value,
        stencil_of_a_product,
        transposes_and_types,
        distances,
        rows_and_their_sums,
        flattened,
        gated_product,
    ],
)
def test_it_is_one_step_with_no_temporary_at_any_size(build, monkeypatch):
    m, arenas, pack = Sketch(), [], steps.pack
    outputs = build(m, m.input(reals((9, 5)), ["n", "d"]), m.input(reals((9, 5)), ["n", "d"]))
    session, as_written = m.session(*outputs), m.session(*outputs, options=AS_WRITTEN)
    for shape in [(9, 5), (70, 3), (4, 40), (3, 3)]:
        feeds = {"x0": reals(shape, seed=1), "x1": reals(shape, seed=2)}
        with monkeypatch.context() as patch, sw.config(verify=True):
            patch.setattr(steps, "pack", lambda buffers: arenas.append(len(buffers)) or pack(buffers))
            results = session.run(None, feeds)
        with sw.config(impls="ref"):
            for pair in zip(results, as_written.run(None, feeds), strict=True):
                np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)
        assert len(ops_of(session.explain(feeds))) == 1
    assert arenas == [0]


def test_a_costly_value_at_several_offsets_is_computed_once(reference_only):
    m = Sketch()
    u = m.Exp(m.Tanh(m.input(reals((9,)))))
    session = m.session(m.Add(m.Add(part(m, u, (2, 99)), part(m, u, (0, -2))), part(m, u, (1, -1))))
    assert ops_of(session.explain(m.feeds)) == ["tanh + exp", "add + add"]


def test_work_on_both_sides_of_a_product_is_not_merged(reference_only):
    m = Sketch()
    before = m.Exp(m.Neg(m.input(reals((4, 4)))))
    session = m.session(m.Mul(m.ReduceSum(m.MatMul(before, before), [1]), before))
    assert ops_of(session.explain(m.feeds)) == ["negative + exp", "matmul", "fused: sum + multiply"]


def test_a_long_chain_is_planned_from_deep_in_the_stack(reference_only):
    def doubled(x):
        for _ in range(190):
            x = x + x
        return x

    def from_depth(depth):
        return from_depth(depth - 1) if depth else sw.compile(doubled).explain(np.ones(3, int))

    assert len(ops_of(from_depth(450))) == 1


def test_reductions_of_many_shapes_are_not_too_many_dims_for_a_step(reference_only):
    m, values = Sketch(), [integers((3 + i, 30 + i), seed=i) for i in range(20)]
    total = m.Sum(*[m.ReduceSum(m.Abs(m.input(each)), keepdims=0) for each in values])
    assert m.run(total) == sum([abs(each).sum() for each in values])


def test_an_iteration_is_not_computed_from_its_start_for_each_turn(reference_only):
    def balanced(x):
        for turn in range(24):
            x = x / x.sum(turn % 2, keepdims=True)
        return x

    compiled, x = sw.compile(balanced), abs(reals((6, 7)))
    np.testing.assert_allclose(compiled(x), balanced(x), 1e-5)
    assert all([op.count("divide") <= 8 for op in ops_of(compiled.explain(x))])


def test_many_results_of_one_value_fill_each_step(reference_only):
    (partition,) = sw.compile(lambda x: [x * x + i for i in range(90)]).explain(reals((9,))).partitions
    assert len(partition.steps) <= 5


@pytest.mark.parametrize(
    "outer",
    [np.sum, lambda x: x.min(1).max(), lambda x: x.min(0) - x.min(0).mean(), lambda x: (x < 1).mean(), np.std],
    ids=["total", "farthest", "centred", "share", "spread"],
)
def test_pairwise_distances_are_reduced_without_being_stored(outer, monkeypatch):
    compiled = sw.compile(lambda a, b: outer(((a[:, None] - b) ** 2).sum(-1)))
    sizes, plan = [], Schedule.plan
    monkeypatch.setattr(Schedule, "plan", lambda self: sizes.append(traced_values(self._shared_bytes)) or plan(self))
    for rows, columns in [(701, 803), (170, 400), (1, 77), (5, 5)]:
        a, b = integers((rows, 3), seed=1), integers((columns, 3), seed=2)
        with sw.config(verify=True):
            np.testing.assert_allclose(compiled(a, b), compiled.__wrapped__(a, b), 1e-5, 1e-5)
        assert max(sizes) < 20_000 or rows * columns < 1 << 19  # several passes share so few


@pytest.mark.parametrize("impls", ["mine:*,jit:numba,ref", None])
def test_a_registered_product_is_followed_by_its_graph_of_post_ops(impls):
    def gated(a):
        product = a @ a
        return product * abs(product) - product

    x = integers((5, 5))
    with sw.register("matmul", "mine:blas", lambda a, b: a @ b), sw.config(impls=impls):
        np.testing.assert_array_equal(sw.compile(gated)(x), gated(x))


def updates(w, g, m):
    m *= 0.5
    m += g
    w -= m * g


def swap(a, b, c):
    a[...], b[...] = b.copy(), a.copy()
    c[1:] += c[:-1]


def accumulate(y, a, x):
    y += a @ x
    x[1:-1] *= 2
    return x.sum(1)


def mutual(a, b, c):
    a[:, 0], b[...] = b.sum(1), b + a[:, :1]
    c -= c.mean(1, keepdims=True)


@pytest.mark.parametrize("function", [updates, swap, accumulate, mutual])
@pytest.mark.parametrize("settings", [{}, {"verify": True}, {"impls": "ref"}], ids=str)
def test_a_change_to_an_argument_is_made_after_its_last_reading(function, settings):
    compiled = sw.compile(function)
    for size in (300, 37, 300):
        mine, numpys = ([integers((size, size), seed=seed) for seed in range(3)] for _ in range(2))
        with sw.config(**settings):
            results = compiled(*mine), function(*numpys)
        for pair in (*zip(mine, numpys), *[results] * (results[1] is not None)):
            np.testing.assert_allclose(*pair, 1e-5, 1e-5)


def test_an_element_wise_update_takes_no_temporary():
    (partition,) = sw.compile(updates).explain(*[reals((50,), seed=seed) for seed in range(3)]).partitions
    assert len(partition.steps) == 1


@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_photos_go_to_planes_and_back(channels):
    photo = reals((23, 41, channels), "uint8")
    to_planes = sw.compile(
        lambda x: (np.exp(x.astype(np.float32) / 99 - np.float32(range(channels)))).transpose(2, 0, 1).copy()
    )
    to_photo = sw.compile(lambda x: (x * 9).astype(np.int16).transpose(1, 2, 0).copy())
    for isa in (None, "avx2") if HOST_ISA.architecture == "x86_64" else (None,):
        with sw.config(verify=True, max_isa=isa):
            planes = to_planes(photo)
            np.testing.assert_allclose(planes, to_planes.__wrapped__(photo), 1e-5)
            np.testing.assert_array_equal(to_photo(planes), to_photo.__wrapped__(planes))


def test_fused_steps_promote_as_their_calls_do(reference_only, effort):
    """A function promotes as NumPy does, but a post-op's tensor never raises the precision."""
    types = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
    for seed in range(300 * effort):
        random = Random(seed)
        arrays = [reals((5, 5), random.choice(types), seed + each) for each in range(5)]
        ops = random.choices(["add", "multiply", "divide", "maximum", "less"], k=4)
        reverse, first = random.random() < 0.5, random.choice([sw.matmul, sw.add])

        def function(a, b, c, d, e, ops=ops, reverse=reverse, first=first):
            left = first(a, b, post_ops=[getattr(sw.post, ops[0])(sw.maximum(c, e), reverse=reverse)])
            return sw.binary(ops[1], sw.binary(ops[2], left, d), sw.binary(ops[3], e, c))

        graph = sw.Graph()
        run = graph.compile(function(*[graph.input(slot, x.dtype, x.shape) for slot, x in enumerate(arrays)]))
        assert_same(run(*arrays), function(*arrays), str(seed))
