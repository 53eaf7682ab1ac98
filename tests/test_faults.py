"""Kinds of fault that libraries like this one have shipped, on every implementation that takes the input.

Each has a tiny input whose right result can be read here, and a larger ragged one that reaches the whole of a kernel.
"""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    Fenced,
    accepting,
    assert_close_everywhere,
    assert_everywhere,
    assert_same,
    channels_last,
    f32,
    integers,
    is_vector_kernel,
    needs_vector_isa,
    on_reference,
    reals,
    results_everywhere,
    view,
)

import stridewise as sw
from stridewise.dispatch import execution

NAN, INF = np.nan, np.inf
both_layouts = pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
CONV_KINDS = pytest.mark.parametrize(
    ("weights", "groups"),
    [((19, 20, 3, 3), 1), ((19, 20, 1, 1), 1), ((20, 1, 3, 3), 20), ((20, 4, 3, 3), 5), ((2, 20, 2, 3), 1)],
    ids=["3x3", "1x1", "depthwise", "groups", "few_outputs"],
)


def counting(count):
    return np.arange(1, count + 1, dtype=np.float32)


@pytest.mark.parametrize(
    ("strides", "expected"),
    [((3, 0), [[1, 1, 1], [4, 4, 4]]), ((0, 1), [[1, 2, 3], [1, 2, 3]]), ((0, 0), [[1, 1, 1], [1, 1, 1]])],
)
@pytest.mark.parametrize("side", [0, 1])
def test_a_zero_stride_is_neither_taken_for_dense_nor_refused(strides, expected, side):
    operands = [np.zeros((2, 3), np.float32)] * 2
    sw.add(*operands)  # the same shapes, dense, are now in every cache
    operands[side] = view(counting(6), (2, 3), strides)
    assert_same(sw.add(*operands), f32(expected))
    why = sw.explain(sw.add, *operands)
    assert why.chosen == "ref:any"
    reason = f"zero stride on dim {strides.index(0)} of src{side}"
    assert why.declined == dict.fromkeys(sw.implementations("binary")[:-1], reason)


def test_a_zero_stride_in_any_other_tensor():
    a, b = integers((37, 29)), integers((29, 43), seed=1)
    rows, columns = np.broadcast_to(a[0], a.shape), np.broadcast_to(b[:, :1], b.shape)
    addend = np.broadcast_to(b[0], (37, 43))
    assert_everywhere(rows @ b, sw.matmul, rows, b)
    assert_everywhere(a @ columns, sw.matmul, a, columns)
    assert_everywhere(a @ b + addend, sw.matmul, a, b, addend)
    assert_everywhere(a @ b + addend, sw.matmul, a, b, post_ops=[sw.post.add(addend)])
    assert sw.explain(sw.matmul, a, b, post_ops=[sw.post.add(addend)]).chosen == "ref:any"


@needs_vector_isa
@pytest.mark.parametrize("stride", [100, 0, -7])
def test_the_stride_of_a_size_1_dim_means_nothing(stride):
    a, b = view(counting(6) - 1, (1, 2, 3), (stride, 3, 1)), f32([[[0, 10, 20], [30, 40, 50]]])
    assert_everywhere([[[0, 11, 22], [33, 44, 55]]], sw.add, a, b)
    assert is_vector_kernel(sw.explain(sw.add, a, b).chosen)
    column, row = view(integers((37,)), (37, 1), (1, stride)), view(integers((43,)), (1, 43), (stride, 1))
    assert_everywhere(column * row, sw.multiply, column, row)
    assert_everywhere(column * row, sw.matmul, column, row)


def test_gaps_between_rows_are_not_read():
    a = view(f32([1, 2, 3, NAN, NAN, 4, 5, 6]), (2, 3), (5, 1))
    assert_everywhere([[6, 6], [15, 15]], sw.matmul, a, np.ones((3, 2), np.float32))
    a, b = np.full((37, 40), NAN, np.float32)[:, :29], np.full((29, 50), NAN, np.float32)[:, :43]
    a[...], b[...] = integers(a.shape), integers(b.shape, seed=1)
    assert_everywhere(a @ b, sw.matmul, a, b)
    assert_everywhere(b.T @ a.T, sw.matmul, b.T, a.T)


