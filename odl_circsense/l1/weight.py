"""The weight of an l1 problem, by the validation and the weight search of `reconstruct`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import arrays, checks
from ..core.arrays import Array
from ..core.iteration import Run
from ..core.patches import PatchBufferLayout
from ..functionals.convex import Box
from ..noise.estimation import compute_rms
from ..noise.poisson import Poisson, describe_noise
from ..operators.conditioning import ray_geometry, typical_gain
from ..priors.total_variation import TotalVariation
from ..recovery.data_term import DataTerm
from ..recovery.iteration import SolverState, reject_outliers, run_tv, start_tv
from ..recovery.measurements import build_measurements
from ..recovery.problem import UNBOUNDED, Problem
from ..recovery.select import estimate_min_std
from ..recovery.validation import Fitted, Validator, split_data
from ..selection.constants import CONSTANTS as SELECTION_CONSTANTS
from ..selection.weight_search import Trial, search_weight
from .cross_validation import adapt_weights, cross_validate_weight
from .model import Model
from .prior_solver import PriorSolver
from .solver import Solver

_TRIAL_TOL, _TRIAL_ITERATIONS, _MAX_SEARCH_STEPS = 0.02, 400, 16
_PRIOR_TRIAL_ITERATIONS, _COLD_PRIOR_TRIAL_ITERATIONS = 16, 40
_GROSS_OUTLIER_WEIGHT, _GROSS_OUTLIER_ITERATIONS = 10.0, 6
_RAY_WEIGHT_FACTOR = 3.0  # all views share the pixel grid's error, so validation rewards fitting it
_MIN_PRIOR_WEIGHT = 0.02  # over the scale of its rule, for an operator of unit gain
_PRIOR_NOISE_VALUE = 1.5  # of a learned penalty on white noise
_INITIAL_FOLD_WEIGHT = 0.02  # relative to the RMS of the back-projected data


class WeightSelection(NamedTuple):
    """The weights of the l1 norms and of the data, the data to fit, and the starting point."""

    weights: list[Any]
    data_weights: np.ndarray
    data: Array
    start: Array | None


def _distribute_weight(model: Model, weight: float) -> list[float]:
    """On white noise the l1 norms are equal, and their sum equals the image's weighted l1 norm."""
    if model.prior is not None:
        return [float(weight / _PRIOR_NOISE_VALUE)]
    total = weight * typical_gain(model.synthesis) / len(model.penalties)
    return [float(total / (penalty.noise_value or 1.0)) for penalty in model.penalties]


def _run_trial(
    model: Model,
    data: Array,
    data_weights: np.ndarray,
    box: Box | None,
    weights: list[float],
    previous: Any,
    *,
    reweights: bool,
) -> Solver | PriorSolver:
    """Solve roughly, from the solver of a neighbouring weight if there is one."""
    weight_arrays = list(map(np.array, weights))
    if model.prior is not None:
        prior_solver = PriorSolver(model, data, data_weights, box, None)
        if previous:
            prior_solver.follow(previous)
        iteration_count = _PRIOR_TRIAL_ITERATIONS if previous else _COLD_PRIOR_TRIAL_ITERATIONS
        prior_solver.solve(weight_arrays, Run("solve_l1", iteration_count, _TRIAL_TOL, None, False))
        return prior_solver
    solver = Solver(model, data, data_weights, box, None, exact=False)
    if previous:
        solver.follow(previous)
        if reweights:
            solver.reweight()
    # Factors from the smoother image of the last weight alone would favour low weights.
    run = Run("solve_l1", _TRIAL_ITERATIONS, _TRIAL_TOL, None, False)
    solver.solve(weight_arrays, run, int(reweights))
    return solver


