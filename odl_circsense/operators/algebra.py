"""Sums, products and stacks of operators on plain arrays."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array, Scaling
from ..core.spaces import Space
from .base import ArrayOperator


class Identity(ArrayOperator):
    """The identity. It alone returns its argument and not a new array."""

    def __init__(self, space: Space) -> None:
        super().__init__(space, space)

    def apply(self, x: Array) -> Array:
        return x

    def apply_transpose(self, y: Array) -> Array:
        return y


class Chain(ArrayOperator):
    """The composition ``left(right(x))``, which ignores the weights of the space between."""

    def __init__(self, left: ArrayOperator, right: ArrayOperator) -> None:
        super().__init__(right.domain, left.range)
        self.left, self.right = left, right

    def apply(self, x: Array) -> Array:
        between = arrays.cast(self.right.apply(x), complex_=self.left.source.is_complex)
        return self.left.apply(between)

    def apply_transpose(self, y: Array) -> Array:
        between = arrays.cast(self.left.apply_transpose(y), complex_=self.right.target.is_complex)
        return self.right.apply_transpose(between)


class Scaled(ArrayOperator):
    """An operator whose output is multiplied by a number or an array."""

    def __init__(self, operator: ArrayOperator, factor: Any) -> None:
        super().__init__(operator.domain, operator.range)
        self.operator, self.factor = operator, factor
        values = np.atleast_1d(factor) if np.iscomplexobj(factor) else factor
        self._forward, self._backward = Scaling(values), Scaling(np.conj(values))

    def apply(self, x: Array) -> Array:
        return self._forward(self.operator.apply(x))

    def apply_transpose(self, y: Array) -> Array:
        return self.operator.apply_transpose(self._backward(y))


class Sum(ArrayOperator):
    """The sum of two operators."""

    def __init__(self, left: ArrayOperator, right: ArrayOperator) -> None:
        super().__init__(left.domain, left.range)
        self._left, self._right = left, right

    def apply(self, x: Array) -> Array:
        return self._left.apply(x) + self._right.apply(x)

    def apply_transpose(self, y: Array) -> Array:
        return self._left.apply_transpose(y) + self._right.apply_transpose(y)


class Stack(ArrayOperator):
    """Several operators on one image, with a product space as their range."""

    def __init__(self, parts: list[ArrayOperator], range: Space) -> None:
        super().__init__(parts[0].domain, range)
        self.parts = parts

    def apply(self, x: Array) -> Array:
        return self.target.join([part.apply(x) for part in self.parts])

    def apply_transpose(self, y: Array) -> Array:
        pairs = zip(self.parts, self.target.split(y), strict=True)
        return reduce(add, (part.apply_transpose(piece) for part, piece in pairs))


def unscaled(operator: ArrayOperator) -> tuple[ArrayOperator, Any]:
    """Return the operator inside any number of `Scaled`, and the product of their factors."""
    factor = 1.0
    while isinstance(operator, Scaled):
        operator, factor = operator.operator, factor * operator.factor
    return operator, factor
