"""The table of rules, and how they read their arguments.

A rule has the parameters of its NumPy function, as far as it supports them. It gets a `Tensor` for each array, and may
get a `Varying` for any number. If it cannot do just what NumPy does, it raises: `sw.compile` then leaves the call to
NumPy, which also knows best how to word an error. Sizes may be formulas; `_symbolic` says how to avoid pinning them.
"""

import enum
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._symbolic import Formula, settled
from ...primitives import dtypes
from ...primitives.dtypes import DType, Weak
from ..expressions.calls import cast
from ..expressions.tensors import Tensor, known
from ..model import GraphError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Untranslated(GraphError):
    """A call that NumPy takes and its rule does not."""


class Varying(ABC):
    """A Python or NumPy number that may have another value in the next call."""

    __slots__ = ()

    @abstractmethod
    def _type(self) -> type: ...

    @abstractmethod
    def _as_tensor(self, dtype: DType) -> Tensor: ...

    @abstractmethod
    def _as_size(self) -> int:
        """A formula, if it is an integer."""

    @abstractmethod
    def _pinned(self) -> Any:
        """Its value. The trace then serves no other."""


class Gives(enum.Enum):
    """What NumPy's result is, which matters once something is written to."""

    VALUE = enum.auto()
    """A new array, or a scalar if it has no dims."""
    ARRAY = enum.auto()
    """A new array."""
    VIEW = enum.auto()
    """A view of the first argument, or several. The rule applies nothing but `views.VIEWS` to that."""
    SAME = enum.auto()
    """The first argument itself if the rule returns that, and else a new array."""


class Translation(NamedTuple):
    name: str
    """Within `numpy` or `operator`. Pickled graphs have it."""
    function: Callable[..., Any]
    rule: Callable[..., Any]
    gives: Gives


RULES: dict[Any, Translation] = {}
"""By NumPy's function."""
NAMED: dict[str, Translation] = {}


def translates(names: str, gives: Gives = Gives.VALUE) -> Callable[[_Function], _Function]:
    def register(rule: _Function) -> _Function:
        for name in names.split():
            function = getattr(operator, name[9:]) if name.startswith("operator.") else operator.attrgetter(name)(np)
            RULES[function] = NAMED[name] = Translation(name, function, rule=rule, gives=gives)
        return rule

    return register


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Untranslated(reason)


def fixed(thing: Any) -> Any:
    """An argument that a plan cannot vary, such as an axis."""
    if type(thing) in (tuple, list):
        return type(thing)(map(fixed, thing))
    if type(thing) is Tensor:
        require(thing.value is not None, "an argument that must be constant is an array")
        return thing.value[()]
    return thing._pinned() if isinstance(thing, Varying) else thing


def size_of(thing: Any) -> int:
    """An integer, which may be a formula."""
    if isinstance(thing, Varying):
        return thing._as_size()
    return settled(thing) if isinstance(thing, Formula) else operator.index(fixed(thing))


def shape_of(thing: Any) -> tuple[int, ...]:
    thing = fixed(thing).tolist() if type(thing) is Tensor else thing
    return tuple(map(size_of, thing if type(thing) in (tuple, list) else [thing]))


def dtype_of(thing: Any) -> DType:
    dtype = np.dtype(thing)
    require(dtype.isnative and dtypes.name(dtype) in dtypes.NAMES, f"kernels take no {dtype}")
    return dtypes.canonical(dtype)


def type_of(operand: Any) -> DType | Weak:
    """For promotion, in which Python's numbers take the precision of the other operands."""
    kind = operand._type() if isinstance(operand, Varying) else type(operand)
    if kind in (int, float, complex):
        return kind
    return dtype_of(kind) if isinstance(operand, Varying) else tensor_of(operand).dtype


def promoted(operands: Sequence[Any]) -> DType:
    return dtype_of(np.result_type(*[each() if type(each) is type else each for each in map(type_of, operands)]))


def tensor_of(operand: Any, dtype: DType | None = None) -> Tensor:
    """As `numpy.asarray`."""
    if type(operand) is Tensor:
        if dtype is None or dtype == operand.dtype:
            return operand
        require(operand.dtype.kind != "c" or dtype.kind in "bc", "it drops imaginary parts")
        return cast(operand, dtype)
    if isinstance(operand, Varying):
        own = dtype_of(operand._type())
        if issubclass(operand._type(), np.generic):
            return tensor_of(operand._as_tensor(own), dtype)
        return operand._as_tensor(own if dtype is None else dtype)
    if type(operand) in (tuple, list) and not _is_constant(operand):
        return NAMED["stack"].rule([tensor_of(each, dtype) for each in operand])
    array = np.array(operand, dtype)
    return known(array, dtype_of(array.dtype))


def _is_constant(thing: Any) -> bool:
    return all(map(_is_constant, thing)) if type(thing) in (tuple, list) else not isinstance(thing, Tensor | Varying)


def real(*tensors: Tensor) -> None:
    require(all([each.dtype.kind != "c" for each in tensors]), "its kernel takes no complex numbers")


def not_empty(*tensors: Tensor) -> None:
    require(all([0 not in each.shape for each in tensors]), "an array is empty")
