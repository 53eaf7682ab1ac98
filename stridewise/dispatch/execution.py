"""The checked way through a call: create or find the executable, run it, log it, verify it."""

from __future__ import annotations

import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._guard import Deferred
from ..jit.algorithm import FPMATH_MODES
from ..primitives import memory
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error, VerificationError
from ..primitives.formulate import Signature, formulate
from ..verbose.writing import lines
from .arguments import Values
from .executable import BoundedCache, Executable, allocate, arrays_of, check_allocatable
from .selection import log_declined, select
from .settings import Settings
from .templates import Family, Template
from .variables import fits_in_words, numbers_of, skeleton_of

if TYPE_CHECKING:
    from .. import reference
    from ..jit.runtime.launcher import Launcher
else:
    reference = Deferred("stridewise.reference")

PLAN_CACHE_SIZE, PLAN_CACHE_BYTES = 1024, 64 << 20
"""Limits on the entries of each cache, and on the programs in all of them, so that new shapes cannot fill memory."""
_executables: BoundedCache[Any] = BoundedCache(PLAN_CACHE_SIZE)
"""Executables by signature, and families of templates by skeleton."""
plan_caches: list[BoundedCache[Any]] = [_executables]
"""Every cache that holds programs. A program may be in several, so they are emptied together."""
_bytes_linked = 0


class ErrorsLogged:
    """Logs the library's errors on their way out of a `with` block."""

    def __init__(self, primitive: str, settings: Settings) -> None:
        self._primitive, self._log = primitive, settings.log

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, ArgumentError | ArgumentTypeError) and self._log.wants("check", self._primitive):
            self._log.write("create:check", lines.logged_name(self._primitive), str(error))
        if isinstance(error, Error) and self._log.wants("error", self._primitive):
            self._log.write("error", lines.logged_name(self._primitive), str(error))


def _make_room(executable: Executable, new_template: bool) -> None:
    """Empties the caches if the new programs would pass `PLAN_CACHE_BYTES`. Only huge filters make large programs."""
    global _bytes_linked
    launchers = executable.launcher, executable.template.launcher if executable.template and new_template else None
    size = sum([each.program.nbytes for each in launchers if each])
    if _bytes_linked + size > PLAN_CACHE_BYTES:
        for cache in plan_caches:
            cache.clear()
        _bytes_linked = 0
    _bytes_linked += size


def _fitted(
    signature: Signature, settings: Settings, varying: frozenset[int] | None
) -> tuple[tuple[Template, Launcher] | None, bool]:
    """The template for a call, if it is to have one, and whether that had been made already."""
    key = skeleton_of(signature), settings.candidates[signature.definition.primitive.name], settings.threads, varying
    family = _executables.get(key)
    if family is None:
        _executables.put(key, family := Family())
    if found := family.find(signature):
        return found, True
    varying = family.varied(signature) if varying is None else varying
    if not varying:
        return None, False
    family.add(signature, varying, settings)
    return family.find(signature), False


def create(signature: Signature, settings: Settings, varying: frozenset[int] | None = frozenset()) -> Executable:
    """From the plan cache, or else validated, dispatched and compiled.

    `varying` holds positions among the signature's variables (see `variables.py`). If there are any, the executable
    comes from a template that serves other values of those too. Plain calls pass None, which stands for the call's
    numbers, and for the sizes and strides that have differed among calls of this skeleton.
    """
    started, clock = time.time(), time.perf_counter()
    primitive = signature.definition.primitive.name
    # The key has the numbers' types, since 2 equals 2.0 but a template reads either an int or a float.
    types = tuple(map(type, numbers_of(signature)))
    # A plain call without numbers can use any plan for its sizes, so it shares the key of a fixed one.
    must_vary = frozenset() if varying is None and not types else varying
    key = signature, settings.candidates[primitive], settings.threads, must_vary, types
    executable = _executables.get(key)
    cached = executable is not None
    if executable is None:
        problem, result = formulate(signature)
        choice, fitted = select(signature, problem, settings), None
        if signature.out is None:
            check_allocatable(result)
        # A template cannot ask a user's implementation about other sizes, so it would take calls that are not its own.
        all_ours = not any(each.is_registered for each in settings.candidates[primitive])
        if choice.implementation.algorithm and all_ours and (varying or varying is None) and fits_in_words(signature):
            fitted, cached = _fitted(signature, settings, varying)
        executable = Executable(signature, problem, result, choice=choice, threads=settings.threads, fitted=fitted)
        _make_room(executable, new_template=not cached)
        _executables.put(key, executable)
    if not settings.quiet:
        seconds = time.perf_counter() - clock
        log_declined(executable.problem, executable.declined, settings)
        if settings.log.wants("profile_create", primitive):
            fields = lines.fields(executable.problem, executable.implementation.name, settings.fpmath)
            settings.log.write("create:cache_hit" if cached else "create:cache_miss", fields, seconds, started)
    return executable


