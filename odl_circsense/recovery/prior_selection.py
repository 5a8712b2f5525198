"""The weights, the schedules and the blend of the priors, once the model is chosen."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..noise.estimation import compute_rms
from ..priors.base import Prior
from ..selection.candidates import estimate_blend_weight, round_blend_weight
from ..selection.weight_search import Trial, WeightPath, search_weight
from ..structure.grid import GridMapping
from .constants import CONSTANTS
from .data_term import DataTerm
from .iteration import SolverState, compute_image_scale, start_solver, step_solver
from .model_selection import Model
from .settings import PriorSettings

_MAX_SEARCH_STEPS, _MAX_FILTER_STEPS = 3, 5


class PriorChoice(NamedTuple):
    """A prior's fraction of the result, and its best trial.

    ``weight`` is that of total variation, or the noise variance that another prior assumes.
    """

    name: str
    blend_weight: float
    weight: float
    trial: Any = None


class Schedule(NamedTuple):
    """Converts the noise variance that a denoiser should assume to a weight and thresholds.

    That variance is the penalty parameter times the squared last threshold.
    """

    contrast: float
    max_penalty: float
    min_threshold: float = CONSTANTS.min_threshold

    def compute_parameters(self, variance: float) -> tuple[float, float, float]:
        """Return the weight, and the first and the last threshold."""
        threshold = max(self.min_threshold * self.contrast, math.sqrt(variance / self.max_penalty))
        return (
            variance / threshold,
            max(CONSTANTS.initial_threshold * self.contrast, threshold),
            threshold,
        )


def build_schedule(term: DataTerm, image: np.ndarray) -> Schedule:
    """The contrast within a patch lies between that of the image and that of adjacent pixels."""
    structure = term.problem.structure
    mean_gradient = float(GridMapping().compute_gradient_norms(image, structure.basis.axes).mean())
    contrast = 2 * math.sqrt(compute_image_scale(image) * max(mean_gradient, 1e-9))
    gain, min_gain = structure.mean_power_gain, float(structure.gram_spectrum.min())
    max_penalty = CONSTANTS.penalty_per_mean_gain * min(gain, gain**0.5)
    return Schedule(
        contrast, max_penalty + CONSTANTS.penalty_per_min_gain * min_gain * structure.sampling_ratio
    )


def compute_iteration_factor(pixel_count: int) -> int:
    """Return the factor on all schedules of a tiny problem, whose iterations cost little."""
    return int(np.clip(CONSTANTS.tiny_pixel_count // pixel_count, 1, CONSTANTS.high_effort_factor))


def count_iterations(term: DataTerm, image: np.ndarray, pixel_count: int) -> int:
    """Return the length of the schedule, given a crop's image by total variation.

    Patch priors keep improving an image that is undersampled or has sparse gradients, such as text.
    """
    structure = term.problem.structure
    gradients = GridMapping().compute_gradient_norms(image, structure.basis.axes)
    density = gradients.mean(dtype=float) ** 2 / (compute_rms(gradients) ** 2 or 1.0)
    count = CONSTANTS.iteration_scale / max(density * structure.sampling_ratio, 1e-9)
    count = max(count, CONSTANTS.min_work / pixel_count)
    count = np.clip(count, CONSTANTS.min_iteration_count, CONSTANTS.max_iteration_count)
    return round(count) * compute_iteration_factor(pixel_count)


def _prepare_trials(
    model: Model, prior: Prior, schedule: Schedule, image: np.ndarray, variance: float
) -> Callable[..., Trial]:
    """Lower the threshold part of the way, and return a fit that completes that for any variance.

    All trials continue from one state, so that none gains by having had more iterations.
    """

    def run_iterations(state: SolverState, weight: float, thresholds: np.ndarray) -> SolverState:
        for threshold in thresholds.tolist():
            state = step_solver(model.validator.training_term, prior, state, weight, threshold)
            model.update_progress()
        return state

    def fit_variance(variance: float, _: object = None) -> Trial:
        weight, _, last = schedule.compute_parameters(variance)
        thresholds = np.geomspace(
            last, max(middle, last), factor * CONSTANTS.trial_iteration_count, endpoint=False
        )
        return model.score_state(variance, run_iterations(start, weight, thresholds[::-1]))

    weight, first, last = schedule.compute_parameters(variance)
    factor = max(compute_iteration_factor(image.size), model.prior_set.effort_factor)
    middle = min(first, 2 * last)
    start = run_iterations(
        start_solver(prior, model.validator.training_term.choose_patch_start(image)),
        weight,
        np.geomspace(first, middle, factor * CONSTANTS.shared_iteration_count),
    )
    return fit_variance


def select_priors(
    model: Model, tv_path: WeightPath, variance: float, names: set[str] | None
) -> list[PriorChoice]:
    """Search the weight of each prior, and blend it into total variation.

    ``variance`` is the estimated noise variance. ``names`` restricts the candidates.
    """
    split, tv_trial = model.validator.split, tv_path.best
    image, errors = tv_trial.state.solver_state.image, tv_trial.errors
    schedule = build_schedule(model.term, image)
    choices = [PriorChoice(model.priors[0].name, 1.0, tv_path.weight, tv_trial)]
    for index, prior in enumerate(model.priors[1:]):
        if names and prior.name not in names:
            continue
        fit = _prepare_trials(model, prior, schedule, image, variance)
        first, default = fit(variance), 0.0 if index else CONSTANTS.patch_blend_weight
        if index and not (names or estimate_blend_weight(split, errors, first.errors, default)):
            continue
        # Without noise, a higher weight can only help to fill the holes of the validation set.
        path = search_weight(
            fit, first, split, 0 if tv_trial.is_interpolating else _MAX_SEARCH_STEPS
        )
        weight = estimate_blend_weight(split, errors, path.best.errors, default)
        weight = round_blend_weight(weight * model.term.problem.structure.angular_coverage**3)
        weight = 1.0 if model.prior_set.is_exclusive else weight
        errors = (1 - weight) * errors + weight * path.best.errors
        choices = [
            choice._replace(blend_weight=(1 - weight) * choice.blend_weight) for choice in choices
        ]
        choices.append(PriorChoice(prior.name, weight, path.weight, path.best))
    return choices


def select_smoothing(model: Model, choices: list[PriorChoice]) -> float:
    """Return the width of a Gaussian filter that the validation counts do not contradict.

    A few photons say nothing about detail within the PSF, which every sharp prior then invents.
    """
    decode_image = model.term.stabilizer.decode_image
    image: Array = sum(
        item.blend_weight * decode_image(item.trial.state.solver_state.image) for item in choices
    )

    def fit_filter(variance: float, _: object = None) -> Trial:
        smoothed = model.prior_set.smooth_image(image, math.sqrt(variance))
        return model.validator.score_prediction(
            variance, None, model.term.problem.structure.apply(smoothed)
        )

    first = fit_filter(CONSTANTS.initial_smoothing_std**2)
    return math.sqrt(
        search_weight(fit_filter, first, model.validator.split, _MAX_FILTER_STEPS).weight
    )


def convert_choices(
    term: DataTerm, choices: list[PriorChoice], schedule: Schedule
) -> tuple[PriorSettings, ...]:
    """Return the settings of total variation and the blended priors, in the caller's units."""
    (tv, *others), unit, scale = choices, term.weight_unit, term.problem.intensity_scale
    # On an oversampled grid the noise is correlated between cells, and patches would turn it into
    # stripes. These hardly change the validation loss, which strong edges dominate.
    factor = term.problem.grid.oversampling_factor
    settings = [
        PriorSettings(name=tv.name, blend_weight=tv.blend_weight, weight=factor * unit * tv.weight)
    ]
    for name, blend_weight, variance, _ in others:
        weight, first, last = schedule.compute_parameters(variance)
        thresholds = {"initial_threshold": scale * first, "threshold": scale * last}
        if blend_weight:
            settings.append(
                PriorSettings(
                    name=name,
                    blend_weight=blend_weight,
                    weight=factor**2 * unit * weight,
                    **thresholds,
                )
            )
    return tuple(settings)
