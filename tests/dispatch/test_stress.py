"""The quick forms of scripts/soak.py, and the faults that its long forms have found."""

import os
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest
from helpers import ROOT, run_python

from stridewise.jit.codegen.builder import Builder
from stridewise.jit.isa import BASELINE, Isa
from stridewise.jit.runtime import compiler, store


@pytest.mark.skipif(sys.platform != "linux", reason="scripts/soak.py needs Linux")
@pytest.mark.parametrize("scenarios", ["exhaustion calls huge threads forks", "spawns exits interrupts sessions"])
def test_soak(scenarios):
    script = ROOT / "scripts" / "soak.py"
    command = [sys.executable, script, "--quick", "--here", *scenarios.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.partition(":")[0] for line in done.stdout.splitlines()] == scenarios.split()


class PressedInAFinalizer(NamedTuple):
    isa: Isa = BASELINE

    def generate(self):
        type("Garbage", (), {"__del__": lambda _: signal.raise_signal(signal.SIGINT)})()
        return Builder(self.isa).finish()


def test_ctrl_c_during_compilation_is_not_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_root", tmp_path)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiler.load(PressedInAFinalizer())
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_for_whoever_else_holds_a_compilers_lock():
    code = """
        import os, threading, time
        from llvmlite.binding.ffi import lib
        from numba.core.compiler_lock import global_compiler_lock

        def hold(lock, held):
            with lock:
                held.set()
                time.sleep(0.2)

        for lock in (lib._lock, global_compiler_lock):
            threading.Thread(target=hold, args=(lock, held := threading.Event())).start()
            held.wait()
            if not (child := os.fork()):
                os._exit(0 if lock._lock.acquire(blocking=False) else 1)
            print(os.waitpid(child, 0)[1])
    """
    assert run_python(code).split() == ["0", "0"]
