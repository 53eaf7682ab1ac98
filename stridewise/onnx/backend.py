"""The `onnx.backend` interface, as this module's functions. `prepare` takes `InferenceSession`'s keywords."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from .._guard import undisturbed
from ..primitives.errors import ArgumentError
from .package import onnx
from .session import InferenceSession

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]


def _by_name(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(inputs) != len(names):
        raise ArgumentError(f"the model takes the inputs {names}, but got {len(inputs)}")
    return dict(zip(names, inputs))


@cache
def _prepared_class() -> type:
    """Made when it is needed, since its base comes with the `onnx` package."""
    with undisturbed():
        from onnx.backend import base

    class _Prepared(base.BackendRep):
        def __init__(self, session: InferenceSession) -> None:
            self._session = session

        def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
            """`inputs` are by name or in order. The results can be read by index or by name."""
            inputs = _by_name([each.name for each in self._session.get_inputs()], inputs)
            results = base.namedtupledict("Outputs", [each.name for each in self._session.get_outputs()])
            return results(*self._session.run(None, inputs))

        def __reduce__(self) -> tuple[Any, ...]:
            return prepare, (self._session,)

    return _Prepared


def __getattr__(name: str) -> type:
    if name != "_Prepared":  # as the first release's pickles name it
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _prepared_class()


def supports_device(device: str | None) -> bool:
    return device is None or device.partition(":")[0].upper() == "CPU"


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **options: Any) -> Any:
    if not supports_device(device):
        raise ArgumentError(f"device must be 'CPU', not {device!r}")
    # ONNX's test runner also passes tolerances and the like.
    ours = {name: options[name] for name in ("sess_options", "providers", "fallback") if name in options}
    return _prepared_class()(model if isinstance(model, InferenceSession) else InferenceSession(model, **ours))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


run = run_model
"""ONNX Runtime's name for it."""


def run_node(node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any) -> tuple[Any, ...]:
    """In the opset `opset_version`, or else the newest."""
    given = _by_name([name for name in node.input if name], inputs)
    arrays = {name: np.asarray(value) for name, value in given.items()}
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    graph = onnx.helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=x) for x in node.output if x])
    opset = onnx.helper.make_opsetid(node.domain, options.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)
