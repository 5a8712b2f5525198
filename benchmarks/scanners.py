"""Emission tomography, non-Cartesian and cine MR: reconstruct at its defaults."""

import numpy as np
import odl
import scipy.ndimage
import sigpy.mri
from odl.applications import tomo

import odl_circsense as cs

from .common import Table, best_of, duration, greys, run_parts, save_images, timed


def best_mlem(ray, counts, background, score):
    """Return MLEM's best image, over its iterations and Gaussian filters after them."""
    sensitivity, image = ray.adjoint(ray.range.one()).asarray(), np.ones(ray.domain.shape)
    image *= (counts - background).sum() / ray(image).asarray().sum()
    best, best_score = image, -np.inf
    for turn in range(1, 301):
        ratio = counts / (ray(image).asarray() + background)
        image = image * ray.adjoint(ratio).asarray() / sensitivity
        for width in np.arange(0, 4, 0.1) if turn < 30 or turn % 5 == 0 else ():
            smoothed = scipy.ndimage.gaussian_filter(image, width)
            if (found := score(smoothed)) > best_score:
                best, best_score = smoothed, found
    return best


def emission(options):
    side = 32 if options.quick else 128
    coarse, fine = (
        odl.uniform_discr([-1, -1], [1, 1], (n, n), dtype="float32") for n in (side, 256)
    )
    geometry = tomo.parallel_beam_geometry(coarse, 3 * side // 4)
    ray, scanner = (tomo.RayTransform(s, geometry, impl="astra_cpu") for s in (coarse, fine))
    activities = {
        "brain": greys(options.data / "mr/brain")[10],
        "Shepp-Logan": odl.core.phantom.shepp_logan(fine, modified=True).asarray().clip(0),
    }
    table = Table("Emission, PSNR", "activity", "counts", "smoothed MLEM", "ours")
    for name, activity in activities.items():
        clean = scanner(activity).asarray()
        for total in 3e4, 3e5, 3e6:
            scale, background = 0.8 * total / clean.sum(), 0.2 * total / clean.size
            counts = np.random.default_rng(0).poisson(scale * clean + background)
            truth = scale * activity.reshape(side, -1, side, 256 // side).mean((1, 3))
            result = cs.reconstruct(ray, counts, noise=cs.Poisson(background), nonnegative=True)
            images = {
                "MLEM": best_mlem(ray, counts, background, lambda x: cs.psnr(x, truth)),
                "reconstruct": result.x.asarray(),
            }
            table.row(name, f"{total:.0e}", *(cs.psnr(x, truth) for x in images.values()))
            path = options.out / f"emission_{name}_{total:.0f}.png"
            save_images(path, {"truth": truth, **images}, vmin=0, vmax=truth.max())


def time_reconstruct(scanner, data):
    """Return the image and the time of the automatic call, and of one with its settings."""
    settings = cs.reconstruct(scanner, data).settings  # This also loads the compiled loops.
    return {
        label: timed(lambda: cs.reconstruct(scanner, data, settings=given).x.asarray())[::-1]
        for label, given in [("ours", None), ("ours with settings", settings)]
    }


def cartesian(options):
    """Measured k-space of eight coils: every fourth line, and 20 at the centre."""
    archive = np.load(options.data / "mr/brain_8coil_full.npz")
    kspace, maps = (archive[name].astype("complex64") for name in ("kspace", "maps"))
    truth = np.abs((maps.conj() * sigpy.ifft(kspace, axes=(1, 2))).sum(0))
    kspace, truth, mask = kspace / truth.max(), truth / truth.max(), np.zeros(truth.shape, bool)
    mask[:, 2::4] = mask[:, 80:100] = True

    def score_image(image):
        return cs.psnr(np.abs(image), truth, peak=1)

    def run_sigpy(weight):
        return sigpy.mri.app.L1WaveletRecon(mask * kspace, maps, weight, show_pbar=False).run()

    scanner = cs.MaskedFourierTransform(odl.cn(mask.shape, "complex64"), mask, maps)
    runs = {"SigPy wavelets": best_of(run_sigpy, score_image, 1e-3, 3.0)}
    table = Table("Cartesian, fourfold", "", "PSNR", "time")
    for label, (image, seconds) in (runs | time_reconstruct(scanner, kspace[:, mask])).items():
        table.row(label, score_image(image), duration(seconds))


def non_cartesian(options, name, turns):
    """Resample measured coil images, with their noise, at points in cycles per pixel."""
    archive = np.load(options.data / "mr/brain_8coil_full.npz")
    coils, maps = sigpy.ifft(archive["kspace"], axes=(1, 2)), archive["maps"]
    if options.quick:
        coils, maps = coils[:, ::4, ::4], maps[:, ::4, ::4]
    truth = np.abs((maps.conj() * coils).sum(0))
    coils, truth = coils / truth.max(), truth / truth.max()
    points = np.stack([turns.real, turns.imag], -1) * truth.shape
    data = cs.NonuniformFourierTransform(odl.cn(coils.shape), points)(coils).asarray()
    data, maps = data.astype("complex64"), maps.astype("complex64")

    def score(x):
        return cs.psnr(np.abs(x), truth, peak=1)

    density = sigpy.mri.pipe_menon_dcf(points, truth.shape, show_pbar=False).astype("float32")
    runs = {}
    for label, weights, start in ("", None, 3e-3), (", compensated", density / density.max(), 1e-3):
        given = {"coord": points, "weights": weights, "show_pbar": False}
        runs[f"SigPy wavelets{label}"] = best_of(
            lambda weight: sigpy.mri.app.L1WaveletRecon(data, maps, weight, **given).run(),
            score,
            start,
            3.0,
        )
    scanner = cs.NonuniformFourierTransform(odl.cn(truth.shape, dtype="complex64"), points, maps)
    runs |= time_reconstruct(scanner, data)
    table = Table(f"{name}, {turns.size / truth.size:.0%} as many samples", "", "PSNR", "time")
    for label, (image, seconds) in runs.items():
        table.row(label, score(image), duration(seconds))
    images = {"truth": truth} | {label: np.abs(run[0]) for label, run in runs.items()}
    save_images(options.out / f"mr_{name}.png", images, vmin=0, vmax=0.8)


def radial(options):
    spokes, samples = (12, 64) if options.quick else (40, 256)
    directions = np.exp(1j * np.pi * np.arange(spokes) / spokes)
    non_cartesian(options, "radial", np.outer(directions, np.arange(samples) / samples - 0.5))


def spiral(options):
    """Eight arms, whose spacing grows from the centre outwards."""
    laps, samples = (1.5, 96) if options.quick else (5, 1280)
    along = np.sqrt(np.arange(samples) / samples)
    arm = 0.5 * along**2 * np.exp(2j * np.pi * laps * along)
    non_cartesian(options, "spiral", np.outer(np.exp(2j * np.pi * np.arange(8) / 8), arm))


def space_time_tv(kspace, mask, weight, in_time, niter=300):
    """Minimise the misfit plus isotropic TV in space and cyclic TV in time, by PDHG."""
    step, x = 0.99 / 12**0.5, sigpy.ifft(kspace, axes=(1, 2))
    primal, dual = 0.03 * step / weight, step * weight / 0.03
    ahead, duals = x, np.zeros((3, *x.shape), x.dtype)
    for _ in range(niter):
        duals += dual * np.stack([np.roll(ahead, -1, axis) - ahead for axis in range(3)])
        duals[0] /= np.maximum(np.abs(duals[0]) / (weight * in_time), 1)
        duals[1:] /= np.maximum(np.linalg.norm(duals[1:], axis=0) / weight, 1)
        moved = x - primal * sum(np.roll(p, 1, axis) - p for axis, p in enumerate(duals))
        spectrum = (sigpy.fft(moved, axes=(1, 2)) + primal * kspace) / (1 + primal * mask)
        x, before = sigpy.ifft(spectrum.astype(x.dtype), axes=(1, 2)), x
        ahead = 2 * x - before
    return x


def cine(options):
    truth = np.load(options.data / "mr/cine.npz")["frames"]
    truth = truth[:, ::4, ::4] if options.quick else truth
    rng = np.random.default_rng(0)
    mask = np.array([cs.line_mask(truth.shape[1:], 1 / 6, rng=rng) for _ in truth])
    scanner = cs.MaskedFourierTransform(odl.cn(truth.shape, dtype="complex64"), mask, axes=(1, 2))

    def score(x):
        return cs.psnr(np.abs(x), truth, peak=1)

    table = Table("Cine, sixfold, PSNR", "noise", "zero filling", "space-time TV", "ours")
    for sigma in 0.0, 0.01:
        kspace = sigpy.fft(truth, axes=(1, 2)) + rng.normal(0, sigma, (*mask.shape, 2)) @ [1, 1j]
        kspace = (mask * kspace).astype("complex64")

        def at_best_weight(in_time):
            def solve(weight):
                return space_time_tv(kspace, mask, weight, in_time)

            return best_of(solve, score, sigma / 4 or 1e-4, 2.0)[0]

        images = {
            "zero filling": sigpy.ifft(kspace, axes=(1, 2)),
            "space-time TV": best_of(at_best_weight, score, 2.0, 2.0)[0],
            "reconstruct": cs.reconstruct(scanner, kspace[mask]).x.asarray(),
        }
        table.row(sigma, *map(score, images.values()))
        frames = {name: np.abs(x[0]) for name, x in {"truth": truth, **images}.items()}
        save_images(options.out / f"cine_{sigma}.png", frames, vmin=0, vmax=1)


if __name__ == "__main__":
    run_parts(__doc__, emission, cartesian, radial, spiral, cine)
