"""reconstruct at its defaults beside SigPy at its best weight, on real MR data."""

import numpy as np
import odl
import sigpy.mri

import odl_circsense as cs

from .common import Table, best_of, duration, greys, run_parts, save_images, time_to_reach, timed

PEERS = {"wavelets": sigpy.mri.app.L1WaveletRecon, "TV": sigpy.mri.app.TotalVariationRecon}
ITERATIONS = {"wavelets": 100, "TV": 300}  # SigPy's default of 100 leaves its TV unconverged


def best_sigpy(name, kspace, maps, mask, score, weight):
    """Return the image at SigPy's best weight, and its time."""
    options = {"weights": mask.astype("float32"), "max_iter": ITERATIONS[name], "show_pbar": False}
    return best_of(lambda w: PEERS[name](kspace, maps, w, **options).run(), score, weight, 3.0)


def compare(image, mask):
    """Return the images, their PSNR on magnitudes, and the times, for one coil."""
    scanner = cs.MaskedFourierTransform(odl.cn(image.shape, dtype="complex64"), mask)
    data = scanner(image).asarray()
    kspace = np.zeros((1, *mask.shape), "complex64")
    kspace[0, mask] = data

    def score(x):
        return cs.psnr(np.abs(x), np.abs(image), peak=1)

    runs = {
        name: best_sigpy(name, kspace, np.ones_like(kspace), mask, score, 3e-3) for name in PEERS
    }
    best_image, best_seconds = max(runs.values(), key=lambda run: score(run[0]))
    cs.reconstruct(scanner, data, maxiter=2)  # loads the compiled loops
    seconds, ours = timed(lambda: cs.reconstruct(scanner, data).x.asarray())
    target = score(best_image)
    reach = time_to_reach(
        lambda callback: cs.reconstruct(scanner, data, callback=callback),
        lambda x: score(x.asarray()) >= target,
    )
    images = {name: run[0] for name, run in runs.items()} | {"reconstruct": ours}
    return images, [*map(score, images.values()), best_seconds, reach, seconds]


def report(options, cases):
    columns = (
        "SigPy wavelets",
        "SigPy TV",
        "ours",
        "the better SigPy takes",
        "ours to its PSNR",
        "ours takes",
    )
    table = Table("MR, mean PSNR of magnitudes", "case", *columns)
    for case, (truths, mask) in cases.items():
        results = [compare(truth, mask) for truth in truths]
        means = np.mean([figures for _, figures in results], axis=0)
        table.row(case, *means[:3], *map(duration, means[3:]))
        images = {name: np.abs(x) for name, x in {"truth": truths[0], **results[0][0]}.items()}
        save_images(
            options.out / f"mr_{case.split(',')[0].replace(' ', '_')}.png", images, vmin=0, vmax=0.8
        )


def brain(options):
    truths = greys(options.data / "mr/brain")[:: 20 if options.quick else options.every]
    masks = {
        "variable density, 16%": cs.variable_density_mask((256, 256), 0.16, rng=0),
        "lines, 25%": cs.line_mask((256, 256), 0.25, rng=0),
    }
    report(options, {case: (truths, mask) for case, mask in masks.items()})


def complex_brain(options):
    archive = np.load(options.data / "mr/brain_complex_512.npz")
    report(options, {"complex 512x512, its own mask": ([archive["image"]], archive["mask"] > 0)})


def coils(options):
    kspace = np.load(options.data / "mr/brain_8coil_kspace.npy")
    kspace /= np.abs(kspace).max()
    sampled = kspace[0] != 0
    calibration = np.zeros_like(sampled)
    calibration[115 - 12 : 115 + 12, 90 - 12 : 90 + 12] = True
    held = sampled & ~calibration & (np.random.default_rng(0).random(sampled.shape) < 0.1)
    used = sampled & ~held
    maps = sigpy.mri.app.EspiritCalib(kspace * used, show_pbar=False).run()
    space = odl.cn(sampled.shape, dtype="complex64")
    scanner, held_out = (cs.MaskedFourierTransform(space, mask, maps) for mask in (used, held))

    def score(x):
        error = held_out(x).asarray() - kspace[:, held]
        return -20 * np.log10(np.linalg.norm(error) / np.linalg.norm(kspace[:, held]))

    images = {
        f"SigPy {name}": best_sigpy(name, kspace * used, maps, used, score, 1e-3)[0]
        for name in PEERS
    }
    images["reconstruct"] = cs.reconstruct(scanner, kspace[:, used]).x.asarray()
    Table("8 coils, SNR of a held-out tenth of k-space in dB", *images).row(
        *map(score, images.values())
    )
    magnitudes = {name: np.abs(x) for name, x in images.items()}
    save_images(
        options.out / "mr_8_coils.png",
        magnitudes,
        vmin=0,
        vmax=np.percentile(magnitudes["reconstruct"], 99.8),
    )


if __name__ == "__main__":
    run_parts(__doc__, brain, complex_brain, coils)
