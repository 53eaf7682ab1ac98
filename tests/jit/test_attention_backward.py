"""What the battery cannot show of attention's gradients: their meaning, and that what is masked has no effect."""

import numpy as np
import pytest
from command_line import stridewise
from helpers import assert_gradients, assert_same, on_reference, reals, vector_targets

import stridewise as sw

every_target = pytest.mark.parametrize("target", vector_targets("attention_backward"), ids=str)


def operands(queries, keys):
    shapes = (4, queries, 13), (4, queries, 20), (2, keys, 20), (2, keys, 13)
    return [reals(shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize(
    ("shapes", "mask", "options"),
    [
        ([(3, 2), (4, 2), (4, 3)], reals((3, 4), "float64"), {"scale": -0.7}),
        ([(2, 4, 3, 2), (2, 2, 2), (1, 2, 2, 1)], None, {"causal": True}),
        ([(1, 2, 2, 3), (2, 1, 3, 3), (2, 2, 3, 2)], np.array([[False] * 3, [True, False, True]]), {}),
        ([(2, 0), (3, 0), (3, 2)], None, {}),
    ],
)
def test_against_finite_differences(shapes, mask, options):
    assert_gradients(
        lambda *qkv: sw.attention(*qkv, mask, **options),
        lambda *tensors: sw.backward.attention(*tensors, mask, **options),
        *[reals(shape, "float64", seed) for seed, shape in enumerate(shapes)],
    )


@every_target
@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_what_is_masked_may_hold_anything(target, kind):
    grad, q, k, v = operands(70, 210)
    keys, queries = np.random.default_rng(0).random(210) < 0.7, np.arange(70) % 9 > 0
    keys[:100] = False  # the first block sees nothing
    mask = np.outer(queries, keys)
    mask = mask if kind == "bool" else np.where(mask, 0, -np.inf).astype(kind)
    with target.forced(verify=True):
        clean = sw.backward.attention(grad, q, k, v, mask)
        assert not any(each[:, ~kept].any() for each, kept in zip(clean, (queries, keys, keys)))
        for value in (np.nan, np.inf, -3e38):
            q[:, ~queries] = k[:, ~keys] = v[:, ~keys] = value
            for got, expected in zip(sw.backward.attention(grad, q, k, v, mask), clean):
                assert_same(got, expected)


@every_target
@pytest.mark.parametrize(("queries", "keys"), [(300, 170), (65, 300)])
def test_a_nan_reaches_only_what_its_query_sees(target, queries, keys):
    grad, q, k, v = operands(queries, keys)
    q[0, -40, 3] = np.nan
    with target.forced(verify=True):
        grad_q, grad_k, grad_v = (np.isnan(x).any(axis=2) for x in sw.backward.attention(grad, q, k, v, causal=True))
    assert np.argwhere(grad_q).tolist() == [[0, queries - 40]]
    assert np.argwhere(grad_k).tolist() == np.argwhere(grad_v).tolist() == [[0, key] for key in range(keys - 39)]


@every_target
def test_large_values_do_not_overflow(target):
    q, k, v = np.zeros((5, 8), "f"), np.zeros((900, 8), "f"), np.full((900, 1), 1e37, "f")
    with target.forced(verify=True):
        assert np.isfinite(sw.backward.attention_joined(np.ones((5, 1), "f"), q, k, v)).all()


@every_target
def test_memory_is_linear_and_one_head_is_shared_among_threads(target):
    def plan(length):
        tensors = [sw.MemoryDesc((length, 64), "float32")] * 4
        problem = on_reference(sw.prepare, sw.backward.attention_joined, *tensors, causal=True)._executable.problem
        return target.implementation.algorithm.plan(problem, target.implementation.isa, 8)

    short, long = plan(1 << 13), plan(1 << 17)
    assert long.scratch_bytes + long.shared_bytes <= 16 * (short.scratch_bytes + short.shared_bytes)
    assert short.stages[0].tasks >= 8


def test_a_compiled_function_can_call_it():
    function = sw.compile(lambda *tensors: sw.backward.attention(*tensors, causal=True))
    for tensors in operands(5, 7), operands(9, 6), operands(11, 12):
        for got, expected in zip(function(*tensors), sw.backward.attention(*tensors, causal=True)):
            assert_same(got, expected)
    assert "NumPy" not in str(function.explain(*tensors))


def test_heads_merge_without_a_copy():
    for each in sw.backward.attention(*operands(5, 7)):
        assert each.swapaxes(0, 1).flags.c_contiguous


@pytest.mark.parametrize("words", ["sdpa --dir=BWD_D 1x2x5x8:1x2x8x7:1x2x7x8", "attention_backward 2x5x8:2x7x8:2x7x8"])
def test_benchdnn_problems(words):
    (problem,) = stridewise("check", "--json", *words.split()).document["problems"]
    assert ",backward,diff_dst:f32" in problem["line"]
