import numpy as np
import odl
import pytest
import scipy.optimize
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.learning import quadratic


def dense_optimum(psi, shape, real):
    """Minimise ``||Psi^H C^H C Psi - I||`` over the power spectrum by SciPy's NNLS."""
    size = len(psi)
    columns = []
    for k in range(size):
        power = np.zeros(shape)
        power.flat[k] = 1
        if real:
            power.flat[
                np.ravel_multi_index([-i for i in np.unravel_index(k, shape)], shape, "wrap")
            ] = 1
        sensed = twins.circulant_matrix(np.fft.ifftn(power)) @ psi
        columns.append((sensed.conj().T @ sensed).ravel())
    system, target = np.array(columns).T, np.eye(psi.shape[1]).ravel()
    return scipy.optimize.nnls(np.vstack([system.real, system.imag]), np.r_[target, 0 * target])[1]


@pytest.mark.parametrize(
    ("shape", "patch", "stride"),
    [((7, 9), (3, 4), None), ((11,), (4,), None), ((6, 4), (3, 4), None),
     ((3, 5, 3), (2, 2, 2), None), ((3, 4), (3, 4), None), ((7, 5), (3, 3), (2, 2))],
)  # fmt: skip
@pytest.mark.parametrize(("complex_", "real"), [(False, True), (True, False), (True, True)])
def test_reaches_the_optimum_of_the_dense_program(shape, patch, stride, complex_, real, rng):
    atoms = draw(rng, (7, *patch), complex_).cumsum(axis=1)
    space = twins.make_space(shape, "complex128" if complex_ else "float64")
    dictionary = cs.PatchDictionary(space, atoms, stride=stride)
    result = cs.learn_kernel(dictionary, random_fraction=0, real=real, rng=0)
    psi = twins.dictionary_matrix(shape, atoms, stride)
    error = cs.gram_error(twins.circulant_matrix(result.kernel) @ psi)
    assert error == pytest.approx(dense_optimum(psi, shape, real), rel=1e-7)
    assert_close(np.abs(np.fft.fftn(result.kernel)) ** 2, result.power, 1e-10)
    assert np.isrealobj(result.kernel) == real


@pytest.mark.parametrize("min_merged_windows", [1, np.inf], ids=["merged", "pairwise"])
@given(st.lists(st.integers(2, 7), min_size=1, max_size=3), st.booleans(), st.integers(0, 2**16))
def test_the_tiled_hessian_equals_the_dense_one(min_merged_windows, shape, complex_, seed):
    rng = np.random.default_rng(seed)
    atoms = draw(rng, (3, *(rng.integers(1, min(n, 3) + 1) for n in shape)), complex_)
    psi = twins.dictionary_matrix(shape, atoms)
    spectra = np.fft.ifftn(psi.T.reshape(-1, *shape), axes=range(1, len(shape) + 1), norm="ortho")
    spectra = spectra.reshape(len(spectra), -1)
    power = np.abs(np.fft.fftn(draw(rng, shape, complex_))) ** 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quadratic, "_MIN_MERGED_WINDOWS", min_merged_windows)
        program = quadratic.TiledQuadratic(cs.PatchDictionary(odl.cn(shape), atoms))
    expected = np.abs(spectra.T @ spectra.conj()) ** 2 @ power.ravel()
    assert_close(program.hessian(power).ravel(), expected, 1e-11)


@pytest.mark.parametrize("shape", [(83, 90), (1001,)])
def test_the_coarse_start_reaches_the_same_optimum_sooner(shape, rng):
    dictionary = cs.PatchDictionary(odl.rn(shape), draw(rng, (40, *[4] * len(shape))).cumsum(1))
    coarse_start, flat_start = (cs.learn_kernel(dictionary, init=init) for init in (None, 1.0))
    assert_close(coarse_start.power, flat_start.power, 1e-5)
    assert coarse_start.niter < flat_start.niter


