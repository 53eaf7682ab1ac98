"""Recurrent layers, one step at a time.

A bound that is carried from step to step grows by the size of the weights each time, and soon allows anything. So a
result is checked against itself: each step starts from the hidden state that the result has for the step before, and
must be right to within the rounding of that one step. By induction, all of it is a run with honest rounding. Only an
LSTM's cell state, which is not in the result, carries its bound on, and the forget gate keeps that from growing fast.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..definitions.rnn import CELLS, RecurrenceDetails, slots_of
from ..primitives import dtypes
from ..primitives.dtypes import DType
from ..primitives.problem import Problem, Step
from . import bounds, steps
from .pieces import Estimate, Piece, computes, finite_magnitude, follows, magnitude, wide


class _Equations:
    """One direction's step. With `bounded` it works in the accumulator, as kernels do; otherwise wide."""

    def __init__(self, problem: Problem, tensors: dict[str, np.ndarray], bounded: bool) -> None:
        details = problem.details_as(RecurrenceDetails)
        self.dtype = problem.accumulator if bounded else wide(problem.accumulator)
        self._kind, self._bounded, self._functions = details.cell, bounded, details.functions(self.dtype)
        self._rounds_hidden, self._gates = details.rounds_hidden, {}
        for name in tensors.keys() - {"h0", "c0"}:
            places = details.peephole_places if name == "peepholes" else details.gate_places
            parts = np.split(tensors[name].astype(np.float64), len(places))
            self._gates[name] = [parts[place] for place in places]

    def _apply(self, step: Step, given: Sequence[Estimate]) -> Estimate:
        result = steps.apply(step, [each.value for each in given])
        return Estimate(result, bounds.after_step(step, given, result)) if self._bounded else Estimate(result)

    def _binary(self, op: str, *given: Estimate) -> Estimate:
        result = self._apply(Step(op, self.dtype), given)
        if op != "multiply" or not self._bounded:
            return result
        overflows = np.isinf(result.value) & np.isfinite(given[0].value) & np.isfinite(given[1].value)
        return result._replace(bound=np.where(overflows, np.inf, result.bound))  # a fused multiply-add might not

    def _activated(self, which: int, value: Estimate) -> Estimate:
        made = [value]
        for step in self._functions[which]:
            made.append(self._apply(step, [made[-back] for back in step.reads]))
        return made[-1]

    def _product(self, a: Estimate, side: str, gate: int) -> Estimate:
        """With one gate's weights and bias. `side` is "ih" or "hh"."""
        weights = self._gates[f"w_{side}"][gate].T
        bias = self._gates[f"b_{side}"][gate] if f"b_{side}" in self._gates else np.zeros(())
        value = (a.value.astype(np.float64) @ weights + bias).astype(self.dtype)
        if not self._bounded:
            return Estimate(value)
        total = finite_magnitude(a.value) @ finite_magnitude(weights) + finite_magnitude(bias)
        inherited = np.broadcast_to(a.bound, a.value.shape) @ np.abs(weights) if a.bound.any() else 0.0
        bound = bounds.of_sum(total + inherited, len(weights) + 2, self.dtype) + inherited
        return Estimate(value, np.nan_to_num(bound, nan=np.inf, posinf=np.inf))

    def following(self, x: Estimate, states: list[Estimate]) -> list[Estimate]:
        add, subtract, multiply = (partial(self._binary, op) for op in ("add", "subtract", "multiply"))
        hidden = _as_bytes(states[0], self.dtype) if self._rounds_hidden else states[0]

        def both(gate: int, recurrent: Estimate = hidden) -> Estimate:
            return add(self._product(x, "ih", gate), self._product(recurrent, "hh", gate))

        def peeping(gate: int, peephole: int, cell: Estimate) -> Estimate:
            if "peepholes" not in self._gates:
                return self._activated(0, both(gate))
            weights = Estimate(self._gates["peepholes"][peephole])
            return self._activated(0, add(both(gate), multiply(weights, cell)))

        if self._kind == "rnn":
            return [self._activated(0, both(0))]
        if self._kind.endswith("gru"):
            reset, update = self._activated(0, both(0)), self._activated(0, both(1))
            if self._kind == "gru":
                new = self._activated(
                    1, add(self._product(x, "ih", 2), multiply(reset, self._product(hidden, "hh", 2)))
                )
            else:
                new = self._activated(1, both(2, multiply(reset, hidden)))
            return [add(multiply(subtract(hidden, new), update), new)]
        admitted = peeping(0, 0, states[1])
        kept = peeping(1, 1, states[1]) if self._kind == "lstm" else subtract(Estimate(np.ones(())), admitted)
        cell = add(multiply(kept, states[1]), multiply(admitted, self._activated(1, both(2))))
        return [multiply(peeping(3, 2, cell), self._activated(2, cell)), cell]


