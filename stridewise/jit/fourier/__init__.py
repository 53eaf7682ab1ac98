"""Fourier transforms: the primitive `dft`, and what `jit:fft` convolves with."""

from ..algorithm import Algorithm
from ..elementwise.plan import decline
from . import dft

DFT = Algorithm("fft", decline, dft.plan)
