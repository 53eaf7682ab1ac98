"""For operators whose attributes are whole models or vocabularies, which become tables once and not on each run."""

import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....dispatch.executable import check_allocatable
from ....primitives import memory
from ....primitives.errors import unknown
from ...model import GraphError, Node
from ..registry import LOWERINGS, lowers

Floats = Sequence[float]
Integers = Sequence[int]
Strings = Sequence[str]
Runner = Callable[..., Any]
"""From a node's inputs to its results."""
_Builder = Callable[..., Runner]
_BLOCK = 2**16
"""The elements in each temporary of a block of rows, so that a few of them fit a level-2 cache."""


def builds(
    op: str, why: str = "{} runs from its own tables", passes_on: Callable[..., Any] | None = None
) -> Callable[[_Builder], _Builder]:
    """Lowers an operator of one input by a function from its attributes to a runner.

    That is called when the model is opened, so that a faulty node is refused then. With `**attributes`, it knows those
    of the function that it `passes_on` to.
    """

    def register(builder: _Builder) -> _Builder:
        takes_opset = "opset" in inspect.signature(builder).parameters
        runners = weakref.WeakKeyDictionary[Node, Runner]()

        def build(node: Node) -> None:
            if node not in runners:
                runners[node] = builder(**node.attributes, **{"opset": node.opset} if takes_opset else {})

        def run(x: Any, *, node: Node, **attributes: Any) -> Any:
            build(node)
            return runners[node](x)

        lowers(op, on_arrays=True, why=why, unless=build, passes_on=builder)(run)
        if passes_on:
            known = LOWERINGS[op].parameters.union(inspect.signature(passes_on).parameters)
            LOWERINGS[op] = LOWERINGS[op]._replace(parameters=known)
        return builder

    return register


def check_among(attribute: str, value: object, choices: Any) -> None:
    if value not in choices:
        raise GraphError(unknown(attribute, value, map(str, choices)))


def check_lengths(**lists: Any) -> None:
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(each)}" for name, each in lists.items())
        raise GraphError(f"its lists must have one length, but {lengths}")


def check_indices(attribute: str, indices: np.ndarray, count: Any) -> None:
    if (wrong := indices[(indices < 0) | (indices >= count)]).size:
        raise GraphError(f"{attribute} holds {wrong[0]}, which is out of range")


def table(attribute: str, numbers: Floats, rows: int) -> np.ndarray:
    """A matrix of float32."""
    if rows < 1 or not numbers or len(numbers) % rows:
        raise GraphError(f"its {len(numbers)} {attribute} do not make {rows} rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def either(strings: Strings, integers: Integers, what: str) -> np.ndarray:
    """The one of two attributes that is given."""
    if not strings and not integers:
        raise GraphError(f"it has no {what}")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def full(shape: Sequence[int], value: Any, dtype: Any) -> np.ndarray:
    """For a shape that an attribute can make absurd."""
    check_allocatable(memory.dense(tuple(shape), np.dtype(dtype)))
    return np.full(shape, value, dtype)


def items_of(x: np.ndarray) -> list[Any]:
    """The elements as Python's numbers or strings. Bytes are UTF-8."""
    items = x.ravel().tolist()
    return [each.decode() if isinstance(each, bytes) else each for each in items] if x.dtype.kind in "OS" else items


def finder(keys: np.ndarray, first_wins: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """Gives each element's place among the keys, or -1. NaN finds NaN."""
    numbered = [(None if key != key else key, place) for place, key in enumerate(items_of(keys))]
    places = dict(numbered[::-1] if first_wins else numbered)

    def find(x: np.ndarray) -> np.ndarray:
        if (x.dtype.kind in "OSU") != (keys.dtype.kind == "O"):
            raise GraphError(f"its input and its keys must both be strings or numbers, not {x.dtype} and {keys.dtype}")
        found = np.fromiter(map(places.get, items_of(x), itertools.repeat(-1)), np.intp, x.size).reshape(x.shape)
        return np.where(np.isnan(x), places[None], found) if None in places else found

    return find


def rows_of(x: np.ndarray, dtype: Any, width: int | None = None) -> np.ndarray:
    """A matrix with a row of features for each sample. A vector is one sample."""
    if x.ndim not in (1, 2) or width not in (None, x.shape[-1]):
        features = "features" if width is None else f"{width} features"
        raise GraphError(f"its input must be a vector of {features} or a matrix of such rows, not of shape {x.shape}")
    return np.ascontiguousarray(np.atleast_2d(x), dtype)


def blocks(rows: int, cost: int, fewest: int = 1) -> Iterator[slice]:
    """Slices of the rows, for work whose temporaries have `cost` elements for each row."""
    step = max(_BLOCK // max(cost, 1), fewest)
    return (slice(start, start + step) for start in range(0, rows, step))


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges of these starts and lengths, one after the other."""
    return np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