def _as_bytes(hidden: Estimate, dtype: DType) -> Estimate:
    """DynamicQuantizeLinear and back. Kernels round alike, but a state that is uncertain may take another level."""
    value = hidden.value.astype(dtype)
    below, above = -np.fmin.reduce(value, None, initial=0), np.fmax.reduce(value, None, initial=0)
    scale = (above + below) / dtype.type(255) if above + below else dtype.type(1)
    zero = np.rint(np.minimum(below / scale, 255))
    doubt = np.max(hidden.bound)
    return Estimate(np.clip(np.rint(value / scale), -zero, 255 - zero) * scale, np.array(doubt and 2 * (doubt + scale)))


def _as_stored(stored: np.ndarray, dtype: DType) -> Estimate:
    """The state in `dtype` that a result's element stands for."""
    if bounds.epsilon(stored.dtype) <= bounds.epsilon(dtype):
        return Estimate(stored.astype(dtype))
    least = 2.0**-24 if stored.dtype == dtypes.FLOAT16 else bounds.tiny(stored.dtype)
    rounding = np.nan_to_num(bounds.epsilon(stored.dtype) * magnitude(stored) + least, nan=0, posinf=np.inf)
    return Estimate(stored.astype(dtype), rounding)


def _where(live: np.ndarray, new: Estimate, old: Estimate) -> Estimate:
    return Estimate(np.where(live, new.value, old.value), np.where(live, new.bound, old.bound))


@computes("rnn")
@follows("rnn")
def recurrence(problem: Problem, inputs: list[np.ndarray], checked: np.ndarray | None = None) -> Iterator[Piece]:
    details, (_, _, batch, size) = problem.details_as(RecurrenceDetails), problem.dst.shape
    given = {name: inputs[slot] for name, slot in slots_of(problem).items()}
    x, zeros = given.pop("x"), np.zeros((batch, size))
    lengths = given.pop("lengths", np.full(batch, len(x))).astype(np.int64)[:, None]
    # After post-ops, or as integers, the result no longer shows the states.
    shown = checked if not problem.steps and dtypes.kind(problem.dst.dtype) == "f" else None

    def piece(time: int, direction: int, state: Estimate) -> Piece:
        box = slice(time, time + 1), slice(direction, direction + 1), slice(0, batch), slice(0, size)
        return Piece(box, state.value[None, None], lambda: (state.bound + zeros)[None, None])

    for direction, backwards in enumerate(details.backwards):
        tensors = {name: each[direction].astype(problem.accumulator) for name, each in given.items()}
        cell = _Equations(problem, tensors, bounded=checked is not None)
        states = [Estimate(tensors.get(name, zeros)) for name in ("h0", "c0")[: CELLS[details.cell].states]]
        for time in range(len(x))[:: -1 if backwards else 1]:
            live, following = time < lengths, cell.following(Estimate(x[time].astype(problem.accumulator)), states)
            yield piece(time, direction, _where(live, following[0], Estimate(zeros)))
            if shown is not None:
                following[0] = _as_stored(shown[time, direction], cell.dtype)
            states = [_where(live, new, old) for new, old in zip(following, states)]
        for time, state in enumerate(states, len(x)):
            yield piece(time, direction, state)
