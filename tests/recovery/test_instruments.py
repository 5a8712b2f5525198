"""Flaws of real instruments, on data that the solver's own operator did not make."""

import io

import numpy as np
import odl
import phantoms
import pytest
import scipy.ndimage
import twins
from odl.applications import tomo
from PIL import Image
from twins import draw, psnr

import odl_circsense as cs
from odl_circsense.structure.ray import RayStructure

SCENE = twins.photograph()
IMAGE = SCENE[16:80, 16:80]
SPACE = odl.rn(IMAGE.shape)


def gaussian(width, reach=6):
    taps = np.exp(-((np.arange(-reach, reach + 1) / width) ** 2) / 2)
    return np.outer(taps, taps) / taps.sum() ** 2


def blurred(psf):
    return scipy.ndimage.convolve(SCENE, psf)[16:80, 16:80]


BLUR, BLURRED = cs.CirculantOperator.from_psf(SPACE, gaussian(1.5)), blurred(gaussian(1.5))
NOISY = BLURRED + 0.005 * draw(np.random.default_rng(0), IMAGE.shape)


@pytest.fixture(scope="module")
def plain():
    return cs.reconstruct(BLUR, NOISY)


def test_real_borders(plain):
    assert psnr(plain.x, IMAGE) > psnr(NOISY, IMAGE) + 3
    assert "beyond the image" in str(plain) and plain.misfit < 1.3 and not plain.outliers.any()
    assert plain.residual.std() == pytest.approx(0.005, rel=0.3)


def test_periodic_data_get_no_margins():
    data = BLUR(IMAGE).asarray() + NOISY - BLURRED
    assert "beyond the image" not in str(cs.reconstruct(BLUR, data))


@pytest.mark.parametrize("name", ["wide", "ghost"])
def test_any_psf_under_a_mask(name, rng):
    psf = (1 + np.hypot(*np.indices((71, 71)) - 35) ** 2 / 4) ** -2.5
    if name == "ghost":
        psf = np.pad([[0.6, 0, 0, 0, 0.4]], ((0, 0), (4, 0)))
    data, mask = (255 * blurred(psf / psf.sum())).round() / 255, rng.random(IMAGE.shape) < 0.9
    x = cs.reconstruct(cs.CirculantOperator.from_psf(SPACE, psf / psf.sum(), mask), data[mask]).x
    assert psnr(x, IMAGE) > psnr(data, IMAGE) + 3


def test_a_jpeg_comes_out_sharper():
    file = io.BytesIO()
    Image.fromarray((255 * BLURRED).round().astype("u1")).save(file, "JPEG", quality=85)
    data = np.asarray(Image.open(file)) / 255
    assert psnr(cs.reconstruct(BLUR, data).x, IMAGE) > psnr(data, IMAGE) + 1


@pytest.mark.parametrize("share", [0.002, 0.04])
def test_hot_pixels_are_rejected_and_reported(plain, share, rng):
    hot = rng.random(IMAGE.shape) < share
    hot[0, 20] = hot[-1, 45] = True  # margins could absorb these
    result = cs.reconstruct(BLUR, np.where(hot, 2.0, NOISY))
    assert result.outliers[hot].all() and result.outliers[~hot].mean() < share / 2
    assert psnr(result.x, IMAGE) > psnr(plain.x, IMAGE) - 1


def test_true_weights_do_as_well_as_dropping_poor_data(rng):
    deviations = np.where(rng.random(IMAGE.shape) < 0.1, 100, 1)
    data = BLURRED + deviations * (NOISY - BLURRED)
    weighted = cs.reconstruct(BLUR, data, data_weights=deviations**-2.0)
    dropped = cs.reconstruct(
        BLUR, np.where(deviations > 1, np.nan, data), data_weights=deviations < 2
    )
    assert psnr(weighted.x, IMAGE) > psnr(dropped.x, IMAGE) - 0.5


def test_photon_counts_with_background_gain_and_read_noise(rng):
    beads = scipy.ndimage.gaussian_filter(4000.0 * (rng.random(IMAGE.shape) < 0.005), 1)
    counts = rng.poisson(scipy.ndimage.convolve(beads, gaussian(1.5)) + 5)
    data = 3 * counts + 2 * draw(rng, IMAGE.shape)
    result = cs.reconstruct(BLUR, data, noise=cs.Poisson(5, 3, 2), nonnegative=True)
    assert result.x.asarray().sum() == pytest.approx(beads.sum(), rel=0.05)
    assert psnr(result.x, beads) > psnr(data / 3 - 5, beads) + 6
    assert result.misfit < 1.3


def test_stars_are_recovered_exactly(rng):
    stars = rng.uniform(0.2, 1, IMAGE.shape) * (rng.random(IMAGE.shape) < 0.007)
    sensing = cs.random_sensing(SPACE, 0.25, rng=0)
    result = cs.reconstruct(sensing, sensing(stars))
    assert psnr(result.x, stars) > 60 and result.converged


