"""An entry of a primitive's list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .. import reference
from ..jit.algorithm import FPMATH_MODES, Algorithm
from ..jit.contraction.arithmetic import flushes_subnormals, uses_extension
from ..jit.elementwise.plan import plan_empty_sum
from ..jit.isa import BASELINE, Isa
from ..jit.schedule import NOTHING, Plan
from ..primitives.formulate import Signature
from ..primitives.layout import zero_stride_dim
from ..primitives.memory import MemoryDesc
from ..primitives.problem import Problem
from ..reference.pieces import RoundedTiles

Runner = Callable[[Sequence[np.ndarray], np.ndarray], None]
"""Takes the operands, and writes the result to the other array."""


@dataclass(frozen=True, eq=False)
class Implementation:
    name: str
    algorithm: Algorithm | None = None
    """None for one that runs in Python: the reference, or a user's."""
    isa: Isa = BASELINE
    only_if_call_allows: bool = False
    """Whether the `fpmath` setting forbids its rounding, so that it takes only the calls that allow that themselves."""

    @property
    def fpmath(self) -> str:
        """The strictest mode in which it is a candidate."""
        return self.algorithm.fpmath if self.algorithm and not self.only_if_call_allows else "strict"

    def under(self, fpmath: str) -> "Implementation | None":
        """The candidate that it is in that mode, if any. Always the same object, since caches key on candidates."""
        return self if FPMATH_MODES.index(self.fpmath) <= FPMATH_MODES.index(fpmath) else self._restricted

    @cached_property
    def _restricted(self) -> "Implementation | None":
        return replace(self, only_if_call_allows=True) if self.algorithm and self.algorithm.allowed_by_call else None

    @property
    def is_reference(self) -> bool:
        return self.algorithm is None and not self.is_registered

    @property
    def is_registered(self) -> bool:
        """Whether it is a user's."""
        return False

    @property
    def liberties(self) -> reference.Liberties:
        return reference.Liberties(
            window_tolerance=self.algorithm.window_tolerance if self.algorithm else 0,
            block_tolerance=self.algorithm.block_tolerance if self.algorithm else 0,
            flushes_subnormals=flushes_subnormals(self.isa),
            rounds_to_16_bits=self.is_registered,
            rounds_to=self.algorithm.rounds_to if self.algorithm else None,
            rounded_tiles=tuple(map(RoundedTiles._make, self.algorithm.rounded_tiles if self.algorithm else ())),
        )

    def decline(self, problem: Problem) -> str | None:
        """Why it cannot run the problem, if it cannot."""
        if self.algorithm is None:
            return None
        for role, desc in zip(problem.roles, problem.inputs):
            if (dim := zero_stride_dim(desc)) is not None:
                return f"zero stride on dim {dim} of {role}"
        if self.isa.extends_for and not self.algorithm.rounds_to and not uses_extension(problem, self.isa):
            return f"not a product of {' or '.join(self.isa.extends_for)}"
        reason, allowed = self.algorithm.decline(problem, self.isa), self.algorithm.allowed_by_call
        if not reason and self.only_if_call_allows and allowed and not allowed(problem):
            return f"rounding to {self.algorithm.rounds_to} needs fpmath={self.algorithm.fpmath}"
        return reason

    def decline_call(self, signature: Signature, problem: Problem) -> str | None:
        """As `decline`, which is all that ours need. A user's looks at the call as it was written."""
        return self.decline(problem)

    def plan(self, problem: Problem, threads: int) -> Plan:
        assert self.algorithm is not None
        if 0 in problem.dst.shape:
            return NOTHING
        summed = self.algorithm.summed_input
        if summed is not None and 0 in problem.inputs[summed].shape:
            return plan_empty_sum(problem, self.isa, threads)
        return self.algorithm.plan(problem, self.isa, threads)

    def runner(self, signature: Signature, problem: Problem, result: MemoryDesc, threads: int) -> Runner:
        """For one without an algorithm."""
        return lambda arrays, out: reference.run(problem, arrays, out)