class _L1Fitter:
    """Solves an l1 model for a data term, converting between its units and the caller's."""

    def __init__(
        self, model: Model, validator: Validator, data: Array, box: Box | None, *, reweights: bool
    ) -> None:
        self._model, self._validator, self._data, self._box = model, validator, data, box
        self._reweights, self._problem = reweights, validator.term.problem
        measurements = self._problem.measurements
        self._units = self._problem.data_units / validator.term.noise.gain
        self._min_weight = 0.0
        # Where the noise model adds nothing, the data keep the caller's weights.
        self._scale = np.exp(np.mean(np.log(measurements.weights * np.abs(self._units) ** 2)))

    def convert_weight(self, weight: float) -> list[float]:
        return _distribute_weight(self._model, weight * self._scale / self._problem.intensity_scale)

    def _scatter_values(self, values: np.ndarray) -> np.ndarray:
        layout, indices = self._model.data, self._problem.measurements.indices
        return arrays.spread(values, indices, layout.size).reshape(layout.shape)

    def compute_data_weights(self, term: DataTerm, prediction: np.ndarray) -> np.ndarray:
        return self._scatter_values(
            term.likelihood.compute_weights(prediction) * self._scale / np.abs(self._units) ** 2
        )

    def fit_weight(self, weight: float, start: Fitted) -> Trial:
        """Solve from the neighbouring trial, whose image sets the first reweighting."""
        term, indices = self._validator.training_term, self._problem.measurements.indices
        thinning_change = self._scatter_values(
            (term.likelihood.data - self._problem.data) * self._units
        )
        data = self._data + arrays.like(thinning_change, self._data)
        data_weights = self.compute_data_weights(term, start.prediction)
        arguments = self._box, self.convert_weight(weight), start.solver_state
        solver = _run_trial(self._model, data, data_weights, *arguments, reweights=self._reweights)
        residual = arrays.to_numpy(self._data - self._model.operator.apply(solver.solution))
        prediction = self._problem.data - arrays.cast(
            residual.ravel()[indices] / self._units, single=True
        )
        trial = self._validator.score_prediction(weight, solver, prediction)
        if (
            self._model.prior is not None
        ):  # The limit counts as interpolation, and nothing else does.
            ratio = max(trial.error_ratio, SELECTION_CONSTANTS.near_interpolation_ratio)
            return trial._replace(error_ratio=ratio * (weight > self._min_weight))
        if start.solver_state and all(map(self._is_saturated, (start.solver_state, solver))):
            return trial._replace(error_ratio=math.inf)  # underfitted, which ends an upward search
        return trial

    def choose_initial_weight(self, weight: float, start: Fitted) -> float:
        """Return ``weight``; or for a learned prior, a fraction of the scale of its rule.

        Validation cannot tell a prior's low weights apart, and the image degrades slowly there.
        So they have a lower limit, unless the stated noise is smaller still.
        """
        if self._model.prior is None:
            return weight
        data_weights = self.compute_data_weights(self._validator.training_term, start.prediction)
        solver = PriorSolver(self._model, self._data, data_weights, self._box, None)
        solver.solve([np.zeros(())], Run("solve_l1", 1, 1.0, None, False))
        scale, squared_gain = solver.get_scale()
        unit, min_weight = self.convert_weight(1.0)[0], _MIN_PRIOR_WEIGHT * scale * squared_gain
        if self._validator.min_std is not None and not self._problem.poisson:
            min_weight = np.clip(self._validator.min_std**2 / scale, min_weight / 100, min_weight)
        self._min_weight = min_weight / unit
        return (
            0.99 * SELECTION_CONSTANTS.weight_step * _MIN_PRIOR_WEIGHT * scale * squared_gain / unit
        )

    def _is_saturated(self, solver: Solver | PriorSolver) -> bool:
        """Tell whether all penalized unknowns are zero, so that higher weights change nothing."""
        penalty = self._model.penalties[0]
        return not (
            self._model.analysis or (penalty.magnitudes(solver.solution) * penalty.kept).any()
        )


def select_weights(
    model: Model,
    data: Array,
    data_weights: np.ndarray,
    noise: float | Poisson | None,
    box: Box | None,
    update_progress: Callable[[], None],
    *,
    reweights: bool,
) -> WeightSelection:
    """Select for each item of a batch separately, if all have enough data; else for the whole."""
    shape, axes = model.data.shape, model.batch_axes
    background = checks.nonnegative("background", getattr(noise, "background", 0.0), shape)
    given = [np.broadcast_to(a, shape) for a in (arrays.to_numpy(data), data_weights, background)]
    shifted_data = arrays.like(given[0] / getattr(noise, "gain", 1.0) - background, data)
    count = math.prod(model.image.shape[axis] for axis in axes)
    items = (
        list(model.items())
        if 1 < count <= model.data.size / SELECTION_CONSTANTS.min_measurement_count
        else []
    )
    measurement_counts = (np.count_nonzero(given[1].flat[indices]) for *_, indices in items)
    if len(items) < count or min(measurement_counts) < SELECTION_CONSTANTS.min_measurement_count:
        return _select_item_weights(
            model, shifted_data, given, noise, box, update_progress, reweights
        )

    sizes = [n if axis in axes else 1 for axis, n in enumerate(model.image.shape)]
    weights, fitted_weights = np.zeros((len(model.penalties), *sizes)), np.zeros(shape)
    start = np.zeros(model.unknowns.shape, complex if model.unknowns.is_complex else float)
    item_axes = axes if model.analysis else model.penalties[0].places(axes)
    for index, item, indices in items:
        item_data, *parts = (a.flat[indices] for a in (arrays.to_numpy(shifted_data), *given))
        bounds = box and model.select_bounds(box, index, item)
        selection = _select_item_weights(
            item, item_data, parts, noise, bounds, update_progress, reweights
        )
        for values, weight in zip(weights, selection.weights, strict=True):
            values[index] = weight
        fitted_weights.flat[indices] = selection.data_weights
        if selection.start is not None:
            position = tuple(index[axis] for axis in axes)
            np.moveaxis(start, item_axes, range(len(axes)))[position] = selection.start
    shaped = [
        weight.reshape([n if a in p.places(axes) else 1 for a, n in enumerate(p.shape)])
        for weight, p in zip(weights, model.penalties, strict=True)
    ]
    return WeightSelection(shaped, fitted_weights, shifted_data, arrays.like(start, shifted_data))


