"""A partition's plan: its steps as one native call, for all the sizes that pass its guards.

The steps' sizes and addresses are 64-bit words in a `Frame`, which each run recomputes from its inputs. Native code
runs the steps until it meets one that has no program for these sizes. Python runs that one, and native code goes on.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._symbolic import Trace, has_formulas
from ...dispatch.arguments import Values
from ...dispatch.executable import BoundedCache, Executable, allocate, arrays_of
from ...dispatch.execution import create, execute
from ...dispatch.sequence import POSITION, TURN, Frame, Input, Location, Script, can_join
from ...dispatch.settings import Settings
from ...dispatch.variables import fits_in_words, numbers_of, variables_of, with_variables, words_of_tensors
from ...jit.runtime.sequence import ALL, FINISHED, NO_PROGRAM, ONE, SKIP
from ...jit.schedule import LINE, WORD
from ...jit.views import words_of
from ...primitives import memory
from ...primitives.dtypes import UINT8
from ...primitives.errors import TooLargeError
from ...primitives.formulate import Signature
from ...primitives.tensors import Constant
from .. import report
from ..expressions.tensors import Routine
from ..model import blame
from ..placement.places import ARENA, FIRST_ARRAY, FRAME, WEIGHT, Place, place_of_weight
from ..placement.steps import PlacedStep, Placement, culprit

_SETTINGS_KEPT = 4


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Arenas, ()


class _Kind(NamedTuple):
    """Steps that differ only in their addresses, as in repeated layers. They share one dispatch and program."""

    table: np.ndarray
    """The words that hold the step's run-time sizes, as `Script.add_call` takes them."""
    dims: np.ndarray
    """The words with the shape and byte strides of the result and of each operand that is not a constant."""
    varying: frozenset[int]
    """The positions in `table` that are formulas."""
    members: list[tuple[int, list[Place | Constant]]]
    """Each step's index and operands, as `Frame.offer` takes them."""


class _Call(NamedTuple):
    step: PlacedStep
    kind: _Kind
    locations: list[Location]


