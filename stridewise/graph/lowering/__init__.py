"""The second pass: turns nodes into expressions. `tracing` runs it and the rewriting on a partition.

The other modules have ONNX's operators, and our own primitives. Importing one registers its lowerings.
"""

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
