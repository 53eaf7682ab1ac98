"""The element-wise operations. An entry makes a public function, a post-op, a graph node and their words in the log.

A new one also needs its meaning in `reference/steps.py` and its vector code in `jit/codegen/operations.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .attributes import Attribute, Bound, Finite, OneOf
from .dtypes import ANY, BITS, NUMERIC, REAL


class Operation(NamedTuple):
    name: str
    logged: str
    """oneDNN's word for it, or one like those if oneDNN lacks it."""
    doc: str = ""
    """A binary operation needs none, as it is NumPy's function of the same name."""
    typed_like: np.ufunc = np.exp
    """The ufunc whose type rules it follows."""
    kinds: str = REAL
    """Those of the dtypes that it takes."""
    parameters: tuple[Attribute, ...] = ()
    logged_parameters: tuple[float, ...] = ()
    """The alpha and beta that make oneDNN's more general operation into this one."""
    cheap: bool = False
    """Whether it takes only an instruction or two, so that memory sets its speed."""
    needs_positive: bool = False
    """Whether generated values must be positive for its result to be defined."""


def _table(*operations: Operation) -> dict[str, Operation]:
    return {operation.name: operation for operation in operations}


def _binary(name: str, logged: str = "", cheap: bool = True, kinds: str = ANY, **others: Any) -> Operation:
    return Operation(name, f"binary_{logged or name}", typed_like=getattr(np, name), kinds=kinds, cheap=cheap, **others)


def _ufuncs(names: str, kinds: str, cheap: bool = False) -> list[Operation]:
    """Unary operations that are NumPy's functions of the same names."""
    return [
        Operation(name, f"eltwise_{name}", f"`numpy.{name}(x)`.", getattr(np, name), kinds, cheap=cheap)
        for name in names.split()
    ]


def _number(name: str, default: float) -> Attribute:
    return Attribute(name, Finite(), default)


COMPARISONS = _table(
    _binary("equal", "eq"),
    _binary("not_equal", "ne"),
    _binary("less", "lt"),
    _binary("less_equal", "le"),
    _binary("greater", "gt"),
    _binary("greater_equal", "ge"),
)

