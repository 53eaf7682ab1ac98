"""`IOBinding`: the inputs of a session's runs, and the memory that their outputs go to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph.model import printable
from ..graph.running.engine import own_copy
from ..primitives.errors import ArgumentError, ArgumentTypeError, Error, unknown
from .environment import check_device
from .errors import also
from .runner import Runner
from .values import OrtValue, array_at, content_of

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """Nothing is copied when it is bound, so each run reads what the inputs hold by then."""

    def __init__(self, session: InferenceSession) -> None:
        self._runner = session._sess
        self._feeds: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        """In the order in which they were first bound."""
        self._into: dict[str, np.ndarray] = {}
        """The outputs that have the caller's memory. Each run gives the others new arrays."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._runner.inputs:
            raise also(ArgumentError(unknown("input", name, map(printable, self._runner.inputs))), RuntimeError)
        self._feeds[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, content_of(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            return self.bind_ortvalue_output(name, OrtValue(None))
        if element_type is None or shape is None:
            raise ArgumentError("an output that is bound to a buffer_ptr needs its element_type and shape")
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise ArgumentTypeError(f"ortvalue must be an OrtValue, not {type(ortvalue).__name__}")
        if ortvalue.is_tensor() and not ortvalue.numpy().flags.writeable:
            raise also(ArgumentError(f"output {name!r} cannot be bound to read-only memory"), RuntimeError)
        self._outputs[name] = ortvalue
        self._into.pop(name, None)
        if ortvalue.is_tensor():
            self._into[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [own_copy(content_of(each)) for each in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._into.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect, as there is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, runner: Runner, run_options: Any) -> None:
        if runner is not self._runner:
            raise ArgumentError("this IOBinding belongs to another session")
        names = list(self._outputs)
        try:
            if not names:
                raise ArgumentError("no output is bound")
            results = runner.run(names, self._feeds, run_options, into=self._into)
        except Error as error:
            raise also(error, RuntimeError) from error.__cause__
        self._outputs |= {name: OrtValue(result) for name, result in zip(names, results) if name not in self._into}
