"""Figure 3 of the circulant paper: 600 test patches, sensed as vectors."""

import matplotlib.pyplot as plt

from ..common import Table, command_line
from .patch_sensing import NOISE_LEVELS, VECTOR_OPERATORS, error_curves


def main():
    options = command_line(__doc__, trials=20)
    table = Table(
        "Figure 3: 1000 x MSE, mean / median / worst trial",
        "S",
        "m",
        "operator",
        *map(str, NOISE_LEVELS),
    )
    figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
    for axis, (sparsity, rows) in zip(axes.flat, [(6, 16), (6, 24), (8, 16), (8, 24)], strict=True):
        error_curves(options, table, axis, VECTOR_OPERATORS, rows, sparsity)
    print(
        "\nThe paper gives curves only: rand-circ is far the worst, at times above 20; both "
        "learned operators beat Gaussian at m = 16; coupled is slightly better than uncoupled."
    )
    figure.savefig(options.out / "figure3.png")


if __name__ == "__main__":
    main()
