"""A problem as the fields of a verbose line. docs/dispatch.md describes the format."""

from ...primitives.memory import Dims, MemoryDesc, describe, placed
from ...primitives.operations import OPERATIONS
from ...primitives.problem import (
    AttentionDetails,
    GroupNormDetails,
    NormDetails,
    PoolDetails,
    Problem,
    ReduceDetails,
    SoftmaxDetails,
)
from ...primitives.reduce import OPS
from .attributes import attributes
from .words import descriptor, dims, masked, parameters

PRIMITIVE_NAMES = {
    "conv": "convolution",
    "conv_transpose": "deconvolution",
    "layer_norm": "layer_normalization",
    "group_norm": "group_normalization",
    "batch_norm": "batch_normalization",
    "reduce": "reduction",
    "attention": "sdpa",
}
"""Where oneDNN's name differs from ours."""

REDUCTIONS = {op: (op, 0) for op in OPS} | {"prod": ("mul", 0), "l1": ("norm_lp_sum", 1), "l2": ("norm_lp_sum", 2)}
"""oneDNN's algorithm and its p."""

_WITHOUT_PROPAGATION = ("binary", "matmul", "where", "reorder", "reduce", "attention")

Layout = tuple[list[str], str, str]
"""The inputs' descriptors, the auxiliary field and the problem descriptor."""


def logged_name(primitive: str) -> str:
    return PRIMITIVE_NAMES.get(primitive, primitive)


def fields(problem: Problem, implementation: str, copied: tuple[str, ...] = ()) -> str:
    """From the engine to the problem descriptor. `copied` names the tensors that went through a temporary."""
    inputs, auxiliary, sizes = _LAYOUTS[problem.primitive](problem)
    descriptors = " ".join([*inputs, descriptor("dst", problem.dst)])
    propagation = "undef" if problem.primitive in _WITHOUT_PROPAGATION else "forward_inference"
    extras = " ".join(attributes(problem) + [f"attr-copy:{'+'.join(copied)}"] * bool(copied))
    name = logged_name(problem.primitive)
    return ",".join(["cpu", name, implementation, propagation, descriptors, extras, auxiliary, sizes])


def _shapes(*descs: MemoryDesc) -> str:
    return ":".join(dims(desc.shape) for desc in descs)


def _described(problem: Problem, whole: int = 1) -> list[str]:
    """Every input under its role. Those after the first `whole` broadcast, and have a mask."""
    pairs = enumerate(zip(problem.roles, problem.inputs))
    return [descriptor(role, desc) if slot < whole else masked(role, desc) for slot, (role, desc) in pairs]


def _binary(problem: Problem) -> Layout:
    a, b = problem.inputs[:2]
    return [descriptor("src", a), descriptor("src", b)], f"alg:{OPERATIONS[problem.steps[0].op].logged}", _shapes(a, b)


def _eltwise(problem: Problem) -> Layout:
    step = problem.steps[0]
    operation = OPERATIONS[step.op]
    texts = parameters(step, problem.inputs[0].dtype)
    name = step.op if step.op == "leaky_relu" and texts == ["0"] else operation.logged.removeprefix("eltwise_")
    alpha, beta = [*texts, "0", "0"][:2]
    unbounded = step.op == "clip" and not texts
    return (
        _described(problem),
        f"alg:eltwise_{name}" + f" alpha:{alpha} beta:{beta}" * (not unbounded),
        _shapes(problem.dst),
    )


def _where(problem: Problem) -> Layout:
    return [descriptor("src", desc) for desc in problem.inputs], "alg:binary_select", _shapes(*problem.inputs)


def _reorder(problem: Problem) -> Layout:
    return _described(problem), "", _shapes(problem.dst)


def _main_operands(problem: Problem, *descs: MemoryDesc) -> list[str]:
    described = zip(problem.roles, descs, problem.quantization)
    return [descriptor(role, desc, each.bits if each else None) for role, desc, each in described]


def _matmul(problem: Problem) -> Layout:
    a, b = problem.inputs[:2]
    bias = [masked("bia", problem.inputs[2])] if "bia" in problem.roles else []
    return _main_operands(problem, a, b) + bias, "", _shapes(a, b)


