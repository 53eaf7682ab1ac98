"""What the battery's finite values cannot show of attention: what is masked has no effect, whatever it holds."""

import numpy as np
import pytest
from helpers import assert_same, on_reference, reals, vector_targets

import stridewise as sw

every_target = pytest.mark.parametrize("target", vector_targets("attention"), ids=str)
some_lengths = pytest.mark.parametrize(("queries", "keys"), [(1, 9), (3, 500), (37, 21), (60, 801)])


def operands(queries, keys):
    return reals((4, queries, 20)), reals((2, keys, 20), seed=1), reals((2, keys, 13), seed=2)


def as_kind(kept, kind):
    return kept if kind == "bool" else np.where(kept, 0, -np.inf).astype(kind)


@every_target
@some_lengths
@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_masked_keys_and_values_may_hold_anything(target, queries, keys, kind):
    q, k, v = operands(queries, keys)
    kept = np.random.default_rng(0).random(keys) < 0.7
    kept[: keys // 2] = False  # the first blocks see nothing
    with target.forced(verify=True):
        clean = sw.attention(q, k, v, as_kind(kept, kind))
        for value in (np.nan, np.inf, -3e38):
            k[:, ~kept] = v[:, ~kept] = value
            np.testing.assert_allclose(sw.attention(q, k, v, as_kind(kept, kind)), clean, 1e-5, 1e-6, equal_nan=False)


@every_target
@some_lengths
@pytest.mark.parametrize("slot", [1, 2], ids=["key", "value"])
def test_a_nan_reaches_only_the_queries_that_see_it(target, queries, keys, slot):
    tensors = operands(queries, keys)
    tensors[slot][1, -1, 0] = np.nan
    spoiled = np.zeros((4, queries, 13), bool)
    spoiled[2:, -1, : 13 if slot == 1 else 1] = True
    with target.forced(verify=True):
        assert_same(np.isnan(sw.attention(*tensors, causal=True)), spoiled)


@every_target
@some_lengths
@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_a_query_that_sees_nothing_gives_zeros(target, queries, keys, kind):
    kept = np.ones((queries, keys), bool)
    kept[::2] = False
    with target.forced(verify=True):
        result = sw.attention(*operands(queries, keys), as_kind(kept, kind), causal=True)
    blind = ~kept[:, 0] | (np.arange(queries) < queries - keys)
    assert_same(result.any(axis=(0, 2)), ~blind)


@every_target
@some_lengths
def test_huge_scores_pick_one_value(target, queries, keys):
    q, k, v = operands(queries, keys)
    best = (q.astype(float) @ k.repeat(2, axis=0).swapaxes(1, 2)).argmax(axis=2)
    with target.forced():
        assert_same(sw.attention(q, k, v, scale=1e20), v[np.arange(4)[:, None] // 2, best])


@every_target
@pytest.mark.parametrize("causal", [False, True])
def test_every_count_of_queries(target, causal):
    for queries in range(1, 61, 7 if target.emulated else 1):
        q, k, v = operands(queries, 390)
        with target.forced():
            result = sw.attention(q, k, v, causal=causal)
        with sw.config(impls="ref"):
            np.testing.assert_allclose(result, sw.attention(q, k, v, causal=causal), 0, 2e-6, err_msg=f"{queries}")


@every_target
def test_memory_is_linear_in_the_length(target):
    def scratch_bytes(length):
        q = sw.MemoryDesc((2, length, 64), "float32")
        problem = on_reference(sw.prepare, sw.attention, q, q, q, causal=True)._executable.problem
        plan = target.implementation.algorithm.plan(problem, target.implementation.isa, 2)
        return plan.scratch_bytes + plan.shared_bytes

    assert scratch_bytes(1 << 16) <= 16 * scratch_bytes(1 << 12)
