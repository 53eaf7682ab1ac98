"""The disk cache: whatever state it is in, the right code runs."""

import ctypes
import dataclasses
import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from helpers import needs_vector_isa, run_python

from stridewise.jit.codegen.builder import Builder
from stridewise.jit.isa import BASELINE, Isa
from stridewise.jit.runtime import compiler, store

posix_only = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


generated = []


class Answer(NamedTuple):
    """A kernel that stores its number."""

    number: int
    isa: Isa = BASELINE

    def generate(self):
        generated.append(self.number)
        k = Builder(self.isa)
        k.store(k.parameters[0], k.integer(self.number))
        return k.finish()


def compiles(number, isa=BASELINE):
    """Loads a kernel as a new process would, checks what it does, and says whether it had to be compiled."""
    generated.clear()
    code, result = compiler.load.__wrapped__(Answer(number, isa)), ctypes.c_int64()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.address)(ctypes.addressof(result), None)
    assert result.value == number
    return bool(generated)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where this process keeps kernels during the test. It does not exist yet."""
    monkeypatch.setattr(store, "_root", tmp_path / "cache")
    monkeypatch.setattr(store, "_writes", itertools.count())
    return tmp_path / "cache" / "kernels"


def test_a_kernel_is_compiled_once(folder):
    assert [compiles(1), compiles(2), compiles(1), compiles(2)] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:10], id="cut in the seal"),
        pytest.param(lambda data: data[:-1], id="cut in the code"),
        pytest.param(lambda data: data + b"\0", id="extended"),
        pytest.param(lambda data: bytes(len(data)), id="zeroed"),
        pytest.param(lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:], id="one bit"),
    ],
)
def test_a_damaged_file_is_replaced(folder, damage):
    compiles(1)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(1), compiles(1)] == [True, False]


def test_swapped_files_are_not_used(folder):
    assert compiles(1) and compiles(2)
    one, other = folder.iterdir()
    for path, content in [(one, other.read_bytes()), (other, one.read_bytes())]:
        path.write_bytes(content)
    assert compiles(1) and compiles(2)


def test_a_folder_in_a_files_place_is_survived(folder):
    compiles(1)
    (path,) = folder.iterdir()
    path.unlink()
    path.mkdir()
    assert compiles(1)


@needs_vector_isa
def test_code_for_other_cpu_features_is_not_used(folder):
    feature = "sse3" if "x86" in compiler.llvm.get_process_triple() else "crc"
    assert compiles(1) and compiles(1, dataclasses.replace(BASELINE, features=(feature,)))


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (compiler.llvm, "llvm_version_info", (1, 0, 0)),
        (compiler.llvm, "get_process_triple", lambda: "riscv64-unknown-linux-gnu"),
        (np, "__version__", "1.0"),
    ],
    ids=["llvm", "architecture", "numpy"],
)
def test_code_from_another_toolchain_is_not_used(folder, monkeypatch, owner, name, value):
    compiles(1)
    monkeypatch.setattr(compiler, "_toolchain", compiler._toolchain.__wrapped__)
    monkeypatch.setattr(owner, name, value)
    assert compiles(1)


def test_code_from_another_version_of_the_generators_is_not_used(folder, tmp_path, monkeypatch):
    source = tmp_path / "package" / "jit" / "runtime" / "compiler.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(compiler, "__file__", str(source))
    monkeypatch.setattr(compiler, "_toolchain", compiler._toolchain.__wrapped__)
    for version in ("old", "new"):
        source.write_text(version)
        assert [compiles(1), compiles(1)] == [True, False]


def test_a_module_that_a_traceback_keeps_can_be_collected():
    code = """
        import gc
        from stridewise.jit.runtime import compiler, entry
        for _ in range(20):
            cycle = [compiler.optimized(entry.Fit().generate(), compiler._machine(entry.Fit().isa))]
            cycle.append(cycle)
            del cycle
            gc.collect()
        print("alive")
    """
    assert run_python(code) == "alive\n"


def test_a_folder_that_cannot_be_made_means_working_from_memory(folder):
    folder.parent.write_text("a file")
    assert compiles(1) and compiles(1)


@pytest.mark.parametrize(("owner", "name"), [(store.tempfile, "mkstemp"), (os, "replace")])
def test_a_folder_that_cannot_be_written_means_working_from_memory(folder, monkeypatch, owner, name):
    def refuse(*args, **kwargs):  # permission bits would not stop root
        raise PermissionError

    compiles(1)
    monkeypatch.setattr(owner, name, refuse)
    assert [compiles(1), compiles(2), compiles(2)] == [False, True, True]


@posix_only
@pytest.mark.parametrize("flaw", [0o770, 0o707, "another owner"])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(folder, monkeypatch, flaw):
    compiles(1)
    if flaw == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(flaw)
    assert compiles(1) and compiles(2)
    assert len(list(folder.iterdir())) == 1


@posix_only
def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        compiles(1)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o700, 0o700, 0o600]


def test_its_size_is_bounded_and_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 1 << 20)
    compiles(1)
    (folder / "notes.txt").touch()
    for number in range(2000):
        store.write(f"{number}.kernel", bytes(1500))
        if number % 97 == 0:
            assert sum(path.stat().st_size for path in folder.iterdir()) <= store.MAX_BYTES
    assert store.read("1999.kernel") and not store.read("0.kernel")
    assert (folder / "notes.txt").exists()


def test_what_a_killed_writer_leaves_is_ignored_and_then_pruned(folder, monkeypatch):
    run_python(f"""
        import os, pathlib
        from stridewise.jit.runtime import store
        store.configure(pathlib.Path({str(folder.parent)!r}), None)
        os.replace = lambda *paths: os._exit(0)
        store.write("one.kernel", bytes(100_000))
    """)
    (leftover,) = folder.iterdir()
    assert store.read("one.kernel") is None
    monkeypatch.setattr(store, "MAX_BYTES", 50_000)
    assert [compiles(1), compiles(1)] == [True, False]
    assert not leftover.exists()


def test_concurrent_writers_never_show_a_partial_file(folder):
    code = f"""
        import os, pathlib, time
        from stridewise.jit.runtime import store
        root = pathlib.Path({str(folder.parent)!r})
        store.configure(root, None)
        (root.parent / f"ready-{{os.getpid()}}").touch()
        for _ in range(3000):
            time.sleep(0.01 * (len(list(root.parent.glob("ready-*"))) < 3))
        for _ in range(200):
            store.write("one.kernel", bytes([os.getpid() % 256]) * 50_000)
            found = store.read("one.kernel")
            # Windows refuses to open a file while it is being replaced, and to replace one that is open.
            assert (found is None and os.name == "nt") or found == found[:1] * 50_000
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_python, [code] * 3))
    assert [path.name for path in folder.iterdir()] == ["one.kernel"]