def test_overlapping_rows():
    assert_everywhere([321, 432, 543], sw.matmul, view(counting(5), (3, 3), (1, 1)), f32([1, 10, 100]))
    a, b = view(integers((80,)), (37, 29), (1, 1)), view(integers((120,), seed=1), (29, 43), (2, 1))
    assert_everywhere(a.copy() @ b.copy(), sw.matmul, a, b)


def test_strides_that_tie_in_a_quantized_image():
    x, zero_points = view(integers((99,), "int8"), (1, 8, 13, 13), (1, 1, 1, 1)), np.arange(13)
    w = integers((8, 1, 3, 1), seed=1)
    expected = on_reference(sw.conv, f32(x - zero_points), w, groups=8)
    assert_everywhere(expected, sw.conv, sw.Quantized(x, 1, zero_points, axis=3), w, groups=8)


def test_weights_need_not_be_contiguous():
    w = f32([[1, 2], [3, 4]]).T[None, None]
    assert_everywhere([[[[35, 45], [65, 75]]]], sw.conv, counting(9).reshape(1, 1, 3, 3), w)


@both_layouts
@CONV_KINDS
def test_reversed_and_transposed_weights(weights, groups, layout):
    x, w = layout(integers((1, 20, 9, 21))), integers(weights[::-1], seed=1).T[::-1, :, :, ::-1]
    expected = on_reference(sw.conv, x, w.copy(), groups=groups)
    assert_everywhere(expected, sw.conv, x, w, groups=groups)
    assert_everywhere(expected, sw.conv, x, sw.constant(w), groups=groups)


@pytest.mark.parametrize("repeats", [1, 15])
def test_relu_keeps_nan(repeats):
    x, expected = f32([NAN, -2, 3, INF, -INF] * repeats), f32([NAN, 0, 3, INF, 0] * repeats)
    relu, one = [sw.post.relu()], np.ones((1, 1, 1), np.float32)
    assert_everywhere(expected, sw.relu, x)
    assert_everywhere(expected, sw.clip, x, 0)
    assert_everywhere(expected, sw.maximum, x, 0)
    assert_everywhere(expected, sw.multiply, x, 1, post_ops=relu)
    assert_everywhere(expected[None], sw.matmul, one[0], x[None], post_ops=relu)
    assert_everywhere(expected[None, None], sw.conv, x[None, None], one, post_ops=relu)


@pytest.mark.parametrize("function", [sw.minimum, sw.maximum])
def test_it_does_not_matter_where_a_nan_sits(function):
    ones, diagonal = np.ones((37, 37), np.float32), np.where(np.eye(37), NAN, 1).astype(np.float32)
    assert_everywhere(diagonal, function, ones, diagonal)
    assert_everywhere(diagonal, function, diagonal, ones)


@pytest.mark.parametrize("op", ["min", "max"])
def test_it_does_not_matter_where_a_nan_sits_in_a_reduction(op):
    assert_everywhere(NAN, sw.reduce, op, f32([1, 9, NAN, 4, 7]))
    x = np.where(np.eye(150, 149), NAN, 1).astype(np.float32)
    assert_everywhere([NAN] * 149 + [1], sw.reduce, op, x, 1)
    assert_everywhere([NAN] * 149, sw.reduce, op, x, 0)
    for position in (0, 70_001, 200_002):
        long = np.ones(200_003, np.float32)
        long[position] = NAN
        assert_everywhere(NAN, sw.reduce, op, long)


@both_layouts
def test_it_does_not_matter_where_a_nan_sits_in_a_pooling_window(layout):
    x = layout(np.where(np.eye(37), NAN, 1).astype(np.float32)[None, :, :36])
    assert_everywhere(x.reshape(1, 37, 12, 3).max(axis=3), sw.max_pool, x, 3)
    assert_everywhere(x.max(axis=2, keepdims=True), sw.max_pool, x, 36)