def test_any_linear_operator_is_a_dictionary(rng):
    psi = draw(rng, (9, 14))
    operator = odl.MatrixOperator(psi, range=odl.rn(9, weighting=0.3))
    kernel = cs.learn_kernel(operator, random_fraction=0, rng=0).kernel
    error = cs.gram_error(twins.circulant_matrix(kernel) @ psi)
    assert error == pytest.approx(dense_optimum(psi, (9,), True), rel=1e-7)


def test_closed_form_is_the_least_squares_kernel(rng):
    psi = draw(rng, (7, 7), True)
    kernel = cs.learn_kernel(odl.MatrixOperator(psi), model="closed_form", random_fraction=0).kernel
    system = np.array([(twins.circulant_matrix(unit) @ psi).ravel() for unit in np.eye(7)]).T
    assert_close(kernel, np.linalg.lstsq(system, np.eye(7).ravel())[0], 1e-10)


@pytest.mark.parametrize("offset", [0, 30], ids=["zero-mean atoms", "raw atoms"])
@pytest.mark.slow
def test_the_default_mix_always_measures_the_mean(offset, rng):
    atoms = draw(rng, (40, 4, 4))
    dictionary = cs.PatchDictionary(
        odl.rn((8, 8)), atoms - atoms.mean((1, 2), keepdims=True) + offset
    )
    for seed in range(30):
        gains = np.abs(np.fft.fftn(cs.learn_kernel(dictionary, rng=seed).kernel))
        assert gains.min() > 0
        assert gains[0, 0] > 0.7 * np.sqrt(np.mean(gains**2))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_flat_mixture_is_a_convex_combination_of_powers(dtype, rng):
    dictionary = cs.PatchDictionary(twins.make_space((9, 8), dtype), draw(rng, (5, 4, 4)).cumsum(1))
    result = cs.learn_kernel(dictionary, random_fraction=0.3, mixture="flat", rng=0)
    assert result.kernel.dtype == dtype and result.power.min() == 0
    expected = 0.7 * result.power + 0.3 * result.power.mean()
    assert_close(np.abs(np.fft.fftn(result.kernel)) ** 2, expected)


def test_a_batch_shares_one_kernel(rng):
    atoms = draw(rng, (9, 2, 3))
    batched = cs.learn_kernel(cs.PatchDictionary(odl.rn((5, 7, 3)), atoms, axes=(0, 1)), rng=0)
    single = cs.learn_kernel(cs.PatchDictionary(odl.rn((5, 7)), atoms), rng=0)
    assert_close(batched.kernel, single.kernel)


def test_a_learned_toeplitz_kernel_whitens_better_than_a_random_one(rng):
    space = odl.rn(32)
    dictionary = cs.CirculantOperator.from_psf(space, 0.7 ** np.arange(9))
    learned = cs.learn_kernel(dictionary, toeplitz=True, random_fraction=0, rng=0).kernel

    def spread(kernel):
        values = np.linalg.svdvals(twins.matrix_of(cs.ToeplitzOperator(space, kernel) * dictionary))
        return np.sum(values**4) / np.sum(values**2) ** 2

    assert spread(learned) < 0.5 * spread(draw(rng, 63))


def test_warns_when_stopped_early_and_resumes(rng):
    dictionary = cs.PatchDictionary(odl.rn((9, 9)), draw(rng, (9, 4, 4)))
    with pytest.warns(cs.ConvergenceWarning, match="learn_kernel"):
        early = cs.learn_kernel(dictionary, maxiter=2)
    assert not early.converged
    finished = cs.learn_kernel(dictionary, init=early)
    assert cs.learn_kernel(dictionary, init=finished).niter == 1


@pytest.mark.parametrize(("side", "dtype"), [(64, float), (48, complex)])
def test_the_memory_limit_counts_scratch_space_and_complex_atoms(side, dtype):
    space = odl.tensor_space((2 * side, 2 * side), dtype=dtype)
    with pytest.raises(ValueError, match=r"smaller patches.*GB"):
        cs.learn_kernel(cs.PatchDictionary(space, np.ones((2, side, side), dtype)))
