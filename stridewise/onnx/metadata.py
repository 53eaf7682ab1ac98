"""What a session says of its model: the types and shapes of its inputs and outputs, and its texts."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..graph.feeds import Shape
from ..graph.model import GraphError
from .package import onnx
from .saving import whole
from .types import declared_shape, type_name, type_of

_NO_VERSION = 2**63 - 1
_MOST_SHAPE_VALUES = 64
"""Inference reads weights that could be shapes, axes, scales or pads. Of larger ones it needs only the type."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def of_model(model: Any) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=model.graph.doc_string,
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={each.key: each.value for each in model.metadata_props},
    )


def as_declared(value: Any) -> NodeArg:
    return NodeArg(value.name, type_name(value.type), list(declared_shape(value.type) or ()))


def fix_free_dims(graph: Any, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> None:
    """Gives the inputs and outputs the sizes that the options override."""
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            keys = (by_name, dim.dim_param), (by_denotation, dim.denotation.lower())
            for size in [sizes[key] for sizes, key in keys if key and key in sizes]:
                if dim.HasField("dim_value") and dim.dim_value >= 0 and dim.dim_value != size:
                    raise GraphError(f"a dim of {value.name!r} is overridden with {size}, but is {dim.dim_value}")
                dim.dim_value = size


def _inferred_types(skeleton: Any, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Of whatever values ONNX's inference reaches from the inputs and weights alone."""
    fed = {each.name for each in skeleton.graph.input}
    fixed = {name: array for name, array in weights.items() if name not in fed}
    model = whole(skeleton, {name: array for name, array in fixed.items() if array.size <= _MOST_SHAPE_VALUES})
    graph = model.graph
    graph.ClearField("output")
    for name, array in fixed.items():
        graph.input.append(onnx.helper.make_value_info(name, type_of(array)))
    for dim in [dim for each in graph.input for dim in each.type.tensor_type.shape.dim if dim.dim_value < 0]:
        dim.ClearField("dim_value")
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = onnx.shape_inference.infer_shapes(model).graph
    return {each.name: each.type for each in (*graph.value_info, *graph.input)}


def _merged(declared: Shape | None, inferred: Shape | None) -> Shape:
    """A size counts for more than a name. Where the two shapes cannot both hold, only what they share is left."""
    if declared is None or inferred is None:
        return declared or inferred or ()
    if len(declared) != len(inferred):
        return ()
    pairs = list(zip(declared, inferred))
    if any(isinstance(own, int) and isinstance(found, int) and own != found for own, found in pairs):
        return tuple([own if own == found else None for own, found in pairs])
    return tuple([found if own is None or isinstance(found, int) else own for own, found in pairs])


def of_outputs(model: Any, weights: Mapping[str, np.ndarray]) -> list[NodeArg]:
    """As declared, and completed by inference."""
    types, outputs = _inferred_types(model, weights), []
    names = {dim.dim_param for each in model.graph.input for dim in each.type.tensor_type.shape.dim}
    for output in model.graph.output:
        found = types.get(output.name, onnx.TypeProto())
        shape = declared_shape(found)
        if shape:  # inference makes up a name for each dim that it does not know
            shape = tuple([dim if isinstance(dim, int) or dim in names else None for dim in shape])
        kind = output.type if output.type.WhichOneof("value") else found
        outputs.append(NodeArg(output.name, type_name(kind), list(_merged(declared_shape(output.type), shape))))
    return outputs
