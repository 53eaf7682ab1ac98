"""A problem as the fields of a verbose line. docs/dispatch.md describes the format."""

import math
from typing import Any

from ..primitives import dtypes
from ..primitives.layout import is_dense, memory_order
from ..primitives.memory import Dims, MemoryDesc, describe
from ..primitives.operations import OPERATIONS
from ..primitives.problem import Problem, Step

PRIMITIVE_NAMES = {"conv": "convolution"}
"""Where oneDNN's name differs from ours."""

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFG"
_OPEN_BOUND = "3.40282e+38"  # oneDNN's tools cannot read "inf"


def logged_name(primitive: str) -> str:
    return PRIMITIVE_NAMES.get(primitive, primitive)


def fields(problem: Problem, implementation: str, copied: tuple[str, ...] = ()) -> str:
    """From the engine to the problem descriptor. `copied` names the tensors that went through a temporary."""
    descriptors, auxiliary, sizes = _LAYOUTS[problem.primitive](problem)
    propagation = "forward_inference" if problem.window else "undef"
    attributes = " ".join(_attributes(problem) + [f"attr-copy:{'+'.join(copied)}"] * bool(copied))
    name = logged_name(problem.primitive)
    return ",".join(["cpu", name, implementation, propagation, " ".join(descriptors), attributes, auxiliary, sizes])


def _dtype(dtype: dtypes.DType) -> str:
    if dtype.kind == "b":
        return "boolean"
    prefix = "bf" if dtypes.name(dtype) == "bfloat16" else {"i": "s"}.get(dtype.kind, dtype.kind)
    return f"{prefix}{8 * dtype.itemsize}"


def _dims(dims: Dims) -> str:
    return "x".join(map(str, dims)) or "1"


def _tag(desc: MemoryDesc) -> str:
    repeated = [size > 1 and not step and 0 not in desc.shape for size, step in zip(desc.shape, desc.steps)]
    order = sorted(memory_order(desc), key=lambda dim: not repeated[dim])
    return "".join(_LETTERS[dim] for dim in order) or "a"


def _strides(desc: MemoryDesc) -> str:
    return "" if is_dense(desc) else _dims(desc.strides)


def _descriptor(argument: str, desc: MemoryDesc) -> str:
    return f"{argument}:{_dtype(desc.dtype)}::blocked:{_tag(desc)}:{_strides(desc)}:f0"


def _mask(desc: MemoryDesc) -> int:
    """A bit for each dim that the tensor does not broadcast along."""
    return sum(1 << dim for dim, size in enumerate(desc.shape) if size != 1)


def _number(value: Any) -> str:
    if isinstance(value, complex):
        return repr(value).strip("()").replace("e+", "e")
    if isinstance(value, float) and math.isinf(value):
        return "-" * (value < 0) + _OPEN_BOUND
    return repr(value + 0).removesuffix(".0").replace("e+", "e")  # "+" separates post-ops


def _post_op(problem: Problem, step: Step) -> str:
    word = OPERATIONS[step.op].logged
    if step.operand is None:
        return ":".join([word, *map(_number, step.parameters)])
    desc = problem.inputs[step.operand]
    tag = _tag(desc)
    return f"{word}:{_dtype(desc.dtype)}:{_mask(desc)}" + f":{tag}" * (not _LETTERS.startswith(tag))


def _attributes(problem: Problem) -> list[str]:
    own, post_ops = problem.steps[: problem.first_post_op], problem.steps[problem.first_post_op :]
    tensors = [(index, problem.inputs[step.operand]) for index, step in enumerate(post_ops) if step.operand is not None]
    unread_c = "bia" in problem.roles and all(step.operand != 2 for step in own)
    window = problem.window
    words = {
        "post-ops": [_post_op(problem, step) for step in post_ops],
        "post-op-strides": [f"{index}:{_strides(desc)}" for index, desc in tensors if _strides(desc)],
        "post-op-reverse": [str(index) for index, step in enumerate(post_ops) if step.reverse],
        "alpha": [_number(step.parameters[0]) for step in own if step.op == "scale"],
        "beta": [_number(step.parameters[0]) for step in own if step.op == "add_scaled"] + ["0"] * unread_c,
        "padding-after": [_dims(window.after)] if window and window.after != window.before else [],
        "out-dtype": [_dtype(problem.dst.dtype)] * problem.saturate,
        "constant": [role for role, constant in zip(problem.roles, problem.constants) if constant],
    }
    return [f"attr-{name}:{'+'.join(values)}" for name, values in words.items() if values]


def _binary(problem: Problem) -> tuple[list[str], str, str]:
    a, b = problem.inputs[:2]
    descriptors = [_descriptor("src", a), _descriptor("src", b), _descriptor("dst", problem.dst)]
    return descriptors, f"alg:{OPERATIONS[problem.steps[0].op].logged}", f"{_dims(a.shape)}:{_dims(b.shape)}"


def _masked_bias(bias: MemoryDesc) -> str:
    return f"{_descriptor('bia', bias)}_mask{_mask(bias)}"


def _matmul(problem: Problem) -> tuple[list[str], str, str]:
    a, b = problem.inputs[:2]
    bias = [_masked_bias(problem.inputs[2])] if "bia" in problem.roles else []
    descriptors = [_descriptor("src", a), _descriptor("wei", b), *bias, _descriptor("dst", problem.dst)]
    return descriptors, "", f"{_dims(a.shape)}:{_dims(b.shape)}"


def _conv(problem: Problem) -> tuple[list[str], str, str]:
    (x, w), dst, window = problem.inputs[:2], problem.dst, problem.window
    assert window is not None
    sizes = f"g{window.groups}" * (window.groups > 1) + f"mb{x.shape[0]}_ic{x.shape[1]}oc{dst.shape[1]}"
    spatial = zip("dhw"[5 - len(x.shape) :], x.shape[2:], dst.shape[2:], w.shape[2:], *window[:3])
    for d, size, outputs, kernel, stride, dilation, before in spatial:
        sizes += f"_i{d}{size}o{d}{outputs}k{d}{kernel}s{d}{stride}d{d}{dilation - 1}p{d}{before}"
    if window.groups > 1:
        per_group = w.shape[0] // window.groups
        w = describe((window.groups, per_group, *w.shape[1:]), w.dtype, (per_group * w.strides[0], *w.strides))
    bias = "bia:undef::undef:::"
    if "bia" in problem.roles:
        desc = problem.inputs[2]
        per_channel = desc.shape == (1, dst.shape[1]) + (1,) * len(window.stride)
        vector = describe(desc.shape[1:2], desc.dtype, desc.strides[1:2])
        bias = _descriptor("bia", vector) if per_channel else _masked_bias(desc)
    return (
        [_descriptor("src", x), _descriptor("wei", w), bias, _descriptor("dst", dst)],
        "alg:convolution_direct",
        sizes,
    )


_LAYOUTS = {"binary": _binary, "matmul": _matmul, "conv": _conv}
