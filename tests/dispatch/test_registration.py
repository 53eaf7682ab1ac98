"""Users' own implementations, through `sw.register`."""

import json
import pickle
import re
import runpy

import numba
import numpy as np
import pytest
from helpers import BFLOAT16, FORWARD_FUNCTIONS, ROOT, assert_same, integers, on_reference, reals, usual_dtype

import stridewise as sw
from stridewise import post
from stridewise.cli import main
from stridewise.dispatch import settings

A, B, BIAS = integers((5, 7)), integers((7, 9), seed=1), integers((9,), seed=2)


@pytest.fixture(autouse=True)
def _nothing_left_registered():
    yield
    settings.change_registry(lambda _: ())


def blas(a, b, bias):
    return a @ b if bias is None else a @ b + bias


def chosen(function, *args, **kwargs):
    return sw.explain(function, *args, **kwargs).chosen


def test_it_is_first_until_it_is_removed():
    before, calls = sw.implementations("matmul"), []
    for _ in range(3):  # which leaves shortcuts behind
        sw.matmul(A, B)
    handle = sw.register("matmul", "mine:blas", lambda a, b: calls.append(1) or a @ b)
    assert sw.implementations("matmul") == ["mine:blas", *before]
    for _ in range(3):
        assert_same(sw.matmul(A, B), A @ B)
    prepared = sw.prepare(sw.matmul, A, B)
    handle.remove(), handle.remove()
    sw.matmul(A, B)
    assert (len(calls), sw.implementations("matmul"), prepared.impl) == (3, before, "mine:blas")
    assert pickle.loads(pickle.dumps(prepared)).impl != "mine:blas"


@pytest.mark.parametrize(
    "options",
    [
        {"post_ops": [post.add(BIAS), post.relu(), post.subtract(2, reverse=True)]},
        {"post_ops": [post.greater(sw.constant(BIAS))]},
        {"out_dtype": "int8", "out_scale": 0.25, "out_zero_point": 3, "post_ops": [post.multiply(BIAS)]},
        {"out": np.empty((9, 5)).T},
    ],
)
def test_the_library_applies_post_ops_and_stores(options):
    expected = on_reference(sw.matmul, A, B, BIAS, **options).copy()
    with sw.register("matmul", "mine:blas", blas), sw.config(verify=True, impls="mine"):
        assert_same(sw.matmul(A, B, BIAS, **options), expected)
        assert_same(sw.matmul(A[0], B, post_ops=[post.add(BIAS)]), A[0] @ B + BIAS)


def test_the_result_never_shares_what_run_returned():
    x = integers((6, 6))
    with (
        sw.register("reorder", "mine:view", lambda x, layout, dtype: x),
        sw.register("relu", "mine:turn", lambda x: x.T),
    ):
        assert not np.may_share_memory(sw.reorder(x), x)
        expected = x.T.copy()
        assert_same(sw.relu(x, out=x), expected)


def test_a_decline_is_explained_and_logged(log):
    def decline(a, b):
        assert type(a) is type(b) is sw.MemoryDesc
        return "too few rows, by far" if a.shape[0] < 6 else None

    with sw.register("matmul", "mine:blas", blas, decline), sw.config(verbose="dispatch,profile_exec"):
        assert sw.explain(sw.matmul, A, B).declined["mine:blas"] == "too few rows, by far"
        sw.matmul(A, B), sw.matmul(B.T, A.T)
    lines = [line for line in log() if ",mine:blas," in line]
    assert [line.split(",")[3] for line in lines] == ["create:dispatch", "exec"]
    assert lines[0].endswith(",too few rows; by far")


def test_it_is_asked_about_every_size():
    rows, graph = [], sw.Graph()
    run = graph.compile(sw.relu(sw.matmul(graph.input(0, "float32", ("rows", 7)), B)))
    layers = [lambda a: sw.matmul(a, B, post_ops=[post.relu()]), run]
    with sw.register(
        "matmul", "mine:five", lambda a, b: rows.append(len(a)) or a @ b, lambda a: None if a.shape[0] == 5 else "no"
    ):
        for layer in layers:
            for count in (2, 3, 4, 5, 6, 5):
                a = integers((count, 7))
                assert_same(layer(a), np.maximum(a @ B, 0))
        assert [step.impl for step in run.explain(A).partitions[0].steps] == ["mine:five"]
    assert rows[:4] == [5] * 4


