"""Orthonormal Fourier coordinates of an image, in which preconditioners are diagonal."""

import math
from functools import cached_property

import numpy as np

from ..core import fft
from ..core.arrays import Array, Shape


class FourierBasis:
    """The unitary DFT along ``axes``, which it moves last; the half spectrum for a real image.

    ``multiplicity`` counts the entries of the full spectrum that each stored entry represents.
    """

    def __init__(self, shape: Shape, axes: Shape, *, is_real: bool) -> None:
        self.axes, self.is_real = axes, is_real
        self.grid_shape = tuple(shape[axis] for axis in axes)
        self.spectral_axes = tuple(range(-len(axes), 0))
        self.multiplicity = np.ones(self.grid_shape[-1] // 2 + 1 if is_real else 1, np.float32)
        if is_real:
            self.multiplicity[1 : (self.grid_shape[-1] + 1) // 2] = 2
        self.scale = np.sqrt(self.multiplicity / math.prod(self.grid_shape))

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(image, self.axes, self.spectral_axes)
        spectrum = fft.dft(moved, len(self.axes), real=self.is_real)
        spectrum *= self.scale
        return spectrum

    def invert_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        moved = fft.inverse_dft(spectrum * (1 / self.scale), self.grid_shape, real=self.is_real)
        return np.moveaxis(moved, self.spectral_axes, self.axes)

    @cached_property
    def laplacian(self) -> np.ndarray:
        """The eigenvalues of the periodic negative Laplacian, shifted to be positive."""
        mesh = np.meshgrid(*map(np.fft.fftfreq, self.grid_shape), indexing="ij", sparse=True)
        values: Array = sum(4 * np.sin(np.pi * frequency) ** 2 for frequency in mesh)
        values = values + 4 / max(self.grid_shape) ** 2
        return values[..., : len(self.multiplicity) if self.is_real else None].astype(np.float32)

    def average_spectrum(self, values: np.ndarray) -> float:
        """Return the mean over the full spectrum."""
        return float((values * self.multiplicity).mean() / self.multiplicity.mean())
