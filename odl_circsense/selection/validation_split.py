"""The validation set, and the paired comparison of two vectors of validation errors."""

import math
from typing import NamedTuple

import numpy as np

from .constants import CONSTANTS

# Multiples of these irrational numbers are evenly distributed, and align with no sensor's grid.
_IRRATIONAL_STEPS = (0.6180339887, 0.7548776662, 0.5698402910, 0.4142135624, 0.7320508076)


class ValidationSplit(NamedTuple):
    """The ``indices`` of the validation set, and the block of each. Blocks are independent.

    ``training_mask`` marks the fitted measurements. Errors below ``min_scale`` always count by
    their square.
    """

    indices: np.ndarray
    block_labels: np.ndarray
    training_mask: np.ndarray
    min_scale: float = 1e-12

    def exclude_measurements(self, mask: np.ndarray) -> ValidationSplit:
        """Return the split without these validation measurements, if two blocks remain."""
        kept_mask = ~mask[self.indices]
        blocks, labels = np.unique(self.block_labels[kept_mask], return_inverse=True)
        reduced = self._replace(indices=self.indices[kept_mask], block_labels=labels)
        return reduced if len(blocks) > 1 else self

    def compute_scale(self, errors: np.ndarray) -> float:
        """Return the magnitude above which errors count only by their logarithm."""
        quartile, tail = np.quantile(np.abs(errors), [0.75, 0.98])
        return float(max(3 * quartile, tail, self.min_scale))

    def compute_standard_error(self, terms: np.ndarray) -> float:
        """Return the standard error of ``terms.sum()``."""
        block_sums = np.bincount(self.block_labels, terms)
        return float(block_sums.std(ddof=1)) * math.sqrt(len(block_sums))

    def compare_errors(self, reference: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
        """Return the relative increase of the loss over ``reference``, and its standard error."""
        scale = min(self.compute_scale(reference), self.compute_scale(errors))
        reference_losses = compute_losses(reference, scale)
        terms = (compute_losses(errors, scale) - reference_losses) / (reference_losses.sum() or 1.0)
        return float(terms.sum()), self.compute_standard_error(terms)


def compute_losses(errors: np.ndarray, scale: float) -> np.ndarray:
    """Return the Cauchy loss, which is quadratic for small errors and robust to outliers."""
    return np.log1p(np.abs(errors / scale) ** 2, dtype=float)


def hold_out_blocks(
    coordinates: list[np.ndarray], excluded_mask: np.ndarray
) -> ValidationSplit | None:
    """Hold out evenly distributed blocks of measurements with equal ``coordinates``.

    Return None if there are too few measurements or blocks.
    """
    count, fraction = len(excluded_mask), CONSTANTS.validation_fraction
    steps = np.resize(_IRRATIONAL_STEPS[len(coordinates) > 1 :], len(coordinates))
    block_keys = steps @ np.array(coordinates) % 1
    fraction = np.clip(CONSTANTS.max_validation_count / count, fraction / 4, fraction)
    distances = np.abs(block_keys - 0.5)
    second_distance = np.min(distances, where=distances > distances.min(), initial=1)
    validation_mask = (distances <= max(fraction / 2, second_distance)) & ~excluded_mask
    keys, labels = np.unique(block_keys[validation_mask], return_inverse=True)
    if count < CONSTANTS.min_measurement_count or len(keys) < 2:
        return None
    return ValidationSplit(np.flatnonzero(validation_mask), labels, ~validation_mask)
