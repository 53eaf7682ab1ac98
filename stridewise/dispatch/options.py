"""Turns environment variables and `config` arguments into checked option values."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .._guard import importing
from ..jit.algorithm import FPMATH_MODES
from ..jit.isa import ISAS
from ..jit.runtime.store import USUAL_MODEL_BYTES
from ..primitives.errors import ConfigError, unknown
from ..verbose.writing.log import Verbosity, parse_verbosity
from . import thread_count
from .patterns import parse_patterns

Options = dict[str, Any]
"""By keyword of `config`; an implementation list goes under its primitive's name."""

_SWITCH = {"0": False, "1": True, "false": False, "true": True, "off": False, "on": True, "no": False, "yes": True}


def _one_of(kind: str, words: Collection[str], value: Any, source: str) -> str:
    word = str(value).strip().lower()
    if word not in words:
        raise ConfigError(f"{source}: {unknown(kind, value, words)}")
    return word


def _switch(value: Any, source: str) -> bool:
    return _SWITCH[_one_of("value", _SWITCH, value, source)]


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


def _cache_limit(value: str, source: str) -> int:
    """In bytes."""
    word = value.strip().lower()
    if word in _SWITCH:
        return USUAL_MODEL_BYTES * _SWITCH[word]
    if not (size := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([kmgt])(?:i?b)?", word)):
        raise ConfigError(f"{source} must be on, off, or a size such as 500M or 20G, not {value!r}")
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2]))


def _primitive(word: object, source: str) -> str:
    with importing("stridewise.dispatch.lists"):
        from .lists import primitive_named
    return primitive_named(word, source)


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "max_isa": partial(_one_of, "ISA", ISAS),
    "num_threads": thread_count.parse,
    "verbose": _verbosity,
    "verify": _switch,
    "fpmath": partial(_one_of, "mode", FPMATH_MODES),
    "zero_strides": partial(_one_of, "mode", ("decline", "fold")),
}
_ENVIRONMENT_ONLY = {
    "verbose_timestamp": _switch,
    "cache_dir": lambda value, _: Path(os.path.expanduser(value)).absolute(),
    "model_cache": _cache_limit,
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
            options |= parse_patterns(_patterns(value, source), source, _primitive(word, "impls"))
    elif impls is not None:
        options |= parse_patterns(_patterns(impls, "impls"), "impls")
    return options


def from_environment() -> Options:
    """Every option, at its default where no variable sets it."""
    variables = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    options: Options = parse_patterns(variables.get("STRIDEWISE_IMPLS", ""), "STRIDEWISE_IMPLS", early=True)
    for name in sorted(variables):
        if name.startswith("STRIDEWISE_IMPLS_"):
            primitive = _primitive(name.removeprefix("STRIDEWISE_IMPLS_"), name)
            options |= parse_patterns(variables[name], name, primitive, early=True)
    foreign_verbosity = variables.get("ONEDNN_VERBOSE") or variables.get("DNNL_VERBOSE", "")
    options |= dict.fromkeys(_ENVIRONMENT_ONLY) | {
        "max_isa": next(iter(ISAS)),
        "num_threads": thread_count.default(),
        "verbose": parse_verbosity(foreign_verbosity, "", strict=False),
        "verify": False,
        "fpmath": "strict",
        "zero_strides": "decline",
    }
    for option, parse in (_PARSERS | _ENVIRONMENT_ONLY).items():
        if (name := f"STRIDEWISE_{option.upper()}") in variables:
            options[option] = parse(variables[name], name)
    return options
