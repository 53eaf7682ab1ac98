"""Pooling over windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...definitions.pooling import AVG_POOL, MAX_POOL
from ...primitives.dtypes import INT64
from ...primitives.memory import Dims
from ...primitives.window import padding_pairs, reach_of
from ..expressions.calls import call
from ..expressions.tensors import Tensor, by_numpy
from ..model import Node
from .network import Ints, beyond_three_dims, window
from .registry import lowers


def _pool_arguments(
    x: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> dict[str, Any]:
    rounds_up = bool(ceil_mode) and auto_pad in ("NOTSET", "")  # the others' sizes come out the same either way
    arguments = window(x.shape, kernel_shape, auto_pad, pads, strides, dilations)
    return arguments | {"kernel": kernel_shape, "ceil_mode": rounds_up}


def _where_largest(x: np.ndarray, largest: np.ndarray, windows: tuple[Dims, ...], order: Any) -> np.ndarray:
    """The first position in each window that holds its result. `windows` has size, stride, dilation and lead by dim."""
    image = x.shape[2:]
    positions, found = np.arange(math.prod(image)).reshape(image, order=order), np.zeros(largest.shape, INT64)
    for tap in reversed(list(np.ndindex(*[size for size, *_ in windows]))):
        reached = [
            np.arange(count) * stride + offset * dilation - lead
            for count, offset, (_, stride, dilation, lead) in zip(largest.shape[2:], tap, windows)
        ]
        inside = [np.flatnonzero((at >= 0) & (at < size)) for at, size in zip(reached, image)]
        target: tuple[Any, ...] = ..., *np.ix_(*inside)
        source: tuple[Any, ...] = ..., *np.ix_(*[at[kept] for at, kept in zip(reached, inside)])
        holds = (x[source] == largest[target]) | np.isnan(x[source])
        found[target] = np.where(holds, positions[source], found[target])
    return found + np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(image)) * positions.size


@lowers("MaxPool", unless=beyond_three_dims, passes_on=_pool_arguments)
def _max_pool(x: Tensor, *, storage_order: int = 0, outputs: int, **geometry: Any) -> list[Tensor]:
    arguments = _pool_arguments(x, **geometry)
    largest = call(MAX_POOL, x, **arguments)
    if outputs == 1:
        return [largest]
    reach = reach_of(arguments["kernel"], arguments["dilation"])
    leads = [before for before, _ in padding_pairs(arguments["padding"], x.shape, reach, arguments["stride"])]
    windows = tuple(zip(arguments["kernel"], arguments["stride"], arguments["dilation"], leads))
    return [
        largest,
        by_numpy(_where_largest, (x, largest), largest.shape, INT64, windows, "F" if storage_order else "C"),
    ]


def _is_disputed(node: Node) -> object:
    """What `ceil_mode` adds beyond the padding is counted by ONNX's reference, but not by ONNX Runtime or PyTorch.

    We follow those two for all that PyTorch can export, which has no dilation.
    """
    counts_overhang = node.attributes.get("ceil_mode") and node.attributes.get("count_include_pad")
    dilated = max(node.attributes.get("dilations", [1])) > 1
    return beyond_three_dims(node) or (counts_overhang and dilated and "runtimes differ on its last dilated window")


@lowers("AveragePool", unless=_is_disputed, passes_on=_pool_arguments)
def _average_pool(x: Tensor, *, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    return call(AVG_POOL, x, count_include_pad=bool(count_include_pad), **_pool_arguments(x, **geometry))
