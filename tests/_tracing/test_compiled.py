"""What a trace serves, and that nothing which the function reads can change unseen."""

import collections
import dataclasses
import enum
import functools
import inspect
import math
import pickle
import random
import sys
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compiling import assert_like, check, check_call, left_to_numpy
from helpers import reals, run_python

import stridewise as sw

X = reals((3, 4))
SCALE, WEIGHTS, OPTIONS = 2.0, np.ones(4, np.float32), {"shift": 1, "layers": [np.ones(4)]}
Pair = collections.namedtuple("Pair", "low high")
THIS = sys.modules[__name__]


@pytest.fixture(autouse=True)
def _without_kernels(request):
    with sw.config(impls="" if "kernels" in request.node.name else "ref"):
        yield


def follows(compiled, *changes, arguments=(X,)):
    """The function is traced, and gives NumPy's result before and after each change."""
    for change in (lambda: None, *changes):
        change()
        assert_like(compiled(*arguments), compiled.__wrapped__(*arguments))
        assert left_to_numpy(compiled, *arguments) is not None


def test_one_trace_serves_all_sizes_and_numbers():
    @sw.compile
    def function(x, rate, *, shift=1):
        return (x[1:] * math.exp(-rate) + shift) / len(x) * rate

    for rows, rate in (5, 0.5), (900, -0.0), (7, math.nan), (8, math.inf), (33, 1e-300):
        x = reals((rows, 3))
        assert_like(function(x, rate, shift=rows), (x[1:] * math.exp(-rate) + rows) / rows * rate)
    assert len(function._replays) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * 2 if len(x) > n else x - 1,
        lambda x, n: sum(row * at for at, row in enumerate(x)),
        lambda x, n: x * len(str(x.shape)) * len(f"{n}"),
        lambda x, n: x * {0: 1}.get(x.shape[0] % 2, 3) + [1, 2, 3][n % 3],
        lambda x, n: x[:n].sum(axis=n % 2) + x[n % len(x), :1].sum() + x[-n:].sum(),
        lambda x, n: np.ones((n, len(x))) @ x + np.linspace(0, 1, n)[:, None],
        lambda x, n: (np.roll(x, n, 0) * 2**-n, x.astype(int) ** n),
        lambda x, n: np.float32(x.size) + x.shape[0].bit_length() + x,
    ],
)
def test_sizes_and_integers_that_are_read_as_numbers(function):
    compiled = sw.compile(function)
    for rows, n in (4, 2), (5, 2), (4, 3), (12, 11), (1, 0), (2, 1), (4, 4), (4, 2), (3, 7):
        check_call(compiled, lambda rows=rows, n=n: (reals((rows, 4)), n))


def test_kinds_of_arguments():
    def function(x, factor, mode="same", **named):
        result = x if factor is None else np.asarray(x) * factor
        return Pair(-result if mode == "minus" else result, sorted(named)), named

    compiled, x = sw.compile(function), np.int8([1, 100])
    factors = 2, 2.0, True, 1j, None, np.float32(2), np.int64(2), np.bool_(0), np.array(2.0), [1, 2], (0.5, 2), x
    for factor in factors * 2:
        check_call(compiled, lambda factor=factor: (x, factor))
    for given in [1.5, 2], list(range(99)), [0.5] * 99, [x, x], np.float16(3), 3:
        check_call(compiled, lambda given=given: (given, 2, "minus"))
    assert_like(compiled(x, 1, b=(x, 2), a={"k": None}), function(x, 1, b=(x, 2), a={"k": None}))
    with pytest.raises(OverflowError):
        compiled(x, 300)


def test_layouts_of_arguments(tmp_path):
    compiled, x = sw.compile(lambda x: (x * 2 + x[0]).sum(0)), reals((6, 8))
    mapped = np.memmap(tmp_path / "x", x.dtype, "w+", shape=x.shape)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    others = x.astype(">f4"), pickle.loads(pickle.dumps(x)), unaligned, x.astype(np.longlong), x[:1], x[:, :0]
    for each in (x, x.T, x[::2, ::-1], np.broadcast_to(x[0], (5, 8)), np.broadcast_to(x[0], (9, 8)), *others) * 2:
        assert_like(compiled(each), compiled.__wrapped__(each))
        assert left_to_numpy(compiled, each) is not None
    assert not compiled(mapped).any()


