"""The choice of the grid and the noise model, with total variation as the prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from ..noise.settings import NoiseSettings
from ..priors.base import Prior
from ..selection.candidates import estimate_blend_weight, round_blend_weight
from ..selection.weight_search import Trial, WeightPath, search_weight
from ..structure.grid import ReconstructionGrid
from .constants import CONSTANTS
from .data_term import DataTerm
from .iteration import SolverState, get_prediction, has_converged, run_tv, start_solver, start_tv
from .outliers import find_outliers
from .prior_set import PriorSet
from .validation import Fitted, Validator

_MAX_TRIAL_ITERATIONS = 60
_MAX_SEARCH_STEPS = 16


@dataclass(frozen=True)
class Model:
    """A validated data term with its priors, of which the first is total variation."""

    validator: Validator
    prior_set: PriorSet
    update_progress: Callable[[], None]
    has_smooth_phase: bool = False

    @property
    def term(self) -> DataTerm:
        return self.validator.term

    @cached_property
    def priors(self) -> list[Prior]:
        return self.prior_set.build_priors(
            self.term.problem, has_smooth_phase=self.has_smooth_phase
        )

    def score_state(self, weight: float, state: SolverState) -> Trial:
        prediction = get_prediction(self.validator.training_term, state)
        return self.validator.score_prediction(weight, state, prediction)

    def compute_objective(self, trial: Trial) -> float:
        """Return the training loss plus the weighted total variation."""
        term, image = self.validator.training_term, trial.state.solver_state.image
        variation = term.problem.mapping.compute_gradient_norms(
            image, term.problem.structure.basis.axes
        ).sum(dtype=float)
        loss = term.likelihood.compute_loss(trial.state.prediction)
        return loss + trial.weight * variation

    def fit_tv(self, weight: float, start: Fitted) -> Trial:
        """Iterate until neither the image nor the validation loss changes much."""
        iterate = partial(
            run_tv,
            self.validator.training_term,
            self.priors[0],
            weights=[weight] * 2,
            update_progress=self.update_progress,
        )
        trial = self.score_state(weight, iterate(start.solver_state))
        for _ in range(_MAX_TRIAL_ITERATIONS // 2):
            previous, trial = trial, self.score_state(weight, iterate(trial.state.solver_state))
            change, _ = self.validator.split.compare_errors(previous.errors, trial.errors)
            images = previous.state.solver_state.image, trial.state.solver_state.image
            if change > -CONSTANTS.min_loss_reduction and has_converged(
                *images, CONSTANTS.trial_tolerance
            ):
                break
        return trial

    def restart_tv(self, source: Model, trial: Trial) -> Trial:
        """Fit this model at the weight of another model's trial, starting from its image."""
        old, new = source.term.problem.mapping, self.term.problem.mapping
        image = new.convert_image(trial.state.solver_state.image, old)
        weight = trial.weight * old.oversampling_factor / new.oversampling_factor
        return self.fit_tv(
            weight, trial.state._replace(solver_state=start_solver(self.priors[0], image))
        )

    def search_tv(self, first: Trial) -> WeightPath:
        return search_weight(self.fit_tv, first, self.validator.split, _MAX_SEARCH_STEPS)

    def change_term(
        self,
        grid: ReconstructionGrid | None = None,
        noise: NoiseSettings | None = None,
        outlier_mask: np.ndarray | None = None,
    ) -> Model:
        problem = self.term.problem.change_grid(grid or self.term.problem.grid)
        term = DataTerm(problem, noise or self.term.noise, self.term.sqrt_offset)
        return replace(self, validator=self.validator.change_term(term, outlier_mask))


class ModelSelection(NamedTuple):
    """The best model with its weight search, and the blend weight of each boundary."""

    model: Model
    path: WeightPath
    boundary_weights: dict[str | None, float]


def search_model(model: Model) -> ModelSelection:
    """Reject the outliers, and search the weight of total variation."""
    term, state, weight = start_tv(
        model.validator.training_term, model.priors[0], model.update_progress
    )
    validator = model.validator.change_term(model.term, term.outlier_mask)
    outlier_mask = validator.outlier_mask
    split = validator.split.exclude_measurements(outlier_mask)
    model = replace(model, validator=Validator(model.term, split, validator.min_std, outlier_mask))
    path = model.search_tv(model.score_state(weight, state))
    return ModelSelection(model, path, {term.problem.grid.boundary: 1.0})


def _refit_noise(selection: ModelSelection) -> ModelSelection:
    model, best = selection.model, selection.path.best
    validator, noise = model.validator, model.validator.estimate_noise(best)
    outlier_mask = find_outliers(validator.training_term, best.state.solver_state.admm, best.weight)
    is_changed = (outlier_mask != validator.outlier_mask)[validator.split.training_mask].any()
    if noise == model.term.noise and not is_changed:
        return selection
    refitted = model.change_term(noise=noise, outlier_mask=outlier_mask)
    return selection._replace(
        model=refitted, path=refitted.search_tv(refitted.restart_tv(model, best))
    )


