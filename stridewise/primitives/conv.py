"""Conv, which is cross-correlation over one to three spatial dims, and its transpose."""

from typing import Any

from .._symbolic import maximum, minimum
from .attributes import NATURAL, Attribute, PerDim
from .definition import (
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
from .errors import ArgumentError
from .layout import memory_order
from .memory import Dims, describe
from .problem import Step, Window
from .window import DILATION, IMAGE_RANKS, PADDING, STRIDE, padding_pairs, per_dim, reach_of


def _rule(
    x: Operand, w: Operand, bias: Operand | None, stride: Any, padding: Any, dilation: Any, groups: int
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
    before, after = zip(*padding_pairs(padding, image, reach, stride))
    slack = [size + b + a - r for size, b, a, r in zip(image[2:], before, after, reach)]
    if minimum(*slack) < 0 and padding != "same":
        raise mismatch(f"the kernel spans {tuple(reach)}, more than the padded input")
    shape = (image[0], weights[0], *[room // s + 1 for room, s in zip(slack, stride)])
    return _outline(x, w, bias, shape, Window(stride, dilation, before, after, groups))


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
        before, after = zip(*padding_pairs(padding, image, reach, stride))
        sizes = [whole - b - a for whole, b, a in zip(full, before, after)]
    if minimum(*sizes) < 1:
        raise mismatch(f"the padding leaves nothing of the {tuple(full)} outputs")
    shape = (image[0], weights[1] * groups, *sizes)
    return _outline(x, w, bias, shape, Window(stride, dilation, before, after, groups))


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
        steps.append(Step("add", accumulator, 2, accumulator))
    return Outline(inputs, shape, memory_order(x.desc), result, accumulator, steps, window=window)


_TENSORS = (
    TensorParameter("x", "src", IMAGE_RANKS),
    TensorParameter("w", "wei", IMAGE_RANKS),
    TensorParameter("bias", "bia", range(6), True),
)

CONV = Definition(
    "conv", primitive="conv", tensors=_TENSORS, attributes=(STRIDE, PADDING, DILATION, GROUPS, *STORAGE), rule=_rule
)

CONV_TRANSPOSE = Definition(
    "conv_transpose",
    primitive="conv_transpose",
    tensors=_TENSORS,
    attributes=(STRIDE, PADDING, Attribute("output_padding", PerDim(NATURAL), 0), DILATION, GROUPS),
    rule=_transpose_rule,
)
