"""Dispatches a call without running or compiling anything."""

from .._guard import importing
from ..primitives.formulate import formulate
from . import open_dims
from .arguments import Call, read_call
from .execution import ErrorsLogged
from .folding import folding_of
from .selection import Explanation, select
from .settings import current


def explain_call(call: Call) -> Explanation:
    settings = current()
    with ErrorsLogged(call.definition.primitive.name, settings):
        signature = open_dims.example_of(read_call(call, descriptors_allowed=True)[0])
        signature = folding_of(signature, settings.zero_strides).signature(signature)
        problem, _ = formulate(signature)
        implementation, declined = select(signature, problem, settings)

    def print_plan() -> str:
        if implementation.algorithm is None:
            return f"{implementation.name} runs in Python, and has no plan"
        with importing("stridewise.jit.printing"):
            from ..jit.printing import printed
        return printed(implementation.plan(problem, settings.threads), problem.roles)

    explanation = Explanation(implementation.name, declined)
    vars(explanation)["_print_plan"] = print_plan  # not a field, which `dataclasses.asdict` would show
    return explanation
