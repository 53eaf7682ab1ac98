"""The table of lowerings: functions that express one node as operations on tensors.

A lowering takes the node's inputs by position, absent ones as None, and its attributes by name. So a parameter that was
an attribute in one opset and is an input in the next needs no case of its own. If it has the parameters `opset` or
`outputs`, it gets the node's opset and the number of its outputs.

Sizes, and the numbers of static inputs, may be formulas; `_symbolic` says how to keep from pinning them. A table whose
length varies, such as `positions`, is a tensor that each run computes.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..._symbolic import possibly
from ...dispatch.executable import check_allocatable
from ...primitives import memory
from ..expressions.tensors import Tensor, listed
from ..model import GraphError, Node

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SURELY_FITS = 2**24
Objection = Callable[[Node], object]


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
    """Whether the shapes of its results depend on data, so that it runs between partitions, on arrays."""
    alike: int | None
    """The first of the inputs that must all have one type, where a primitive would promote them instead."""
    repeats: bool
    """Whether it makes steps that repeat, which only a plan can run, even on constants."""

    @property
    def folds(self) -> bool:
        """Whether its results can be worked out ahead of a run, once its inputs are known."""
        return not self.on_arrays and not self.repeats

    def check(self, node: Node) -> None:
        """For a node that no schema has checked: whether it has the inputs and attributes that are needed."""
        implied = dict.fromkeys(self.parameters & {"opset", "outputs"})
        signature = inspect.signature(self.function)
        for slot, (name, parameter) in enumerate(zip(node.inputs, signature.parameters.values())):
            if not name and parameter.default is parameter.empty:
                raise GraphError(f"its input {slot} is absent")
        signature.bind(*node.inputs, **node.attributes, **implied)

    def __call__(self, node: Node, inputs: Sequence[Any], **subgraphs: Any) -> Sequence[Any]:
        inputs, attributes = list(inputs), {**node.attributes, **subgraphs}
        while inputs and not node.inputs[len(inputs) - 1]:
            inputs.pop()
        if self.alike is not None and len(types := {each.dtype for each in inputs[self.alike :] if each}) > 1:
            raise GraphError(f"its operands must have one type, not {' and '.join(sorted(map(str, types)))}")
        for slot in self.listed:
            if slot < len(inputs) and inputs[slot] is not None:
                inputs[slot] = listed(inputs[slot])
        if "opset" in self.parameters:
            attributes["opset"] = node.opset
        if "outputs" in self.parameters:
            attributes["outputs"] = len(node.outputs)
        results = self.function(*inputs, **attributes)
        results = results if isinstance(results, list | tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for each in results if self.static else ():
            if possibly(each.size > _SURELY_FITS):  # an expansion takes no room, but whoever reads it walks all of it
                check_allocatable(memory.dense(each.shape, each.dtype))
        return results


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *ops: str,
    static: Sequence[str] = (),
    unless: Objection | None = None,
    on_arrays: bool = False,
    alike: int | None = None,
    repeats: bool = False,
    passes_on: Callable[..., Any] | None = None,
) -> Callable[[_Function], _Function]:
    """A function with `**attributes` knows those of the one that it `passes_on` to."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        slots = {name: list(parameters).index(name) for name in static}
        as_lists = [slot for name, slot in slots.items() if parameters[name].annotation is not Tensor]
        names = frozenset([*parameters, *(inspect.signature(passes_on).parameters if passes_on else ())])
        lowering = Lowering(function, names, tuple(slots.values()), tuple(as_lists), unless, on_arrays, alike, repeats)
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


def why_not_lowered(node: Node) -> str | None:
    """An attribute that a lowering has never heard of is never ignored: it sends the node to `onnx.reference`."""
    if node.obstacle or node.op not in LOWERINGS:
        return node.obstacle or f"{node.op} is not lowered"
    lowering = LOWERINGS[node.op]
    if strange := [name for name in node.attributes if name not in lowering.parameters]:
        return f"the attribute {strange[0]!r} is not lowered"
    reason = lowering.unless and lowering.unless(node)
    return str(reason) if reason else None
