"""The suite `science`: photos, signals and complex numbers, beside the call that a scientist would make now."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import stridewise as sw

from .contest import OURS, ROUNDS, Reply, Row
from .worker import ROUND_SECONDS, median_seconds, wait_for_idle_threads

PEER, NEEDS = "peer", ("cv2", "scipy")
_HD = 1080, 1920
Pair = tuple[Callable[[], Any], str, Callable[[], Any]]
"""Our call, the peer's name, and its call."""


def _floats(*shape: int, dtype: str = "float32") -> np.ndarray:
    values = np.random.default_rng(shape).standard_normal((*shape, 2))
    return (values.view(complex) if "complex" in dtype else values)[..., 0].astype(dtype)


def _photo() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (*_HD, 3), np.uint8)


def _filter(image: np.ndarray, side: int) -> Pair:
    cv2, kernel = importlib.import_module("cv2"), np.abs(_floats(side, side)) / side**2
    options: dict[str, Any] = {"padding_mode": "reflect", "out_dtype": image.dtype}
    return lambda: sw.correlate(image, kernel, **options), "cv2.filter2D", lambda: cv2.filter2D(image, -1, kernel)


def _sobel() -> Pair:
    cv2, photo, kernel = importlib.import_module("cv2"), _photo(), np.outer([1, 2, 1], [-1, 0, 1]).astype(np.int8)
    options: dict[str, Any] = {"padding_mode": "reflect", "out_dtype": "int16"}
    return lambda: sw.correlate(photo, kernel, **options), "cv2.Sobel", lambda: cv2.Sobel(photo, cv2.CV_16S, 1, 0)


def _gaussian() -> Pair:
    """Two passes for us, and one for OpenCV."""
    cv2, image = importlib.import_module("cv2"), _floats(*_HD, 3)
    taps = cv2.getGaussianKernel(13, 2, cv2.CV_32F)[:, 0]

    def ours() -> np.ndarray:
        return sw.correlate(sw.correlate(image, taps, axes=1, padding_mode="reflect"), taps, padding_mode="reflect")

    return ours, "cv2.sepFilter2D", lambda: cv2.sepFilter2D(image, -1, taps, taps)


def _dilate(side: int) -> Pair:
    cv2, photo, window = importlib.import_module("cv2"), _photo(), np.ones((side, side), np.uint8)

    def ours() -> np.ndarray:
        return sw.max_pool(photo.transpose(2, 0, 1)[None], side, stride=1, padding=side // 2)[0].transpose(1, 2, 0)

    return ours, "cv2.dilate", lambda: cv2.dilate(photo, window)


def _box_mean(side: int) -> Pair:
    cv2, image, inner = importlib.import_module("cv2"), _floats(*_HD), slice(side // 2, -(side // 2))
    batch, window = image[None, None], (side, side)
    return lambda: sw.avg_pool(batch, side, stride=1)[0, 0], "cv2.blur", lambda: cv2.blur(image, window)[inner, inner]


def _fir(length: int, dtype: str = "float32") -> Pair:
    convolve = importlib.import_module("scipy.signal").oaconvolve
    x, taps = _floats(10**6, dtype=dtype), _floats(length, dtype=dtype)
    return lambda: sw.correlate(x, taps, padding="valid"), "scipy oaconvolve", lambda: convolve(x, taps[::-1], "valid")


def _as_numpy(name: str, *arrays: np.ndarray) -> Pair:
    return partial(getattr(sw, name), *arrays), f"numpy.{name}", partial(getattr(np, name), *arrays)


CASES: dict[str, Callable[[], Pair]] = {
    "photo_5x5": lambda: _filter(_photo(), 5),
    "photo_sobel": _sobel,
    "photo_gaussian_13": _gaussian,
    "photo_max_7x7": lambda: _dilate(7),
    "photo_max_51x51": lambda: _dilate(51),
    "grey_mean_31x31": lambda: _box_mean(31),
    "grey_template_31x31": lambda: _filter(_floats(*_HD), 31),
    "fir_101": lambda: _fir(101),
    "fir_4001": lambda: _fir(4001),
    "fir_4001_float64": lambda: _fir(4001, "float64"),
    "fir_2001_complex": lambda: _fir(2001, "complex64"),
    "complex_matmul": lambda: _as_numpy("matmul", *_floats(2, 400, 400, dtype="complex64")),
    "complex_multiply": lambda: _as_numpy("multiply", *_floats(2, 200_000, dtype="complex64")),
    "complex_exp": lambda: _as_numpy("exp", _floats(100_000, dtype="complex64")),
    "gram": lambda: _as_numpy("matmul", (x := _floats(4000, 600, dtype="float64")).T, x),
    "broadcast_view": lambda: _as_numpy("matmul", x := _floats(64, 100, 100), np.broadcast_to(x[0], x.shape)),
}


def measure(name: str, threads: int) -> Row:
    """NumPy's BLAS keeps its own thread count."""
    importlib.import_module("cv2").setNumThreads(threads)
    ours, peer_name, peer = CASES[name]()

    def timed(run: Callable[[], Any]) -> float:
        wait_for_idle_threads()
        return median_seconds(run, ROUND_SECONDS)

    with sw.config(num_threads=threads, zero_strides="fold"):
        got, expected = ours().astype(complex), peer()
        if np.abs(got - expected).max() > (1 if expected.dtype.kind == "u" else 1e-4 * np.abs(expected).max()):
            return Row("science", name, {OURS: {"failure": f"the result is not that of {peer_name}"}}, {})
        times = zip(*[(timed(ours), timed(peer)) for _ in range(ROUNDS)])
    replies: dict[str, Reply] = {contender: {"seconds": min(each)} for contender, each in zip((OURS, PEER), times)}
    replies[OURS]["impl"] = f"beside {peer_name}"
    return Row("science", name, replies, {})
