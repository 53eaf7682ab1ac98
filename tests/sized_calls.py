"""Calls of each primitive as functions of two sizes, and measures of the plans that are made for them."""

import contextlib
import gc
import tracemalloc
from functools import partial
from unittest import mock

import numpy as np
from helpers import BFLOAT16, channels_last, reals

import stridewise as sw
from stridewise import post
from stridewise.dispatch import executable, templates


def weights(*shape, dtype="float32"):
    return sw.constant(reals(shape, dtype, seed=sum(shape)))


def image(*shape, dtype="float32"):
    return channels_last(reals(shape, dtype))


def pair(*shape):
    return reals(shape), reals(shape, seed=1)


def by_head(batch, length, heads, width, seed):
    return reals((batch, length, heads, width), seed=seed).swapaxes(1, 2)


W, BIAS, WIDE = weights(40, 44), weights(44), weights(300, 512)
W3, W1, WT, DEPTHWISE = weights(32, 32, 3, 3), weights(24, 32, 1, 1), weights(32, 8, 4, 3), weights(32, 1, 3, 3)
STEM, FILTER, BYTES = weights(20, 3, 3, 3), weights(1, 1, 3, 5), weights(40, 20, dtype="int8")
PACKED = sw.constant(sw.Quantized(np.asarray(BYTES), 0.5))
BYTES1, HALVES, HALVES1 = (
    weights(24, 32, 1, 1, dtype="int8"),
    weights(40, 20, dtype=BFLOAT16),
    weights(24, 32, 1, 1, dtype=BFLOAT16),
)
BYTES3 = sw.constant(sw.Quantized(np.asarray(weights(32, 32, 3, 3, dtype="int8")), 0.5))
GRU = weights(2, 48, 8), weights(2, 48, 16)
TEMPLATES = weights(2, 1, 5, 8)
ONES = np.ones(4, "f")
RELU = [post.relu()]


def _by_weights(function, groups, m, n):
    return function, (*[image(1, 32, m + 1, n + 1)] * 2, 3), {"padding": 1, "groups": groups}


