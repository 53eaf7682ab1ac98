"""Each NumPy function that has a rule, and some that have none. The reference runs the steps, to save time."""

import math

import numpy as np
import pytest
from compiling import assert_like, check, check_call
from helpers import integers, reals

import stridewise as sw
from stridewise.graph.numpy_rules import RULES

pytestmark = pytest.mark.usefixtures("reference_only")


def cases(text):
    return [line.strip() for each in text.strip().splitlines() for line in each.split(" ; ")]


def arguments(rows=4, columns=6):
    x, y = reals((rows, columns)), reals((rows, columns), "float64", seed=1)
    return (
        x,
        y,
        reals((columns,), seed=2),
        integers((rows, columns), "int8"),
        integers((columns,), "uint8", seed=3),
        0.75,
    )


def function_of(text):
    return eval(f"lambda x, y, v, i, u, s: {text}", {"np": np, "sw": sw, "math": math})


ON_GRAPHS_TOO = cases("""
    x + y ; 2 - x ; x * s ; 1 / v ; i // 3 ; i % u ; x % 0.3 ; -i ; +x ; abs(i) ; ~u ; i & u ; (x > 0) | (y < 0)
    u ^ 5 ; i * 100 ; u - 200 ; i + u ; i / 2 ; i * s ; x + np.float64(2) ; i + np.int16(300) ; (x > 0) + (y > 0)
    x == y ; 0 != i ; x ** 2 ; x ** 0.5 ; x ** -1 ; x ** 3 ; x ** 0 ; abs(x) ** s ; 2 ** x ; i ** 5 ; i ** 0
    np.power(u, 2.0) ; np.square(i) ; np.exp(u) ; np.sin(i) ; np.rint(x) ; np.fabs(i) ; np.radians(x) ; np.degrees(i)
    np.add(i, u, dtype="float32") ; np.where(x > 0, x, 0) ; np.where(i, 1, 2.5) ; np.where(v, i, u)
    np.clip(x, -0.5, s) ; i.clip(min=0) ; np.clip(i, 0.5, v) ; np.round(y, 2) ; (y * 100).round(-1)
    np.nan_to_num(np.log(x) / i) ; x.real ; x.imag ; x.conj() ; x.sum() ; i.sum(0) ; u.prod() ; i.mean(axis=(0, 1))
    x.max(-1, keepdims=True) ; np.amin(i, 0) ; i.sum(dtype="int8") ; (x > 0).sum(1) ; i.any(0) ; np.all(x)
    x.argmax() ; np.argmin(i, axis=1) ; x.argmax(0, keepdims=True) ; x.sum(axis=()) ; x.var() ; i.std(0)
    y.std(1, ddof=1) ; np.ptp(x, 0) ; np.count_nonzero(i, axis=1) ; np.average(x, 0) ; np.add.reduce(i)
    np.nansum(np.log(x), 0) ; np.nanmean(np.log(x + 0.5)) ; np.linalg.norm(x) ; np.linalg.norm(i, 1, axis=1)
    np.linalg.norm(v, np.inf) ; x @ v ; v @ v ; x @ y.T ; i @ i.T ; np.dot(x, 2) ; x.dot(v) ; np.dot(x, y.T[None])
    x.cumsum(1) ; np.cumsum(i) ; np.take(x, u % 4, 0) ; i.take([[-1, 2]])
    np.vdot(x, y) ; np.inner(x, y) ; np.outer(v, u) ; np.subtract.outer(v, x) ; np.tensordot(x, y)
    np.tensordot(x, y, ([0], [0])) ; np.einsum("ij,kj,j->ik", x, y, v) ; np.einsum("ij->j", i)
    np.einsum("ij,ij", x, x) ; x[1] ; x[-1, 2] ; x[1:, ::2] ; x[::-1, -2::-2] ; x[..., None, 1:-1] ; x[5:99]
    x[0, 0, ...] ; (x + 1)[None, :, 0] ; x[:, 1:][:, :-1] ; x.T ; x.reshape(-1, 2) ; x.reshape((2, -1)) ; x.ravel()
    x.T.flatten() ; (x + 1).T.ravel() ; x.transpose(1, 0) ; x.mT ; np.moveaxis(x[None], 0, -1) ; x.swapaxes(0, 1)
    np.expand_dims(v, (0, 2)) ; x[:1].squeeze() ; np.atleast_2d(v) ; np.flip(x) ; np.fliplr(x)
    np.broadcast_to(v[:1], (2, 3)) + 1 ; np.concatenate([x, y]) ; np.concatenate((i, x), axis=-1)
    np.concatenate([x, v], None) ; np.stack([v, u], 1) ; np.vstack([x, v]) ; np.hstack([v, [1, 2]])
    np.column_stack([v, x.T]) ; np.diff(x) ; np.diff(u, 2) ; np.diff(x > 0, axis=0) ; np.roll(x, 1)
    np.roll(x, -2, 1) ; np.roll(x, (1, 9), (0, 1)) ; np.pad(x, 1) ; np.pad(i, ((0, 1), (2, 0)), constant_values=7)
    np.pad(x, (1, 2), "edge") ; np.pad(x, 2, "wrap") ; np.pad(x, (2, 0), "reflect") ; np.pad(v, 3, "symmetric")
    np.repeat(x, 2, 0) ; v.repeat(3) ; np.tile(v, (2, 3)) ; np.tile(x, 2) ; x.astype(int) ; i.astype(bool)
    i.astype("uint16") ; x.copy() ; np.zeros_like(i) ; np.ones_like(x, dtype=bool) ; np.full_like(i, 2.5) ; x * [1]
    x + np.float32([2]) ; sw.softmax(x * 2) + 1 ; sw.matmul(x, x.T, post_ops=[sw.post.add(s), sw.post.relu()])
    sw.add(i, 1) ; sw.gelu(x, "tanh")
""")
COMPILED_ONLY = cases("""
    x / len(x) ; x * x.shape[1] - x.size ; x.reshape(x.shape[0] * 2, -1) ; x[: len(x) // 2] ; x.shape
    (x.ndim, x.nbytes, np.shape(v)) ; x * math.sqrt(x.shape[1]) ; x * np.exp(-s) ; x * (1 - s**2) ; x * np.float32(s)
    x * float(len(v)) ; x * max(s, 0) ; s * 2 ; np.zeros(x.shape) ; np.ones((len(v), 2), x.dtype) ; np.full(3, s)
    np.zeros(v.shape, dtype=float) + v ; np.array([1, 2]) * 2 ; np.asarray(x) ; np.asarray(x, dtype=float)
    np.array(x) ; np.ascontiguousarray(x.T) ; np.ascontiguousarray(x) ; np.float64(x)
    x.astype(np.float32, copy=False) ; np.array([v, v + 1]) ; np.array([x.sum(), s]) ; np.split(x, 2)
    np.split(x + 1, [1], 1) ; x.sum() ** 2 ; x.sum()[None] ; x.sum().astype(int) ; np.asarray(x.sum())
    np.where(x.sum() > 0, 1, 2) ; np.float32(y.max()) ; {"a": x + 1, "b": [None, "text", (s, x)]} ; (x + 1,) * 2
    (x + 1, x + 1) ; sum([x, y, v]) ; np.broadcast_to(v, x.shape) ; sw.top_k(x, 2)
    isinstance(x, np.ndarray) and isinstance(s, float) and type(x) is np.ndarray
    np.isscalar(x.sum()) and x.dtype == np.float32
    x.astype(np.result_type(x, i, s)) + np.finfo(x.dtype).eps ; np.eye(3) @ np.ones((3, 1)) * v ; np.r_[1, 2]
    np.gradient(x) ; np.gradient(x, s, np.float64(2)) ; np.gradient(y, 2, axis=-1) ; np.polyval([1, s, 3], x)
    np.polyval([2, 3], i) ; np.polyval([2, 3], s) * x ; np.select([x < 0, v < 0.5], [x, i], s) ; np.select([i > 0], [1])
    np.sinc(x * (i > 0)) ; np.cross(x[:, :3], u[:3]) ; np.trapezoid(x, dx=s, axis=0) ; np.trapezoid(y, v)
    np.meshgrid(v, x[:, 0]) ; np.meshgrid(v, u, [1, 2], indexing="ij") ; i < 1000 * len(v)
""")
WITH_STEPS = {
    "np.sort(x * 2)[:, :2] + 1": ["sort"],
    "x.cumprod(1) / x.sum()": ["cumprod"],
    "x[x > 0].std()": ["getitem"],
    "np.polyval(v, x)": [],
    "np.gradient(i)": ["gradient"],
    "x[[0, 2]] + x[:, np.argsort(v)][:2]": ["getitem", "argsort", "getitem"],
    "np.unique(i, return_counts=True)": ["unique"],
    "np.where(i > 0)": ["where"],
    "abs(np.fft.rfft(y)) ** 2": ["rfft"],
    "np.linalg.solve(y @ y.T + 1, y)": ["solve"],
    "np.linalg.eigh(y @ y.T).eigenvalues + 1": ["eigh"],
    "v * np.arange(len(v))": ["arange"],
    "np.take_along_axis(y, x.argmax(0, keepdims=True), 0)": ["take_along_axis"],
    "x - np.median(x)": ["median"],
    "x / float(x.max())": ["float"],
    "x[:, : int(abs(i).max()) % 3 + 2]": ["int"],
    "x[:, v.argmax()] + 1": ["getitem"],
    "max(x.sum(), y.sum().astype(x.dtype))": ["max"],
    "np.add.accumulate(v)": ["accumulate"],
    "divmod(i, 3)": ["divmod"],
    "np.diagonal(x + 1) * 2": ["diagonal"],
    "np.allclose(x, y)": ["allclose"],
    "i < 1000": ["less"],
    "x[:0].sum()": ["sum"],
    "sw.leaky_relu(x + 1, s) * 2": ["leaky_relu"],
    "{len(x): np.median(x)}": ["median"],
    "x.ravel('F')": ["ravel"],
    "np.eye(len(x), len(v), 1) * x": ["eye", "eye"],
    "np.tril(x, 1) - np.triu(y, -2)": ["tril", "tril"],
}


