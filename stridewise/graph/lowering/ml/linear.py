"""Linear models and support vector machines."""

from collections.abc import Callable

import numpy as np

from ...._functions import constant, matmul
from ...model import GraphError
from .scores import Transform, logistic, of_both_classes, top, transform_of
from .tables import (
    Floats,
    Integers,
    Runner,
    Strings,
    blocks,
    builds,
    check_among,
    check_lengths,
    either,
    rows_of,
    table,
)

_FEWEST_ROWS = 64
"""Of a block that is multiplied by all the support vectors, which are read again for each block."""


def _affine(coefficients: Floats, intercepts: Floats, count: int) -> Transform:
    """From an input to its `count` scores."""
    weights = table("coefficients", coefficients, count)
    if len(intercepts) not in (0, 1, count):
        raise GraphError(f"it has {len(intercepts)} intercepts for {count} scores")
    packed, shift = constant(weights.T), np.array(intercepts or [0], np.float32)
    return lambda x: matmul(rows_of(x, np.float32, weights.shape[1]), packed) + shift


@builds("ai.onnx.ml.LinearRegressor")
def _linear_regressor(
    *, coefficients: Floats = (), intercepts: Floats = (), targets: int = 1, post_transform: str = "NONE"
) -> Runner:
    """ONNX Runtime passes over intercepts that are not one for each target."""
    scores_of = _affine(coefficients, intercepts if len(intercepts) == targets else (), targets)
    transform = transform_of(post_transform)
    return lambda x: transform(scores_of(x))


