"""The setting `zero_strides="fold"`."""

import pickle

import numpy as np
import pytest

import stridewise as sw
from stridewise.dispatch import eager, options, prepared


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def spread(small, shape):
    return np.broadcast_to(numbers(*small), shape)


ROWS, FULL = spread((1, 6), (5, 6)), numbers(5, 6)
CALLS = {
    "broadcast": (sw.add, (FULL, ROWS), "attr-fold:src1"),
    "crosswise": (sw.add, (spread((5, 1), (5, 6)), ROWS), "attr-fold:src0+src1"),
    "alike": (sw.add, (ROWS, ROWS), "attr-fold:src0+src1 attr-copy:src1"),
    "with a number": (sw.add, (ROWS, 2.0), "attr-fold:src0 attr-copy:src0"),
    "batch": (sw.matmul, (numbers(3, 4, 5), spread((5, 6), (3, 5, 6))), "attr-fold:wei"),
    "depth": (sw.matmul, (spread((4, 1), (4, 5)), ROWS), "attr-fold:src+wei attr-copy:src+wei"),
    "bias": (sw.matmul, (numbers(5, 4), numbers(4, 6), ROWS), "attr-fold:bia"),
    "heads": (sw.attention, (numbers(3, 5, 6), spread((5, 6), (3, 5, 6)), numbers(3, 5, 6)), "attr-fold:key"),
    "softmax": (sw.softmax, (spread((5, 1), (5, 6)),), "attr-fold:src attr-copy:src"),
}


@pytest.fixture(autouse=True)
def folding():
    with sw.config(zero_strides="fold"):
        yield


@pytest.mark.parametrize("name", CALLS)
def test_a_folded_call_is_right_logged_and_then_takes_a_shortcut(name, log, monkeypatch):
    function, tensors, words = CALLS[name]
    with sw.config(zero_strides="decline"):
        assert sw.explain(function, *tensors).chosen == "ref:any"
        expected = function(*tensors)
    ready = sw.prepare(function, *tensors)
    assert ready.impl == sw.explain(function, *tensors).chosen == pickle.loads(pickle.dumps(ready)).impl != "ref:any"
    for call in (function, ready):
        with sw.config(verbose=1, verify=True):
            call(*tensors)
        (line,) = log()
        assert f",{ready.impl}," in line and f"{words}," in line
        call(*tensors)
    monkeypatch.delattr(eager, "_run_checked")
    monkeypatch.delattr(prepared.Prepared, "_run_checked")
    for call in (function, ready):
        with sw.config(zero_strides="fold"):
            np.testing.assert_allclose(call(*tensors), expected, atol=1e-5)


def test_a_shortcut_is_not_taken_by_other_strides():
    for b in (ROWS, FULL, spread((5, 1), (5, 6)), ROWS[:, ::-1], spread((), (5, 6))) * 2:
        assert (sw.add(FULL, b) == FULL + b).all()
        assert (sw.add(FULL, FULL, post_ops=[sw.post.add(b), sw.post.clip(-9, 9)]) == (2 * FULL + b).clip(-9, 9)).all()


def test_open_dims_still_have_to_agree():
    rows = sw.MemoryDesc((None, 6), "float32", (None, 1))
    ready = sw.prepare(sw.add, rows, rows)
    for count in (5, 5, 1, 5):
        assert np.array_equal(ready(FULL[:count], ROWS), FULL[:count] + ROWS)
    with pytest.raises(ValueError, match=r"\(4, 6\) and b of shape \(5, 6\)"):
        ready(FULL[:4], ROWS)


def test_the_result_may_replace_what_is_repeated():
    for _ in range(2):
        x = FULL.copy()
        assert (sw.add(x, np.broadcast_to(x[0], x.shape), out=x) == FULL + FULL[0]).all()


def test_a_copy_that_cannot_fit_is_refused():
    with pytest.raises(sw.Error, match="too large to allocate"):
        sw.reduce("sum", spread((), (2**25, 2**25)))


def test_the_setting_is_checked_and_read_from_the_environment(environment):
    with pytest.raises(sw.ConfigError, match=r"zero_strides.*fold"):
        sw.config(zero_strides="folds")
    assert options.from_environment()["zero_strides"] == "decline"
    environment(STRIDEWISE_ZERO_STRIDES="Fold")
    assert options.from_environment()["zero_strides"] == "fold"


def test_compiled_functions_always_fold(log):
    a, b = CALLS["batch"][1]
    with sw.config(zero_strides="decline", verbose=1):
        result = sw.compile(lambda a, b: a @ b + np.broadcast_to(b[0, 0], (3, 4, 6)))(a, b)
    lines = log()
    assert (result == a @ b + b[0, 0]).all() and lines and not any("ref:any" in line for line in lines)


def test_a_compiled_product_does_not_copy_a_broadcast_operand():
    a, b = np.arange(120.0).reshape(6, 5, 4), np.broadcast_to(np.arange(12.0).reshape(4, 3), (6, 4, 3))
    product = sw.compile(lambda a, b: a @ b)
    np.testing.assert_array_equal(product(a, b), a @ b)
    assert [step.op for each in product.explain(a, b).partitions for step in each.steps] == ["matmul"]
