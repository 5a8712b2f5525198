"""The reconstruction of one image with given settings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..noise.estimation import compute_rms
from ..priors.base import Prior
from .constants import CONSTANTS
from .data_term import DataTerm
from .iteration import (
    SolverState,
    compute_image_scale,
    compute_relative_change,
    has_converged,
    reject_outliers,
    run_tv,
    start_solver,
    start_tv,
    step_solver,
)
from .prior_set import PriorSet
from .problem import Problem
from .settings import ImageSettings, PriorSettings

_MAX_TV_ITERATIONS = 200
_DRIFT_BLOCK_SIZE, _DRIFT_WINDOW = 16, 6  # pixels and iterations


def _converge_tv(
    term: DataTerm,
    prior: Prior,
    state: SolverState,
    weight: float,
    update_progress: Callable[[], None],
) -> SolverState:
    weights = [weight] * CONSTANTS.tv_iteration_count
    for _ in range(_MAX_TV_ITERATIONS // len(weights)):
        previous, state = state, run_tv(term, prior, state, weights, update_progress)
        if has_converged(previous.image, state.image, CONSTANTS.tv_tolerance):
            break
    return state


@dataclass
class _Component:
    """One prior on one grid. ``image`` is a running mean, which damps the oscillation of ADMM."""

    term: DataTerm
    prior: Prior
    blend_weight: float
    weight: float
    thresholds: list[float]
    state: SolverState
    image: np.ndarray
    estimate: np.ndarray
    changes: list[np.ndarray] = field(default_factory=list)

    def step(self, remaining_count: int) -> float:
        """Do one of ``remaining_count`` iterations, and return the relative change of ``image``.

        Unmeasured low frequencies converge only at a high threshold, which stays until they have.
        """
        threshold = self.thresholds[-1]
        previous_image, previous_estimate = self.image, self.state.admm.least_squares_estimate
        self.state = step_solver(self.term, self.prior, self.state, self.weight, threshold)
        self.image = (previous_image + self.state.image) / 2
        if len(self.thresholds) > 1 and (
            len(self.thresholds) >= remaining_count
            or self._compute_drift(previous_image) < CONSTANTS.max_drift
        ):
            self.thresholds.pop()
        self.estimate = (previous_estimate + self.state.admm.least_squares_estimate) / 2
        return compute_relative_change(previous_image, self.image)

    def _compute_drift(self, previous_image: np.ndarray) -> float:
        """Return the relative change of the image, averaged over blocks and iterations."""
        change = self.term.problem.mapping.reduce_image(self.image - previous_image)
        for axis in self.term.problem.structure.basis.axes:
            starts = np.arange(0, change.shape[axis], _DRIFT_BLOCK_SIZE)
            change = np.add.reduceat(change, starts, axis) / _DRIFT_BLOCK_SIZE
        self.changes = [*self.changes[1 - _DRIFT_WINDOW :], change]
        return compute_rms(np.mean(self.changes, axis=0)) / max(float(self.image.std()), 1e-6)

    def fit_exactly(self) -> None:
        """Fit noiseless data, unless that could amplify their rounding errors."""
        problem, estimate = self.term.problem, self.estimate
        damping = 1e-5 * problem.structure.eigenvalue_floor + 1e-12
        image = self.term.apply_proximal(estimate, None, damping, estimate, 1e-5)[0]
        is_stable = (
            len(problem.data) >= image.size or compute_relative_change(estimate, image) < 0.01
        )
        self.image = self.term.project_image(image if is_stable else estimate)


class ImageSolver:
    """The iterations whose blend is the image. Creating it solves with total variation."""

    def __init__(
        self,
        problem: Problem,
        settings: ImageSettings,
        prior_set: PriorSet,
        init: np.ndarray | None,
        update_progress: Callable[[], None],
    ) -> None:
        self._settings, self._prior_set, self._update_progress = (
            settings,
            prior_set,
            update_progress,
        )
        self._components: list[_Component] = []
        self.initial_weight = self._gain = 1.0
        self._has_init = init is not None
        for grid, grid_weight in zip(settings.grids, settings.grid_weights, strict=True):
            term = DataTerm(problem.change_grid(grid), settings.noise, settings.sqrt_offset)
            priors = prior_set.build_priors(
                term.problem, has_smooth_phase=settings.has_smooth_phase
            )
            term, state = self._solve_tv(term, priors[0], init)
            self._components += [
                self._start_component(term, priors, entry, state, grid_weight)
                for entry in settings.priors
                if entry.blend_weight
            ]
        self.main_term = max(self._components, key=lambda item: item.blend_weight).term
        self._active = self._components

    def _solve_tv(
        self, term: DataTerm, prior: Prior, init: np.ndarray | None
    ) -> tuple[DataTerm, SolverState]:
        """Reject outliers, lower the weight gradually to its final value, and converge."""
        weight, update = self._settings.priors[0].weight / term.weight_unit, self._update_progress
        plain_prior = self._prior_set.build_priors(term.problem, has_smooth_phase=False)[0]
        term, state, initial_weight = start_tv(term, plain_prior, update)
        self.initial_weight = initial_weight * term.weight_unit
        if init is not None:
            image = term.project_image(
                term.stabilizer.encode_image(term.problem.import_image(init))
            )
            return term, start_solver(prior, image)
        if weight < initial_weight:
            count = math.ceil(math.log(weight / initial_weight, CONSTANTS.continuation_factor))
            weights = np.geomspace(initial_weight, weight, count + 1)[1:].tolist()
            state = run_tv(term, plain_prior, state, weights, update)
            term, state = reject_outliers(term, plain_prior, state, weight, update)
        if self._settings.has_smooth_phase:
            state = start_solver(
                prior, _converge_tv(term, plain_prior, state, weight, update).image
            )
        if self._settings.priors[0].blend_weight:  # Otherwise it is only a starting point.
            state = _converge_tv(term, prior, state, weight, update)
        return term, state

    def _start_component(
        self,
        term: DataTerm,
        priors: list[Prior],
        entry: PriorSettings,
        state: SolverState,
        grid_weight: float,
    ) -> _Component:
        prior, image = self._prior_set.find_prior(priors, entry.name), state.image
        thresholds = [CONSTANTS.tv_threshold * max(compute_image_scale(image), 1e-3)]
        if prior is not priors[0]:
            count = self._settings.iteration_count
            schedule = np.geomspace(entry.threshold, entry.initial_threshold, count)
            thresholds = (schedule / term.problem.intensity_scale).tolist()
            image = image if self._has_init else term.choose_patch_start(image)
            state = start_solver(prior, image)
        weights = grid_weight * entry.blend_weight, entry.weight / term.weight_unit
        return _Component(term, prior, *weights, thresholds, state, image, image)

    @property
    def tolerance_scale(self) -> float:
        """A factor on the tolerance; at a high threshold, patch priors oscillate more."""
        ratios = (
            item.thresholds[0] / (CONSTANTS.min_threshold * compute_image_scale(item.image))
            for item in self._components
            if not item.prior.is_convex
        )
        return max(1.0, *ratios, 1.0)

    @property
    def is_scheduled(self) -> bool:
        """Whether a threshold is still above its final value."""
        return any(len(item.thresholds) > 1 for item in self._components)

    def step(self, remaining_count: int) -> float:
        """Do one of ``remaining_count`` iterations, and return the relative change of the image."""
        changes = [item.step(remaining_count) for item in self._active]
        total = sum(
            item.blend_weight * change for item, change in zip(self._active, changes, strict=True)
        )
        # Beside other priors, total variation stops once it has converged.
        self._active = [
            item
            for item, change in zip(self._active, changes, strict=True)
            if change > CONSTANTS.tv_tolerance / CONSTANTS.tv_iteration_count
            or not item.prior.is_convex
        ] or self._active
        return total

    def _decode_component(self, component: _Component) -> np.ndarray:
        image = component.term.stabilizer.decode_image(component.image)
        return self._prior_set.smooth_image(image, self._settings.smoothing_std)

    def finalize_prediction(self) -> np.ndarray:
        """Fit noiseless data exactly, and return the prediction in the units of `main_term`."""
        prediction = np.zeros_like(self.main_term.problem.data)
        for item in self._components:
            if self._settings.noise.std == 0 and not item.term.problem.poisson:
                item.fit_exactly()
            offset = self.main_term.problem.data - item.term.problem.data
            prediction += item.blend_weight * (
                item.term.problem.structure.apply(self._decode_component(item)) + offset
            )
        if self.main_term.problem.poisson and not self.main_term.problem.is_constant:
            # A penalty on the root of the intensity loses light; the total count restores it.
            weights = ~self.main_term.outlier_mask * self.main_term.problem.data_units
            flux, predicted_flux = (
                float(weights @ values) for values in (self.main_term.problem.data, prediction)
            )
            self._gain = float(np.clip(flux / (predicted_flux or 1.0), 1, 2))
        return self._gain * prediction

    def get_image(self) -> np.ndarray:
        """Return the blend in the caller's units."""
        blend = sum(
            item.blend_weight
            * item.term.problem.export_image(
                self._decode_component(item), self._prior_set.is_single
            )
            for item in self._components
        )
        return self.main_term.problem.clip_result(self._gain * np.asarray(blend))
