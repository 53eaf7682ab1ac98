"""Works out the values of a problem's steps on a box. Value 0 is the primitive's own, and step i makes value i + 1."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ..primitives.fusion import FOLDS, shapes_of
from ..primitives.problem import Problem
from . import bounds, steps
from .pieces import PIECE, Box, Estimate, part, within
from .reductions import reduced

_VALUES_IN_A_PIECE = 8
"""All of a box's values are kept until its last, so a problem with more steps than this gets smaller boxes."""


class StepValues:
    def __init__(self, problem: Problem, inputs: list[np.ndarray], bounded: bool) -> None:
        """Without `bounded`, all bounds are 0."""
        self._problem, self._inputs, self._bounded = problem, inputs, bounded
        self._folded: dict[int, Estimate] = {}
        self.box_limit = PIECE * _VALUES_IN_A_PIECE // max(_VALUES_IN_A_PIECE, len(problem.steps))

    def fold(self) -> None:
        """Works out each reduction of the primitive "fused" whole, for `at` to read."""
        shapes = shapes_of(self._problem.inputs, self._problem.steps)
        for number, step in enumerate(self._problem.steps, 1):
            if step.op in FOLDS:
                read = number - step.reads[0]
                whole = Estimate(np.empty(shapes[number], step.result), np.zeros(shapes[number]))
                for piece in reduced(step, shapes[read], partial(self.at, number=read), self.box_limit):
                    within(whole.value, piece.box)[...] = piece.value
                    if self._bounded and piece.bound:
                        within(whole.bound, piece.box)[...] = piece.bound()
                self._folded[number] = whole

    def at(self, box: Box, number: int, known: Mapping[int, Estimate] | None = None) -> Estimate:
        """The value with that number. `known` has an earlier one on this box; the default is the first input."""
        values, needed = dict(known or {}), {number}
        for each in range(number, 0, -1):
            if each in needed and each not in values and each not in self._folded:
                needed.update([each - back for back in self._problem.steps[each - 1].reads])
        for each in sorted(needed - values.keys()):
            if each in self._folded:
                values[each] = Estimate(*[part(array, box) for array in self._folded[each]])
            else:
                values[each] = self._made(box, each, values) if each else Estimate(part(self._inputs[0], box))
        return values[number]

    def _made(self, box: Box, number: int, values: Mapping[int, Estimate]) -> Estimate:
        step = self._problem.steps[number - 1]
        given = [values[number - back] for back in step.reads]
        if step.operand is not None and step.op != "store":
            given.append(Estimate(part(self._inputs[step.operand], box)))
        result = steps.apply(step, [each.value for each in given])
        return Estimate(result, bounds.after_step(step, given, result)) if self._bounded else Estimate(result)
