"""The bridge from functions of plain arrays to ODL's functionals."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import odl

from ..core import arrays, checks
from ..core.arrays import Array, Scaling
from ..core.spaces import Element, Layout, Space

_DOMAIN_SLACK = 100


class ArrayFunctional(odl.functionals.Functional):
    """A functional given by `value` and `prox`, which act on plain arrays with plain sums."""

    def __init__(self, space: Space) -> None:
        self.layout = Layout("space", space)
        super().__init__(space)
        # ODL would make the values complex on a complex space.
        odl.Operator.__init__(self, space, odl.RealNumbers())

    def value(self, x: Array) -> float:
        """Return the value at a point of the functional's domain."""
        raise NotImplementedError

    def prox(self, x: Array, step: Array) -> Array:
        """Return ``argmin_z step f(z) + |z - x|^2 / 2``; ``step`` may be an array."""
        raise NotImplementedError

    def nearest(self, x: Array) -> Array:
        """Project onto the points at which the functional is finite."""
        return x

    @cached_property
    def space_weights(self) -> Scaling:
        return Scaling(self.layout.weights())

    def __call__(self, x: Any) -> float:
        """Return the value at an element or an array."""
        values = self.layout.read("x", x)
        inside = self.nearest(values)
        eps = np.finfo("float32" if self.layout.is_single else "float64").eps
        if arrays.norm(inside - values) > _DOMAIN_SLACK * eps * arrays.norm(values):
            return math.inf
        return float(self.value(inside))

    def _call(self, x: Element) -> float:
        return self(x)

    def proximal(self, sigma: float) -> odl.Operator:
        """Return the proximal operator for a step size."""
        sigma = checks.number("sigma", sigma, positive=True)
        return Mapping(self.layout, partial(self._weighted_prox, sigma))

    def _weighted_prox(self, sigma: float, x: Array, out: Array = None) -> Array:
        return self.prox(x, sigma / self.space_weights.like(x))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.domain!r}>"


class ConvexFunctional(ArrayFunctional):
    """An `ArrayFunctional` that knows its convex conjugate for the plain inner product."""

    def dual_value(self, y: Array) -> float:
        raise NotImplementedError

    def dual_prox(self, y: Array, step: Array) -> Array:
        raise NotImplementedError

    def dual_nearest(self, y: Array) -> Array:
        return y

    def slope_near(self, x: Array, y: Array) -> Array:
        """Return a point near ``y`` with a finite `dual_value`, to certify that x is optimal."""
        return self.dual_nearest(y)

    @cached_property
    def convex_conj(self) -> odl.functionals.Functional:
        """The convex conjugate for the inner product of the space."""
        return Conjugate(self)


class Conjugate(ArrayFunctional):
    """``y -> f*(W y)`` for the plain conjugate ``f*`` and the weights W of the space."""

    def __init__(self, functional: ConvexFunctional) -> None:
        super().__init__(functional.domain)
        self._functional = functional

    @property
    def convex_conj(self) -> ConvexFunctional:
        return self._functional

    def value(self, x: Array) -> float:
        return self._functional.dual_value(x * self.space_weights.like(x))

    def prox(self, x: Array, step: Array) -> Array:
        weights = self.space_weights.like(x)
        return self._functional.dual_prox(x * weights, step * weights**2) / weights

    def nearest(self, x: Array) -> Array:
        weights = self.space_weights.like(x)
        return self._functional.dual_nearest(x * weights) / weights


class Mapping(odl.Operator):
    """A function of plain arrays, as an operator from a space to itself.

    The function also takes ``out``, an array that it may fill and return.
    """

    def __init__(self, layout: Layout, function: Callable[..., Array]) -> None:
        super().__init__(layout.space, layout.space)
        self._layout, self._function = layout, function

    def __call__(self, x: Any, out: Element | None = None) -> Element:
        return self._layout.call(self._function, x, self._layout, out, fills=True)

    def _call(self, x: Element, out: Element | None = None) -> Element:
        return self(x, out)
