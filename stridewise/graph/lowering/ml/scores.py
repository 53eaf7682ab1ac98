"""What the classifiers and regressors do with their raw scores, which are a matrix with a row for each sample."""

from collections.abc import Callable

import numpy as np

from .tables import check_among

Transform = Callable[[np.ndarray], np.ndarray]


def logistic(scores: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-scores))


def _softmax(scores: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True)) * counted
    return powers / powers.sum(axis=1, keepdims=True)


def _probit(scores: np.ndarray) -> np.ndarray:
    """By Winitzki's approximation of the inverse error function, as in ONNX Runtime and ONNX's reference."""
    centred, a = 2 * scores.astype(float) - 1, 0.147
    log = np.log1p(-centred * centred)
    middle = 2 / (np.pi * a) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(middle * middle - log / a) - middle)), centred).astype(scores.dtype)


TRANSFORMS: dict[str, Transform] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": _softmax,
    "LOGISTIC": logistic,
    "SOFTMAX_ZERO": lambda scores: _softmax(scores, abs(scores) > 1e-7),
    "PROBIT": _probit,
}
"""In the order of TreeEnsemble's numbers for them."""


def transform_of(name: str) -> Transform:
    check_among("post_transform", name, TRANSFORMS)
    return TRANSFORMS[name]


def of_both_classes(score: np.ndarray, transform: Transform, is_probability: bool) -> np.ndarray:
    """The two columns of a binary classifier that has one score, for its second class.

    The specification is silent on this. ONNX Runtime takes the score for a probability or a margin by rules of each
    operator's own, unless the transform implies which it is, and it applies no softmax to the pair.
    """
    if transform in (logistic, _probit):
        return transform(np.hstack([-score if transform is logistic else 1 - score, score]))
    return np.hstack([1 - score if is_probability else -score, score])


def top(scores: np.ndarray) -> np.ndarray:
    """The first of each row's largest. As in a search by `>`, a NaN wins only if it comes first."""
    unknown = np.isnan(scores)
    return np.where(unknown[:, 0], 0, np.where(unknown, -np.inf, scores).argmax(axis=1))
