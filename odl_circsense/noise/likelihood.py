"""The negative log-likelihood of flat data, given a prediction.

Both likelihoods work in the solver's units. ``inlier_weights`` are zero for the measurements that
are not fitted: outliers and the validation set.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.special

from ..core import arrays
from .constants import CONSTANTS
from .correlated import BackgroundErrorModel, DetectorLayout, DetectorOffsetModel, SensorLayout
from .precision import Precision


@dataclass(frozen=True, eq=False)
class GaussianLikelihood:
    """``(data - prediction)^H W (data - prediction) / 2`` for the inverse covariance W."""

    data: np.ndarray
    variances: np.ndarray
    inlier_weights: np.ndarray
    whitening: np.ndarray | None = None
    detector_layout: DetectorLayout | None = None
    offset_variance: float = 0.0
    sensor_layout: SensorLayout | None = None

    is_quadratic = True

    @cached_property
    def precision(self) -> Precision:
        weights = (self.inlier_weights / self.variances).astype(np.float32)
        if self.sensor_layout:
            return Precision(weights, BackgroundErrorModel(self.sensor_layout, weights))
        if self.detector_layout and self.offset_variance:
            model = DetectorOffsetModel(self.detector_layout, weights, self.offset_variance)
            return Precision(weights, model)
        return Precision(weights, whitening=self.whitening)

    def linearize_loss(self, prediction: np.ndarray) -> tuple[Precision, np.ndarray]:
        """Return W and r such that the gradient at ``prediction`` is ``-W r``."""
        return self.precision, self.data - prediction

    def compute_weights(self, prediction: np.ndarray) -> np.ndarray:
        """Return the inverse variances of the fitted measurements, and zero for the others."""
        return self.precision.weights

    def compute_loss(self, prediction: np.ndarray) -> float:
        residual = self.data - prediction
        return arrays.inner(residual, self.precision.apply(residual)) / 2

    def compute_residual(self, prediction: np.ndarray) -> np.ndarray:
        """Return the residual without its most probable correlated part."""
        residual, model = self.data - prediction, self.precision.error_model
        return model.remove_errors(residual) if model else residual

    def standardize_residual(self, residual: np.ndarray) -> np.ndarray:
        """Return errors that are independent and of equal variance if the model is correct."""
        errors = residual / np.sqrt(self.variances)
        if self.whitening is None:
            return errors
        return (self.whitening @ errors.reshape(len(self.whitening), -1)).ravel()

    def thin_data(self, fraction: float, std: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Split data with noise of a known ``std`` into independent training and validation data.

        The training data get added noise, which is subtracted from the validation data.
        """
        parts = rng.standard_normal((len(self.data), 1 + np.iscomplexobj(self.data)), np.float32)
        noise = (parts / np.float32(parts.shape[1] ** 0.5)).view(self.data.dtype)[:, 0]
        noise, ratio = std * np.sqrt(self.variances) * noise, (fraction / (1 - fraction)) ** 0.5
        training = replace(
            self, data=self.data + ratio * noise, variances=self.variances / (1 - fraction)
        )
        return training, replace(self, data=self.data - noise / ratio)


@dataclass(frozen=True, eq=False)
class PoissonLikelihood:
    """``sum(weights * (m - counts * log(m)))`` for ``m = counts_per_unit * prediction + offset``.

    ``offset`` is the background plus the variance of the read noise, which is also added to
    ``counts``: the shifted Poisson model. So is ``min_count``, which keeps the loss finite at a
    mean of zero. ``scale`` multiplies the whole likelihood.
    """

    data: np.ndarray
    counts_per_unit: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    inlier_weights: np.ndarray
    scale: float
    min_count: float

    is_quadratic = False

    @cached_property
    def counts(self) -> np.ndarray:
        return self.counts_per_unit * self.data + self.offset

    def _compute_means(self, prediction: np.ndarray) -> np.ndarray:
        return (self.counts_per_unit * prediction + self.offset).clip(0) + self.min_count

    def compute_weights(self, prediction: np.ndarray) -> np.ndarray:
        """Return the inverse variances of the fitted measurements, and zero for the others."""
        weights = self.scale * self.weights * self.inlier_weights
        return weights * self.counts_per_unit**2 / self._compute_means(prediction)

    def linearize_loss(self, prediction: np.ndarray) -> tuple[Precision, np.ndarray]:
        """Return W and r such that the gradient at ``prediction`` is ``-W r``.

        W is the larger of the observed and the expected curvature, so that no step overshoots.
        """
        means = self._compute_means(prediction)
        ratios = ((self.counts + self.min_count) / means).clip(1, CONSTANTS.max_curvature_ratio)
        weights = ratios * self.compute_weights(prediction)
        precision = Precision(weights, mean_weight=float(self.inlier_weights.mean()))
        return precision, (self.data - prediction) / ratios

    def compute_loss(self, prediction: np.ndarray) -> float:
        errors = self.inlier_weights * self.standardize_residual(self.data - prediction)
        return self.scale * arrays.inner(errors, errors) / 2

    def compute_residual(self, prediction: np.ndarray) -> np.ndarray:
        return self.data - prediction

    def standardize_residual(self, residual: np.ndarray) -> np.ndarray:
        """Return the signed roots of the deviances."""
        means = self._compute_means(self.data - residual).astype(float)
        counts = self.counts.clip(0).astype(float) + self.min_count
        deviances = 2 * self.weights * scipy.special.kl_div(counts, means).clip(0)
        return np.copysign(np.sqrt(deviances), residual).astype(np.float32)

    def thin_counts(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Split the counts into independent training and validation samples of the same image.

        Each photon goes to the validation sample with probability ``fraction``.
        """
        whole_counts = np.rint(self.counts.clip(0)).astype(np.int64)
        sample = rng.binomial(whole_counts, fraction) + fraction * (self.counts - whole_counts)

        def build_part(counts: np.ndarray, exposure: float) -> Any:
            data = (counts / exposure - self.offset) / self.counts_per_unit
            return replace(
                self,
                data=data.astype(np.float32),
                counts_per_unit=exposure * self.counts_per_unit,
                offset=exposure * self.offset,
                scale=self.scale / exposure,
                min_count=exposure * self.min_count,
            )

        return build_part(self.counts - sample, 1 - fraction), build_part(sample, fraction)


type Likelihood = GaussianLikelihood | PoissonLikelihood
