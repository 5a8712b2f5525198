"""Figure 5 of the circulant paper: 600 test patches, sensed by 2D circulant operators."""

import matplotlib.pyplot as plt

from ..common import Table, command_line
from .patch_sensing import NOISE_LEVELS, PATCH_OPERATORS, error_curves


def main():
    options = command_line(__doc__, trials=20)
    table = Table(
        "Figure 5: 1000 x MSE, mean / median / worst trial",
        "S",
        "m",
        "operator",
        *map(str, NOISE_LEVELS),
    )
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for axis, rows in zip(axes, (16, 24), strict=True):
        error_curves(options, table, axis, PATCH_OPERATORS, rows, 6)
    print("\nThe paper gives curves only: rand-2D-circ is far worse, at times above 20 or 40.")
    figure.savefig(options.out / "figure5.png")


if __name__ == "__main__":
    main()
