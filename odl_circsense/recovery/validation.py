"""A data term that is split into a training set and a validation set."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..noise import estimation
from ..noise.estimation import compute_rms
from ..noise.likelihood import Likelihood, PoissonLikelihood
from ..noise.settings import NoiseSettings
from ..selection.constants import CONSTANTS
from ..selection.validation_split import ValidationSplit, hold_out_blocks
from ..selection.weight_search import Trial
from .data_term import DataTerm

_ROUNDING_ERROR = 1e-5  # relative, in single precision


class Fitted(NamedTuple):
    """The state of a trial: the solver's own, and the data that its image predicts."""

    solver_state: Any
    prediction: np.ndarray


def split_data(term: DataTerm, *, use_thinning: bool) -> ValidationSplit | None:
    """Return the validation set: blocks of measurements, or with thinning a part of all counts."""
    structure, count = term.problem.structure, len(term.problem.data)
    min_scale = 5.0 if term.problem.poisson else 1e-12
    if use_thinning and count > 1:
        return ValidationSplit(np.arange(count), np.arange(count), np.ones(count, bool), min_scale)
    coordinates = term.problem.base_structure.get_block_coordinates()
    split = hold_out_blocks(coordinates, structure.high_leverage_mask)
    return split and split._replace(min_scale=min_scale)


