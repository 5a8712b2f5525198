"""Table 2 of the circulant paper: Castle and Gulf, sensed and recovered patch by patch."""

import matplotlib.pyplot as plt
import numpy as np

from ..common import Table, command_line, tiles
from .patch_sensing import NOISE_LEVELS, VECTOR_OPERATORS, errors, held_out_image, summary

# For each operator, the paper's PSNR at each noise level.
PAPER = {
    ("Castle", 16): [[19.41, 18.61, 17.87, 16.88, 16.22], [25.58, 24.40, 23.55, 22.35, 21.27],
                     [25.03, 24.41, 23.56, 22.70, 22.15], [25.31, 24.72, 23.95, 23.05, 22.42]],
    ("Castle", 24): [[25.66, 24.05, 22.07, 20.15, 18.82], [28.77, 27.22, 25.58, 23.91, 22.56],
                     [27.02, 26.05, 24.31, 22.99, 22.28], [27.43, 26.50, 24.76, 23.36, 22.53]],
    ("Gulf", 16): [[19.57, 18.87, 18.06, 17.23, 16.48], [25.64, 24.48, 23.65, 22.51, 21.39],
                   [25.13, 24.59, 23.69, 22.76, 22.16], [25.36, 24.87, 24.06, 23.15, 22.47]],
    # Our copy of the paper is legible only for the first two noise levels here.
    ("Gulf", 24): [[25.91, 24.29], [29.06, 27.55], [27.39, 26.45], [27.58, 26.77]],
}  # fmt: skip


def main():
    options = command_line(__doc__, trials=20)
    table = Table(
        "Table 2: PSNR, mean / median / worst trial (paper)",
        "image",
        "m",
        "noise",
        *VECTOR_OPERATORS,
    )
    figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
    for axis, ((name, rows), printed) in zip(axes.flat, PAPER.items(), strict=True):
        patches = tiles(held_out_image(options.data, name), 8)[:: 24 if options.quick else 1]
        paper = [row + [np.nan] * (len(NOISE_LEVELS) - len(row)) for row in printed]
        ours = [
            errors(operator, options.data, patches, rows, NOISE_LEVELS, options.trials)
            for operator in VECTOR_OPERATORS
        ]
        for i, level in enumerate(NOISE_LEVELS):
            cells = [
                summary(mse[:, i], row[i]).replace("nan", "?")
                for mse, row in zip(ours, paper, strict=True)
            ]
            table.row(name, rows, level, *cells)
        for operator, mse, row in zip(VECTOR_OPERATORS, ours, paper, strict=True):
            (line,) = axis.plot(
                NOISE_LEVELS, -10 * np.log10(mse).mean(axis=0), "o-", label=operator
            )
            axis.plot(NOISE_LEVELS, row, ":", color=line.get_color())
        axis.set(title=f"{name}, m = {rows} (dotted: paper)", xlabel="noise level", ylabel="PSNR")
        axis.legend()
    figure.savefig(options.out / "table2.png")


if __name__ == "__main__":
    main()
