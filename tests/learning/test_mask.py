import itertools

import numpy as np
import odl
import pytest
import scipy.linalg
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import draw

import odl_circsense as cs
from odl_circsense.learning import mask as mask_module


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("shape", "count"), [((14,), 5), ((4, 4), 4), ((3, 5), 11)])
def test_is_within_a_percent_of_the_exhaustive_optimum(seed, shape, count):
    rng = np.random.default_rng(seed)
    complex_, size = bool(seed % 2), np.prod(shape)
    space = twins.make_space(shape, "complex128" if complex_ else "float64")
    kernel, atoms = draw(rng, shape, complex_) / size**0.5, draw(rng, (20, *shape), complex_) / 6
    sensed = twins.circulant_matrix(kernel) @ atoms.reshape(20, -1).T

    def error(rows):
        return np.linalg.norm(sensed[rows].conj().T @ sensed[rows] - np.eye(20))

    circulant, dictionary = cs.CirculantOperator(space, kernel), cs.PatchDictionary(space, atoms)
    result = cs.learn_mask(circulant, dictionary, count / size, rng=seed)
    best = min(error(list(rows)) for rows in itertools.combinations(range(size), count))
    start = error(cs.random_mask(shape, count / size, rng=seed).ravel())
    assert result.mask.shape == shape and result.mask.sum() == count
    assert error(result.mask.ravel()) == pytest.approx(result.history[-1])
    assert result.history[-1] - best <= 0.01 * (start - best) + 1e-12
    assert result.history[0] <= start + 1e-12


@pytest.fixture(scope="module")
def photograph_atoms():
    patches = cs.sample_patches(twins.training_images(), 8, 2000, rng=0)
    return cs.learn_dictionary(patches, 128, 6, maxiter=5, rng=0).atoms


def learn_matrix_free(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mask_module, "_MAX_DENSE_SIZE", 0)
        return cs.learn_mask(*arguments, **options)


def compute_gram_error(sensed, mask):
    rows = sensed[mask.ravel()]
    return np.linalg.norm(rows.conj().T @ rows - np.eye(rows.shape[1]))


@pytest.mark.parametrize("tap_count", [4, 13, 20])
def test_the_dense_search_serves_a_pilot_of_any_length(tap_count, rng):
    pilot, atoms = draw(rng, tap_count, True) / 4, draw(rng, (7, 9), True) / 3
    sensed = scipy.linalg.convolution_matrix(pilot, 7, "valid" if tap_count > 7 else "full") @ atoms
    operator, size = cs.ToeplitzOperator(odl.cn(7), pilot), len(sensed)
    result = cs.learn_mask(operator, odl.MatrixOperator(atoms), 3 / size, rng=0)
    masks = (np.isin(range(size), rows) for rows in itertools.combinations(range(size), 3))
    assert compute_gram_error(sensed, result.mask) == pytest.approx(result.history[-1])
    assert result.history[-1] == pytest.approx(min(compute_gram_error(sensed, m) for m in masks))


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=3),
    st.sampled_from(["real", "complex", "real-linear"]),
    st.integers(0, 2**16),
)
def test_the_matrix_free_objective_is_exact_for_a_circulant_dictionary(shape, field, seed):
    rng, size = np.random.default_rng(seed), np.prod(shape)
    kernel, atom = (draw(rng, shape, field != "real") / size**0.5 for _ in range(2))
    dictionary = cs.CirculantOperator((odl.cn if field == "complex" else odl.rn)(shape), atom)
    start = cs.random_mask(shape, rng.integers(1, size + 1) / size, rng=rng)
    operator = cs.CirculantOperator(dictionary.range, kernel)
    result = learn_matrix_free(operator, dictionary, start.mean(), init=start, rng=rng)
    sensed = twins.circulant_matrix(kernel) @ twins.circulant_matrix(atom)
    assert result.converged and result.mask.sum() == start.sum()
    assert compute_gram_error(sensed, result.mask) == pytest.approx(result.history[-1])
    assert result.history[-1] <= compute_gram_error(sensed, start) + 1e-9


@pytest.mark.parametrize("kind", ["circulant", "toeplitz", "psf", "pilot"])
def test_the_matrix_free_search_attains_most_of_the_dense_gain(kind, photograph_atoms, rng):
    if kind == "pilot":
        operator = cs.ToeplitzOperator(odl.rn(300), draw(rng, 100) / 10)
        dictionary = odl.IdentityOperator(operator.domain)
        sensed = scipy.linalg.convolution_matrix(operator.kernel, 300)
    else:
        space = odl.rn((24, 30))
        dictionary = cs.PatchDictionary(space, photograph_atoms)
        kernel = cs.learn_kernel(dictionary, toeplitz=kind == "toeplitz", rng=0).kernel
        if kind == "psf":
            kernel = cs.CirculantOperator.from_psf(space, np.ones((3, 3)) / 4).kernel
        is_toeplitz = kind == "toeplitz"
        operator = (cs.ToeplitzOperator if is_toeplitz else cs.CirculantOperator)(space, kernel)
        matrix = (twins.toeplitz_matrix if is_toeplitz else twins.circulant_matrix)(kernel)
        sensed = matrix @ twins.dictionary_matrix(space.shape, photograph_atoms)
    dense, matrix_free = (
        compute_gram_error(sensed, learn(operator, dictionary, 0.25, rng=0).mask)
        for learn in (cs.learn_mask, learn_matrix_free)
    )
    random = compute_gram_error(sensed, cs.random_mask(operator.output_extent, 0.25, rng=0))
    assert random - matrix_free > 0.6 * (random - dense)


@pytest.mark.parametrize("width", [12, 1500], ids=["narrow", "wider than the stencil"])
def test_rows_of_a_long_blurred_signal_spread_evenly(width):
    space, psf = odl.rn(50_000), np.hanning(width) / np.linalg.norm(np.hanning(width))
    blur = cs.CirculantOperator.from_psf(space, psf)
    result = cs.learn_mask(blur, odl.IdentityOperator(space), 0.25, rng=0)
    learned, random = (
        blur(mask).asarray().var() for mask in (result.mask, cs.random_mask(50_000, 0.25, rng=0))
    )
    assert result.converged and (np.diff(result.history) <= 0).all()
    assert result.mask.sum() == 12_500 and learned < 0.1 * random


def test_learned_rows_recover_a_photograph_better_than_random_sensing(photograph_atoms):
    image = twins.photograph(72)
    dictionary = cs.PatchDictionary(odl.rn(image.shape), photograph_atoms)
    kernel = cs.learn_kernel(dictionary, mixture="flat", rng=0).kernel
    space = dictionary.range
    mask = cs.learn_mask(cs.CirculantOperator(space, kernel), dictionary, 0.25, rng=0).mask
    learned, random = (
        twins.psnr(cs.solve_l1(sensing, sensing(image), synthesis=dictionary, tol=0.01).x, image)
        for sensing in (
            cs.CirculantOperator(space, kernel, mask),
            cs.random_sensing(space, 0.25, rng=0),
        )
    )
    assert learned > random + 0.5
