"""The methods of a session that are about its providers. With only the CPU's, they have little to do."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..primitives.errors import ArgumentError
from .environment import CPU_MEMORY, PROVIDER, OrtMemoryInfo, check_providers
from .errors import Fail, also
from .metadata import NodeArg
from .values import OrtValue


class OnTheCpu:
    def get_inputs(self) -> list[NodeArg]:
        raise NotImplementedError

    def get_outputs(self) -> list[NodeArg]:
        raise NotImplementedError

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        check_providers(providers, provider_options)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self.get_inputs())

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self.get_outputs())

    def get_input_epdevices(self) -> list[None]:
        """None stands for an input that is on no provider's own device."""
        return [None] * len(self.get_inputs())

    def get_provider_graph_assignment_info(self) -> Any:
        raise also(ArgumentError("every node runs on the CPU; `explain` says on which implementation"), Fail)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise also(ArgumentError(f"{PROVIDER} takes no tuning results"), RuntimeError)

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect."""

    def enable_fallback(self) -> None:
        """Has no effect. It is about other providers, not about `onnx.reference`."""

    disable_fallback = enable_fallback
