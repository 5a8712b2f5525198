"""Arrays of frequencies, in FFT order."""

import numpy as np

from .arrays import Shape


def mirrored(x: np.ndarray) -> np.ndarray:
    """Return ``x[-k]`` for periodic indices ``k`` on every axis."""
    return np.roll(np.flip(x), 1, tuple(range(x.ndim)))


def folded(x: np.ndarray) -> np.ndarray:
    """Return the symmetric part of a real spectrum, at the frequencies of ``rfftn``."""
    return (x + mirrored(x))[..., : x.shape[-1] // 2 + 1] / 2


def unfolded(half: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the symmetric spectrum of ``shape`` whose `folded` form is ``half``."""
    whole = np.zeros(shape)
    whole[..., : half.shape[-1]] = half
    whole[..., half.shape[-1] :] = mirrored(whole)[..., half.shape[-1] :]
    return whole


def frequency_radius(shape: Shape) -> np.ndarray:
    """Return the length of each DFT frequency, in cycles per sample and in FFT order."""
    axes = np.meshgrid(*(np.fft.fftfreq(n) for n in shape), indexing="ij", sparse=True)
    return np.sqrt(sum(axis**2 for axis in axes))


def resampled(spectrum: np.ndarray, shape: Shape) -> np.ndarray:
    """Interpolate a periodic spectrum linearly, which keeps it non-negative and symmetric."""
    for axis, size in enumerate(shape):
        below, share = np.divmod(np.arange(size) * spectrum.shape[axis] / size, 1)
        low, high = (spectrum.take(below.astype(int) + i, axis, mode="wrap") for i in (0, 1))
        spectrum = low + (high - low) * share.reshape(-1, *[1] * (len(shape) - axis - 1))
    return spectrum