def test_calls_that_run_could_not_hear_are_declined():
    x = integers((1, 4, 6, 6))
    sw.register("matmul", "mine:bare", lambda a, b: a @ b, lambda a, b, bias: None)
    sw.register("softmax", "mine:rows", lambda x: x)
    sw.register("add", "mine:add", lambda a, b: a + b)
    sw.register("conv", "mine:plain", lambda x, w: x)
    for reason, function, args, kwargs in [
        ("run takes no bias", sw.matmul, (A, B, BIAS), {}),
        ("matmul has no alpha or beta", sw.gemm, (A, B), {"alpha": 2}),
        ("quantized operands", sw.matmul, (A, sw.Quantized(B.astype("int8"), 0.5)), {}),
        ("run takes no axis", sw.softmax, (A, 0), {}),
        ("it is for softmax, not log_softmax", sw.log_softmax, (A,), {}),
        ("it is for add, not multiply", sw.multiply, (A, A), {}),
        ("run takes no padding", sw.conv, (x, x), {"padding": (0, 1)}),
    ]:
        assert next(iter(sw.explain(function, *args, **kwargs).declined.values())) == reason
    assert chosen(sw.conv, x, x, padding=(0, 0), stride=[1, 1]) == "mine:plain"
    assert chosen(sw.binary, "add", A, 1) == "mine:add"


def test_gemm_and_matmul_serve_each_other():
    with sw.register("matmul", "mine:blas", blas), sw.config(impls="mine"):
        assert_same(sw.gemm(A.T, B.T, BIAS, trans_a=True, trans_b=True), A @ B + BIAS)
        assert_same(sw.gemm(A, B, BIAS * np.nan, beta=0), A @ B)
    with sw.register("gemm", "mine:blas", lambda a, b, c, alpha: alpha * a @ b + c), sw.config(impls="mine"):
        assert_same(sw.matmul(A, B, BIAS), A @ B + BIAS)


def test_a_whole_list_gets_the_function_as_op():
    seen = []

    def run(op, **keywords):
        seen.append((op, keywords.keys() - {"x"}))
        return getattr(sw, op)(**keywords)  # which goes to the others, though they are not allowed

    with sw.register("eltwise", "mine:all", run), sw.config(impls="mine", verify=True):
        assert_same(sw.clip(A, -1, 2), A.clip(-1, 2))
        sw.tanh(A)
    assert seen == [("clip", {"low", "high"}), ("tanh", set())]


@pytest.mark.parametrize("function", FORWARD_FUNCTIONS, ids=lambda function: function.__name__)
def test_every_function_gets_the_keywords_of_the_schema(function):
    name, seen = function.__name__, {}
    entry = sw.schema()["operators"][name]
    values = {"op": "add" if name == "binary" else "sum", "kernel": 2, "groups": 1, "axis": 1, "size": 3, "k": 1}
    call = {each["name"]: values[each["name"]] for each in entry["attributes"] if each["required"]}
    x = abs(reals((2, 2, 2, 2))).astype(usual_dtype(name))
    call |= {
        each["name"]: {"mean": x[0, 0, 0], "variance": x[0, 0, 0], "indices": x.argmax(0)}.get(each["name"], x)
        for each in entry["tensors"]
        if not each["optional"]
    }
    if name == "recurrence":
        call = {"x": x[0], "w_ih": x.reshape(8, 2), "w_hh": x.reshape(8, 2)}
    with sw.register(name, "mine:again", lambda **keywords: seen.update(keywords) or function(**keywords)):
        with sw.config(impls="mine", verify=True):
            function(**call, post_ops=[post.multiply(3)])
    assert seen.keys() == {each["name"] for each in entry["tensors"] + entry["attributes"]} - {"out"}


def test_verification_finds_a_wrong_one():
    with sw.register("matmul", "mine:off", lambda a, b: a @ b + 0.01), sw.config(verify=True):
        with pytest.raises(sw.VerificationError, match="STRIDEWISE_IMPLS_MATMUL=-mine:off"):
            sw.matmul(A, B)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_a_16_bit_result_may_be_rounded_before_the_post_ops(dtype):
    a, b, cancelling = reals((8, 16), dtype), reals((16, 8), dtype, seed=1), reals((8, 8), dtype, seed=2)

    def rounded(a, b):
        return (a.astype("float32") @ b.astype("float32")).astype(dtype)

    with sw.config(verify=True):
        with sw.register("matmul", "mine:rounded", rounded):
            sw.matmul(a, b, post_ops=[post.add(cancelling)]), sw.matmul(a, b, out_dtype="float32")
        with sw.register("matmul", "mine:off", lambda a, b: rounded(a, b).astype("float32") * 1.03):
            with pytest.raises(sw.VerificationError):
                sw.matmul(a, b, post_ops=[post.add(cancelling)])


def test_the_float16_result_of_a_function_of_bytes_may_be_rounded_too():
    with sw.register("layer_norm", "mine:again", lambda x: sw.layer_norm(x)), sw.config(verify=True):
        assert sw.explain(sw.layer_norm, A.astype("int8")).chosen == "mine:again"
        sw.layer_norm(A.astype("int8"), out=np.empty(A.shape, "float32"))


