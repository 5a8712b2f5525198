"""Discrete Fourier transforms and periodic filters, on NumPy and PyTorch arrays.

Transforms go axis by axis and in place. That skips the zeros of a padded image, and the rows of a
result that are cropped.
"""

from functools import cached_property

import numpy as np
import scipy.fft

from . import arrays
from .arrays import Array, Constant, Shape
from .threads import usable_threads

_THREADED_BYTES = 1_200_000


def _along(name: str, x: Array, axis: int, size: int, scratch: bool) -> Array:
    """Run ``fft``, ``ifft``, ``rfft`` or ``irfft`` on one axis; ``scratch`` may destroy ``x``."""
    if not isinstance(x, np.ndarray):
        return getattr(arrays.namespace(x).fft, name)(x, n=size, axis=axis)
    workers = usable_threads() if x.nbytes >= _THREADED_BYTES else 1
    return getattr(scipy.fft, name)(x, size, axis, overwrite_x=scratch, workers=workers)


def _forward(x: Array, grid: Shape, real: bool, scratch: bool) -> Array:
    """Pad the last axes with zeros to ``grid``, and transform them."""
    x = _along("rfft" if real else "fft", x, -1, grid[-1], scratch)
    for axis in range(-len(grid), -1):
        x = _along("fft", x, axis, grid[axis], True)
    return x


def _backward(x: Array, grid: Shape, real: bool, window: Shape) -> Array:
    """Undo `_forward`, and crop to ``window``."""
    for axis in range(-len(grid), 0):
        x = _along("irfft" if real and axis == -1 else "ifft", x, axis, grid[axis], True)
        x = x[(..., slice(window[axis]), *[slice(None)] * (-1 - axis))]
    return x


def dft(x: Array, ndim: int | None = None, *, real: bool = False, scratch: bool = False) -> Array:
    """Return ``fftn``, or ``rfftn`` if ``real``, over the last axes; by default over all."""
    return _forward(x, x.shape[-(ndim or 0) :], real, scratch)


def inverse_dft(spectrum: Array, shape: Shape, *, real: bool = False) -> Array:
    """Undo `dft` for images whose last axes have the given shape. ``spectrum`` is destroyed."""
    return _backward(spectrum, shape, real, shape)


class Filter:
    """The matrix with entries ``taps[i - j]``, for periodic lags, on images of size ``extent``.

    Leading axes of ``taps`` broadcast against a batch of images. The results have the size
    ``window``, by default ``extent``.
    """

    def __init__(
        self, taps: Array, extent: Shape, *, real: bool, window: Shape | None = None
    ) -> None:
        self._real, self._extent, self._window = real, extent, window or extent
        self._grid = tuple(taps.shape[-len(extent) :])
        self._multiplier = Constant(dft(taps, len(extent), real=real))

    @cached_property
    def _conjugate(self) -> Constant:
        return Constant(self._multiplier.values.conj())

    def __call__(self, x: Array, *, transpose: bool = False, scratch: bool = False) -> Array:
        """Apply the matrix or its conjugate transpose; ``scratch`` may destroy ``x``."""
        x = _forward(x, self._grid, self._real, scratch)
        x *= (self._conjugate if transpose else self._multiplier).like(x)
        return _backward(x, self._grid, self._real, self._extent if transpose else self._window)
