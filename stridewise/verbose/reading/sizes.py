"""Problem descriptors made of named sizes, such as mb1_ic8oc8_ih6kh3ph1, completed by benchdnn's rules."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...primitives.errors import ArgumentError, unknown
from ...primitives.memory import Dims
from .spelling import integer

IMAGE = ("mb", "ic", "id", "ih", "iw")
WINDOW = (*IMAGE, *[part + dim for part in "okspd" for dim in "dhw"])
CONVOLUTION = ("g", "oc", *WINDOW)
_DEFAULTS = {"mb": 2, "g": 1}
_ENTRY = re.compile(r"([a-z]+)(-?[0-9]+)_*")


class Sizes(dict[str, int]):
    """Of a name that is repeated, the last size counts."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, at = text, 0
        text = text.lower().strip("_")
        while at < len(text):
            entry = _ENTRY.match(text, at)
            if entry is None:
                raise ArgumentError(f"expected a name and a size, such as ic64, at {text[at:]!r} in {self.text!r}")
            if entry[1] not in names:
                raise ArgumentError(f"in {self.text!r}: {unknown('size', entry[1], names)}")
            self[entry[1]], at = integer(entry[2]), entry.end()

    def __missing__(self, name: str) -> int:
        if name not in _DEFAULTS:
            raise ArgumentError(f"{self.text!r} does not give {name}")
        return _DEFAULTS[name]

    def drop_unset(self) -> None:
        """To benchdnn, an extent of 0 is not given, and a dim with no extents, padding or stride is absent."""
        for dim in "dhw":
            is_absent = all(self.get(part + dim, 0) == 0 for part in "iokp") and self.get("s" + dim, 1) == 1
            for part in "iokdps" if is_absent else "o" * (self.get("o" + dim) == 0):
                self.pop(part + dim, None)

    @property
    def spatial(self) -> str:
        """The letters of the spatial dims, such as "hw". A height alone gives a square, "hh", and a depth a cube."""
        given = "".join(dim for dim in "dhw" if any(part + dim in self for part in "iokspd"))
        if given in ("dh", "dw"):
            raise ArgumentError(f"{self.text!r} gives a depth, so it needs both height and width or neither")
        return {"d": "ddd", "h": "hh"}.get(given, given)

    @property
    def image(self) -> Dims:
        return self["mb"], self["ic"], *[self["i" + dim] for dim in self.spatial]


class Geometry(NamedTuple):
    """Each has an entry for each spatial dim. Dilation counts from 1."""

    outputs: Dims
    kernel: Dims
    stride: Dims
    dilation: Dims
    before: Dims
    needed: Dims
    """The trailing padding that the last window reaches to; negative if it stops short of the end."""


def geometry(sizes: Sizes, transposed: bool = False) -> Geometry:
    """A missing output size follows from the padding, and missing padding from the output size."""
    found = []
    for dim in sizes.spatial or "h":
        size, kernel, stride = sizes["i" + dim], sizes["k" + dim], sizes.get("s" + dim, 1)
        dilation, before = sizes.get("d" + dim, 0) + 1, sizes.get("p" + dim, 0)
        if stride < 1:
            raise ArgumentError(f"s{dim} must be at least 1, not {stride}")
        reach = (kernel - 1) * dilation + 1
        room = size + 2 * before - reach
        steps = 0 if -stride < room < 0 else room // stride  # benchdnn's division rounds towards zero
        fitting = (size - 1) * stride + reach - 2 * before if transposed else steps + 1
        if "o" + dim not in sizes and fitting < 1:
            raise ArgumentError(f"in {sizes.text!r} the kernel and the padding leave no output")
        outputs = sizes.get("o" + dim, fitting)
        windows, covered = (size, outputs) if transposed else (outputs, size)
        total = (windows - 1) * stride + reach - covered
        before = sizes.get("p" + dim, int(total / 2))
        found.append((outputs, kernel, stride, dilation, before, total - before))
    return Geometry(*zip(*found))