@pytest.mark.parametrize("text", [*ON_GRAPHS_TOO, *COMPILED_ONLY, *WITH_STEPS])
def test_as_numpy(text):
    compiled = check(function_of(text), *arguments(), in_numpy=WITH_STEPS.get(text, ()))
    check_call(compiled, lambda: arguments(8, 10))
    if text not in WITH_STEPS and not any(
        each in text for each in ("5:99", "roll(x, (", "kj,j")
    ):  # these compare sizes
        assert len(compiled._replays) == 1


COMPLEX = cases("""
    z * w.conj() + 2j ; z / (x + 1j) ; abs(z) ** 2 ; z.real * z.imag ; (z + 1).real ; np.conj(w) ; z.conjugate()
    np.exp(1j * s * x) * z ; z ** 2 + z ** 7 ; z ** -1 + z ** 0.5 ; np.angle(z) ; np.angle(w, deg=True) ; z == w
    z.sum() ; z.sum().imag ; z.mean(0).conj() ; z.prod(1) ; z.var(1, ddof=1) ; np.linalg.norm(z, axis=1) ; z.cumsum(1)
    z @ w.conj().T * s ; x @ z.T ; abs(z @ x.T) ; z[0] @ w[0] ; np.vdot(z, w) ; np.einsum("ij,kj->ik", z, x)
    np.where(abs(z) < 1, z, 0) ; x.astype(complex) ; w.astype("complex64") ; z.astype(bool) ; np.polyval([1, 2j], z)
    z * complex(0, 1) ; z[abs(z) > 1].sum() ; np.sqrt(x + 0j)
""")


