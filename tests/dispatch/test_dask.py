"""The Dask example, on a real cluster of two worker processes on loopback."""

import os
import runpy

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from helpers import ROOT, assert_same, integers, on_reference

import stridewise as sw

example = runpy.run_path(str(ROOT / "examples" / "dask_cluster.py"))


@pytest.fixture(scope="module")
def client():
    with example["local_cluster"]() as cluster, Client(cluster) as client:
        yield client


def test_a_model_over_a_chunked_array(client):
    model, images = example["classifier"](10), integers((10, 3, 32, 32))
    expected = on_reference(model, images)
    model(images[:4])  # fills the kernel cache, or each worker would compile the same
    scores = example["predict"](model, da.from_array(images, (4, -1, -1, -1)), 10)
    assert scores.chunks == ((4, 4, 2), (10,))
    np.testing.assert_allclose(scores.compute(), expected, atol=1e-3)

    results = client.run(lambda model: (os.getpid(), model(images[:4])), model).values()
    assert len({os.getpid(), *[pid for pid, _ in results]}) == 3
    for _, result in results:
        np.testing.assert_allclose(result, expected[:4], atol=1e-3)


def test_a_convolution_over_a_chunked_image(client):
    image, w = integers((1, 3, 50, 41)), sw.constant(integers((4, 3, 5, 3)))
    filtered = example["convolve"](da.from_array(image, (1, 3, 16, 21)), w)
    assert filtered.npartitions == 8
    assert_same(filtered.compute(), on_reference(sw.conv, image, w, padding="same"))
