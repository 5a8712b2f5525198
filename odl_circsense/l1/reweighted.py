"""Reweighted l1 with a `LearnedPrior`, for one image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Shape
from ..core.shrinkage import clip_magnitude, clip_parts
from ..functionals.convex import Box
from ..operators.transform import DoublySparseTransform
from ..priors.learned import CONTRAST_FACTOR, LearnedPrior, compute_rms
from ..solvers.analysis_pdhg import AnalysisProblem, AnalysisState, run_analysis, start_analysis
from .data_model import DataModel


@dataclass(frozen=True)
class ReweightingConstants:
    interval: int = 4  # iterations between updates of the weights
    undamped_update_count: int = 12  # later updates have summable steps, so the weights converge
    scale_step: float = 0.15  # the primal step, over the scale of the rule
    initial_step: float = 0.7  # added to it at a cold start
    initial_step_decay: float = 0.7  # from one update to the next
    weight_step: float = 0.4  # and its part that is proportional to the regularization weight
    residual_fraction: float = 0.5
    max_quadrature_ratio: float = 8.0
    min_scale: float = 1e-6  # relative to the largest pixel
    min_weight: float = 1e-6  # relative to the scale


CONSTANTS = ReweightingConstants()
_WARM_AGE = 6.0
_ROUNDING_ERRORS = {True: 1e-6, False: 1e-14}  # relative, by whether the precision is single


def compute_step(scale: Array, weight: Array, age: float) -> Array:
    """Return the primal step for an objective that is divided by ``weight``.

    ``age`` counts the updates since a cold start. Far from the solution, the step is longer.
    """
    surplus = CONSTANTS.initial_step * CONSTANTS.initial_step_decay**age * (scale - weight)
    return CONSTANTS.scale_step * scale + CONSTANTS.weight_step * weight + surplus


def restore_residual(iterates: AnalysisState, weight: Array) -> Array:
    """Return the image from which the weights are computed: the iterate, plus part of a gradient
    step on the data term. In denoising, that lies between the iterate and the noisy image.
    """
    return iterates.image - (CONSTANTS.residual_fraction * weight) * iterates.data_gradient


def bound_squared_norm(matrix: np.ndarray, patch_shape: Shape, stride: Shape) -> float:
    """Return the squared norm of a patch transform on a periodic grid of four patch sides.

    The filters of the rows, aliased by the stride, give one small Gram matrix for each frequency.
    """
    counts = [4 * math.ceil(side / step) for side, step in zip(patch_shape, stride, strict=True)]
    grid = [count * step for count, step in zip(counts, stride, strict=True)]
    axes = range(1, len(grid) + 1)
    spectra = np.fft.fftn(matrix.reshape(-1, *patch_shape), grid, axes)
    spectra = spectra.reshape(-1, *(n for pair in zip(stride, counts, strict=True) for n in pair))
    spectra = spectra.transpose(*(2 * a for a in axes), *(2 * a - 1 for a in axes), 0)
    spectra = spectra.reshape(math.prod(counts), math.prod(stride), -1)
    return float(np.linalg.eigvalsh(spectra @ spectra.conj().mT).max() / math.prod(stride))


def split_by_phase(coefficients: Array, weights: Array, ndim: int) -> tuple[Array, Array]:
    """Return the phases of the patch means, and the weights in phase and in quadrature with them.

    Where the phase varies slowly, the parts in quadrature are small, and get higher weights.
    """
    xp, means = arrays.namespace(coefficients), arrays.detach(coefficients)[..., :1]
    means = means + (abs(means) < xp.finfo(weights.dtype).tiny)
    phases = means / abs(means)
    rotated, axes = arrays.detach(coefficients) * phases.conj(), tuple(range(-1 - ndim, -1))
    in_phase, quadrature = (
        xp.mean(abs(part), axis=axes, keepdims=True) + 1e-20
        for part in (rotated.real, rotated.imag)
    )
    ratios = (in_phase / quadrature).clip(1, CONSTANTS.max_quadrature_ratio)
    return phases, xp.stack([weights, weights * ratios], axis=-1)


class ReweightedState(NamedTuple):
    """The iterates of PDHG, the running mean of images that sets the weights, and their age."""

    iterates: AnalysisState
    reference: Array
    age: float


class ReweightedSolver:
    """Minimizes ``weight * sum(w |W x|) + data term`` while the prior updates w from x.

    Images and ``weight`` are in one unit, in which the values must be near one. ``data`` are
    converted for ``model``, and ``weight`` is divided by its squared gain. ``factors`` multiply w.
    """

    def __init__(
        self,
        prior: LearnedPrior,
        transform: DoublySparseTransform,
        model: DataModel,
        data: Array,
        box: Box | None = None,
    ) -> None:
        self._prior, self._transform, self._model = prior, transform, model
        squared_norm = bound_squared_norm(transform.rows.matrix, prior.patch_shape, prior.stride)
        # A last patch that is flush with the border adds to the coverage.
        regular_coverage = math.prod(
            math.ceil(side / step)
            for side, step in zip(prior.patch_shape, prior.stride, strict=True)
        )
        squared_norm *= max(transform.grid.coverage.max() / regular_coverage, 1.0)
        self._problem = AnalysisProblem(
            lambda x, transpose: (transform.apply_transpose if transpose else transform.apply)(x),
            float(squared_norm),
            model.apply,
            model.squared_norm,
            data,
            model.precision.like(data),
            model.relaxations,
        )
        if box is not None:
            self._problem = self._problem._replace(project_image=box.nearest)
        self.state: ReweightedState
        self.change = math.inf

    def start(self, image: Array | None = None) -> ReweightedState:
        """Return the state for a first image; by default a smooth one that fits the data."""
        age = 0.0 if image is None else _WARM_AGE
        if image is None:
            image = self._model.estimate_image(self._problem.data, self._transform.axes)
        image = self._problem.project_image(image)
        return ReweightedState(start_analysis(self._problem, image), image, age)

    def reset(
        self, state: ReweightedState, weight: float, factors: np.ndarray | None = None
    ) -> None:
        """Begin a solve from ``state``."""
        self.state, self._weight, self._iteration_count = state, float(weight), 0
        self._factors = arrays.Scaling(1.0 if factors is None else factors)
        self.change = math.inf

    def _update_weights(self) -> None:
        (iterates, reference, age), prior = self.state, self._prior
        update_index = self._iteration_count // CONSTANTS.interval
        fraction = min(CONSTANTS.undamped_update_count / (update_index + 1), 1.0) ** 2
        reference = arrays.combine(
            1 - fraction, reference, fraction, restore_residual(iterates, self._weight)
        )
        self.state = ReweightedState(iterates, reference, age + 1)
        coefficients = self._transform.apply(reference)
        magnitudes = abs(coefficients)
        # The scale of `compute_scale`, for noise with a variance of weight times scale.
        contrast = CONTRAST_FACTOR * compute_rms(magnitudes, prior.ndim)
        scales = self._weight / 2 + (self._weight**2 / 4 + contrast**2) ** 0.5
        scales = scales.clip(CONSTANTS.min_scale, None)
        magnitudes /= scales
        weights = self._factors(prior.apply_rule(magnitudes, (self._weight / scales) ** 0.5))
        self._clip_dual: Callable[[Array], Array] = partial(clip_magnitude, limit=weights)
        if arrays.is_complex(coefficients):
            phases, limits = split_by_phase(coefficients, weights, prior.ndim)
            self._clip_dual = partial(clip_parts, phases=phases, limits=limits)
        self.scale, self._previous_image = float(scales.mean()), iterates.image

    def step(self) -> None:
        """Do one iteration. `change` is the RMS change between two updates, over the scale."""
        if self._iteration_count % CONSTANTS.interval == 0:
            self._update_weights()
        weight = max(self._weight, CONSTANTS.min_weight * self.scale)
        problem = self._problem._replace(precision=self._problem.precision / weight)
        step = compute_step(self.scale, weight, self.state.age - 1)
        iterates = run_analysis(problem, self.state.iterates, self._clip_dual, step, 1)
        self.state = self.state._replace(iterates=iterates)
        self._iteration_count += 1
        if self._iteration_count % CONSTANTS.interval == 0:
            difference = arrays.norm(iterates.image - self._previous_image)
            rounding = _ROUNDING_ERRORS[arrays.is_single(iterates.image)] * arrays.norm(
                iterates.image
            )
            difference -= min(rounding, difference)
            self.change = difference / math.sqrt(self._transform.source.size) / self.scale
            if not math.isfinite(self.change):
                raise FloatingPointError("the iteration diverged; check with adjoint_error")
