"""The width of a PSF, from the power spectrum of the blurred image.

A PSF that is too wide makes a deconvolution amplify frequencies that the true blur has kept.
Validation cannot detect that, since the wrong image predicts the data equally well.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.interpolate
import scipy.signal

from ..core.arrays import Array, Shape
from ..core.spectra import frequency_radius


@dataclass(frozen=True)
class WidthConstants:
    """The image's power spectrum is modelled as ``a / f^b``, with a Gaussian prior on b."""

    min_scale: float = 0.6
    exponent_mean: float = 2.4
    exponent_std: float = 0.5
    min_log_likelihood_gain: float = 40.0  # for a spectrum of segment_size entries
    segment_size: int = 64**2


CONSTANTS = WidthConstants()
_SCALE_COUNT, _ITERATION_COUNT, _MAX_SEGMENT_COUNT = 17, 12, 64


def rescale_psf(psf: np.ndarray, axes: Shape, scale: float) -> np.ndarray:
    """Multiply the width of a PSF by ``scale`` along ``axes``, keeping its centroid and its sum."""
    if scale == 1:
        return psf
    result = psf
    for axis in axes:
        positions = np.arange(psf.shape[axis])
        profile = np.moveaxis(np.abs(psf), axis, 0).reshape(len(positions), -1).sum(axis=1)
        centroid = profile @ positions / profile.sum()
        # Each new tap is the integral of the old ones over its enlarged pixel.
        edges = centroid + (np.arange(len(positions) + 1) - 0.5 - centroid) / scale
        cumulative = np.cumulative_sum(result, axis=axis, include_initial=True)
        spline = scipy.interpolate.PchipInterpolator(
            np.arange(len(positions) + 1) - 0.5, cumulative, axis
        )
        result = np.diff(spline(edges.clip(-0.5, len(positions) - 0.5)), axis=axis)
    return result


def _compute_periodogram(images: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, int]:
    """Return Welch's estimate over the last axes of ``images``, and the number of its segments."""
    axes = tuple(range(-window.ndim, 0))
    segments = np.lib.stride_tricks.sliding_window_view(images, window.shape, axes)
    limit = round(_MAX_SEGMENT_COUNT ** (1 / window.ndim))
    starts = (
        np.linspace(0, size - side, min(math.ceil(2 * size / side) - 1, limit)).astype(int)
        for size, side in zip(images.shape[1:], window.shape, strict=True)
    )
    segments = segments[:, *np.ix_(*starts)].reshape(len(images), -1, *window.shape)
    segments = (segments - segments.mean(axes, keepdims=True)) * window
    return (np.abs(scipy.fft.rfftn(segments, axes=axes)) ** 2).mean(axis=1), segments.shape[1]


def _compute_whittle_losses(
    periodogram: np.ndarray, gains: np.ndarray, radii: np.ndarray, weight: float
) -> np.ndarray:
    """Fit ``a gains / radii^b + noise`` for each row of ``gains``, by Fisher scoring."""
    periodogram = periodogram / periodogram.mean() + 1e-12
    log_radii, precision = np.log(radii), CONSTANTS.exponent_std**-2 / weight
    amplitudes = -np.log((gains * radii**-CONSTANTS.exponent_mean).mean(axis=1))
    parameters = np.column_stack(
        np.broadcast_arrays(amplitudes, 0, np.log(np.quantile(periodogram, 0.2)))
    )
    for _ in range(_ITERATION_COUNT):
        amplitude, offset, noise = parameters.T[..., None]
        signal = gains * np.exp(amplitude - (CONSTANTS.exponent_mean + offset) * log_radii)
        variances = signal + np.exp(noise)
        fractions = signal / variances
        jacobian = np.stack([fractions, -log_radii * fractions, 1 - fractions], axis=1)
        descent = (jacobian @ (periodogram / variances - 1)[..., None])[..., 0]
        descent[:, 1] -= precision * parameters[:, 1]
        hessian = jacobian @ jacobian.mT + np.diag([1e-3, precision, 1e-3])
        step = np.linalg.solve(hessian, descent[..., None])[..., 0]
        parameters = parameters + step / np.abs(step / 2).max(axis=1, keepdims=True).clip(1)
    losses = (np.log(variances) + periodogram / variances).sum(axis=1)
    return weight * (losses + precision * offset[:, 0] ** 2 / 2)


def estimate_psf_scale(images: np.ndarray, psfs: np.ndarray) -> float:
    """Return the factor of at most one on the PSFs' width that best explains the images' spectra.

    Both arrays have one item on each index of their first axis. The factor is one unless the
    evidence is strong, since a PSF that is slightly too narrow does little harm.
    """
    axes, side = (
        tuple(range(1, images.ndim)),
        round(CONSTANTS.segment_size ** (1 / (images.ndim - 1))),
    )
    shape = tuple(
        min(max(side, 2 * n), size)
        for n, size in zip(psfs.shape[1:], images.shape[1:], strict=True)
    )
    if min(shape) < 16 or any(np.greater(psfs.shape[1:], shape)):
        return 1.0
    window: Array = math.prod(
        np.ix_(*(scipy.signal.windows.hann(size, sym=False) for size in shape))
    )
    periodograms, segment_count = _compute_periodogram(images, window)
    scales = np.linspace(1, CONSTANTS.min_scale, _SCALE_COUNT)
    candidates = np.stack([rescale_psf(psfs, axes, scale) for scale in scales], axis=1)
    # The window smooths the expected periodogram, which fills the transfer function's zeros.
    last_axes = tuple(range(-len(axes), 0))
    lags, window_lags = (
        scipy.fft.irfftn(np.abs(scipy.fft.rfftn(array, shape, last_axes)) ** 2, shape, last_axes)
        for array in (candidates, window)
    )
    gains = np.abs(scipy.fft.rfftn(lags * window_lags, axes=last_axes))
    radii = frequency_radius(shape)[..., : shape[-1] // 2 + 1]
    mask, losses = radii > 2.5 / min(shape), np.zeros(len(scales))
    weight = CONSTANTS.segment_size / math.prod(shape) * min(segment_count, 4) / 4
    for index in np.flatnonzero(periodograms.reshape(len(images), -1).any(axis=1)):
        losses += _compute_whittle_losses(
            periodograms[index][mask], gains[index % len(gains)][:, mask], radii[mask], weight
        ) / len(images)
    is_significant = losses[0] - losses.min() > CONSTANTS.min_log_likelihood_gain
    return float(scales[losses.argmin()]) if is_significant else 1.0