def test_subclasses_and_other_dtypes_keep_their_own_rules():
    compiled = sw.compile(lambda x: (x * x).sum())
    check_call(compiled, lambda: [X])
    for x in np.ma.masked_less(X, 0), X.astype(object), X.astype(np.longdouble), X.astype(np.complex64):
        assert compiled(x) == (x * x).sum()
    assert "MaskedArray" in str(compiled.explain(np.ma.masked_less(X, 0)))
    assert left_to_numpy(compiled, X[0]) == []


def scaled(x):
    return x * SCALE


def test_globals(monkeypatch):
    def function(x):
        return scaled(x) @ np.exp(WEIGHTS / WEIGHTS.sum()) + OPTIONS["shift"] + OPTIONS.get("more", 0), [
            *OPTIONS["layers"]
        ][-1] + 1

    monkeypatch.setattr(THIS, "WEIGHTS", WEIGHTS.copy())
    monkeypatch.setattr(THIS, "OPTIONS", {"shift": 1, "layers": [np.ones(4)]})
    follows(
        sw.compile(function),
        lambda: monkeypatch.setattr(THIS, "SCALE", 3.0),
        lambda: monkeypatch.setattr(THIS, "SCALE", np.arange(4)),
        lambda: WEIGHTS.put(0, 5),
        lambda: monkeypatch.setattr(THIS, "WEIGHTS", reals((4, 3))),
        lambda: OPTIONS.update(shift=2.5),
        lambda: OPTIONS.update(more=1),
        lambda: OPTIONS["layers"].append(np.zeros(2)),
        lambda: monkeypatch.setattr(THIS, "scaled", np.sin),
    )


def test_closures_defaults_and_partials():
    table, kind = np.arange(4.0), np.float32

    def inner(x, power, offsets=table):
        return x.astype(kind) ** power + np.cumsum(table) * offsets[1]

    def rebind():
        nonlocal table, kind
        table, kind = table * 2, np.int8

    first = table
    for compiled in sw.compile(functools.partial(inner, power=2)), sw.compile(lambda x: sw.compile(inner)(x, 1)):
        follows(compiled, lambda: first.fill(3), rebind)


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    gain: float = 1.0
    bias = 1

    @property
    def scaled(self):
        return self.weights * self.gain

    def __call__(self, x):
        return x @ self.scaled + self.bias * self.__class__.bias

    @sw.compile
    def learn(self, x):
        self.weights += self(x).mean()


def test_objects(monkeypatch):
    layer = Layer(reals((4, 2)))
    changes = (
        lambda: layer.weights.fill(2),
        lambda: setattr(layer, "gain", 0.5),
        lambda: monkeypatch.setattr(Layer, "bias", 4),
        lambda: setattr(layer, "weights", reals((4, 5))),
    )
    follows(sw.compile(lambda x, layers: layers[0](x) * isinstance(layers[0], Layer)), *changes, arguments=(X, [layer]))
    for gain in 1.0, 2.0:
        mine, theirs = Layer(reals((4, 2)), gain), Layer(reals((4, 2)), gain)
        mine.learn(X), Layer.learn.__wrapped__(theirs, X)
        assert_like(mine.weights, theirs.weights)
    assert len(Layer.learn._replays) == 1


def test_globals_and_closures_are_assigned_in_each_call(monkeypatch):
    def counter():
        count = 0

        def add(x):
            nonlocal count
            global SCALE
            count, SCALE = count + 1, SCALE * 2
            return x * count + SCALE

        return add

    monkeypatch.setattr(THIS, "SCALE", 1.0)
    compiled, first, second = sw.compile(lambda add, x: add(x)), counter(), counter()
    for call, (add, count) in enumerate([(first, 1), (first, 2), (second, 1), (first, 3), (second, 2)], 1):
        assert_like(compiled(add, X), X * count + 2.0**call)
        assert left_to_numpy(compiled, add, X) == []
    assert len(compiled._replays) == 1


STATEFUL = {
    "s.t += 0.5; s.u = s.u + x * np.sin(s.t); return s.u": [],
    "s.log.append(float(x.sum())); s.log.extend([len(x), x * 2]); s.x = x": ["float"],
    "s.named['w'] = s.named['w'] * 2; s.named['n'] = len(x); return s.named['w'] + 1": [],
    "for k in s.named: s.named[k] = s.named[k] - x.mean()": [],
    "s.rows[-1] = s.rows[0] + 1; s.rows[0] = s.rows[1] * 2": [],
    "s.cache = []; s.cache.append(y := x + 1); y *= 2; return y": [],
    "s.t = s.t + 1; return x * other.t": [],
    "s.log.append(s.log[-1] + x if s.log else x * len(s.log))": [],
    "return x * hasattr(x.sum(), '__len__'), hasattr(x, 'flags'), s.__class__ is type(other)": [],
    "from collections.abc import Sized; return isinstance(x.sum(), Sized), isinstance(x, Sized)": [],
    "s.rows *= 2": None,
    "match s.rows:\n  case [a, b]: return a + b": None,
    "s.a = s.b = []": None,
    "s.t += 1; return x * s.__dict__['t']": None,
    "s.log.append(1); return x * len(s.log)": None,
    "s.queue.append(y := x + 1); y *= 2": None,
}


