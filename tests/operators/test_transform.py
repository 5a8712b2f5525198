import numpy as np
import odl
import pytest
import pywt
import scipy.fft
import scipy.linalg
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs
from odl_circsense.operators import factored


def patch_matrix(patch, basis):
    size = np.prod(patch)
    return twins.matrix_of(
        cs.DoublySparseTransform(odl.rn(patch), np.eye(size), patch, basis=basis)
    )


@pytest.mark.parametrize("basis", ["dct", "hadamard", "haar", "db2", "sym4"])
@pytest.mark.parametrize("patch", [(8,), (4, 8), (2, 4, 2)])
def test_named_bases_are_orthonormal(basis, patch):
    phi = patch_matrix(patch, basis)
    assert_close(phi @ phi.T, np.eye(len(phi)), 1e-10)


def test_bases_match_their_libraries(rng):
    x = draw(rng, (8, 8))
    assert_close(patch_matrix((8, 8), "hadamard"), scipy.linalg.hadamard(64) / 8)
    expected = pywt.coeffs_to_array(pywt.wavedecn(x, "haar", "periodization"))[0]
    assert_close(patch_matrix((8, 8), "haar") @ x.ravel(), expected.ravel())
    own = np.linalg.qr(draw(rng, (6, 6), True))[0]
    assert_close(patch_matrix((2, 3), own), own)


def test_inverse_and_adjoint_differ_and_both_are_right(rng):
    transform = cs.DoublySparseTransform(
        odl.rn((4, 6)), np.eye(6) + 0.2 * draw(rng, (6, 6)), (2, 3)
    )
    matrix = twins.matrix_of(transform)
    assert_close(twins.matrix_of(transform.inverse), np.linalg.inv(matrix))
    assert_close(twins.matrix_of(transform.adjoint), matrix.T)
    assert not np.allclose(np.linalg.inv(matrix), matrix.T)


def test_approximation_keeps_the_largest_coefficients_and_the_means(rng):
    image = draw(rng, (8, 12)) + 50
    tiles = image.reshape(2, 4, 3, 4).transpose(0, 2, 1, 3)
    spectra = scipy.fft.dctn(tiles, axes=(2, 3), norm="ortho").reshape(6, 16)
    np.put_along_axis(spectra, np.argsort(-np.abs(spectra))[:, 4:], 0, 1)  # the mean and 3 more
    tiles = scipy.fft.idctn(spectra.reshape(2, 3, 4, 4), axes=(2, 3), norm="ortho")
    transform = cs.DoublySparseTransform(odl.rn(image.shape), np.eye(16), 4)
    assert_close(transform.approximate(image, 3), tiles.transpose(0, 2, 1, 3).reshape(8, 12))


def test_ties_do_not_let_more_coefficients_through():
    transform = cs.DoublySparseTransform(odl.rn(4), np.eye(4), 4, basis=np.eye(4))
    assert_close(transform.approximate([1, -1, 1, -1], 3), [1, -1, 1, 0])


def test_one_integer_is_a_patch_on_as_many_axes_as_the_matrix_needs():
    space = odl.rn((3, 6, 6))
    assert cs.DoublySparseTransform(space, np.eye(4), 2).patch_shape == (2, 2)
    assert cs.DoublySparseTransform(space, np.eye(8), np.int8(2)).patch_shape == (2, 2, 2)
    assert cs.DoublySparseTransform(space, np.eye(6), [2, 3]).patch_shape == (2, 3)


def test_a_singular_matrix_has_no_inverse():
    with pytest.raises(NotImplementedError, match="invertible"):
        cs.DoublySparseTransform(odl.rn(4), np.ones((2, 2)), 2).inverse(np.ones((2, 2)))


@pytest.mark.parametrize("basis", ["dct", "hadamard", "haar", "complex"])
@given(
    st.sampled_from([(8,), (4, 2), (2, 1, 4)]),
    st.sampled_from(twins.DTYPES),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_the_factored_product_equals_the_dense_matrix(basis, patch, dtype, complex_, seed):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(draw(rng, (8, 8), True))[0] if basis == "complex" else basis
    matrix = draw(rng, (8, 8), complex_) * (rng.random((8, 8)) < rng.uniform(0.3, 1))
    space, stride = twins.make_space(np.add(patch, 1).tolist(), dtype), (1,) * len(patch)
    expected = twins.transform_matrix(
        space.shape, matrix @ patch_matrix(patch, basis), patch, stride
    )
    with pytest.MonkeyPatch.context() as constants:
        constants.setattr(factored, "_ENTRY_COST", -np.inf)
        constants.setattr(factored, "_CHUNK_PATCHES", 3)
        constants.setattr(factored, "_MAX_DCT_MATRIX_SIZE", 3)
        transform = cs.DoublySparseTransform(space, matrix, patch, basis=basis, stride=1)
        twins.assert_equals_matrix(transform, expected, rng)
    assert transform._factored_rows is not None


@pytest.mark.parametrize(
    ("side", "density", "is_factored"), [(32, 0.02, True), (32, 0.5, False), (8, 0.02, False)]
)
def test_the_factored_product_is_chosen_by_size_and_density(side, density, is_factored, rng):
    matrix = np.eye(side**2) + (rng.random((side**2, side**2)) < density)
    transform = cs.DoublySparseTransform(odl.rn((side, side)), matrix, side)
    patch = draw(rng, (side, side))
    for operator, x in (transform, patch), (transform.without_means(), patch - patch.mean()):
        assert (operator._factored_rows is not None) == is_factored
        assert_close(
            operator(patch).asarray().ravel(), matrix @ scipy.fft.dctn(x, norm="ortho").ravel()
        )
