"""The weights of an l1 problem with too few measurements for one validation set."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from ..core.iteration import Run
from ..functionals.convex import Box
from ..noise.estimation import compute_rms
from ..operators.algebra import Scaled
from ..operators.conditioning import typical_gain
from ..selection.constants import CONSTANTS
from ..selection.validation_split import ValidationSplit
from ..selection.weight_search import Trial, search_weight
from .model import Model
from .solver import Solver

MIN_MEASUREMENT_COUNT = 16
_FOLD_COUNT, _MAX_SEARCH_STEPS = 8, 16
_ADAPTATION_COUNT, _MAX_ITERATIONS, _TOL = 4, 2000, 1e-3
_MIN_THRESHOLD, _MIN_FACTOR = 1e-6, 1e-2  # relative to the largest unknown, and to the threshold

type FoldFit = Callable[[float, np.ndarray, Any], tuple[Any, Array]]
"""Maps a weight, data weights and a previous solver or None to a solver and its residual."""


def cross_validate_weight(
    fit: FoldFit,
    data_weights: np.ndarray,
    initial_weight: float,
    data_level: float,
    noise_std: float | None,
) -> tuple[float, float]:
    """Search the weight by the errors with which each fold is predicted from the others.

    Return it, and the RMS of those errors.
    ``data_level`` is the RMS of the weighted data.
    """
    indices = np.flatnonzero(data_weights)
    if len(indices) < MIN_MEASUREMENT_COUNT:
        raise ValueError(
            f'weight="auto" needs at least {MIN_MEASUREMENT_COUNT} measurements for '
            f"cross-validation, got {len(indices)}; give a number"
        )
    positions, roots = np.arange(len(indices)), np.sqrt(data_weights.flat[indices])
    error_unit = data_level or 1.0
    fold_labels = np.random.default_rng(0).permutation(positions) % _FOLD_COUNT

    def fit_folds(weight: float, previous_solvers: list[Any]) -> Trial:
        solvers, residuals = [], []
        for fold, previous in enumerate(previous_solvers):
            training_weights = data_weights.copy()
            training_weights.flat[indices[fold_labels == fold]] = 0
            solver, residual = fit(weight, training_weights, previous)
            solvers.append(solver)
            residuals.append(arrays.to_numpy(residual).flat[indices] * roots)
        table, is_held_out = np.array(residuals), fold_labels == np.arange(_FOLD_COUNT)[:, None]
        errors = table[fold_labels, positions]
        training_level, validation_level = compute_rms(table[~is_held_out]), compute_rms(errors)
        min_std = CONSTANTS.overfitting_ratio * (noise_std or 0.0)
        return Trial(
            weight,
            solvers,
            errors / error_unit,
            training_level / (validation_level or 1.0),
            training_level * validation_level < min_std**2,
            noise_std == 0,
        )

    split = ValidationSplit(positions, positions, np.ones(len(indices), bool))
    first = fit_folds(initial_weight, [None] * _FOLD_COUNT)
    path = search_weight(fit_folds, first, split, _MAX_SEARCH_STEPS)
    return path.weight, compute_rms(path.best.errors) * error_unit


def adapt_weights(
    model: Model,
    data: Array,
    data_weights: np.ndarray,
    box: Box | None,
    solution: Array,
    noise_std: float,
    *,
    is_noise_known: bool,
) -> np.ndarray:
    """Return a weight for each unknown: the universal threshold, falling to zero for large ones.

    This removes the bias of the l1 norm. Unless the noise is known, ``noise_std`` is a first
    estimate, which the residual refines.
    """
    count, roots = np.count_nonzero(data_weights), np.sqrt(data_weights)
    rms_gain = typical_gain(Scaled(model.operator, roots))
    column_norm = rms_gain * math.sqrt(model.data.size / model.unknowns.size)
    threshold = math.sqrt(2 * math.log(model.unknowns.size) / (1 + model.unknowns.is_complex))
    for _ in range(_ADAPTATION_COUNT):
        sizes = np.abs(arrays.to_numpy(solution)).astype(float) * column_norm
        limit = max(threshold * noise_std, _MIN_THRESHOLD * sizes.max()) or 1.0
        weights = column_norm * limit * np.maximum(1 / (1 + (sizes / limit) ** 4), _MIN_FACTOR)
        solver = Solver(model, data, data_weights, box, None, exact=False)
        solver.solve([weights], Run("solve_l1", _MAX_ITERATIONS, _TOL, None, False))
        solution = solver.solution
        if not is_noise_known:
            residual = arrays.to_numpy(data - model.operator.apply(solution)) * roots
            degrees_of_freedom = int(count - np.count_nonzero(arrays.to_numpy(solution)))
            noise_std = arrays.norm(residual) / math.sqrt(max(degrees_of_freedom, 1))
    return weights
