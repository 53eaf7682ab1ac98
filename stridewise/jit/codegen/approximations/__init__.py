"""Transcendental functions on vectors of float32 or float64. docs/numerics.md gives their measured errors.

A lane's result never depends on the other lanes. Nothing here calls the C library.
"""

from collections.abc import Callable

from ..values import Value
from . import activations, angles, complex_plane, exponentials, gaussian, logarithms, powers, trigonometric
from .exponentials import exp_of_negative as exp_of_negative
from .logarithms import log as log

# fmt: off
_ALL: tuple[Callable[..., Value], ...] = (
    exponentials.exp, exponentials.exp2, exponentials.expm1, exponentials.sinh, exponentials.cosh, exponentials.tanh,
    logarithms.log, logarithms.log2, logarithms.log10, logarithms.log1p,
    logarithms.arcsinh, logarithms.arccosh, logarithms.arctanh,
    trigonometric.sin, trigonometric.cos, trigonometric.tan,
    angles.arcsin, angles.arccos, angles.arctan, angles.arctan2,
    powers.power, powers.cbrt, powers.hypot,
    gaussian.erf, gaussian.gelu,
    activations.sigmoid, activations.elu, activations.softplus, activations.logaddexp, activations.silu,
    activations.mish, activations.gelu_tanh,
)
# fmt: on
FUNCTIONS = {function.__name__: function for function in _ALL}
"""Each takes a `Builder`, the step's arguments and then its parameters."""
COMPLEX_FUNCTIONS = complex_plane.FUNCTIONS
