"""Learned kernels and rows beside random sensing, and the cost of learning and applying them.

Times are CPU times on one thread.
"""

import os

# The libraries read these when they load.
os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import pathlib
import runpy
import time
import tracemalloc
import unittest.mock
from functools import cache, partial

import numpy as np
import odl

import odl_circsense as cs

from .common import Table, duration, greys, run_parts

RATIO = 0.25


@cache
def learn_atoms(data_directory):
    patches = cs.sample_patches(greys(data_directory / "bsds300/train"), 8, 20_000, rng=0)
    return cs.learn_dictionary(patches, 256, 6, rng=0).atoms


def measure_cpu_times(functions, repeats):
    """Return the least time of each function; the calls alternate, so all meet the same load."""
    times = np.full(len(functions), np.inf)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start = time.process_time()
            function()
            times[index] = min(times[index], time.process_time() - start)
    return times


def crop_centre(image, side):
    top, left = ((size - side) // 2 for size in image.shape)
    return image[top : top + side, left : left + side]


def quality(options):
    """Recover the centre of every tenth test image, each with its own seed."""
    side, step = (72, 50) if options.quick else (256, 10)
    images = [crop_centre(image, side) for image in greys(options.data / "bsds300/test")[::step]]
    space, training = odl.rn((side, side)), greys(options.data / "bsds300/train")
    dictionary = cs.PatchDictionary(space, learn_atoms(options.data))

    def learn_sensing(rng, **mixing):
        kernel = cs.learn_kernel(dictionary, rng=rng, **mixing).kernel
        return cs.CirculantOperator(space, kernel, cs.random_mask(space.shape, RATIO, rng=rng))

    def compute_psnr(sensing, image):
        result = cs.solve_l1(sensing, sensing(image), synthesis=dictionary)
        return cs.psnr(result.x, image, peak=1)

    builders = {
        "`random_sensing`": partial(cs.random_sensing, space, RATIO),
        "`learn_kernel`": learn_sensing,
        '`learn_kernel(mixture="flat")`': partial(learn_sensing, mixture="flat"),
        "`design_sensing`": partial(cs.design_sensing, space, training, RATIO),
    }
    title = f"PSNR at {side}x{side} and {RATIO:.0%}: mean (mean and least lead over random_sensing)"
    table, baseline = Table(title, "kernel", "random rows", "`learn_mask`"), None
    for name, build in builders.items():
        scores = np.empty((2, len(images)))
        for index, image in enumerate(images):
            rng = np.random.default_rng(index)
            random_rows = build(rng=rng)
            mask = cs.learn_mask(random_rows, dictionary, RATIO, rng=rng).mask
            learned_rows = cs.CirculantOperator(space, random_rows.kernel, mask)
            scores[:, index] = compute_psnr(random_rows, image), compute_psnr(learned_rows, image)
        baseline = scores[0] if baseline is None else baseline
        table.row(
            name,
            *(
                f"{row.mean():.2f} ({lead.mean():+.2f}, {lead.min():+.2f})"
                for row, lead in zip(scores, scores - baseline, strict=True)
            ),
        )


def rows(options):
    table = Table("learn_mask at 25%", "operator", "size", "time", "sweeps", "peak memory")
    atoms, side = learn_atoms(options.data), 128 if options.quick else 1024
    for operator_type, shape in [
        (cs.CirculantOperator, (side // 4, side // 4)),
        (cs.CirculantOperator, (side, side)),
        (cs.ToeplitzOperator, (side, side)),
        (cs.CirculantOperator, (side**2,)),
    ]:
        dictionary = cs.PatchDictionary(odl.rn(shape), atoms if shape[1:] else atoms[:, 0])
        kernel = cs.learn_kernel(dictionary, toeplitz=operator_type is cs.ToeplitzOperator, rng=0)
        operator = operator_type(dictionary.range, kernel.kernel)
        learn = partial(cs.learn_mask, operator, dictionary, RATIO, rng=0)
        [seconds] = measure_cpu_times([learn], 2)
        tracemalloc.start()
        sweep_count, peak_bytes = learn().niter, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size, memory = "x".join(map(str, shape)), f"{peak_bytes / 1e6:.0f} MB"
        table.row(f"`{operator_type.__name__}`", size, duration(seconds), sweep_count, memory)


def objective(options):
    """Compare both searches at the largest size that the dense one serves."""
    space = odl.rn((24, 24) if options.quick else (64, 64))
    dictionary = cs.PatchDictionary(space, learn_atoms(options.data))
    table = Table(f"gram_error at {space.shape}", "kernel", "random rows", "matrix-free", "dense")
    blur = cs.CirculantOperator.from_psf(space, np.ones((3, 3)) / 6)
    for name, taps in {
        "`learn_kernel`": cs.learn_kernel(dictionary, rng=0).kernel,
        "`random_sensing`": cs.random_sensing(space, RATIO, rng=0).kernel,
        "3x3 box blur": blur.kernel,
    }.items():
        learn = partial(cs.learn_mask, cs.CirculantOperator(space, taps), dictionary, RATIO, rng=0)
        with unittest.mock.patch("odl_circsense.learning.mask._MAX_DENSE_SIZE", 0):
            matrix_free = learn().mask
        masks = cs.random_mask(space.shape, RATIO, rng=0), matrix_free, learn().mask
        operators = (cs.CirculantOperator(space, taps, mask) * dictionary for mask in masks)
        table.row(name, *map(cs.gram_error, operators))


def kernel(options):
    table = Table("learn_kernel on 8x8 tiles", "size", "axes with border tiles", "time", "ratio")
    shapes = [(160, 200), (504, 640), (500, 640), (500, 636)][: 1 if options.quick else None]
    dictionaries = [
        cs.PatchDictionary(odl.rn(shape), learn_atoms(options.data)) for shape in shapes
    ]
    times = measure_cpu_times([partial(cs.learn_kernel, each) for each in dictionaries], 7)
    for shape, seconds in zip(shapes, times, strict=True):
        size, border_count = "x".join(map(str, shape)), np.count_nonzero(np.mod(shape, 8))
        table.row(size, border_count, duration(seconds), f"{seconds / times[0]:.1f}")


def transform(options):
    """Apply the operator and its adjoint; the dense product runs as a dictionary of W's rows."""
    title = "DoublySparseTransform at 256x256, with a stride of a quarter patch"
    table = Table(title, "patch", "density of B", "time", "dense product", "speed-up")
    rng = np.random.default_rng(0)
    image = odl.rn((256, 256)).element(rng.random((256, 256)))
    for side, density in (8, 0.02), (16, 0.02), (32, 0.02), (32, 0.1):
        matrix = rng.standard_normal((side**2,) * 2) * cs.random_mask(
            (side**2,) * 2, density, rng=0
        )
        sparse = cs.DoublySparseTransform(image.space, matrix, side, stride=side // 4)
        atoms = sparse.rows.matrix.reshape(-1, side, side)
        dense = cs.PatchDictionary(image.space, atoms, stride=side // 4).adjoint
        np.testing.assert_allclose(sparse(image).asarray(), dense(image).asarray(), atol=1e-10)
        calls = [partial(each.adjoint * each, image) for each in (sparse, dense)]
        ours, theirs = measure_cpu_times(calls, 2 if options.quick else 15)
        speed_up = f"{theirs / ours:.1f}"
        table.row(f"{side}x{side}", f"{density:.0%}", duration(ours), duration(theirs), speed_up)


def accuracy(options):
    """Compare NonuniformFourierTransform with the direct sum at 1,000 random points."""
    table = Table("Relative error", "size", "dtype", "white noise", "corner pixel")
    rng = np.random.default_rng(0)
    for shape in [(256, 256), (64, 64, 64), (16, 16, 16), (2048,)]:
        points = rng.uniform(-0.5, 0.5, (1000, len(shape)))
        first, *others = (
            np.exp(-2j * np.pi * np.outer(cycles, np.arange(size) - size // 2)) / size**0.5
            for cycles, size in zip(points.T, shape, strict=True)
        )
        for dtype in "complex64", "complex128":
            space, errors = odl.cn(shape, dtype=dtype), []
            operator = cs.NonuniformFourierTransform(space, points, unit="cycles/pixel")
            for image in rng.standard_normal(shape), np.eye(1, space.size).reshape(shape):
                expected = np.tensordot(first, image, 1)
                for factors in others:
                    expected = np.einsum("kj...,kj->k...", expected, factors)
                error = np.linalg.norm(operator(image).asarray() - expected)
                errors.append(f"{error / np.linalg.norm(expected):.1e}")
            table.row("x".join(map(str, shape)), dtype, *errors)


def load_example(name):
    return runpy.run_path(str(pathlib.Path(__file__).parents[1] / "examples" / f"{name}.py"))


def coupled(options):
    """Set11 with the kernel and the prior of examples/coupled_training.py."""
    example, training = load_example("coupled_training"), greys(options.data / "bsds300/train")
    tests = [crop_centre(x, 64) if options.quick else x for x in greys(options.data / "set11")]
    columns = "designed, default prior", "coupled", "coupled, reconstruct", "mean of the last two"
    table = Table("Set11, mean PSNR", "ratio", *columns)
    for ratio in 0.1, 0.3:
        log_gains, prior = example["train_coupled"](training, ratio, 4 if options.quick else 1)
        scores = []
        for image in tests[:: options.every]:
            designed, trained = (
                example["build_sensing"](image.shape, training, ratio, gains, 0)
                for gains in (0 * log_gains, log_gains)
            )
            results = [
                cs.solve_l1(designed, designed(image), prior=cs.load_default_prior()).x,
                cs.solve_l1(trained, trained(image), prior=prior).x,
                cs.reconstruct(trained, trained(image)).x,
            ]
            results.append((results[1] + results[2]) / 2)
            scores.append([cs.psnr(x, image, peak=1) for x in results])
        table.row(ratio, *np.mean(scores, axis=0))


def channel(options):
    """The error of examples/channel_estimation.py over that of least squares on the support."""
    example = load_example("channel_estimation")
    table = Table("Excess error in dB", "pilots", "noise given", "all", "median", "worst", "time")
    for name in "build_sounder", "build_ofdm_receiver":
        for is_known in False, True:
            rng, start, count = (
                np.random.default_rng(1),
                time.process_time(),
                2 if options.quick else 20,
            )
            trials = [
                example["estimate_channel"](example[name](rng), rng, is_noise_known=is_known)
                for _ in range(count)
            ]
            truth, *estimates = np.swapaxes(trials, 0, 1)
            errors = (
                np.linalg.norm(estimates - truth, axis=-1) / np.linalg.norm(truth, axis=-1)
            ) ** 2
            total, each = (10 * np.log10(a / b) for a, b in (errors.sum(axis=1), errors))
            seconds = duration((time.process_time() - start) / count)
            table.row(
                name.removeprefix("build_"), is_known, total, np.median(each), each.max(), seconds
            )


if __name__ == "__main__":
    run_parts(__doc__, quality, rows, objective, kernel, transform, accuracy, coupled, channel)