class Validator:
    """Scores the predictions of fits to ``training_term``.

    No fit may be closer than ``min_std``, the stated noise at a data weight of one. Zero
    means exact data, and None an unknown level.
    """

    def __init__(
        self,
        term: DataTerm,
        split: ValidationSplit,
        min_std: float | None,
        outlier_mask: np.ndarray,
    ) -> None:
        # True outliers are as frequent in both sets. An excess is only the error of prediction.
        training_fraction = outlier_mask[split.training_mask].mean()
        if (
            outlier_mask[split.indices].mean()
            > 2 * training_fraction + CONSTANTS.max_outlier_excess
        ):
            outlier_mask = outlier_mask & split.training_mask
        self.term, self.split, self.min_std, self.outlier_mask = term, split, min_std, outlier_mask
        self.training_term = term.exclude_outliers(outlier_mask, split.training_mask)
        self._likelihood, self.is_thinned = self.training_term.likelihood, split.training_mask.all()
        if self.is_thinned:
            rng, fraction = np.random.default_rng(0), CONSTANTS.thinning_fraction
            training: Likelihood
            if isinstance(self._likelihood, PoissonLikelihood):
                training, self._likelihood = self._likelihood.thin_counts(fraction, rng)
            else:
                training, self._likelihood = self._likelihood.thin_data(
                    fraction, self._stated_std, rng
                )
            self.training_term = self.training_term.replace_likelihood(training)

    @property
    def _stated_std(self) -> float:
        return (self.min_std or 0.0) / self.term.convert_variance(1)

    def change_term(self, term: DataTerm, outlier_mask: np.ndarray | None = None) -> Validator:
        outlier_mask = self.outlier_mask if outlier_mask is None else outlier_mask
        return Validator(term, self.split, self.min_std, outlier_mask)

    def compute_residual(self, trial: Trial) -> np.ndarray:
        return self._likelihood.compute_residual(trial.state.prediction)

    def standardize_residual(self, residual: np.ndarray) -> np.ndarray:
        """Return the validation errors."""
        return self._likelihood.standardize_residual(residual)[self.split.indices]

    def _compute_error_levels(self, prediction: np.ndarray) -> tuple[float, float]:
        """Return the RMS training error and the winsorized RMS validation error."""
        residual = self._likelihood.compute_residual(prediction) * ~self.outlier_mask
        errors = np.abs(self._likelihood.standardize_residual(residual))
        mask = self.split.training_mask & ~self.outlier_mask
        training_errors = errors[mask & ~self.term.problem.structure.high_leverage_mask]
        errors = errors[self.split.indices]
        return compute_rms(training_errors), compute_rms(
            errors.clip(0, self.split.compute_scale(errors))
        )

    def estimate_variance(self, prediction: np.ndarray) -> float:
        """Estimate the noise variance at the data term's mean weight.

        A fit shrinks each error by the factor by which a prediction inflates it, so the variance
        is the product of both levels (Wahba). No fit absorbs more errors than it has unknowns.
        """
        if self.is_thinned:
            return self.term.scale if self.term.problem.poisson else self._stated_std**2
        training_level, validation_level = self._compute_error_levels(prediction)
        structure = self.term.problem.structure
        part_count = 2 if structure.has_complex_data and not structure.is_complex else 1
        absorbed = math.prod(structure.shape) / (part_count * self.split.training_mask.sum())
        variance = training_level * min(validation_level, training_level / max(1 - absorbed, 1e-9))
        return variance * self.term.scale if self.term.problem.poisson else variance

    def score_prediction(self, weight: float, solver_state: Any, prediction: np.ndarray) -> Trial:
        errors = self.standardize_residual(self._likelihood.compute_residual(prediction))
        state = Fitted(solver_state, prediction)
        if self.is_thinned:
            return Trial(weight, state, errors)
        training_level, validation_level = self._compute_error_levels(prediction)
        rounding_level = _ROUNDING_ERROR * compute_rms(
            self.standardize_residual(self.term.problem.data)
        )
        std = self.term.convert_variance(self.estimate_variance(prediction))
        error_ratio = (
            0.0
            if training_level <= rounding_level
            else training_level / max(validation_level, rounding_level)
        )
        is_overfitted = std < CONSTANTS.overfitting_ratio * (self.min_std or 0.0)
        return Trial(weight, state, errors, error_ratio, is_overfitted, self.min_std == 0)

    def estimate_offset_variance(self, trial: Trial) -> float:
        """Return the relative variance of the detectors' offsets in the residual of a trial."""
        if not (layout := self.term.problem.structure.detector_layout):
            return 0.0
        weights = self._likelihood.compute_weights(trial.state.prediction)
        return layout.estimate_offset_variance(self.compute_residual(trial), weights)

    def estimate_noise(self, trial: Trial) -> NoiseSettings:
        """Fit the variance floor and the covariance of the channels to the residual of a trial."""
        problem, noise, indices = self.term.problem, self.term.noise, self.split.indices
        if problem.poisson or self.is_thinned:
            return noise
        residual, structure = self.compute_residual(trial), problem.structure
        row_norms = problem.relative_row_norms
        errors = residual * np.abs(problem.data_units) / row_norms
        variances = 1 / (problem.measurements.weights * row_norms**2)
        floor = estimation.estimate_variance_floor(
            errors[indices], variances[indices], self.outlier_mask[indices]
        )
        indices = indices[~self.outlier_mask[indices]]
        errors, factors, correlation = errors / np.sqrt(variances + floor), np.ones(0), None
        if (labels := structure.channel_labels) is not None:
            indices = indices[
                ~estimation.find_clipped_values(problem.measurements.values, labels)[indices]
            ]
            factors = estimation.estimate_channel_variances(
                errors[indices], labels[indices], labels.max() + 1
            )
        if structure.coil_count > 1:
            parts = (
                errors / np.sqrt(factors[labels]) * ~self.outlier_mask,
                trial.state.prediction,
                self.split.training_mask,
            )
            errors, prediction, mask = (part.reshape(structure.coil_count, -1) for part in parts)
            correlation = estimation.estimate_coil_correlation(errors, prediction, mask.any(axis=0))
        return replace(
            noise,
            variance_floor=floor,
            channel_variances=tuple(factors.tolist()) if (factors != 1).any() else (),
            coil_correlation=()
            if correlation is None
            else tuple(map(tuple, correlation.view(float).tolist())),
        )
