"""A hand-written ODL script that adds a learned transform to total variation."""

import numpy as np
import odl
import pywt

import odl_circsense as cs
from odl_circsense.functionals import DataFit, L1Norm, NonNegative


def main(step=1, picture="own_pdhg.png"):
    image = pywt.data.camera()[:: 2 * step, :: 2 * step] / 255
    space = odl.uniform_discr([0, 0], image.shape, image.shape)  # cells of size one
    sensing = cs.design_sensing(space, pywt.data.aero(), 0.25, rng=0)
    data = sensing(image)

    patches = cs.sample_patches(pywt.data.ascent(), (8, 8), 5000, rng=0)
    transform = cs.DoublySparseTransform(space, cs.learn_transform(patches, 11).matrix, 8, stride=4)
    weights = np.r_[0, np.full(63, 3e-4)]  # the first coefficient is the patch's mean
    gradient = odl.Gradient(space, pad_mode="symmetric")

    stacked = odl.BroadcastOperator(sensing, gradient, transform)
    terms = odl.functionals.SeparableSum(
        DataFit(sensing.range, data),
        1e-3 * odl.functionals.GroupL1Norm(gradient.range),
        L1Norm(transform.range, weights),
    )
    squared_norm = sensing.norm() ** 2 + 8 + transform.norm() ** 2
    x, tau = space.zero(), 10.0  # ODL needs the steps as Python floats
    odl.solvers.pdhg(
        x, NonNegative(space), terms, stacked, 300, tau=tau, sigma=1 / (tau * squared_norm)
    )

    print(f"{cs.psnr(x, image):.1f} dB")
    cs.plot.comparison(image, x).savefig(picture)
    return cs.psnr(x, image)


if __name__ == "__main__":
    main()
