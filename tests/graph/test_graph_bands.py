"""Chains of convs that are computed a band at a time. A pretended small cache makes small images take that path."""

import numpy as np
import pytest
from helpers import integers, reals

import stridewise as sw
from stridewise.graph.rewriting import bands
from stridewise.jit import isa


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    machine = type("Machine", (), {"host_caches": staticmethod(lambda: isa.host_caches()._replace(l2=12_000))})
    monkeypatch.setattr(bands, "machine", machine)


def block(x, residual, stride, padding, dilation, narrows):
    wide = sw.relu(sw.conv(x, integers((16, 2, 1, 1), seed=1), integers((16,), seed=2)))
    y = sw.conv(wide, integers((16, 1, 3, 3), seed=3), stride=stride, padding=padding, dilation=dilation, groups=16)
    y = sw.conv(y, integers((2, 16, 1, 1), seed=4)) if narrows else y
    return y if residual is None else sw.add(y, residual)


@pytest.mark.parametrize("shape", [(1, 2, 131, 9), (2, 2, 100, 10), (23, 2, 7, 6)], ids=str)
@pytest.mark.parametrize("narrows", [False, True])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation"), [(1, 1, 1), (2, "same", 1), (2, [(0, 1), (2, 0)], 1), ((3, 1), "valid", 2)]
)
def test_bands_give_what_whole_images_do(reference_only, shape, narrows, stride, padding, dilation):
    x, geometry = integers(shape), (stride, padding, dilation, narrows)
    full = block(x, None, *geometry).shape
    for residual in (integers(full), integers((full[2], 1)), integers(full[3:])):
        graph = sw.Graph()
        run = graph.compile(block(graph.input(0, x.dtype, shape), residual, *geometry))
        with sw.config(num_threads=2):
            np.testing.assert_array_equal(run(x), block(x, residual, *geometry))
            assert sum("band" in step.note for step in run.explain(x).partitions[0].steps) >= 2 * (2 + narrows)


@pytest.mark.parametrize("image", [(2, 131, 9), (2, 20, 9)], ids=str)
def test_bands_repeat_through_a_batch_of_any_size(image):
    graph = sw.Graph()
    residual = graph.input(1, "float32", ("batch", *image))
    run = graph.compile(block(graph.input(0, "float32", ("batch", *image)), residual, 1, 1, 1, True))
    with sw.config(num_threads=2):
        for count in (1, 5, 0, 2):
            x, added = integers((count, *image)), integers((count, *image), seed=5)
            np.testing.assert_array_equal(run(x, added), block(x, added, 1, 1, 1, True))
        assert any("band" in step.note for step in run.explain(x, added).partitions[0].steps)


def test_bands_give_the_same_bits_for_every_thread_count():
    x, graph = reals((1, 2, 131, 9)), sw.Graph()
    run = graph.compile(block(graph.input(0, x.dtype, x.shape), None, 1, 1, 1, True))
    results = []
    for threads in (1, 2, 64):  # with the last there is room for the whole image
        with sw.config(num_threads=threads):
            results.append(run(x))
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
