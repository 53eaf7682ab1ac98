"""One problem of benchdnn's on its way to a log record: a descriptor, and one value for each option."""

import re
from collections.abc import Mapping, Sequence

from ....primitives.errors import ArgumentError
from ....primitives.memory import Dims
from ....primitives.primitive import BenchdnnDriver
from ...writing import words
from .. import fusions, spelling
from ..records import LogRecord
from ..sizes import Sizes
from ..spelling import ANY
from . import attributes
from .tags import logged_tag

DIRECTIONS = {"fwd_i": "forward_inference", "fwd_b": "forward_inference", "fwd_d": "forward_training"}
DIRECTIONS |= {
    "bwd_d": "backward_data",
    "bwd_w": "backward_weights",
    "bwd_wb": "backward_weights",
    "bwd_dw": "backward",
}


class BenchdnnCase:
    """A driver's `complete` may change any of the attributes. `record` then applies the options that all share."""

    def __init__(self, driver: BenchdnnDriver, given: Mapping[str, str], sizes: str) -> None:
        self.driver, self.given, self.sizes = driver, given, sizes
        self.options = {name: value for options in (driver.options, given) for name, value in options.items() if value}
        """Those given, over the driver's defaults. An option that has neither is absent."""
        self.inputs = driver.inputs.split()
        """Their names in the log."""
        self.ranks: dict[str, int] = {}
        """By argument, where it is not that of the first shape."""
        self.extra_descriptors: list[str] = []
        self.auxiliary: dict[str, object] = {}
        self.attributes: dict[str, object] = {}
        """Without their "attr-"."""
        self.policies: dict[str, dict[str, int]] = {}
        """By argument, or under "binary" for post-ops: the masks of the policies that it gives its own meaning."""
        self.notes: list[str] = []
        """Each says how what will run differs from what benchdnn would run."""

    def algorithm(self, prefix: str) -> str:
        """That of --alg, with the prefix that it has in the log."""
        return prefix + self.options["alg"].lower().removeprefix(prefix)

    def shapes(self) -> list[Dims]:
        return [*map(spelling.dims, self.sizes.split(":"))]

    def set_shapes(self, shapes: Sequence[Dims]) -> None:
        self.sizes = ":".join(map(words.dims, shapes))

    def fit_shapes(self, *counts: int) -> list[Dims]:
        """Checks their number, appends dims of size 1 to those shorter than the first, and applies any --mb."""
        first, *others = self.shapes()
        if len(others) + 1 not in counts:
            raise ArgumentError(
                f"{self.driver.name} needs {counts[0]} shape{'s' * (counts[0] > 1)}, not {self.sizes!r}"
            )
        shapes = [(self._batch() or first[0], *first[1:]), *[each + (1,) * (len(first) - len(each)) for each in others]]
        self.set_shapes(shapes)
        return shapes

    def fit_named_sizes(self, names: Sequence[str]) -> Sizes:
        """For a descriptor such as mb1ic8ih4. Applies any --mb, and gives every tensor the rank of the image."""
        sizes = Sizes(self.sizes, names)
        sizes.drop_unset()
        if self._batch():
            sizes["mb"] = self._batch()
        self.sizes = "".join(f"{name}{size}" for name, size in sizes.items())
        self.ranks = dict.fromkeys([*self.inputs, "dst"], 2 + len(sizes.spatial))
        return sizes

    def _batch(self) -> int:
        return spelling.integer(self.options.get("mb", "0"))

    def add_tensor(self, argument: str, type_word: str, mask: int | str | None = None, tag: str = "abx") -> None:
        """One besides the inputs and the result."""
        descriptor = f"{argument}:{type_word}::blocked:{logged_tag(tag, self._rank('dst'))}::f0"
        self.extra_descriptors.append(descriptor if mask is None else f"{descriptor}_mask{mask}")

    def add_bias(self, mask: str | None = None) -> None:
        """If --bia-dt or --dir=FWD_B asks for one."""
        type_word = self.options.get("bia-dt", "undef")
        if "bia-dt" not in self.options and self.options.get("dir", "").lower() == "fwd_b":
            type_word = "f64" if self.types()[1].lower() in ("f64", "float64") else "f32"
        self.add_tensor("bia", type_word, mask)

    def _spread(self, option: str, count: int, default: str = "") -> list[str]:
        """An entry for each tensor, from that many or from one for all."""
        entries = self.options.get(option, default).split(":")
        if len(entries) not in (1, count):
            raise ArgumentError(f"--{option}={':'.join(entries)} must have one entry or {count}")
        return entries * (count // len(entries))

    def types(self) -> list[str]:
        """Those of the inputs and the result."""
        configured = ":".join(re.findall(r"(?i)(?:bf|[fsu])[0-9]+", self.options.get("cfg", "f32")))
        *sources, result = self._spread("dt", len(self.inputs) + 1, configured)
        sources = self._spread("sdt", len(sources)) if "sdt" in self.options else sources
        return [*sources, self.options.get("ddt", result)]

    def tags(self) -> list[str]:
        """Those of the inputs and the result. --stag lists the inputs that have no option such as --wtag."""
        *sources, result = self._spread("tag", len(self.inputs) + 1, self.driver.tag)
        own = [f"{argument[0]}tag" for argument in self.inputs]
        if "stag" in self.options:
            listed = iter(self._spread("stag", sum(option not in self.driver.options for option in own)))
            sources = [tag if option in self.driver.options else next(listed) for option, tag in zip(own, sources)]
        for slot, option in enumerate(own):
            if option in self.driver.options:
                sources[slot] = self.options.get(option, sources[slot])
        if self.driver.tag == ANY:
            return [*sources, self.options.get("dtag", result)]
        # Here oneDNN lays out like the first input whatever is left to it.
        result = self.options.get("dtag", result if ":" in self.options.get("tag", "") else ANY)
        return [sources[0] if tag.lower() in (ANY, "undef") else tag for tag in (*sources, result)]

    def _rank(self, argument: str) -> int:
        return self.ranks.get(argument) or len(spelling.dims(self.sizes.partition(":")[0]))

    def _descriptors(self) -> list[str]:
        arguments, found = [*self.inputs, "dst"], []
        all_strides = self._spread("strides", len(arguments))
        for argument, type_word, tag, strides in zip(arguments, self.types(), self.tags(), all_strides):
            letters = "" if strides else logged_tag(tag, self._rank(argument))
            found.append(f"{argument}:{type_word}::blocked:{letters}:{strides}:f0")
        return found + self.extra_descriptors

    def note_default_parameters(self, algorithm: str) -> None:
        """For an element-wise algorithm that is given no alpha or beta, and so gets those of our function."""
        if fusions.meaning(algorithm, (0, 0)) != fusions.meaning(algorithm, ()):
            self.notes.append(f"{algorithm} has the alpha and beta of our function, where benchdnn's default is 0")

    def _attributes(self) -> str:
        post_ops = attributes.post_ops(self.options.get("attr-post-ops", ""), self.policies, self._rank("dst"))
        for entry in post_ops:
            if entry in fusions.UNARY_ALGORITHMS:
                self.note_default_parameters(entry)
        entries = {"post-ops": post_ops}
        for name, default_type in (("scales", "f32"), ("zero-points", "s32")):
            entries[name] = attributes.quantization(self.options.get(f"attr-{name}", ""), self.policies, default_type)
        found = {name: "+".join(each) for name, each in entries.items() if each} | self.attributes
        return " ".join(f"attr-{name}:{value}" for name, value in found.items())

    def record(self) -> LogRecord:
        if self.driver.complete:
            self.driver.complete(self)
        return LogRecord(
            ours=False,
            engine="cpu",
            primitive=self.driver.logged_name,
            implementation="",
            propagation=spelling.lookup("direction", self.options.get("dir", "fwd_i"), DIRECTIONS),
            descriptors=" ".join(self._descriptors()),
            attributes=self._attributes(),
            auxiliary=" ".join(f"{name}:{value}" for name, value in self.auxiliary.items()),
            sizes=self.sizes,
        )
