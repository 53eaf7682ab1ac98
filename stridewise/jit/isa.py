"""Instruction sets and caches, described as data. Kernel generators and planners read nothing else of the machine."""

import contextlib
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..primitives.dtypes import DType
from .guard import FORK_GUARD


@dataclass(frozen=True, eq=False)
class Isa:
    name: str
    level: int
    """Its place under a ceiling such as STRIDEWISE_MAX_ISA."""
    architecture: str | None
    """None for any."""
    features: tuple[str, ...]
    """All that LLVM may use beyond the architecture's baseline."""
    tuning: str
    """LLVM's name for a CPU that has just those features."""
    vector_bytes: int
    registers: int
    masked_load_bytes: int = 0
    """The smallest element that loads can mask; 0 if they cannot."""
    masked_stores: bool = False
    """Whether they are fast. AVX2's take some 40 micro-operations on AMD before Zen 4."""

    unrolls: bool = True
    """Whether a tile's inner loop gains by it. For AArch64, LLVM then moves loads up until the sums spill."""
    extends_for: tuple[str, ...] = ()
    """For an extension that adds dot products: the dtypes that they take."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")

AVX512 = Isa("avx512", 30, "x86_64", _AVX512, "x86-64-v4", 64, 32, masked_load_bytes=1, masked_stores=True)
AVX2 = Isa("avx2", 20, "x86_64", _AVX2, "x86-64-v3", 32, 16, masked_load_bytes=4)
NEON = Isa("neon", 10, "aarch64", (), "generic", 16, 32, unrolls=False)  # baseline, and LLVM may report no features
BASELINE = Isa("generic", 0, None, (), "generic", 16, 16)


def _extended(isa: Isa, suffix: str, rank: int, feature: str, *dtypes: str) -> Isa:
    features = (*isa.features, feature)
    return replace(isa, name=f"{isa.name}_{suffix}", level=isa.level + rank, features=features, extends_for=dtypes)


VECTOR_ISAS = (
    _extended(AVX512, "bf16", 2, "avx512bf16", "bfloat16"),
    _extended(AVX512, "vnni", 1, "avx512vnni", "int8", "uint8"),
    AVX512,
    _extended(AVX2, "vnni", 1, "avxvnni", "int8", "uint8"),
    AVX2,
    _extended(NEON, "dot", 1, "dotprod", "int8", "uint8"),
    NEON,
)
ISAS = {isa.name: isa for isa in (*VECTOR_ISAS, BASELINE)}


@cache
def host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@cache
def host_runs(isa: Isa) -> bool:
    if isa.architecture not in (None, host_architecture()):
        return False
    if not isa.features:
        return True
    with FORK_GUARD:
        from llvmlite import binding  # a tenth of a second that importing the library need not take

        features = binding.get_host_cpu_features()
    return all(features.get(feature) for feature in isa.features)


class Caches(NamedTuple):
    """Sizes in bytes. The defaults are modest guesses, for systems that do not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


@cache
def host_caches() -> Caches:
    sizes = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((index / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and f"l{level}" in Caches._fields and int(size.removesuffix("K")):
                sizes[f"l{level}"] = int(size.removesuffix("K")) << 10
    return Caches(**sizes)
