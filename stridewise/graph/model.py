"""A graph as it was written: named values, and nodes in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..primitives.errors import ArgumentError, Error, TooLargeError

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The range of ONNX opsets that the lowerings cover."""
NUMBER_LIKE = "sw.number"
"""The operator that gives a Python number the type of its input."""
NUMPY_CALL = "sw.numpy"
"""The operator for a NumPy function, method or operator that was applied to a graph's values."""
KEPT_BOXES, LISTED_BOXES = "sw.NonMaxSuppression", "sw.listed_boxes"
"""The two operators that a NonMaxSuppression is split into."""


class GraphError(ArgumentError):
    """A model or a graph that is not valid, or a node that cannot run on the values that reach it."""


class Terminated(Error, RuntimeError):
    """A run that was asked to stop."""


def printable(name: str) -> str:
    """Escapes any control characters in a name from a file, so that it is safe to print."""
    return name if name.isprintable() else ascii(name)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    """Such as "Conv", "com.microsoft.Gelu" outside ONNX's standard domain, or "sw.conv" for our own functions."""
    inputs: tuple[str, ...]
    """An absent input is named "", as is an unused output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, arrays, lists of those, and subgraphs as `Model`s."""
    opset: int = NEWEST_OPSET
    captures: tuple[str, ...] = ()
    """The values of enclosing graphs that its subgraphs read."""
    obstacle: str | None = None
    """Why the importer found that it cannot be lowered, such as a type that primitives do not take."""
    source: Any = None
    """The ONNX model of this node alone, if it came from a file and is left to `onnx.reference`."""
    wide: bool = False
    """Whether 16-bit float inputs are widened to float32 and the results stay float32, as in ONNX Runtime."""

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captures) if name]

    def __str__(self) -> str:
        return f"node {self.name!r} ({printable(self.op)})"


class Hint(NamedTuple):
    """A value's declared or inferred type. It only guides planning: a wrong hint never gives a wrong result."""

    is_integer: bool = False
    """True for bools too."""
    shape: Sequence[int | str | None] | None = None

    @property
    def is_count(self) -> bool:
        """Whether it is a single integer, such as a loop's counter."""
        return self.is_integer and self.shape is not None and all(size == 1 for size in self.shape)


class Model(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    """Arrays. Simplifying the model wraps each in a `Tensor`, if primitives take its type."""
    hint: Callable[[str], Hint | None] = lambda name: None
    labels: tuple[str, ...] = ()
    """The outputs' public names, if they differ from `outputs`."""


def blame(culprit: object, error: Exception) -> Exception:
    """A copy of `error` whose message starts with the node that caused it."""
    kind = type(error) if isinstance(error, Error) else TooLargeError if isinstance(error, MemoryError) else GraphError
    return kind(f"{culprit}: {error}")


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise blame(culprit, error) from error
