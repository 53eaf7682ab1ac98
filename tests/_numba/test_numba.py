"""Calls inside `numba.njit` against plain ones: the same bits, layouts and errors, and no Python once they are warm."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import itertools
import sys
import threading
import tomllib
import weakref
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import (
    C_LIBRARY,
    OPERATIONS,
    Fenced,
    assert_same,
    channels_last,
    f32,
    integers,
    needs_vector_isa,
    reals,
    run_python,
    view,
)
from numba.core.errors import TypingError

import stridewise as sw
from stridewise._guard import FORK_GUARD
from stridewise._numba import form, router, sites, table


@functools.cache
def _compiled(function, types):
    if function is sw.matmul:
        return numba.njit([types], nogil=True)(lambda out, a, b, bias: function(a, b, bias, out=out))
    return numba.njit([types], nogil=True)(lambda out, a, b, _: function(a, b, out=out))


def inside(function, a, b, bias=None, out=None):
    """The call from compiled code, which is compiled once for all layouts."""
    types = [numba.typeof(each) for each in (out, a, b, bias)]
    types = [t.copy(layout="A", readonly=i > 0) if isinstance(t, numba.types.Array) else t for i, t in enumerate(types)]
    return _compiled(function, tuple(types))(out, a, b, bias)


def assert_as_plain(function, *inputs):
    """Twice, since the first call may be run by Python."""
    expected = function(*inputs)
    for _ in range(2):
        got = inside(function, *inputs)
        assert_same(got, expected, str([sw.MemoryDesc.of(each) for each in inputs]))
        assert sw.MemoryDesc.of(got) == sw.MemoryDesc.of(expected)


@pytest.fixture
def visits(monkeypatch):
    """A list that grows whenever compiled code falls back on Python."""
    seen, original = [], sites.OpenFrame
    monkeypatch.setattr(sites, "OpenFrame", lambda *arguments: seen.append(1) or original(*arguments))
    return seen


@pytest.fixture
def set_config(environment):
    """`sw.set_config`, undone after the test for compiled callers too."""
    yield sw.set_config
    environment()
    sw.set_config()


@contextlib.contextmanager
def no_python(visits):
    visits.clear()
    yield
    assert not visits


def _layouts(array):
    spaced = np.repeat(array, 2, axis=-1)[..., ::2]
    return [array, np.asfortranarray(array), spaced, np.flip(np.flip(array).copy())]


# Values


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(8, 8, 8), (13, 7, 29), (1, 3, 1), (6, 40, 16), (7, 40, 16), (6, 40, 3), (12, 130, 16), (0, 3, 4), (6, 0, 16)],
)
def test_products_have_the_bits_of_plain_calls(rows, depth, columns):
    a, b = reals((rows, depth)), reals((depth, columns), seed=1)
    for left, right in zip(_layouts(a)[::-1] + [a], _layouts(b) + [b]):
        assert_as_plain(sw.matmul, left, right)


def test_rows_far_apart_keep_the_order_of_a_plan():
    assert_as_plain(sw.matmul, reals((6, 64)), reals((64, 1024))[:, :16])


@pytest.mark.parametrize(
    ("a", "b", "bias"), [((50,), (50,), ()), ((5,), (2, 5, 9), (2, 1)), ((2, 1, 3, 5), (4, 5, 9), (9,))]
)
def test_vectors_batches_and_bias(a, b, bias):
    assert_as_plain(sw.matmul, reals(a), reals(b, seed=1), reals(bias, seed=2))


@needs_vector_isa
def test_a_matrix_times_a_vector(visits):
    calls = [(reals((rows, n)), reals((n,), seed=1), reals((rows,))) for rows in (1, 2, 3, 4, 5, 19) for n in (3, 150)]
    inside(sw.matmul, *calls[0])
    with no_python(visits):
        for inputs in calls:
            assert_as_plain(sw.matmul, *inputs)


@pytest.mark.parametrize("dtypes", [("int64", "int64"), ("uint8", "int8"), ("complex128", "float64")])
def test_integer_and_mixed_products(dtypes):
    assert_as_plain(sw.matmul, reals((6, 9), dtypes[0]), reals((9, 16), dtypes[1], seed=1))


def test_every_binary_function():
    functions = ", ".join(f"sw.{name}(a, b)" for name in OPERATIONS)
    everything = eval(f"lambda a, b: ({functions}, sw.binary('Less', b=a, a=b))")
    a, b = f32([1.5, np.nan, -2, 0, np.inf] * 3), f32([1.5, 1, 3, 0, -1] * 3)
    for got, expected in zip(numba.njit(everything)(a, b), everything(a, b), strict=True):
        assert_same(got, expected)


def test_broadcasting_and_the_layout_of_a_new_result():
    a = reals((2, 3, 4, 5))
    for left, right in itertools.product(_layouts(a)[::2] + [a[:, :1]], [a, a[:1, :, :1], channels_last(a)]):
        assert_as_plain(sw.subtract, left, right)


def test_scalars_promote_as_in_numpy():
    def calls(x, small):
        return sw.add(x, 0.1), sw.subtract(3, small), sw.add(small, np.float32(2)), sw.add(1, 2.5), sw.add(x, 1j)

    arguments = reals((9,)), reals((9,), "int8")
    for got, expected in zip(numba.njit(calls)(*arguments), calls(*arguments), strict=True):
        assert_same(got, expected)


def test_values_that_no_kernel_takes():
    small = np.array([1, 2, 200], np.uint8)
    for bound in (2, 300, -1):
        assert_as_plain(sw.less, small, bound)
    with pytest.raises(OverflowError, match="300 is out of bounds for uint8"):
        inside(sw.add, small, 300)
    base = np.array([2, 3, 4])
    assert_as_plain(sw.power, base, base)
    with pytest.raises(ValueError, match="negative integer powers"):
        inside(sw.power, base, np.array([2, 3, -1]))


def assert_all_as_plain(calls, compiled, *arguments):
    for index, (got, expected) in enumerate(zip(compiled(*arguments), calls(*arguments), strict=True)):
        assert_same(got, expected, f"call {index} on shape {arguments[0].shape}")
        assert sw.MemoryDesc.of(got) == sw.MemoryDesc.of(expected)


@needs_vector_isa
def test_small_gemms_of_any_shape_and_numbers(visits):
    def calls(a, b, c, alpha, beta, swap):
        kept = c.copy()
        sw.gemm(a, b, kept, alpha=alpha, beta=beta, trans_b=True, out=kept)
        return kept, sw.gemm(b, b, c[:1, :1], beta=2, trans_a=swap, trans_b=not swap)

    compiled, numbers = numba.njit(calls), itertools.cycle([(0.3, -1.7), (1.0, 0.0), (-0.0, 1.0), (2.0, 1e-60)])
    compiled(*reals((3, 2, 2)), 1.0, 1.0, False)
    with no_python(visits):
        for (rows, depth, columns), (alpha, beta) in zip(itertools.product((1, 2, 7), (3, 17), (1, 3, 6, 20)), numbers):
            a, b, c = reals((rows, depth)), reals((columns, depth), seed=1), reals((rows, columns), seed=2)
            c[0, -1] = np.inf  # which only a beta of 0 leaves unread
            assert_all_as_plain(calls, compiled, a, b, c, alpha, beta, rows == 2)


@needs_vector_isa
def test_unary_functions_with_changing_numbers(visits):
    def calls(x, small, number, count):
        plain = sw.exp(x), sw.isnan(x), sw.gelu(x, "tanh"), sw.prelu(x, x[0]), sw.abs(small)
        return *plain, sw.clip(x, high=number), sw.hardsigmoid(x, count, number), sw.clip(small, count, 90)

    compiled, x, small = numba.njit(calls), reals((9, 11)), reals((40,), "int8")
    x[1, 1] = np.nan
    assert_all_as_plain(calls, compiled, x, small, 0.5, 1)
    with no_python(visits):
        for rows, number in ((1, -0.0), (2, 0.1), (7, -1e300)):
            assert_all_as_plain(calls, compiled, x[:rows], small[rows:], number, -rows)
    assert_all_as_plain(calls, compiled, x, small, 0.5, -1000)
    with pytest.raises(sw.Error, match="beta must be finite"):
        compiled(x, small, np.inf, 1)


def test_statistics():
    def calls(x, axis):
        whole = sw.reduce("sum", x), sw.reduce("mean", x), sw.reduce("l2", x, keepdims=True), sw.reduce("all", x)
        by_axis = sw.reduce("std", x, axis), sw.reduce("argmax", x, (axis, 1), keepdims=True)
        return *whole, *by_axis, sw.softmax(x), sw.log_softmax(x, axis)

    compiled = numba.njit(calls)
    for shape, axis in (((1, 1, 1), 0), ((2, 3, 5), -1), ((3, 1, 3), 0), ((7, 9, 40), 0), ((7, 9, 300), 2)):
        assert_all_as_plain(calls, compiled, reals(shape), axis)
    assert [each.ndim for each in compiled.nopython_signatures[0].return_type] == [0, 0, 3, 0, 2, 3, 3, 3]
    for axis, message in ((3, "axis 3 is out of range"), (-2, "twice")):
        with pytest.raises(sw.Error, match=message):
            compiled(reals((2, 3, 4)), axis)


@needs_vector_isa
def test_templates_serve_new_sizes_and_numbers_without_python(visits, set_config, log):
    def calls(x, bound):
        return sw.reduce("var", x, 1), sw.clip(x.T, -bound, bound), sw.leaky_relu(x.T, bound)

    compiled = numba.njit(calls)
    for shape in ((20, 30), (21, 31)):
        compiled(reals(shape), 1.0)
    with no_python(visits):
        for shape, bound in (((22, 35), 1.0), ((23, 36), 0.25), ((22, 35), 1.0), ((22, 35), -0.0)):
            assert_all_as_plain(calls, compiled, reals(shape), bound)
    with pytest.raises(sw.Error, match="alpha must be finite"):
        compiled(reals((22, 35)), np.inf)
    set_config(impls="ref")
    visits.clear()
    compiled(reals((22, 35)), 1.0), compiled(reals((22, 35)), 1.0)
    assert len(visits) >= 6
    set_config(impls="", verbose=1, verify=True)
    compiled(reals((22, 35)), 1.0)
    assert [line.split(",")[5] for line in log()] == ["reduction", "eltwise", "eltwise"]


def test_conv_geometry(visits):
    def calls(x, w, bias, stride, word, pads):
        return (
            sw.conv(x, w, bias, stride=stride, padding=((0, 1), 2), dilation=(1, 2), groups=2),
            sw.conv(x, w, padding="same", groups=2),
            sw.conv(x, w, 0.5, stride=[stride, 1], padding=word, groups=2),
            sw.conv(x, w, padding=[pads, pads], groups=2),
        )

    compiled, rest = numba.njit(calls), (reals((16, 2, 3, 3)), reals((16,)))
    x = channels_last(reals((2, 4, 7, 8)))
    for arguments in ((x, *rest, 1, "valid", (1, 1)), (x, *rest, 2, "same", (0, 1))):
        compiled(*arguments)
        with no_python(visits):
            results = compiled(*arguments)
        for got, expected in zip(results, calls(*arguments), strict=True):
            assert_same(got, expected)
            assert got.strides == expected.strides
    with pytest.raises(sw.Error, match="stride must be at least 1"):
        compiled(x, *rest, 0, "same", (0, 1))
    with pytest.raises(sw.Error, match="unknown padding"):
        compiled(x, *rest, 1, "full", (0, 1))


# Memory


def test_zero_strides_run_on_compiled_loops(visits, set_config, log):
    repeated, zeros = view(f32([1, 2, 3, 4, 5, 6]), (2, 3), (3, 0)), np.zeros((2, 3), np.float32)
    image = np.broadcast_to(f32([1, 2, 3]), (1, 2, 3))
    calls = (sw.add, repeated, zeros), (sw.matmul, repeated, repeated.T), (sw.conv, image, image[..., :2])
    for call in calls:
        assert_as_plain(*call)
        with no_python(visits):
            inside(*call)
    set_config(verbose=1)
    inside(*calls[0])
    assert [line.split(",")[6] for line in log()] == ["jit:numba"]


def test_a_field_of_a_packed_record():
    records = np.zeros(5000, [("tag", "u1"), ("value", "f4")])
    records["value"] = np.arange(5000)

    @numba.njit
    def double(records):
        sw.add(records.value, records.value, out=records.value)

    for size in (5000, 5000, 10):
        double(records[:size])
    assert_same(records["value"].copy(), f32(np.arange(5000) * np.where(np.arange(5000) < 10, 8, 4)))


@pytest.mark.parametrize("at_end", [False, True])
def test_small_kernels_touch_nothing_beyond_their_arrays(at_end):
    def fenced(shape, strides):
        each = Fenced(sw.MemoryDesc(shape, "float32", strides), at_end)
        each.array[...] = integers(shape, seed=sum(shape))
        return each

    for rows, columns in itertools.product((1, 2, 7, 11), (1, 3, 8, 15, 17, 35)):
        a, bias, out = fenced((rows, 3), None), fenced((columns,), None), fenced((rows, columns), (-columns - 1, 1))
        for b in (fenced((3, columns), None), fenced((3, columns), (1, 3))):
            assert inside(sw.matmul, a.array, b.array, bias.array, out=out.array) is out.array
            assert_same(out.array, a.array @ b.array + bias.array)
        inside(sw.add, a.array[:, -1:], bias.array[None], out=out.array)
        assert_same(out.array, a.array[:, -1:] + bias.array)
        assert out.gaps_are_intact()


@pytest.mark.parametrize(
    ("function", "a", "b", "out"),
    [
        (sw.matmul, np.s_[:8, :8], np.s_[:8, :8], np.s_[:8, :8]),
        (sw.matmul, np.s_[:8, :8], np.s_[8:, 8:], np.s_[11:3:-1, 4:12]),
        (sw.add, np.s_[:, :], np.s_[:, :], np.s_[:, :]),
        (sw.add, np.s_[:-1, :], np.s_[:-1, :], np.s_[1:, :]),
        (sw.add, np.s_[:1, :], np.s_[:, :], np.s_[:, :]),
    ],
)
def test_out_may_overlap_the_inputs(function, a, b, out, visits):
    apart = reals((2, 16, 16))
    inside(function, apart[0][a], apart[0][b], out=apart[1][out])  # so that the first route has no detour
    for _ in range(2):
        got, expected = reals((16, 16)), reals((16, 16))
        expected[out] = function(expected[a], expected[b])
        visits.clear()
        inside(function, got[a], got[b], out=got[out])
        assert_same(got, expected)
    assert not visits


def test_results_are_freed_and_so_is_that_of_a_failed_call():
    output = run_python(
        """
        import numba
        from numba.core.runtime import rtsys
        from stridewise._numba import sites

        @numba.njit
        def sums(x):
            for _ in range(3):
                sw.add(x, x)

        def fail(*_):
            raise KeyboardInterrupt

        sums(np.ones(4, "f4")), sums(np.ones(70000, "f4"))
        sites.execute = fail
        try:
            sums(np.ones(70001, "f4"))
        except KeyboardInterrupt:
            stats = rtsys.get_allocation_stats()
            print(stats.mi_alloc, stats.mi_alloc - stats.mi_free <= 1)  # Numba may keep that call's argument
        """,
        NUMBA_NRT_STATS=1,
    )
    assert output.split() == ["10", "True"]


# Errors


@pytest.mark.parametrize(
    ("function", "a", "b", "out"),
    [
        (sw.matmul, (2, 3), (4, 2), lambda out: out),
        (sw.matmul, (2, 3), (3, 3), lambda out: out),
        (sw.matmul, (2, 3), (3, 2), lambda out: view(out, (2, 2), (1, 1))),
        (sw.add, (2, 2), (2, 3), lambda out: out),
        (sw.add, (1, 2), (1, 2), lambda out: out),
        (sw.add, (2, 2), (2, 2), lambda out: view(out, (2, 2), (0, 1))),
    ],
)
def test_errors_are_those_of_plain_calls(function, a, b, out):
    a, b, out = reals(a), reals(b), out(np.zeros((2, 2), np.float32))
    with pytest.raises(sw.Error) as plain:
        function(a, b, out=out)
    with pytest.raises(plain.type) as compiled:
        inside(function, a, b, out=out)
    assert str(compiled.value) == str(plain.value)
    assert not out.any()


def test_compiled_code_can_catch_an_error():
    @numba.njit
    def fits(a):
        try:
            sw.matmul(a, a)
        except Exception:
            return False
        return True

    assert [fits(reals(shape)) for shape in ((2, 2), (2, 3), (3, 3))] == [True, False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, fixed: sw.conv(x, x), "x of rank 2 must have rank 3 to 5"),
        (lambda x, fixed: sw.matmul(x, x, out=x[0]), "out has rank 1 but the result has rank 2"),
        (lambda x, fixed: sw.divide(x, x, out=x), "not a same_kind cast"),
        (lambda x, fixed: sw.add(x, x, out=fixed), "out must be an array that can be written"),
        (lambda x, fixed: sw.add(x, x, x), "too many positional arguments"),
        (lambda x, fixed: sw.add(x, "1"), "b must be an array of numbers or a number"),
        (lambda x, fixed: sw.conv(x, x, stride=1.5), "stride must be made of integers"),
        (lambda x, fixed: sw.matmul(x, x, out_scale=2.0), "cannot pass out_scale"),
        (lambda x, fixed: sw.binary("plus", x, x), "unknown op 'plus'"),
        (lambda x, fixed: sw.reduce("sum", x, keepdims=x.size > 0), "keepdims must be a constant"),
        (lambda x, fixed: sw.reduce("sum", x, [0]), "axis must be an integer or a tuple of them"),
        (lambda x, fixed: sw.reduce("sum", x, (0, 1, 2)), "axis has 3 entries, but x has rank 2"),
        (lambda x, fixed: sw.softmax(x, None), "axis cannot be None"),
        (lambda x, fixed: sw.exp(x > 0), "float16 here, which Numba lacks"),
        (lambda x, fixed: sw.elu(x, x), "alpha must be a number"),
    ],
)
def test_wrong_types_are_refused_when_compiling(call, message):
    matrix = numba.int32[:, :]
    with pytest.raises(TypingError, match=message):
        numba.njit([(matrix, matrix.copy(readonly=True))])(call)


# Python's part


@needs_vector_isa
def test_new_small_shapes_need_no_python(visits):
    a = integers((40, 40))
    for function in (sw.matmul, sw.add):
        inside(function, a, a)
    with no_python(visits):
        for rows, depth, columns in itertools.product((1, 5, 12, 40), (1, 9, 33), (9, 16, 31, 40)):
            left, right = a[:rows, :depth], a[:depth, :columns]
            assert_same(inside(sw.matmul, left, right), left @ right)
            assert_same(inside(sw.add, left, left[:1]), left + left[:1])


def test_a_thread_works_while_another_holds_the_gil():
    pause, millisecond = (ctypes.CDLL("kernel32").Sleep, 1) if sys.platform == "win32" else (C_LIBRARY.usleep, 1000)
    pause.argtypes, pause.restype = [ctypes.c_uint], ctypes.c_int
    waiting, held, finished = range(3)

    @numba.njit(nogil=True)
    def work(flags, small, large):
        flags[waiting] = 1
        while not flags[held]:
            pause(millisecond)
        sw.matmul(small, small)
        sw.matmul(large, large, out=large)
        flags[finished] = 1

    @numba.njit
    def hold(flags):
        flags[held] = 1
        for _ in range(60_000):
            if not flags[finished]:
                pause(millisecond)
        return flags[finished]

    arrays, flags = (reals((8, 8)), np.eye(144, dtype=np.float32)), np.zeros(3, int)
    for function, arguments in ((work, arrays), (hold, ())):
        function(np.ones(3, int), *arguments)
    worker = threading.Thread(target=work, args=(flags, *arrays))
    worker.start()
    while not flags[waiting]:
        pause(millisecond)
    assert hold(flags)
    worker.join()


def test_prange_bodies(capfd):
    @numba.njit(parallel=True)
    def products(a, b, out, wrong):
        for i in numba.prange(len(a)):
            sw.matmul(sw.add(a[i], i), b[int(i == wrong) :], out=out[i])
            sw.subtract(out[i], sw.reduce("max", out[i], 1, keepdims=True), out=out[i])

    for depth in (8, 130):
        a, b, out = reals((6, 12, depth)), reals((depth, 16)), np.empty((6, 12, 16), np.float32)
        products(a, b, out, -1)
        expected = np.stack([sw.matmul(each + i, b) for i, each in enumerate(a)])
        assert_same(out, expected - expected.max(2, keepdims=True))
    # Numba raises an error of the thread that began the loop, and drops those of the others.
    try:
        products(a, b, out, 5)
        report = capfd.readouterr().err
    except SystemError as error:
        report = str(error.__cause__)
    assert "inner dims 130 and 129 differ" in report


@needs_vector_isa
def test_settings_of_the_process_apply_and_blocks_do_not(set_config, visits, log):
    a = reals((8, 8))
    inside(sw.matmul, a, a)
    with sw.config(impls="ref", verbose=1), no_python(visits):
        inside(sw.matmul, a, a)
    set_config(impls="ref", verbose=1)
    inside(sw.matmul, a, a), inside(sw.matmul, a, a)
    assert [line.split(",")[6] for line in log()] == ["ref:any"] * 2
    set_config(impls="", verbose=0)
    inside(sw.matmul, a, a)
    with no_python(visits):
        inside(sw.matmul, a, a)
    set_config(impls="jit:gemm")
    with pytest.raises(sw.NoImplementationError, match="zero stride"):
        inside(sw.matmul, np.broadcast_to(a[0], (8, 8)), a)


def test_the_table_is_bounded_and_keeps_a_route_that_is_being_followed():
    routes, alive = table.Table(), []

    def add(hash_):
        route = np.zeros(1, np.int64)
        routes.add(hash_, table.Kept(route, None))
        alive.append(weakref.ref(route))
        return route.ctypes.data

    routes.publish(routes.address, add(1))  # as a caller takes the first guard
    for hash_ in range(2, 100):  # all in one set
        add(hash_)
    gc.collect()
    assert alive[0]() is not None and sum(each() is not None for each in alive) == router.WAYS + 1
    routes.publish(routes.address, 0)
    add(100)
    assert alive[0]() is None


def test_a_route_that_the_router_made_is_freed_when_replaced(monkeypatch):
    routes, freed = table.Table(), []
    monkeypatch.setattr(table, "_free", freed.append)
    routes._slots[0] = 1, 4096
    routes.add(1, table.Kept(np.zeros(1, np.int64), None))
    assert freed == [4096]


def test_routes_can_be_replaced_while_threads_follow_them(monkeypatch):
    @numba.njit(nogil=True)
    def count(totals):
        for _ in range(2000):
            sw.add(totals, 1, out=totals)

    routes, added = sites._table(), []
    add = routes.add
    monkeypatch.setattr(routes, "add", lambda *arguments: (added.append(arguments), add(*arguments)))
    totals = np.zeros((3, 10002), np.float32)[:, ::2]
    count(totals[0])
    hash_, kept = added[0][0], added[0][1]._replace(route=added[0][1].route.copy())
    threads = [threading.Thread(target=count, args=(row,)) for row in totals[1:]]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        with FORK_GUARD:
            before = dict(routes._kept)
            add(hash_, kept._replace(route=kept.route.copy()))
            for address in before.keys() - routes._kept.keys():
                before[address].route[2:] = -1  # as freed memory might be: its programs lead nowhere
    assert (totals == 2000).all()


# Other processes


def test_a_cached_caller_works_in_the_next_process(tmp_path):
    (tmp_path / "cached_caller.py").write_text(
        "import numba, stridewise as sw\n"
        "@numba.njit(cache=True)\n"
        "def twice_squared(a):\n"
        "    return sw.add(sw.matmul(a, a), sw.matmul(a, a.T))\n"
    )
    code = f"""
        import importlib.metadata, sys
        assert "numba" not in sys.modules
        importlib.metadata.entry_points = importlib.metadata.EntryPoints  # none, as for a checkout on the path
        sys.path.insert(0, {str(tmp_path)!r})
        from cached_caller import twice_squared
        print(twice_squared(np.ones((8, 8), "f4"))[0, 0], len(twice_squared.stats.cache_hits))
        """
    assert [run_python(code).split() for _ in range(2)] == [["16.0", "0"], ["16.0", "1"]]


def test_a_caller_cached_by_another_release_is_refused():
    with pytest.raises(sw.Error, match="another release"):
        form.CallForm.parse(f"({form.VERSION + 1}, 'matmul')")


def test_the_entry_point_is_declared():
    project = tomllib.loads((Path(sw.__file__).parents[1] / "pyproject.toml").read_text())["project"]
    entry = importlib.metadata.EntryPoint("init", project["entry-points"]["numba_extensions"]["init"], "")
    assert entry.load() is sw._numba.register
