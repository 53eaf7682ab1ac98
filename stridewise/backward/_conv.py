"""All three gradients of `conv` and of `conv_transpose`, each from its own primitive."""

from typing import Any

import numpy as np

from .._functions.generated import reduce
from .._typing import TensorLike
from ..dispatch.arguments import call_within
from ..primitives.errors import ArgumentError
from ._generated import conv_data, conv_transpose_data, conv_transpose_weights, conv_weights
from ._shapes import shape_of

_Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]


def conv(
    grad: TensorLike, x: TensorLike, w: TensorLike, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1, padding_mode: str = "zeros",
) -> _Gradients:  # fmt: skip
    """The gradients of `x`, `w` and a bias for each channel in `conv(x, w, bias)`."""
    options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, padding_mode=padding_mode)
    return _gradients(conv_data, conv_weights, grad=grad, x=x, w=w, options=options)


def conv_transpose(
    grad: TensorLike, x: TensorLike, w: TensorLike, *, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> _Gradients:  # fmt: skip
    """The gradients of `x`, `w` and a bias for each channel in `conv_transpose(x, w, bias)`."""
    options = dict(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation, groups=groups)
    return _gradients(conv_transpose_data, conv_transpose_weights, grad=grad, x=x, w=w, options=options)


def _gradients(by_data: Any, by_weights: Any, *, grad: Any, x: Any, w: Any, options: dict[str, Any]) -> _Gradients:
    primitives = f"backward.{by_data.__name__} and backward.{by_weights.__name__}"
    image, weights = shape_of(x, "x", in_a_graph=primitives), shape_of(w, "w", in_a_graph=primitives)
    grad_x = call_within(by_data, grad, w, image[2:], **options)
    grad_w = call_within(by_weights, grad, x, weights[2:], **options)
    if grad_w.shape != weights:
        raise ArgumentError(f"w has shape {weights}, but x and grad go with weights of shape {grad_w.shape}")
    return grad_x, grad_w, call_within(reduce, "sum", grad, (0, *range(2, len(image))))
