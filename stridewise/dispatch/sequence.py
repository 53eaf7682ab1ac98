"""Several executables that run back to back, with no Python between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..jit.guard import FORK_GUARD
from ..jit.schedule import DST, FIRST_INPUT
from ..primitives.tensors import Constant
from .executable import Executable

if TYPE_CHECKING:
    from ..jit.runtime.sequence import Programs

ABSOLUTE = 0
"""The base whose address is 0."""


class Location(NamedTuple):
    """Bytes from one of the base addresses that each run brings."""

    base: int
    offset: int


class Bound(NamedTuple):
    """Nothing checks these at run time. The memory must be as the executable describes it, and `out` apart."""

    executable: Executable
    operands: Sequence[Constant | Location]
    out: Location


def can_join(executable: Executable) -> bool:
    """Whether it is compiled code that needs no look at its operands' values."""
    return executable.entry is not None


def join(calls: Sequence[Bound]) -> Programs:
    """Packs the constants too. The result may run for as long as they live."""
    with FORK_GUARD:
        from ..jit.runtime.sequence import Binding, Programs

    items = []
    for executable, operands, out in calls:
        launcher = executable.launcher
        assert launcher is not None
        bindings = [Binding(DST, *out)]
        bindings += [Binding(at, ABSOLUTE, array.ctypes.data) for at, array in launcher.derive(operands)]
        for slot, each in enumerate(operands):
            where = each if isinstance(each, Location) else (ABSOLUTE, each._array.ctypes.data)
            bindings.append(Binding(FIRST_INPUT + slot, *where))
        items.append((launcher.program, bindings))
    return Programs(items)
