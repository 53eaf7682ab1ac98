"""Products of bytes are exact on every path, and their zero points never expand a weight."""

import re

import numpy as np
import pytest
from helpers import assert_everywhere, assert_same, channels_last, on_reference, vector_targets

import stridewise as sw
from stridewise.jit.conv.winograd_bytes import MOST_CHANNELS
from stridewise.jit.isa import ISAS, host_runs


@pytest.mark.parametrize("weight", [64, -64, 65, -65])
def test_the_saturating_instruction_is_used_only_where_it_is_exact(weight):
    """Two products of 255 and 65 are beyond 16 bits."""
    a, b = np.full((1, 8), 255, np.uint8), np.ones((8, 16), np.int8)
    b[2:4, 5] = weight
    assert_everywhere(a.astype(np.int32) @ b, sw.matmul, a, sw.constant(b))


@pytest.mark.parametrize("target", [each for each in vector_targets("conv") if "winograd_bytes" in str(each)], ids=str)
def test_winograd_is_exact_on_the_largest_sums_that_it_takes(target):
    x, w = np.full((1, MOST_CHANNELS + 1, 4, 4), 255, np.uint8), np.full((2, MOST_CHANNELS + 1, 3, 3), -128, np.int8)
    w[1] = 127
    with target.forced():
        got = sw.conv(x[:, 1:], w[:, 1:])
    assert not target.accepts(sw.conv, x, w)
    assert_same(got, on_reference(sw.conv, x[:, 1:], w[:, 1:]))


@pytest.mark.parametrize(
    ("ceiling", "chosen"), [("avx2", "winograd_bytes:avx2"), ("avx512_vnni", "direct:avx512_vnni")]
)
def test_winograd_is_chosen_only_without_vnni_and_with_enough_channels(ceiling, chosen):
    def choice(channels):
        x, w = channels_last(np.ones((1, channels, 28, 28), np.uint8)), np.ones((64, channels, 3, 3), np.int8)
        return sw.explain(sw.conv, x, sw.constant(w), padding=1).chosen

    if not host_runs(ISAS[ceiling]):
        pytest.skip(f"needs {ceiling}")
    with sw.config(max_isa=ceiling):
        assert (choice(64), choice(3)) == (f"jit:{chosen}", f"jit:direct:{ceiling}")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_packing_rounds_and_saturates_each_lane_in_its_place(dtype):
    x = np.arange(-300, 300, 0.5, dtype=np.float32)
    x[5:1200:97] = np.resize([np.nan, np.inf, -np.inf, 3e9, -3e9], 13)
    assert_everywhere(on_reference(sw.reorder, x, dtype=dtype), sw.reorder, x, dtype=dtype)


@pytest.mark.parametrize(
    "target",
    [each for each in vector_targets("conv") if not {"winograd", "bf16", "fft"} & {*re.split("[:_-]", str(each))}],
    ids=str,
)
def test_zero_points_take_no_memory_the_size_of_the_weights(target):
    size, groups = 1 if "pointwise" in str(target) else 9, 64 if "depthwise" in str(target) else 1
    x = sw.Quantized(channels_last(np.ones((1, 64, size, size), np.uint8)), 0.5, 3)
    values = np.ones((64, 64 // groups, size, size), np.uint8)
    w = sw.constant(sw.Quantized(values, np.ones(64), np.arange(64), axis=0))
    problem = on_reference(sw.prepare, sw.conv, x, w, groups=groups)._executable.problem
    assert target.implementation.decline(problem) is None
    assert target.implementation.plan(problem, 1).shared_bytes < values.size // 2
