"""A problem bound to an implementation, and the cache of those."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from .._guard import importing
from ..jit.schedule import Variables
from ..primitives import memory
from ..primitives.definition import Operand
from ..primitives.dtypes import FLOAT16, DType
from ..primitives.errors import ArgumentError, ScalarRangeError, TooLargeError
from ..primitives.formulate import Signature, formulate
from ..primitives.layout import memory_order
from ..primitives.memory import MemoryDesc
from ..primitives.primitive import PRIMITIVES
from ..primitives.problem import Problem, Step
from ..primitives.tensors import Constant
from .selection import Choice

if TYPE_CHECKING:
    from ..jit.runtime.launcher import Launcher
    from .implementation import Implementation
    from .templates import Template

Entry = Callable[..., np.ndarray | None]
"""Takes `out` or None, then the operands. Returns None, having done nothing, unless they are just what it expects."""

T = TypeVar("T")

_FLOAT16_MAX, _SAFE_MAX = 65504, 3e38
"""A Python number below these cannot overflow float16, or any other float type."""


class BoundedCache(dict[Any, T], Generic[T]):
    """Drops its oldest entry when full, so that a hit costs only a lookup. Safe to share between threads."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def put(self, key: Any, value: T) -> None:
        self[key] = value
        while len(self) > self.capacity:
            with contextlib.suppress(RuntimeError, StopIteration):  # another thread changed it
                self.pop(next(iter(self)), None)


@cache
def physical_memory() -> float:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size
        return status[1] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else float("inf")


def check_allocatable(desc: MemoryDesc) -> None:
    """The system may grant more than it has, and kill the process when the pages are touched."""
    if memory.nbytes(desc) > physical_memory():
        size = f"{memory.nbytes(desc) / 2**30:,.0f} GiB"
        raise TooLargeError(f"a {desc.dtype} result of shape {desc.shape} is too large to allocate: {size}")


def allocate(desc: MemoryDesc) -> np.ndarray:
    """An array for a dense descriptor."""
    order = memory_order(desc)
    try:
        stored = np.empty([desc.shape[dim] for dim in order], desc.dtype)
    except MemoryError as error:
        raise TooLargeError(f"the result cannot be allocated: {error}") from None
    return stored if order == tuple(range(len(order))) else stored.transpose(np.argsort(order))


def arrays_of(operands: Sequence[Any]) -> list[np.ndarray]:
    return [operand._array if type(operand) is Constant else operand for operand in operands]


def launcher_for(
    implementation: Implementation,
    signature: Signature,
    problem: Problem,
    result: MemoryDesc,
    threads: int,
    variables: Variables | None = None,
) -> Launcher:
    """Plans and compiles. `variables` are those of a template."""
    with importing("stridewise.jit.runtime.launcher"):
        from ..jit.runtime.launcher import Launcher  # which loads LLVM, as importing the library need not

    plan = implementation.plan(problem, threads)
    expected = [
        Operand(each.used_as(desc.dtype), each.constant) for each, desc in zip(signature.operands, problem.inputs)
    ]
    return Launcher(
        plan, expected, result, thread_setting=threads, in_place=problem.in_place_inputs, variables=variables
    )


def _integer_powers(problem: Problem) -> list[Step]:
    return [step for step in problem.steps if step.op == "power" and step.dtype.kind == "i"]


def _scalars(signature: Signature, problem: Problem) -> list[tuple[int, type, DType]]:
    """The operands that are Python scalars: each one's slot, its type, and the dtype that kernels take it in."""
    return [(slot, each.weak, problem.inputs[slot].dtype) for slot, each in enumerate(signature.operands) if each.weak]


def _enter_with_scalars(entry: Entry, scalars: list[tuple[int, type, DType]], out: Any, *operands: Any) -> Any:
    converted = list(operands)
    for slot, kind, dtype in scalars:
        # Overflow, and what else can go wrong, is for the checked path.
        number = operands[slot] if slot < len(operands) else None
        if type(number) is not kind or not abs(operands[slot]) < (_FLOAT16_MAX if dtype == FLOAT16 else _SAFE_MAX):
            return None
        try:
            converted[slot] = np.array(number, dtype)
        except OverflowError:
            return None
    return entry(out, *converted)


