"""Proves that the battery can fail: each of these faults, put in a temporary copy of the tree, must turn it red."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_SELECTION = (
    "binary-jit:uni and not emulated and (every_tail or zero_stride)",
    "calls_that_differ_in_one_field",
    "a_template_gives_the_bits and matmul-jit:gemm",
    "random_graphs_agree_with_numpy",
)
_FILES = [
    "tests/test_battery.py",
    "tests/test_faults.py",
    "tests/dispatch/test_templates.py",
    "tests/graph/test_graph_sizes.py",
]
_TESTS = *_FILES, "-k", " or ".join(_SELECTION)
"""A small part of the suite, which has to be enough."""
_ACCESS_VIOLATIONS = [0xC0000005] if sys.platform == "win32" else [-signal.SIGSEGV, -signal.SIGBUS]
_RED = {1: "a test failed"} | dict.fromkeys(_ACCESS_VIOLATIONS, "a guard page was touched")
"""pytest's other statuses would mean that the copy is broken, not that the fault was found."""


class Mutant(NamedTuple):
    fault: str
    file: str
    right: str
    wrong: str


MUTANTS = (
    Mutant("no zero-stride check", "dispatch/implementation.py", "zero_stride_dim(desc)", "None"),
    Mutant(
        "no mask on a tail's load",
        "jit/elementwise/operands.py",
        "access.load(k, address, dtype, lanes, count)",
        "access.load(k, address, dtype, lanes)",
    ),
    Mutant("no mask on a tail's store", "jit/elementwise/kernel.py", "result)], stored)", "result)])"),
    Mutant(
        "no attributes in a call's key",
        "dispatch/eager.py",
        "call.definition, attributes, forms)",
        "call.definition, (None,) * len(attributes), forms)",
    ),
    Mutant(
        "no post-ops in a call's key",
        "dispatch/eager.py",
        "call.definition, attributes, forms)",
        "call.definition, attributes, ())",
    ),
    Mutant(
        "no attributes in a plan's key",
        "dispatch/execution.py",
        "key = signature,",
        "key = signature._replace(attributes=()),",
    ),
    Mutant("no guards on a template", "jit/runtime/launcher.py", "assembler.require(variables.trace.guards)", "pass"),
    Mutant("no guards on a graph's plan", "dispatch/sequence.py", "self._assembler.require(trace.guards)", "pass"),
    Mutant("no steps in a kernel's key", "jit/runtime/compiler.py", "repr(kernel)", "repr(kernel[:3])"),
)


def _test(mutant: Mutant | None, cache: Path) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        for part in ("stridewise", "tests"):
            shutil.copytree(ROOT / part, Path(folder, part), ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        if mutant:
            path = Path(folder, "stridewise", mutant.file)
            if (source := path.read_text("utf-8")).count(mutant.right) != 1:
                sys.exit(f"{mutant.file} must hold {mutant.right!r} just once; bring this script up to date.")
            path.write_text(source.replace(mutant.right, mutant.wrong), "utf-8")
        command = [sys.executable, "-m", "pytest", "--quiet", "--exitfirst", *_TESTS]
        variables = os.environ | {"PYTHONPATH": folder, "STRIDEWISE_CACHE_DIR": str(cache)}
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def main() -> int:
    with tempfile.TemporaryDirectory() as cache:
        if (control := _test(None, Path(cache))).returncode:
            sys.exit(f"{control.stdout}The battery fails without a mutant.")
        print("no fault: green", flush=True)
        missed = 0
        for mutant in MUTANTS:
            done = _test(mutant, Path(cache))
            missed += done.returncode not in _RED
            failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")]
            verdict = f"red, {_RED[done.returncode]}" if done.returncode in _RED else f"MISSED ({done.returncode})"
            print(f"{mutant.fault}: {verdict}", *failed, flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
