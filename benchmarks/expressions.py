"""Times NumPy functions under `sw.compile`, beside NumPy, Numba's `parallel=True` and PyTorch's Inductor.

    python -m benchmarks.expressions [NAME ...]

Each contender has a process of its own, so that no thread pool spins against another. Every call allocates its result.
A peer has no time if it cannot compile a program, or disagrees with NumPy. Inductor needs a C++ compiler.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .models import in_new_process

Array = Any
_PEERS = "numpy", "numba", "inductor"
_SECONDS = 0.5


def damped_sum(a: Array, b: Array, c: Array, d: Array) -> Array:
    return a * b + c * np.exp(-d)


def haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Array:
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(h))


def heat_step(u: Array) -> Array:
    return u[1:-1, 1:-1] + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def standardize(x: Array) -> Array:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def softmax(x: Array) -> Array:
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return terms / terms.sum(axis=1, keepdims=True)


def correlation(x: Array, y: Array) -> Array:
    a, b = x - x.mean(), y - y.mean()
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def nearest(points: Array, centres: Array) -> Array:
    return np.sqrt(((points[:, None] - centres) ** 2).sum(axis=-1).min(axis=1))


def gravity(x: Array, masses: Array) -> Array:
    apart = x[None] - x[:, None]
    squares = (apart * apart).sum(axis=-1) + 1e-3
    return (masses[None, :, None] * apart / (squares**1.5)[:, :, None]).sum(axis=1)


def gaussian_kernel(x: Array, y: Array) -> Array:
    return np.exp(-0.01 * ((x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * x @ y.T))


def photo_to_planes(photo: Array, mean: Array, spread: Array) -> Array:
    return np.ascontiguousarray(((photo.astype(np.float32) / 255 - mean) / spread).transpose(2, 0, 1))


def grey(photo: Array) -> Array:
    return (0.299 * photo[:, :, 0] + 0.587 * photo[:, :, 1] + 0.114 * photo[:, :, 2]).astype(np.uint8)


def transposed_sum(a: Array, b: Array) -> Array:
    return (a + b.T) * 0.5


_PROGRAMS: dict[str, tuple[Callable[..., Any], str]] = {
    "damped_sum": (damped_sum, "f4:4000000 " * 4),
    "damped_sum_20000": (damped_sum, "f4:20000 " * 4),
    "damped_sum_10": (damped_sum, "f4:10 " * 4),
    "haversine": (haversine, "f8:1000000 " * 4),
    "heat_step": (heat_step, "f8:1000x1000"),
    "standardize": (standardize, "f4:50000x40"),
    "softmax": (softmax, "f4:4000x1000"),
    "softmax_of_10": (softmax, "f4:400000x10"),
    "correlation": (correlation, "f8:1000000 f8:1000000"),
    "nearest": (nearest, "f4:20000x8 f4:64x8"),
    "gravity": (gravity, "f8:1000x3 f8:1000"),
    "gaussian_kernel": (gaussian_kernel, "f4:2000x32 f4:1000x32"),
    "photo_to_planes": (photo_to_planes, "u1:1080x1920x3 f4:3 f4:3"),
    "grey": (grey, "u1:1080x1920x3"),
    "transposed_sum": (transposed_sum, "f8:1000x1000 f8:1000x1000"),
}
"""Each with the type and the shape of its arguments."""


def _arguments(spelled: str) -> list[np.ndarray]:
    random, arrays = np.random.default_rng(0), []
    for dtype, sizes in (each.split(":") for each in spelled.split()):
        values = random.uniform(0.1, 1, tuple(map(int, sizes.split("x"))))
        arrays.append((values * (255 if dtype == "u1" else 1)).astype(dtype))
    return arrays


def _compiler(contender: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    if contender == "numpy":
        return lambda function: function
    module = importlib.import_module("torch" if contender == "inductor" else contender)
    if contender == "numba":
        return module.njit(parallel=True)
    return module.compile if contender == "stridewise" else module.compile(dynamic=False)


def _microseconds(contender: str, name: str) -> float | None:
    """The median of the calls that fit in `_SECONDS`."""
    function, arguments = _PROGRAMS[name][0], _arguments(_PROGRAMS[name][1])
    compiled, expected = _compiler(contender)(function), function(*arguments)
    try:
        result = compiled(*arguments)
        np.testing.assert_allclose(result, expected, 1e-3, 1 if expected.dtype.kind == "u" else 1e-3)
    except Exception:
        if contender not in _PEERS:
            raise
        return None
    time.sleep(0.2)  # for the threads of NumPy's BLAS to stop spinning
    times, deadline = list[float](), time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < deadline or len(times) < 3:
        compiled(*arguments)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def _measure(contender: str, names: list[str]) -> list[float | None]:
    return [_microseconds(contender, name) for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(_PROGRAMS), help=f"any of {', '.join(_PROGRAMS)}")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in _PROGRAMS]:
        parser.error(f"no such program: {unknown[0]}; choose from {', '.join(_PROGRAMS)}")
    contenders = ["stridewise", *[each for each in _PEERS if each != "inductor" or importlib.util.find_spec("torch")]]
    columns, ratios = [in_new_process(_measure, each, names) for each in contenders], []
    print("| program |", " | ".join(contenders), "| ratio |\n" + "| --- " * (len(contenders) + 2) + "|")
    for name, (ours, *peers) in zip(names, zip(*columns)):
        ratios.append(min(filter(None, peers)) / ours)
        cells = [f"{each:,.1f}" if each else "-" for each in (ours, *peers)]
        print(f"| {name} | {' | '.join(cells)} | {ratios[-1]:.2f} |")
    geomean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    print(f"\ngeomean {geomean:.2f}, median {median:.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
