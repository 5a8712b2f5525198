"""The selection of all settings of one image."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..noise.estimation import compute_rms
from ..noise.roughness import estimate_noise_from_differences
from ..noise.settings import NoiseSettings
from ..selection.weight_search import Trial
from ..structure.grid import ReconstructionGrid
from .constants import CONSTANTS
from .crop import crop_problem
from .data_term import DataTerm, estimate_sqrt_offset
from .iteration import compute_image_scale
from .model_selection import Model, ModelSelection, search_model, select_model
from .prior_selection import (
    PriorChoice,
    build_schedule,
    convert_choices,
    count_iterations,
    select_priors,
    select_smoothing,
)
from .prior_set import PriorSet
from .problem import Problem
from .settings import ImageSettings
from .validation import Validator, split_data

_MIN_VARIANCE = 1e-9  # relative to the squared image scale; it stands for zero


class SelectionOptions(NamedTuple):
    """What the caller has stated. ``noise_std`` and ``boundary`` are None if unknown."""

    noise: NoiseSettings
    noise_std: float | None
    boundary: str | None
    prior_set: PriorSet
    update_progress: Callable[[], None]


class Selection(NamedTuple):
    """The settings of one image, and the evidence for them.

    ``curve`` has rows of weight and validation loss, and is empty if nothing was validated.
    """

    settings: ImageSettings
    curve: np.ndarray = np.zeros((0, 2))
    is_predictive: bool = True


def _is_identity(problem: Problem) -> bool:
    structure = problem.structure
    sizes = {len(problem.data), math.prod(structure.shape), structure.operator.target.size}
    return structure.is_pixel_sampling and len(sizes) == 1


def estimate_min_std(problem: Problem, noise_std: float | None) -> float | None:
    """Return the stated noise, or for a fully sampled image that of its finest details."""
    structure = problem.structure
    if noise_std is not None or problem.poisson or not _is_identity(problem):
        return noise_std
    deviations = 1 / np.abs(problem.data_units) / np.sqrt(problem.measurements.weights)
    return (
        estimate_noise_from_differences(
            *(a.reshape(structure.shape) for a in (problem.data, deviations))
        )
        or None
    )


def _is_predictive(validator: Validator, trial: Trial) -> bool:
    """Tell whether a trial predicts far better than a constant, or as well as stated noise allows.

    Some image fits any undersampled data, so only this reveals a wrong operator.
    """
    problem, split = validator.term.problem, validator.split
    if (
        problem.structure.sampling_ratio > 0.5
        or problem.structure.is_pixel_sampling
        or validator.is_thinned
    ):
        return True
    if validator.term.convert_variance(compute_rms(trial.errors) ** 2) < 1.5 * (
        validator.min_std or 0
    ):
        return True
    change, error = split.compare_errors(validator.standardize_residual(problem.data), trial.errors)
    return -change > max(2 * error, CONSTANTS.min_explained_loss) or len(split.indices) < 60


def _validate_model(
    term: DataTerm, options: SelectionOptions, reference: ImageSettings | None
) -> ModelSelection | None:
    """Select the model, or only the weight of that of ``reference``; None for too few data.

    Thinning assumes Poisson noise. Counts that prove to be noisier are held out in blocks.
    """
    problem, selection = term.problem, None
    min_std = estimate_min_std(problem, options.noise_std)
    is_denoising = bool(min_std) and _is_identity(problem)
    for use_thinning in (True, False) if problem.poisson else (is_denoising,):
        if problem.is_constant or (split := split_data(term, use_thinning=use_thinning)) is None:
            break
        validator = Validator(term, split, min_std, term.outlier_mask)
        model = Model(validator, options.prior_set, options.update_progress)
        if reference:
            selection = search_model(replace(model, has_smooth_phase=reference.has_smooth_phase))
        else:
            selection = select_model(
                model, () if options.boundary else problem.base_structure.boundaries[1:]
            )
        if (
            not problem.poisson
            or compute_rms(selection.path.best.errors.clip(-5, 5)) < CONSTANTS.max_misfit
        ):
            break
    return selection


def _choose_defaults(term: DataTerm, options: SelectionOptions) -> Selection:
    """Without a validation set, take the data to be exact or as noisy as stated."""
    problem, image = term.problem, term.estimate_initial_image()
    scale, stated_variance = (
        compute_image_scale(image),
        ((options.noise_std or 0) / term.convert_variance(1)) ** 2,
    )
    variance = term.scale if problem.poisson else max(stated_variance, _MIN_VARIANCE * scale**2)
    scale, weight_variance = (1.0, 1.0) if problem.is_constant else (scale, variance)
    tv, *others = options.prior_set.build_priors(problem, has_smooth_phase=False)
    choices = [
        PriorChoice(tv.name, 1.0 - options.prior_set.is_exclusive, 2 * weight_variance / scale)
    ]
    choices += [
        PriorChoice(prior.name, 1.0, weight_variance)
        for prior in others
        if options.prior_set.is_exclusive
    ]
    schedule = build_schedule(term, image)
    settings = ImageSettings(
        noise=replace(
            term.noise,
            std=term.convert_variance(variance) if problem.poisson else options.noise_std or 0.0,
        ),
        grids=(problem.grid,),
        priors=convert_choices(term, choices, schedule),
        iteration_count=CONSTANTS.max_iteration_count,
        sqrt_offset=term.sqrt_offset,
    )
    return Selection(settings)


def select_image_settings(
    problem: Problem, options: SelectionOptions, reference: Selection | None = None
) -> Selection:
    """Choose the model, the priors and their weights by validation; if possible, on a crop.

    With a ``reference``, its model and its priors are kept, and only the weights and the blend
    are selected.
    """
    shared = reference.settings if reference and len(reference.curve) else None
    grid = replace(problem.default_grid, boundary=options.boundary or problem.default_grid.boundary)
    grid = shared.grids[int(np.argmax(shared.grid_weights))] if shared else grid
    crop = crop_problem(problem, options.prior_set.effort_factor * CONSTANTS.crop_pixel_count)
    pixel_count = math.prod(problem.base_structure.basis.grid_shape)
    if crop is problem:
        return _select_on_grid(problem.change_grid(grid), options, shared, pixel_count)
    boundary = grid.boundary and "extended"  # Light crosses the border of a crop.
    crop = crop.change_grid(ReconstructionGrid(boundary))
    selection = _select_on_grid(crop, options._replace(boundary=boundary), shared, pixel_count)
    factor = CONSTANTS.large_blur_factor if boundary and not problem.poisson else 1.0
    return selection._replace(
        settings=replace(selection.settings.scale_weights(1.0, factor), grids=(grid,))
    )


def _select_on_grid(
    problem: Problem, options: SelectionOptions, shared: ImageSettings | None, pixel_count: int
) -> Selection:
    noise = shared.noise if shared else options.noise
    is_stabilized = problem.poisson and not callable(options.prior_set.prior)
    term = DataTerm(problem, noise, estimate_sqrt_offset(problem, noise) if is_stabilized else None)
    if (selection := _validate_model(term, options, shared)) is None:
        return _choose_defaults(term, options)

    model, path, boundary_weights = selection
    validator, term, best = model.validator, model.term, path.best
    image = best.state.solver_state.image
    variance = validator.estimate_variance(best.state.prediction)
    variance = max(variance, _MIN_VARIANCE * compute_image_scale(image) ** 2)
    names = {prior.name for prior in shared.priors} if shared else None
    choices = select_priors(model, path, variance, names)
    trial = max(choices, key=lambda choice: choice.blend_weight).trial
    is_noiseless = (
        best.is_interpolating or trial.is_interpolating or validator.min_std == 0
    ) and not problem.poisson
    schedule = build_schedule(term, image)
    is_photon_limited = (
        problem.poisson
        and validator.is_thinned
        and schedule.compute_parameters(variance)[2] > schedule.contrast
    )
    needs_smoothing = is_photon_limited and options.prior_set.prior is None
    effort_factor = options.prior_set.effort_factor
    if is_noiseless or trial.is_nearly_interpolating:  # Without noise, finer detail is recoverable.
        effort_factor = max(effort_factor, CONSTANTS.noiseless_factor)
        if not options.prior_set.is_exclusive:
            schedule = schedule._replace(min_threshold=schedule.min_threshold / effort_factor)
    boundary_weights = {boundary: weight for boundary, weight in boundary_weights.items() if weight}
    settings = ImageSettings(
        noise=replace(term.noise, std=0.0 if is_noiseless else term.convert_variance(variance)),
        grids=tuple(replace(term.problem.grid, boundary=boundary) for boundary in boundary_weights),
        grid_weights=tuple(boundary_weights.values()),
        priors=convert_choices(term, choices, schedule),
        iteration_count=effort_factor * count_iterations(term, image, pixel_count),
        sqrt_offset=term.sqrt_offset,
        has_smooth_phase=model.has_smooth_phase,
        smoothing_std=select_smoothing(model, choices) if needs_smoothing else 0.0,
    )
    curve = path.curve * [term.weight_unit, 1]
    return Selection(settings, curve, _is_predictive(validator, trial))