@pytest.mark.parametrize("text", STATEFUL)
def test_objects_are_changed_in_each_call(text):
    def state():
        containers = {"log": [], "named": {"w": X + 1}, "rows": [X + 2, X + 3], "queue": collections.deque()}
        return types.SimpleNamespace(t=0.0, u=X + 4, **containers)

    def history(function):
        first, second = state(), state()
        pairs = (first, second), (first, second), (second, first), (first, first)
        results = [function(s, other, X * at) for at, (s, other) in enumerate(pairs)]
        return results, [vars(each) | {"queue": list(each.queue)} for each in (first, second)]

    exec(f"def function(s, other, x):\n {text}", names := {"np": np})
    assert_like(history(compiled := sw.compile(names["function"])), history(names["function"]))
    assert left_to_numpy(compiled, state(), state(), X) == STATEFUL[text]


def test_the_methods_of_an_enum_are_not_trusted(monkeypatch):
    class Mode(enum.Enum):
        SCALED = 1

        def apply(self, x):
            return x * SCALE

    compiled = sw.compile(lambda x: Mode.SCALED.apply(x))
    for scale in 2, 3:
        monkeypatch.setattr(THIS, "SCALE", scale)
        assert_like(compiled(X), X * scale)


def test_random_numbers_are_drawn_once_in_each_call():
    def function(x, generator):
        import numpy.random

        noise = np.random.normal(size=x.shape) + numpy.random.rand() + random.random() + generator.random(3)[:, None]
        kept = (x + noise)[noise > 1.5]
        return kept * 2 if len(kept) % 2 else kept + np.random.default_rng(1).random()

    def results(run):
        np.random.seed(0), random.seed(0)
        generator = np.random.default_rng(0)
        return [run(X, generator) for _ in range(12)]

    assert_like(results(compiled := sw.compile(function)), results(function))
    assert "normal" in left_to_numpy(compiled, X, np.random.default_rng(0))


def test_printing_happens_in_each_call(capsys):
    compiled = sw.compile(lambda x: print("sum", x.sum()))
    compiled(np.arange(3)), compiled(np.arange(4))
    assert capsys.readouterr().out == "sum 3\nsum 6\n"


def test_an_error_that_the_function_catches():
    @sw.compile
    def inverse(x):
        try:
            return np.linalg.inv(x * 2)
        except np.linalg.LinAlgError:
            return x

    for scale in (0, 1) * 2:
        check_call(inverse, lambda scale=scale: [np.eye(2) * scale])


def test_a_callback_that_sees_traced_values():
    check(lambda x, y: np.apply_along_axis(lambda row: row @ y, 1, x), X, X[0], in_numpy=None)
    follows(sw.compile(lambda x: np.apply_along_axis(scaled, 1, x + 1)))


def branching(x):
    if x.sum() > 0:
        return x
    return -x


def test_branching_on_values_names_the_line():
    line = inspect.getsourcelines(branching)[1] + 1
    with pytest.raises(sw.Error, match=rf"test_compiled\.py, line {line}: .*branch.*np\.where"):
        sw.compile(lambda x: branching(x * 2))(X)
    with pytest.raises(TypeError, match="values"):
        sw.compile(lambda x: [1, 2][x.argmax()])(X)


def test_a_long_loop_runs_as_it_is():
    compiled = sw.compile(lambda x: sum(each for each in x))
    assert compiled(np.ones(100_000)) == 100_000
    assert "operations" in str(compiled.explain(np.ones(100_000)))


def test_explain_says_what_is_left_and_what_is_pinned():
    text = str(sw.compile(lambda x: np.sort(sum(x)) + 1).explain(X))
    assert "left to NumPy, as there is no kernel for it" in text and "sort@test_compiled.py:" in text
    assert "traced for each size or value at test_compiled.py:" in text


def test_constants_and_quantized_weights():
    weights = sw.Quantized(np.int8([[1, 2]] * 4), np.float32([1, 2]), 1, axis=1)
    packed = sw.constant(reals((4, 2)))
    check(lambda x: sw.matmul(x + 1, packed) * 2, X)
    check(lambda x: sw.matmul(x + 1, weights) * 2, X, in_numpy=["matmul"])


