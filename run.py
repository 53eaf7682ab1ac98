"""Sets up .venv if need be, and runs one of the project's jobs in it. Needs only Python 3.11 or later.

python run.py example
python run.py test [pytest arguments]
python run.py test-pytorch [pytest arguments]    (installs PyTorch; see docs/ecosystem.md)
python run.py lint
python run.py regenerate
python run.py benchmark [arguments; see --help]

Longer checks, which docs/platforms.md and docs/numerics.md describe:

python run.py random-problems | check-reference | torch-operators | mutants | other-cpus [arguments; see --help]
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")

JOBS = {
    "example": ("", ["python examples/tour.py"]),
    "test": ("[test]", ["python -m pytest -n auto"]),
    "test-pytorch": (
        "[test,test-pytorch]",
        [
            "python -m pytest --require-pytorch tests/dispatch/test_pytorch.py tests/test_docs.py",
            "python -m pytest --require-pytorch -n auto tests/pytorch",
            "python -m pytest --require-pytorch tests/onnx/test_differential.py -k exports",
        ],
    ),
    "lint": ("[lint]", ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
    "regenerate": ("", ["python scripts/regenerate.py"]),
    "benchmark": ("[benchmark]", ["python -m benchmarks"]),
    "random-problems": ("[test]", ["python scripts/random_problems.py"]),
    "check-reference": ("[test]", ["python scripts/check_reference.py"]),
    "torch-operators": ("[test,test-pytorch]", ["python scripts/torch_operators.py"]),
    "mutants": ("[test]", ["python scripts/mutants.py"]),
    "other-cpus": ("[test]", ["python scripts/other_cpus.py"]),
}
"""The extra that each needs, and its commands."""


def run(program: str, *arguments: str) -> int:
    return subprocess.call([str(PROGRAMS / program), *arguments], cwd=ROOT)


def set_up(extra: str) -> None:
    """A stamp is written last, so a set-up that was interrupted is done again."""
    stamp = VENV / f"stridewise{extra}.stamp"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    usable = any(path.exists() for path in PROGRAMS.glob("python*")) and any(PROGRAMS.glob("pip*"))
    if usable and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing stridewise{extra} in {VENV}", file=sys.stderr)
    if not usable and subprocess.call([sys.executable, "-m", "venv", "--clear", str(VENV)]):
        sys.exit("Could not create the virtual environment.")
    if run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extra}"):
        sys.exit("Could not install the project.")
    stamp.write_text(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("stridewise needs Python 3.11 or later.")
    job, *arguments = sys.argv[1:] or [""]
    if job not in JOBS:
        print(__doc__)
        return 0 if job in ("-h", "--help") else 2
    extra, commands = JOBS[job]
    set_up(extra)
    statuses = [run(*command.split(), *arguments) for command in commands]
    return next(filter(None, statuses), 0)


if __name__ == "__main__":
    sys.exit(main())
