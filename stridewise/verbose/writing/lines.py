"""A problem as the fields of a verbose line. docs/dispatch.md describes the format."""

from collections.abc import Sequence

from ...primitives.primitive import PRIMITIVES
from ...primitives.problem import Problem
from .attributes import attributes
from .words import descriptor


def logged_name(primitive: str) -> str:
    return PRIMITIVES[primitive].logged_name


def fields(
    problem: Problem, implementation: str, fpmath: str, *, copied: Sequence[str] = (), folded: Sequence[str] = ()
) -> str:
    """From the engine to the problem descriptor.

    `copied` names the tensors that went through a temporary, and `folded` those that were rid of zero strides.
    """
    primitive = PRIMITIVES[problem.primitive]
    own = primitive.log(problem)
    descriptors = " ".join([*own.inputs, own.result or descriptor(primitive.result_role, problem.dst)])
    fpmath = "bf16" if problem.allows_int8 else fpmath  # so that a replay has the same candidates
    mode = [f"attr-fpmath:{fpmath}"] * bool(primitive.multiply_adds and fpmath != "strict")
    changed = [f"attr-{word}:{'+'.join(roles)}" for word, roles in (("fold", folded), ("copy", copied)) if roles]
    extras = " ".join(mode + attributes(problem, own.attributes) + changed)
    head = ["cpu", primitive.logged_name, implementation, primitive.propagation]
    return ",".join([*head, descriptors, extras, own.auxiliary, own.sizes])
