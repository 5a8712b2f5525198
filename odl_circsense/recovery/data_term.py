"""The data term of a problem under a noise model, and its proximal map."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from ..noise.constants import CONSTANTS as NOISE_CONSTANTS
from ..noise.likelihood import GaussianLikelihood, Likelihood, PoissonLikelihood
from ..noise.precision import Precision
from ..noise.settings import NoiseSettings
from ..noise.stabilization import VarianceStabilizer
from ..solvers.conjugate_gradient import (
    LeastSquaresProblem,
    LinearMap,
    minimize_in_span,
    solve_least_squares,
)
from .constants import CONSTANTS
from .problem import Problem, clip_image


class DataState(NamedTuple):
    """The spectra of the last solution and of its difference from the proximal's argument."""

    solution: np.ndarray
    residual: np.ndarray
    correction: np.ndarray
    correction_projection: np.ndarray


def _build_gaussian_likelihood(problem: Problem, noise: NoiseSettings) -> tuple[Likelihood, float]:
    structure, whitening = problem.structure, None
    variances = (
        1 / problem.measurements.weights + noise.variance_floor * problem.relative_row_norms**2
    )
    if noise.channel_variances:
        variances = variances * np.array(noise.channel_variances)[structure.channel_labels]
    if noise.coil_correlation:
        lower = np.linalg.cholesky(np.array(noise.coil_correlation).view(complex))
        determinant_root = np.exp(np.log(lower.diagonal().real).mean())
        whitening = (np.linalg.inv(lower) * determinant_root).astype(np.complex64)
    variances = variances / np.abs(problem.data_units) ** 2
    scale = float(np.exp(np.log(variances).mean()))
    likelihood = GaussianLikelihood(
        problem.data,
        (variances / scale).clip(1e-12, 1e12).astype(np.float32),
        np.ones(len(variances), np.float32),
        whitening,
        structure.detector_layout,
        noise.detector_offset_variance,
        problem.base_structure.sensor_layout if noise.has_background_error else None,
    )
    return likelihood, scale


def _build_poisson_likelihood(
    problem: Problem, noise: NoiseSettings, stabilizer: VarianceStabilizer
) -> tuple[Likelihood, float]:
    counts_per_unit, weights = problem.data_units / noise.gain, problem.measurements.weights
    offset = problem.measurements.background + (noise.read_noise / noise.gain) ** 2
    counts = (counts_per_unit * problem.data + offset).clip(0)
    # This scale gives the Hessian in the stabilized variable a mean weight of one.
    mean_intensity = problem.data.sum() / (problem.structure.constant_response.sum() or np.inf)
    mean_variance = np.mean((counts + 1e-6) / (weights * counts_per_unit**2))
    scale = float(mean_variance / stabilizer.compute_squared_slope(mean_intensity))
    dark_counts = (
        (stabilizer.offset or mean_intensity)
        * counts_per_unit
        * problem.structure.constant_response
    )
    min_count = NOISE_CONSTANTS.min_count_fraction * float(np.abs(dark_counts).mean()) + 1e-6
    likelihood = PoissonLikelihood(
        problem.data,
        counts_per_unit.astype(np.float32),
        offset.astype(np.float32),
        weights.astype(np.float32),
        np.ones(len(counts), np.float32),
        scale,
        min_count,
    )
    return likelihood, scale


