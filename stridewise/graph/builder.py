"""Builds a graph from calls of the public functions, and from ONNX operators."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._guard import importing
from ..dispatch.arguments import Call, split
from ..primitives import dtypes
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.tensors import Constant, check_rank
from .feeds import Declared, Shape
from .model import NEWEST_OPSET, NUMBER_LIKE, NUMPY_CALL, OLDEST_OPSET, Model, Node, blaming
from .numpy_like import NumpyLike, mapped

if TYPE_CHECKING:
    from .compiled import CompiledGraph

_USUAL_OUTPUTS = {"TopK": 2, "DynamicQuantizeLinear": 3}
"""How many outputs `Graph.op` gives these operators by default. Any other has one."""
_NUMBERS = int, float, complex


class GraphValue(NumpyLike):
    """An input of a graph, or the result of one of its nodes. NumPy's operators, methods and functions add nodes."""

    __slots__ = ("_graph", "_name", "_truth")
    __hash__ = object.__hash__
    __iter__ = None  # or Python would index it for ever

    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self._name = graph, name
        self._truth: bool | None = True
        """None for what NumPy's operators make, where a test could only be meant for the elements."""

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphValue:
        return self._graph._add_numpy_call(function, args, kwargs)

    def _compared(self, function: np.ufunc, other: Any) -> Any:
        """Lists and dicts still find a value by its identity."""
        if not isinstance(other, (GraphValue, np.ndarray, np.number, *_NUMBERS)):
            return NotImplemented
        if isinstance(other, GraphValue) and other._graph is not self._graph:
            return NotImplemented
        result = self._apply(function, (self, other), {})
        result._truth = (self is other) == (function is np.equal) if isinstance(other, GraphValue) else None
        return result

    def __eq__(self, other: object) -> Any:
        return self._compared(np.equal, other)

    def __ne__(self, other: object) -> Any:
        return self._compared(np.not_equal, other)

    def __bool__(self) -> bool:
        if (truth := getattr(self, "_truth", True)) is None:  # which an old pickle lacks
            raise ArgumentTypeError("a graph's value has no elements to branch on; choose with np.where")
        return truth

    def _record(self, call: Call) -> GraphValue:
        return self._graph._add_call(call)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ArgumentTypeError("a graph's value has no elements; compile the graph and call that")

    def __repr__(self) -> str:
        return f"<graph value {self._name}>"


def _shape(shape: Any) -> Shape:
    try:
        dims = tuple([size if size is None or isinstance(size, str) else operator.index(size) for size in shape])
    except TypeError:
        dims = None
    if dims is None or isinstance(shape, str):
        raise ArgumentTypeError(f"shape must be a sequence of sizes and names, not {shape!r}")
    check_rank("shape", len(dims))
    if any(isinstance(size, int) and size < 0 for size in dims):
        raise ArgumentError(f"shape {dims} has a negative dim")
    return dims


def _plain(attribute: Any) -> Any:
    """A copy of an ONNX attribute, with lists for sequences and Python numbers for NumPy's."""
    if isinstance(attribute, np.ndarray):
        return attribute.copy()
    if isinstance(attribute, list | tuple | range):
        return list(map(_plain, attribute))
    return attribute.item() if isinstance(attribute, np.generic) else attribute


