"""The implementations of each primitive, best first, and the patterns that narrow the lists."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..jit import conv, elementwise, matmul, portable
from ..jit.algorithm import Algorithm
from ..jit.isa import BASELINE, VECTOR_ISAS, Isa
from ..primitives.errors import ConfigError, unknown
from ..primitives.layout import zero_stride_dim
from ..primitives.operations import BINARY
from ..primitives.problem import Problem
from ..verbose.lines import PRIMITIVE_NAMES


@dataclass(frozen=True, eq=False)
class Implementation:
    name: str
    algorithm: Algorithm | None = None
    """None for the reference."""
    isa: Isa = BASELINE

    @property
    def window_tolerance(self) -> float:
        return self.algorithm.window_tolerance if self.algorithm else 0

    def decline(self, problem: Problem) -> str | None:
        """Why it cannot run the problem, if it cannot."""
        if self.algorithm is None:
            return None
        for role, desc in zip(problem.roles, problem.inputs):
            if (dim := zero_stride_dim(desc)) is not None:
                return f"zero stride on dim {dim} of {role}"
        return _awaiting_kernels(problem) or self.algorithm.decline(problem, self.isa)


_STEPS_WITH_KERNELS = {
    *BINARY,
    "relu",
    "clip",
    "sigmoid",
    "tanh",
    "gelu",
    "gelu_tanh",
    "scale",
    "add_scaled",
    "convert",
}


def _awaiting_kernels(problem: Problem) -> str | None:
    """What the reference runs and no JIT implementation does yet."""
    if any(problem.quantization):
        return "quantized operands"
    return next((f"no kernel for {step.op}" for step in problem.steps if step.op not in _STEPS_WITH_KERNELS), None)


def _list(vector: list[Algorithm], loops: Algorithm) -> tuple[Implementation, ...]:
    kernels = [Implementation(f"jit:{each.name}:{isa.name}", each, isa) for isa in VECTOR_ISAS for each in vector]
    return (*kernels, Implementation("jit:numba", loops), Implementation("ref:any"))


LISTS = {
    "binary": _list([elementwise.UNI], portable.BINARY),
    "matmul": _list([matmul.GEMM], portable.MATMUL),
    "conv": _list([conv.DEPTHWISE, conv.PLANAR, conv.POINTWISE, conv.WINOGRAD, conv.DIRECT], portable.CONV),
    "eltwise": (Implementation("ref:any"),),
    "where": (Implementation("ref:any"),),
    "reorder": (Implementation("ref:any"),),
    "softmax": (Implementation("ref:any"),),
    "layer_norm": (Implementation("ref:any"),),
    "group_norm": (Implementation("ref:any"),),
    "batch_norm": (Implementation("ref:any"),),
    "pooling": (Implementation("ref:any"),),
    "reduce": (Implementation("ref:any"),),
    "conv_transpose": (Implementation("ref:any"),),
    "attention": (Implementation("ref:any"),),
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
