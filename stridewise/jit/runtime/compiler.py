"""From a kernel's description to machine code in memory, by way of the disk cache."""

import hashlib
import os
import weakref
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..._guard import Deferred, undisturbed
from ..codegen.builder import SYMBOL
from ..isa import Isa
from ..schedule import Kernel
from . import elf, identity, layouts, perf_map, store
from .words import Pointer

llvm: Any = Deferred("llvmlite.binding")

_KERNELS_KEPT = 512
"""Loaded at once, besides those that plans hold. Each costs some memory, and one that was dropped is read from disk."""


class Code:
    """A loaded kernel. Its memory is freed with this object, so whatever holds the address must hold this too."""

    def __init__(self, name: str, machine_code: bytes) -> None:
        layouts.check()
        self._name, self._machine_code = name, machine_code
        self._memory: Any
        try:
            self._memory = elf.Image(machine_code)
            self.address: int = self._memory.address_of(SYMBOL)
        except (LookupError, OSError):
            self._memory = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target().create_target_machine())
            self._memory.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
            self._memory.finalize_object()
            self.address = self._memory.get_function_address(SYMBOL)
        if perf_map.enabled:
            perf_map.add(self, self.address, machine_code, name)

    def pointer(self) -> Pointer:
        return Pointer(getattr, self, "address")

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self._name, self._machine_code)


_in_memory: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()


def _loaded(name: str, machine_code: bytes) -> Code:
    return _in_memory.get(name) or _in_memory.setdefault(name, Code(name, machine_code))


@cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


@cache
def _machine(isa: Isa) -> Any:
    features = ",".join(f"+{feature}" for feature in isa.features)
    return _target().create_target_machine(isa.tuning, features, opt=2, jit=True)


@cache
def _toolchain() -> bytes:
    """A digest of all that generated code depends on besides the kernel's description, which names the CPU features."""
    digest = hashlib.sha256(f"{llvm.llvm_version_info} {llvm.get_process_triple()} {np.__version__}".encode())
    for folder in ("jit", "primitives", "_numba"):
        digest.update(b"".join(identity.sources(Path(__file__).parents[2] / folder)))
    digest.update(b"".join(identity.compilers()))
    return digest.digest()


def optimized(text: str, machine: Any) -> Any:
    """Kernels are written as they should run, so they need little beyond having their variables put in registers."""
    module = llvm.parse_assembly(text, context := llvm.create_context())
    # The context must outlive the module. If a traceback puts both in a cycle, the collector may free the context first
    # and crash, so this finalizer holds it. `id` is just a function that does nothing.
    weakref.finalize(module, id, context).atexit = False
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    # LLVM would abort the process on a call into Numba's runtime, or on SVE's scalable vectors, so fail here instead.
    for name in [function.name for function in module.functions if function.is_declaration]:
        assert not name.startswith(("numba", "NRT", "_Z", "llvm.vscale")), f"needs {name}"
    return module


def _generate(kernel: Kernel) -> str:
    """Hides an invalid NUMBA_NUM_THREADS, on which importing Numba would fail or warn. No kernel uses its threads."""
    count = os.environ.get("NUMBA_NUM_THREADS", "1")
    if count.strip().isdecimal() and int(count) > 0:
        return kernel.generate()
    del os.environ["NUMBA_NUM_THREADS"]
    try:
        return kernel.generate()
    finally:
        os.environ["NUMBA_NUM_THREADS"] = count


def _compile(kernel: Kernel, name: str) -> bytes:
    machine = _machine(kernel.isa)
    module = optimized(_generate(kernel), machine)
    if store.dump_folder:
        (store.dump_folder / f"{name}.ll").write_text(f"; {kernel}\n{module}")
        (store.dump_folder / f"{name}.s").write_text(machine.emit_assembly(module.clone()))
    return machine.emit_object(module)


@lru_cache(maxsize=_KERNELS_KEPT, typed=True)
def load(kernel: Kernel) -> Code:
    layouts.check()
    with undisturbed():
        key = hashlib.sha256(_toolchain() + repr(kernel).encode()).hexdigest()[:32]
        name = f"{type(kernel).__name__}-{kernel.isa.name}-{key}"
        machine_code = None if store.dump_folder else store.read(f"{name}.kernel")
        if machine_code is None:
            machine_code = _compile(kernel, name)
            store.write(f"{name}.kernel", machine_code)
        return _loaded(name, machine_code)
