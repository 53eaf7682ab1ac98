"""ONNX Runtime's calls about the process as a whole: its version, providers, devices and allocators."""

import operator
import random
import warnings
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from .._version import VERSION
from ..primitives.errors import ArgumentError
from .errors import also
from .files import nodes_within
from .package import onnx

INTERFACE_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this is. Clients compare it with the oldest that they support."""
PROVIDER = "CPUExecutionProvider"
shared_threads = 0
"""For the sessions that have `use_per_session_threads` off."""
_seed: int | None = None
_DRAWING = "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtMemoryInfo(NamedTuple):
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


CPU_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        """They have no effect: an arena here has the size that its plan needs."""


def check_device(name: str) -> None:
    if not isinstance(name, str) or name.lower() != "cpu":
        raise also(ArgumentError(f"the only device here is 'cpu', not {name!r}"), RuntimeError)


def check_providers(providers: Sequence[Any] | None, provider_options: Sequence[Any] | None) -> None:
    """The CPU's is always used, and has no options."""
    given = [providers] if isinstance(providers, str) else list(providers or ())
    names = [each[0] if isinstance(each, tuple | list) and each else each for each in given]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"providers must be names, or pairs of a name and its options, not {providers!r}")
    if names and provider_options and len(provider_options) != len(names):
        raise ArgumentError(f"there are {len(names)} providers, but {len(provider_options)} provider_options")
    if names and PROVIDER not in names:
        warnings.warn(f"none of the providers {names} is available, so {PROVIDER!r} is used", stacklevel=3)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"stridewise {VERSION}, with the interface of ONNX Runtime {INTERFACE_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    global shared_threads
    shared_threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """For the random nodes without a seed of their own, in the sessions that are opened from now on."""
    global _seed
    _seed = operator.index(seed)


def current_seed() -> int | None:
    return _seed


def seed_draws(graph: Any, seed: int | None) -> None:
    if seed is None:
        return
    unseeded = [
        x for x in nodes_within(graph.node) if x.op_type in _DRAWING and "seed" not in [y.name for y in x.attribute]
    ]
    for index, node in enumerate(unseeded):
        own = random.Random(f"{seed} {index}").getrandbits(24)  # which the attribute's float32 holds exactly
        node.attribute.append(onnx.helper.make_attribute("seed", float(own)))


def enable_telemetry_events() -> None:
    """Has no effect: nothing is collected or sent."""


def disable_telemetry_events() -> None:
    """Has no effect: nothing is collected or sent."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None) -> None:
    """Has no effect: none is needed."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Has no effect: each session has its own arenas."""
    check_device(memory_info.name)


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    create_and_register_allocator(memory_info, arena)
