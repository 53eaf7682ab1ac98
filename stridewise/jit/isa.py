"""Instruction sets and caches, described as data. Kernel generators and planners read nothing else of the machine."""

import ctypes
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._guard import undisturbed
from ..primitives.dtypes import DType
from . import topology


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
    """For vectors."""
    masked_load_bytes: int = 0
    """The smallest element that loads can mask; 0 if they cannot."""
    masked_stores: bool = False
    """Whether they are fast. AVX2's take some 40 micro-operations on AMD before Zen 4."""
    by_lane: bool = False
    """Whether a multiply-add can take one factor from any lane of a register. Loads that broadcast are then slow."""
    extends: str | None = None
    extends_for: tuple[str, ...] = ()
    """For an extension with a dot instruction: the ISA that it adds to, and the dtypes that it is used for.
    `contraction/instructions.py` describes the instructions."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def splits_vectors(self) -> bool:
        """Whether a vector takes several registers, as when the tests give an ISA the features of a narrower CPU.

        LLVM can then lower plain IR, but no intrinsic of that width.
        """
        return self.vector_bytes > (64 if "avx512f" in self.features else 32 if "avx" in self.features else 16)


_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")

# fmt: off
AVX512 = Isa(
    name="avx512", level=30, architecture="x86_64", features=_AVX512, tuning="x86-64-v4",
    vector_bytes=64, registers=32, masked_load_bytes=1, masked_stores=True,
)
AVX2 = Isa(
    name="avx2", level=20, architecture="x86_64", features=_AVX2, tuning="x86-64-v3",
    vector_bytes=32, registers=16, masked_load_bytes=4,
)
NEON = Isa(  # part of the architecture's baseline
    name="neon", level=10, architecture="aarch64", features=(), tuning="generic",
    vector_bytes=16, registers=32, by_lane=True,
)
BASELINE = Isa(name="generic", level=0, architecture=None, features=(), tuning="generic", vector_bytes=16, registers=16)
# fmt: on


def _extended(base: Isa, suffix: str, *, rank: int, feature: str, dtypes: tuple[str, ...]) -> Isa:
    """`rank` is its level above the base's."""
    name, features = f"{base.name}_{suffix}", (*base.features, feature)
    return replace(base, name=name, level=base.level + rank, features=features, extends=base.name, extends_for=dtypes)


VECTOR_ISAS = (
    _extended(AVX512, "bf16", rank=2, feature="avx512bf16", dtypes=("bfloat16",)),
    _extended(AVX512, "vnni", rank=1, feature="avx512vnni", dtypes=("int8", "uint8")),
    AVX512,
    _extended(AVX2, "vnni", rank=1, feature="avxvnni", dtypes=("int8", "uint8")),
    AVX2,
    _extended(NEON, "bf16", rank=3, feature="bf16", dtypes=("bfloat16",)),
    _extended(NEON, "i8mm", rank=2, feature="i8mm", dtypes=("int8", "uint8")),
    _extended(NEON, "dot", rank=1, feature="dotprod", dtypes=("int8", "uint8")),
    NEON,
)
ISAS = {isa.name: isa for isa in (*VECTOR_ISAS, BASELINE)}


def _ask_llvm(function: str) -> Any:
    with undisturbed():
        from llvmlite import binding  # a tenth of a second that importing the library need not take

        return getattr(binding, function)()


@cache
def host_architecture() -> str:
    """That of this process. The system may name another, as when Windows on Arm emulates an x86 Python."""
    architecture = _ask_llvm("get_process_triple").partition("-")[0]
    return "aarch64" if architecture == "arm64" else architecture


_AT_HWCAP2, _CAPABILITY_BITS = 26, {"i8mm": 13, "bf16": 14}


def _linux_capabilities() -> int:
    """Linux's second word of them. Other systems are not asked: on Apple's cores these instructions gain nothing."""
    return ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP2)) if sys.platform == "linux" else 0


@cache
def _host_features() -> Mapping[str, bool]:
    if host_architecture() == "aarch64":  # LLVM reports few of Arm's features, and on Linux only from /proc/cpuinfo
        found = {name: bool(_linux_capabilities() >> bit & 1) for name, bit in _CAPABILITY_BITS.items()}
        return found | {"dotprod": np._core._multiarray_umath.__cpu_features__["ASIMDDP"]}  # type: ignore[attr-defined]
    return _ask_llvm("get_host_cpu_features")


def host_runs(isa: Isa) -> bool:
    return isa.architecture in (None, host_architecture()) and all(map(_host_features().get, isa.features))


class Caches(NamedTuple):
    """Sizes in bytes. The defaults are modest guesses, for systems that do not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


class Bandwidth(NamedTuple):
    """The bytes that one core reads in a cycle. The defaults were measured on Zen 3."""

    l3: float = 12.8
    memory: float = 6.4


_XEONS = "skylake-avx512", "cascadelake", "cooperlake", "icelake-server", "sapphirerapids", "emeraldrapids", "granite"


@cache
def host_name() -> str:
    """LLVM's name for the CPU."""
    return _ask_llvm("get_host_cpu_name")


@cache
def host_bandwidth() -> Bandwidth:
    """A Xeon's L3 is spread over a mesh, and gives one core little more than memory does. Measured on Ice Lake."""
    is_xeon = host_architecture() == "x86_64" and host_name().startswith(_XEONS)
    return Bandwidth(l3=5, memory=4) if is_xeon else Bandwidth()


@cache
def host_caches() -> Caches:
    """Those of the fastest core."""
    fastest = max(topology.host_cores(), key=lambda core: core.speed, default=None)
    sizes = fastest.caches if fastest else {}
    return Caches(*[sizes.get(level) or guess for level, guess in enumerate(Caches(), 1)])
