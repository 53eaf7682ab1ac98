"""Plans that serve a range of sizes and numbers.

A template is made by running the dispatcher and the planner on formulas. It serves only the calls for which those would
have taken the same branches, so a call's result is bit for bit that of a plan made just for it, whatever ran before.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._symbolic import Trace
from ..jit.schedule import Variables
from ..primitives.formulate import Signature, formulate
from .executable import Entry, entry_for, launcher_for
from .selection import select
from .settings import Settings
from .variables import numbers_of, traced, variables_of

if TYPE_CHECKING:
    from ..jit.runtime.launcher import Launcher

TEMPLATES_KEPT = 32
"""For each skeleton (see `variables.py`). A call with new sizes tries them one by one."""


class Template(NamedTuple):
    launcher: Launcher
    entry: Entry | None
    """It takes the call's numbers after the operands."""


def _template(signature: Signature, varying: Collection[int], settings: Settings) -> Template:
    trace = Trace(exact=True)
    general, required = traced(signature, varying, trace)
    problem, result = formulate(general)
    implementation = select(general, problem, settings).implementation
    variables = Variables(trace, required, len(numbers_of(signature)), describes_out=signature.out is not None)
    launcher = launcher_for(implementation, general, problem, result, settings.threads, variables)
    return Template(launcher, entry_for(launcher, general, problem))


class Family:
    """The templates of one skeleton. Threads can share it: at worst two make the same template."""

    def __init__(self) -> None:
        self._templates: tuple[Template, ...] = ()
        self._first: Sequence[Any] | None = None
        self._varied: frozenset[int] = frozenset()

    def varied(self, signature: Signature) -> frozenset[int]:
        """Notes the signature, and returns the positions of its numbers and of each variable that has ever changed."""
        words = variables_of(signature)
        first = self._first = words if self._first is None else self._first
        self._varied |= {position for position, word in enumerate(words) if word != first[position]}
        return self._varied.union(range(len(words) - len(numbers_of(signature)), len(words)))

    def find(self, signature: Signature) -> tuple[Template, Launcher] | None:
        """The template that serves a call, and its launcher for just that call."""
        words = variables_of(signature)
        return next(((each, launcher) for each in self._templates if (launcher := each.launcher.fitted(words))), None)

    def add(self, signature: Signature, varying: Collection[int], settings: Settings) -> None:
        """For a signature that a JIT implementation accepts."""
        self._templates = (_template(signature, varying, settings), *self._templates)[:TEMPLATES_KEPT]
