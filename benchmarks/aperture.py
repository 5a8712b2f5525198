"""Designed apertures beside random ones, on a sensor with 2x2 binning and photon noise."""

from collections import defaultdict

import numpy as np
import odl
import scipy.stats

import odl_circsense as cs

from .common import Table, command_line, duration, grey, save_images, timed

PHOTONS = 2e4, 2e5, 2e6
BINNING = 2
HALF_OPEN_HOLES = 2, 3, 4, 6, 8, 11, 16
SPARSE = (4, 1), (4, 4), (4, 32), (8, 1), (8, 8), (12, 1)  # the side of the holes, and their count


def random_aperture(side, hole, rng, count=None):
    """Square holes at random cells of a grid; by default in half of them."""
    cells = -(-side // hole)
    mask = cs.random_mask((cells, cells), count / cells**2 if count else 0.5, rng=rng)
    return np.kron(mask, np.ones((hole, hole)))[:side, :side]


def pinhole(side, hole):
    return np.pad(np.ones((hole, hole)), (side - hole) // 2)


def score(masks, photons, scenes):
    """Return the PSNR of each scene, which has its own mask."""
    decibels = []
    for seed, (mask, scene) in enumerate(zip(masks, scenes, strict=True)):
        space = odl.rn(scene.shape, dtype="float32")
        camera = cs.ConvolutionOperator(space, photons * mask / mask.size, binning=BINNING)
        counts = np.random.default_rng(seed).poisson(camera(scene).asarray().clip(0))
        result = cs.reconstruct(camera, counts, noise="poisson", nonnegative=True)
        decibels.append(cs.psnr(result.x, scene, peak=1))
    return np.array(decibels)


def main():
    options = command_line(__doc__)
    side, every = (64, 50) if options.quick else (128, 10)
    training = [grey(path) for path in sorted((options.data / "bsds300/train").iterdir())[:30]]
    tests = sorted((options.data / "bsds300/test").iterdir())[::every]
    scenes = [grey(path)[100 : 100 + side, 100 : 100 + side] for path in tests]
    seeds = range(len(scenes))  # each scene has its own random mask, so that no lucky one decides

    def half_open(size):
        return {
            f"holes of {hole}": [random_aperture(size, hole, seed) for seed in seeds]
            for hole in HALF_OPEN_HOLES
        }

    sparse = {
        f"{count} of {hole}x{hole}": [
            pinhole(side, hole) if count == 1 else random_aperture(side, hole, seed, count)
            for seed in seeds
        ]
        for hole, count in SPARSE
    }
    table = Table(
        f"{side}x{side} scenes: mean PSNR in dB of {len(scenes)} Berkeley test crops",
        *("photons", "mask", "best plain mask", "its PSNR", "designed"),
        *("gain", "its standard error", "time"),
    )
    cases = (
        (side // 2, 0.5, half_open(side // 2)),
        (side, 0.5, half_open(side)),
        (side, None, sparse),
    )
    pictures = {}
    for photons in PHOTONS:
        by_size = defaultdict(dict)  # a free opening competes with the half-open masks too
        for size, fraction, rivals in cases:
            scores = by_size[size]
            scores |= {name: score(masks, photons, scenes) for name, masks in rivals.items()}
            best = max(scores, key=lambda name: scores[name].mean())
            settings = {"photons": photons, "binning": BINNING, "open_fraction": fraction}
            settings |= {"scene_shape": (side, side), "rng": 0}
            seconds, design = timed(lambda: cs.design_aperture((size, size), training, **settings))
            ours = score([design.mask] * len(scenes), photons, scenes)
            opening = "half open" if fraction else f"free: {design.open_fraction:.2%}"
            kind, gains = f"{size}x{size}, {opening}", ours - scores[best]
            figures = scores[best].mean(), ours.mean(), gains.mean(), scipy.stats.sem(gains)
            table.row(f"{photons:.0e}", kind, best, *figures, duration(seconds))
            pictures[f"{photons:.0e} photons, {kind}"] = design.mask
    save_images(options.out / "apertures.png", pictures, vmin=0, vmax=1)


if __name__ == "__main__":
    main()
