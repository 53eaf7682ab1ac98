"""Runs a cut of the battery on CPUs that QEMU emulates, and the test suite on Windows Python under Wine.

Needs an x86-64 Debian with `qemu-user`, and for Windows also `wine` and micromamba.

QEMU kills a process for an instruction that its CPU lacks, and a run ends by showing that. CPUs without SVE share a
kernel cache, which also proves that code made on one is safe to find on another. Those with SVE start from an empty
one, since what goes wrong on them goes wrong while compiling.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import arm_python
import wine_python

from stridewise.dispatch.lists import LISTS
from stridewise.jit.isa import ISAS, host_runs
from stridewise.primitives.primitive import PRIMITIVES

ROOT = Path(__file__).resolve().parents[1]

Python = Callable[..., int]
"""Takes arguments, and returns the exit status."""


class Cpu(NamedTuple):
    platform: str
    """One of QEMU's architectures, or "windows"."""
    model: str
    isas: tuple[str, ...]
    """Those that must be found and run, and no others."""
    lacks: str | None = None
    """One whose kernels must be fatal."""
    part: int = 0
    """Arm's number for it."""
    features: tuple[str, ...] = ()
    """As Linux on Arm lists them."""


_NEON_DOT = "generic", "neon", "neon_dot"
_NEON_I8MM = *_NEON_DOT, "neon_i8mm", "neon_bf16"
_A53 = "fp", "asimd", "crc32"
_N1 = *_A53, "atomics", "fphp", "asimdhp", "asimdrdm", "asimddp"
_V1 = *_N1, "sve", "i8mm", "bf16"
_SVE = "max,pauth-impdef=on,sve-default-vector-length="
"""QEMU 7.2 has no model of either Neoverse with SVE. Arm's own pointer authentication is slow to emulate."""

CPUS = {
    "neoverse-n1": Cpu("aarch64", "neoverse-n1", _NEON_DOT, "neon_i8mm", part=0xD0C, features=_N1),
    "neoverse-v1": Cpu("aarch64", f"{_SVE}32", _NEON_I8MM, part=0xD40, features=_V1),
    "neoverse-n2": Cpu("aarch64", f"{_SVE}16", _NEON_I8MM, part=0xD49, features=(*_V1, "sve2")),
    "cortex-a53": Cpu("aarch64", "cortex-a53", ("generic", "neon"), "neon_dot", part=0xD03, features=_A53),
    # The features taken off are the operating system's, which QEMU would warn that it lacks.
    "haswell": Cpu("x86_64", "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid", ("generic", "avx2"), "avx2_vnni"),
    "nehalem": Cpu("x86_64", "Nehalem", ("generic",), "avx2"),
    "windows": Cpu("windows", "", tuple(name for name, isa in reversed(ISAS.items()) if host_runs(isa))),
}

_TESTS = (
    "tests/jit/test_threads.py::test_workers_round_as_the_caller_does",
    "tests/jit/test_threads.py::test_callers_of_one_prepared_primitive_share_no_scratch_memory",
    "tests/test_faults.py::test_8_bit_products_do_not_saturate_at_16_bits",
    "tests/test_faults.py::test_relu_keeps_nan",
    "tests/test_faults.py::test_it_does_not_matter_where_a_nan_sits",
    "tests/test_faults.py::test_it_does_not_matter_where_a_nan_sits_in_a_reduction",
    "tests/test_faults.py::test_infinities_in_approximations",
    "tests/test_faults.py::test_infinities_in_softmax",
    "tests/jit/test_numerics.py::test_narrowing_rounds_half_to_even_and_saturates",
    "tests/jit/test_numerics.py::test_every_16_bit_float_is_read_and_rounded_correctly",
    "tests/jit/test_numerics.py::test_power_on_every_pair_of_special_values",
    "tests/jit/test_ufuncs.py::test_arguments_closest_to_multiples_of_half_pi",
    "tests/jit/test_ufuncs.py::test_results_that_users_expect_to_be_exact",
    "tests/jit/test_fused.py::test_small_programs_in_any_layouts_and_types",
    "tests/_numba/test_numba.py::test_a_matrix_times_a_vector",
    "tests/_numba/test_numba.py::test_vectors_batches_and_bias",
    "tests/_numba/test_numba.py::test_zero_strides_run_on_compiled_loops",
)
"""What random values seldom reach and instruction sets differ in, fused steps, and calls from inside `numba.njit`."""
_WINDOWS_TESTS = "tests", "--ignore=tests/dispatch/test_dask.py"
"""Dask waits for ever to see Windows's clock stand still between readings, and Wine's is too fine for that."""

