"""Corners of operators that the node cases leave out, with values worked out from their definitions."""

import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, f32
from sketches import Sketch, run_node

import stridewise as sw

pytestmark = pytest.mark.usefixtures("reference_only")


@pytest.mark.parametrize(("storage_order", "first"), [(0, [1, 1, 5]), (1, [2, 2, 5])])
def test_max_pools_indices_count_channels_and_take_the_first_of_equals(storage_order, first):
    x = f32([[[[1, 5, 2], [5, 0, 3]]] * 2])
    _, indices = run_node("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 0, 1], storage_order=storage_order, outputs=2)
    assert indices.ravel().tolist() == first + [each + 6 for each in first]


def test_a_nearest_neighbour_is_not_tipped_by_the_rounding_of_its_scale():
    assert_same(run_node("Resize", f32(range(5)), None, f32([0.6]), nearest_mode="floor"), f32([0, 2, 3]))


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "floor"])
def test_resize_picks_the_same_neighbours_if_its_sizes_vary(transform, rounding):
    m, form = Sketch(), {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    varying = m.session(m.Resize(m.input(f32(range(3)), ["n"]), None, None, m.input([5]), **form))
    for old, new in (14, 4), (10, 6), (7, 1), (6, 15), (3, 9000):
        fixed, x = Sketch(), f32(range(old))
        expected = fixed.run(fixed.Resize(fixed.input(x), None, None, [new], **form))
        assert_same(varying.run(None, {"x0": x, "x1": np.array([new])})[0], expected)


def test_a_linear_resize_truncates_no_flat_image_of_bytes():
    x = np.arange(256, dtype=np.uint8).reshape(256, 1, 1) + np.zeros((5, 7), np.uint8)
    with sw.config(impls=""):
        assert (run_node("Resize", x, None, None, [256, 23, 31], mode="linear") == x[:, :1, :1]).all()


def test_resize_has_tensorflows_half_pixels_in_opset_11():
    form = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert_same(run_node("Resize", f32(range(4)), f32([]), f32([0.5]), opset=11, **form), f32([1, 3]))


@pytest.mark.parametrize("alpha", [2.0, -1.0])
def test_celu_keeps_a_scalars_rank(alpha):
    for x, expected in ((3, 3), (-1, alpha * np.expm1(-1 / alpha))):
        np.testing.assert_allclose(run_node("Celu", f32(x), alpha=alpha), f32(expected), 1e-6, strict=True)


@pytest.mark.parametrize(("op", "attributes"), [("Hardmax", {"axis": 1}), ("LRN", {"size": 3})])
def test_an_empty_input_gives_an_empty_result(op, attributes):
    x = np.zeros((2, 0, 1, 1), "float32")
    assert_same(run_node(op, x, **attributes), x)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"activations": ["Relu"]}, [2, 0, 1]),
        ({"activations": ["Relu"], "clip": 1.5}, [1.5, 0, 1]),
        ({"activations": ["Affine"], "activation_alpha": [2.0], "activation_beta": [1.0]}, [5, 1, 5]),
    ],
)
def test_a_recurrence_honours_its_activations_and_its_clip(attributes, expected):
    one = f32([[[1]]])
    assert (
        run_node("RNN", f32([[[2]], [[-5]], [[1]]]), one, one, hidden_size=1, **attributes).ravel().tolist() == expected
    )


@pytest.mark.parametrize(("input_forget", "expected"), [(0, 2 * 5 + 4 * 10), (1, 2 * 5 + (1 - 2) * 10)])
def test_an_lstm_can_couple_its_input_and_forget_gates(input_forget, expected):
    w = f32([2, 3, 4, 5]).reshape(1, 4, 1)
    inputs = f32([[[1]]]), w, 0 * w, None, None, None, f32([[[10]]])
    *_, cell = run_node("LSTM", *inputs, hidden_size=1, activations=["Relu"] * 3, input_forget=input_forget, outputs=3)
    assert cell.item() == expected


def test_roi_align_has_no_half_pixels_before_opset_16():
    inputs = f32(range(16)).reshape(1, 1, 4, 4), f32([[1, 1, 3, 3]]), [0]
    assert [run_node("RoiAlign", *inputs, opset=opset).item() for opset in (11, 16)] == [10, 7.5]


def test_prelus_slopes_run_along_the_channels_in_opset_6():
    x, slopes = -np.ones((1, 2, 2), "float32"), f32([2, 3])
    assert_same(run_node("PRelu", x, slopes, opset=6), f32([[[-2, -2], [-3, -3]]]))
    assert_same(run_node("PRelu", x, slopes, opset=7), f32([[[-2, -3], [-2, -3]]]))


