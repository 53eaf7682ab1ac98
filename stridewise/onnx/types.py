"""The types and shapes of a model's values, as far as they can be inferred. Only a wrong type refuses a model."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..graph.lowering.arithmetic import ELEMENT_TYPES
from ..graph.lowering.registry import ResultType
from ..graph.model import Hint
from .package import onnx

Types = ChainMap[str, Any]
"""Every value in scope, with an empty TypeProto where its type is unknown."""
_NUMBERS = {name: number for number, name in ELEMENT_TYPES.items()}


def type_name(described: Any) -> str:
    """As ONNX's documents write it, such as "seq(tensor(float))"."""
    kind = described.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        return f"{kind[:-5]}({_element_name(getattr(described, kind).elem_type)})"
    if kind == "map_type":
        return f"map({_element_name(described.map_type.key_type)},{type_name(described.map_type.value_type)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{'seq' if kind == 'sequence_type' else 'optional'}({type_name(getattr(described, kind).elem_type)})"
    return "unknown"


def _element_name(number: int) -> str:
    names = onnx.TensorProto.DataType
    return names.Name(number).lower() if number in names.values() else "unknown"


def is_plain(described: Any) -> bool:
    kind = described.WhichOneof("value")
    return kind is None or (kind == "tensor_type" and described.tensor_type.elem_type in (0, *ELEMENT_TYPES))


def declared_shape(described: Any) -> tuple[int | str | None, ...] | None:
    if not described.tensor_type.HasField("shape"):
        return None
    dims = described.tensor_type.shape.dim
    return tuple([x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None for x in dims])


class Hints:
    """For `Model.hint`."""

    def __init__(self, types: Types) -> None:
        self._types = types

    def __call__(self, name: str) -> Hint | None:
        if name not in self._types:
            return None
        element = ELEMENT_TYPES.get(self._types[name].tensor_type.elem_type, "")
        return Hint(element.startswith(("int", "bool")), declared_shape(self._types[name]))

    def __reduce__(self) -> tuple[Any, ...]:
        """As a dict's `get`, which needs no protobuf."""
        shared: dict[Hint | None, Hint | None] = {}
        return getattr, ({name: shared.setdefault(hint := self(name), hint) for name in self._types}, "get")


def type_of(array: np.ndarray) -> Any:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _is_empty_vector(described: Any) -> bool:
    """Resize takes one for an absent input, but inference sees that only from the data."""
    dims = described.tensor_type.shape.dim
    return len(dims) == 1 and dims[0].HasField("dim_value") and not dims[0].dim_value


def _empty(described: Any) -> Any:
    return onnx.TensorProto(data_type=described.tensor_type.elem_type, dims=[0])


def element_of(described: Any) -> int:
    """ONNX's number for the type of the elements, also within a sequence or an optional. 0 if it is unknown."""
    kind = described.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return element_of(getattr(described, kind).elem_type)
    return described.tensor_type.elem_type


def _tensor_of(element: int) -> Any:
    return onnx.helper.make_tensor_type_proto(element, None) if element else onnx.TypeProto()


def declared_results(gives: Sequence[ResultType], node: Any, types: Mapping[str, Any]) -> dict[str, Any]:
    """From a lowering's `gives`, for an operator that has no schema."""
    inputs, found = dict(enumerate(node.input)), {}
    for slot, name in enumerate(node.output):
        source = gives[min(slot, len(gives) - 1)]
        if callable(source):
            source = source({each.name: onnx.helper.get_attribute_value(each) for each in node.attribute})
        slots = () if isinstance(source, str) else source if isinstance(source, tuple) else (source,)
        if like := next(filter(None, map(inputs.get, slots)), None):
            found[name] = _tensor_of(element_of(types[like]))
        else:
            found[name] = _tensor_of(_NUMBERS[source if isinstance(source, str) else "float32"])
    return found


def _by_constraints(schema: Any, node: Any, types: Mapping[str, Any]) -> dict[str, Any]:
    """The types of those results that the schema fixes, or ties to an input's."""
    tensors = {f"tensor({_element_name(number)})": number for number in onnx.TensorProto.DataType.values()}
    elements = dict(tensors)
    for each in schema.type_constraints:
        if len(each.allowed_type_strs) == 1:
            elements[each.type_param_str] = tensors.get(each.allowed_type_strs[0], 0)
    for formal, name in zip(schema.inputs, node.input):
        if name and formal.is_homogeneous and types[name].tensor_type.elem_type:
            elements[formal.type_str] = types[name].tensor_type.elem_type
    formals = [*schema.outputs, *schema.outputs[-1:] * len(node.output)]
    return {name: _tensor_of(elements.get(formal.type_str, 0)) for name, formal in zip(node.output, formals)}


def inferred_results(schema: Any, node: Any, given: Mapping[str, Any], opsets: Mapping[str, int]) -> dict[str, Any]:
    """`given` has the types of all that the node reads. Checks the node against its schema too.

    Shapes are inferred without the values of constants, and from declarations that may be wrong. So a failure there
    proves nothing, and the run finds any real clash.
    """
    has_subgraphs = any(each.type == each.GRAPH for each in node.attribute)
    if all(each.WhichOneof("value") for each in given.values()) and schema.has_type_and_shape_inference_function:
        empty = {name: _empty(each) for name, each in given.items() if _is_empty_vector(each)}
        imports = [onnx.helper.make_opsetid(*each) for each in opsets.items()]
        try:
            return onnx.shape_inference.infer_node_outputs(schema, node, dict(given), empty, None, imports)
        except onnx.shape_inference.InferenceError as error:
            if "[ShapeInferenceError]" not in str(error) and not has_subgraphs:
                raise
    elif not has_subgraphs:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
        onnx.checker.check_node(node, context)
    if node.op_type == "Cast":
        return {node.output[0]: _tensor_of(onnx.helper.get_node_attr_value(node, "to"))}
    return _by_constraints(schema, node, given)
