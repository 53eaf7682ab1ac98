"""The geometry that conv, its transpose and pooling share: stride, padding and dilation."""

from typing import Any

from .._symbolic import maximum
from .attributes import Attribute, OneOf, Padding, PerDim
from .errors import ArgumentError
from .memory import Dims, placed
from .problem import Problem, Window


def per_dim(argument: str, value: Any, shape: Dims, tensor: str = "x") -> Any:
    spatial = len(shape) - 2
    if type(value) is int:
        return (value,) * spatial
    if len(value) != spatial:
        hint = "; write one dim's pair as [(before, after)]" if argument == "padding" and spatial == 1 else ""
        if tensor == "x" and argument in ("size", "kernel") and len(value) == len(shape) - 1:
            hint = (
                f"; {tensor} must be (N, C, spatial...), so pass an (H, W, C) photo as photo.transpose(2, 0, 1)[None]"
            )
        raise ArgumentError(
            f"{argument} has {len(value)} entries but {tensor} of shape {shape} has {spatial} spatial dims{hint}"
        )
    return value


def padding_pairs(padding: Any, shape: Dims, reach: list[int], stride: Dims) -> list[Dims]:
    if padding == "same":
        totals = [maximum(0, (-(-size // s) - 1) * s + r - size) for size, r, s in zip(shape[2:], reach, stride)]
        return [(total // 2, total - total // 2) for total in totals]
    if padding == "valid":
        padding = 0
    return [(padding, padding)] * len(reach) if type(padding) is int else per_dim("padding", padding, shape)


def reach_of(kernel: Dims, dilation: Dims) -> list[int]:
    """How many positions a dilated kernel spans on each dim."""
    return [(size - 1) * d + 1 for size, d in zip(kernel, dilation)]


IMAGE_RANKS = range(3, 6)
STRIDE = Attribute("stride", PerDim(), 1)
PADDING = Attribute("padding", Padding(), 0)
PADDING_MODE = Attribute("padding_mode", OneOf(("zeros", "reflect", "replicate", "circular")), "zeros")
DILATION = Attribute("dilation", PerDim(), 1)


def reversed_window(window: Window) -> Window:
    """That of the convolution which goes the other way, from this one's result to its input."""
    return window._replace(transposed=not window.transposed)


def mirrored(problem: Problem) -> Problem:
    """A transposed convolution with the window and the shape of weights of an ordinary one.

    With one group and strides of 1, the two are the same sums once the ordinary one's taps are reversed.
    """
    (x, w, *others), window = problem.inputs, problem.window
    assert window is not None
    reach = reach_of(w.shape[2:], window.dilation)
    before = tuple([span - 1 - cut for span, cut in zip(reach, window.before)])
    after = tuple([size - inputs + cut for size, inputs, cut in zip(problem.dst.shape[2:], x.shape[2:], window.before)])
    w = placed(w, (1, 0, *range(2, len(w.shape))), len(w.shape))
    return problem._replace(
        inputs=(x, w, *others), window=window._replace(before=before, after=after, transposed=False)
    )
