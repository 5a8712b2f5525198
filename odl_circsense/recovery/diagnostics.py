"""The misfit of a reconstruction, and the warning about it."""

import math
import warnings

import numpy as np

from ..noise.estimation import compute_rms
from .constants import CONSTANTS
from .data_term import DataTerm

_SEGMENT_LENGTH, _MAX_SEGMENT_COUNT = 200, 48


class MisfitWarning(UserWarning):
    """No image explains the data: the operator is probably not that of the instrument."""


def compute_misfit(term: DataTerm, prediction: np.ndarray, noise_std: float | None) -> float:
    """Return the residual over what the noise explains, in all data or in their worst segment.

    Noise explains what is stated, or else the part that differs between neighbours. A small
    fraction of the data is attributed to the discretization.
    """
    likelihood, problem = term.likelihood, term.problem
    mask = ~term.outlier_mask & ~problem.structure.high_leverage_mask
    residual = likelihood.compute_residual(prediction)
    errors = likelihood.standardize_residual(residual)[mask]
    if problem.poisson or noise_std:
        noise = np.full(
            len(errors), 1.0 if noise_std is None else noise_std / term.convert_variance(1)
        )
    else:
        noise = np.diff(errors, prepend=errors[:1]) / 2**0.5
    signal = problem.data - problem.data.mean() if problem.poisson else problem.data
    model_error = likelihood.standardize_residual(CONSTANTS.discretization_error * signal)[mask]
    floor = compute_rms(model_error) + 1e-5

    def compute_ratio(indices: np.ndarray) -> float:
        return compute_rms(errors[indices]) / math.hypot(compute_rms(noise[indices]), floor)

    indices = np.arange(len(errors))
    segments = np.array_split(
        indices, np.clip(len(errors) // _SEGMENT_LENGTH, 1, _MAX_SEGMENT_COUNT)
    )
    local_ratio = max(map(compute_ratio, segments)) / CONSTANTS.max_local_misfit_ratio
    return max(compute_ratio(indices), local_ratio, 1.0)


def compute_noise_excess(term: DataTerm, prediction: np.ndarray) -> float:
    """Return the residual over the highest noise level that the settings' weights can serve."""
    likelihood = term.likelihood
    errors = likelihood.standardize_residual(likelihood.compute_residual(prediction))
    std = term.convert_variance(compute_rms(errors[~term.outlier_mask]) ** 2)
    return std / (CONSTANTS.max_noise_ratio * term.noise.std)


def warn_of_misfit(misfit: float) -> None:
    """Warn the caller of the public function that calls this one, if no image fits the data."""
    if misfit > CONSTANTS.max_misfit:
        cause = f"the errors are {misfit:.1f} times what the noise accounts for"
        cause = cause if misfit < np.inf else "the best one predicts hardly any of them"
        warnings.warn(
            f"no image explains the data: {cause}. "
            "Check the operator (PSF and its centre, rotation centre and "
            "angles, coil maps), an offset or saturation in the data, noise= and bounds=, "
            "and that settings= were selected for data of this unit and noise level",
            MisfitWarning,
            stacklevel=3,
        )
