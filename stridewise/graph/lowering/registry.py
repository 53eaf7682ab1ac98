"""The table of lowerings: functions that express one node as operations on tensors.

A lowering takes the node's inputs by position, absent ones as None, and its attributes by name. So a parameter that was
an attribute in one opset and is an input in the next needs no case of its own. If it has the parameters `opset` or
`outputs`, it gets the node's opset and the number of its outputs, and with `node` the node itself.

Sizes, and the numbers of static inputs, may be formulas; `_symbolic` says how to keep from pinning them. A table whose
length varies, such as `positions`, is a tensor that each run computes.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

from ..._symbolic import possibly
from ...dispatch.executable import check_allocatable
from ...primitives import dtypes, memory
from ..expressions.calls import widened
from ..expressions.tensors import Tensor, listed
from ..model import GraphError, Node

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SURELY_FITS = 2**24
IMPLIED = frozenset(["opset", "outputs", "node"])
Objection = Callable[[Node], object]
ResultType = str | int | tuple[int, ...] | Callable[[dict[str, Any]], str]
"""A dtype; the input that has it, or the first present of several (else float32); or a function of attributes."""


def check_room(shape: Sequence[int], dtype: dtypes.DType) -> None:
    """Refuses a result that cannot be held. A lowering asks before it builds tables that grow with the result."""
    if possibly(math.prod(shape) > _SURELY_FITS):
        check_allocatable(memory.dense(tuple(shape), dtype))


class Lowering(NamedTuple):
    function: Callable[..., Any]
    parameters: frozenset[str]
    static: tuple[int, ...]
    """The inputs whose values decide shapes, and so must be numbers or formulas when a partition is planned."""
    listed: tuple[int, ...]
    """Those of them that the function does not take as tensors, but as Python numbers or lists."""
    unless: Objection | None
    """Gives the reason, if a node has attributes or outputs that the function does not cover."""
    on_arrays: bool
    """Whether it runs between partitions, on values of any type, as it must if its shapes depend on data."""
    why: str
    """The reason for that, with a gap for the operator."""
    alike: int | None
    """The first of the inputs that must all have one type, where a primitive would promote them instead."""
    waits: bool
    """Whether it needs a run even on constants: it draws random numbers, or has subgraphs or steps that repeat."""
    narrow: tuple[int, ...]
    """The inputs that stay in 16 bits even in a `wide` node: those that it only moves, or widens as it reads them."""
    gives: tuple[ResultType, ...]
    """For an operator that ONNX has no schema for: the types of its results. The last serves for any further ones."""

    @property
    def folds(self) -> bool:
        """Whether a partition can work out its results ahead of a run, once its inputs are known."""
        return not self.on_arrays and not self.waits

    def check(self, node: Node) -> None:
        """For a node that no schema has checked: whether it has the inputs and attributes that are needed."""
        implied = dict.fromkeys(self.parameters & IMPLIED)
        signature = inspect.signature(self.function)
        for slot, (name, parameter) in enumerate(zip(node.inputs, signature.parameters.values())):
            may_be_none = parameter.annotation is Any or type(None) in get_args(parameter.annotation)
            if not name and parameter.default is parameter.empty and not may_be_none:
                raise GraphError(f"its input {slot} is absent")
        given = len(node.inputs) - next((count for count, name in enumerate(reversed(node.inputs)) if name), 0)
        signature.bind(*node.inputs[:given], **node.attributes, **implied)

    def __call__(self, node: Node, inputs: Sequence[Any], **subgraphs: Any) -> Sequence[Any]:
        inputs, attributes = list(inputs), {**node.attributes, **subgraphs}
        while inputs and not node.inputs[len(inputs) - 1]:
            inputs.pop()
        if node.wide and not self.on_arrays:
            inputs = [each if slot in self.narrow else each and widened(each) for slot, each in enumerate(inputs)]
        if self.alike is not None:
            types = {dtypes.widened(each.dtype) if node.wide else each.dtype for each in inputs[self.alike :] if each}
            if len(types) > 1:
                raise GraphError(f"its operands must have one type, not {' and '.join(sorted(map(str, types)))}")
        for slot in self.listed:
            if slot < len(inputs) and inputs[slot] is not None:
                inputs[slot] = listed(inputs[slot])
        implied = {"opset": node.opset, "outputs": len(node.outputs), "node": node}
        attributes |= {name: implied[name] for name in self.parameters & IMPLIED}
        results = self.function(*inputs, **attributes)
        results = results if isinstance(results, list | tuple) else (results,)  # so a sequence comes within a list
        if any(node.outputs[len(results) :]):
            raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for each in filter(None, results) if self.static else ():
            check_room(each.shape, each.dtype)  # an expansion takes none, but whoever reads it walks all of it
        return results


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *ops: str,
    static: Sequence[str] = (),
    unless: Objection | None = None,
    on_arrays: bool = False,
    why: str = "the shapes that {} gives depend on data",
    alike: int | None = None,
    waits: bool = False,
    narrow: Sequence[str] = (),
    gives: Sequence[ResultType] = (0,),
    passes_on: Callable[..., Any] | None = None,
) -> Callable[[_Function], _Function]:
    """A function with `**attributes` knows those of the one that it `passes_on` to."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        slots = {name: list(parameters).index(name) for name in static}
        as_lists = [slot for name, slot in slots.items() if parameters[name].annotation is not Tensor]
        names = frozenset([*parameters, *(inspect.signature(passes_on).parameters if passes_on else ())])
        lowering = Lowering(
            function=function,
            parameters=names,
            static=tuple(slots.values()),
            listed=tuple(as_lists),
            unless=unless,
            on_arrays=on_arrays,
            why=why,
            alike=alike,
            waits=waits,
            narrow=tuple(map(list(parameters).index, narrow)),
            gives=tuple(gives),
        )
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return function

    return register


def only(numbers: Any) -> Any:
    """The number in a static input that may be a scalar or a list of one."""
    return only(numbers[0]) if isinstance(numbers, list) else numbers


def unless_among(**allowed: Sequence[Any]) -> Objection:
    """Objects to any other value of these attributes."""

    def objection(node: Node) -> str | None:
        wrong = [name for name, values in allowed.items() if node.attributes.get(name, values[0]) not in values]
        return f"{wrong[0]}={node.attributes[wrong[0]]!r} is not lowered" if wrong else None

    return objection
