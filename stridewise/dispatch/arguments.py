"""Splits a call into its signature and its values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..primitives import dtypes, memory
from ..primitives.definition import Definition, Operand
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.formulate import Signature, argument_names
from ..primitives.layout import memory_order, overlaps_itself
from ..primitives.memory import MemoryDesc
from ..primitives.post_ops import MAX_POST_OPS, PostOp, PostOpForm
from ..primitives.quantized import Quantized, Schemes, flatten
from ..primitives.tensors import Constant, view_of, writable_view_of

_SCALARS = {kind: Operand(MemoryDesc((), kind), weak=kind) for kind in (int, float, complex)}
_SEQUENCES = list, tuple


class Call(NamedTuple):
    """The arguments as the user gave them, in the definition's order."""

    definition: Definition
    tensors: tuple[Any, ...]
    attributes: tuple[Any, ...]
    post_ops: Sequence[PostOp]
    out: Any


class Symbol(ABC):
    """A graph's tensor, which has no values yet. A call that is given one is not run, but passed to its `_record`."""

    __slots__ = ()

    @abstractmethod
    def _record(self, call: Call) -> Any: ...

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """How one of our functions that was given this value calls another."""
        return function(*args, **kwargs)


def call_within(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For one of our functions that calls another, so that `sw.compile` follows it."""
    for each in args[:2]:  # the first tensor is among these
        if isinstance(each, Symbol):
            return each._call(function, *args, **kwargs)
    return function(*args, **kwargs)


def symbol_in(call: Call) -> Symbol | None:
    post_ops = call.post_ops if isinstance(call.post_ops, list | tuple) else ()
    tensors = *call.tensors, *[getattr(each, "_tensor", None) for each in post_ops], call.out
    return next((each for each in tensors if isinstance(each, Symbol)), None)


class Values(NamedTuple):
    operands: list[Any]
    """Each an ndarray, a constant, a Python scalar, or a descriptor that stands in for a tensor."""
    out: np.ndarray | None
    copied: tuple[int, ...]
    """The slots of operands that had to be copied, for their zero strides or as `memory.inexpressible`."""
    folded: tuple[int, ...] = ()
    """The slots of those that had zero strides (see `folding.py`)."""


def split(call: Call) -> tuple[tuple[Any, ...], tuple[bool, ...], tuple[PostOpForm, ...], Schemes, list[Any]]:
    """The parsed attributes, which tensors are present, the post-ops' forms, the schemes, and all tensors by slot."""
    attributes = tuple(
        [each.parse(value, each.name) for each, value in zip(call.definition.attributes, call.attributes)]
    )
    present = tuple([tensor is not None for tensor in call.tensors])
    tensors = [tensor for tensor in call.tensors if tensor is not None]
    schemes: Schemes = ()
    if Quantized in map(type, tensors) and call.definition.takes_quantized and present[0] and present[1]:
        schemes = flatten(tensors, len(tensors))
    post_ops = () if call.post_ops is None else call.post_ops
    if not isinstance(post_ops, _SEQUENCES):
        raise ArgumentTypeError(f"post_ops must be a list such as [sw.post.relu()], not {post_ops!r}")
    if len(post_ops) > MAX_POST_OPS and not (type(post_ops[-1]) is PostOp and not post_ops[-1]._form.is_chained):
        raise ArgumentError(f"post_ops has {len(post_ops)} entries; the limit is {MAX_POST_OPS}")
    for index, post_op in enumerate(post_ops):
        if type(post_op) is not PostOp:
            raise ArgumentTypeError(f"post_ops[{index}] must come from a call such as sw.post.relu(), not {post_op!r}")
        if post_op._tensor is not None:
            tensors.append(post_op._tensor)
    return attributes, present, tuple([post_op._form for post_op in post_ops]), schemes, tensors


def read_call(call: Call, descriptors_allowed: bool) -> tuple[Signature, Values]:
    attributes, present, forms, schemes, tensors = split(call)
    names = argument_names(call.definition, present, forms, schemes)
    operands, out, values = read_tensors(tensors, names, out=call.out, descriptors_allowed=descriptors_allowed)
    signature = Signature(
        definition=call.definition,
        attributes=attributes,
        present=present,
        post_ops=forms,
        operands=operands,
        out=out,
        schemes=schemes,
    )
    return signature, values


def read_tensors(
    tensors: Sequence[Any], names: Sequence[str], out: Any, descriptors_allowed: bool
) -> tuple[tuple[Operand, ...], MemoryDesc | None, Values]:
    operands, values, copied = [], [], []
    for slot, (tensor, name) in enumerate(zip(tensors, names)):
        if type(tensor) in _SCALARS:
            operands.append(_SCALARS[type(tensor)])
        elif descriptors_allowed and type(tensor) is MemoryDesc:
            operands.append(Operand(tensor))
        else:
            array = view_of(tensor, name)
            if memory.inexpressible(array):
                array = array.astype(dtypes.canonical(array.dtype), order="K")
                copied.append(slot)
            operands.append(Operand(memory.of_expressible(array), type(tensor) is Constant))
            tensor = tensor if type(tensor) is Constant else array
        values.append(tensor)
    if out is None or (descriptors_allowed and type(out) is MemoryDesc):
        return tuple(operands), out, Values(values, None, tuple(copied))
    array = writable_view_of(out)
    return tuple(operands), _describe_out(array), Values(values, array, tuple(copied))


def _describe_out(array: np.ndarray) -> MemoryDesc:
    """An `out` that no descriptor can express is filled from a dense temporary, which this describes instead."""
    if not memory.inexpressible(array):
        return memory.of_expressible(array)
    in_bytes = memory.describe((*array.shape, array.itemsize), np.dtype("uint8"), (*array.strides, 1))
    if overlaps_itself(in_bytes):
        raise ArgumentError(f"out of shape {array.shape} with byte strides {array.strides} overlaps itself")
    order = memory_order(memory.describe(array.shape, in_bytes.dtype, array.strides))
    return memory.dense(array.shape, dtypes.canonical(array.dtype), order)
