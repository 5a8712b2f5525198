"""ADMM between a data term and a prior."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core import arrays
from ..priors.base import Prior
from ..solvers.admm import AdmmState, step_admm
from .constants import CONSTANTS
from .data_term import DataTerm
from .outliers import find_outliers


class SolverState(NamedTuple):
    """The state of ADMM, and the threshold to which its scaled dual variable is proportional."""

    admm: AdmmState
    threshold: float = math.inf

    @property
    def image(self) -> np.ndarray:
        return self.admm.denoised


def start_solver(prior: Prior, image: np.ndarray) -> SolverState:
    prior_state = prior.create_state(image)
    return SolverState(AdmmState(image, image, image, np.zeros_like(image), None, prior_state))


def compute_image_scale(image: np.ndarray) -> float:
    """Return the mean absolute deviation, which a few bright pixels hardly change."""
    return max(float(np.abs(image - image.mean()).mean()), 1e-9)


def compute_relative_change(previous: np.ndarray, image: np.ndarray) -> float:
    """Return the RMS difference over the standard deviation of ``image``."""
    return arrays.norm(image - previous) / math.sqrt(image.size) / max(float(image.std()), 1e-6)


def has_converged(previous: np.ndarray, image: np.ndarray, tolerance: float) -> bool:
    """Tell whether the mean absolute difference is at most ``tolerance`` times the image scale."""
    return float(np.abs(image - previous).mean()) <= tolerance * compute_image_scale(image)


def step_solver(
    term: DataTerm, prior: Prior, state: SolverState, weight: float, threshold: float
) -> SolverState:
    """Do one iteration, with the penalty parameter ``weight / threshold``."""

    def denoise_image(image: np.ndarray, prior_state: Any) -> tuple[np.ndarray, Any]:
        denoised, prior_state = prior.denoise_image(image, threshold, prior_state)
        return term.project_image(denoised), prior_state

    fit_data = partial(term.apply_proximal, damping=weight / threshold, estimate=state.image)
    admm = state.admm
    if threshold != state.threshold:
        admm = admm._replace(dual=admm.dual * min(threshold / state.threshold, 4.0))
    return SolverState(step_admm(admm, fit_data, denoise_image, prior.admm_parameters), threshold)


def run_tv(
    term: DataTerm,
    prior: Prior,
    state: SolverState,
    weights: list[float],
    update_progress: Callable[[], None],
) -> SolverState:
    """Do one iteration at each weight. The threshold is fixed, since updating it can oscillate."""
    threshold = CONSTANTS.tv_threshold * compute_image_scale(state.image)
    for weight in weights:
        state = step_solver(term, prior, state, weight, threshold)
        update_progress()
    return state


def reject_outliers(
    term: DataTerm,
    prior: Prior,
    state: SolverState,
    weight: float,
    update_progress: Callable[[], None],
) -> tuple[DataTerm, SolverState]:
    """Alternate between finding the outliers of a fit, and fitting without them."""
    weights = [weight] * CONSTANTS.tv_iteration_count
    for index in range(CONSTANTS.max_outlier_passes + 1):
        candidate = term.exclude_outliers(find_outliers(term, state.admm, weight))
        if np.array_equal(candidate.likelihood.inlier_weights, term.likelihood.inlier_weights):
            return candidate, state
        if index:  # The first pass only converges further, since bright signal is slow to fit.
            term, state = candidate, start_solver(prior, state.image)
        state = run_tv(term, prior, state, weights if index else 2 * weights, update_progress)
    return term, state


def _fit_smoothly(
    term: DataTerm, prior: Prior, update_progress: Callable[[], None], factor: float = 1.0
) -> tuple[DataTerm, SolverState, float]:
    image = term.estimate_initial_image()
    gain = term.problem.structure.mean_power_gain
    weight = factor * CONSTANTS.initial_weight * gain * compute_image_scale(image)
    weights = [weight] * CONSTANTS.tv_iteration_count
    state = run_tv(term, prior, start_solver(prior, image), weights, update_progress)
    return *reject_outliers(term, prior, state, weight, update_progress), weight


def start_tv(
    term: DataTerm, prior: Prior, update_progress: Callable[[], None]
) -> tuple[DataTerm, SolverState, float]:
    """Fit all data at a high weight and reject their outliers; return that weight too.

    An undersampled image would absorb gross outliers, so these are found at a still higher weight.
    """
    structure, magnitudes = term.problem.structure, np.abs(term.problem.data)
    has_null_space = structure.sampling_ratio < 0.7 and not structure.has_complex_data
    if has_null_space and magnitudes.max() > CONSTANTS.outlier_threshold * np.quantile(
        magnitudes, 0.9
    ):
        term = _fit_smoothly(term, prior, update_progress, CONSTANTS.gross_outlier_factor)[0]
    return _fit_smoothly(term, prior, update_progress)


def get_prediction(term: DataTerm, state: SolverState) -> np.ndarray:
    """Return the data of the current estimate; for a quadratic term they are known already."""
    if term.likelihood.is_quadratic:
        return term.likelihood.data - state.admm.data_state.residual
    return term.predict_data(state.image)
