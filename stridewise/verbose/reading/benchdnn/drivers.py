"""Finds a problem's driver: by its name, by the name of its file, or by the form of its descriptor."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ....primitives.definition import DEFINITIONS
from ....primitives.errors import ArgumentError
from ....primitives.primitive import PRIMITIVES, BenchdnnDriver, Primitive
from .case import DIRECTIONS

_ALL_OF_BENCHDNNS = (
    "binary", "bnorm", "brgemm", "concat", "conv", "deconv", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn",
    "matmul", "pool", "prelu", "reduction", "reorder", "resampling", "rnn", "sdpa", "self", "shuffle", "softmax",
    "sum", "zeropad",
)  # fmt: skip
_INPUT_FILE = re.compile(r"(?:test|harness)_([a-z]*)|(?:option_set|shapes|set|perf)_")


def _default(primitive: Primitive) -> BenchdnnDriver:
    """Goes by the primitive's name, and takes the tensors that its first function requires."""
    tensors = next(each.tensors for each in DEFINITIONS.values() if each.primitive is primitive)
    roles = [re.sub(r"^src\d$", "src", each.role) for each in tensors if not each.optional]
    return BenchdnnDriver(primitive.name, primitive.logged_name, inputs=" ".join(roles))


def _names() -> Iterator[tuple[str, BenchdnnDriver]]:
    """A later entry wins over an earlier one of the same name."""
    for primitive in [each for each in PRIMITIVES.values() if each.public and not each.is_for_training]:
        drivers = primitive.benchdnn or (_default(primitive),)
        yield primitive.name, drivers[0]
        for driver in drivers:
            for alias, options in driver.aliases.items():
                yield alias, replace(driver, options={**driver.options, **options}, named_options=tuple(options))
        yield from ((driver.logged_name, driver) for driver in reversed(drivers))
        yield from ((driver.name, driver) for driver in drivers)


def _for_training(primitive: Primitive) -> BenchdnnDriver:
    """Its own driver or else the forward primitive's, with the --dir that means it."""
    driver = primitive.benchdnn[0] if primitive.benchdnn else DRIVERS.get(primitive.logged_name) or _default(primitive)
    direction = next(word for word, propagation in DIRECTIONS.items() if propagation == primitive.propagation)
    return replace(driver, options={**driver.options, "dir": direction}, named_options=("dir",))


DRIVERS = dict(_names())
"""By benchdnn's names, the log's, and those of our functions that need no parameters."""
DRIVERS |= {name: _for_training(each) for name, each in PRIMITIVES.items() if each.public and each.is_for_training}
MAIN_NAMES = list(dict.fromkeys(driver.name for driver in DRIVERS.values() if driver.name in DRIVERS))
LACKING = [name for name in _ALL_OF_BENCHDNNS if name not in DRIVERS]


def named_by_file(path: Path) -> str | None:
    """benchdnn's files name no driver, but they are called like pool/shapes_basic, or like test_pool_ci."""
    found = _INPUT_FILE.match(path.name)
    names = (path.resolve().parent.name, found[1]) if found else ()
    return next((name for name in names if name in _ALL_OF_BENCHDNNS), None)


def implied_by(sizes: str) -> BenchdnnDriver:
    for driver in map(DRIVERS.__getitem__, MAIN_NAMES):
        if driver.implied_by and re.fullmatch(driver.implied_by, sizes):
            return driver
    raise ArgumentError(f"name the primitive before {sizes!r}; choose from: {', '.join(MAIN_NAMES)}")
