"""Conv, which is cross-correlation over one to three spatial dims, and its transpose."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from .._symbolic import maximum, minimum
from ..primitives.attributes import (
    NATURAL,
    Attribute,
    PerDim,
)
from ..primitives.definition import (
    GROUPS,
    STORAGE,
    Definition,
    Operand,
    Outline,
    TensorParameter,
    check_addend,
    contraction_types,
    spread,
)
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.memory import Dims, MemoryDesc, describe, placed
from ..primitives.primitive import BenchdnnDriver, GraphLayout, LogFields, Primitive
from ..primitives.problem import Problem, Step, Window
from ..primitives.window import DILATION, IMAGE_RANKS, PADDING, PADDING_MODE, STRIDE, padding_pairs, per_dim, reach_of
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import CONVOLUTION, Sizes, geometry
from ..verbose.reading.windows import crop, set_window
from ..verbose.writing import parts, words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


def _rule(
    x: Operand, w: Operand, bias: Operand | None, stride: Any, padding: Any, dilation: Any, groups: int, mode: str
) -> Outline:
    image, weights = x.desc.shape, w.desc.shape

    def mismatch(cause: str) -> ArgumentError:
        return ArgumentError(f"x of shape {image} cannot be convolved with w of shape {weights}: {cause}")

    if len(image) != len(weights):
        raise mismatch("their ranks differ")
    if image[1] != weights[1] * groups:
        raise mismatch(f"with groups={groups}, w takes {weights[1] * groups} channels and x has {image[1]}")
    if weights[0] % groups:
        raise mismatch(f"groups={groups} does not divide the {weights[0]} output channels")
    if 0 in weights[2:]:
        raise mismatch("the kernel is empty")
    stride, dilation = per_dim("stride", stride, image), per_dim("dilation", dilation, image)
    reach = reach_of(weights[2:], dilation)
    before, after = zip(*padding_pairs(padding, image, reach, stride=stride))
    slack = [size + b + a - r for size, b, a, r in zip(image[2:], before, after, reach)]
    if minimum(*slack) < 0 and padding != "same":
        raise mismatch(f"the kernel spans {tuple(reach)}, more than the padded input")
    if mode != "zeros" and any([not size and room >= 0 for size, room in zip(image[2:], slack)]):
        raise mismatch(f"padding_mode={mode!r} has no pixels to repeat")
    shape = (image[0], weights[0], *[room // s + 1 for room, s in zip(slack, stride)])
    return _outline(
        x,
        w,
        bias,
        shape=shape,
        window=Window(stride=stride, dilation=dilation, before=before, after=after, groups=groups, padding_mode=mode),
    )


def _transpose_rule(
    x: Operand, w: Operand, bias: Operand | None, stride: Any, padding: Any, extra: Any, dilation: Any, groups: int
) -> Outline:
    image, weights = x.desc.shape, w.desc.shape

    def mismatch(cause: str) -> ArgumentError:
        return ArgumentError(f"x of shape {image} has no transposed convolution with w of shape {weights}: {cause}")

    if len(image) != len(weights):
        raise mismatch("their ranks differ")
    if image[1] != weights[0]:
        raise mismatch(f"w takes {weights[0]} channels and x has {image[1]}")
    if weights[0] % groups:
        raise mismatch(f"groups={groups} does not divide the {weights[0]} input channels")
    if 0 in weights[2:] + image[2:]:
        raise mismatch("a spatial dim is empty")
    stride, dilation = per_dim("stride", stride, image), per_dim("dilation", dilation, image)
    extra, reach = per_dim("output_padding", extra, image), reach_of(weights[2:], dilation)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation)):
        raise ArgumentError(f"output_padding {extra} must be less than the stride {stride} or the dilation {dilation}")
    full = [(size - 1) * s + r + e for size, s, r, e in zip(image[2:], stride, reach, extra)]
    if padding == "same":
        sizes = [size * s for size, s in zip(image[2:], stride)]
        totals = [maximum(0, whole - size) for whole, size in zip(full, sizes)]
        before, after = zip(*[(total // 2, total - total // 2) for total in totals])
    else:
        before, after = zip(*padding_pairs(padding, image, reach, stride=stride))
        sizes = [whole - b - a for whole, b, a in zip(full, before, after)]
    if minimum(*sizes) < 1:
        raise mismatch(f"the padding leaves nothing of the {tuple(full)} outputs")
    shape = (image[0], weights[1] * groups, *sizes)
    return _outline(
        x,
        w,
        bias,
        shape=shape,
        window=Window(stride=stride, dilation=dilation, before=before, after=after, groups=groups, transposed=True),
    )


def _outline(x: Operand, w: Operand, bias: Operand | None, shape: Dims, window: Window) -> Outline:
    result, accumulator = contraction_types(x, w)
    inputs, steps, spatial = [x.desc, w.desc], [], len(shape) - 2
    if bias is not None:
        check_addend("bias", bias, accumulator)
        desc = bias.used_as(accumulator)
        if len(desc.shape) == 1:
            if desc.shape[0] not in (1, shape[1]):
                raise ArgumentError(f"bias of shape {desc.shape} does not match w of shape {w.desc.shape}")
            desc = describe(desc.shape + (1,) * spatial, desc.dtype, desc.strides + (0,) * spatial)
        inputs.append(spread("bias", desc, shape))
        steps.append(Step("add", accumulator, operand=2, operand_dtype=accumulator))
    return Outline(
        inputs, shape, order=memory_order(x.desc), dtype=result, accumulator=accumulator, steps=steps, window=window
    )


def _log(problem: Problem) -> LogFields:
    (x, w), dst, window = problem.inputs[:2], problem.dst, problem.window
    assert window is not None
    grouped = window.groups > 1
    sizes = (
        f"g{window.groups}" * grouped
        + f"mb{x.shape[0]}_ic{x.shape[1]}oc{dst.shape[1]}"
        + parts.spatial(problem, w.shape[2:])
    )
    if grouped:
        per_group = w.shape[0] // window.groups
        w = describe((window.groups, per_group, *w.shape[1:]), w.dtype, (per_group * w.strides[0], *w.strides))
    if window.transposed:  # oneDNN has the output channels first here too
        channels = (0, 2, 1) if grouped else (1, 0)
        w = placed(w, (*channels, *range(len(channels), len(w.shape))), len(w.shape))
    bias = "bia:undef::undef:::"
    if "bia" in problem.roles:
        desc = problem.inputs[2]
        per_channel = desc.shape == (1, dst.shape[1]) + (1,) * len(window.stride)
        vector = describe(desc.shape[1:2], desc.dtype, desc.strides[1:2])
        bias = words.descriptor("bia", vector) if per_channel else words.masked("bia", desc)
    algorithm = "deconvolution_direct" if window.transposed else "convolution_direct"
    mode = {"padding-mode": [window.padding_mode] * (window.padding_mode != "zeros")}
    return LogFields([*parts.factors(problem, x, w), bias], sizes, f"alg:{algorithm}", attributes=mode)


def _weights(draft: Draft, shape: Dims, swapped: bool) -> MemoryDesc:
    """`shape` is oneDNN's (groups, outputs, inputs, kernel...). With one group, the line may leave out the first."""
    memory, groups = draft.memory("wei"), shape[0]
    grouped = groups > 1
    stated = len(memory.strides or memory.tag)
    grouped |= not memory.blocked and stated == len(shape)
    desc = memory.of_shape(shape[not grouped :], channels=not grouped)
    order = (0, 2, 1) if swapped else (0, 1, 2)
    desc = placed(desc, (*order, *range(3, len(shape)))[not grouped :], len(shape))
    (_, count, *rest), (outer, inner, *strides) = desc.shape, desc.strides
    merged = (groups * count, *rest)
    if groups > 1 and count > 1 and outer != count * inner:  # no strides can express groups that are interleaved
        return MemoryDesc(merged, desc.dtype)
    return MemoryDesc(merged, desc.dtype, (outer if count == 1 else inner, *strides))


