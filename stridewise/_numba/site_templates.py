"""A site's templates, laid out for the router, which fits them to new sizes and numbers without the GIL."""

from collections.abc import Callable, Hashable

import numpy as np

from ..dispatch.executable import Executable
from ..dispatch.variables import variables_of
from ..jit.runtime.entry import Program
from ..jit.runtime.launcher import unfitted_copy
from ..jit.runtime.tape import word_of
from ..jit.schedule import WORD
from ..primitives.attributes import unparsed
from ..primitives.formulate import Signature
from .form import CallForm, word_count
from .router import AttributeWord, TemplateLink

MOST_TEMPLATES = 64
"""For one site. None is ever freed, since routes that the router has made call their kernels."""


class SiteTemplates:
    def __init__(self, form: CallForm, publish: Callable[[int, int], int]) -> None:
        self._form, self._publish = form, publish
        self._newest: dict[Hashable, np.ndarray] = {}
        self._kept: dict[Hashable, object] = {}

    def address_for(self, choices: Hashable) -> int:
        """`Site.templates`, for the settings that make these choices."""
        return self._newest.setdefault(choices, np.zeros(1, np.int64)).ctypes.data

    def add(self, templates: int, executable: Executable, attribute_words: list[int]) -> None:
        """Puts the executable's template, if it has one, first in the list at that address."""
        if executable.template is None or len(self._kept) >= MOST_TEMPLATES:
            return
        original, variables = executable.template.launcher, variables_of(executable.signature)
        program = unfitted_copy(original.program)
        head = Program._make(program[: len(Program._fields)].tolist())
        program[head.variables_offset // WORD :][: len(variables)] = list(map(word_of, variables))
        first_number = head.variables_offset + (len(variables) - head.numbers) * WORD
        words = self._described(executable.signature, attribute_words, first_number)
        key = templates, original, *[each.given for each in words if not each.variable]
        if key not in self._kept:
            older = next(int(word[0]) for word in self._newest.values() if word.ctypes.data == templates)
            link = np.array([*TemplateLink(older, program.ctypes.data), *[x for word in words for x in word]], np.int64)
            self._kept[key] = link, program
            self._publish(templates, link.ctypes.data)

    def _described(self, signature: Signature, given: list[int], first_number: int) -> list[AttributeWord]:
        """A word may vary if it is a number that parsing leaves in its type."""
        definition, words, variable = signature.definition, iter(given), first_number
        described = []
        for slot, (attribute, pattern) in enumerate(zip(definition.attributes, self._form.attributes)):
            parsed = type(unparsed(attribute, signature.attributes[slot]))
            is_number = slot in definition.number_slots and parsed in (int, float)
            varies = is_number and pattern == (("integer",) if parsed is int else ("real",))
            described += [
                AttributeWord(next(words), variable * varies, parsed is float) for _ in range(word_count(pattern))
            ]
            variable += WORD * is_number
        return described
