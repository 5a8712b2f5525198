"""Data far from a typical photograph: few or very many photons, points, tones, a smooth phase."""

import numpy as np
import odl
import pytest
import scipy.ndimage as ndi
import skimage.data
import twins
from twins import draw, psnr

import odl_circsense as cs

SCENE = twins.photograph()
WINDOW = np.s_[24:72, 24:72]
IMAGE = SCENE[WINDOW]
SPACE = odl.rn(IMAGE.shape)


def build_gaussian_psf(std):
    return ndi.gaussian_filter(np.pad([[1.0]], 8), std)


PSF = build_gaussian_psf(1.3)


def test_each_channel_keeps_its_flux(rng):
    scene = np.dstack([SCENE, SCENE.T, SCENE[::-1]]) * [20, 1e3, 1e5]
    counts = rng.poisson(ndi.convolve(scene, PSF[..., None])[WINDOW])
    x = cs.deconvolve(counts, PSF, noise="poisson", prior="tv").x.asarray()
    np.testing.assert_allclose(x.sum((0, 1)), scene[WINDOW].sum((0, 1)), rtol=0.05)


def test_under_one_photon_a_pixel_gives_more_than_a_constant(rng):
    counts = rng.poisson(ndi.convolve(SCENE, PSF)[WINDOW])
    x = cs.deconvolve(counts, PSF, noise="poisson").x
    assert counts.mean() < 1
    assert psnr(x, IMAGE) > psnr(IMAGE.mean(), IMAGE) + 3


def test_a_bright_point_leaves_the_faint_scene_intact(rng):
    scene, far_mask = 100 * SCENE, np.hypot(*np.indices(IMAGE.shape) - 10) > 12
    images = []
    for flux in 0, 1e7:
        scene[34, 34] += flux
        counts = rng.poisson(ndi.convolve(scene, PSF)[WINDOW])
        images.append(cs.deconvolve(counts, PSF, noise="poisson").x.asarray())
    plain, bright = (psnr(image[far_mask], 100 * IMAGE[far_mask]) for image in images)
    assert bright > plain - 1.5
    assert images[1].sum() == pytest.approx(scene[WINDOW].sum(), rel=0.02)


def test_photons_from_beyond_the_frame_leave_no_bright_border(rng):
    scene = (skimage.data.hubble_deep_field()[300:412, 300:412, 1] / 11.4) ** 2
    psf, interior = build_gaussian_psf(1.8), np.s_[8:-8, 8:-8]
    counts = rng.poisson(ndi.convolve(scene, psf)[interior])
    x = cs.deconvolve(counts, psf, noise="poisson").x
    assert psnr(x, scene[interior]) > psnr(counts, scene[interior]) + 3


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_psf_gets_no_false_dark_boundary(seed):
    psf = build_gaussian_psf(0.6)
    data = np.random.default_rng(seed).normal(ndi.convolve(SCENE, psf), 0.02)[WINDOW]
    (image_settings,) = cs.deconvolve(data, psf, prior="tv").settings.images
    assert [grid.boundary for grid in image_settings.grids] == ["extended"]


def test_negative_counts_reveal_read_noise(rng):
    scene = 30 * SCENE * (SCENE > 0.3)
    data = rng.poisson(ndi.convolve(scene, PSF)[WINDOW]) + rng.normal(0, 3, IMAGE.shape)
    result = cs.deconvolve(data, PSF, noise="poisson")
    assert result.settings.images[0].noise.read_noise == pytest.approx(3, rel=0.25)
    assert psnr(result.x, scene[WINDOW]) > psnr(data, scene[WINDOW]) + 3


def test_point_sources_are_not_outliers(rng):
    scene, psf = IMAGE.copy(), build_gaussian_psf(0.6)
    scene[[10, 22, 40], [30, 8, 25]] += 8
    result = cs.deconvolve(ndi.convolve(scene, psf) + 0.01 * draw(rng, scene.shape), psf)
    assert not result.outliers.any()
    np.testing.assert_allclose(result.x.asarray()[scene > 5], scene[scene > 5], rtol=0.15)


def test_an_off_centre_peak_of_k_space_is_not_an_outlier(rng):
    image = IMAGE * np.exp(2j * np.pi * 9 / 48 * np.arange(48))
    scanner = cs.MaskedFourierTransform(odl.cn(image.shape), np.ones(image.shape, bool))
    result = cs.reconstruct(scanner, scanner(image).asarray() + 0.01 * draw(rng, (48**2,), True))
    assert not result.outliers.any() and psnr(result.x, image) > 35


def test_a_psf_that_is_too_wide_is_narrowed(rng):
    scene = twins.photograph(128)
    data = ndi.convolve(scene, build_gaussian_psf(1.5)) + 0.002 * draw(rng, scene.shape)
    result = cs.deconvolve(data, build_gaussian_psf(2.0), prior="tv")
    assert result.settings.psf_scale == pytest.approx(0.75, abs=0.08)
    assert psnr(result.x, scene) > psnr(data, scene) + 2
    assert result.x.asarray().sum() == pytest.approx(scene.sum(), rel=0.01)


def test_stated_noise_in_full_k_space_is_removed(rng):
    scanner = cs.MaskedFourierTransform(odl.cn(IMAGE.shape), np.ones(IMAGE.shape, bool))
    data = scanner(IMAGE).asarray() + 0.05 * draw(rng, scanner.range.shape, True)
    x = cs.reconstruct(scanner, data, noise=0.05 * 2**0.5).x
    assert psnr(x, IMAGE) > psnr(scanner.adjoint(data), IMAGE) + 3


def test_weak_stated_noise_leaves_fine_texture(rng):
    texture = ndi.gaussian_filter(draw(rng, IMAGE.shape), 0.7)
    data = texture + 0.1 * texture.std() * draw(rng, IMAGE.shape)
    x = cs.reconstruct(odl.IdentityOperator(SPACE), data, noise=0.1 * texture.std()).x
    assert psnr(x, texture) > psnr(data, texture) - 0.2


def test_partial_fourier_data_get_a_smooth_phase(rng):
    rows, columns = np.indices(IMAGE.shape) / 48
    image = IMAGE * np.exp(1j * (rows + columns**2))
    scanner = cs.MaskedFourierTransform(odl.cn(image.shape), rows < 0.625)
    data = scanner(image).asarray() + 0.003 * draw(rng, scanner.range.shape, True)
    result = cs.reconstruct(scanner, data)
    assert result.settings.images[0].has_smooth_phase
    assert psnr(result.x, image) > psnr(scanner.adjoint(data), image) + 6


def test_tones_are_recovered_from_a_third_of_their_samples(rng):
    signal = np.sin(np.outer([0.31, 0.9, 1.7], np.arange(2000))).sum(axis=0)
    indices = np.sort(rng.choice(2000, 660, replace=False))
    result = cs.reconstruct(odl.SamplingOperator(odl.rn(2000), indices), signal[indices])
    assert psnr(result.x, signal) > 30


@pytest.mark.parametrize("width", [1, 3, 6])
def test_a_narrow_image_is_no_worse_than_its_input(width, rng):
    window = np.s_[:, 40 : 40 + width]
    data = ndi.convolve(SCENE, PSF)[window] + 0.005 * draw(rng, (96, width))
    x = cs.deconvolve(data, PSF, axes=(0, 1)).x
    assert psnr(x, SCENE[window]) > psnr(data, SCENE[window])
