"""Which implementation is chosen, how that is explained, and what is kept between calls."""

import numpy as np
import pytest
from helpers import HOST_ISA, assert_same, f32, integers, is_vector_kernel, needs_vector_isa, run_python, view

import stridewise as sw
from stridewise.dispatch import eager, execution
from stridewise.dispatch.lists import LISTS


def desc(*shape, dtype="float32", order=None):
    array = (
        np.empty([shape[dim] for dim in order], dtype).transpose(np.argsort(order)) if order else np.empty(shape, dtype)
    )
    return sw.MemoryDesc.of(array)


@pytest.mark.parametrize("primitive", LISTS)
def test_lists_run_from_vector_kernels_to_the_reference(primitive):
    names = sw.implementations(primitive)
    portable = ["jit:numba"] * (primitive in ("binary", "matmul", "conv", "eltwise", "reorder")) + ["ref:any"]
    assert names[-len(portable) :] == portable
    assert len(set(names)) == len(names)
    assert all(is_vector_kernel(name) and name.count(":") == 2 for name in names[: -len(portable)])
    extensions = (
        {"avx512_bf16", "avx512_vnni", "avx2_vnni", "neon_bf16", "neon_i8mm", "neon_dot"}
        if primitive in ("matmul", "conv")
        else {"avx512_vnni", "avx2_vnni"}
        if primitive == "attention"
        else set()
    )
    assert {each.isa.name for each in LISTS[primitive]} == {"avx512", "avx2", "neon", "generic"} | extensions


def test_primitives_have_other_names():
    assert sw.implementations("GEMM") == sw.implementations("matmul")
    with sw.config(impls={"lstm": "ref", "correlate": "ref"}):
        assert sw.implementations("gru") == sw.implementations("rnn") == sw.implementations("conv") == ["ref:any"]
    assert sw.implementations("convolution") == sw.implementations("conv")
    with pytest.raises(sw.ConfigError, match="binary, matmul, conv"):
        sw.implementations("pool")


@needs_vector_isa
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("turned", [False, True])
def test_floats_in_usual_layouts_run_on_the_best_vector_isa(dtype, turned):
    def matrix(*shape):
        return desc(*shape, dtype=dtype, order=(1, 0) if turned else None)

    def image(*shape):
        return desc(*shape, dtype=dtype, order=(0, *range(2, len(shape)), 1) if turned else None)

    def plain(*shape):
        return desc(*shape, dtype=dtype)

    fused = {"post_ops": [sw.post.multiply(0.5), sw.post.gelu()]}
    calls = [
        (sw.add, (matrix(50, 70), plain(50, 70)), {}),
        (sw.less, (matrix(50, 70), plain(70)), {}),
        (sw.power, (matrix(50, 70), 2.5), fused),
        (sw.matmul, (matrix(50, 70), plain(70, 30), plain(30)), fused),
        (sw.matmul, (plain(70), matrix(70, 30)), {}),
        (sw.matmul, (plain(4, 1, 5, 7), plain(3, 7, 2)), {}),
        (sw.gemm, (matrix(70, 50), matrix(70, 30), matrix(50, 30)), {"trans_a": True, "alpha": 2, "beta": 3}),
        (sw.conv, (image(1, 3, 32, 32), plain(16, 3, 7, 7), plain(16)), {"stride": 2, "padding": 3} | fused),
        (sw.conv, (image(1, 64, 14, 14), plain(64, 64, 3, 3)), {"padding": 1}),
        (sw.conv, (image(1, 32, 14, 14), plain(32, 1, 3, 3)), {"groups": 32}),
        (sw.conv, (image(1, 6, 14, 14), plain(10, 3, 3, 3)), {"groups": 2, "dilation": 2}),
        (sw.conv, (image(2, 8, 100), plain(4, 8, 1)), {}),
        (sw.conv, (image(1, 2, 6, 6, 6), plain(4, 2, 3, 3, 3)), {}),
    ]
    for function, args, kwargs in calls:
        why = sw.explain(function, *args, **kwargs)
        assert why.chosen.endswith(f":{HOST_ISA.name}"), f"{function.__name__}{args}\n{why}"


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "complex64"])
def test_other_dtypes_are_compiled_too(dtype):
    x = desc(3, 3, 3, dtype=dtype)
    assert all(sw.explain(function, x, x).chosen.startswith("jit:") for function in (sw.add, sw.matmul, sw.conv))


