"""ONNX's operators, and our own primitives, as operations on tensors. Importing a module registers its lowerings."""

from . import (
    arithmetic,
    attention,
    dynamic,
    indexing,
    network,
    own,
    pooling,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
)
from .registry import LOWERINGS, why_not_lowered

__all__ = [
    "LOWERINGS",
    "arithmetic",
    "attention",
    "dynamic",
    "indexing",
    "network",
    "own",
    "pooling",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "why_not_lowered",
]