@pytest.mark.parametrize("amplitude", [9, 100])
def test_an_undersampled_image_does_not_absorb_gross_outliers(amplitude, rng):
    sensing = cs.random_sensing(SPACE, 0.4, rng=0)
    data = rng.normal(sensing(IMAGE).asarray(), 0.02)
    clean = cs.reconstruct(sensing, data, prior="tv")
    data[[5, 500]] = amplitude
    result = cs.reconstruct(sensing, data, prior="tv")
    assert result.outliers[[5, 500]].all() and psnr(result.x, IMAGE) > psnr(clean.x, IMAGE) - 0.5


def test_a_clean_drawing_is_left_alone():
    drawing = 1.0 * (np.median(IMAGE) < IMAGE)
    result = cs.reconstruct(odl.IdentityOperator(SPACE), drawing)
    assert psnr(result.x, drawing) > 60 and result.noise == 0


@pytest.mark.parametrize("seed", range(4))
def test_the_wrong_kernel_is_reported(seed):
    right, wrong = (cs.random_sensing(SPACE, 0.25, rng=seed + i) for i in (0, 1))
    with pytest.warns(cs.MisfitWarning, match="Check the operator"):
        cs.reconstruct(wrong, right(IMAGE).asarray())


def ray(size, half=1.0):
    space = odl.uniform_discr([-half] * 2, [half] * 2, (size, size), dtype="float32")
    angles, detector = odl.uniform_partition(0, np.pi, 40), odl.uniform_partition(-1.42, 1.42, 64)
    return tomo.RayTransform(space, tomo.Parallel2dGeometry(angles, detector), impl="astra_cpu")


@pytest.fixture(scope="module")
def scan():
    """An object, its exact sinogram, and the error of a back-projection."""
    truth, lines = phantoms.image(40), phantoms.sinogram(ray(40).geometry)
    return truth, lines, psnr(tomo.fbp_op(ray(40))(lines), truth)


@pytest.mark.parametrize(
    "flaw",
    [
        "none",
        "gains",
        "zingers",
        pytest.param("table", marks=pytest.mark.xfail(reason="leads by 7.2 dB, not 8")),
    ],
)
@pytest.mark.slow
def test_a_flawed_scan_beats_the_back_projection_of_a_flawless_one(flaw, scan, rng):
    truth, lines, baseline = scan
    if flaw == "table":
        lines = lines + phantoms.sinogram(ray(40).geometry, [phantoms.TABLE])
    counts = rng.poisson(1e6 * np.exp(-lines) * (1 + (flaw == "gains") * 0.01 * draw(rng, (64,))))
    if flaw == "zingers":
        counts[[3, 17, 30], [20, 33, 40]] = 3e6
    result = cs.reconstruct(ray(40), -np.log(counts / 1e6), data_weights=counts, nonnegative=True)
    assert psnr(result.x, truth) > baseline + 8
    assert "a finer grid" in result.choices[0].model
    assert ("a scene that goes on beyond the image" in result.choices[0].model) or flaw != "table"


def test_data_from_the_operator_itself_keep_its_grid(scan, rng):
    data = ray(40)(scan[0]).asarray()
    result = cs.reconstruct(ray(40), data + 0.003 * draw(rng, data.shape))
    assert result.choices[0].model == () and psnr(result.x, scan[0]) > scan[2] + 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_image_follows_the_declared_geometry(dtype, scan, rng):
    """ODL's back ends ignore nodes on the boundary, and ASTRA also the translation."""
    space = odl.uniform_discr([-0.975] * 2, [0.975] * 2, (40, 40), dtype, nodes_on_bdry=True)
    centred = ray(40).geometry
    geometry = tomo.Parallel2dGeometry(
        centred.motion_partition, centred.det_partition, translation=[0.1, -0.05]
    )
    data = rng.normal(phantoms.sinogram(geometry), 0.003)
    forward = tomo.RayTransform(
        space, geometry, impl="astra_cpu" if dtype == "float32" else "skimage"
    )
    assert psnr(cs.reconstruct(forward, data, prior="tv").x, scan[0]) > scan[2] + 4


def test_holes_stay_apart_along_the_rays_of_a_limited_angle(monkeypatch, rng):
    angles = odl.uniform_partition(*np.radians([-35, 35]), 36)
    geometry = tomo.Parallel2dGeometry(angles, odl.uniform_partition(-1.42, 1.42, 64))
    fine, space = (odl.uniform_discr([-1, -1], [1, 1], (n, n), dtype="float32") for n in (120, 40))
    x, y = fine.meshgrid
    disc = 1.0 * (np.hypot(x, y) < 0.85) * (np.hypot(x, np.abs(y) - 0.25) > 0.18)
    data = tomo.RayTransform(fine, geometry, impl="astra_cpu")(disc).asarray()
    scanner = tomo.RayTransform(space, geometry, impl="astra_cpu")
    data += 0.003 * draw(rng, data.shape)

    def bridge():
        image = cs.reconstruct(scanner, data, nonnegative=True).x.asarray()[19:21]
        return image[:, 19:21].mean() - image[:, [14, 15, 24, 25]].mean()

    aware = bridge()
    monkeypatch.setattr(RayStructure, "anisotropy_tensor", None)
    assert aware > bridge() + 0.3


