"""The comparison of two candidates, which yields a blend and not a winner."""

import numpy as np

from .constants import CONSTANTS
from .validation_split import ValidationSplit


def estimate_blend_weight(
    split: ValidationSplit, incumbent: np.ndarray, candidate: np.ndarray, default: float
) -> float:
    """Return the candidate's weight in the blend with the lowest expected validation error.

    ``incumbent`` and ``candidate`` are validation errors. The least-squares weight is shrunk
    towards ``default`` by its standard error, so the result depends continuously on the data.
    """
    scale = min(split.compute_scale(incumbent), split.compute_scale(candidate))
    smaller_squares = np.minimum(np.abs(incumbent), np.abs(candidate)).astype(float) ** 2
    robust_weights, difference = 1 / (scale**2 + smaller_squares), incumbent - candidate
    curvatures = robust_weights * np.abs(difference) ** 2
    products = robust_weights * (incumbent * difference.conj()).real
    if not curvatures.any():
        return default
    estimate = products.sum() / curvatures.sum()
    standard_error = (
        split.compute_standard_error(products - estimate * curvatures) / curvatures.sum()
    )
    shrinkage = 1 / (1 + (standard_error / CONSTANTS.blend_prior_std) ** 2)
    return round_blend_weight(default + shrinkage * (estimate - default))


def round_blend_weight(weight: float) -> float:
    """Clip a weight, and round it if it is near 0 or 1, which saves a solve."""
    margin = CONSTANTS.min_blend_weight
    return 0.0 if weight < margin else 1.0 if weight > 1 - margin else float(weight)