def entry_for(launcher: Launcher, signature: Signature, problem: Problem) -> Entry | None:
    """The entry that a repeated call can use directly. None if Python must check values, as a plan cannot."""
    if _integer_powers(problem) or (0 in problem.dst.shape and PRIMITIVES[problem.primitive].limits(problem)):
        return None
    scalars = _scalars(signature, problem)
    return partial(_enter_with_scalars, launcher.entry, scalars) if scalars else launcher.entry


class Executable:
    """Compiled and ready to run. Holds no state between calls, so threads can share it."""

    def __init__(
        self,
        signature: Signature,
        problem: Problem,
        result: MemoryDesc,
        choice: Choice,
        threads: int,
        fitted: tuple[Template, Launcher] | None = None,
    ) -> None:
        """`fitted` is a template and its launcher for this signature. Without it, these sizes get their own plan."""
        self.signature, self.problem, self.result, self.threads = signature, problem, result, threads
        self.implementation, self.declined = choice
        self._scalars, powers = _scalars(signature, problem), _integer_powers(problem)
        self._exponents = [
            step.operand for step in powers if step.operand and not step.reverse and 0 not in result.shape
        ]
        self._may_fail_midway = any(step.reverse for step in powers)
        self._detour: Executable | None = None
        self.template: Template | None
        self.launcher: Launcher | None
        self.template, self.launcher = fitted or (None, None)
        if self.implementation.algorithm and not fitted:
            self.launcher = launcher_for(self.implementation, signature, problem, result, threads)
        self._runner = None if self.launcher else self.implementation.runner(signature, problem, result, threads)
        self.entry = entry_for(self.launcher, signature, problem) if self.launcher else None

    @classmethod
    def on(cls, implementation: Implementation, signature: Signature, threads: int) -> Executable:
        """Skips the dispatcher. The implementation must have accepted the signature, but for its `out` or constants."""
        return cls(signature, *formulate(signature), Choice(implementation, {}), threads)

    def checked_values(self, operands: Sequence[Any]) -> list[Any]:
        """The operands with Python scalars as arrays, once the values that can be wrong have been looked at."""
        operands = list(operands)
        for slot, _, dtype in self._scalars:
            try:
                with np.errstate(over="ignore"):
                    operands[slot] = np.array(operands[slot], dtype)
            except OverflowError:
                shown = operands[slot] if abs(operands[slot]) < 2**128 else "of more than 128 bits"
                raise ScalarRangeError(f"the Python integer {shown} is out of bounds for {dtype}") from None
        for slot in self._exponents:
            if np.min(operands[slot]) < 0:
                raise ArgumentError("power: integers cannot be raised to negative integer powers")
        for limit in PRIMITIVES[self.problem.primitive].limits(self.problem):
            limit.check(arrays_of(operands)[limit.slot])
        return operands

    def derive(self, operands: Sequence[Any]) -> None:
        """Packs the constants that the plan wants packed, unless that has been done."""
        if self.launcher:
            self.launcher.derive(operands)

    def needs_temporary(self, operands: Sequence[Any], out: np.ndarray) -> bool:
        """Whether the result must be made elsewhere and then copied to `out`."""
        if self._may_fail_midway or memory.inexpressible(out):
            return True
        for slot, array in enumerate(arrays_of(operands)):
            if np.may_share_memory(array, out):
                exact = slot in self.problem.in_place_inputs and array.ctypes.data == out.ctypes.data
                if not exact:
                    return True
        return False

    def detour(self) -> Executable:
        """The same work on the same implementation, into a new dense array."""
        if self._detour is None:
            dense = memory.dense(self.result.shape, self.result.dtype, memory_order(self.result))
            check_allocatable(dense)
            if dense == self.result:
                return self
            self._detour = Executable.on(self.implementation, self.signature._replace(out=dense), self.threads)
        return self._detour

    def run(self, operands: Sequence[Any], out: np.ndarray | None) -> np.ndarray:
        """Takes checked values, and an `out` that needs no temporary."""
        if self.launcher:
            return self.launcher.run(out, operands)
        out = allocate(self.result) if out is None else out
        assert self._runner is not None
        self._runner(arrays_of(operands), out)
        return out
