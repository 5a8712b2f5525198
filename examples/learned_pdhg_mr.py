"""MR from a fifth of k-space in a plain ODL script: a learned prior against total variation."""

import numpy as np
import odl
import pywt

import odl_circsense as cs
from odl_circsense.functionals import DataFit, GroupL1Norm, L1Norm

WEIGHT = 1e-3


def slice_from(photograph, size):
    """Stand in for a slice: a photograph in a dark surround, with a smooth phase."""
    magnitude = photograph.reshape(size, -1, size, len(photograph) // size).mean((1, 3)) / 255
    y, x = np.indices(magnitude.shape) / size - 0.5
    return magnitude * (np.hypot(x, 0.8 * y) < 0.38) * np.exp(2j * (x + y**2))


def main(step=1, picture="learned_pdhg_mr.png"):
    size = 128 // step
    space = odl.uniform_discr([0, 0], [size, size], (size, size), dtype="complex64")  # mm
    image = slice_from(pywt.data.camera(), size)
    scanner = cs.MaskedFourierTransform(space, cs.variable_density_mask(space.shape, 0.2, rng=0))
    noise = np.random.default_rng(0).normal(0, 0.002, (*scanner.range.shape, 2)) @ [1, 1j]
    data = scanner(image).asarray() + noise

    def solve(analysis, penalty, x, niter):
        stacked = odl.BroadcastOperator(scanner, analysis)
        terms = odl.functionals.SeparableSum(DataFit(scanner.range, data), penalty)
        tau, sigma = cs.primal_dual_steps(stacked, data)
        odl.solvers.pdhg(x, L1Norm(space, 0.0), terms, stacked, niter, tau=tau, sigma=sigma)
        return x

    gradient = odl.Gradient(space, pad_mode="symmetric")
    smooth = [
        solve(gradient, GroupL1Norm(gradient.range, weight), scanner.adjoint(data), 200)
        for weight in (2e-4, 5e-4, 1.5e-3)
    ]
    best_tv = max(cs.psnr(x, image) for x in smooth)

    prior = cs.load_default_prior()
    transform, x = prior.build_transform(space), smooth[1].copy()
    for _ in range(4):  # each solve spares the coefficients that the prior takes for signal
        weights = prior.compute_weights(transform(x))
        solve(0.3 * transform, L1Norm(transform.range, WEIGHT * weights), x, 30)

    lead = cs.psnr(x, image) - best_tv
    print(f"TV at its best weight {best_tv:.1f} dB; the learned prior leads by {lead:.1f} dB")
    cs.plot.comparison(image, x).savefig(picture)
    return lead


if __name__ == "__main__":
    main()
