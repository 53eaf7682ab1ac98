"""`grid_sample`, `resize`, `cumsum`, `take` and `top_k` against NumPy and known values, and on awkward input.

tests/differential compares the ONNX operators that use them with ONNX Runtime.
"""

import numpy as np
import pytest
from helpers import DTYPES, Fenced, assert_same, integers, reals, vector_targets

import stridewise as sw

AWKWARD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 1, -1, 0, 1.0000001, 1e-40]


@pytest.fixture(params=["", "ref:any"], ids=["dispatched", "reference"])
def each_way(request):
    with sw.config(impls=request.param, verify=True):
        yield


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_no_grid_value_leaves_the_image(mode, padding):
    grid = np.stack(np.meshgrid(AWKWARD, AWKWARD), -1)[None].astype("float32")
    for at_end in (False, True):
        x = Fenced(sw.MemoryDesc((1, 2, 1, 5), "float32"), at_end).array
        x[...] = 3
        with sw.config(verify=True):
            got = sw.grid_sample(x, grid, mode=mode, padding_mode=padding)
        if padding == "zeros":
            assert not got[..., :7, :].any() and not got[..., :7].any()
        else:
            np.testing.assert_allclose(got, 3, 1e-6)


def test_grid_values_run_from_edge_to_edge_or_from_centre_to_centre(each_way):
    x = np.array([[[[1, 2], [3, 4]]]], "float32")
    grid = np.array([[[[-1, -1], [1, -1], [0, 0], [-0.5, 0.5]]]], "float32")
    assert sw.grid_sample(x, grid).ravel().tolist() == [0.25, 0.5, 2.5, 3]
    assert sw.grid_sample(x, grid, mode="bilinear", padding_mode="border").ravel().tolist() == [1, 2, 2.5, 3]
    assert sw.grid_sample(x, grid, align_corners=True).ravel().tolist() == [1, 2, 2.5, 2.75]


def test_resize_takes_pixels_at_their_centres(each_way):
    x = np.array([[[0, 4, 8]]], "float32")
    assert sw.resize(x, 6).ravel().tolist() == [0, 1, 3, 5, 7, 8]
    assert sw.resize(x, 5, align_corners=True).ravel().tolist() == [0, 2, 4, 6, 8]
    assert sw.resize(x, 2, "nearest").ravel().tolist() == [0, 8]
    assert sw.resize(x[..., :2], 1, "nearest").item() == 4


def test_resized_bytes_are_rounded_and_saturated(each_way):
    edge = np.array([[[0, 0, 255, 255]]], "uint8")
    assert_same(sw.resize(edge, 8, "cubic"), np.array([[[0, 0, 0, 58, 197, 255, 255, 255]]], "uint8"))


def test_a_nan_reaches_only_the_outputs_that_depend_on_it(each_way):
    x = reals((1, 2, 5, 21))
    x[0, 0, 2, 7], x[0, 1, 0, 0] = np.nan, np.inf
    for mode in ("linear", "cubic"):
        assert_same(sw.resize(x, (5, 21), mode), x)


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each != "bfloat16"])
def test_numpy_agrees(dtype, each_way):
    x, indices = integers((5, 37), dtype), np.array([[-37, 36], [0, -1]])
    assert_same(sw.cumsum(x, 1), np.cumsum(x, 1))
    assert_same(sw.take(x, indices, -1), np.take(x, indices, -1))
    if x.dtype.kind in "iu":
        x[:, 20:22] = np.iinfo(dtype).min, np.iinfo(dtype).max
    if x.dtype.kind != "c":
        assert_same(sw.top_k(x, 9)[0], np.sort(x)[:, :-10:-1])


def test_a_long_running_sum_does_not_stall(each_way):
    x = np.ones(300_001, "float32")
    x[0] = 2**24
    assert sw.cumsum(x, 0)[-1] == 2**24 + 300_000


@pytest.mark.parametrize("index", [np.int64(5), np.int64(-6), np.int64(-(2**63)), np.uint64(2**64 - 1), np.int8(127)])
def test_an_index_out_of_range_writes_nothing(index, each_way):
    x, indices, out = reals((5, 3)), np.zeros(4, index.dtype), np.empty((4, 3), "float32")
    graph = sw.Graph()
    planned = graph.compile(sw.take(graph.input(0, "float32", (5, 3)), graph.input(1, index.dtype, (4,)), 0))
    prepared, compiled = sw.prepare(sw.take, x, indices, 0), sw.compile(lambda x, i: sw.take(x, i, 0) + 1)
    calls = lambda *args: sw.take(*args, 0, out=out), lambda *args: prepared(*args, out=out), compiled, planned
    for call in calls:
        with sw.config(verify=False):
            indices[2] = 0
            for _ in range(3):  # repeated calls take shorter ways
                call(x, indices)
            indices[2], out[...] = index, 7
            with pytest.raises(sw.Error, match=f"index {index} is out of bounds for an axis of size 5"):
                call(x, indices)
        assert (out == 7).all()


