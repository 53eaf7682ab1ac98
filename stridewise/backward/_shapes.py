"""The shapes of arguments, for the functions that call several primitives or cut one's result."""

from typing import Any

import numpy as np

from ..dispatch.arguments import Symbol
from ..primitives.errors import ArgumentError
from ..primitives.memory import Dims
from ..primitives.tensors import Constant, view_of


def shape_of(tensor: Any, argument: str, *, in_a_graph: str) -> Dims:
    """A graph's values do not tell their shapes, so `in_a_graph` names the primitives to use there."""
    if not isinstance(tensor, np.ndarray | Constant | Symbol):
        return view_of(tensor, argument).shape
    if (shape := getattr(tensor, "shape", None)) is None:
        raise ArgumentError(f"the shape of {argument} is not known yet; in a graph, use {in_a_graph}")
    return tuple(shape)
