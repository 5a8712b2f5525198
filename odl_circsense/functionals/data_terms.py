"""Data terms for outliers and for counts.

ODL's `Huber` takes neither data nor weights, and its `KullbackLeibler` no background. Both
integrate over the cells of the space, where a likelihood is a plain sum.
"""

import math
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Constant, Scaling
from ..core.shrinkage import clip_magnitude
from ..core.spaces import Space
from .base import ConvexFunctional, Mapping
from .convex import DataFit


class HuberFit(DataFit):
    """A `DataFit` that grows only linearly where ``|x - data|`` exceeds ``limit``.

    ``limit`` is one number or an array, in the unit of the data: about twice the noise level.

    Examples
    --------
    >>> import odl
    >>> HuberFit(odl.rn(2), [0, 0], limit=2)([1, 10])
    18.5
    """

    def __init__(self, space: Space, data: Any, limit: Any, weights: Any = 1.0) -> None:
        super().__init__(space, data, weights)
        self._limit = Scaling(checks.nonnegative("limit", limit, self.layout.shape))

    def _slope(self, x: Array) -> Array:
        return self._weights(clip_magnitude(x - self._data.like(x), self._limit.like(x)))

    def value(self, x: Array) -> float:
        residual = x - self._data.like(x)
        capped = clip_magnitude(residual, self._limit.like(x))
        return arrays.inner(self._weights(capped), residual - capped / 2)

    def prox(self, x: Array, step: Array) -> Array:
        curvature = step * self._weights.like(x)
        return x - curvature * clip_magnitude(
            (x - self._data.like(x)) / (1 + curvature), self._limit.like(x)
        )

    def dual_prox(self, y: Array, step: Array) -> Array:
        return self.dual_nearest(super().dual_prox(y, step))

    def dual_nearest(self, y: Array) -> Array:
        return clip_magnitude(y, self._weights.like(y) * self._limit.like(y))


def _root(slope: Array, product: Array) -> Array:
    """Return the root ``z >= 0`` of ``z (z - slope) = product``, without cancellation."""
    xp = arrays.namespace(slope)
    larger = (abs(slope) + xp.sqrt(slope * slope + 4 * product)) / 2
    return xp.where(slope > 0, larger, product / larger.clip(xp.finfo(slope.dtype).tiny))


class PoissonFit(ConvexFunctional):
    """``sum(m - counts + counts * log(counts / m))`` for the means ``m = x + background``.

    This is the negative log-likelihood of the counts, less its minimum. Counts may be zero.

    Examples
    --------
    >>> import odl
    >>> fit = PoissonFit(odl.rn(2), [0, 4], background=1)
    >>> fit([2, 3]), fit([-2, 3])
    (3.0, inf)
    """

    def __init__(self, space: Space, counts: Any, background: Any = 0.0) -> None:
        super().__init__(space)
        if self.layout.is_complex:
            raise ValueError("counts need a real space, got a complex one")
        values = arrays.to_numpy(self.layout.read("counts", counts))
        self._counts = Constant(checks.nonnegative("counts", values, self.layout.shape))
        self._background = Scaling(checks.nonnegative("background", background, self.layout.shape))

    @property
    def data(self) -> np.ndarray:
        """The point at which the functional is zero."""
        return self._counts.values - self._background.factor

    @property
    def gradient(self) -> odl.Operator:
        """``1 - counts / m`` over the weights of the space; it needs ``m > 0`` where counts are."""

        def compute_gradient(x: Array, out: Array = None) -> Array:
            means, counts = x + self._background.like(x), self._counts.like(x)
            if invalid_count := int(((means <= 0) & (counts > 0)).sum()):
                raise ValueError(
                    f"the gradient of PoissonFit needs x + background > 0 where counts > 0; "
                    f"{invalid_count} entries violate this"
                )
            ratios = counts / arrays.namespace(x).where(counts > 0, means, 1.0)
            return (1 - ratios) / self.space_weights.like(x)

        return Mapping(self.layout, compute_gradient)

    def _log_sum(self, values: Array) -> float:
        """Return ``-sum(counts * log(values))``, to which zero counts add nothing."""
        counts = self._counts.like(values)
        counts, values = counts[counts > 0], values[counts > 0]
        if (values <= 0).any():
            return math.inf
        return -arrays.inner(counts, arrays.namespace(values).log(values))

    def value(self, x: Array) -> float:
        x = arrays.cast(x, single=False)
        means, counts = x + self._background.like(x), self._counts.like(x)
        return float((means - counts).sum()) + self._log_sum(means / (counts + (counts == 0)))

    def prox(self, x: Array, step: Array) -> Array:
        background = self._background.like(x)
        return _root(x + background - step, step * self._counts.like(x)) - background

    def nearest(self, x: Array) -> Array:
        return x.clip(-self._background.like(x), None)

    def dual_value(self, y: Array) -> float:
        return self._log_sum(1 - y) - float((y * self._background.like(y)).sum())

    def dual_prox(self, y: Array, step: Array) -> Array:
        return 1 - _root(1 - y - step * self._background.like(y), step * self._counts.like(y))

    def dual_nearest(self, y: Array) -> Array:
        return y.clip(None, 1)
