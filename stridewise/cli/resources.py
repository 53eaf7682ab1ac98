"""The arrays that a run file names, and the views of them that its descriptors ask for."""

import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._schema.forms import PlacedError, at
from .._schema.run_file import SOURCES
from ..primitives import dtypes
from ..primitives.attributes import Json
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError, unknown
from ..primitives.memory import Dims, MemoryDesc, extent
from ..primitives.tensors import check_rank
from .files import Budget, read_npy
from .replay import strided

_NON_FINITE = ("nan", "inf", "-inf", "+inf", "infinity", "-infinity")
_TOLERANCES = {2: 1e-2, 4: 1e-5, 8: 1e-12}
"""By the size of a float in bytes."""


def _element(value: Any, dtype: DType) -> Any:
    """A number that `dtype` holds: exactly, unless that is a float type."""
    if isinstance(value, str) and dtype.kind == "c":
        try:
            return complex(value.replace(" ", ""))
        except ValueError:
            raise ArgumentError(f'expected a complex number such as "1+2j", not {value!r}') from None
    if isinstance(value, str) and dtypes.kind(dtype) == "f":
        if value.strip().lower() not in _NON_FINITE:
            raise ArgumentError(f"numbers go without quotes; {unknown('word', value, _NON_FINITE[:3])}")
        return float(value)
    if not isinstance(value, int | float):
        raise ArgumentError(f"expected a number, not {'null' if value is None else repr(value)}")
    if dtype.kind in "biu":
        least, most = _bounds(dtype)
        if not least <= value <= most or value % 1:
            raise ArgumentError(f"{dtype} holds whole numbers from {least} to {most}, not {value}")
        return int(value)
    if _largest(dtype) < abs(value) != math.inf:
        raise ArgumentError(f"{value} is too large for {dtype}")
    return float(value)


