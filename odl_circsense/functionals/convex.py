"""The convex functionals of l1 recovery."""

from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Constant, Scaling
from ..core.shrinkage import clip_magnitude, clip_parts, lengths, positive_part, soft_threshold
from ..core.spaces import Space, own_weights
from ..operators.base import read_weighted
from .base import ConvexFunctional, Mapping


class L1Norm(ConvexFunctional):
    """``sum(weight * |x|)``, with one weight or an array of them.

    Examples
    --------
    >>> import odl
    >>> norm = L1Norm(odl.rn(3), 2.0)
    >>> norm([1, -2, 0]), norm.proximal(0.5)([3, -2, 0.5]).asarray().tolist()
    (6.0, [2.0, -1.0, 0.0])
    """

    def __init__(self, space: Space, weight: Any = 1.0) -> None:
        super().__init__(space)
        self._weight = Scaling(checks.nonnegative("weight", weight, self.layout.shape))

    def value(self, x: Array) -> float:
        return float((abs(x) * self._weight.like(x)).sum())

    def prox(self, x: Array, step: Array) -> Array:
        return soft_threshold(x, step * self._weight.like(x))

    def dual_value(self, y: Array) -> float:
        return 0.0

    def dual_prox(self, y: Array, step: Array) -> Array:
        return self.dual_nearest(y)

    def dual_nearest(self, y: Array) -> Array:
        return clip_magnitude(y, self._weight.like(y))


class GroupL1Norm(L1Norm):
    """``sum(weight * |x|)`` for the pointwise length of a vector field, real or complex.

    Of an `odl.Gradient`, this is the isotropic total variation. The space is a power space, and
    an array of weights has the shape of one component.

    Examples
    --------
    >>> import odl
    >>> GroupL1Norm(odl.rn(2) ** 2, [1, 10])([[3, 0], [4, 1]])
    15.0
    """

    def __init__(self, space: Space, weight: Any = 1.0) -> None:
        if not is_field(space):
            raise ValueError(f"space must be a power space with equal weights, got {space!r}")
        super().__init__(space, checks.nonnegative("weight", weight, tuple(space[0].shape)))

    def value(self, x: Array) -> float:
        return super().value(lengths(x))

    def prox(self, x: Array, step: Array) -> Array:
        return x - clip_magnitude(x, step * self._weight.like(x), lengths(x))

    def dual_nearest(self, y: Array) -> Array:
        return clip_magnitude(y, self._weight.like(y), lengths(y))


class QuadratureL1Norm(L1Norm):
    """The l1 norm of the parts of complex rows in phase and in quadrature with given ``phases``.

    There is one phase factor for each row, and ``weight`` has a last axis for the two parts.
    """

    def __init__(self, space: Space, weight: np.ndarray, phases: np.ndarray) -> None:
        super().__init__(space)
        self._weight, self._phases = Scaling(weight), Constant(phases)

    def value(self, x: Array) -> float:
        turned, weight = x * self._phases.like(x).conj(), self._weight.like(x)
        return float((abs(turned.real) * weight[..., 0] + abs(turned.imag) * weight[..., 1]).sum())

    def prox(self, x: Array, step: Array) -> Array:
        return x - step * self.dual_nearest(x / step)

    def dual_nearest(self, y: Array) -> Array:
        return clip_parts(y, self._phases.like(y), self._weight.like(y))


def is_field(space: Space) -> bool:
    """Tell whether the elements of a space are vector fields whose components count alike."""
    return bool(getattr(space, "is_power_space", False)) and not np.ptp(own_weights(space))


class Equality(ConvexFunctional):
    """Zero where ``x == data`` and infinite elsewhere: the constraint of basis pursuit.

    Examples
    --------
    >>> import odl
    >>> constraint = Equality(odl.rn(2), [1, 2])
    >>> constraint([1, 2]), constraint([1, 3])
    (0.0, inf)
    """

    def __init__(self, space: Space, data: Any) -> None:
        super().__init__(space)
        self._data = Constant(arrays.frozen(arrays.to_numpy(self.layout.read("data", data))))

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, x: Array, step: Array) -> Array:
        return arrays.copy(self._data.like(x))

    def nearest(self, x: Array) -> Array:
        return self._data.like(x)

    def dual_value(self, y: Array) -> float:
        return arrays.inner(self._data.like(y), y)

    def dual_prox(self, y: Array, step: Array) -> Array:
        return y - step * self._data.like(y)


