"""What operators that work patch by patch share."""

import numpy as np

from ..core.arrays import Array, Shape
from ..core.patches import PatchGrid
from .base import ArrayOperator, RowMap, derived_property
from .parameter import Parameter


def nearly_constant(vectors: np.ndarray) -> np.ndarray:
    """Tell which rows have over 99% of their energy in their mean."""
    return np.var(vectors, axis=1) < 0.01 * np.mean(np.abs(vectors) ** 2, axis=1)


class PatchwiseOperator(ArrayOperator):
    """An operator that applies one small matrix, ``rows``, at each place of a ``grid``."""

    grid: PatchGrid
    _parameter: Parameter

    def _build_matrix(self, values: Array) -> Array:
        """Return the matrix of `rows` for these values of the parameter."""
        raise NotImplementedError

    @derived_property
    def rows(self) -> RowMap:
        """The matrix that acts on one patch, or on its coefficients."""
        return RowMap(self._build_matrix(self._parameter.values))

    @property
    def patch_shape(self) -> Shape:
        """The shape of a patch."""
        return self.grid.patch_shape

    @property
    def stride(self) -> Shape:
        """The distance between patches on each of `axes`."""
        return self.grid.stride

    @property
    def axes(self) -> Shape:
        """The axes of the space on which patches lie."""
        return self.grid.axes