def test_an_explanation_has_a_reason_for_each_implementation_before_the_chosen_one():
    why = sw.explain(sw.conv, desc(1, 4, 9, 9, dtype="complex64"), desc(4, 4, 3, 3, dtype="complex64"))
    names = sw.implementations("conv")
    assert [*why.declined, why.chosen] == names[: len(why.declined) + 1]
    rows = [row.split(None, 1) for row in str(why).splitlines()]
    assert rows == [*[[name, f"declined: {reason}"] for name, reason in why.declined.items()], [why.chosen, "chosen"]]


@pytest.mark.parametrize(("function", "primitive"), [(sw.gru, 'recurrence with cell="gru"'), (sw.top_k, "arg_top_k")])
def test_a_function_that_is_no_primitive_names_the_one_to_explain(function, primitive):
    with pytest.raises(TypeError, match=f"sw.{function.__name__} is no primitive; use sw.{primitive}"):
        sw.explain(function)


def test_explaining_compiles_nothing(tmp_path):
    code = """
        x = sw.MemoryDesc((1, 16, 9, 9), "float32")
        for function in (sw.add, sw.matmul, sw.conv):
            print(sw.explain(function, x, x, post_ops=[sw.post.gelu()]).chosen)
    """
    output = run_python(code, STRIDEWISE_CACHE_DIR=tmp_path / "cache", STRIDEWISE_JIT_DUMP=tmp_path / "dump")
    assert output.count("jit:") == 3
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_list_that_leaves_nothing_gives_every_reason():
    repeated, out = view(f32([1, 2]), (2, 3), (1, 0)), np.full((2, 3), 7, np.float32)
    declining = sw.implementations("binary")[:-1]
    with sw.config(impls="-ref"), pytest.raises(sw.NoImplementationError) as raised:
        sw.add(repeated, 1, out=out)
    reasons = dict(row.split(None, 1) for row in str(raised.value).splitlines()[1:])
    assert [reasons[name] for name in declining] == ["zero stride on dim 1 of src0"] * len(declining)
    assert reasons["ref:any"] == "turned off by impls=-ref"
    assert (out == 7).all()


def test_a_warm_call_follows_a_change_of_settings():
    x = integers((3, 3))
    sw.add(x, x), sw.add(x, x)
    with sw.config(impls="-jit,-ref"), pytest.raises(sw.NoImplementationError):
        sw.add(x, x)


def test_the_plan_cache_is_bounded():
    x = integers((execution.PLAN_CACHE_SIZE + 100,))
    for size in [*range(2, len(x)), 2]:
        assert_same(sw.add(x[:size], x[:size]), 2 * x[:size])
        sw.prepare(sw.negative, x[:size])
    assert len(execution._executables) == len(eager._shortcuts) == execution.PLAN_CACHE_SIZE


def test_a_warm_call_skips_validation_and_logging(monkeypatch):
    x, w = integers((1, 4, 4)), sw.constant(integers((4, 4, 4)))

    def calls():
        return [sw.add(x, x), sw.add(x, 2.0), sw.matmul(x, w), sw.conv(x, w, post_ops=[sw.post.relu()])]

    expected = calls()
    monkeypatch.delattr(eager, "_run_checked")
    for got, first in zip(calls(), expected):
        assert_same(got, first)


@needs_vector_isa
def test_a_thousand_sizes_of_matmul_compile_a_bounded_set_of_kernels(tmp_path):
    code = """
        import os
        generator, ones = np.random.default_rng(0), np.ones(200 * 200, np.float32)
        for half in range(2):
            for rows, depth, columns in generator.integers(1, 200, (500, 3)):
                a, b = ones[: rows * depth].reshape(rows, depth), ones[: depth * columns].reshape(depth, columns)
                assert (sw.matmul(a, b) == depth).all()
            print(sum(name.endswith(".ll") for name in os.listdir(os.environ["STRIDEWISE_JIT_DUMP"])))
    """
    halfway, finally_ = map(int, run_python(code, STRIDEWISE_JIT_DUMP=tmp_path).split())
    assert 0 < finally_ <= 100
    assert finally_ - halfway <= 15
