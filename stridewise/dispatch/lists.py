"""The implementations of each primitive, best first, and the patterns that narrow the lists."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..jit import attention, conv, elementwise, matmul, pooling, portable, statistics
from ..jit.algorithm import Algorithm
from ..jit.contraction.arithmetic import uses_extension
from ..jit.isa import BASELINE, VECTOR_ISAS, Isa
from ..primitives.errors import ConfigError, unknown
from ..primitives.layout import zero_stride_dim
from ..primitives.problem import Problem
from ..reference import Liberties
from ..verbose.writing.lines import PRIMITIVE_NAMES


@dataclass(frozen=True, eq=False)
class Implementation:
    name: str
    algorithm: Algorithm | None = None
    """None for the reference."""
    isa: Isa = BASELINE

    @property
    def liberties(self) -> Liberties:
        """x86's dot product of bfloat16 has no mode that keeps subnormals."""
        return Liberties(self.algorithm.window_tolerance if self.algorithm else 0, "avx512bf16" in self.isa.features)

    def decline(self, problem: Problem) -> str | None:
        """Why it cannot run the problem, if it cannot."""
        if self.algorithm is None:
            return None
        for role, desc in zip(problem.roles, problem.inputs):
            if (dim := zero_stride_dim(desc)) is not None:
                return f"zero stride on dim {dim} of {role}"
        if self.isa.extends_for and not uses_extension(problem, self.isa):
            return f"not a product of {' or '.join(self.isa.extends_for)}"
        return self.algorithm.decline(problem, self.isa)


def _list(*vector: Algorithm, loops: Algorithm | None = None) -> tuple[Implementation, ...]:
    """By ISA and then by algorithm. One that can use an ISA's extensions tries those first."""
    kernels = [
        Implementation(f"jit:{algorithm.name}:{isa.name}", algorithm, isa)
        for base in VECTOR_ISAS
        if not base.extends_for
        for algorithm in vector
        for isa in VECTOR_ISAS
        if isa is base or (algorithm.dot_products and isa.name.startswith(base.name))
    ]
    return (*kernels, *[Implementation("jit:numba", loops)] * bool(loops), Implementation("ref:any"))


LISTS = {
    "binary": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "matmul": _list(matmul.DEQUANT, matmul.GEMM, loops=portable.MATMUL),
    "conv": _list(conv.DEPTHWISE, conv.PLANAR, conv.POINTWISE, conv.WINOGRAD, conv.DIRECT, loops=portable.CONV),
    "eltwise": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "where": _list(elementwise.WHERE),
    "reorder": _list(elementwise.UNI, loops=portable.ELEMENTWISE),
    "softmax": _list(statistics.SOFTMAX),
    "layer_norm": _list(statistics.LAYER_NORM),
    "group_norm": _list(statistics.GROUP_NORM),
    "batch_norm": _list(elementwise.BATCH_NORM),
    "pooling": _list(pooling.UNI),
    "reduce": _list(statistics.REDUCE),
    "conv_transpose": _list(conv.TRANSPOSED),
    "attention": _list(attention.FLASH),
}
"""For every CPU. An implementation joins the test battery by being here."""

_ALIASES = {logged: name for name, logged in PRIMITIVE_NAMES.items()} | {
    "gemm": "matmul",
    "log_softmax": "softmax",
    "rms_norm": "layer_norm",
    "max_pool": "pooling",
    "avg_pool": "pooling",
}


def primitive_named(word: object, source: str) -> str:
    name = str(word).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in LISTS:
        raise ConfigError(f"{source}: {unknown('primitive', word, [*LISTS, *_ALIASES])}")
    return name


def _matches(pattern: str, implementation: Implementation) -> bool:
    return fnmatchcase(implementation.name, pattern) or fnmatchcase(implementation.name, pattern + ":*")


class Narrowing(NamedTuple):
    """One primitive's share of a setting such as "jit:direct,ref" or "-jit:winograd"."""

    allowed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    setting: str = ""

    def apply(self, implementations: tuple[Implementation, ...]) -> list[Implementation]:
        ordered = [each for pattern in self.allowed or "*" for each in implementations if _matches(pattern, each)]
        return [each for each in dict.fromkeys(ordered) if not any(_matches(p, each) for p in self.removed)]


def parse_patterns(text: str, primitives: Iterable[str], source: str) -> dict[str, Narrowing]:
    """What a comma list of patterns means for each of `primitives`."""
    lists = {primitive: LISTS[primitive] for primitive in primitives}
    everything = [each for implementations in lists.values() for each in implementations]
    allowed: list[str] = []
    removed: list[str] = []
    for word in filter(None, map(str.strip, text.lower().split(","))):
        pattern = word.removeprefix("-").strip()
        if not any(_matches(pattern, each) for each in everything):
            names = dict.fromkeys(each.name for each in everything)
            raise ConfigError(f"{source}: {unknown('implementation', pattern, names)}")
        (removed if word.startswith("-") else allowed).append(pattern)
    setting = f"{source}={text.strip()}"
    return {
        primitive: Narrowing(tuple(p for p in allowed if any(_matches(p, i) for i in own)), tuple(removed), setting)
        for primitive, own in lists.items()
    }
