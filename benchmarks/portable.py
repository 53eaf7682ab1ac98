"""Times `jit:numba`, which is all that a CPU without AVX2 or NEON gets, beside the reference.

    python -m benchmarks.portable

The loops use only the architecture's baseline. The reference's BLAS uses all that this CPU has.
"""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import stridewise as sw

_RANDOM = np.random.default_rng(0)


def _values(*shape: int, dtype: str = "float32") -> np.ndarray:
    return (_RANDOM.standard_normal(shape) * 9).astype(dtype)


def _conv(channels: int, side: int, filters: int, kernel: int, groups: int = 1, stride: int = 1) -> Callable[[], Any]:
    x, w = _values(1, channels, side, side), _values(filters, channels // groups, kernel, kernel)
    return partial(sw.conv, x, w, padding=kernel // 2, groups=groups, stride=stride)


def cases() -> dict[str, Callable[[], Any]]:
    return {
        "matmul 512³": partial(sw.matmul, _values(512, 512), _values(512, 512)),
        "matmul 512³, float64": partial(sw.matmul, *_values(2, 512, 512, dtype="float64")),
        "matmul 512³, int32": partial(sw.matmul, *_values(2, 512, 512, dtype="int32")),
        "matmul 2048³": partial(sw.matmul, _values(2048, 2048), _values(2048, 2048)),
        "128x768 by a transposed 768x3072": partial(sw.matmul, _values(128, 768), _values(3072, 768).T),
        "A vector by 2048x2048": partial(sw.matmul, _values(2048), _values(2048, 2048)),
        "2048x2048 by a vector": partial(sw.matmul, _values(2048, 2048), _values(2048)),
        "96 products of 64³": partial(sw.matmul, _values(96, 64, 64), _values(96, 64, 64)),
        "conv 3x3, 64 channels, 56x56": _conv(64, 56, 64, 3),
        "conv 3x3, 512 channels, 7x7": _conv(512, 7, 512, 3),
        "conv 1x1, 256 to 1024 channels, 14x14": _conv(256, 14, 1024, 1),
        "conv 7x7, 3 to 64 channels, 224x224, stride 2": _conv(3, 224, 64, 7, stride=2),
        "conv 3x3, depthwise, 144 channels, 56x56": _conv(144, 56, 144, 3, groups=144),
        "conv 5x5, one channel, 512x512": _conv(1, 512, 1, 5),
    }


def main() -> None:
    print("| Work | `jit:numba`, ms | `ref:any`, ms |\n|---|---|---|")
    calls, times = cases(), dict[str, list[str]]()
    for implementation in ("jit:numba", "ref:any"):  # in this order, since BLAS's threads spin for a while after it
        with sw.config(impls=implementation):
            for name, call in calls.items():
                times.setdefault(name, []).append(f"{min(timeit.repeat(call, number=1, repeat=7)) * 1e3:.3g}")
    for name, row in times.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
