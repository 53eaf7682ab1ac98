"""The modes that let products round their factors: how accurate they are, what an outlier spoils, and who is picked."""

import re
from unittest import mock

import numpy as np
import pytest
from command_line import stridewise
from helpers import TARGETS, assembly_for, channels_last, needs_vector_isa, on_reference, planned_kernels, reals

import stridewise as sw
from stridewise import reference
from stridewise.dispatch.lists import LISTS
from stridewise.dispatch.selection import select
from stridewise.dispatch.settings import current
from stridewise.jit import isa
from stridewise.jit.contraction.tile import Tile

_NATIVE = [each for each in TARGETS if re.search("(?<!dequant)_int16:", str(each)) and not each.emulated]
INT16 = [each for each in _NATIVE if each.implementation.isa is _NATIVE[0].implementation.isa]
"""On the best ISA. The battery holds the others to the same bounds."""
PRODUCTS = [each for each in INT16 if each.primitive != "attention"]
ATTENTION = [each for each in INT16 if each.primitive == "attention"]
needs_int16 = pytest.mark.skipif(not INT16, reason="this CPU has no int16 kernels")
DEPTH = 600


def operands_for(target):
    """A and B with K on axis 1, and a function that multiplies them to a result with B's columns on that axis."""
    if target.primitive == "matmul":
        return reals((24, DEPTH)), reals((40, DEPTH), seed=1), lambda a, b: sw.matmul(a, b.T)
    side = 1 if "pointwise" in target.implementation.name else 3
    x, w = channels_last(reals((1, DEPTH, 10, 10))), reals((40, DEPTH, side, side), seed=1)
    return x, w, lambda x, w: sw.conv(x, w, padding=side // 2)


def along_depth(array, scales):
    return (array * np.reshape(scales, (-1, *[1] * (array.ndim - 2)))).astype(np.float32)


def with_float16s_digits(values):
    fraction, exponent = np.frexp(values.astype(np.float64))
    return np.ldexp(fraction.astype(np.float16).astype(np.float64), exponent)


def spread(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


_WIDE = 10 ** np.random.default_rng(0).uniform(-15, 15, DEPTH)
_ONE = np.where(np.arange(DEPTH) == 7, 1e6, 1)
SCALES = {
    "ordinary": (1, 1),
    "huge by tiny": (1e37, 1e-37),
    "tiny by huge": (1e-37, 1e37),
    "subnormal": (1e-39, 1e30),
    "tiny result": (1e-18, 1e-18),
    "huge result": (1e18, 1e18),
    "columns that rows make up for": (_WIDE, 1 / _WIDE),
    "one loud column on a quiet row": (_ONE, 1 / _ONE),
}


@pytest.mark.parametrize("target", PRODUCTS, ids=str)
def test_int16_is_about_as_accurate_as_float16_at_any_magnitude(target):
    a, b, multiply = operands_for(target)
    for name, scales in SCALES.items():
        pair = list(map(along_depth, (a, b), scales))
        exact = on_reference(multiply, *[each.astype(np.float64) for each in pair])
        halves = on_reference(multiply, *map(with_float16s_digits, pair))
        with target.forced(verify=True):
            assert spread(multiply(*pair) - exact) < 1.5 * spread(halves - exact), name


@pytest.mark.parametrize("target", PRODUCTS, ids=str)
@pytest.mark.parametrize("side", [0, 1])
def test_an_outlier_spoils_only_what_depends_on_it(target, side):
    *pair, multiply = operands_for(target)
    clean = on_reference(multiply, *pair)
    for outlier in (1e9, -3e38, np.inf, np.nan):
        pair[side][(0, 5, 1, 1)[: pair[side].ndim] if pair[side].shape[-1] > 1 else (0, 5)] = outlier
        expected = on_reference(multiply, *pair)
        with target.forced(verify=True):
            got = multiply(*pair)
        apart, infinite = expected == clean, np.isinf(expected)
        if side and target.primitive == "conv":  # over padding, a weight still coarsens the rest of its filter
            apart[:, 0] = False
        assert apart.mean() > 0.8
        np.testing.assert_allclose(got[apart], clean[apart], rtol=0, atol=3e-3 * spread(clean))
        assert np.isnan(got[np.isnan(expected)]).all()
        assert (np.isnan(got) | (got == expected))[infinite].all()


@pytest.mark.parametrize("target", [each for each in _NATIVE if each.primitive == "matmul"], ids=str)
def test_parallel_factors_do_not_overflow_the_integer_sum(target):
    rows = np.abs(reals((64, 512))) ** np.linspace(0, 12, 64, dtype=np.float32)[:, None]
    rows[1], rows[2, 2:] = 1, 0
    others = reals((512, 40))  # these keep the gains alike, so the factors stay parallel
    for sign in (1, -1):
        with target.forced(verify=True):
            got = [sw.matmul(row[None], np.c_[sign * row, others])[0, 0] for row in rows]
        np.testing.assert_allclose(got, sign * np.square(rows, dtype=np.float64).sum(axis=1), rtol=1e-3)


@pytest.mark.parametrize("target", ATTENTION, ids=str)
def test_attention_is_accurate_and_deaf_to_masked_keys(target):
    q, k, v = reals((3, 2, DEPTH, 40))
    mask = np.arange(DEPTH) != 9
    spoilt = [np.where(mask[:, None], k, np.float32(np.nan)), np.where(mask[:, None], v, np.float32(1e30))]
    for given, kwargs in (((k, v), {}), (spoilt, {"mask": mask})):
        exact = on_reference(sw.attention, q, k, v, **kwargs)
        halves = on_reference(sw.attention, *map(with_float16s_digits, (q, k, v)), **kwargs)
        with target.forced(verify=True):
            assert spread(sw.attention(q, *given, **kwargs) - exact) < 1.5 * spread(halves - exact)


@pytest.mark.parametrize("target", INT16, ids=str)
def test_the_bound_refuses_a_coarser_result(target):
    if target.primitive == "attention":
        function, tensors = sw.attention, list(reals((3, 2, 40, 16)))
    else:
        function, tensors = (sw.conv, [reals((1, 8, 9, 9)), reals((8, 8, 3, 3))])
        function, tensors = (
            (sw.matmul, [reals((9, 16)), reals((16, 9))]) if target.primitive == "matmul" else (function, tensors)
        )
    problem = on_reference(sw.prepare, function, *tensors)._executable.problem
    coarse = on_reference(function, *[np.round(each * 16) / 16 for each in tensors])
    assert reference.compare(problem, tensors, coarse, target.implementation.liberties)


@pytest.mark.parametrize("target", PRODUCTS, ids=str)
def test_the_bound_of_a_long_sum_refuses_a_quarter_of_the_spread(target):
    *tensors, multiply = operands_for(target)
    function, kwargs = (
        (sw.conv, {"padding": tensors[1].shape[-1] // 2}) if target.primitive == "conv" else (sw.matmul, {})
    )
    exact = on_reference(multiply, *tensors)
    tensors[1] = tensors[1] if kwargs else tensors[1].T
    problem = on_reference(sw.prepare, function, *tensors, **kwargs)._executable.problem
    assert not reference.compare(problem, tensors, exact, target.implementation.liberties)
    assert reference.compare(problem, tensors, exact + np.float32(spread(exact) / 4), target.implementation.liberties)


def test_a_product_of_floats_is_not_told_to_allow_int8():
    assert "fpmath" not in str(sw.explain(sw.matmul, reals((8, 8)), reals((8, 8))))


def test_the_default_is_strict_and_a_mode_only_adds_candidates():
    lists = []
    for mode in (None, "strict", " Fast", "bf16"):
        with sw.config(fpmath=mode):
            lists.append(set(sw.implementations("conv")))
    assert lists[0] == lists[1] <= lists[2] <= lists[3]
    assert not any("16:" in name for name in lists[0]) and not any("bfloat16" in name for name in lists[2])
    with pytest.raises(sw.ConfigError, match=r"fpmath.*'tf32'.*strict, fast, bf16"):
        sw.set_config(fpmath="tf32")


@needs_int16
def test_the_mode_is_logged_and_replayed(capsys):
    a, b, name = reals((64, 256)), sw.constant(reals((256, 256))), INT16[0].implementation.name
    with sw.config(impls={"matmul": name}), pytest.raises(sw.NoImplementationError, match="needs fpmath=fast"):
        sw.matmul(a, b)
    with sw.config(impls={"matmul": name}, fpmath="fast"):
        prepared = sw.prepare(sw.matmul, a, b)
        assert stridewise("info", "--json").document["fpmath"] == "fast"
    with sw.config(verbose=1):
        prepared(a, b)
    line = capsys.readouterr().out.splitlines()[-1]
    assert f",{name}," in line and "attr-fpmath:fast" in line
    (problem,) = stridewise("check", "--json", line).document["problems"]
    assert {each["implementation"]: each["check"] for each in problem["trials"]}[name] == "passed"


@needs_int16
def test_a_graph_follows_the_mode_of_each_run():
    g, a = sw.Graph(), reals((64, 256))
    compiled = g.compile(sw.matmul(g.input(0, "float32", a.shape), reals((256, 256), seed=1)))
    strict = compiled(a)
    with sw.config(fpmath="fast", impls={"matmul": "jit:gemm_int16"}):
        assert 1e-5 < spread(compiled(a) - strict) / spread(strict) < 5e-4
    np.testing.assert_array_equal(compiled(a), strict)


@needs_vector_isa
@pytest.mark.parametrize(
    ("cpu", "ceiling", "rows", "expected"),
    [
        ("znver3", "avx2", 128, "gemm_int16"),
        ("skylake", "avx2", 128, "gemm_int16"),
        ("znver1", "avx2", 128, "gemm"),
        ("haswell", "avx2", 128, "gemm"),
        ("znver1", "avx2", 1, "gemm_int16"),  # half the weights to read
        ("skylake-avx512", "avx512", 128, "gemm"),
        ("cascadelake", "avx512_vnni", 128, "gemm_int16"),
    ],
)
def test_a_mode_rounds_only_where_the_cpu_gains(cpu, ceiling, rows, expected):
    weights = sw.constant(np.ones((2048, 2048), np.float32))
    executable = on_reference(sw.prepare, sw.matmul, sw.MemoryDesc((rows, 2048), "float32"), weights)._executable
    x86 = [each for each in LISTS["matmul"] if each.isa.architecture == "x86_64"]
    listed = [each for each in x86 if each.isa.level <= isa.ISAS[ceiling].level and each.under("fast") is each]
    settings = mock.Mock(wraps=current(), candidates={"matmul": listed})
    with mock.patch.object(isa, "host_name", lambda: cpu):
        chosen = select(executable.signature, executable.problem, settings).implementation
    assert chosen.algorithm.name == expected


@pytest.mark.parametrize(
    ("name", "product"), [("avx2", "vpmaddwd"), ("avx2_vnni", "vpdpwssds"), ("avx512_vnni", "vpdpwssds")]
)
def test_the_int16_tile_spills_nothing(name, product):
    (implementation,) = (each for each in LISTS["matmul"] if each.name == f"jit:gemm_int16:{name}")
    kernels = planned_kernels(implementation, sw.matmul, *np.ones((2, 384, 384), np.float32))
    tile = max((each for each in kernels if isinstance(each, Tile)), key=lambda each: each.rows * each.vectors)
    blocks = re.split(r"\n\.LBB|\n\tj", assembly_for(tile, "x86_64-unknown-linux-gnu"))
    main = max(blocks, key=lambda block: block.count(product))
    assert main.count(product) == 4 * tile.rows * tile.vectors
    assert not re.search(r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d+", main)