def execute(executable: Executable, values: Values, settings: Settings) -> np.ndarray:
    """Returns `values.out` if there is one."""
    operands, out = executable.checked_values(values.operands), values.out
    verifying = settings.verify and not executable.implementation.is_reference
    if verifying or executable.implementation.is_reference:
        operands = _apart_from_stores(executable, operands)
    through_temporary = out is not None and executable.needs_temporary(operands, out)
    runner, target = (executable.detour(), None) if through_temporary else (executable, out)
    before = target.copy() if verifying and target is not None else None
    started, clock = time.time(), time.perf_counter()
    result = runner.run(operands, target)
    seconds = time.perf_counter() - clock

    def fields() -> str:
        copied = [executable.problem.roles[slot] for slot in values.copied] + ["dst"] * through_temporary
        # A prepared primitive keeps its implementation, whatever the setting is now.
        fpmath = max(settings.fpmath, executable.implementation.fpmath, key=FPMATH_MODES.index)
        folded = [executable.problem.roles[slot] for slot in values.folded]
        return lines.fields(executable.problem, executable.implementation.name, fpmath, copied=copied, folded=folded)

    if settings.log.wants("profile_exec", executable.problem.primitive):
        settings.log.write("exec", fields(), seconds, started)
    if verifying and (mismatch := _compare(runner, operands, result=result, before=before)):
        raise VerificationError(_report(executable, settings.log.line("exec", fields(), seconds, started), mismatch))
    if out is None:
        return result
    if through_temporary:
        np.copyto(out, result)
    return out


def _apart_from_stores(executable: Executable, operands: list[Any]) -> list[Any]:
    """With a copy of each input that a step stores over, since the reference reads it afterwards."""
    slots, operands = executable.problem.stored_slots, list(operands)
    for slot, (array, desc) in enumerate(zip(arrays_of(operands), executable.problem.inputs)):
        if slot not in slots and any([np.may_share_memory(array, operands[each]) for each in slots]):
            low, high = memory.extent(desc)
            copy = np.ndarray(array.shape, array.dtype, np.empty(high - low, np.uint8).data, -low, array.strides)
            copy[...], operands[slot] = array, copy
    return operands


def _compare(
    executable: Executable, operands: list[Any], result: np.ndarray, before: np.ndarray | None
) -> reference.Mismatch | None:
    """Checks `result` against the reference. If it is wrong, `before` is put back in it, where there is one."""
    got = result
    if before is not None:  # work in place has replaced an input, which the reference needs back
        got = allocate(executable.detour().result)
        got[...], result[...] = result, before
    mismatch = reference.compare(executable.problem, arrays_of(operands), got, executable.implementation.liberties)
    if before is not None and mismatch is None:
        result[...] = got
    return mismatch


def _report(executable: Executable, line: str, mismatch: reference.Mismatch) -> str:
    name, variable = executable.implementation.name, f"STRIDEWISE_IMPLS_{executable.problem.primitive.upper()}"
    return (
        f"{name} disagrees with the reference on {mismatch.total} elements\n{line}\n"
        f"worst element {mismatch.position}: got {mismatch.got!s}, expected {mismatch.expected!s} "
        f"within {mismatch.bound:.3g}\nturn it off with {variable}=-{name}"
    )
