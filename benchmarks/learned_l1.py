"""solve_l1 with learned priors, beside TV, a fixed transform and reconstruct; and denoising.

Trained priors are kept in the output directory, and a later run reuses them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import odl
from odl.applications import tomo

import odl_circsense as cs

from .common import Table, duration, grey, greys, run_parts, timed

PATCH, STRIDE, SPARSITY = 4, 1, 3  # of the transform that is learned for sparsity alone
DENOISING_NOISE = 25 / 255


class Problem(NamedTuple):
    forward: odl.Operator
    data: np.ndarray
    truth: np.ndarray
    training: list
    options: dict

    def score(self, image):
        """The PSNR, of magnitudes if the image is complex."""
        values = image.asarray()
        return cs.psnr(np.abs(values) if np.iscomplexobj(values) else values, self.truth)

    def solve(self, **options):
        return cs.solve_l1(self.forward, self.data, **self.options, **options)


def binned(image, size):
    return image.reshape(size, len(image) // size, size, -1).mean((1, 3))


def pixels(size, dtype="float32"):
    return odl.uniform_discr([0, 0], [size, size], (size, size), dtype=dtype)


def mr_problem(image, training, dtype):
    """A fifth of k-space, with complex noise of 0.5% of the white level."""
    mask = cs.variable_density_mask(image.shape, 0.2, rng=0)
    scanner = cs.MaskedFourierTransform(pixels(len(image), dtype), mask)
    noise = np.random.default_rng(0).normal(0, 0.005 / 2**0.5, (mask.sum(), 2)) @ [1, 1j]
    return Problem(scanner, scanner(image).asarray() + noise, image, training, {})


def photo_problem(image, training):
    """A quarter of a random convolution, with noise of 1% of the white level."""
    sensing = cs.random_sensing(pixels(len(image)), 0.25, rng=0)
    noise = np.random.default_rng(0).normal(0, 0.01, sensing.range.shape)
    return Problem(sensing, sensing(image).asarray() + noise, image, training, {})


def ct_problem(fine, size, training, view_count=45):
    """Views of a finer image, relative to water, at a million photons for each ray."""
    spaces = [
        odl.uniform_discr([-128, -128], [128, 128], (n, n), dtype="float32")  # mm
        for n in (size, len(fine))
    ]
    geometry = tomo.parallel_beam_geometry(spaces[0], view_count)
    ray, fine_ray = (tomo.RayTransform(space, geometry, impl="astra_cpu") for space in spaces)
    lines = fine_ray(fine.astype("float32")).asarray()
    counts = np.random.default_rng(0).poisson(1e6 * np.exp(-0.02 * lines)).clip(1)
    data = -np.log(counts / 1e6) / 0.02
    return Problem(ray, data, binned(fine, size), training, {"nonnegative": True})


def best_weight(problem, weight, factor=2.0, **options):
    """Return the best score over weights a ``factor`` apart."""

    @cache
    def score(step):
        return problem.score(problem.solve(weight=weight * factor**step, **options).x)

    best = score(0)
    for direction in 1, -1:  # the curve has plateaus, so only a clear fall ends the search
        for step in range(direction, 5 * direction, direction):
            best = max(best, score(step))
            if score(step) < best - 0.05:
                break
    return best


def get_prior(options, name, images, step_count, **training_options):
    """Train a prior, unless the output directory has it already."""
    path = options.out / f"prior_{name}{'_quick' * options.quick}.npz"
    if not path.exists():
        maxiter = 5 if options.quick else step_count
        seconds, result = timed(
            lambda: cs.learn_prior(images, maxiter=maxiter, rng=0, **training_options)
        )
        print(f"\nTrained the prior {name} for {maxiter} steps in {duration(seconds)}")
        cs.save(path, result.prior)
    return cs.load(path)


def compare_methods(problem, prior):
    """Return the PSNR of each method, and the times of two solves with a given weight."""
    space = problem.forward.domain
    patches = cs.sample_patches(problem.training, PATCH, 20_000, rng=0)
    matrix = cs.learn_transform(patches, SPARSITY).matrix
    sparse = {"analysis": cs.DoublySparseTransform(space, matrix, PATCH, stride=STRIDE)}
    fixed = problem.solve(weight="auto", reweight=3, **sparse)
    default, trained = (
        problem.solve(prior=item, weight="auto") for item in (cs.load_default_prior(), prior)
    )
    tv = {"analysis": odl.Gradient(space, pad_mode="symmetric"), "isotropic": True}
    best_tv = best_weight(problem, trained.weight, init=trained, tol=3e-3, **tv)
    automatic = cs.reconstruct(problem.forward, problem.data, **problem.options)
    scores = [problem.score(result.x) for result in (fixed, default, trained, automatic)]
    calls = (
        lambda: problem.solve(weight=fixed.weight, reweight=3, **sparse),
        lambda: problem.solve(weight=trained.weight, prior=prior),
    )
    return [best_tv, *scores, *(timed(call)[0] for call in calls)]


def report_cases(title, cases):
    """``cases`` maps a name to a problem and its trained prior."""
    methods = "TV, best weight", "learn_transform", "default prior", "trained prior", "reconstruct"
    table, rows = Table(f"{title}, PSNR", "image", *methods, "transform takes", "prior takes"), []
    for name, case in cases.items():
        rows.append(compare_methods(*case))
        table.row(name, *rows[-1][:-2], *map(duration, rows[-1][-2:]))
    means = np.mean(rows, axis=0)
    table.row("mean", *means[:-2], *map(duration, means[-2:]))


def mr(options):
    size = 64 if options.quick else 256
    slices = [binned(x, size) for x in greys(options.data / "mr/brain")]
    tests = list(enumerate(slices))[1 :: 20 if options.quick else 2 * options.every]
    # Crops of the central region, which holds the brain, through a smaller scanner.
    training = [x[size // 8 : -size // 8, size // 8 : -size // 8] for x in slices[::2]]
    scanner = mr_problem(np.zeros((size // 4,) * 2), None, "float32").forward
    init = cs.load_default_prior()
    prior = get_prior(options, "mr", training, 900, forward=scanner, noise=0.005, init=init)
    for name, dtype in ("real", "float32"), ("complex", "complex64"):
        cases = {i: (mr_problem(x, slices[::2], dtype), prior) for i, x in tests}
        report_cases(f"MR from 20% of k-space, {name} space", cases)


def ct(options):
    archive, size = np.load(options.data / "ct/slices_hu.npz"), 64 if options.quick else 256
    slices = {name: archive[name].clip(-1000) / 1000 + 1 for name in ("head", "abdomen")}
    # A quarter of the pixels on each axis, and of the views.
    space = odl.uniform_discr([-32, -32], [32, 32], (size // 4,) * 2, dtype="float32")
    ray = tomo.RayTransform(space, tomo.parallel_beam_geometry(space, 12), impl="astra_cpu")
    cases, init = {}, cs.load_default_prior()
    for name, other in zip(slices, reversed(slices), strict=True):
        training = [binned(slices[other], size)]
        prior = get_prior(options, f"ct_{other}", training, 400, forward=ray, noise=0.2, init=init)
        cases[name] = ct_problem(slices[name], size, training), prior
    report_cases("CT from 45 views", cases)


def get_photograph_prior(options, training, step_count=1500, density=0.5):
    sensing = cs.random_sensing(pixels(64), 0.25, rng=1)
    name = f"photographs_{step_count}_{density}"
    return get_prior(
        options, name, training, step_count, forward=sensing, noise=0.01, density=density
    )


def load_photograph_problems(options, training):
    size = 64 if options.quick else 256
    tests = list(enumerate(greys(options.data / "bsds300/test")))
    return {
        i: photo_problem(binned(x[32:288, 32:288], size), training)
        for i, x in tests[:: 100 if options.quick else options.every]
    }


def photographs(options):
    training = greys(options.data / "bsds300/train")
    prior, problems = (
        get_photograph_prior(options, training),
        load_photograph_problems(options, training),
    )
    report_cases("Photographs from 25%", {i: (problem, prior) for i, problem in problems.items()})


def density(options):
    """Short trainings at several densities of B; at 0.04 it stays the identity, and W the DCT."""
    training = greys(options.data / "bsds300/train")
    problems = load_photograph_problems(options, training).values()
    table = Table("Photographs from 25%, at the weight 0.002", "density of B", "PSNR")
    for fraction in 0.04, 0.2, 0.5, 1.0:
        prior = get_photograph_prior(options, training, 200, fraction)
        scores = [p.score(p.solve(prior=prior, weight=0.002).x) for p in problems]
        table.row(fraction, np.mean(scores))


def denoise_with_all(image, prior):
    """Return the PSNR of each method; the dictionary is learned from the noisy image."""
    noisy, space = np.random.default_rng(0).normal(image, DENOISING_NOISE), odl.rn(image.shape)
    grid = odl.uniform_discr([0, 0], image.shape, image.shape, dtype="float32")
    problem = Problem(odl.IdentityOperator(grid), noisy, image, [], {})
    tv = {"analysis": odl.Gradient(grid, pad_mode="symmetric"), "isotropic": True}
    best_tv = best_weight(problem, 0.065, factor=2**0.25, tol=3e-3, **tv)
    patches = cs.sample_patches(noisy, 8, 40_000, rng=0)
    atoms = cs.learn_dictionary(patches, 256, 4, maxiter=20, rng=0).atoms
    priors = cs.PatchDictionary(space, atoms, stride=1), cs.load_default_prior(), prior, None
    results = (cs.denoise_image(noisy, noise=DENOISING_NOISE, prior=item) for item in priors)
    return [best_tv, *(problem.score(grid.element(result)) for result in results)]


def denoising(options):
    training = greys(options.data / "bsds300/train")
    prior = get_prior(options, "denoising", training, 800, noise=DENOISING_NOISE)
    methods = "TV, best weight", "K-SVD", "default prior", "trained prior", "default"
    table = Table("Denoising at 25/255, PSNR", "images", *methods)
    tests = greys(options.data / "bsds300/test")[:: 100 if options.quick else options.every]
    barbara, size = grey(options.data / "barbara.png"), 64 if options.quick else None
    for name, images in ("Barbara", [barbara]), ("bsds300/test", tests):
        table.row(
            name, *np.mean([denoise_with_all(x[:size, :size], prior) for x in images], axis=0)
        )


if __name__ == "__main__":
    run_parts(__doc__, mr, ct, photographs, density, denoising)
