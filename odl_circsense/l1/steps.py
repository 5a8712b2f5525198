"""Step sizes for hand-written calls of ODL's primal-dual solver."""

import math
import warnings
from typing import Any

import numpy as np
import odl

from ..core import arrays
from ..functionals.convex import DataFit
from ..operators.algebra import Chain, Identity, Scaled
from ..operators.base import ArrayOperator
from ..operators.conditioning import estimate_norm, typical_gain
from ..operators.foreign import as_matrix

_SIGNAL_TO_RESIDUAL = 35.0  # the fewest iterations for TV at its best weight, on training images
_UNEVEN = 30.0  # a ratio of norms that costs about ten times the iterations


def _unweighted(operator: ArrayOperator) -> ArrayOperator:
    """Return a matrix whose plain norms are those of the operator between its weighted spaces."""
    before = Scaled(Identity(operator.domain), operator.source.weights() ** -0.5)
    return Scaled(Chain(operator, before), operator.target.weights() ** 0.5)


def _curvature(forward: ArrayOperator, data: Any) -> float:
    """Return the second derivative of the data term near its minimum, in the norm of its space."""
    if not isinstance(data, odl.functionals.Functional):
        data = DataFit(forward.range, forward.read_data(data))
    layout = forward.target
    if hasattr(data, "data"):
        least = data.data
    else:
        least = arrays.to_numpy(layout.unwrap(data.proximal(1e12)(layout.space.zero())))
    least = arrays.cast(least, single=False)
    change = (least if least.any() else least + 1) / _SIGNAL_TO_RESIDUAL
    rise = float(np.real(data(layout.wrap(least + change)) - data(layout.wrap(least))))
    curvature = 2 * rise / arrays.inner(change, change * layout.weights())
    if not 0 < curvature < math.inf:
        raise ValueError(
            f"data must be measurements or a smooth data term, got a {type(data).__name__} that "
            "is flat or infinite beside its minimum; solve_l1 handles constraints"
        )
    return curvature


def primal_dual_steps(operator: odl.Operator, data: Any) -> tuple[float, float]:
    """Return ``tau`` and ``sigma`` for `odl.solvers.pdhg`, as Python floats.

    Their product is safe for the operator's norm. Their ratio, which decides the speed, is that of
    the image to the dual variables when the residual is a few percent of the data. So the iterates
    do not depend on the unit of the data, of the operator or of length.

    One ``sigma`` serves all parts of a `BroadcastOperator`, so their norms should be alike. If
    they are not, a warning gives the factor for each part.

    Parameters
    ----------
    operator : linear ODL operator
        What `pdhg` gets: the forward operator, or a `BroadcastOperator` that starts with it.
    data : array, element or functional
        The measurements, if the data term is ``functionals.DataFit(forward.range, data)``.
        Otherwise the data term itself, one of this package's or of ODL's.

    Examples
    --------
    >>> import odl_circsense as cs
    >>> sensing = cs.random_sensing(odl.uniform_discr(0, 1, 64), 0.5, rng=0)
    >>> x, data = sensing.domain.zero(), sensing(np.eye(64)[5])
    >>> tau, sigma = primal_dual_steps(sensing, data)
    >>> f, g = cs.functionals.L1Norm(x.space, 1e-3), DataFit(sensing.range, data)
    >>> odl.solvers.pdhg(x, f, g, sensing, 200, tau=tau, sigma=sigma)
    >>> np.flatnonzero(x.asarray().round(2)).tolist()
    [5]
    """
    whole = as_matrix("operator", operator)
    parts = [whole]
    given = data.domain if isinstance(data, odl.Operator) else getattr(data, "space", None)
    if isinstance(operator, odl.BroadcastOperator) and given != operator.range:
        parts = whole.parts
    curvature = _curvature(parts[0], data)

    def measure(part: ArrayOperator) -> tuple[float, float]:
        matrix = _unweighted(part)
        gain = typical_gain(matrix) or 1.0
        return gain, gain * estimate_norm(Scaled(matrix, 1 / gain), single=False)

    gains, norms = zip(*map(measure, parts), strict=True)
    if not norms[0]:
        raise ValueError("operator must measure something, got a forward operator of zero")
    if any(norm and not 1 / _UNEVEN < norm / norms[0] < _UNEVEN for norm in norms):
        factors = ", ".join(f"{norms[0] / (norm or norms[0]):.3g}" for norm in norms)
        warnings.warn(
            f"the parts of operator differ so much in norm that pdhg will be slow; multiply them "
            f"by {factors}, and divide the weights of their l1 norms by the same",
            stacklevel=2,
        )
    norm = measure(whole)[1] if len(parts) > 1 else norms[0]
    # At the optimum the regularisers' dual variables cancel the back-projected residual.
    spread = math.hypot(1, gains[0] / (math.hypot(*gains[1:]) or math.inf))
    tau = _SIGNAL_TO_RESIDUAL / (curvature * norms[0] * spread * norm)
    return float(tau), float(1 / (tau * norm) / norm)
