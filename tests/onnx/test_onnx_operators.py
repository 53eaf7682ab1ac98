"""Corners of operators that the node cases leave out, with values worked out from their definitions."""

import numpy as np
import pytest
from helpers import assert_same, f32
from sketches import run_node

pytestmark = pytest.mark.usefixtures("reference_only")


@pytest.mark.parametrize(("storage_order", "first"), [(0, [1, 1, 5]), (1, [2, 2, 5])])
def test_max_pools_indices_count_channels_and_take_the_first_of_equals(storage_order, first):
    x = f32([[[[1, 5, 2], [5, 0, 3]]] * 2])
    _, indices = run_node("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 0, 1], storage_order=storage_order, outputs=2)
    assert indices.ravel().tolist() == first + [each + 6 for each in first]


def test_a_nearest_neighbour_is_not_tipped_by_the_rounding_of_its_scale():
    assert_same(run_node("Resize", f32(range(5)), None, f32([0.6]), nearest_mode="floor"), f32([0, 2, 3]))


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
