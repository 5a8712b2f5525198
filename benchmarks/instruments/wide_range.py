"""The wide-range suite: each seed draws the dose, the PSF, the dynamic range and the size anew."""

from functools import partial

import numpy as np
import odl
import pywt
import scipy.ndimage as ndi
import scipy.signal
from odl.applications import tomo

import odl_circsense as cs

from . import peers
from .flaws import INTERIOR
from .problem import Problem, build_valid_convolution
from .scenes import bin_pixels, draw_psf


def _draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _build_gaussian_psf(std):
    taps = scipy.signal.windows.gaussian(2 * int(3.5 * std + 1) + 1, std)
    return np.outer(taps, taps) / taps.sum() ** 2


def _bind_reconstruct(problem):
    return [problem], partial(cs.reconstruct, problem.forward, problem.data, **problem.options)


def _count_photons(rng, channels, psf, background, region=...):
    means = [peers.blur_light(truth, psf) + background for truth in channels]
    counts = [rng.poisson(mean) for mean in means]
    problems = [
        Problem(
            cs.ConvolutionOperator(odl.rn(truth.shape), psf),
            data - background,
            truth,
            {"nonnegative": True},
            true_weights=1 / (mean + 1),
            region=region,
            other_peers=[partial(peers.score_richardson_lucy, psf, background)],
        )
        for truth, mean, data in zip(channels, means, counts, strict=True)
    ]
    image = np.stack(counts, -1).squeeze()
    return problems, partial(cs.deconvolve, image, psf, noise=cs.Poisson(background))


def draw_low_counts(source, _):
    rng = source.rng
    peak, psf = _draw_log_uniform(rng, 0.5, 10), _build_gaussian_psf(rng.uniform(0.8, 2))
    truth = source.draw_specimen(rng.integers(56, 81))
    return _count_photons(rng, [truth * max(peak, 400 / truth.sum())], psf, rng.choice([0.0, 0.1]))


def draw_channels(source, _):
    rng = source.rng
    ratio, side = _draw_log_uniform(rng, 10, 1000), rng.integers(48, 65)
    channels = [80 * gain * source.draw_specimen(side) for gain in rng.permutation([1, ratio])]
    return _count_photons(rng, channels, _build_gaussian_psf(rng.uniform(1, 2)), 5.0)


def draw_bright_star(source, _):
    """The score excludes 12 pixels around the star."""
    rng = source.rng
    flux, truth = _draw_log_uniform(rng, 1e5, 1e8), 300 * source.draw_specimen(64)
    position = rng.integers(12, 52, 2)
    truth[*position] += flux
    region = np.hypot(*(np.indices(truth.shape) - position[:, None, None])) > 12
    return _count_photons(rng, [truth], _build_gaussian_psf(rng.uniform(1, 2)), 10.0, region)


def draw_narrow_psf(source, _):
    rng, truth = source.rng, np.zeros((64, 64))
    psf, amplitudes = _build_gaussian_psf(rng.uniform(0.4, 0.8)), rng.uniform(1, 4, 6)
    truth[*rng.integers(4, 60, (2, 6))] = amplitudes
    truth += 0.3 * source.draw_photograph(64) * rng.integers(2)
    data = peers.blur_light(truth, psf) + rng.normal(0, 0.01, truth.shape)
    forward = cs.ConvolutionOperator(odl.rn(truth.shape), psf)
    return [Problem(forward, data, truth, {"nonnegative": True})], partial(cs.deconvolve, data, psf)


def draw_psf_error(source, _):
    """All methods get a PSF of the wrong width. The blurred input is a peer too."""
    rng = source.rng
    factor, seed, side = (
        rng.choice([0.8, 1.15, 1.25, 1.35]),
        rng.integers(2**31),
        rng.integers(72, 97),
    )
    actual, stated = (draw_psf(np.random.default_rng(seed), width) for width in (1.0, factor))
    scene = source.draw_photograph(side + 24)
    data = scipy.signal.fftconvolve(scene, actual, "valid")
    data += rng.normal(0, _draw_log_uniform(rng, 0.002, 0.01), data.shape)
    problem = Problem(
        build_valid_convolution(stated, scene.shape), data, scene[INTERIOR], window=INTERIOR
    )
    problem.other_peers.append(lambda problem: problem.score_image(data))
    return [problem], partial(cs.deconvolve, data, stated)


