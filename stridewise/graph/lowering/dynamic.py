"""Operators whose results have shapes that depend on data. They run between partitions, on arrays."""

import numpy as np

from .registry import lowers


@lowers("NonZero", on_arrays=True)
def _non_zero(x: np.ndarray) -> np.ndarray:
    return np.argwhere(x).T.astype(np.int64)


@lowers("Compress", on_arrays=True)
def _compress(x: np.ndarray, condition: np.ndarray, *, axis: int | None = None) -> np.ndarray:
    return np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis)


@lowers("Unique", on_arrays=True)
def _unique(x: np.ndarray, *, axis: int | None = None, sorted: int = 1) -> list[np.ndarray]:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NumPy compares slices only of numbers
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    integers = firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
    return [x.take(firsts[order], axis), *[each.astype(np.int64) for each in integers]]
