"""CT from 30 views in a plain ODL script: a learned prior against total variation.

ODL's ray transform needs ASTRA. With scikit-image instead, the two grids disagree so much that
little of the lead is left.
"""

import numpy as np
import odl
import scipy.ndimage
from odl.applications import tomo

import odl_circsense as cs
from odl_circsense.functionals import DataFit, GroupL1Norm, L1Norm, NonNegative

WEIGHT = 1.0


def body(size, seed):
    """Draw a body with organs, bones and smooth variations, as attenuation relative to water's."""
    rng = np.random.default_rng(seed)
    organs, bones, shade = (
        scipy.ndimage.gaussian_filter(rng.normal(size=(size, size)), size * width)
        for width in (0.05, 0.03, 0.03)
    )
    y, x = np.indices((size, size)) / size - 0.5
    values = 1 + 0.3 * (organs > 0) + (bones > 1.5 * bones.std()) + 0.1 * shade / shade.std()
    return scipy.ndimage.gaussian_filter(values * (np.hypot(x, 1.2 * y) < 0.45), size / 200)


def binned(image):
    return image.reshape(len(image) // 2, 2, -1, 2).mean((1, 3))


def main(step=1, picture="learned_pdhg_ct.png", impl=None):
    size = 96 // step
    space, fine_space = (
        odl.uniform_discr([-size / 2] * 2, [size / 2] * 2, (n, n), dtype="float32")
        for n in (size, 2 * size)
    )
    geometry = tomo.parallel_beam_geometry(space, 30 // step)
    ray, fine = tomo.RayTransform(space, geometry, impl=impl), body(2 * size, 0)
    image, lines = binned(fine), tomo.RayTransform(fine_space, geometry, impl=impl)(fine).asarray()
    data = lines + np.random.default_rng(0).normal(0, 0.002 * lines.max(), lines.shape)

    def solve(analysis, penalty, x, niter):
        stacked = odl.BroadcastOperator(ray, analysis)
        terms = odl.functionals.SeparableSum(DataFit(ray.range, data), penalty)
        tau, sigma = cs.primal_dual_steps(stacked, data)
        odl.solvers.pdhg(x, NonNegative(space), terms, stacked, niter, tau=tau, sigma=sigma)
        return x

    # One step size serves both parts of the stack, so the factors make their norms alike.
    gradient = 4 * odl.Gradient(space, pad_mode="symmetric")
    start = tomo.fbp_op(ray)(data)
    smooth = [
        solve(gradient, GroupL1Norm(gradient.range, weight), start.copy(), 200)
        for weight in (0.25, 0.5, 1.0)
    ]
    best_tv = max(cs.psnr(x, image) for x in smooth)

    prior = cs.load_default_prior()
    transform, x = prior.build_transform(space), smooth[1].copy()
    for _ in range(4):  # each solve spares the coefficients that the prior takes for signal
        weights = prior.compute_weights(transform(x))
        solve(2 * transform, L1Norm(transform.range, WEIGHT * weights), x, 75)

    lead = cs.psnr(x, image) - best_tv
    print(f"TV at its best weight {best_tv:.1f} dB; the learned prior leads by {lead:.1f} dB")
    cs.plot.comparison(image, x).savefig(picture)
    return lead


if __name__ == "__main__":
    main()
