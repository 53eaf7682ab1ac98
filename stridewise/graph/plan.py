"""A partition made ready for one set of input shapes."""

import ctypes
import time
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ..dispatch import sequence
from ..dispatch.arguments import Values
from ..dispatch.executable import Executable, allocate, arrays_of
from ..dispatch.execution import execute
from ..dispatch.settings import Settings
from ..jit.schedule import LINE
from ..primitives import memory
from ..primitives.dtypes import UINT8
from . import report
from .model import blame
from .placement import Placement, Step, culprit
from .places import ARENA, Place


class Arena(NamedTuple):
    memory: np.ndarray
    address: int


class Arenas:
    """Memory for intermediates. A run borrows one arena, so concurrent runs never share any."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def borrow(self, size: int) -> Arena:
        try:
            if (arena := self._idle.pop()).memory.size >= size:
                return arena
            del arena
        except IndexError:
            pass
        space = allocate(memory.dense((size + LINE,), UINT8))
        aligned = space[-space.ctypes.data % LINE :]
        return Arena(aligned, aligned.ctypes.data)

    def give_back(self, arena: Arena) -> None:
        self._idle.append(arena)


def _is_native(step: Step) -> bool:
    return isinstance(step.work, Executable) and sequence.can_join(step.work)


def _bound(step: Step) -> sequence.Bound:
    assert isinstance(step.work, Executable)
    operands = [each.location if isinstance(each, Place) else each for each in step.operands]
    return sequence.Bound(step.work, operands, step.out.location)


def _array_at(place: Place, arrays: Sequence[np.ndarray]) -> np.ndarray:
    (base, offset), desc = place.location, place.desc
    if 0 in desc.shape:
        return np.empty(desc.shape, desc.dtype)
    owner = arrays[base - ARENA]
    return np.ndarray(
        desc.shape, desc.dtype, owner if base == ARENA else owner.ravel("K").view(UINT8), offset, desc.steps
    )


class Plan:
    """Holds no state between runs, so threads can share it."""

    def __init__(self, placement: Placement, settings: Settings, weights: object) -> None:
        """Keeps `weights` alive: the known tensors whose packed forms the next plan is to find."""
        self._steps, self._settings, self._weights = placement.steps, settings, weights
        self._arena_size, self._outputs = placement.arena_size, [place.desc for place in placement.outputs]
        self._stretches: list[Any] = []
        """Each a run of compiled steps, or one step that needs Python."""
        for native, group in groupby(self._steps, _is_native):
            steps = list(group)
            self._stretches += [sequence.join(list(map(_bound, steps)))] if native else steps

    def run(self, inputs: list[np.ndarray], arenas: Arenas, rows: list[report.Step] | None) -> list[np.ndarray]:
        """The inputs are dense, and as the plan expects. With `rows`, each step is timed and described there."""
        outputs = [allocate(desc) for desc in self._outputs]
        arena = arenas.borrow(self._arena_size)
        arrays = [arena.memory, *inputs, *outputs]
        try:
            if self._settings.quiet and rows is None:
                addresses = [0, arena.address, *[array.ctypes.data for array in arrays[1:]]]
                bases = (ctypes.c_int64 * len(addresses))(*addresses)
                for stretch in self._stretches:
                    if type(stretch) is Step:
                        self._run_step(stretch, arrays)
                    else:
                        stretch.run(bases)
            else:
                for step in self._steps:
                    seconds = self._run_step(step, arrays)
                    if rows is not None:
                        rows.append(report.of_step(step, seconds))
        finally:
            arenas.give_back(arena)
        return outputs

    def _run_step(self, step: Step, arrays: list[np.ndarray]) -> float:
        work, settings, out = step.work, self._settings, _array_at(step.out, arrays)
        operands = [_array_at(each, arrays) if isinstance(each, Place) else each for each in step.operands]
        clock = time.perf_counter()
        try:
            if not isinstance(work, Executable):
                with np.errstate(all="ignore"):
                    np.copyto(out, work(*arrays_of(operands)), casting="unsafe")
            elif not (settings.quiet and work.entry) or work.entry(out, *operands) is None:
                execute(work, Values(operands, out, ()), settings)
        except Exception as error:
            raise blame(culprit(step.tensor), error) from error
        seconds = time.perf_counter() - clock
        if not settings.quiet and not isinstance(work, Executable):
            report.log(report.of_step(step, seconds), [out], settings)
        return seconds
