"""Plain and prepared calls whose sizes and numbers change: one plan serves many, with the bits of a plan for each."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest
from battery import bits_of, finely_cut
from helpers import (
    PUBLIC_PRIMITIVES,
    TARGETS,
    Fenced,
    assert_same,
    channels_last,
    integers,
    needs_vector_isa,
    on_reference,
    reals,
)
from sized_calls import SIZED_CALLS, counting_plans, retained

import stridewise as sw
from stridewise import post
from stridewise.dispatch import execution

NATIVE = [each for each in TARGETS if each.implementation.algorithm and not each.emulated]
pytestmark = needs_vector_isa


def fenced(argument, at_end):
    if not isinstance(argument, np.ndarray):
        return argument
    array = Fenced(sw.MemoryDesc.of(argument), at_end).array
    array[...] = argument
    return array


def test_every_primitive_has_calls():
    assert set(SIZED_CALLS) == set(PUBLIC_PRIMITIVES)


@pytest.mark.parametrize("target", NATIVE, ids=str)
@pytest.mark.parametrize("fine", [False, True], ids=["usual blocks", "small blocks"])
def test_a_template_gives_the_bits_of_a_plan_for_the_size(target, fine, effort):
    random, checked = Random(str(target)), 0
    with finely_cut() if fine else sw.config():
        for make in SIZED_CALLS[target.primitive]:
            for turn in range((12 if target.sampled else 24) * effort):
                sizes = [random.choice([0, 1, 2, 3, *[random.randint(4, 70) for _ in range(16)]]) for _ in "mn"]
                function, args, kwargs = make(*sizes)
                args = [fenced(each, at_end=turn % 4 > 0) for each in args]
                if not target.accepts(function, *args, **kwargs):
                    continue
                with target.forced(num_threads=3):
                    got = function(*args, **kwargs)
                with target.forced(num_threads=1, verify=turn % 4 == 0):  # `prepare` plans for just these sizes
                    tensors = [each for each in args if hasattr(each, "shape")]
                    expected = sw.prepare(function, *args, **kwargs)(*tensors, *[2.0] * (function is sw.where))
                assert (got.shape, bits_of(got)) == (expected.shape, bits_of(expected)), (function.__name__, sizes)
                checked += 1
    assert checked


@pytest.mark.parametrize("primitive", PUBLIC_PRIMITIVES)
def test_a_new_size_seldom_needs_a_plan(primitive):
    random = Random(primitive)
    for make in SIZED_CALLS[primitive]:
        with counting_plans() as plans:
            for turn in range(160):
                if turn == 100:
                    plans.clear()
                function, args, kwargs = make(3 * random.randint(14, 30) + 1, random.randint(45, 90))
                function(*args, **kwargs)
        assert len(plans) <= 4, function.__name__


NUMBERED = {
    "alpha": lambda x, n: sw.gemm(x, x, x, alpha=n, beta=1 / n),
    "clip": lambda x, n: sw.clip(x, -n, n / 2),
    "one bound": lambda x, n: sw.clip(x, None, n),
    "whole bounds": lambda x, n: sw.clip(x.astype("int8"), -int(10 * n), 200),
    "slope": lambda x, n: sw.leaky_relu(x.astype("float64"), n),
    "eps": lambda x, n: sw.rms_norm(x, eps=n),
    "scale": lambda x, n: sw.attention(x, x, x, scale=n),
    "out_scale": lambda x, n: sw.matmul(x, x, out_dtype="int8", out_scale=n),
    "post-ops": lambda x, n: sw.matmul(x, x, post_ops=[post.clip(-n, 9), post.add(n), post.hardsigmoid(n / 9, 0.5)]),
}


@pytest.mark.parametrize("call", NUMBERED.values(), ids=NUMBERED)
def test_a_new_number_needs_no_plan(call):
    x = integers((9, 9))
    for number in (1.25, 1.5, 1.75):
        call(x, number)
    with counting_plans() as plans:
        for number in np.linspace(2, 3, 7).tolist():
            np.testing.assert_allclose(call(x, number), on_reference(call, x, number), 1e-5, 1e-5, strict=True)
    assert not plans


def test_numbers_that_change_the_steps_or_the_types_are_not_mistaken_for_others():
    x, nan = integers((9, 9)), np.full((9, 9), np.nan, "float32")
    for alpha, beta in [(2.0, 3.0), (3.0, 2.0), (1.0, 2.0), (2.0, 1.0), (4, 5), (2**63, 1.0), (float("inf"), 2.0)]:
        assert_same(sw.gemm(x, x, x, alpha=alpha, beta=beta), on_reference(sw.gemm, x, x, x, alpha=alpha, beta=beta))
    assert_same(sw.gemm(x, x, nan, alpha=2.0, beta=0.0), 2 * x @ x)
    for bounds in [(0, 1), (-1, 2), (-1.0, 2), (-(2**62), 2**63), (-300, 300), (2, 1), (float("nan"), 1.0), (0.5, 1.0)]:
        for values in (x, x.astype("int8"), x.astype("int64")):
            assert_same(sw.clip(values, *bounds), on_reference(sw.clip, values, *bounds), str(bounds))
    for eps in (0.5, 0.25, 0.125):
        sw.layer_norm(x, eps=eps)
    with pytest.raises(ValueError, match="eps must be finite and at least 0"):
        sw.layer_norm(x, eps=-1.0)


def test_a_whole_number_is_not_read_as_the_float_that_it_equals():
    x, g = np.ones((2, 2), "float32"), sw.Graph()
    for alpha in (2.0, 2, 2, 3, 3.0, np.int8(3), True):
        assert_same(sw.gemm(x, x, x, alpha=alpha, beta=alpha), x * 3 * int(alpha))
    y = g.input(0, "float32", (None, 2))
    run = g.compile([sw.gemm(each, x, alpha=alpha) for each, alpha in ((y, 2.0), (sw.abs(y), 2))])
    for rows in (2, 2, 5):
        assert [each.tolist() for each in run(np.ones((rows, 2), "float32"))] == [[[4, 4]] * rows] * 2


def test_a_template_leaves_bad_calls_to_the_checks():
    a, b = reals((50, 8)), reals((8, 8))
    for rows in range(10, 20):
        sw.add(a[:rows], a[:rows], out=a[25:][:rows]), sw.matmul(a[:rows], b)
    with pytest.raises(ValueError, match="do not broadcast"):
        sw.add(a[:21], a[:22], out=a[25:][:21])
    with pytest.raises(ValueError, match="inner dims 7 and 8 differ"):
        sw.matmul(a[:21, :7], b)
    expected = 2 * a[:23]
    assert_same(sw.add(a[:23], a[:23], out=a[1:24]), expected)
    assert sw.explain(sw.matmul, np.broadcast_to(a[0], (24, 8)), b).chosen == "ref:any"


def test_threads_share_a_template_at_different_sizes():
    a, b = integers((900, 64)), integers((64, 64), seed=1)
    expected = a @ b

    def work(seed):
        random = Random(seed)
        for rows in [random.randint(0, 900) for _ in range(300)]:
            assert_same(sw.matmul(a[:rows], b), expected[:rows])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_the_log_and_verification_see_the_real_sizes(log):
    a, b = reals((99, 24)), reals((24, 24))
    with sw.config(verbose="profile", verify=True):
        for rows in (90, 91, 92):
            sw.matmul(a[:rows], b)
    rows = [line.split(",") for line in log()]
    assert [row[-2] for row in rows if row[3] == "exec"] == [f"{size}x24:24x24" for size in (90, 91, 92)]
    assert rows[-2][3] == "create:cache_hit"


def test_the_plan_caches_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(execution, "PLAN_CACHE_BYTES", 1 << 20)
    x = integers((1, 1, 4000))

    def filter_with_many_lengths():
        for taps in range(2000, 2060):
            assert sw.conv(x, np.ones((1, 1, taps), "float32"))[0, 0, 0] == x[..., :taps].sum()

    with sw.config(impls="-jit:fft"):  # whose plans are small
        sw.conv(x, x[..., :1999]), sw.conv(x, x[..., :1998])
        assert retained(filter_with_many_lengths) < 3 << 20


# Dims of None


@pytest.mark.parametrize("impls", ["", "ref"])
def test_a_prepared_primitive_takes_any_size_for_none(impls):
    w, bias = sw.constant(reals((64, 24))), reals((24,))
    with sw.config(impls=impls):
        layer = sw.prepare(sw.matmul, sw.MemoryDesc((None, 64), "float32"), w, bias, post_ops=[post.clip(0, 2.5)])
        assert layer.impl == sw.explain(sw.matmul, sw.MemoryDesc((None, 64), "float32"), w).chosen
        for each in (layer, layer, pickle.loads(pickle.dumps(layer))):
            for rows in (5, 0, 1, 300, 64, 2):
                x, out = reals((rows, 64)), np.empty((rows, 24), "float32")
                assert_same(each(x, w, bias), sw.matmul(x, w, bias, post_ops=[post.clip(0, 2.5)]))
                assert each(x, w, bias, out=out) is out
                assert_same(out, each(x, w, bias))


def test_a_prepared_primitive_plans_once_for_a_range_of_sizes():
    layer = sw.prepare(sw.layer_norm, sw.MemoryDesc((None, None), "float32"))
    layer(reals((300, 200)))
    with counting_plans() as plans:
        for size in range(201, 220):
            np.testing.assert_allclose(layer(x := reals((size + 150, size))), on_reference(sw.layer_norm, x), 0, 1e-5)
    assert not plans


def test_what_is_not_none_must_still_match():
    x = reals((40, 16))
    add = sw.prepare(sw.add, *[sw.MemoryDesc((None, 8), "float32")] * 2)
    for rows in (30, 31):
        sw.add(x[:rows], x[:rows]), add(x[:rows, :8].copy(), x[:rows, 8:].copy())
    for wrong in (x, x[:, :8], x[:, :8].astype("float64"), x[0, :8]):
        with pytest.raises(ValueError, match=r"prepared for MemoryDesc\(\(None, 8\), 'float32', strides=\(8, 1\)\)"):
            add(wrong, wrong)
    with pytest.raises(ValueError, match="do not broadcast"):
        add(x[:3, :8].copy(), x[:4, :8].copy())
    with pytest.raises(ValueError, match=r"no sizes for the dims that are None .* inner dims 8 and 40 differ"):
        sw.prepare(sw.matmul, sw.MemoryDesc((None, 8), "float32"), x)


def test_a_declared_stride_is_required_whatever_ran_before():
    negate, x = sw.prepare(sw.negative, sw.MemoryDesc((4, None), "float32", (64, 1))), reals((4, 64))
    for columns in (64, 10):
        assert_same(negate(x[:, :columns]), -x[:, :columns])
    with pytest.raises(ValueError, match="was prepared for"):
        negate(x[:, :10].copy())


def test_none_stands_for_image_sizes_channels_strides_and_the_sizes_of_out():
    w = sw.constant(integers((4, 3, 3, 3)))
    any_image, any_layout = sw.MemoryDesc([None] * 4, "float32"), sw.MemoryDesc([None] * 4, "float32", [None] * 4)
    out = sw.MemoryDesc((None, 4, None, None), "float64")
    planar, either = [sw.prepare(sw.conv, desc, w, stride=2, out=out) for desc in (any_image, any_layout)]
    for shape in [(1, 3, 9, 12), (2, 3, 20, 7), (1, 3, 3, 3)]:
        x = integers(shape)
        expected = on_reference(sw.conv, x, w, stride=2).astype("float64")
        assert_same(planar(x, w), expected)
        assert_same(either(channels_last(x), w, out=np.empty(expected.shape)), expected)
    with pytest.raises(ValueError, match="was prepared for"):
        planar(channels_last(integers((2, 3, 8, 8))), w)
    assert pickle.loads(pickle.dumps(out)) == out != sw.MemoryDesc((2, 4, 2, 2), "float64")
    assert out.strides == (None, None, None, 1)


@pytest.mark.parametrize(
    ("function", "shapes", "options"),
    [
        (sw.conv, [(1, 6, 5, 5), (4, 3, 2, 2)], {"groups": 2}),
        (sw.max_pool, [(1, 1, 2100)], {"kernel": 2000}),
        (sw.relu, [(2, 1, 3, 2, 1, 4)], {}),
        (sw.matmul, [(5, 16), (16, 8)], {"out": sw.MemoryDesc((5, 8), "float32")}),
    ],
)
def test_open_sizes_may_be_tied_to_attributes_and_to_out(function, shapes, options):
    prepared = sw.prepare(function, *[sw.MemoryDesc([None] * len(each), "float32") for each in shapes], **options)
    operands, attributes = list(map(integers, shapes)), {k: v for k, v in options.items() if k != "out"}
    assert_same(prepared(*operands), on_reference(function, *operands, **attributes))
