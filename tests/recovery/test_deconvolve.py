"""`deconvolve` against images that SciPy has blurred, and other users of colour PSFs."""

import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import odl
import pytest
import pywt
import scipy.ndimage as ndi
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.color import gray2rgb, rgb2xyz, xyz2rgb

import odl_circsense as cs
from odl_circsense.applications import tiles
from odl_circsense.applications.jpeg import estimate_jpeg_noise
from odl_circsense.applications.psf import calibrate_psf
from odl_circsense.operators.kernel_axes import psf_axes

SCENE = pywt.data.camera()[80:208:2, 180:308:2].astype(float)
INSIDE = np.s_[12:-12, 12:-12]
TRUTH = SCENE[INSIDE]
HOOK = np.array([[3, 0, 0, 0], [2, 0, 0, 0], [1, 2, 2, 1], [0, 0, 0, 1]]) / 12
RADIUS = np.hypot(*(np.indices((21, 21)) - 10))
SHAPES = {
    "Gaussian": np.exp(-(RADIUS**2) / 4),
    "disc": (3 - RADIUS).clip(0, 1),
    "hook": np.pad(HOOK, (8, 9)),
    "long tails": (1 + RADIUS**2 / 2) ** -2.0,
}


def shot(scene, psf, noise=0.5):
    """The middle of a blurred scene, so that light comes from beyond the frame."""
    light = ndi.convolve(scene, psf / psf.sum())[INSIDE]
    return light + np.random.default_rng(0).normal(0, noise, light.shape)


def gain(result, image, truth=TRUTH):
    return cs.psnr(result.x, truth) - cs.psnr(image, truth)


def calibrated(psf):
    return calibrate_psf(psf, psf_axes(psf.shape, (64,) * psf.ndim, None))


@settings(max_examples=6)
@given(st.sampled_from(list(SHAPES)), st.sampled_from(["u1", ">u2", "f4"]), st.integers(0, 999))
def test_the_result_is_better_than_the_input(name, dtype, seed):
    rng = np.random.default_rng(seed)
    i, j = rng.integers(440, size=2)
    unit = {"u1": 1.0, ">u2": 257.0, "f4": 1e-6}[dtype]
    scene = unit * pywt.data.ascent()[i : i + 64, j : j + 64]
    psf = SHAPES[name] / SHAPES[name].max()
    image = shot(scene, psf, scene.max() * rng.uniform(0.002, 0.03))
    image = (image if dtype == "f4" else image.round().clip(0, np.iinfo(dtype).max)).astype(dtype)
    result = cs.deconvolve(image, 900 * psf + rng.normal(50, 2, psf.shape))
    assert result.x.dtype == ("float32" if dtype == "f4" else "float64")
    assert result.x.asarray().min() >= 0
    assert gain(result, image, scene[INSIDE]) > 0.5


def test_an_even_psf_has_the_centre_of_ndimage_and_any_unit():
    image = shot(SCENE, HOOK)
    image.flags.writeable = False
    result = cs.deconvolve(image, 1e6 * HOOK)
    assert gain(result, image) > 10
    scaled = cs.deconvolve(odl.rn(image.shape).element(1e-9 * image), HOOK.tolist())
    assert cs.psnr(1e9 * scaled.x, result.x) > 50


def test_each_colour_has_its_own_psf_and_keeps_its_brightness():
    scenes, psfs = [SCENE, SCENE / 2, 255 - SCENE], [HOOK, 5 * HOOK.T, 9 * HOOK[::-1]]
    image, truth = np.dstack(list(map(shot, scenes, psfs, strict=True))), np.dstack(scenes)[INSIDE]
    assert gain(cs.deconvolve(image, np.dstack(psfs), prior="tv"), image, truth) > 10


def test_overexposed_pixels_do_not_ring():
    scene = SCENE / 2
    scene[25:29, 30:34] = 600
    image = shot(scene, HOOK).round().clip(0, 255).astype("u1")
    far = ~ndi.binary_dilation(scene > 255)[INSIDE]
    errors = [
        (result.x.asarray() - scene[INSIDE])[far].std()
        for result in (
            cs.deconvolve(image, HOOK, prior="tv"),
            cs.deconvolve(image + 1e-6 * np.arange(1600).reshape(40, 40), HOOK, prior="tv"),
        )
    ]
    assert errors[0] < errors[1] / 2


