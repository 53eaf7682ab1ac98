"""Calls that are validated and dispatched ahead of running, or without running at all."""

from typing import Any

import numpy as np

from ..primitives.definition import Operand
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.formulate import Signature, argument_names, formulate
from ..primitives.memory import MemoryDesc
from .arguments import Call, read_call, read_tensors
from .executable import BoundedCache, Entry, Executable
from .execution import ErrorsLogged, create, execute
from .selection import Explanation, select
from .settings import Settings, current, scope

_scope = scope.get
_VARIANTS_KEPT = 16


def explain_call(call: Call) -> Explanation:
    settings = current()
    with ErrorsLogged(call.definition.primitive, settings):
        problem, _ = formulate(read_call(call, descriptors_allowed=True)[0])
        implementation, declined = select(problem, settings)
    return Explanation(implementation.name, declined)


class Prepared:
    """A primitive that is ready to run on tensors with the descriptors that it was prepared for.

    It keeps its implementation. Logging, verification and the thread count follow the settings of each call.
    """

    __slots__ = ("__weakref__", "_executable", "_held", "_required", "_shortcut", "_variants")

    def __init__(self, call: Call) -> None:
        settings = current()
        with ErrorsLogged(call.definition.primitive, settings):
            signature, values = read_call(call, descriptors_allowed=True)
            self._executable = create(signature, settings)
            self._executable.derive(values.operands)
        self._required = sum(signature.present)
        self._held = tuple([each._tensor for each in call.post_ops or () if each._tensor is not None])
        self._variants: BoundedCache[Executable] = BoundedCache(_VARIANTS_KEPT)
        self._shortcut: tuple[Settings | None, Entry | None] = None, None

    @property
    def impl(self) -> str:
        """The implementation's name."""
        return self._executable.implementation.name

    def __repr__(self) -> str:
        return f"<prepared {self._executable.signature.definition.name} on {self.impl}>"

    def __call__(self, *tensors: Any, out: Any = None) -> np.ndarray:
        """Takes the tensors that were present, then those of the post-ops, which default to the prepared ones."""
        if self._held and len(tensors) >= self._required:
            tensors += self._held[len(tensors) - self._required :]
        settings, entry = self._shortcut
        if entry and settings is _scope().settings and (result := entry(out, *tensors)) is not None:
            return result
        return self._run_checked(tensors, out)

    def _run_checked(self, tensors: tuple[Any, ...], out: Any) -> np.ndarray:
        settings, prepared = current(), self._executable.signature
        with ErrorsLogged(prepared.definition.primitive, settings):
            names = argument_names(prepared.definition, prepared.present, prepared.post_ops)
            if len(tensors) != len(names):
                raise ArgumentTypeError(f"{self!r} takes {', '.join(names)}, but got {len(tensors)} tensors")
            operands, out_desc, values = read_tensors(tensors, names, out, descriptors_allowed=False)
            for name, given, expected in zip(names, operands, prepared.operands):
                _check(name, given, expected)
            if out_desc is not None:
                _check("out", Operand(out_desc), Operand(self._executable.result))
            operands = tuple(old._replace(constant=new.constant) for old, new in zip(prepared.operands, operands))
            executable = self._variant(prepared._replace(operands=operands), settings.threads)
            executable = executable.detour() if out is None else executable
            result = execute(executable, values, settings)
        if settings.quiet and executable.result == self._executable.result:
            self._shortcut = settings, executable.entry
        return out if isinstance(out, np.ndarray) else result

    def _variant(self, signature: Signature, threads: int) -> Executable:
        """A plan depends on the thread count and on which operands are constants; the implementation stays."""
        first, key = self._executable, (signature, threads)
        if key == (first.signature, first.threads):
            return first
        executable = self._variants.get(key) or Executable.on(first.implementation, signature, threads)
        self._variants.put(key, executable)
        return executable


def _check(name: str, given: Operand, expected: Operand) -> None:
    def shown(operand: Operand) -> MemoryDesc | str:
        return f"a Python {operand.weak.__name__}" if operand.weak else operand.desc

    widens = given.weak is int and expected.weak is float  # p(x, 2) after prepare(f, x, 2.0)
    if shown(given) != shown(expected) and not widens:
        raise ArgumentError(f"{name} is {shown(given)}, but the primitive was prepared for {shown(expected)}")
