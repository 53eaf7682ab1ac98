"""What the dispatcher knows of a JIT implementation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..primitives.problem import Problem
from .isa import Isa
from .schedule import Plan

Reason = Callable[[Problem, Isa], str | None]
FPMATH_MODES = "strict", "fast", "bf16"
"""Each allows what those before it do."""


@dataclass(frozen=True, eq=False)
class Algorithm:
    """With an ISA, an implementation. None of its functions compiles anything."""

    name: str
    decline: Reason
    """Why it cannot run a problem. Never depends on the layout of `dst` or on which inputs are constants."""
    plan: Callable[[Problem, Isa, int], Plan]
    """Takes a thread count, which changes how the work is split but never the result's bits."""
    rival: Algorithm | None = None
    """A more general algorithm that accepts whatever this one does."""
    defer: Reason | None = None
    """Why the rival would be faster."""
    dot_instructions: bool = False
    """Whether it can use them, and so is also listed for the ISAs that add one."""
    listed_on: Callable[[Isa], bool] | None = None
    """Says that in place of `dot_instructions`, for an algorithm that can use only some."""
    summed_input: int | None = None
    """The slot of an input that is empty only if the result is, or if its sums have no terms. `plan` is never asked
    about such a problem: the dispatcher runs the steps on zeros."""
    window_tolerance: float = 0
    """Not 0 if each output's rounding depends on inputs outside its own window, as with Winograd's transforms. Even
    small integers then give inexact results. It is the constant factor of the bound in `reference/mixing.py`."""
    block_tolerance: float = 0
    """The same for one that transforms whole blocks, and for the bound in `reference/spreading.py`. In epsilons."""
    rounds_to: str | None = None
    """The narrower type, by name, to which it rounds float factors. Verification has a bound for each."""
    rounded_tiles: tuple[tuple[int, Any], ...] = ()
    """If it rounds Winograd's points: for each size of tile, the fields of `reference.pieces.RoundedTiles`."""
    fpmath: str = "strict"
    """The first of `FPMATH_MODES` under which it is a candidate."""
    allowed_by_call: Callable[[Problem], bool] | None = None
    """Whether a call allows its rounding, even if the setting does not."""


def rounding(exact: Algorithm, rounds_to: str, *, decline: Callable[..., Any], defer: Callable[..., Any]) -> Algorithm:
    """The form of an algorithm that rounds its factors. Its `plan` and these functions take the keyword `rounds_to`."""
    return replace(
        exact,
        name=f"{exact.name}_{rounds_to}",
        decline=partial(decline, rounds_to=rounds_to),
        plan=partial(exact.plan, rounds_to=rounds_to),  # type: ignore[call-arg]
        rival=exact,
        defer=partial(defer, rounds_to=rounds_to),
        rounds_to=rounds_to,
        fpmath={"int16": "fast", "bfloat16": "bf16"}[rounds_to],
    )


def unsupported_steps(problem: Problem) -> str | None:
    """The steps that only the reference runs."""
    for step in problem.steps:
        if step.operand_dtype is not None and step.operand_dtype != step.dtype:
            return f"compares {step.dtype} with {step.operand_dtype}"
        if step.op == "power" and step.reverse and step.dtype.kind == "i":
            return "the running value is an integer exponent and could be negative"
    return None