def _weights_mask(mask: int) -> int:
    """A scale for each output channel has the mask 1 in oneDNN, or 3 if the groups are a dim of their own."""
    if mask not in (1, 3):
        raise ArgumentError("stridewise scales a convolution's weights as a whole or by output channel")
    return 1


def _read(draft: Draft, swapped: bool = False) -> None:
    sizes = Sizes(draft.record.sizes, CONVOLUTION)
    window, groups, inputs, outputs = geometry(sizes, swapped), sizes["g"], sizes["ic"], sizes["oc"]
    if groups < 1 or inputs % groups or outputs % groups:
        raise ArgumentError(f"g{groups} does not divide both ic{inputs} and oc{outputs}")
    shape = (sizes["mb"], outputs, *window.outputs)
    weights = _weights(draft, (groups, outputs // groups, inputs // groups, *window.kernel), swapped)
    draft.definition, draft.out = CONV_TRANSPOSE if swapped else CONV, draft.desc("dst", shape)
    draft.tensors = {"x": draft.desc("src", sizes.image), "w": weights}
    if bias := draft.memories.get("bia"):
        draft.tensors["bias"] = bias.of_shape((outputs,)) if bias.mask is None else bias.broadcast_to(shape)
    draft.values["groups"], draft.weights_mask = groups, _weights_mask
    set_window(draft, window if swapped else crop(draft, window))
    if "padding-mode" in draft.attributes:
        if swapped:
            raise ArgumentError("a transposed convolution has no attr-padding-mode")
        draft.values["padding_mode"] = draft.attributes["padding-mode"]
    if swapped and draft.values["padding"] != "same":
        pairs = zip(draft.values["padding"], window.needed)
        draft.values["output_padding"] = [after - needed for (_, after), needed in pairs]


def _complete(case: "BenchdnnCase") -> None:
    sizes = case.fit_named_sizes(CONVOLUTION)
    case.ranks["wei"] += "g" in sizes
    case.policies["wei"] = {"per_oc": 1}
    case.add_bias()
    # Every implementation is tried, whichever algorithm is named.
    spelling.lookup("algorithm", case.options["alg"].rpartition("_")[2], dict.fromkeys(_ALGORITHMS))


_ALGORITHMS = ("direct", "auto", "wino", "winograd")
_driver = partial(
    BenchdnnDriver,
    inputs="src wei",
    tag=spelling.ANY,
    options={"dir": "fwd_b", "alg": "direct", "mb": "", "wtag": "", "bia-dt": ""},
    complete=_complete,
)

_TENSORS = (
    TensorParameter("x", "src", IMAGE_RANKS),
    TensorParameter("w", "wei", IMAGE_RANKS),
    TensorParameter("bias", "bia", range(6), optional=True),
)

CONV = Definition(
    "conv",
    Primitive(
        "conv",
        log=_log,
        readers={"convolution": _read},
        log_attributes=("padding-mode",),
        benchdnn=(_driver("conv", "convolution", implied_by="(?=.*oc).*k[dhw].*"),),
        graph_layout=GraphLayout.CHANNELS_LAST,
        multiply_adds=lambda problem: math.prod(problem.dst.shape + problem.inputs[1].shape[1:]),
    ),
    doc="""Cross-correlates `x` (N, C, spatial...) with `w` (OC, C / groups, kernel...). The result is laid out
    like `x`.

    `padding` is an int, an int or a (before, after) pair for each dim, "valid" or "same". `padding_mode` fills
    it with "zeros", or from the image: "reflect", "replicate" or "circular". Quantization is as for `matmul`, and the
    zeros are real ones.
    """,
    tensors=_TENSORS,
    attributes=(STRIDE, PADDING, DILATION, GROUPS, PADDING_MODE, *STORAGE),
    rule=_rule,
)

CONV_TRANSPOSE = Definition(
    "conv_transpose",
    Primitive(
        "conv_transpose",
        log=_log,
        readers={"deconvolution": partial(_read, swapped=True)},
        benchdnn=(_driver("deconv", "deconvolution"),),
        graph_layout=GraphLayout.CHANNELS_LAST,
        multiply_adds=lambda problem: math.prod(problem.inputs[0].shape + problem.inputs[1].shape[1:]),
    ),
    doc="""The transpose of `conv`, for `x` (N, C, spatial...) and `w` (C, OC / groups, kernel...).

    `padding` is cut from the result, and `output_padding` added to its end. "same" gives `stride` times x's size.
    """,
    tensors=_TENSORS,
    attributes=(STRIDE, PADDING, Attribute("output_padding", PerDim(NATURAL), 0), DILATION, GROUPS),
    rule=_transpose_rule,
)