def test_nan_is_largest_and_the_first_of_equals_wins(each_way):
    x = np.array([-0.0, np.inf, -np.nan, 0.0, -np.inf, np.nan, -1, *[0.0] * 30], "float32")
    assert sw.arg_top_k(x, 5).tolist() == [2, 5, 1, 0, 3]
    assert sw.arg_top_k(x, 4, largest=False).tolist() == [4, 6, 0, 3]


@pytest.mark.parametrize("target", vector_targets("top_k"), ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_best_of_long_lines_in_any_order(target, dtype):
    """The buffer fills many times, and the best come first, last, in the middle or everywhere."""
    rising = np.arange(3001)
    lines = [rising, -rising, -abs(rising - 2000), rising % 37, 0 * rising, reals(rising.shape) * 99]
    x = np.array(lines).astype(dtype)
    for k in (3, 32, 33, 700, 3001):
        with target.forced():
            assert_same(sw.arg_top_k(x, k), np.argsort(-x, kind="stable")[:, :k])


def test_top_k_takes_a_graphs_values():
    graph, x = sw.Graph(), reals((9, 4))
    values, _ = sw.top_k(graph.input(0, "float32", ("rows", 4)), 2, 0)
    assert_same(graph.compile(values)(x), np.sort(x, 0)[:-3:-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sw.top_k(x, 4), "k=4 is more than axis -1"),
        (lambda x: sw.take(x, np.zeros(2), 0), "indices must be an integer"),
        (lambda x: sw.take(x[:0], np.zeros(2, int), 0), "index 0 is out of bounds"),
        (lambda x: sw.grid_sample(x, x), r"needs one of shape \(1, H, W, 2\)"),
        (lambda x: sw.resize(x[:, :, :0], 2), "pixels along each spatial dim"),
        (lambda x: sw.resize(x[0], (4, 4)), r"photo as photo.transpose\(2, 0, 1\)"),
        (lambda x: sw.resize(x, 2**30), "too large|2\\*\\*"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(sw.Error, match=message):
        call(np.zeros((1, 2, 3, 3), "float32"))


@pytest.mark.parametrize(("old", "new"), [((7, 5), (40, 9)), ((37, 9), (18, 4)), ((3, 20, 4), (5, 19, 8))])
def test_nearest_copies_wide_pixels_row_by_row(old, new):
    x = np.moveaxis(np.arange(2 * np.prod(old) * 35, dtype=np.float32).reshape(2, *old, 35), -1, 1)
    with sw.config(impls="ref"):
        expected = sw.resize(x, new, "nearest") + 1
    np.testing.assert_array_equal(sw.resize(x, new, "nearest", post_ops=[sw.post.add(1)]), expected)


@pytest.mark.parametrize("target", vector_targets("resize"), ids=str)
@pytest.mark.parametrize(("colours", "dtype", "mode"), [(3, "f4", "cubic"), (4, "u1", "nearest")])
def test_interleaved_colours_are_resized_as_planes_are(target, *, colours, dtype, mode):
    """The widths call for windows of each size, and for gathering."""
    for image in (5, 61), (2, 3, 61), (5, 1):
        x = Fenced(sw.MemoryDesc((2, *image, colours), dtype), True).array
        x[...] = np.arange(x.size).reshape(x.shape) % 251
        x = np.moveaxis(x, -1, 1)
        for width in 1, 7, 25, 50, 190:
            size = (*[4] * (len(image) - 1), width)
            with sw.config(verify=True), target.forced():
                assert_same(sw.resize(x, size, mode), sw.resize(np.ascontiguousarray(x), size, mode))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_resizing_to_the_same_size_changes_nothing(mode, dtype):
    x = np.arange(210).reshape(1, 3, 7, 10).astype(dtype)
    with sw.config(verify=True):
        np.testing.assert_array_equal(sw.resize(x, (7, 10), mode), x, strict=True)
