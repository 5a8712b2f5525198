"""The data step, total variation and ADMM, against dense solves, scikit-image and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import skimage.restoration
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import assert_close, draw

from odl_circsense.core.patches import PatchBufferLayout
from odl_circsense.noise.correlated import DetectorLayout, DetectorOffsetModel
from odl_circsense.noise.precision import Precision
from odl_circsense.priors.total_variation import TotalVariation
from odl_circsense.solvers.admm import AdmmParameters, AdmmState, step_admm
from odl_circsense.solvers.conjugate_gradient import (
    LeastSquaresProblem,
    minimize_in_span,
    solve_least_squares,
)


def build_tv(image, metric=None):
    axes, is_complex = tuple(range(image.ndim)), np.iscomplexobj(image)
    return TotalVariation(PatchBufferLayout(image.shape, axes, is_complex=is_complex), metric)


def denoise_by_tv(image, threshold, call_count=1, metric=None):
    image, state = image.astype("c8" if np.iscomplexobj(image) else "f4"), None
    for _ in range(call_count):
        denoised, state = build_tv(image, metric).denoise_image(image, threshold, state)
    return denoised


@settings(max_examples=25)
@given(st.booleans(), st.integers(0, 999), st.floats(0.01, 3))
def test_conjugate_gradients_equal_a_dense_solve(is_complex, seed, damping):
    rng = np.random.default_rng(seed)
    matrix, data = draw(rng, (30, 20), is_complex), draw(rng, (30,), is_complex)
    weights, adjoint = rng.uniform(0.2, 5, 30) * (rng.random(30) < 0.9), matrix.conj().T
    problem = LeastSquaresProblem(matrix.dot, adjoint.dot, weights.__mul__, data, damping)
    directions = [(vector, matrix @ vector) for vector in draw(rng, (2, 20), is_complex)]
    start = minimize_in_span(problem, directions)
    x, residual = solve_least_squares(problem, *start, rng.uniform(0.5, 2, 20).__mul__, 1e-14, 500)
    normal = adjoint * weights @ matrix + damping * np.eye(20)
    assert_close(x, np.linalg.solve(normal, adjoint * weights @ data), 1e-5)
    assert_close(residual, data - matrix @ x, 1e-10)


def test_shared_offsets_are_an_inverse_covariance(rng):
    weights, labels = np.repeat(rng.uniform(1, 3, 4), 60), np.arange(240) % 60
    apply_precision = Precision(
        weights, DetectorOffsetModel(DetectorLayout(labels, (60,)), weights, 0.4)
    ).apply
    covariance = np.diag(1 / weights) + 0.4 * np.equal.outer(labels, labels)
    rough = np.outer(draw(rng, (4,)), np.cos(np.pi * (np.arange(60) + 0.5) / 2)).ravel()
    assert_close(apply_precision(rough), np.linalg.solve(covariance, rough), 1e-3)
    assert_close(apply_precision(np.ones(240)), weights, 1e-5)


def test_offsets_leave_the_precision_symmetric_and_positive(rng):
    weights = rng.uniform(0, 3, 90) * (rng.random(90) < 0.7)
    apply_precision = Precision(
        weights, DetectorOffsetModel(DetectorLayout(np.arange(90) % 30, (6, 5)), weights, 50.0)
    ).apply
    matrix = np.array([apply_precision(row) for row in np.eye(90)])
    assert_close(matrix, matrix.T, 1e-5)
    assert np.linalg.eigvalsh(matrix).min() > -1e-5


@pytest.mark.parametrize("degrees", [0, 20, 45, 80, 110, 160])
def test_total_variation_with_a_metric_flattens_ramps_by_its_length(degrees):
    """On a ramp, the dual variable is the gradient of the metric's length of the slope."""
    along = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    metric, slope = 1.8 * np.outer(along, along) + 0.16 * np.eye(2), np.array([3.0, -2.0])
    ramp = np.tensordot(slope, np.indices((60, 60)) - 29.5, 1)
    removed = ramp - denoise_by_tv(ramp, 0.01, 20, metric)
    # For a norm R, <x - prox(x), x> is the threshold times R(x).
    length = np.sum(removed * ramp) / 0.01 / ramp.size
    assert length == pytest.approx(np.sqrt(slope @ metric @ slope), rel=0.05)


@pytest.mark.parametrize("shape", [(40,), (20, 17), (6, 9, 7)])
def test_total_variation_is_chambolles(shape, rng):
    image = draw(rng, shape)
    expected = skimage.restoration.denoise_tv_chambolle(image, 0.4, eps=1e-12, max_num_iter=4000)
    assert_close(denoise_by_tv(image, 0.4, 150), expected, 3e-3)


def test_total_variation_ignores_phase_and_couples_channels(rng):
    image, turn = draw(rng, (12, 9)), np.exp(0.7j)
    plain, turned = denoise_by_tv(image, 0.3), denoise_by_tv(turn * image, 0.3)
    assert_close(turned, turn * plain, 1e-5)
    assert_close(
        denoise_by_tv(image[..., None] * [0.6, 0.8], 0.3), plain[..., None] * [0.6, 0.8], 1e-5
    )


def test_admm_minimises_its_objective_within_bounds(rng):
    matrix = scipy.linalg.convolution_matrix([0.3, 0.8, 0.5], 24, "same")
    weights = rng.uniform(0.5, 2, 24)
    data = matrix @ twins.photograph()[40, :48:2] + 0.1 * draw(rng, (24,)) - 0.5
    slopes = np.diff(np.eye(24), axis=0)

    def objective(x, bound=None):
        penalty = np.abs(slopes @ x) if bound is None else bound
        return weights @ (matrix @ x - data) ** 2 / 2 + 0.05 * penalty.sum()

    best = scipy.optimize.minimize(
        lambda z: objective(z[:24], z[24:]),
        np.zeros(47),
        bounds=[(0, None)] * 47,
        constraints=scipy.optimize.LinearConstraint(
            np.block([[slopes, np.eye(23)], [-slopes, np.eye(23)]]), 0
        ),
        tol=1e-12,
    )
    start, normal = rng.random(24, np.float32), matrix.T * weights @ matrix + np.eye(24) / 6

    def fit_data(image, _):
        return np.linalg.solve(normal, matrix.T * weights @ data + image / 6).astype("f4"), None

    def denoise_image(image, dual):
        denoised, dual = build_tv(start).denoise_image(image, 6 * 0.05, dual)
        return denoised.clip(0), dual

    state = AdmmState(start, start, start, 0 * start)
    for _ in range(300):
        state = step_admm(state, fit_data, denoise_image, AdmmParameters(relaxation=1.6))
    assert (best.x[:24] < 1e-9).any()
    assert objective(state.denoised) == pytest.approx(best.fun, rel=1e-3)
