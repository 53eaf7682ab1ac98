"""Walks a list until an implementation accepts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..primitives.errors import NoImplementationError
from ..primitives.formulate import Signature
from ..primitives.problem import Problem
from ..verbose.writing import lines
from .settings import Settings

if TYPE_CHECKING:
    from .implementation import Implementation


class Choice(NamedTuple):
    implementation: Implementation
    declined: dict[str, str]


@dataclass(frozen=True, repr=False)
class Explanation:
    """The dispatcher's decision for one call."""

    chosen: str
    declined: dict[str, str]
    """The reason of each implementation that was asked before the chosen one."""

    @cached_property
    def plan(self) -> str:
        """The chosen implementation's loops around its kernels, as indented text. Its form may change."""
        return vars(self).get("_print_plan", str)()

    def __getstate__(self) -> dict[str, Any]:
        return {"chosen": self.chosen, "declined": self.declined, "plan": self.plan}

    def __repr__(self) -> str:
        rows = {name: f"declined: {reason}" for name, reason in self.declined.items()} | {self.chosen: "chosen"}
        return _table(rows)


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {text}" for name, text in rows.items())


def _deferral(implementation: Implementation, problem: Problem, later: Sequence[Implementation]) -> str | None:
    """Why a later candidate should have the problem. With no such candidate, speed is no reason to decline."""
    algorithm = implementation.algorithm
    if algorithm and algorithm.defer and any(each.algorithm is algorithm.rival for each in later):
        return algorithm.defer(problem, implementation.isa)
    return None


def select(signature: Signature, problem: Problem, settings: Settings) -> Choice:
    candidates = settings.candidates[problem.primitive]
    declined: dict[str, str] = {}
    for index, implementation in enumerate(candidates):
        later = candidates[index + 1 :]
        reason = implementation.decline_call(signature, problem) or _deferral(implementation, problem, later)
        if reason is None:
            return Choice(implementation, declined)
        declined[implementation.name] = reason
    log_declined(problem, declined, settings)
    reasons = _table(declined | settings.excluded[problem.primitive])
    raise NoImplementationError(
        f"no implementation is left for {lines.fields(problem, '', settings.fpmath)}\n{reasons}"
    )


def log_declined(problem: Problem, declined: dict[str, str], settings: Settings) -> None:
    if settings.log.wants("dispatch", problem.primitive):
        operation = f"create:dispatch,{lines.logged_name(problem.primitive)}"
        for name, reason in declined.items():
            settings.log.write(operation, lines.fields(problem, name, settings.fpmath), reason)
