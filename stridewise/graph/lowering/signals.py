"""Fourier transforms, their windows and mel filters. A complex number is a last dim of two: real and imaginary."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._symbolic import minimum, pinned
from ...definitions.dft import DFT
from ...primitives import dtypes
from ..expressions.calls import call
from ..expressions.tensors import Tensor, axis_of, by_numpy, known, listed, of_sizes
from ..expressions.views import Span, filled, reshape, sliced, transpose
from ..model import GraphError
from .arithmetic import element_type
from .registry import lowers, only

_SWAP = 0, 2, 1, 3
"""Moves the transformed axis behind the dims that followed it, or back."""


def _check_signal(x: Tensor, onesided: int, inverse: int = 0) -> None:
    parts = (1, 2) if not onesided else (2,) if inverse else (1,)
    if x.rank < 2 or x.shape[-1] not in parts:
        wanted = " or ".join(map(str, parts))
        raise GraphError(f"with onesided={onesided}, the last dim of a signal of shape {x.shape} must be {wanted}")


@lowers("DFT", static=["length", "axis"])
def _dft(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int) -> Tensor:
    x = reshape(x, (*x.shape, 1)) if x.rank == 2 and x.shape[1] > 2 else x  # a batch of real signals
    _check_signal(x, onesided, inverse)
    dim, to_real = (
        axis_of((1 if opset < 20 else -2) if axis is None else only(axis), x.rank),
        bool(inverse and onesided),
    )
    length = pinned((2 * x.shape[dim] - 2 if to_real else x.shape[dim]) if length is None else only(length))
    if dim == x.rank - 1 or length < (0 if to_real else 1):
        raise GraphError(f"axis {dim} of shape {x.shape} has no transform of length {length}")
    size = length // 2 + 1 if onesided and not inverse else length
    shape = *x.shape[:dim], size, *x.shape[dim + 1 : -1], 1 if to_real else 2
    if not length:
        return filled(shape, 0, x)
    weights = None
    if to_real:  # each bin of the half spectrum stands for its mirror image too, unless that is itself
        count = pinned(minimum(x.shape[dim], length // 2 + 1))
        x, weights = sliced(x, {dim: Span(0, count)}), known(np.where(2 * np.arange(count) % length, 2, 1), x.dtype)
    lines = reshape(x, (math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 : -1]), x.shape[-1]))
    spectra = call(DFT, transpose(lines, _SWAP), weights, length=length, bins=size, inverse=inverse != 0, real=to_real)
    return reshape(transpose(spectra, _SWAP), shape)


@lowers("STFT", static=["step", "length"])
def _stft(signal: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int = 1) -> Tensor:
    signal = reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal  # as `torch.stft` is exported
    _check_signal(signal, onesided)
    batch, samples, parts = signal.shape
    step, length = pinned((only(step), (window.size if window else samples) if length is None else only(length)))
    if window and window.shape != (length,):
        raise GraphError(f"a window of shape {window.shape} does not fit frames of {length}")
    if step < 1 or not 1 <= length <= samples:
        raise GraphError(f"a signal of {samples} has no frames of {length} at steps of {step}")
    # An exported `angle` gives NaN for 0 / 0, and -pi where PyTorch's gives pi for an imaginary part of +0. Rounding
    # noise hides that on ONNX Runtime unless the length is a power of two, and the least normal number does here.
    nudged, bins = length.bit_count() > 1, length // 2 + 1 if onesided else length
    line = reshape(signal, (batch, 1, samples, parts))
    return call(DFT, line, window, length=length, bins=bins, hop=step, nudged=nudged)


def _cosine_sum(size: np.ndarray, weights: tuple[float, ...], periodic: int) -> np.ndarray:
    angles = np.arange(size.item()) * 2 * np.pi / (size.item() - (not periodic))
    return sum([weight * np.cos(turns * angles) for turns, weight in enumerate(weights)], np.zeros_like(angles))


def _window(weights: tuple[float, ...], size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    size = only(size)
    if size < 0:
        raise GraphError(f"a window cannot have {size} elements")
    return by_numpy(_cosine_sum, (of_sizes([size], ()),), (size,), element_type(output_datatype), weights, periodic)


lowers("HannWindow", static=["size"])(partial(_window, (0.5, -0.5)))
lowers("BlackmanWindow", static=["size"])(partial(_window, (0.42, -0.5, 0.08)))


@lowers("HammingWindow", static=["size"], passes_on=_window)
def _hamming_window(size: Any, *, alpha: float = 0.54, beta: float = 0.46, opset: int, **form: int) -> Tensor:
    return _window((alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46), size, **form)


def _mel_filters(sizes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A triangle for each band, from the centre of the band before to that of the next."""
    (bands, length, rate), (low, high) = sizes.tolist(), 2595 * np.log10(1 + edges / 700)
    hertz = 700 * (10 ** ((low + (high - low) / (bands + 2) * np.arange(bands + 2)) / 2595) - 1)
    corners, bins = np.floor((length + 1) * hertz / rate), np.arange(length // 2 + 1)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return np.where(bins == centre, 1, slopes.clip(0))


@lowers("MelWeightMatrix", static=["bands", "length", "rate", "low", "high"])
def _mel_weight_matrix(
    bands: Any, length: Any, rate: Any, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Tensor:
    bands, length, rate = map(only, (bands, length, rate))
    edges, bins = [only(listed(each)) for each in (low, high)], length // 2 + 1
    if bands < 0 or rate < 1 or not all(0 <= (length + 1) * edge < bins * rate for edge in edges):
        raise GraphError(f"{bands} bands within {edges} Hz do not fit a transform of {length} at a rate of {rate}")
    inputs = of_sizes([bands, length, rate]), of_sizes(edges, dtype=dtypes.FLOAT64)
    return by_numpy(_mel_filters, inputs, (bins, bands), element_type(output_datatype))
