"""Results that are in range although a sum on the way to them is not, and values that leave a range once checked."""

import numpy as np
import pytest
from helpers import BFLOAT16, assert_everywhere, channels_last, f32, on_reference, results_everywhere

import stridewise as sw
from stridewise import reference


def assert_near_everywhere(expected, function, *args, **kwargs):
    with sw.config(verify=True):
        for implementation, result in results_everywhere(function, *args, **kwargs):
            np.testing.assert_allclose(
                result, np.broadcast_to(expected, result.shape), 1e-4, err_msg=implementation.name
            )


def mismatch(result, function, *args, liberties=reference.Liberties(), **kwargs):  # noqa: B008
    problem = on_reference(sw.prepare, function, *args, **kwargs)._executable.problem
    return reference.compare(problem, [each for each in args if not isinstance(each, str)], result, liberties)


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e36), ("float32", -3e38), ("float64", 1e307)])
@pytest.mark.parametrize(("queries", "keys"), [(1, 900), (1, 100), (3, 900), (60, 900), (60, 60)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_averages_values_whose_sum_overflows(dtype, value, queries, keys, causal):
    q, k, v = np.zeros((1, queries, 8), dtype), np.zeros((1, keys, 8), dtype), np.full((1, keys, 11), value, dtype)
    assert_near_everywhere(value, sw.attention, q, k, v, causal=causal)


@pytest.mark.parametrize(("shape", "axis"), [((900,), 0), ((900, 40), 0), ((40, 9), 1), ((300_000,), 0)])
def test_a_mean_of_values_whose_sum_overflows(shape, axis):
    assert_near_everywhere(3e38, sw.reduce, "mean", np.full(shape, 3e38, np.float32), axis)


@pytest.mark.parametrize("layout", [channels_last, np.ascontiguousarray])
@pytest.mark.parametrize("window", [3, 6])
def test_an_average_pool_of_values_whose_sum_overflows(layout, window):
    levels = f32([3e38, 1e-37, -3e38] * 19)[:, None, None]
    assert_near_everywhere(levels, sw.avg_pool, layout(np.ones((1, 57, 6, 6), np.float32) * levels), window)


@pytest.mark.parametrize("zero_point", [0, 3])
def test_a_small_scale_brings_a_product_of_quantized_weights_into_range(zero_point):
    weights = sw.Quantized(np.full((256, 40), 100 + zero_point, np.int8), 1e-5, zero_point)
    assert_near_everywhere(2.56e36, sw.matmul, np.full((2, 256), 1e37, np.float32), weights)


def test_a_large_scale_brings_a_product_of_tiny_inputs_into_range_beside_a_row_that_overflows():
    a, weights = np.ones((2, 256), np.float32) * f32([[2e-38], [np.inf]]), np.full((256, 40), 101, np.int8)
    assert_near_everywhere([[2e-8 * 101 * 256], [np.inf]], sw.matmul, a, sw.Quantized(weights, 1e30))


@pytest.mark.parametrize("norm", [sw.layer_norm, sw.rms_norm])
@pytest.mark.parametrize(("size", "eps"), [(1e160, 1e-5), (1e308, 1e-5), (1e-200, 0)])
def test_a_norm_of_float64_values_whose_squares_leave_the_range(norm, size, eps):
    signs = np.tile([1.0, -1.0], (3, 20))
    assert_near_everywhere(signs, norm, signs * size, eps=eps)
    np.testing.assert_allclose(on_reference(norm, signs * size, eps=eps), signs)


def test_verification_does_not_take_infinity_for_an_average():
    q, k, v = np.zeros((1, 1, 8), np.float32), np.zeros((1, 900, 8), np.float32), np.full((1, 900, 1), 1e36, np.float32)
    infinite = np.full((1, 1, 1), np.inf, np.float32)
    assert mismatch(infinite, sw.attention, q, k, v)
    assert mismatch(infinite[0], sw.reduce, "mean", v, axis=1)
    assert mismatch(np.full((1, 1, 2), np.inf, np.float32), sw.avg_pool, v.reshape(1, 1, 900), kernel=450)


def test_only_an_implementation_that_declares_it_may_flush_subnormal_factors():
    a, b = f32([[1e-39, 2], [1e-30, 2], [1e-39, 1]]).astype(BFLOAT16), f32([[1e30, np.inf], [0, 0]]).astype(BFLOAT16)
    flushed, flushes = f32([[0, np.nan], [1, np.inf], [0, np.nan]]).astype(BFLOAT16), reference.Liberties(0, True)
    assert mismatch(flushed, sw.matmul, a, b).total == 4
    assert mismatch(flushed, sw.matmul, a, b, liberties=flushes) is None
    flushed[1, 0] = 0
    assert mismatch(flushed, sw.matmul, a, b, liberties=flushes).position == (1, 0)


def test_subnormal_bfloat16_factors_verify_everywhere():
    a, b = np.full((8, 64), 1e-39, BFLOAT16), np.full((64, 40), 1e30, BFLOAT16)
    with sw.config(verify=True):
        for implementation, result in results_everywhere(sw.matmul, a, b):
            expected = 0 if implementation.liberties.flushes_subnormals else 64 * float(a[0, 0]) * float(b[0, 0])
            np.testing.assert_allclose(result.astype(float), expected, 1e-2, err_msg=implementation.name)


@pytest.mark.parametrize("changed", ["values", "zero_point"])
def test_a_4_bit_tensor_whose_array_leaves_the_range_is_refused(changed):
    a, arrays = np.ones((1, 64), np.float32), {"values": np.ones((64, 2), np.int8), "zero_point": np.zeros(2, np.int8)}
    weights = sw.Quantized(scale=1, axis=1, bits=4, **arrays)
    prepared, frozen = sw.prepare(sw.matmul, a, weights), sw.constant(weights)
    for call in (sw.matmul, sw.matmul, prepared, prepared):
        assert call(a, weights).tolist() == [[64, 64]]
    arrays[changed].flat[0] = 100
    for call in (sw.matmul, prepared, lambda *args: on_reference(sw.matmul, *args), lambda _, w: sw.constant(w)):
        with pytest.raises(sw.Error, match=f"{changed} must lie from -8 to 7"):
            call(a, weights)
    assert_everywhere([[64, 64]], sw.matmul, a, frozen)


def test_a_result_may_replace_the_values_of_a_4_bit_tensor():
    values = np.full((4, 8), 15, np.uint8)
    sw.matmul(sw.Quantized(values, 1, bits=4), np.ones((8, 8), np.float32), out=values, out_dtype="uint8")
    assert (values == 120).all()
