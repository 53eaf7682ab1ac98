"""Tensors that are written where a later step wants them."""

import numpy as np
from helpers import integers

import stridewise as sw


def test_a_reorder_keeps_the_layout_that_it_was_asked_for():
    x, graph = integers((2, 3, 4, 20)), sw.Graph()
    moved = sw.reorder(graph.input(0, x.dtype, x.shape), "nhwc")
    joined, result = graph.compile([graph.op("Concat", moved, moved, axis=1), moved])(x)
    np.testing.assert_array_equal(joined, np.concatenate([x, x], 1))
    np.testing.assert_array_equal(result, x)
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous


def test_a_step_may_read_and_write_interleaved_parts_of_one_concatenation():
    x, graph = integers((5, 20)), sw.Graph()
    first = sw.matmul(graph.input(0, x.dtype, x.shape), np.eye(20, dtype=x.dtype))
    run = graph.compile(graph.op("Concat", first, sw.negative(first), axis=1))
    expected = np.concatenate([x, -x], 1)
    np.testing.assert_array_equal(run(x), expected)
    with sw.config(verify=True):
        np.testing.assert_array_equal(run(x), expected)
    assert [step.op for step in run.explain(x).partitions[0].steps] == ["matmul", "negative"]
