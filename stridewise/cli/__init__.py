"""The `stridewise` command. docs/cli.md is its manual."""

import contextlib
import errno
import importlib
import importlib.util
import io
import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from ..dispatch.settings import current
from ..primitives.errors import ArgumentError, Error, VerificationError
from .arguments import parse
from .console import BAD_INPUT, FAILED, Console, shortened

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def _is_broken_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and (error.errno, error.filename) == (errno.EINVAL, None):
        return stat.S_ISFIFO(os.fstat(1).st_mode)  # Windows calls it an invalid argument
    return isinstance(error, BrokenPipeError)


def _import(module: str) -> None:
    """A file's neighbours can be imported by it, as can those of a script. An error within it keeps its traceback."""
    path = Path(module)
    folder, name = (path.parent, path.stem) if path.suffix.lower() == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.absolute()))
    spec = importlib.util.spec_from_file_location(name, path) if name != module else None
    if spec and spec.loader:
        sys.modules.setdefault(name, loaded := importlib.util.module_from_spec(spec))
        return spec.loader.exec_module(loaded)
    try:
        importlib.import_module(name.strip(".") or "?")
    except ModuleNotFoundError as error:
        raise ArgumentError(f"--import {module}: {error}") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        # With --json, whatever else is printed, such as the verbose log, must stay out of the document.
        with Console(options.json) as console, contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
            for module in getattr(options, "imports", ()):
                _import(module)
            current()  # so that a bad variable is not blamed on a file
            return importlib.import_module(f".{options.module}", __package__).main(options, console)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (Error, OSError, MemoryError) as error:
        if _is_broken_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or else Python's last flush complains
            return _BROKEN_PIPE
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print(f"stridewise: {shortened(cause or 'out of memory')}", file=sys.stderr)
        return FAILED if isinstance(error, VerificationError) else BAD_INPUT
