"""Operators with subgraphs. Python starts each branch or turn, and the subgraphs are compiled like any other graph."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from ..model import GraphError
from .registry import lowers

Subgraph = Callable[..., Sequence[Any]]
"""Takes the subgraph's inputs; what it reads of the enclosing graphs is bound already."""
Ints = Sequence[int]


@lowers("If", on_arrays=True, waits=True)
def _if(condition: np.ndarray, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Any]:
    return (then_branch if condition.item() else else_branch)()


def _stacked(turns: Sequence[Sequence[np.ndarray]], empty_results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each result of all the turns, along a new first dim."""
    return list(map(np.stack, zip(*turns)) if turns else empty_results)


@lowers("Loop", on_arrays=True, waits=True)
def _loop(
    trips: np.ndarray | None = None,
    condition: np.ndarray | None = None,
    *carried: Any,
    body: Subgraph,
    empty_results: Sequence[np.ndarray],
    ranks: Ints,
) -> list[Any]:
    """`empty_results` are what the stacked outputs are after no turn at all. `ranks` are those that the body declares
    for its counter and its condition.

    An absent condition starts as true, and the body can still end the loop, as in ONNX Runtime.
    """
    going, turns = np.array(True) if condition is None else condition, []
    for turn in count() if trips is None else range(trips.item()):
        if not going.item():
            break
        going, *results = body(np.full((1,) * ranks[0], turn, np.int64), going.reshape((1,) * ranks[1]), *carried)
        carried = tuple(results[: len(carried)])
        turns.append(results[len(carried) :])
    return [*carried, *_stacked(turns, empty_results)]


def _scanned(
    body: Subgraph, state: Sequence[Any], lines: Sequence[np.ndarray], empty_results: Sequence[np.ndarray]
) -> tuple[Sequence[Any], list[np.ndarray]]:
    """The last state and the stacked results, from a turn for each entry along the first dim of `lines`."""
    if len(lengths := {len(each) for each in lines}) != 1:
        raise GraphError(f"the tensors that it scans must have one length, not {sorted(lengths)}")
    turns = []
    for turn in range(len(lines[0])):
        results = body(*state, *[each[turn, ...] for each in lines])
        state = results[: len(state)]
        turns.append(results[len(state) :])
    return state, _stacked(turns, empty_results)


def _directed(x: np.ndarray, backwards: int) -> np.ndarray:
    return x[::-1] if backwards else x


def _each(attribute: Ints, tensors: Sequence[Any]) -> Ints:
    if attribute and len(attribute) != len(tensors):
        raise GraphError(f"the axes or directions {list(attribute)} must have {len(tensors)} entries")
    return attribute or [0] * len(tensors)


@lowers("Scan", on_arrays=True, why="{} runs a subgraph", waits=True)
def _scan(
    *inputs: Any,
    body: Subgraph,
    empty_results: Sequence[np.ndarray],
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    directions: Ints = (),
    opset: int,
) -> list[Any]:
    if not 0 < num_scan_inputs <= len(inputs) - (opset < 9):
        raise GraphError(f"it cannot scan {num_scan_inputs} of its inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    if opset < 9:
        return _scan_batch(body, state, scanned, _each(directions, scanned), empty_results=empty_results)
    ways = zip(scanned, _each(scan_input_axes, scanned), _each(scan_input_directions, scanned))
    lines = [_directed(np.moveaxis(x, axis, 0), backwards) for x, axis, backwards in ways]
    last, stacked = _scanned(body, state, lines, empty_results)
    ways = zip(stacked, _each(scan_output_axes, stacked), _each(scan_output_directions, stacked))
    return [*last, *[np.moveaxis(_directed(x, backwards), 0, axis) for x, axis, backwards in ways]]


def _scan_batch(
    body: Subgraph, first: Sequence[Any], scanned: Sequence[Any], directions: Ints, empty_results: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Opset 8 has a batch dim on every tensor, and each item's length before the state. Beyond that, results are 0."""
    (lengths, *state), (batch, longest), items = first, scanned[0].shape[:2], []
    for item in range(batch):
        length = longest if lengths is None else lengths[item]
        if not 0 < length <= longest:
            raise GraphError(f"the length {length} is not from 1 to {longest}")
        lines = [_directed(x[item, :length], backwards) for x, backwards in zip(scanned, directions)]
        last, stacked = _scanned(body, [each[item, ...] for each in state], lines, empty_results)
        items.append([*last, *[np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in stacked]])
    return _stacked(items, [*state, *[np.empty((0, longest, *x.shape[1:]), x.dtype) for x in empty_results]])


@lowers("SequenceMap", on_arrays=True, why="{} runs a subgraph", waits=True)
def _sequence_map(sequence: list[Any], *others: Any, body: Subgraph, outputs: int) -> list[list[Any]]:
    lists = [each if isinstance(each, list) else [each] * len(sequence) for each in others]
    results = [body(*entries) for entries in zip(sequence, *lists, strict=True)]
    return [[each[slot] for each in results] for slot in range(outputs)]
