"""`stridewise check` and `stridewise bench`."""

import os
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from .._schema.forms import at
from ..dispatch.settings import current
from ..primitives.errors import ArgumentError, Error
from ..primitives.formulate import Signature
from ..verbose.reading import benchdnn, records
from ..verbose.reading.rebuild import signature_of
from .console import FAILED, PASSED, Console, counted
from .files import read_text
from .replay import Replay, Trial, line_of, replayable

MAX_PROBLEMS = 10_000
MAX_FILES, MAX_FILE_NESTING = 1000, 8


class Collector:
    """Reads and validates every problem before any is run."""

    def __init__(self) -> None:
        self.problems: list[tuple[str, Signature]] = []
        self._reader, self._files = benchdnn.BenchdnnReader(), 0

    def _add(self, title: str, record: records.LogRecord) -> None:
        if len(self.problems) == MAX_PROBLEMS:
            raise ArgumentError(f"there are more than the limit of {MAX_PROBLEMS:,} problems")
        try:
            signature = signature_of(record)
            replayable(signature)
        except Error as error:
            raise ArgumentError(f"{title}: {error}") from None
        self.problems.append((title, signature))

    def read_arguments(self, words: Sequence[str]) -> None:
        """The shell splits a verbose line that is not quoted."""
        for word in words:
            if os.path.exists(word) and word.lower() not in benchdnn.DRIVERS:
                self._read_file(Path(word), 1)
            elif records.find(word):
                for line in filter(str.strip, " ".join(words[words.index(word) :]).splitlines()):
                    self._read_line(line, Path(), 0)
                return
            elif re.match(r"[a-z]{3,}_|[^-].*[./\\]|[./]", word, re.IGNORECASE):
                with at(f"there is no file {word!r}, and as a problem"):
                    self._read_words(benchdnn.words_of(word), Path(), 0)
            else:
                self._read_words(benchdnn.words_of(word), Path(), 0)

    def _read_line(self, line: str, folder: Path, depth: int) -> None:
        if found := records.find(line.partition("#")[0]):
            if found[1] not in ("info", "graph"):  # a log's header
                record = records.record_of(line)
                self._add(f"{record.primitive} {record.sizes}", record)
        elif len(line) > records.MAX_LINE:
            raise ArgumentError(f"the line is longer than the limit of {records.MAX_LINE} characters")
        else:
            self._read_words(benchdnn.words_of(line), folder, depth)

    def _read_words(self, words: Iterable[str], folder: Path, depth: int) -> None:
        for word in words:
            if word.lower().startswith("--batch="):
                path = folder / word.partition("=")[2].strip('"')
                if not os.path.isfile(path):
                    raise ArgumentError(f"{path}: there is no such file")
                self._read_file(path, depth + 1)
            else:
                for title, record in self._reader.read(word):
                    self._add(title, record)

    def _read_file(self, path: Path, depth: int) -> None:
        self._files += 1
        if depth > MAX_FILE_NESTING or self._files > MAX_FILES:
            raise ArgumentError(f"--batch is limited to {MAX_FILES} files, nested {MAX_FILE_NESTING} deep")
        with at(str(path)):
            text = read_text(path)
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if line.strip():
                with at(f"{path}: line {number}"):
                    self._read_line(line, path.parent, depth)


def show_trials(console: Console, trials: Sequence[Trial]) -> None:
    rows = [
        (
            "*" * each.picked,
            each.implementation,
            each.milliseconds,
            each.gflops,
            each.gigabytes_per_second,
            f"declined: {each.declined}"
            if each.declined
            else f"FAILED: {each.mismatch}"
            if each.mismatch
            else each.check,
        )
        for each in trials
    ]
    console.table(("", "implementation", "ms", "GFLOP/s", "GB/s", "result"), rows)


def main(options: Namespace, console: Console) -> int:
    collector, reports, failures = Collector(), [], 0
    console.progress = "reading the problems"
    collector.read_arguments(options.words)
    problems, threads = collector.problems, current().threads
    if not problems:
        raise ArgumentError(f"there is no problem in {' '.join(options.words)!r}; see --help")
    for number, (title, signature) in enumerate(problems, 1):
        console.progress = f"{number}/{len(problems)} {title}"
        with at(title):
            replay = Replay(signature, options.seed)
            trials = list(replay.trials(options.check, options.seconds if options.bench else None))
        line = line_of(replay.problem, replay.pick.name)
        failures += any(each.mismatch for each in trials)
        console.say(title)
        show_trials(console, trials)
        console.say(*[f"  {line}"] * any(each.mismatch for each in trials), "")
        reports.append({"problem": title, "line": line, "pick": replay.pick.name, "trials": [*map(asdict, trials)]})
    outcome = f", {failures} failed" if options.check else ""
    console.say(
        f"{counted(len(problems), 'problem')} on {counted(threads, 'thread')}{outcome}; * is the dispatcher's pick"
    )
    console.document({"threads": threads, "failed": failures if options.check else None, "problems": reports})
    return FAILED if failures else PASSED
