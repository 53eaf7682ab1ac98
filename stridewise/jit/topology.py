"""The machine's physical cores and their caches, as Linux, macOS and Windows describe them.

No library fits: psutil counts cores but knows neither their kinds nor their caches, and py-cpuinfo takes a second.
"""

import contextlib
import ctypes
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

_SLOW = 0.8
"""A core with less than this share of another's speed is of a slower kind. Cores of one kind differ by a few percent,
in how far they boost."""


class Core(NamedTuple):
    cpus: frozenset[int]
    """The numbers of its hardware threads."""
    speed: float
    """In any unit."""
    caches: dict[int, int]
    """By level, the bytes of data. An L2 that several cores share is divided among them."""


def without_slowest(cores: Sequence[Core]) -> list[Core]:
    """Leaves out the efficiency cores of a hybrid CPU. Of three kinds, as phones have, it keeps the faster two."""
    speeds = [core.speed for core in cores]
    return [core for core in cores if core.speed >= min(_SLOW * max(speeds), min(speeds) / _SLOW)]


def cpu_list(text: str) -> frozenset[int]:
    """From Linux's form, such as "0-3,8"."""
    spans = [part.split("-") for part in text.split(",") if part]
    return frozenset(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def on_linux(devices: Path = Path("/sys/devices")) -> list[Core]:
    folder, atoms = devices / "system/cpu", cpu_list(_text(devices / "cpu_atom/cpus"))
    cores: list[Core] = []
    caches: dict[float, dict[int, int]] = {}
    for cpu in sorted(cpu_list(_text(folder / "online"))):
        own = folder / f"cpu{cpu}"
        cpus = cpu_list(_text(own / "topology/thread_siblings_list")) or frozenset([cpu])
        if cpu == min(cpus):
            # Arm's cores state their capacity. Intel's hybrids may state 1024 for all, but list their Atom cores,
            # which count as half as fast.
            speed = float(_text(own / "cpu_capacity") or 1024) / (2 if cpu in atoms else 1)
            if speed not in caches:
                caches[speed] = dict(_linux_caches(own, len(cpus)))
            cores.append(Core(cpus, speed, caches[speed]))
    return cores


def _linux_caches(cpu: Path, threads_per_core: int) -> Iterator[tuple[int, int]]:
    for index in cpu.glob("cache/index*"):
        level, size = int(_text(index / "level") or 0), int(_text(index / "size").removesuffix("K") or 0) << 10
        sharers = len(cpu_list(_text(index / "shared_cpu_list"))) // threads_per_core if level == 2 else 1
        if size and _text(index / "type") != "Instruction":
            yield level, size // max(1, sharers)


def _sysctl(name: str) -> int:
    """0 if there is no such value."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def on_macos(sysctl: Callable[[str], int] = _sysctl) -> list[Core]:
    """Kinds of core are "performance levels", fastest first. macOS cannot pin threads, so CPU numbers are made up."""
    kinds = [f"hw.perflevel{level}" for level in range(sysctl("hw.nperflevels"))] or ["hw"]
    cores: list[Core] = []
    for rank, kind in enumerate(kinds):
        count, l2 = sysctl(f"{kind}.physicalcpu"), sysctl(f"{kind}.l2cachesize")
        sharers = max(1, sysctl(f"{kind}.cpusperl2") * count // max(1, sysctl(f"{kind}.logicalcpu")))
        # Apple's own CPUs have no L3, but a large L2 that plays its part.
        caches = {1: sysctl(f"{kind}.l1dcachesize"), 2: l2 // sharers, 3: sysctl(f"{kind}.l3cachesize") or l2}
        cores += [Core(frozenset([len(cores) + index]), 0.5**rank, caches) for index in range(count)]
    return cores


def _processor_information() -> bytes:
    query = ctypes.WinDLL("kernel32").GetLogicalProcessorInformationEx  # type: ignore[attr-defined]
    everything, size = 0xFFFF, ctypes.c_uint32()
    query(everything, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    return records.raw if query(everything, records, ctypes.byref(size)) else b""


def on_windows(records: bytes) -> list[Core]:
    """From SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records. A CPU's number is 64 times its group plus its bit."""

    def cpus_at(offset: int) -> frozenset[int]:
        mask, group = struct.unpack_from("<QH", records, offset)
        return frozenset(64 * group + bit for bit in range(64) if mask >> bit & 1)

    cores, caches, at = list[Core](), list[tuple[frozenset[int], int, int]](), 0
    while at < len(records):
        relation, length = struct.unpack_from("<II", records, at)
        if relation == 0:  # a core, whose efficiency class is higher the faster it is
            cores.append(Core(cpus_at(at + 32), 2.0 ** records[at + 9], {}))
        elif relation == 2:  # a cache, which holds data if its type is 0 or 2
            level, size, kind = struct.unpack_from("<BxxxII", records, at + 8)
            caches += [(cpus_at(at + 40), level, size)] * (kind in (0, 2))
        at += length
    for cpus, level, size in caches:
        sharers = [core for core in cores if core.cpus <= cpus]
        for core in sharers:
            core.caches[level] = size // len(sharers) if level == 2 else size
    return cores


@cache
def host_cores() -> list[Core]:
    """All of the machine's, whatever this process may use. Empty if the system does not tell."""
    with contextlib.suppress(OSError, ValueError):
        if sys.platform == "win32":
            return on_windows(_processor_information())
        return on_macos() if sys.platform == "darwin" else on_linux()
    return []
