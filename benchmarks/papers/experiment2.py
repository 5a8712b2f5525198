"""Experiment 2 of the transform paper: Barbara, against the sparsity of the codes and of B."""

import matplotlib.pyplot as plt
import numpy as np
import odl

import odl_circsense as cs

from ..common import Table, command_line, grey, tiles

PAPER_DCT = {10: 32.22, 15: 35.21, 20: 37.91}


def main():
    options = command_line(__doc__)
    image = 255 * grey(options.data / "barbara.png")
    patches, dct = tiles(image, 8), cs.DoublySparseTransform(odl.rn(image.shape), np.eye(64), 8)
    densities = (0.05, 1.0) if options.quick else (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
    title = "Experiment 2: sparsification error / PSNR / condition / rounds, the paper's method"
    table = Table(title, "T0", "DCT (paper)", *(f"{density:.0%}" for density in densities))
    figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
    for sparsity, printed in PAPER_DCT.items():
        figures = []
        for density in densities:
            result = cs.learn_transform(
                patches, sparsity, density=density, method="cg", weight=4e5, warmup=40, tol=1e-3,
                step=1e-8 if density >= 0.5 else 2e-9, maxiter=60 if options.quick else 600,
            )  # fmt: skip
            figures.append(
                (result.sparsification_error, result.psnr, result.condition, result.niter)
            )
        fixed = cs.psnr(dct.approximate(image, sparsity), image, peak=255)
        table.row(
            sparsity,
            f"{fixed:.2f} ({printed})",
            *("{:.4f} / {:.2f} / {:.2f} / {}".format(*f) for f in figures),
        )
        labels = "sparsification error", "recovery PSNR", "condition number", "rounds"
        for axis, label, values in zip(axes.flat, labels, np.transpose(figures), strict=True):
            axis.semilogx(densities, values, "o-", label=f"T0 = {sparsity}")
            axis.set(xlabel="density of B", ylabel=label)
            axis.legend()
    print("\nThe paper gives curves only: 10% is close to 100%, and even 2% beats the DCT.")
    figure.savefig(options.out / "experiment2.png")


if __name__ == "__main__":
    main()
