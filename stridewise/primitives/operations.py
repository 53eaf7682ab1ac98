"""The element-wise operations, which serve both as primitives and as post-ops."""

from typing import NamedTuple

import numpy as np

from .dtypes import ANY, NUMERIC, REAL


class Operation(NamedTuple):
    name: str
    logged: str
    """oneDNN's word for it."""
    typed_like: np.ufunc
    """The ufunc whose type rules it follows."""
    kinds: str = ANY
    """Those of the dtypes that it takes."""
    logged_parameters: tuple[float, ...] = ()
    """The alpha and beta that make oneDNN's more general operation into this one."""


def _table(*operations: Operation) -> dict[str, Operation]:
    return {operation.name: operation for operation in operations}


COMPARISONS = _table(
    Operation("equal", "binary_eq", np.equal),
    Operation("not_equal", "binary_ne", np.not_equal),
    Operation("less", "binary_lt", np.less),
    Operation("less_equal", "binary_le", np.less_equal),
    Operation("greater", "binary_gt", np.greater),
    Operation("greater_equal", "binary_ge", np.greater_equal),
)

BINARY = _table(
    Operation("add", "binary_add", np.add),
    Operation("subtract", "binary_sub", np.subtract),
    Operation("multiply", "binary_mul", np.multiply),
    Operation("divide", "binary_div", np.divide),
    Operation("maximum", "binary_max", np.maximum),
    Operation("minimum", "binary_min", np.minimum),
    Operation("power", "binary_pow", np.power),
    *COMPARISONS.values(),
)

UNARY = _table(
    Operation("relu", "eltwise_relu", np.absolute, REAL),
    Operation("leaky_relu", "eltwise_relu", np.exp, REAL),
    Operation("prelu", "prelu", np.exp, REAL),
    Operation("elu", "eltwise_elu", np.exp, REAL),
    Operation("clip", "eltwise_clip", np.absolute, REAL),
    Operation("sigmoid", "eltwise_logistic", np.exp, REAL),
    Operation("tanh", "eltwise_tanh", np.tanh),
    Operation("gelu", "eltwise_gelu_erf", np.exp, REAL),
    Operation("gelu_tanh", "eltwise_gelu_tanh", np.exp, REAL),
    Operation("silu", "eltwise_swish", np.exp, REAL, logged_parameters=(1,)),
    Operation("hardsigmoid", "eltwise_hardsigmoid", np.exp, REAL),
    Operation("hardswish", "eltwise_hardswish", np.exp, REAL, logged_parameters=(1 / 6, 0.5)),
    Operation("softplus", "eltwise_soft_relu", np.exp, REAL, logged_parameters=(1,)),
    Operation("mish", "eltwise_mish", np.exp, REAL),
    Operation("exp", "eltwise_exp", np.exp),
    Operation("log", "eltwise_log", np.exp),
    Operation("erf", "eltwise_erf", np.exp, REAL),
    Operation("sqrt", "eltwise_sqrt", np.exp),
    Operation("reciprocal", "eltwise_pow", np.exp, logged_parameters=(1, -1)),
    Operation("abs", "eltwise_abs", np.absolute),
    Operation("negative", "eltwise_linear", np.negative, NUMERIC, logged_parameters=(-1,)),
    Operation("round", "eltwise_round", np.rint),
)
"""Those whose type depends on the running value alone. One of them, prelu, also reads a tensor."""

OPERATIONS = BINARY | UNARY
WITH_TENSOR = frozenset([*BINARY, "prelu"])
