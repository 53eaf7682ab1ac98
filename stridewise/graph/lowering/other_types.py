"""Operators on the types that no primitive takes: strings, 8-bit floats and those of fewer bits."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...primitives import dtypes
from ...primitives.dtypes import DType
from ..expressions.tensors import known
from ..model import GraphError, Node
from .registry import LOWERINGS, lowers
from .shapes import MEASURING

BY_NUMBER, OTHER_BITS, OTHER_CAST = "sw.by_number", "sw.other_bits", "sw.other_cast"
OTHER_TYPES = 8, *range(17, 27)
"""ONNX's numbers for them."""
MOVING = frozenset([
    "Concat", "Constant", "ConstantOfShape", "DepthToSpace", "DynamicSlice", "Expand", "Flatten", "Gather",
    "GatherElements", "GatherND", "OneHot", "Pad", "Reshape", "ReverseSequence", "Scatter", "ScatterElements",
    "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu",
    "Unsqueeze", "Where",
])  # fmt: skip
"""Each element of their results is one that they were given, or zero."""
LOOKING = frozenset(["Equal", *MEASURING])
"""Their results depend only on shapes, and on which elements are the same."""
_INTEGER = re.compile(r"\s*[-+]?\d+", re.ASCII)
_REAL = re.compile(r"\s*[-+]?(0x[\da-f]+\.?[\da-f]*(p[-+]?\d+)?|inf|nan|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.ASCII)


@lowers(BY_NUMBER, on_arrays=True, why="no primitive takes its type")
def _by_number(*inputs: Any, inner: Node) -> list[np.ndarray]:
    """Numbers the elements, lets the lowering of the `inner` node work on the numbers, and looks its results up."""
    table: list[np.ndarray] = []

    def numbered(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or dtypes.name(x.dtype) in dtypes.NAMES:
            return x
        x = x.astype(object) if x.dtype.kind == "U" else x
        if not table:
            table.append(np.full(1, "" if x.dtype == object else 0, x.dtype))
        table.append(x.ravel())
        return np.arange(sum(map(len, table[:-1])), sum(map(len, table))).reshape(x.shape)

    attributes = dict(inner.attributes)
    for name in attributes.keys() & {"value_string", "value_strings"}:
        attributes["value"] = np.array(attributes.pop(name), object)
    attributes = {name: numbered(each) for name, each in attributes.items()}
    arrays, elements = list(map(numbered, inputs)), np.concatenate(table)
    if inner.op == "Equal":
        arrays = list(map(np.unique(elements, return_inverse=True)[1].take, arrays))
    tensors = [None if each is None else known(each) for each in arrays]
    tensors += [None] * (len(inner.inputs) - len(tensors))
    results = [each.value for each in LOWERINGS[inner.op](replace(inner, attributes=attributes), tensors)]
    return results if inner.op in LOOKING else [elements[each.ravel()].reshape(each.shape) for each in results]


def _written(number: float) -> str:
    if isinstance(number, int):
        return f"{number:d}"
    return f"{number:.8g}".replace("nan", "NaN").replace("inf", "INF")


def _read(text: str, whole: bool) -> float:
    """As C reads it: the number that it starts with."""
    if not (found := (_INTEGER if whole else _REAL).match(text.lower())):
        raise GraphError(f"{text!r:.100} is not a number")
    return int(found[0]) % 2**64 if whole else float.fromhex(found[0]) if "x" in found[0] else float(found[0])


def _has_few_bits(dtype: DType) -> bool:
    return dtype.kind not in "OU" and dtypes.name(dtype) not in dtypes.NAMES


def _power_of_two(x: np.ndarray, saturate: int, round_mode: str) -> np.ndarray:
    """For float8e8m0, which has only an exponent."""
    inside = abs(x).clip(2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(inside)
    rises = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    return np.where((inside == abs(x)) | (bool(saturate) & ~np.isnan(x)), np.ldexp(0.5, exponent + rises), np.nan)


@lowers(OTHER_CAST, on_arrays=True, why="no primitive takes its type")
def _other_cast(x: np.ndarray, *, to: DType, saturate: int = 1, round_mode: str = "up", opset: int) -> np.ndarray:
    """A string is an object. A float is rounded to an integer of under 8 bits, with ties away from zero."""
    if x.dtype == to:
        return x
    if x.dtype.kind in "OU" and to.kind != "O":
        is_whole = to.kind in "biu" and not _has_few_bits(to)
        x = np.array([_read(each, is_whole) for each in x.flat], np.uint64 if is_whole else float).reshape(x.shape)
    elif _has_few_bits(x.dtype):
        x = x.astype(np.int8 if "int" in x.dtype.name else np.float32)
    if to.kind == "O":
        texts = x.flat if x.dtype.kind in "OU" else map(_written, x.ravel().tolist())
        return np.array(list(texts), object).reshape(x.shape)
    if not _has_few_bits(to):
        return x.astype(to)
    if "int" in to.name and x.dtype.kind in "biu":
        return x.astype(np.int64).astype(to)
    x = x.astype(np.float32)
    if "int" in to.name:
        return np.asarray(np.trunc(x + np.copysign(0.5, x, dtype=float))).astype(to)
    if "e8m0" in to.name:
        return _power_of_two(x.astype(float), saturate, round_mode).astype(to)
    if saturate:
        most = np.nanmax(np.nan_to_num(np.arange(128, dtype=np.uint8).view(to).astype(np.float32), posinf=0))
        x = np.where(np.isinf(x) & ("fnuz" in to.name and opset < 24), np.nan, x.clip(-most, most))
    return x.astype(to)


@lowers(OTHER_BITS, on_arrays=True, why="no primitive takes its type")
def _other_bits(x: np.ndarray, *, to: DType) -> np.ndarray:
    return x.view(to)
