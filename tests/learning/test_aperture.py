import numpy as np
import pytest
import scipy.fft
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import assert_close

import odl_circsense as cs
from odl_circsense.core import spectra
from odl_circsense.learning.aperture_error import SensorError, WideError

IMAGES = twins.training_images()
GAIN, READ_NOISE = 3.0, 2.0


def falling_spectrum(shape):
    return 0.01 / (0.01 + spectra.frequency_radius(shape) ** 2)


def posterior_variance(matrix, covariance, read_noise):
    """For a scene whose mean is one."""
    precision = matrix.T / (matrix.sum(1) + read_noise**2) @ matrix + np.linalg.inv(covariance)
    return np.linalg.inv(precision).diagonal().mean()


@pytest.mark.parametrize("binning", [(1, 1), (2, 3)])
def test_the_closed_form_equals_the_dense_periodic_error(binning, rng):
    mask, spectrum = rng.random((4, 3)), falling_spectrum((8, 6))
    blur = twins.circulant_matrix(GAIN * np.pad(mask, [(0, 4), (0, 3)]))
    matrix = blur.reshape(8 // binning[0], binning[0], -1, binning[1], 48).mean((1, 3))
    covariance = twins.circulant_matrix(np.fft.ifft2(spectrum).real)
    expected = posterior_variance(matrix.reshape(-1, 48), covariance, READ_NOISE)
    assert WideError(spectrum, GAIN, READ_NOISE, binning)(mask) == pytest.approx(expected)


def test_a_basis_of_probes_gives_the_dense_error_and_its_gradient(rng):
    shape, mask, spectrum = (6, 4), rng.random((4, 5)), falling_spectrum((12, 8))
    cosines = np.kron(*(scipy.fft.dct(np.eye(n), axis=0, norm="ortho") for n in shape))
    covariance = cosines.T * spectrum[:6, :4].ravel() @ cosines

    def dense(mask):
        matrix = twins.camera_matrix(shape, GAIN * mask, (3, 2), (2, 2))
        return posterior_variance(matrix, covariance, READ_NOISE)

    error = SensorError(WideError(spectrum, GAIN, READ_NOISE, (2, 2)), shape)
    probes = np.eye(24, dtype="float32").reshape(-1, *shape)
    errors, gradients = zip(*(error.with_gradient(mask, z, 1e-4) for z in probes), strict=True)
    steps = 1e-5 * np.eye(mask.size).reshape(-1, *mask.shape)
    slopes = [(dense(mask + step) - dense(mask - step)) / 2e-5 for step in steps]
    assert sum(errors) == pytest.approx(dense(mask), rel=1e-4)
    assert_close(sum(gradients).ravel(), slopes, 1e-3)


@pytest.mark.parametrize("photons", [3e3, 1e5])
@pytest.mark.slow
def test_it_beats_random_masks_on_unseen_images(photons):
    """The judge is the best linear estimate for the covariance of tiles of another photograph."""
    shape = (16, 16)
    tiles = cs.sample_patches(twins.photograph(200), 16, 4000, rng=0).reshape(4000, -1)
    covariance = np.cov(tiles.T / tiles.mean())

    def decibels(mask):
        psf = photons * tiles.mean() * mask / mask.size
        matrix = twins.camera_matrix(shape, psf, (8, 8), (2, 2))
        return -10 * np.log10(posterior_variance(matrix, covariance, 1))

    def random(side, seed):
        return np.kron(cs.random_mask([16 // side] * 2, 0.5, rng=seed), np.ones((side, side)))

    options = {"photons": photons, "read_noise": 1, "binning": 2, "scene_shape": shape, "rng": 0}
    best = max(np.mean([decibels(random(side, seed)) for seed in range(3)]) for side in (1, 2, 4))
    half_open = cs.design_aperture(shape, IMAGES, open_fraction=0.5, **options)
    assert half_open.converged and half_open.open_fraction == 0.5
    assert decibels(half_open.mask) > best + 0.25
    assert decibels(cs.design_aperture(shape, IMAGES, **options).mask) > best + 0.25


@settings(max_examples=20)
@given(
    st.lists(st.tuples(*[st.integers(1, 3)] * 3, st.integers(0, 2)), min_size=1, max_size=2),
    st.none() | st.floats(0.01, 1),
)
def test_the_mask_can_be_built(sides, fraction):
    cells, feature, binning, spare = np.transpose(sides)
    shape = cells * feature + spare % feature
    result = cs.design_aperture(
        shape,
        IMAGES[0][:40, :40],
        photons=1e3,
        binning=binning,
        feature=feature,
        open_fraction=fraction,
        scene_shape=7,
        maxiter=5,
        rng=0,
    )
    assert result.mask.shape == tuple(shape) and result.mask.any()
    assert np.isin(result.mask, (0, 1)).all()
    for axis, side in enumerate(feature):
        edges = np.nonzero(np.diff(result.mask, axis=axis))[axis] + 1
        assert not (edges % side).any() and (edges <= shape[axis] - side).all()
    if fraction and not (spare % feature).any():
        assert abs(result.open_fraction - fraction) <= 1 / cells.prod()


def test_only_the_counts_matter_and_a_seed_repeats():
    seen = []
    options = {"open_fraction": 0.5, "scene_shape": 12, "maxiter": 20, "rng": 1}
    first = cs.design_aperture((8, 8), IMAGES[0], photons=1e4, callback=seen.append, **options)
    second = cs.design_aperture((8, 8), IMAGES[0] * 2.0**40, photons=1e4 / 2**40, **options)
    assert np.array_equal(first.mask, second.mask)
    assert_close(second.history / 2.0**80, first.history, 1e-3)
    assert len(seen) == first.niter and seen[0].shape == (8, 8)


def test_a_pinhole_is_a_whole_disc_that_shrinks_in_more_light():
    squares = np.sum((np.indices((21, 21)) - 10) ** 2, axis=0)
    areas = []
    for photons in 1e2, 1e3, 1e4:
        mask = cs.design_aperture((21, 21), IMAGES, photons=photons, maxiter=1, rng=0).mask
        assert np.array_equal(mask, squares <= squares[mask > 0].max())
        areas.append(mask.sum())
    assert areas[0] > areas[1] > areas[2]


def test_read_noise_opens_the_aperture():
    quiet, noisy = (
        cs.design_aperture((16, 16), IMAGES, photons=1e4, read_noise=noise, maxiter=30, rng=0)
        for noise in (0, 100)
    )
    assert noisy.open_fraction > 3 * quiet.open_fraction


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"photons": 0}, "photons must be in"),
        ({"read_noise": -1}, "read_noise must be in"),
        ({"open_fraction": 1.5}, "open_fraction must be in"),
        ({"feature": 9}, r"feature must fit.*\(8, 8\).*9"),
        ({"images": -IMAGES[0]}, "positive mean"),
        ({"images": 1j * IMAGES[0]}, "images must be real"),
        ({"images": np.ones((9, 9))}, "images must show some structure"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        cs.design_aperture((8, 8), **{"images": IMAGES, "photons": 1e4} | options)
