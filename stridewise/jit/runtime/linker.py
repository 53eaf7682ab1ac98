"""Lays a plan's loops out as words for the driver, compiling the kernels that they call.

Each argument of a call is a constant plus some terms, and each term is a register times a factor. A loop is a call of
the driver itself. `driver` has the layouts.
"""

from collections.abc import Sequence
from typing import Any

from ..._symbolic import Formula, pinned, settled, traced_values
from ..schedule import MAX_ARGUMENTS, PROGRAM, WORD, Affine, Kernel, KernelCall, Loop
from .compiler import Code, load
from .driver import DRIVER, LoopArguments
from .tape import word_of
from .words import Pointer


class Linker:
    """The words refer to each other by offsets from register PROGRAM, so they can be placed anywhere."""

    def __init__(self, reserved: int) -> None:
        self.words = [0] * reserved
        self._kernels: dict[Code, Pointer] = {}
        self.formulas: list[tuple[int, Formula]] = []
        """The words that a tape must rewrite, by offset. For now they hold their values in the traced call."""

    def address_of(self, kernel: Kernel) -> int:
        code = load(pinned(kernel))
        return self._kernels.get(code) or self._kernels.setdefault(code, code.pointer())

    def place(self, words: Sequence[Any]) -> int:
        """Appends words, and returns their offset in bytes."""
        offset = len(self.words) * WORD
        self.words += words
        self.write(offset, words)
        return offset

    def write(self, offset: int, words: Sequence[Any]) -> None:
        for index, word in enumerate(words, offset // WORD):
            if type(word) is not int and type(word) is not Pointer:
                if isinstance(word := settled(word), Formula):
                    self.formulas.append((index * WORD, word))
                word = word_of(traced_values(word))
            self.words[index] = word

    def place_body(self, body: list[KernelCall | Loop]) -> int:
        words: list[int] = []
        for node in body:
            if isinstance(node, Loop):
                inner = Affine(self.place_body(node.body), ((PROGRAM, 1),))
                loop = LoopArguments(
                    total=node.total,
                    step=node.step,
                    register=node.register,
                    task_divisor=node.task_divisor,
                    body=inner,
                    calls=len(node.body),
                )
                node = KernelCall(DRIVER, loop)
            arguments: list[Any] = [*node.arguments, *node.tail]
            assert len(arguments) <= MAX_ARGUMENTS
            terms: list[int] = []
            for index, word in enumerate(arguments):
                if isinstance(word, int | Formula):
                    continue
                if type(word) is Affine:
                    arguments[index] = word.constant
                    for term in word.terms:
                        terms += (index, *term)
                elif type(word) is list:
                    arguments[index] = self.place([self.address_of(w) if hasattr(w, "generate") else w for w in word])
                    terms += (index, PROGRAM, 1)
                else:
                    arguments[index] = self.address_of(word)
            words += (self.address_of(node.kernel), len(arguments), len(terms) // 3, *arguments, *terms)
        return self.place(words)