def test_an_absent_or_ignored_c_is_not_read():
    a, b = f32([[1, 2]]), f32([[3, 4], [5, 6]])
    assert_everywhere([[13, 16]], sw.gemm, a, b)
    assert_everywhere([[13, 16]], sw.gemm, a, b, f32([[NAN, INF]]), beta=0)
    a, b, nans = integers((37, 29)), integers((29, 43), seed=1), np.full((37, 43), NAN, np.float32)
    assert_everywhere(a @ b, sw.gemm, a, b, nans, beta=0)
    for target in accepting(sw.gemm, a, b):
        with target.forced():
            assert_same(sw.gemm(a, b, out=nans.copy()), a @ b, str(target))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_infinities_in_approximations(approximate):
    x = f32([INF, 30, -30] * 7)
    assert_everywhere([INF, 30, 0] * 7, sw.multiply, x, 1, post_ops=[sw.post.gelu(approximate)])
    assert_everywhere([INF, 30, 0] * 7, sw.gelu, x, approximate)


@pytest.mark.parametrize("masked", [1, 150])
def test_infinities_in_softmax(masked):
    row, expected = f32([0, *[-INF] * masked, 0]), f32([0.5, *[0] * masked, 0.5])
    assert_everywhere(expected, sw.softmax, row)
    assert_everywhere(np.roll(expected, -1), sw.softmax, np.roll(row, -1) + np.float32(1e30))  # -inf comes first
    columns = np.tile(row[:, None], (1, 19))
    assert_everywhere(np.tile(expected[:, None], (1, 19)), sw.softmax, columns, 0)
    assert_close_everywhere(row - np.log(2), sw.log_softmax, row)


@pytest.mark.parametrize("function", [sw.softmax, sw.log_softmax, sw.layer_norm, sw.rms_norm])
@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize("order", "CF")
def test_a_bad_value_spoils_only_its_row(function, value, order):
    x = np.array(reals((37, 43)), order=order)
    x[0, 0] = x[20, 17] = x[36, 42] = value
    assert_close_everywhere(on_reference(function, x), function, x)


@both_layouts
def test_ceil_mode_adds_no_window_of_padding_only(layout):
    attributes = {"stride": 2, "padding": 1, "ceil_mode": True}
    assert_everywhere([[[1, 3, 5]]], sw.max_pool, counting(5)[None, None], 2, **attributes)
    x = layout(np.tile(counting(75), (2, 19, 1)))
    assert_everywhere(x[..., ::2], sw.max_pool, x, 2, **attributes)
    assert_everywhere(np.maximum(x[..., ::2] - 0.5, 1), sw.avg_pool, x, 2, **attributes)


@both_layouts
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_padding_never_wins_a_maximum(dtype, layout):
    x = layout(np.tile(np.array([-3, -1, -4, -2], dtype), (1, 19, 1)))
    assert_everywhere(np.tile(np.array([-3, -1, -2], dtype), (1, 19, 1)), sw.max_pool, x, 2, padding=1)


@pytest.mark.parametrize("repeats", [1, 37, 5001])
def test_variance_is_not_found_by_cancellation(repeats):
    x, expected = f32([50000, 50002, 50004, 50006] * repeats), f32([-1.34164, -0.44721, 0.44721, 1.34164] * repeats)
    assert_close_everywhere(expected, sw.layer_norm, x, tolerance=1e-4)
    for layout in (np.ascontiguousarray, channels_last):
        image, normalized = layout(np.tile(x, (2, 6, 1))), np.tile(expected, (2, 6, 1))
        assert_close_everywhere(normalized, sw.layer_norm, image, tolerance=1e-4)
        assert_close_everywhere(normalized, sw.group_norm, image, groups=3, tolerance=1e-4)


@pytest.mark.parametrize("size", [3e38, 1e20, 1e-30])
@pytest.mark.parametrize("repeats", [1, 37])
def test_squares_beyond_the_range_of_float32(size, repeats):
    signs = f32([1, -1] * repeats)
    assert_close_everywhere(signs, sw.layer_norm, signs * f32(size), eps=0, tolerance=1e-6)
    assert_close_everywhere(signs, sw.rms_norm, signs * f32(size), eps=0, tolerance=1e-6)
    assert sw.reduce("l2", f32([0.3, 0.4]) * f32(size)) == pytest.approx(size / 2, rel=1e-6, abs=0)


