"""The gradients of convolutions."""

from collections.abc import Sequence
from typing import Any

from ..._symbolic import has_formulas, pinned
from ...definitions.conv import CONV, CONV_TRANSPOSE
from ...definitions.conv_backward import CONV_DATA, CONV_TRANSPOSE_DATA, CONV_TRANSPOSE_WEIGHTS, CONV_WEIGHTS
from ...graph.expressions.calls import call, reduce, widened
from ...graph.expressions.tensors import Tensor
from ...graph.expressions.views import reshape
from ...primitives.memory import Dims
from ...primitives.window import reach_of
from .network import Ints, conv_options, per_dim
from .registry import Result, translates


@translates("convolution_backward")
def _convolution_backward(
    result: Result, grad: Tensor, x: Tensor, w: Tensor, bias_sizes: Ints | None, stride: Ints, padding: Ints,
    dilation: Ints, transposed: bool, output_padding: Ints, groups: int, output_mask: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    options = conv_options(x.rank, stride, padding, dilation, groups)
    extra = {"output_padding": per_dim(output_padding, x.rank - 2)} if transposed else {}
    by_data, by_weights = (CONV_TRANSPOSE_DATA, CONV_TRANSPOSE_WEIGHTS) if transposed else (CONV_DATA, CONV_WEIGHTS)
    gradients: list[Tensor | None] = [None] * 3
    if output_mask[0] and has_formulas(x.shape[2:]) and not any(output_padding):
        gradients[0] = _as_forward(grad, w, size=x.shape[2:], transposed=transposed, options=options)
    elif output_mask[0]:
        gradients[0] = call(by_data, grad, w, size=x.shape[2:], **options, **extra)
    if output_mask[1]:
        gradients[1] = call(by_weights, grad, x, kernel=w.shape[2:], **options, **extra)
    if output_mask[2]:
        gradients[2] = reshape(reduce("sum", widened(grad), [0, *range(2, x.rank)]), grad.shape[1:2])
    return gradients


def _as_forward(grad: Tensor, w: Tensor, *, size: Dims, transposed: bool, options: dict[str, Any]) -> Tensor:
    """The gradient by data for a size that varies, which as an attribute would tie the plan to one value."""
    if transposed:
        return call(CONV, grad, w, None, **options)
    dims = zip(size, options["padding"], reach_of(w.shape[2:], options["dilation"]), options["stride"])
    unread = [pinned((length + sum(pair) - reach) % stride) for length, pair, reach, stride in dims]
    return call(CONV_TRANSPOSE, grad, w, None, output_padding=unread, **options)
