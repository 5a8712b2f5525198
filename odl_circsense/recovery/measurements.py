"""The caller's operator and data in normal form, and their division into separate problems."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..core.arrays import Shape
from ..operators.base import ArrayOperator
from ..operators.batch import BatchOperator, Index
from ..operators.diagonal import Diagonal
from ..structure.normal_form import compute_normal_form


class Measurements(NamedTuple):
    """Flat ``values`` that are ``factors * operator(x).ravel()[rows]`` plus noise.

    ``rows`` ascend, ``indices`` are the flat indices in the caller's data, and ``weights`` are
    positive.
    """

    operator: ArrayOperator
    rows: np.ndarray
    indices: np.ndarray
    factors: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    background: np.ndarray

    def select_rows(
        self, operator: ArrayOperator, rows: np.ndarray, subset: np.ndarray
    ) -> Measurements:
        """Return the measurements at ``subset``, as the given ``rows`` of another operator."""
        order = np.argsort(rows, kind="stable")
        return Measurements(operator, rows[order], *(field[subset[order]] for field in self[2:]))

    def split_items(self, axes: Shape) -> Iterator[tuple[Index, Measurements]]:
        """Yield the image index and the measurements of each batch item that has any."""
        if axes and isinstance(self.operator, Diagonal):
            yield from self._split_diagonal(self.operator, axes)
        elif axes and isinstance(self.operator, BatchOperator):
            positions = np.full(self.operator.target.size, -1)
            positions[self.rows] = np.arange(len(self.rows))
            for index, item_operator, item_rows in self.operator.items(axes):
                operator, rows, _ = compute_normal_form(item_operator)
                subset = positions[item_rows.ravel()]
                if (subset >= 0).any():
                    yield index, self.select_rows(operator, rows[subset >= 0], subset[subset >= 0])
        else:
            yield (), self

    def _split_diagonal(
        self, diagonal: Diagonal, axes: Shape
    ) -> Iterator[tuple[Index, Measurements]]:
        start = 0
        for position, block in enumerate(diagonal.parts):
            subset = np.arange(*np.searchsorted(self.rows, [start, start + block.target.size]))
            operator, rows, factors = compute_normal_form(block)
            block_rows, start = self.rows[subset] - start, start + block.target.size
            item = self.select_rows(operator, block_rows, subset)
            item = item._replace(factors=item.factors * factors[block_rows])
            if len(nonzero := np.flatnonzero(item.factors)):
                item = item.select_rows(operator, rows[block_rows[nonzero]], nonzero)
                for index, part in item.split_items(tuple(axis - 1 for axis in axes[1:])):
                    yield (position, *index), part


def build_measurements(
    operator: ArrayOperator, data: np.ndarray, weights: np.ndarray, background: np.ndarray
) -> Measurements:
    """Reduce an operator to its normal form, and drop the rows with a factor or weight of zero."""
    base_operator, rows, factors = compute_normal_form(operator)
    weights, background = (np.broadcast_to(a, data.shape).ravel() for a in (weights, background))
    values, indices = arrays.cast(data, single=False).ravel(), np.arange(data.size)
    subset = np.flatnonzero((factors != 0) & (weights > 0))
    full = Measurements(base_operator, rows, indices, factors, values, weights, background)
    return full.select_rows(base_operator, rows[subset], subset)


def find_batch_axes(operator: ArrayOperator, min_size: int = 1) -> Shape:
    """Return the axes along which a base operator splits; a diagonal's first axis always counts."""
    if not isinstance(operator, Diagonal):
        axes = getattr(operator, "batch_axes", ())
        return tuple(axis for axis in axes if operator.source.shape[axis] >= min_size)
    blocks = (compute_normal_form(block).operator for block in set(operator.parts))
    shared_axes = set.intersection(*(set(find_batch_axes(block, min_size)) for block in blocks))
    return (0, *sorted(axis + 1 for axis in shared_axes))


def find_split_axes(operator: ArrayOperator, patch_axes: Shape) -> Shape:
    """Return the batch axes that no patch spans. A diagonal must split into its blocks first."""
    if isinstance(operator, Diagonal) and 0 in patch_axes:
        return ()
    return tuple(axis for axis in find_batch_axes(operator) if axis not in patch_axes)
