"""Estimates of noise parameters from residuals."""

import math

import numpy as np

from ..core import arrays
from .constants import CONSTANTS

_MIN_SAMPLE_COUNT, _CLASS_COUNT = 16, 5
_MAX_OUTLIER_FRACTION = 0.15  # of a class; more of them mean that its variance is wrong


def compute_rms(values: np.ndarray) -> float:
    return arrays.norm(arrays.cast(values, single=False)) / math.sqrt(max(values.size, 1))


def estimate_read_noise(data: np.ndarray) -> float:
    """Return the RMS of the negative values, which photon counts cannot produce."""
    return compute_rms(data[data < 0])


def estimate_variance_floor(
    errors: np.ndarray, variances: np.ndarray, outlier_mask: np.ndarray
) -> float:
    """Return the floor that makes ``variances + floor`` proportional to the squared ``errors``.

    The fit is to the means of classes of similar variance, each of which counts equally.
    """
    low, high = variances.min(initial=np.inf), variances.max(initial=0)
    if high < 2 * low:
        return 0.0
    class_count = np.clip(len(errors) // (2 * _MIN_SAMPLE_COUNT), 2, _CLASS_COUNT)
    labels = (np.log(variances / low) / np.log(high / low) * (class_count - 1e-6)).astype(int)
    outlier_fractions = np.bincount(labels, outlier_mask) / np.bincount(labels).clip(1)
    inlier_mask = ~outlier_mask | (outlier_fractions[labels] > _MAX_OUTLIER_FRACTION)
    counts, stated, observed = (
        np.bincount(labels, inlier_mask * a) for a in (1, variances, np.abs(errors) ** 2)
    )
    if np.count_nonzero(mask := (counts >= _MIN_SAMPLE_COUNT // 2) & (observed > 0)) < 2:
        return 0.0
    floors = np.append(0, np.geomspace(low, high, 24))
    log_ratios = np.log(observed[mask] / (stated[mask] + floors[:, None] * counts[mask]))
    return float(floors[log_ratios.var(axis=1).argmin()])


def _compute_winsorized_mean(values: np.ndarray) -> float:
    return float(values.clip(max=np.quantile(values, 0.9)).mean())


def estimate_channel_variances(errors: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return a factor on each channel's variance, shrunk towards one by its standard error."""
    magnitudes, factors = np.abs(errors), np.ones(count)
    common_mean = _compute_winsorized_mean(magnitudes) if len(errors) else 0.0
    for channel in range(count):
        sample = magnitudes[labels == channel]
        if len(sample) >= _MIN_SAMPLE_COUNT and common_mean > 0:
            log_ratio = np.log(np.clip(_compute_winsorized_mean(sample) / common_mean, 1e-2, 1e6))
            shrinkage = 1 - 2.5 / (len(sample) * log_ratio**2 + 1e-30)  # two standard errors
            factors[channel] = np.exp(2 * log_ratio * max(shrinkage, 0))
    return factors


def find_clipped_values(data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mark the extreme values of each channel; clipped data would seem free of noise."""
    clipped_mask = np.zeros(len(data), bool)
    for channel in np.unique(labels):
        values = data.real[channel_mask := labels == channel]
        clipped_mask[channel_mask] = (values == values.max()) | (values == values.min())
    return clipped_mask


def estimate_coil_correlation(
    errors: np.ndarray, prediction: np.ndarray, training_mask: np.ndarray
) -> np.ndarray | None:
    """Return the correlation of the rows of ``errors``, one for each coil; None if it is small.

    It uses the samples with the least signal, if those are mostly noise. The image's error biases
    training and validation errors in opposite directions, so the estimate is the mean of both.
    """
    count, validation_mask = len(errors), ~training_mask
    if validation_mask.sum() < 8 * count:
        return None
    if np.std(errors[:, training_mask]) < 0.4 * np.std(errors[:, validation_mask]):
        return None
    signal = np.linalg.norm(prediction, axis=0)
    noise_mask, correlation = signal <= np.quantile(signal, 0.7), np.zeros((count, count), complex)
    for sample in errors[:, noise_mask & validation_mask], errors[:, noise_mask & training_mask]:
        rows = sample.astype(complex) / (np.linalg.norm(sample, axis=1, keepdims=True) + 1e-30)
        correlation += rows @ rows.conj().T / 2
    np.fill_diagonal(correlation, 0)
    energy = np.sum(np.abs(correlation) ** 2)
    sampling_energy = count * (count - 1) / max(4 * np.sum(noise_mask & validation_mask), 1)
    if energy <= 3 * sampling_energy + count * CONSTANTS.min_coil_correlation**2:
        return None
    return np.eye(count) + min(1 - sampling_energy / energy, 0.995) * correlation
