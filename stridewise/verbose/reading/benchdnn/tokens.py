"""Splits benchdnn's text into words."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ....primitives.errors import ArgumentError
from .. import records

_TOKEN = re.compile(r'#|(?:[^\s"#]+|"[^"]*"?)+')
_SEPARATORS = ",+:="


def _tokens(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if len(line) > records.MAX_LINE:
            raise ArgumentError(f"line {number}: the line is longer than the limit of {records.MAX_LINE} characters")
        if records.find(line.partition("#")[0]):
            yield number, line
        else:
            yield from ((number, token) for token in itertools.takewhile("#".__ne__, _TOKEN.findall(line)))


def words_of(text: str) -> list[tuple[int, str]]:
    """Each word with the number of its line. Quotes keep a name together, and a verbose line is one word.

    A backslash at the end of a word joins the next one to it. So does a backslash that stands alone, if there is a
    separator on either side of it. An option is never joined to what precedes it.
    """
    words: list[tuple[int, str]] = []
    attached = apart = False
    for number, token in _tokens(re.split(r"\r\n?|\n", text)):
        if token == "\\":
            apart = bool(words)
            continue
        word = token.removesuffix("\\")
        joins = attached or (apart and (words[-1][1][-1] in _SEPARATORS or word[0] in _SEPARATORS))
        if joins and not word.startswith("--"):
            number, start = words.pop()
            if len(word := start + word) > records.MAX_LINE:
                raise ArgumentError(f"line {number}: it continues past the limit of {records.MAX_LINE} characters")
        words.append((number, word))
        attached, apart = token.endswith("\\"), False
    return words
