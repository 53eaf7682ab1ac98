"""The patterns that narrow and reorder the lists of implementations."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from ..primitives.errors import ConfigError, unknown
from ..primitives.primitive import PRIMITIVES
from .settings import list_of

if TYPE_CHECKING:
    from .implementation import Implementation

OUR_OWNERS = "jit", "ref"
"""What comes before the first colon in the names of our implementations."""


def _matches(pattern: str, implementation: Implementation) -> bool:
    return fnmatchcase(implementation.name, pattern) or fnmatchcase(implementation.name, pattern + ":*")


class Narrowing(NamedTuple):
    """A setting such as "jit:direct,ref" or "-jit:winograd"."""

    allowed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    setting: str = ""
    for_all: bool = False
    """Whether it is for every primitive, and so allows all of a list in which `allowed` matches nothing."""

    def apply(self, implementations: Sequence[Implementation]) -> list[Implementation]:
        ordered = [each for pattern in self.allowed for each in implementations if _matches(pattern, each)]
        if not self.allowed or (self.for_all and not ordered):
            ordered = list(implementations)
        return [each for each in dict.fromkeys(ordered) if not any(_matches(p, each) for p in self.removed)]


def _may_be_a_users(pattern: str) -> bool:
    owner, colon, _ = pattern.partition(":")
    return bool(colon) and not difflib.get_close_matches(owner, OUR_OWNERS)


def parse_patterns(text: str, source: str, primitive: str | None = None, early: bool = False) -> dict[str, Narrowing]:
    """What a comma list of patterns means for one primitive, or else for each.

    If it is read `early`, it may name what a user has yet to register, unless that would pass unnoticed if misspelt.
    """
    primitives = [primitive] if primitive else PRIMITIVES
    everything = [each for name in primitives for each in list_of(name)] if text else []
    allowed: list[str] = []
    removed: list[str] = []
    for word in filter(None, map(str.strip, text.lower().split(","))):
        pattern, removes = word.removeprefix("-").strip(), word.startswith("-")
        can_wait = early and (removes or primitive) and _may_be_a_users(pattern)
        if not can_wait and not any(_matches(pattern, each) for each in everything):
            names = dict.fromkeys(each.name for each in everything)
            raise ConfigError(f"{source}: {unknown('implementation', pattern, names)}")
        (removed if removes else allowed).append(pattern)
    setting = f"{source}={text.strip()}"
    return dict.fromkeys(primitives, Narrowing(tuple(allowed), tuple(removed), setting, for_all=not primitive))
