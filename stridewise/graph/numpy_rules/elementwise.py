"""Ufuncs, and the other functions that work on each element alone."""

from functools import partial
from typing import Any

import numpy as np

from ...definitions.eltwise import ELTWISE
from ...primitives import dtypes
from ...primitives.dtypes import BOOL, INT64, DType
from ...primitives.operations import BINARY_OPERATIONS, COMPARISONS
from ..expressions import calls
from ..expressions.tensors import Tensor, known
from ..expressions.views import expand, filled
from .registry import Gives, Varying, dtype_of, fixed, promoted, real, require, tensor_of, translates, type_of

_OWN_NAMES = {"absolute": "abs", "fabs": "abs", "rint": "round", "expit": "sigmoid"}
_EXPONENTS = -1, 0, 0.5, 1, 2, 3, 4
"""The powers of floats that need no `power`."""
_MULTIPLIED_EXPONENTS = range(100)
"""The powers of complex numbers that NumPy, too, takes by squaring."""


def _loop_types(function: np.ufunc, operands: tuple[Any, ...], dtype: Any) -> tuple[DType, ...]:
    """Those of the operands and of the result."""
    types = tuple(map(type_of, operands))
    if dtype is None:
        return dtypes.resolve(function, *types)
    return tuple(map(dtype_of, function.resolve_dtypes((*types, None), signature=(*[None] * len(types), dtype))))


def ufunc(function: np.ufunc, *operands: Any, dtype: Any = None) -> Tensor:
    op, (*types, result_type) = (
        _OWN_NAMES.get(function.__name__, function.__name__),
        _loop_types(function, operands, dtype),
    )
    has_integer = any([isinstance(each, Varying) and each._type() is int for each in operands])
    if has_integer and op in COMPARISONS and types[0].kind in "iu" and types[0].itemsize < 8:
        types = [INT64, INT64]  # it is compared by value, even if the other side's type cannot hold it
    tensors = list(map(tensor_of, operands, types))
    if op == "square":
        result = calls.multiply(*tensors * 2)
    elif op == "positive" or (op == "conjugate" and result_type.kind != "c"):
        result = tensors[0]
    else:
        result = calls.binary(op, *tensors) if function.nin == 2 else calls.unary(op, *tensors)
    require(result.dtype == result_type, f"there is no kernel for {types[0]}")
    return result


for _name in {*BINARY_OPERATIONS, *ELTWISE, *_OWN_NAMES, "positive"} - {"power"}:
    if isinstance(_function := getattr(np, _name, None), np.ufunc):
        translates(_name)(partial(ufunc, _function))


def apply(name: str, *operands: Any) -> Tensor:
    return ufunc(getattr(np, name), *operands)


def _by_squaring(x: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return x if exponent else filled(x.shape, 1, x)
    root = _by_squaring(x, exponent // 2)
    return calls.multiply(calls.multiply(root, root), x) if exponent % 2 else calls.multiply(root, root)


def _complex_power(z: Tensor, exponent: complex | None) -> Tensor:
    if exponent in (-1, 0.5):
        return calls.unary("reciprocal" if exponent == -1 else "sqrt", z)
    require(exponent in _MULTIPLIED_EXPONENTS, "a complex number's exponent is not a small whole constant")
    return _by_squaring(z, _MULTIPLIED_EXPONENTS.index(exponent))  # type: ignore[arg-type]


@translates("power operator.pow")
def power(base: Any, exponent: Any) -> Tensor:
    require(type_of(base) != BOOL, "it raises booleans to a power")
    dtype = _loop_types(np.power, (base, exponent), None)[-1]
    x, is_float = tensor_of(base, dtype), dtypes.kind(dtype) in "fc"
    if isinstance(exponent, Varying) and (not is_float or exponent in _EXPONENTS):
        exponent = fixed(exponent)
    y = tensor_of(exponent, dtype)
    number: Any = None if y.rank else y.scalar
    if not is_float:
        require(number is not None and number >= 0, "the exponent of an integer is not a constant from 0 up")
        return _by_squaring(x, number)
    if dtype.kind == "c":
        return _complex_power(x, number)
    if number not in _EXPONENTS:
        return calls.binary("power", x, y)
    if number in (-1, 0.5):
        return calls.divide(1, x) if number < 0 else calls.unary("sqrt", x)
    return calls.cast(_by_squaring(calls.widened(x), int(number)), dtype)


def _scaled(factor: float, x: Any) -> Tensor:
    x = tensor_of(x, _loop_types(np.radians, (x,), None)[0])
    return calls.cast(calls.multiply(calls.widened(x), factor), x.dtype)


translates("radians deg2rad")(partial(_scaled, np.pi / 180))
translates("degrees rad2deg")(partial(_scaled, 180 / np.pi))


@translates("where", Gives.ARRAY)
def where(condition: Any, *choices: Any) -> Tensor:
    require(len(choices) == 2, "the shape of its result depends on data")
    dtype = promoted(choices)
    return calls.where(tensor_of(condition, BOOL), *[tensor_of(each, dtype) for each in choices])


@translates("clip ndarray.clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    bounds = {"maximum": min if a_min is None else a_min, "minimum": max if a_max is None else a_max}
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    x = tensor_of(a, promoted([tensor_of(a), *given.values()]))
    real(x)
    for name, bound in given.items():
        x = apply(name, x, bound)
    return x


@translates("round around ndarray.round")
def _round(a: Any, decimals: Any = 0) -> Tensor:
    x, decimals = tensor_of(a), fixed(decimals)
    require(x.dtype.kind == "f" and x.dtype.itemsize > 2 and abs(decimals) < 20, "only floats are rounded in kernels")
    if not decimals:
        return calls.unary("round", x)
    there, back = (calls.multiply, calls.divide)[:: 1 if decimals > 0 else -1]
    return back(calls.unary("round", there(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@translates("nan_to_num")
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    result = x = tensor_of(x)
    require(x.dtype.kind == "f", "it is not given floats")
    most = np.finfo(x.dtype).max
    for found, value in (
        (calls.binary("not_equal", x, x), nan),
        (calls.binary("equal", x, np.inf), most if posinf is None else posinf),
        (calls.binary("equal", x, -np.inf), -most if neginf is None else neginf),
    ):
        result = calls.where(found, tensor_of(value, x.dtype), result)
    return result


def _if_complex(op: str, val: Tensor) -> Tensor:
    return calls.unary(op, val) if val.dtype.kind == "c" else val


translates("real", Gives.SAME)(partial(_if_complex, "real"))
translates("ndarray.conj ndarray.conjugate", Gives.SAME)(partial(_if_complex, "conjugate"))


@translates("imag", Gives.ARRAY)
def _imag(val: Tensor) -> Tensor:
    return calls.unary("imag", val) if val.dtype.kind == "c" else expand(known(0, val.dtype), val.shape)


@translates("angle")
def _angle(z: Tensor, deg: Any = False) -> Tensor:
    require(z.dtype.kind == "c", "it is given no complex numbers")
    angle = calls.binary("arctan2", calls.unary("imag", z), calls.unary("real", z))
    return _scaled(180 / np.pi, angle) if fixed(deg) else angle