@pytest.mark.parametrize("text", COMPLEX)
def test_complex_numbers(text):
    function = eval(f"lambda z, w, x, s: {text}", {"np": np})
    check(function, reals((4, 6), "complex64"), reals((4, 6), "complex128", seed=1), reals((4, 6), seed=2), 0.75)


def test_the_parts_of_a_complex_array_are_views():
    def turn(z):
        z *= np.exp(1j * (z.real**2 + z.imag**2))

    def change_whole(z):
        part = z.real
        z += 1
        return part * 2

    def change_part(z):
        z.imag[0] = 0

    z = reals((4, 6), "complex64")
    check(turn, z)
    for function in change_whole, change_part, lambda z: z.real:
        check(function, z, in_numpy=None)


@pytest.mark.parametrize("text", ON_GRAPHS_TOO)
def test_on_graph_values(text):
    graph, (*arrays, number) = sw.Graph(), arguments()
    values = [graph.input(at, x.dtype, ("rows", "columns")[-x.ndim :]) for at, x in enumerate(arrays)]
    run = graph.compile(function_of(text)(*values, number))
    with np.errstate(all="ignore"):
        assert_like(run(*arrays), np.asarray(function_of(text)(*arrays, number)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", "complex64"])
def test_every_ufunc_with_a_rule(dtype):
    x = np.array([0, 1, 2, 3, -7, 100, *[np.nan, np.inf, -np.inf, -0.0, 0.5] * (dtype[0] == "f")]).astype(dtype)
    x = x * (0.3 - 0.2j) if x.dtype.kind == "c" else x
    for function in [each for each in RULES if isinstance(each, np.ufunc) and not each.signature]:
        operands = [x, x[:, None]][: function.nin]
        try:
            with np.errstate(all="ignore"):
                function(*operands)
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                sw.compile(function)(*operands)
        else:
            check_call(sw.compile(lambda *xs, f=function: f(*xs)), lambda xs=operands: [each.copy() for each in xs])


def test_a_ufunc_of_scipy():
    special = pytest.importorskip("scipy.special")
    check(lambda x: special.gammaln(x * x + 1) * 2, reals((5,)), in_numpy=["gammaln"])
    for dtype in "float32", "float64", "int32":
        check(lambda x: (special.erf(x), special.expit(x), special.softmax(x, axis=1)), integers((3, 5), dtype))


@pytest.mark.parametrize("text", cases("x * 2 + v ; x.T + 1 ; (x + 1).T ; x.astype(float)[1:] ; x.copy() ; x @ x.T"))
def test_results_are_laid_out_as_in_numpy(text):
    for given in arguments(), [*map(np.asfortranarray, arguments()[:-1]), 1]:
        got, expected = sw.compile(function_of(text))(*given), function_of(text)(*given)
        assert np.argsort(got.strides).tolist() == np.argsort(expected.strides).tolist()


@pytest.mark.parametrize(
    "text", cases("x + x.T ; x[9] ; x.reshape(5) ; u + 300 ; x.sum(2) ; -(x > 0) ; i ** -1 ; x[:0].max() ; x.nothing")
)
def test_errors_are_those_of_numpy(text):
    with pytest.raises(Exception) as expected:
        function_of(text)(*arguments())
    with pytest.raises(expected.type) as got:
        sw.compile(function_of(text))(*arguments())
    assert str(got.value) == str(expected.value)


def test_spelled_out_primitives_keep_their_nan():
    x = np.float32([-np.inf, -1, 2, np.inf])
    check(lambda x: x * sw.sigmoid(x), x)
    check(lambda x: x / np.sqrt((x * x).mean(keepdims=True) + 1e-5), np.float32([1e30, 1]))


def test_a_graph_leaves_to_numpy_what_no_rule_covers():
    def function(x, index):
        return (x * 1j + 1)[index].real.sum(0, where=True) + x[:0].sum()

    graph, x, index = sw.Graph(), reals((4, 3)), np.array([3, 0])
    values = graph.input(0, x.dtype, (None, 3)), graph.input(1, index.dtype, (None,))
    assert_like(graph.compile(function(*values))(x, index), function(x, index))
    with pytest.raises(sw.Error, match="depends on data"):
        graph.compile(values[0][values[0] > 0])(x, index)


def test_graph_values_are_still_keys_and_list_entries():
    graph = sw.Graph()
    a, b = graph.input(0, "float32", (2,)), graph.input(1, "float32", (2,))
    assert a and [a, None, b].index(b) == 2 and a != b and {a: 1, b: 2}[b] == 2
    with pytest.raises(TypeError, match=r"np\.where"):
        bool(a > b)
    with pytest.raises(TypeError, match="no node for this call of sort"):
        np.sort(a)
    with pytest.raises(TypeError):
        list(a)
    assert graph.compile(sw.compile(lambda x, y: x * y + 1)(a, b))([1, 2], [3, 4]).tolist() == [4, 9]
