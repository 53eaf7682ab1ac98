"""Fourier transforms: the primitive `dft`, and what `jit:fft` convolves with."""