def test_a_reorder_may_convert_to_complex():
    with sw.register("reorder", "mine:cast", lambda x, dtype: x.astype(dtype)), sw.config(verify=True):
        assert sw.explain(sw.reorder, A, dtype="complex64").chosen == "mine:cast"
        assert_same(sw.reorder(A, dtype="complex64"), A.astype("complex64"))


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned None"),
        (A, r"shape \(5, 7\), but the result's is \(5, 9\)"),
        (A @ B * 1j, "complex64"),
        ("a", "result of mine:bad"),
    ],
)
def test_a_bad_result_is_refused_with_nothing_written(returned, message):
    out = np.full((5, 9), 7, "float32")
    with sw.register("matmul", "mine:bad", lambda a, b: returned), pytest.raises(sw.Error, match=message):
        sw.matmul(A, B, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("matmull", "mine:x", blas), "matmull"),
        *[
            (("matmul", name, blas), "mine:blas")
            for name in ("blas", "jit:x", "a:b,c", "a:*", "-a:b", "A:b", "a:b\n", 3)
        ],
        (("matmul", "mine:x", None), "run must be a function"),
        (("matmul", "mine:x", lambda x, y: x), "run needs 'x', but it is called with these keywords: a, b, bias"),
        (("matmul", "mine:x", lambda a, b, /: a), "by position"),
        (("matmul", "mine:x", blas, "no"), "decline must be a function"),
        (("gemm", "mine:taken", lambda a, b: a), "has a mine:taken already"),
    ],
)
def test_a_bad_registration_changes_nothing(arguments, message):
    sw.register("matmul", "mine:taken", blas)
    before = sw.implementations("matmul")
    with pytest.raises(sw.Error, match=message):
        sw.register(*arguments)
    assert sw.implementations("matmul") == before


def test_a_decline_must_give_a_reason():
    with sw.register("matmul", "mine:blas", blas, lambda a: True), pytest.raises(sw.Error, match="a reason or None"):
        sw.matmul(A, B)


@pytest.mark.parametrize(
    ("variables", "late", "first"),
    [
        ({"STRIDEWISE_IMPLS": "-mine"}, False, "jit"),
        ({"STRIDEWISE_IMPLS": "mine:blas"}, False, "mine"),
        ({"STRIDEWISE_IMPLS": "-mine:blas"}, True, "jit"),
        ({"STRIDEWISE_IMPLS_MATMUL": "ref,mine:*"}, True, "ref"),
        ({"STRIDEWISE_IMPLS_MATMUL": "mine:blas"}, True, "mine"),
    ],
)
def test_variables_toggle_it(environment, variables, late, first):
    environment(**variables)
    if late:
        sw.add(A, A)
    with sw.register("matmul", "mine:blas", blas):
        assert chosen(sw.matmul, A, B).partition(":")[0] == first


@pytest.mark.parametrize("patterns", ["mine:blas", "-jti:gemm", "-mine"])
def test_a_misspelt_pattern_is_still_refused(environment, patterns):
    environment(STRIDEWISE_IMPLS=patterns)
    with pytest.raises(sw.ConfigError, match="STRIDEWISE_IMPLS"):
        sw.add(A, A)


def test_compiled_callers_pass_it_over():
    with sw.register("matmul", "mine:off", lambda a, b: a @ b + 1):
        assert_same(numba.njit(lambda a, b: sw.matmul(a, b))(A, B), A @ B)


def test_the_command_checks_and_times_it(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # which also undoes the command's change
    file = tmp_path / "my kernels.py"
    file.write_text(
        "import stridewise as sw\n"
        "sw.register('matmul', 'mine:right', lambda a, b: a @ b)\n"
        "sw.register('matmul', 'mine:wrong', lambda a, b: a @ b * 1.01)\n"
    )
    assert (
        main(
            [
                "bench",
                "--check",
                "--json",
                "--seconds=0",
                "--import",
                str(file),
                "matmul",
                "--attr-post-ops=relu",
                "8x16:16x4",
            ]
        )
        == 1
    )
    found = re.findall(
        r'"implementation": "mine:(\w+)".*?"check": "(\w+)".*?"milliseconds": \d',
        json.dumps(json.loads(capsys.readouterr().out)),
    )
    assert found == [("wrong", "failed"), ("right", "passed")]
    for missing in ("no_such_module", "no_such_file.py", ".", ""):
        assert main(["info", "--import", missing]) == 2


def test_the_example(log):
    runpy.run_path(str(ROOT / "examples" / "own_kernel.py"), run_name="__main__")
    executed = [line.split(",")[6] for line in log() if ",exec," in line]
    assert executed[0] == "mine:rows" != executed[1]
