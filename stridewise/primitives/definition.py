"""The declarative form of a public function, and what the rules in `definitions/` share."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .attributes import POSITIVE, SIGNED, Attribute, ElementType, Finite, Integer, Nullable, Scalar
from .dtypes import DType, Weak
from .errors import ArgumentError, ArgumentTypeError
from .layout import broadcast
from .memory import Dims, MemoryDesc, describe, with_rank
from .primitive import Primitive
from .problem import Step, Window
from .tensors import MAX_RANK

DEFINITIONS: dict[str, "Definition"] = {}
"""By name."""
NO_DIMS, BATCH_DIMS, ALL_DIMS = slice(0), slice(-2), slice(None)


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


class TensorParameter(NamedTuple):
    name: str
    role: str
    """Its name in logs."""
    ranks: range = range(MAX_RANK + 1)
    optional: bool = False
    kinds: str = dtypes.ANY
    """Those of the dtypes that it can have. The rule may refuse some combinations."""
    broadcast: slice = NO_DIMS
    """The dims on which a size of 1 means the same as repeating the element, if the result keeps its shape."""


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
    details: Any = None
    places: tuple[Dims, Dims] | None = None
    """Where the dims of the two main operands have gone in `inputs`, if they may have moved."""
    stored: DType | None = None
    """The type that the caller asked the result to be converted to."""
    order_is_binding: bool = False
    """Whether the caller asked for `order`, so that `out` must have it too."""
    is_ufunc: bool = False
    """Whether a 16-bit result is rounded before it is cast to a wider `out`, as by NumPy's ufuncs."""


Keywords = dict[str, Any]
"""A call's tensors and attributes by name."""


@dataclass(frozen=True, eq=False)
class Definition:
    """Making one registers it. Its public function, its graph node and its entry in the schema are made from it."""

    name: str
    """That of its function within `stridewise`, such as "softmax" or "backward.softmax"."""
    primitive: Primitive
    """Whose implementations run it."""
    _: KW_ONLY
    doc: str
    tensors: tuple[TensorParameter, ...]
    attributes: tuple[Attribute, ...] = ()
    rule: Callable[..., Outline]
    """The shape and type rule. Takes an `Operand` or None for each tensor, then each attribute but `STORAGE`."""
    positional: str = ""
    """The parameters that can be passed by position, in order, if those are not just the tensors."""
    out_ranks: range | None = None
    """If they are not those of the first tensor."""
    shorthands: Mapping[str, str] = field(default_factory=dict)
    """The docs of further public functions. Each is named for the value that it gives to the first attribute."""
    restates: Mapping[str, Callable[..., Keywords | str]] = field(default_factory=dict)
    """For other functions of its primitive, by name: turns their keywords into its own, or says why it cannot."""
    reshaped: Callable[[Outline, MemoryDesc | None], Outline] | None = None
    """If its post-ops may change the shape: takes an outline with their steps and tensors, and `out`, and fits it."""
    public: bool = True
    """False for a form of a public primitive that only graphs call."""

    def __post_init__(self) -> None:
        DEFINITIONS[self.name] = self

    @cached_property
    def takes_quantized(self) -> bool:
        """Whether its first two tensors can be `Quantized`, which goes with attributes that end with `STORAGE`."""
        return self.attributes[-len(STORAGE) :] == STORAGE

    @cached_property
    def number_slots(self) -> list[int]:
        """The attributes that kernels take as arguments, and that have no say in a shape."""
        types = [getattr(each.type, "inner", each.type) for each in self.attributes]
        return [slot for slot, each in enumerate(types) if isinstance(each, Scalar | Finite)]


def public_definitions() -> list[Definition]:
    return [each for each in DEFINITIONS.values() if each.public and each.primitive.public]


AXIS = Attribute("axis", Integer(name="axis"), -1)
GROUPS = Attribute("groups", POSITIVE, 1)
STORAGE = (
    Attribute("out_dtype", Nullable(ElementType())),
    Attribute("out_scale", Nullable(Finite(minimum=float(np.finfo(np.float32).tiny)))),
    Attribute("out_zero_point", SIGNED, 0, type_from=("out_dtype",)),
)


def dim_of(axis: int, shape: Dims, argument: str = "x") -> int:
    """The dim that `axis` names, counting from the end if it is negative."""
    if not -len(shape) <= axis < len(shape):
        raise ArgumentError(f"axis {axis} is out of range for {argument} of shape {shape}")
    return axis % len(shape)


def check_kind(argument: str, operand: Operand, kinds: str) -> None:
    if dtypes.kind(operand.desc.dtype) not in kinds:
        raise ArgumentTypeError(f"{argument} must be {dtypes.KINDS[kinds]}, not {operand.desc.dtype}")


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