_IDENTITY = """
import sys
from llvmlite import binding as llvm
seen = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().get("sve", False)
print("LLVM sees %s, SVE: %s" % seen)
sys.exit(seen != ({name!r}, {sve}))
"""

_FORBIDDEN_PRODUCT = """
import numpy as np, stridewise as sw
from stridewise.dispatch import settings
settings.host_runs = lambda isa: True
a = np.ones((40, 40), np.int8)
with sw.config(impls="jit:gemm:{isa}"):
    sw.matmul(a, a)
"""


def _linux_python(command: list[str], cache: Path) -> Python:
    variables = os.environ | {"PYTHONPATH": str(ROOT), "STRIDEWISE_CACHE_DIR": str(cache)}
    return lambda *arguments: subprocess.call([*command, *arguments], cwd=ROOT, env=variables)


def _python_for(cpu: Cpu, folder: Path, cache: Path) -> Python:
    if cpu.platform == "windows":
        wine_python.set_up(folder / "windows")
        paths = {"PYTHONPATH": ROOT, "STRIDEWISE_CACHE_DIR": cache}
        variables = {name: wine_python.windows_path(path) for name, path in paths.items()}
        return lambda *arguments: wine_python.call(folder / "windows", arguments, ROOT, variables)
    qemu = shutil.which(f"qemu-{cpu.platform}")
    if qemu is None:
        sys.exit(f"qemu-{cpu.platform} is missing: install the package qemu-user.")
    if cpu.platform == "x86_64":
        return _linux_python([qemu, "-cpu", cpu.model, sys.executable], cache)
    root = arm_python.set_up(folder / "arm64")
    arm_python.describe_cpu(root, cpu.part, cpu.features)
    return _linux_python([qemu, "-cpu", cpu.model, "-L", str(root), str(root / "usr/bin/python3")], cache)


def _faults(name: str, options: argparse.Namespace, scratch: Path) -> list[str]:
    cpu, folder, report = CPUS[name], options.folder.resolve(), scratch / "report.json"
    sve = "sve" in cpu.features
    cache = (scratch if sve else folder) / "cache"
    python = _python_for(cpu, folder, cache)
    if cpu.platform == "aarch64" and python("-c", _IDENTITY.format(name=name, sve=sve)):
        return ["LLVM takes it for another CPU, so a run would prove too little"]
    # Unlike hardware, QEMU 7.2 faults on the lanes that a masked load leaves out.
    slack = f"--slack={64 if cpu.platform == 'x86_64' and 'avx2' in cpu.isas else 0}"
    problems = ["scripts/random_problems.py", "--native", f"--count={options.count}", "--problems-per-kernel=3", slack]
    usual = _WINDOWS_TESTS if cpu.platform == "windows" else _TESTS
    tests = "-m", "pytest", "-q", "-p", "no:cacheprovider", slack, *(options.tests or usual)
    if cpu.platform == "x86_64":  # compiling is ten times as fast here, and this CPU's code is the one to distrust
        native = _linux_python([sys.executable], cache)
        native(*problems)
        native(*tests)
    if status := python(*problems, f"--report={report}"):
        return [f"the random problems ended with status {status}"]
    ran = set(json.loads(report.read_text())["implementation"])
    due = {
        f"{primitive}-{each.name}"
        for primitive, implementations in LISTS.items()
        for each in implementations
        if each.algorithm and each.isa.name in cpu.isas and PRIMITIVES[primitive].public
    }
    faults = [f"{each} {'did not run' if each in due else 'was not expected'}" for each in sorted(ran ^ due)]
    if status := python(*tests):
        faults.append(f"the tests ended with status {status}")
    if cpu.lacks:
        print(f"A kernel for {cpu.lacks} must now be an illegal instruction:", flush=True)
        if (status := python("-c", _FORBIDDEN_PRODUCT.format(isa=cpu.lacks))) != -signal.SIGILL:
            faults.append(f"a kernel for {cpu.lacks} ended with status {status}, so this run proves too little")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="append", choices=CPUS, help="may be repeated; the default is all")
    parser.add_argument("--count", type=int, default=500, help="random problems for each CPU")
    parser.add_argument("--tests", nargs="+", help="files or tests to run in place of the usual ones")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/other-cpus", help="for the Pythons and the cache")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this needs Linux")
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    options.folder.mkdir(parents=True, exist_ok=True)
    verdicts = {}
    for name in options.cpu or CPUS:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as scratch:
            verdicts[name] = _faults(name, options, Path(scratch))
    for name, faults in verdicts.items():
        print(f"{name}: {'; '.join(faults) or 'passed on ' + ', '.join(CPUS[name].isas)}")
    return int(any(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
