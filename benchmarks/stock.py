"""Total variation as an ODL user would write it, with stock functionals and solver."""

import odl


class TotalVariation:
    """``|A x - b|^2 + weight TV(x)``, with A and the gradient both scaled to norm one.

    ``ratio`` is the primal step over the dual one, which matters as much as the weight does.
    """

    def __init__(self, forward, norm, data, nonnegative=False):
        self.space = space = forward.domain
        gradient = odl.Gradient(space, pad_mode="symmetric")
        gradient_norm = 2 * float((space.cell_sides**-2.0).sum()) ** 0.5
        self.operator = odl.BroadcastOperator((1 / norm) * forward, (1 / gradient_norm) * gradient)
        self.fit = odl.functionals.L2NormSquared(forward.range).translated(
            forward.range.element(data / norm)
        )
        bound = (
            odl.functionals.IndicatorNonnegativity
            if nonnegative
            else odl.functionals.ZeroFunctional
        )
        self.bound = bound(space)
        self.penalty = odl.functionals.GroupL1Norm(gradient.range)

    def solve(self, weight, niter, ratio=1.0, callback=None):
        x, step = self.space.zero(), 0.99 / 2**0.5
        terms = odl.functionals.SeparableSum(self.fit, weight * self.penalty)
        odl.solvers.pdhg(
            x, self.bound, terms, self.operator, niter,
            tau=step * ratio**0.5, sigma=step / ratio**0.5, callback=callback,
        )  # fmt: skip
        return x.asarray()
