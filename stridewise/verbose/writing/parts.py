"""The parts of a line that several primitives write alike."""

from ...primitives.memory import Dims, MemoryDesc
from ...primitives.problem import Problem
from .words import descriptor, dims, masked


def shapes(*descs: MemoryDesc) -> str:
    return ":".join(dims(desc.shape) for desc in descs)


def described(problem: Problem, whole: int = 1) -> list[str]:
    """The primitive's own inputs, each under its role. Those after the first `whole` broadcast, and have a mask."""
    pairs = enumerate(zip(problem.roles, problem.inputs[: problem.own_inputs]))
    return [descriptor(role, desc) if slot < whole else masked(role, desc) for slot, (role, desc) in pairs]


def factors(problem: Problem, a: MemoryDesc, b: MemoryDesc) -> list[str]:
    """The two operands of a product, which may be quantized."""
    operands = zip(problem.roles, (a, b), problem.quantization)
    return [descriptor(role, desc, each.bits if each else None) for role, desc, each in operands]


def spatial(problem: Problem, kernel: Dims) -> str:
    """The sizes of each dim that a window moves along, such as _ih6oh6kh3sh1dh0ph1."""
    window = problem.window
    assert window is not None
    image, outputs = problem.inputs[0].shape[2:], problem.dst.shape[2:]
    return "".join(
        f"_i{d}{size}o{d}{count}k{d}{length}s{d}{stride}d{d}{dilation - 1}p{d}{before}"
        for d, size, count, length, stride, dilation, before in zip(
            "dhw"[-len(image) :], image, outputs, kernel, window.stride, window.dilation, window.before
        )
    )
