"""The backward passes of softmax, the normalisations and embedding.

Layer and group norm take their statistics from x again, so the forward pass neither makes nor saves them apart.
"""

from collections.abc import Sequence
from typing import Any

from ...definitions import normalization_backward as norms
from ...definitions.embedding import EMBEDDING_BACKWARD
from ...definitions.softmax_backward import LOG_SOFTMAX_BACKWARD, SOFTMAX_BACKWARD
from ...graph.expressions.calls import call, multiply, reduce, subtract, unary, widened
from ...graph.expressions.tensors import Tensor, axis_of
from .registry import Result, require, rows_of, translates


@translates("_softmax_backward_data")
def _softmax(result: Result, grad: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return call(SOFTMAX_BACKWARD, grad, y, axis=dim)


@translates("_log_softmax_backward_data")
def _log_softmax(result: Result, grad: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    """The gradient of a loss is a choice by the labels. Spelled out, this joins that choice, which is never stored."""
    if grad.op != "where":
        return call(LOG_SOFTMAX_BACKWARD, grad, y, axis=dim)
    total = reduce("sum", widened(grad), [axis_of(dim, y.rank)])
    return subtract(widened(grad), multiply(unary("exp", widened(y)), total))


@translates("native_layer_norm_backward", unread="mean", from_forward={"rstd": "eps"})
def _layer_norm(
    result: Result, grad: Tensor, x: Tensor, normalized_shape: Sequence[int], mean: None, eps: Any,
    weight: Tensor | None, *bias_and_mask: Any,
) -> list[Tensor]:  # fmt: skip
    require(isinstance(eps, float), "the eps of its forward pass is not known")
    options = {"axis": x.rank - len(normalized_shape), "eps": eps}
    sums = call(norms.LAYER_NORM_WEIGHTS, grad, x, **options)
    return [call(norms.LAYER_NORM_DATA, grad, x, weight, **options), *rows_of(sums)]


@translates("native_group_norm_backward", unread="mean", from_forward={"rstd": "eps"})
def _group_norm(
    result: Result, grad: Tensor, x: Tensor, mean: None, eps: Any, weight: Tensor | None, *sizes_groups_mask: Any
) -> list[Tensor]:
    require(isinstance(eps, float), "the eps of its forward pass is not known")
    options = {"groups": sizes_groups_mask[-2], "eps": eps}
    sums = call(norms.GROUP_NORM_WEIGHTS, grad, x, **options)
    return [call(norms.GROUP_NORM_DATA, grad, x, weight, **options), *rows_of(sums)]


@translates("native_batch_norm_backward")
def _batch_norm(
    result: Result, grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, variance: Tensor, save_mean: Tensor,
    save_invstd: Tensor, train: bool, eps: float, output_mask: Sequence[bool],
) -> list[Tensor]:  # fmt: skip
    if train:
        deviation = unary("reciprocal", widened(save_invstd))
        mean, variance, eps = save_mean, multiply(deviation, deviation), 0
    sums = rows_of(call(norms.BATCH_NORM_WEIGHTS, grad, x, mean, variance, eps=eps))
    return [call(norms.BATCH_NORM_DATA, grad, x, mean, variance, weight, *sums * train, eps=eps), *sums]


@translates("embedding_dense_backward")
def _embedding(
    result: Result, grad: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool
) -> Tensor:
    require(not by_frequency, "it scales by frequency")
    return call(EMBEDDING_BACKWARD, grad, indices, rows=rows, padding_index=None if padding_idx < 0 else padding_idx)