@sw.compile
def damped(a, b):
    """A docstring."""
    return a * b + np.exp(-a)


def test_kernels_are_logged_switched_and_verified(log):
    assert [step.impl[:4] for each in damped.explain(X, X).partitions for step in each.steps] == ["jit:"]
    expected = damped(X, X)
    for impls, name in ("", "jit:"), ("ref", "ref:any"):
        with sw.config(verbose="profile_exec", verify=True, impls=impls):
            assert_like(damped(X, X), expected)
        (line,) = [each for each in log() if ",exec," in each]
        assert f",fused,{name}" in line
    handle = sw.register("matmul", "mine:wrong", lambda a, b, **_: a @ b + 1)
    try:
        with sw.config(verify=True), pytest.raises(sw.VerificationError):
            sw.compile(lambda x: x @ x.T)(X)
    finally:
        handle.remove()


def test_kernels_in_threads():
    compiled = sw.compile(lambda a, b: np.sort(damped(a, b)) * len(a))
    arrays = [reals((rows, 4)) for rows in range(1, 30)] * 8
    with ThreadPoolExecutor(4) as pool:
        assert_like(list(pool.map(compiled, arrays, arrays)), list(map(compiled.__wrapped__, arrays, arrays)))


def test_pickles():
    assert (damped.__name__, damped.__doc__, str(inspect.signature(damped))) == ("damped", "A docstring.", "(a, b)")
    assert pickle.loads(pickle.dumps(damped)) is damped
    assert_like(pickle.loads(pickle.dumps(sw.compile(scaled)))(X), X * 2)
    array = pytest.importorskip("dask.array")
    copy = pickle.loads(pytest.importorskip("cloudpickle").dumps(sw.compile(lambda x: x * X.max())))
    with sw.config(impls=""):
        assert_like(array.from_array(X, chunks=2).map_blocks(copy).compute(scheduler="sync"), X * X.max())


def test_a_script_pickles_its_own_functions():
    pytest.importorskip("cloudpickle")
    code = """
        import cloudpickle, pickle, sys
        assert "stridewise._tracing.recording" not in sys.modules
        @sw.compile
        def twice(x):
            return x * 2
        by_name, by_value = pickle.loads(pickle.dumps(twice)), cloudpickle.dumps(twice)
        del twice
        print(by_name(np.ones(2)), pickle.loads(by_value)(np.ones(2)))
    """
    assert run_python(code, STRIDEWISE_IMPLS="ref").strip() == "[2. 2.] [2. 2.]"


def test_the_traced_call_keeps_no_array_alive():
    compiled, x = sw.compile(lambda x: np.sort(x * SCALE) + 1), X.copy()
    references = [weakref.ref(x), weakref.ref(compiled(x))]
    del x
    assert [each() for each in references] == [None, None]


def test_a_library_that_changes_an_array_behind_our_back():
    data = bytearray(2)
    buffer = np.frombuffer(data, np.uint8)

    def function():
        before = buffer + 1
        data.reverse()
        return before, buffer + 1

    compiled = sw.compile(function)
    for _ in range(2):
        buffer[:] = 1, 5
        assert [each.tolist() for each in compiled()] == [[2, 6], [6, 2]]


def test_a_bare_except_hides_nothing():
    def function(x):
        try:
            return x * x.strides[0]
        except:  # noqa: E722
            return x

    check(function, X, in_numpy=None)


def test_each_trace_is_logged_with_what_pinned_it(caplog):
    log = [0.0]
    growing = sw.compile(lambda x: log.append(x.sum() + len(log) + log[0]))
    looping = sw.compile(lambda x, n: [x + at for at in range(n)])
    with caplog.at_level("INFO", "stridewise"):
        for n in 1, 2, 2:
            growing(X), looping(X, n)
    assert ["each size or value at test_compiled.py:" in each for each in caplog.messages] == [False, True, True]


def test_many_traces_share_their_memory_and_are_reported(caplog):
    compiled, x = sw.compile(lambda x, t: (f"{t}", (x + 1) @ x[0])), np.ones((300, 100))
    compiled(x, -1)
    tracemalloc.start()
    try:
        for t in range(66):
            compiled(x, t)
        held = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
    assert sum(each.size for each in held if each.size >= x.nbytes) < 3 * x.nbytes
    assert caplog.text.count("has been traced 64 times") == 1
