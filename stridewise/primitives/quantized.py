"""Quantized tensors, and how a call's are taken apart into ordinary operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import dtypes, pickles
from .attributes import POSITIVE, SIGNED
from .definition import dim_of
from .errors import ArgumentError, ArgumentTypeError
from .memory import Dims, MemoryDesc
from .tensors import Constant, view_of


class Scheme(NamedTuple):
    """A `Quantized` without its tensors."""

    axis: int | None
    group_size: int | None
    bits: int
    has_zero_point: bool
    packed: int | None = None
    """Only in graphs, as is the next. See `Quantization`."""
    allows_int8: bool = False


Schemes = tuple[Scheme | None, ...]
"""For the two main operands; empty if neither is quantized."""


class Quantized:
    """The real tensor `scale * (values - zero_point)`, as a main operand of matmul, gemm or conv.

    `values` are int8 or uint8, one to an element even with `bits=4`. `scale` and `zero_point` are each one number, or
    one for each index along `axis`. With `group_size` they have the shape of `values`, but one entry for each group
    along `axis`. Arrays that already have the right dtype are not copied.
    """

    __slots__ = ("_parts", "_scheme", "_values")

    def __init__(
        self,
        values: Any,
        scale: Any,
        zero_point: Any = 0,
        axis: int | None = None,
        group_size: int | None = None,
        bits: int = 8,
    ) -> None:
        self._values = values = values if type(values) in (Constant, MemoryDesc) else view_of(values, "values")
        if values.dtype.kind not in "iu" or values.dtype.itemsize != 1:
            raise ArgumentTypeError(f"values must be int8 or uint8, not {values.dtype}")
        if (bits := SIGNED.parse(bits, "bits")) not in (4, 8):
            raise ArgumentError(f"bits must be 4 or 8, not {bits}")
        if axis is not None:
            axis = dim_of(SIGNED.parse(axis, "axis"), values.shape, "values")
        if group_size is not None:
            group_size = POSITIVE.parse(group_size, "group_size")
            if axis is None:
                raise ArgumentError("group_size needs the axis that the groups lie along")
        self._scheme = Scheme(axis, group_size, bits, type(zero_point) is not int or zero_point != 0)
        if bits == 4 and type(values) is not MemoryDesc:
            self._check_range("values", np.asarray(values))
        self._parts: tuple[Any, ...] = (self._fitted("scale", scale, "iuf").astype(dtypes.FLOAT32, copy=False),)
        if np.isnan(self.scale).any():
            raise ArgumentError("scale must not be NaN")
        if self._scheme.has_zero_point:
            zero_point = self._fitted("zero_point", zero_point, "iu")
            self._check_range("zero_point", zero_point)
            self._parts += (zero_point.astype(values.dtype, copy=False),)

    def _check_range(self, argument: str, array: np.ndarray) -> None:
        count = 1 << self.bits
        least = -count // 2 if self._values.dtype.kind == "i" else 0
        if array.size and not least <= int(array.min()) <= int(array.max()) < least + count:
            raise ArgumentError(
                f"{argument} must lie from {least} to {least + count - 1} for {self.bits}-bit {self._values.dtype}, "
                f"not from {array.min()} to {array.max()}"
            )

    def _check_changeable(self) -> None:
        """Its arrays are the caller's, who may have changed them. Kernels keep only four bits of a 4-bit value."""
        if self.bits == 4:
            for argument, tensor in (("values", self._values), ("zero_point", self.zero_point)):
                if type(tensor) is np.ndarray:
                    self._check_range(argument, tensor)

    def _fitted(self, argument: str, given: Any, kinds: str) -> np.ndarray:
        """A scale or a zero point at the rank of the values."""
        if type(given) is MemoryDesc:
            raise ArgumentTypeError(f"{argument} must be an array; a MemoryDesc can stand in only for values")
        array, shape, axis = view_of(given, argument), self.shape, self.axis
        if dtypes.kind(array.dtype) not in kinds:
            raise ArgumentTypeError(f"{argument} must be {'real' if 'f' in kinds else 'integers'}, not {array.dtype}")
        if array.size == 1:
            return array.reshape((1,) * len(shape))
        if axis is None:
            raise ArgumentError(f"{argument} of shape {array.shape} needs the axis of values that it runs along")
        if self.group_size is None:
            expected: Dims = (shape[axis],)
            full = tuple([size if dim == axis else 1 for dim, size in enumerate(shape)])
        else:
            expected = full = (*shape[:axis], -(-shape[axis] // self.group_size), *shape[axis + 1 :])
        if array.shape not in (expected, full):
            raise ArgumentError(
                f"{argument} of shape {array.shape} must be one number or have shape {expected} for {self!r}"
            )
        return array.reshape(full)

    @property
    def values(self) -> Any:
        return self._values

    @property
    def scale(self) -> Any:
        """As float32, at the rank of `values`."""
        return self._parts[0]

    @property
    def zero_point(self) -> Any:
        """0, or in the dtype and at the rank of `values`."""
        return self._parts[1] if self._scheme.has_zero_point else 0

    @property
    def axis(self) -> int | None:
        return self._scheme.axis

    @property
    def group_size(self) -> int | None:
        return self._scheme.group_size

    @property
    def bits(self) -> int:
        return self._scheme.bits

    @property
    def shape(self) -> Dims:
        return self._values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ArgumentTypeError("a Quantized can only be one of the two main operands of matmul, gemm or conv")

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("quantized tensor", self._values, self._parts, self.axis, self.group_size, self.bits)

    def __repr__(self) -> str:
        return (
            f"Quantized(shape={self.shape}, dtype={self._values.dtype}, axis={self.axis}, "
            f"group_size={self.group_size}, bits={self.bits})"
        )


def reassembled(values: Any, parts: Sequence[Any], axis: int | None, group_size: int | None, bits: int) -> Quantized:
    """From checked values, with their scale and any zero point. Constants stay constants."""
    tensor = object.__new__(Quantized)
    tensor._values, tensor._parts, tensor._scheme = values, tuple(parts), Scheme(axis, group_size, bits, len(parts) > 1)
    return tensor


def snapshot(tensor: Quantized) -> Quantized:
    """The same with every part a constant."""
    tensor._check_changeable()
    values, *parts = [each if type(each) is Constant else Constant(each) for each in (tensor._values, *tensor._parts)]
    if len(parts) > 1 and not parts[1]._array.any():  # exporters write zeros out, which would cost time on each call
        parts = parts[:1]
    return reassembled(values, parts, tensor.axis, tensor.group_size, tensor.bits)


def flatten(tensors: list[Any], present: int) -> Schemes:
    """Replaces each of the first two tensors that is quantized by its values, and inserts its scale and any zero point
    after the primitive's own `present` tensors."""
    schemes: list[Scheme | None] = [None, None]
    for slot in (1, 0):
        if type(tensor := tensors[slot]) is Quantized:
            tensor._check_changeable()
            tensors[slot], schemes[slot] = tensor._values, tensor._scheme
            tensors[present:present] = tensor._parts
    return tuple(schemes) if any(schemes) else ()


def part_names(owners: Sequence[str], schemes: Schemes) -> list[tuple[str, str]]:
    """The owner and the name of each tensor that `flatten` inserts."""
    quantized = [(owner, scheme) for owner, scheme in zip(owners, schemes) if scheme]
    return [(owner, part) for owner, each in quantized for part in ("scale", "zero_point")[: 1 + each.has_zero_point]]
