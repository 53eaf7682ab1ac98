# Written by `python run.py regenerate`.

import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public

__all__ = ['log_softmax', 'softmax']

@public
def log_softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `log_softmax(x, axis)`."""

@public
def softmax(grad: TensorLike, y: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
    """The gradient of `x`, where `y` is `softmax(x, axis)`."""