BINARY_OPERATIONS = _table(
    _binary("add", "add"),
    _binary("subtract", "sub"),
    _binary("multiply", "mul"),
    _binary("divide", "div", cheap=False),
    _binary("maximum", "max"),
    _binary("minimum", "min"),
    _binary("power", "pow", cheap=False, needs_positive=True),
    *COMPARISONS.values(),
    *[_binary(name, cheap=False, kinds=REAL) for name in ("floor_divide", "remainder", "fmod")],
    *[_binary(name, cheap=False, kinds=REAL) for name in ("arctan2", "hypot", "logaddexp")],
    _binary("copysign", kinds=REAL),
    *map(_binary, ("fmax", "fmin", "logical_and", "logical_or", "logical_xor")),
    *[_binary(name, kinds=BITS) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")],
)

UNARY_OPERATIONS = _table(
    Operation("relu", "eltwise_relu", "`maximum(x, 0)`. NaN stays NaN.", typed_like=np.absolute, cheap=True),
    Operation(
        "leaky_relu",
        "eltwise_relu",
        "`alpha * x` where x is negative, else x.",
        parameters=(_number("alpha", 0.01),),
        cheap=True,
    ),
    Operation(
        "prelu",
        "prelu",
        "`slope * x` where x is negative, else x. `slope` broadcasts to x as in NumPy, and never changes the type.",
        cheap=True,
    ),
    Operation(
        "elu", "eltwise_elu", "`alpha * (exp(x) - 1)` where x is negative, else x.", parameters=(_number("alpha", 1.0),)
    ),
    Operation(
        "clip",
        "eltwise_clip",
        "`minimum(maximum(x, low), high)`. None leaves a side open.",
        typed_like=np.absolute,
        parameters=(Attribute("low", Bound(), type_from=("x",)), Attribute("high", Bound(), type_from=("x",))),
        cheap=True,
    ),
    Operation("sigmoid", "eltwise_logistic", "`1 / (1 + exp(-x))`."),
    Operation("tanh", "eltwise_tanh", "The hyperbolic tangent.", typed_like=np.tanh, kinds=ANY),
    Operation(
        "gelu",
        "eltwise_gelu_erf",
        'x times its standard normal CDF, or times the "tanh" approximation of that.',
        parameters=(Attribute("approximate", OneOf(["none", "tanh"]), "none"),),
    ),
    Operation("gelu_tanh", "eltwise_gelu_tanh"),  # a form of gelu, with no function of its own
    # For graphs alone. Without it, a post-op's float would promote bytes to float64, as a Python float does.
    Operation("to_float32", "eltwise_to_f32", cheap=True),
    Operation("silu", "eltwise_swish", "`x * sigmoid(x)`.", logged_parameters=(1,)),
    Operation(
        "hardsigmoid",
        "eltwise_hardsigmoid",
        "`clip(alpha * x + beta, 0, 1)`.",
        parameters=(_number("alpha", 1 / 6), _number("beta", 0.5)),
    ),
    Operation("hardswish", "eltwise_hardswish", "`x * clip(x / 6 + 0.5, 0, 1)`.", logged_parameters=(1 / 6, 0.5)),
    Operation("softplus", "eltwise_soft_relu", "`log(1 + exp(x))`.", logged_parameters=(1,)),
    Operation("mish", "eltwise_mish", "`x * tanh(softplus(x))`."),
    Operation("exp", "eltwise_exp", "The exponential.", kinds=ANY),
    Operation("log", "eltwise_log", "The natural logarithm.", kinds=ANY),
    Operation("erf", "eltwise_erf", "The error function."),
    Operation("sqrt", "eltwise_sqrt", "The square root.", kinds=ANY),
    Operation(
        "reciprocal", "eltwise_pow", "`1 / x`, in floats even for integers.", kinds=ANY, logged_parameters=(1, -1)
    ),
    Operation("abs", "eltwise_abs", "The absolute value.", typed_like=np.absolute, kinds=ANY, cheap=True),
    Operation(
        "negative",
        "eltwise_linear",
        "`-x`.",
        typed_like=np.negative,
        kinds=NUMERIC,
        logged_parameters=(-1,),
        cheap=True,
    ),
    Operation(
        "round", "eltwise_round", "To the nearest integer, half to even.", typed_like=np.rint, kinds=ANY, cheap=True
    ),
    *_ufuncs("exp2 expm1 log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh", ANY),
    *_ufuncs("cbrt", REAL),
    *_ufuncs("floor ceil trunc signbit", REAL, cheap=True),
    *_ufuncs("square conjugate isnan isinf isfinite logical_not", ANY, cheap=True),
    Operation("real", "eltwise_real", "A copy of `x.real`.", typed_like=np.absolute, kinds=ANY, cheap=True),
    Operation("imag", "eltwise_imag", "A copy of `x.imag`.", typed_like=np.absolute, kinds=ANY, cheap=True),
    *_ufuncs("sign", NUMERIC, cheap=True),
    *_ufuncs("invert", BITS, cheap=True),
)
"""Those whose type depends on the running value alone. One of them, prelu, also reads a tensor."""

OPERATIONS = BINARY_OPERATIONS | UNARY_OPERATIONS
LOGICAL = "logical_and", "logical_or", "logical_xor", "logical_not"
PREDICATES = frozenset([*COMPARISONS, *LOGICAL, "isnan", "isinf", "isfinite", "signbit"])
"""The operations whose result is a bool."""
POSITION_FOLDS = "argmax", "argmin"
"""The reductions whose result is an index."""
WITH_TENSOR = frozenset([*BINARY_OPERATIONS, "prelu"])

IRREGULAR_ALGORITHMS: dict[str, Callable[..., tuple[Any, ...] | None]] = {
    "eltwise_relu": lambda alpha=0, _=0: ("leaky_relu", alpha) if alpha else ("relu",),
    "eltwise_leaky_relu": lambda alpha=0, _=0: ("leaky_relu", alpha),
    "eltwise_clip": lambda low=None, high=None: ("clip", low, high),
    "eltwise_clip_v2": lambda low=None, high=None: ("clip", low, high),
    "eltwise_bounded_relu": lambda high=0, _=0: ("clip", 0, high),
    "eltwise_gelu_erf": lambda *_: ("gelu", "none"),
    "eltwise_gelu_tanh": lambda *_: ("gelu", "tanh"),
    "eltwise_gelu": lambda *_: ("gelu", "tanh"),
    "eltwise_linear": lambda alpha=-1, beta=0: ("negative",) if (alpha, beta) == (-1, 0) else None,
}
"""The algorithms in logs that are not simply the operation with that `logged` word, with alpha and beta as its
parameters. Each takes both of those or neither, and gives our function and its parameters, or None if we have none."""