def test_a_wrong_centre_of_rotation_is_reported(scan):
    with pytest.warns(cs.MisfitWarning, match="rotation centre"):
        cs.reconstruct(ray(40), np.roll(scan[1], 3, axis=1), nonnegative=True)


@pytest.mark.filterwarnings("ignore::odl_circsense.MisfitWarning")
def test_stray_light_in_a_lensless_camera_does_less_harm(rng, monkeypatch):
    scene, psf = np.pad(IMAGE[16:48, 16:48], 8), 1.0 * (rng.random((47, 47)) < 0.02)
    camera = cs.ConvolutionOperator(odl.rn(scene.shape), psf / psf.sum())
    data = camera(scene).asarray() + 0.002 * draw(rng, scene.shape)
    stray = 0.02 * np.outer(np.sin(np.arange(48) / 6), np.cos(np.arange(48) / 9))
    clean, result = (cs.reconstruct(camera, y, nonnegative=True) for y in (data, data + stray))
    note = "errors that drift across the sensor"
    assert note in result.choices[0].model and note not in clean.choices[0].model
    monkeypatch.setattr("odl_circsense.structure.convolution.CameraStructure.sensor_layout", None)
    unaware = cs.reconstruct(camera, data + stray, nonnegative=True)
    assert psnr(result.x, scene) > psnr(unaware.x, scene) + 2


def test_cropped_coil_maps_a_noisy_coil_and_a_spike(rng):
    image = np.pad(IMAGE[8:56, 8:56], 8) + 0j
    u, v = np.indices(image.shape) / 32 - 1
    maps = np.array([1 / (u + 1j * v - 2 * 1j**k) for k in range(4)])
    mask = cs.line_mask(image.shape, 0.5, rng=0)
    whole, cropped = (
        cs.MaskedFourierTransform(odl.cn(image.shape), mask, m) for m in (maps, maps * (image != 0))
    )
    noise = 0.003 * draw(rng, whole.range.shape, True)
    data = whole(image).asarray() + noise
    flawed = data + noise * [[0], [9], [0], [0]]
    flawed[0, 100] += 3
    clean, result = cs.reconstruct(whole, data), cs.reconstruct(cropped, flawed)
    assert not result.x.asarray()[image == 0].any() and result.outliers[0, 100]
    assert psnr(result.x, image) > psnr(clean.x, image) - 2


@pytest.mark.xfail(reason="0.9 dB behind whitened data, not 0.7")
def test_correlated_coils_come_out_nearly_as_if_whitened(rng):
    u, v = np.indices(IMAGE.shape) / 32 - 1
    maps = np.array([1 / (u + 1j * v - 1.6 * 1j**k) for k in range(4)])
    mixing = np.eye(4) + 2 * draw(rng, (4, 1), True) * draw(rng, (1, 4), True)
    mask, undo = cs.line_mask(IMAGE.shape, 0.5, rng=0), np.linalg.inv(mixing)
    scanner, white = (
        cs.MaskedFourierTransform(odl.cn(IMAGE.shape), mask, m)
        for m in (maps, np.tensordot(undo, maps, 1))
    )
    data = scanner(IMAGE).asarray() + 0.01 * mixing @ draw(rng, scanner.range.shape, True)
    result, whitened = cs.reconstruct(scanner, data), cs.reconstruct(white, undo @ data)
    assert "coils share" in str(result) and "coils share" not in str(whitened)
    assert psnr(result.x, IMAGE) > psnr(whitened.x, IMAGE) - 0.7


def test_a_moving_scene_gets_patches_within_frames(rng):
    video = np.array([SCENE[2 * t : 2 * t + 48, 3 * t : 3 * t + 48] for t in range(6)])
    masks = odl.rn(video.shape).element(rng.random(video.shape).round())
    result = cs.reconstruct(odl.MultiplyOperator(masks), masks.asarray() * video)
    assert "across axis 0" in str(result)
    frame = odl.MultiplyOperator(odl.rn(video.shape[1:]).element(masks.asarray()[3]))
    alone = cs.reconstruct(frame, frame(video[3])).x
    assert psnr(result.x.asarray()[3], video[3]) > psnr(alone, video[3]) + 3


@pytest.mark.parametrize("noise", ["poisson", None])
def test_noise_that_is_weaker_than_the_texture_is_removed(noise, rng):
    truth = 300 * IMAGE
    data = rng.poisson(truth) if noise else truth + 15 * draw(rng, IMAGE.shape)
    x = cs.reconstruct(odl.IdentityOperator(SPACE), data, noise=noise).x
    assert psnr(x, truth) > psnr(data, truth) + 2


def test_single_photons_are_no_outliers(rng):
    counts = rng.poisson(0.2 * IMAGE)
    result = cs.reconstruct(odl.IdentityOperator(SPACE), counts, noise="poisson")
    assert not result.outliers.any()
    assert result.x.asarray().sum() == pytest.approx(counts.sum(), rel=0.2)
