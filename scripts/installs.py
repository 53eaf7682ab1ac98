"""Installs the project in the ways that users do, and with the oldest and newest versions that it declares.

The wheel, the sdist and the git URL are all made from the last commit. Each goes into a new virtual environment, and
runs the tour, the command and a Numba function outside the checkout.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKS = ("wheel", "sdist", "git", "oldest", "newest")
TESTS = (
    "tests/primitives/test_tensors.py",
    "tests/dispatch/test_prepare.py",
    "tests/dispatch/test_pickles.py",
    "tests/dispatch/test_stored_pickles.py",
    "tests/primitives/test_errors.py",
    "tests/jit/test_threads.py",
    "tests/dispatch/test_ecosystem.py",
    "tests/dispatch/test_stress.py",
    "tests/dispatch/test_dask.py",
    "tests/cli/test_cli_model.py",
    "tests/_numba/test_numba.py::test_conv_geometry",
    "tests/_numba/test_numba.py::test_compiled_code_can_catch_an_error",
    "tests/_numba/test_numba.py::test_prange_bodies",
)
"""Those that lean hardest on the interpreter's, NumPy's, Numba's and onnx's own interfaces."""

_VERSIONS = """
import importlib.metadata as metadata, platform, sys, stridewise
assert stridewise.__file__.startswith(sys.prefix), stridewise.__file__
found = {each.name: each.version for each in metadata.distributions()}
shown = [f"{name} {found[name]}" for name in ("numpy", "numba", "llvmlite", "onnx") if name in found]
print("Python", ", ".join([platform.python_version(), *shown]))
"""
_CACHED_CALLER = """
import numba, numpy as np, stridewise as sw
square = numba.njit(cache=True)(lambda a: sw.matmul(a, a))
print(square(np.ones((8, 8)))[0, 0], len(square.stats.cache_hits))
"""


class Environment:
    """A new virtual environment, with an empty folder to work in and an empty kernel cache."""

    def __init__(self, folder: Path, python: str, *requirements: str | Path) -> None:
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder
        self.run("python", "-m", "pip", "install", "--quiet", "--no-compile", *requirements)

    def run(self, program: str, *arguments: str | Path) -> str:
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "STRIDEWISE"))}
        variables["STRIDEWISE_CACHE_DIR"] = str(self.folder / "cache")
        command = [self.folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / program, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)


def lower_bounds(source: Path) -> list[str]:
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    return [each.replace(">=", "==") for each in project["dependencies"] + project["optional-dependencies"]["onnx"]]


def check(name: str, work: Path, python: str) -> str:
    source, (wheel,), (sdist,) = work / "source", work.glob("dist/*.whl"), work.glob("dist/*.tar.gz")
    requirements: dict[str, list[str | Path]] = {
        "wheel": [wheel],
        "sdist": [sdist],
        "git": [f"git+{source.as_uri()}"],
        "oldest": [f"{wheel}[test]", *lower_bounds(source)],
        "newest": [f"{wheel}[test]"],
    }
    installed = Environment(work / name, python, *requirements[name])
    report = installed.run("python", "-c", _VERSIONS).strip()
    for folder in ("examples", "scripts", "tests", "docs"):
        shutil.copytree(source / folder, installed.folder / folder)
    assert ",exec,cpu,convolution,jit:" in installed.run("python", "examples/tour.py")
    installed.run("stridewise", "run", "examples/run/zero_stride.json")
    (installed.folder / "caller.py").write_text(_CACHED_CALLER)  # Numba finds the library by its entry point
    assert [installed.run("python", "caller.py").split() for _ in range(2)] == [["8.0", "0"], ["8.0", "1"]]
    if name in ("oldest", "newest"):
        shutil.copy(source / "pyproject.toml", installed.folder)  # for pytest's settings
        report += "; " + installed.run("python", "-m", "pytest", "-q", "--tb=short", *TESTS).splitlines()[-1]
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    for name in ("oldest", "newest"):
        parser.add_argument(f"--{name}", default=sys.executable, metavar="PYTHON", help="that check's interpreter")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        subprocess.run(["git", "clone", "--quiet", ROOT, work / "source"], check=True)
        builder = Environment(work / "builder", sys.executable, "build")
        builder.run("python", "-m", "build", "--quiet", "--outdir", work / "dist", work / "source")
        for name in arguments.checks or CHECKS:
            try:
                print(f"{name}: {check(name, work, getattr(arguments, name, sys.executable))}", flush=True)
            except subprocess.CalledProcessError as error:
                print(f"{name}: FAILED. {error}\n{error.output or ''}", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