def _spatial(problem: Problem, kernel: Dims) -> str:
    assert problem.window is not None
    image, outputs = problem.inputs[0].shape[2:], problem.dst.shape[2:]
    return "".join(
        f"_i{d}{size}o{d}{count}k{d}{length}s{d}{stride}d{d}{dilation - 1}p{d}{before}"
        for d, size, count, length, stride, dilation, before in zip(
            "dhw"[-len(image) :], image, outputs, kernel, *problem.window[:3]
        )
    )


def _conv(problem: Problem) -> Layout:
    (x, w), dst, window = problem.inputs[:2], problem.dst, problem.window
    assert window is not None
    grouped = window.groups > 1
    sizes = (
        f"g{window.groups}" * grouped
        + f"mb{x.shape[0]}_ic{x.shape[1]}oc{dst.shape[1]}"
        + _spatial(problem, w.shape[2:])
    )
    if grouped:
        per_group = w.shape[0] // window.groups
        w = describe((window.groups, per_group, *w.shape[1:]), w.dtype, (per_group * w.strides[0], *w.strides))
    if problem.primitive == "conv_transpose":  # oneDNN has the output channels first here too
        channels = (0, 2, 1) if grouped else (1, 0)
        w = placed(w, (*channels, *range(len(channels), len(w.shape))), len(w.shape))
    bias = "bia:undef::undef:::"
    if "bia" in problem.roles:
        desc = problem.inputs[2]
        per_channel = desc.shape == (1, dst.shape[1]) + (1,) * len(window.stride)
        vector = describe(desc.shape[1:2], desc.dtype, desc.strides[1:2])
        bias = descriptor("bia", vector) if per_channel else masked("bia", desc)
    return [*_main_operands(problem, x, w), bias], f"alg:{logged_name(problem.primitive)}_direct", sizes


def _softmax(problem: Problem) -> Layout:
    assert isinstance(problem.details, SoftmaxDetails)
    axis, log = problem.details
    return _described(problem), f"alg:softmax_{'log' if log else 'accurate'} axis:{axis}", _shapes(problem.dst)


def _normalization(problem: Problem) -> Layout:
    details, shape = problem.details, problem.dst.shape
    flags = "".join(flag for role, flag in (("mean", "G"), ("scale", "C"), ("shift", "H")) if role in problem.roles)
    if isinstance(details, NormDetails):
        return _described(problem), f"flags:{flags}{'' if details.centred else 'M'}", dims(shape)
    sizes = f"g{details.groups}" if isinstance(details, GroupNormDetails) else ""
    if len(shape) > 5:  # more dims than oneDNN has letters for
        sizes += f"mb{shape[0]}ic{shape[1]}_{dims(shape[2:])}"
    else:
        sizes += f"mb{shape[0]}ic{shape[1]}" + "".join(
            f"i{d}{size}" for d, size in zip("dhw"[5 - len(shape) :], shape[2:])
        )
    return _described(problem), f"flags:{flags}", sizes


def _pooling(problem: Problem) -> Layout:
    assert isinstance(problem.details, PoolDetails)
    (op, kernel, count_include_pad), shape = problem.details, problem.dst.shape
    word = "max" if op == "max" else f"avg_{'include' if count_include_pad else 'exclude'}_padding"
    return _described(problem), f"alg:pooling_{word}", f"mb{shape[0]}ic{shape[1]}{_spatial(problem, kernel)}"


def _reduce(problem: Problem) -> Layout:
    assert isinstance(problem.details, ReduceDetails)
    word, p = REDUCTIONS[problem.details.op]
    return _described(problem), f"alg:reduction_{word} p:{p} eps:0", _shapes(problem.inputs[0], problem.dst)


def _attention(problem: Problem) -> Layout:
    assert isinstance(problem.details, AttentionDetails)
    auxiliary = "alg:softmax_accurate_inf_as_zero" + " msk:causal:bottom_right" * problem.details.causal
    return _described(problem, 3), auxiliary, _shapes(*problem.inputs[:3])


_LAYOUTS = {
    "binary": _binary,
    "matmul": _matmul,
    "conv": _conv,
    "eltwise": _eltwise,
    "where": _where,
    "reorder": _reorder,
    "softmax": _softmax,
    "layer_norm": _normalization,
    "group_norm": _normalization,
    "batch_norm": _normalization,
    "pooling": _pooling,
    "reduce": _reduce,
    "conv_transpose": _conv,
    "attention": _attention,
}
