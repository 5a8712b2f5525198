"""The items of a batch, taken together, are the whole operator."""

import numpy as np
import odl
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, draw

import odl_circsense as cs


def draw_mask(rng, shape):
    mask = rng.random(shape) < 0.4
    mask.flat[rng.integers(mask.size)] = True
    return mask


def convolution_mask(rng, shape, extent):
    size = np.prod(extent)
    ordered = rng.permutation(size)[:3] if size > 3 else None
    return [None, ordered, draw_mask(rng, extent), draw_mask(rng, shape)][rng.integers(4)]


def circulant(space, extent, axes, rng):
    shape = space.shape if len(axes) < space.ndim else extent
    mask = convolution_mask(rng, shape, extent)
    return cs.CirculantOperator(space, draw(rng, extent, True), mask, axes=axes)


def draw_psf(rng, shape, axes):
    """One PSF for all items, or one for each."""
    if rng.random() < 0.4:
        return draw(rng, rng.integers(1, 6, len(axes)))
    sides = [rng.integers(1, 6) if a in axes else rng.choice([1, n]) for a, n in enumerate(shape)]
    return draw(rng, sides)


def blur(space, extent, axes, rng):
    psf = draw_psf(rng, space.shape, axes)
    return cs.CirculantOperator.from_psf(space, psf, draw_mask(rng, extent), axes=axes)


def toeplitz(space, extent, axes, rng):
    kernel = 1 + rng.random([2 * n - 1 for n in extent])
    return cs.ToeplitzOperator(space, kernel, draw_mask(rng, extent), normalize=True, axes=axes)


def camera(space, extent, axes, rng):
    bins, binning = rng.integers(1, 4, (2, len(axes)))
    psf = draw_psf(rng, space.shape, axes)
    return cs.ConvolutionOperator(
        space, psf, sensor_shape=bins * binning, binning=binning, axes=axes
    )


def draw_maps(rng, shape, extent):
    return [None, draw(rng, (2, *extent), True), draw(rng, (2, *shape))][rng.integers(3)]


def nonuniform(space, extent, axes, rng):
    maps = draw_maps(rng, space.shape, extent)
    frame_axes = [a for a in rng.permutation(space.ndim) if a not in axes and rng.random() < 0.4]
    points = draw(rng, (*(space.shape[axis] for axis in frame_axes), 3, 2, len(axes)))
    return cs.NonuniformFourierTransform(space, points, maps, axes=axes, frame_axes=frame_axes)


def fourier(space, extent, axes, rng):
    maps = draw_maps(rng, space.shape, extent)
    return cs.MaskedFourierTransform(space, draw_mask(rng, extent), maps, axes=axes)


@pytest.mark.parametrize("build", [circulant, blur, toeplitz, camera, fourier, nonuniform])
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 2**16))
def test_items_make_up_the_whole(build, shape, seed):
    rng = np.random.default_rng(seed)
    axes = rng.permutation(len(shape))[: rng.integers(1, len(shape))].tolist()
    space = twins.make_space(shape, rng.choice(twins.DTYPES))
    whole = build(space, tuple(shape[axis] for axis in axes), axes, rng)
    split = [axis for axis in whole.batch_axes if rng.random() < 0.7]
    x = draw(rng, shape, space.is_complex)
    data, items = whole(x).asarray().ravel(), list(whole.items(split[::-1]))
    for index, operator, places in items:
        assert type(operator) is type(whole)
        assert operator.domain == odl.tensor_space(x[index].shape, dtype=space.dtype_identifier)
        assert (getattr(operator, "psf", None) is None) == (getattr(whole, "psf", None) is None)
        assert_close(operator(x[index]), data[places], 1e-4)
    assert sorted(np.concatenate([item[2].ravel() for item in items])) == list(range(data.size))
    corners = [[index[axis] for axis in split] for index, _, _ in items]
    assert corners == sorted(corners)


def test_items_without_measurements_are_left_out():
    mask = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool)
    operator = cs.CirculantOperator(odl.rn((3, 3)), [1, 2, 3], mask)
    assert [places.tolist() for _, _, places in operator.items(0)] == [[0, 1], [2]]
    with pytest.raises(ValueError, match=r"batch axes \(0,\)"):
        operator.items([1])
