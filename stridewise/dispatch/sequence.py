"""Several calls that run back to back with no Python between them, at any sizes that pass a trace's guards."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._symbolic import Trace
from ..jit.runtime import sequence as native
from ..jit.runtime.compiler import Code
from ..jit.runtime.launcher import bound, python_words, unfitted_copy
from ..jit.runtime.layouts import ALIGNED, C_CONTIGUOUS
from ..jit.runtime.tape import Assembler
from ..jit.runtime.words import Words, as_words, to_data, to_object
from ..jit.schedule import DST, FIRST_INPUT, WORD
from ..primitives.dtypes import DType
from ..primitives.memory import MemoryDesc
from .executable import Executable
from .templates import TEMPLATES_KEPT
from .variables import words_of_tensors

POSITION, TURN = map(native.FrameHead._fields.index, ("position", "turn"))


class Input(NamedTuple):
    """Each size and element is a variable, or what the input must have there."""

    dtype: DType
    shape: Sequence[int]
    in_c_order: bool
    """Otherwise `strides`, or else the caller, sees to its layout."""
    elements: Sequence[Any] = ()
    """If its values matter: those values if `real`, else its bytes as signed integers of up to 64 bits."""
    real: bool = False
    strides: Sequence[Any] = ()
    """In bytes, if they matter, with None for any that does not."""


class Location(NamedTuple):
    """An address, by the numbers of three words: base + offset + turn * turn_step."""

    base: int
    offset: int
    turn_step: int


class Script:
    """Builds the words that each `Frame` starts from, and the list of calls. Its methods name a word by its index."""

    def __init__(self, trace: Trace, inputs: Sequence[Input], outputs: Sequence[MemoryDesc]) -> None:
        self._words = [0] * len(native.FrameHead._fields)
        self._assembler, self._items = Assembler(self._words), list[list[int]]()
        first_input, self.addresses = len(self._words), list[int]()
        """The words with the address of each input, and then of each output."""
        brought: list[tuple[int, int]] = []
        for dtype, shape, in_c_order, elements, real, strides in inputs:
            width, flags = min(dtype.itemsize, WORD), ALIGNED | C_CONTIGUOUS * in_c_order
            size = len(elements) * width // dtype.itemsize
            self._add_head(
                native.InputHead(
                    dtype=to_object(dtype),
                    rank=len(shape),
                    flags=flags,
                    size=size,
                    elements=len(elements),
                    width=width,
                    real=real,
                )
            )
            brought += [(self.reserve(), each) for each in (*shape, *(strides or [None] * len(shape)), *elements)]
        first_output, computed = len(self._words), list[tuple[int, int]]()
        for desc in outputs:
            self._add_head(native.OutputHead(to_object(desc.dtype), len(desc.shape)))
            computed += [(self.reserve(), each) for each in words_of_tensors([desc])]
        self._first_input, self._first_output = first_input * WORD, first_output * WORD
        self._inputs, self._outputs = len(inputs), len(outputs)
        self._assembler.expect([(word * WORD, number) for word, number in brought])
        self._assembler.require(trace.guards)
        self._guards, self._guards_checked = trace.guards, len(trace.guards)
        for word, number in computed:
            self._assembler.store(word * WORD, number)

    def _add_head(self, head: Sequence[int]) -> None:
        self._words += head
        self.addresses.append(len(self._words) - 1)

    def reserve(self) -> int:
        return self._assembler.reserve() // WORD

    def word(self, number: Any) -> int:
        """The word that holds a formula's value in each run."""
        return self._assembler.offset_of(number) // WORD

    def address(self, array: np.ndarray) -> int:
        """The word that holds the address of an array's first element."""
        return self._assembler.reserve(1, to_data(array)) // WORD

    def row(self, numbers: Sequence[Any]) -> int:
        """The first of consecutive words with those values."""
        first = self._assembler.reserve(len(numbers))
        for index, number in enumerate(numbers):
            self._assembler.store(first + index * WORD, number)
        return first // WORD

    def table(self, numbers: Iterable[Any]) -> np.ndarray:
        """The offsets of their words, for `add_call`."""
        return np.array([self._assembler.offset_of(each) for each in numbers], np.int64)

    def add_call(self, variables: np.ndarray, tensors: Sequence[Location], repeats: tuple[int, Any] | None) -> int:
        """`tensors` are the result and then the operands. With (first call, turns), the calls up to this one repeat.

        Returns the word that leads to its programs.
        """
        choices, (first, turns) = self.reserve(), repeats or (-1, 0)
        head = native.Item(
            first_choice=choices * WORD,
            variables=len(variables),
            variable_table=to_data(variables),
            repeats_from=first,
            turns=self.word(turns) * WORD,
            bindings=len(tensors),
        )
        item = list(head)
        for slot, (base, offset, turn_step) in enumerate(tensors, -1):
            register = DST if slot < 0 else FIRST_INPUT + slot
            item += native.Binding(register, base=base * WORD, offset=offset * WORD, turn_step=turn_step * WORD)
        self._items.append(item)
        return choices

    def finish(self) -> Words:
        """The words for `Frame`."""
        assert len(self._guards) == self._guards_checked, "a size was branched on after the guards were written"
        tape = np.array(self._assembler.instructions, np.int64)
        items = as_words([word for item in self._items for word in item])
        table = as_words([to_data(items, WORD * at) for at in itertools.accumulate(map(len, self._items), initial=0)])
        none, array_type, recycler = python_words()
        head = native.FrameHead(
            none=none,
            array_type=array_type,
            recycler=recycler,
            tape_start=to_data(tape),
            tape_stop=to_data(tape, tape.nbytes),
            inputs=self._inputs,
            first_input=self._first_input,
            outputs=self._outputs,
            first_output=self._first_output,
            items=len(self._items),
            item_table=to_data(table),
        )
        self._words[: len(head)] = head
        return as_words(self._words)


