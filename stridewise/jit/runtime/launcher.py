"""Makes a plan callable: for the sizes that it was made for, or as a template for a range of them."""

import copy
import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ..._mapped import drop_pages
from ..._symbolic import maximum, minimum, traced_values
from ...primitives import memory
from ...primitives.definition import Operand
from ...primitives.dtypes import UINT8
from ...primitives.layout import is_dense
from ...primitives.memory import MemoryDesc
from ...primitives.tensors import Constant
from ..schedule import DST, FIRST_INPUT, LINE, WORD, Kernel, Plan, Variables
from . import layouts, pool, results
from .compiler import Code, load
from .driver import DRIVER
from .entry import STALE, DerivedEntry, EntryFunction, Expected, Fit, FittingEntry, Program, StageEntry
from .layouts import immortal
from .linker import Linker
from .tape import Assembler, word_of
from .words import Pointer, Words, as_words, to_object

_METH_FASTCALL = 0x80
_SIZE, _VARIABLES, _FIT = map(Program._fields.index, ("size", "variables_offset", "fit"))
_ARRAY, _DERIVED = sys.intern("_array"), sys.intern("_derived")


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@lru_cache(maxsize=None, typed=True)
def resident(kernel: Kernel) -> Code:
    return immortal(load(kernel))


@cache
def _method(code: Code) -> Callable[[Words], Any]:
    method = immortal(_MethodDef(b"entry", immortal(code).address, _METH_FASTCALL, None))
    new_function = layouts.python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return lambda words: new_function(ctypes.addressof(method), id(words), None)


def bound(code: Code, words: Words) -> Callable[..., Any]:
    """A METH_FASTCALL kernel as a Python function whose `self` is `words`."""
    return _method(code)(words)


@cache
def python_words() -> tuple[int, int, int]:
    """The addresses of None, of the array type, and of what makes arrays."""
    layouts.check()
    return to_object(None), to_object(np.ndarray), Pointer(results.recycler)


def _expected(operand: Operand, *, register: int, in_place: bool, varies: bool) -> tuple[int, ...]:
    desc, (low, high) = operand.desc, memory.extent(operand.desc)
    head = Expected(
        register=register,
        dtype=to_object(desc.dtype),
        rank=len(desc.shape),
        low=low,
        high=high,
        constant=operand.constant,
        in_place=in_place,
        varies=varies,
    )
    return *head, *desc.shape, *desc.steps


def _link(
    plan: Plan,
    operands: dict[int, Operand],
    result: MemoryDesc,
    *,
    thread_setting: int,
    register: int = DST,
    in_place: Sequence[int] = (),
    variables: Variables | None = None,
) -> Words:
    """`operands` are by slot, and the result's address goes in `register`.

    The words are: the `Program`, the entry's address, each tensor's `Expected`, the strides of a new result, the calls,
    the tables of derivations and of stages, and for a template the tape's variables, values and instructions.
    """
    linker = Linker(reserved=len(Program._fields))
    linker.place([resident(EntryFunction()).pointer()])
    result_varies = bool(variables and variables.describes_out)
    expected_offset = linker.place(_expected(Operand(result), register=register, in_place=False, varies=result_varies))
    for slot, each in operands.items():
        linker.place(_expected(each, register=FIRST_INPUT + slot, in_place=slot in in_place, varies=not each.constant))
    strides_offset = linker.place([s * result.dtype.itemsize for s in result.strides]) if is_dense(result) else 0
    derived = [DerivedEntry(each.slot, to_object(each.key), each.register) for each in plan.derivations]
    stages = [
        StageEntry(
            stage.tasks,
            linker.place_body(stage.body),
            calls=len(stage.body),
            may_refuse=int(stage.may_refuse),
            repeats=stage.repeats,
            turns=stage.turns,
        )
        for stage in plan.stages
    ]
    derivations_offset = linker.place([word for entry in derived for word in entry])
    stages_offset = linker.place([word for entry in stages for word in entry])
    threads = minimum(plan.threads, maximum(1, *[stage.tasks for stage in stages]))
    none, array_type, recycler = python_words()
    head = Program(
        pool=Pointer(pool.address),
        driver=resident(DRIVER).pointer(),
        none=none,
        array_type=array_type,
        recycler=recycler,
        float_type=to_object(float),
        constant_type=to_object(Constant),
        array_name=to_object(_ARRAY),
        derived_name=to_object(_DERIVED),
        operands=len(operands),
        expected_offset=expected_offset,
        new_strides_offset=strides_offset,
        release_gil=1 - plan.brief,
        threads=threads,
        thread_setting=thread_setting,
        scratch_bytes=plan.scratch_bytes,
        shared_bytes=plan.shared_bytes,
        derivations=len(derived),
        derivations_offset=derivations_offset,
        stages=len(stages),
        stages_offset=stages_offset,
        size=len(linker.words) * WORD,
    )
    linker.write(0, head)
    if variables:
        _add_tape(linker, variables)
    return as_words(linker.words)