def test_a_large_overexposed_area_is_never_darker_than_the_ceiling():
    scene = np.pad(SCENE / 2, ((60, 0), (60, 0)), constant_values=330)
    image = shot(scene, SHAPES["Gaussian"]).round().clip(0, 255).astype("u1")
    sky = cs.deconvolve(image, SHAPES["Gaussian"]).x.asarray()[:44, :44]
    assert sky.min() > 250 and sky.max() < 360


def test_white_paper_is_not_taken_for_overexposure():
    page = np.where(SCENE > 60, 255.0, 30.0)
    image = shot(page, HOOK, 2).round().clip(0, 255).astype("u1")
    result = cs.deconvolve(image, HOOK, prior="tv")
    assert np.mean(result.residual == 0) < 0.02
    assert gain(result, image, page[INSIDE]) > 10


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_image_stays(value):
    result = cs.deconvolve(np.full((16, 16), value, "u1"), HOOK)
    np.testing.assert_allclose(result.x.asarray(), value, atol=0.01)


def test_a_stack_of_counts_keeps_the_unit_of_the_camera(rng):
    stack = np.zeros((12, 16, 16))
    stack[4:8, 4:9, 6:12] = 800
    psf = np.einsum("i,j,k", [1, 2, 3, 2, 1], [1, 2, 1], [1, 2, 1]) / 144
    image = 4 * rng.poisson(ndi.convolve(stack, psf) / 4 + 5)
    result = cs.deconvolve(image, psf, noise=cs.Poisson(background=5, gain=4), prior="tv")
    assert result.x.asarray().sum() == pytest.approx(stack.sum(), rel=0.1)
    assert gain(result, image, stack) > 6


@pytest.mark.parametrize("factors", [(2, 2), (1, 2)])
def test_upscaling_beats_a_spline(factors):
    image = shot(SCENE, HOOK).reshape(-1, factors[0], 20, 2).mean((1, 3))
    spline = ndi.zoom(image, factors, mode="reflect", grid_mode=True)
    assert gain(cs.deconvolve(image, HOOK, upscale=factors, prior="tv"), spline) > 2


def test_a_psf_larger_than_the_image(rng):
    psf = 1.0 * (rng.random((49, 49)) < 0.02)
    scene = np.pad(SCENE[20:44, 20:44], 8)
    image = ndi.convolve(scene, psf / psf.sum(), mode="constant") + rng.normal(0, 0.05, (40, 40))
    assert cs.psnr(cs.deconvolve(image, psf, prior="tv").x, scene) > 35


def test_axes_weights_and_signed_images():
    scenes = SCENE - 100, 100 - SCENE.T
    image = np.stack([shot(scene, HOOK) for scene in scenes], axis=1)
    truth, holed = np.stack([scene[INSIDE] for scene in scenes], axis=1), image.copy()
    holed[5, 1, 7] = np.nan
    options = {"data_weights": np.isfinite(holed), "bounds": (-200, 200), "prior": "tv"}
    assert gain(cs.deconvolve(holed, HOOK, axes=(0, 2), **options), image, truth) > 10


def as_jpeg(image, quality):
    file = io.BytesIO()
    Image.fromarray(image.round().clip(0, 255).astype("u1")).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(("quality", "colour"), [(30, False), (80, False), (30, True), (60, True)])
def test_the_error_of_a_jpeg_file_is_found(quality, colour):
    image = pywt.data.ascent()[:101, :123].astype(float)
    image = np.dstack([image, 0.8 * image, 60 + image / 2]).round() if colour else image
    decoded = 1.0 * as_jpeg(image, quality)
    error = np.atleast_3d(decoded - image).mean(axis=2).std()
    assert 0.4 < estimate_jpeg_noise(decoded) / error < 1.5
    assert estimate_jpeg_noise(image) == estimate_jpeg_noise(255.0 * (image > 99)) == 0


def test_a_smooth_sky_shows_its_jpeg_file_by_the_blocks(rng):
    sky = 150 + ndi.gaussian_filter(rng.normal(0, 250, (96, 96, 3)), (14, 14, 0))
    assert estimate_jpeg_noise(1.0 * as_jpeg(sky, 80)) > 0 and estimate_jpeg_noise(sky.round()) == 0


@settings(max_examples=20)
@given(st.integers(0, 3), st.sampled_from([1, -1]), st.integers(0, 7), st.integers(0, 7))
def test_jpeg_noise_is_found_in_any_orientation_order_and_crop(turn_count, order, row, column):
    decoded = 1.0 * as_jpeg(skimage.data.coffee()[60:188, 200:328], 50)
    changed = np.rot90(decoded[row:, column:, ::order], turn_count)
    assert estimate_jpeg_noise(changed) == pytest.approx(estimate_jpeg_noise(decoded), rel=0.1)


