"""The settings objects that programs written for ONNX Runtime pass around."""

import contextlib
import copy
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from ..primitives.errors import ArgumentError, ArgumentTypeError
from .environment import PROVIDER, get_available_providers, get_device  # noqa: F401 (pickles look for them here)
from .errors import Fail, InvalidArgument, ModelLoadCanceled, also
from .values import OrtValue


class GraphOptimizationLevel(IntEnum):
    """The first turns rewriting off. The others are all the same."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


_UNKEPT_PROMISES = {
    "session.disable_cpu_ep_fallback": "every node runs on the CPU",
    "ep.context_enable": "no compiled model can be written",
    "session.collect_node_memory_stats_to_file": "memory is not counted by node",
}
"""The config entries that cannot be turned on, and why."""


def _refuse(what: str) -> NoReturn:
    raise also(ArgumentError(f"stridewise cannot {what}"), Fail, InvalidArgument)


def _as_field(name: str, value: Any, default: Any) -> Any:
    """In the type of the default. The real ONNX Runtime's enumerations stand for ours, and None for no setting."""
    kind = type(default)
    with contextlib.suppress(TypeError, ValueError):
        if kind is str:
            return "" if value is None else os.fsdecode(value)
        if not isinstance(value, str | bytes):
            return bool(value) if kind is bool else kind(operator.index(default if value is None else value))
    wanted = f"one of {', '.join(kind.__members__)}" if issubclass(kind, IntEnum) else f"of type {kind.__name__}"
    raise ArgumentTypeError(f"{name} must be {wanted}, not {value!r}")


@dataclass(slots=True)
class _Configurable:
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _entry(self, key: str, /) -> str:
        if key not in self._entries:
            raise also(KeyError(key), RuntimeError)
        return self._entries[key]

    def __setattr__(self, name: str, value: Any) -> None:
        """A wrong value is named where it is set. Else "no" would turn a switch on."""
        if (described := self.__dataclass_fields__.get(name)) and described.init:
            value = _as_field(name, value, described.default)
        object.__setattr__(self, name, value)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """An earlier release's pickle lacks the newer fields."""
        type(self).__init__(self)
        for name, value in state[1].items():
            setattr(self, name, value)


@dataclass(slots=True)
class SessionOptions(_Configurable):
    """Some tune parts of ONNX Runtime that have no counterpart here. docs/onnxruntime.md lists those with an effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _dims_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _dims_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _external_initializers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _external_files: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)
    _cancelled: bool = field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dims_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._dims_by_denotation[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces the weight of that name, if the model has one."""
        _add(self._initializers, {name: value})

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        """Gives weights that the model says are in other files, which are then not read."""
        _check_lengths(names, values)
        _add(self._external_initializers, dict(zip(names, values)))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        _check_lengths(names, buffers, lengths)
        for name, buffer, length in zip(names, buffers, lengths):
            self._external_files[name] = np.frombuffer(buffer, np.uint8)[:length]

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        self._cancelled = cancelled

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        if name != PROVIDER:
            _refuse(f"add the provider {name!r}: {PROVIDER!r} is the only one")
        self._has_providers = True

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        """Every policy ends at the CPU."""
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def add_provider_for_devices(self, devices: Any, options: Mapping[str, str], /) -> None:
        _refuse("choose among devices")

    def set_provider_selection_policy_delegate(self, delegate: Any, /) -> None:
        _refuse("choose among devices")

    def register_custom_ops_library(self, path: str, /) -> None:
        _refuse(f"load the operators in {path!r}, which are compiled for ONNX Runtime")

    def set_ep_context_data_read_func(self, read_func: Any, max_data_size: int) -> None:
        """Has no effect, as models with EPContext nodes are refused."""

    def clear_ep_context_data_read_func(self) -> None:
        """Has no effect either."""


def _size(name: str, size: int) -> int:
    if not isinstance(size, int | np.integer):
        raise ArgumentTypeError(f"the size of {name!r} must be an integer, not {type(size).__name__}")
    if not 0 <= size < 2**63:
        raise also(ArgumentError(f"{size} is no size for the dim {name!r}"), InvalidArgument)
    return int(size)


def _check_lengths(*lists: Sequence[Any]) -> None:
    if len(set(map(len, lists))) > 1:
        raise also(ArgumentError(f"the lists must be equally long, not {list(map(len, lists))}"), RuntimeError)


def _add(arrays: dict[str, np.ndarray], values: Mapping[str, OrtValue]) -> None:
    for name, value in values.items():
        if name in arrays:
            raise also(ArgumentError(f"the initializer {name!r} has been added already"), RuntimeError)
        arrays[name] = np.asarray(value)


def snapshot(options: Any) -> SessionOptions:
    """A copy that later changes do not reach. The real ONNX Runtime's options give their fields."""
    if not hasattr(options, "graph_optimization_level"):
        raise ArgumentTypeError(f"sess_options must be a SessionOptions, not {type(options).__name__}")
    return from_plain({x.name: getattr(options, x.name) for x in fields(SessionOptions) if hasattr(options, x.name)})


def from_plain(values: Mapping[str, Any]) -> SessionOptions:
    options = SessionOptions()
    for name, value in values.items():
        setattr(options, name, copy.copy(value) if isinstance(value, dict) else value)
    return options


def as_plain(options: SessionOptions) -> dict[str, Any]:
    """For a session's pickle: what differs from the defaults, but for the weights, which the session has."""
    defaults, weights = SessionOptions(), ("_initializers", "_external_initializers", "_external_files")
    values = {each.name: getattr(options, each.name) for each in fields(options) if each.name not in weights}
    changed = {name: value for name, value in values.items() if value != getattr(defaults, name)}
    return {name: int(value) if isinstance(value, IntEnum) else value for name, value in changed.items()}


def check_promises(options: SessionOptions) -> None:
    for key, reason in _UNKEPT_PROMISES.items():
        if options._entries.get(key, "") not in ("", "0"):
            _refuse(f"honour the config entry {key!r}: {reason}")


def check_not_cancelled(options: Any) -> None:
    if getattr(options, "_cancelled", False):
        raise also(ArgumentError("the loading of the model was cancelled"), ModelLoadCanceled)


@dataclass(slots=True)
class RunOptions(_Configurable):
    """Only `terminate` has an effect. Another thread may set it, to stop the runs that were given these options."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any, /) -> None:
        _refuse("apply LoRA adapters; feed their weights as inputs")
