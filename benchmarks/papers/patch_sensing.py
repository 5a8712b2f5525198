"""The patch experiments of the circulant paper (sections 6.3 and 6.4): operators and recovery."""

from functools import cache

import numpy as np
import odl

import odl_circsense as cs

from ..common import grey, greys, tiles

NOISE_LEVELS = (0.0, 0.01, 0.05, 0.1, 0.15)
VECTOR_OPERATORS = ("rand-circ", "Gaussian", "opt-plus-rand-circ", "coupled-plus-rand-circ")
PATCH_OPERATORS = ("rand-2D-circ", "opt-plus-rand-2D-circ")
IMAGES = {"Castle": "102061", "Gulf": "219090", "Plane": "37073"}


def held_out_image(data, name):
    image = grey(data / f"bsds300/test/{IMAGES[name]}.jpg")
    return image / image.max()


def held_out_patches(data, count):
    """Draw patches that do not overlap, evenly from the test images."""
    rng = np.random.default_rng(0)
    images = greys(data / "bsds300/test")
    chosen = [rng.choice(tiles(x / x.max(), 8), 6, replace=False) for x in images]
    return rng.permutation(np.concatenate(chosen))[:count]


@cache
def training(data, sparsity):
    """Return 100 patches from each training image, and their K-SVD atoms."""
    images = [image / image.max() for image in greys(data / "bsds300/train")]
    patches = cs.sample_patches(images, 8, 20_000, rng=0)
    return patches, cs.learn_dictionary(patches, 256, sparsity, rng=0).atoms


def complex_normal(rng, shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def with_noise(signals, level, rng, axes):
    """Add noise whose peak is ``level`` times the signal's; return the sum and each sigma."""
    noise = rng.standard_normal(signals.shape)
    sigma = (
        level * np.abs(signals).max(axes, keepdims=True) / np.abs(noise).max(axes, keepdims=True)
    )
    return signals + sigma * noise, sigma


def draw_operators(name, data, count, rows, sparsity, rng):
    """Return complex sensing with normalised columns, and the dictionary, for a batch."""
    patches, atoms = training(data, sparsity)
    shape = (8, 8) if name in PATCH_OPERATORS else (64,)
    space, atoms = odl.cn((count, *shape)), atoms.reshape(256, *shape)
    mask = cs.random_mask(shape, rows / 64, rng=rng)
    if name == "Gaussian":
        matrix = complex_normal(rng, (rows, 64))
        sensing = odl.MatrixOperator(matrix / np.linalg.norm(matrix, axis=0), domain=space, axis=1)
        return sensing, cs.PatchDictionary(space, atoms)
    if name.startswith("rand"):
        kernel = complex_normal(rng, shape)
    elif name.startswith("opt"):
        kernel = cs.learn_kernel(cs.PatchDictionary(space, atoms), rng=rng).kernel
    else:
        options = {"init": atoms, "real": False, "rng": rng, "maxiter": 20}
        coupled = cs.learn_coupled(patches.reshape(-1, 64), 256, sparsity, rows / 64, **options)
        atoms, kernel, mask = coupled.atoms, coupled.kernel, coupled.mask
    return cs.CirculantOperator(space, kernel, mask, normalize=True), cs.PatchDictionary(
        space, atoms
    )


def errors(name, data, patches, rows, levels, trials, sparsity=6):
    """Return the mean squared error of every trial (rows) at every noise level (columns)."""
    results = np.empty((trials, len(levels)))
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        sensing, dictionary = draw_operators(name, data, len(patches), rows, sparsity, rng)
        truth = patches.reshape(sensing.domain.shape)
        for column, level in enumerate(levels):
            noisy, sigma = with_noise(truth, level, rng, tuple(range(1, truth.ndim)))
            weight = sigma.reshape(-1, *[1] * truth.ndim) + 1e-9 * bool(level)
            measured = sensing(sensing.domain.element(noisy + 0j))
            x = cs.solve_l1(sensing, measured, synthesis=dictionary, weight=weight, tol=5e-3).x
            results[trial, column] = np.mean((x.asarray().real - truth) ** 2)
    return results


def summary(mse, paper):
    """Format the mean, median and worst PSNR of some trials, and the paper's mean."""
    psnr = -10 * np.log10(mse)
    return f"{psnr.mean():.2f} / {np.median(psnr):.2f} / {psnr.min():.2f} ({paper:.2f})"


def error_curves(options, table, axis, names, rows, sparsity):
    """Print and draw the error against the noise level, as Figures 3 and 5 do."""
    patches = held_out_patches(options.data, 60 if options.quick else 600)
    for name in names:
        mse = 1e3 * errors(
            name, options.data, patches, rows, NOISE_LEVELS, options.trials, sparsity
        )
        cells = [f"{c.mean():.2f} / {np.median(c):.2f} / {c.max():.1f}" for c in mse.T]
        table.row(sparsity, rows, name, *cells)
        axis.semilogy(NOISE_LEVELS, mse.mean(axis=0) / 1e3, "o-", label=name)
    axis.set(title=f"S = {sparsity}, m = {rows}", xlabel="noise level", ylabel="mean MSE")
    axis.legend()