def _reject_outliers(
    term: DataTerm, prior: TotalVariation, update_progress: Callable[[], None], is_ray: bool
) -> tuple[DataTerm, SolverState, float]:
    """Like `start_tv`, after a pass at a higher weight for gross outliers that it would absorb."""
    first_result = _, state, weight = start_tv(term, prior, update_progress)
    weight *= _GROSS_OUTLIER_WEIGHT
    state = run_tv(term, prior, state, [weight] * _GROSS_OUTLIER_ITERATIONS, update_progress)
    term = reject_outliers(term, prior, state, weight, update_progress)[0]
    if term.outlier_mask.any():
        return start_tv(term, prior, update_progress)
    # Without gross outliers, rays that a smooth image contradicts are tangent to thin structures.
    return (term, *first_result[1:]) if is_ray else first_result


def _select_item_weights(
    model: Model,
    data: Array,
    given: list[np.ndarray],
    noise: float | Poisson | None,
    box: Box | None,
    update_progress: Callable[[], None],
    reweights: bool,
) -> WeightSelection:
    """Search the weight, refit the noise model, and search again if that has changed.

    ``given`` holds the caller's data, their weights and their background.
    """
    measurements = build_measurements(model.forward, *given)
    problem = Problem(measurements, UNBOUNDED, noise if isinstance(noise, Poisson) else None)
    term = DataTerm(
        problem, describe_noise(noise, measurements.values, has_data_weights=True), None
    )
    split = split_data(term, use_thinning=bool(problem.poisson))
    if split is None:
        return _select_by_folds(model, data, given[1], noise, box, reweights)
    min_std = estimate_min_std(problem, noise if isinstance(noise, float) else None)
    validator = Validator(term, split, min_std, term.outlier_mask)
    structure = problem.structure
    prior = TotalVariation(
        PatchBufferLayout(structure.shape, structure.basis.axes, is_complex=structure.is_complex)
    )
    is_ray = ray_geometry(model.forward) is not None
    training_term, state, weight = _reject_outliers(
        validator.training_term, prior, update_progress, is_ray
    )
    validator, start = (
        validator.change_term(term, training_term.outlier_mask),
        Fitted(None, term.predict_data(state.image)),
    )
    for _ in range(2):
        fitter = _L1Fitter(model, validator, data, box, reweights=reweights)
        weight = fitter.choose_initial_weight(weight, start)
        path = search_weight(
            fitter.fit_weight, fitter.fit_weight(weight, start), split, _MAX_SEARCH_STEPS
        )
        weight, start, noise_settings = (
            path.best.weight,
            path.best.state,
            validator.estimate_noise(path.best),
        )
        if noise_settings == validator.term.noise:
            break
        validator = validator.change_term(DataTerm(problem, noise_settings, None))
    full_term = validator.term.exclude_outliers(validator.outlier_mask)
    weights = (
        fitter.convert_weight(path.weight * (_RAY_WEIGHT_FACTOR if is_ray else 1)),
        fitter.compute_data_weights(full_term, start.prediction),
    )
    return WeightSelection(*weights, data, start.solver_state.solution)


def _select_by_folds(
    model: Model,
    data: Array,
    data_weights: np.ndarray,
    noise: float | Poisson | None,
    box: Box | None,
    reweights: bool,
) -> WeightSelection:
    """Select by cross-validation, without fitting a noise model.

    A synthesis model that the caller does not reweight gets a weight for each unknown.
    """
    is_adaptive = not (model.analysis or reweights)
    reweights = reweights or is_adaptive
    values, data_weights = arrays.to_numpy(data), data_weights.astype(float)
    if isinstance(noise, Poisson):
        variances = values + noise.background + (noise.read_noise / noise.gain) ** 2
        data_weights, noise = data_weights / variances.clip(1), None

    def fit_fold(weight: float, fold_weights: np.ndarray, previous: Any) -> tuple[Any, Array]:
        weights = _distribute_weight(model, weight)
        solver = _run_trial(model, data, fold_weights, box, weights, previous, reweights=reweights)
        return solver, data - model.operator.apply(solver.solution)

    gradient = model.forward.apply_transpose(arrays.cast(values, single=False) * data_weights)
    weight = _INITIAL_FOLD_WEIGHT * (compute_rms(gradient) or 1.0)
    data_level = compute_rms(np.sqrt(data_weights) * values)
    weight, error = cross_validate_weight(fit_fold, data_weights, weight, data_level, noise)
    weights: list[Any] = _distribute_weight(model, weight)
    if is_adaptive:
        solution = fit_fold(weight, data_weights, None)[0].solution
        arguments = model, data, data_weights, box, solution, error if noise is None else noise
        weights = [adapt_weights(*arguments, is_noise_known=noise is not None)]
    return WeightSelection(weights, data_weights, data, None)
