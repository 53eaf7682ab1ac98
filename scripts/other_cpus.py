"""Runs a cut of the battery on CPUs that QEMU emulates. Needs an x86-64 Debian with the package `qemu-user`.

QEMU kills a process for an instruction that its CPU lacks, and each run ends by showing that. All the CPUs of one
architecture share a kernel cache, which also proves that code made on one is safe to find on another.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import arm_python

from stridewise.dispatch.lists import LISTS

ROOT = Path(__file__).resolve().parents[1]


class Cpu(NamedTuple):
    architecture: str
    model: str
    isas: tuple[str, ...]
    """Those that must be found and run, and no others."""
    lacks: str | None
    """One whose kernels must be fatal."""


CPUS = {
    "neoverse-n1": Cpu("aarch64", "neoverse-n1", ("generic", "neon", "neon_dot"), None),
    "cortex-a53": Cpu("aarch64", "cortex-a53", ("generic", "neon"), "neon_dot"),
    # The features taken off are the operating system's, which QEMU would warn that it lacks.
    "haswell": Cpu("x86_64", "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid", ("generic", "avx2"), "avx2_vnni"),
    "nehalem": Cpu("x86_64", "Nehalem", ("generic",), "avx2"),
}

_TESTS = (
    "tests/test_threads.py::test_workers_round_as_the_caller_does",
    "tests/test_threads.py::test_callers_of_one_prepared_primitive_share_no_scratch_memory",
    "tests/test_faults.py::test_8_bit_products_do_not_saturate_at_16_bits",
    "tests/test_faults.py::test_relu_keeps_nan",
    "tests/test_faults.py::test_it_does_not_matter_where_a_nan_sits",
    "tests/test_faults.py::test_it_does_not_matter_where_a_nan_sits_in_a_reduction",
    "tests/test_faults.py::test_infinities_in_approximations",
    "tests/test_faults.py::test_infinities_in_softmax",
    "tests/test_numerics.py::test_narrowing_rounds_half_to_even_and_saturates",
    "tests/test_numerics.py::test_every_16_bit_float_is_read_and_rounded_correctly",
    "tests/test_numerics.py::test_power_on_every_pair_of_special_values",
)
"""What random values seldom reach, and instruction sets differ in."""

_FORBIDDEN_PRODUCT = """
import numpy as np, stridewise as sw
from stridewise.dispatch import settings
settings.host_runs = lambda isa: True
a = np.ones((40, 40), np.int8)
with sw.config(impls="jit:gemm:{isa}"):
    sw.matmul(a, a)
"""


def _python_for(cpu: Cpu, folder: Path) -> list[str]:
    qemu = shutil.which(f"qemu-{cpu.architecture}")
    if qemu is None:
        sys.exit(f"qemu-{cpu.architecture} is missing: install the package qemu-user.")
    if cpu.architecture == "x86_64":
        return [qemu, "-cpu", cpu.model, sys.executable]
    root = arm_python.set_up(folder / "arm64")
    return [qemu, "-cpu", cpu.model, "-L", str(root), str(root / "usr/bin/python3")]


def _faults(cpu: Cpu, folder: Path, count: int) -> list[str]:
    python, report = _python_for(cpu, folder), folder / "report.json"
    variables = {"PYTHONPATH": str(ROOT), "STRIDEWISE_CACHE_DIR": str(folder / "cache")}

    def run(*command: str) -> int:
        return subprocess.call(command, cwd=ROOT, env=os.environ | variables)

    problems = ["scripts/random_problems.py", "--native", f"--count={count}", "--problems-per-kernel=3"]
    if "avx2" in cpu.isas:  # unlike hardware, QEMU 7.2 faults on the lanes that a masked load leaves out
        problems += ["--slack=32"]
    tests = "-m", "pytest", "-q", "-p", "no:cacheprovider", *_TESTS
    if cpu.architecture == "x86_64":  # compiling is ten times as fast here, and this CPU's code is the one to distrust
        run(sys.executable, *problems)
        run(sys.executable, *tests)
    if status := run(*python, *problems, f"--report={report}"):
        return [f"the random problems ended with status {status}"]
    ran = set(json.loads(report.read_text())["implementation"])
    due = {
        f"{primitive}-{each.name}"
        for primitive, implementations in LISTS.items()
        for each in implementations
        if each.algorithm and each.isa.name in cpu.isas
    }
    faults = [f"{name} {'did not run' if name in due else 'was not expected'}" for name in sorted(ran ^ due)]
    if status := run(*python, *tests):
        faults.append(f"the tests ended with status {status}")
    if cpu.lacks:
        print(f"A kernel for {cpu.lacks} must now be an illegal instruction:", flush=True)
        if (status := run(*python, "-c", _FORBIDDEN_PRODUCT.format(isa=cpu.lacks))) != -signal.SIGILL:
            faults.append(f"a kernel for {cpu.lacks} ended with status {status}, so this run proves too little")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="append", choices=CPUS, help="may be repeated; the default is all")
    parser.add_argument("--count", type=int, default=500, help="random problems for each CPU")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/other-cpus", help="for the arm64 Python and cache")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    verdicts = {}
    for name in options.cpu or CPUS:
        print(f"== {name}", flush=True)
        verdicts[name] = _faults(CPUS[name], options.folder.resolve(), options.count)
    for name, faults in verdicts.items():
        print(f"{name}: {'; '.join(faults) or 'passed on ' + ', '.join(CPUS[name].isas)}")
    return int(any(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
