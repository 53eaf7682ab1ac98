"""Random sizes, dtypes and layouts, spread as they are in real programs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np

T = TypeVar("T")
Shape = tuple[int, ...]

FLOATS = {"float32": 12, "float64": 3, "bfloat16": 1, "float16": 1}
"""Choices, with their weights."""
INTEGERS = {"uint8": 2, "int32": 1, "int64": 1, "int16": 0.5}
COMPLEX = {"complex64": 1, "complex128": 1}


@dataclass
class Trial:
    """One call. Each peer's function takes the same tensors, in its own library's type."""

    function: str
    tensors: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)
    numpy: Callable[..., Any] | None = None
    torch: Callable[..., Any] | None = None
    constants: tuple[int, ...] = ()
    """The tensors that we get as `sw.constant`."""

    def __str__(self) -> str:
        tensors = [_described(each) + " constant" * (slot in self.constants) for slot, each in enumerate(self.tensors)]
        return f"{self.function}({', '.join([*tensors, *(f'{key}={each}' for key, each in self.options.items())])})"


def _described(tensor: Any) -> str:
    if not isinstance(tensor, np.ndarray):
        return str(tensor)
    order = "".join("abcdef"[dim] for dim in np.argsort([-each for each in tensor.strides], kind="stable"))
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides)) + tensor.itemsize
    notes = [order] * (not tensor.flags.c_contiguous) + ["with gaps"] * (span > tensor.nbytes)
    return " ".join([tensor.dtype.name, "x".join(map(str, tensor.shape)), *notes])


@cache
def _values(dtype: str) -> np.ndarray:
    """Arrays repeat these, since drawing each one afresh would take longer than timing it. The count is a prime."""
    random, count = np.random.default_rng(0), 1_000_003
    if dtype == "bool":
        return random.random(count) < 0.5
    if np.dtype(dtype).kind in "iu":
        return random.integers(1, 100, count).astype(dtype)
    if np.dtype(dtype).kind == "c":
        return random.standard_normal(2 * count).view(complex).astype(dtype)
    return random.standard_normal(count).astype(dtype)


class Draw:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def one_of(self, choices: Sequence[T] | Mapping[T, float]) -> T:
        weights = np.array(list(choices.values()) if isinstance(choices, Mapping) else [1] * len(choices))
        return list(choices)[self.random.choice(len(weights), p=weights / weights.sum())]

    def size(self, low: float, high: float) -> int:
        """Even in its logarithm. Half are round, as people choose them: a power of two, or three times one."""
        size = math.exp(self.random.uniform(math.log(low), math.log(max(low, high) + 1)))
        if size > 8 and self.chance(0.5):
            unit = 2 ** (int(math.log2(size)) - 1)
            size = round(size / unit) * unit
        return max(1, int(size))

    def elements(self) -> int:
        """For work that memory limits: from what the L2 cache holds to what no cache does."""
        return self.size(2e5, 8e6)

    def multiply_adds(self) -> int:
        return self.size(1e7, 1e9)

    def shape(self, elements: int) -> Shape:
        """A vector, a table, or a batch of either, whose last dim is anything from 2 up."""
        rank = self.one_of({1: 1, 2: 5, 3: 3, 4: 1})
        dims: list[int] = []
        for left in range(rank, 1, -1):
            dims.insert(0, self.size(2, elements // math.prod(dims) / 4 ** (left - 1)))
        return (max(1, elements // math.prod(dims)), *dims)

    def extents(self, pixels: float, rank: int, least: int = 1) -> Shape:
        """Spatial dims: mostly a square or a cube, else up to four times as wide as high."""
        side = max(pixels, 1) ** (1 / rank)
        stretch = 1 if rank == 1 or self.chance(0.6) else self.random.uniform(0.8, 2)
        return tuple(max(least, round(each)) for each in (*[side] * (rank - 2), side / stretch, side * stretch)[-rank:])

    def spatial_rank(self) -> int:
        return self.one_of({1: 2, 2: 7, 3: 1})

    def batch(self) -> int:
        return 1 if self.chance(0.5) else self.size(2, 64)

    def channels(self) -> int:
        return self.one_of([1, 3, 3, 4]) if self.chance(0.25) else self.size(8, 1024)

    def dense(self, shape: Shape, dtype: str, order: Sequence[int] | None = None) -> np.ndarray:
        """`order` lists the dims from the outermost in memory."""
        dims = list(order or range(len(shape)))
        values = np.roll(_values(dtype), self.random.integers(1000))
        return np.resize(values, [shape[dim] for dim in dims]).copy().transpose(np.argsort(dims))

    def array(self, shape: Shape, dtype: str) -> np.ndarray:
        """Mostly in C order; else transposed, cut from a wider array, or every second element of one."""
        layout = self.one_of({"C": 14, "transposed": 3, "cut": 2, "every second": 0.5})
        if layout == "cut":
            return self.dense((*shape[:-1], shape[-1] + self.size(1, 16)), dtype)[..., : shape[-1]]
        if layout == "every second":
            return self.dense((*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
        return self.dense(shape, dtype, self.random.permutation(len(shape)).tolist() if layout != "C" else None)

    def image(self, shape: Shape, dtype: str) -> np.ndarray:
        """Channels first or last."""
        return self.dense(shape, dtype, [0, *range(2, len(shape)), 1] if self.chance(0.5) else None)

    def images(self, dtype: str, *, elements: int, least: int = 4, rank: int = 0) -> np.ndarray:
        """A batch of about so many elements, with at least `least` pixels along each spatial dim."""
        rank, channels = rank or self.spatial_rank(), self.channels()
        batch = max(1, min(self.batch(), elements // (channels * least**rank)))
        return self.image((batch, channels, *self.extents(elements / (batch * channels), rank, least)), dtype)