def draw_low_dose_ct(source, _):
    """The score covers soft tissue, at least two pixels from air and bone."""
    photon_count = _draw_log_uniform(source.rng, 1e4, 2e5)
    fine = (2.5 * source.draw_ct_slice(256)).astype("f4")
    partitions = odl.uniform_partition(0, np.pi, 120), odl.uniform_partition(-3.6, 3.6, 128)
    spaces = (odl.uniform_discr([-3.6] * 2, [3.6] * 2, (n, n), dtype="float32") for n in (128, 256))
    geometry = tomo.Parallel2dGeometry(*partitions)
    ray, fine_ray = (tomo.RayTransform(space, geometry, impl="astra_cpu") for space in spaces)
    counts = source.rng.poisson(photon_count * np.exp(-fine_ray(fine).asarray())).clip(1)
    truth, options = bin_pixels(fine, 2), {"data_weights": counts, "nonnegative": True}
    region = ndi.binary_erosion((truth > 0.8) & (truth < 1.3), iterations=2)
    data = -np.log(counts / photon_count)
    return _bind_reconstruct(Problem(ray, data, truth, options, true_weights=counts, region=region))


def _sample_kspace(source, mask, std):
    (rows, columns), rng = np.indices(mask.shape) / len(mask) - 0.5, source.rng
    magnitude = source.draw_brain(len(mask))
    phase = np.tensordot(2 * rng.normal(size=3), [rows, columns, 2 * rows * columns], 1)
    kspace = peers.transform_centred(magnitude * np.exp(1j * phase))
    kspace += rng.normal(0, std, (*mask.shape, 2)) @ [1, 1j]
    forward = cs.MaskedFourierTransform(odl.cn(mask.shape), mask)
    problem = Problem(forward, kspace[mask], magnitude + 0j, other_peers=[peers.score_pocs])
    return _bind_reconstruct(problem)


def draw_noisy_mr(source, _):
    std, ratio = _draw_log_uniform(source.rng, 0.01, 0.05), source.rng.uniform(0.25, 0.4)
    return _sample_kspace(source, cs.variable_density_mask((80, 80), ratio, rng=source.rng), std)


def draw_partial_fourier(source, _):
    mask = np.indices((80, 80))[0] >= source.rng.integers(20, 32)
    return _sample_kspace(source, mask, _draw_log_uniform(source.rng, 0.002, 0.006))


def draw_signal(source, _):
    """Five tones or an electrocardiogram, from a quarter of a random convolution."""
    rng = source.rng
    is_tonal, angles = rng.random() < 0.6, np.outer(np.arange(1024), rng.uniform(0.05, 2.5, 5))
    truth = np.cos(angles + rng.uniform(0, 6, 5)) @ rng.uniform(0.3, 1, 5)
    truth = truth if is_tonal else np.roll(pywt.data.ecg() / 100, rng.integers(1024))
    forward = cs.random_sensing(odl.rn(1024), 0.25, rng=rng)
    data = forward(truth).asarray() + rng.normal(0, 0.01 * truth.std(), forward.range.shape)
    return _bind_reconstruct(Problem(forward, data, truth, other_peers=[peers.score_fourier_lasso]))


FAMILIES = {
    "low_counts": draw_low_counts,
    "channels": draw_channels,
    "bright_star": draw_bright_star,
    "narrow_psf": draw_narrow_psf,
    "psf_error": draw_psf_error,
    "low_dose_ct": draw_low_dose_ct,
    "noisy_mr": draw_noisy_mr,
    "partial_fourier": draw_partial_fourier,
    "signal": draw_signal,
}
"""Each returns one problem for each scored channel, and the call that solves them."""
