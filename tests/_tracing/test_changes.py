"""Assignment, in-place operators and `out`, through views and into arguments."""

import tracemalloc

import numpy as np
import pytest
from compiling import check, check_call, left_to_numpy
from helpers import integers, reals

import stridewise as sw

pytestmark = pytest.mark.usefixtures("reference_only")


def arguments(rows=5, columns=6):
    return reals((rows, columns)), reals((rows, columns), "float64", seed=1), integers((columns,), "int16")


def function_of(text):
    names = {"np": np, "sw": sw}
    exec(f"def function(x, y, i): {text}", names)
    return names["function"]


FOLLOWED = {
    "x += y; return x": [],
    "x *= 2; y -= x; x **= 2": [],
    "old = x.copy(); x[:] = 0; return old, x + 1": [],
    "before = x + 1; x += 1; return before - x": [],
    "x[1:-1, 1:-1] = y[2:, :-2] + y[:-2, 2:]": [],
    "x[1:] += x[:-1]": [],
    "x[0] = x[-1] = 7; x[:, 0] = x[:, 1]; x[2, 3] = y.sum()": [],
    "x[::-1] = x; y[:, ::-1][:, :2] = 1": [],
    "x[::2, ::2] += 1; x[1::2, 1::2] *= 2; return x[1::2, ::2] + 1": [],
    "y[::3] = 1; y[1::3] = y[0] + x[1]; return y[::2] * 2": ["assign", "assign"],
    "x[1:-1, 1:-1] *= 2; x[0] = x[1]; x[:, -1] = x[:, -2]; x[-1] += x[0]; return x[:, 1] * 2, x[::2, 0] + 1": [],
    "x[::2, 1::3] += 1; return x.sum()": ["assign"],
    "row = x[1]; x += 1; return row, row * 2": [],
    "first = x[0, 0]; x += 1; first += 5; return first": [],
    "t = x.T; t[0] = 3; t *= 2; return t[1:]": [],
    "flat = x.reshape(-1); flat[3:9] = 0": [],
    "flat = x.flatten(); flat[3:9] = 0; return flat": [],
    "z = np.zeros(x.shape); z[1:, :2] = x[1:, :2]; z[0] = i; return z, z[0], z.T": [],
    "z = np.empty_like(x); z[:2], z[2:] = x[-2:], y[:-2]; return z": [],
    "z = x * 2; w = np.asarray(z); w += 1; return z": [],
    "z = np.array(x); z += 1; return z": [],
    "z = np.ones(3); z[1] = x.max(); return z": [],
    "i[:] = x[0] * 50; i[0] = 2.9; i //= 2": [],
    "x[x < 0] = 0; y[x[:, 0] > 0] = np.nan": [],
    "x[x < 0] *= 2; y[y > 0] = y[y > 0] ** 1.5 + x.max()": [],
    "m = y > 0; x[m] = np.log(y[m]) * x[m]; x[~m] = -y[~m]; i[i > 0] = i[i > 0] / 3": [],
    "kept = x[x > 0]; x *= -1; kept += 1; return kept.sum(), np.mean(kept), x[x > 9].sum()": [],
    "kept = x[x > 0]; x *= -1; kept += 1; return kept": ["getitem"],
    "x[x > 0] = x[x[::-1] > 0] * 2": ["getitem", "setitem"],
    "m = x > 0; kept = x[m]; m[:] = m[::-1].copy(); y[m] = kept": ["getitem", "setitem"],
    "return x[x > 0] + y[x[::-1] > 0], i[i > 0].mean()": ["getitem", "getitem", "getitem"],
    "x[[0, 2]] = y[:2]": ["setitem"],
    "return np.add(x, 1, out=y)": [],
    "np.multiply(y, y, out=x, where=y > 0); np.sum(y, 1, out=y[:, 0])": [],
    "np.clip(x, 0, 0.5, out=x); y.fill(2); np.copyto(y[0], y[1] + 1)": [],
    "sw.relu(x, out=x); x @= np.ones((x.shape[1],) * 2, x.dtype)": [],
    "x.sort(); np.fill_diagonal(y, 0); np.add.at(i, [0, 0], 1)": ["sort", "at", "fill_diagonal"],
    "z = np.sort(x); z += 1; w = np.cumprod(z); z *= 2; return w, z": ["sort", "cumprod"],
    "x[:, ::-1][1:-1, None, 1:][...] += 1": [],
    "a, b = np.split(x, 2, 1); a += b": [],
    "x[None][0, 1:1] = 4; x[1] = y[None, None, 0]": [],
}
AS_THEY_ARE = [
    "x.T.reshape(-1)[0] = 9; x[:, :4].reshape(-1, 2, 2)[0] = 8",
    "return np.diagonal(x)",
    "z = np.zeros((3, 3, 2, 2)); z[:, :2].mT.reshape(6, 2, 2)[:] = x[0, 0]; return z",
    "d = np.diagonal(x); x += 1; return d + 0",
    "x.flat[3] = 1",
    "x.view('int32')[0] = 0",
    "np.cumsum(y, 0, None, y)",
    "x.shape = (1, *x.shape)",
]


@pytest.mark.parametrize("text", [*FOLLOWED, *AS_THEY_ARE])
def test_as_numpy(text):
    compiled = check(function_of(text), *arguments(), in_numpy=FOLLOWED.get(text))
    check_call(compiled, lambda: arguments(7, 8))
    check_call(compiled, lambda: [np.asfortranarray(each) for each in arguments()])
    check_call(compiled, lambda: [each[..., ::-2] for each in arguments(5, 12)])


