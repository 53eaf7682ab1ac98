"""Machines that a process can pretend to be, so as to compile as they would. It can then run nothing it compiles."""

import sys
from typing import NamedTuple

import numpy as np
from llvmlite import binding as llvm

from stridewise.jit import isa


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str
    isas: str
    """The vector ISAs that the library should find there."""
    system: str = "linux"


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_SSE = "64bit cx16 popcnt sse sse2 sse3 ssse3 sse4.1 sse4.2"
_AVX2 = f"{_SSE} avx avx2 fma f16c bmi bmi2 lzcnt movbe"
_AVX512 = f"{_AVX2} avx512f avx512vl avx512bw avx512dq avx512cd"
_DOT = "neon fp-armv8 crc lse dotprod"

HOSTS = {
    "nehalem": Host(_X86, "nehalem", _SSE, ""),
    "haswell": Host(_X86, "haswell", _AVX2, "avx2"),
    "avx2-vnni": Host(_X86, "alderlake", f"{_AVX2} avxvnni", "avx2_vnni avx2"),
    "avx512": Host(_X86, "skylake-avx512", _AVX512, "avx512 avx2"),
    "avx512-vnni": Host(_X86, "cascadelake", f"{_AVX512} avx512vnni", "avx512_vnni avx512 avx2"),
    "avx512-bf16": Host(_X86, "znver4", f"{_AVX512} avx512vnni avx512bf16", "avx512_bf16 avx512_vnni avx512 avx2"),
    "cortex-a53": Host(_ARM, "cortex-a53", "neon fp-armv8 crc", "neon"),
    "neoverse-n1": Host(_ARM, "neoverse-n1", _DOT, "neon_dot neon"),
    "neoverse-v1": Host(_ARM, "neoverse-v1", f"{_DOT} sve i8mm bf16", "neon_bf16 neon_i8mm neon_dot neon"),
    "neoverse-n2": Host(_ARM, "neoverse-n2", f"{_DOT} sve sve2 i8mm bf16", "neon_bf16 neon_i8mm neon_dot neon"),
    "apple": Host("arm64-apple-darwin24.1.0", "apple-m1", _DOT, "neon_dot neon", "darwin"),
    # llvmlite adds "-elf" on Windows, since its JIT cannot load COFF.
    "windows": Host("x86_64-pc-windows-msvc-elf", "haswell", _AVX2, "avx2", "win32"),
}


def pretend(host):
    assert "numba" not in sys.modules
    features = dict.fromkeys(host.features.split(), True)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: host.triple
    llvm.get_host_cpu_name = lambda: host.cpu
    llvm.get_host_cpu_features = lambda: llvm.FeatureMap(features)
    np._core._multiarray_umath.__cpu_features__["ASIMDDP"] = "dotprod" in features
    isa._linux_capabilities = lambda: sum([1 << bit for name, bit in isa._CAPABILITY_BITS.items() if name in features])
    if host.system == "darwin":  # Numba links its helpers, and Mach-O prefixes names
        add_symbol = llvm.add_symbol
        llvm.add_symbol = lambda name, address: [add_symbol(each, address) for each in (name, f"_{name}")]
