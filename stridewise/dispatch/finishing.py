"""Applies a call's post-ops to what a user's implementation returned, and stores the outcome."""

from collections.abc import Sequence

import numpy as np

from ..definitions.reorder import REORDER
from ..primitives import dtypes, memory
from ..primitives.definition import Operand
from ..primitives.formulate import Signature
from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem
from .executable import BoundedCache, Executable
from .selection import Choice
from .settings import current, list_of

_LAYOUTS_KEPT = 8


class Finisher:
    """A reorder that has the problem's remaining steps. It is part of the call, and so has no line in the log."""

    def __init__(self, signature: Signature, problem: Problem, result: MemoryDesc, threads: int) -> None:
        self._signature, self._problem, self._result, self._threads = signature, problem, result, threads
        self._by_layout: BoundedCache[Executable] = BoundedCache(_LAYOUTS_KEPT)

    def __call__(self, value: np.ndarray, post_op_tensors: Sequence[np.ndarray], out: np.ndarray) -> None:
        if memory.inexpressible(value) or np.may_share_memory(value, out):
            value = value.astype(dtypes.canonical(value.dtype))
        value = value.reshape(self._problem.dst.shape)
        desc = memory.of_expressible(value)
        if (reorder := self._by_layout.get(desc)) is None:
            self._by_layout.put(desc, reorder := self._reorder(desc))
        reorder.run([value, *post_op_tensors], out)

    def _reorder(self, value: MemoryDesc) -> Executable:
        whole, own = self._problem, self._problem.own_inputs
        remaining = whole.steps[whole.first_post_op :]
        steps = [each if each.operand is None else each._replace(operand=each.operand - own + 1) for each in remaining]
        problem = Problem(
            primitive=REORDER.primitive.name,
            inputs=(value, *whole.inputs[own:]),
            own_inputs=1,
            overwritable=1 + len(whole.inputs) - own,
            roles=("src", *whole.roles[own:]),
            constants=(False,) * (1 + len(whole.inputs) - own),
            dst=whole.dst,
            accumulator=value.dtype,
            steps=tuple(steps),
            first_post_op=0,
            saturate=whole.saturate,
            unchained=whole.unchained,
        )
        operands = Operand(value), *[each._replace(constant=False) for each in self._signature.operands[own:]]
        listed = *current().candidates[problem.primitive], list_of(problem.primitive)[-1]  # which is the reference
        ours = next(each for each in listed if not each.is_registered and not each.decline(problem))
        signature = self._signature._replace(operands=operands)
        return Executable(signature, problem, self._result, Choice(ours, {}), self._threads)
