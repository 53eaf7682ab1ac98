"""A plan as an indented nest of loops, for people to read."""

import textwrap
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np

from ..primitives.problem import Step
from .schedule import (
    CONDITION_STEP,
    DST,
    FIRST_INPUT,
    SCRATCH,
    SHARED,
    TASK,
    Affine,
    KernelCall,
    Loop,
    Plan,
    Stage,
)

_INDENT, _WIDTH = "  ", 120
_MOST_WORDS = 12
"""Of a table or of a call's further words, to be shown."""


def printed(plan: Plan, roles: Sequence[str]) -> str:
    """For a plan without formulas. `roles` name the inputs. Addresses and the steps between them are in bytes."""
    names = {TASK: "task", SCRATCH: "scratch", SHARED: "shared", DST: "dst"}
    names |= dict(enumerate(roles, FIRST_INPUT))
    names |= {each.register: f"packed_{roles[each.slot]}" for each in plan.derivations}
    lines = [f"threads: {plan.threads}, scratch: {plan.scratch_bytes} bytes each, shared: {plan.shared_bytes} bytes"]
    for each in plan.derivations:
        lines.append(f"once, to make {names[each.register]} ({each.size} bytes):")
        lines += [_INDENT + line for line in _stages(each.stages, names)]
    return "\n".join([*lines, *_stages(plan.stages, names)])


def _stages(stages: Sequence[Stage], names: dict[int, str]) -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        yield f"stage {number}, {stage.tasks} task{'s' * (stage.tasks != 1)}{', which may refuse' * stage.may_refuse}:"
        yield from _body(stage.body, names, 1, stage.tasks)
        if stage.repeats:
            yield f"from stage {number + 1 - stage.repeats} again, for {stage.turns} turns in all"


def _body(body: Sequence[KernelCall | Loop], names: dict[int, str], depth: int, tasks: int) -> Iterator[str]:
    for item in body:
        if isinstance(item, KernelCall):
            yield from _call(item, names, _INDENT * depth)
            continue
        total, index = _shown(item.total, names), f"i{depth}"
        kind = "parallel for" if item.task_divisor else "for"
        head = (
            f"if {total} > 0:" if item.step == CONDITION_STEP else f"{kind} {index} in range(0, {total}, {item.step}):"
        )
        if item.task_divisor == CONDITION_STEP:
            head = f"with {index} as the first {item.step} of {total}:"
        elif item.task_divisor >= tasks:
            head = f"with {index} as the block of range(0, {total}, {item.step}) that the turn is in:"
        yield _INDENT * depth + head
        block = dict(enumerate([index, f"{index}.size", f"{index}.is_first", f"{index}.is_last"], item.register))
        yield from _body(item.body, names | block, depth + 1, tasks)


def _call(call: KernelCall, names: dict[int, str], indent: str) -> Iterator[str]:
    """The kernel, its arguments but for those that are 0, and any kernels that it is given to call."""
    fields, shown, inner = getattr(call.arguments, "_fields", None), [], []
    for slot, argument in enumerate(call.arguments):
        if kernels := [each for each in (argument if type(argument) is list else [argument]) if _is_kernel(each)]:
            inner += kernels
        elif not fields or argument != 0:
            shown.append((f"{fields[slot]}=" if fields else "") + _shown(argument, names))
    shown += [_shown(list(call.tail), names)] * bool(call.tail)
    yield indent + _shown(call.kernel, names)
    indent += 2 * _INDENT
    yield from textwrap.wrap("with " + ", ".join(shown), _WIDTH, initial_indent=indent, subsequent_indent=indent)
    yield from dict.fromkeys(f"{indent}calls {_shown(each, names)}" for each in inner)


def _is_kernel(value: Any) -> bool:
    return hasattr(value, "generate")


def _shown(value: Any, names: dict[int, str]) -> str:
    if isinstance(value, Affine):
        terms = [(names.get(register, f"r{register}"), factor) for register, factor in value.terms]
        parts = [name if factor == 1 else f"{factor}*{name}" for name, factor in terms if factor]
        return " + ".join(parts + [str(value.constant)] * bool(value.constant or not parts)).replace("+ -", "- ")
    if isinstance(value, Step):
        return value.op
    if _is_kernel(value):
        fields = [
            f"{name}={_shown(each, names)}"
            for name, each in value._asdict().items()
            if name != "isa" and _matters(each)
        ]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, np.dtype) or hasattr(value, "name"):
        return str(value.name)
    if isinstance(value, list | tuple):
        shown = [_shown(each, names) for each in value[:_MOST_WORDS]]
        return f"[{', '.join(shown + [f'{len(value) - _MOST_WORDS} more'] * (len(value) > _MOST_WORDS))}]"
    return str(value)


def _matters(field: Any) -> bool:
    """Options that are off are left out."""
    return field is not None and field is not False and not (isinstance(field, tuple) and not field)