def test_padding_wider_than_the_kernel():
    expected = [[[0.5, 0.5, 10.5, 21.5, 2.5, 0.5, 0.5]]]
    assert_everywhere(expected, sw.conv, f32([[[1, 2]]]), f32([[[1, 10]]]), f32([0.5]), padding=3)


@both_layouts
@CONV_KINDS
def test_padding_wider_than_a_register_block(weights, groups, layout):
    x, w, bias = layout(integers((1, 20, 3, 5))), integers(weights, seed=1), integers(weights[:1])
    padding = [(7, 5), (35, 41)]
    expected = on_reference(sw.conv, np.pad(x, [(0, 0), (0, 0), *padding]), w, bias, groups=groups)
    assert_everywhere(expected, sw.conv, x, w, bias, padding=padding, groups=groups)


@both_layouts
@pytest.mark.parametrize("outlier", [1e9, NAN, INF])
def test_an_outlier_spoils_only_the_outputs_that_depend_on_it(outlier, layout):
    x, w = layout(reals((1, 64, 19, 21))), reals((64, 64, 3, 3), seed=1)
    clean = on_reference(sw.conv, x, w, padding=1)
    x[0, :, 9, 10] = outlier
    outside = np.ones((19, 21), bool)
    outside[8:11, 9:12] = False
    for implementation, result in results_everywhere(sw.conv, x, w, padding=1):
        error = np.abs(result - clean)[..., outside].max()
        assert error < 2e-5 * np.abs(clean).max(), implementation.name
        assert np.isfinite(result[..., ~outside]).any() == np.isfinite(outlier), implementation.name


@both_layouts
@CONV_KINDS
def test_nan_stays_in_its_window_and_its_group(weights, groups, layout):
    x, w = layout(integers((2, 20, 9, 21))), integers(weights, seed=1)
    x[0, 5, 4, 20] = x[1, 19, 0, 0] = NAN
    assert_everywhere(on_reference(sw.conv, x, w, groups=groups), sw.conv, x, w, groups=groups)


def test_nan_stays_in_its_row_and_its_column():
    a, b = integers((37, 29)), integers((29, 43), seed=1)
    expected = a @ b
    a[36, 28] = b[0, 42] = expected[36] = expected[:, 42] = NAN
    assert_everywhere(expected, sw.matmul, a, b)


def packed_field(values):
    records = np.zeros(values.shape, [("tag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def misaligned(values):
    return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1).reshape(values.shape)


@pytest.mark.parametrize("disguise", [packed_field, lambda values: values.astype(">f4"), misaligned])
@pytest.mark.parametrize("size", [2, 37])
def test_odd_byte_strides_and_orders_act_like_a_plain_copy(disguise, size):
    a, b = integers((size, size)), integers((size, size), seed=1)
    sw.add(a, b), sw.matmul(a, b)  # the plain forms are now in every cache
    assert_same(sw.add(a, disguise(b)), a + b)
    assert_everywhere(a + b, sw.add, disguise(a), b)
    assert_everywhere(a @ b, sw.matmul, disguise(a), disguise(b))
    out = disguise(np.zeros_like(a))
    assert sw.matmul(a, b, out=out) is out
    np.testing.assert_array_equal(out, a @ b)


@both_layouts
@pytest.mark.parametrize("pixels", [(1, 1), (5, 19)])
def test_groups_narrower_than_a_vector(pixels, layout):
    x = layout(counting(4).reshape(1, 4, 1, 1) * np.ones(pixels, np.float32))
    expected = f32([3] * 8 + [7] * 8).reshape(1, 16, 1, 1) * np.ones(pixels, np.float32)
    assert_everywhere(expected, sw.conv, x, np.ones((16, 2, 1, 1), np.float32), groups=2)


def test_same_padding_counts_dilation():
    ones = np.ones((1, 1, 3), np.float32)
    assert_everywhere([[[4, 6, 9, 6, 8]]], sw.conv, counting(5)[None, None], ones, padding="same", dilation=2)
    expected = np.convolve(counting(75), f32([1, 0, 1, 0, 1]), "same")[None, None]
    assert_everywhere(expected, sw.conv, counting(75)[None, None], ones, padding="same", dilation=2)


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (37, 43)])
def test_an_empty_reduction_still_writes_its_result(rows, columns):
    a, b, c = np.zeros((rows, 0), np.float32), np.zeros((0, columns), np.float32), counting(columns)
    assert_everywhere(np.tile(2 * c, (rows, 1)), sw.gemm, a, b, c, beta=2)
    assert_everywhere(np.zeros((rows, columns), np.float32), sw.matmul, a, b)
    x, w = np.zeros((1, 0, rows), np.float32), np.zeros((columns, 0, 1), np.float32)
    assert_everywhere(np.tile(c[:, None] + 1, (1, 1, rows)), sw.conv, x, w, c, post_ops=[sw.post.add(1)])


