"""K-SVD and coupled learning."""

import numpy as np
import odl
import pytest
import twins
from twins import assert_close, draw

import odl_circsense as cs


@pytest.fixture(scope="module")
def patches():
    return cs.sample_patches(twins.training_images(), (4, 4), 2000, rng=0)


def residuals(patches, atoms, sparsity):
    return patches.reshape(len(patches), -1) - cs.omp(patches, atoms, sparsity) @ atoms.reshape(
        len(atoms), -1
    )


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.slow
def test_finds_planted_atoms(complex_, rng):
    planted = draw(rng, (24, 16), complex_)
    planted /= np.linalg.norm(planted, axis=1, keepdims=True)
    codes = draw(rng, (2000, 24), complex_) * (rng.random((2000, 24)).argsort() < 2)
    atoms = cs.learn_dictionary(codes @ planted, 24, 2, rng=0).atoms
    assert (np.abs(planted.conj() @ atoms.T).max(axis=1) > 0.99).sum() >= 21


def test_history_is_the_error_of_the_atoms(patches):
    result = cs.learn_dictionary(patches, 32, 3, rng=0)
    assert result.converged and len(result.history) == result.niter
    assert result.history[-1] < 0.95 * result.history[0]
    rmse = np.sqrt(np.mean(residuals(patches, result.atoms, 3) ** 2))
    assert rmse == pytest.approx(result.history[-1], rel=0.01)


def test_unused_and_duplicate_atoms_are_replaced(patches):
    atoms = cs.learn_dictionary(patches, 12, 2, init=np.ones((12, 4, 4)), rng=0).atoms.reshape(
        12, -1
    )
    assert cs.mutual_coherence(atoms.T) < 0.99
    assert np.bincount(cs.omp(patches, atoms, 2).indices, minlength=12).all()


@pytest.mark.parametrize(
    "patches", [np.zeros((9, 3, 3)), np.ones((9, 3, 3)), np.eye(9)[:2].reshape(2, 3, 3)]
)
def test_degenerate_patches_give_unit_atoms(patches):
    for result in cs.learn_dictionary(patches, 20, 3), cs.learn_coupled(patches, 20, 3, 0.5):
        assert_close(np.linalg.norm(result.atoms, axis=(1, 2)), np.ones(20))


def test_resuming_continues_the_run(patches):
    whole = cs.learn_dictionary(patches, 16, 2, maxiter=6, rng=0)
    half = cs.learn_dictionary(patches, 16, 2, maxiter=3, rng=0)
    assert_close(cs.learn_dictionary(patches, 16, 2, init=half, maxiter=3).atoms, whole.atoms, 1e-4)


@pytest.mark.parametrize("shape", [(4, 4), (16,)])
@pytest.mark.parametrize("real", [True, False])
def test_coupling_lowers_the_joint_objective(patches, shape, real):
    patches = patches.reshape(-1, *shape)
    plain = cs.learn_dictionary(patches, 32, 3, rng=0)
    coupled = cs.learn_coupled(patches, 32, 3, 0.375, init=plain, real=real, rng=0)
    assert coupled.converged and np.iscomplexobj(coupled.kernel) != real
    phi = twins.matrix_of(
        cs.CirculantOperator(odl.rn(shape), coupled.kernel, coupled.mask, normalize=True)
    )
    stack = np.vstack([np.eye(16) / np.sqrt(32), phi.real, phi.imag])

    def objective(atoms):
        errors = residuals(patches.reshape(-1, 16) @ stack.T, atoms.reshape(32, 16) @ stack.T, 3)
        return np.sqrt(np.sum(errors**2) / patches.size)

    assert objective(coupled.atoms) < 0.95 * objective(plain.atoms)
    assert objective(coupled.atoms) == pytest.approx(coupled.history[-1], rel=0.03)


def test_every_atom_of_one_sparse_patches_is_found(rng):
    atoms = rng.standard_normal((50, 20))
    patches = atoms[rng.integers(50, size=1500)] * rng.standard_normal((1500, 1))
    assert cs.learn_dictionary(patches, 50, 1, rng=0).history[-1] < 1e-12
