"""The declarative form of a primitive. Validation, and anything else that lists operators, reads these."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .dtypes import DType, Weak
from .errors import ArgumentError, ArgumentTypeError, AttributeTypeError, unknown
from .layout import broadcast
from .memory import MAX_RANK, Dims, MemoryDesc, describe, with_rank
from .problem import Details, Step, Window


class Operand(NamedTuple):
    """What validation knows of a tensor argument."""

    desc: MemoryDesc
    constant: bool = False
    weak: Weak | None = None
    """The type of a Python scalar; `desc` then has rank 0."""

    @property
    def type(self) -> DType | Weak:
        return self.weak or self.desc.dtype

    def used_as(self, dtype: DType) -> MemoryDesc:
        """The descriptor that kernels see when the operation runs in `dtype`: a Python scalar is converted to it."""
        return describe((), dtype, ()) if self.weak else self.desc


class Tensor(NamedTuple):
    name: str
    role: str
    """Its name in logs."""
    ranks: range = range(MAX_RANK + 1)
    optional: bool = False


class Attribute(NamedTuple):
    name: str
    parse: Callable[[Any, str], Any]
    """Checks a user's value and returns it in a hashable form whose equality is safe to cache on."""
    default: Any = None


class Outline(NamedTuple):
    """What a primitive's rule makes of its arguments, before post-ops and `out`."""

    inputs: list[MemoryDesc]
    shape: Dims
    order: Dims | None
    """How a new result's dims lie in memory; None is C order."""
    dtype: DType
    accumulator: DType
    steps: list[Step]
    hidden_dims: Dims = ()
    """Where size-1 dims go to give the result the rank of `inputs`: for matmul's 1-D operands, or reduced axes."""
    window: Window | None = None
    details: Details | None = None
    places: tuple[Dims, Dims] | None = None
    """Where the dims of the two main operands have gone in `inputs`, if they may have moved."""
    stored: DType | None = None
    """The type that the caller asked the result to be converted to."""
    order_is_binding: bool = False
    """Whether the caller asked for `order`, so that `out` must have it too."""


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    primitive: str
    """Whose implementations run it."""
    tensors: tuple[Tensor, ...]
    attributes: tuple[Attribute, ...]
    rule: Callable[..., Outline]
    """The shape and type rule. Takes an `Operand` or None for each tensor, then each attribute but `STORAGE`."""
    dtypes: tuple[str, ...] = dtypes.NAMES

    @property
    def takes_quantized(self) -> bool:
        """Whether its first two tensors can be `Quantized`, and its attributes end with `STORAGE`."""
        return self.primitive in ("matmul", "conv")


def integer(value: Any, argument: str, minimum: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise AttributeTypeError(f"{argument} must be an integer, not {value!r}") from None
    if not minimum <= number < 2**31:
        raise ArgumentError(f"{argument} must be at least {minimum} and below 2**31, not {number}")
    return number


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise AttributeTypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def number(value: Any, argument: str) -> int | float | complex:
    """A Python number with the same value."""
    if type(value) is float:
        return value
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**64:
            raise ArgumentError(f"{argument} is an integer of more than 64 bits")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, complex):
        return value if value.imag else value.real
    raise AttributeTypeError(f"{argument} must be a number, not {value!r}")


def real(value: Any, argument: str) -> int | float:
    parsed = number(value, argument)
    if isinstance(parsed, complex):
        raise AttributeTypeError(f"{argument} must be real, not {value!r}")
    return parsed


def finite(value: Any, argument: str, minimum: float = -math.inf) -> float:
    parsed = float(real(value, argument))
    if not math.isfinite(parsed) or parsed < minimum:
        floor = f" and at least {minimum:g}" * math.isfinite(minimum)
        raise ArgumentError(f"{argument} must be finite{floor}, not {value!r}")
    return parsed


def signed(value: Any, argument: str) -> int:
    return integer(value, argument, -(2**31))


def optional(parse: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    return lambda value, argument: None if value is None else parse(value, argument)


def choice(words: Iterable[str]) -> Callable[[Any, str], str]:
    words = tuple(words)

    def parse(value: Any, argument: str) -> str:
        if not isinstance(value, str):
            raise AttributeTypeError(unknown(argument, value, words))
        word = value.strip().lower()
        if word not in words:
            raise ArgumentError(unknown(argument, value, words))
        return word

    return parse


AXIS = Attribute("axis", signed, -1)
GROUPS = Attribute("groups", partial(integer, minimum=1), 1)
STORAGE = (
    Attribute("out_dtype", optional(dtypes.parse)),
    Attribute("out_scale", optional(partial(finite, minimum=float(np.finfo(np.float32).tiny)))),
    Attribute("out_zero_point", signed, 0),
)


def dim_of(axis: int, shape: Dims, argument: str = "x") -> int:
    """The dim that `axis` names, counting from the end if it is negative."""
    if not -len(shape) <= axis < len(shape):
        raise ArgumentError(f"axis {axis} is out of range for {argument} of shape {shape}")
    return axis % len(shape)


def check_real(**operands: Operand | None) -> None:
    for argument, operand in operands.items():
        if operand is not None and operand.desc.dtype.kind == "c":
            raise ArgumentTypeError(f"{argument} must be real, not {operand.desc.dtype}")


def float_types(dtype: DType) -> tuple[DType, DType]:
    """The result type and the accumulator of work that needs fractions. Integers promote as for `numpy.exp`."""
    result = dtypes.resolve(np.exp, dtype)[-1]
    return result, dtypes.widened(result)


def contraction_types(a: Operand, b: Operand) -> tuple[DType, DType]:
    """The result type and the accumulator of a sum of products."""
    first, second = a.desc.dtype, b.desc.dtype
    if first.itemsize == second.itemsize == 1 and first.kind in "iu" and second.kind in "iu":
        return dtypes.INT32, dtypes.INT32
    result = dtypes.resolve(np.multiply, first, second)[-1]
    return result, dtypes.widened(result)


def check_addend(argument: str, addend: Operand, accumulator: DType) -> None:
    """A bias or C never changes the result's type, so it must be of a kind that the accumulator can hold."""
    if not dtypes.can_store(addend.desc.dtype, dtypes.INT64 if accumulator.kind == "u" else accumulator):
        raise ArgumentTypeError(f"{argument} of dtype {addend.desc.dtype} cannot be added to a {accumulator} result")


def spread(argument: str, desc: MemoryDesc, shape: Dims) -> MemoryDesc:
    """`desc` at the rank of a result that it must broadcast to without enlarging it."""
    if broadcast(desc.shape, shape) != shape:
        raise ArgumentError(f"{argument} of shape {desc.shape} does not broadcast to the result's shape {shape}")
    return with_rank(desc, len(shape))
