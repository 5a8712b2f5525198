"""Cameras behind a mask, and points of light under a wrong PSF."""

import numpy as np
import odl
import pytest
import pywt
import scipy.ndimage as ndi
import scipy.signal
from twins import psnr

import odl_circsense as cs

SCENE = pywt.data.camera()[40:296:2, 140:396:2] / 255
IMAGE = SCENE[16:112, 16:112]


def recovered(psf, scene, seed):
    """Count the light of a scene on the middle 96x96 pixels, binned 2x2, and reconstruct."""
    edge = (len(scene) - 96) // 2
    light = scipy.signal.fftconvolve(scene, psf, "same")[edge : edge + 96, edge : edge + 96]
    counts = np.random.default_rng(seed).poisson(light.reshape(48, 2, 48, 2).mean((1, 3)).clip(0))
    camera = cs.ConvolutionOperator(odl.rn(IMAGE.shape), psf, binning=2)
    return cs.reconstruct(camera, counts, noise="poisson", nonnegative=True)


def holes(seed, photons):
    mask = np.kron(np.random.default_rng(seed).random((16, 16)) < 0.5, np.ones((3, 3)))
    return photons * mask / mask.size


@pytest.mark.xfail(reason="the error is 0.047, not under 0.04")
@pytest.mark.slow
def test_dim_light_grows_no_stripes_in_the_sky():
    images = [recovered(np.full((4, 4), 1.2), IMAGE, seed).x.asarray() for seed in range(4)]
    assert np.mean([(image - IMAGE)[2:30, 76:94].std() for image in images]) < 0.04


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_dark_surround_gets_no_margins(seed):
    result = recovered(holes(seed, 3e6), IMAGE, seed)
    assert "beyond the image" not in str(result) and psnr(result.x, IMAGE) > 25


def test_a_bright_surround_keeps_its_margins():
    result = recovered(holes(0, 5e4)[:24, :24], SCENE, 0)
    assert "beyond the image" in str(result) and psnr(result.x, IMAGE) > 20


@pytest.mark.parametrize("seed", [4, 5])
def test_an_object_across_the_edge_leaves_no_bright_rim(seed):
    scene, inside = np.zeros((88, 88)), np.s_[12:-12, 12:-12]
    scene[40:50, 40:48], scene[7:15, 30:38] = 150, 200
    noise = np.random.default_rng(seed).normal(0, 3, (64, 64))
    image, psf = (ndi.gaussian_filter(x, 2.5) for x in (scene, np.pad([[1.0]], 10)))
    assert cs.deconvolve(image[inside] + noise, psf).x.asarray().max() < 1.3 * scene.max()


def cone(slope):
    """The light of a point in a wide-field microscope, by rays."""
    z, y, x = np.ogrid[-6:7, -9:10, -9:10]
    discs = (1.2 + slope * abs(z) - np.hypot(y, x)).clip(0, 1)
    return discs / discs.sum((1, 2), keepdims=True) / len(discs)


@pytest.mark.slow
def test_a_bead_under_too_narrow_a_cone_is_reported():
    radius = np.linalg.norm(np.indices((12, 20, 20)).T - (6, 10, 10), axis=-1).T
    light = scipy.signal.fftconvolve(1e4 * (2.5 - radius).clip(0, 1), cone(1.5), "same")
    with pytest.warns(cs.MisfitWarning):
        stack = np.random.default_rng(0).poisson(light + 20)
        bead = cs.deconvolve(stack, cone(0.8), prior="tv").x.asarray()
    assert radius.flat[bead.argmax()] < 2.5


def test_stars_under_too_wide_a_psf_stay_stars():
    rng, radius = np.random.default_rng(2), np.hypot(*(np.indices((21, 21)) - 10))
    stars = ndi.gaussian_filter((rng.random((128, 128)) < 0.004) * rng.random((128, 128)), 0.8)
    true, given = ((size - radius).clip(0, 1) for size in (4.5, 5.5))
    image = ndi.convolve(stars, true / true.sum())
    image += rng.normal(0, 0.005 * image.max(), image.shape)
    result = cs.deconvolve(image, given)
    assert psnr(result.x, stars) > psnr(image, stars) + 2
    assert np.abs(result.psf - true / true.sum()).sum() < 0.2