def test_rows_in_a_loop():
    def recurrence(x):
        out = np.empty_like(x)
        out[0] = x[0]
        for row in range(1, len(x)):
            out[row] = 0.5 * out[row - 1] + x[row]
        first, *_, last = out
        return out, first + last

    compiled = check(recurrence, reals((9, 4)))
    check_call(compiled, lambda: [reals((5, 4))])


def shifted_sum(a, b):
    a += 1
    a += b
    return a is b, b * 2


@pytest.mark.parametrize("order", [1, -1])
def test_arguments_that_share_memory(order):
    compiled = sw.compile(shifted_sum)
    ways = [
        lambda x: (x[:4], x[4:]),
        lambda x: (x, x),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x[:]),
        lambda x: (x, x + 1),
    ]
    for way in ways[::order] * 2:
        check_call(compiled, lambda way=way: way(np.arange(8.0)))
    assert left_to_numpy(compiled, np.ones(3), np.ones(3)) == []


def test_what_cannot_be_written_raises_as_in_numpy():
    compiled, x = sw.compile(shifted_sum), np.ones(3)
    compiled(x.copy(), x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(x, np.ones(3))
    with pytest.raises(TypeError, match="Cannot cast"):
        compiled(np.ones(3, int), x)


def test_explain_changes_nothing():
    x, y, i = arguments()
    assert left_to_numpy(sw.compile(function_of("x += 1; y[1:] = 0")), x, y, i) == []
    assert left_to_numpy(sw.compile(function_of("x.flat[0] = 9")), x, y, i) is None
    np.testing.assert_equal((x, y, i), arguments())


@pytest.mark.parametrize(
    "text", ["x[0] = x[1]; x[-1] = x[-2]; x[:, 0] = x[:, 1]", "x[::9, ::9] += 1; x[1::9] = 0", "x[[1, 5]] -= 2"]
)
def test_changing_a_small_part_copies_nothing_else(text):
    with sw.config(impls=""):
        compiled, x = sw.compile(function_of(text)), np.ones((900, 800))
        compiled(np.ones((90, 80)), None, None)
        tracemalloc.start()
        try:
            compiled(x, None, None)
            assert tracemalloc.get_traced_memory()[1] < x.nbytes // 4
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [
        "x[i] -= y[:2]; np.add.at(y, (i, i), 1); np.fill_diagonal(y, 7); y[i, 0] = 3; return x[1:]",
        "old = x.copy(); x[0] += 1; x[i] = y[:2]; y *= 2; i += 1; return old",
        "x[i] = x[:2]; x[i + 1] = x[:2]; x[1] = 0; return x.sum()",
        "row = x[1]; x[i, 0] = y.sum(); return row * 2",
    ],
)
def test_a_few_elements_of_a_large_argument(text):
    compiled = sw.compile(function_of(text))
    for rows, indices in (50, [1, 1]), (50, [2, 1]), (70, [1, 3]):
        check_call(compiled, lambda rows=rows, indices=indices: (*arguments(rows)[:2], np.array(indices)))
    given = *arguments(50)[:2], np.array([1, 2])
    assert left_to_numpy(compiled, *given)
    np.testing.assert_equal(given, (*arguments(50)[:2], [1, 2]))


def test_an_index_out_of_bounds_changes_the_rest_only_once():
    compiled, x, y = sw.compile(function_of("y += 1; x[i] = 5")), np.zeros(99), np.zeros(3)
    compiled(x, y, np.array([0, 1]))
    with pytest.raises(IndexError):
        compiled(x, y, np.array([0, 100]))
    assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize("take", [np.take, np.take_along_axis])
def test_a_function_catches_its_own_index_error(take):
    @sw.compile
    def lookup(x, calls, indices):
        calls += 1
        try:
            return take(x, indices, 0) * 2
        except IndexError:
            return -x[:2]

    x, calls = np.arange(1.0, 6), np.zeros(3)
    for index, expected in [(9, [-1, -2]), (4, [2, 10])] * 2:  # while it is traced, then in a replay
        assert lookup(x, calls, np.array([0, index])).tolist() == expected
    assert calls.tolist() == [4, 4, 4]
    assert set(left_to_numpy(lookup, x, calls, np.array([0, 1]))) <= {"take_along_axis"}


def test_explain_names_the_line_of_a_change_to_an_argument():
    (partition,) = sw.compile(function_of("x[0] = y[1]")).explain(*arguments()).partitions
    assert {node for step in partition.steps for node in step.nodes} <= {"assign@<string>:1", "astype@<string>:1"}


def test_each_call_returns_arrays_of_its_own():
    compiled = sw.compile(lambda: (np.arange(3), np.zeros(2), np.exp([0.0])))
    for _ in range(3):
        results = compiled()
        assert [each.tolist() for each in results] == [[0, 1, 2], [0, 0], [1]]
        for each in results:
            each += 1


@pytest.mark.parametrize(
    "text", ["x[1:-1] = y[2:] - y[:-2]", "np.multiply(y, y, out=x)", "return (x * y + x).sum()", "y += 2 * x"]
)
def test_no_temporary_grows_with_the_arrays(text):
    with sw.config(impls=""):
        compiled, x, y = sw.compile(function_of(text)), np.ones(500_000), np.ones(1_000_000)[::-2]
        compiled(x[:50_000], y[:50_000], None)
        tracemalloc.start()
        try:
            compiled(x, y, None)
            assert tracemalloc.get_traced_memory()[1] < x.nbytes // 2
        finally:
            tracemalloc.stop()
