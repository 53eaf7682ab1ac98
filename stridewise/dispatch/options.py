"""Turns environment variables and `config` arguments into checked option values."""

import contextlib
import math
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..jit.isa import ISAS
from ..jit.schedule import MAX_THREADS
from ..primitives.errors import ConfigError, unknown
from ..verbose.log import Verbosity, parse_verbosity
from .lists import LISTS, parse_patterns, primitive_named

Options = dict[str, Any]
"""By keyword of `config`; an implementation list goes under its primitive's name."""

_SWITCH = {"0": False, "1": True, "false": False, "true": True, "off": False, "on": True, "no": False, "yes": True}


def _switch(value: Any, source: str) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCH:
        raise ConfigError(f"{source}: {unknown('value', value, _SWITCH)}")
    return _SWITCH[word]


def _isa(value: Any, source: str) -> str:
    word = str(value).strip().lower()
    if word not in ISAS:
        raise ConfigError(f"{source}: {unknown('ISA', value, ISAS)}")
    return word


def _threads(value: Any, source: str) -> int:
    with contextlib.suppress(TypeError, ValueError):
        count = int(value) if isinstance(value, str) else operator.index(value)
        if 1 <= count <= MAX_THREADS:
            return count
    raise ConfigError(f"{source} must be a whole number from 1 to {MAX_THREADS}, not {value!r}")


def _verbosity(value: Any, source: str) -> Verbosity:
    return parse_verbosity(str(int(value) if isinstance(value, bool) else value), source)


def _log_file(value: str, source: str) -> str:
    try:
        with open(value, "a", encoding="utf-8"):
            return os.path.abspath(value)
    except OSError as error:
        raise ConfigError(f"{source}: cannot append to {value!r}: {error.strerror}") from None


def _dump_folder(value: str, source: str) -> Path:
    try:
        os.makedirs(value, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"{source}: cannot make the folder {value!r}: {error.strerror}") from None
    return Path(value).absolute()


_PARSERS = {"max_isa": _isa, "num_threads": _threads, "verbose": _verbosity, "verify": _switch}
_ENVIRONMENT_ONLY = {
    "verbose_timestamp": _switch,
    "cache_dir": lambda value, _: Path(os.path.expanduser(value)).absolute(),
    "verbose_file": _log_file,
    "jit_dump": _dump_folder,
    "perf_map": _switch,
}


def _patterns(value: Any, source: str) -> str:
    if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        return ",".join(value)
    if not isinstance(value, str):
        raise ConfigError(f'{source} must be a comma list of patterns such as "jit:direct,ref", not {value!r}')
    return value


def from_arguments(impls: Any, **others: Any) -> Options:
    """Arguments that are None change nothing."""
    options = {name: _PARSERS[name](value, name) for name, value in others.items() if value is not None}
    if isinstance(impls, Mapping):
        for word, value in impls.items():
            source = f"impls[{word!r}]"
            options |= parse_patterns(_patterns(value, source), [primitive_named(word, "impls")], source)
    elif impls is not None:
        options |= parse_patterns(_patterns(impls, "impls"), LISTS, "impls")
    return options


def from_environment() -> Options:
    """Every option, at its default where no variable sets it."""
    variables = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    options: Options = parse_patterns(variables.get("STRIDEWISE_IMPLS", ""), LISTS, "STRIDEWISE_IMPLS")
    for name in sorted(variables):
        if name.startswith("STRIDEWISE_IMPLS_"):
            primitive = primitive_named(name.removeprefix("STRIDEWISE_IMPLS_"), name)
            options |= parse_patterns(variables[name], [primitive], name)
    foreign_verbosity = variables.get("ONEDNN_VERBOSE") or variables.get("DNNL_VERBOSE", "")
    options |= dict.fromkeys(_ENVIRONMENT_ONLY) | {
        "max_isa": next(iter(ISAS)),
        "num_threads": _default_threads(variables),
        "verbose": parse_verbosity(foreign_verbosity, "", strict=False),
        "verify": False,
    }
    for option, parse in (_PARSERS | _ENVIRONMENT_ONLY).items():
        if (name := f"STRIDEWISE_{option.upper()}") in variables:
            options[option] = parse(variables[name], name)
    return options


def _default_threads(variables: Mapping[str, str]) -> int:
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        with contextlib.suppress(ConfigError):
            return _threads(variables.get(name, "").partition(",")[0], name)  # OpenMP's lists the outermost level first
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, MAX_THREADS, *cgroup_quotas())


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