def test_a_jpeg_divided_by_255_gives_the_same_image():
    image = as_jpeg(shot(SCENE, HOOK), 60)
    first, second = (cs.deconvolve(image / scale, HOOK, prior="tv") for scale in (1, 255))
    assert second.noise > 0 and cs.psnr(255 * second.x, first.x) > 50


@pytest.mark.parametrize("transfer", ["srgb", "linear"])
def test_validation_finds_the_transfer_function(transfer):
    scene, psf = 1.0 * pywt.data.camera()[100:204, 200:304], np.eye(9) / 9
    if transfer == "srgb":  # scikit-image has the curve within its conversion to CIE XYZ
        light = ndi.convolve(rgb2xyz(gray2rgb(scene / 255)), psf[..., None])
        blurred = 255 * xyz2rgb(light)[..., 1]
    else:
        blurred = ndi.convolve(scene, psf)
    image = blurred[INSIDE].round().astype("u1")
    result = cs.deconvolve(image, psf, prior="tv")
    other = cs.deconvolve(
        image, psf, prior="tv", transfer="linear" if transfer == "srgb" else "srgb"
    )
    assert result.settings.transfer == transfer
    assert cs.psnr(result.x, scene[INSIDE]) > cs.psnr(other.x, scene[INSIDE]) + 2
    assert cs.psnr(cs.deconvolve(image, psf, settings=result.settings).x, result.x) > 60


def test_bounds_and_callbacks_are_in_the_encoded_unit():
    iterates, options = [], {"transfer": "srgb", "bounds": (40, 150), "prior": "tv"}
    image = shot(SCENE.clip(40, 150), HOOK).round()
    x = cs.deconvolve(image, HOOK, callback=iterates.append, **options).x.asarray()
    assert [x.min(), x.max()] == pytest.approx([40, 150])
    assert cs.psnr(iterates[-1], x) > 35


def test_a_problem_that_exceeds_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"needs about \d+.\d GB.*bin or crop"):
        cs.deconvolve(np.ones((40, 40, 40)), np.ones((30, 30, 30)), upscale=2000)


def test_the_blocks_of_a_jpeg_file_are_not_sharpened():
    scene = ndi.gaussian_filter(pywt.data.camera()[:120, 200:320] / 3, 1)
    image = as_jpeg(shot(scene, SHAPES["Gaussian"]), 80)
    assert gain(cs.deconvolve(image, SHAPES["Gaussian"], prior="tv"), image, scene[INSIDE]) > 0


@pytest.mark.parametrize(
    "psf",
    [
        *SHAPES.values(),
        np.ones((9, 9)),
        np.exp(-(RADIUS**2) / 200),
        np.random.default_rng(0).random((15, 15)),
        np.random.default_rng(0).random((15, 15)).round(),
        np.sinc(np.linspace(-9, 9, 99)),
        np.array([1.0]),
    ],
)
def test_a_clean_psf_is_only_normalised(psf):
    np.testing.assert_allclose(calibrated(psf), psf / psf.sum(), atol=1e-8)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("name", ["Gaussian", "disc", "hook"])
def test_dark_level_and_noise_are_removed(name, noise, rng):
    psf = SHAPES[name]
    picture = 1000 * psf / psf.max() + rng.normal(100, noise, psf.shape)
    assert np.abs(calibrated(picture) - psf / psf.sum()).sum() < 1e-4 + 0.015 * noise


