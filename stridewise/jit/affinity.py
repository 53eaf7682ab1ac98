"""The CPUs that this process may run on."""

import ctypes
import os
import re
import sys
from functools import lru_cache
from pathlib import Path

_BINDING_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"


def allowed_cpus() -> frozenset[int] | None:
    """None for all. On Linux they are the main thread's, since another may have pinned just itself."""
    if sys.platform == "win32":
        own, everyones = ctypes.c_size_t(), ctypes.c_size_t()
        this_process = ctypes.c_void_p(-1)
        ctypes.WinDLL("kernel32").GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(everyones))
        return frozenset(bit for bit in range(64) if own.value >> bit & 1) if own.value != everyones.value else None
    return _cpus_of_main_thread() | before_openmp() if hasattr(os, "sched_getaffinity") else None


def _cpus_of_main_thread() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(os.getpid()))


def before_openmp() -> frozenset[int]:
    """The CPUs that the process has before an OpenMP runtime, such as PyTorch's, pins its main thread to a few.

    Once one has, those are its "places". Empty if no variable asks OpenMP to pin.
    """
    if sys.platform != "linux" or not any(map(os.environ.get, _BINDING_VARIABLES)):
        return frozenset()
    return _all_places(_cpus_of_main_thread()) or _cpus_of_main_thread()


@lru_cache(maxsize=1)
def _all_places(pinned_to: frozenset[int]) -> frozenset[int]:
    """The CPUs of the loaded OpenMP runtime that has `pinned_to` as one of its places."""
    try:
        paths = set(re.findall(rb"/.*/lib[gi]?omp[^/\n]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE))
        for places in map(_places, sorted(paths)):
            if pinned_to in places:
                return frozenset().union(*places)
    except (OSError, AttributeError):  # no /proc, or a runtime from before OpenMP 4.5
        pass
    return frozenset()


def _places(path: bytes) -> list[set[int]]:
    runtime, places = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD | os.RTLD_LAZY), []
    for place in range(runtime.omp_get_num_places()):
        cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return places
