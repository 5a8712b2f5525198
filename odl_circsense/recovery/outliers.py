"""The test for measurements that the others contradict."""

import numpy as np

from ..noise.estimation import compute_rms
from ..solvers.admm import AdmmState
from .constants import CONSTANTS
from .data_term import DataTerm

_NORMAL_QUARTILE = 1.15  # the upper quartile of the magnitude of a standard normal variable


def find_outliers(term: DataTerm, state: AdmmState, weight: float) -> np.ndarray:
    """Mark the measurements that both iterates contradict; where they differ, ADMM is not done."""
    outlier_mask = _find_contradicted(term, state.denoised, weight)
    if outlier_mask.any():
        outlier_mask &= _find_contradicted(term, state.least_squares_estimate, weight)
    return outlier_mask


def _find_contradicted(term: DataTerm, image: np.ndarray, weight: float) -> np.ndarray:
    """Mark the measurements that ``image``, a fit by total variation at ``weight``, contradicts.

    An outlier's residual exceeds the noise, the bias that this weight leaves at a true point
    source, and a fraction of the predicted signal. Single pixels never contradict each other.
    """
    structure, likelihood = term.problem.structure, term.likelihood
    if structure.is_pixel_sampling:
        return np.zeros(len(likelihood.data), bool)
    prediction = term.predict_data(image)
    residual = likelihood.compute_residual(prediction)
    errors = np.abs(likelihood.standardize_residual(residual))
    noise_std, bias = (
        np.quantile(errors, 0.75) / _NORMAL_QUARTILE,
        weight / structure.sampling_ratio**0.5,
    )
    if term.problem.poisson:  # Its errors are in standard deviations of the photon noise.
        noise_std, bias = max(noise_std, 1), bias / term.scale**0.5
    outlier_mask = errors > CONSTANTS.outlier_threshold * max(noise_std, bias)
    signal = np.abs(prediction) + compute_rms(prediction)
    outlier_mask &= np.abs(residual) > CONSTANTS.min_outlier_ratio * signal
    if structure.has_complex_data:  # Its outliers spread over the image, like a little more noise.
        outlier_mask &= errors**2 > CONSTANTS.min_spike_energy * len(errors) * noise_std**2
    if structure.has_complex_data and outlier_mask.any():
        # One sample of k-space is a plane wave, a valid image. Only other coils can contradict it.
        full_term = term.exclude_outliers(np.zeros_like(outlier_mask), np.ones_like(outlier_mask))
        _, state = full_term.apply_proximal(image, None, 0.01 * structure.eigenvalue_floor, image)
        outlier_mask &= np.abs(state.residual) > CONSTANTS.min_outlier_ratio * np.abs(residual)
    return outlier_mask
