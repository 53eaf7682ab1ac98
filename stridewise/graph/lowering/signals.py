"""Fourier transforms, their windows and mel filters. A complex number is a last dim of two: real and imaginary."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...primitives import dtypes
from ..expressions.tensors import Tensor, axis_of, by_numpy, listed, of_sizes
from ..expressions.views import filled, reshape
from ..model import GraphError
from .arithmetic import element_type
from .registry import lowers, only


def _numbers(x: np.ndarray) -> np.ndarray:
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _pairs(z: np.ndarray) -> np.ndarray:
    return np.stack([z.real, z.imag], -1)


def _check_signal(x: Tensor, onesided: int, inverse: int = 0) -> None:
    parts = (1, 2) if not onesided else (2,) if inverse else (1,)
    if x.rank < 2 or x.shape[-1] not in parts:
        wanted = " or ".join(map(str, parts))
        raise GraphError(f"with onesided={onesided}, the last dim of a signal of shape {x.shape} must be {wanted}")


def _transformed(x: np.ndarray, length: np.ndarray, axis: int, inverse: int, onesided: int) -> np.ndarray:
    if inverse and onesided:
        return np.fft.irfft(_numbers(x), length.item(), axis)[..., None]
    transform: Any = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    return _pairs(transform(_numbers(x), length.item(), axis))


@lowers("DFT", static=["length", "axis"])
def _dft(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int) -> Tensor:
    x = reshape(x, (*x.shape, 1)) if x.rank == 2 and x.shape[1] > 2 else x  # a batch of real signals
    _check_signal(x, onesided, inverse)
    dim, to_real = axis_of((1 if opset < 20 else -2) if axis is None else only(axis), x.rank), inverse and onesided
    length = (2 * x.shape[dim] - 2 if to_real else x.shape[dim]) if length is None else only(length)
    if dim == x.rank - 1 or length < (0 if to_real else 1):
        raise GraphError(f"axis {dim} of shape {x.shape} has no transform of length {length}")
    size = length // 2 + 1 if onesided and not inverse else length
    shape = *x.shape[:dim], size, *x.shape[dim + 1 : -1], 1 if to_real else 2
    if not length:
        return filled(shape, 0, x)
    return by_numpy(_transformed, (x, of_sizes([length], ())), shape, x.dtype, dim, inverse, onesided)


def _spectra(signal: np.ndarray, sizes: np.ndarray, *rest: Any) -> np.ndarray:
    (step, length), (*window, onesided) = sizes.tolist(), rest
    frames = sliding_window_view(_numbers(signal), length, 1)[:, ::step]
    transform: Any = np.fft.rfft if onesided else np.fft.fft
    spectra = transform(frames * window[0] if window else frames)
    # An exported `angle` gives NaN for 0 / 0, and -pi where PyTorch's gives pi for an imaginary part of +0. Rounding
    # noise hides that on ONNX Runtime unless the length is a power of two, and the least normal number does here.
    if length & (length - 1):
        spectra.imag[spectra.imag == 0] = np.finfo(np.float32).tiny
    return _pairs(spectra)


@lowers("STFT", static=["step", "length"])
def _stft(signal: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int = 1) -> Tensor:
    signal = reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal  # as `torch.stft` is exported
    _check_signal(signal, onesided)
    batch, samples, _ = signal.shape
    step, length = only(step), (window.size if window else samples) if length is None else only(length)
    if window and window.shape != (length,):
        raise GraphError(f"a window of shape {window.shape} does not fit frames of {length}")
    if step < 1 or not 1 <= length <= samples:
        raise GraphError(f"a signal of {samples} has no frames of {length} at steps of {step}")
    shape = batch, (samples - length) // step + 1, length // 2 + 1 if onesided else length, 2
    inputs = signal, of_sizes([step, length]), *([window] if window else [])
    return by_numpy(_spectra, inputs, shape, signal.dtype, onesided)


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
