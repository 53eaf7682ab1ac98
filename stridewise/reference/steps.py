"""Element-wise operations and the final conversion."""

import math
from collections.abc import Callable

import numpy as np

from ..primitives import dtypes
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError
from ..primitives.problem import Step
from .pieces import wide


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _gelu(x: np.ndarray) -> np.ndarray:
    erfc = np.fromiter(map(math.erfc, np.ravel(x / -math.sqrt(2)).tolist()), np.float64, x.size)
    return x * (erfc.reshape(x.shape) / 2)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    """x (1 + tanh u) / 2, written so that it does not cancel for negative x."""
    return x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


TRANSCENDENTAL: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
}


def apply(step: Step, value: np.ndarray, operand: np.ndarray | None) -> np.ndarray:
    value = value.astype(step.dtype, copy=False)
    parameters = [np.array(parameter).astype(step.dtype) for parameter in step.parameters]
    if operand is not None:
        operand = operand.astype(step.operand_dtype, copy=False)
        if step.op == "add_scaled":
            return np.asarray(value + operand * parameters[0])
        left, right = (operand, value) if step.reverse else (value, operand)
        return np.asarray(_power(left, right) if step.op == "power" else getattr(np, step.op)(left, right))
    if step.op in TRANSCENDENTAL:
        return np.asarray(TRANSCENDENTAL[step.op](value.astype(wide(step.dtype)))).astype(step.dtype)
    if step.op == "relu":
        return np.asarray(np.maximum(value, np.zeros((), step.dtype)))
    if step.op == "clip":
        return np.asarray(np.minimum(np.maximum(value, parameters[0]), parameters[1]))
    return np.asarray(value * parameters[0]) if step.op == "scale" else value


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if exponent.dtype.kind == "i" and (exponent < 0).any():
        raise ArgumentError("power: integers cannot be raised to negative integer powers")
    dtype = wide(base.dtype)
    # Whole arrays, because NumPy takes a square root for a scalar 0.5, which differs at -inf.
    bases, exponents = (np.array(side, dtype, ndmin=1) for side in np.broadcast_arrays(base, exponent))
    result = np.power(np.append(bases, bases.flat[0]), np.append(exponents, exponents.flat[0]))[:-1]
    return result.astype(base.dtype).reshape(np.broadcast_shapes(base.shape, exponent.shape))


def stored(value: np.ndarray, dtype: DType, saturate: bool) -> np.ndarray:
    """`value` as `dtype`. Saturating rounds half to even and takes NaN to 0; it only concerns integers."""
    if not saturate or dtype.kind not in "iu" or value.dtype.kind == "b":
        return value.astype(dtype, copy=False)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtypes.kind(value.dtype) != "f":
        limits = np.iinfo(value.dtype)
        return np.asarray(np.clip(value, max(least, limits.min), min(most, limits.max))).astype(dtype)
    rounded = np.rint(value.astype(wide(value.dtype)))
    too_high = rounded >= float(most + 1)  # a power of two, so exact where `most` is not
    inside = np.where(too_high | np.isnan(rounded), 0, np.maximum(rounded, least)).astype(dtype)
    return np.where(too_high, dtype.type(most), inside)
