"""What the log, the tools and the graph engine know of a primitive. `definitions/` has a record for each."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from .problem import Problem

PRIMITIVES: dict[str, "Primitive"] = {}
"""By name."""


class LogFields(NamedTuple):
    """The parts of a verbose line that differ between primitives."""

    inputs: list[str]
    """Their descriptors."""
    sizes: str
    auxiliary: str = ""
    attributes: Mapping[str, list[str]] = {}
    """The entries of each of its `log_attributes`. One without entries is left out."""
    result: str = ""
    """Its descriptor, if that is not simply the destination's."""


class Limit(NamedTuple):
    """The range that every element of one input must lie in, with both ends. NaN is outside all."""

    slot: int
    low: float
    high: float
    error: Callable[[Any], Exception]
    """Takes an element that is outside."""

    def check(self, values: np.ndarray) -> None:
        for extreme in (values.min().item(), values.max().item()) if values.size else ():
            if not self.low <= extreme <= self.high:
                raise self.error(extreme)


class InPlace(Enum):
    """Which inputs the result may be written over, if it is laid out alike."""

    NONE = auto()
    FIRST = auto()
    ANY = auto()


class GraphLayout(Enum):
    """How a graph lays out the result."""

    LIKE_INPUTS = auto()
    CHANNELS_LAST = auto()
    ROWS = auto()
    """Any layout with a dense last dim is as fast, so its readers choose."""


@dataclass(frozen=True)
class BenchdnnDriver:
    """How `stridewise check` and `bench` take a primitive's problems in benchdnn's form."""

    name: str
    logged_name: str
    """A problem is rewritten as a verbose line with this name, for the primitive's reader of that name."""
    _: KW_ONLY
    inputs: str = "src"
    """Their names in the log, in the order of the shapes and of the entries of options such as --dt."""
    tag: str = "abx"
    """The default layout."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Those that it takes besides the common ones, each with its default, which may be empty."""
    complete: Callable[[Any], None] | None = None
    """Applies those options to a `verbose.reading.benchdnn.case.BenchdnnCase`."""
    aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Other names, each with the defaults that it changes."""
    named_options: tuple[str, ...] = ()
    """In the driver made for an alias, the options that its name stands for."""
    implied_by: str = ""
    """A pattern for the descriptors that are taken for its own when no driver is named."""


@dataclass(frozen=True, eq=False)
class Primitive:
    """A kind of problem, with one list of implementations. Making one registers it."""

    name: str
    _: KW_ONLY
    log: Callable[[Problem], LogFields]
    readers: Mapping[str, Callable[[Any], None]]
    """Each fills in a `verbose.reading.draft.Draft` from a line with that name. The first name is the one we write.

    Those of a primitive for training are for lines with its own `propagation`. A name such as
    "inner_product:backward_data" is for lines with that one.
    """
    stands_for: str = ""
    """If it does only a part of the work of the oneDNN primitive that it is replayed for, a note that says which."""
    log_attributes: tuple[str, ...] = ()
    """Those of its lines that oneDNN does not have, without their "attr-"."""
    benchdnn: tuple[BenchdnnDriver, ...] = ()
    """Without any, its name is its driver, and a descriptor is the shapes of its required tensors joined by colons.
    A primitive for training needs none: that of its logged name takes --dir."""
    positive_roles: tuple[str, ...] = ()
    """The tensors for which generated values must be positive."""
    limits: Callable[[Problem], list[Limit]] = lambda problem: []
    """For inputs such as indices. Python checks them, and each plan must too: see `jit/limits.py`."""
    propagation: str = "forward_inference"
    """oneDNN's `prop_kind`, such as "backward_data", or "undef" where it has none."""
    result_role: str = "dst"
    """The result's name in logs."""
    in_place: InPlace = InPlace.NONE
    graph_layout: GraphLayout = GraphLayout.LIKE_INPUTS
    broadcasts: bool = False
    """Whether it is element-wise, and any of its inputs may be smaller than the result."""
    multiply_adds: Callable[[Problem], int] | None = None
    """For a sum of products: those of the plain algorithm, padding and masked terms included."""
    public: bool = True
    """Whether users call it themselves. Otherwise it has no function, no benchdnn form and no user's implementation."""

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    @property
    def logged_name(self) -> str:
        return next(iter(self.readers))

    @property
    def is_backward(self) -> bool:
        return self.propagation.startswith("backward")

    @property
    def is_for_training(self) -> bool:
        """Its logged name is then mostly that of a primitive for inference too."""
        return self.is_backward or self.propagation == "forward_training"
