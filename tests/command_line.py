"""Runs the `stridewise` command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

from stridewise.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out, parse_constant=lambda word: 1 / 0)  # NaN is not JSON

    def refused(self, *causes):
        assert self.status == 2, self
        assert all(cause in self.err for cause in causes), self.err
        assert len(self.err) < 2000


def stridewise(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


SAVINGS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n\t\n"),
    "no last newline": lambda text: text.rstrip("\n"),
}
"""Ways that people's editors save a file."""
