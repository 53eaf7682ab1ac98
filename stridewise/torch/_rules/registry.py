"""The table of rules, and what they share.

A rule takes a `Result`, and then its operator's arguments as in ATen's schema, with a `Tensor` for each tensor. Sizes
may be formulas; `_symbolic` says how to keep from pinning them. It returns a tensor or a list, with None for a result
that it cannot give. Each is then converted to PyTorch's type for it, so a rule may compute in a wider one.

A rule that cannot do just what PyTorch does raises, and the node then runs in PyTorch with that as the reason.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from ..._symbolic import Formula, type_of
from ...graph.expressions.calls import cast
from ...graph.expressions.tensors import Tensor, axis_of, known, of_sizes
from ...graph.expressions.views import Span, reshape, sliced
from ...primitives import dtypes
from ...primitives.dtypes import DType
from ...primitives.errors import ArgumentError
from ...primitives.memory import Dims

_Function = TypeVar("_Function", bound=Callable[..., Any])
Operand = Any
"""A tensor, a Python number or a formula."""


class Unsupported(ArgumentError):
    """A call that PyTorch takes and its rule does not."""


class Result(NamedTuple):
    """What PyTorch has worked out about a node's result, or about the first of several."""

    shape: Dims
    dtype: DType
    examples: Sequence[Any]
    """Its own stand-ins for the positional arguments."""

    @property
    def wide(self) -> DType:
        """The type to compute in."""
        return dtypes.widened(self.dtype)


RULES: dict[Any, Callable[..., Any]] = {}
"""By operator, or by the packet of all its overloads."""
UNREAD: dict[Any, dict[str, str | None]] = {}
"""For backward operators: the forward operator's results that the rule does without, so that they need not be made.

In the place of each it gets None, or the named argument of the forward operator. If it gets a tensor, it must refuse.
"""


def translates(
    names: str, *, unread: str = "", from_forward: Mapping[str, str] = {}
) -> Callable[[_Function], _Function]:
    """`names` are those within `torch.ops.aten`, such as "add.Tensor relu", or start with "prims." or "stridewise."."""

    def register(rule: _Function) -> _Function:
        for name in names.split():
            target = operator.attrgetter(name if name.startswith(("prims.", "stridewise.")) else f"aten.{name}")(
                torch.ops
            )
            RULES[target] = rule
            if unread or from_forward:
                UNREAD[target] = {**dict.fromkeys(unread.split()), **from_forward}
        return rule

    return register


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@cache
def dtype_of(dtype: torch.dtype) -> DType:
    """Complex tensors are left to PyTorch, which conjugates them lazily."""
    name = str(dtype).removeprefix("torch.")
    require(name in dtypes.NAMES and not dtype.is_complex, f"it has a tensor of {name}")
    return dtypes.bfloat16("a tensor") if name == "bfloat16" else dtypes.canonical(np.dtype(name))


def as_type(operand: Operand, dtype: DType) -> Tensor:
    if isinstance(operand, Tensor):
        return cast(operand, dtype)
    if isinstance(operand, Formula):
        return cast(of_sizes([operand], (), dtypes.INT64 if type_of(operand) is int else dtypes.FLOAT64), dtype)
    return known(operand, dtype)


def dims_of(dims: Sequence[int] | int | None, x: Tensor) -> list[int]:
    """Those of a reduction, to which None and no dims both mean all."""
    if dims is None or dims in ([], ()) or not x.rank:
        return list(range(x.rank))
    return sorted([axis_of(each, x.rank) for each in ([dims] if isinstance(dims, int) else dims)])


def rows_of(stacked: Tensor) -> list[Tensor]:
    """The two results of a primitive that stacks them."""
    return [reshape(sliced(stacked, {0: Span(row, 1)}), stacked.shape[1:]) for row in range(2)]
