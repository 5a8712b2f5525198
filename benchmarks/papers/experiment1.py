"""Experiment 1 of the transform paper: Barbara, 11 coefficients a patch, B 25% dense."""

import numpy as np
import odl
import scipy.fft

import odl_circsense as cs

from ..common import Table, command_line, duration, grey, tiles, timed


def plain_numpy(patches, rounds):
    """The paper's method as it reads, for timing; return its recovery PSNR."""
    centred = patches - patches.mean(axis=(1, 2), keepdims=True)
    y = scipy.fft.dctn(centred, axes=(1, 2), norm="ortho").reshape(-1, 64)
    b, covariance = np.eye(64), y.T @ y

    def keep(values, count):
        sizes = np.abs(values)
        return values * (sizes >= np.partition(sizes, -count)[..., -count, None])

    for _ in range(rounds):
        cross, direction, previous = keep(y @ b.T, 11).T @ y, 0, 1
        for _ in range(30):
            gradient = 2 * (b @ covariance - cross) - 4e5 * np.linalg.inv(b).T + 8e5 * b
            energy = np.sum(gradient**2)
            direction, previous = gradient + energy / previous * direction, energy
            b = b - 2e-9 * direction
        b = keep(b.ravel(), 1024).reshape(64, 64)
    return cs.psnr(keep(y @ b.T, 11) @ np.linalg.inv(b).T, y, peak=255)


def main():
    options = command_line(__doc__)
    image = 255 * grey(options.data / "barbara.png")
    patches, rounds = tiles(image, 8), 30 if options.quick else 300
    table = Table(
        "Experiment 1",
        "method",
        "sparsification error",
        "recovery error",
        "PSNR",
        "condition",
        "time",
    )
    table.row("printed in the paper", "0.0450", "0.0474", 34.39, 1.41, "")
    seconds, psnr = timed(lambda: plain_numpy(patches, rounds), 2)
    table.row("the paper's method in plain NumPy", "", "", psnr, "", duration(seconds))
    settings = {
        'method="cg"': {"method": "cg", "weight": 4e5, "step": 2e-9, "maxiter": rounds},
        "default": {},
        "default, maxiter=600": {"maxiter": 2 * rounds},
    }
    results = {}
    for name, setting in settings.items():
        seconds, result = timed(lambda: cs.learn_transform(patches, 11, **setting), 2)
        errors = (f"{error:.4f}" for error in (result.sparsification_error, result.recovery_error))
        table.row(name, *errors, result.psnr, result.condition, duration(seconds))
        results[name] = result
    transform = cs.DoublySparseTransform(odl.rn(image.shape), results["default"].matrix, 8)
    cs.plot.convergence(**results).savefig(options.out / "experiment1_error.png")
    cs.plot.transform(transform).savefig(options.out / "experiment1_transform.png")
    cs.plot.comparison(image, transform.approximate(image, 11)).savefig(
        options.out / "experiment1_image.png"
    )


if __name__ == "__main__":
    main()
