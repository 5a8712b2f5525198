"""Everyday repairs of photographs and signals, beside the simple tools for each."""

import numpy as np
import odl
import pytest
import pywt
import scipy.ndimage
import skimage.data
import skimage.restoration
import twins
from twins import assert_close, draw, psnr

import odl_circsense as cs

IMAGE = twins.photograph()
PSF = np.outer(*[[1, 6, 15, 20, 15, 6, 1]] * 2) / 4096


@pytest.mark.parametrize(
    "psf", [PSF, np.eye(7) / 7, np.tri(2, 4) / 3], ids=["round", "motion", "skew"]
)
def test_a_blur_that_does_not_wrap_around(psf):
    image, blurred = (x[8:-8, 8:-8] for x in (IMAGE, scipy.ndimage.convolve(IMAGE, psf)))
    blurred = (255 * blurred).round() / 255
    blur = cs.CirculantOperator.from_psf(twins.make_space(image.shape), psf)
    shapes = set()
    result = cs.reconstruct(blur, blurred, callback=lambda x: shapes.add(x.shape))
    assert psnr(result.x, image) > psnr(blurred, image) + 3
    assert result.x in blur.domain and shapes == {image.shape}
    again = cs.reconstruct(
        -2.0 * blur, -2 * blurred, init=result, transform=result.transform, data_weights=2.0
    )
    assert psnr(again.x, image) > psnr(blurred, image) + 3


def test_a_blurred_colour_photograph():
    whole = skimage.data.astronaut()[60:140, 180:260] / 255
    image, blurred = (x[8:-8, 8:-8] for x in (whole, scipy.ndimage.convolve(whole, PSF[..., None])))
    blur = cs.CirculantOperator.from_psf(odl.rn(image.shape), PSF)
    assert (
        psnr(cs.reconstruct(blur, (255 * blurred).round() / 255).x, image)
        > psnr(blurred, image) + 3
    )


@pytest.mark.parametrize("step", [(2, 1), (2, 2), (4, 4)])
def test_pixels_on_a_grid_match_biharmonic_interpolation(step):
    mask = np.zeros(IMAGE.shape, bool)
    mask[:: step[0], :: step[1]] = True
    x = cs.reconstruct(odl.MultiplyOperator(odl.rn(mask.shape).element(1.0 * mask)), mask * IMAGE).x
    assert psnr(x, IMAGE) > psnr(skimage.restoration.inpaint_biharmonic(IMAGE, ~mask), IMAGE) - 0.8


def test_a_bayer_mosaic_beats_bilinear_interpolation():
    image = skimage.data.astronaut()[60:140, 180:260] / 255
    mask = np.zeros(image.shape)
    mask[::2, ::2, 0] = mask[::2, 1::2, 1] = mask[1::2, ::2, 1] = mask[1::2, 1::2, 2] = 1
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    sums, counts = (scipy.ndimage.convolve(x, tent) for x in (mask * image, mask))
    x = cs.reconstruct(odl.MultiplyOperator(odl.rn(mask.shape).element(mask)), mask * image).x
    assert psnr(x, image) > psnr(np.where(mask, image, sums / counts), image) + 2


@pytest.mark.parametrize("level", [0.2, 0.6])
def test_strong_noise_keeps_the_brightness(level, rng):
    noisy = IMAGE + level * draw(rng, IMAGE.shape)
    x = cs.reconstruct(odl.IdentityOperator(odl.rn(IMAGE.shape)), noisy).x.asarray()
    assert_close(x.mean(), noisy.mean(), 0.02)
    assert (
        psnr(x, IMAGE) > psnr(skimage.restoration.denoise_tv_chambolle(noisy, level), IMAGE) - 1.2
    )


@pytest.mark.parametrize(
    ("name", "size", "seed", "min_psnr"),
    [("Bumps", 512, 0, 27), ("Doppler", 512, 0, 33), ("HeaviSine", 2048, 4, 42)],
)
def test_signals_on_a_line(name, size, seed, min_psnr):
    signal, sensing = (
        pywt.data.demo_signal(name, size),
        cs.random_sensing(odl.rn(size), 0.3, rng=seed),
    )
    assert psnr(cs.reconstruct(sensing, sensing(signal)).x, signal) > min_psnr
