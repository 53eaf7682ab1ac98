"""Follows benchdnn's words in order. A driver and its options hold for all the descriptors after them."""

import difflib
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ....primitives.errors import ArgumentError, Error, unknown
from ....primitives.primitive import BenchdnnDriver
from . import drivers, options
from .case import BenchdnnCase
from .options import OptionValues

_NAME_START = re.compile(r"(?<=[0-9_])n(?![0-9]+k[0-9])|\*")
"""Ends the sizes of a descriptor. The "n" of the older m2n3k4 does not."""


class ProblemGroup(NamedTuple):
    """A descriptor with the options in force: one problem for each combination of their values."""

    driver: BenchdnnDriver
    descriptor: str
    options: Mapping[str, OptionValues]
    pattern: re.Pattern[str] | None

    @property
    def size(self) -> int:
        """That of `cases`."""
        return math.prod(len(each.usable) for each in self.options.values())

    def refusals(self) -> Iterator[tuple[str, int]]:
        """Reasons and counts of the combinations that `cases` leaves out, each under its first refused value."""
        left = math.prod(len(each.usable) + len(each.refused) for each in self.options.values())
        for usable, refused in self.options.values():
            if refused and left:
                for_each_value = left // (len(usable) + len(refused))
                yield from ((reason, for_each_value) for reason in refused)
                left = for_each_value * len(usable)

    def cases(self) -> Iterator[tuple[str, BenchdnnCase | None]]:
        """Each with its title. None stands for one that --match leaves out."""
        sizes = _sizes(self.descriptor)
        for values in itertools.product(*[each.usable for each in self.options.values()]):
            given = dict(zip(self.options, values))
            shown = [f"--{name}={value}" for name, value in given.items() if value]
            title = " ".join([self.driver.logged_name, *shown, self.descriptor])
            wanted = self.pattern is None or self.pattern.search(f"{title} ")
            yield title, BenchdnnCase(self.driver, given, sizes) if wanted else None


def _sizes(descriptor: str) -> str:
    return _NAME_START.split(descriptor.lower(), maxsplit=1)[0].rstrip("_")


def _resembles_a_driver(word: str) -> bool:
    return bool(difflib.get_close_matches(word[:80], drivers.MAIN_NAMES, cutoff=0.75))


class BenchdnnReader:
    """A word that is not understood raises an error. So does each later descriptor that it might have changed."""

    def __init__(self) -> None:
        self.fallback: str | None = None
        """The name of the driver for as long as the words name none."""
        self._name: str | None = None
        self._bad_driver: str | None = None
        self._stray_word: str | None = None
        """The error for a word that is nothing like a driver's name. It holds only for the rest of its line."""
        self._reset()

    def _reset(self) -> None:
        self._options: dict[str, OptionValues] = {}
        self._used: set[str] = set()
        """The options that some descriptor has had. A later driver that lacks one of those passes it over."""
        self._pattern: re.Pattern[str] | None = None
        self._bad_option: str | None = None

    def start_line(self) -> None:
        self._stray_word = None

    def read(self, word: str, strict: bool = False) -> ProblemGroup | None:
        """With `strict`, a value that rules out the problems which have it is an error at once."""
        name, has_value, value = word.removeprefix("--").partition("=")
        name = name.lower()
        if not has_value and (name in drivers.DRIVERS or name in drivers.LACKING):
            self._name, self._bad_driver, self._stray_word = name, None, None
            implied = drivers.DRIVERS[name].named_options if name in drivers.DRIVERS else ()
            self._options = {key: each for key, each in self._options.items() if key not in self._used & {*implied}}
        elif word.lower() == "--reset":
            self._reset()
        elif word.startswith("-") and has_value and (self._name or self.fallback) in drivers.LACKING:
            pass  # an option for problems that are all refused
        elif word.startswith("-"):
            try:
                self._set(word, name.replace("_", "-"), value if has_value else None, strict=strict)
            except Error as error:
                if not has_value and _resembles_a_driver(name):
                    self._bad_driver = str(error)
                else:
                    self._bad_option = str(error)
                raise
        elif not any(map(str.isdigit, word)):
            self._stray_word = unknown("primitive", word, drivers.DRIVERS)
            self._bad_driver = self._stray_word if _resembles_a_driver(name) else self._bad_driver
            raise ArgumentError(self._stray_word)
        else:
            return self._group(word)
        return None

    def _set(self, word: str, name: str, value: str | None, strict: bool) -> None:
        if re.fullmatch("-v[0-9]+", word) or (value is not None and name in options.PASSED_OVER):
            return
        if value is not None and name == "match":
            self._pattern = options.pattern_of(value) if value else None
        elif value is not None and options.is_known(name):
            values = options.values_of(name, value)
            if strict and values.refused:
                raise ArgumentError(f"{word}: {values.refused[0]}")
            self._options = self._options | {name: values}  # a copy, since earlier groups keep theirs
            self._used.discard(name)
        else:
            raise ArgumentError(options.unknown_option(word))

    def _group(self, descriptor: str) -> ProblemGroup:
        name = self._name or self.fallback
        if name in drivers.LACKING:
            raise ArgumentError(f"stridewise has no {name} primitive")
        if reason := self._stray_word or self._bad_driver or self._bad_option:
            raise ArgumentError(reason)
        driver = drivers.DRIVERS[name] if name else drivers.implied_by(_sizes(descriptor))
        taken = self._options
        if foreign := taken.keys() - {*options.COMMON, *options.LACKING, *driver.options}:
            if mistaken := sorted(each for each in foreign - self._used if any(taken[each].usable)):
                raise ArgumentError(f"{driver.name} takes no --{mistaken[0]}")
            taken = {key: values for key, values in taken.items() if key not in foreign}
        self._used |= taken.keys()
        return ProblemGroup(driver, descriptor, taken, pattern=self._pattern)
