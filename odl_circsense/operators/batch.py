"""Operators that measure the items of a batch separately."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import odl

from ..core import checks
from ..core.arrays import Shape
from ..core.spaces import Space
from .base import ArrayOperator

type Index = tuple[int | slice, ...]
type Item = tuple[Index, Any, np.ndarray]


class BatchOperator(ArrayOperator):
    """An operator that acts on some axes of an image, and splits along others."""

    _axes: Shape
    _batch_axes: Shape

    @property
    def axes(self) -> Shape:
        """The axes of the space along which it convolves or transforms."""
        return self._axes

    @property
    def batch_axes(self) -> Shape:
        """The axes of the space whose items are measured separately."""
        return self._batch_axes

    def items(self, axes: int | Sequence[int]) -> Iterator[Item]:
        """Split the operator along some of its `batch_axes`.

        Yields ``(index, operator, places)`` in C order, such that ``operator(x[index])`` equals
        ``data.ravel()[places]``. Each operator is of this kind, on an unweighted NumPy space.
        Items without a measurement are left out.
        """
        shape = self.source.shape
        split = checks.axes(axes, np.size(axes), shape, "the batch")
        if not set(split) <= set(self.batch_axes):
            raise ValueError(f"axes must be among the batch axes {self.batch_axes}, got {axes}")
        kept = [axis for axis in range(len(shape)) if axis not in split]
        space = odl.tensor_space([shape[axis] for axis in kept], dtype=self.domain.dtype_identifier)
        corners = np.ndindex(*(n if axis in split else 1 for axis, n in enumerate(shape)))
        indices = (
            tuple(i if axis in split else slice(None) for axis, i in enumerate(corner))
            for corner in corners
        )
        return self._items(space, tuple(map(kept.index, self.axes)), indices)

    def _items(self, space: Space, axes: Shape, indices: Iterable[Index]) -> Iterator[Item]:
        """Yield the items at ``indices``, whose operators act on ``axes`` of ``space``."""
        raise NotImplementedError

    def _positions(self) -> np.ndarray:
        """Return the flat position of each measurement, in the shape of the data."""
        return np.arange(self.target.size).reshape(self.target.shape)


def mask_argument(mask: np.ndarray | None, indices: np.ndarray | None) -> np.ndarray | None:
    """Return what rebuilds an operator's mask: the boolean array, unless the order is its own."""
    return indices if indices is not None and (np.diff(indices) < 0).any() else mask
