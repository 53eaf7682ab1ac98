"""Sets up conda-forge's Windows Python and Windows wheels in a folder, with a Wine prefix of its own, and runs it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

_PYTHON = "3.11"
_WHEELS = (
    *("numpy", "numba", "llvmlite", "ml_dtypes", "onnx"),
    *("pytest", "pytest-xdist", "hypothesis", "threadpoolctl", "dask", "distributed", "psutil"),
)
"""Each in the version that is installed here."""
_ONLY_ON_WINDOWS = ("colorama",)
"""pip chooses dependencies for the system that it runs on, whatever platform it is asked for."""
_HELD_BACK = ("rpds-py==0.18.0", "jsonschema==4.23.0")
"""Later builds of the first need bcryptprimitives.dll, which Wine 8 lacks, and later ones of the second need those."""


def _program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is missing: see docs/platforms.md.")


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def set_up(folder: Path) -> None:
    """A stamp is written last, so a set-up that was interrupted is done again."""
    home, stamp = folder / "python", folder / "stamp"
    wheels = [*[f"{name}=={version(name)}" for name in _WHEELS], *_ONLY_ON_WINDOWS, *_HELD_BACK]
    if stamp.exists() and stamp.read_text().split() == wheels:
        return
    print(f"Setting up a Windows Python in {folder}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    create = [_program("micromamba"), "create", "--yes", "--quiet", f"--root-prefix={folder / 'conda'}"]
    source = "--platform=win-64", "--override-channels", "--channel=conda-forge"
    subprocess.run([*create, f"--prefix={home}", *source, f"python={_PYTHON}"], check=True)
    # Noarch packages are put in "lib", which Wine could mistake for "Lib".
    shutil.rmtree(home / "lib", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    target = "--platform=win_amd64", f"--python-version={_PYTHON}", f"--target={home / 'Lib/site-packages'}"
    subprocess.run([*pip, "--only-binary=:all:", "--no-warn-conflicts", *target, *wheels], check=True)
    stamp.write_text("\n".join(wheels))


def call(folder: Path, arguments: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> int:
    """The exit status of that Python. Its streams are pipes, since under Wine it cannot start with a file for one."""
    home = folder / "python"
    wine = {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEPATH": f"{windows_path(home)};{windows_path(home / 'Library/bin')}",
        "WINEDEBUG": "-all",
        # No offer to install .NET or a browser, no window for a crash, and Microsoft's C library in place of Wine's.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
    }
    command = [_program("wine"), str(home / "python.exe"), *arguments]
    environment, pipe = {**os.environ, **variables, **wine}, subprocess.PIPE
    with subprocess.Popen(command, cwd=cwd, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as run:
        assert run.stdin and run.stdout
        run.stdin.close()
        while output := os.read(run.stdout.fileno(), 4096):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    return run.returncode