SIZED_CALLS = {
    "binary": [
        lambda m, n: (sw.add, (reals((m, n)), reals((n,))), {}),
        lambda m, n: (sw.multiply, (reals((m, n)).T, reals((n, m))), {"post_ops": RELU}),
        lambda m, n: (sw.subtract, (reals((m * n, 3)), reals((3,))), {}),
        lambda m, n: (sw.less, (reals((2, m, 1)), reals((2 * n,))[::-2]), {}),
    ],
    "eltwise": [lambda m, n: (sw.leaky_relu, (reals((m, 2 * n))[:, :n], m / 8), {})],
    "where": [lambda m, n: (sw.where, (reals((m, 1), "bool"), reals((m, n)), 2.0), {})],
    "reorder": [lambda m, n: (sw.reorder, (reals((2, 5, m, n)), "nhwc"), {})],
    "matmul": [
        lambda m, n: (sw.matmul, (reals((m, n, 40)), W, BIAS), {"post_ops": [post.gelu()]}),
        lambda m, n: (sw.matmul, (reals((m, 300)), WIDE), {}),
        lambda m, n: (sw.gemm, (reals((m, n)), reals((n, m))), {"alpha": n / 4}),
        lambda m, n: (sw.matmul, (reals((m, 50)), reals((n, 50)).T), {}),
        lambda m, n: (sw.matmul, (reals((m, 7, n)), reals((m, n, 18))), {}),
        lambda m, n: (sw.matmul, (sw.Quantized(reals((m, 40), "uint8"), 0.5, 3), PACKED), {}),
        lambda m, n: (sw.matmul, (reals((m, 40)), PACKED), {}),
        lambda m, n: (sw.matmul, (reals((m, 40), BFLOAT16), HALVES), {}),
    ],
    "conv": [
        lambda m, n: (sw.conv, (reals((1, 1, m * n + 200)), reals((1, 1, n + 130))), {}),
        lambda m, n: (sw.conv, (image(1, 2, m + 1, n + 1), TEMPLATES), {"padding": "same", "groups": 2}),
        lambda m, n: (sw.conv, (image(1, 32, m + 1, n + 1), W3), {"padding": 1, "post_ops": RELU}),
        lambda m, n: (sw.conv, (reals((m % 3, 3, m, n)), STEM), {"padding": "same", "stride": 2}),
        lambda m, n: (sw.conv, (image(2, 32, m + 1, n + 1), W1), {}),
        lambda m, n: (sw.conv, (image(1, 32, m + 1, n + 1), DEPTHWISE), {"padding": 1, "groups": 32}),
        lambda m, n: (sw.conv, (reals((1, 1, m, n + 1)), FILTER), {"padding": 2}),
        lambda m, n: (sw.conv, (reals((1, 1, m + 1, n + 1)), FILTER), {"padding": 2, "padding_mode": "reflect"}),
        lambda m, n: (sw.conv, (image(1, 32, m + 1, n + 1, dtype="uint8"), BYTES1), {}),
        lambda m, n: (sw.conv, (sw.Quantized(image(1, 32, m + 3, n + 3, dtype="uint8"), 0.5, 3), BYTES3), {}),
        lambda m, n: (sw.conv, (image(1, 32, m + 1, n + 1, dtype=BFLOAT16), HALVES1), {}),
    ],
    "conv_transpose": [
        lambda m, n: (sw.conv_transpose, (image(1, 32, m + 1, n + 1), WT), {"stride": 2}),
        lambda m, n: (sw.conv_transpose, (image(1, 32, m + 1, n + 1), W3), {"padding": 1}),
    ],
    "conv_data": [lambda m, n: (sw.backward.conv_data, (image(m, 32, 4, 5), W3, (4, 5)), {"padding": 1})],
    "conv_transpose_data": [
        lambda m, n: (sw.backward.conv_transpose_data, (image(m, 32, 6, 7), W3, (4, 5)), {}),
        lambda m, n: (sw.backward.conv_transpose_data, (image(m, 32, 6, 7), DEPTHWISE, (4, 5)), {"groups": 32}),
    ],
    "conv_weights": [partial(_by_weights, sw.backward.conv_weights, groups) for groups in (1, 32)],
    "conv_transpose_weights": [partial(_by_weights, sw.backward.conv_transpose_weights, groups) for groups in (1, 32)],
    "pooling": [
        lambda m, n: (sw.max_pool, (image(2, 12, m + 1, n + 1), 3), {"stride": 2, "padding": 1, "ceil_mode": True}),
        lambda m, n: (sw.avg_pool, (reals((1, 5, m + 2, n + 2)), 2), {}),
        lambda m, n: (sw.avg_pool, (image(1, 3, m + 1, n + 1), (5, 9)), {"stride": 1, "padding": (2, 4)}),
    ],
    "pooling_backward": [
        lambda m, n: (sw.backward.max_pool, (image(2, 12, m + 1, n + 1), image(2, 12, m + 3, n + 3), 3), {"stride": 1}),
        lambda m, n: (sw.backward.avg_pool, (reals((1, 5, m + 1, n + 1)), reals((1, 5, 2 * m + 3, 2 * n + 2)), 2), {}),
    ],
    "softmax": [lambda m, n: (sw.softmax, (reals((m, n)),), {}), lambda m, n: (sw.softmax, (reals((m, n)), 0), {})],
    "softmax_backward": [lambda m, n: (sw.backward.softmax, (reals((m, n)), reals((m, n), seed=1)), {})],
    "layer_norm": [lambda m, n: (sw.layer_norm, (reals((m, 3, n)), reals((n,))), {"eps": 1 / (m + 9)})],
    "group_norm": [lambda m, n: (sw.group_norm, (image(2, 8, m, n),), {"groups": 2})],
    "batch_norm": [lambda m, n: (sw.batch_norm, (reals((m, 4, n)), reals((4,)), np.ones(4, "f")), {})],
    "batch_statistics": [lambda m, n: (sw.batch_statistics, (image(2, 8, m + 1, n + 1),), {})],
    "layer_norm_backward_data": [lambda m, n: (sw.backward.layer_norm_data, (*pair(m, n), reals((n,))), {})],
    "layer_norm_backward_weights": [lambda m, n: (sw.backward.layer_norm_weights, pair(m, 3, n), {})],
    "group_norm_backward_data": [lambda m, n: (sw.backward.group_norm_data, pair(m, 4, n), {"groups": 2})],
    "group_norm_backward_weights": [lambda m, n: (sw.backward.group_norm_weights, pair(m, 4, n), {"groups": 2})],
    "batch_norm_backward_data": [lambda m, n: (sw.backward.batch_norm_data, (*pair(m, 4, n), *[ONES] * 5), {})],
    "batch_norm_backward_weights": [lambda m, n: (sw.backward.batch_norm_weights, (*pair(m, 4, n), ONES, ONES), {})],
    "embedding_backward": [lambda m, n: (sw.backward.embedding, (reals((m, n)), np.arange(m) % 7, 9), {})],
    "reduce": [
        lambda m, n: (sw.reduce, ("mean", image(1, 24, m, n), (2, 3)), {}),
        lambda m, n: (sw.reduce, ("var", reals((m * 20, n)), 1), {}),
        lambda m, n: (sw.reduce, ("sum", reals((3, m * n * 20)), 1), {}),
    ],
    "grid_sample": [lambda m, n: (sw.grid_sample, (reals((2, 3, m + 1, n + 1)), reals((2, n, m, 2)) / 2), {})],
    "resize": [
        lambda m, n: (sw.resize, (reals((1, 3, m + 1, n + 1)), (20, 33)), {}),
        lambda m, n: (sw.resize, (image(2, 8, m + 1, n + 1), 9, "nearest"), {}),
    ],
    "cumsum": [lambda m, n: (sw.cumsum, (reals((m, n)), 0), {}), lambda m, n: (sw.cumsum, (reals((m, n)), 1), {})],
    "take": [lambda m, n: (sw.take, (reals((m + 1, 24)), np.arange(n) % (m + 1), 0), {})],
    "top_k": [lambda m, n: (sw.arg_top_k, (reals((m, n + 3)), 3), {})],
    "rnn": [
        lambda m, n: (sw.recurrence, (reals((n // 4, m, 8)), *GRU), {"cell": "gru", "direction": "bidirectional"}),
    ],
    "attention_backward": [
        lambda m, n: (sw.backward.attention_joined, [by_head(2, m, 2, 16, i) for i in range(4)], {"causal": True}),
        lambda m, n: (
            sw.backward.attention_joined,
            [reals((size, 8), seed=i) for i, size in enumerate((m, m, n, n))] + [reals((m, n))],
            {},
        ),
    ],
    "attention": [
        lambda m, n: (sw.attention, (*[by_head(2, m, 2, 16, i) for i in range(3)], reals((2, 1, 1, m))), {}),
        lambda m, n: (sw.attention, [reals((2, size, 8), seed=size) for size in (m, m + n, m + n)], {"causal": True}),
        lambda m, n: (sw.attention, (reals((6, 1, 24)), *[reals((2, 5 * n, 24), seed=i) for i in (1, 2)]), {}),
    ],
}


@contextlib.contextmanager
def counting_plans():
    """Yields a list that gets the problem of each plan that is made, for one size or as a template."""
    plans, launcher_for = [], executable.launcher_for

    def counted(implementation, signature, problem, *rest):
        plans.append(problem)
        return launcher_for(implementation, signature, problem, *rest)

    with mock.patch.object(executable, "launcher_for", counted), mock.patch.object(templates, "launcher_for", counted):
        yield plans


def retained(work):
    """The bytes that stay allocated after it."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
