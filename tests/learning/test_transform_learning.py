import numpy as np
import odl
import pytest
import scipy.fft
import twins
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.learning.transform_update import TransformFit

IMAGE = twins.photograph(128)
TILES = IMAGE.reshape(32, 4, 32, 4).transpose(0, 2, 1, 3).reshape(-1, 4, 4)


@pytest.mark.parametrize(
    "options", [{}, {"method": "cg", "weight": 3, "step": 1e-3}, {"density": 1}, {"basis": "haar"}]
)
def test_beats_its_basis_and_reports_true_figures(options):
    result = cs.learn_transform(TILES, 3, **options)
    space, basis = odl.rn(IMAGE.shape), options.get("basis", "dct")
    learned, fixed = (
        cs.DoublySparseTransform(space, matrix, 4, basis=basis).approximate(IMAGE, 3).asarray()
        for matrix in (result.matrix, np.eye(16))
    )
    assert result.psnr == pytest.approx(-10 * np.log10(np.mean((learned - IMAGE) ** 2)))
    assert twins.psnr(learned, IMAGE) > twins.psnr(fixed, IMAGE) + 0.15
    energy = TILES.var(axis=(1, 2)).sum() * 16
    assert result.recovery_error == pytest.approx(np.sum((learned - IMAGE) ** 2) / energy)
    assert result.condition == pytest.approx(np.linalg.cond(result.matrix.toarray()))
    assert result.matrix.nnz <= options.get("density", 0.25) * 256


def test_one_round_of_the_papers_method_matches_a_plain_version():
    centred = TILES - TILES.mean(axis=(1, 2), keepdims=True)
    y = scipy.fft.dctn(centred + 0, axes=(1, 2), norm="ortho").reshape(-1, 16).T
    x = np.where(np.abs(y) >= np.sort(np.abs(y), axis=0)[-3], y, 0)
    x[:, (x != 0).sum(axis=0) > 3] = y[:, (x != 0).sum(axis=0) > 3] = 0  # leave out ties
    patches = scipy.fft.idctn(y.T.reshape(-1, 4, 4), axes=(1, 2), norm="ortho")
    matrix, direction, previous = np.eye(16), 0, 1
    for _ in range(30):
        gradient = 2 * (matrix @ y - x) @ y.T - 0.5 * np.linalg.inv(matrix).T + matrix
        direction, previous = (
            gradient + np.sum(gradient**2) / previous * direction,
            np.sum(gradient**2),
        )
        matrix = matrix - 1e-3 * direction
    result = cs.learn_transform(
        patches, 3, method="cg", weight=0.5, step=1e-3, density=1, maxiter=1
    )
    assert_close(result.matrix.toarray(), matrix, 1e-3)


@pytest.mark.parametrize("complex_", [False, True])
def test_the_closed_form_is_a_stationary_point(complex_, rng):
    y, x = draw(rng, (2, 6, 40), complex_)
    fit = TransformFit(y @ y.conj().T, x @ y.conj().T, 3.0)
    matrix = fit.dense_optimum()

    def objective(b):
        return np.linalg.norm(b @ y - x) ** 2 + 3 * (
            np.linalg.norm(b) ** 2 - np.linalg.slogdet(b)[1]
        )

    assert np.abs(fit.gradient(matrix)).max() < 1e-10
    assert all(
        objective(matrix + 1e-3 * draw(rng, (6, 6), complex_)) > objective(matrix)
        for _ in range(20)
    )


@pytest.mark.parametrize("method", ["projected", "cg"])
@pytest.mark.parametrize("density", [1 / 16, 0.1, 1])
@pytest.mark.parametrize(
    "patches", [np.zeros((5, 4, 4)), np.full((5, 4, 4), 0.3), TILES[500:502], TILES * (1 + 2j)]
)
def test_never_ends_singular(patches, density, method):
    result = cs.learn_transform(patches, 2, density=density, method=method, maxiter=20)
    assert result.condition < 1e3
    assert result.matrix.nnz <= round(density * 256)
    assert np.isfinite([result.sparsification_error, result.recovery_error]).all()


def test_resuming_does_not_start_over():
    first = cs.learn_transform(TILES, 3, maxiter=30)
    resumed = cs.learn_transform(TILES, 3, init=first, maxiter=2)
    assert resumed.history[0] == pytest.approx(first.sparsification_error, rel=1e-3)
