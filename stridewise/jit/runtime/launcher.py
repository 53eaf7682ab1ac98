"""Makes a plan callable."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...primitives import memory
from ...primitives.definition import Operand
from ...primitives.dtypes import UINT8
from ...primitives.layout import is_dense
from ...primitives.memory import MemoryDesc
from ...primitives.tensors import Constant
from ..schedule import DST, FIRST_INPUT, LINE, Plan
from . import pool
from .compiler import load
from .entry import DerivedEntry, Entry, Expected, Program, StageEntry
from .linker import DRIVER, Linker

_METH_FASTCALL = 0x80
_PYARRAY_NEW_FROM_DESCR = 94
"""Its place in NumPy's C API table."""
_ARRAY, _DERIVED = sys.intern("_array"), sys.intern("_derived")


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Words(np.ndarray):
    """A program, with the objects whose addresses are in it."""

    referents: object


def _python_function(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


@cache
def _runtime() -> tuple[Callable[[_Words], Any], tuple[int, ...]]:
    """What makes a program into a function, and the words that every program starts with."""
    entry, driver = load(Entry()), load(DRIVER)
    method = _MethodDef(b"entry", entry.address, _METH_FASTCALL, None)
    # Workers run this code until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((entry, driver, method)))
    new_function = _python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_void_p
    )
    new_array = open_capsule(np._core._multiarray_umath._ARRAY_API, None)[_PYARRAY_NEW_FROM_DESCR]  # type: ignore[attr-defined]
    head = pool.address(), driver.address, id(None), id(np.ndarray), new_array, id(Constant), id(_ARRAY), id(_DERIVED)
    return lambda program: new_function(ctypes.addressof(method), id(program), None), head


def _expected(register: int, desc: MemoryDesc, constant: bool, in_place: bool) -> tuple[int, ...]:
    head = Expected(register, id(desc.dtype), len(desc.shape), *memory.extent(desc), constant, in_place)
    return *head, *desc.shape, *desc.steps


def _link(
    plan: Plan, operands: dict[int, Operand], result: MemoryDesc, register: int, in_place: Sequence[int]
) -> _Words:
    """`operands` are by slot, and the result's address goes in `register`."""
    _, head = _runtime()
    linker = Linker(reserved=len(Program._fields))
    expected_offset = linker.place(_expected(register, result, False, False))
    for slot, (desc, constant, _) in operands.items():
        linker.place(_expected(FIRST_INPUT + slot, desc, constant, slot in in_place))
    strides_offset = linker.place([s * result.dtype.itemsize for s in result.strides]) if is_dense(result) else 0
    derived = [DerivedEntry(each.slot, id(each.key), each.register) for each in plan.derivations]
    stages = [StageEntry(stage.tasks, linker.place_body(stage.body), len(stage.body)) for stage in plan.stages]
    threads = min(plan.threads, max([stage.tasks for stage in stages], default=1))
    linker.words[: len(Program._fields)] = (
        *head, len(operands), expected_offset, strides_offset, not plan.brief,
        threads, plan.scratch_bytes, plan.shared_bytes,
        len(derived), linker.place([word for entry in derived for word in entry]),
        len(stages), linker.place([word for entry in stages for word in entry]),
    )  # fmt: skip
    program = np.fromiter(linker.words, np.int64, len(linker.words)).view(_Words)
    program.referents = linker.code, plan.derivations
    return program


def _entry_of(program: _Words) -> Callable[..., np.ndarray | None]:
    return _runtime()[0](program)


class Launcher:
    def __init__(self, plan: Plan, operands: Sequence[Operand], result: MemoryDesc, in_place: Sequence[int]) -> None:
        self._plan, self._operands = plan._replace(stages=[]), operands
        self.program = _link(plan, dict(enumerate(operands)), result, DST, in_place)
        """What `run_stages` takes. It keeps the kernels that it calls loaded."""
        self.entry = _entry_of(self.program)

    def derive(self, operands: Sequence[Any]) -> list[tuple[int, np.ndarray]]:
        """Leaves what the plan derives from each constant with that constant. Returns each with its register."""
        for slot, key, size, register, stages in self._plan.derivations:
            if key not in operands[slot]._derived:
                space = np.empty(size + LINE, UINT8)
                derived = space[-space.ctypes.data % LINE :][:size]
                plan = self._plan._replace(stages=stages, derivations=[], brief=False)
                program = _link(plan, {slot: self._operands[slot]}, memory.dense((size,), UINT8), register, ())
                _entry_of(program)(derived, operands[slot])
                operands[slot]._derived.setdefault(key, derived)  # never replace one that another thread is reading
        return [(each.register, operands[each.slot]._derived[each.key]) for each in self._plan.derivations]

    def run(self, out: np.ndarray | None, operands: Sequence[Any]) -> np.ndarray:
        """For operands that have been checked."""
        self.derive(operands)
        result = self.entry(out, *operands)
        assert result is not None, "the entry declined operands that the dispatcher had checked"
        return result
