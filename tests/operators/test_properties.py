"""Every operator equals its dense twin, for drawn shapes, dtypes, weightings, strides and masks."""

from functools import reduce

import numpy as np
import pytest
import scipy.fft
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, assert_equals_matrix, draw

import odl_circsense as cs
from odl_circsense.operators import convolution

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple)
spaces = st.builds(
    twins.make_space, shapes, st.sampled_from(twins.DTYPES), st.sampled_from(twins.WEIGHTINGS)
)
generators = st.integers(0, 2**16).map(np.random.default_rng)


def draw_mask(rng, shape, kind):
    size = np.prod(shape)
    rows = rng.permutation(size)[: rng.integers(1, size + 1)]
    if kind == "full":
        return None, np.arange(size)
    if kind == "indices" and size > 2:
        return rows, rows
    return np.isin(np.arange(size), rows).reshape(shape), np.sort(rows)


def draw_patches(rng, shape):
    patch = tuple(int(rng.integers(1, n + 1)) for n in shape)
    return patch, tuple(int(rng.integers(1, p + 1)) for p in patch) if rng.random() < 0.5 else None


@pytest.mark.parametrize("dense_entries", [0, 2**15], ids=["fft", "dense"])
@pytest.mark.parametrize("toeplitz", [False, True])
@given(
    spaces, generators, st.booleans(), st.sampled_from(["full", "bool", "indices"]), st.booleans()
)
def test_convolutions(dense_entries, toeplitz, space, rng, complex_, kind, normalize):
    taps = tuple(2 * n - 1 for n in space.shape) if toeplitz else space.shape
    kernel = draw(rng, taps, complex_)
    kernel += 2 * np.sign(kernel)  # no column near zero
    mask, rows = draw_mask(rng, space.shape, kind)
    matrix = (twins.toeplitz_matrix if toeplitz else twins.circulant_matrix)(kernel)[rows]
    if normalize:
        matrix = matrix / np.linalg.norm(matrix, axis=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_DENSE_ENTRIES", dense_entries)
        build = cs.ToeplitzOperator if toeplitz else cs.CirculantOperator
        operator = build(space, kernel, mask, normalize=normalize)
    assert_equals_matrix(operator, matrix, rng)


@given(spaces, generators, st.booleans(), st.booleans())
def test_circulant_inverse(space, rng, complex_, normalize):
    kernel = draw(rng, space.shape, complex_)
    kernel.flat[0] = 2 * np.abs(kernel).sum()
    order = rng.permutation(space.size) if space.size > 2 and rng.random() < 0.5 else None
    operator = cs.CirculantOperator(space, kernel, order, normalize=normalize)
    x = draw(rng, space.shape, space.is_complex)
    assert_close(operator.inverse(operator(x)), x, 1e-5)
    assert cs.adjoint_error(operator.inverse, rng=rng) < 1e-5
    assert operator.inverse.inverse is operator


@given(spaces, generators)
def test_dictionary(space, rng):
    patch, stride = draw_patches(rng, space.shape)
    atoms = draw(rng, (3, *patch), space.is_complex)
    matrix = twins.dictionary_matrix(space.shape, atoms, stride)
    assert_equals_matrix(cs.PatchDictionary(space, atoms, stride=stride), matrix, rng)


@given(spaces, generators, st.booleans())
def test_transform_and_its_inverse(space, rng, complex_):
    patch, stride = draw_patches(rng, space.shape)
    size = np.prod(patch)
    sparse = np.eye(size) + draw(rng, (size, size), complex_) * (rng.random((size, size)) < 0.3) / (
        4 * size
    )
    phi = reduce(np.kron, [scipy.fft.dct(np.eye(p), axis=0, norm="ortho") for p in patch])
    operator = cs.DoublySparseTransform(space, sparse, patch, stride=stride)
    matrix = twins.transform_matrix(space.shape, sparse @ phi, patch, stride)
    assert_equals_matrix(operator, matrix, rng)
    x = draw(rng, space.shape, space.is_complex)
    assert_close(operator.inverse(operator(x)), x, 1e-5)
    assert cs.adjoint_error(operator.inverse, rng=rng) < 1e-5


@given(spaces, generators, st.sampled_from(["bool", "indices"]), st.integers(0, 2))
def test_fourier(space, rng, kind, n_coils):
    mask, rows = draw_mask(rng, space.shape, kind)
    coils = draw(rng, (n_coils, *space.shape), True) if n_coils else None
    axes = range(space.ndim)
    units = np.eye(space.size).reshape(-1, *space.shape)
    matrix = np.vstack(
        [
            np.array([twins.centred_dft(coil * unit).ravel()[rows] for unit in units]).T
            for coil in ([1] if coils is None else coils)
        ]
    )
    assert_equals_matrix(cs.MaskedFourierTransform(space, mask, coils, axes=axes), matrix, rng)


BATCHED = {
    "circulant": lambda space, rng, axes: cs.CirculantOperator(
        space, draw(rng, (15, 14)), rng.random((15, 14)) < 0.9, normalize=True, axes=axes
    ),
    "small circulant": lambda space, rng, axes: cs.CirculantOperator(
        space, draw(rng, (15, 14)), [9, 4, 7], axes=axes
    ),
    "toeplitz": lambda space, rng, axes: cs.ToeplitzOperator(
        space, draw(rng, (29, 27)), [9, 4, 7], axes=axes
    ),
    "dictionary": lambda space, rng, axes: (
        cs.PatchDictionary(space, draw(rng, (5, 4, 3)), axes=axes).adjoint
    ),
    "transform": lambda space, rng, axes: cs.DoublySparseTransform(
        space, draw(rng, (12, 12)), (4, 3), stride=2, axes=axes
    ),
    "fourier": lambda space, rng, axes: cs.MaskedFourierTransform(
        space, rng.random((15, 14)) < 0.5, axes=axes
    ),
}


@pytest.mark.parametrize("name", BATCHED)
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_batch_axes_act_plane_by_plane(name, order, rng):
    planes = draw(rng, (3, 15, 14))
    single = BATCHED[name](
        twins.make_space((15, 14), weighting="none"), np.random.default_rng(1), None
    )
    space = twins.make_space(planes.transpose(order).shape, weighting="none")
    batched = BATCHED[name](space, np.random.default_rng(1), (order.index(1), order.index(2)))
    assert_close(batched(planes.transpose(order)), [single(plane).asarray() for plane in planes])
    assert cs.adjoint_error(batched, rng=rng) < 1e-12
