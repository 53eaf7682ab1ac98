"""The experimental operators of early opsets. ONNX has dropped them, but ONNX Runtime runs them up to opset 9."""

from collections.abc import Sequence

from ..expressions.calls import add, multiply, unary
from ..expressions.tensors import Tensor, known
from ..expressions.views import Span, along, sliced
from ..model import GraphError
from .registry import lowers

EXPERIMENTAL = frozenset([
    "Affine", "Crop", "DynamicSlice", "ImageScaler", "MeanVarianceNormalization", "ParametricSoftplus", "Scale",
    "ScaledTanh", "ThresholdedRelu",
])  # fmt: skip
"""Those that are not in this module share the lowering of their successor."""


@lowers("Affine")
def _affine(x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    return add(multiply(x, alpha), beta)


@lowers("Scale")
def _scale(x: Tensor, *, scale: float = 1) -> Tensor:
    return multiply(x, scale)


@lowers("ImageScaler")
def _image_scaler(x: Tensor, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Tensor:
    return add(multiply(x, scale), along(known(bias, x.dtype), 1, x.rank))


@lowers("ScaledTanh")
def _scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return multiply(unary("tanh", multiply(x, beta)), alpha)


@lowers("ParametricSoftplus")
def _parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return multiply(unary("softplus", multiply(x, beta)), alpha)


@lowers("Crop")
def _crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the height and the width that remain."""
    (left, top, right, bottom), (_, _, height, width) = border, x.shape
    rows, columns = scale or (height - top - bottom, width - left - right)
    if min(border) < 0 or not (0 <= rows <= height - top and 0 <= columns <= width - left):
        raise GraphError(f"border {border} and scale {list(scale)} do not fit shape {x.shape}")
    return sliced(x, {2: Span(top, rows), 3: Span(left, columns)})
