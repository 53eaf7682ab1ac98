"""The functions that a recurrence's gates can have, each as steps on one value."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from .attributes import Json
from .dtypes import DType
from .errors import ArgumentError, AttributeTypeError, unknown
from .problem import Step

DEFAULT_PARAMETERS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("sigmoid", "tanh", "relu", "softplus", "softsign"), ()),
    "leaky_relu": (0.01,),
    "elu": (1.0,),
    "thresholded_relu": (1.0,),
    "hardsigmoid": (1 / 6, 0.5),
    "affine": (1.0, 0.0),
    "scaled_tanh": (1.0, 1.0),
}
"""By name: alpha and beta, as far as it takes them."""


class Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()

    def __str__(self) -> str:
        return ":".join([self.name, *[repr(float(each)).replace("e+", "e") for each in self.parameters]])

    def steps(self, dtype: DType, clip: float | None = None) -> tuple[Step, ...]:
        """With `clip`, its argument is first brought within that distance of 0."""

        def step(op: str, *parameters: float, reads: tuple[int, ...] = (1,)) -> Step:
            return Step(op, dtype, parameters=parameters, reads=reads)

        composed: dict[str, Callable[..., list[Step]]] = {
            "affine": lambda alpha, beta: [step("scale", alpha), step("shift", beta)],
            "scaled_tanh": lambda alpha, beta: [step("scale", beta), step("tanh"), step("scale", alpha)],
            "softsign": lambda: [step("abs"), step("shift", 1), step("divide", reads=(3, 1))],
            "thresholded_relu": lambda alpha: [
                step("number", alpha, reads=()),
                step("greater", reads=(2, 1)),
                step("number", 0, reads=()),
                step("select", reads=(2, 4, 1)),
            ],
        }
        own = composed[self.name](*self.parameters) if self.name in composed else [step(self.name, *self.parameters)]
        return tuple(own if clip is None else [step("clip", -clip, clip), *own])


@lru_cache(maxsize=256)
def read_activations(text: str) -> tuple[Activation, ...]:
    """From a text such as "hardsigmoid:0.2:0.5+tanh"."""
    found = []
    for entry in re.split(r"(?<![0-9]e)\+", text.lower()):
        name, *words = entry.strip().split(":")
        if name not in DEFAULT_PARAMETERS:
            raise ArgumentError(unknown("activation", name, DEFAULT_PARAMETERS))
        defaults = DEFAULT_PARAMETERS[name]
        try:
            given = [float(word) + 0.0 for word in words]
        except ValueError:
            given = [math.nan]
        if len(given) > len(defaults) or not all(map(math.isfinite, given)):
            raise ArgumentError(f"the activation {name} takes up to {len(defaults)} finite numbers, not {entry!r}")
        found.append(Activation(name, (*given, *defaults[len(given) :])))
    return tuple(found)


class Activations:
    """The type of an attribute that lists some."""

    name = "activations"

    def parse(self, value: Any, argument: str) -> str:
        if not isinstance(value, str):
            raise AttributeTypeError(f'{argument} must be a text such as "hardsigmoid:0.2:0.5+tanh", not {value!r}')
        return "+".join(map(str, read_activations(value)))

    def allowed(self) -> Json:
        return {"type": "string"}
