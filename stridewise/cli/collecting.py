"""Gathers the problems of `check` and `bench` from their arguments and files.

All text is read first, so a missing file or a mistake on the command line stops the command before anything runs.
The combinations of a file's options are then made one at a time, since there can be millions.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._schema.forms import at
from ..primitives.errors import ArgumentError, Error
from ..primitives.formulate import Signature
from ..verbose.reading import records
from ..verbose.reading.benchdnn import drivers
from ..verbose.reading.benchdnn.reader import BenchdnnReader, ProblemGroup
from ..verbose.reading.benchdnn.tokens import words_of
from ..verbose.reading.rebuild import signature_of, substitutions
from ..verbose.reading.records import LogRecord
from .files import read_text
from .replay import replayable
from .skips import Skips

MAX_PROBLEMS = 10_000
MAX_EXAMINED = 100_000
"""Of the problems in files. Finding that one cannot run takes a fraction of a millisecond."""
MAX_TYPED_COMBINATIONS = 1000
MAX_FILES, MAX_FILE_NESTING, MAX_WORDS = 10_000, 8, 1_000_000


class Origin(NamedTuple):
    """Where a word was written. Both are empty for the command line."""

    place: str = ""
    argument: str = ""
    """The file on the command line that led to it."""


class RunnableProblem(NamedTuple):
    title: str
    signature: Signature
    notes: list[str]
    """How it differs from what was written."""
    origin: Origin
    fpmath: str | None


class Collector:
    def __init__(self) -> None:
        self.skips, self.examined, self.to_examine = Skips(), 0, 0
        self._reader, self._files, self._words = BenchdnnReader(), 0, 0
        self._pending: list[tuple[ProblemGroup | LogRecord | RunnableProblem, Origin]] = []
        self._texts: dict[Path, list[tuple[int, str]]] = {}
        self._runs: Counter[str] = Counter()
        """By the file on the command line."""
        self._cut_short: set[str] = set()

    def read_arguments(self, words: Sequence[str]) -> None:
        for index, word in enumerate(words):
            if os.path.exists(word) and word.lower() not in drivers.DRIVERS:
                self._read_argument_file(Path(word))
            elif records.find(word):  # the shell has split the line if it was not quoted
                return self._read_typed(" ".join(words[index:]))
            elif re.match(r"[a-z]{3,}_|[^-].*[./\\]|[./]", word, re.IGNORECASE):
                with at(f"there is no file {word!r}, and as a problem"):
                    self._read_typed(word)
            else:
                self._read_typed(word)

    def _read_typed(self, text: str) -> None:
        for _, word in words_of(text):
            if word.lower().startswith("--batch="):
                self._read_argument_file(_included(word, Path()))
            elif source := self._source(word, strict=True):
                if isinstance(source, ProblemGroup) and source.size > MAX_TYPED_COMBINATIONS:
                    raise ArgumentError(
                        f"the options' values have more than the limit of {MAX_TYPED_COMBINATIONS} combinations"
                    )
                self._pending += [(problem, Origin()) for problem in self._expanded(source, Origin())]
                self.to_examine += _size(source)
                if self.examined > MAX_PROBLEMS:
                    raise ArgumentError(f"there are more than the limit of {MAX_PROBLEMS:,} problems")

    def _source(self, word: str, strict: bool) -> ProblemGroup | LogRecord | None:
        if found := records.find(word):
            return None if found[1] in ("info", "graph") else records.record_of(word)
        return self._reader.read(word, strict)

    def _read_argument_file(self, path: Path) -> None:
        self._runs[str(path)] += 0
        self._reader.fallback = drivers.named_by_file(path)
        self._read_file(path, str(path), depth=1)
        self._reader.fallback = None
        self._reader.start_line()

    def _read_file(self, path: Path, argument: str, depth: int) -> None:
        if path not in self._texts:
            with at(str(path)):
                self._texts[path] = words_of(read_text(path))
        self._files += 1
        if depth > MAX_FILE_NESTING or self._files > MAX_FILES:
            raise ArgumentError(f"--batch is limited to {MAX_FILES:,} files, nested {MAX_FILE_NESTING} deep")
        name, last_number = str(path), 0
        for number, word in self._texts[path]:
            origin = Origin(f"{name}: line {number}", argument)
            if number != last_number:
                self._reader.start_line()
            self._words, last_number = self._words + 1, number
            if self._words > MAX_WORDS:
                raise ArgumentError(f"{origin.place}: the files have more than the limit of {MAX_WORDS:,} words")
            if word.lower().startswith("--batch="):
                with at(origin.place):
                    self._read_file(_included(word, path.parent), argument, depth + 1)
                continue
            try:
                source = self._source(word, strict=False)
                if isinstance(source, ProblemGroup):
                    for reason, count in source.refusals():
                        self.skips.add(reason, origin.place, count)
                        self._words += 1
            except Error as error:  # a bad option is listed, but only its descriptors count as problems
                is_problem = not word.startswith("-") and any(map(str.isdigit, word))
                self.skips.add(error, origin.place, int(is_problem))
                continue
            if source:
                self._pending.append((source, origin))
                self.to_examine += _size(source)

    def problems(self) -> Iterator[RunnableProblem]:
        """In the order written. The others are added to `skips` meanwhile."""
        self.examined = runs = 0
        for source, origin in self._pending:
            if isinstance(source, RunnableProblem):
                self.examined += 1
                yield source
                continue
            end = self.examined + _size(source)
            if runs < MAX_PROBLEMS:
                for problem in self._expanded(source, origin):
                    runs += 1
                    self._runs[origin.argument] += 1
                    yield problem
                    if runs == MAX_PROBLEMS:
                        break
            if self.examined < end:
                limit = f"{MAX_PROBLEMS:,} problems run" if runs == MAX_PROBLEMS else f"{MAX_EXAMINED:,} problems tried"
                self.skips.add(f"past the limit of {limit}", origin.place, end - self.examined)
                self._cut_short.add(origin.argument)

    def _expanded(self, source: ProblemGroup | LogRecord, origin: Origin) -> Iterator[RunnableProblem]:
        cases = source.cases() if isinstance(source, ProblemGroup) else [(f"{source.primitive} {source.sizes}", source)]
        for title, case in cases:
            if self.examined >= MAX_EXAMINED:
                return
            self.examined += 1
            if case is None:
                self.skips.add("left out by --match", origin.place or "the command line")
                continue
            try:
                record, notes = (case, []) if isinstance(case, LogRecord) else (case.record(), case.notes)
                signature = signature_of(record)
                notes += substitutions(record, replayable(signature))
            except Error as error:
                self._refuse(title, origin, error)
            else:
                yield RunnableProblem(title, signature, notes=notes, origin=origin, fpmath=record.fpmath)

    def _refuse(self, title: str, origin: Origin, error: Error) -> None:
        if not origin.place:
            raise ArgumentError(f"{title}: {error}") from None
        self.skips.add(error, origin.place)

    def withdraw(self, problem: RunnableProblem, error: Error) -> None:
        """For one that proved unable to run after all."""
        self._refuse(problem.title, problem.origin, error)
        self._runs[problem.origin.argument] -= 1

    def files_without_a_run(self) -> list[str]:
        """Of those on the command line that were tried to their end."""
        return [name for name, count in self._runs.items() if not count and name not in self._cut_short]


def _size(source: ProblemGroup | LogRecord) -> int:
    return source.size if isinstance(source, ProblemGroup) else 1


def _included(word: str, folder: Path) -> Path:
    """The file of --batch=FILE: beside the file that has the word, or else in the working directory."""
    name = word.partition("=")[2].strip("'\"")
    for path in (folder / name, Path(name)):
        if os.path.isfile(path):
            return path
    raise ArgumentError(f"{folder / name}: there is no such file")
