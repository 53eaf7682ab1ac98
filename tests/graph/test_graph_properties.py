"""Random graphs give the same values rewritten, as written, and node by node. Views and the arena match NumPy."""

import itertools
import math
import random

import numpy as np
import pytest
from random_graphs import RandomGraph
from sketches import AS_WRITTEN, steps_of

import stridewise as sw
from stridewise.graph.expressions.views import Span
from stridewise.graph.placement.places import Buffer, new_place, pack


def checked_session(graph, seed, options=None):
    session = graph.sketch.session(*graph.outputs, options=options)
    results = session.run(None, graph.sketch.feeds)
    for got, expected in zip(results, graph.expected, strict=True):
        np.testing.assert_allclose(got, expected, 2e-4, 2e-4, err_msg=f"seed {seed}", strict=True)
    for a, b in itertools.product(results, [*results, *graph.sketch.feeds.values()]):
        assert a is b or not np.shares_memory(a, b), seed
    return session


def features_of(graph, session):
    """What the planner did with the graph, as far as `explain` shows."""
    steps = steps_of(session.explain(graph.sketch.feeds))
    found = {
        word for step in steps for word in (step.op, step.note, step.op.partition(" + ")[0] + " +" * ("+" in step.op))
    }
    for step in steps:
        if step.op.startswith("conv") and step.nodes[0].startswith("pad"):
            found.add("pad in conv")
        if step.op == "conv" and step.nodes[-1].startswith("batchnorm"):
            found.add("batch norm in conv")
    for node in graph.sketch.nodes:
        if node.op_type == "Concat" and 0 < sum(step.nodes == (node.name,) for step in steps) < len(node.input):
            found.add("concat in place")
    return found


def test_random_graphs_agree_with_and_without_rewriting(reference_only, effort):
    reached = set()
    for seed in range(150 * effort):
        graph = RandomGraph(seed)
        checked_session(graph, seed, AS_WRITTEN)
        reached |= features_of(graph, checked_session(graph, seed))
    assert reached >= {
        *("attention", "layer_norm", "conv +", "matmul +", "add +", "pad in conv", "batch norm in conv"),
        *("concat in place", "a copy for concat", "a copy for pad", "a copy for reshape", "Compress"),
        *("not fused, as its input has other readers", "not fused, as it would enlarge the result"),
    }


def test_random_graphs_run_as_native_sequences(effort):
    for seed in range(1000, 1000 + 8 * effort):
        graph = RandomGraph(seed)
        session = checked_session(graph, seed)
        joined = session.run(None, graph.sketch.feeds)
        with sw.config(verify=True):  # which runs the same kernels one by one
            for a, b in zip(joined, session.run(None, graph.sketch.feeds)):
                np.testing.assert_array_equal(a, b, f"seed {seed}")


def random_view(generator):
    """An array whose elements are their own offsets, and its place."""
    shape = [generator.choice([1, 2, 3, 4, 6]) for _ in range(generator.randint(0, 4))]
    array = np.arange(math.prod(shape)).reshape(shape)
    place = new_place(sw.MemoryDesc.of(array))
    if generator.random() < 0.5:
        order = tuple(generator.sample(range(array.ndim), array.ndim))
        array, place = array.transpose(order), place.transposed(order)
    cuts = [slice(generator.choice([None, None, -1]), None, generator.choice([1, 1, 1, 2, -1])) for _ in shape]
    ranges = [range(size)[cut] for size, cut in zip(array.shape, cuts)]
    array, place = array[(*cuts, ...)], place.sliced([Span(kept.start, len(kept), kept.step) for kept in ranges])
    if generator.random() < 0.4:
        wider = (2, *[generator.choice([1, 3]) if size == 1 else size for size in array.shape])
        array, place = np.broadcast_to(array, wider), place.expanded(wider)
    return array, place


def test_a_place_is_reshaped_exactly_when_numpy_needs_no_copy():
    generator, outcomes = random.Random(0), []
    for _ in range(1500):
        (array, place), shape = random_view(generator), []
        for _ in range(generator.randint(0, 4)):
            left = array.size // math.prod(shape)
            shape.append(generator.choice([size for size in range(1, left + 1) if left % size == 0]))
        shape.append(array.size // math.prod(shape))
        expected, got = array.reshape(shape), place.reshaped(tuple(shape))
        outcomes.append(got is not None)
        assert outcomes[-1] == np.shares_memory(expected, array), (place.desc, shape)
        if got:
            offsets = got.offset // array.itemsize + np.tensordot(got.desc.strides, np.indices(shape), 1)
            np.testing.assert_array_equal(offsets, expected, f"{place.desc} as {shape}")
    assert 0.2 < np.mean(outcomes) < 0.8


@pytest.mark.parametrize(("count", "longest"), [(60, 5), (900, 900)])
def test_buffers_in_use_together_never_overlap(count, longest):
    generator = random.Random(count)
    buffers = [Buffer(generator.choice([0, 1, 64, 100, 4096])) for _ in range(count)]
    for buffer in buffers:
        buffer.first = generator.randrange(count)
        buffer.last = buffer.first + generator.randrange(longest)
    total = pack(buffers)
    first, last, start, size = np.array([(x.first, x.last, x.offset, x.size) for x in buffers if x.size]).T
    together = (first[:, None] <= last) & (start[:, None] < start + size)
    assert (together & together.T).sum() == len(first)
    assert (start + size).max() <= total < size.sum()