@cache
def _bounds(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@cache
def _largest(dtype: DType) -> float:
    """Slightly above the largest finite value, so that its usual rounded spelling is accepted."""
    return min(float(np.finfo(dtypes.FLOAT32 if dtype.kind == "V" else dtype).max) * (1 + 1e-7), sys.float_info.max)


def inline(values: Any, dtype: DType, path: str) -> np.ndarray:
    """From a number or nested lists."""
    shape: Dims = ()
    flat = [values]

    def place(index: int) -> str:
        return path + "".join(f"[{each}]" for each in np.unravel_index(index, shape))

    while flat and isinstance(flat[0], list):
        for index, row in enumerate(flat):
            if not isinstance(row, list) or len(row) != len(flat[0]):
                raise PlacedError(f"{place(index)}: expected an array of {len(flat[0])} entries, like the first")
        shape, flat = (*shape, len(flat[0])), [entry for row in flat for entry in row]
    with at(path):
        check_rank("it", len(shape))
    for index, value in enumerate(flat):
        try:
            flat[index] = _element(value, dtype)
        except ArgumentError as error:
            raise PlacedError(f"{place(index)}: {error}") from None
    return np.array(flat, dtype).reshape(shape)


def reshaped(array: np.ndarray, shape: Dims) -> np.ndarray:
    """Only a flat list takes on another shape; any other difference is more likely a mistake."""
    if array.shape != shape and (array.ndim > 1 or array.size != math.prod(shape)):
        raise ArgumentError(f"values of shape {array.shape} do not fit the shape {shape}")
    return array.reshape(shape)


def _range(count: int, dtype: DType, start: Any = 0, step: Any = 1) -> np.ndarray:
    for value in (start, start + step * (count > 1), start + step * max(0, count - 1)):
        _element(value, dtype)
    if dtype.kind not in "biu":
        return (np.arange(count, dtype=np.float64) * step + start).astype(dtype)
    return (np.arange(count, dtype=np.uint64) * (int(step) % 2**64) + int(start) % 2**64).astype(dtype)


def _random(count: int, dtype: DType, seed: int = 0, low: Any = None, high: Any = None) -> np.ndarray:
    """Uniform. NumPy promises to keep the stream of this generator, so a file gives the same values everywhere."""
    generator, whole = np.random.RandomState(seed), dtype.kind in "biu"
    least, most = (max(-8, _bounds(dtype)[0]), min(7, _bounds(dtype)[1])) if whole else (-1, 1)
    low, high = _element(least if low is None else low, dtype), _element(most if high is None else high, dtype)
    if not 0 <= high - low < math.inf:
        raise ArgumentError(f"low must not exceed high, and the span must be finite, not {low} to {high}")
    if whole:
        return generator.randint(low, high + 1, count, dtype)
    if dtype.kind == "c":
        return generator.uniform(low, high, 2 * count).view(np.complex128).astype(dtype)
    return generator.uniform(low, high, count).astype(dtype)


def reserve(entry: Json, path: str, budget: Budget) -> None:
    """Checks what can be checked of a resource without making it."""
    sources = [name for name in SOURCES if name in entry]
    with at(path):
        if len(sources) > 1:
            raise ArgumentError(f"give only one of {' and '.join(sources)}")
        if "shape" in entry and "file" not in entry:
            budget.spend(MemoryDesc(entry["shape"], entry.get("dtype", "float32")))
        elif not {"values", "file"} & entry.keys():
            raise ArgumentError("the field 'shape' is missing; only 'values' and 'file' imply one")


def create(entry: Json, path: str, folder: Path, budget: Budget) -> np.ndarray:
    """A writable array in C order. Without a source it holds zeros."""
    source = next((name for name in SOURCES if name in entry), "fill")
    with at(f"{path}.{source}"):
        dtype, given = dtypes.parse(entry.get("dtype", "float32"), "dtype"), entry.get(source, 0)
        if source in ("values", "file"):
            array = inline(given, dtype, f"{path}.values") if source == "values" else read_npy(folder / given, budget)
            if "dtype" in entry and array.dtype != dtype:
                raise ArgumentError(f"the file holds {array.dtype}, not {dtype}")
            return reshaped(array, tuple(entry.get("shape", array.shape)))
        if source == "fill":
            return np.full(entry["shape"], _element(given, dtype), dtype)
        make = _range if source == "range" else _random
        return make(math.prod(entry["shape"]), dtype, **given).reshape(entry["shape"])


def described(descriptor: Json, shape: Dims, dtype: DType) -> MemoryDesc:
    """A field that the descriptor leaves out is taken from the array."""
    desc = MemoryDesc(descriptor.get("shape", shape), descriptor.get("dtype", dtype), descriptor.get("strides"))
    Budget().spend(desc)
    return desc


def view(resource: np.ndarray, descriptor: Json, name: str) -> np.ndarray:
    desc, first = described(descriptor, resource.shape, resource.dtype), descriptor.get("offset", 0)
    if desc.dtype != resource.dtype:
        raise ArgumentError(f"the descriptor has dtype {desc.dtype}, but the resource {name!r} has {resource.dtype}")
    low, high = (first + each // desc.dtype.itemsize for each in extent(desc))
    if low < 0 or high > resource.size:
        raise ArgumentError(
            f"shape {desc.shape} with strides {desc.strides} and offset {first} reaches elements {low} to {high - 1}, "
            f"but the resource {name!r} has {resource.size}"
        )
    return strided(resource.reshape(-1), desc, first)


def difference(got: np.ndarray, expected: np.ndarray, rtol: float | None, atol: float | None) -> str | None:
    """Integers must be equal unless a tolerance is given. NaN equals NaN."""
    if got.shape != expected.shape:
        return f"the shape is {got.shape}, not {expected.shape}"
    default = 0 if got.dtype.kind in "biu" else _TOLERANCES[got.dtype.itemsize // (2 if got.dtype.kind == "c" else 1)]
    relative, absolute = (default if each is None else each for each in (rtol, atol))
    got, expected = (each.astype(dtypes.widened(each.dtype), copy=False) for each in (got, expected))
    with np.errstate(all="ignore"):
        if got.dtype.kind in "biu" and not relative and not absolute:
            wrong = np.asarray(got != expected)
        else:
            wrong = np.asarray(~np.isclose(got, expected, rtol=relative, atol=absolute, equal_nan=True))
    if not wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return f"{wrong.sum()} of {got.size} elements differ; at {first} got {got[first]!s}, expected {expected[first]!s}"