@pytest.mark.parametrize(
    ("image", "psf", "options", "message"),
    [
        (TRUTH, np.zeros((3, 3)), {}, "psf must have a positive sum"),
        (TRUTH, [[1, -1]], {}, "psf must have a positive sum"),
        (TRUTH, np.ones((3, 3, 3)), {}, "psf must have at most 2 axes"),
        (TRUTH, [[np.nan]], {}, "psf must be finite"),
        (TRUTH * np.inf, HOOK, {}, "image must be finite.*data_weights"),
        (np.ma.masked_less(TRUTH, 50), HOOK, {}, "masked entries.*data_weights"),
        (TRUTH, np.fft.ifftshift(SHAPES["disc"]), {}, "FFT order.*fftshift"),
        (TRUTH, HOOK, {"transfer": "gamma"}, "transfer must"),
        (TRUTH, HOOK, {"transfer": "srgb", "noise": "poisson"}, "counts are linear"),
        (TRUTH * 1j, HOOK, {}, "image must be real"),
        (TRUTH, HOOK, {"upscale": 1.5}, "upscale must be an integer"),
        (TRUTH, HOOK, {"data_weights": np.ones(3)}, "data_weights must"),
        (TRUTH, HOOK, {"strenght": 2}, "strenght"),
    ],
)
def test_bad_input(image, psf, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cs.deconvolve(image, psf, **options)


def test_one_mask_is_learned_for_all_colours(rng):
    psfs, atoms = rng.random((3, 2, 3)), rng.normal(size=(12, 5, 2)) / 4
    blur = cs.CirculantOperator.from_psf(odl.rn((5, 2, 3)), psfs, axes=(0, 1))
    sensed = np.array(
        [[ndi.convolve(a, psfs[..., c], mode="wrap").ravel() for a in atoms] for c in range(3)]
    )

    def error(rows):
        return np.linalg.norm(sensed[..., rows] @ sensed[..., rows].mT - np.eye(12))

    result = cs.learn_mask(blur, cs.PatchDictionary(odl.rn((5, 2)), atoms), 0.4, rng=0)
    best = min(error(list(rows)) for rows in itertools.combinations(range(10), 4))
    assert error(result.mask.ravel()) == pytest.approx(best) == result.history[-1]


def test_the_plotted_power_is_the_mean_over_colours(rng):
    psfs = rng.random((3, 3, 3))
    figure = cs.plot.sensing(cs.CirculantOperator.from_psf(odl.rn((8, 6, 3)), psfs))
    power = np.fft.fftshift(np.mean(np.abs(np.fft.fft2(psfs, (8, 6), (0, 1))) ** 2, axis=2))
    drawn = figure.axes[0].images[0].get_array()
    plt.close(figure)
    np.testing.assert_allclose(drawn, 10 * np.log10(power / power.max()), atol=1e-8)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "MAX_UNTILED_SIZE", 0)
    monkeypatch.setattr(tiles, "_TILE_SIZE", 1)


@given(st.integers(1, 3000), st.integers(1, 60))
def test_the_weights_of_tiles_add_up_to_one(length, taps):
    total = np.zeros(length)
    for tile in tiles.compute_tiles((length, 2**21 // length + 1), (0, 1), (taps, 10**6), (1, 1)):
        total[tile.window[0]] += tile.window_weights[0]
    np.testing.assert_allclose(total, 1)


@pytest.mark.parametrize("upscale", [1, 2])
@pytest.mark.slow
def test_tiles_are_as_good_as_one_piece_and_leave_no_seam(upscale, request, rng):
    scene = pywt.data.camera()[100 : 100 + 40 * upscale, : 230 * upscale] / 255
    psf = np.outer([1, 2, 3, 2, 1], [1, 2, 3, 2, 1]) / 81
    image = ndi.convolve(scene, psf).reshape(40, upscale, 230, upscale).mean((1, 3))
    image += rng.normal(0, 0.005, image.shape)
    high = np.where(np.arange(scene.shape[1]) == 150 * upscale, 0.1, np.inf)
    scene, weights = np.minimum(scene, high), np.ones(image.shape)
    weights[:, 146:155], image[:, 146:155] = 0, np.nan
    options = {"upscale": upscale, "bounds": (0, high), "data_weights": weights}
    whole = cs.deconvolve(image, psf, **options).x.asarray()
    request.getfixturevalue("small_tiles")
    shown = []
    result = cs.deconvolve(image, psf, callback=shown.append, **options)
    assert result.niter == len(shown) == 2 and result.residual.shape == image.shape
    assert (result.x.asarray() <= high + 1e-9).all()
    ours, theirs = ((x - scene)[:, : 140 * upscale] ** 2 for x in (result.x.asarray(), whole))
    assert ours.mean() < 1.25 * theirs.mean()
    seam = slice(100 * upscale, 130 * upscale)
    assert ours[:, seam].mean() < 1.25 * theirs[:, seam].mean()


@pytest.mark.parametrize("alpha", [255, 128])
def test_an_alpha_plane_comes_back_and_does_no_harm(alpha):
    scenes = [SCENE, SCENE / 2, 255 - SCENE]
    image, truth = np.dstack([shot(s, HOOK) for s in scenes]).round(), np.dstack(scenes)[INSIDE]
    plain = cs.deconvolve(image, HOOK).x.asarray()
    result = cs.deconvolve(np.dstack([image, np.full(image.shape[:2], alpha)]), HOOK).x.asarray()
    assert (result[..., 3] == alpha).all()
    assert (result[..., :3] - truth).std() < 1.1 * (plain - truth).std()
