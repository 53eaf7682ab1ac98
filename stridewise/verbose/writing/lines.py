"""A problem as the fields of a verbose line. docs/dispatch.md describes the format."""

from ...primitives.primitive import PRIMITIVES
from ...primitives.problem import Problem
from .attributes import attributes
from .words import descriptor


def logged_name(primitive: str) -> str:
    return PRIMITIVES[primitive].logged_name


def fields(problem: Problem, implementation: str, fpmath: str, copied: tuple[str, ...] = ()) -> str:
    """From the engine to the problem descriptor. `copied` names the tensors that went through a temporary."""
    primitive = PRIMITIVES[problem.primitive]
    own = primitive.log(problem)
    descriptors = " ".join([*own.inputs, descriptor("dst", problem.dst)])
    propagation = "forward_inference" if primitive.propagates else "undef"
    fpmath = "bf16" if problem.allows_int8 else fpmath  # so that a replay has the same candidates
    mode = [f"attr-fpmath:{fpmath}"] * bool(primitive.multiply_adds and fpmath != "strict")
    extras = " ".join(mode + attributes(problem, own.attributes) + [f"attr-copy:{'+'.join(copied)}"] * bool(copied))
    head = ["cpu", primitive.logged_name, implementation, propagation]
    return ",".join([*head, descriptors, extras, own.auxiliary, own.sizes])
