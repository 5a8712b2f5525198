"""The items of a batch, found by applying the operators, so that each gets a unit of its own."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..core import arrays
from ..operators.base import ArrayOperator
from ..operators.foreign import probe

_UNEVEN = 10.0  # items that differ less in brightness converge together
_MOST_ITEMS = 2**16  # on one axis; single precision cannot tell more labels apart


class Items(NamedTuple):
    """The item of each unknown, and of each entry in the range of each operator.

    Each item has the ``brightness`` of its unknowns, and the ``gains`` of its measurements.
    """

    unknowns: np.ndarray
    ranges: list[np.ndarray]
    brightness: np.ndarray
    gains: np.ndarray

    def _means(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        labels, values = (v.ravel() for v in np.broadcast_arrays(labels, values))
        count = len(self.brightness)
        return np.bincount(labels, values, count) / np.bincount(labels, minlength=count).clip(1)

    def evened(
        self, weights: list[np.ndarray], labels: list[np.ndarray]
    ) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """Scale the objective of each item, for data of unit size, so that their duals are alike.

        Return the l1 weights, the sizes that their duals reach, and the weights of the data. A
        dual grows with its weight only until that is as large as the data.
        """
        weights = [weight / self.gains[at] ** 2 for weight, at in zip(weights, labels, strict=True)]
        levels = sum(map(self._means, labels, weights, strict=True), np.zeros(len(self.brightness)))
        levels[levels == 0] = levels.max() or 1.0
        factors = min(levels.min(), 1) / levels.clip(None, 1)
        weights = [weight * factors[at] for weight, at in zip(weights, labels, strict=True)]
        duals = [weight / levels.clip(1)[at] for weight, at in zip(weights, labels, strict=True)]
        return weights, duals, factors[self.ranges[0]]


def uneven_items(operators: list[ArrayOperator], data: np.ndarray) -> Items | None:
    """Return the items, if no operator mixes them and their ``data`` or gains differ much.

    An operator keeps the slices along an axis apart if scaling each slice by its label scales each
    output by one of the labels. The data are those of the first operator.
    """
    source, rng = operators[0].source, np.random.default_rng(0)
    inputs = [arrays.cast(probe(source, rng), single=False) for _ in range(2)]

    @cache
    def plain(index: int) -> np.ndarray:
        return np.array([operators[index].apply(x) for x in inputs])

    def scaled(index: int, factors: np.ndarray) -> np.ndarray:
        return np.array([operators[index].apply(x * factors) for x in inputs])

    def agree(actual: np.ndarray, expected: np.ndarray) -> bool:
        return bool(np.abs(actual - expected).max() <= 2e-5 * np.abs(expected).max())

    def follow(labels: np.ndarray) -> list[np.ndarray] | None:
        found = []
        for index in range(len(operators)):
            before, after = plain(index), scaled(index, labels + 1.0)
            energy = (np.abs(before) ** 2).sum(0)
            ratios = (before.conj() * after).real.sum(0) / np.where(energy > 0, energy, 1)
            found.append((ratios - 1).round().clip(0, labels.max()).astype(int))
            if not agree(after, before * (found[-1] + 1)):
                return None
        return found

    unknowns, ranges = np.zeros((), int), [np.zeros((), int)] * len(operators)
    for axis, size in enumerate(source.shape):
        labels = rng.permutation(size).reshape(-1, *[1] * (len(source.shape) - axis - 1))
        if 1 < size <= _MOST_ITEMS and (found := follow(labels)):
            unknowns = unknowns * size + labels
            ranges = [old * size + new for old, new in zip(ranges, found, strict=True)]
    if not unknowns.any():
        return None

    def largest(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the largest modulus in each item; empty ones count as the dimmest."""
        sizes = np.zeros(unknowns.size)
        np.maximum.at(sizes, np.broadcast_to(labels, values.shape), np.abs(values))
        return np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=sizes.max() or 1.0))

    gains = largest(ranges[0], plain(0)) / largest(unknowns, np.array(inputs))
    gains = _UNEVEN ** np.trunc(np.log(gains / gains.max()) / np.log(_UNEVEN))
    brightness = largest(ranges[0], data) / gains
    if brightness.max() < _UNEVEN * brightness.min() and gains.min() == 1:
        return None
    # A coupling too weak to show above may matter between a bright item and a dim one.
    for index, labels in enumerate(ranges):
        if not agree(scaled(index, brightness[unknowns]) / brightness[labels], plain(index)):
            return None
    return Items(unknowns, ranges, brightness, gains)
