"""Arithmetic on numeric features. It joins the partitions around it."""

import math

import numpy as np

from ....definitions.matmul import MATMUL
from ....primitives import dtypes
from ...expressions.calls import add, binary, call, cast, divide, multiply, reduce, subtract, unary, where
from ...expressions.tensors import Tensor, known
from ...expressions.views import Span, concat, pad, reshape, sliced, swap_last_two
from ...model import GraphError
from ..registry import lowers, unless_among
from .tables import Floats, Integers


def _for_each_feature(attribute: str, numbers: Floats, x: Tensor) -> Tensor:
    if len(numbers) != 1 and (not x.rank or len(numbers) != x.shape[-1]):
        raise GraphError(f"it has {len(numbers)} {attribute} for an input of shape {x.shape}")
    return known(numbers[0] if len(numbers) == 1 else numbers, x.dtype)


@lowers("ai.onnx.ml.Scaler")
def _scaler(x: Tensor, *, offset: Floats = (0,), scale: Floats = (1,)) -> Tensor:
    x = x if x.dtype == dtypes.FLOAT64 else cast(x, dtypes.FLOAT32)
    centred = subtract(x, _for_each_feature("offsets", offset, x))
    return cast(multiply(centred, _for_each_feature("scales", scale, x)), dtypes.FLOAT32)


@lowers("ai.onnx.ml.Binarizer")
def _binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return cast(binary("greater", x if x.dtype.kind == "f" else cast(x, dtypes.FLOAT64), threshold), x.dtype)


@lowers("ai.onnx.ml.Normalizer", unless=unless_among(norm=["MAX", "L1", "L2"]))
def _normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """MAX divides by the largest element that is a number, whatever its sign."""
    if x.rank not in (1, 2):
        raise GraphError(f"its input must be a vector or a matrix, not of shape {x.shape}")
    x = cast(x, dtypes.FLOAT32)
    lowest = known(np.finfo(np.float32).min)
    counted = where(binary("greater", x, lowest), x, lowest) if norm == "MAX" else x
    divisor = reduce(norm.lower(), counted, [x.rank - 1])
    return divide(x, where(binary("equal", divisor, 0), known(1, x.dtype), divisor))


@lowers("ai.onnx.ml.Imputer")
def _imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    replaced_value_float: float = 0.0,
    imputed_value_int64s: Integers = (),
    replaced_value_int64: int = 0,
) -> Tensor:
    is_float = x.dtype.kind == "f"
    imputed, replaced = (
        (imputed_value_floats, replaced_value_float) if is_float else (imputed_value_int64s, replaced_value_int64)
    )
    is_missing = binary("not_equal", x, x) if math.isnan(replaced) else binary("equal", x, replaced)
    return where(is_missing, _for_each_feature(f"imputed values of type {x.dtype}", imputed, x), x)


@lowers("ai.onnx.ml.FeatureVectorizer")
def _feature_vectorizer(*inputs: Tensor, inputdimensions: Integers = ()) -> Tensor:
    """Each input's rows are cut or padded with zeros to their stated width."""
    if len(inputdimensions) != len(inputs) or min(inputdimensions) < 0 or not all(x.rank for x in inputs):
        raise GraphError(
            f"inputdimensions={inputdimensions} does not suit inputs of shapes {[x.shape for x in inputs]}"
        )
    parts = []
    for x, width in zip(inputs, inputdimensions):
        rows = reshape(cast(x, dtypes.FLOAT32), (x.shape[0], math.prod(x.shape[1:])) if x.rank > 1 else (1, x.size))
        kept = min(rows.shape[1], width)
        parts.append(pad(sliced(rows, {1: Span(0, kept)}), [(0, 0), (0, width - kept)], known(0, dtypes.FLOAT32)))
    return concat(parts, 1)


@lowers("com.microsoft.CDist", alike=0, unless=unless_among(metric=["sqeuclidean", "euclidean"]))
def _distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    """From products, as in ONNX Runtime, so a distance that is small beside the rows' lengths loses digits."""
    if (a.rank, b.rank) != (2, 2):
        raise GraphError(f"its inputs must be matrices, not of shapes {a.shape} and {b.shape}")
    own, others = (reduce("sum", multiply(x, x), [1]) for x in (a, b))
    squares = add(add(multiply(call(MATMUL, a, swap_last_two(b)), -2), own), swap_last_two(others))
    squares = unary("relu", squares)
    return unary("sqrt", squares) if metric == "euclidean" else squares
