"""Additive errors that measurements share: detector offsets, and a smooth background."""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.ndimage

from ..core import arrays
from ..core.arrays import Array, Shape
from .constants import CONSTANTS


class DetectorLayout(NamedTuple):
    """The flat detector index of each measurement, in a detector array of this ``shape``."""

    labels: np.ndarray
    shape: Shape

    def sum_by_detector(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels, values, math.prod(self.shape)).reshape(self.shape)

    def estimate_offset_variance(self, residual: np.ndarray, weights: np.ndarray) -> float:
        """Return the variance of the offsets, relative to the other errors at a weight of one."""
        totals = self.sum_by_detector(weights).ravel() + 1e-12
        means = self.sum_by_detector(weights * residual).ravel() / totals
        squares = weights * (residual - means[self.labels]) ** 2
        noise_variance = squares.sum() / np.count_nonzero(weights) or 1.0
        # Differences between neighbours exclude what a smooth error of the image explains.
        offset_variance = (np.median(np.abs(np.diff(means))) / 0.6745) ** 2 / 2
        ratio = float(offset_variance / noise_variance - np.median(1 / totals))
        return ratio if ratio > CONSTANTS.min_offset_variance else 0.0


class DetectorOffsetModel:
    """Random offsets of a given variance, which would cause ring artifacts.

    Their smooth part cannot be told from a rotationally symmetric object and is not removed.
    """

    def __init__(self, layout: DetectorLayout, weights: np.ndarray, variance: float) -> None:
        self._layout, self._weights = layout, weights
        self._scale = (layout.sum_by_detector(weights) + 1 / variance) ** -0.5

    def remove_errors(self, residual: np.ndarray) -> np.ndarray:
        scores = self._scale * self._layout.sum_by_detector(self._weights * residual)
        scores -= scipy.ndimage.gaussian_filter(scores, CONSTANTS.error_correlation_length)
        return residual - (self._scale * scores).astype(np.float32).take(self._layout.labels)

    def apply_precision(self, residual: np.ndarray) -> np.ndarray:
        return self._weights * self.remove_errors(residual)


class SensorLayout(NamedTuple):
    """Flat data are the entries ``rows`` of an image of this ``shape``, with spatial ``axes``."""

    shape: Shape
    rows: np.ndarray
    axes: Shape


class BackgroundErrorModel:
    """A smooth additive error, such as stray light, estimated by a weighted Gaussian filter."""

    def __init__(self, layout: SensorLayout, weights: np.ndarray) -> None:
        self._layout, self._weights = layout, weights
        frequencies = [
            np.arange(n if a in layout.axes else 1) / n for a, n in enumerate(layout.shape)
        ]
        squares: Array = sum(frequency**2 for frequency in np.ix_(*frequencies))
        exponent = (np.pi * CONSTANTS.error_correlation_length) ** 2 / 2 * squares
        self._transfer_function = np.exp(-exponent).astype(np.float32)
        totals = self._smooth_values(weights)
        self._scale = CONSTANTS.background_fraction / np.maximum(totals, 0.01 * totals.max())

    def _smooth_values(self, values: np.ndarray) -> np.ndarray:
        shape, rows, axes = self._layout
        image = arrays.spread(values, rows, math.prod(shape)).reshape(shape)
        spectrum = scipy.fft.dctn(image, axes=axes, overwrite_x=True) * self._transfer_function
        return scipy.fft.idctn(spectrum, axes=axes, overwrite_x=True).take(rows)

    def remove_errors(self, residual: np.ndarray) -> np.ndarray:
        return residual - self._scale * self._smooth_values(self._weights * residual)

    def apply_precision(self, residual: np.ndarray) -> np.ndarray:
        weighted = self._weights * self.remove_errors(residual)
        return weighted - self._weights * self._smooth_values(self._scale * weighted)