@builds("ai.onnx.ml.LinearClassifier")
def _linear_classifier(
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_strings: Strings = (),
    classlabels_ints: Integers = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Runner:
    labels, transform = either(classlabels_strings, classlabels_ints, "class labels"), transform_of(post_transform)
    count = len(intercepts) or len(labels)
    if count > len(labels):
        raise GraphError(f"it has {count} intercepts for {len(labels)} class labels")
    scores_of, is_pair = _affine(coefficients, intercepts, count), len(labels) == 2
    if count == 1 and not is_pair:
        labels = either(["0", "1"] if classlabels_strings else [], [0, 1], "")

    def run(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = scores_of(x)
        if count > 1:
            return labels[top(scores)], transform(scores)
        given = of_both_classes(scores, transform, is_probability=True) if is_pair else transform(scores)
        return labels.take(scores[:, 0] > 0), given

    return run


def _by_kernel(vectors: np.ndarray, kind: str, parameters: Floats) -> Callable[[np.ndarray, Transform], np.ndarray]:
    """Gives what a function makes of the kernel of each row with each vector, in blocks of rows.

    It works in float64, as a distance that is taken from products loses digits.
    """
    check_among("kernel_type", kind, ["LINEAR", "POLY", "RBF", "SIGMOID"])
    if len(parameters) in (1, 2):
        raise GraphError(f"kernel_params must be gamma, coef0 and the degree, not {parameters}")
    gamma, shift, degree = parameters[:3] or (0, 0, 0)
    packed, squares = constant(vectors.T.astype(float)), np.square(vectors, dtype=float).sum(axis=1)

    def kernel(rows: np.ndarray) -> np.ndarray:
        products = matmul(rows, packed)
        if kind == "RBF":
            own = np.square(rows).sum(axis=1, keepdims=True)
            return np.exp(-gamma * (own + squares - 2 * np.where(np.isinf(own), 0, products)))
        if kind == "LINEAR":
            return products
        return np.tanh(gamma * products + shift) if kind == "SIGMOID" else (gamma * products + shift) ** degree

    def run(x: np.ndarray, finish: Transform) -> np.ndarray:
        rows = rows_of(x, np.float32, vectors.shape[1])
        parts = list(blocks(len(rows), len(vectors), _FEWEST_ROWS)) or [slice(0)]
        return np.concatenate([finish(kernel(rows[part].astype(float))) for part in parts], dtype=np.float32)

    return run


@builds("ai.onnx.ml.SVMRegressor")
def _svm_regressor(
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    n_supports: int = 0,
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Runner:
    """Without support vectors it is a linear model."""
    transform, shift = transform_of(post_transform), table("rho", rho, 1)[0, 0]
    if n_supports:
        by_kernel = _by_kernel(table("support_vectors", support_vectors, n_supports), kernel_type, kernel_params)
        check_lengths(coefficients=coefficients[:n_supports], support_vectors=range(n_supports))
    weights = table("coefficients", coefficients, 1).T[:n_supports]
    linear = _affine(coefficients, rho[:1], 1)

    def run(x: np.ndarray) -> np.ndarray:
        scores = by_kernel(x, lambda kernels: kernels @ weights + shift) if n_supports else linear(x)
        return np.where(scores > 0, np.float32(1), np.float32(-1)) if one_class else transform(scores)

    return run


def _coupled(wins: np.ndarray) -> np.ndarray:
    """Each class's probability, from `wins[row, i, j]`: that of class i against class j, and 0 against itself.

    This is the second method of Wu, Lin and Weng (2004), which minimises p'Qp one coordinate at a time. It stops early
    where libsvm does, as the results show that.
    """
    rows, count, _ = wins.shape
    form = np.square(wins).sum(axis=1)[:, None] * np.eye(count) - wins * wins.swapaxes(1, 2)
    result, unsettled = np.full((rows, count), 1 / count), np.arange(rows)
    for _ in range(100):
        slopes = np.einsum("rij,rj->ri", form, result[unsettled])
        gaps = abs(slopes - np.einsum("ri,ri->r", slopes, result[unsettled])[:, None])
        moving = gaps.max(axis=1) >= 0.005 / count
        if not moving.any():
            break
        unsettled, form, slopes = unsettled[moving], form[moving], slopes[moving]
        p = result[unsettled]
        for i in range(count):
            step = (np.einsum("ri,ri->r", slopes, p) - slopes[:, i]) / form[:, i, i]
            p[:, i] += step
            p, slopes = p / (1 + step[:, None]), (slopes + step[:, None] * form[:, i]) / (1 + step[:, None])
        result[unsettled] = p
    return result


@builds("ai.onnx.ml.SVMClassifier")
def _svm_classifier(
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    vectors_per_class: Integers = (),
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_strings: Strings = (),
    classlabels_ints: Integers = (),
    post_transform: str = "NONE",
) -> Runner:
    """Each pair of classes has a score, and votes by its sign. Without support vectors each class has one."""
    labels, transform = either(classlabels_strings, classlabels_ints, "class labels"), transform_of(post_transform)
    count, shifts = len(labels), table("rho", rho, 1)[0]
    if not any(vectors_per_class):
        linear = _affine(coefficients, rho[:1], count)

        def run_linear(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return labels[top(scores := linear(x))], transform(scores)

        return run_linear
    check_lengths(vectors_per_class=vectors_per_class, class_labels=labels)
    pairs = range(count * (count - 1) // 2)
    check_lengths(
        pairs_of_classes=pairs, rho=rho[: len(pairs)], **{"prob_a": prob_a, "prob_b": prob_b} if prob_a else {}
    )
    vectors, weights = (
        table("support_vectors", support_vectors, sum(vectors_per_class)),
        table("coefficients", coefficients, count - 1),
    )
    if min(vectors_per_class) < 0 or weights.shape[1] != len(vectors):
        raise GraphError(f"its {weights.size} coefficients do not suit vectors_per_class={vectors_per_class}")
    by_kernel, ends = _by_kernel(vectors, kernel_type, kernel_params), np.cumsum(vectors_per_class)[:-1]
    own_weights, (first, second) = np.split(weights.T.astype(float), ends), np.triu_indices(count, 1)

    def margins_of(kernels: np.ndarray) -> np.ndarray:
        """A class's vectors have a coefficient against each of the other classes."""
        sums = np.stack([own @ each for own, each in zip(np.split(kernels, ends, axis=1), own_weights)], axis=1)
        return sums[:, first, second - 1] + sums[:, second, first] + shifts[: len(pairs)]

    def against(shares: np.ndarray) -> np.ndarray:
        wins = np.zeros((len(shares), count, count))
        wins[:, first, second], wins[:, second, first] = shares, 1 - shares
        return wins

    def run(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margins = by_kernel(x, margins_of)
        winners, probabilities = np.empty(len(margins), np.intp), np.empty((len(margins), count), np.float32)
        for part in blocks(len(margins), count * count):
            winners[part] = against(margins[part] > 0).sum(axis=2).argmax(axis=1)
            if prob_a:
                probabilities[part] = _coupled(against(logistic(-margins[part] * prob_a - prob_b).clip(1e-7, 1 - 1e-7)))
        if prob_a or count > 2:
            return labels[winners], transform(probabilities if prob_a else margins)
        return labels[winners], of_both_classes(margins, transform, is_probability=post_transform != "NONE")

    return run