class DataTerm:
    """``scale`` times the negative log-likelihood, as a function of the stabilized image u.

    The image is ``stabilizer.decode_image(u)``, which is u itself without a ``sqrt_offset``.
    """

    def __init__(self, problem: Problem, noise: NoiseSettings, sqrt_offset: float | None) -> None:
        self.problem, self.noise, self.sqrt_offset = problem, noise, sqrt_offset
        self.stabilizer = VarianceStabilizer(sqrt_offset and sqrt_offset / problem.intensity_scale)
        if problem.poisson:
            self.likelihood, self.scale = _build_poisson_likelihood(problem, noise, self.stabilizer)
        else:
            self.likelihood, self.scale = _build_gaussian_likelihood(problem, noise)
        self.outlier_mask = np.zeros(len(problem.data), bool)
        self._training_mask = ~self.outlier_mask
        dtype = arrays.dtype_name(single=True, complex_=problem.structure.is_complex)
        self._bounds = [self.stabilizer.encode_image(b).astype(dtype) for b in problem.bounds]

    @property
    def weight_unit(self) -> float:
        """The caller's regularization weight that corresponds to a weight of one here."""
        return 1 / (self.scale * self.problem.intensity_scale)

    def convert_variance(self, variance: float) -> float:
        """Return the caller's standard deviation at a data weight of one, for a variance here."""
        return math.sqrt(variance * self._variance_unit)

    @cached_property
    def _variance_unit(self) -> float:
        problem = self.problem
        if isinstance(self.likelihood, PoissonLikelihood):
            return (
                self.noise.gain**2
                * float(self.likelihood.counts.mean(dtype=float).clip(0))
                / self.scale
            )
        squared_units = np.abs(problem.data_units) ** 2 * problem.measurements.weights
        return float(np.mean(self.likelihood.variances * squared_units))

    def replace_likelihood(self, likelihood: Likelihood) -> Self:
        other = copy.copy(self)
        other.likelihood = likelihood
        return other

    def exclude_outliers(
        self, outlier_mask: np.ndarray, training_mask: np.ndarray | None = None
    ) -> Self:
        """Return the term that fits only the training set without the outliers."""
        training_mask = self._training_mask if training_mask is None else training_mask
        weights = (training_mask & ~outlier_mask).astype(np.float32)
        other = self.replace_likelihood(replace(self.likelihood, inlier_weights=weights))
        other.outlier_mask, other._training_mask = outlier_mask, training_mask
        return other

    def project_image(self, image: np.ndarray) -> np.ndarray:
        return clip_image(image, *self._bounds) if self.problem.is_bounded else image

    def predict_data(self, image: np.ndarray) -> np.ndarray:
        return self.problem.structure.apply(self.stabilizer.decode_image(image))

    def estimate_initial_image(self, order: int = 1) -> np.ndarray:
        """Return an image that fits the data roughly, with small derivatives of this ``order``."""
        structure = self.problem.structure
        if isinstance(self.likelihood, PoissonLikelihood):
            image = average_backprojection(
                self.problem, self.likelihood.data, self.likelihood.inlier_weights
            )
            return self.project_image(self.stabilizer.encode_image(image.clip(0)))
        precision, laplacian = self.likelihood.precision, structure.basis.laplacian
        power = structure.mean_power_gain * structure.basis.average_spectrum(1 / laplacian)
        damping = CONSTANTS.initial_smoothing * precision.mean_weight * power * laplacian**order
        spectrum = np.zeros(
            structure.basis.transform_image(
                np.zeros(structure.shape, "c8" if structure.is_complex else "f4")
            ).shape,
            "c8",
        )
        residual = self.likelihood.data
        # Holes and padding would take hundreds of steps unless they are filled coarse to fine.
        for factor in (1,) if structure.has_all_rows else (100, 10, 1):
            system = self._build_system(precision, residual, factor * damping)
            preconditioner = self._build_preconditioner(
                precision, structure.gram_spectrum, factor * damping
            )
            correction, residual = solve_least_squares(
                system, 0 * spectrum, residual, preconditioner, 1e-3, CONSTANTS.max_cg_iterations
            )
            spectrum += correction
        return self.project_image(np.ascontiguousarray(structure.basis.invert_spectrum(spectrum)))

    def choose_patch_start(self, tv_image: np.ndarray) -> np.ndarray:
        """Return the start of the other priors. Total variation makes isolated samples spikes."""
        structure = self.problem.structure
        is_sparse = structure.is_pixel_sampling and structure.sampling_ratio < 0.5
        return self.estimate_initial_image(order=2) if is_sparse else tv_image

    def _build_preconditioner(
        self, precision: Precision, gram_spectrum: np.ndarray, damping: Array
    ) -> LinearMap:
        """Return a circulant preconditioner, between diagonal ones for a weighted ray transform.

        The diagonal has the mean weight of the rays through each pixel (Fessler and Booth).
        """
        structure, basis = self.problem.structure, self.problem.structure.basis
        inverse = 1 / (precision.mean_weight * gram_spectrum + damping)
        if not (structure.detector_layout and self.likelihood.is_quadratic):
            return inverse.__mul__
        if precision.pixel_scales is None:
            roots = np.sqrt(precision.weights / precision.mean_weight)
            total, count = (
                structure.apply_transpose(part) for part in (roots, np.ones_like(roots))
            )
            floor = 1e-3 * np.abs(count).max()
            precision.pixel_scales = (np.abs(count) + floor) / (
                np.abs(total) + floor + 0.03 * np.abs(count)
            )
        scales = precision.pixel_scales

        def scale_pixels(spectrum: np.ndarray) -> np.ndarray:
            return basis.transform_image(scales * basis.invert_spectrum(spectrum))

        return lambda spectrum: scale_pixels(inverse * scale_pixels(spectrum))

    def _build_system(
        self,
        precision: Precision,
        data: np.ndarray,
        damping: object,
        slopes: np.ndarray | None = None,
    ) -> LeastSquaresProblem:
        """Return the problem for a correction's spectrum; ``slopes`` scale the columns."""
        structure, basis = self.problem.structure, self.problem.structure.basis
        if slopes is None:
            maps = structure.apply_to_spectrum, structure.transpose_to_spectrum
        else:
            maps = (
                lambda spectrum: structure.apply(slopes * basis.invert_spectrum(spectrum)),
                lambda data: basis.transform_image(slopes * structure.apply_transpose(data)),
            )
        return LeastSquaresProblem(*maps, precision.apply, data, damping)

    def apply_proximal(
        self,
        image: np.ndarray,
        state: DataState | None,
        damping: float,
        estimate: np.ndarray,
        tolerance: float | None = None,
    ) -> tuple[np.ndarray, DataState]:
        """Approach the minimizer of this term plus ``damping |u - image|^2 / 2``.

        A likelihood that is not quadratic gets one Gauss-Newton step from ``estimate``.
        """
        structure, basis = self.problem.structure, self.problem.structure.basis
        spectrum = basis.transform_image(image)
        if self.likelihood.is_quadratic:
            precision, residual = self.likelihood.linearize_loss(
                structure.apply_to_spectrum(spectrum)
            )
            system = self._build_system(precision, residual, damping)
        else:
            slopes = self.stabilizer.compute_slopes(estimate)
            precision, anchor_residual = self.likelihood.linearize_loss(self.predict_data(estimate))
            residual = anchor_residual + structure.apply(slopes * (estimate - image))
            system = self._build_system(precision, residual, damping, slopes)
            correction = state.correction if state else 0 * spectrum
            anchor = basis.transform_image(estimate)
            state = DataState(anchor, anchor_residual, correction, system.apply(correction))
        correction = np.zeros_like(spectrum)
        if state:  # The direction to the last solution makes inexact steps stable.
            directions = [
                (state.correction, state.correction_projection),
                (state.solution - spectrum, residual - state.residual),
            ]
            correction, residual = minimize_in_span(system, directions)
        preconditioner = self._build_preconditioner(
            precision, structure.floored_gram_spectrum, damping
        )
        limits = tolerance or structure.cg_tolerance, CONSTANTS.max_cg_iterations
        correction, residual = solve_least_squares(
            system, correction, residual, preconditioner, *limits
        )
        state = DataState(spectrum + correction, residual, correction, system.data - residual)
        return image + basis.invert_spectrum(correction), state


