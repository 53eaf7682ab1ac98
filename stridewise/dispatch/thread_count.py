"""How many threads to use. Nothing here loads the planners or LLVM, so another library can ask at no cost."""

import contextlib
import math
import operator
import os
from pathlib import Path
from typing import Any

from ..jit import affinity, topology
from ..jit.schedule import MAX_THREADS
from ..primitives.errors import ConfigError


def parse(value: Any, source: str) -> int:
    with contextlib.suppress(TypeError, ValueError):
        count = int(value) if isinstance(value, str) else operator.index(value)
        if 1 <= count <= MAX_THREADS:
            return count
    raise ConfigError(f"{source} must be a whole number from 1 to {MAX_THREADS}, not {value!r}")


def default() -> int:
    """From the first variable that holds a count, or else one for each fast physical core that the process may use."""
    for name in ("STRIDEWISE_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        with contextlib.suppress(ConfigError):
            return parse(os.environ.get(name, "").partition(",")[0], name)  # OpenMP's lists the outermost level first
    allowed = affinity.allowed_cpus()
    cores = [core for core in topology.host_cores() if allowed is None or core.cpus & allowed]
    count = len(topology.without_slowest(cores)) or len(allowed or ()) or os.cpu_count() or 1
    return min(count, MAX_THREADS, *cgroup_quotas())


def cgroup_quotas(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The CPU limits, rounded up, of this process's control groups and their ancestors."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = [mount / "cpu" / group / "cpu.cfs_quota_us", mount / "cpu" / group / "cpu.cfs_period_us"]
        for files in ([mount / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
