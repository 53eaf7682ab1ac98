"""A model over a chunked array, and a convolution over a chunked image, on two Dask worker processes.

Needs `dask[array,distributed]`. For more machines, give `Client` the address of your own scheduler.
"""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import stridewise as sw

rng = np.random.default_rng(0)


def classifier(classes: int) -> Callable[[np.ndarray], np.ndarray]:
    graph = sw.Graph()
    images = graph.input(0, "float32", ("batch", 3, 32, 32))
    features = sw.relu(sw.conv(images, rng.standard_normal((16, 3, 3, 3), np.float32), stride=2))
    pooled = sw.reduce("mean", features, axis=(2, 3))
    return graph.compile(sw.matmul(pooled, rng.standard_normal((16, classes), np.float32)))


def predict(model: Callable[[np.ndarray], np.ndarray], images: da.Array, classes: int) -> da.Array:
    """As a task of its own, the model goes to each worker once. It is compiled there, for that worker's CPU."""
    return images.map_blocks(
        lambda block, model: model(block),
        dask.delayed(model),
        drop_axis=(2, 3),
        chunks=(images.chunks[0], classes),
        meta=np.empty((0, 0), np.float32),
    )


def convolve(image: da.Array, w: Any) -> da.Array:
    """`sw.conv(image, w, padding="same")` for odd kernel sizes, where each chunk has all the channels.

    A chunk borrows a halo from its neighbours, or zeros at the image's edge, and the convolution uses that up.
    """
    filters, _, height, width = w.shape
    padded = da.overlap.overlap(image, depth={2: height // 2, 3: width // 2}, boundary=0)
    batches, _, rows, columns = padded.chunks
    chunks = batches, filters, tuple(n - height + 1 for n in rows), tuple(n - width + 1 for n in columns)
    return padded.map_blocks(sw.conv, dask.delayed(w), chunks=chunks, meta=np.empty((0,) * 4, image.dtype))


def local_cluster() -> LocalCluster:
    """Its workers start with OMP_NUM_THREADS=1, so each task runs on one thread."""
    any_port = {"dashboard_address": "127.0.0.1:0"}  # the scheduler serves its status even without a dashboard
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=any_port
    )


def main() -> None:
    random = da.random.default_rng(0)
    with local_cluster() as cluster, Client(cluster):
        images = random.standard_normal((1000, 3, 32, 32), chunks=(128, -1, -1, -1), dtype=np.float32)
        model = classifier(10)
        scores = predict(model, images, 10).compute()
        difference = np.abs(scores - model(images.compute())).max()
        print(f"{len(scores)} images in {images.npartitions} chunks: within {difference:.1g} of one local run")

        image = random.standard_normal((1, 3, 2000, 2000), chunks=(1, 3, 512, 512), dtype=np.float32)
        w = sw.constant(rng.standard_normal((4, 3, 5, 5), np.float32))
        filtered = convolve(image, w).compute()
        difference = np.abs(filtered - sw.conv(image.compute(), w, padding="same")).max()
        print(f"An image in {image.npartitions} chunks: within {difference:.1g} of one local convolution")


if __name__ == "__main__":
    main()
