"""The inverse covariance of the noise, as a function of flat data."""

import numpy as np

from .correlated import BackgroundErrorModel, DetectorOffsetModel


class Precision:
    """The matrix W for independent errors of variance ``1 / weights``, and correlated ones.

    ``whitening`` decorrelates data that have one row per coil. ``mean_weight`` is the scalar that
    represents W in a preconditioner.
    """

    def __init__(
        self,
        weights: np.ndarray,
        error_model: DetectorOffsetModel | BackgroundErrorModel | None = None,
        whitening: np.ndarray | None = None,
        mean_weight: float | None = None,
    ) -> None:
        self.weights, self.error_model, self.whitening = weights, error_model, whitening
        self.pixel_scales: np.ndarray | None = None  # a cache for the preconditioner
        self.mean_weight = mean_weight or (
            float(np.sqrt(weights).mean()) ** 2 / max(float(np.mean(weights > 0)), 1e-9)
        )
        if whitening is not None:
            self._roots, self._inverse_correlation = (
                np.sqrt(weights),
                whitening.conj().T @ whitening,
            )

    def apply(self, residual: np.ndarray) -> np.ndarray:
        if self.error_model:
            return self.error_model.apply_precision(residual)
        if self.whitening is None:
            return self.weights * residual
        rows = (self._roots * residual).reshape(len(self.whitening), -1)
        return self._roots * (self._inverse_correlation @ rows).ravel()
