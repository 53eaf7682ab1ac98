"""A graph as it was written: named values, and nodes in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..primitives.errors import ArgumentError, Error, TooLargeError

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The range of those whose operators' meanings the lowerings know."""
NUMBER_LIKE = "sw.number"
"""The operator that gives a Python number the type of its input."""


class GraphError(ArgumentError):
    """A model or a graph that is not valid, or a node that cannot run on the values that reach it."""


class Terminated(Error, RuntimeError):
    """A run that was asked to stop."""


def printable(name: str) -> str:
    """A name from a file, such that it cannot break a line or steer a terminal."""
    return name if name.isprintable() else ascii(name)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    """An ONNX operator, after its domain and a dot unless that is the standard one; or "sw." and a name of ours."""
    inputs: tuple[str, ...]
    """An absent one is named "", as is an output that nobody wants."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, arrays, lists of those, and models."""
    opset: int = NEWEST_OPSET
    captures: tuple[str, ...] = ()
    """The values of enclosing graphs that its subgraphs read."""
    obstacle: str | None = None
    """What its types or its domain say against lowering it."""
    source: Any = None
    """The ONNX model of this node alone, if it came from a file and is left to `onnx.reference`."""
    wide: bool = False
    """Whether it takes 16-bit floats as float32, and leaves its results so, as in ONNX Runtime."""

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captures) if name]

    def __str__(self) -> str:
        return f"node {self.name!r} ({printable(self.op)})"


class Hint(NamedTuple):
    """What is declared or has been inferred of a value. It guides planning, which is right even if this is not."""

    is_integer: bool = False
    """Or a bool."""
    shape: Sequence[int | str | None] | None = None

    @property
    def is_count(self) -> bool:
        return self.is_integer and self.shape is not None and all(size == 1 for size in self.shape)


class Model(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    """Arrays; once it is simplified, tensors where they can be."""
    hint: Callable[[str], Hint | None] = lambda name: None
    labels: tuple[str, ...] = ()
    """What callers call the outputs, if not by those names."""


def blame(culprit: object, error: Exception) -> Exception:
    """The error with the node that caused it named."""
    kind = type(error) if isinstance(error, Error) else TooLargeError if isinstance(error, MemoryError) else GraphError
    return kind(f"{culprit}: {error}")


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise blame(culprit, error) from error