def test_importing_compiles_nothing_and_leaves_numba_alone(tmp_path):
    code = """
        import sys
        from stridewise.jit.runtime.compiler import load
        print("numba" in sys.modules, load.cache_info().misses)
    """
    assert run_python(code, STRIDEWISE_CACHE_DIR=tmp_path).split() == ["False", "0"]
    assert not list(tmp_path.iterdir())


CONV = """
    import sys
    y = sw.conv(np.ones((1, 16, 9, 9), np.float32), np.ones((16, 16, 3, 3), np.float32))
    assert np.allclose(y, 144)
    print("numba" in sys.modules)
"""


def test_no_start_needs_numba_and_after_two_cold_ones_at_once_a_warm_one_writes_nothing(tmp_path):
    def start(_=None):
        return run_python(CONV, STRIDEWISE_CACHE_DIR=tmp_path).strip()

    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "kernels").iterdir()}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(start, range(2))) == ["False", "False"]
    before = files()
    assert start() == "False"
    assert files() == before


def test_jit_dump_has_the_ir_and_assembly_of_every_kernel_even_if_it_was_cached(tmp_path):
    code, dump = "sw.add(np.ones(99), np.ones(99))", tmp_path / "dump"
    run_python(code, STRIDEWISE_CACHE_DIR=tmp_path)
    run_python(code, STRIDEWISE_CACHE_DIR=tmp_path, STRIDEWISE_JIT_DUMP=dump)
    kernels = list((tmp_path / "kernels").iterdir())
    assert kernels
    for kernel in kernels:
        assert "define " in (dump / f"{kernel.stem}.ll").read_text()
        assert "kernel:" in (dump / f"{kernel.stem}.s").read_text()