@pytest.mark.parametrize(("op", "identity"), [("sum", 0), ("prod", 1), ("l1", 0), ("l2", 0), ("mean", NAN)])
def test_a_reduction_of_nothing_gives_its_identity(op, identity):
    assert_everywhere([identity] * 37, sw.reduce, op, np.zeros((37, 0), np.float32), 1)


def test_attention_to_no_keys_gives_zeros():
    q, k = np.ones((2, 37, 8), np.float32), np.ones((2, 0, 8), np.float32)
    assert_everywhere(np.zeros_like(q), sw.attention, q, k, k)


def test_an_image_of_only_padding_gives_the_bias():
    x, w = np.zeros((1, 2, 0), np.float32), np.ones((3, 2, 2), np.float32)
    assert_everywhere([[[1] * 3, [2] * 3, [3] * 3]], sw.conv, x, w, counting(3), padding=2)


@both_layouts
def test_a_stride_that_steps_over_the_whole_image(layout):
    x, w = layout(integers((2, 5, 1, 3, 9))), integers((3, 5, 1, 2, 2), seed=1)
    expected = np.zeros((2, 3, 1, 4, 10), np.float32)
    assert_everywhere(expected, sw.conv, x, w, stride=(3, 1, 1), padding=[(1, 0), 1, 1])


def test_8_bit_products_do_not_saturate_at_16_bits():
    assert_everywhere(np.array(60000, np.int32), sw.matmul, np.uint8([250, 250]), np.int8([120, 120]))
    a, b = np.full((7, 67), 255, np.uint8), np.full((67, 19), -128, np.int8)
    assert_everywhere(np.full((7, 19), 255 * -128 * 67, np.int32), sw.matmul, a, b)
    assert_everywhere(np.full((1, 7, 19), 255 * -128 * 67, np.int32), sw.conv, b[None], a[..., None])
    assert_everywhere(np.full((19, 19), 128 * 128 * 67, np.int32), sw.matmul, b.T, b)
    assert_everywhere(np.full((7, 7), 255 * 255 * 67, np.int32), sw.matmul, a, a.T)


def test_integers_never_go_through_floats():
    assert_everywhere(np.int32([[16801801]]), sw.matmul, np.int32([[4099]]), np.int32([[4099]]))
    a, b = reals((7, 19), "int64"), reals((19, 21), "int64", seed=1)
    assert_everywhere(a @ b, sw.matmul, a, b)
    assert_everywhere((a @ b)[None], sw.conv, b[None], a[..., None])
    assert_everywhere(a.sum(axis=1), sw.reduce, "sum", a, 1)
    assert_everywhere(b.max(axis=0), sw.reduce, "max", b, 0)
    assert_everywhere(a.clip(0, 2**62), sw.reorder, a.clip(0, 2**62).astype(np.uint64), dtype="int64")


def test_float16_accumulates_in_float32():
    ones = np.ones(3000, np.float16)
    assert_everywhere(np.array(3000, np.float16), sw.matmul, ones, ones)
    assert_everywhere(np.float16([[[3000]]]), sw.conv, ones[None, :, None], ones[None, :, None])
    assert_everywhere(np.float16([[[3000]]]), sw.conv_transpose, ones[None, :, None], ones[:, None, None])
    assert_everywhere(np.array(3000, np.float16), sw.reduce, "sum", ones)
    assert_everywhere(np.float16([[[1]]]), sw.avg_pool, ones[None, None], 3000)
    assert_everywhere(ones / np.float16(3000), sw.softmax, ones)