def average_backprojection(problem: Problem, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return at each pixel the constant that best matches ``values`` on the rays through it."""
    structure = problem.structure
    total, sensitivity = (
        structure.apply_transpose((weights * part).astype(np.float32))
        for part in (values, structure.constant_response)
    )
    # Pixels that are hardly measured get the median of the others.
    is_observed = sensitivity > 1e-3 * np.abs(sensitivity).max()
    if not is_observed.any():
        return np.zeros_like(total)
    image = total / np.where(is_observed, sensitivity, 1)
    return np.where(is_observed, image, np.median(image[is_observed]))


def estimate_sqrt_offset(problem: Problem, noise: NoiseSettings) -> float:
    """Return the intensity whose photon noise equals the noise in the darkest part of the image."""
    counts_per_unit = problem.data_units / noise.gain
    offset = problem.measurements.background + (noise.read_noise / noise.gain) ** 2
    image = average_backprojection(problem, problem.data + offset / counts_per_unit, np.ones(1))
    one_count = 1 / (np.abs(np.mean(counts_per_unit * problem.structure.constant_response)) + 1e-30)
    anscombe_offset = 3 / 8 * one_count
    offset = max(np.quantile(image, CONSTANTS.sqrt_offset_quantile), anscombe_offset)
    return float(problem.intensity_scale * offset)