class Graph:
    """Operations that are compiled and run together. Given one of its values, any primitive's function adds a node.

    An array that is used in a node is copied, and becomes a weight of the graph.
    """

    def __init__(self) -> None:
        self._inputs: dict[int, Declared] = {}
        self._nodes: list[Node] = []
        self._weights: dict[Constant, str] = {}

    def input(self, index: int, dtype: Any, shape: Sequence[int | str | None]) -> GraphValue:
        """The argument at `index` of the compiled graph. A name in `shape`, or None, is a dim of any size."""
        if not isinstance(index, int | np.integer) or index < 0:
            raise ArgumentError(f"index must be an integer from 0 up, not {index!r}")
        if index in self._inputs:
            raise ArgumentError(f"input {index} has been declared already")
        declared = self._inputs[int(index)] = Declared(f"input {index}", dtypes.parse(dtype, "dtype"), _shape(shape))
        return GraphValue(self, declared.label)

    def op(
        self, op: str, /, *inputs: Any, outputs: int | None = None, opset: int = NEWEST_OPSET, **attributes: Any
    ) -> Any:
        """Adds an ONNX operator. None is an absent input. Gives a value, or a tuple if there are several `outputs`.

        Operands that ONNX wants in one type must have one. A Python number among them takes that of the others.
        """
        with importing("stridewise.graph.fallback"):
            from . import fallback
            from .lowering import LOWERINGS, why_not_lowered
            from .lowering.other_types import OTHER_CAST, OTHER_TYPES

        if not isinstance(op, str) or op.startswith("sw."):
            raise ArgumentTypeError(f"op must be the name of an ONNX operator, not {op!r}")
        count = attributes.get("num_outputs", _USUAL_OUTPUTS.get(op, 1)) if outputs is None else outputs
        if not isinstance(count, int) or not 0 < count < 2**16:
            raise ArgumentError(f"outputs must be from 1 to 65535, not {count!r}")
        if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            raise ArgumentError(f"opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
        if op in ("If", "Loop", "Scan"):
            raise ArgumentError(f"{op} needs subgraphs, which only an ONNX model can hold")
        if op in LOWERINGS and (first := LOWERINGS[op].alike) is not None:
            inputs = *inputs[:first], *self._with_typed_numbers(inputs[first:])
        given = {name: _plain(value) for name, value in attributes.items() if value is not None}
        node = replace(self._node(op, inputs, given, outputs=count), opset=opset)
        with blaming(node):
            if op == "Cast" and given.get("to") in OTHER_TYPES:
                dtype = fallback.onnx_package().helper.tensor_dtype_to_np_dtype(given["to"])
                node = replace(node, op=OTHER_CAST, attributes={**given, "to": dtype})
            if reason := why_not_lowered(node):
                try:
                    fallback.written_as_onnx(node)
                except ImportError as error:
                    raise ImportError(f"{reason}, so {error}") from None
            else:
                LOWERINGS[node.op].check(node)
        return self._add(node)

    def compile(self, outputs: GraphValue | Sequence[GraphValue]) -> CompiledGraph:
        """A function of the inputs that gives a list of these outputs, or the one array if `outputs` is one value.

        Shapes are checked, and kernels chosen, when it is called.
        """
        with importing("stridewise.graph.compiled"):
            from .compiled import CompiledGraph

        values = [outputs] if isinstance(outputs, GraphValue) else outputs
        if not isinstance(values, list | tuple) or not all(isinstance(each, GraphValue) for each in values):
            raise ArgumentTypeError(f"outputs must be a list of this graph's values, not {outputs!r}")
        if missing := [index for index in range(len(self._inputs)) if index not in self._inputs]:
            raise ArgumentError(f"input {missing[0]} is not declared, though input {max(self._inputs)} is")
        declared = [self._inputs[index] for index in range(len(self._inputs))]
        weights = {name: constant._array for constant, name in self._weights.items()}
        model = Model(
            inputs=tuple([each.label for each in declared]),
            outputs=tuple(map(self._name_of, values)),
            nodes=list(self._nodes),
            constants=weights,
        )
        return CompiledGraph(model, declared, single=isinstance(outputs, GraphValue))

    def _name_of(self, tensor: Any) -> str:
        """The name of a node's input. An array becomes a weight of the graph."""
        if tensor is None:
            return ""
        if isinstance(tensor, GraphValue):
            if tensor._graph is not self:
                raise ArgumentError(f"{tensor!r} belongs to another graph")
            return tensor._name
        constant = tensor if type(tensor) is Constant else Constant(tensor)
        return self._weights.setdefault(constant, f"weight {len(self._weights)}")

    def _node(self, op: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int = 1) -> Node:
        name = f"{op.removeprefix('sw.')}_{len(self._nodes)}"
        results = (name,) if outputs == 1 else tuple([f"{name}:{index}" for index in range(outputs)])
        return Node(name, op, inputs=tuple(map(self._name_of, inputs)), outputs=results, attributes=attributes)

    def _with_typed_numbers(self, operands: Sequence[Any]) -> list[Any]:
        """Python's numbers take the type of the first tensor among the operands."""
        like = next((each for each in operands if each is not None and type(each) not in _NUMBERS), None)
        return [
            self._add(self._node(NUMBER_LIKE, [like], {"number": each}))
            if like is not None and type(each) in _NUMBERS
            else each
            for each in operands
        ]

    def _add(self, node: Node) -> Any:
        self._nodes.append(node)
        values = tuple([GraphValue(self, name) for name in node.outputs])
        return values[0] if len(values) == 1 else values

    def _add_numpy_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphValue:
        with importing("stridewise.graph.numpy_rules"):
            from .numpy_rules import RULES

        name, inputs = getattr(function, "__name__", function), []
        if function not in RULES or function in (np.split, np.meshgrid) or "out" in kwargs:
            raise ArgumentTypeError(f"a graph has no node for this call of {name}; sw.compile can leave it to NumPy")

        def stored(argument: Any) -> Any:
            if not isinstance(argument, GraphValue | np.ndarray | Constant):
                return argument
            inputs.append(argument)
            return np.ndarray

        args, kwargs = mapped((args, kwargs), stored)
        attributes = {"function": RULES[function].name, "args": args, "kwargs": kwargs}
        value = self._add(replace(self._node(name, inputs, attributes), op=NUMPY_CALL))
        value._truth = None
        return value

    def _add_call(self, call: Call) -> GraphValue:
        definition = call.definition
        if call.out is not None:
            raise ArgumentTypeError(f"{definition.name}: a graph's node takes no out")
        _, present, forms, schemes, tensors = split(call)
        attributes = {
            "arguments": {
                each.name: copy.deepcopy(value) for each, value in zip(definition.attributes, call.attributes)
            },
            "present": present,
            "numbers": {slot: each for slot, each in enumerate(tensors) if type(each) in _NUMBERS},
            "post_ops": [form.stored for form in forms],
            "schemes": [scheme and tuple(scheme) for scheme in schemes],
        }
        node = self._node(f"sw.{definition.name}", [x for x in tensors if type(x) not in _NUMBERS], attributes)
        return self._add(node)


Value = GraphValue
"""Pickles of a graph's values have it under this name."""
