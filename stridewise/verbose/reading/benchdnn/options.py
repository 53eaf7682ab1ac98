"""benchdnn's options: which there are, and which of their values no problem of ours can have."""

import re
from typing import NamedTuple

from ....primitives.errors import ArgumentError, Error, unknown
from .. import spelling
from . import attributes
from .case import DIRECTIONS
from .drivers import DRIVERS, MAIN_NAMES

COMMON = (
    "dt", "sdt", "ddt", "cfg", "tag", "stag", "dtag", "strides", "dir",
    "attr-post-ops", "attr-scales", "attr-zero-points",
)  # fmt: skip
"""Every driver takes these, besides its own."""
PASSED_OVER = (
    "allow-enum-tags-only", "attr-acc-mode", "attr-deterministic", "attr-fpmath", "attr-same-pd-check",
    "attr-scratchpad", "buffer-prefix", "canonical", "check-alg", "check-ref-impl", "cold-cache", "cpu-isa-hints",
    "cross-engine", "ctx-exe", "ctx-init", "debug-check-ws", "engine", "execution-mode", "fast-ref", "fast-ref-gpu",
    "fix-times-per-prb", "global-impl", "global-skip-impl", "impl", "inplace", "max-ms-per-prb", "mem-check",
    "memory-kind", "mode", "mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "runtime-dim-mask",
    "runtime-dims-masks", "skip-impl", "start", "stat-tag", "stream-kind", "summary", "verbose",
)  # fmt: skip
"""These say how to run a problem or to report on it, but not what it computes."""
LACKING = {
    "attr-dropout": r"0(\.0*)?(:.*)?",
    "attr-precomputed-reductions": "",
    "attr-rounding-mode": r"(\w+:environment\+?)*",
    "encoding": ":*",
    "grouped": "",
    "iflag": "",
    "oflag": "",
}
"""What these ask for we do not have. Each has a pattern for its values that ask for nothing."""
_KNOWN = dict.fromkeys([*COMMON, *[name for each in DRIVERS.values() for name in each.options], *LACKING])
_MAX_REPEATS = 3


class OptionValues(NamedTuple):
    """The values in an option's comma list. The empty one stands for the default."""

    usable: list[str]
    refused: list[str]
    """For each of the others, the reason."""


def _screen(name: str, value: str) -> None:
    if name in LACKING and not re.fullmatch(LACKING[name], value.lower()):
        raise ArgumentError(f"stridewise has nothing like --{name}")
    if name == "dir":
        spelling.lookup("direction", value, DIRECTIONS)
    if name == "attr-post-ops":
        attributes.post_op_entries(value)
    for word in value.split(":") if name.endswith("dt") else ():
        if word.lower() != "undef":
            spelling.dtype(word)


def values_of(name: str, text: str) -> OptionValues:
    """Refusing a value here spares going through all of its combinations with the other options."""
    found = OptionValues([], [])
    for value in text.replace("'", "").replace('"', "").split(","):
        try:
            if value:
                _screen(name, value)
            found.usable.append(value)
        except Error as error:
            found.refused.append(str(error))
    return found


def is_known(name: str) -> bool:
    return name in _KNOWN


def unknown_option(word: str) -> str:
    valued = [f"--{name}=" for name in (*_KNOWN, "match", "batch", *PASSED_OVER)]
    return unknown(
        "option", "".join(word.partition("=")[:2]), valued + [f"--{each}" for each in (*MAIN_NAMES, "reset")]
    )


def pattern_of(text: str) -> re.Pattern[str]:
    """That of --match. Those that could take very long to search with are refused."""
    core = text.strip("'\"").removeprefix(".*")
    core = core if core.endswith("\\.*") else core.removesuffix(".*")
    if re.search(r"\)[*+{]", core) or len(re.findall(r"[*+?{]", core)) > _MAX_REPEATS:
        raise ArgumentError(f"--match is limited to {_MAX_REPEATS} repeats, and none of a group")
    try:
        return re.compile(core)
    except (re.error, OverflowError, RecursionError) as error:
        raise ArgumentError(f"--match={text} is not a regular expression: {error}") from None