def can_join(executable: Executable) -> bool:
    """Whether it is compiled code that needs no look at its operands' values."""
    return executable.entry is not None


class _Offer(NamedTuple):
    program: Words
    is_template: bool
    calls: list[tuple[int, list[tuple[int, np.ndarray]]]]
    """The word of each, and its packed constants with their registers."""


class Frame:
    """The state of one run at a time. It keeps the programs that its calls have needed, fitted to the last sizes."""

    def __init__(self, script: Words, kernels: tuple[Code, Code] | None = None) -> None:
        """A pickle brings its `kernels` along, so that nothing needs LLVM."""
        self._kernels = enter, run = kernels or native.kernels()
        self._script, self.array = script, script.duplicate()
        self.words, self._address = self.array.data, self.array.ctypes.data
        self.enter, self._run = bound(enter, self.array), native.runner(run)
        """`enter(*inputs)` starts a run and returns its outputs, yet to be filled, or None if the guards fail."""
        self._choices: dict[int, list[Words]] = {}
        self.offers: dict[int, list[_Offer]] = {}

    def run(self, request: int) -> int:
        status = self._run(self._address, request)
        if status == native.NO_MEMORY:
            raise MemoryError("a primitive's working memory cannot be allocated")
        return status

    def offer(self, executable: Executable, calls: Iterable[tuple[int, Sequence[Any]]]) -> None:
        """Puts the executable's program, or its template's, first in each call's list of programs.

        A call is given as the word that `add_call` returned, and its operands. Its constants are packed now, and the
        caller must keep them alive.
        """
        launcher = executable.template.launcher if executable.template else executable.launcher
        assert launcher is not None
        packed = [(word, launcher.derive(operands)) for word, operands in calls]
        self._take(_Offer(launcher.program, is_template=executable.template is not None, calls=packed))

    def _take(self, offer: _Offer) -> None:
        program = to_data(unfitted_copy(offer.program) if offer.is_template else offer.program)
        for word, derived in offer.calls:
            earlier = self._choices.setdefault(word, [])
            if len(earlier) >= TEMPLATES_KEPT:
                self.words[word] = 0
                earlier.clear()
            choice = list(native.OfferedProgram(self.words[word], program, len(derived)))
            choice += [each for register, array in derived for each in (register, to_data(array))]
            earlier.append(as_words(choice))
            self.words[word] = earlier[-1].ctypes.data
        # All the calls of a kind get each offer, so the first tells which offers are still in use.
        kept = self.offers.setdefault(offer.calls[0][0], [])
        kept[:] = [*kept, offer][-len(self._choices[offer.calls[0][0]]) :]

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self._script, self._kernels), [offer for kept in self.offers.values() for offer in kept]

    def __setstate__(self, offers: list[_Offer]) -> None:
        for offer in offers:
            self._take(offer)