class DataFit(ConvexFunctional):
    """``sum(weights * |x - data|**2) / 2``, with one weight or an array of them.

    Examples
    --------
    >>> import odl
    >>> DataFit(odl.rn(2), [1, 2])([1, 4])
    2.0
    """

    def __init__(self, space: Space, data: Any, weights: Any = 1.0) -> None:
        super().__init__(space)
        values = checks.nonnegative("weights", weights, self.layout.shape)
        data = read_weighted(self.layout, data, values)
        self._data = Constant(arrays.frozen(arrays.to_numpy(data)))
        self._weights = Scaling(values)
        self._variances = Scaling(np.divide(1, values, out=np.zeros_like(values), where=values > 0))
        self.grad_lipschitz = float(np.max(values / self.space_weights.factor))

    @property
    def data(self) -> np.ndarray:
        """The point at which the functional is zero, read-only."""
        return self._data.values

    def _slope(self, x: Array) -> Array:
        return self._weights(x - self._data.like(x))

    @property
    def gradient(self) -> odl.Operator:
        """The gradient for the inner product of the space."""

        def slope(x: Array, out: Array = None) -> Array:
            return self._slope(x) / self.space_weights.like(x)

        return Mapping(self.layout, slope)

    def value(self, x: Array) -> float:
        residual = x - self._data.like(x)
        return arrays.inner(residual, residual * self._weights.like(x)) / 2

    def prox(self, x: Array, step: Array) -> Array:
        curvature = step * self._weights.like(x)
        return (x + curvature * self._data.like(x)) / (1 + curvature)

    def dual_value(self, y: Array) -> float:
        return arrays.inner(y, self._data.like(y) + y * self._variances.like(y) / 2)

    def dual_prox(self, y: Array, step: Array) -> Array:
        weights = self._weights.like(y)
        return (y - step * self._data.like(y)) * (weights / (weights + step))

    def dual_nearest(self, y: Array) -> Array:
        return y * (self._weights.like(y) > 0)


class NonNegative(ConvexFunctional):
    """Zero where ``x >= 0`` and infinite elsewhere, on a real space.

    Examples
    --------
    >>> import odl
    >>> NonNegative(odl.rn(2)).proximal(1.0)([-1, 2]).asarray().tolist()
    [0.0, 2.0]
    """

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        if self.layout.is_complex:
            raise ValueError("a non-negative image needs a real space, got a complex one")

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, x: Array, step: Array) -> Array:
        return self.nearest(x)

    def _weighted_prox(self, sigma: float, x: Array, out: Array = None) -> Array:
        return positive_part(x, out)

    def nearest(self, x: Array) -> Array:
        return positive_part(x)

    def dual_value(self, y: Array) -> float:
        return 0.0

    def dual_prox(self, y: Array, step: Array) -> Array:
        return self.dual_nearest(y)

    def dual_nearest(self, y: Array) -> Array:
        return y.clip(None, 0)


class Box(ConvexFunctional):
    """Zero where ``low <= x <= high`` and infinite elsewhere, on a real space.

    Each bound is None, a number or an array, and may be infinite.

    Examples
    --------
    >>> import odl
    >>> Box(odl.rn(3), 0, [1, 1, 5]).proximal(1.0)([-1, 2, 3]).asarray().tolist()
    [0.0, 1.0, 3.0]
    """

    def __init__(self, space: Space, low: Any = None, high: Any = None) -> None:
        super().__init__(space)
        if self.layout.is_complex:
            raise ValueError("bounds on an image need a real space, got a complex one")
        self.low, self.high = checks.bounds((low, high), self.layout.shape)
        sides = self.low, self.high
        self._sides = [Constant(side) for side in sides]
        self._finite = [Constant(np.where(np.isinf(side), 0, side)) for side in sides]
        self._cone = [Constant(np.where(np.isinf(side), 0, np.inf)) for side in sides]

    def value(self, x: Array) -> float:
        return 0.0

    def prox(self, x: Array, step: Array) -> Array:
        return self.nearest(x)

    def nearest(self, x: Array) -> Array:
        return x.clip(*(side.like(x) for side in self._sides))

    def dual_value(self, y: Array) -> float:
        low, high = (side.like(y) for side in self._finite)
        return float((low * y.clip(None, 0) + high * y.clip(0, None)).sum())

    def dual_prox(self, y: Array, step: Array) -> Array:
        return y - y.clip(*(step * side.like(y) for side in self._sides))

    def dual_nearest(self, y: Array) -> Array:
        return y.clip(-self._cone[0].like(y), self._cone[1].like(y))

    def slope_near(self, x: Array, y: Array) -> Array:
        # Bounds that x does not touch would add their whole distance to a duality gap.
        low, high = (side.like(x) for side in self._sides)
        touch = 1e-6 * abs(x)
        return y * (((y < 0) & (x - touch <= low)) | ((y > 0) & (x + touch >= high)))
