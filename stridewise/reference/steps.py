"""Element-wise operations and the final conversion."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..primitives import dtypes
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError
from ..primitives.problem import Step
from .pieces import wide


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _mapped(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, np.ravel(x).tolist()), np.float64, np.size(x)).reshape(np.shape(x))


def _gated(gate: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """x * gate(x), with its limit of 0 at -inf, where the product would be NaN."""
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1p(z: np.ndarray) -> np.ndarray:
    """For a complex number NumPy takes the logarithm of |1 + z|, which loses a small real part and can overflow."""
    result = np.array(np.log1p(z))
    if z.dtype.kind == "c":
        result.real = np.where(np.abs(z) < 0.5, np.log1p(z.real * (z.real + 2) + z.imag**2) / 2, np.log(z + 1).real)
    return result


def _leaky(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


_UFUNCS = (
    np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.logaddexp, np.cbrt, np.hypot,
    np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2,
    np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh,
)  # fmt: skip
APPROXIMATED: dict[str, Callable[..., np.ndarray]] = {
    "sigmoid": _sigmoid,
    "gelu": _gated(lambda x: _mapped(math.erfc, x / -math.sqrt(2)) / 2),
    # (1 + tanh u) / 2 would cancel for negative x.
    "gelu_tanh": _gated(lambda x: _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": _gated(_sigmoid),
    "mish": _gated(lambda x: np.tanh(_softplus(x))),
    "hardswish": _gated(lambda x: np.clip((x + 3) / 6, 0, 1)),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "softplus": _softplus,
    "log1p": _log1p,
    **{function.__name__: function for function in _UFUNCS},
    "erf": lambda x: _mapped(math.erf, x),
}
"""Worked out wide and rounded once. Each takes the arguments, then the parameters."""

_EXACT: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
    "leaky_relu": _leaky,
    "prelu": _leaky,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "abs": np.absolute,
    "round": lambda x: x if x.dtype.kind in "iu" else np.rint(x),
    "scale": np.multiply,
    "add_scaled": lambda x, addend, factor: x + addend * factor,
    "divide_by": np.divide,
    "shift": np.add,
    "select": np.where,
    **dict.fromkeys(["convert", "to_float32", "load", "number", "store"], lambda x: x),
}
"""Worked out in the step's type, where kernels round alike. Those not here are NumPy's functions of the same name."""


def _converted(value: np.ndarray, dtype: DType) -> np.ndarray:
    """NumPy's cast. Some versions of ml_dtypes round twice on the way to bfloat16, so that rounding is done here."""
    if dtypes.name(dtype) != "bfloat16" or value.dtype.kind not in "iuf" or np.can_cast(value.dtype, np.float32):
        return value.astype(dtype, copy=False)
    if value.dtype.kind != "f":  # where float64 would drop bits, it only matters whether any is set
        value = np.where(np.abs(value / 2**53) < 1, value, value >> 12 << 12 | np.sign(value & 4095) << 11)
    value = value.astype(np.promote_types(value.dtype, np.float64))
    last_place = np.maximum(np.frexp(value)[1] - 8, -133)  # 8 significant bits, and the smallest subnormal
    return np.asarray(np.ldexp(np.rint(np.ldexp(value, -last_place)), last_place)).astype(dtype)


def _cast(value: np.ndarray, dtype: DType) -> np.ndarray:
    """`astype` as it is on x86, where C leaves open what becomes of a float that the integer type cannot hold."""
    if dtypes.kind(value.dtype) != "f" or dtype.kind not in "iu":
        return _converted(value, dtype)
    through = np.iinfo(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    whole = np.trunc(value.astype(np.float64))
    if dtype == np.uint64:
        whole = np.where(whole >= 2.0**63, whole - 2.0**64, whole)
    fits = (whole >= float(through.min)) & (whole < -float(through.min))
    return np.where(fits, whole, through.min).astype(through.dtype).astype(dtype)


def arguments_of(step: Step, given: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The values that a step reads and then its operand, in the types and the order in which it works on them."""
    types = [step.dtype] * len(given)
    if len(given) == 2:
        types[1] = step.operand_dtype or step.dtype
    if step.op == "select":
        types[0] = dtypes.BOOL
    return list(map(_converted, given, types))[:: -1 if step.reverse else 1]


def apply(step: Step, given: Sequence[np.ndarray]) -> np.ndarray:
    """For any step but a reduction."""
    if step.op in ("cast", "saturate"):
        return _cast(given[0], step.dtype) if step.op == "cast" else stored(given[0], step.dtype, saturate=True)
    arguments = arguments_of(step, given)
    parameters = [np.array(parameter).astype(step.dtype) for parameter in step.parameters]
    if step.op in APPROXIMATED:
        widened = [each.astype(wide(step.dtype)) for each in arguments]
        return np.asarray(APPROXIMATED[step.op](*widened, *parameters)).astype(step.dtype)
    function = _power if step.op == "power" else _EXACT.get(step.op) or getattr(np, step.op)
    return np.asarray(function(*arguments, *parameters))


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if exponent.dtype.kind == "i" and (exponent < 0).any():
        raise ArgumentError("power: integers cannot be raised to negative integer powers")
    dtype = wide(base.dtype)
    if dtype.kind == "c":
        return np.asarray(np.power(base, exponent, dtype=dtype)).astype(base.dtype, copy=False)
    # Whole arrays, because NumPy takes a square root for a scalar 0.5, which differs at -inf.
    bases, exponents = (np.array(side, dtype, ndmin=1) for side in np.broadcast_arrays(base, exponent))
    result = np.power(np.append(bases, bases.flat[0]), np.append(exponents, exponents.flat[0]))[:-1]
    return result.astype(base.dtype).reshape(np.broadcast_shapes(base.shape, exponent.shape))


def stored(value: np.ndarray, dtype: DType, saturate: bool) -> np.ndarray:
    """`value` as `dtype`. Saturating rounds half to even and takes NaN to 0; it only concerns integers."""
    if not saturate or dtype.kind not in "iu" or value.dtype.kind == "b":
        return _converted(value, dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtypes.kind(value.dtype) != "f":
        limits = np.iinfo(value.dtype)
        return np.asarray(np.clip(value, max(least, limits.min), min(most, limits.max))).astype(dtype)
    rounded = np.rint(value.astype(wide(value.dtype)))
    too_high = rounded >= float(most + 1)  # a power of two, so exact where `most` is not
    inside = np.where(too_high | np.isnan(rounded), 0, np.maximum(rounded, least)).astype(dtype)
    return np.where(too_high, dtype.type(most), inside)
