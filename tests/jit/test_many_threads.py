"""At batch 1 there is work for many threads, and the bits do not depend on how many."""

import numpy as np
import pytest
from helpers import assert_same, channels_last, needs_vector_isa, on_reference, reals, vector_targets

import stridewise as sw
from stridewise.jit.isa import AVX2, AVX512, NEON

pytestmark = needs_vector_isa


def conv(channels, side, filters, kernel, **attributes):
    x, w = reals((1, channels, side, side)), reals((filters, channels // attributes.get("groups", 1), kernel, kernel))
    return sw.conv, (channels_last(x), sw.constant(w)), {"padding": kernel // 2, **attributes}


def linear(rows, depth, columns):
    return sw.matmul, (reals((rows, depth)), sw.constant(reals((depth, columns)))), {}


CALLS = {
    "softmax of one row": lambda: (sw.softmax, (reals((1, 150_000)),), {}),
    "log_softmax of one row": lambda: (sw.log_softmax, (reals((1, 150_000), "float16"),), {}),
    "layer_norm of one row": lambda: (sw.layer_norm, (reals((1, 400_000)), reals((400_000,)), reals((400_000,))), {}),
    "one group": lambda: (sw.group_norm, (reals((1, 64, 56, 56)), reals((64,)), reals((64,))), {"groups": 1}),
    "one group, channels-last": lambda: (sw.group_norm, (channels_last(reals((1, 64, 56, 56))),), {"groups": 1}),
    "depthwise": lambda: conv(384, 14, 384, 3, groups=384),
    "small depthwise": lambda: conv(1024, 7, 1024, 3, groups=1024),
    "3x3 at 56": lambda: conv(64, 56, 64, 3),
    "3x3 at 28": lambda: conv(128, 28, 128, 3),
    "3x3 at 14": lambda: conv(256, 14, 256, 3),
    "strided 3x3": lambda: conv(128, 28, 128, 3, stride=2),
    "1x1 at 7": lambda: conv(1024, 7, 256, 1),
    "a text's projection": lambda: linear(128, 384, 384),
    "a token's projection": lambda: linear(1, 576, 1536),
}


@pytest.mark.parametrize("name", CALLS)
def test_sixteen_threads_all_have_work_and_any_number_gives_the_same_bits(name):
    function, args, kwargs = CALLS[name]()
    executable = sw.prepare(function, *args, **kwargs)._executable
    for isa in (AVX512, AVX2, NEON):
        plan = executable.implementation.algorithm.plan(executable.problem, isa, 16)
        assert plan.threads == 16
        assert max(stage.tasks for stage in plan.stages) >= 16, isa.name
    with sw.config(num_threads=1, verify=True):
        alone = function(*args, **kwargs)
    for threads in (2, 5, 16, 64):
        with sw.config(num_threads=threads):
            assert_same(function(*args, **kwargs), alone, f"{threads} threads")


def _line(values, changes):
    x = values.copy()
    for place, value in changes:
        x[..., place] = value
    return x


@pytest.mark.parametrize("target", vector_targets("softmax"), ids=str)
@pytest.mark.parametrize("function", [sw.softmax, sw.log_softmax])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_of_lines_in_parts(target, function, dtype):
    values = reals((2, 20_011), dtype)
    for changes in [
        [],
        [(slice(0, 9000), -np.inf)],
        [(slice(None), -np.inf)],
        [(slice(None), -40), (7, 0)],
        [(7, 50), (19_000, 50)],
        [(slice(None), -1e30), (15_000, 1e30)],
        [(15_000, np.nan)],
        [(slice(0, 9000), np.nan)],
        [(15_000, np.inf)],
    ]:
        x = _line(values, changes)
        with target.forced(verify=True):
            result = function(x)
            assert_same(function(np.repeat(x, 2, axis=1)[:, ::2]), result)
            assert_same(function(x, out=x), result)


@pytest.mark.parametrize("target", vector_targets("layer_norm"), ids=str)
@pytest.mark.parametrize("function", [sw.layer_norm, sw.rms_norm])
@pytest.mark.parametrize("eps", [0, 1e-5])
def test_normalisation_of_lines_in_parts(target, function, eps):
    values, scale = reals((2, 20_011)), reals((20_011,), seed=1)
    for x in [
        values,
        values + 1e5,
        values * 1e36,
        values * 1e-36,
        _line(values * 1e-30, [(slice(0, 9000), 0)]),
        _line(values, [(slice(0, 9000), 1e30)]),
        _line(values, [(slice(0, 9000), 0.5)]),
        _line(values, [(15_000, np.nan)]),
        _line(values, [(15_000, np.inf)]),
    ]:
        with target.forced(verify=True):
            result = function(x, scale, eps=eps)
        np.testing.assert_allclose(result, on_reference(function, x, scale, eps=eps), 1e-4, 1e-4)