def _add_tape(linker: Linker, variables: Variables) -> None:
    """Comes after the program's head is written, since that has formulas too."""
    assembler = Assembler(linker.words)
    first = assembler.reserve(len(variables.inputs))
    assembler.expect([(first + index * WORD, each) for index, each in enumerate(variables.inputs)])
    assembler.require(variables.trace.guards)
    for offset, formula in linker.formulas:
        assembler.store(offset, formula)
    start = len(linker.words) * WORD
    linker.words += assembler.instructions
    stop = len(linker.words) * WORD
    fields = dict(tape_start=start, tape_stop=stop, variables_offset=first, numbers=variables.numbers, fit=STALE)
    for name, word in fields.items():
        linker.words[Program._fields.index(name)] = word


@cache
def _fit() -> Callable[[int], int]:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(resident(Fit()).address)


def unfitted_copy(template: Words) -> Words:
    """A private copy of a template's program, to be fitted. Another thread may be fitting the original."""
    words = template.duplicate()
    words[_FIT] = STALE
    return words


class Launcher:
    """With `variables`, it is a template, whose entry takes any call that passes their guards."""

    def __init__(
        self,
        plan: Plan,
        operands: Sequence[Operand],
        result: MemoryDesc,
        *,
        thread_setting: int,
        in_place: Sequence[int],
        variables: Variables | None = None,
    ) -> None:
        self._link = partial(_link, thread_setting=thread_setting)
        self.program = self._link(plan, dict(enumerate(operands)), result, in_place=in_place, variables=variables)
        """What `run_stages` takes. It keeps the kernels that it calls loaded."""
        self.entry = bound(resident(FittingEntry() if variables else EntryFunction()), self.program)
        self._plan = traced_values(plan._replace(stages=[]))
        """Kept for its derivations. A constant is packed alike for all sizes, so they need no formulas."""
        self._operands = {each.slot: operands[each.slot] for each in plan.derivations}

    def fitted(self, inputs: Sequence[float]) -> "Launcher | None":
        """A plain launcher for the call with these variables, or None if the template's guards fail for them."""
        words = unfitted_copy(self.program)
        words[words[_VARIABLES] // WORD :][: len(inputs)] = list(map(word_of, inputs))
        if not _fit()(words.ctypes.data):
            return None
        launcher = copy.copy(self)
        launcher.program = words.duplicate(words[_SIZE] // WORD)
        launcher.entry = bound(resident(EntryFunction()), launcher.program)
        return launcher

    def derive(self, operands: Sequence[Any]) -> list[tuple[int, np.ndarray]]:
        """Packs each constant as the plan needs, unless it holds that copy already. Returns (register, copy) pairs."""
        for slot, key, size, register, stages in self._plan.derivations:
            if key not in operands[slot]._derived:
                space = np.empty(size + LINE, UINT8)
                derived = space[-space.ctypes.data % LINE :][:size]
                plan = self._plan._replace(stages=stages, derivations=[], brief=False)
                program = self._link(
                    plan, {slot: self._operands[slot]}, memory.dense((size,), UINT8), register=register
                )
                bound(resident(EntryFunction()), program)(derived, operands[slot])
                operands[slot]._derived.setdefault(key, derived)  # never replace one that another thread is reading
                drop_pages(operands[slot]._array)
        return [(each.register, operands[each.slot]._derived[each.key]) for each in self._plan.derivations]

    def run(self, out: np.ndarray | None, operands: Sequence[Any]) -> np.ndarray:
        """For operands that have been checked."""
        self.derive(operands)
        result = self.entry(out, *operands)
        assert result is not None, "the entry declined operands that the dispatcher had checked"
        return result
