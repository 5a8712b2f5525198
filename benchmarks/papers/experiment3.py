"""Experiment 3 of the transform paper: transforms learned on six MR images, tried on three more."""

import numpy as np
import odl

import odl_circsense as cs

from ..common import Table, command_line, greys, tiles

SPARSITY = round(0.17 * 144)
# The paper's recovery PSNR on its own three images.
PAPER = {
    "DCT": (33.98, 36.11, 34.04),
    "global, 15%": (34.86, 36.93, 34.77),
    "global, 100%": (34.95, 37.06, 34.85),
    "image-specific, 15%": (36.84, 39.97, 37.15),
    "image-specific, 100%": (38.94, 43.32, 39.05),
}


def main():
    options = command_line(__doc__)
    images = [255 * image[2:254, 2:254] for image in greys(options.data / "mr/brain")]
    training, tests = images[:12:2], images[13::3]
    windows = np.lib.stride_tricks.sliding_window_view(np.array(training), (12, 12), (1, 2))
    patches = windows[:, ::3, ::3].reshape(-1, 12, 12)[:: 10 if options.quick else 1]
    space = odl.rn((252, 252))

    def learned(examples, density):
        result = cs.learn_transform(
            examples, SPARSITY, density=density, maxiter=15 if options.quick else 120
        )
        return cs.DoublySparseTransform(space, result.matrix, 12)

    transforms = {"DCT": [cs.DoublySparseTransform(space, np.eye(144), 12)] * 3}
    for density in 0.15, 1:
        transforms[f"global, {density:.0%}"] = [learned(patches, density)] * 3
        transforms[f"image-specific, {density:.0%}"] = [
            learned(tiles(x, 12), density) for x in tests
        ]
    title = "Experiment 3: PSNR of the DCT, then each gain over it in dB (paper, on other images)"
    table = Table(title, "transform", "image 1", "image 2", "image 3", "largest condition")
    baseline = printed_baseline = np.zeros(3)
    for name, printed in PAPER.items():
        psnr = np.array(
            [
                cs.psnr(t.approximate(x, SPARSITY), x, peak=255)
                for t, x in zip(transforms[name], tests, strict=True)
            ]
        )
        cells = [
            f"{a:.2f} ({b:.2f})"
            for a, b in zip(psnr - baseline, printed - printed_baseline, strict=True)
        ]
        table.row(name, *cells, max(np.linalg.cond(t.matrix.toarray()) for t in transforms[name]))
        if name == "DCT":
            baseline, printed_baseline = psnr, np.array(printed)
    cs.plot.transform(transforms["global, 15%"][0]).savefig(options.out / "experiment3.png")


if __name__ == "__main__":
    main()
