"""The suite of flawed instruments: small problems, each with one flaw of a real detector."""

import io
from dataclasses import replace

import numpy as np
import odl
import scipy.ndimage as ndi
from odl.applications import tomo
from PIL import Image

import odl_circsense as cs

from ..common import grey
from .peers import transform_centred
from .problem import MatrixFreeOperator, Problem, build_valid_convolution
from .scenes import bin_pixels, compute_radii, draw_psf

SIDE = 96
SHAPE, INTERIOR = (SIDE, SIDE), np.s_[12:-12, 12:-12]


def add_detector_flaw(problem, flaw, rng):
    """Return the problem with white noise on its exact, real data, or with the named flaw."""
    exact = problem.data
    peak, minimum = np.abs(exact).max(), min(exact.min(), 0)
    std = exact.std() * np.exp(rng.uniform(np.log(0.01), np.log(0.08)))
    noise = std * rng.normal(size=exact.shape)

    def weight_data(data, weights):
        options = problem.options | {"data_weights": weights}
        return replace(problem, data=data, options=options, true_weights=weights)

    match flaw:
        case "exact":
            return problem
        case "8-bit":
            step = (peak - minimum) / 255
            return replace(problem, data=minimum + step * np.round((exact - minimum) / step))
        case "jpeg":
            file, levels = io.BytesIO(), (exact / peak * 255).round().clip(0, 255)
            Image.fromarray(levels.astype("u1")).save(file, "JPEG", quality=85)
            return replace(problem, data=peak * grey(file))
        case "correlated":
            return replace(problem, data=exact + 2 * ndi.uniform_filter(noise, 2))
        case "hot-pixels":
            data = exact + noise
            data.flat[rng.choice(data.size, max(data.size // 1000, 2), replace=False)] = 1.5 * peak
            return replace(problem, data=data, huber_threshold=2 * std)
        case "uneven":
            factors = np.where(rng.random(exact.shape) < 0.1, 30.0, 1.0)
            return weight_data(exact + factors * noise, factors**-2)
        case "dropped":
            mask = 1.0 * (rng.random(exact.shape) < 0.6)
            return weight_data(mask * (exact + noise), mask)
        case "photons" | "few-photons":
            gain = (3000 if flaw == "photons" else 60) * rng.uniform(0.5, 2) / peak
            means = gain * exact.clip(0)
            return replace(
                problem,
                data=1.0 * rng.poisson(means),
                truth=gain * problem.truth,
                options=problem.options | {"noise": "poisson", "nonnegative": True},
                true_weights=1 / (means + 1),
            )
    return replace(problem, data=exact + noise)


def _measure_image(forward, image, flaw, rng, **options):
    return add_detector_flaw(Problem(forward, forward(image).asarray(), image, options), flaw, rng)


def draw_blur(source, flaw):
    scene, seed = source.draw_scene(SIDE + 24), source.rng.integers(2**31)
    stated, actual = (
        draw_psf(np.random.default_rng(seed), factor)
        for factor in (1.0, 1.04 if flaw == "psf-error" else 1.0)
    )
    problem = Problem(
        cs.CirculantOperator.from_psf(odl.rn(SHAPE), stated),
        build_valid_convolution(actual, scene.shape)(scene).asarray(),
        scene[INTERIOR],
        true_forward=build_valid_convolution(stated, scene.shape),
        window=INTERIOR,
    )
    return add_detector_flaw(problem, flaw, source.rng)


def draw_superresolution(source, flaw):
    scene, step = source.draw_scene(SIDE + 24), int(source.rng.integers(2, 4))
    psf = np.exp(-(compute_radii(25) ** 2) / (0.6 * step**2))
    psf, mask = psf / psf.sum(), (np.indices(SHAPE) % step == 0).all(axis=0)
    camera = build_valid_convolution(psf, scene.shape, step)
    forward = cs.CirculantOperator.from_psf(odl.rn(SHAPE), psf, mask)
    data = camera(scene).asarray().ravel()
    problem = Problem(forward, data, scene[INTERIOR], true_forward=camera, window=INTERIOR)
    problem = add_detector_flaw(problem, flaw, source.rng)
    weights = np.broadcast_to(problem.true_weights, data.shape).reshape(camera.range.shape)
    return replace(problem, true_weights=weights)


def draw_lensless(source, flaw):
    """The PSF is that of a real diffuser, and as large as the sensor."""
    psf = np.load(source.directory / "optics/diffusercam_hand.npz")["psf"].astype(float)
    psf = bin_pixels(psf[6:294, 56:344], 3)
    psf = (psf - np.quantile(psf, 0.2)).clip(0)
    forward = cs.ToeplitzOperator(
        odl.rn(SHAPE), np.pad(psf / psf.sum(), (SIDE // 2 - 1, SIDE // 2))
    )
    image = np.pad(source.draw_scene(SIDE - 32), 16)
    return _measure_image(forward, image, flaw, source.rng, nonnegative=True)


def draw_aperture(source, flaw):
    rng, image, shape = source.rng, source.draw_scene(SIDE), (2 * SIDE - 1,) * 2
    kernel = rng.random(shape).round() if flaw == "exact" else rng.choice([-1.0, 1.0], shape)
    forward = cs.ToeplitzOperator(odl.rn(SHAPE), kernel, rng.random(SHAPE) < 0.4)
    return _measure_image(forward, image, flaw, rng)


def draw_circulant(source, flaw):
    rng, image = source.rng, source.draw_scene(SIDE)
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
    spectrum = np.sign(np.fft.fft2(rng.normal(size=SHAPE))) / np.sqrt(1 + (frequencies / 0.17) ** 3)
    mask = rng.random(SHAPE) < (1.0 if flaw == "dropped" else 0.3)
    forward = cs.CirculantOperator(odl.rn(SHAPE), np.fft.ifft2(spectrum).real, mask)
    return _measure_image(forward, image, flaw, rng)


def draw_inpainting(source, flaw):
    rng, image = source.rng, source.draw_scene(SIDE)
    mask = (rng.random(SHAPE) < 0.6) & (ndi.gaussian_filter(rng.normal(size=SHAPE), 1.5) < 0.25)
    forward = odl.MultiplyOperator(odl.rn(SHAPE).element(1.0 * mask))
    problem = add_detector_flaw(Problem(forward, image, image), flaw, rng)
    return replace(problem, data=mask * problem.data)


def draw_snapshot(source, flaw):
    """Eight frames are summed, each behind its own mask."""
    start, row, column = map(source.rng.integers, (100, 80, 110))
    frames = np.load(source.directory / "video/carphone_luma.npz")["frames"]
    video = frames[start : start + 16 : 2, row : row + 64, column : column + 64] / 255
    masks = source.rng.random(video.shape).round()
    spaces = odl.rn(video.shape), odl.rn(video.shape[1:])
    forward = MatrixFreeOperator(*spaces, lambda x: (masks * x).sum(0), lambda y: masks * y)
    return _measure_image(forward, video, flaw, source.rng)


def _build_ray_transform(side, angles, half_width=1.0):
    space = odl.uniform_discr([-half_width] * 2, [half_width] * 2, (side, side), dtype="float32")
    partitions = odl.nonuniform_partition(angles), odl.uniform_partition(-1.42, 1.42, 136)
    return tomo.RayTransform(space, tomo.Parallel2dGeometry(*partitions), impl="astra_cpu")


def draw_ct(source, flaw):
    rng, fine = source.rng, 9 * source.draw_ct_slice(3 * SIDE).astype("f4")
    span = np.radians(120 if flaw == "limited-angle" else 180)
    angles = np.linspace(0, span, rng.choice([30, 60, 120]), endpoint=False)
    truth, model = bin_pixels(fine, 3), {}
    if flaw == "table":  # It lies outside the image.
        fine = np.pad(fine, 48)
        fine[-40:-32, 130:-130] = 4
        model["true_forward"] = _build_ray_transform(4 * SIDE // 3, angles, 4 / 3)
        model["window"] = np.s_[16:-16, 16:-16]
    integrals = _build_ray_transform(len(fine), angles, len(fine) / (3 * SIDE))(fine).asarray()
    photon_count = 3e4 if flaw == "low-dose" else 1e6
    means = photon_count * np.exp(-integrals.astype(float))
    counts = rng.poisson(means * (1 + 0.01 * (flaw == "gain-error") * rng.normal(size=136))).clip(1)
    if flaw == "zingers":
        counts.flat[rng.choice(counts.size, 4)] = 3 * photon_count
        model["huber_threshold"] = 2.0
    options = {"nonnegative": True, "data_weights": None if flaw == "no-weights" else counts}
    data, weights = -np.log(counts / photon_count).astype("f4"), 1 / (1 / means + 0.02**2)
    forward = _build_ray_transform(SIDE, angles)
    return Problem(forward, data, truth, options, true_weights=weights, **model)


def draw_emission(source, flaw):
    fine, angles = source.draw_brain(2 * SIDE).astype("f4"), np.arange(90) * np.pi / 90
    data = _build_ray_transform(2 * SIDE, angles)(fine).asarray()
    problem = Problem(_build_ray_transform(SIDE, angles), data, bin_pixels(fine, 2))
    return add_detector_flaw(problem, flaw, source.rng)


def draw_mr(source, flaw):
    """Six coils sample every third line and the centre."""
    rng, magnitude, (y, x) = source.rng, source.draw_brain(SIDE), np.indices(SHAPE) / SIDE * 2 - 1
    image = magnitude * np.exp(1j * np.tensordot(rng.normal(size=3), [x, y, x * y], 1))
    centres = 1.2 * np.exp(2j * np.pi * (np.arange(6) + rng.random()) / 6)[:, None, None]
    maps = np.sign(x + 1j * y - 1.3 * centres) / (0.6 + np.abs(x + 1j * y - centres) ** 2)
    maps /= np.linalg.norm(maps, axis=0)
    mask = np.zeros(SHAPE, bool)
    mask[:, ::3] = mask[:, SIDE // 2 - 6 : SIDE // 2 + 6] = True
    data, deviations = (
        transform_centred(maps * image)[:, mask],
        np.full((6, 1), rng.uniform(0.004, 0.02)),
    )
    deviations[2] *= 6 if flaw == "noisy-coil" else 1
    data += deviations * (rng.normal(size=(*data.shape, 2)) @ [1, 1j]) / 2**0.5
    if flaw == "cropped-maps":  # as ESPIRiT returns them
        maps *= ndi.binary_dilation(ndi.binary_fill_holes(magnitude > 0.08), iterations=3)
    if flaw == "map-error":
        maps *= 1 + 0.5 * ndi.gaussian_filter(rng.normal(size=maps.shape), (0, 8, 8))
    if flaw == "spike":
        data.flat[rng.choice(data.size, 2)] += 3
    forward = cs.MaskedFourierTransform(odl.cn(SHAPE), mask, maps)
    threshold = 2.0 if flaw == "spike" else np.inf
    return Problem(forward, data, image, true_weights=deviations**-2, huber_threshold=threshold)


FLAWS = {
    draw_blur: "white 8-bit jpeg correlated hot-pixels uneven dropped photons few-photons "
    "psf-error",
    draw_superresolution: "white 8-bit photons",
    draw_lensless: "white 8-bit hot-pixels photons",
    draw_aperture: "exact white",
    draw_circulant: "exact white hot-pixels uneven dropped",
    draw_inpainting: "exact white",
    draw_snapshot: "exact white",
    draw_ct: "counts no-weights low-dose limited-angle gain-error zingers table",
    draw_emission: "photons few-photons",
    draw_mr: "white noisy-coil cropped-maps map-error spike",
}


def _build_family(draw_problem, flaw):
    def draw_case(source, seed):
        problem = draw_problem(source, flaw)
        forward = problem.forward  # The seed also varies the expression, which must not matter.
        forms = forward, forward * odl.IdentityOperator(forward.domain), 0.5 * (forward * 2.0)
        return [problem], lambda: cs.reconstruct(forms[seed % 3], problem.data, **problem.options)

    return draw_case


FAMILIES = {
    f"{draw_problem.__name__.removeprefix('draw_')} {flaw}": _build_family(draw_problem, flaw)
    for draw_problem, flaws in FLAWS.items()
    for flaw in flaws.split()
}
"""Each returns one problem for each scored channel, and the call that solves them."""
