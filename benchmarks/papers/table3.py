"""Table 3 of the circulant paper: 241x129 crops of Plane and Gulf, sensed as whole images."""

import numpy as np
import odl

import odl_circsense as cs

from ..common import Table, command_line, save_images
from .patch_sensing import (
    NOISE_LEVELS,
    PATCH_OPERATORS,
    complex_normal,
    held_out_image,
    summary,
    training,
    with_noise,
)

# For each operator, the paper's PSNR at each noise level; our copy is cut short for Gulf.
PAPER = {
    ("Plane", 0.2): [[22.35, 22.50, 22.11, 21.16, 20.12], [26.87, 26.78, 26.23, 25.04, 23.84]],
    ("Plane", 0.3): [[28.35, 28.57, 27.73, 25.99, 24.38], [30.01, 30.05, 29.20, 27.48, 25.94]],
    ("Gulf", 0.2): [[21.33, 21.38] + [np.nan] * 3, [24.62, 24.52] + [np.nan] * 3],
    ("Gulf", 0.3): [[25.58, 25.66] + [np.nan] * 3, [27.00, 26.97] + [np.nan] * 3],
}


def main():
    options = command_line(__doc__, trials=20)
    table = Table(
        "Table 3: PSNR, mean / median / worst trial (paper)",
        "image",
        "ratio",
        "noise",
        *PATCH_OPERATORS,
    )
    space = odl.cn((41, 65) if options.quick else (129, 241))
    dictionary = cs.PatchDictionary(space, training(options.data, 6)[1])
    learned, pictures = cs.learn_kernel(dictionary), {}
    for (name, ratio), paper in PAPER.items():
        image = held_out_image(options.data, name)[96:, 120:][: space.shape[0], : space.shape[1]]
        image = image / image.max()
        mse = np.empty((2, len(NOISE_LEVELS), options.trials))
        for trial in range(options.trials):
            rng = np.random.default_rng(trial)
            mask = cs.random_mask(space.shape, ratio, rng=rng)
            kernels = (
                complex_normal(rng, space.shape),
                cs.learn_kernel(dictionary, init=learned, rng=rng).kernel,
            )
            for i, kernel in enumerate(kernels):
                sensing = cs.CirculantOperator(space, kernel, mask, normalize=True)
                for j, level in enumerate(NOISE_LEVELS):
                    noisy, sigma = with_noise(image, level, rng, None)
                    x = cs.solve_l1(
                        sensing, sensing(noisy), synthesis=dictionary, weight=sigma.item(), tol=5e-3
                    ).x
                    mse[i, j, trial] = np.mean((x.asarray().real - image) ** 2)
                    if (ratio, level) == (0.3, 0.01):
                        pictures[f"{name}, {PATCH_OPERATORS[i]}"] = x.asarray().real
        for j, level in enumerate(NOISE_LEVELS):
            table.row(
                name,
                ratio,
                level,
                *(summary(mse[i, j], paper[i][j]).replace("nan", "?") for i in (0, 1)),
            )
    save_images(options.out / "table3.png", pictures, vmin=0, vmax=1)


if __name__ == "__main__":
    main()