@pytest.mark.parametrize("at_end", [True, False])
def test_the_fences_of_the_battery_are_real(at_end):
    """The battery puts every operand against such a page, which proves nothing unless the page is there."""
    fenced = Fenced(sw.MemoryDesc((3, 5), "float32", (-7, 1)), at_end)
    low, high = np.lib.array_utils.byte_bounds(fenced.array)
    assert (high if at_end else low) == fenced.memory.ctypes.data + at_end * fenced.memory.size
    fenced.array[...] = 0
    assert fenced.gaps_are_intact()
    view(fenced.array[1], (6,), (1,))[5] = 0
    assert not fenced.gaps_are_intact()


def far_apart(values):
    """The same values with 2**31 elements from one index of the first dim to the next, in a sparse mapping."""
    step = 2**31 * values.itemsize
    options = {"flags": mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        mapping = mmap.mmap(-1, (len(values) - 1) * step + values.nbytes, **options)
    except OSError:
        pytest.skip("the system refuses a large sparse mapping")
    array = np.ndarray(values.shape, values.dtype, mapping, 0, (step, *values.strides[1:]))
    array[...] = values
    return array


def test_offsets_beyond_32_bits():
    a, b = integers((3, 43)), integers((43, 3), seed=1)
    far = far_apart(a)
    assert_everywhere(a + a[::-1], sw.add, far, far[::-1])
    assert_everywhere(a.T + b, sw.add, b, far.T)
    assert_everywhere(a @ b, sw.matmul, far, b)
    assert_everywhere(b @ a, sw.matmul, b, far)
    assert_everywhere(a.T @ a, sw.matmul, far.T, far)
    assert_everywhere(a @ a.T, sw.matmul, a, far.T)
    for target in accepting(sw.matmul, a @ b, a):
        with target.forced():
            assert_same(sw.matmul(a @ b, a, out=far_apart(np.zeros_like(a))), a @ b @ a, str(target))


@pytest.mark.parametrize("far_dim", [0, 1, 2, 3], ids=["batch", "channels", "height", "width"])
@pytest.mark.parametrize(("weights", "groups"), [((9, 3, 3, 3), 1), ((9, 3, 1, 1), 1), ((3, 1, 3, 3), 3)])
def test_offsets_beyond_32_bits_in_an_image(far_dim, weights, groups):
    x, w = integers((3, 3, 3, 3)), integers(weights, seed=1)
    far = np.moveaxis(far_apart(np.moveaxis(x, far_dim, 0).copy()), 0, far_dim)
    attributes = {"padding": weights[-1] // 2, "groups": groups}
    assert_everywhere(on_reference(sw.conv, x, w, **attributes), sw.conv, far, w, **attributes)


IMAGE_CALLS = {
    "relu": (sw.relu, lambda x: (x,), {}),
    "where": (sw.where, lambda x: (x, x, 2), {}),
    "reorder": (sw.reorder, lambda x: (x,), {"layout": "nhwc", "dtype": "float16"}),
    "softmax": (sw.softmax, lambda x: (x,), {"axis": 1}),
    "layer_norm": (sw.layer_norm, lambda x: (x,), {"axis": 2}),
    "group_norm": (sw.group_norm, lambda x: (x,), {"groups": 1}),
    "batch_norm": (sw.batch_norm, lambda x: (x, counting(3), counting(3)), {}),
    "max_pool": (sw.max_pool, lambda x: (x, 2), {"stride": 1}),
    "reduce": (sw.reduce, lambda x: ("sum", x), {"axis": (0, 2)}),
    "conv_transpose": (sw.conv_transpose, lambda x: (x, integers((3, 2, 2, 2))), {"stride": 2}),
    "attention": (sw.attention, lambda x: (x, x, x, x), {}),
}
every_image_call = pytest.mark.parametrize(
    ("function", "arguments", "attributes"), IMAGE_CALLS.values(), ids=IMAGE_CALLS
)


@every_image_call
def test_offsets_beyond_32_bits_in_the_other_primitives(function, arguments, attributes):
    x = integers((3, 3, 3, 3))
    expected = on_reference(function, *arguments(x), **attributes)
    for dim in range(4):
        far = np.moveaxis(far_apart(np.moveaxis(x, dim, 0).copy()), 0, dim)
        assert_close_everywhere(expected, function, *arguments(far), **attributes)


@every_image_call
@pytest.mark.parametrize("disguise", [packed_field, lambda values: values.astype(">f4"), misaligned])
def test_odd_byte_strides_and_orders_in_the_other_primitives(disguise, function, arguments, attributes):
    x = integers((2, 3, 19, 19))
    expected = on_reference(function, *arguments(x), **attributes)
    assert_close_everywhere(expected, function, *arguments(disguise(x)), **attributes)


@every_image_call
def test_callers_of_one_prepared_primitive_share_no_scratch_memory(function, arguments, attributes):
    images = [reals((2, 3, 67, 67), seed=seed) for seed in range(4)]
    prepared = sw.prepare(function, *arguments(images[0]), **attributes)

    def repeated(x):
        tensors = [each for each in arguments(x) if isinstance(each, np.ndarray)] + [2] * (function is sw.where)
        return {prepared(*tensors).tobytes() for _ in range(20)}

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(repeated, images))
    assert results == [{function(*arguments(x), **attributes).tobytes()} for x in images]


@pytest.mark.parametrize("a", [f32([[1, 2], [3, 4]]), integers((67, 67))], ids=["tiny", "ragged"])
def test_the_output_may_be_an_input(a):
    for target in accepting(sw.matmul, a, a):
        with target.forced():
            sw.matmul(a, a, out=np.empty_like(a))  # the same descriptors, without the overlap
            aliased = a.copy()
            assert_same(sw.matmul(aliased, aliased, out=aliased), a @ a, str(target))


def test_calls_that_differ_in_one_field_do_not_share_a_plan():
    a, b, post = integers((9, 9)), integers((9, 9), seed=1), sw.post
    x, w = integers((1, 4, 9, 9)), integers((4, 4, 3, 3), seed=1)
    chains = [
        [],
        [post.relu()],
        [post.clip(0, 6)],
        [post.clip(0, 5)],
        [post.clip(1, 6)],
        [post.subtract(b)],
        [post.subtract(b, reverse=True)],
        [post.subtract(b.T)],
        [post.subtract(b[0])],
        [post.subtract(2)],
        [post.subtract(3)],
        [post.subtract(3), post.relu()],
        [post.relu(), post.subtract(3)],
    ]
    gemms = [{}, {"alpha": 2}, {"alpha": 3}, {"beta": 2}, {"beta": 0}, {"trans_a": True}, {"trans_b": True}]
    convs = [{}, {"stride": 2}, {"dilation": 2}, {"padding": 1}, {"padding": [(2, 0), 1]}, {"padding": [(0, 2), 1]}]
    pairs = [(a, b), (a.T, b), (a, b.T), (a[::-1], b), (a.astype(np.float64), b), (a, b.view(np.int32) >> 29)]
    calls = [
        *[(sw.add, (a, b), {"post_ops": chain}) for chain in chains],
        *[(sw.matmul, (a, b), {"post_ops": chain}) for chain in chains],
        *[(function, pair, {}) for function in (sw.add, sw.subtract, sw.matmul) for pair in pairs],
        *[(sw.gemm, (a, b, b), attributes) for attributes in gemms],
        *[(sw.conv, (x, w), attributes) for attributes in convs],
        (sw.matmul, (a, b), {"out_dtype": "uint8"}),
    ]
    expected = []
    for function, args, kwargs in calls:
        execution._executables.clear()  # or the reference would share its plans in the same way
        expected.append(on_reference(function, *args, **kwargs))
    for (function, args, kwargs), right in zip(calls * 2, expected * 2):
        assert_same(function(*args, **kwargs), right, f"{function} {kwargs}")


def test_calls_of_the_other_primitives_that_differ_in_one_field_do_not_share_a_plan():
    x, channels = integers((2, 4, 8, 8)), counting(4)
    a, b = integers((9, 16), "int8"), integers((16, 16), "int8", seed=1)
    pools = [{}, {"stride": 2}, {"padding": 1}, {"dilation": 2}, {"ceil_mode": True}]
    transposes = [{}, {"stride": 2}, {"stride": 2, "output_padding": 1}, {"padding": 1}, {"dilation": 2}, {"groups": 2}]
    scales = counting(16)
    weights = [(2,), (3,), (2, 1), (2, 2), (scales, 0, 0), (scales, 0, 1), (scales, 0, 1, None, 4)]
    weights += [(np.tile(scales, (2, 1)).T.reshape(2, 16), 0, 0, size) for size in (8, 12)]
    stores = [{"out_scale": 2}, {"out_scale": 4}, {"out_scale": 4, "out_zero_point": 3}]
    calls = [
        *[(f, (x, alpha), {}) for f in (sw.leaky_relu, sw.elu, sw.hardsigmoid, sw.clip) for alpha in (0.25, 0.5)],
        *[
            (f, (x,), {"axis": axis})
            for f in (sw.softmax, sw.log_softmax, sw.layer_norm, sw.rms_norm)
            for axis in (2, 3)
        ],
        *[(sw.layer_norm, (x,), each) for each in ({"eps": 1}, {"scale": x[0, 0, 0]}, {"bias": x[0, 0, 0]})],
        *[(sw.group_norm, (x,), {"groups": groups, "eps": eps}) for groups in (1, 2) for eps in (1, 2)],
        *[(sw.batch_norm, (x, channels, channels), {"eps": eps}) for eps in (1, 2)],
        *[(f, (x, 3), each) for f in (sw.max_pool, sw.avg_pool) for each in pools],
        (sw.avg_pool, (x, 3), {"padding": 1, "count_include_pad": True}),
        *[(sw.reduce, (op, x, axis), {}) for op in ("sum", "mean", "l1", "l2", "max", "min") for axis in (2, 3)],
        *[(sw.conv_transpose, (x, integers((4, 2, 3, 3))), each) for each in transposes],
        *[
            (sw.attention, (x, x, x), each)
            for each in ({}, {"scale": 0.1}, {"causal": True}, {"mask": x}, {"mask": x > 0})
        ],
        *[(sw.matmul, (left, sw.Quantized(b, *each)), {}) for left in (f32(a), sw.Quantized(a, 2)) for each in weights],
        *[(sw.matmul, (a, b), {"out_dtype": "int8", **each}) for each in stores],
    ]
    for function, args, kwargs in calls * 2:
        expected = on_reference(function, *args, **kwargs)
        np.testing.assert_allclose(function(*args, **kwargs), expected, 1e-5, 1e-5, err_msg=f"{function} {kwargs}")


def test_equal_numbers_of_different_types_do_not_share_a_plan():
    x = np.int32([1, 9])
    for _ in range(2):
        for number in (6, 6.0, True, 1, 1.0):
            assert_same(sw.add(x, number), x + number)
        assert_same(sw.add(x, x, post_ops=[sw.post.clip(0, 6)]), np.int32([2, 6]))
        assert_same(sw.add(x, x, post_ops=[sw.post.clip(0, 6.0)]), np.float64([2, 6]))


@pytest.mark.parametrize("kernel", [(200, 190), (210, 200)])
def test_pooling_windows_too_large_to_stage(kernel):
    x = integers((1, 3, 210, 200)) * f32([[[1]], [[2]], [[3]]])
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel, axis=(2, 3))[:, :, ::5, ::5]
    assert_everywhere(windows.max(axis=(4, 5)), sw.max_pool, x, kernel, stride=5)
    assert_close_everywhere(windows.mean(axis=(4, 5)), sw.avg_pool, x, kernel, stride=5, tolerance=1e-5)


@pytest.mark.parametrize(("size", "zeros"), [(11, (0.0, -0.0)), (12, (-0.0, 0.0))])
def test_the_sign_of_a_zero_attribute_does_not_depend_on_earlier_calls(size, zeros):
    """Cache keys take the two for one, so both must mean 0.0."""
    x = np.full(size, -1, np.float32)
    for zero in zeros:
        assert_everywhere(
            [-np.inf] * size, sw.multiply, x, 1, post_ops=[sw.post.leaky_relu(zero), sw.post.reciprocal()]
        )
