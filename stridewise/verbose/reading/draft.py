"""What the readers of each primitive share: a record's words, and the call that they are building."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ...primitives.definition import Definition, Operand
from ...primitives.errors import ArgumentError, unknown
from ...primitives.layout import broadcast, memory_order
from ...primitives.memory import Dims, MemoryDesc, dense
from ...primitives.primitive import PRIMITIVES
from . import spelling
from .records import LogRecord
from .spelling import Memory

_COMMON_ATTRIBUTES = (
    "scales", "oscale", "zero-points", "post-ops", "post-op-slope", "post-op-strides", "post-op-reverse",
    "quantization-axis", "quantization-strides", "padding-after", "rank", "out-dtype", "out-scale", "out-zero-point",
    "constant", "steps",
    # These change how a problem is run, but not what it is.
    "copy", "fold", "scratchpad", "scratchpad-mode", "fpmath", "fpmath-mode", "acc", "acc-mode", "deterministic",
)  # fmt: skip


def _attributes(field: str) -> dict[str, str]:
    """Also from the older spelling: oscale:2;post_ops:'sum;eltwise_relu;';"""
    field = re.sub(r"'([^']*)'", lambda quoted: quoted[1].strip(";").replace(";", "+"), field)
    found, known = {}, [*_COMMON_ATTRIBUTES, *[name for each in PRIMITIVES.values() for name in each.log_attributes]]
    for word in field.replace(";", " ").split():
        key, _, value = word.partition(":")
        name = key.lower().removeprefix("attr-").replace("_", "-")
        if name not in known:
            raise ArgumentError(unknown("attribute", key, [f"attr-{each}" for each in dict.fromkeys(known)]))
        found[name] = value
    return found


def _with_gradients(memories: dict[str, Memory]) -> dict[str, Memory]:
    """Where a line describes only one of a tensor and its gradient, as oneDNN's mostly do, that stands for both."""
    of_tensors = {f"diff_{name}": each for name, each in memories.items() if not name.startswith("diff")}
    of_gradients = {name.removeprefix("diff_"): each for name, each in memories.items()}
    shared = memories.get("diff") or memories.get("diff_data")
    return of_tensors | of_gradients | (dict.fromkeys(("diff_src", "diff_dst"), shared) if shared else {}) | memories


def common_shape(*shapes: Dims) -> Dims:
    """The shape that they broadcast to. If there is none, any will do: the primitive's rule then raises the error."""
    return functools.reduce(lambda first, second: broadcast(first, second) or first, shapes)


class Draft:
    """A primitive's reader sets `definition`, `tensors`, `out` and `values`. Post-ops and scales are read after it."""

    definition: Definition
    tensors: dict[str, MemoryDesc]
    """By the names that the definition gives them."""
    out: MemoryDesc
    weights_mask: Callable[[int], int] | None = None
    """Converts the mask of the weights' scales from oneDNN's dims to ours, where the two order them differently."""

    def __init__(self, record: LogRecord) -> None:
        self.record, self.attributes = record, _attributes(record.attributes)
        pairs = (word.partition(":")[::2] for word in record.auxiliary.split())
        self.auxiliary = {key.lower(): value for key, value in pairs}
        self.memories = spelling.descriptors(record.descriptors)
        if "data" in self.memories:  # some of oneDNN's primitives describe their source and destination as one
            self.memories = dict.fromkeys(("src", "dst"), self.memories["data"]) | self.memories
        if record.propagation.startswith("backward"):
            self.memories = _with_gradients(self.memories)
        self.constants = set(self.entries("constant"))
        self.values: dict[str, Any] = {}
        """Those of the definition's attributes, where they are not the defaults."""

    def entries(self, attribute: str) -> list[str]:
        """A "+" separates them, unless it is in an exponent."""
        return [each for each in re.split(r"(?<![0-9]e)\+", self.attributes.get(attribute, "")) if each]

    def keyed(self, attribute: str) -> dict[str, list[str]]:
        return {key.lower(): rest for key, *rest in (entry.split(":") for entry in self.entries(attribute))}

    def take_numbers(self, **names: str) -> None:
        """Sets each of the definition's attributes from the line's attribute of the given name, if it has that."""
        found = {name: self.attributes[word] for name, word in names.items() if word in self.attributes}
        self.values |= {name: spelling.number(text) for name, text in found.items()}

    def word(self, key: str) -> str:
        if key not in self.auxiliary:
            raise ArgumentError(f"the auxiliary field has no {key}")
        return self.auxiliary[key].lower()

    def memory(self, argument: str) -> Memory:
        if argument not in self.memories:
            raise ArgumentError(f"there is no descriptor for {argument}")
        return self.memories[argument]

    def desc(self, argument: str, shape: Dims, channels: bool = True) -> MemoryDesc:
        return self.memory(argument).of_shape(shape, channels)

    def set_unary(self, definition: Definition, shape: Dims) -> None:
        """For a function of `x` whose result has its shape."""
        self.definition, self.out = definition, self.desc("dst", shape)
        self.tensors = {"x": self.desc("src", shape)}

    def set_broadcasting(self, definition: Definition, shapes: list[Dims]) -> None:
        """For a function whose result is the broadcast of its tensors."""
        arguments = zip(definition.tensors, ("src", "src1", "src2"), shapes)
        self.definition, self.out = definition, self.desc("dst", common_shape(*shapes))
        self.tensors = {tensor.name: self.desc(argument, shape) for tensor, argument, shape in arguments}

    @property
    def saturates(self) -> bool:
        """Whether the result is stored with rounding and saturation, as oneDNN does whenever it converts."""
        stored, sources = self.out.dtype, [desc.dtype for desc in self.tensors.values()]
        converts = set(sources if stored.kind in "iu" else sources[:1]) != {stored}
        return "out-dtype" in self.attributes or (converts and not self.record.ours)

    def shapes(self, count: int) -> list[Dims]:
        """The first `count` shapes of the problem descriptor. Older lines end with the destination's too."""
        texts = re.split(r"[: ]", self.record.sizes)
        if len(texts) < count:
            raise ArgumentError(f"{self.record.primitive} needs {count} shapes, not {self.record.sizes!r}")
        shapes = [spelling.dims(text) for text in texts[:count]]
        return [()] * count if self.attributes.get("rank") == "0" else shapes

    def operand(self, role: str, desc: MemoryDesc, packed: bool = False) -> Operand:
        memory = self.memories.get(role)
        packed |= role == "wei" and memory is not None and (memory.chosen or memory.blocked)
        if not packed and role not in self.constants:
            return Operand(desc)
        return Operand(dense(desc.shape, desc.dtype, memory_order(desc)), constant=True)  # a constant is a dense copy