def _measure_border_excess(model: Model, trial: Trial) -> float:
    """Return the border's excess brightness, relative to what a false zero boundary would cause."""
    problem, image = model.term.problem, trial.state.solver_state.image
    operator, axes = problem.structure.operator, problem.structure.basis.axes
    sensitivity = np.abs(operator.apply_transpose(np.ones(operator.target.shape, image.dtype)))
    gains = sensitivity.max(axes, keepdims=True) / sensitivity.clip(1e-6 * sensitivity.max())
    border_mask = gains > CONSTANTS.min_border_gain
    inner_mask = scipy.ndimage.maximum_filter(border_mask, 5, axes=axes) & ~border_mask
    if not inner_mask.any():
        return 0.0
    intensity = np.abs(model.term.stabilizer.decode_image(image) + problem.mean_intensity)
    ratio = intensity[border_mask].mean() / (intensity[inner_mask].mean() + 1e-30)
    return float((ratio - 1) / (gains[border_mask].mean() - 1)) / CONSTANTS.max_border_excess


def _estimate_boundary_weight(
    padded: Model, reference: Trial, candidate: Model, trial: Trial
) -> float:
    """Return the blend weight of an operator's own boundary against padding.

    Padding can imitate any boundary, so it predicts as well, but it pays for that in the penalty.
    A false bright border also lowers the penalty; it shows in the image or the validation loss.
    """
    problem, validator = padded.term.problem, padded.validator
    decrease = padded.compute_objective(reference) - candidate.compute_objective(trial)
    variance = validator.estimate_variance(reference.state.prediction)
    weight = decrease / (variance * problem.boundary_size * CONSTANTS.boundary_evidence + 1e-30)
    if reference.is_nearly_interpolating:  # A restart converges too slowly to be validated.
        return weight
    increase, standard_error = validator.split.compare_errors(reference.errors, trial.errors)
    excess = (increase - standard_error) * len(problem.data) / problem.boundary_size
    excess /= CONSTANTS.max_boundary_loss
    if not validator.is_thinned:  # Few of the held-out pixels lie on the border.
        excess = max(excess, _measure_border_excess(candidate, trial))
    return min(weight, 2 * (1 - excess))


def _compare_model(
    selection: ModelSelection, candidate: Model, default: float = 0.0
) -> ModelSelection:
    """Adopt ``candidate`` if its blend weight exceeds one half. Boundaries are blended too."""
    model, best = selection.model, selection.path.best
    trial = candidate.restart_tv(model, best)
    trial, reference = (
        candidate.fit_tv(trial.weight, trial.state),
        model.fit_tv(best.weight, best.state),
    )
    old, new = (item.term.problem.grid.boundary for item in (model, candidate))
    if old == "extended" != new:
        weight = _estimate_boundary_weight(model, reference, candidate, trial)
    else:
        errors = model.validator.standardize_residual(candidate.validator.compute_residual(trial))
        weight = estimate_blend_weight(model.validator.split, reference.errors, errors, default)
        # Each boundary costs a solve, and a blend of equally good ones gains nothing.
        weight = CONSTANTS.model_blend_slope * (weight - 0.5) + 0.5 * (old == new)
    if old != new:
        weight = round_blend_weight(weight)
        selection = selection._replace(boundary_weights={old: 1 - weight, new: weight})
    if weight > 0.5:
        selection = selection._replace(model=candidate, path=candidate.search_tv(trial))
    return selection


def select_model(model: Model, other_boundaries: tuple[str | None, ...]) -> ModelSelection:
    """Search the weight, and again after each change of the model that predicts better."""
    selection = _refit_noise(search_model(model))
    for _ in range(CONSTANTS.coil_refit_count * (model.term.problem.structure.coil_count > 1)):
        noise = selection.model.term.noise
        if noise.coil_correlation or np.ptp(np.log(noise.channel_variances or 1)) > 1.4:
            selection = _refit_noise(selection)
    structure, is_gaussian = model.term.problem.base_structure, not model.term.problem.poisson

    def try_noise(**changes: float) -> ModelSelection:
        noise = replace(selection.model.term.noise, **changes)  # type: ignore[arg-type]
        return _compare_model(selection, selection.model.change_term(noise=noise))

    def try_grid(default: float, **changes: object) -> ModelSelection:
        grid = replace(selection.model.term.problem.grid, **changes)  # type: ignore[arg-type]
        return _compare_model(selection, selection.model.change_term(grid), default)

    if structure.sensor_layout and is_gaussian:
        selection = try_noise(has_background_error=True)
    has_grid_evidence = structure.angular_coverage > 0.5
    for boundary in other_boundaries if has_grid_evidence else ():
        selection = try_grid(0.0, boundary=boundary)
        if selection.model.term.problem.grid.boundary == boundary == "extended":
            selection = _refit_noise(selection)  # Light from outside was taken for errors.
    for changes in structure.refinements if has_grid_evidence else ():
        selection = try_grid(CONSTANTS.refinement_blend_weight, **changes)
    if structure.default_grid.use_nominal_geometry:  # The back end may have simulated the data.
        selection = try_grid(0.0, use_nominal_geometry=False, oversampling_factor=1)
    if structure.detector_layout and is_gaussian:
        variance = selection.model.validator.estimate_offset_variance(selection.path.best)
        selection = try_noise(detector_offset_variance=variance) if variance else selection
    if structure.is_complex and not model.prior_set.is_exclusive:
        selection = _compare_model(
            selection,
            replace(selection.model, has_smooth_phase=True),
            CONSTANTS.refinement_blend_weight,
        )
    return selection