class _Writer:
    """Writes a placement's steps into a script."""

    def __init__(self, script: Script) -> None:
        self._script, self._kinds = script, dict[Any, _Kind]()
        self.arena, self.frame = script.reserve(), script.reserve()
        """The indices of the words that hold the arena's and the frame's address."""

    def add(self, step: PlacedStep) -> _Call:
        work = step.work
        key = id(step) if isinstance(work, Routine) else (work, *map(type, numbers_of(work)))
        kind = self._kinds.get(key) or self._kinds.setdefault(key, self._kind(step))
        locations = list(map(self._location, (step.out, *step.operands)))
        kind.members.append((self._script.add_call(kind.table, locations, step.repeats), step.operands))
        return _Call(step, kind, locations)

    def _kind(self, step: PlacedStep) -> _Kind:
        dims = words_of_tensors([each.desc for each in (step.out, *step.operands) if type(each) is Place])
        variables = variables_of(step.work) if isinstance(step.work, Signature) and fits_in_words(step.work) else dims
        varying = frozenset([position for position, each in enumerate(variables) if has_formulas(each)])
        table = self._script.table
        return _Kind(table=table(variables), dims=table(dims) // WORD, varying=varying, members=[])

    def _location(self, tensor: Place | Constant) -> Location:
        script = self._script
        if isinstance(tensor, Constant):
            return Location(script.address(tensor._array), script.word(0), script.word(0))
        buffer, offset = tensor.buffer, tensor.buffer.offset + tensor.offset
        if buffer.base == FRAME:
            row = script.row([words_of(each, tensor.desc.dtype)[0] for each in buffer.content])
            base, offset = self.frame, offset + row * WORD
        elif buffer.base == WEIGHT:
            base = script.address(buffer.content)
        else:
            base = self.arena if buffer.base == ARENA else script.addresses[buffer.base - FIRST_ARRAY]
        return Location(base, script.word(offset), script.word(tensor.turn_step))


class PartitionPlan:
    """Each run has a frame of its own, so threads can share this."""

    def __init__(self, trace: Trace, inputs: Sequence[Input], placement: Placement) -> None:
        script = Script(trace, inputs, [place.desc for place in placement.outputs])
        writer = _Writer(script)
        self._calls = list(map(writer.add, placement.steps))
        self._frame_word, self._arena_word = writer.frame, writer.arena
        self._arena_size_word = script.word(placement.arena_size)
        self._words = script.finish()
        self._idle: BoundedCache[list[Frame]] = BoundedCache(_SETTINGS_KEPT)
        self._restored: dict[str | None, Frame] = {}
        """The frames from a snapshot that no run has taken yet, by their settings' fingerprint."""

    def _frames(self) -> dict[str | None, Frame]:
        """One for each of the settings that another process can have too, and under which it runs programs."""
        frames = dict(self._restored)
        for settings, idle in list(self._idle.items()):
            if settings.quiet and settings.fingerprint and (last := idle[-1:]):
                frames[settings.fingerprint] = last[0]
        return frames

    def programs(self) -> int:
        """How many a snapshot would have."""
        return sum([len(kept) for frame in self._frames().values() for kept in list(frame.offers.values())])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": BoundedCache(_SETTINGS_KEPT), "_restored": self._frames()}

    def run(
        self, inputs: Sequence[Any], arenas: Arenas, settings: Settings, record: report.Recording | None
    ) -> list[np.ndarray] | None:
        """The outputs, or None, with nothing done, if the inputs fail its guards. Steps are added to any `record`."""
        idle = self._idle.get(settings)
        if idle is None:
            self._idle.put(settings, idle := [])
        try:
            frame = idle.pop()
        except IndexError:
            restored = self._restored.pop(settings.fingerprint, None) if settings.quiet else None
            frame = restored or Frame(self._words)
            frame.words[self._frame_word] = frame.array.ctypes.data
        try:
            try:
                outputs = frame.enter(*inputs)
            except MemoryError as error:
                raise TooLargeError(f"an output cannot be allocated: {error}") from None
            if outputs is None or not self._calls:
                return outputs
            arena = arenas.borrow(frame.words[self._arena_size_word])
            frame.words[self._arena_word] = arena.address
            try:
                if record is not None or not settings.quiet or frame.run(ALL) != FINISHED:
                    _Run(frame, [arena.memory, frame.array, *inputs, *outputs], settings, record).finish(self._calls)
            finally:
                arenas.give_back(arena)
            return outputs
        finally:
            idle.append(frame)


def _bytes_of(array: np.ndarray) -> tuple[np.ndarray, int]:
    """All from its lowest address to its highest, and where its first element is among them."""
    if array.flags.forc:
        return array.ravel("K").view(UINT8), 0
    place = place_of_weight(array)
    return place.buffer.content.view(UINT8), place.offset


class _Run:
    """The part of a run that needs Python: NumPy's steps, the reference's, those at new sizes, logs and reports."""

    def __init__(
        self, frame: Frame, arrays: list[np.ndarray], settings: Settings, record: report.Recording | None
    ) -> None:
        self._frame, self._arrays, self._settings, self._record = frame, arrays, settings, record

    def finish(self, calls: list[_Call]) -> None:
        frame, quiet, record = self._frame, self._settings.quiet, self._record
        seconds, works = defaultdict[int, float](float), dict[int, Executable | Routine]()
        while (position := frame.words[POSITION]) < len(calls):
            call = calls[position]
            if record is None and quiet:
                if frame.run(ALL) == NO_PROGRAM:
                    self._run_in_python(calls[frame.words[POSITION]])
                continue
            clock = time.perf_counter()
            if quiet and frame.run(ONE) != NO_PROGRAM:
                seconds[position] += time.perf_counter() - clock
                works[position] = works.get(position) or self._executable(call)
            else:
                works[position], taken = self._run_in_python(call)
                seconds[position] += taken
        if record is not None:
            record.steps += [report.of_step(calls[at].step.tensor, works[at], taken) for at, taken in seconds.items()]

    def _executable(self, call: _Call) -> Executable:
        signature, dims = call.step.work, self._frame.array.take(call.kind.dims).tolist()
        assert not isinstance(signature, Routine)
        return create(with_variables(signature, dims + numbers_of(signature)), self._settings, call.kind.varying)

    def _tensors(self, call: _Call) -> list[Any]:
        """The result and the operands, as arrays and constants."""
        words, dims, tensors = self._frame.words, self._frame.array.take(call.kind.dims).tolist(), list[Any]()
        for each, (_, offset, turn_step) in zip((call.step.out, *call.step.operands), call.locations):
            if isinstance(each, Constant):
                tensors.append(each)
                continue
            rank, dtype, buffer = len(each.desc.shape), each.desc.dtype, each.buffer
            shape, steps, dims = dims[:rank], dims[rank : 2 * rank], dims[2 * rank :]
            owner = buffer.content if buffer.base == WEIGHT else self._arrays[buffer.base]
            raw, first = _bytes_of(owner)
            start = first + words[offset] + words[TURN] * words[turn_step]
            tensors.append(np.empty(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, raw, start, steps))
        return tensors

    def _run_in_python(self, call: _Call) -> tuple[Executable | Routine, float]:
        """Returns what ran, and how long that took."""
        step, settings = call.step, self._settings
        try:
            out, *operands = self._tensors(call)
            work = step.work if isinstance(step.work, Routine) else self._planned(call)
            clock = time.perf_counter()
            if isinstance(work, Routine):
                with np.errstate(all="ignore"):
                    np.copyto(out, work(*arrays_of(operands)), casting="unsafe")
            else:
                execute(work, Values(operands, out, ()), settings)
        except Exception as error:
            raise blame(culprit(step.tensor), error) from error
        seconds = time.perf_counter() - clock
        if not settings.quiet and isinstance(work, Routine):
            report.log(report.of_step(step.tensor, work, seconds), [out], settings)
        self._frame.run(SKIP)
        return work, seconds

    def _planned(self, call: _Call) -> Executable:
        """Dispatches a step. If it can, it gives the program to the frame, so that steps of this kind run natively."""
        clock, executable = time.perf_counter(), self._executable(call)
        if self._settings.quiet and can_join(executable) and (executable.template or not call.kind.varying):
            self._frame.offer(executable, call.kind.members)
            if self._record is not None:
                self._record.planning += time.perf_counter() - clock
        return executable