def test_group_normalization_has_a_scale_for_each_group_in_opset_18():
    x = f32([[[1], [3], [7], [5]]])
    result = run_node("GroupNormalization", x, f32([2, 3]), f32([0, 10]), num_groups=2, epsilon=0.0, opset=18)
    assert_same(result, f32([[[-2], [2], [13], [7]]]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Squeeze", [f32([[[1], [2]]]), np.int64([])], {}, f32([1, 2])),
        ("Squeeze", [f32([[[1], [2]]]), [0, -3]], {}, f32([[1], [2]])),
        ("ReduceSum", [f32([[1, 2]]), [1, 1]], {}, f32([[3]])),
        ("MaxPool", [f32([[[1, 2]]])], {"kernel_shape": [3], "strides": [2]}, f32([[[2]]])),
        ("MaxPool", [f32([[[1, 2]]])], {"kernel_shape": [3]}, f32([[[]]])),
        (
            "MaxPool",
            [f32([[[1, 2, 3]]])],
            {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"},
            f32([[[2]]]),
        ),
        ("Pow", [[1, -1, 2], [-1]], {}, np.int64([1, -1, 0])),
        ("STFT", [f32([[1, 2, 4]]), 1, None, 2], {}, f32([[[[3, 0], [-1, 0]], [[6, 0], [-2, 0]]]])),
        ("Slice", [f32([1, 2, 3]), [-1], [2**63 - 1], [0], [-1]], {}, f32([3, 2, 1])),
        ("Compress", [f32([1, 2]), [False, True, True]], {}, f32([2])),
        ("Clip", [f32([-np.inf, np.inf]), f32(0)], {}, f32([0, np.finfo("float32").max])),
        ("Reshape", [np.zeros((6, 0), "float32"), [0, 2, -1]], {"allowzero": 1}, np.zeros((0, 2, 3), "float32")),
        ("ReduceMean", [f32([])], {}, f32([0])),
        ("ReduceMean", [np.int64([])], {}, np.int64([0])),
        ("AveragePool", [f32([[[1, 2, 3, 6]]])], {"kernel_shape": [2], "dilations": [2]}, f32([[[2, 4]]])),
        (
            "AveragePool",
            [f32([[[1, 2, 3, 6]]])],
            {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
            f32([[[2, 3]]]),
        ),
        ("Resize", [np.uint8([[0, 7]]), None, None, [1, 4]], {"mode": "linear"}, np.uint8([[0, 1, 5, 7]])),
        ("Resize", [f32([[0, 0, 8, 8]]), None, None, [1, 2]], {"mode": "linear", "antialias": 1}, f32([[1, 7]])),
        (
            "Resize",
            [f32([range(7)]), None, None, [1, 2]],
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"},
            f32([[0, 4]]),
        ),
    ],
)
def test_where_the_specification_is_silent_or_strict_onnx_runtime_decides(op, inputs, attributes, expected):
    assert_same(run_node(op, *inputs, **attributes), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("MaxPool", [f32([[[1, 2, 3]]])], {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}, [2, 3, 2]),
        (
            "MaxPool",
            [f32([[[1, 2, 3]]])],
            {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1},
            [2],
        ),
        ("ConvTranspose", [f32([[[1, 2]]]), f32([[[3]]])], {"strides": [2], "auto_pad": "SAME_UPPER"}, [3, 0, 6, 0]),
        ("Col2Im", [f32([[[1, 2], [3, 4]]]), [4], [2]], {"dilations": [2]}, [1, 2, 3, 4]),
        ("OneHot", [[-1], 2, f32([0, 1])], {"opset": 9}, [0, 0]),
        ("ReduceLogSumExp", [[0, 0, 0, 1, 2]], {}, [2]),
        ("ArgMax", [f32([1, np.nan, 2])], {}, [1]),
        ("Gather", [np.array([["a", "b"]], object), [0]], {}, ["a", "b"]),
        ("Resize", [np.int8([[-8, -8]]), None, None, [1, 1]], {"mode": "linear", "antialias": 1}, [-8]),
    ],
)
def test_where_onnx_runtime_departs_from_the_specification_we_do_not(op, inputs, attributes, expected):
    assert run_node(op, *inputs, **attributes).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Resize", [f32([[1, 2]]), None, None, [10**8, 10**8]], {}),
        ("Resize", [f32([[1, 2]]), None, f32([1e8, 1e8])], {"mode": "cubic"}),
        ("OneHot", [np.zeros(10**5, "int64"), 10**9, f32([0, 1])], {}),
    ],
)
def test_an_absurd_size_is_refused_before_any_table_is_built(op, inputs, attributes):
    tracemalloc.start()
    try:
        with pytest.raises(sw.Error, match="too large to allocate"):
            run_node(op, *inputs, **attributes)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_onnx_reference_is_refused_where_it_has_not_been_checked():
    m = Sketch()
    y = m.MaxPool(m.input(np.ones((1,) * 6, "float32")), kernel_shape=[1] * 4)
    with pytest.raises(sw.Error, match=r"three spatial dims.*not been checked for version 12 of MaxPool"):
        m.session(y, fallback=True)
    g = sw.Graph()
    x = g.input(0, "float32", (1, 1, 1, 1))
    with pytest.raises(sw.Error, match=r"not been checked for .*ScatterND"):
        g.op("ScatterND", x, [[0]], x, reduction="median")
    with pytest.raises(sw.Error, match="caps the scores"):
        g.op("Attention", x, x, x, softcap=1.0, outputs=4, opset=23)


@pytest.mark.parametrize(("to", "expected"), [(22, [2, -3]), (17, [1.75, -2.5]), (8, ["1.75", "-2.5"])])
def test_a_graph_casts_to_strings_and_few_bits_as_a_session_does(to, expected):
    g = sw.Graph()
    run = pickle.loads(pickle.dumps(g.compile(g.op("Cast", g.input(0, "float32", (2,)), to=to))))
    assert run(f32([1.75, -2.5])).tolist() == run_node("Cast", f32([1.75, -2.5]), to=to).tolist() == expected


def test_the_phase_of_a_flat_frame_can_be_taken_as_exporters_take_it():
    spectrum = run_node("STFT", np.full((1, 6, 1), -1, np.float32), np.int64(6), None, np.int64(6))[0, 0]
    np.testing.assert_allclose(spectrum, [[-6, 0], [0, 0], [0, 0], [0, 0]], atol=1e-6)
    assert spectrum[0, 1] > 0 and spectrum.any(1).all()
