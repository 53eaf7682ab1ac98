"""What can be checked here of other systems: that nothing needs Linux, and that code for them can be generated."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assembly_for, run_python
from llvmlite import binding as llvm

from stridewise._numba.router import Router
from stridewise.jit import isa
from stridewise.jit.runtime import system as system_calls
from stridewise.jit.runtime.entry import EntryFunction, FittingEntry


def test_the_first_calls_need_nothing_that_windows_or_macos_lacks(tmp_path):
    code = """
        import importlib, os, pkgutil, sys
        import numba  # which looks at the real system

        def without_linux(event, arguments):
            if event in ("open", "os.scandir", "os.listdir") and str(arguments[0]).startswith(("/proc", "/sys")):
                raise FileNotFoundError(arguments[0])

        sys.addaudithook(without_linux)
        for name in "fork register_at_fork sched_getaffinity sysconf getuid geteuid uname O_NOFOLLOW O_CLOEXEC".split():
            vars(os).pop(name, None)
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
        for name in [name for name in sys.modules if name.startswith("stridewise")]:
            del sys.modules[name]
        sys.modules["torch"] = None  # which is built for each system
        import stridewise as sw

        a = np.ones((200, 200), np.float32)
        print(sw.explain(sw.matmul, a, a).chosen[:4], sw.matmul(a, a).max(), sw.add(a, a).max())
        for module in pkgutil.walk_packages(sw.__path__, "stridewise."):
            if not module.name.endswith("__main__") and ".torch" not in module.name:
                importlib.import_module(module.name)
    """
    assert run_python(code, STRIDEWISE_CACHE_DIR=tmp_path).split() == ["jit:", "200.0", "2.0"]
    assert list(tmp_path.glob("kernels/*.kernel"))


def test_the_portable_loops_compile_when_numbas_jit_is_switched_off(tmp_path):
    code = "print(sw.add(np.ones(3), 1).sum()); import numba; print(numba.config.DISABLE_JIT)"
    variables = {"NUMBA_DISABLE_JIT": 1, "STRIDEWISE_IMPLS": "jit:numba", "STRIDEWISE_CACHE_DIR": tmp_path}
    assert run_python(code, **variables).split() == ["6.0", "1"]


@pytest.fixture
def process(monkeypatch):
    """A function that makes this look like a process of another triple, whose CPU LLVM knows nothing about."""

    def pretend(triple):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_features", dict)
        for function in (isa.host_architecture, isa._host_features):
            function.cache_clear()

    yield pretend
    pretend("")


@pytest.mark.parametrize(
    ("triple", "dot", "expected"),
    [
        ("aarch64-unknown-linux-gnu", False, ["neon", "generic"]),
        ("aarch64-unknown-linux-gnu", True, ["neon_dot", "neon", "generic"]),
        ("arm64-apple-darwin24.1.0", True, ["neon_dot", "neon", "generic"]),
        ("x86_64-pc-windows-msvc", True, ["generic"]),
        ("powerpc64le-unknown-linux-gnu", True, ["generic"]),
    ],
)
def test_isas_are_those_of_the_process(process, monkeypatch, triple, dot, expected):
    process(triple)
    monkeypatch.setitem(np._core._multiarray_umath.__cpu_features__, "ASIMDDP", dot)
    assert [name for name, each in isa.ISAS.items() if isa.host_runs(each)] == expected


@pytest.mark.parametrize(
    ("triple", "system", "clock", "yielding", "float_mode"),
    [
        ("arm64-apple-darwin", "darwin", "timespec_get", "sched_yield", "fpcr"),
        ("x86_64-pc-windows-msvc-elf", "win32", "_timespec64_get", "SwitchToThread", "ldmxcsr"),
    ],
)
def test_the_pool_compiles_for_other_systems(process, monkeypatch, triple, system, clock, yielding, float_mode):
    """LLVM ends a process that lacks a function, so beyond CPython's it may call only what each C library has.

    Nor may it call `malloc`, of which a Windows process has several.
    """
    process(triple)
    monkeypatch.setattr(system_calls, "sys", SimpleNamespace(platform=system))
    modules = [llvm.parse_assembly(kernel.generate()) for kernel in (EntryFunction(), FittingEntry(), Router())]
    functions = [each for module in modules for each in module.functions]
    needed = {each.name for each in functions if each.is_declaration and not each.name.startswith(("Py", "llvm"))}
    assert needed == {"memcpy", "memmove", "memset", clock, yielding}
    assert float_mode in assembly_for(EntryFunction(), triple).lower()
